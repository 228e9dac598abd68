//! Installs the chart, and finds the handler's pods.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::{files, metadata};
use crate::assets::helm::helm_on;
use crate::aws::{self, Aws};
use crate::cluster::Role;
use crate::fixtures::is_ready;
use crate::{product, wait};

const NAMESPACE: &str = "kube-system";
/// For the service that a mode does not use. Nothing listens there, in a pod or on a node.
const NOWHERE: &str = "http://127.0.0.1:1";

/// What a handler logs when it has finished.
pub const DRAINED: &str = "successfully cordoned and drained";

/// An installed Helm release.
pub struct Release {
    name: String,
    pods: Api<Pod>,
}

/// The values for the agent. As in any pod, the cluster is the one that runs it.
pub fn agent_values(strategy: &str) -> Value {
    values(strategy, &format!("http://{}", metadata::ADDRESS), NOWHERE)
}

/// The values for the queue processor.
pub fn queue_values(strategy: &str, aws: &Aws) -> Value {
    let mut values = values(strategy, NOWHERE, &aws.url());
    values["enableSqsTerminationDraining"] = json!(true);
    values["queueURL"] = json!(aws.queue_url());
    values["awsRegion"] = json!(aws::REGION);
    values
}

/// The values for the eviction guard, which calls neither metadata nor AWS.
pub fn guard_values() -> Value {
    json!({"evictionGuard": {"enabled": true, "standalone": true}})
}

/// Makes `values` run the incumbent, whose variables the chart sets, under its own role.
pub async fn for_incumbent(cluster: &Cluster, mut values: Value) -> Result<Value> {
    const ACCOUNT: &str = "incumbent";
    cluster.plane.account(ACCOUNT, Role::incumbent()).await?;
    values["rbac"] = json!({"create": false});
    values["serviceAccount"] = json!({"create": false, "name": ACCOUNT});
    values["image"] = json!({"repository": files::INCUMBENT_IMAGE});
    Ok(values)
}

/// `extraEnv` holds in both modes, where the chart's own values for these hold in one.
fn values(strategy: &str, metadata_url: &str, aws_url: &str) -> Value {
    let env = [
        ("INSTANCE_METADATA_URL", metadata_url),
        ("AWS_ENDPOINT", aws_url),
        ("AWS_ENDPOINT_URL", aws_url),
        ("AWS_ACCESS_KEY_ID", "testbed"),
        ("AWS_SECRET_ACCESS_KEY", "testbed-secret-key"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    let env = env.map(|(name, value)| json!({"name": name, "value": value}));
    json!({"drainStrategy": strategy, "extraEnv": env})
}

async fn helm(args: &[&str], cluster: &Cluster, name: &str, values: &Value) -> Result<()> {
    let args = [args, &["--namespace", NAMESPACE, name]].concat();
    let kubeconfig = Some(cluster.plane.admin_kubeconfig());
    helm_on(&files::path(files::CHART), &args, values, kubeconfig)
        .await
        .map(drop)
}

impl Release {
    pub async fn install(cluster: &Cluster, name: &str, values: &Value) -> Result<Self> {
        Self::install_file(cluster, name, "values.yaml", values).await
    }

    /// Installs it with a file of values from the chart's folder, and `values` on top.
    pub async fn install_file(
        cluster: &Cluster,
        name: &str,
        file: &str,
        values: &Value,
    ) -> Result<Self> {
        let file = format!(
            "--values={}",
            files::path(files::CHART).join(file).display()
        );
        helm(&["install", &file], cluster, name, values).await?;
        Ok(Self {
            name: name.into(),
            pods: Api::namespaced(cluster.client.clone(), NAMESPACE),
        })
    }

    /// Installs it so that a Deployment's pod starts on the node that stays. Agents tolerate a cordon.
    pub async fn install_on_spare(cluster: &Cluster, name: &str, values: &Value) -> Result<Self> {
        eprintln!("Installing the chart");
        let install = async {
            let release = Self::install(cluster, name, values).await?;
            release.wait_until_scheduled(&cluster.spare.name).await?;
            Ok(release)
        };
        cluster.avoiding(&cluster.doomed.name, install).await
    }

    pub async fn upgrade(&self, cluster: &Cluster, values: &Value) -> Result<()> {
        helm(&["upgrade"], cluster, &self.name, values).await
    }

    /// Its pods on every node.
    pub async fn pods(&self) -> Result<Vec<Pod>> {
        let ours =
            ListParams::default().labels(&format!("app.kubernetes.io/instance={}", self.name));
        Ok(self.pods.list(&ours).await?.items)
    }

    /// Waits until just so many of its pods are Ready.
    pub async fn wait_until_ready(&self, count: usize) -> Result<()> {
        wait::until(
            &format!("{count} ready pods of {}", self.name),
            async || {
                Ok(self
                    .pods()
                    .await?
                    .iter()
                    .filter(|pod| is_ready(pod))
                    .count()
                    == count)
            },
        )
        .await
    }

    /// Waits until its handler on `node` watches for events.
    pub async fn wait_until_started(&self, node: &str) -> Result<()> {
        self.wait_for_log(node, product::STARTED).await
    }

    /// Waits until its handler on `node` has logged `text`.
    pub async fn wait_for_log(&self, node: &str, text: &str) -> Result<()> {
        let what = format!("{} on {node} to log {text:?}", self.name);
        // There is no log until the container runs.
        wait::until(&what, async || {
            Ok(self.log(node).await.is_ok_and(|log| log.contains(text)))
        })
        .await
    }

    /// Waits until it has a pod on `node`, which may not run yet.
    async fn wait_until_scheduled(&self, node: &str) -> Result<()> {
        let what = format!("{} to have a pod on {node}", self.name);
        wait::until(&what, async || Ok(self.pod_on(node).await?.is_some())).await
    }

    /// Waits until it has no pod on `node`.
    pub async fn wait_until_gone(&self, node: &str) -> Result<()> {
        let what = format!("{} to leave {node}", self.name);
        wait::until(&what, async || Ok(self.pod_on(node).await?.is_none())).await
    }

    /// Prints the log of its handler on `node`, if it has one there.
    pub async fn print_log(&self, node: &str) {
        if let Ok(log) = self.log(node).await {
            eprintln!("--- log of {} on {node} ---\n{log}", self.name);
        }
    }

    async fn log(&self, node: &str) -> Result<String> {
        let pod = self.pod_on(node).await?.context("no pod")?;
        Ok(self
            .pods
            .logs(&pod.name_any(), &LogParams::default())
            .await?)
    }

    pub async fn pod_on(&self, node: &str) -> Result<Option<Pod>> {
        let is_there =
            |pod: &Pod| pod.spec.as_ref().and_then(|it| it.node_name.as_deref()) == Some(node);
        Ok(self.pods().await?.into_iter().rfind(is_there))
    }
}
