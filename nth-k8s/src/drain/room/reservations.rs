//! The placeholders that a process holds, each from its creation to its end.

use super::{
    PlaceholderSettings,
    jobs::{self, Jobs},
    successor::{self, NodePods},
    template,
};
use crate::{
    Error,
    api::{Priority, RetryForbidden},
    drain::pod_watches::PodWatches,
    lock,
    model::{Node, OwnerKind, Pod},
    weak_map::WeakMap,
};
use jiff::Timestamp;
use nth_core::{Backoff, error_chain};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

pub(crate) struct Reservations {
    pub(super) settings: PlaceholderSettings,
    pub(super) jobs: Jobs,
    pub(super) pods: Arc<PodWatches>,
    /// By the pod's UID.
    held: Mutex<HashMap<Arc<str>, Reservation>>,
    node_pods: WeakMap<NodePods>,
}

struct Reservation {
    node_uid: Arc<str>,
    task: AbortOnDropHandle<()>,
}

/// How a placeholder is asked for.
#[derive(Clone)]
pub(super) struct Order {
    pub limit: Duration,
    pub priority: Priority,
    /// It is refused while the process holds so many.
    pub most: usize,
    /// It is dropped once the placeholder has been created, or refused.
    pub _pending: Option<mpsc::Sender<()>>,
}

/// Whether a pod will take its place, and cannot land on the same node.
pub(super) fn needs_room_elsewhere(pod: &Pod) -> bool {
    pod.owner == OwnerKind::Other
        && pod.released.is_none()
        && !pod.is_finished()
        && !pod.tolerates_cordon
        && !pod.is_placeholder()
}

impl Reservations {
    pub(in crate::drain) fn new(pods: Arc<PodWatches>, settings: PlaceholderSettings) -> Arc<Self> {
        Arc::new(Self {
            jobs: Jobs::new(&pods.cluster, &settings),
            settings,
            pods,
            held: Mutex::default(),
            node_pods: WeakMap::default(),
        })
    }

    /// Starts a placeholder for the pod, unless it has one. False if there are too many.
    pub(super) fn ask(self: &Arc<Self>, node: &Arc<Node>, pod: &Arc<Pod>, order: Order) -> bool {
        let mut held = lock(&self.held);
        held.retain(|_, it| !it.task.is_finished());
        if held.contains_key(&pod.uid) {
            return true;
        }
        if held.len() >= order.most {
            return false;
        }
        let (this, of_node, for_pod) = (self.clone(), node.clone(), pod.clone());
        let keep = async move {
            let limit = order.limit;
            if timeout(limit, this.create(&of_node, &for_pod, order)).await == Ok(true) {
                this.hold(&of_node, &for_pod, Timestamp::now(), limit).await;
            }
        };
        held.insert(pod.uid.clone(), Reservation::spawn(node, keep));
        true
    }

    /// Says whether the placeholder now exists.
    async fn create(&self, node: &Node, pod: &Pod, order: Order) -> bool {
        let (cluster, priority) = (&self.pods.cluster, order.priority);
        let create = || async {
            let Some(spec) = template::of_pod(cluster, &self.settings, node, pod, priority).await?
            else {
                return Ok(false);
            };
            let job = jobs::manifest_for(pod, node, spec, order.limit);
            self.jobs.create(&job, priority).await.map(|_| true)
        };
        let (node_name, name) = (&*node.name, pod.reference());
        match self.persist(create).await {
            Ok(true) => {
                let job = jobs::name_for(pod);
                tracing::info!(node_name, pod = %name, job, "Placeholder created, to ask for room");
                return true;
            }
            Ok(false) => {}
            Err(
                error @ Error::Refused {
                    code: 403, call, ..
                },
            ) if !error.is_denial() => {
                cluster.note_missing(call, "reserving no room for pods that wait");
            }
            Err(error) => {
                let error = error_chain(&error);
                tracing::warn!(node_name, pod = %name, error, "Cannot create a placeholder");
            }
        }
        false
    }

