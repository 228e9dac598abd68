//! Prometheus metrics, made from the engine's progress and health.

mod actions;
mod counting;
mod drains;
pub(crate) mod registry;
mod reports;
mod sources;

use actions::Actions;
use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{MethodRouter, get},
};
use drains::Drains;
use nth_core::{Action, Health, Phase, Subscription, Timestamp};
use nth_k8s::report::Report;
use prometheus_client::{
    encoding::text::{encode, encode_registry},
    metrics::gauge::Gauge,
    registry::Registry,
};
use registry::{incumbent_scope, register};
use reports::Reports;
use std::sync::Arc;

pub(crate) const PATH: &str = "/metrics";
const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The metrics that a process serves. Clones share them.
#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Registry>,
    health: Health,
    began: Timestamp,
    actions: Actions,
    drains: Drains,
    reports: Reports,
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
            reports: Reports::new(&mut registry),
            registry: Arc::new(registry),
            health: health.clone(),
            began: Timestamp::now(),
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
        while let Some(update) = progress.next_update().await {
            counting::count(&update, &self.actions, &self.drains, self.began);
        }
    }

    pub(crate) fn count_report(&self, report: &Arc<Report>) {
        self.reports.count(report);
    }

    pub(crate) fn endpoint(&self) -> MethodRouter {
        let metrics = self.clone();
        get(move || async move {
            metrics.refresh();
            response(&metrics.registry, &metrics.health)
        })
    }

    /// Sets the gauges that are read from the snapshots.
    fn refresh(&self) {
        let mut drains = self.health.snapshots().all();
        drains.retain(|one| one.phase.is_in_progress() && one.action() == Some(Action::Drain));
        let blocked =
            (drains.iter()).filter(|one| matches!(one.phase, Phase::Blocked | Phase::Stuck));
        let at_risk = blocked.clone().filter(|one| one.deadline.is_some());
        self.drains.at_risk.set(gauge_value(at_risk.count()));
        self.drains.blocked.set(gauge_value(blocked.count()));
        self.drains.in_progress.set(gauge_value(drains.len()));
    }
}

/// The answer to a scrape: the registry's metrics, and those of each source.
pub(crate) fn response(registry: &Registry, health: &Health) -> Response {
    let mut text = String::new();
    let encoded = encode_registry(&mut text, registry)
        .and_then(|()| encode(&mut text, &sources::registry(health)));
    match encoded {
        Ok(()) => ([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn gauge_value(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
