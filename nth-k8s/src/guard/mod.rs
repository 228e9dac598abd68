//! The eviction guard: the logic of an admission webhook on `pods/eviction`.
//!
//! - [`EvictionGuard`] answers each [`Review`] with a [`Verdict`], and moves the pods that it holds.
//! - [`WebhookCredentials`] keeps the serving certificate and the webhook's secret path current.
//!
//! A hold is an annotation on the pod, so any replica can answer for it. The replica that leads
//! does the moving.

mod budget;
mod checks;
mod credentials;
pub mod doctor;
mod eligibility;
mod generations;
mod mover;
mod reporter;
mod review;
mod screen;
mod verdict;

pub use credentials::WebhookCredentials;
pub use review::Review;
pub use verdict::Verdict;

use crate::{
    Cluster, DrainSettings, Strategy,
    api::{Priority, Reflector},
    drain::{Drainer, hold},
    model::{Hold, Pod},
};
use checks::Checks;
use jiff::{SignedDuration, Timestamp};
use reporter::Reporter;
use screen::Screening;
use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};
use tokio::sync::watch;

/// How old the note of a caller's last request may get.
const ASKED_PRECISION: SignedDuration = SignedDuration::from_secs(5);

/// How the guard holds pods.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GuardSettings {
    /// The longest that a pod's evictions are refused. Default: 90 s.
    pub hold_timeout: Duration,
    /// As [`DrainSettings::endpoint_removal_delay`].
    pub endpoint_removal_delay: Duration,
}

impl Default for GuardSettings {
    fn default() -> Self {
        Self {
            hold_timeout: Duration::from_secs(90),
            endpoint_removal_delay: DrainSettings::default().endpoint_removal_delay,
        }
    }
}

/// What the guard is doing, and what this replica has done while it led.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct GuardStatistics {
    /// The pods in the cluster that are held now.
    pub held: u64,
    /// The held pods that it has evicted.
    pub evicted: u64,
    /// The holds that ran out first.
    pub expired: u64,
    /// The pods that it has given back to their ReplicaSets.
    pub given_back: u64,
}

/// Holds an eviction until the pod's replacement is ready. Clones share one guard.
#[derive(Clone)]
pub struct EvictionGuard(Arc<Guard>);

struct Guard {
    drainer: Arc<Drainer>,
    pods: Arc<Reflector<Pod>>,
    hold_timeout: Duration,
    checks: Checks,
    reporter: Arc<Reporter>,
}

impl EvictionGuard {
    /// Starts to watch every pod, node and Deployment. Call it inside a tokio runtime.
    pub fn new(cluster: &Cluster, settings: GuardSettings) -> Self {
        let drain = DrainSettings {
            strategy: Strategy::ReplaceFirst,
            endpoint_removal_delay: settings.endpoint_removal_delay,
            ..DrainSettings::default()
        };
        let drainer = Arc::new(Drainer::for_guard(cluster, drain));
        Self(Arc::new(Guard {
            pods: drainer.all_pods(),
            drainer,
            hold_timeout: settings.hold_timeout,
            checks: Checks::default(),
            reporter: Arc::new(Reporter::start(cluster)),
        }))
    }

    /// Answers within about a second. Whatever goes wrong, the eviction passes.
    pub async fn review(&self, review: &Review) -> Verdict {
        let guard = &self.0;
        if let Some(verdict) = screen::by_request(review) {
            return verdict;
        }
        if let Some(pod) = guard.pods.get(&review.pod) {
            let node = guard.drainer.nodes.last_seen(&pod.node);
            if let Screening::Decided(verdict) = guard.screen(review, &pod, node.as_deref()) {
                guard.note_request(pod);
                return verdict;
            }
        }
        guard.check(review).await
    }

    /// Moves the held pods whenever `leading` is true, as [`Election::leadership`](crate::Election::leadership)
    /// says. It returns once the sender has gone.
    pub async fn run(&self, mut leading: watch::Receiver<bool>) {
        while leading.wait_for(|leads| *leads).await.is_ok() {
            let has_ended = async { drop(leading.wait_for(|leads| !leads).await) };
            tokio::select! {
                () = self.0.move_held_pods() => {}
                () = has_ended => {}
            }
            if leading.has_changed().is_err() {
                return;
            }
        }
    }

    /// Whether its watch of pods is current.
    pub fn is_in_sync(&self) -> bool {
        self.0.pods.is_in_sync()
    }

    /// The counts as they are now.
    pub fn statistics(&self) -> GuardStatistics {
        let (reporter, now) = (&self.0.reporter, Timestamp::now());
        let is_held =
            |pod: &&Arc<Pod>| pod.is_active() && pod.hold.as_ref().is_some_and(|it| now < it.until);
        GuardStatistics {
            held: self
                .0
                .pods
                .last_seen(Pod::HELD)
                .iter()
                .filter(is_held)
                .count() as u64,
            evicted: reporter.evicted.load(Ordering::Relaxed),
            expired: reporter.expired.load(Ordering::Relaxed),
            given_back: reporter.given_back.load(Ordering::Relaxed),
        }
    }
}

impl Guard {
    /// A caller that asks after the hold is being refused by a budget, and still needs the replacement.
    fn note_request(&self, pod: Arc<Pod>) {
        let now = Timestamp::now();
        let Some(hold) = pod.hold.as_deref() else {
            return;
        };
        let is_moving = pod.released.is_some() && pod.is_active();
        if !is_moving || now.duration_since(hold.last_asked()) < ASKED_PRECISION {
            return;
        }
        let hold = Hold {
            asked: Some(now),
            ..hold.clone()
        };
        let (cluster, call) = (self.drainer.cluster.clone(), hold::write(&pod, Some(&hold)));
        // If it fails, the caller's next request tries again.
        tokio::spawn(async move { cluster.send(&call, Priority::Routine).await });
    }
}
