//! A Pod.

use super::{Labels, pod_json::ApiPod};
use crate::{
    Strategy,
    api::{Interner, Mirrored},
};
use jiff::Timestamp;
use nth_core::PodRef;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

pub(crate) const TEMPLATE_HASH: &str = "pod-template-hash";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "ApiPod")]
pub(crate) struct Pod {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub version: u64,
    /// Empty until it is scheduled.
    pub node: Arc<str>,
    pub labels: Labels,
    pub owner: OwnerKind,
    pub owner_name: Arc<str>,
    /// `namespace/resource/name` of its Deployment, ReplicaSet or StatefulSet; else empty.
    pub workload: Arc<str>,
    /// In Unix seconds.
    pub created: i64,
    /// Set while it is out of its ReplicaSet.
    pub released: Option<Box<Release>>,
    pub strategy: Option<Strategy>,
    pub skip: bool,
    pub let_finish: bool,
    pub is_critical: bool,
    /// The scheduler has found no node for it.
    pub is_unschedulable: bool,
    /// The names of its PersistentVolumeClaims.
    pub claims: Box<[Arc<str>]>,
    /// The names of the claims made for it alone, by generic ephemeral volumes.
    pub own_claims: Box<[Arc<str>]>,
    /// It mounts a disk directly that attaches to one node at a time.
    pub has_inline_disk: bool,
    pub phase: Phase,
    pub ready: bool,
    /// When its grace period ends, once it has been told to stop.
    pub deletion: Option<Timestamp>,
    pub grace_seconds: u32,
    pub is_mirror: bool,
    pub has_empty_dir: bool,
    pub tolerates_cordon: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum OwnerKind {
    #[default]
    None,
    DaemonSet,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

/// The annotation on a released pod: all that is needed to give it back. Every later release must read it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Release {
    pub version: u32,
    pub hash: String,
    pub replica_set: String,
    pub deployment: String,
    pub at: Timestamp,
}

impl Pod {
    pub fn is_serving(&self) -> bool {
        self.ready && self.deletion.is_none() && !self.is_finished()
    }

    /// The resource and name of its workload.
    pub fn workload_parts(&self) -> Option<(&str, &str)> {
        self.workload.split_once('/')?.1.split_once('/')
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name)
    }

    /// Without its labels.
    pub fn reference(&self) -> PodRef {
        let mut reference = PodRef::default();
        reference.namespace = self.namespace.clone();
        reference.name = self.name.clone();
        reference.uid = self.uid.clone();
        reference
    }
}

impl Mirrored for Pod {
    const WATCH: (&str, &str) = (
        "watch pods",
        "polling each node's pods during its drain instead",
    );

    fn uid(&self) -> &Arc<str> {
        &self.uid
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        std::iter::once(&self.node)
            .chain(Some(&self.workload).filter(|workload| !workload.is_empty()))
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
    }
}
