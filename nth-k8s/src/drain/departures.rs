//! How far each pod that must leave has got.

use super::{
    planner::{Answers, Fate, Move, PodDecision},
    request::RequestUpdate,
    workload_watch::Turn,
};
use crate::model::{Pod, PodPhase};
use jiff::Timestamp;
use nth_core::{Blocker, PodExit, PodRef, Step};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem::discriminant,
    sync::Arc,
    time::Duration,
};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// A refusal is not final: after this, a patch or a deletion is tried again.
const REFUSAL_LASTS: Duration = Duration::from_secs(10);

/// A request under way, and the turn that it holds. Dropping it stops the one and frees the other.
pub(super) type Started = (AbortOnDropHandle<()>, Option<Turn>);

/// Takes each step, for the log and other observers.
pub(super) type Report<'a> = &'a dyn Fn(Step);

#[derive(Default)]
pub(super) struct Departures {
    by_uid: BTreeMap<Arc<str>, Departure>,
    pub answers: HashMap<Arc<str>, Answers>,
    /// When the refusals in `answers` are forgotten.
    pub retry_at: Option<Instant>,
    /// Our own eviction has shown in the pod list, so the list is later than the cordon.
    pub list_is_fresh: bool,
    /// The pods that should leave and are not waited for, so that the log names each once.
    left_behind: BTreeSet<Arc<str>>,
    /// One of them is stuck, as of the latest plan.
    pub has_stuck: bool,
    /// A running pod has left.
    pub has_moved: bool,
    /// The pods that ended or vanished while they ran, without being told to by this drain.
    pub vanished: Vec<PodRef>,
    deadline: Option<Timestamp>,
}

struct Departure {
    pod: Arc<Pod>,
    fate: Fate,
    state: RequestState,
    listed: bool,
    /// It ran when the drain first saw it.
    ran: bool,
    /// It still ran when the latest request about it began.
    ran_when_asked: bool,
    /// When its grace period ends, if it was seen running after it was told to stop.
    grace_end: Option<Timestamp>,
    /// It was seen to end before that.
    has_ended_in_time: bool,
    /// What the log has said of it.
    notes: BTreeSet<String>,
}

enum RequestState {
    Idle,
    Asking {
        what: Move,
        started: Started,
        /// It has been refused, or it waits. A first request is never dropped: it would lose its
        /// connection and its report.
        can_drop: bool,
        blocker: Option<Box<Blocker>>,
    },
    /// It is not patched again until the list shows the result.
    Patched(Move),
    Asked {
        by_us: bool,
        /// Its workload's list may show the eviction later than its node's.
        _turn: Option<Turn>,
    },
}

impl RequestState {
    fn can_drop(&self) -> bool {
        matches!(self, Self::Asking { can_drop: true, .. })
    }

    fn is_first_request(&self) -> bool {
        matches!(self, Self::Asking { .. }) && !self.can_drop()
    }

    /// Whether it has been overtaken by the pod's new fate.
    fn is_outdated(&self, pod: &Pod, fate: Fate) -> bool {
        let what = match self {
            Self::Asking { what, .. } if self.can_drop() => what,
            Self::Patched(what) => what,
            _ => return false,
        };
        match (what, fate) {
            // Waiting has ended in the middle of a withdrawal, or there is time for one after all.
            (Move::Evict { .. }, Fate::Now(next @ Move::Evict { .. })) => *what != next,
            (_, Fate::Now(next)) => discriminant(what) != discriminant(&next),
            // The list can show a release before its answer has come.
            (Move::Release { .. }, Fate::Waits(_)) if self.can_drop() => pod.released.is_none(),
            (_, Fate::Waits(_)) => true,
            _ => false,
        }
    }
}

impl Departure {
    fn see(&mut self, pod: Arc<Pod>) {
        if pod.is_finished() {
            self.has_ended_in_time |= self.grace_end.is_some_and(|end| Timestamp::now() < end);
        } else if !pod.is_force_deleted {
            self.grace_end = pod.deletion;
        }
        self.pod = pod;
    }

    /// For a pod that has gone: whether it was killed at the end of its grace period.
    fn was_killed(&self) -> bool {
        self.ran_when_asked
            && match self.pod.phase {
                PodPhase::Succeeded => false,
                PodPhase::Failed => self.grace_end.is_some() && !self.has_ended_in_time,
                _ => self.grace_end.is_some_and(has_passed),
            }
    }

    fn note(&mut self, text: String, report: Report) {
        if self.notes.insert(text.clone()) {
            report(Step::Note(format!("Pod {}{text}", self.pod.reference())));
        }
    }
}

