//! A Pod.

use super::{Condition, Labels, Meta, OwnerReference, ready_since};
use crate::api::{Interner, Mirrored};
use jiff::Timestamp;
use nth_core::PodRef;
use serde::{Deserialize, de::IgnoredAny};
use std::sync::Arc;

const DEFAULT_GRACE_SECONDS: u32 = 30;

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

impl Pod {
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
    }

    fn intern(&mut self, interner: &mut Interner) {
        for text in [
            &mut self.namespace,
            &mut self.node,
            &mut self.owner_name,
            &mut self.labels.0,
        ] {
            interner.share(text);
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiPod {
    metadata: Meta<Annotations>,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Arc<str>,
    termination_grace_period_seconds: Option<i64>,
    volumes: Vec<Volume>,
    tolerations: Vec<Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    effect: String,
}

impl Toleration {
    fn covers_cordon(&self) -> bool {
        matches!(&*self.key, "" | "node.kubernetes.io/unschedulable")
            && matches!(&*self.effect, "" | "NoSchedule")
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Phase,
    conditions: Vec<Condition>,
}

fn owner_kind(owner: &OwnerReference) -> OwnerKind {
    match (owner.api_version.as_str(), owner.kind.as_str()) {
        ("apps/v1", "DaemonSet") => OwnerKind::DaemonSet,
        _ => OwnerKind::Other,
    }
}

impl From<ApiPod> for Pod {
    fn from(
        ApiPod {
            metadata,
            spec,
            status,
        }: ApiPod,
    ) -> Self {
        let controller = metadata
            .owner_references
            .iter()
            .find(|owner| owner.controller);
        let grace = spec
            .termination_grace_period_seconds
            .map(|seconds| seconds.clamp(0, u32::MAX.into()) as u32);
        Self {
            owner: controller.map_or(OwnerKind::None, owner_kind),
            owner_name: controller
                .map(|owner| owner.name.clone())
                .unwrap_or_default(),
            tolerates_cordon: spec.tolerations.iter().any(Toleration::covers_cordon),
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version.0,
            node: spec.node_name,
            labels: metadata.labels,
            phase: status.phase,
            ready: ready_since(&status.conditions).is_some(),
            deletion: metadata.deletion_timestamp,
            grace_seconds: grace.unwrap_or(DEFAULT_GRACE_SECONDS),
            is_mirror: metadata.annotations.mirror.is_some(),
            has_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
        }
    }
}
