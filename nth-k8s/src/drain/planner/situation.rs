//! What a plan rests on, and what follows from that for any one pod.

use super::{
    decision::{Fate, Move},
    stuck::{has_died, stuck_at},
};
use crate::{
    DrainSettings, Strategy,
    drain::workload::Workload,
    model::{Hold, HoldStage, OwnerKind, Pod},
};
use jiff::Timestamp;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

/// Spare time between the end of a pod's grace period and the deadline.
const MARGIN: Duration = Duration::from_secs(5);

/// What the API server has answered about a pod so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Answers {
    /// A budget or admission control has refused its eviction.
    pub eviction_refused: bool,
    pub given_back: bool,
    pub patch_refused: bool,
    pub shield_refused: bool,
    pub delete_refused: bool,
}

/// A node that is being drained, by this process or another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DrainingNode {
    pub since: Timestamp,
    pub deadline: Option<Timestamp>,
}

/// What load balancers say of pods, by UID. Empty unless drains wait for them.
#[derive(Debug, Default)]
pub(crate) struct Traffic {
    /// They are Ready, but their targets are not healthy yet.
    pub registering: HashSet<Arc<str>>,
    /// A load balancer reaches them through their node, and has yet to deregister that.
    pub behind_node: HashSet<Arc<str>>,
}

/// Everything that a plan rests on. Maps are by pod UID, by [`Pod::workload`] or by node name.
pub(crate) struct Situation<'a> {
    pub settings: &'a DrainSettings,
    pub pods: &'a [Arc<Pod>],
    /// The pods that an eviction would only bring back.
    pub returning: &'a HashSet<Arc<str>>,
    pub answers: &'a HashMap<Arc<str>, Answers>,
    pub workloads: &'a HashMap<Arc<str>, Arc<Workload>>,
    /// At least those that hold the workloads' pods, this node too.
    pub draining: &'a HashMap<Arc<str>, DrainingNode>,
    pub traffic: &'a Traffic,
    /// False while an agent has yet to read the other agents' drains.
    pub knows_drains: bool,
    /// The pods that this process is evicting, on any node.
    pub under_way: &'a HashSet<Arc<str>>,
    /// This process serves other nodes too, so its own pod must move, last of all.
    pub hands_over: bool,
    /// The node has the taint that follows a cordon.
    pub is_tainted: bool,
    /// Since when the node's Ready condition has been Unknown.
    pub unreachable_since: Option<Timestamp>,
    pub now: Timestamp,
    pub cordoned: Timestamp,
    pub deadline: Option<Timestamp>,
    /// Set when the eviction guard plans: the stage of the holds on all of `pods`.
    pub hold_stage: Option<HoldStage>,
}

/// Whether the pod moves with care, so that planning for it takes its workload's state.
///
/// Our own pod does not: its successor needs the Lease or the queue, not a running twin.
pub(crate) fn needs_workload(pod: &Pod, settings: &DrainSettings) -> bool {
    let careful = match pod.released {
        Some(_) => pod.is_active(),
        None => pod.is_serving() && settings.strategy_of(pod) != Strategy::Evict,
    };
    careful && !pod.workload.is_empty() && !settings.is_own(pod)
}

/// Never longer than the pod's own, and never 0, which would remove it without waiting for its containers.
pub(crate) fn grace_seconds(pod: &Pod, settings: &DrainSettings) -> u32 {
    let cap = settings
        .pod_grace_period
        .and_then(|cap| u32::try_from(cap.as_secs()).ok());
    pod.grace_seconds.min(cap.unwrap_or(u32::MAX)).max(1)
}

/// The last moment that leaves a pod this grace period. A strategy keeps no more than the final
/// window for that, or it could never wait.
pub(crate) fn careful_leave_by(
    deadline: Timestamp,
    grace: u32,
    settings: &DrainSettings,
) -> Timestamp {
    let stop = MARGIN + Duration::from_secs(grace.into());
    before(deadline, stop.min(settings.final_window))
}

pub(super) fn before(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_sub(span).unwrap_or(Timestamp::MIN)
}

pub(super) fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

pub(super) fn second(unix: i64) -> Timestamp {
    Timestamp::from_second(unix).unwrap_or_default()
}

