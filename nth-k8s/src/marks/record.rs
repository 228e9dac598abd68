//! The Node annotation from which a successor carries on. Its format is a promise:
//! every later release must read what this one writes.

use super::{
    ACTION_LABEL, ACTION_TIME_LABEL, EVENT_ID_LABEL, EXCLUDE_LABEL, EXCLUDE_VALUE, PREFIX,
    UNCORDON_AFTER_REBOOT,
};
use crate::model::Node;
use jiff::Timestamp;
use nth_core::{EventRecord, InterruptionEvent, Kind};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, ops::Not, sync::Arc};

const VERSION: u32 = 1;
/// With the next limit, this keeps the annotation far below Kubernetes' 256 KiB.
const MOST_EVENTS: usize = 32;
const LONGEST_DESCRIPTION: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    version: u32,
    #[serde(default)]
    pub events: Vec<Entry>,
    /// The cordon is ours.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub cordoned: bool,
    /// The keys of the taints that are ours.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub taints: BTreeSet<String>,
    /// The keys of the labels that are ours.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub labels: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Entry {
    pub event: Arc<InterruptionEvent>,
    pub received: Timestamp,
    /// When the node was marked for it; absent while it waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marked: Option<Timestamp>,
    /// The node's boot id at that time.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub done: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub notified: bool,
    /// It is over but its source still lists it, so it must not be acted on again.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub over: bool,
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
        }
    }

    pub fn to_core(&self) -> EventRecord {
        let mut record = EventRecord::new(self.event.clone(), self.received);
        record.done = self.done;
        record.notified = self.notified;
        record
    }

    pub fn holds_marks(&self) -> bool {
        self.marked.is_some() && !self.over
    }
}

impl Record {
    /// The node's record; without one, what the incumbent's labels say.
    pub fn of(node: &Node) -> Self {
        let Some(text) = &node.record else {
            return Self::from_incumbent(node).unwrap_or_default();
        };
        serde_json::from_str(text).unwrap_or_else(|error| {
            tracing::debug!(node_name = &*node.name, %error, "The node's state annotation is unreadable");
            Self::default()
        })
    }

    /// The annotation's text; none if there is nothing to remember.
    pub fn text(&self) -> Option<String> {
        let needed = !self.events.is_empty() || self.has_marks();
        needed
            .then(|| {
                serde_json::to_string(&Self {
                    version: VERSION,
                    ..self.clone()
                })
                .ok()
            })
            .flatten()
    }

    pub fn has_marks(&self) -> bool {
        self.cordoned || !self.taints.is_empty() || !self.labels.is_empty()
    }

    /// Adds the event or brings it up to date. Progress is never taken back.
    pub fn note(&mut self, record: &EventRecord) -> &mut Entry {
        let mut event = record.event.clone();
        if event.description.len() > LONGEST_DESCRIPTION {
            let end = event.description.floor_char_boundary(LONGEST_DESCRIPTION);
            Arc::make_mut(&mut event).description.truncate(end);
        }
        let position = self
            .events
            .iter()
            .position(|entry| entry.event.id == event.id)
            .unwrap_or_else(|| {
                if self.events.len() >= MOST_EVENTS {
                    self.events.remove(
                        self.events
                            .iter()
                            .position(|entry| entry.done || entry.over)
                            .unwrap_or(0),
                    );
                }
                self.events.push(Entry::new(event.clone(), record.received));
                self.events.len() - 1
            });
        let entry = &mut self.events[position];
        entry.event = event;
        entry.done |= record.done;
        entry.notified |= record.notified;
        entry
    }

    /// The incumbent labels a node for a maintenance reboot, with the action only if the cordon is its own.
    fn from_incumbent(node: &Node) -> Option<Self> {
        let id = node.labels.get(EVENT_ID_LABEL)?;
        let labels = node.labels.parse();
        let marked = labels
            .get(ACTION_TIME_LABEL)
            .and_then(|time| Timestamp::from_second(time.parse().ok()?).ok());
        let received = marked.unwrap_or_else(Timestamp::now);
        let mut event = InterruptionEvent::new(id, Kind::Maintenance, &*node.instance_id, received);
        event.monitor = "SCHEDULED_EVENT_MONITOR".to_owned();
        event.returns = true;
        let is_ours = |(key, value): &(&String, &String)| {
            [EVENT_ID_LABEL, ACTION_LABEL, ACTION_TIME_LABEL].contains(&key.as_str())
                || (*key == EXCLUDE_LABEL && *value == EXCLUDE_VALUE)
        };
        Some(Self {
            version: VERSION,
            // The labels do not say whether its drain finished, so that is done again.
            events: vec![Entry {
                marked: Some(received),
                notified: true,
                ..Entry::new(Arc::new(event), received)
            }],
            cordoned: labels
                .get(ACTION_LABEL)
                .is_some_and(|action| action == UNCORDON_AFTER_REBOOT),
            taints: node
                .taints
                .iter()
                .map(|taint| taint.key.clone())
                .filter(|key| key.starts_with(PREFIX))
                .collect(),
            labels: labels
                .iter()
                .filter(is_ours)
                .map(|(key, _)| key.clone())
                .collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Version 1 with every field set. It must go on being read whole.
    const VERSION_1: &str = r#"{"version":1,"events":[{"event":{"id":"e-1","kind":"ASG_LIFECYCLE","monitor":"SQS_MONITOR","instanceId":"i-1","startTime":"2026-01-02T03:04:05Z","endTime":"2026-01-02T04:04:05Z","deadline":"2026-01-02T03:06:05Z","description":"d","state":"active","returns":true,"hook":{"group":"g","name":"h","token":"t"},"instance":{"accountId":"1","region":"r","availabilityZone":"z","instanceType":"t","lifeCycle":"spot","localHostname":"l","localIp":"10.0.0.1","publicHostname":"p","publicIp":"192.0.2.1","autoScalingGroup":"g","managed":true}},"received":"2026-01-02T03:04:06Z","marked":"2026-01-02T03:04:07Z","bootId":"b","done":true,"notified":true,"over":true}],"cordoned":true,"taints":["a"],"labels":["b"]}"#;

    #[test]
    fn version_1_is_read_whole() {
        let mut node = Node::default();
        node.record = Some(VERSION_1.to_owned());
        assert_eq!(Record::of(&node).text().as_deref(), Some(VERSION_1));
    }

    #[test]
    fn its_size_is_bounded() {
        let mut record = Record::default();
        for number in 0..100 {
            let mut event = InterruptionEvent::new(
                format!("e-{number}"),
                Kind::Spot,
                "i-1",
                Timestamp::UNIX_EPOCH,
            );
            event.description = "€".repeat(100_000);
            record.note(&EventRecord::new(Arc::new(event), Timestamp::UNIX_EPOCH));
        }
        assert_eq!(record.events.last().unwrap().event.id, "e-99");
        assert!(record.text().unwrap().len() < 64 * 1024);
    }
}
