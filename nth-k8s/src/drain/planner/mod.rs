//! Decides each pod's fate. No I/O and no clock, so a preview and a drain cannot disagree.

#[cfg(test)]
mod tests;

use super::{DrainSettings, Strategy, workload::Workload};
use crate::model::{OwnerKind, Pod};
use jiff::Timestamp;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

/// Spare time between the end of a pod's grace period and the deadline.
const MARGIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// It is left on the node, for this reason.
    Stays(&'static str),
    /// The settings protect it, which fails the whole drain.
    Protected(&'static str),
    /// It has been told to stop.
    Leaving,
    /// It waits, for this reason.
    Waits(&'static str),
    Now(Move),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Move {
    /// With the pod's own grace period or this one. `in_turn` takes its workload's one turn.
    Evict {
        grace_seconds: Option<u32>,
        in_turn: bool,
    },
    /// Past its budget.
    Delete {
        grace_seconds: u32,
    },
    Release,
    GiveBack,
}

/// What the API server has answered about a pod so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Answers {
    pub held_by_budget: bool,
    pub patch_forbidden: bool,
    pub given_back: bool,
    pub delete_forbidden: bool,
}

/// Everything that a plan rests on. Maps are by pod UID or by [`Pod::workload`].
pub(crate) struct Situation<'a> {
    pub settings: &'a DrainSettings,
    pub pods: &'a [Arc<Pod>],
    /// The pods that an eviction would only bring back.
    pub returning: &'a HashSet<Arc<str>>,
    pub answers: &'a HashMap<Arc<str>, Answers>,
    pub workloads: &'a HashMap<Arc<str>, Arc<Workload>>,
    /// The UID of the pod that took each workload's last turn.
    pub turns: &'a HashMap<Arc<str>, Arc<str>>,
    /// This process serves other nodes too, so its own pod must move, last of all.
    pub hands_over: bool,
    pub now: Timestamp,
    pub cordoned: Timestamp,
    pub deadline: Option<Timestamp>,
}

pub(crate) struct Verdict {
    pub pod: Arc<Pod>,
    pub fate: Fate,
    /// How it departs from its strategy, and why.
    pub note: Option<(&'static str, &'static str)>,
    /// When its fate changes by the clock alone.
    pub changes_at: Option<Timestamp>,
}

pub(crate) fn plan(situation: &Situation) -> Vec<Verdict> {
    let mut pods: Vec<_> = situation
        .pods
        .iter()
        .map(|pod| (pod, situation.fixed_fate(pod)))
        .collect();
    // The same order each time, so that the same pod is offered its workload's turn.
    pods.sort_by_key(|(pod, _)| (&pod.name, &pod.namespace));
    let going = pods
        .iter()
        .filter(|(_, fate)| matches!(fate, None | Some(Fate::Leaving)));
    let first_rank = going
        .map(|(pod, _)| situation.rank(pod))
        .min()
        .unwrap_or_default();
    let mut turns_given = HashSet::new();
    pods.into_iter()
        .map(|(pod, fixed)| {
            let mut verdict = Verdict {
                pod: pod.clone(),
                fate: Fate::Leaving,
                note: None,
                changes_at: None,
            };
            verdict.fate = fixed.unwrap_or_else(|| situation.decide(&mut verdict, first_rank));
            if matches!(verdict.fate, Fate::Now(Move::Evict { in_turn: true, .. }))
                && !turns_given.insert(&pod.workload)
            {
                verdict.fate = WAITS_FOR_TURN;
            }
            verdict
        })
        .collect()
}

const WAITS_FOR_TURN: Fate = Fate::Waits("another pod of its workload goes first");

/// Whether planning for this pod takes its workload's state.
pub(crate) fn needs_workload(pod: &Pod, settings: &DrainSettings) -> bool {
    let careful =
        pod.released.is_some() || pod.strategy.unwrap_or(settings.strategy) != Strategy::Evict;
    careful && !pod.workload.is_empty()
}

/// Never longer than the pod's own, and never 0, which would remove it without waiting for its containers.
pub(crate) fn grace_seconds(pod: &Pod, settings: &DrainSettings) -> u32 {
    let cap = settings
        .pod_grace_period
        .and_then(|cap| u32::try_from(cap.as_secs()).ok());
    pod.grace_seconds.min(cap.unwrap_or(u32::MAX)).max(1)
}

fn before(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_sub(span).unwrap_or(Timestamp::MIN)
}

fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

impl Situation<'_> {
    /// The fate of a pod that the drain has no move for.
    fn fixed_fate(&self, pod: &Pod) -> Option<Fate> {
        let (settings, runs) = (self.settings, !pod.is_finished());
        let has_successor = self.hands_over && pod.owner == OwnerKind::Other;
        let is_daemon = runs && pod.owner == OwnerKind::DaemonSet;
        Some(if self.is_own(pod) && !has_successor {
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
        } else if self.returning.contains(&pod.uid) {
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

    fn is_own(&self, pod: &Pod) -> bool {
        self.settings.own_pod.as_deref() == Some(&*pod.name)
            && self
                .settings
                .own_namespace
                .as_deref()
                .is_none_or(|namespace| *namespace == *pod.namespace)
    }

    /// Pods leave rank by rank, the lowest first.
    pub fn rank(&self, pod: &Pod) -> u8 {
        if pod.is_finished() {
            0
        } else if self.is_own(pod) {
            3
        } else if pod.owner == OwnerKind::DaemonSet {
            2
        } else {
            u8::from(pod.is_critical && self.settings.critical_last)
        }
    }

    /// The end of all waiting: the last moment that leaves the pod its whole grace period.
    pub fn leave_by(&self, pod: &Pod) -> Timestamp {
        match self.deadline {
            Some(deadline) => before(
                deadline,
                MARGIN + Duration::from_secs(grace_seconds(pod, self.settings).into()),
            ),
            None => {
                let (start, timeout) = (
                    after(self.cordoned, self.settings.delay),
                    self.settings.wait_timeout,
                );
                let Some(workload) = self.workloads.get(&pod.workload) else {
                    return after(start, timeout);
                };
                // A workload that keeps getting new pods is on its way, and each of its replicas gets the timeout.
                let newest = workload
                    .pods
                    .iter()
                    .filter_map(|pod| Timestamp::from_second(pod.created).ok())
                    .max();
                let replicas = u32::try_from(workload.desired.max(1)).unwrap_or(u32::MAX);
                after(newest.unwrap_or(start).max(start), timeout)
                    .min(after(start, timeout.saturating_mul(replicas)))
            }
        }
    }

    /// When the pod is deleted if a budget still holds it.
    pub fn delete_at(&self, pod: &Pod) -> Option<Timestamp> {
        let deadline = self.deadline.filter(|_| self.settings.delete_on_deadline)?;
        Some(
            self.leave_by(pod)
                .max(before(deadline, self.settings.final_window)),
        )
    }

    fn decide(&self, verdict: &mut Verdict, first_rank: u8) -> Fate {
        let pod = &*verdict.pod.clone();
        let answers = self.answers.get(&pod.uid).copied().unwrap_or_default();
        let leave_by = self.leave_by(pod);
        if self.now >= leave_by {
            if leave_by <= self.cordoned
                && self.deadline > Some(self.now)
                && needs_workload(pod, self.settings)
                && pod.is_serving()
            {
                verdict.note = Some((
                    "is evicted at once",
                    "its grace period leaves no time to wait",
                ));
            }
            return self.out_of_time(verdict, answers);
        }
        let start = after(self.cordoned, self.settings.delay);
        let delayed = !self.settings.delay.is_zero() && self.now < start;
        verdict.changes_at = Some(if delayed {
            start.min(leave_by)
        } else {
            leave_by
        });
        if delayed {
            Fate::Waits("DRAIN_DELAY has not passed")
        } else if pod.let_finish && !pod.is_finished() {
            Fate::Waits("it may finish its work")
        } else {
            let careful = pod.is_serving() && needs_workload(pod, self.settings);
            match if careful {
                self.by_strategy(verdict, answers)
            } else {
                self.evict(pod, false)
            } {
                // Only the eviction waits for lower ranks, so that a replacement can start meanwhile.
                Fate::Now(Move::Evict { .. }) if self.rank(pod) > first_rank => {
                    Fate::Waits("other pods leave before it")
                }
                fate => fate,
            }
        }
    }

    fn by_strategy(&self, verdict: &mut Verdict, answers: Answers) -> Fate {
        let pod = &verdict.pod;
        let Some(workload) = self.workloads.get(&pod.workload) else {
            return Fate::Waits("its workload is being read");
        };
        if pod.released.is_none()
            && pod.strategy.unwrap_or(self.settings.strategy) == Strategy::ReplaceFirst
        {
            let fallback = (workload.refuses_release(pod))
                .or(answers.patch_forbidden.then_some("it may not be patched"))
                .or(answers
                    .given_back
                    .then_some("there is no room for an extra pod"));
            verdict.note = fallback.map(|reason| ("is paced instead of replaced first", reason));
            // Scaled to nothing, its owner would start no replacement.
            if fallback.is_none() && workload.desired > 0 {
                return Fate::Now(Move::Release);
            }
        }
        let turn_is_taken = self
            .turns
            .get(&pod.workload)
            .is_some_and(|uid| *uid != pod.uid && workload.still_runs(uid));
        match &pod.released {
            Some(release)
                if !answers.patch_forbidden
                    && self.is_half_spent(pod, release.at)
                    && workload.is_better_paced(pod, release.at.as_second()) =>
            {
                Fate::Now(Move::GiveBack)
            }
            Some(release) if !workload.has_replaced(pod, release.at.as_second()) => {
                Fate::Waits("its replacement is not ready yet")
            }
            None if !workload.others_are_ready(pod) => {
                Fate::Waits("other replicas of its workload are not ready")
            }
            _ if turn_is_taken => WAITS_FOR_TURN,
            _ => self.evict(pod, true),
        }
    }

    fn is_half_spent(&self, pod: &Pod, since: Timestamp) -> bool {
        self.now.duration_since(since) >= self.leave_by(pod).duration_since(self.now)
    }

    fn out_of_time(&self, verdict: &mut Verdict, answers: Answers) -> Fate {
        let pod = &verdict.pod;
        if let Some(release) = pod.released.as_ref().filter(|_| !answers.patch_forbidden) {
            let workload = self.workloads.get(&pod.workload);
            if !workload.is_some_and(|workload| workload.has_replaced(pod, release.at.as_second()))
            {
                return Fate::Now(Move::GiveBack);
            }
        }
        match self
            .delete_at(pod)
            .zip(self.deadline)
            .filter(|_| answers.held_by_budget && !answers.delete_forbidden)
        {
            Some((delete_at, deadline)) if self.now >= delete_at => {
                let left =
                    u32::try_from(deadline.duration_since(self.now).as_secs()).unwrap_or_default();
                Fate::Now(Move::Delete {
                    grace_seconds: grace_seconds(pod, self.settings).min(left).max(1),
                })
            }
            later => {
                verdict.changes_at = later.map(|(delete_at, _)| delete_at);
                self.evict(pod, false)
            }
        }
    }

    fn evict(&self, pod: &Pod, in_turn: bool) -> Fate {
        let grace_seconds =
            Some(grace_seconds(pod, self.settings)).filter(|grace| *grace != pod.grace_seconds);
        Fate::Now(Move::Evict {
            grace_seconds,
            in_turn,
        })
    }
}
