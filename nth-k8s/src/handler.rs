//! Finds a job's node, and takes it through the stages.

use crate::{
    Cluster, DrainSettings, Error, MarkSettings, NodeJournal, Nodes, OnStopped, Stage, Stages,
    api::Priority,
    drain::{Drain, Drainer, LoadBalancers, notify_pods, until},
    lock,
    marks::{MarkedNode, Reconciler, is_powered_off},
    model::Node,
    stages::Slot,
};
use async_trait::async_trait;
use futures::future::BoxFuture;
use nth_core::{
    Action, BoxError, EventRecord, Handler, InterruptionEvent, Job, Journal, Kind, Outcome, Step,
    Subscription, TargetHealth, Undo, Work,
};
use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};
use tokio::time::sleep;

/// After this a launch action goes back to its source, which checks that the instance still exists.
const LAUNCH_WAIT: Duration = Duration::from_secs(15 * 60);

/// Marks and drains nodes.
pub struct NodeHandler {
    nodes: Nodes,
    reconciler: Arc<Reconciler>,
    drainer: Arc<Drainer>,
    stages: Stages,
}

impl NodeHandler {
    /// A handler for these nodes, with the stock stages. Call it inside a tokio runtime.
    pub fn new(cluster: &Cluster, nodes: Nodes, marks: MarkSettings, drain: DrainSettings) -> Self {
        Self {
            drainer: Arc::new(Drainer::new(cluster, nodes.clone(), drain)),
            reconciler: Arc::new(Reconciler::new(nodes.clone(), marks)),
            nodes,
            stages: Stages::default(),
        }
    }

    /// Sets the stages of every drain.
    pub fn stages(mut self, stages: Stages) -> Self {
        self.stages = stages;
        self
    }

    /// Makes drains wait for load balancers. A pod that moves with care is evicted once its
    /// replacement's target is healthy, and a drain ends once the node's targets are unused, or
    /// after `timeout`. The exclusion label then goes on when no Service depends on the node.
    pub fn load_balancers(self, source: Arc<dyn TargetHealth>, timeout: Duration) -> Self {
        let cluster = &self.nodes.cluster;
        if !cluster.is_dry_run() {
            let start = || LoadBalancers::new(cluster, &self.nodes, source, timeout).into();
            self.drainer.load_balancers.get_or_init(start);
            (self.reconciler.defers_exclusion).store(true, Ordering::Relaxed);
        }
        self
    }

    /// The journal for the engine that runs this handler.
    pub fn journal(&self) -> NodeJournal {
        let mut journal = NodeJournal::new(self.reconciler.clone());
        journal.reservations = self.drainer.reservations.clone();
        journal
    }

