//! How each piece of progress changes an instance's snapshot.

use super::{
    items::{NodeInfo, PodRef, Progress, Step},
    snapshot::{EventState, EventStatus, Phase, PodStatus, Snapshot},
};
use crate::{Action, EventRecord, Outcome, Settlement, Work};
use jiff::{SignedDuration, Timestamp};
use std::sync::Arc;

/// As many as a Node's record holds.
pub(super) const MOST_EVENTS: usize = 32;
pub(super) const MOST_PODS: usize = 1024;
pub(super) const MOST_HISTORY: usize = 20;
/// A failure that clears sooner is a blip.
const LASTING_FAILURE: SignedDuration = SignedDuration::from_secs(10);

impl Snapshot {
    pub(super) fn apply(&mut self, at: Timestamp, progress: &Progress) {
        self.remember(at, progress);
        if let Some(work) = progress.work() {
            // A step that comes after the work's end must not bring that work back.
            if self.phase.has_ended() {
                return;
            }
            self.follow(work);
        }
        match progress {
            Progress::Received { event, action, due } => {
                if let Some(status) = self.open(&EventRecord::new(event.clone(), at)) {
                    (status.action, status.due) = (Some(*action), *due);
                }
            }
            Progress::Rescheduled(event) => {
                if let Some(status) = self.event_mut(&event.id) {
                    let shift = event
                        .start_time
                        .duration_since(status.record.event.start_time);
                    status.due = status.due.and_then(|due| due.checked_add(shift).ok());
                    status.record.event = event.clone();
                }
            }
            Progress::Resumed(record) => _ = self.open(record),
            Progress::Cancelled(event) => self.close(&event.id, EventState::Cancelled),
            Progress::Started(_) => {
                (self.phase, self.stage) = (Phase::Running, None);
                self.started.get_or_insert(at);
            }
            Progress::Step { work, step } => self.step(at, work, step),
            Progress::Failed { work, failures, .. } => {
                let since = self.failing_since.filter(|_| *failures > 1).unwrap_or(at);
                (self.phase, self.failing_since) = (Phase::Failing, Some(since));
                if at.duration_since(since) >= LASTING_FAILURE {
                    self.each_event(work, |status| status.was_stalled = true);
                }
            }
            Progress::Finished { work, outcome } => self.finish(at, work, *outcome),
            Progress::Settled {
                event_id,
                settlement: Settlement::NodeAbsent,
                ..
            } => {
                self.close(event_id, EventState::NoNode);
            }
            Progress::Restored { node, .. } if self.node_name() != Some(node) => {
                let name = node.clone();
                self.node = Some(Arc::new(NodeInfo {
                    name,
                    ..NodeInfo::default()
                }));
            }
            _ => {}
        }
        if self.phase == Phase::Pending {
            self.lead_with_next_event();
        }
        // Work that loses its events before or between attempts never finishes.
        if matches!(self.phase, Phase::Pending | Phase::Failing) && !self.has_open_event() {
            match self.events.first().map(|status| status.state) {
                Some(EventState::Cancelled) => self.end(at, Phase::Cancelled),
                Some(EventState::NoNode) => self.end(at, Phase::NoNode),
                _ => self.end(at, Phase::Idle),
            }
        }
    }

    /// Until work starts, the open event that is due first speaks for the instance.
    pub(super) fn lead_with_next_event(&mut self) {
        self.events.sort_by_key(|status| match status.state {
            EventState::Open => (false, status.due),
            _ => (true, None),
        });
        self.deadline = self.first_event().and_then(|it| it.effective_deadline());
    }

    pub(super) fn has_open_event(&self) -> bool {
        self.events
            .iter()
            .any(|status| status.state == EventState::Open)
    }

    pub(super) fn end(&mut self, at: Timestamp, phase: Phase) {
        (self.phase, self.stage, self.ended) = (phase, None, Some(at));
    }

    fn follow(&mut self, work: &Work) {
        for (record, action) in &work.events {
            // A handler may report a step before it learns of a cancellation.
            let state = self.event(&record.event.id).map(|status| status.state);
            if state != Some(EventState::Cancelled)
                && let Some(status) = self.open(record)
            {
                status.action = Some(*action);
            }
        }
        if let Some(first) = work.event() {
            self.deadline = work.deadline.or(first.effective_deadline());
            self.events
                .sort_by_key(|status| status.record.event.id != first.id);
        }
    }

    fn step(&mut self, at: Timestamp, work: &Work, step: &Step) {
        match step {
            Step::NodeFound(node) => {
                self.node = Some(node.clone());
                self.each_event(work, |status| status.node_found = true);
            }
            Step::Marked(action) => self.marked = self.marked.max(Some(*action)),
            Step::MarkRefused { .. } => self.mark_refused = true,
            Step::Stage(stage) => self.stage = Some(stage.clone()),
            Step::PodsFound(pods) => self.find_pods(at, pods),
            Step::PodLeaving { pod, exit } => self.edit_pod(pod, |status| {
                status.exit = Some(*exit);
                status.asked.get_or_insert(at);
            }),
            Step::PodGone(pod) => self.edit_pod(pod, |status| status.gone = Some(at)),
            Step::Blocked(blockers) => {
                self.blocked = blockers.as_slice().into();
                for blocker in blockers {
                    let last = Some(Arc::new(blocker.clone()));
                    self.edit_pod(&blocker.pod, |status| status.last_blocker = last);
                    self.each_event(work, |status| status.was_blocked = true);
                }
                self.follow_holdups();
            }
            Step::Stuck(blockers) => {
                self.stuck = blockers.as_slice().into();
                self.follow_holdups();
            }
            Step::Waiting(blockers) => self.waiting = blockers.as_slice().into(),
            Step::PodCutShort { pod, reason } => {
                self.edit_pod(pod, |status| _ = status.cut_short.get_or_insert(reason));
            }
            Step::Overdue { .. } => self.each_event(work, |status| status.was_stalled = true),
            _ => {}
        }
    }

