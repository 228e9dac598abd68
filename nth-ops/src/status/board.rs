//! Folds the progress stream into a bounded list of interruptions.

use super::interruption::{Interruption, State};
use nth_core::{Action, InterruptionEvent, Kind, Outcome, Progress, Timestamp, Work};
use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

const MOST_INTERRUPTIONS: usize = 2000;
const MOST_OPEN_EVENTS: usize = 16;

/// An instance, and whether this is its launch, which is worked on apart.
type Key = (String, bool);

fn key(event: &InterruptionEvent) -> Key {
    (event.instance_id.clone(), event.kind == Kind::Launch)
}

/// An event whose work has not ended.
#[derive(Clone)]
struct Open {
    event: Arc<InterruptionEvent>,
    action: Action,
    due: Option<Timestamp>,
}

struct Entry {
    key: Key,
    open: Vec<Open>,
    /// Shared with answers that are being written, so that they need no lock.
    shown: Arc<Interruption>,
}

impl Entry {
    fn shown(&mut self) -> &mut Interruption {
        Arc::make_mut(&mut self.shown)
    }

    /// Until work starts, the event that is due first speaks for the entry.
    fn follow_open_events(&mut self) {
        let first = self.open.iter().min_by_key(|open| open.due);
        if let Some(first) = first.filter(|_| self.shown.state == State::Pending) {
            let shown = Arc::make_mut(&mut self.shown);
            shown.describe(&first.event);
            (shown.action, shown.due) = (first.action, first.due);
            shown.deadline = first.event.deadline;
        }
    }

    fn close(&mut self, at: Timestamp, event_id: &str) {
        self.open.retain(|open| open.event.id != event_id);
        self.follow_open_events();
        if self.open.is_empty() && matches!(self.shown.state, State::Pending | State::Failing) {
            self.shown().end(at, State::Cancelled, "Nothing left to do");
        }
    }
}

#[derive(Default)]
pub(super) struct Board {
    /// `None` without an election.
    pub(super) leads: Option<bool>,
    /// Oldest first.
    entries: BTreeMap<u64, Entry>,
    latest: HashMap<Key, u64>,
    last_id: u64,
}

impl Board {
    pub(super) fn interruptions(&self) -> Vec<Arc<Interruption>> {
        let entries = self.entries.values();
        entries.map(|entry| entry.shown.clone()).collect()
    }

    pub(super) fn apply(&mut self, at: Timestamp, progress: &Progress) {
        match progress {
            Progress::Received {
                event, action, due, ..
            } => {
                let (event, action, due) = (event.clone(), *action, *due);
                self.receive(at, Open { event, action, due });
            }
            Progress::Rescheduled(event) => {
                if let Some(entry) = self.latest(&key(event)) {
                    let text = format!("{} moved to {}", event.kind, event.start_time);
                    entry.shown().note(at, &text);
                    for open in entry.open.iter_mut().filter(|o| o.event.id == event.id) {
                        let shift = event.start_time.duration_since(open.event.start_time);
                        open.due = open.due.and_then(|due| due.checked_add(shift).ok());
                        open.event = event.clone();
                    }
                    entry.follow_open_events();
                }
            }
            Progress::Resumed(record) if !record.done => {
                let entry = self.current(record.received, &record.event);
                entry.shown().note(at, "Taken over from an earlier process");
            }
            Progress::Cancelled(event) => {
                if let Some(entry) = self.latest(&key(event)) {
                    entry.shown().note(at, &format!("{} is over", event.kind));
                    entry.close(at, &event.id);
                }
            }
            Progress::Started(work) => {
                if let Some((record, _)) = work.events.first() {
                    let shown = self.current(record.received, &record.event).shown();
                    shown.state = State::Running;
                    shown.started.get_or_insert(at);
                    follow(shown, work);
                    shown.note(at, "Work started");
                }
            }
            Progress::Step { work, step, .. } => {
                if let Some(entry) = self.working_on(work) {
                    entry.shown().step(at, step);
                }
            }
            Progress::Failed { work, error, .. } => {
                if let Some(entry) = self.working_on(work) {
                    entry.shown().state = State::Failing;
                    entry.shown().note(at, &format!("Attempt failed: {error}"));
                }
            }
            Progress::Finished { work, outcome, .. } => self.finish(at, work, *outcome),
            Progress::Settled {
                instance_id, error, ..
            } => match error {
                Some(error) => self.note(at, instance_id, &format!("Cannot acknowledge: {error}")),
                None => self.note(at, instance_id, "Acknowledged to the source"),
            },
            Progress::Restored { instance_id, .. } => self.note(at, instance_id, "Node restored"),
            Progress::RestoreFailed {
                instance_id, error, ..
            } => self.note(at, instance_id, &format!("Cannot restore: {error}")),
            Progress::Leadership(leads) => {
                self.leads = Some(*leads);
                for entry in self.entries.values_mut() {
                    if !entry.shown.state.has_ended() {
                        entry.open.clear();
                        let text = "This replica lost the lead";
                        entry.shown().end(at, State::HandedOver, text);
                    }
                }
            }
            _ => {}
        }
    }

    fn receive(&mut self, at: Timestamp, open: Open) {
        let entry = self.current(at, &open.event);
        entry.shown().learn_token(&open.event);
        let text = format!("{} from {}", open.event.kind, open.event.monitor);
        entry.shown().note(at, &text);
        if open.action == Action::Ignore {
            if entry.open.is_empty() && entry.shown.state == State::Pending {
                entry.shown().end(at, State::Ignored, "Ignored by policy");
            }
        } else if entry.open.len() < MOST_OPEN_EVENTS {
            entry.open.push(open);
            entry.follow_open_events();
        }
    }

