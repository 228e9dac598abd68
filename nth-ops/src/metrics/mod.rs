//! Prometheus metrics, made from the engine's progress and health.

mod actions;
mod drains;
mod sources;
mod tracker;

use actions::Actions;
use axum::{
    http::{StatusCode, header},
    response::IntoResponse,
    routing::{MethodRouter, get},
};
use drains::Drains;
use nth_core::{Health, Subscription};
use prometheus_client::{
    encoding::text::{encode, encode_registry},
    metrics::gauge::Gauge,
    registry::Registry,
};
use std::{fmt, sync::Arc};
use tracker::Tracker;

pub(crate) const PATH: &str = "/metrics";
const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The metrics that a process serves. Clones share them.
#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Registry>,
    health: Health,
    actions: Actions,
    drains: Drains,
    tagged_instances: Gauge,
    tagged_nodes: Gauge,
}

impl Metrics {
    pub(crate) fn new(health: &Health) -> Self {
        let mut registry = Registry::default();
        let scoped = incumbent_scope(&mut registry);
        let actions = Actions::new(scoped);
        let tagged_instances = register(
            scoped,
            "nth_tagged_instances",
            "Instances with the managed tag",
        );
        let tagged_nodes = register(
            scoped,
            "nth_tagged_nodes",
            "Instances with the managed tag that are nodes",
        );
        let drains = Drains::new(&mut registry);
        Self {
            registry: Arc::new(registry),
            health: health.clone(),
            actions,
            drains,
            tagged_instances,
            tagged_nodes,
        }
    }

    /// Sets `nth_tagged_instances`.
    pub fn set_tagged_instances(&self, count: usize) {
        self.tagged_instances.set(gauge_value(count));
    }

    /// Sets `nth_tagged_nodes`.
    pub fn set_tagged_nodes(&self, count: usize) {
        self.tagged_nodes.set(gauge_value(count));
    }

    /// Counts until the engine has stopped.
    pub(crate) async fn observe(self, mut progress: Subscription) {
        let mut tracker = Tracker::new(self.actions, self.drains);
        while let Some(item) = progress.next().await {
            tracker.note(item.0, &item.1);
        }
    }

    pub(crate) fn endpoint(&self) -> MethodRouter {
        let metrics = self.clone();
        get(move || async move {
            match metrics.render() {
                Ok(text) => ([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response(),
                Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
            }
        })
    }

    fn render(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)?;
        encode(&mut text, &sources::snapshot(&self.health))?;
        Ok(text)
    }
}

/// The incumbent's series carry these labels, and queries may match on them.
fn incumbent_scope(registry: &mut Registry) -> &mut Registry {
    let labels = [
        (
            "otel_scope_name".into(),
            "aws.node.termination.handler".into(),
        ),
        ("otel_scope_version".into(), "".into()),
    ];
    registry.sub_registry_with_labels(labels.into_iter())
}

fn register<M>(registry: &mut Registry, name: &str, help: &str) -> M
where
    M: prometheus_client::registry::Metric + Clone + Default,
{
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn gauge_value(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
