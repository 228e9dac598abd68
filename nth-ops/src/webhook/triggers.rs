//! Decides which notifications an update calls for.

use super::notification::{Notification, Phase};
use nth_core::{
    Action, Change, EventRecord, EventState, EventStatus, Kind, NodeInfo, Outcome, PodRef,
    Progress, Step, Update,
};
use std::{collections::BTreeSet, sync::Arc};

pub(super) struct Triggers {
    /// Those that the operator asked for, beside each event's default notification.
    pub phases: BTreeSet<Phase>,
    /// The node of every event, in the agent.
    pub only_node: Option<String>,
}

impl Triggers {
    pub fn notifications(&self, update: &Update) -> Vec<Notification> {
        let Some(change) = &update.change else {
            return Vec::new();
        };
        let Some((phase, records)) = phase_reached(update, change) else {
            return Vec::new();
        };
        let mut notifications = Vec::new();
        for record in records {
            let before = change.before.event(&record.event.id);
            let was_stalled = before.is_some_and(|status| status.was_stalled);
            let was_done = before.is_some_and(|status| status.state == EventState::Done);
            // The first of these phases sends the default notification, which then serves as both.
            let is_default = matches!(phase, Phase::Drained | Phase::Failed | Phase::Finished)
                && !(record.notified || was_stalled || was_done);
            let is_wanted =
                self.phases.contains(&phase) && !(phase == Phase::Failed && was_stalled);
            if record.event.kind == Kind::Launch || !(is_default || is_wanted) {
                continue;
            }
            let (pods, pods_left) = pods(&update.progress, change, phase);
            let node = change.after.node.clone();
            let node = node.unwrap_or_else(|| self.assumed_node(&record));
            notifications.push(Notification {
                default_for: Vec::from_iter(is_default.then(|| record.event.id.clone())),
                pods,
                pods_left,
                problem: (change.after.problem())
                    .filter(|_| matches!(phase, Phase::Blocked | Phase::Failed)),
                ..Notification::new(&record, phase, node)
            });
        }
        notifications
    }

    fn assumed_node(&self, record: &EventRecord) -> Arc<NodeInfo> {
        let hostname = &record.event.instance.local_hostname;
        let mut node = NodeInfo::default();
        node.name = self.only_node.as_ref().unwrap_or(hostname).clone();
        Arc::new(node)
    }
}

/// The phase that the update stands for, and the events that have just reached it.
fn phase_reached(update: &Update, change: &Change) -> Option<(Phase, Vec<EventRecord>)> {
    let newly = |is_so: fn(&EventStatus) -> bool| change.events_that(is_so).cloned().collect();
    Some(match &update.progress {
        Progress::Received { event, .. } => {
            // An event whose instance has no node is delivered again and again.
            let before = change.before.event(&event.id);
            if before.is_some_and(|status| status.state == EventState::NoNode) {
                return None;
            }
            let record = EventRecord::new(event.clone(), update.at);
            (Phase::Received, vec![record])
        }
        Progress::Cancelled(event) => {
            let before = change.before.event(&event.id);
            let received = before.map_or(update.at, |status| status.record.received);
            let record = EventRecord::new(event.clone(), received);
            (Phase::Cancelled, vec![record])
        }
        // The record does not say how the work ended.
        Progress::Resumed(record) if record.done => (Phase::Finished, vec![record.clone()]),
        Progress::Step { step, .. } => match step {
            Step::Blocked(_) => (Phase::Blocked, newly(|event| event.was_blocked)),
            Step::Overdue { .. } => (Phase::Failed, newly(|event| event.was_stalled)),
            _ => return None,
        },
        Progress::Failed { .. } => (Phase::Failed, newly(|event| event.was_stalled)),
        Progress::Finished { work, outcome, .. } => {
            let phase = match (outcome, work.action) {
                // The node may yet register, and its drain should then have the one notification.
                (Outcome::NodeAbsent, _) => return None,
                (Outcome::Done, Action::Drain) => Phase::Drained,
                (Outcome::NodeLost, _) => Phase::Failed,
                _ => Phase::Finished,
            };
            let records = work.events.iter().map(|(record, _)| record.clone());
            (phase, records.collect())
        }
        _ => return None,
    })
}

/// The names of the pods that were on the node, and of those that have yet to leave.
fn pods(progress: &Progress, change: &Change, phase: Phase) -> (Vec<Arc<str>>, Vec<Arc<str>>) {
    if change.before.phase.has_ended() {
        return Default::default();
    }
    let left = match progress {
        Progress::Step {
            step: Step::Overdue { pods_left, .. },
            ..
        } => names(pods_left.iter()),
        // In a dry run they are all still there.
        _ if phase == Phase::Drained => Vec::new(),
        _ => names(change.after.pods_left().map(|status| &status.pod)),
    };
    let found = change.after.pods.iter().filter(|status| status.was_found);
    (names(found.map(|status| &status.pod)), left)
}

fn names<'a>(pods: impl Iterator<Item = &'a PodRef>) -> Vec<Arc<str>> {
    let sorted: BTreeSet<_> = pods.map(|pod| (&pod.name, &pod.namespace)).collect();
    sorted.into_iter().map(|(name, _)| name.clone()).collect()
}
