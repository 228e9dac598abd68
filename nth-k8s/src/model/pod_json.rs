//! Reads a Pod from the API's JSON.

use super::{
    Condition, Labels, Meta, OwnerReference,
    pod::{OwnerKind, Phase, Pod, Release, TEMPLATE_HASH},
    ready_since,
};
use serde::{Deserialize, de::IgnoredAny};
use std::sync::Arc;

/// That of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
const DEFAULT_GRACE_SECONDS: u32 = 30;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ApiPod {
    metadata: Meta<Annotations>,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
    #[serde(rename = "aws-node-termination-handler/drain-strategy")]
    strategy: Option<String>,
    #[serde(rename = "aws-node-termination-handler/skip-drain")]
    skip: Option<String>,
    #[serde(rename = "aws-node-termination-handler/let-finish")]
    let_finish: Option<String>,
    #[serde(rename = "aws-node-termination-handler/released")]
    released: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Arc<str>,
    termination_grace_period_seconds: Option<i64>,
    priority: i32,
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
    name: String,
    ephemeral: Option<IgnoredAny>,
    empty_dir: Option<IgnoredAny>,
    persistent_volume_claim: Option<Claim>,
    #[serde(alias = "iscsi", alias = "rbd", alias = "fc")]
    aws_elastic_block_store: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claim {
    claim_name: Arc<str>,
}

fn is_true(annotation: Option<String>) -> bool {
    annotation.is_some_and(|text| {
        ["true", "t", "1", "yes"]
            .iter()
            .any(|word| text.trim().eq_ignore_ascii_case(word))
    })
}

/// A Deployment names each ReplicaSet after itself and the hash that it puts on the pods.
fn workload(owner: &OwnerReference, labels: &Labels) -> Option<String> {
    match (owner.api_version.as_str(), owner.kind.as_str()) {
        ("apps/v1", "StatefulSet") => Some(format!("statefulsets/{}", owner.name)),
        ("apps/v1", "ReplicaSet") => {
            let hash = labels.get(TEMPLATE_HASH);
            Some(
                match hash.and_then(|hash| owner.name.strip_suffix(&hash)?.strip_suffix('-')) {
                    Some(deployment) => format!("deployments/{deployment}"),
                    None => format!("replicasets/{}", owner.name),
                },
            )
        }
        _ => None,
    }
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
        let annotations = metadata.annotations;
        let released: Option<Box<Release>> = annotations
            .released
            .and_then(|text| serde_json::from_str(&text).ok());
        let workload = match &released {
            Some(release) => Some(format!("deployments/{}", release.deployment)),
            None => controller.and_then(|owner| workload(owner, &metadata.labels)),
        };
        let claims = spec
            .volumes
            .iter()
            .filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let unscheduled = |condition: &Condition| {
            condition.kind == "PodScheduled" && condition.reason == "Unschedulable"
        };
        Self {
            workload: workload
                .map(|workload| format!("{}/{workload}", metadata.namespace).into())
                .unwrap_or_default(),
            created: metadata.creation_timestamp.unwrap_or_default().as_second(),
            released,
            // A misspelling must neither run two copies nor evict everything at once.
            strategy: annotations
                .strategy
                .map(|text| text.parse().unwrap_or(crate::Strategy::Paced)),
            skip: is_true(annotations.skip),
            let_finish: is_true(annotations.let_finish),
            is_critical: spec.priority >= CRITICAL_PRIORITY,
            is_unschedulable: status.conditions.iter().any(unscheduled),
            claims: claims.map(|claim| claim.claim_name.clone()).collect(),
            own_claims: spec
                .volumes
                .iter()
                .filter(|volume| volume.ephemeral.is_some())
                .map(|volume| format!("{}-{}", metadata.name, volume.name).into())
                .collect(),
            has_inline_disk: spec
                .volumes
                .iter()
                .any(|volume| volume.aws_elastic_block_store.is_some()),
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
            is_mirror: annotations.mirror.is_some(),
            has_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
        }
    }
}
