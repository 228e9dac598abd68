//! What is stored on a Node for a successor. The format is a promise: every later release reads
//! what this one writes, and this one keeps whatever it cannot read.

mod incumbent;
#[cfg(test)]
mod tests;
mod unknown;

use crate::model::Node;
use jiff::{SignedDuration, Timestamp};
use nth_core::{EventRecord, InterruptionEvent, Kind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    ops::Not,
    sync::Arc,
};

pub(crate) const STATE_ANNOTATION: &str = "aws-node-termination-handler/state";
pub(crate) const CANCELLED_ANNOTATION: &str = "aws-node-termination-handler/cancelled";
/// The id of every drill's event.
pub(crate) const DRILL_ID: &str = "nth-drill";

const VERSION: u32 = 1;
/// The first release drops a whole record for one entry of any other kind in `events`.
/// Such entries go in `laterEvents`, which it does not read. Never add to this list.
const FIRST_KINDS: &[Kind] = &[
    Kind::Spot,
    Kind::Rebalance,
    Kind::Maintenance,
    Kind::ScaleIn,
    Kind::Launch,
    Kind::StateChange,
    Kind::CapacityReservation,
];
/// With the next limit, this keeps the annotation far below Kubernetes' 256 KiB.
const MOST_EVENTS: usize = 32;
const LONGEST_DESCRIPTION: usize = 1024;
/// The longest that SQS keeps a message.
const CANCELLED_FOR: SignedDuration = SignedDuration::from_hours(14 * 24);

/// The addresses of a node's pods, by the ARN of each target group that has them as targets.
pub(crate) type PodTargets = BTreeMap<Arc<str>, BTreeSet<IpAddr>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Record {
    pub events: Vec<Entry>,
    /// The cordon is ours.
    pub cordoned: bool,
    /// The keys of the taints that are ours.
    pub taints: BTreeSet<String>,
    /// The keys of the labels that are ours.
    pub labels: BTreeSet<String>,
    pub cancelled: Vec<Cancellation>,
    /// What could not be used, in words.
    pub warnings: Vec<String>,
    /// The entries and fields that are only written back.
    kept: Stored,
}

/// The state annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    version: u32,
    events: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    later_events: Vec<Value>,
    #[serde(skip_serializing_if = "Not::not")]
    cordoned: bool,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    taints: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    labels: BTreeSet<String>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Entry {
    pub event: Arc<InterruptionEvent>,
    pub received: Timestamp,
    /// When the node was marked for it; absent while it waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marked: Option<Timestamp>,
    /// The node's boot id at that time, or at its early cordon.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub done: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub notified: bool,
    /// It is over but its source still lists it, so it must not be acted on again.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub over: bool,
    /// Its marks are put back if they are removed. The first release did not do that, so a node
    /// that was uncordoned by hand under it must stay in service.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub enforced: bool,
    /// The node is cordoned for it while it waits for a worker. Its other marks come with its drain.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub queued: bool,
    /// What its drain waits to see deregistered.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub targets: PodTargets,
    /// The fields, at any depth, that this release does not know.
    #[serde(skip)]
    unknown: Value,
}

/// An event that is over for good, so that a late message does not bring it back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Cancellation {
    pub instance_id: String,
    pub id: String,
    at: Timestamp,
}

#[derive(Deserialize)]
struct Cancellations {
    events: Vec<Cancellation>,
}

impl Entry {
    fn new(event: Arc<InterruptionEvent>, received: Timestamp) -> Self {
        Self {
            event,
            received,
            marked: None,
            boot_id: String::new(),
            done: false,
            notified: false,
            over: false,
            enforced: false,
            queued: false,
            targets: PodTargets::new(),
            unknown: Value::Null,
        }
    }

    pub fn to_core(&self) -> EventRecord {
        let mut record = EventRecord::new(self.event.clone(), self.received);
        record.done = self.done;
        record.notified = self.notified;
        record.begun = self.marked.is_some();
        record
    }

    pub fn holds_marks(&self) -> bool {
        self.marked.is_some() && !self.over
    }

    pub fn keeps_marks(&self) -> bool {
        self.holds_marks() && self.enforced
    }

    pub fn holds_early_cordon(&self) -> bool {
        self.queued && self.marked.is_none() && !self.over
    }

    /// Whether its node is marked and its work unfinished.
    pub fn is_open(&self) -> bool {
        self.holds_marks() && !self.done
    }

    pub fn is_drill(&self) -> bool {
        self.event.id == DRILL_ID
    }
}

impl Record {
    /// The node's record, whichever instances it names.
    pub fn of(node: &Node) -> Self {
        Self::read(node, |_| true)
    }

    /// The node's record; without one, what the incumbent's labels say. An entry that is
    /// unreadable, or not `is_own`, is kept and never used.
    pub fn read(node: &Node, is_own: impl Fn(&InterruptionEvent) -> bool) -> Self {
        let mut record = match node.record.as_deref().map(serde_json::from_str) {
            None => Self::from_labels(node).unwrap_or_default(),
            Some(Ok(stored)) => Self::from_stored(stored, is_own),
            Some(Err(error)) => Self {
                warnings: vec![format!(
                    "nth cannot read the record, and will replace it: {error}"
                )],
                ..Self::default()
            },
        };
        let cancelled = node.cancelled.as_deref().map(serde_json::from_str);
        if let Some(Ok(Cancellations { events })) = cancelled {
            let is_own = |it: &Cancellation| {
                node.instance_id.is_empty() || it.instance_id == *node.instance_id
            };
            record.cancelled = events.into_iter().filter(is_own).collect();
        }
        record
    }

