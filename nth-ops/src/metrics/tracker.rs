//! Follows each instance's work, and decides what it counts as.

use super::{
    actions::{Actions, CORDON, DRAIN, POST_DRAIN, PRE_DRAIN, Subject, UNCORDON},
    drains::Drains,
    gauge_value,
};
use nth_core::{Action, Kind, Outcome, PodExit, Progress, Settlement, Step, Timestamp, Work};
use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

const MOST_REMEMBERED: usize = 2000;

pub(super) struct Tracker {
    actions: Actions,
    drains: Drains,
    began: Timestamp,
    running: HashMap<String, Running>,
    /// Instances whose work has ended, newest last: an acknowledgement names no node.
    ended: VecDeque<(String, Subject)>,
}

/// One instance's work, across its attempts.
#[derive(Default)]
struct Running {
    subject: Subject,
    since: Timestamp,
    is_drain: bool,
    is_blocked: bool,
    between_attempts: bool,
    mark_refused: bool,
    marked: bool,
    cordoned: bool,
    pods_counted: bool,
    blocked_pods: HashSet<Arc<str>>,
}

impl Tracker {
    pub fn new(actions: Actions, drains: Drains) -> Self {
        Self {
            actions,
            drains,
            began: Timestamp::now(),
            running: HashMap::new(),
            ended: VecDeque::new(),
        }
    }

    pub fn note(&mut self, at: Timestamp, progress: &Progress) {
        match progress {
            Progress::Step {
                step: Step::PodLeaving { exit, .. },
                ..
            } => {
                match exit {
                    PodExit::DryRun => self.drains.pods_dry_run.inc(),
                    PodExit::Deleted => self.drains.pods_deleted.inc(),
                    _ => self.drains.pods_evicted.inc(),
                };
                return;
            }
            Progress::Step {
                step: Step::PodGone(_),
                ..
            } => {
                self.drains.pods_gone.inc();
                return;
            }
            Progress::Started(work) if !is_launch(work) => {
                running(&mut self.running, at, work).between_attempts = false;
            }
            Progress::Step { work, step, .. } if !is_launch(work) => self.step(at, work, step),
            Progress::Failed { work, failures, .. } if !is_launch(work) => {
                let state = running(&mut self.running, at, work);
                (state.between_attempts, state.is_blocked) = (true, false);
                if counts(*failures) {
                    self.actions.count(
                        action_name(work).unwrap_or(PRE_DRAIN),
                        false,
                        &state.subject,
                    );
                }
            }
            Progress::Finished { work, outcome, .. } if !is_launch(work) => {
                self.finished(at, work, *outcome)
            }
            Progress::Leadership(_) => self.running.clear(),
            Progress::Cancelled(event) => self.drop_if_waiting(&event.instance_id),
            Progress::Settled {
                instance_id,
                event_id,
                settlement,
                error,
                ..
            } => {
                self.drop_if_waiting(instance_id);
                if *settlement == Settlement::Done {
                    let mut subject = self.subject(instance_id);
                    subject.event_id.clone_from(event_id);
                    self.actions.count(POST_DRAIN, error.is_none(), &subject);
                }
            }
            Progress::Restored {
                instance_id, node, ..
            } => {
                let mut subject = self.subject(instance_id);
                subject.node.clone_from(node);
                self.actions.count(UNCORDON, true, &subject);
            }
            Progress::RestoreFailed {
                instance_id,
                failures,
                ..
            } if counts(*failures) => {
                self.actions
                    .count(UNCORDON, false, &self.subject(instance_id));
            }
            _ => return,
        }
        let drains = self.running.values().filter(|state| state.is_drain);
        self.drains
            .in_progress
            .set(gauge_value(drains.clone().count()));
        self.drains
            .blocked
            .set(gauge_value(drains.filter(|state| state.is_blocked).count()));
    }

