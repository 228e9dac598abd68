//! Decides what each update counts as.

use super::{
    actions::{Actions, CORDON, DRAIN, POST_DRAIN, PRE_DRAIN, UNCORDON},
    drains::Drains,
};
use nth_core::{
    Action, Kind, Outcome, PodExit, Progress, Settlement, Snapshot, Step, Timestamp, Update, Work,
};

/// `began` is when this process started to count.
pub(super) fn count(update: &Update, actions: &Actions, drains: &Drains, began: Timestamp) {
    let Some(change) = &update.change else { return };
    let (at, before, after) = (update.at, &*change.before, &*change.after);
    let node = after.node_name().unwrap_or_default();
    let event_id = after.first_event().map_or("", |event| &event.id);
    let count = |action, succeeded| actions.count(action, succeeded, node, event_id);
    match &update.progress {
        Progress::Settled {
            event_id,
            settlement: Settlement::Done,
            error,
            ..
        } => {
            actions.count(POST_DRAIN, error.is_none(), node, event_id);
        }
        _ if after.is_launch() => {}
        Progress::Step { work, step, .. } => match step {
            Step::Marked(action) => {
                if before.marked.is_none() {
                    count(PRE_DRAIN, !after.mark_refused);
                }
                let noticed = noticed(work, Action::Cordon, after);
                let is_cordon = *action >= Action::Cordon && before.marked < Some(Action::Cordon);
                // An earlier process has cordoned for an older notice already.
                if is_cordon && noticed >= began {
                    drains.to_cordon.observe(seconds(noticed, at));
                }
            }
            Step::PodsFound(pods) if work.action == Action::Drain && !change.is_repeat => {
                let staying = pods.iter().filter(|pod| pod.stays).count();
                drains.pods_stayed.inc_by(staying as u64);
            }
            Step::PodLeaving { exit, .. } => match exit {
                PodExit::DryRun => _ = drains.pods_dry_run.inc(),
                PodExit::Deleted => _ = drains.pods_deleted.inc(),
                _ => _ = drains.pods_evicted.inc(),
            },
            Step::PodGone(_) => _ = drains.pods_gone.inc(),
            Step::Blocked(_) => {
                let blocked = |snapshot: &Snapshot| {
                    let pods = snapshot.pods.iter();
                    pods.filter(|pod| pod.last_blocker.is_some()).count()
                };
                drains
                    .pods_blocked
                    .inc_by((blocked(after) - blocked(before)) as u64);
            }
            // The incumbent gives up here, and alerts on its errors expect to hear of it.
            Step::Overdue { .. } => count(DRAIN, false),
            _ => {}
        },
        Progress::Failed { work, failures, .. } if counts(*failures) => {
            count(action_name(work).unwrap_or(PRE_DRAIN), false);
        }
        Progress::Finished { work, outcome, .. } if *outcome != Outcome::NodeAbsent => {
            let done = *outcome == Outcome::Done;
            if let Some(action) = action_name(work) {
                count(action, done);
            }
            if work.action == Action::Drain {
                time_drain(
                    drains,
                    noticed(work, Action::Drain, after),
                    at,
                    work.deadline,
                    done,
                );
            }
        }
        Progress::Restored { .. } => count(UNCORDON, true),
        Progress::RestoreFailed { failures, .. } if counts(*failures) => count(UNCORDON, false),
        _ => {}
    }
}

fn time_drain(
    drains: &Drains,
    noticed: Timestamp,
    ended: Timestamp,
    deadline: Option<Timestamp>,
    done: bool,
) {
    if done {
        drains.to_drained.observe(seconds(noticed, ended));
    }
    // A notice of an instance that is already stopping left no time to miss.
    if let Some(deadline) = deadline.filter(|deadline| *deadline > noticed) {
        let in_time = done && ended <= deadline;
        let margin = if in_time {
            seconds(ended, deadline)
        } else {
            0.0
        };
        drains.margin.observe(margin);
        drains.deadlines_missed.inc_by((!in_time).into());
    }
}

/// Retries come far faster than the incumbent's, so counting each would trip alerts on a blip.
fn counts(failures: u32) -> bool {
    failures % 10 == 1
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
fn noticed(work: &Work, action: Action, snapshot: &Snapshot) -> Timestamp {
    let started = snapshot.started.unwrap_or(snapshot.received);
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
