//! What the store keeps for one instance.

use super::command::{Command, Lane, Now, settle};
use crate::{
    Action, Backoff, EventRecord, InterruptionEvent, Kind, Policy, Progress, Settlement, Work,
};
use jiff::Timestamp;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

const FIRST_RETRY: Duration = Duration::from_millis(200);
/// Short, so that work goes on within seconds of an outage's end.
const LONGEST_RETRY: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Instance<R> {
    /// Boxed, since a map takes room for eleven, and most instances have one.
    pub entries: BTreeMap<String, Box<Entry<R>>>,
    pub ended: BTreeMap<String, Ended<R>>,
    pub interruption: LaneState,
    pub launch: LaneState,
    pub write: Option<Write>,
    pub write_retry: Retry,
}

/// How far an event has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It was loaded from the journal, and its source has yet to list it again.
    Unconfirmed,
    /// It is not due yet, or waits for its turn.
    Waiting,
    /// Its work has started once, so it stays due even if the wall clock steps back.
    Started,
    /// It joined the running work at this revision.
    Running(u64),
    Done,
}

#[derive(Debug)]
pub(super) struct Entry<R> {
    pub state: State,
    pub event: Arc<InterruptionEvent>,
    pub received: Timestamp,
    pub notified: bool,
    pub last_seen: Duration,
    pub receipts: Vec<R>,
    /// It has changed in a way that the journal must learn of.
    pub unsaved: bool,
    /// Its source forgets it once it is saved, so only the journal holds it.
    pub hands_over: bool,
    /// How often its work was done again after a last look.
    pub reopened: u8,
    /// As [`EventRecord::queued`].
    pub queued: bool,
    /// As [`EventRecord::begun`].
    pub begun: bool,
    /// The end of its hook, once that is near enough to count as a deadline.
    pub hook_deadline: Option<Timestamp>,
}

/// Why an event is over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// Its source has dropped it, or put it off. It counts again if it comes back.
    Withdrawn,
    /// It is over for good.
    Cancelled,
    /// It is over, though its monitor, where that is known, may go on listing it.
    Ignored(Option<String>),
}

#[derive(Debug)]
pub(super) struct Ended<R> {
    pub how: Ending,
    pub at: Timestamp,
    pub last_seen: Duration,
    /// The journal has yet to learn of it. The receipts wait for that.
    pub unsaved: bool,
    pub receipts: Vec<R>,
}

/// The write to the journal that is under way. One runs at a time, so they cannot overwrite each other.
#[derive(Debug)]
pub(super) enum Write {
    Record(Vec<String>),
    Undo(Vec<(String, Ending)>),
    /// An undo beside other events' work, only so that the source can be acknowledged. It is
    /// repeated once that work has ended.
    EarlyUndo(Vec<String>),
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
    pub fn new(event: Arc<InterruptionEvent>, now: Now) -> Self {
        Self {
            state: State::Waiting,
            event,
            received: now.wall,
            notified: false,
            last_seen: now.steady,
            receipts: Vec::new(),
            unsaved: false,
            hands_over: false,
            reopened: 0,
            queued: false,
            begun: false,
            hook_deadline: None,
        }
    }

    pub fn record(&self) -> EventRecord {
        EventRecord {
            event: self.event.clone(),
            received: self.received,
            done: self.state == State::Done,
            notified: self.notified,
            queued: self.queued,
            begun: self.begun,
        }
    }

    pub fn lane(&self) -> Lane {
        if self.event.kind == Kind::Launch {
            Lane::Launch
        } else {
            Lane::Interruption
        }
    }

    pub fn action(&self, policy: &Policy) -> Action {
        policy.action(self.event.kind)
    }

    /// Whether the journal keeps its progress.
    pub fn is_journaled(&self, policy: &Policy) -> bool {
        self.hands_over || self.action(policy) >= Action::Taint
    }

    /// A message that came while the event was due must not be held until its new time.
    pub fn hand_over_if_put_off(&mut self, policy: &Policy, now: Now) {
        if !self.hands_over && !self.receipts.is_empty() && policy.due(&self.event) > now.wall {
            (self.hands_over, self.unsaved) = (true, true);
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running(_))
    }

