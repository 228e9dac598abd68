//! The engine's journal, kept in annotations on Nodes.

mod recovery;
mod returns;

use crate::{
    Error,
    api::Priority,
    drain::{Reservations, release},
    lock,
    marks::{Draft, Reconciler},
    record::{DRILL_ID, Record},
};
use async_trait::async_trait;
use jiff::Timestamp;
use nth_core::{Action, BoxError, EventRecord, Journal, Outcome, Sink, Undo};
use recovery::Recovery;
use std::{collections::HashSet, sync::Arc, time::Duration};

const SWEEP_RETRY: Duration = Duration::from_secs(3);

/// Saves each event's progress on its Node, so that a successor carries on. While it is loaded it
/// also puts back marks that someone removes, and ends the events of a node that is back from a
/// reboot or a stop. [`NodeHandler::journal`](crate::NodeHandler::journal) makes one.
pub struct NodeJournal {
    reconciler: Arc<Reconciler>,
    booted_at: Option<Timestamp>,
    /// False where the settings for marks are not known.
    pub(crate) keeps_marks: bool,
    pub(crate) reservations: Option<Arc<Reservations>>,
}

impl NodeJournal {
    pub(crate) fn new(reconciler: Arc<Reconciler>) -> Self {
        Self {
            reconciler,
            booted_at: None,
            keeps_marks: true,
            reservations: None,
        }
    }

    /// When this machine started: proof of a reboot that does not wait for the kubelet's report.
    pub fn booted_at(mut self, time: Timestamp) -> Self {
        self.booted_at = Some(time);
        self
    }

    /// Whether an event in the record may still need its placeholders.
    fn needs_room(&self, record: &Record) -> bool {
        let mut holding = record.events.iter().filter(|entry| entry.holds_marks());
        holding.any(|entry| {
            let action = self.reconciler.action(&entry.event);
            !matches!(action, Some(Action::Taint | Action::Cordon))
        })
    }

    /// Sees to the pods that an earlier process released, and to its placeholders.
    async fn sweep(&self, began: Timestamp) -> Result<(), Error> {
        let nodes = &self.reconciler.nodes;
        let recorded = nodes.recorded(false).await?;
        let is_draining = |node: &&Arc<_>| {
            let record = self.reconciler.draft(node).record;
            record.events.iter().any(|entry| entry.is_open())
        };
        let draining: HashSet<_> = (recorded.iter().filter(is_draining))
            .map(|node| &node.name)
            .collect();
        let own_node = recorded.first().filter(|_| nodes.is_named());
        release::sweep(&nodes.cluster, own_node.map(|node| &*node.name), |pod| {
            let released = pod.released.as_ref();
            !draining.contains(&pod.node) && released.is_some_and(|release| release.at < began)
        })
        .await?;
        let Some(reservations) = &self.reservations else {
            return Ok(());
        };
        let kept: Vec<_> = (recorded.iter())
            .filter(|node| self.needs_room(&self.reconciler.draft(node).record))
            .cloned()
            .collect();
        (reservations.take_over(own_node.map(|node| &**node), &kept, began)).await
    }
}

#[async_trait]
impl Journal for NodeJournal {
    fn name(&self) -> &str {
        "NODE_RECOVERY"
    }

    async fn load(&self, sink: Sink) -> Result<(), BoxError> {
        let began = Timestamp::now();
        lock(&self.reconciler.memory).forget_facts();
        self.reservations.iter().for_each(|it| it.forget());
        let mut recovery = Recovery::new(&self.reconciler, &sink, self.booted_at, self.keeps_marks);
        recovery.load().await;
        let sweeping = async {
            while let Err(error) = self.sweep(began).await {
                sink.health().failed(&error);
                tokio::time::sleep(SWEEP_RETRY).await;
            }
            sink.health().succeeded();
        };
        futures::future::join(recovery.follow(), sweeping).await;
        Ok(())
    }

