//! Tells of each hold: in the log, in an Event on the pod, and in the counts.

use super::verdict::{Reason, Verdict};
use crate::{
    Cluster,
    drain::held_pods::HoldObserver,
    events::{Event, WRITES_AT_ONCE, normal, warning, write},
    model::Pod,
};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use nth_core::{PodRef, Step};
use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// Events that wait to be written. Newer ones are dropped.
const BACKLOG: usize = 8192;

pub(super) struct Reporter {
    pub evicted: AtomicU64,
    pub expired: AtomicU64,
    pub given_back: AtomicU64,
    events: mpsc::Sender<(PodRef, Event, Timestamp)>,
    _writer: AbortOnDropHandle<()>,
}

impl Reporter {
    pub fn start(cluster: &Cluster) -> Self {
        let (cluster, (events, mut waiting)) = (cluster.clone(), mpsc::channel(BACKLOG));
        let write = move |(pod, event, at): (PodRef, Event, _)| {
            let (cluster, object) = (cluster.clone(), write::pod_reference(&pod));
            let call = write::create(&object, &event, (at, 0), None, &BTreeMap::new());
            async move { write::send(&cluster, &call, event.reason).await }
        };
        let writer = stream::poll_fn(move |context| waiting.poll_recv(context))
            .for_each_concurrent(WRITES_AT_ONCE, write);
        Self {
            evicted: AtomicU64::new(0),
            expired: AtomicU64::new(0),
            given_back: AtomicU64::new(0),
            events,
            _writer: AbortOnDropHandle::new(tokio::spawn(writer)),
        }
    }

    pub fn held(&self, pod: &Pod, user: &str, limit: Duration) {
        let message = format!(
            "Holding the eviction that {user} asked for, for {limit:?} at most, while a replacement starts"
        );
        self.tell(pod.reference(), normal("EvictionHeld", message));
    }

    pub fn not_held(&self, pod: &Pod, verdict: &Verdict) {
        let event = if verdict.reason == Reason::Error {
            warning
        } else {
            normal
        };
        let message = format!("The eviction is not held: {}", verdict.message);
        self.tell(pod.reference(), event("EvictionNotHeld", message));
    }

    fn tell(&self, pod: PodRef, event: Event) {
        let (reason, message) = (event.reason, &event.message);
        if event.is_warning {
            tracing::warn!(%pod, reason, "{message}");
        } else {
            tracing::info!(%pod, reason, "{message}");
        }
        let _ = self.events.try_send((pod, event, Timestamp::now()));
    }
}

impl HoldObserver for Reporter {
    fn step(&self, step: Step) {
        match step {
            Step::PodReleased(pod) => {
                tracing::info!(%pod, "Pod taken out of its ReplicaSet, which starts a replacement")
            }
            Step::Note(note) => tracing::info!("{note}"),
            Step::PodLeaving { pod, .. } => {
                self.evicted.fetch_add(1, Ordering::Relaxed);
                self.tell(
                    pod,
                    normal(
                        "EvictedAfterHold",
                        "Evicted the pod for the caller that asked",
                    ),
                );
            }
            Step::PodReturned(pod) => {
                self.given_back.fetch_add(1, Ordering::Relaxed);
                self.tell(
                    pod,
                    normal("GivenBack", "Gave the pod back to its ReplicaSet"),
                );
            }
            Step::Blocked(blockers) => {
                for blocker in blockers {
                    let message = format!("The pod cannot leave yet: {}", blocker.reason);
                    self.tell(blocker.pod, warning("EvictionBlocked", message));
                }
            }
            _ => {}
        }
    }

    fn expired(&self, pod: &Pod) {
        self.expired.fetch_add(1, Ordering::Relaxed);
        let message =
            "The hold has run out before the pod could leave safely; its next eviction passes";
        self.tell(pod.reference(), warning("HoldExpired", message));
    }
}
