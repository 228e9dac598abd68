//! What the store keeps for one instance.

use super::{Command, Lane, Now, settle};
use crate::{Action, Backoff, EventRecord, Kind, Policy, Progress, Settlement, Work};
use jiff::Timestamp;
use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

const FIRST_RETRY: Duration = Duration::from_millis(200);
/// Short, so that work goes on within seconds of an outage's end.
const LONGEST_RETRY: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Instance<R> {
    pub entries: BTreeMap<String, Entry<R>>,
    /// Events that must not be acted on again.
    pub ended: BTreeMap<String, Ended>,
    /// Events whose marks have yet to be undone.
    pub undos: BTreeMap<String, PendingUndo<R>>,
    pub interruption: LaneState,
    pub launch: LaneState,
    pub write: Option<Write>,
    pub write_retry: Retry,
}

#[derive(Debug)]
pub(super) struct Entry<R> {
    pub record: EventRecord,
    pub last_seen: Duration,
    /// The revision at which it joined the running work.
    pub joined: Option<u64>,
    /// Its work has started once, so it stays due even if the wall clock steps back.
    pub started: bool,
    pub receipts: Vec<R>,
    pub needs_record: bool,
    /// Its source may forget it once it is recorded.
    pub hands_over: bool,
}

#[derive(Debug)]
pub(super) struct Ended {
    pub at: Timestamp,
    pub last_seen: Duration,
    /// The monitor that may still list it.
    pub listed_by: Option<String>,
}

#[derive(Debug)]
pub(super) struct PendingUndo<R> {
    pub still_listed: bool,
    pub receipts: Vec<R>,
}

/// The record or undo under way. One runs at a time, so they cannot overwrite each other.
#[derive(Debug)]
pub(super) enum Write {
    Record(Vec<String>),
    /// Each event's id, and whether it was still listed.
    Undo(Vec<(String, bool)>),
}

#[derive(Debug)]
pub(super) struct LaneState {
    pub running: Option<Running>,
    pub retry: Retry,
    /// When its first attempt began. Retries share one place among the workers.
    pub since: Option<Duration>,
}

#[derive(Debug)]
pub(super) struct Running {
    pub work: Arc<Work>,
    /// An event left it or changed, and the handler has not been told.
    pub stale: bool,
}

#[derive(Debug)]
pub(super) struct Retry {
    backoff: Backoff,
    pub not_before: Duration,
}

impl Retry {
    fn new(seed: u64) -> Self {
        Self {
            backoff: Backoff::seeded(FIRST_RETRY, LONGEST_RETRY, seed),
            not_before: Duration::ZERO,
        }
    }

    /// Returns the number of failures in a row.
    pub fn failed(&mut self, now: Now) -> u32 {
        self.not_before = now.steady + self.backoff.next_delay();
        self.backoff.failures()
    }

    pub fn reset(&mut self) {
        self.backoff.reset();
        self.not_before = Duration::ZERO;
    }
}

impl<R> Entry<R> {
    pub fn new(record: EventRecord, now: Now) -> Self {
        Self {
            record,
            last_seen: now.steady,
            joined: None,
            started: false,
            receipts: Vec::new(),
            needs_record: false,
            hands_over: false,
        }
    }

    pub fn lane(&self) -> Lane {
        if self.record.event.kind == Kind::Launch {
            Lane::Launch
        } else {
            Lane::Interruption
        }
    }

    pub fn action(&self, policy: &Policy) -> Action {
        policy.action(self.record.event.kind)
    }

    pub fn is_due(&self, policy: &Policy, now: Now) -> bool {
        self.started || policy.due(&self.record.event) <= now.wall
    }

    pub fn is_ready_to_join(&self, lane: Lane, policy: &Policy, now: Now) -> bool {
        self.lane() == lane
            && !self.record.done
            && self.joined.is_none()
            && self.is_due(policy, now)
    }
}

