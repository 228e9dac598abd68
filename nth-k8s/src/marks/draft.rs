//! A change to a node, worked out in memory and sent as one patch.

use super::{ANNOTATION, Record};
use crate::model::{Node, Taint};
use nth_core::Undo;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    Cordon,
    Taint(Taint),
    Label(&'static str, String),
}

impl Mark {
    pub fn name(&self) -> &str {
        match self {
            Self::Cordon => "cordon",
            Self::Taint(taint) => &taint.key,
            Self::Label(key, _) => key,
        }
    }
}

pub(crate) struct Draft<'a> {
    pub node: &'a Node,
    pub record: Record,
    unschedulable: bool,
    taints: Vec<Taint>,
    labels: BTreeMap<String, String>,
}

impl<'a> Draft<'a> {
    pub fn new(node: &'a Node, record: Record) -> Self {
        Self {
            node,
            record,
            unschedulable: node.unschedulable,
            taints: node.taints.clone(),
            labels: node.labels.parse(),
        }
    }

    pub fn is_cordoned_by_other(&self) -> bool {
        self.unschedulable && !self.record.cordoned
    }

    /// Adds the mark as ours. One that is already there stays, and stays its owner's.
    pub fn add(&mut self, mark: &Mark) {
        match mark {
            Mark::Cordon if !self.unschedulable => {
                self.unschedulable = true;
                self.record.cordoned = true;
            }
            Mark::Taint(taint) if self.taints.iter().all(|other| other.key != taint.key) => {
                self.taints.push(taint.clone());
                self.record.taints.insert(taint.key.clone());
            }
            Mark::Label(key, value) if !self.labels.contains_key(*key) => {
                self.labels.insert((*key).to_owned(), value.clone());
                self.record.labels.insert((*key).to_owned());
            }
            _ => {}
        }
    }

    /// Forgets the events, and removes our marks if no other holds them. Says whether it removed any.
    pub fn undo(&mut self, undo: &Undo, remember_ignored: bool) -> bool {
        self.record.events.retain_mut(|entry| {
            let ignored = undo.ignored.contains(&entry.event.id);
            entry.over |= ignored;
            !undo.withdrawn.contains(&entry.event.id) && (remember_ignored || !ignored)
        });
        if !undo.may_uncordon
            || !self.record.has_marks()
            || self.record.events.iter().any(|entry| entry.holds_marks())
        {
            return false;
        }
        self.unschedulable &= !std::mem::take(&mut self.record.cordoned);
        let (taints, labels) = (
            std::mem::take(&mut self.record.taints),
            std::mem::take(&mut self.record.labels),
        );
        self.taints.retain(|taint| !taints.contains(&taint.key));
        self.labels.retain(|key, _| !labels.contains(key));
        true
    }

    /// The merge patch, if anything differs. It holds the node's version, because it
    /// replaces the whole list of taints and rests on who owned which mark.
    pub fn patch(&self, with_record: bool) -> Option<Value> {
        let (mut metadata, mut spec) = (Map::new(), Map::new());
        if self.unschedulable != self.node.unschedulable {
            spec.insert("unschedulable".into(), json!(self.unschedulable));
        }
        if self.taints != self.node.taints {
            spec.insert("taints".into(), json!(self.taints));
        }
        let before = self.node.labels.parse();
        let changed = before
            .keys()
            .chain(self.labels.keys())
            .filter(|key| before.get(*key) != self.labels.get(*key));
        let labels: Map<_, _> = changed
            .map(|key| (key.clone(), json!(self.labels.get(key))))
            .collect();
        if !labels.is_empty() {
            metadata.insert("labels".into(), labels.into());
        }
        let text = self.record.text();
        if with_record && text != self.node.record {
            metadata.insert("annotations".into(), json!({ ANNOTATION: text }));
        }
        if metadata.is_empty() && spec.is_empty() {
            return None;
        }
        metadata.insert(
            "resourceVersion".into(),
            json!(self.node.version.to_string()),
        );
        Some(json!({ "metadata": metadata, "spec": spec }))
    }
}