    fn step(&mut self, at: Timestamp, work: &Work, step: &Step) {
        let state = running(&mut self.running, at, work);
        match step {
            Step::NodeFound(node) => state.subject.node.clone_from(&node.name),
            Step::MarkRefused { .. } => state.mark_refused = true,
            Step::Marked(action) => {
                if !std::mem::replace(&mut state.marked, true) {
                    self.actions
                        .count(PRE_DRAIN, !state.mark_refused, &state.subject);
                }
                if *action >= Action::Cordon && !std::mem::replace(&mut state.cordoned, true) {
                    let noticed = noticed(work, Action::Cordon, state.since);
                    // An earlier process has cordoned for an older notice already.
                    if noticed >= self.began {
                        self.drains.to_cordon.observe(seconds(noticed, at));
                    }
                }
            }
            Step::PodsFound(pods) if state.is_drain && !state.pods_counted => {
                state.pods_counted = true;
                let staying = pods.iter().filter(|pod| pod.stays).count();
                self.drains.pods_stayed.inc_by(staying as u64);
            }
            Step::Blocked(blockers) => {
                state.is_blocked = !blockers.is_empty();
                for blocker in blockers {
                    if state.blocked_pods.insert(blocker.pod.uid.clone()) {
                        self.drains.pods_blocked.inc();
                    }
                }
            }
            // The incumbent gives up here, and alerts on its errors expect to hear of it.
            Step::Overdue { .. } => self.actions.count(DRAIN, false, &state.subject),
            _ => {}
        }
    }

    fn finished(&mut self, at: Timestamp, work: &Work, outcome: Outcome) {
        let Some(state) = self.running.remove(&work.instance_id) else {
            return;
        };
        if outcome == Outcome::NodeAbsent {
            return;
        }
        let done = outcome == Outcome::Done;
        if let Some(action) = action_name(work) {
            self.actions.count(action, done, &state.subject);
        }
        if work.action == Action::Drain {
            let noticed = noticed(work, Action::Drain, state.since);
            if done {
                self.drains.to_drained.observe(seconds(noticed, at));
            }
            // A notice of an instance that is already stopping left no time to miss.
            if let Some(deadline) = work.deadline.filter(|deadline| *deadline > noticed) {
                let in_time = done && at <= deadline;
                self.drains
                    .margin
                    .observe(if in_time { seconds(at, deadline) } else { 0.0 });
                self.drains.deadlines_missed.inc_by((!in_time).into());
            }
        }
        if self.ended.len() == MOST_REMEMBERED {
            self.ended.pop_front();
        }
        self.ended
            .push_back((work.instance_id.clone(), state.subject));
    }

    /// Work that is withdrawn between two attempts never finishes.
    fn drop_if_waiting(&mut self, instance_id: &str) {
        if self
            .running
            .get(instance_id)
            .is_some_and(|state| state.between_attempts)
        {
            self.running.remove(instance_id);
        }
    }

    fn subject(&self, instance_id: &str) -> Subject {
        let ended = self.ended.iter().rfind(|(id, _)| id == instance_id);
        ended
            .map(|(_, subject)| subject.clone())
            .unwrap_or_default()
    }
}

fn running<'a>(
    all: &'a mut HashMap<String, Running>,
    at: Timestamp,
    work: &Work,
) -> &'a mut Running {
    let new = || Running {
        since: at,
        ..Running::default()
    };
    let state = all.entry(work.instance_id.clone()).or_insert_with(new);
    state.is_drain = work.action == Action::Drain;
    if let Some(event) = work.event() {
        state.subject.event_id.clone_from(&event.id);
    }
    state
}

/// Retries come far faster than the incumbent's, so counting each would trip alerts on a blip.
fn counts(failures: u32) -> bool {
    failures % 10 == 1
}

fn is_launch(work: &Work) -> bool {
    work.event().is_some_and(|event| event.kind == Kind::Launch)
}

fn action_name(work: &Work) -> Option<&'static str> {
    match work.action {
        Action::Drain => Some(DRAIN),
        Action::Cordon => Some(CORDON),
        _ => None,
    }
}

/// When the first notice that asks for `action` arrived. Maintenance is announced days before its
/// work is due, so it counts from the work's start at the earliest.
fn noticed(work: &Work, action: Action, started: Timestamp) -> Timestamp {
    let asking = work.events.iter().filter(|(_, own)| *own >= action);
    let times = asking.map(|(record, _)| match record.event.kind {
        Kind::Maintenance => record.received.max(started),
        _ => record.received,
    });
    times.min().unwrap_or(started)
}

fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_secs_f64().max(0.0)
}
