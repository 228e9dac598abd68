use crate::flags::Mode;
use nth_core::BoxError;
use nth_k8s::{Cluster, EventRecorder, EventSettings};
use std::collections::BTreeMap;

/// Whether progress is written to the cluster as Events.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Kubernetes Events")]
#[non_exhaustive]
pub struct KubernetesEventFlags {
    /// Write Kubernetes Events on the node and on each pod that is evicted.
    #[arg(long)]
    pub emit_kubernetes_events: bool,
    /// More annotations for each Event on a node, as `key=value,key=value`.
    #[arg(long, value_name = "PAIRS")]
    pub kubernetes_events_extra_annotations: Option<String>,
}

impl KubernetesEventFlags {
    pub(crate) fn recorder(
        &self,
        cluster: &Cluster,
        mode: Mode,
    ) -> Result<Option<EventRecorder>, BoxError> {
        if !self.emit_kubernetes_events {
            return Ok(None);
        }
        let mut settings = EventSettings::default();
        settings.annotations = annotations(
            self.kubernetes_events_extra_annotations
                .as_deref()
                .unwrap_or_default(),
        )?;
        settings.host = cluster.own_node().map(str::to_owned);
        settings.host_is_subject = mode == Mode::Agent;
        Ok(Some(EventRecorder::new(cluster, settings)))
    }
}

fn annotations(text: &str) -> Result<BTreeMap<String, String>, String> {
    let pairs = text
        .split(',')
        .map(str::trim)
        .filter(|pair| !pair.is_empty());
    pairs
        .map(|pair| match pair.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() && !value.contains('=') => {
                Ok((key.trim().to_owned(), value.trim().to_owned()))
            }
            _ => Err(format!(
                "KUBERNETES_EVENTS_EXTRA_ANNOTATIONS: {pair:?} is not one key=value pair"
            )),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::annotations;

    #[test]
    fn pairs_have_exactly_one_equals_sign() {
        assert_eq!(
            annotations(" a = 1, b=,").unwrap(),
            [("a".into(), "1".into()), ("b".into(), String::new())].into()
        );
        for bad in ["a", "a=1=2", "=1"] {
            assert!(annotations(bad).unwrap_err().contains(bad));
        }
    }
}
