//! The chart on a real API server, and the binaries as its pods would run them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Namespace as KubeNamespace, Node, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use nth_tests::aws::{self, Aws, Instance, QueueOptions};
use nth_tests::cluster::{ControlPlane, Options};
use nth_tests::fixtures::{self, Namespace, PodSpec};
use nth_tests::imds::Imds;
use nth_tests::kubelet::{Kubelet, NodeSpec, Timing};
use nth_tests::process::Process;
use nth_tests::{ports, product, wait};
use serde_json::{Value, json};

use super::helm::helm;
use crate::scene::start;

const RESTRICTED: &str = "restricted";

/// A cluster of its own, because a DaemonSet would put pods on the nodes of other tests.
#[tokio::test]
async fn both_modes_install_under_restricted_pod_security_and_drain() -> Result<()> {
    let plane = ControlPlane::start(Options {
        controllers: true,
        audit: true,
        ..Options::default()
    })
    .await?;
    let client = plane.client()?;
    let kubelet = Kubelet::start(client.clone(), Timing::default());
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let namespace = json!({"metadata": {"name": RESTRICTED, "labels": labels}});
    fixtures::create::<KubeNamespace>(&Api::all(client.clone()), namespace).await?;

    let node = add_node(&plane, &kubelet, "agent").await?;
    let imds = Imds::start(&node.instance_id).await?;
    let values = json!({"useHostNetwork": false, "enableProbesServer": true, "instanceMetadataURL": imds.url()});
    install_and_drain(&plane, &node, "nth-agent", values, || {
        imds.raise_spot();
    })
    .await?;

    let node = add_node(&plane, &kubelet, "queue").await?;
    let aws = Aws::with_queue(QueueOptions::default()).await?;
    aws.add_instance(Instance::new(&node.instance_id, &node.hostname));
    let values = json!({
        "enableSqsTerminationDraining": true,
        "queueURL": aws.queue_url(),
        "awsEndpoint": aws.url(),
        "awsRegion": aws::REGION,
        "leaderElect": true,
        // Both replicas share the only node, so the default budget would keep the second.
        "podDisruptionBudget": {"maxUnavailable": 2},
    });
    let _processor = install_and_drain(&plane, &node, "nth-queue-processor", values, || {
        aws.scale_in(&node.instance_id);
    })
    .await?;
    wait::until("the hook's completion", async || {
        Ok(!aws.completions().is_empty())
    })
    .await
}

pub async fn add_node(plane: &ControlPlane, kubelet: &Kubelet, name: &str) -> Result<NodeSpec> {
    let node = NodeSpec::new(name, name);
    kubelet.register(&node).await?;
    let labels = json!({"metadata": {"labels": {"kubernetes.io/os": "linux", "release": name}}});
    fixtures::patch(&Api::<Node>::all(plane.client()?), name, labels).await?;
    Ok(node)
}

/// Installs a release named after the node, and drains a pod that a budget guards at first.
async fn install_and_drain(
    plane: &ControlPlane,
    node: &NodeSpec,
    binary: &str,
    mut values: Value,
    interrupt: impl FnOnce(),
) -> Result<Process> {
    let (client, name) = (plane.client()?, node.name.as_str());
    let workload = Namespace::create(client.clone(), name).await?;
    workload.pod(PodSpec::new("web").on(name)).await?;
    workload.wait_until_running("web", 1).await?;
    workload.budget("web", 1).await?;

    let port = ports::free_address()?.port();
    values["probes"] = json!({"httpGet": {"port": port}});
    values["emitKubernetesEvents"] = true.into();
    values["nodeSelector"] = json!({"release": name});
    let args = ["install", "--namespace", RESTRICTED, name];
    let notes = helm(&args, &values, Some(plane.admin_kubeconfig())).await?;
    assert!(!notes.contains("WARNING"), "{notes}");

    // A pod exists only if admission let the controller create it.
    let pods = Api::<Pod>::namespaced(client, RESTRICTED);
    let ours = ListParams::default().labels(&format!("app.kubernetes.io/instance={name}"));
    let pod = wait::until_some("a scheduled pod of the release", async || {
        let scheduled = |pod: &Pod| {
            pod.spec
                .as_ref()
                .is_some_and(|spec| spec.node_name.is_some())
        };
        Ok(pods.list(&ours).await?.into_iter().find(scheduled))
    })
    .await?;
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    let account = spec.service_account_name.as_deref().unwrap_or_default();
    assert_eq!(account, format!("{name}-aws-node-termination-handler"));
    let account = plane.existing_account(RESTRICTED, account).await?;

    let mut command = product::command(&product::binary(binary)?)?;
    command
        .envs(environment(&pod)?)
        .env("KUBECONFIG", &account.kubeconfig);
    let process = start(command).await?;

    let container = &spec.containers[0];
    for probe in [&container.liveness_probe, &container.readiness_probe] {
        let path = probe
            .clone()
            .and_then(|probe| probe.http_get?.path)
            .context("a probe is missing")?;
        let url = format!("http://127.0.0.1:{port}{path}");
        let http = reqwest::Client::builder().no_proxy().build()?;
        wait::until(&format!("{path} to pass"), async || {
            Ok(http
                .get(&url)
                .send()
                .await
                .is_ok_and(|answer| answer.status().is_success()))
        })
        .await?;
    }

    interrupt();
    let made = async |verb: &str, resource: &str| {
        wait::until(&format!("{verb} {resource}"), async || {
            let requests = plane.requests(&account)?;
            Ok(requests
                .iter()
                .any(|request| request.verb == verb && request.resource == resource))
        })
        .await
    };
    made("watch", "poddisruptionbudgets").await?;
    workload.set_budget("web", 0).await?;
    wait::until("the pod to go", async || {
        Ok(workload.api::<Pod>().get_opt("web").await?.is_none())
    })
    .await?;
    made("create", "events").await?;
    let mut refused = plane.requests(&account)?;
    refused.retain(|request| request.code == 403);
    assert!(refused.is_empty(), "{refused:#?}");
    Ok(process)
}

/// The container's variables, as a kubelet would resolve them.
pub fn environment(pod: &Pod) -> Result<BTreeMap<String, String>> {
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    let mut variables = BTreeMap::new();
    for variable in spec.containers[0].env.clone().unwrap_or_default() {
        let field = variable.value_from.and_then(|source| source.field_ref);
        let value = match field.as_ref().map(|field| field.field_path.as_str()) {
            None => variable.value,
            Some("spec.nodeName") => spec.node_name.clone(),
            Some("metadata.name") => Some(pod.name_any()),
            Some("metadata.namespace") => pod.namespace(),
            Some(other) => bail!("{} reads {other}", variable.name),
        };
        variables.insert(variable.name, value.unwrap_or_default());
    }
    Ok(variables)
}
