//! The Deployment, ReplicaSet or StatefulSet that a pod belongs to.

use super::workload::Workload;
use crate::{
    Cluster, Error, Selector,
    api::{Call, Interner, Key, Priority, Watchable},
    error::found,
    model::Version,
};
use kube::core::Request;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use std::{sync::Arc, time::Duration};

/// The resources that say how many pods they want, with the permissions to get and to list each.
pub(crate) const RESOURCES: [(&str, &str, &str); 3] = [
    ("deployments", "get deployments", "list deployments"),
    ("statefulsets", "get statefulsets", "list statefulsets"),
    ("replicasets", "get replicasets", "list replicasets"),
];

#[derive(Clone, Deserialize)]
#[serde(from = "ApiOwner")]
pub(crate) struct Owner {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    version: u64,
    pub replicas: usize,
    selector: Selector,
    min_ready_seconds: u32,
    #[serde(skip)]
    pub forbids_surge: Option<&'static str>,
    /// A Deployment says so if any of its ReplicaSets does.
    pub cannot_create: bool,
    /// Argo CD applies it, and knows its resources by a label that pods may share.
    is_tracked_by_label: bool,
    pub is_pinned: bool,
    /// It is a StatefulSet that does not wait for one pod before it makes the next.
    pub is_parallel: bool,
    /// Some of its pods were made from an older template.
    pub is_outdated: bool,
    is_deleted: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiOwner {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: Arc<str>,
    name: Arc<str>,
    resource_version: Version,
    annotations: Annotations,
    managed_fields: Vec<ManagedFields>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManagedFields {
    manager: String,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "argocd.argoproj.io/tracking-id")]
    argo_tracking_id: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: usize,
    selector: Selector,
    min_ready_seconds: u32,
    strategy: Value,
    update_strategy: Option<IgnoredAny>,
    pod_management_policy: String,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: TemplateSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TemplateSpec {
    node_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    replicas: usize,
    updated_replicas: usize,
    conditions: Vec<Value>,
}

/// What reading an owner has shown.
pub(crate) enum OwnerState {
    Found(Arc<Owner>),
    Gone,
    /// It may not be read, or is of a kind that nth does not know.
    Unknown,
}

impl From<Option<Arc<Owner>>> for OwnerState {
    fn from(owner: Option<Arc<Owner>>) -> Self {
        owner
            .filter(|owner| !owner.is_deleted)
            .map_or(Self::Gone, Self::Found)
    }
}

pub(crate) async fn read(
    cluster: &Cluster,
    namespace: &str,
    (resource, name): (&str, &str),
    priority: Priority,
) -> Result<OwnerState, Error> {
    let Some((_, get, _)) = RESOURCES.iter().find(|(known, ..)| *known == resource) else {
        return Ok(OwnerState::Unknown);
    };
    let owners = Request::new(format!("/apis/apps/v1/namespaces/{namespace}/{resource}"));
    Ok(found(
        cluster
            .fetch::<Arc<Owner>>(&Call::get(get, &owners, name), priority)
            .await,
    )?
    .into())
}

impl From<ApiOwner> for Owner {
    fn from(
        ApiOwner {
            metadata,
            spec,
            status,
        }: ApiOwner,
    ) -> Self {
        let max_surge = &spec.strategy["rollingUpdate"]["maxSurge"];
        let forbids_surge = if spec.strategy["type"] == "Recreate" {
            Some("its Deployment has the Recreate strategy")
        } else if *max_surge == 0 || *max_surge == "0%" {
            Some("its Deployment's maxSurge is 0")
        } else {
            None
        };
        Self {
            forbids_surge,
            cannot_create: (status.conditions.iter())
                .any(|it| it["type"] == "ReplicaFailure" && it["status"] == "True"),
            is_tracked_by_label: metadata.annotations.argo_tracking_id.is_none()
                && (metadata.managed_fields.iter()).any(|it| it.manager.starts_with("argocd")),
            is_pinned: !spec.template.spec.node_name.is_empty(),
            is_parallel: spec.pod_management_policy == "Parallel",
            // A ReplicaSet has neither kind of strategy, and counts no updated pods.
            is_outdated: status.updated_replicas < status.replicas
                && (spec.update_strategy.is_some() || !spec.strategy.is_null()),
            is_deleted: metadata.deletion_timestamp.is_some(),
            namespace: metadata.namespace,
            name: metadata.name,
            version: metadata.resource_version.0,
            replicas: spec.replicas,
            selector: spec.selector,
            min_ready_seconds: spec.min_ready_seconds,
        }
    }
}

impl Watchable for Owner {
    const WATCH: (&str, &str) = ("watch deployments", "reading each one at intervals instead");

    fn key(&self) -> Key {
        (self.namespace.clone(), self.name.clone())
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        std::iter::empty()
    }

    fn intern(&mut self, interner: &mut Interner) {
        interner.share(&mut self.namespace);
    }
}

impl Workload {
    /// Takes what its owner says. Call it after each change to its pods too.
    pub fn describe(&mut self, resource: &str, reading: &OwnerState) {
        self.is_gone = matches!(reading, OwnerState::Gone);
        self.is_counted = !matches!(reading, OwnerState::Found(_));
        self.unreplaceable = match reading {
            _ if resource != "deployments" => Some("it does not belong to a Deployment"),
            OwnerState::Found(owner) => owner.forbids_surge,
            OwnerState::Gone => Some("its Deployment has gone"),
            OwnerState::Unknown => Some("its owner may not be read"),
        };
        let OwnerState::Found(owner) = reading else {
            self.desired = self.desired.max(self.owned().count());
            return;
        };
        self.desired = owner.replicas;
        self.selector = owner.selector.clone();
        self.min_ready = Duration::from_secs(owner.min_ready_seconds.into());
        self.is_pinned = owner.is_pinned;
        self.is_argo_managed = owner.is_tracked_by_label;
    }
}
