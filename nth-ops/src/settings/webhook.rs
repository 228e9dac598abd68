use crate::{
    flags::http_url,
    webhook::{Body, Endpoint, Per, Phase, Webhook},
};
use nth_core::BoxError;
use std::{collections::BTreeSet, fmt, path::PathBuf};

const DEFAULT_HEADERS: &str = r#"{"Content-type":"application/json"}"#;

/// Where notifications are posted, when, and what they say.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Webhook")]
#[non_exhaustive]
pub struct WebhookFlags {
    /// Post a notification to this URL for each event.
    #[arg(long, value_name = "URL", value_parser = http_url)]
    pub webhook_url: Option<String>,
    /// The HTTP proxy for notifications. `HTTP_PROXY` and `HTTPS_PROXY` do not apply to them.
    #[arg(long, value_name = "URL")]
    pub webhook_proxy: Option<String>,
    /// The request's headers as a JSON object, in place of `{"Content-type":"application/json"}`.
    #[arg(long, value_name = "JSON")]
    pub webhook_headers: Option<String>,
    /// A Go template for the body, in place of a JSON object with one `text`.
    #[arg(long, value_name = "TEMPLATE")]
    pub webhook_template: Option<String>,
    /// A file that holds the template, read for each notification. It beats an inline template.
    #[arg(long, value_name = "PATH")]
    pub webhook_template_file: Option<PathBuf>,
    /// More notifications: any of `received,blocked,drained,failed,cancelled`, or `all` for those;
    /// and `report`.
    #[arg(long, value_name = "PHASES")]
    pub webhook_phases: Option<String>,
    /// Send one notification for each `event`, or one for each `instance` however many events it gets.
    #[arg(long, default_value = "event", value_name = "CHOICE")]
    pub webhook_per: Per,
}

/// Most of the values are secret.
impl fmt::Debug for WebhookFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebhookFlags").finish_non_exhaustive()
    }
}

impl WebhookFlags {
    pub(crate) fn webhook(&self, only_node: Option<&str>) -> Result<Option<Webhook>, BoxError> {
        let Some(url) = &self.webhook_url else {
            let texts = [
                &self.webhook_proxy,
                &self.webhook_headers,
                &self.webhook_template,
                &self.webhook_phases,
            ];
            if self.webhook_template_file.is_some() || texts.iter().any(|text| text.is_some()) {
                tracing::warn!("The webhook's settings have no effect: WEBHOOK_URL is not set");
            }
            return Ok(None);
        };
        let headers = self.webhook_headers.as_deref().unwrap_or(DEFAULT_HEADERS);
        let endpoint = Endpoint::new(url, headers, self.webhook_proxy.as_deref())?;
        let phases = phases(self.webhook_phases.as_deref().unwrap_or_default())?;
        let body = match (&self.webhook_template_file, &self.webhook_template) {
            (Some(path), _) => {
                Body::from_file(path).map_err(|cause| format!("WEBHOOK_TEMPLATE_FILE: {cause}"))?
            }
            (None, Some(text)) => {
                Body::inline(text).map_err(|cause| format!("WEBHOOK_TEMPLATE: {cause}"))?
            }
            (None, None) => Body::Standard {
                with_phase: !phases.is_empty(),
            },
        };
        Ok(Some(Webhook::new(
            endpoint,
            body,
            (phases, self.webhook_per),
            only_node.map(str::to_owned),
        )))
    }
}

fn phases(text: &str) -> Result<BTreeSet<Phase>, String> {
    let mut phases = BTreeSet::new();
    let words = text.split(|c: char| c == ',' || c.is_whitespace());
    for word in words.filter(|word| !word.is_empty()) {
        match word.to_ascii_lowercase().as_str() {
            "all" => phases.extend(Phase::OPTIONAL),
            "canceled" => _ = phases.insert(Phase::Cancelled),
            "report" => _ = phases.insert(Phase::Report),
            name => {
                let phase = Phase::OPTIONAL
                    .into_iter()
                    .find(|phase| phase.as_str() == name);
                phases.insert(phase.ok_or_else(|| {
                    let known = Phase::OPTIONAL.map(Phase::as_str).join(", ");
                    format!("WEBHOOK_PHASES: {word:?} is not one of {known}, report, or all")
                })?);
            }
        }
    }
    Ok(phases)
}

#[cfg(test)]
mod tests {
    use super::{Phase, phases};

    #[test]
    fn phases_are_a_list_in_any_case() {
        assert_eq!(
            phases(" Blocked, canceled,\r\n"),
            Ok([Phase::Blocked, Phase::Cancelled].into())
        );
        assert_eq!(phases("all"), Ok(Phase::OPTIONAL.into()));
        assert!(phases("drained,done").unwrap_err().contains(r#""done""#));
    }
}