impl<R> Instance<R> {
    pub fn new(seed: u64) -> Self {
        let lane = || LaneState {
            running: None,
            retry: Retry::new(seed),
            since: None,
        };
        Self {
            entries: BTreeMap::new(),
            ended: BTreeMap::new(),
            undos: BTreeMap::new(),
            interruption: lane(),
            launch: lane(),
            write: None,
            write_retry: Retry::new(seed),
        }
    }

    pub fn lane(&mut self, lane: Lane) -> &mut LaneState {
        match lane {
            Lane::Interruption => &mut self.interruption,
            Lane::Launch => &mut self.launch,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
            && self.ended.is_empty()
            && self.undos.is_empty()
            && self.write.is_none()
            && self.interruption.running.is_none()
            && self.launch.running.is_none()
    }

    /// Maintenance that is not due yet does not stand: that would defeat its lead time.
    pub fn may_uncordon(&self, policy: &Policy, now: Now) -> bool {
        !self.entries.values().any(|entry| {
            let begun = entry.record.done || entry.joined.is_some() || entry.is_due(policy, now);
            entry.action(policy) >= Action::Taint
                && (begun || entry.record.event.deadline.is_some())
        })
    }

    pub fn has_urgent_retry(&self) -> bool {
        self.interruption.since.is_some()
            && self
                .entries
                .values()
                .any(|entry| !entry.record.done && entry.record.event.deadline.is_some())
    }

    pub fn mark_stale(&mut self, lane: Lane) {
        if let Some(running) = &mut self.lane(lane).running {
            running.stale = true;
        }
    }

    /// Merges the events that joined the lane at or before `revision`.
    pub fn work(&self, instance_id: &str, lane: Lane, revision: u64, policy: &Policy) -> Arc<Work> {
        let mut events: Vec<_> = self
            .entries
            .values()
            .filter(|entry| {
                entry.lane() == lane && entry.joined.is_some_and(|joined| joined <= revision)
            })
            .map(|entry| (entry.record.clone(), entry.action(policy)))
            .collect();
        events.sort_by_key(|(record, action)| {
            let deadline = record.event.deadline;
            (
                Reverse(*action),
                deadline.is_none(),
                deadline,
                record.received,
            )
        });
        Arc::new(Work {
            instance_id: instance_id.to_owned(),
            action: events.first().map_or(Action::Ignore, |(_, action)| *action),
            deadline: events
                .iter()
                .filter_map(|(record, _)| record.event.deadline)
                .min(),
            events,
            revision,
        })
    }

    /// Drops the event, if it is known, and queues the undoing of its marks.
    pub fn withdraw(&mut self, event_id: &str, still_listed: bool, commands: &mut Vec<Command<R>>) {
        if let Some(entry) = self.entries.remove(event_id) {
            if entry.joined.is_some() {
                self.mark_stale(entry.lane());
            }
            let event = entry.record.event;
            settle(
                commands,
                (&event.instance_id, event_id),
                entry.receipts,
                Settlement::Dismissed,
            );
            commands.push(Command::Report(Progress::Cancelled(event)));
        }
        self.queue_undo(event_id, still_listed);
    }

    pub fn queue_undo(&mut self, event_id: &str, still_listed: bool) {
        let undo = self.undos.entry(event_id.to_owned());
        undo.or_insert(PendingUndo {
            still_listed,
            receipts: Vec::new(),
        })
        .still_listed = still_listed;
    }

    /// Withdraws the event, and refuses it for as long as it keeps being seen.
    pub fn end(
        &mut self,
        event_id: &str,
        still_listed: bool,
        now: Now,
        commands: &mut Vec<Command<R>>,
    ) {
        let monitor = self
            .entries
            .get(event_id)
            .map(|entry| entry.record.event.monitor.clone());
        let ended = Ended {
            at: now.wall,
            last_seen: now.steady,
            listed_by: monitor.filter(|_| still_listed),
        };
        self.ended.insert(event_id.to_owned(), ended);
        self.withdraw(event_id, still_listed, commands);
    }
}
