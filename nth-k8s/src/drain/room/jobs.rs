//! The Jobs that run placeholders.

use super::PlaceholderSettings;
use crate::{
    Cluster, Error,
    api::{Call, ListCall, Priority},
    error::found,
    keys::PLACEHOLDER_LABEL,
    model::{Node, Pod},
};
use jiff::Timestamp;
use kube::{api::DeleteParams, core::Request};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// The pod that a Job holds room for, as `NAMESPACE/NAME`.
const POD: &str = "aws-node-termination-handler/pod";
/// As [`Pod::workload`].
const WORKLOAD: &str = "aws-node-termination-handler/workload";
/// A Job's name is this, and its pod's UID.
const NAME_PREFIX: &str = "nth-placeholder-";
/// A placeholder that is preempted or evicted must ask for room again, however it has exited.
const MOST_PODS: u32 = 1000;

#[derive(Deserialize)]
pub(super) struct Job {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    creation_timestamp: Timestamp,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

impl Job {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn created(&self) -> Timestamp {
        self.metadata.creation_timestamp
    }

    pub fn is_of(&self, node: &Node) -> bool {
        (self.metadata.labels.get(PLACEHOLDER_LABEL)).is_some_and(|uid| **uid == *node.uid)
    }

    /// As much of its pod as it names.
    pub fn pod(&self) -> Option<Pod> {
        let annotation = |key| self.metadata.annotations.get(key).map(String::as_str);
        let (namespace, name) = annotation(POD)?.split_once('/')?;
        Some(Pod {
            namespace: namespace.into(),
            name: name.into(),
            uid: self.name().strip_prefix(NAME_PREFIX)?.into(),
            workload: annotation(WORKLOAD).unwrap_or_default().into(),
            ..Pod::default()
        })
    }
}

pub(super) fn name_for(pod: &Pod) -> String {
    format!("{NAME_PREFIX}{}", pod.uid)
}

/// A Job that runs one pod of this `spec`. Kubernetes removes it after `limit`, or with the Node.
pub(super) fn manifest(name: &str, node: &Node, spec: Value, limit: Duration) -> Value {
    let labels = json!({ PLACEHOLDER_LABEL: node.uid });
    let owner = json!({ "apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid });
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": { "name": name, "labels": labels, "ownerReferences": [owner] },
        "spec": {
            "activeDeadlineSeconds": limit.as_secs().clamp(1, i32::MAX.unsigned_abs().into()),
            "ttlSecondsAfterFinished": 0,
            "backoffLimit": MOST_PODS,
            "completions": MOST_PODS,
            "template": { "metadata": { "labels": labels }, "spec": spec },
        },
    })
}

pub(super) fn manifest_for(pod: &Pod, node: &Node, spec: Value, limit: Duration) -> Value {
    let mut job = manifest(&name_for(pod), node, spec, limit);
    job["metadata"]["annotations"] =
        json!({ POD: pod.reference().to_string(), WORKLOAD: pod.workload });
    job
}

/// The Jobs of one namespace.
pub(super) struct Jobs {
    cluster: Cluster,
    path: String,
}

impl Jobs {
    pub fn new(cluster: &Cluster, settings: &PlaceholderSettings) -> Self {
        Self {
            cluster: cluster.clone(),
            path: format!("/apis/batch/v1/namespaces/{}/jobs", settings.namespace),
        }
    }

    /// False if one of that name exists.
    pub async fn create(&self, job: &Value, priority: Priority) -> Result<bool, Error> {
        let call = Call::create("create jobs", &Request::new(&self.path), job);
        match self.cluster.send(&call, priority).await {
            Err(error)
                if error.code() == Some(409) && error.to_string().contains("already exists") =>
            {
                Ok(false)
            }
            other => other.map(|_| true),
        }
    }

    pub async fn list(&self, selector: &str) -> Result<Vec<Arc<Job>>, Error> {
        let list = ListCall::new("list jobs", &self.path).labels(selector);
        Ok(self.cluster.list(&list, Priority::Routine).await?.items)
    }

    /// Those of one node, or of all.
    pub async fn of(&self, node: Option<&Node>) -> Result<Vec<Arc<Job>>, Error> {
        let value = node
            .map(|node| format!("={}", node.uid))
            .unwrap_or_default();
        self.list(&format!("{PLACEHOLDER_LABEL}{value}")).await
    }

    pub async fn delete(&self, name: &str, priority: Priority) -> Result<(), Error> {
        // By default a Job's pods would outlive it.
        let request = Request::new(&self.path).delete(name, &DeleteParams::background());
        let call = Call::new("delete jobs", request);
        found(self.cluster.send(&call, priority).await).map(drop)
    }
}