/// The fate of a pod that the drain has no move for.
pub(crate) fn fixed_fate(
    pod: &Pod,
    settings: &DrainSettings,
    hands_over: bool,
    is_returning: bool,
) -> Option<Fate> {
    let runs = !pod.is_finished();
    let has_successor = hands_over && (pod.owner == OwnerKind::Other || !pod.workload.is_empty());
    let is_daemon = runs && pod.owner == OwnerKind::DaemonSet && pod.released.is_none();
    Some(if settings.is_own(pod) && !has_successor {
        Fate::Stays("it runs this handler")
    } else if pod.is_mirror {
        Fate::Stays("it is a static pod")
    } else if pod.skip && pod.released.is_none() {
        Fate::Stays("it has the skip-drain annotation")
    } else if !settings.pod_selector.is_empty()
        && pod.released.is_none()
        && !settings.pod_selector.matches(&pod.labels.parse())
    {
        Fate::Stays("POD_SELECTOR does not select it")
    } else if is_returning {
        Fate::Stays("its replacement would land here too")
    } else if is_daemon && !settings.daemon_sets_last && settings.ignore_daemon_sets {
        Fate::Stays("it belongs to a DaemonSet")
    } else if is_daemon && !settings.daemon_sets_last {
        Fate::Protected("belongs to a DaemonSet, and IGNORE_DAEMON_SETS is false")
    } else if pod.deletion.is_some() {
        Fate::Leaving
    } else if runs && pod.has_empty_dir && !settings.delete_local_data {
        if is_daemon {
            Fate::Stays("it belongs to a DaemonSet and has local data")
        } else {
            Fate::Protected("has local data in an emptyDir, and DELETE_LOCAL_DATA is false")
        }
    } else {
        return None;
    })
}

impl Situation<'_> {
    pub(super) fn fixed_fate(&self, pod: &Pod) -> Option<Fate> {
        let is_returning = self.returning.contains(&pod.uid);
        let fate = fixed_fate(pod, self.settings, self.hands_over, is_returning)?;
        if matches!(fate, Fate::Protected(_))
            && has_died(self.unreachable_since, self.deadline, self.now)
        {
            return Some(Fate::Stuck("its node has died, so nothing protects it"));
        }
        Some(match stuck_at(pod, self.unreachable_since) {
            Some((at, reason)) if fate == Fate::Leaving && at <= self.now => Fate::Stuck(reason),
            _ => fate,
        })
    }

    pub(super) fn answers_on(&self, pod: &Pod) -> Answers {
        self.answers.get(&pod.uid).copied().unwrap_or_default()
    }

    /// Pods leave rank by rank, the lowest first.
    pub fn rank(&self, pod: &Pod) -> u8 {
        if pod.is_finished() {
            0
        } else if self.settings.is_own(pod) {
            3
        } else if pod.owner == OwnerKind::DaemonSet {
            2
        } else {
            u8::from(pod.is_critical && self.settings.critical_last)
        }
    }

    /// The pod's hold, if the eviction guard plans. A drain pays no heed to one.
    pub(super) fn hold<'p>(&self, pod: &'p Pod) -> Option<&'p Hold> {
        self.hold_stage.and(pod.hold.as_deref())
    }

    /// When the pod was first asked to leave.
    pub(super) fn began(&self, pod: &Pod) -> Timestamp {
        self.hold(pod).map_or(self.cordoned, |hold| hold.since)
    }

    fn grace(&self, pod: &Pod) -> u32 {
        let asked = self.hold(pod).and_then(|hold| hold.grace_seconds);
        asked.map_or(grace_seconds(pod, self.settings), |grace| grace.max(1))
    }

    /// The end of all waiting: the last moment that leaves the pod its whole grace period.
    pub fn leave_by(&self, pod: &Pod) -> Timestamp {
        let by_deadline = self.leave_by_deadline(pod);
        match (self.hold(pod), by_deadline) {
            (Some(hold), _) => hold.until.min(by_deadline.unwrap_or(Timestamp::MAX)),
            (None, Some(time)) => time,
            (None, None) => {
                let (start, timeout) = (
                    after(self.cordoned, self.settings.delay),
                    self.settings.wait_timeout,
                );
                let Some(workload) = self.workloads.get(&pod.workload) else {
                    return after(start, timeout);
                };
                // A workload that keeps getting new pods is on its way, and each of its replicas gets the timeout.
                let newest = workload.pods.iter().map(|pod| second(pod.created)).max();
                let replicas = u32::try_from(workload.desired.max(1)).unwrap_or(u32::MAX);
                after(newest.unwrap_or(start).max(start), timeout)
                    .min(after(start, timeout.saturating_mul(replicas)))
            }
        }
    }

    pub(super) fn leave_by_deadline(&self, pod: &Pod) -> Option<Timestamp> {
        let (deadline, grace) = (self.deadline?, self.grace(pod));
        Some(match needs_workload(pod, self.settings) {
            true => careful_leave_by(deadline, grace, self.settings),
            false => before(deadline, MARGIN + Duration::from_secs(grace.into())),
        })
    }

    /// When the pod is deleted if its eviction is still refused.
    pub fn delete_at(&self, pod: &Pod) -> Option<Timestamp> {
        let deadline = self.deadline.filter(|_| self.settings.deletes(pod))?;
        Some(
            self.leave_by(pod)
                .max(before(deadline, self.settings.final_window)),
        )
    }

    /// The grace period to send, if it is not the pod's own.
    pub(super) fn shortened_grace(&self, pod: &Pod) -> Option<u32> {
        Some(self.grace(pod)).filter(|grace| *grace != pod.grace_seconds)
    }

    pub(super) fn evict(&self, pod: &Pod) -> Fate {
        Fate::Now(Move::Evict {
            grace_seconds: self.shortened_grace(pod),
            withdraw: false,
        })
    }
}