    async fn save(&self, records: Vec<EventRecord>) -> Result<Outcome, BoxError> {
        let (reconciler, nodes) = (&self.reconciler, &self.reconciler.nodes);
        let Some(event) = records.first().map(|record| &record.event) else {
            return Ok(Outcome::Done);
        };
        let all_done = records.iter().all(|record| record.done);
        let node = match nodes
            .find(&event.instance_id, &event.instance.local_hostname)
            .await
        {
            Ok(Some(node)) => node,
            Ok(None) => return Ok(Outcome::NodeAbsent),
            Err(Error::NoSuchNode(_)) if all_done => return Ok(Outcome::NodeAbsent),
            Err(error) => return Err(error.into()),
        };
        let mut note = |draft: &mut Draft| {
            for record in &records {
                if !draft.record.is_cancelled(&record.event.id) {
                    let entry = draft.record.note(record);
                    if entry.holds_early_cordon() && entry.boot_id.is_empty() {
                        entry.boot_id.clone_from(&draft.node.boot_id);
                    }
                }
            }
        };
        if all_done {
            let deadline = records.iter().filter_map(|it| it.event.deadline).min();
            let written = reconciler.edit(&node, Priority::by(deadline), note).await?;
            return Ok(written.map_or(Outcome::NodeAbsent, |_| Outcome::Done));
        }
        if let Some(queued) = records.iter().find(|it| it.queued && !it.done) {
            reconciler.keep_marks_of(&queued.event, Action::Drain);
            // There may be hundreds, and none has a deadline.
            let written = reconciler.reconcile(&node, Priority::Routine, note).await?;
            if let Some(written) = written.filter(|it| it.refused.is_empty()) {
                if written.node.unschedulable && !node.unschedulable {
                    tracing::info!(
                        "instance-id" = event.instance_id,
                        node_name = &*node.name,
                        "Node cordoned; its drain waits for its turn"
                    );
                }
                return Ok(Outcome::Done);
            }
        }
        // The source forgets an event once this succeeds, so memory alone will not do for open work.
        if reconciler
            .write(&node, Priority::Mark, true, &mut note)
            .await?
            .is_some()
        {
            return Ok(Outcome::Done);
        }
        nodes.confirm_absent(event).await?;
        Ok(Outcome::NodeAbsent)
    }

    async fn end(&self, undo: Undo) -> Result<Option<String>, BoxError> {
        let (reconciler, nodes) = (&self.reconciler, &self.reconciler.nodes);
        let Some(node) = nodes.find_marked(&undo.instance_id).await? else {
            return Ok(None);
        };
        let end = |draft: &mut Draft| {
            // Metadata goes on listing an event that is over. A queue may deliver it again.
            let is_listed = nodes.is_named();
            for id in undo
                .cancelled
                .iter()
                .filter(|id| !is_listed && *id != DRILL_ID)
            {
                (draft.record).note_cancelled(&undo.instance_id, id, Timestamp::now());
            }
            draft.end(&undo, is_listed)
        };
        let mut rest = reconciler.draft(&node);
        end(&mut rest);
        // Another event's drain, perhaps in another process, needs the pods that are released.
        let pods_restored = match rest.record.events.iter().any(|entry| entry.is_open()) {
            true => Ok(()),
            false => release::restore(&nodes.cluster, &node.name).await,
        };
        // A refusal is tried again too, but it must not keep the node cordoned meanwhile.
        if let Err(error @ Error::Unreachable { .. }) = pods_restored {
            return Err(error.into());
        }
        if let Some(reservations) = &self.reservations
            && !self.needs_room(&rest.record)
        {
            reservations.cancel(&node).await?;
        }
        let mut unmarked = false;
        let change = |draft: &mut Draft| unmarked = end(draft);
        let written = reconciler.edit(&node, Priority::Routine, change).await?;
        pods_restored?;
        Ok(written.filter(|_| unmarked).map(|_| node.name.to_string()))
    }
}
