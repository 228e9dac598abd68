//! What every message says of itself, and the events made from that.

use super::fields::Fields;
use jiff::Timestamp;
use nth_core::{InterruptionEvent, Kind};
use sha2::{Digest, Sha256};

pub(super) struct Envelope<'a> {
    id: Option<&'a str>,
    account: &'a str,
    region: &'a str,
    pub(super) time: Timestamp,
}

impl<'a> Envelope<'a> {
    pub(super) fn event_bridge(message: Fields<'a>, sent: Timestamp) -> Self {
        Self {
            id: message.name("id").ok(),
            account: message.name("account").unwrap_or_default(),
            region: message.name("region").unwrap_or_default(),
            time: message.time("time").unwrap_or(sent),
        }
    }

    /// Of a notification that Auto Scaling sent itself.
    pub(super) fn direct(message: Fields<'a>, sent: Timestamp) -> Self {
        Self {
            id: message.name("RequestId").ok(),
            account: message.name("AccountId").unwrap_or_default(),
            region: "",
            time: message.time("Time").unwrap_or(sent),
        }
    }

    /// The message's id in hex. Without one, a hash of its time and `facts` tells events apart.
    pub(super) fn event_id(&self, prefix: &str, facts: &[&str]) -> String {
        match self.id {
            Some(id) => format!("{prefix}-{}", hex::encode(id)),
            None => hashed_id(prefix, &[facts, &[&self.time.to_string()]].concat()),
        }
    }

    pub(super) fn event(&self, id: String, kind: Kind, instance_id: String) -> InterruptionEvent {
        let mut event = InterruptionEvent::new(id, kind, instance_id, self.time);
        event.instance.account_id = self.account.to_owned();
        event.instance.region = self.region.to_owned();
        event
    }
}

pub(super) fn hashed_id(prefix: &str, facts: &[&str]) -> String {
    format!("{prefix}-{}", hex::encode(Sha256::digest(facts.join("\n"))))
}
