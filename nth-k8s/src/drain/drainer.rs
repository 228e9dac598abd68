//! What all of a process's drains share.

use super::{
    DrainSettings, LoadBalancers, Reservations,
    budget_queue::BudgetQueues,
    draining::Draining,
    holdups::UnschedulablePods,
    namespaces::NamespaceWatches,
    owner::Owner,
    planner::{Fate, fixed_fate, stuck_at},
    pod_watches::PodWatches,
    release, volumes,
    workload_watch::WorkloadWatches,
};
use crate::{
    Cluster, Nodes,
    api::{Limiter, ListCall, Priority, Reflector, Reflectors, list_pods, list_pods_on},
    model::{Attachment, Node, OwnerKind, Pod},
    nodes::NodeClaims,
    weak_map::WeakMap,
};
use jiff::Timestamp;
use nth_core::{Job, Step, error_chain};
use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};
use tokio::{sync::Semaphore, time::timeout};

/// With [`VETO_PAUSE`](super::request::VETO_PAUSE), this allows 20 refusals a second.
const VETOED_AT_ONCE: usize = 4;
/// With more, their requests queue for so long that the kubelet keeps putting the pods back.
const GUARD_WITHDRAWALS: usize = 96;
/// Enough for the node to turn unready, for its pods to be removed, and for the detach.
const FORCED_DETACH_TIMEOUT: Duration = Duration::from_secs(180);

pub(crate) struct Drainer {
    pub cluster: Cluster,
    pub nodes: Nodes,
    pub claims: NodeClaims,
    pub settings: DrainSettings,
    pub(super) pods: Arc<PodWatches>,
    pub(super) attachments: Reflectors<Attachment>,
    pub(super) budget_queues: BudgetQueues,
    /// The turns of evictions that were refused, with no one budget to wait for.
    pub(super) vetoed: Limiter,
    pub(super) is_guard: bool,
    /// The turns of pods that are leaving their Services.
    pub(super) withdrawals: Semaphore,
    pub workloads: Arc<WorkloadWatches>,
    pub namespaces: NamespaceWatches,
    /// By namespace.
    pub(super) unschedulable: WeakMap<UnschedulablePods>,
    pub(super) draining: Arc<Draining>,
    /// A dry run has neither, since no pod leaves in one.
    pub reservations: Option<Arc<Reservations>>,
    pub load_balancers: OnceLock<Arc<LoadBalancers>>,
}

impl Drainer {
    pub fn new(cluster: &Cluster, nodes: Nodes, settings: DrainSettings) -> Self {
        Self::with(cluster, nodes, settings, None)
    }

    /// The eviction guard's, which may move the pods of a thousand workloads at once.
    pub fn for_guard(cluster: &Cluster, settings: DrainSettings) -> Self {
        let list = ListCall::new("list deployments", "/apis/apps/v1/deployments");
        let deployments = Some(Reflector::start(cluster, list));
        Self {
            is_guard: true,
            withdrawals: Semaphore::new(GUARD_WITHDRAWALS),
            ..Self::with(cluster, Nodes::indexed(cluster), settings, deployments)
        }
    }

    fn with(
        cluster: &Cluster,
        nodes: Nodes,
        settings: DrainSettings,
        deployments: Option<Arc<Reflector<Owner>>>,
    ) -> Self {
        let pods = Arc::new(PodWatches::new(cluster, !nodes.is_named()));
        Self {
            workloads: WorkloadWatches::new(pods.clone(), deployments),
            namespaces: NamespaceWatches::default(),
            unschedulable: WeakMap::default(),
            reservations: (settings.placeholders.clone())
                .filter(|_| !cluster.is_dry_run())
                .map(|placeholders| Reservations::new(pods.clone(), placeholders)),
            load_balancers: OnceLock::new(),
            is_guard: false,
            withdrawals: Semaphore::new(Semaphore::MAX_PERMITS),
            cluster: cluster.clone(),
            nodes,
            claims: NodeClaims::new(cluster),
            settings,
            pods,
            attachments: Reflectors::default(),
            budget_queues: BudgetQueues::default(),
            vetoed: Limiter::new(VETOED_AT_ONCE, None),
            draining: Arc::default(),
        }
    }

    /// The watch of all pods. A drainer for one node has none until this is called.
    pub fn all_pods(&self) -> Arc<Reflector<Pod>> {
        self.pods.reflector(&list_pods())
    }

    /// Whether a fresh list shows no pod that should leave, and can.
    pub async fn is_empty(&self, node: &Node) -> Result<bool, crate::Error> {
        let pods = (self.cluster)
            .list::<Pod>(&list_pods_on(&node.name), Priority::Routine)
            .await?;
        let hands_over = !self.nodes.is_named();
        Ok(pods.items.iter().all(|pod| {
            let would_return = match pod.owner {
                OwnerKind::DaemonSet => true,
                OwnerKind::None => false,
                _ => pod.tolerates_cordon,
            };
            match fixed_fate(pod, &self.settings, hands_over, would_return) {
                Some(Fate::Stays(_)) => true,
                Some(Fate::Protected(_)) => node.unreachable_since.is_some(),
                // No kubelet is left to finish it.
                Some(Fate::Leaving) if node.ready_since.is_none() => true,
                Some(Fate::Leaving) => {
                    stuck_at(pod, None).is_some_and(|(at, _)| at <= Timestamp::now())
                }
                _ => false,
            }
        }))
    }

    /// Waits, within a limit, until Kubernetes has taken every volume off a powered-off node.
    pub async fn await_forced_detach(&self, node: &Node, job: &Job) -> Result<(), crate::Error> {
        if self.cluster.is_dry_run() {
            return Ok(());
        }
        job.report(Step::Stage("volumes".into()));
        let detached = futures::future::try_join(
            volumes::detached(&self.cluster, &self.attachments, node, &[]),
            volumes::unlisted(&self.nodes, node),
        );
        match timeout(FORCED_DETACH_TIMEOUT, detached).await {
            Ok(detached) => drop(detached?),
            Err(_) => job.report(Step::Note(format!(
                "Volumes are still attached after {FORCED_DETACH_TIMEOUT:?}; going on"
            ))),
        }
        Ok(())
    }

    /// For a node that is not drained: names its pods, and gives back any that a drain had
    /// released. A failure here fails no work.
    pub async fn leave_pods(&self, node: &Node, job: &Job) {
        let leaving = async {
            let pods = self
                .cluster
                .list_cached::<Pod>(&list_pods_on(&node.name), Priority::Routine)
                .await?;
            job.report(pods_found(pods.items.iter().map(|pod| (pod, true))));
            if pods.items.iter().any(|pod| pod.released.is_some()) {
                release::restore(&self.cluster, &node.name).await?;
            }
            Ok::<_, crate::Error>(())
        };
        if let Err(error) = leaving.await {
            tracing::warn!(
                node_name = &*node.name,
                error = error_chain(&error),
                "Cannot see to the pods that stay"
            );
        }
    }
}

/// Each pod comes with whether it stays.
pub(super) fn pods_found<'a>(pods: impl Iterator<Item = (&'a Arc<Pod>, bool)>) -> Step {
    let mut found: Vec<_> = pods
        .map(|(pod, stays)| {
            let mut reference = pod.reference();
            reference.labels = Arc::new(pod.labels.parse());
            (reference.stays, reference.duty) = (stays, pod.duty());
            reference
        })
        .collect();
    found.sort_by(|a, b| (&a.name, &a.namespace).cmp(&(&b.name, &b.namespace)));
    Step::PodsFound(found)
}