    fn follow_holdups(&mut self) {
        self.phase = match (&*self.blocked, &*self.stuck) {
            ([], []) => Phase::Running,
            ([], _) => Phase::Stuck,
            _ => Phase::Blocked,
        };
    }

    fn finish(&mut self, at: Timestamp, work: &Work, outcome: Outcome) {
        let is_late = work.deadline.is_some_and(|deadline| at > deadline);
        let (phase, state) = match outcome {
            _ if work.action == Action::Ignore => (Phase::Cancelled, EventState::Cancelled),
            Outcome::NodeAbsent => (Phase::NoNode, EventState::NoNode),
            Outcome::NodeLost => (Phase::NodeLost, EventState::Done),
            Outcome::Done if is_late => (Phase::Late, EventState::Done),
            Outcome::Done => (Phase::Done, EventState::Done),
        };
        self.each_event(work, |status| status.state = state);
        // An event that still stands gets new work, which looks for the node again.
        self.events
            .iter_mut()
            .for_each(|status| status.node_found = false);
        self.outcome = Some(outcome);
        self.end(at, phase);
    }

    /// Each attempt finds the pods anew. One that it misses has left since the last.
    fn find_pods(&mut self, at: Timestamp, pods: &[PodRef]) {
        (self.blocked, self.waiting, self.stuck) = Default::default();
        for known in &mut self.pods {
            if !pods.iter().any(|pod| pod.is(&known.pod)) {
                Arc::make_mut(known).gone.get_or_insert(at);
            }
        }
        for pod in pods {
            self.edit_pod(pod, |status| {
                (status.was_found, status.pod.stays, status.gone) = (true, pod.stays, None);
            });
        }
        self.pods_omitted = pods.iter().filter(|pod| self.pod(pod).is_none()).count();
    }

    /// Adds the pod if it is new and there is room.
    fn edit_pod(&mut self, pod: &PodRef, edit: impl FnOnce(&mut PodStatus)) {
        if self.pods.len() < MOST_PODS && self.pod(pod).is_none() {
            let pod = PodRef {
                labels: Arc::default(),
                ..pod.clone()
            };
            self.pods.push(Arc::new(PodStatus {
                pod,
                ..PodStatus::default()
            }));
        }
        if let Some(known) = self.pods.iter_mut().find(|known| known.pod.is(pod)) {
            edit(Arc::make_mut(known));
        }
    }

    /// Adds or refreshes an event. One that comes back after its end starts afresh.
    fn open(&mut self, record: &EventRecord) -> Option<&mut EventStatus> {
        let id = &record.event.id;
        self.events.retain(|known| {
            known.record.event.id != *id
                || matches!(known.state, EventState::Open | EventState::NoNode)
        });
        if self.event(id).is_none() {
            if self.events.len() == MOST_EVENTS {
                let closed = self
                    .events
                    .iter()
                    .position(|known| known.state != EventState::Open);
                self.events.remove(closed?);
            }
            self.events.push(EventStatus {
                record: record.clone(),
                state: EventState::Open,
                action: None,
                due: None,
                node_found: false,
                was_blocked: false,
                was_stalled: false,
            });
        }
        if !record.done {
            self.received = self.received.min(record.received);
        }
        let status = self.event_mut(id)?;
        status.record = record.clone();
        // Only stalled work is notified before it is done.
        status.was_stalled |= record.notified && !record.done;
        status.state = if record.done {
            EventState::Done
        } else {
            EventState::Open
        };
        Some(status)
    }

    fn close(&mut self, event_id: &str, state: EventState) {
        if let Some(status) = self.event_mut(event_id) {
            status.state = state;
        }
    }

    fn each_event(&mut self, work: &Work, edit: impl Fn(&mut EventStatus)) {
        for (record, _) in &work.events {
            self.event_mut(&record.event.id).map(&edit);
        }
    }

    fn event_mut(&mut self, id: &str) -> Option<&mut EventStatus> {
        self.events
            .iter_mut()
            .find(|known| known.record.event.id == id)
    }

    fn remember(&mut self, at: Timestamp, progress: &Progress) {
        use Step::{Blocked, NodeFound, PodGone, PodLeaving, PodsFound, Stage, Stuck, Waiting};
        let is_held_in_full = match progress {
            Progress::Step { step, .. } => {
                matches!(step, NodeFound(_) | Stage(_) | PodsFound(_) | PodGone(_))
                    || matches!(step, PodLeaving { .. } | Blocked(_) | Waiting(_) | Stuck(_))
                    || matches!(step, Step::PodCutShort { .. })
            }
            other => matches!(other, Progress::Finished { .. }),
        };
        if !is_held_in_full {
            self.history.push(Arc::new((at, progress.clone())));
        }
        if self.history.len() > MOST_HISTORY {
            // The first says how it all began.
            self.history.remove(1);
        }
    }
}
