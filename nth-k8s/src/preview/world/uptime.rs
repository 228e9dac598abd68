//! One workload's ready replicas through a simulated reclaim.

use crate::preview::scheduler::Refusal;
use jiff::Timestamp;
use std::{sync::Arc, time::Duration};

#[derive(Clone, Default)]
pub(crate) struct Uptime {
    pub(super) serving: usize,
    down_since: Option<Timestamp>,
    past_outages: Duration,
    /// How its first outage began.
    pub loss: Option<Loss>,
    /// Its replacements that have no node.
    pub unplaced: usize,
    /// Why the latest of them has none.
    pub(super) refusal: Option<Refusal>,
}

/// The end of a workload's last ready replica.
#[derive(Clone)]
pub(crate) struct Loss {
    /// The pod's UID.
    pub pod: Arc<str>,
    /// Why a replacement had no node at that moment, if so.
    pub refusal: Option<Refusal>,
}

impl Uptime {
    pub(super) fn new(serving: usize) -> Self {
        Self {
            serving,
            ..Self::default()
        }
    }

    pub(super) fn gain(&mut self, now: Timestamp) {
        self.serving += 1;
        if let Some(since) = self.down_since.take() {
            self.past_outages += now.duration_since(since).unsigned_abs();
        }
    }

    pub(super) fn lose(&mut self, pod: &Arc<str>, now: Timestamp) {
        self.serving = self.serving.saturating_sub(1);
        if self.serving == 0 {
            self.down_since.get_or_insert(now);
            let refusal = self.standing_refusal();
            self.loss.get_or_insert_with(|| Loss {
                pod: pod.clone(),
                refusal,
            });
        }
    }

    /// Why a replacement has no node, if one has none now.
    pub fn standing_refusal(&self) -> Option<Refusal> {
        self.refusal.filter(|_| self.unplaced > 0)
    }

    /// `None` if it is still down.
    pub fn down_seconds(&self) -> Option<u64> {
        let started_seconds = self.past_outages.as_secs_f64().ceil() as u64;
        let started_seconds = started_seconds.max(self.loss.is_some().into());
        self.down_since.is_none().then_some(started_seconds)
    }
}
