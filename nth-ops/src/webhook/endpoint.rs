//! Where notifications go, and one attempt at sending one. No error made here holds a secret.

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use nth_core::error_chain;
use reqwest::{
    Client, ClientBuilder, Proxy, StatusCode, Url,
    header::{self, HeaderMap, HeaderName, HeaderValue},
};
use serde_json::Value;
use std::{sync::Arc, time::Duration};
use tokio::sync::OnceCell;

const TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

pub(crate) struct Endpoint {
    url: Url,
    headers: HeaderMap,
    proxy: Option<Url>,
    /// Made at the first notification, because CA certificates take memory.
    client: OnceCell<Client>,
}

/// Why an attempt failed.
pub(super) struct Failure {
    pub cause: String,
    pub retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Retry {
    Never,
    Soon,
    /// The receiver wants fewer requests, and may have said for how long.
    Throttled(Option<Duration>),
}

impl Endpoint {
    pub fn new(url: &str, headers: &str, proxy: Option<&str>) -> Result<Self, String> {
        Ok(Self {
            url: url
                .parse()
                .map_err(|error| format!("WEBHOOK_URL: {error}"))?,
            headers: parse_headers(headers).map_err(|cause| format!("WEBHOOK_HEADERS: {cause}"))?,
            proxy: proxy
                .map(parse_proxy)
                .transpose()
                .map_err(|cause| format!("WEBHOOK_PROXY: {cause}"))?,
            client: OnceCell::new(),
        })
    }

    pub(super) fn takes_json(&self) -> bool {
        let kind = self.headers.get(header::CONTENT_TYPE);
        (kind.and_then(|kind| kind.to_str().ok()))
            .is_some_and(|kind| kind.to_ascii_lowercase().contains("json"))
    }