    /// An observer that writes each notice on the pods that have the `notify` annotation.
    pub fn pod_notifier(&self) -> impl FnOnce(Subscription) -> BoxFuture<'static, ()> + use<> {
        let drainer = self.drainer.clone();
        |progress| Box::pin(notify_pods(drainer, progress))
    }

    async fn find(&self, event: &InterruptionEvent) -> Result<Option<Arc<Node>>, Error> {
        Box::pin(
            self.nodes
                .find(&event.instance_id, &event.instance.local_hostname),
        )
        .await
    }

    /// For a drain: the Node that its event was recorded on, which may since have been deleted.
    fn last_node(&self, event: &InterruptionEvent, work: &Work) -> Option<Arc<Node>> {
        let node = lock(&self.reconciler.memory).node_of(event);
        node.filter(|_| work.action == Action::Drain)
    }

    /// EC2 goes on reporting the states of an instance that has died, and by then its node is empty.
    async fn drain(&self, node: &Arc<MarkedNode>, mut job: Job) -> Result<Outcome, Error> {
        let outcome = self.run_stages(node, &mut job).await?;
        let is_aftermath =
            (job.work().events.iter()).all(|it| it.0.event.kind == Kind::StateChange);
        let (node, mut memory) = (node.node(), lock(&self.reconciler.memory));
        let lost_boot = &mut memory.see(&node).lost_boot;
        if is_aftermath && lost_boot.as_ref() == Some(&node.boot_id) {
            return Ok(Outcome::NodeLost);
        }
        *lost_boot = (outcome == Outcome::NodeLost).then(|| node.boot_id.clone());
        Ok(outcome)
    }

    /// Each stage either goes on to the next, or ends the drain with an outcome. A storm keeps a
    /// thousand drains in `evict`, so all else is boxed, and takes no room meanwhile.
    async fn run_stages(&self, node: &Arc<MarkedNode>, job: &mut Job) -> Result<Outcome, Error> {
        let mut drain = Drain::new(self.drainer.clone(), node.clone(), &job.work());
        for slot in &self.stages.0 {
            let is_configured = match slot {
                Slot::Room => self.drainer.reservations.is_some(),
                Slot::Volumes => self.drainer.settings.volume_detach_timeout.is_some(),
                Slot::LoadBalancers => self.drainer.load_balancers.get().is_some(),
                Slot::OutOfService => self.reconciler.settings.out_of_service,
                _ => true,
            };
            if !is_configured {
                continue;
            }
            job.report(Step::Stage(slot.name().into()));
            let ended = match slot {
                Slot::Mark => self.mark(node, &job.work(), job).await?,
                Slot::Room => {
                    Box::pin(drain.ask_for_room(self.stages.delay_evictions(), job)).await;
                    None
                }
                Slot::Evict => drain.evict(job).await?,
                Slot::Volumes => Box::pin(drain.await_volumes(job)).await.map(|()| None)?,
                Slot::LoadBalancers => {
                    Box::pin(drain.await_load_balancers(job)).await;
                    None
                }
                Slot::LastLook => {
                    Box::pin(node.await_late_marks(&job.work())).await;
                    Box::pin(drain.look_again(job)).await?
                }
                Slot::OutOfService => Box::pin(node.take_out_of_service(job))
                    .await
                    .map(|()| None)?,
                Slot::Custom(stage) => {
                    Box::pin(self.run_custom(&**stage, node, !drain.has_evicted(), job)).await?;
                    None
                }
            };
            if let Some(outcome) = ended {
                return Ok(outcome);
            }
        }
        Ok(match drain.has_died {
            true => Outcome::NodeLost,
            false => Outcome::Done,
        })
    }

    /// Marks the node for the work. Gives an outcome if the node has gone.
    async fn mark(
        &self,
        node: &MarkedNode,
        work: &Work,
        job: &Job,
    ) -> Result<Option<Outcome>, Error> {
        let Some(event) = work.event().filter(|_| work.action >= Action::Taint) else {
            return Ok(None);
        };
        if !Box::pin(node.mark(work, job)).await? && !node.was_marked() {
            if node.had_record {
                Box::pin(node.await_registration(work, job)).await?;
            }
            if !node.was_marked() {
                // The copy may have been of a Node that was since registered anew.
                Box::pin(self.nodes.confirm_absent(event)).await?;
                return Ok(Some(if node.had_record {
                    Outcome::NodeLost
                } else {
                    Outcome::NodeAbsent
                }));
            }
        }
        Ok(None)
    }

    /// Steers new pods away from the node and reserves room for its own, if its pool has a slot.
    async fn prepare(&self, node: &MarkedNode, work: &Work, job: &Job) -> Result<Outcome, Error> {
        let reservations = self.drainer.reservations.as_ref();
        if let Some((reservations, event)) = reservations.zip(work.event())
            && !reservations.take_slot(&node.node(), event, job).await
        {
            return Ok(Outcome::Done);
        }
        if let Some(outcome) = self.mark(node, work, job).await? {
            return Ok(outcome);
        }
        self.drainer.leave_pods(&node.node(), job).await;
        if let Some(reservations) = reservations {
            reservations
                .prepare(&node.node(), &self.drainer.settings, job)
                .await?;
        }
        Ok(Outcome::Done)
    }

    fn deletes_node(&self, work: &Work) -> bool {
        let mut events = work.events.iter();
        self.reconciler.settings.on_stopped == OnStopped::DeleteNode
            && events.any(|(it, action)| *action == Action::Drain && is_powered_off(&it.event))
    }

    /// In place of a drain. Kubernetes detaches the volumes at once only while the Node is there
    /// with the out-of-service taint. Gives no outcome if the work changes first.
    async fn delete_node(
        &self,
        node: &MarkedNode,
        job: &mut Job,
    ) -> Result<Option<Outcome>, Error> {
        if let Some(outcome) = self.mark(node, &job.work(), job).await? {
            return Ok(Some(outcome));
        }
        let (marked, view) = (node.node(), job.fork());
        tokio::select! {
            biased;
            () = job.changed() => return Ok(None),
            waited = self.drainer.await_forced_detach(&marked, &view) => waited?,
        }
        // The wait is long enough for the instance to start again.
        let current = self.nodes.get(&marked.name, Priority::Mark).await?;
        let Some(current) = current.filter(|it| it.uid == marked.uid) else {
            return Ok(Some(Outcome::Done));
        };
        let note = if node.is_powered_on_again(&current) {
            "Keeping the Node, as its instance has started again"
        } else {
            self.nodes.delete(&current).await?;
            "Deleting the Node, as its instance is powered off"
        };
        job.report(Step::Note(note.into()));
        Ok(Some(Outcome::Done))
    }

    /// Beside the stages, marks the node for each event that joins. Returns if the drain must end.
    async fn follow(&self, node: &MarkedNode, job: &mut Job) -> Result<Option<Outcome>, Error> {
        loop {
            job.changed().await;
            let work = job.work();
            if work.action < Action::Drain || self.deletes_node(&work) {
                return Ok(None);
            }
            // Again, so that observers can name the node of an event that joins.
            job.report(Step::NodeFound(node.node().info()));
            if let Some(outcome) = self.mark(node, &work, job).await? {
                return Ok(Some(outcome));
            }
        }
    }

    async fn run_custom(
        &self,
        stage: &dyn Stage,
        node: &MarkedNode,
        holds_up_pods: bool,
        job: &mut Job,
    ) -> Result<(), Error> {
        let (name, info) = (stage.name(), node.node().info());
        let skipped = if self.nodes.cluster.is_dry_run() {
            "this is a dry run"
        } else {
            tokio::select! {
                biased;
                () = half_time(job.fork()), if holds_up_pods => "the pods need the time that is left",
                result = stage.run(&info, job) => {
                    return result.map_err(|source| Error::Stage { name: name.to_owned(), source });
                }
            }
        };
        job.report(Step::Note(format!(
            "Going on without the stage {name}: {skipped}"
        )));
        Ok(())
    }
}

