//! The eviction guard's metrics.

use crate::metrics::{registry::register, response};
use axum::routing::{MethodRouter, get};
use nth_core::Health;
use nth_k8s::guard::{EvictionGuard, Verdict, WebhookCredentials};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use std::{sync::Arc, time::Duration};

type Labelled<const N: usize> = Family<[(&'static str, &'static str); N], Counter>;

#[derive(Clone)]
pub(super) struct Metrics {
    guard: EvictionGuard,
    credentials: Arc<WebhookCredentials>,
    health: Health,
    reviews: Labelled<2>,
    durations: Histogram,
}

impl Metrics {
    pub fn new(
        guard: &EvictionGuard,
        credentials: &Arc<WebhookCredentials>,
        health: &Health,
    ) -> Self {
        Self {
            guard: guard.clone(),
            credentials: credentials.clone(),
            health: health.clone(),
            reviews: Family::default(),
            durations: Histogram::new(exponential_buckets(0.0005, 4.0, 7)),
        }
    }

    pub fn answered(&self, verdict: &Verdict, took: Duration) {
        self.count(
            if verdict.is_held() { "held" } else { "passed" },
            verdict.reason(),
        );
        self.durations.observe(took.as_secs_f64());
    }

    pub fn rejected(&self, reason: &'static str) {
        self.count("rejected", reason);
    }

    fn count(&self, result: &'static str, reason: &'static str) {
        self.reviews
            .get_or_create(&[("result", result), ("reason", reason)])
            .inc();
    }

    pub fn endpoint(&self) -> MethodRouter {
        let metrics = self.clone();
        get(move || async move { response(&metrics.registry(), &metrics.health) })
    }

    fn registry(&self) -> Registry {
        let (mut registry, statistics) = (Registry::default(), self.guard.statistics());
        registry.register(
            "nth_guard_reviews",
            "Requests to the webhook",
            self.reviews.clone(),
        );
        registry.register(
            "nth_guard_review_duration_seconds",
            "The time to answer a review",
            self.durations.clone(),
        );
        let held: Gauge = register(
            &mut registry,
            "nth_guard_held_pods",
            "Pods that are held now",
        );
        held.set(statistics.held.cast_signed());
        let ends: Labelled<1> =
            register(&mut registry, "nth_guard_holds", "What became of held pods");
        for (outcome, count) in [
            ("evicted", statistics.evicted),
            ("expired", statistics.expired),
            ("given-back", statistics.given_back),
        ] {
            ends.get_or_create(&[("outcome", outcome)]).inc_by(count);
        }
        if let Some(expires) = self.credentials.expires() {
            let name = "nth_guard_certificate_expiry_timestamp_seconds";
            register::<Gauge>(&mut registry, name, "When the serving certificate expires")
                .set(expires.as_second());
        }
        registry
    }
}
