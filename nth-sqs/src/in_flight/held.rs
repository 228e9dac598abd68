//! Ties a message's fate to the events that it carries.

use super::messages::{InFlight, OnBacklog};
use nth_core::InterruptionEvent;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

/// A message that is being worked on. Dropped undeleted, it goes back to the queue.
pub(crate) struct HeldMessage {
    in_flight: Arc<InFlight>,
    message_id: Arc<str>,
    /// Tells this delivery from a later one of the same message.
    serial: u64,
    unfinished: AtomicUsize,
}

/// One event's part in its message, which is deleted when every part is finished.
pub(crate) struct MessagePart {
    hold: Arc<HeldMessage>,
    finished: AtomicBool,
}

impl HeldMessage {
    /// `None` for a message that is in hand already.
    pub fn new(
        in_flight: &Arc<InFlight>,
        message_id: Arc<str>,
        handle: String,
        hidden_for: Duration,
    ) -> Option<Self> {
        Some(Self {
            serial: in_flight.hold(message_id.clone(), handle, hidden_for)?,
            in_flight: in_flight.clone(),
            message_id,
            unfinished: AtomicUsize::new(0),
        })
    }

    pub fn delete(&self) {
        self.in_flight.delete(&self.message_id);
    }

    /// Splits it into this many parts. With none, the message needs nothing and is deleted.
    pub fn split(mut self, count: usize) -> Vec<Arc<MessagePart>> {
        if count == 0 {
            self.delete();
        }
        self.unfinished = AtomicUsize::new(count);
        let hold = Arc::new(self);
        (0..count).map(|_| MessagePart::of(&hold)).collect()
    }
}

impl Drop for HeldMessage {
    fn drop(&mut self) {
        self.in_flight.release(&self.message_id, self.serial);
    }
}

impl MessagePart {
    pub fn finish(&self) {
        if !self.finished.swap(true, Ordering::AcqRel)
            && self.hold.unfinished.fetch_sub(1, Ordering::AcqRel) == 1
        {
            self.hold.delete();
        }
    }

    /// Hands its share of the message on to this many parts.
    pub fn split(&self, count: usize) -> Vec<Arc<Self>> {
        self.hold.unfinished.fetch_add(count, Ordering::AcqRel);
        self.finish();
        (0..count).map(|_| Self::of(&self.hold)).collect()
    }

    fn of(hold: &Arc<HeldMessage>) -> Arc<Self> {
        Arc::new(Self {
            hold: hold.clone(),
            finished: AtomicBool::new(false),
        })
    }

    /// Names the event that the message waits for, unless it waits for others too.
    pub fn carries(&self, event: &InterruptionEvent) {
        if self.hold.unfinished.load(Ordering::Acquire) == 1 {
            let key = (event.instance_id.clone(), event.id.clone());
            self.hold.in_flight.set_event(&self.hold.message_id, key);
        }
    }

    /// For a long wait: the message stays on its FIFO queue, yet lets later ones pass.
    pub fn let_others_pass(&self, on_backlog: OnBacklog) {
        if self.blocks_others() {
            (self.hold.in_flight).start_yielding(&self.hold.message_id, on_backlog);
        }
    }

    /// On a FIFO queue, a message that is held keeps back its whole group.
    pub fn blocks_others(&self) -> bool {
        self.hold.in_flight.is_fifo() && !self.finished.load(Ordering::Acquire)
    }
}
