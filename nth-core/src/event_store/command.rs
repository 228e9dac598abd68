//! What the store is told of the time, and what it asks of its owner.

use crate::{EventRecord, Progress, Settlement, Undo, Work};
use jiff::Timestamp;
use std::{sync::Arc, time::Duration};

/// The time, by both clocks. AWS's times are compared with the wall clock; retries
/// and ages use the steady one, so that a clock jump cannot stall or hurry them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    pub(super) wall: Timestamp,
    pub(super) steady: Duration,
}

impl Now {
    /// `steady` counts from any fixed moment and never goes back.
    pub fn new(wall: Timestamp, steady: Duration) -> Self {
        Self { wall, steady }
    }

    /// How far the wall clock has jumped since `earlier`, in either direction.
    pub(super) fn jump_since(self, earlier: Self) -> Duration {
        let passed = self.steady.saturating_sub(earlier.steady);
        let expected = earlier.wall.checked_add(passed).unwrap_or(earlier.wall);
        self.wall.duration_since(expected).unsigned_abs()
    }

    /// The steady time at which the wall clock should show `time`.
    pub(super) fn steady_at(self, time: Timestamp) -> Duration {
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
    /// Begin the work, and answer with `work_ended`.
    Start(Lane, Arc<Work>),
    /// Tell the running work that it has changed.
    Update(Lane, Arc<Work>),
    /// Store these events of the instance, and answer with `write_ended`.
    Record(String, Vec<EventRecord>),
    /// Undo these events, and answer with `write_ended`.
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

pub(super) fn settle<R>(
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