    fn finish(&mut self, at: Timestamp, work: &Work, outcome: Outcome) {
        let Some(entry) = self.working_on(work) else {
            return;
        };
        let is_late = work.deadline.is_some_and(|deadline| at > deadline);
        let (state, text) = match outcome {
            _ if work.action == Action::Ignore => (State::Cancelled, "Work called off"),
            Outcome::NodeAbsent => (State::NoNode, "The instance has no node"),
            Outcome::NodeLost => (State::NodeLost, "The node died before its pods had left"),
            _ if is_late => (State::Late, "Finished after the deadline"),
            _ => (State::Done, "Finished"),
        };
        entry.shown().end(at, state, text);
        for open in std::mem::take(&mut entry.open) {
            let mut handled = work.events.iter();
            if !handled.any(|(record, _)| record.event.id == open.event.id) {
                self.receive(at, open);
            }
        }
    }

    fn note(&mut self, at: Timestamp, instance_id: &str, text: &str) {
        let id = |launch| self.latest.get(&(instance_id.to_owned(), launch));
        let newest = id(false).max(id(true));
        if let Some(entry) = newest.and_then(|id| self.entries.get_mut(id)) {
            entry.shown().note(at, text);
        }
    }

    fn latest(&mut self, key: &Key) -> Option<&mut Entry> {
        self.entries.get_mut(self.latest.get(key)?)
    }

    fn working_on(&mut self, work: &Work) -> Option<&mut Entry> {
        let is_launch = work.event().is_some_and(|event| event.kind == Kind::Launch);
        let entry = self.latest(&(work.instance_id.clone(), is_launch))?;
        if entry.shown.state.has_ended() {
            return None;
        }
        follow(entry.shown(), work);
        Some(entry)
    }

    /// The event's instance's entry that has not ended, which is added if there is none.
    fn current(&mut self, at: Timestamp, event: &InterruptionEvent) -> &mut Entry {
        let key = key(event);
        let is_current = |id: &u64| {
            let entry = self.entries.get(id);
            entry.is_some_and(|entry| !entry.shown.state.has_ended())
        };
        let known = self.latest.get(&key).copied().filter(is_current);
        let id = known.unwrap_or_else(|| {
            self.make_room();
            self.last_id += 1;
            self.latest.insert(key.clone(), self.last_id);
            self.last_id
        });
        self.entries.entry(id).or_insert_with(|| Entry {
            key,
            open: Vec::new(),
            shown: Arc::new(Interruption::new(id, at, event)),
        })
    }

    /// Forgets the oldest entry that has ended, or failing that the oldest.
    fn make_room(&mut self) {
        if self.entries.len() < MOST_INTERRUPTIONS {
            return;
        }
        let entries = self.entries.iter();
        let least = entries.min_by_key(|(id, entry)| (!entry.shown.state.has_ended(), **id));
        if let Some(id) = least.map(|(id, _)| *id)
            && let Some(entry) = self.entries.remove(&id)
            && self.latest.get(&entry.key) == Some(&id)
        {
            self.latest.remove(&entry.key);
        }
    }
}

fn follow(shown: &mut Interruption, work: &Work) {
    if let Some(event) = work.event() {
        shown.describe(event);
        (shown.action, shown.deadline) = (work.action, work.deadline);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nth_core::LifecycleHook;

    const AT: Timestamp = Timestamp::UNIX_EPOCH;

    fn open(instance: &str, action: Action) -> Open {
        let mut event = InterruptionEvent::new("id", Kind::ScaleIn, instance, AT);
        event.hook = Some(LifecycleHook::new("group", "hook", Some("s3cret".into())));
        let (event, due) = (Arc::new(event), None);
        Open { event, action, due }
    }

    #[test]
    fn ended_interruptions_are_forgotten_first() {
        let mut board = Board::default();
        board.receive(AT, open("current", Action::Drain));
        for number in 0..MOST_INTERRUPTIONS + 10 {
            board.receive(AT, open(&number.to_string(), Action::Ignore));
        }
        assert_eq!(board.entries.len(), MOST_INTERRUPTIONS);
        assert_eq!(board.latest.len(), MOST_INTERRUPTIONS);
        assert_eq!(board.interruptions()[0].state, State::Pending);
    }

    #[test]
    fn a_token_in_an_error_is_hidden() {
        let mut board = Board::default();
        board.receive(AT, open("i-1", Action::Drain));
        board.note(AT, "i-1", "no action with token s3cret");
        let json = serde_json::to_string(&board.interruptions()).unwrap();
        assert!(json.contains("with token [hidden]") && !json.contains("s3cret"));
    }

    #[test]
    fn a_cancellation_or_a_lost_lead_ends_an_interruption() {
        let mut board = Board::default();
        let cancelled = open("i-1", Action::Drain);
        board.receive(AT, cancelled.clone());
        board.receive(AT, open("i-2", Action::Drain));
        board.apply(AT, &Progress::Cancelled(cancelled.event));
        board.apply(AT, &Progress::Leadership(false));
        let states: Vec<_> = board.interruptions().iter().map(|i| i.state).collect();
        assert_eq!(states, [State::Cancelled, State::HandedOver]);
        assert_eq!(board.leads, Some(false));
    }
}
