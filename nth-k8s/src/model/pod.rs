//! A Pod.

use super::{Choices, Closures, Hold, Labels, Placement, Release};
use crate::{
    api::{Interner, Key, Watchable},
    keys::PLACEHOLDER_LABEL,
};
use jiff::Timestamp;
use nth_core::{Duty, PodRef};
use serde::Deserialize;
use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
};

static HELD_GROUP: LazyLock<Arc<str>> = LazyLock::new(|| Pod::HELD.into());

#[derive(Clone, Debug, Default)]
pub(crate) struct Pod {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub version: u64,
    /// Empty until it is scheduled.
    pub node: Arc<str>,
    /// One of each family, at most.
    pub addresses: [Option<IpAddr>; 2],
    pub labels: Labels,
    pub owner: OwnerKind,
    pub owner_name: Arc<str>,
    /// `namespace/resource/name` of its Deployment or other controller. Empty for a Job's or a DaemonSet's.
    pub workload: Arc<str>,
    /// In Unix seconds.
    pub created: i64,
    /// When its kubelet took it, in Unix seconds.
    pub started: i64,
    /// Set while it is out of its ReplicaSet.
    pub released: Option<Box<Release>>,
    /// Set once the eviction guard has held it.
    pub hold: Option<Box<Hold>>,
    /// It has opted out of the eviction guard.
    pub is_unguarded: bool,
    /// It has Karpenter's annotation of that name, with any value.
    pub has_do_not_disrupt: bool,
    pub choices: Choices,
    /// What it has been told, if it has asked to be notified.
    pub notice: Option<Box<Notice>>,
    /// Its annotations that cannot be obeyed.
    pub warnings: Box<[String]>,
    pub skip: bool,
    pub let_finish: bool,
    /// Its containers are not restarted once they have succeeded.
    pub runs_once: bool,
    pub is_critical: bool,
    /// The scheduler's message, if that has found no node for it.
    pub unschedulable: Option<Arc<str>>,
    /// The names of its PersistentVolumeClaims.
    pub claims: Box<[Arc<str>]>,
    /// The names of the claims made for it alone, by generic ephemeral volumes.
    pub own_claims: Box<[Arc<str>]>,
    /// It mounts a disk directly that attaches to one node at a time.
    pub has_inline_disk: bool,
    pub phase: PodPhase,
    /// Its kubelet has failed it, because the node is shutting down.
    pub was_shut_down: bool,
    pub ready: bool,
    /// When it last turned ready or unready, in Unix seconds.
    pub ready_changed: i64,
    /// It is unready only because nth has taken it out of its Services.
    pub withdrawn: bool,
    /// nth has set its ContainersReady condition too.
    pub containers_withdrawn: bool,
    pub placement: Placement,
    /// It sets Argo CD's sync or compare options itself, and whether those forbid pruning.
    pub argo_options: Option<bool>,
    /// When its grace period ends, once it has been told to stop.
    pub deletion: Option<Timestamp>,
    /// It was deleted with no grace period, which moves `deletion` back. Its kubelet does that last.
    pub is_force_deleted: bool,
    pub grace_seconds: u32,
    /// The first of its finalizers.
    pub finalizer: Option<Arc<str>>,
    pub is_mirror: bool,
    pub has_empty_dir: bool,
    pub tolerates_cordon: bool,
    pub tolerated: Closures,
}

/// The values of a pod's `deadline` and `reason` annotations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Notice {
    pub deadline: Option<String>,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum OwnerKind {
    #[default]
    None,
    DaemonSet,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum PodPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

impl Pod {
    /// The reflector's group of pods that carry the eviction guard's mark.
    pub const HELD: &str = "/held";

    /// A withdrawn pod counts, since it can return to service at any moment.
    pub fn is_serving(&self) -> bool {
        (self.ready || self.withdrawn) && self.is_active()
    }

    /// It serves for a workload that is down without such a pod.
    pub fn is_replica(&self) -> bool {
        self.is_serving() && !self.workload.is_empty() && !self.runs_once
    }

    /// It has neither ended nor been told to stop.
    pub fn is_active(&self) -> bool {
        self.deletion.is_none() && !self.is_finished()
    }

    /// The resource and name of its workload.
    pub fn workload_parts(&self) -> Option<(&str, &str)> {
        self.workload.split_once('/')?.1.split_once('/')
    }

    /// The name of its controller, or of the one that it was released from.
    pub fn controller_name(&self) -> &str {
        (self.released.as_ref()).map_or(&self.owner_name, |release| &release.replica_set)
    }

    /// Whether its controller makes the next pod only once this one has gone, as a StatefulSet does.
    pub fn is_replaced_once_gone(&self) -> bool {
        const AT_ONCE: [&str; 3] = ["deployments", "replicasets", "ReplicationController"];
        (self.workload_parts()).is_some_and(|(resource, _)| !AT_ONCE.contains(&resource))
    }

    /// Whether it only holds room for another pod.
    pub fn is_placeholder(&self) -> bool {
        self.labels.get(PLACEHOLDER_LABEL).is_some()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    /// Whether it runs to an end, as a Job's pod does.
    pub fn is_task(&self) -> bool {
        self.let_finish || (self.owner == OwnerKind::Other && self.workload.is_empty())
    }

    /// Whether both have the same controller.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        self.workload == other.workload
            && self.namespace == other.namespace
            && (!self.workload.is_empty()
                || (self.owner == OwnerKind::Other && self.owner_name == other.owner_name))
    }

    pub fn duty(&self) -> Duty {
        let is_for_node = self.is_mirror || self.owner == OwnerKind::DaemonSet;
        if is_for_node || self.phase != PodPhase::Running || self.is_placeholder() {
            Duty::None
        } else if self.is_replica() {
            Duty::Serves
        } else {
            Duty::Runs
        }
    }

    /// Builds requests for the pods of its namespace.
    pub fn requests(&self) -> kube::core::Request {
        kube::core::Request::new(format!("/api/v1/namespaces/{}/pods", self.namespace))
    }

    /// Without its labels.
    pub fn reference(&self) -> PodRef {
        let mut reference = PodRef::default();
        reference.namespace = self.namespace.clone();
        reference.name = self.name.clone();
        reference.uid = self.uid.clone();
        reference.workload = self.workload.clone();
        reference
    }
}

impl Watchable for Pod {
    const WATCH: (&str, &str) = (
        "watch pods",
        "polling each node's pods during its drain instead",
    );

    fn key(&self) -> Key {
        (self.namespace.clone(), self.name.clone())
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        std::iter::once(&self.node)
            .chain(Some(&self.workload).filter(|workload| !workload.is_empty()))
            .chain(self.hold.as_ref().map(|_| &*HELD_GROUP))
    }

    fn intern(&mut self, interner: &mut Interner) {
        for text in [
            &mut self.namespace,
            &mut self.node,
            &mut self.owner_name,
            &mut self.workload,
            &mut self.labels.0,
        ] {
            interner.share(text);
        }
        let selector = self.placement.spread.as_mut().map(|(_, selector)| selector);
        let rare = [
            selector,
            self.unschedulable.as_mut(),
            self.finalizer.as_mut(),
        ];
        for text in rare.into_iter().flatten() {
            interner.share(text);
        }
    }
}