    /// Deletes the placeholder once its pod has a successor, or after `limit`.
    async fn hold(&self, node: &Node, pod: &Pod, since: Timestamp, limit: Duration) {
        let watch = || Arc::new(NodePods::watch(&self.pods, &node.name));
        let node_pods = self.node_pods.get_or_start(&node.name, watch);
        let replaced = timeout(limit, successor::wait(&node_pods, &self.pods, pod, since)).await;
        let (node_name, name, job) = (&*node.name, pod.reference(), jobs::name_for(pod));
        let deleted = timeout(
            limit,
            self.persist(|| self.jobs.delete(&job, Priority::Mark)),
        )
        .await;
        let reason = match replaced {
            Ok(()) => "its pod has a successor, or needs none",
            Err(_) => "its time is up",
        };
        match deleted {
            Ok(Ok(())) => tracing::info!(node_name, pod = %name, reason, "Placeholder deleted"),
            Ok(Err(error)) => warn_of_leftover(&job, &error),
            Err(_) => {}
        }
    }

    /// Asks until the answer is one that no retry would change.
    pub(super) async fn persist<T, F: Future<Output = Result<T, Error>>>(
        &self,
        mut ask: impl FnMut() -> F,
    ) -> Result<T, Error> {
        let cluster = &self.pods.cluster;
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
        loop {
            match cluster.insist(RetryForbidden::Once, &mut ask).await {
                Err(error) if error.may_pass() => cluster.note_failure(&error),
                other => return other,
            }
            sleep(backoff.next_delay()).await;
        }
    }

    /// Deletes all that was reserved for a node. Only an outage is an error.
    pub async fn cancel(&self, node: &Node) -> Result<(), Error> {
        lock(&self.held).retain(|_, it| it.node_uid != node.uid);
        for job in self.list(Some(node)).await? {
            self.remove(job.name()).await?;
        }
        Ok(())
    }

    /// Takes over what an earlier process left for the nodes that are `kept`, and deletes the rest.
    /// An agent sees only to those of its `own` node.
    pub async fn take_over(
        self: &Arc<Self>,
        own: Option<&Node>,
        kept: &[Arc<Node>],
        began: Timestamp,
    ) -> Result<(), Error> {
        let limit = self.prepared_limit();
        for job in self.list(own).await? {
            let node = kept.iter().find(|node| job.is_of(node));
            if let Some((node, pod)) = node.zip(job.pod()) {
                let (this, of_node, uid) = (self.clone(), node.clone(), pod.uid.clone());
                let hold = async move { this.hold(&of_node, &pod, job.created(), limit).await };
                (lock(&self.held).entry(uid)).or_insert_with(|| Reservation::spawn(node, hold));
            } else if node.is_none() && job.created().as_second() < began.as_second() {
                self.remove(job.name()).await?;
            }
        }
        Ok(())
    }

    /// For a process that has stood by, while another may have ended these.
    pub fn forget(&self) {
        lock(&self.held).clear();
    }

    async fn list(&self, node: Option<&Node>) -> Result<Vec<Arc<jobs::Job>>, Error> {
        let consequence = "leaving placeholders until their time is up";
        let cluster = &self.pods.cluster;
        let listed = cluster.if_permitted(RetryForbidden::Once, consequence, || self.jobs.of(node));
        Ok(listed.await?.unwrap_or_default())
    }

    async fn remove(&self, job: &str) -> Result<(), Error> {
        match self.jobs.delete(job, Priority::Routine).await {
            Ok(()) => tracing::info!(job, reason = "its event has ended", "Placeholder deleted"),
            Err(error) if error.may_pass() => return Err(error),
            Err(error) => warn_of_leftover(job, &error),
        }
        Ok(())
    }
}

impl Reservation {
    fn spawn(node: &Node, task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self {
            node_uid: node.uid.clone(),
            task: AbortOnDropHandle::new(tokio::spawn(task)),
        }
    }
}

fn warn_of_leftover(job: &str, error: &Error) {
    let error = error_chain(error);
    tracing::warn!(
        job,
        error,
        "Cannot delete a placeholder; it stays until its time is up"
    );
}
