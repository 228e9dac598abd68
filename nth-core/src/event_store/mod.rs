//! The event store: a state machine with no I/O and no clock.
//!
//! Its owner feeds it inputs, calls [`EventStore::poll`], carries out the
//! [`Command`]s, and polls again after the next input or the time that it names.

mod command;
mod inputs;
mod instance;
mod instances;
mod outcomes;
mod schedule;

pub use command::{Command, Lane, Now};

use crate::{Policy, Statistics};
use instance::State;
use instances::Instances;
use std::time::Duration;

/// A finished or ended event is remembered for this long after it was last seen.
pub const RETENTION: Duration = Duration::from_secs(3600);

/// The default bound on events held, open and finished together.
pub const CAPACITY: usize = 50_000;

/// The store already holds as many open events as it may. The event stays with its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the event store is full")]
#[non_exhaustive]
pub struct Full;

/// Every known event, by instance, and how far its work has got.
#[derive(Debug)]
pub struct EventStore<R> {
    policy: Policy,
    instances: Instances<R>,
    /// The clocks when every instance was last visited. Alarms hold while the two keep in step.
    clocks: Option<Now>,
    commands: Vec<Command<R>>,
    capacity: usize,
    /// Never below the true count; exact after each poll.
    size: usize,
    held_back: bool,
    /// Set until the journal is loaded: the steady time until which even a deadline waits for that.
    loading: Option<Duration>,
    has_journal: bool,
    recovering: bool,
    stopping: bool,
    seeds: fastrand::Rng,
}

impl<R: Clone> EventStore<R> {
    /// An empty store. The seed fixes the jitter of retries.
    pub fn new(policy: Policy, seed: u64) -> Self {
        Self {
            policy,
            instances: Instances::new(),
            clocks: None,
            commands: Vec::new(),
            capacity: CAPACITY,
            size: 0,
            held_back: false,
            loading: None,
            has_journal: false,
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
        self.instances.touch_all();
    }

    /// While set, nothing is saved, and no work starts except with a deadline and after `until`.
    pub(crate) fn set_loading(&mut self, until: Option<Duration>) {
        self.loading = until;
        self.has_journal |= until.is_some();
        self.instances.touch_all();
    }

    /// From now on, only work with a deadline starts.
    pub fn stop(&mut self) {
        self.stopping = true;
        self.instances.touch_all();
    }

    /// Whether no event that marks this instance's node stands.
    pub fn may_uncordon(&self, instance_id: &str, now: Now) -> bool {
        self.instances
            .get(instance_id)
            .is_none_or(|instance| instance.may_uncordon(&self.policy, now))
    }

    /// Whether work with a deadline has failed and waits for its next attempt.
    pub fn has_urgent_retry(&self) -> bool {
        self.instances.iter().any(|(_, it)| it.has_urgent_retry())
    }

    /// Counts the events at each stage.
    pub fn statistics(&self) -> Statistics {
        let mut counts = Statistics::default();
        for (_, instance) in self.instances.iter() {
            counts.ignored += instance.refused();
            for entry in instance.entries.values() {
                match entry.state {
                    State::Done => counts.processed += 1,
                    State::Running(_) => counts.in_progress += 1,
                    State::Unconfirmed | State::Waiting | State::Started => counts.waiting += 1,
                }
            }
        }
        counts
    }
}
