//! The nodes that are lost together, and their pods, as every run of the simulation starts.

use super::{
    Preview,
    cluster_state::ClusterState,
    inventory::Placed,
    luck::StartTimes,
    scheduler::{Candidate, HostId, Layout, NodeTerms, Shape},
    volumes::{Reach, ZONE},
};
use crate::{
    budgets::selecting,
    drain::planner::stuck_since,
    model::{Budget, OwnerKind, Pod},
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

/// What all the reclaims of one plan share.
pub(super) struct Setting<'a> {
    pub preview: &'a Preview,
    pub state: &'a ClusterState,
    pub layout: &'a Layout<'a>,
    /// By workload.
    pub baselines: HashMap<&'a str, Baseline>,
    /// The nodes that have a real notice or drain already.
    pub leaving_nodes: HashSet<&'a str>,
    /// Whether a spot notice starts a drain.
    pub drains: bool,
    /// Whether its taint has Kubernetes delete the pods.
    pub expels: bool,
    pub cordoned: Timestamp,
    pub deadline: Timestamp,
}

/// A workload before the notice.
#[derive(Clone, Copy, Default)]
pub(super) struct Baseline {
    pub serving: usize,
    pub start_times: Option<StartTimes>,
}

impl Baseline {
    pub fn of(replicas: &[Arc<Pod>]) -> Self {
        Self {
            serving: replicas.iter().filter(|pod| pod.is_serving()).count(),
            start_times: StartTimes::of(replicas),
        }
    }
}

/// A pod on a lost node. Its replacements are taken to be like it.
pub(super) struct Original<'a> {
    pub pod: &'a Arc<Pod>,
    pub shape: &'a Arc<Shape>,
    pub host: HostId,
    pub budgets: Vec<&'a Budget>,
    pub baseline: Baseline,
    volumes: Vec<NodeTerms>,
    /// No replacement can start until it has gone.
    pub blocks_replacement: bool,
    /// Why it stays Terminating, if it does.
    pub stuck: Option<String>,
}

impl Original<'_> {
    pub fn candidate(&self) -> Candidate<'_> {
        Candidate {
            shape: self.shape,
            volumes: &self.volumes,
        }
    }

    /// Whether a controller would make another pod for it.
    pub fn is_replaceable(&self) -> bool {
        let pod = self.pod;
        pod.owner == OwnerKind::Other
            && !pod.is_mirror
            && !pod.is_finished()
            && !pod.is_placeholder()
    }
}

pub(super) struct Reclaim<'a> {
    pub setting: &'a Setting<'a>,
    pub hosts: &'a [HostId],
    /// By host.
    pub is_lost: Vec<bool>,
    names: HashSet<&'a str>,
    pub pods: Vec<Original<'a>>,
}

impl<'a> Reclaim<'a> {
    pub fn new(setting: &'a Setting<'a>, hosts: &'a [HostId]) -> Self {
        let inventory = &setting.state.inventory;
        let mut is_lost = vec![false; inventory.hosts.len()];
        let mut pods = Vec::new();
        for &host in hosts {
            is_lost[host] = true;
            pods.extend((inventory.pods[host].iter()).map(|pod| setting.original(pod, host)));
        }
        Self {
            setting,
            hosts,
            is_lost,
            names: (hosts.iter().map(|host| &*inventory.hosts[*host].node.name)).collect(),
            pods,
        }
    }

    /// Whether the workload has a serving pod on a node that is not going for any reason.
    pub fn has_survivor(&self, workload: &str) -> bool {
        let setting = self.setting;
        let stays =
            |node: &str| !setting.leaving_nodes.contains(node) && !self.names.contains(node);
        (setting.state.replicas(workload).iter()).any(|pod| pod.is_serving() && stays(&pod.node))
    }

    /// The serving pods of each workload that has one on a lost node.
    pub fn serving(&self) -> BTreeMap<&str, Vec<&Original<'a>>> {
        let mut workloads = BTreeMap::<_, Vec<_>>::new();
        for original in &self.pods {
            if original.pod.is_replica() && !original.shape.is_expendable {
                (workloads.entry(&*original.pod.workload).or_default()).push(original);
            }
        }
        workloads
    }
}

impl<'a> Setting<'a> {
    fn original(&self, Placed { pod, shape }: &'a Placed, host: HostId) -> Original<'a> {
        let state = self.state;
        let own_zone = || {
            let zone = self.layout.hosts[host].labels.get(ZONE)?;
            Some(NodeTerms::with_label(ZONE, [&**zone]))
        };
        let mounts = || {
            let key = |name: &Arc<str>| (pod.namespace.clone(), name.clone());
            (pod.claims.iter()).filter_map(move |name| state.mounts.get(&key(name)))
        };
        let volumes = mounts().filter_map(|mount| match &mount.reach {
            Reach::Anywhere => None,
            Reach::Only(terms) => Some(terms.clone()),
            Reach::Unknown => own_zone(),
        });
        let inline = pod.has_inline_disk.then(own_zone).flatten();
        Original {
            pod,
            shape,
            host,
            budgets: (state.budgets.as_ref()).map_or_else(Vec::new, |all| selecting(all, pod)),
            baseline: (self.baselines.get(&*pod.workload).copied()).unwrap_or_default(),
            volumes: volumes.chain(inline).collect(),
            stuck: stuck_since(pod, &self.layout.hosts[host].node)
                .and_then(|(since, cause)| (since <= self.cordoned).then(|| cause.into())),
            blocks_replacement: pod.is_replaced_once_gone()
                || pod.has_inline_disk
                || mounts().any(|mount| !mount.is_shared),
        }
    }
}
