//! Moves pods off a node: a pure planner, and an executor that carries its plan out.

mod arrivals;
mod eviction;
mod executor;
mod gate;
mod planner;

pub(crate) use executor::{Drain, Ending};

use crate::{
    Cluster, Nodes, Selector,
    api::{Call, Feed, Mirror, Mirrors, Priority},
    model::{Node, Pod},
};
use gate::Gates;
use nth_core::{Job, Step, error_chain};
use std::{sync::Arc, time::Duration};

/// Which pods a drain moves, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DrainSettings {
    /// Leave DaemonSet pods alone. If false, one on the node fails the drain. Default: true.
    pub ignore_daemon_sets: bool,
    /// Evict pods with an `emptyDir`. If false, one on the node fails the drain. Default: true.
    pub delete_local_data: bool,
    /// Caps each pod's grace period, at no less than a second. Default: the pod's own.
    pub pod_grace_period: Option<Duration>,
    /// A drain that takes longer is reported as overdue, and goes on. Zero: never. Default: 120 s.
    pub node_grace_period: Duration,
    /// Only pods that match are moved.
    pub pod_selector: Selector,
    /// The name of the pod that this process runs in, which is left alone.
    pub own_pod: Option<String>,
    /// That pod's namespace. Without it the name matches in any.
    pub own_namespace: Option<String>,
    /// Trust the API server's cache that a node is empty, without a consistent read.
    pub use_apiserver_cache: bool,
}

impl Default for DrainSettings {
    fn default() -> Self {
        Self {
            ignore_daemon_sets: true,
            delete_local_data: true,
            pod_grace_period: None,
            node_grace_period: Duration::from_secs(120),
            pod_selector: Selector::default(),
            own_pod: None,
            own_namespace: None,
            use_apiserver_cache: false,
        }
    }
}

/// What all drains share.
pub(crate) struct Drainer {
    cluster: Cluster,
    nodes: Nodes,
    settings: DrainSettings,
    /// One watch serves any number of drains, and spares each its first list.
    all_pods: Option<Arc<Mirror<Pod>>>,
    some_pods: Mirrors<Pod>,
    gates: Gates,
}

fn list_pods() -> Call {
    Call::get("list pods", "/api/v1/pods")
}

fn list_pods_on(node: &str) -> Call {
    list_pods().query("fieldSelector", format!("spec.nodeName={node}"))
}

impl Drainer {
    pub fn new(cluster: &Cluster, nodes: Nodes, settings: DrainSettings) -> Self {
        let all_pods = (!nodes.is_named()).then(|| Mirror::start(cluster, list_pods()));
        Self {
            cluster: cluster.clone(),
            nodes,
            settings,
            all_pods,
            some_pods: Mirrors::default(),
            gates: Gates::default(),
        }
    }

    /// The pods of one group, which `list` lists.
    fn pods(&self, group: &Arc<str>, list: Call, priority: Priority) -> Feed<Pod> {
        let mirror = self
            .all_pods
            .clone()
            .unwrap_or_else(|| self.some_pods.of(&self.cluster, &list));
        Feed::new(&self.cluster, mirror, group.clone(), list, priority)
    }

    /// Names the pods on a node that is not drained. A failure here fails no work.
    pub async fn report_staying(&self, node: &Node, job: &Job) {
        match self
            .cluster
            .list_cached(&list_pods_on(&node.name), Priority::Routine)
            .await
        {
            Ok(pods) => job.report(pods_found(pods.items.iter().map(|pod| (pod, true)))),
            Err(error) => tracing::warn!(
                node_name = &*node.name,
                error = error_chain(&error),
                "Cannot name the pods that stay"
            ),
        }
    }
}

/// Each pod comes with whether it stays.
fn pods_found<'a>(pods: impl Iterator<Item = (&'a Arc<Pod>, bool)>) -> Step {
    let mut found: Vec<_> = pods
        .map(|(pod, stays)| {
            let mut reference = pod.reference();
            reference.labels = Arc::new(pod.labels.parse());
            reference.stays = stays;
            reference
        })
        .collect();
    found.sort_by(|a, b| (&a.name, &a.namespace).cmp(&(&b.name, &b.namespace)));
    Step::PodsFound(found)
}
