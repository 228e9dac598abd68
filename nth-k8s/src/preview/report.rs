//! The result of a preview.

use nth_core::Action;
use serde::Serialize;
use std::fmt;

/// What a spot notice would do.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Plan {
    /// What the policy does on a spot notice.
    pub action: Action,
    /// The handler changes nothing.
    pub dry_run: bool,
    /// The strategy of pods that name none.
    pub strategy: String,
    /// The time from the start of the drain to the deadline.
    pub drain_seconds: u64,
    /// What could not be read, and what follows from that.
    pub unknowns: Vec<&'static str>,
    /// What the plan does not model, and could change the result.
    pub not_checked: Vec<String>,
    /// That list names a workload.
    pub is_partial: bool,
    /// The nodes are lost at once, not each alone.
    pub together: bool,
    /// Each that has a ready replica on one of the nodes, the worst off first. Where each node is
    /// lost alone, this is its worst case.
    pub workloads: Vec<WorkloadPlan>,
    /// The riskiest first.
    pub nodes: Vec<NodePlan>,
}

/// What would happen to one workload.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkloadPlan {
    /// `namespace/resource/name`.
    pub workload: String,
    /// The lost node, if that is one.
    pub node: Option<String>,
    /// How many are ready now.
    pub replicas: usize,
    /// How many of those are on a lost node.
    pub lost_replicas: usize,
    /// How many replacements fit on no node.
    pub unplaced_replicas: usize,
    /// The median of its pods' start times; `None` if they show none.
    pub start_seconds: Option<u64>,
    /// Whether it would have no ready replica for a time.
    pub outage: Risk,
    /// For how long, with usual times; `None` if until room is added.
    pub down_seconds: Option<u64>,
    /// The same, with bad luck.
    pub worst_down_seconds: Option<u64>,
    /// Why it would be down, or short of replicas.
    pub cause: Option<String>,
    /// What would help.
    pub fixes: Vec<String>,
}

impl WorkloadPlan {
    /// Greater is worse.
    pub(super) fn harm(&self) -> impl Ord + use<> {
        let longest = |seconds: Option<u64>| seconds.unwrap_or(u64::MAX);
        let down = [self.down_seconds, self.worst_down_seconds].map(longest);
        (
            self.outage,
            down,
            self.unplaced_replicas,
            self.lost_replicas,
        )
    }
}

/// How likely an outage is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Risk {
    /// No run has one.
    None,
    /// It takes a slow start, a slow stop, or other pods winning the room.
    Possible,
    /// It comes with usual times.
    Expected,
}

/// What would happen on one node.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodePlan {
    /// Its name.
    pub node: String,
    /// The workloads that would, or could, have no ready replica for a time.
    pub outages: Vec<Outage>,
    /// In the order in which they leave; then those that do not.
    pub pods: Vec<PodPlan>,
}

impl NodePlan {
    /// The numbers of outages, of blocked pods, and of grace periods that do not fit.
    pub fn risk(&self) -> [usize; 3] {
        let pods = || self.pods.iter();
        [
            self.outages.len(),
            pods().filter(|pod| pod.fate.is_blocked()).count(),
            pods().filter(|pod| !pod.grace_fits).count(),
        ]
    }

    /// Whether any number of [`risk`](Self::risk) is above 0.
    pub fn has_problem(&self) -> bool {
        self.risk() != [0; 3]
    }
}

/// A workload that would lose every ready replica.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Outage {
    /// `namespace/resource/name`.
    pub workload: String,
    /// How many are ready now.
    pub replicas: usize,
}

/// What would happen to one pod.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PodPlan {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// How it ends.
    pub fate: PodFate,
    /// From 1. Pods with the same number are asked to stop together.
    pub order: Option<usize>,
    /// When it is asked to stop, from the start of the drain.
    pub after_seconds: Option<u64>,
    /// The grace period that it is given.
    pub grace_seconds: u32,
    /// False if it is to leave and its whole grace period would outlast the node.
    pub grace_fits: bool,
    /// The budgets that select it; `None` if they may not be read.
    pub budgets: Option<Vec<String>>,
    /// How it departs from its strategy, and why.
    pub fallback: Option<String>,
    /// Why it stays, waits or is blocked.
    pub reason: Option<String>,
    /// Its annotations, and its namespace's, that are not obeyed, and why it is stuck if it is.
    pub warnings: Vec<String>,
}

/// How a pod ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PodFate {
    /// It is evicted.
    Evicted,
    /// It is evicted once its replacement is ready.
    Replaced,
    /// It has already been told to stop.
    Leaving,
    /// It is left on the node.
    Stays,
    /// A budget or a setting holds it until the node is gone.
    Blocked,
    /// A budget holds it until it is deleted, shortly before the deadline.
    Deleted,
}

impl PodFate {
    fn is_blocked(self) -> bool {
        matches!(self, Self::Blocked | Self::Deleted)
    }
}

impl fmt::Display for PodFate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Evicted => "evicted",
            Self::Replaced => "replaced",
            Self::Leaving => "leaving",
            Self::Stays => "stays",
            Self::Blocked => "blocked",
            Self::Deleted => "deleted",
        })
    }
}
