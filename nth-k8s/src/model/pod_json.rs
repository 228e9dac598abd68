//! Reads a Pod from the API's JSON.

use super::{
    Annotations, Closures, Condition, Hold, Meta, OwnerReference,
    annotations::switch,
    placement::{Affinity, Placement, Rule},
    pod::{Notice, OwnerKind, Pod, PodPhase},
    release::{Release, TEMPLATE_HASH, WITHDRAWN},
};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use smol_str::SmolStr;
use std::sync::Arc;

/// That of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
const GUARD_EVICTIONS: &str = "aws-node-termination-handler/guard-evictions";
const LONGEST_MESSAGE: usize = 400;
const DEFAULT_GRACE_SECONDS: u32 = 30;

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiPod {
    metadata: Meta<Annotations>,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Arc<str>,
    termination_grace_period_seconds: Option<i64>,
    priority: i32,
    restart_policy: SmolStr,
    volumes: Vec<Volume>,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<Rule>,
    affinity: Affinity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    effect: SmolStr,
}

impl Toleration {
    fn covers(&self, key: &str) -> bool {
        (self.key.is_empty() || self.key == key) && matches!(&*self.effect, "" | "NoSchedule")
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: SmolStr,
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

/// Without the part about preemption, which rarely helps and doubles its length.
fn scheduler_message(condition: &Condition) -> Arc<str> {
    let message = condition.message.split(" preemption:").next();
    let message = message
        .unwrap_or_default()
        .trim_end_matches([' ', '.', ',']);
    message[..message.floor_char_boundary(LONGEST_MESSAGE)].into()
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
    reason: Option<String>,
    conditions: Vec<Condition>,
    #[serde(rename = "podIPs")]
    addresses: Vec<Address>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    ip: SmolStr,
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
            mut metadata,
            spec,
            status,
        } = ApiPod::deserialize(deserializer)?;
        let mut annotations = std::mem::take(&mut metadata.annotations);
        let controller = metadata
            .owner_references
            .iter()
            .find(|owner| owner.controller);
        let grace = spec
            .termination_grace_period_seconds
            .map(|seconds| seconds.clamp(0, u32::MAX.into()) as u32);
        let released: Option<Box<Release>> = annotations.mark("released");
        let workload = match &released {
            Some(release) => Some(format!("deployments/{}", release.deployment)),
            None => workload(controller, &metadata),
        };
        let notice = Notice {
            deadline: annotations.text("deadline"),
            reason: annotations.text("reason"),
        };
        let argo = |kind| annotations.foreign(kind);
        let argo_options = (argo("argocd.argoproj.io/sync-options"))
            .map(|options| options.contains("Prune=false"))
            .or(argo("argocd.argoproj.io/compare-options").map(|_| false));
        let guard_label = metadata.labels.get(GUARD_EVICTIONS);
        let created = metadata.creation_timestamp.unwrap_or_default();
        let ready = status.conditions.iter().find(|it| it.kind == "Ready");
        let tolerated = Closures::matching(|key| spec.tolerations.iter().any(|it| it.covers(key)));
        let tolerates_cordon = tolerated.has_cordon();
        let claims = spec
            .volumes
            .iter()
            .filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let unscheduled = |condition: &&Condition| {
            condition.kind == "PodScheduled" && condition.reason == "Unschedulable"
        };
        Ok(Self {
            workload: workload
                .map(|workload| format!("{}/{workload}", metadata.namespace).into())
                .unwrap_or_default(),
            created: created.as_second(),
            started: status.start_time.unwrap_or(created).as_second(),
            has_do_not_disrupt: annotations.foreign("karpenter.sh/do-not-disrupt").is_some(),
            released,
            hold: (annotations.mark::<Box<Hold>>("held")).filter(|hold| *hold.uid == *metadata.uid),
            is_unguarded: annotations.switch("guard-evictions") == Some(false)
                || guard_label.is_some_and(|label| switch(&label) == Some(false)),
            choices: annotations.choices(),
            skip: annotations.switch("skip-drain") == Some(true),
            let_finish: annotations.switch("let-finish") == Some(true),
            notice: (annotations.switch("notify") == Some(true)).then(|| Box::new(notice)),
            runs_once: matches!(&*spec.restart_policy, "Never" | "OnFailure"),
            is_critical: spec.priority >= CRITICAL_PRIORITY,
            unschedulable: (status.conditions.iter().find(unscheduled)).map(scheduler_message),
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
            argo_options,
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version.0,
            node: spec.node_name,
            addresses: [0, 1].map(|index| status.addresses.get(index)?.ip.parse().ok()),
            labels: metadata.labels,
            phase: status.phase,
            was_shut_down: status.phase == PodPhase::Failed
                && status.reason.as_deref() == Some("Terminated"),
            ready: ready.is_some_and(|ready| ready.status == "True"),
            ready_changed: (ready.and_then(|ready| ready.last_transition_time))
                .unwrap_or(created)
                .as_second(),
            withdrawn: ready.is_some_and(|it| it.status == "False" && it.reason == WITHDRAWN),
            containers_withdrawn: (status.conditions.iter())
                .any(|it| it.kind == "ContainersReady" && it.reason == WITHDRAWN),
            deletion: metadata.deletion_timestamp,
            is_force_deleted: metadata.deletion_grace_period_seconds == Some(0),
            grace_seconds: grace.unwrap_or(DEFAULT_GRACE_SECONDS),
            finalizer: metadata.finalizers.into_iter().next(),
            is_mirror: annotations.foreign("kubernetes.io/config.mirror").is_some(),
            warnings: annotations.warnings("Pod"),
            has_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
        })
    }
}