    pub fn is_urgent(&self) -> bool {
        self.state != State::Done && self.deadline().is_some()
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.event.deadline.or(self.hook_deadline)
    }

    /// Whether Auto Scaling keeps the instance: for its warm pool, or for a new root volume.
    pub fn is_pooled(&self) -> bool {
        self.event.kind == Kind::ScaleIn && self.event.returns
    }

    /// Whether its work has begun, or should have.
    pub fn has_begun(&self, policy: &Policy, now: Now) -> bool {
        match self.state {
            State::Unconfirmed | State::Waiting => policy.due(&self.event) <= now.wall,
            State::Started | State::Running(_) | State::Done => true,
        }
    }

    pub fn settle(&mut self, settlement: Settlement, commands: &mut Vec<Command<R>>) {
        let key = (&*self.event.instance_id, &*self.event.id);
        settle(commands, key, self.receipts.drain(..), settlement);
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
            && self.write.is_none()
            && self.interruption.running.is_none()
            && self.launch.running.is_none()
    }

    /// How many events it refuses to act on again.
    pub fn refused(&self) -> usize {
        let ended = self.ended.values();
        ended.filter(|ended| ended.how != Ending::Withdrawn).count()
    }

    pub fn has_unsaved_ending(&self) -> bool {
        self.ended.values().any(|ended| ended.unsaved)
    }

    /// Maintenance that is not due yet does not stand: that would defeat its lead time. Whether a
    /// drained instance is still in its warm pool is for its Node's record to say.
    pub fn may_uncordon(&self, policy: &Policy, now: Now) -> bool {
        !self.entries.values().any(|entry| {
            entry.action(policy) >= Action::Taint
                && !(entry.is_pooled() && entry.state == State::Done)
                && (entry.has_begun(policy, now) || entry.event.deadline.is_some())
        })
    }

    pub fn is_half_done(&self) -> bool {
        (self.entries.values()).any(|entry| entry.begun && entry.state != State::Done)
    }

    pub fn has_urgent_retry(&self) -> bool {
        self.interruption.since.is_some() && self.entries.values().any(|it| it.is_urgent())
    }

    pub fn mark_stale(&mut self, lane: Lane) {
        if let Some(running) = &mut self.lane(lane).running {
            running.stale = true;
        }
    }

    /// The events that joined the lane at or before `revision`.
    pub fn joined(&self, lane: Lane, revision: u64) -> impl Iterator<Item = &Entry<R>> {
        self.entries.values().map(Box::as_ref).filter(move |entry| {
            entry.lane() == lane && matches!(entry.state, State::Running(at) if at <= revision)
        })
    }

    pub fn work(&self, instance_id: &str, lane: Lane, revision: u64, policy: &Policy) -> Arc<Work> {
        let joined = self.joined(lane, revision);
        let events = joined.map(|entry| (entry.record(), entry.action(policy)));
        Arc::new(Work {
            revision,
            deadline: self
                .joined(lane, revision)
                .filter_map(Entry::deadline)
                .min(),
            ..Work::new(instance_id, events.collect())
        })
    }

    /// Drops the event, if it is known, and has its end saved.
    pub fn end(&mut self, id: &str, mut how: Ending, now: Now, commands: &mut Vec<Command<R>>) {
        if let Some(mut entry) = self.entries.remove(id) {
            if entry.is_running() {
                self.mark_stale(entry.lane());
            }
            if let Ending::Ignored(monitor) = &mut how {
                *monitor = Some(entry.event.monitor.clone());
            }
            entry.settle(Settlement::Dismissed, commands);
            commands.push(Command::Report(Progress::Cancelled(entry.event)));
        }
        self.undo(id, how, now);
    }

    /// Has the journal forget the event, and so undo its marks.
    pub fn undo(&mut self, id: &str, how: Ending, now: Now) {
        let waiting = self.ended.remove(id).map(|earlier| earlier.receipts);
        let ended = Ended {
            how,
            at: now.wall,
            last_seen: now.steady,
            unsaved: true,
            receipts: waiting.unwrap_or_default(),
        };
        self.ended.insert(id.to_owned(), ended);
    }
}
