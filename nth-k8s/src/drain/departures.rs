//! How far each pod that must leave has got.

use super::{
    planner::{Answers, Fate, Move, Verdict},
    request::News,
    tracker::Turn,
};
use crate::model::Pod;
use nth_core::{Blocker, Job, PodExit, PodRef, Step};
use std::{
    collections::{BTreeMap, HashMap},
    mem::discriminant,
    sync::Arc,
};
use tokio_util::task::AbortOnDropHandle;

/// A request under way, and the turn that it holds. Dropping it stops the one and frees the other.
pub(super) type Started = (AbortOnDropHandle<()>, Option<Turn>);

#[derive(Default)]
pub(super) struct Departures {
    by_uid: BTreeMap<Arc<str>, Departure>,
    pub answers: HashMap<Arc<str>, Answers>,
    /// Our own eviction has shown in the pod list, so the list is later than the cordon.
    pub list_is_fresh: bool,
}

struct Departure {
    pod: Arc<Pod>,
    fate: Fate,
    stage: Stage,
    listed: bool,
    noted: bool,
}

enum Stage {
    Idle,
    Asking {
        what: Move,
        started: Started,
        refused: bool,
        blocker: Option<Blocker>,
    },
    /// It is not patched again until the list shows the result.
    Patched(Move),
    Asked {
        by_us: bool,
    },
}

impl Stage {
    /// Only a refused request is ever dropped: a first one would lose its connection and its report.
    fn is_refused(&self) -> bool {
        matches!(self, Self::Asking { refused: true, .. })
    }

    /// Whether it has been overtaken by the pod's new fate.
    fn is_outdated(&self, fate: Fate) -> bool {
        match (self, fate) {
            (
                Self::Asking {
                    what,
                    refused: true,
                    ..
                }
                | Self::Patched(what),
                Fate::Now(next),
            ) => discriminant(what) != discriminant(&next),
            (Self::Asking { refused: true, .. } | Self::Patched(_), Fate::Waits(_)) => true,
            _ => false,
        }
    }
}

impl Departures {
    pub fn is_empty(&self) -> bool {
        self.by_uid.is_empty()
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.by_uid.values().map(|departure| &departure.pod)
    }

    /// Has each refused request start over, as with a new deadline.
    pub fn restart_refused(&mut self) {
        for departure in self
            .by_uid
            .values_mut()
            .filter(|departure| departure.stage.is_refused())
        {
            departure.stage = Stage::Idle;
        }
    }

    /// Brings the requests in line with the plan. `start` begins one, unless the pod's turn has been taken.
    pub fn follow(
        &mut self,
        plan: Vec<Verdict>,
        job: &Job,
        mut start: impl FnMut(&Arc<Pod>, Move) -> Option<Started>,
    ) {
        self.by_uid
            .values_mut()
            .for_each(|departure| departure.listed = false);
        for Verdict {
            pod, fate, note, ..
        } in plan
        {
            if matches!(fate, Fate::Stays(_)) {
                self.by_uid.remove(&pod.uid);
                continue;
            }
            let new = || Departure {
                pod: pod.clone(),
                fate,
                stage: Stage::Idle,
                listed: true,
                noted: false,
            };
            let departure = self.by_uid.entry(pod.uid.clone()).or_insert_with(new);
            if let Some((what, reason)) = note.filter(|_| !departure.noted) {
                departure.noted = true;
                job.report(Step::Note(format!(
                    "Pod {} {what}: {reason}",
                    pod.reference()
                )));
            }
            // A budget may let a pod through once it is no longer ready, whoever is ahead of it.
            let health_changed =
                (departure.pod.ready, departure.pod.phase) != (pod.ready, pod.phase);
            if departure.stage.is_outdated(fate)
                || (departure.stage.is_refused() && health_changed && fate != Fate::Leaving)
            {
                departure.stage = Stage::Idle;
            }
            if let (Fate::Now(what), Stage::Idle) = (fate, &departure.stage)
                && let Some(started) = start(&pod, what)
            {
                departure.stage = Stage::Asking {
                    what,
                    started,
                    refused: false,
                    blocker: None,
                };
            }
            (departure.pod, departure.fate, departure.listed) = (pod, fate, true);
        }
        self.by_uid.retain(|uid, departure| {
            if departure.listed || matches!(departure.stage, Stage::Asking { refused: false, .. }) {
                return true;
            }
            self.list_is_fresh |= matches!(departure.stage, Stage::Asked { by_us: true });
            self.answers.remove(uid);
            job.report(Step::PodGone(departure.pod.reference()));
            false
        });
    }

    pub fn hear(&mut self, uid: Arc<str>, news: News, job: &Job) {
        let Some(Departure { pod, stage, .. }) = self.by_uid.get_mut(&uid) else {
            return;
        };
        let pod = pod.reference();
        match (news, &mut *stage) {
            (News::Accepted(what @ (Move::Release | Move::GiveBack)), _) => {
                job.report(if what == Move::Release {
                    Step::PodReleased(pod)
                } else {
                    Step::PodReturned(pod)
                });
                *stage = Stage::Patched(what);
                self.answers.entry(uid).or_default().given_back |= what == Move::GiveBack;
            }
            (News::Accepted(what), current) => {
                if let Stage::Asking {
                    started: (_, Some(turn)),
                    ..
                } = current
                {
                    turn.used = true;
                }
                let exit = if matches!(what, Move::Delete { .. }) {
                    PodExit::Deleted
                } else {
                    PodExit::Evicted
                };
                job.report(Step::PodLeaving { pod, exit });
                *stage = Stage::Asked { by_us: true };
            }
            (News::Moot, _) => *stage = Stage::Asked { by_us: false },
            (News::Forbidden(reason), Stage::Asking { what, .. }) => {
                let answers = self.answers.entry(uid).or_default();
                match what {
                    Move::Delete { .. } => answers.delete_forbidden = true,
                    _ => answers.patch_forbidden = true,
                }
                job.report(Step::Note(format!("Pod {pod}: {reason}")));
                *stage = Stage::Idle;
            }
            (
                News::Refused {
                    blocker: latest,
                    by_budget,
                },
                Stage::Asking {
                    refused, blocker, ..
                },
            ) => {
                *refused = true;
                *blocker = latest.or(blocker.take());
                self.answers.entry(uid).or_default().held_by_budget |= by_budget;
            }
            (News::Refused { .. } | News::Forbidden(_), _) => {}
        }
    }

    /// The pods that the cluster will not let go.
    pub fn blocked(&self) -> Vec<Blocker> {
        let blocked = self
            .by_uid
            .values()
            .filter_map(|departure| match &departure.stage {
                Stage::Asking { blocker, .. } if departure.pod.deletion.is_none() => {
                    blocker.clone()
                }
                _ => None,
            });
        blocked.collect()
    }

    /// The pods that the plan keeps waiting.
    pub fn waiting(&self) -> Vec<Blocker> {
        let waiting =
            self.by_uid
                .values()
                .filter_map(|departure| match (departure.fate, &departure.stage) {
                    (Fate::Waits(reason), Stage::Idle) => {
                        Some(Blocker::new(departure.pod.reference(), None, reason))
                    }
                    _ => None,
                });
        waiting.collect()
    }

    pub fn references(&self) -> Vec<PodRef> {
        self.pods().map(|pod| pod.reference()).collect()
    }
}