/// The end of a grace period is rounded down to a second.
fn has_passed(grace_end: Timestamp) -> bool {
    Timestamp::now().as_second() > grace_end.as_second()
}

impl Departures {
    pub fn is_empty(&self) -> bool {
        self.by_uid.is_empty()
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.by_uid.values().map(|departure| &departure.pod)
    }

    pub fn forget_old_refusals(&mut self) {
        if self.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            for answers in self.answers.values_mut() {
                (answers.patch_refused, answers.delete_refused) = (false, false);
            }
        }
    }

    /// Each refused or waiting request starts over if the deadline is a new one.
    pub fn set_deadline(&mut self, deadline: Option<Timestamp>) {
        if std::mem::replace(&mut self.deadline, deadline) == deadline {
            return;
        }
        for departure in self.by_uid.values_mut().filter(|it| {
            it.state.can_drop() || matches!(it.state, RequestState::Patched(Move::RecordDeadline))
        }) {
            departure.state = RequestState::Idle;
        }
    }

    /// Brings the requests in line with the plan. `start` begins one, unless it is too early.
    pub fn follow(
        &mut self,
        plan: Vec<PodDecision>,
        report: Report,
        mut start: impl FnMut(&Arc<Pod>, Move) -> Option<Started>,
    ) {
        self.by_uid
            .values_mut()
            .for_each(|departure| departure.listed = false);
        self.has_stuck = plan.iter().any(|it| matches!(it.fate, Fate::Stuck(_)));
        for PodDecision {
            pod, fate, note, ..
        } in plan
        {
            let awaits_answer =
                (self.by_uid.get(&pod.uid)).is_some_and(|it| it.state.is_first_request());
            if matches!(fate, Fate::Stays(_) | Fate::Protected(_))
                || (matches!(fate, Fate::Stuck(_)) && !awaits_answer)
            {
                self.leave_behind(&pod, fate, report);
                continue;
            }
            let new = || Departure {
                pod: pod.clone(),
                fate,
                state: RequestState::Idle,
                listed: true,
                ran: pod.is_active() && pod.phase == PodPhase::Running,
                ran_when_asked: false,
                grace_end: None,
                has_ended_in_time: false,
                notes: BTreeSet::new(),
            };
            let departure = self.by_uid.entry(pod.uid.clone()).or_insert_with(new);
            if let Some((what, reason)) = note {
                departure.note(format!(" {what}: {reason}"), report);
            }
            // A budget may let a pod through once it is no longer ready, whoever is ahead of it.
            let health = |pod: &Pod| (pod.is_serving(), pod.phase);
            let health_changed = health(&departure.pod) != health(&pod);
            if departure.state.is_outdated(&pod, fate)
                || (departure.state.can_drop() && health_changed && fate != Fate::Leaving)
            {
                departure.state = RequestState::Idle;
            }
            if let (Fate::Now(what), RequestState::Idle) = (fate, &departure.state)
                && let Some(started) = start(&pod, what)
            {
                departure.ran_when_asked = pod.phase == PodPhase::Running;
                departure.state = RequestState::Asking {
                    what,
                    started,
                    can_drop: false,
                    blocker: None,
                };
            }
            departure.see(pod);
            (departure.fate, departure.listed) = (fate, true);
        }
        self.by_uid.retain(|uid, departure| {
            if departure.listed || departure.state.is_first_request() {
                return true;
            }
            let was_asked = matches!(departure.state, RequestState::Asked { by_us: true, .. });
            let was_refused = self
                .answers
                .remove(uid)
                .is_some_and(|it| it.eviction_refused);
            let (pod, is_clean) = (&departure.pod, departure.pod.phase == PodPhase::Succeeded);
            self.list_is_fresh |= was_asked;
            self.has_moved |= departure.ran;
            // A budget lets a pod through once it has failed, as it does when its node shuts down.
            let is_late = self.deadline.is_some_and(|time| time < Timestamp::now());
            let had_ended = was_refused && is_late && departure.grace_end.is_none();
            let was_moved =
                was_asked && departure.ran_when_asked && !had_ended && !pod.was_shut_down;
            if departure.ran && !was_moved && (was_refused || !is_clean) {
                self.vanished.push(pod.reference());
            }
            if departure.was_killed() {
                report(Step::PodCutShort {
                    pod: pod.reference(),
                    reason: "it was still running at the end of its grace period",
                });
            }
            report(Step::PodGone(departure.pod.reference()));
            false
        });
    }

    fn leave_behind(&mut self, pod: &Pod, fate: Fate, report: Report) {
        self.by_uid.remove(&pod.uid);
        let Fate::Stuck(reason) = fate else {
            return;
        };
        if self.left_behind.insert(pod.uid.clone()) {
            report(Step::Note(format!(
                "Pod {} is not waited for: {reason}",
                pod.reference()
            )));
        }
    }

    pub fn hear(&mut self, uid: Arc<str>, update: RequestUpdate, report: Report) {
        let Some(departure) = self.by_uid.get_mut(&uid) else {
            return;
        };
        let pod = departure.pod.reference();
        match (update, &mut departure.state) {
            (RequestUpdate::Accepted(what), state) if what.is_patch() => {
                *state = RequestState::Patched(what);
                if let Move::Release { .. } = what {
                    report(Step::PodReleased(pod));
                } else if let Move::GiveBack { .. } = what {
                    report(Step::PodReturned(pod));
                    self.answers.entry(uid).or_default().given_back = true;
                } else if let Move::Abandon { .. } = what {
                    report(Step::PodReturned(pod));
                }
            }
            (RequestUpdate::Accepted(what), state) => {
                let exit = if matches!(what, Move::Delete { .. }) {
                    PodExit::Deleted
                } else {
                    PodExit::Evicted
                };
                let cut_short = match exit {
                    _ if !departure.ran_when_asked => None,
                    PodExit::Deleted => Some("it was deleted past its budget, before the deadline"),
                    _ => (departure.pod.is_task()).then_some("it was evicted before it finished"),
                };
                if let Some(reason) = cut_short {
                    let pod = pod.clone();
                    report(Step::PodCutShort { pod, reason });
                }
                report(Step::PodLeaving { pod, exit });
                let _turn = match state {
                    RequestState::Asking { started, .. } => started.1.take(),
                    _ => None,
                };
                *state = RequestState::Asked { by_us: true, _turn };
            }
            (RequestUpdate::AlreadyLeaving, state) => {
                *state = RequestState::Asked {
                    by_us: false,
                    _turn: None,
                };
            }
            (RequestUpdate::Note(text), _) => departure.note(format!(" {text}"), report),
            (RequestUpdate::Forbidden(reason), RequestState::Asking { what, .. }) => {
                let answers = self.answers.entry(uid).or_default();
                match what {
                    Move::Delete { .. } => answers.delete_refused = true,
                    Move::Release { shield: true } => answers.shield_refused = true,
                    _ => answers.patch_refused = true,
                }
                self.retry_at = self.retry_at.or(Some(Instant::now() + REFUSAL_LASTS));
                departure.note(format!(": {reason}"), report);
                departure.state = RequestState::Idle;
            }
            (
                RequestUpdate::Waiting,
                RequestState::Asking {
                    can_drop, blocker, ..
                },
            ) => {
                (*can_drop, *blocker) = (true, None);
            }
            (
                RequestUpdate::Refused {
                    blocker: latest,
                    is_veto,
                },
                RequestState::Asking {
                    started: (_, turn),
                    can_drop,
                    blocker,
                    ..
                },
            ) => {
                // A pod that is held must not keep a more urgent one from its turn.
                *turn = None;
                *can_drop = true;
                *blocker = latest.or(blocker.take());
                self.answers.entry(uid).or_default().eviction_refused |= is_veto;
            }
            (
                RequestUpdate::Refused { .. }
                | RequestUpdate::Forbidden(_)
                | RequestUpdate::Waiting,
                _,
            ) => {}
        }
    }

    /// The pods that the cluster will not let go.
    pub fn blocked(&self) -> impl Iterator<Item = (&Arc<Pod>, Blocker)> {
        self.by_uid.values().filter_map(|it| match &it.state {
            RequestState::Asking { blocker, .. } if it.pod.deletion.is_none() => {
                Some((&it.pod, blocker.as_deref()?.clone()))
            }
            _ => None,
        })
    }

    /// The pods that the plan keeps waiting.
    pub fn waiting(&self) -> impl Iterator<Item = (&Arc<Pod>, Blocker)> {
        self.by_uid
            .values()
            .filter_map(|it| match (it.fate, &it.state) {
                (Fate::Waits(reason), RequestState::Idle) => {
                    Some((&it.pod, Blocker::new(it.pod.reference(), None, reason)))
                }
                _ => None,
            })
    }

    pub fn references(&self) -> Vec<PodRef> {
        self.pods().map(|pod| pod.reference()).collect()
    }
}

#[cfg(test)]
mod tests;
