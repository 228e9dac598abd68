//! The event store: a state machine with no I/O and no clock.
//!
//! Its owner feeds it inputs, calls [`EventStore::poll`], carries out the
//! [`Command`]s, and polls again after the next input or the time that it names.

mod inputs;
mod instance;
mod outcomes;
mod schedule;

use crate::{EventRecord, Policy, Progress, Settlement, Undo, Work};
use instance::Instance;
use jiff::Timestamp;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// A finished or ended event is remembered for this long after it was last seen.
pub const RETENTION: Duration = Duration::from_secs(3600);

/// The default bound on events held, open and finished together.
pub const CAPACITY: usize = 50_000;

/// The time, by both clocks. AWS's times are compared with the wall clock; retries
/// and ages use the steady one, so that a clock jump cannot stall or hurry them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    wall: Timestamp,
    steady: Duration,
}

impl Now {
    /// `steady` counts from any fixed moment and never goes back.
    pub fn new(wall: Timestamp, steady: Duration) -> Self {
        Self { wall, steady }
    }

    /// The steady time at which the wall clock should show `time`.
    fn steady_at(self, time: Timestamp) -> Duration {
        let ahead = Duration::try_from(time.duration_since(self.wall)).unwrap_or_default();
        self.steady.saturating_add(ahead)
    }
}

/// An instance's two kinds of work, which run independently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Lane {
    /// Marking and draining.
    Interruption,
    /// Waiting for a new node to be ready.
    Launch,
}

/// What the store's owner must do. `R` is the owner's receipt type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Command<R> {
    /// Begin the work, and answer with [`EventStore::work_ended`].
    Start(Lane, Arc<Work>),
    /// Tell the running work that it has changed.
    Update(Lane, Arc<Work>),
    /// Store these events of the instance, and answer with [`EventStore::write_ended`].
    Record(String, Vec<EventRecord>),
    /// Undo these events, and answer with [`EventStore::write_ended`].
    Undo(Undo),
    /// Tell the receipt that its event is recorded.
    Recorded(R),
    /// Settle the receipt.
    Settle {
        /// The instance.
        instance_id: String,
        /// The event.
        event_id: String,
        /// The receipt.
        receipt: R,
        /// Why.
        settlement: Settlement,
    },
    /// Tell the observers.
    Report(Progress),
}

/// The store already holds as many open events as it may. The event stays with its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the event store is full")]
#[non_exhaustive]
pub struct Full;

/// How many events are at each stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Not due yet, or waiting for their turn or a retry.
    pub waiting: usize,
    /// Being worked on.
    pub in_progress: usize,
    /// Finished, and still remembered.
    pub processed: usize,
    /// Cancelled or ignored, and still remembered.
    pub ignored: usize,
}

impl Statistics {
    /// All events held.
    pub fn total(&self) -> usize {
        self.waiting + self.in_progress + self.processed + self.ignored
    }
}

/// Every known event, by instance, and how far its work has got.
#[derive(Debug)]
pub struct EventStore<R> {
    policy: Policy,
    instances: BTreeMap<String, Instance<R>>,
    commands: Vec<Command<R>>,
    capacity: usize,
    /// Never below the true count; exact after each poll.
    size: usize,
    held_back: bool,
    recovering: bool,
    stopping: bool,
    seeds: fastrand::Rng,
}

impl<R: Clone> EventStore<R> {
    /// An empty store. The seed fixes the jitter of retries.
    pub fn new(policy: Policy, seed: u64) -> Self {
        Self {
            policy,
            instances: BTreeMap::new(),
            commands: Vec::new(),
            capacity: CAPACITY,
            size: 0,
            held_back: false,
            recovering: false,
            stopping: false,
            seeds: fastrand::Rng::with_seed(seed),
        }
    }

    /// Sets the bound on events held.
    pub fn with_capacity(mut self, capacity: usize) -> Self {
        self.capacity = capacity;
        self
    }

    /// While set, no drain without a deadline starts.
    pub fn hold_back(&mut self, hold: bool) {
        self.held_back = hold;
    }

    /// While set, no work at all without a deadline starts.
    pub fn set_recovering(&mut self, recovering: bool) {
        self.recovering = recovering;
    }

    /// From now on, only work with a deadline starts.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    /// Whether no event that marks this instance's node stands.
    pub fn may_uncordon(&self, instance_id: &str, now: Now) -> bool {
        self.instances
            .get(instance_id)
            .is_none_or(|instance| instance.may_uncordon(&self.policy, now))
    }

    /// Whether work with a deadline has failed and waits for its next attempt.
    pub fn has_urgent_retry(&self) -> bool {
        self.instances.values().any(Instance::has_urgent_retry)
    }

    /// Counts the events at each stage.
    pub fn statistics(&self) -> Statistics {
        let mut counts = Statistics::default();
        for instance in self.instances.values() {
            counts.ignored += instance.ended.len();
            for entry in instance.entries.values() {
                match (entry.record.done, entry.joined) {
                    (true, _) => counts.processed += 1,
                    (false, Some(_)) => counts.in_progress += 1,
                    (false, None) => counts.waiting += 1,
                }
            }
        }
        counts
    }
}

fn settle<R>(
    commands: &mut Vec<Command<R>>,
    (instance_id, event_id): (&str, &str),
    receipts: impl IntoIterator<Item = R>,
    settlement: Settlement,
) {
    commands.extend(receipts.into_iter().map(|receipt| Command::Settle {
        instance_id: instance_id.to_owned(),
        event_id: event_id.to_owned(),
        receipt,
        settlement,
    }));
}
