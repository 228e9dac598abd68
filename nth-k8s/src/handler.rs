//! The steps taken on a node, in their one order: find, mark, drain, record.

use crate::{
    Cluster, DrainSettings, Error, MarkSettings, Nodes, OnStopped,
    api::Priority,
    drain::{Drain, Drainer, Ending, release},
    marks::{Draft, Marker, Record, out_of_service},
    model::Node,
};
use async_trait::async_trait;
use nth_core::{
    Action, BoxError, EventRecord, Handler, InterruptionEvent, Job, Kind, Outcome, Step, Undo, Work,
};
use std::{sync::Arc, time::Duration};

/// After this a launch action goes back to its source, which checks that the instance still exists.
const LAUNCH_WAIT: Duration = Duration::from_secs(15 * 60);

/// Marks, drains and restores nodes.
pub struct NodeHandler {
    nodes: Nodes,
    marker: Marker,
    drainer: Arc<Drainer>,
}

impl NodeHandler {
    /// A handler for these nodes. Call it inside a tokio runtime.
    pub fn new(cluster: &Cluster, nodes: Nodes, marks: MarkSettings, drain: DrainSettings) -> Self {
        let drainer = Arc::new(Drainer::new(cluster, nodes.clone(), drain));
        Self {
            marker: Marker::new(nodes.clone(), marks),
            nodes,
            drainer,
        }
    }

    async fn find(&self, event: &InterruptionEvent) -> Result<Option<Arc<Node>>, Error> {
        self.nodes
            .find(&event.instance_id, &event.instance.local_hostname)
            .await
    }

    async fn act(&self, job: &mut Job) -> Result<Outcome, Error> {
        let Some(event) = job.work().event().cloned() else {
            return Ok(Outcome::Done);
        };
        let Some(mut node) = self.find(&event).await? else {
            return Ok(Outcome::NodeAbsent);
        };
        let mut found_for = None;
        let mut drain = None::<Drain>;
        let mut marked_for = None;
        loop {
            let work = job.work();
            if found_for.replace(work.revision) != Some(work.revision) {
                // Again for each change, so that observers can name the node of an event that joins.
                job.report(Step::NodeFound(node.info()));
            }
            if work.action < Action::Taint {
                return Ok(Outcome::Done);
            }
            let shared_job = &*job;
            let Some(marked) = self
                .marker
                .mark(node, &work, |step| shared_job.report(step))
                .await?
            else {
                // The copy may have been of a Node that was since registered anew.
                return self
                    .nodes
                    .confirm_absent(&event)
                    .await
                    .map(|()| Outcome::NodeAbsent);
            };
            node = marked;
            if marked_for.replace(work.action) != Some(work.action) {
                job.report(Step::Marked(work.action));
            }
            if work.action == Action::Drain && is_powered_off(&work) {
                match self.marker.settings.on_stopped {
                    OnStopped::Nothing => {}
                    OnStopped::Taint => node = self.take_out_of_service(node, job).await?,
                    OnStopped::DeleteNode => {
                        self.nodes.delete(&node).await?;
                        job.report(Step::Note(
                            "Deleting the Node, as its instance is powered off".into(),
                        ));
                        return Ok(Outcome::Done);
                    }
                }
            }
            let outcome = if work.action == Action::Drain {
                let drain =
                    drain.get_or_insert_with(|| Drain::new(self.drainer.clone(), &node, &work));
                match drain.run(&work, job).await? {
                    Ending::WorkChanged => continue,
                    Ending::Finished(outcome) => outcome,
                }
            } else {
                drop(drain.take());
                self.drainer.leave_pods(&node, job).await;
                Outcome::Done
            };
            if self.marker.settings.out_of_service
                && work.action == Action::Drain
                && outcome == Outcome::Done
            {
                node = self.take_out_of_service(node, job).await?;
            }
            self.finish(node, &work).await?;
            return Ok(outcome);
        }
    }

