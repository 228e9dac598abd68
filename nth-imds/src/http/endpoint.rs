//! The service's address, and the requests addressed to it.

use super::Method;
use url::{Position, Url};

#[derive(Debug)]
pub(super) struct Endpoint {
    /// Host and port, to connect to.
    pub(super) address: String,
    host_header: String,
    path_prefix: String,
}

impl Endpoint {
    /// The error does not repeat the URL, which could hold a password.
    pub(super) fn parse(url: &str) -> Result<Self, String> {
        const FORM: &str = "expected http://HOST[:PORT]";
        let url = Url::parse(url).map_err(|error| format!("{error}; {FORM}"))?;
        let (Some(host), "http") = (url.host_str(), url.scheme()) else {
            return Err(format!("the service speaks plain HTTP; {FORM}"));
        };
        if !url[Position::BeforeUsername..Position::BeforeHost].is_empty()
            || !url[Position::AfterPath..].is_empty()
        {
            return Err(format!("it has credentials, a query or a fragment; {FORM}"));
        }
        Ok(Self {
            address: format!("{host}:{}", url.port().unwrap_or(80)),
            host_header: url[Position::BeforeHost..Position::AfterPort].into(),
            path_prefix: url.path().trim_end_matches('/').into(),
        })
    }

    pub(super) fn request(
        &self,
        method: Method,
        path: &str,
        header: Option<(&str, &str)>,
    ) -> String {
        let (verb, length) = match method {
            Method::Get => ("GET ", ""),
            Method::Put => ("PUT ", "Content-Length: 0\r\n"),
        };
        let mut request = String::with_capacity(256);
        request.extend([
            verb,
            &self.path_prefix,
            path,
            " HTTP/1.1\r\nHost: ",
            &self.host_header,
            "\r\n",
            length,
        ]);
        if let Some((name, value)) = header {
            request.extend([name, ": ", value, "\r\n"]);
        }
        request + "\r\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_give_their_address() {
        for (url, address) in [
            (
                crate::Settings::default().url.as_str(),
                "169.254.169.254:80",
            ),
            ("http://[fd00:ec2::254]", "[fd00:ec2::254]:80"),
            (" HTTP://LocalHost:1338/\r\n", "localhost:1338"),
        ] {
            assert_eq!(Endpoint::parse(url).unwrap().address, address);
        }
    }

    #[test]
    fn unusable_urls_are_refused_without_being_repeated() {
        for url in [
            "",
            "localhost:80",
            "https://localhost",
            "http://",
            "http://a:secret@localhost",
            "http://a/?secret",
        ] {
            assert!(
                !Endpoint::parse(url).unwrap_err().contains("secret"),
                "{url}"
            );
        }
    }

    #[test]
    fn requests_keep_the_path_prefix() {
        let endpoint = Endpoint::parse("http://[::1]:81/imds/").unwrap();
        assert_eq!(
            endpoint.request(Method::Get, "/a", None),
            "GET /imds/a HTTP/1.1\r\nHost: [::1]:81\r\n\r\n"
        );
        assert_eq!(
            endpoint.request(Method::Put, "/a", Some(("K", "v"))),
            "PUT /imds/a HTTP/1.1\r\nHost: [::1]:81\r\nContent-Length: 0\r\nK: v\r\n\r\n"
        );
    }
}
