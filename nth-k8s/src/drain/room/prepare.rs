//! Reserves room for the pods of a node that is only at risk, a few nodes of each pool at a time.
//!
//! A prepared node holds one of its pool's slots. A slot is a Job that runs no pod and has a fixed
//! name, so the API server keeps the count, however many agents ask at once.

use super::{
    jobs,
    reservations::{Order, Reservations, needs_room_elsewhere},
    template,
};
use crate::{
    DrainSettings, Error,
    api::{Priority, list_pods_on},
    drain::{eviction::evict, planner::fixed_fate},
    error::found,
    model::{Node, Pod},
};
use nth_core::{InterruptionEvent, Job, Step, error_chain};
use serde_json::json;
use std::{sync::Arc, time::Duration};
use tokio::sync::mpsc;

const POOL_LABEL: &str = "aws-node-termination-handler/prepared-pool";
/// It leaves room in a Job's name for the prefix and the slot's number.
const LONGEST_POOL: usize = 44;

impl Reservations {
    /// Takes a slot for the node. False, and reported, if it gets none.
    pub async fn take_slot(&self, node: &Node, event: &InterruptionEvent, job: &Job) -> bool {
        let pool = pool(node, event);
        let reason = match self.persist(|| self.try_slots(node, &pool)).await {
            Ok(true) => return true,
            Ok(false) => format!(
                "MAX_PREPARED_NODES is {}, and so many nodes of {pool} are prepared",
                self.settings.most_prepared
            ),
            Err(error) => error_chain(&error),
        };
        job.report(Step::Note(format!("The node is not prepared: {reason}")));
        false
    }

    async fn try_slots(&self, node: &Node, pool: &str) -> Result<bool, Error> {
        let taken = self.jobs.list(&format!("{POOL_LABEL}={pool}")).await?;
        if taken.iter().any(|slot| slot.is_of(node)) {
            return Ok(true);
        }
        let names = (0..self.settings.most_prepared).map(|it| format!("nth-prepared-{pool}-{it}"));
        for name in names.filter(|name| taken.iter().all(|slot| slot.name() != name)) {
            let spec = template::bare(&self.settings);
            let mut slot = jobs::manifest(&name, node, spec, self.prepared_limit());
            slot["metadata"]["labels"][POOL_LABEL] = json!(pool);
            slot["spec"]["parallelism"] = json!(0);
            if self.jobs.create(&slot, Priority::Routine).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A notice may come at the very end, and its drain must still find the room.
    pub(super) fn prepared_limit(&self) -> Duration {
        (self.settings.prepared_for).saturating_add(self.settings.timeout)
    }

    /// Creates a placeholder for each pod that a drain would move.
    pub async fn prepare(
        self: &Arc<Self>,
        node: &Arc<Node>,
        drain: &DrainSettings,
        job: &Job,
    ) -> Result<(), Error> {
        let (cluster, list) = (&self.pods.cluster, list_pods_on(&node.name));
        let pods = cluster.list::<Pod>(&list, Priority::Routine).await?.items;
        let (pending, mut all_created) = mpsc::channel(1);
        let order = Order {
            limit: self.prepared_limit(),
            priority: Priority::Routine,
            // The other half is for nodes that are going for certain.
            most: self.settings.most / 2,
            _pending: Some(pending),
        };
        let moves = |pod: &&Arc<Pod>| {
            needs_room_elsewhere(pod) && fixed_fate(pod, drain, true, false).is_none()
        };
        let refused = (pods.iter().filter(moves))
            .filter(|pod| !self.ask(node, pod, order.clone()))
            .count();
        drop(order);
        self.move_placeholders(&pods).await;
        all_created.recv().await;
        if refused > 0 {
            job.report(Step::Note(format!(
                "{refused} pods get no placeholder: prepared nodes get half of MAX_PLACEHOLDERS"
            )));
        }
        Ok(())
    }

    /// No pod can use the room that other nodes' placeholders hold here. Their Jobs make them anew.
    async fn move_placeholders(&self, pods: &[Arc<Pod>]) {
        let is_ours = |pod: &&Arc<Pod>| {
            pod.is_placeholder() && pod.is_active() && *pod.namespace == *self.settings.namespace
        };
        for pod in pods.iter().filter(is_ours) {
            let call = evict(pod, None);
            let ask = || self.pods.cluster.send(&call, Priority::Routine);
            if let Err(error) = found(self.persist(ask).await) {
                let (pod, error) = (pod.reference(), error_chain(&error));
                tracing::warn!(%pod, error, "Cannot move a placeholder off a prepared node");
            }
        }
    }
}

/// The node's instance type and zone, as a part of a name.
fn pool(node: &Node, event: &InterruptionEvent) -> String {
    let instance = &event.instance;
    let kind = node.labels.get("node.kubernetes.io/instance-type");
    let zone = Some(node.zone()).filter(|zone| !zone.is_empty());
    let text = format!(
        "{} {}",
        kind.as_ref().unwrap_or(&instance.instance_type),
        zone.as_ref().unwrap_or(&instance.availability_zone),
    );
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let mut pool = words.join("-").to_ascii_lowercase();
    pool.truncate(LONGEST_POOL);
    match pool.trim_end_matches('-') {
        "" => "unknown".to_owned(),
        pool => pool.to_owned(),
    }
}
