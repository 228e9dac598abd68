//! Ties a message's fate to the events that it carries.

use super::keeper::Keeper;
use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};

/// A message that is being worked on. Dropped undeleted, it goes back to the queue.
pub(super) struct Hold {
    keeper: Arc<Keeper>,
    message_id: Arc<str>,
    /// Tells this delivery from a later one of the same message.
    serial: u64,
    unfinished: AtomicUsize,
}

/// One event's part in its message, which is deleted when every part is finished.
pub(crate) struct Share {
    hold: Arc<Hold>,
    finished: AtomicBool,
}

impl Hold {
    pub fn new(keeper: Arc<Keeper>, message_id: Arc<str>, serial: u64) -> Self {
        Self {
            keeper,
            message_id,
            serial,
            unfinished: AtomicUsize::new(0),
        }
    }

    pub fn delete(&self) {
        self.keeper.delete(&self.message_id);
    }

    /// Splits it into this many shares. With none, the message needs nothing and is deleted.
    pub fn split(mut self, count: usize) -> Vec<Arc<Share>> {
        if count == 0 {
            self.delete();
        }
        self.unfinished = AtomicUsize::new(count);
        let hold = Arc::new(self);
        (0..count)
            .map(|_| {
                Arc::new(Share {
                    hold: hold.clone(),
                    finished: AtomicBool::new(false),
                })
            })
            .collect()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.keeper.release(&self.message_id, self.serial);
    }
}

impl Share {
    pub fn finish(&self) {
        if !self.finished.swap(true, Ordering::AcqRel)
            && self.hold.unfinished.fetch_sub(1, Ordering::AcqRel) == 1
        {
            self.hold.delete();
        }
    }

    /// On a FIFO queue, a message that is held keeps back its whole group.
    pub fn blocks_others(&self) -> bool {
        self.hold.keeper.is_fifo() && !self.finished.load(Ordering::Acquire)
    }
}
