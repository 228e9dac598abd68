//! The metrics of how drains go.

use super::registry::register;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

const CORDON_BUCKETS: &[f64] = &[0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0];
const DRAINED_BUCKETS: &[f64] = &[
    1.0, 5.0, 15.0, 30.0, 60.0, 90.0, 120.0, 300.0, 900.0, 3600.0,
];
const MARGIN_BUCKETS: &[f64] = &[0.0, 5.0, 15.0, 30.0, 60.0, 90.0, 120.0];

#[derive(Clone)]
pub(super) struct Drains {
    pub to_cordon: Histogram,
    pub to_drained: Histogram,
    pub margin: Histogram,
    pub deadlines_missed: Counter,
    pub in_progress: Gauge,
    pub blocked: Gauge,
    pub at_risk: Gauge,
    pub pods_evicted: Counter,
    pub pods_deleted: Counter,
    pub pods_dry_run: Counter,
    pub pods_gone: Counter,
    pub pods_blocked: Counter,
    pub pods_stayed: Counter,
}

impl Drains {
    pub fn new(registry: &mut Registry) -> Self {
        let pods: Family<[(&str, &str); 1], Counter> =
            register(registry, "nth_pods", "Pods on drained nodes, by outcome");
        let pods = |outcome| pods.get_or_create_owned(&[("outcome", outcome)]);
        let mut histogram = |name: &str, help: &str, buckets: &[f64]| {
            let histogram = Histogram::new(buckets.iter().copied());
            registry.register(name, help, histogram.clone());
            histogram
        };
        Self {
            to_cordon: histogram(
                "nth_notice_to_cordon_seconds",
                "Time from a notice's arrival to the cordon",
                CORDON_BUCKETS,
            ),
            to_drained: histogram(
                "nth_notice_to_drained_seconds",
                "Time from a notice's arrival to the drain's end",
                DRAINED_BUCKETS,
            ),
            margin: histogram(
                "nth_deadline_margin_seconds",
                "Time left at the drain's end; 0 if there was none",
                MARGIN_BUCKETS,
            ),
            deadlines_missed: register(
                registry,
                "nth_deadlines_missed",
                "Drains that ended after their deadline, or with the node's loss",
            ),
            in_progress: register(
                registry,
                "nth_drains_in_progress",
                "Drains that have begun and not ended",
            ),
            blocked: register(
                registry,
                "nth_drains_blocked",
                "Drains with a pod that cannot leave now",
            ),
            at_risk: register(
                registry,
                "nth_drains_at_risk",
                "Drains with a pod that cannot leave now, and a deadline",
            ),
            pods_evicted: pods("evicted"),
            pods_deleted: pods("deleted"),
            pods_dry_run: pods("dry-run"),
            pods_gone: pods("gone"),
            pods_blocked: pods("blocked"),
            pods_stayed: pods("stayed"),
        }
    }
}
