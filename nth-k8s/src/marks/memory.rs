//! What this process knows of each node beyond what the Node holds.

use crate::{
    model::Node,
    record::{Entry, Record},
};
use jiff::Timestamp;
use nth_core::{InterruptionEvent, Kind};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};
use tokio::time::Instant;

const MOST_NODES: usize = 10_000;
/// How long a deleted Node's record is kept, for its kubelet to register again.
const KEPT_FOR: Duration = Duration::from_secs(15 * 60);

/// Several times what a Node's annotations hold.
const MOST_FACTS: usize = 256;

/// One item of a record, by its event's id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fact {
    Event(String),
    Cancelled(String),
}

pub(crate) struct Known {
    /// The latest copy.
    pub node: Arc<Node>,
    /// The record, while the Node lacks it: a policy refused it, or the Node is new.
    pub unwritten: Option<Record>,
    /// What the engine has saved or been told of.
    facts: BTreeSet<Fact>,
    /// How often its cordon was put back.
    pub recordons: u32,
    /// The boot that ended before a drain had.
    pub lost_boot: Option<String>,
    seen: Instant,
}

impl Known {
    /// Says whether it is news.
    pub fn learn(&mut self, fact: Fact) -> bool {
        if self.facts.len() >= MOST_FACTS && !self.facts.contains(&fact) {
            self.facts.pop_first();
        }
        self.facts.insert(fact)
    }
}

/// By machine, so that it outlasts a Node that is deleted and registered again.
#[derive(Default)]
pub(crate) struct Memory(BTreeMap<Arc<str>, Known>);

impl Memory {
    /// Takes in a copy of the node, which may be out of date.
    pub fn see(&mut self, node: &Arc<Node>) -> &mut Known {
        if self.0.len() >= MOST_NODES && !self.0.contains_key(node.machine()) {
            self.0.pop_first();
        }
        let known = self.0.entry(node.machine().clone());
        let known = known.or_insert_with(|| Known {
            node: node.clone(),
            unwritten: None,
            facts: BTreeSet::new(),
            recordons: 0,
            lost_boot: None,
            seen: Instant::now(),
        });
        known.seen = Instant::now();
        if node.version > known.node.version {
            let earlier = std::mem::replace(&mut known.node, node.clone());
            if node.uid != earlier.uid {
                let record = known.unwritten.take();
                if node.record.is_none() && node.is_same_machine(&earlier) {
                    known.unwritten = carried_over(record, &earlier);
                }
            }
        }
        known
    }

    /// The machines with events that should be on their Node, except for those `listed`.
    pub fn unlisted(&mut self, listed: impl Fn(&str) -> bool) -> Vec<Arc<str>> {
        self.0.retain(|_, known| known.seen.elapsed() < KEPT_FOR);
        let recorded = (self.0.iter())
            .filter(|(_, known)| known.unwritten.is_some() || known.node.record.is_some());
        let machines = recorded.map(|(machine, _)| machine);
        machines.filter(|it| !listed(it)).cloned().collect()
    }

    /// The last Node of the event's instance, if the event was recorded on it.
    pub fn node_of(&self, event: &InterruptionEvent) -> Option<Arc<Node>> {
        let known = self.0.get(&*event.instance_id)?;
        let was_recorded = known.facts.contains(&Fact::Event(event.id.clone()));
        was_recorded.then(|| known.node.clone())
    }

    /// For an engine that starts with an empty store.
    pub fn forget_facts(&mut self) {
        self.0.values_mut().for_each(|known| known.facts.clear());
    }
}

/// A drained instance that was to stop or go to its warm pool registers anew because it is back.
fn carried_over(unwritten: Option<Record>, earlier: &Node) -> Option<Record> {
    let read = || Record::read(earlier, |event| earlier.may_be_of(event));
    let mut record = unwritten.unwrap_or_else(read);
    let is_back = |entry: &Entry| {
        let has_gone = entry
            .event
            .deadline
            .is_none_or(|time| time < Timestamp::now());
        entry.done && entry.event.returns && entry.event.kind != Kind::Maintenance && has_gone
    };
    let was_away = record.events.iter().any(is_back);
    for entry in &mut record.events {
        entry.over |= is_back(entry) || (was_away && entry.event.kind == Kind::Rebalance);
    }
    (!record.events.is_empty()).then_some(record)
}
