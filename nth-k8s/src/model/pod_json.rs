//! Reads a Pod from the API's JSON.

use super::{
    Closures, Condition, Hold, Meta, OwnerReference,
    placement::{Affinity, Placement, Rule},
    pod::{OwnerKind, Pod, PodPhase},
    release::{Release, TEMPLATE_HASH, WITHDRAWN},
};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use std::sync::Arc;

/// That of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
const GUARD_EVICTIONS: &str = "aws-node-termination-handler/guard-evictions";
const DEFAULT_GRACE_SECONDS: u32 = 30;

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
    #[serde(rename = "aws-node-termination-handler/drain-strategy")]
    strategy: Option<String>,
    #[serde(rename = "aws-node-termination-handler/skip-drain")]
    skip: Option<String>,
    #[serde(rename = "aws-node-termination-handler/let-finish")]
    let_finish: Option<String>,
    #[serde(rename = "aws-node-termination-handler/released")]
    released: Option<String>,
    #[serde(rename = "aws-node-termination-handler/held")]
    held: Option<String>,
    #[serde(rename = "aws-node-termination-handler/guard-evictions")]
    guard_evictions: Option<String>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    do_not_disrupt: Option<IgnoredAny>,
    #[serde(rename = "argocd.argoproj.io/sync-options")]
    argo_sync: Option<String>,
    #[serde(rename = "argocd.argoproj.io/compare-options")]
    argo_compare: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Arc<str>,
    termination_grace_period_seconds: Option<i64>,
    priority: i32,
    volumes: Vec<Volume>,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<Rule>,
    affinity: Affinity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    effect: String,
}

impl Toleration {
    fn covers(&self, key: &str) -> bool {
        (self.key.is_empty() || self.key == key) && matches!(&*self.effect, "" | "NoSchedule")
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
    is_one_of(annotation, ["true", "t", "1", "yes"])
}

fn is_false(annotation: Option<String>) -> bool {
    is_one_of(annotation, ["false", "f", "0", "no"])
}

fn is_one_of(text: Option<String>, words: [&str; 4]) -> bool {
    text.is_some_and(|text| (words.iter()).any(|word| text.trim().eq_ignore_ascii_case(word)))
}

fn workload(controller: Option<&OwnerReference>, metadata: &Meta<Annotations>) -> Option<String> {
    // A Deployment names each ReplicaSet after itself and the hash that it puts on the pods.
    let deployment = |replica_set: &str| {
        let hash = metadata.labels.get(TEMPLATE_HASH)?;
        let name = replica_set.strip_suffix(&hash)?.strip_suffix('-')?;
        Some(format!("deployments/{name}"))
    };
    let Some(owner) = controller else {
        // A pod that was given back has no owner until its ReplicaSet adopts it.
        return deployment(metadata.generate_name.strip_suffix('-')?);
    };
    let group = owner.api_version.split_once('/').map_or("", |it| it.0);
    match (group, owner.kind.as_str()) {
        ("apps", "StatefulSet") => Some(format!("statefulsets/{}", owner.name)),
        ("apps", "ReplicaSet") => {
            deployment(&owner.name).or_else(|| Some(format!("replicasets/{}", owner.name)))
        }
        ("apps", "DaemonSet") | ("batch", "Job") | ("", "Node") => None,
        ("", kind) => Some(format!("{kind}/{}", owner.name)),
        (group, kind) => Some(format!("{kind}.{group}/{}", owner.name)),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    start_time: Option<Timestamp>,
    phase: PodPhase,
    conditions: Vec<Condition>,
    #[serde(rename = "podIPs")]
    addresses: Vec<Address>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    ip: String,
}

fn owner_kind(owner: &OwnerReference) -> OwnerKind {
    match (owner.api_version.as_str(), owner.kind.as_str()) {
        ("apps/v1", "DaemonSet") => OwnerKind::DaemonSet,
        _ => OwnerKind::Other,
    }
}

impl<'de> Deserialize<'de> for Pod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let ApiPod {
            metadata,
            spec,
            status,
        } = ApiPod::deserialize(deserializer)?;
        let controller = metadata
            .owner_references
            .iter()
            .find(|owner| owner.controller);
        let grace = spec
            .termination_grace_period_seconds
            .map(|seconds| seconds.clamp(0, u32::MAX.into()) as u32);
        let released: Option<Box<Release>> = (metadata.annotations.released.as_ref())
            .and_then(|text| serde_json::from_str(text).ok());
        let workload = match &released {
            Some(release) => Some(format!("deployments/{}", release.deployment)),
            None => workload(controller, &metadata),
        };
        let annotations = metadata.annotations;
        let created = metadata.creation_timestamp.unwrap_or_default();
        let ready = status.conditions.iter().find(|it| it.kind == "Ready");
        let tolerated = Closures::matching(|key| spec.tolerations.iter().any(|it| it.covers(key)));
        let tolerates_cordon = tolerated.has_cordon();
        let claims = spec
            .volumes
            .iter()
            .filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let unscheduled = |condition: &Condition| {
            condition.kind == "PodScheduled" && condition.reason == "Unschedulable"
        };
        Ok(Self {
            workload: workload
                .map(|workload| format!("{}/{workload}", metadata.namespace).into())
                .unwrap_or_default(),
            created: created.as_second(),
            started: status.start_time.unwrap_or(created).as_second(),
            has_do_not_disrupt: annotations.do_not_disrupt.is_some(),
            released,
            hold: (annotations.held)
                .and_then(|text| serde_json::from_str::<Box<Hold>>(&text).ok())
                .filter(|hold| *hold.uid == *metadata.uid),
            is_unguarded: is_false(annotations.guard_evictions)
                || is_false(metadata.labels.get(GUARD_EVICTIONS)),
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
            tolerates_cordon,
            tolerated,
            placement: Placement::new(
                &spec.topology_spread_constraints,
                &spec.affinity,
                &metadata.labels,
                tolerates_cordon,
            ),
            argo_options: (annotations.argo_sync.map(|it| it.contains("Prune=false")))
                .or(annotations.argo_compare.map(|_| false)),
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version.0,
            node: spec.node_name,
            addresses: [0, 1].map(|index| status.addresses.get(index)?.ip.parse().ok()),
            labels: metadata.labels,
            phase: status.phase,
            ready: ready.is_some_and(|ready| ready.status == "True"),
            ready_changed: (ready.and_then(|ready| ready.last_transition_time))
                .unwrap_or(created)
                .as_second(),
            withdrawn: ready.is_some_and(|it| it.status == "False" && it.reason == WITHDRAWN),
            containers_withdrawn: (status.conditions.iter())
                .any(|it| it.kind == "ContainersReady" && it.reason == WITHDRAWN),
            deletion: metadata.deletion_timestamp,
            grace_seconds: grace.unwrap_or(DEFAULT_GRACE_SECONDS),
            has_finalizer: !metadata.finalizers.is_empty(),
            is_mirror: annotations.mirror.is_some(),
            has_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
        })
    }
}