    fn from_stored(mut stored: Stored, is_own: impl Fn(&InterruptionEvent) -> bool) -> Self {
        let (mut events, mut warnings) = (Vec::new(), Vec::new());
        let mut is_kept = |json: &Value| {
            match Entry::deserialize(json) {
                Ok(mut entry) if is_own(&entry.event) => {
                    entry.unknown = unknown::fields(json, &json!(entry));
                    events.push(entry);
                    return false;
                }
                Ok(entry) => warnings.push(format!(
                    "An entry of the record names another instance, {}, so it is ignored",
                    entry.event.instance_id
                )),
                Err(error) => warnings.push(format!(
                    "nth cannot read an entry of the record; it is kept, and the rest is used: {error}"
                )),
            }
            true
        };
        stored.events.retain(&mut is_kept);
        stored.later_events.retain(&mut is_kept);
        Self {
            events,
            cordoned: std::mem::take(&mut stored.cordoned),
            taints: std::mem::take(&mut stored.taints),
            labels: std::mem::take(&mut stored.labels),
            cancelled: Vec::new(),
            warnings,
            kept: stored,
        }
    }

    fn from_labels(node: &Node) -> Option<Self> {
        let found = incumbent::Maintenance::of(node)?;
        Some(Self {
            // The labels do not say whether its drain finished, so that is done again.
            events: vec![Entry {
                marked: Some(found.event.start_time),
                notified: true,
                ..Entry::new(Arc::new(found.event.clone()), found.event.start_time)
            }],
            cordoned: found.cordoned,
            taints: found.taints,
            labels: found.labels,
            ..Self::default()
        })
    }

    /// The state annotation's text; none if there is nothing to remember.
    pub fn text(&self) -> Option<String> {
        self.text_for(FIRST_KINDS)
    }

    fn text_for(&self, first_kinds: &[Kind]) -> Option<String> {
        let mut stored = Stored {
            version: self.kept.version.max(VERSION),
            cordoned: self.cordoned,
            taints: self.taints.clone(),
            labels: self.labels.clone(),
            ..self.kept.clone()
        };
        for entry in &self.events {
            let mut json = json!(entry);
            unknown::restore(&mut json, &entry.unknown);
            if first_kinds.contains(&entry.event.kind) {
                stored.events.push(json);
            } else {
                stored.later_events.push(json);
            }
        }
        let is_empty = stored.events.is_empty() && stored.later_events.is_empty();
        let is_needed = !is_empty || !stored.unknown.is_empty() || self.has_marks();
        serde_json::to_string(&stored).ok().filter(|_| is_needed)
    }

    /// The text of the annotation of cancelled events, if there are any.
    pub fn cancelled_text(&self) -> Option<String> {
        let text = || json!({ "version": VERSION, "events": self.cancelled }).to_string();
        (!self.cancelled.is_empty()).then(text)
    }

    pub fn is_cancelled(&self, id: &str) -> bool {
        self.cancelled.iter().any(|it| it.id == id)
    }

    pub fn has_marks(&self) -> bool {
        self.cordoned || !self.taints.is_empty() || !self.labels.is_empty()
    }

    /// When AWS takes the instance, if an event that stands says so.
    pub fn power_off(&self) -> Option<Timestamp> {
        let real = (self.events.iter()).filter(|it| it.holds_marks() && !it.is_drill());
        real.filter_map(|entry| entry.event.deadline).min()
    }

    /// Adds the event or brings it up to date. Neither progress nor news is taken back.
    pub fn note(&mut self, record: &EventRecord) -> &mut Entry {
        let mut event = record.event.clone();
        if event.description.len() > LONGEST_DESCRIPTION {
            let end = event.description.floor_char_boundary(LONGEST_DESCRIPTION);
            Arc::make_mut(&mut event).description.truncate(end);
        }
        // It follows from the heartbeat settings, which a successor may not share.
        if event.hook.as_ref().is_some_and(|it| it.expires.is_some()) {
            (Arc::make_mut(&mut event).hook.iter_mut()).for_each(|hook| hook.expires = None);
        }
        let known = self.events.iter().position(|it| it.event.id == event.id);
        let position = known.unwrap_or_else(|| {
            if self.events.len() >= MOST_EVENTS {
                let finished = self.events.iter().position(|it| it.done || it.over);
                self.events.remove(finished.unwrap_or(0));
            }
            self.events.push(Entry::new(event.clone(), record.received));
            self.events.len() - 1
        });
        let entry = &mut self.events[position];
        if event.updated >= entry.event.updated {
            entry.event = event;
        }
        entry.done |= record.done;
        entry.notified |= record.notified;
        entry.queued |= record.queued;
        entry
    }

    /// Remembers a cancellation, and forgets those that no message can contradict any more.
    pub fn note_cancelled(&mut self, instance_id: &str, id: &str, now: Timestamp) {
        if self.is_cancelled(id) {
            return;
        }
        let cancelled = &mut self.cancelled;
        cancelled.retain(|it| now.duration_since(it.at) < CANCELLED_FOR);
        cancelled.drain(..cancelled.len().saturating_sub(MOST_EVENTS - 1));
        cancelled.push(Cancellation {
            instance_id: instance_id.to_owned(),
            id: id.to_owned(),
            at: now,
        });
    }
}
