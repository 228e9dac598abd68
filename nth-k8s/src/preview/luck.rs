//! How long pods take. A reclaim is played with usual times, and again with bad luck.

use crate::model::Pod;
use std::{sync::Arc, time::Duration};

/// A pod that turned Ready later than this had probably been Ready before.
const LONGEST_START: i64 = 900;
/// For a workload whose pods do not show it.
pub(super) const ASSUMED_START: Duration = Duration::from_secs(30);
/// For the notice to be seen, and for a controller and the scheduler to act.
const SLOW_REACTION: Duration = Duration::from_secs(2);
/// The API's times are in whole seconds.
const SECOND: Duration = Duration::from_secs(1);

/// How long a workload's ready pods took from reaching their nodes.
#[derive(Clone, Copy)]
pub(super) struct StartTimes {
    pub median: Duration,
    /// The longest, and a margin for a pod that is slower still.
    slow: Duration,
}

impl StartTimes {
    pub fn of(replicas: &[Arc<Pod>]) -> Option<Self> {
        let ready = replicas.iter().filter(|pod| pod.ready);
        let mut times: Vec<_> = (ready.map(|pod| pod.ready_changed - pod.started))
            .filter(|seconds| *seconds <= LONGEST_START)
            .map(|seconds| Duration::from_secs(seconds.max(1).unsigned_abs()))
            .collect();
        times.sort_unstable();
        let longest = (*times.last()? + SECOND).as_secs();
        // The more pods have been seen, the less is left to chance.
        let margin = longest / (3 * times.len() as u64);
        Some(Self {
            median: *times.get(times.len() / 2)?,
            slow: Duration::from_secs(longest + margin),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Luck<'a> {
    Usual,
    /// Every pod is slow.
    Bad,
    /// This workload's pods are slow, and the others take the room that it needs.
    Against(&'a str),
}

impl Luck<'_> {
    pub fn is_bad_for(self, pod: &Pod) -> bool {
        self == Self::Bad || self == Luck::Against(&pod.workload)
    }

    /// From when a replacement is due until the scheduler sees it.
    pub fn reaction(self, pod: &Pod) -> Duration {
        match self.is_bad_for(pod) {
            true => SLOW_REACTION,
            false => Duration::ZERO,
        }
    }

    /// From the scheduler's choice until the pod's replacement is Ready.
    pub fn start(self, pod: &Pod, times: Option<StartTimes>) -> Duration {
        let assumed = (ASSUMED_START, ASSUMED_START * 2);
        let (median, slow) = times.map_or(assumed, |it| (it.median, it.slow));
        match self {
            _ if self.is_bad_for(pod) => slow,
            Self::Against(_) => Duration::from_secs(median.as_secs() * 2 / 3),
            _ => median,
        }
    }

    /// Nothing shows how much of its grace period a pod needs.
    pub fn stop(self, pod: &Pod, grace: Duration) -> Duration {
        match self.is_bad_for(pod) {
            true => grace,
            false => grace.min(SECOND),
        }
    }
}