    pub(super) async fn post(self: &Arc<Self>, body: String) -> Result<(), Failure> {
        let client = self.client.get_or_try_init(|| self.load_client()).await?;
        let request = client.post(self.url.clone()).headers(self.headers.clone());
        let response = request
            .body(body)
            .send()
            .await
            .map_err(|error| self.failure(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let pause = response.headers().get(header::RETRY_AFTER);
        let pause = pause.and_then(|value| retry_after(value.to_str().ok()?, Timestamp::now()));
        let retry = match status {
            StatusCode::TOO_MANY_REQUESTS => Retry::Throttled(pause),
            StatusCode::SERVICE_UNAVAILABLE if pause.is_some() => Retry::Throttled(pause),
            StatusCode::REQUEST_TIMEOUT => Retry::Soon,
            _ if status.is_server_error() => Retry::Soon,
            _ => Retry::Never,
        };
        // The answer's body is left out, for it may quote the request.
        Err(Failure {
            cause: format!("the receiver answered {status}"),
            retry,
        })
    }

    async fn load_client(self: &Arc<Self>) -> Result<Client, Failure> {
        let endpoint = self.clone();
        let built = tokio::task::spawn_blocking(move || endpoint.build_client()).await;
        let built = built.map_err(|error| Failure {
            cause: error.to_string(),
            retry: Retry::Soon,
        })?;
        built.map_err(|error| self.failure(error))
    }

    fn build_client(&self) -> reqwest::Result<Client> {
        match self.builder()?.build() {
            // Plain HTTP works on a system that has no CA certificates.
            Err(_) if self.urls().all(|url| url.scheme() == "http") => {
                self.builder()?.tls_certs_only([]).build()
            }
            built => built,
        }
    }

    fn builder(&self) -> reqwest::Result<ClientBuilder> {
        let builder = Client::builder()
            .no_proxy()
            .referer(false)
            // Any other redirect would turn the POST into a GET with no body, and pass for success.
            .redirect(reqwest::redirect::Policy::custom(|attempt| {
                let keeps_body = matches!(attempt.status().as_u16(), 307 | 308);
                if keeps_body && attempt.previous().len() < 10 {
                    attempt.follow()
                } else {
                    attempt.stop()
                }
            }))
            .user_agent(concat!("nth/", env!("CARGO_PKG_VERSION")))
            .timeout(TIMEOUT)
            .pool_idle_timeout(Duration::from_secs(1));
        Ok(match &self.proxy {
            Some(proxy) => builder.proxy(Proxy::all(proxy.clone())?),
            None => builder,
        })
    }

    fn urls(&self) -> impl Iterator<Item = &Url> {
        [&self.url].into_iter().chain(&self.proxy)
    }

    fn failure(&self, error: reqwest::Error) -> Failure {
        // A TLS error names the host, which for some receivers is the secret.
        let hosts = self.urls().filter_map(Url::host_str);
        let cause = hosts.fold(error_chain(&error.without_url()), |cause, host| {
            cause.replace(host, "<hidden>")
        });
        Failure {
            cause,
            retry: Retry::Soon,
        }
    }
}

fn parse_headers(text: &str) -> Result<HeaderMap, String> {
    const FORM: &str =
        r#"expected a JSON object of strings, such as {"Content-type":"application/json"}"#;
    let value = serde_json::from_str(text).map_err(|error| {
        format!(
            "{FORM}; the fault is at line {}, column {}",
            error.line(),
            error.column()
        )
    })?;
    let Value::Object(pairs) = value else {
        return Err(FORM.into());
    };
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let name = HeaderName::try_from(name.trim())
            .map_err(|_| "a name has a character that HTTP forbids")?;
        let mut value = HeaderValue::try_from(value.as_str().ok_or(FORM)?.trim())
            .map_err(|_| "a value has a line break or another control character")?;
        value.set_sensitive(true);
        // These follow from the URL and the body.
        if ![
            header::HOST,
            header::CONTENT_LENGTH,
            header::TRANSFER_ENCODING,
        ]
        .contains(&name)
        {
            headers
                .try_insert(name, value)
                .map_err(|_| "there are too many")?;
        }
    }
    Ok(headers)
}

/// aws-node-termination-handler documents `tcp://` for an HTTP proxy.
fn parse_proxy(text: &str) -> Result<Url, String> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    let scheme = match scheme.to_ascii_lowercase().as_str() {
        "http" | "tcp" => "http",
        "https" => "https",
        _ => return Err("expected an http://, https:// or tcp:// URL".into()),
    };
    Url::parse(&format!("{scheme}://{rest}")).map_err(|error| error.to_string())
}

/// Reads seconds or an HTTP date.
fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    let pause = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => DateTimeParser::new()
            .parse_timestamp(text)
            .ok()?
            .duration_since(now)
            .try_into()
            .ok()?,
    };
    Some(pause.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_capped() {
        let now = "2026-01-02T03:04:05Z".parse().unwrap();
        for (text, millis) in [
            ("2", Some(2000)),
            (" 0.5", Some(500)),
            ("86400", Some(300_000)),
            ("Fri, 02 Jan 2026 03:04:35 GMT", Some(30_000)),
            ("Fri, 02 Jan 2026 03:00:00 GMT", None),
            ("-1", None),
            ("nan", None),
            ("soon", None),
        ] {
            assert_eq!(
                retry_after(text, now),
                millis.map(Duration::from_millis),
                "{text}"
            );
        }
    }

    #[test]
    fn bad_settings_are_named_and_not_quoted() {
        let refusal = |headers, proxy| {
            Endpoint::new("http://localhost", headers, proxy)
                .err()
                .unwrap()
        };
        for headers in [
            "s3cret",
            r#""s3cret""#,
            r#"{"a":["s3cret"]}"#,
            r#"{"a":"s3cret\nb"}"#,
            r#"{"s3cret:":""}"#,
        ] {
            let error = refusal(headers, None);
            assert!(
                error.starts_with("WEBHOOK_HEADERS") && !error.contains("s3cret"),
                "{error}"
            );
        }
        for proxy in ["socks5://s3cret", "http://s3cret:port"] {
            let error = refusal("{}", Some(proxy));
            assert!(
                error.starts_with("WEBHOOK_PROXY") && !error.contains("s3cret"),
                "{error}"
            );
        }
    }

    #[test]
    fn a_proxy_has_several_spellings() {
        for text in ["proxy:3128", "tcp://proxy:3128", "HTTP://proxy:3128/"] {
            assert_eq!(parse_proxy(text).unwrap().as_str(), "http://proxy:3128/");
        }
    }
}
