//! Events whose instance had no node. A queue delivers such an event again and again.

use jiff::{SignedDuration, Timestamp};
use nth_core::InterruptionEvent;
use std::collections::HashMap;

/// An event that keeps coming back is logged this often.
const REPEAT_AFTER: SignedDuration = SignedDuration::from_mins(15);

/// When each was last logged, by instance id and event id.
#[derive(Debug, Default)]
pub(super) struct Absences(HashMap<(String, String), Timestamp>);

impl Absences {
    /// Whether the log has lately said that this event found no node.
    pub fn is_known(&self, at: Timestamp, event: &InterruptionEvent) -> bool {
        self.0
            .get(&key(event))
            .is_some_and(|logged| is_recent(*logged, at))
    }

    /// Notes that the event found no node. True if that should be logged.
    pub fn is_news(&mut self, at: Timestamp, event: &InterruptionEvent) -> bool {
        let is_news = !self.is_known(at, event);
        if is_news {
            self.0.insert(key(event), at);
        }
        is_news
    }

    pub fn expire(&mut self, at: Timestamp) {
        self.0.retain(|_, logged| is_recent(*logged, at));
    }
}

fn key(event: &InterruptionEvent) -> (String, String) {
    (event.instance_id.clone(), event.id.clone())
}

fn is_recent(logged: Timestamp, at: Timestamp) -> bool {
    at.duration_since(logged).abs() < REPEAT_AFTER
}