/// Waits until half of any event's notice has passed.
async fn half_time(mut job: Job) {
    loop {
        let work = job.work();
        let halves = work.events.iter().filter_map(|(record, _)| {
            let deadline = record.event.effective_deadline()?;
            deadline
                .checked_sub(deadline.duration_since(record.received).abs() / 2)
                .ok()
        });
        match halves.min().map(until) {
            Some(Duration::ZERO) => return,
            Some(left) => tokio::select! { () = sleep(left) => {}, () = job.changed() => {} },
            None => job.changed().await,
        }
    }
}

#[async_trait]
impl Handler for NodeHandler {
    async fn handle(&self, mut job: Job) -> Result<Outcome, BoxError> {
        let Some(event) = job.work().event().cloned() else {
            return Ok(Outcome::Done);
        };
        // An earlier attempt's Node may have been deleted, only to be registered again.
        let recorded_on = self.last_node(&event, &job.work());
        let Some(node) = self.find(&event).await?.or_else(|| recorded_on.clone()) else {
            return Ok(Outcome::NodeAbsent);
        };
        let node = Arc::new(MarkedNode::new(
            self.reconciler.clone(),
            node,
            recorded_on.is_some(),
        ));
        let mut is_drained = false;
        loop {
            let work = job.work();
            if !node.is_marked_for(&work) {
                job.report(Step::NodeFound(node.node().info()));
            }
            if self.deletes_node(&work) {
                match Box::pin(self.delete_node(&node, &mut job)).await? {
                    Some(outcome) => return Ok(outcome),
                    None => continue,
                }
            }
            if work.action == Action::Prepare {
                let view = job.fork();
                tokio::select! {
                    biased;
                    () = job.changed() => continue,
                    outcome = Box::pin(self.prepare(&node, &work, &view)) => return Ok(outcome?),
                }
            }
            if work.action == Action::Drain && !is_drained {
                let view = job.fork();
                tokio::select! {
                    biased;
                    ended = self.follow(&node, &mut job) => if let Some(outcome) = ended? {
                        return Ok(outcome);
                    },
                    outcome = self.drain(&node, view) => match outcome? {
                        Outcome::Done => is_drained = true,
                        other => return Ok(other),
                    },
                }
                continue;
            }
            // An event may have joined in the drain's last moment.
            if !node.is_marked_for(&work)
                && let Some(outcome) = self.mark(&node, &work, &job).await?
            {
                return Ok(outcome);
            }
            if (Action::Taint..Action::Drain).contains(&work.action) {
                Box::pin(self.drainer.leave_pods(&node.node(), &job)).await;
            }
            return Ok(Outcome::Done);
        }
    }

    async fn await_ready(&self, mut job: Job) -> Result<Outcome, BoxError> {
        let Some(event) = job.work().event().cloned() else {
            return Ok(Outcome::Done);
        };
        let ready = self
            .nodes
            .ready(&event.instance_id, &event.instance.local_hostname);
        let Ok(node) = tokio::time::timeout(LAUNCH_WAIT, ready).await else {
            return Ok(Outcome::NodeAbsent);
        };
        job.report(Step::NodeFound(node?.info()));
        Ok(Outcome::Done)
    }

    async fn is_still_done(&self, work: &Work) -> Result<bool, BoxError> {
        let Some(event) = work.event().filter(|_| work.action == Action::Drain) else {
            return Ok(true);
        };
        match self
            .find(event)
            .await?
            .or_else(|| self.last_node(event, work))
        {
            Some(node) => Ok(self.drainer.is_empty(&node).await?),
            None => Ok(true),
        }
    }

    async fn record(&self, records: Vec<EventRecord>) -> Result<Outcome, BoxError> {
        self.journal().save(records).await
    }

    async fn undo(&self, undo: Undo) -> Result<Option<String>, BoxError> {
        self.journal().end(undo).await
    }
}
