//! The Deployment, ReplicaSet or StatefulSet that a pod belongs to.

use super::workload::Workload;
use crate::{
    Cluster, Error, Selector,
    api::{Call, Priority},
    error::found,
};
use kube::core::Request;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use std::time::Duration;

/// The resources that say how many pods they want, with the permissions to get and to list each.
pub(crate) const RESOURCES: [(&str, &str, &str); 3] = [
    ("deployments", "get deployments", "list deployments"),
    ("statefulsets", "get statefulsets", "list statefulsets"),
    ("replicasets", "get replicasets", "list replicasets"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Owner {
    pub metadata: Metadata,
    pub spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub namespace: String,
    pub name: String,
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
pub(crate) struct Spec {
    pub replicas: usize,
    pub selector: Selector,
    min_ready_seconds: u32,
    strategy: Value,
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
#[serde(default)]
struct Status {
    conditions: Vec<Value>,
}

/// What reading an owner has shown.
pub(crate) enum OwnerState {
    Found(Box<Owner>),
    Gone,
    /// It may not be read, or is of a kind that nth does not know.
    Unknown,
}

impl From<Option<Owner>> for OwnerState {
    fn from(owner: Option<Owner>) -> Self {
        owner
            .filter(|owner| owner.metadata.deletion_timestamp.is_none())
            .map_or(Self::Gone, |owner| Self::Found(Box::new(owner)))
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
            .fetch::<Owner>(&Call::get(get, &owners, name), priority)
            .await,
    )?
    .into())
}

impl Owner {
    /// A Deployment says so if any of its ReplicaSets does.
    pub fn cannot_create(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        conditions.any(|it| it["type"] == "ReplicaFailure" && it["status"] == "True")
    }

    fn forbids_surge(&self) -> Option<&'static str> {
        let max_surge = &self.spec.strategy["rollingUpdate"]["maxSurge"];
        if self.spec.strategy["type"] == "Recreate" {
            Some("its Deployment has the Recreate strategy")
        } else if *max_surge == 0 || *max_surge == "0%" {
            Some("its Deployment's maxSurge is 0")
        } else {
            None
        }
    }

    /// Whether Argo CD applies it, and knows its resources by a label that pods may share.
    fn is_tracked_by_label(&self) -> bool {
        let mut managers = self.metadata.managed_fields.iter();
        self.metadata.annotations.argo_tracking_id.is_none()
            && managers.any(|entry| entry.manager.starts_with("argocd"))
    }
}

impl Workload {
    /// Takes what its owner says. Call it after each change to its pods too.
    pub fn describe(&mut self, resource: &str, reading: &OwnerState) {
        self.is_gone = matches!(reading, OwnerState::Gone);
        self.is_counted = !matches!(reading, OwnerState::Found(_));
        self.unreplaceable = match reading {
            _ if resource != "deployments" => Some("it does not belong to a Deployment"),
            OwnerState::Found(owner) => owner.forbids_surge(),
            OwnerState::Gone => Some("its Deployment has gone"),
            OwnerState::Unknown => Some("its owner may not be read"),
        };
        let OwnerState::Found(owner) = reading else {
            self.desired = self.desired.max(self.owned().count());
            return;
        };
        self.desired = owner.spec.replicas;
        self.selector = owner.spec.selector.clone();
        self.min_ready = Duration::from_secs(owner.spec.min_ready_seconds.into());
        self.is_pinned = !owner.spec.template.spec.node_name.is_empty();
        self.is_argo_managed = owner.is_tracked_by_label();
    }
}
