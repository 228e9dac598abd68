//! Resumes what is recorded on nodes, and ends the events of nodes that have come back.

use crate::{
    Drill, Error, Nodes,
    drain::release,
    drill::{is_abandoned, is_drill},
    marks::{Entry, Record},
    model::Node,
    nodes::wait_for_change,
};
use async_trait::async_trait;
use jiff::Timestamp;
use nth_core::{BoxError, Kind, Monitor, Sink};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

/// Time for metadata to withdraw an event that was cancelled while no process ran.
const ONE_METADATA_POLL: Duration = Duration::from_millis(2500);

/// How often one node is read while it holds a drill.
const DRILL_POLL: Duration = Duration::from_secs(5);

/// The monitor that lets a process carry on where an earlier one stopped. It also
/// removes our marks from a node that is back from a reboot, a stop or a warm pool,
/// and from one whose drill was abandoned.
pub struct Recovery {
    nodes: Nodes,
    booted_at: Option<Timestamp>,
}

impl Recovery {
    /// Reads the records of these nodes.
    pub fn new(nodes: Nodes) -> Self {
        Self {
            nodes,
            booted_at: None,
        }
    }

    /// When this machine started: proof of a reboot that does not wait for the kubelet's report.
    pub fn booted_at(mut self, time: Timestamp) -> Self {
        self.booted_at = Some(time);
        self
    }

    /// Gives back the pods that an earlier process released and that no drain will see to.
    async fn sweep(&self, recorded: &[Arc<Node>], began: Timestamp) -> Result<(), Error> {
        let is_draining = |node: &&Arc<Node>| {
            Record::of(node)
                .events
                .iter()
                .any(|entry| entry.holds_marks() && !entry.done)
        };
        let draining: HashSet<_> = recorded
            .iter()
            .filter(is_draining)
            .map(|node| &node.name)
            .collect();
        let only_node = recorded
            .first()
            .filter(|_| self.nodes.is_named())
            .map(|node| &*node.name);
        release::sweep(&self.nodes.cluster, only_node, |pod| {
            !draining.contains(&pod.node)
                && pod
                    .released
                    .as_ref()
                    .is_some_and(|release| release.at < began)
        })
        .await
    }

    async fn review(&self, node: &Node, resume: bool, sink: &Sink) {
        let record = Record::of(node);
        let back = |entry: &Entry| has_returned(entry, node, self.booted_at);
        // A stopped instance starts on other hardware, so the advice to rebalance is void.
        let was_away = record
            .events
            .iter()
            .any(|entry| entry.event.kind != Kind::Maintenance && back(entry));
        for entry in record.events.iter().filter(|entry| !is_drill(entry)) {
            let over =
                entry.over || back(entry) || (was_away && entry.event.kind == Kind::Rebalance);
            // Later ones may be from a process that this one is replacing.
            if resume || !(over || entry.done) {
                let mut resumed = entry.to_core();
                resumed.done |= over;
                resumed.notified |= over;
                sink.resume(resumed).await;
            }
            if over {
                sink.ignore(&entry.event.instance_id, &entry.event.id).await;
            }
        }
    }
}

/// Ends the drills that were killed. Says whether any drill is recorded.
async fn end_abandoned_drills(nodes: &[Arc<Node>], sink: &Sink) -> bool {
    let mut any = false;
    // The text is searched first, since a storm brings every record here again and again.
    let may_hold_one = |node: &&Arc<Node>| {
        let record = node.record.as_ref();
        record.is_some_and(|text| text.contains(Drill::EVENT_ID))
    };
    for node in nodes.iter().filter(may_hold_one) {
        let Some(drill) = Record::of(node).events.into_iter().find(is_drill) else {
            continue;
        };
        any = true;
        if is_abandoned(&drill, Timestamp::now()) {
            sink.cancel(&drill.event.instance_id, Drill::EVENT_ID, None)
                .await;
        }
    }
    any
}

fn has_returned(entry: &Entry, node: &Node, booted_at: Option<Timestamp>) -> bool {
    let Some(marked) = entry.marked.filter(|_| entry.event.returns) else {
        return false;
    };
    let other_boot =
        !entry.boot_id.is_empty() && !node.boot_id.is_empty() && entry.boot_id != node.boot_id;
    // Hibernation keeps the boot id; only turning Ready again shows that it has ended.
    let away_from = entry
        .event
        .deadline
        .map_or(marked, |deadline| deadline.max(marked));
    let woke = entry.event.kind != Kind::Maintenance
        && (entry.done || entry.event.deadline.is_some())
        && node.ready_since.is_some_and(|since| since > away_from);
    other_boot || woke || booted_at.is_some_and(|booted| booted > marked)
}

#[async_trait]
impl Monitor for Recovery {
    fn name(&self) -> &str {
        "NODE_RECOVERY"
    }

    fn recovers(&self) -> bool {
        true
    }

    async fn run(&self, sink: Sink) -> Result<(), BoxError> {
        let mut changes = self.nodes.changes(Node::RECORDED);
        let (began, mut swept) = (Timestamp::now(), false);
        let mut reviewed = None::<HashMap<Arc<str>, u64>>;
        loop {
            let (nodes, next_look) = match self.nodes.recorded().await {
                Ok(found) => found,
                Err(error) => {
                    // Where there is no node, or it may not be read, the work itself should say so.
                    if matches!(error, Error::NoSuchNode(_))
                        || (error.code() == Some(403) && sink.health().status().errors > 3)
                    {
                        sink.recovered().await;
                    }
                    sink.health().failed(&error);
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            sink.health().succeeded();
            for node in &nodes {
                if reviewed
                    .as_ref()
                    .is_none_or(|reviewed| reviewed.get(&node.uid) != Some(&node.version))
                {
                    self.review(node, reviewed.is_none(), &sink).await;
                }
            }
            if reviewed
                .replace(
                    nodes
                        .iter()
                        .map(|node| (node.uid.clone(), node.version))
                        .collect(),
                )
                .is_none()
            {
                let unfinished =
                    |node: &Arc<Node>| Record::of(node).events.iter().any(|entry| !entry.done);
                if self.nodes.is_named() && nodes.iter().any(unfinished) {
                    tokio::time::sleep(ONE_METADATA_POLL).await;
                }
                sink.recovered().await;
            }
            let drilled = end_abandoned_drills(&nodes, &sink).await;
            if !swept {
                swept = self
                    .sweep(&nodes, began)
                    .await
                    .inspect_err(|error| sink.health().failed(error))
                    .is_ok();
            }
            if !swept {
                tokio::time::sleep(Duration::from_secs(3)).await;
                continue;
            }
            if self.nodes.is_named() {
                if !drilled {
                    return Ok(());
                }
                tokio::time::sleep(DRILL_POLL).await;
                continue;
            }
            // A storm changes these nodes thousands of times; a short pause takes them in batches.
            tokio::time::sleep(Duration::from_millis(250)).await;
            wait_for_change(&mut changes, next_look).await;
        }
    }
}
