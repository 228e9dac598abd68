//! A rehearsed interruption: its event, and a handler that takes no step that cannot be undone.

use crate::{
    Cluster, DrainSettings, Error, MarkSettings, NodeHandler, NodeJournal, Nodes, OnStopped,
    TaintEffect,
    api::{Priority, list_nodes, list_pods_on},
    drain::planner::{Fate, fixed_fate},
    keys::PREFIX,
    model::{Node, Pod},
    record::{DRILL_ID, Entry, Record},
};
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use nth_core::{
    BoxError, CancellationToken, Engine, EventRecord, InterruptionEvent, Journal, Kind, Monitor,
    Outcome, Policy, Receipt, Settlement, Sink, TargetHealth, Undo,
};
use std::{sync::Arc, time::Duration};

const SPOT_NOTICE: SignedDuration = SignedDuration::from_mins(2);

/// A node on which to rehearse an interruption, as it was when it was read.
pub struct Drill {
    nodes: Nodes,
    node: Arc<Node>,
    load_balancers: Option<(Arc<dyn TargetHealth>, Duration)>,
}

impl Drill {
    /// The id of every drill's event, so that any process can end one that was abandoned.
    pub const EVENT_ID: &str = DRILL_ID;

    /// Reads the node with this name, hostname label or instance id.
    pub async fn on(cluster: &Cluster, name: &str) -> Result<Self, Error> {
        let node = match Nodes::named(cluster, name).find("", "").await {
            Err(Error::NoSuchNode(_)) if name.starts_with("i-") => {
                let all = cluster
                    .list::<Node>(&list_nodes(), Priority::Routine)
                    .await?;
                all.items.into_iter().find(|node| node.is_called(name))
            }
            found => found?,
        };
        let node = node.ok_or_else(|| Error::NoSuchNode(name.to_owned()))?;
        Ok(Self {
            nodes: Nodes::named(cluster, &*node.name),
            node,
            load_balancers: None,
        })
    }

    /// As [`NodeHandler::load_balancers`].
    pub fn load_balancers(mut self, source: Arc<dyn TargetHealth>, timeout: Duration) -> Self {
        self.load_balancers = Some((source, timeout));
        self
    }

    /// The node's name.
    pub fn node(&self) -> &str {
        &self.node.name
    }

    /// The pods that a drain with these settings would move, as `namespace/name`.
    pub async fn pods_to_move(&self, drain: &DrainSettings) -> Result<Vec<String>, Error> {
        let list = list_pods_on(&self.node.name);
        let pods = self
            .nodes
            .cluster
            .list::<Pod>(&list, Priority::Routine)
            .await?;
        let moves =
            |pod: &&Arc<Pod>| !matches!(fixed_fate(pod, drain, false, false), Some(Fate::Stays(_)));
        Ok((pods
            .items
            .iter()
            .filter(moves)
            .map(|pod| pod.reference().to_string()))
        .collect())
    }

    /// The id of a real event on the node, or the key of a taint that the incumbent added for one.
    pub fn real_interruption(&self) -> Option<String> {
        let record = Record::of(&self.node);
        let mut events = record.events.iter();
        let event = events.find(|entry| !entry.is_drill() && !entry.over);
        let mut taints = self.node.taints.iter().map(|taint| &taint.key);
        let taint = taints.find(|key| key.starts_with(PREFIX) && !record.taints.contains(*key));
        event.map(|entry| &entry.event.id).or(taint).cloned()
    }

    /// Whether the node holds an earlier drill's event.
    pub fn is_recorded(&self) -> bool {
        Record::of(&self.node).events.iter().any(Entry::is_drill)
    }

    /// An engine with these settings, less those that remove a pod past its budget.
    pub fn engine(&self, policy: Policy, marks: MarkSettings, drain: DrainSettings) -> Engine {
        let handler = self.careful_handler(marks, drain);
        let journal = DrillJournal(handler.journal());
        Engine::new(policy, Arc::new(handler)).journal(Arc::new(journal))
    }

    pub(crate) fn careful_handler(
        &self,
        mut marks: MarkSettings,
        mut drain: DrainSettings,
    ) -> NodeHandler {
        marks.out_of_service = false;
        marks.on_stopped = OnStopped::Nothing;
        if marks.taint_effect == TaintEffect::NoExecute {
            marks.taint_effect = TaintEffect::NoSchedule;
        }
        drain.never_deletes = true;
        let handler = NodeHandler::new(&self.nodes.cluster, self.nodes.clone(), marks, drain);
        match self.load_balancers.clone() {
            Some((source, timeout)) => handler.load_balancers(source, timeout),
            None => handler,
        }
    }

    /// Raises a spot notice if given a deadline, and cancels the drill's event at `end`.
    /// [`Progress::Settled`](nth_core::Progress::Settled) follows once it is undone.
    pub fn monitor(&self, deadline: Option<Timestamp>, end: CancellationToken) -> Arc<dyn Monitor> {
        Arc::new(DrillMonitor {
            instance_id: self.node.machine().to_string(),
            deadline,
            end,
        })
    }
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

/// It loads nothing, since the node's real events are other processes' business.
struct DrillJournal(NodeJournal);

#[async_trait]
impl Journal for DrillJournal {
    fn name(&self) -> &str {
        self.0.name()
    }

    async fn load(&self, sink: Sink) -> Result<(), BoxError> {
        sink.recovered().await;
        Ok(())
    }

    async fn save(&self, records: Vec<EventRecord>) -> Result<Outcome, BoxError> {
        self.0.save(records).await
    }

    async fn end(&self, undo: Undo) -> Result<Option<String>, BoxError> {
        self.0.end(undo).await
    }
}
