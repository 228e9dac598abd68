//! What the planner decides for one pod.

use crate::model::Pod;
use jiff::Timestamp;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// It is left on the node, for this reason.
    Stays(&'static str),
    /// The settings protect it. Without a deadline, that fails the whole drain.
    Protected(&'static str),
    /// It has been told to stop.
    Leaving,
    /// It has been told to stop, and is no longer waited for, for this reason.
    Stuck(&'static str),
    /// It waits, for this reason.
    Waits(&'static str),
    Now(Move),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Move {
    /// With the pod's own grace period or this one. `withdraw` takes it out of its Services first.
    Evict {
        grace_seconds: Option<u32>,
        withdraw: bool,
    },
    /// Past its budget, or whatever else refuses its eviction.
    Delete { grace_seconds: u32 },
    /// `shield` adds the annotations that keep Argo CD from pruning it.
    Release { shield: bool },
    /// Brings the deadline in a released pod's mark up to date.
    RecordDeadline,
    /// Only if its ReplicaSet wants just this many pods. In a rollout it may not.
    GiveBack { replicas: usize },
    /// Puts a withdrawn pod back into its Services.
    Reinstate,
    /// Gives back a held pod that nobody wants evicted any more, if its ReplicaSet wants at least
    /// this many pods. A rollout may have scaled that down for want of this very pod.
    Abandon { least_replicas: usize },
    /// Removes the eviction guard's mark.
    Unmark,
}

impl Move {
    pub fn is_patch(self) -> bool {
        !matches!(self, Self::Evict { .. } | Self::Delete { .. })
    }
}

pub(crate) struct PodDecision {
    pub pod: Arc<Pod>,
    pub fate: Fate,
    /// How it departs from its strategy, and why.
    pub note: Option<(&'static str, &'static str)>,
    /// When its fate changes by the clock alone.
    pub changes_at: Option<Timestamp>,
    /// It is paced, and its turn depends on the drains of other nodes.
    pub takes_turns: bool,
}

impl PodDecision {
    pub(super) fn look_again(&mut self, at: Option<Timestamp>) {
        self.changes_at = self.changes_at.into_iter().chain(at).min();
    }
}
