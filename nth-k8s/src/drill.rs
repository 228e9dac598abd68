//! A rehearsed interruption: its event, and a handler that takes no step that cannot be undone.

use crate::{
    Cluster, DrainSettings, Error, MarkSettings, NodeHandler, Nodes, OnStopped, TaintEffect,
    api::Priority,
    marks::{Entry, Marker, Record},
    model::Node,
};
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use nth_core::{
    BoxError, CancellationToken, Handler, InterruptionEvent, Job, Kind, Monitor, Outcome, Receipt,
    Settlement, Sink, Undo,
};
use std::sync::Arc;

/// A live drill ends at its deadline. This allows for its restore, and for its machine's clock.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_mins(5);
const SPOT_NOTICE: SignedDuration = SignedDuration::from_mins(2);

/// A node on which to rehearse an interruption, as it was when it was read.
pub struct Drill {
    nodes: Nodes,
    node: Arc<Node>,
}

impl Drill {
    /// The id of every drill's event, so that any process can end one that was abandoned.
    pub const EVENT_ID: &str = "nth-drill";

    /// Reads the node with this name or hostname label.
    pub async fn on(cluster: &Cluster, name: &str) -> Result<Self, Error> {
        let node = Nodes::named(cluster, name).find("", "").await?;
        let node = node.ok_or_else(|| Error::NoSuchNode(name.to_owned()))?;
        Ok(Self {
            nodes: Nodes::named(cluster, &*node.name),
            node,
        })
    }

    /// The node's name.
    pub fn node(&self) -> &str {
        &self.node.name
    }

    /// The id of a real event on the node, or the key of a taint that the incumbent added for one.
    pub fn real_interruption(&self) -> Option<String> {
        let record = Record::of(&self.node);
        let mut events = record.events.iter();
        let event = events.find(|entry| !is_drill(entry) && !entry.over);
        let mut taints = self.node.taints.iter().map(|taint| &taint.key);
        let taint = taints.find(|key| {
            key.starts_with("aws-node-termination-handler/") && !record.taints.contains(*key)
        });
        event.map(|entry| &entry.event.id).or(taint).cloned()
    }

    /// Whether the node holds an earlier drill's event.
    pub fn is_recorded(&self) -> bool {
        Record::of(&self.node).events.iter().any(is_drill)
    }

    /// A [`NodeHandler`] with these settings, less those that remove a pod past its budget.
    pub fn handler(&self, mut marks: MarkSettings, mut drain: DrainSettings) -> Arc<dyn Handler> {
        marks.out_of_service = false;
        marks.on_stopped = OnStopped::Nothing;
        if marks.taint_effect == TaintEffect::NoExecute {
            marks.taint_effect = TaintEffect::NoSchedule;
        }
        drain.delete_on_deadline = false;
        Arc::new(DrillHandler {
            inner: NodeHandler::new(&self.nodes.cluster, self.nodes.clone(), marks, drain),
            nodes: self.nodes.clone(),
        })
    }

    /// Raises a spot notice if given a deadline, and cancels the drill's event at `end`.
    /// [`Progress::Settled`](nth_core::Progress::Settled) follows once it is undone.
    pub fn monitor(&self, deadline: Option<Timestamp>, end: CancellationToken) -> Arc<dyn Monitor> {
        let instance_id = match &*self.node.instance_id {
            "" => self.node.name.to_string(),
            id => id.to_owned(),
        };
        Arc::new(DrillMonitor {
            instance_id,
            deadline,
            end,
        })
    }
}

pub(crate) fn is_drill(entry: &Entry) -> bool {
    entry.event.id == Drill::EVENT_ID
}

pub(crate) fn is_abandoned(drill: &Entry, now: Timestamp) -> bool {
    now.duration_since(drill.event.deadline.unwrap_or(drill.received)) > ABANDONED_AFTER
}

struct DrillMonitor {
    instance_id: String,
    deadline: Option<Timestamp>,
    end: CancellationToken,
}

#[async_trait]
impl Monitor for DrillMonitor {
    fn name(&self) -> &str {
        "DRILL"
    }

    async fn run(&self, sink: Sink) -> Result<(), BoxError> {
        if let Some(deadline) = self.deadline {
            // A longer deadline gives the drain more time, and not a later start.
            let start = deadline.min(Timestamp::now().checked_add(SPOT_NOTICE)?);
            let mut event =
                InterruptionEvent::new(Drill::EVENT_ID, Kind::Spot, &self.instance_id, start);
            event.deadline = Some(deadline);
            event.description = "A drill: the instance is not being interrupted".into();
            sink.raise(event).await;
        }
        self.end.cancelled().await;
        sink.cancel(&self.instance_id, Drill::EVENT_ID, Some(Arc::new(Undone)))
            .await;
        Ok(())
    }
}

/// Nothing is owed, but its settlement is reported even where there was no mark to remove.
struct Undone;

#[async_trait]
impl Receipt for Undone {
    async fn settle(&self, _: Settlement) -> Result<(), BoxError> {
        Ok(())
    }
}

struct DrillHandler {
    inner: NodeHandler,
    nodes: Nodes,
}

#[async_trait]
impl Handler for DrillHandler {
    async fn handle(&self, job: Job) -> Result<Outcome, BoxError> {
        self.inner.handle(job).await
    }

    async fn undo(&self, undo: Undo) -> Result<Option<String>, BoxError> {
        let is_real_work = |entry: &Entry| !is_drill(entry) && entry.holds_marks() && !entry.done;
        match self.nodes.find_marked(&undo.instance_id).await? {
            // Another process drains the node, and needs the pods that are released.
            Some(node) if Record::of(&node).events.iter().any(is_real_work) => {
                let mut restored = false;
                let node = Marker::new(self.nodes.clone(), MarkSettings::default())
                    .edit(node, Priority::Routine, |draft| {
                        restored = draft.undo(&undo, true);
                    })
                    .await?;
                Ok(node.filter(|_| restored).map(|node| node.name.to_string()))
            }
            _ => self.inner.undo(undo).await,
        }
    }
}
