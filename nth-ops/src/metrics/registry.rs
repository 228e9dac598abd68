//! Registers metrics.

use prometheus_client::registry::{Metric, Registry};

/// The incumbent's series carry these labels, and queries may match on them.
pub(super) fn incumbent_scope(registry: &mut Registry) -> &mut Registry {
    let labels = [
        (
            "otel_scope_name".into(),
            "aws.node.termination.handler".into(),
        ),
        ("otel_scope_version".into(), "".into()),
    ];
    registry.sub_registry_with_labels(labels.into_iter())
}

pub(crate) fn register<M: Metric + Clone + Default>(
    registry: &mut Registry,
    name: &str,
    help: &str,
) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