    async fn take_out_of_service(&self, node: Arc<Node>, job: &Job) -> Result<Arc<Node>, Error> {
        let tainted = self
            .marker
            .add(node.clone(), &out_of_service(), |step| job.report(step))
            .await?;
        Ok(tainted.unwrap_or(node))
    }

    /// An instance that ran on in its warm pool has not rebooted; only its launch shows that it is back.
    async fn leave_warm_pool(
        &self,
        node: Arc<Node>,
        launch: &InterruptionEvent,
    ) -> Result<(), Error> {
        let pooled = Record::of(&node)
            .events
            .into_iter()
            .map(|entry| entry.event)
            .filter(|event| {
                event.kind == Kind::ScaleIn && event.returns && event.start_time < launch.start_time
            });
        let mut undo = Undo::default();
        undo.withdrawn = pooled.map(|event| event.id.clone()).collect();
        undo.may_uncordon = true;
        if !undo.withdrawn.is_empty() {
            self.marker
                .edit(node, Priority::Mark, |draft| _ = draft.undo(&undo, false))
                .await?;
        }
        Ok(())
    }

    async fn finish(&self, node: Arc<Node>, work: &Work) -> Result<(), Error> {
        let note_done = |draft: &mut Draft| {
            for (record, _) in work
                .events
                .iter()
                .filter(|(_, action)| *action >= Action::Taint)
            {
                draft.record.note(record).done = true;
            }
        };
        self.marker
            .edit(node, Priority::by(work.deadline), note_done)
            .await
            .map(drop)
    }
}

fn is_powered_off(work: &Work) -> bool {
    let mut events = work.events.iter().map(|(record, _)| &record.event);
    events.any(|event| {
        event.kind == Kind::StateChange && matches!(&*event.state, "stopped" | "terminated")
    })
}

#[async_trait]
impl Handler for NodeHandler {
    async fn handle(&self, mut job: Job) -> Result<Outcome, BoxError> {
        Ok(self.act(&mut job).await?)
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
        let node = node?;
        job.report(Step::NodeFound(node.info()));
        self.leave_warm_pool(node, &event).await?;
        Ok(Outcome::Done)
    }

    async fn record(&self, records: Vec<EventRecord>) -> Result<Outcome, BoxError> {
        let Some(first) = records.first() else {
            return Ok(Outcome::Done);
        };
        let Some(node) = self.find(&first.event).await? else {
            return Ok(Outcome::NodeAbsent);
        };
        let note = |draft: &mut Draft| {
            for record in &records {
                draft.record.note(record);
            }
        };
        // The source forgets an event once this succeeds, so memory alone will not do for open work.
        let written = if records.iter().all(|record| record.done) {
            self.marker.edit(node, Priority::Routine, note).await?
        } else {
            self.marker.write(node, Priority::Mark, true, note).await?
        };
        if written.is_some() {
            return Ok(Outcome::Done);
        }
        self.nodes.confirm_absent(&first.event).await?;
        Ok(Outcome::NodeAbsent)
    }

    async fn undo(&self, undo: Undo) -> Result<Option<String>, BoxError> {
        let Some(node) = self.nodes.find_marked(&undo.instance_id).await? else {
            return Ok(None);
        };
        // An undo never runs beside a drain, so no released pod is needed.
        let pods_restored = release::restore(&self.nodes.cluster, &node.name).await;
        if let Err(error @ Error::Unreachable { .. }) = pods_restored {
            return Err(error.into());
        }
        // Only the metadata service goes on listing an event that is over.
        let remember_ignored = self.nodes.is_named();
        let mut restored = false;
        let change = |draft: &mut Draft| restored = draft.undo(&undo, remember_ignored);
        let node = self.marker.edit(node, Priority::Routine, change).await?;
        pods_restored?;
        Ok(node.filter(|_| restored).map(|node| node.name.to_string()))
    }
}
