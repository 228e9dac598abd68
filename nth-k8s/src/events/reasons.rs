//! Decides which Events an update calls for.

use nth_core::{
    Action, Blocker, Change, Kind, Outcome, PodExit, PodRef, PodStatus, Progress, Settlement, Step,
    Timestamp, Update, Work,
};

/// What an Event says. It is about the update's node, unless it names a pod.
pub(crate) struct Event {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
    pub pod: Option<PodRef>,
}

pub(crate) fn normal(reason: &'static str, message: impl Into<String>) -> Event {
    Event {
        is_warning: false,
        reason,
        message: message.into(),
        pod: None,
    }
}

pub(crate) fn warning(reason: &'static str, message: impl Into<String>) -> Event {
    Event {
        is_warning: true,
        ..normal(reason, message)
    }
}

pub(super) fn events(update: &Update) -> Vec<Event> {
    vec![match (&update.progress, &update.change) {
        (Progress::Step { work, step, .. }, Some(change)) => {
            return of_step(update.at, work, step, change);
        }
        (Progress::Finished { work, outcome, .. }, _) => match (work.action, outcome) {
            (Action::Drain, Outcome::Done) => {
                normal("CordonAndDrain", "The node is cordoned and drained")
            }
            (Action::Cordon, Outcome::Done) => normal("Cordon", "The node is cordoned"),
            (_, Outcome::NodeLost) => warning(
                "CordonAndDrainError",
                "The node died before its pods had left",
            ),
            (Action::Ignore, _) => normal(
                "CancelDrain",
                "The work has stopped, as its event was cancelled",
            ),
            _ => return Vec::new(),
        },
        (Progress::Failed { work, error, .. }, Some(change))
            if change.before.failing_since.is_none() =>
        {
            match work.action {
                Action::Drain => warning("CordonAndDrainError", error),
                _ => warning("CordonError", error),
            }
        }
        (
            Progress::Settled {
                settlement, error, ..
            },
            _,
        ) => match (settlement, error) {
            (Settlement::Done, None) => normal("PostDrain", "The event is acknowledged to AWS"),
            (Settlement::Done, Some(error)) => warning("PostDrainError", error),
            (Settlement::Dismissed, Some(error)) => warning("CancelDrainError", error),
            _ => return Vec::new(),
        },
        (Progress::Restored { .. }, _) => {
            normal("Uncordon", "The handler's marks are removed from the node")
        }
        (
            Progress::RestoreFailed {
                error, failures, ..
            },
            _,
        ) if *failures == 1 => warning("UncordonError", error),
        (
            Progress::SourceFailed {
                source,
                is_monitor,
                error,
                ..
            },
            _,
        ) if *is_monitor => warning("MonitorError", format!("{source} is failing: {error}")),
        _ => return Vec::new(),
    }]
}

fn of_step(at: Timestamp, work: &Work, step: &Step, change: &Change) -> Vec<Event> {
    let was =
        |pod: &PodRef, is_so: fn(&PodStatus) -> bool| change.before.pod(pod).is_some_and(is_so);
    // On the pod too, because that is where its owner looks.
    let held = |make: fn(&'static str, String) -> Event, reason| {
        let both = |blocker: &Blocker| {
            let on_node = || make(reason, held_message(blocker, at, work.deadline));
            let pod = Some(blocker.pod.clone());
            [on_node(), Event { pod, ..on_node() }]
        };
        change.new_blockers.iter().flat_map(both).collect()
    };
    vec![match step {
        Step::NodeFound(_) => {
            let records = change.events_that(|event| event.node_found);
            return records
                .map(|record| normal(reason(record.event.kind), &record.event.description))
                .collect();
        }
        Step::PodsFound(pods) if work.action == Action::Drain => {
            let node = change.after.node_name().unwrap_or_default();
            let event = |pod: &PodRef| Event {
                pod: Some(pod.clone()),
                ..normal(
                    "PodEviction",
                    format!("Evicting the pod to drain node {node}"),
                )
            };
            let is_new = |pod: &&PodRef| {
                !pod.stays && !was(pod, |known| known.was_found && !known.pod.stays)
            };
            return pods.iter().filter(is_new).map(event).collect();
        }
        Step::Blocked(_) => return held(warning, "DrainBlocked"),
        Step::Stuck(_) => return held(warning, "PodStuck"),
        Step::Waiting(_) => return held(normal, "DrainWaiting"),
        _ if change.is_repeat => return Vec::new(),
        Step::Marked(_) if change.before.marked.is_none() => {
            normal("PreDrain", "The node is marked")
        }
        Step::AnnotationIgnored { pod, warning: text } => Event {
            pod: Some(pod.clone()),
            ..warning("AnnotationIgnored", format!("In this drain, {text}"))
        },
        Step::MarkRefused { mark, reason } => {
            warning("PreDrainError", format!("{mark} was refused: {reason}"))
        }
        Step::MarkedAgain { marks } => {
            let marks = marks.join(", ");
            let message =
                format!("Marks were removed while an event stands; put them back: {marks}");
            warning("MarksRemoved", message)
        }
        Step::PodLeaving { pod, exit } if *exit == PodExit::Deleted => {
            let message = format!(
                "Pod {pod} could not be evicted, and was deleted so that it can stop before the deadline"
            );
            warning("PodDeletedAtDeadline", message)
        }
        Step::Overdue { after, pods_left } => {
            let (count, seconds) = (pods_left.len(), after.as_secs());
            let message = format!("{count} pods are left after {seconds}s; the drain goes on");
            warning("CordonAndDrainError", message)
        }
        _ => return Vec::new(),
    }]
}

fn held_message(blocker: &Blocker, at: Timestamp, deadline: Option<Timestamp>) -> String {
    let mut message = format!("Pod {} cannot leave yet: {}", blocker.pod, blocker.cause());
    if let Some(budget) = &blocker.budget {
        message += &format!(" (budget {budget})");
    }
    if let Some(deadline) = deadline {
        message += &format!("; {}s left", deadline.duration_since(at).as_secs().max(0));
    }
    message
}

fn reason(kind: Kind) -> &'static str {
    match kind {
        Kind::Spot => "SpotInterruption",
        Kind::Rebalance => "RebalanceRecommendation",
        Kind::Maintenance => "ScheduledEvent",
        Kind::ScaleIn => "ASGLifecycle",
        Kind::StateChange => "StateChange",
        Kind::CapacityReservation => "CapacityReservationInterruption",
        Kind::Impaired => "InstanceImpaired",
        Kind::PlannedLifecycle => "PlannedLifecycleEvent",
        _ => "UnknownInterruption",
    }
}
