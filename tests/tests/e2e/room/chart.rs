//! What the chart lets its account create for `reserveCapacity`, on a real API server.

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace as KubeNamespace;
use kube::api::{DeleteParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use nth_tests::assets::helm::helm;
use nth_tests::cluster::{ControlPlane, Options};
use nth_tests::fixtures::{self, Namespace, PodSpec};
use nth_tests::imds::Imds;
use nth_tests::kubelet::{Kubelet, Timing};
use nth_tests::product;
use serde_json::Value;

use super::*;
use crate::chart::install::{add_node, environment};
use crate::scene::start;

/// A cluster of its own, because a DaemonSet would put pods on the nodes of other tests.
#[tokio::test]
async fn the_account_can_run_placeholders_and_no_other_job() -> Result<()> {
    let options = Options {
        controllers: true,
        ..Options::default()
    };
    let plane = ControlPlane::start(options).await?;
    let kubelet = Kubelet::start(plane.client()?, Timing::default());
    let node = add_node(&plane, &kubelet, "old").await?;
    let imds = Imds::start(&node.instance_id).await?;
    let system = Namespace::create(plane.client()?, "system").await?;
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    fixtures::patch(
        &Api::<KubeNamespace>::all(plane.client()?),
        "system",
        restricted,
    )
    .await?;
    let values = json!({
        "fullnameOverride": "nth",
        "reserveCapacity": true,
        "eventActions": "rebalance=prepare",
        "useHostNetwork": false,
        "image": {"pullSecrets": [{"name": "one"}, {"name": "two"}]},
        "instanceMetadataURL": imds.url(),
    });
    let args = ["install", "--namespace", system.name(), "nth"];
    helm(&args, &values, Some(plane.admin_kubeconfig())).await?;
    let account = plane.existing_account(system.name(), "nth").await?;
    let kubeconfig = Kubeconfig::read_from(&account.kubeconfig)?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    let as_account = Api::<Job>::namespaced(Client::try_from(config)?, system.name());
    let refuses = async |job: Value| {
        let trial = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let answer = as_account
            .create(&trial, &serde_json::from_value(job)?)
            .await;
        anyhow::Ok(answer.is_err_and(|error| error.to_string().contains("nth may")))
    };
    let other = PodSpec::new("other").spec("restartPolicy", json!("Never"));
    let mut other = other.workload(None);
    other["spec"]["selector"].take();
    wait::until("the policy to be in force", async || {
        refuses(other.clone()).await
    })
    .await?;

    let shop = Namespace::create(plane.client()?, "shop").await?;
    shop.deployment(PodSpec::new("web"), 1).await?;
    shop.wait_until_running("web", 1).await?;
    let agent = wait::until_some("the agent's pod", async || {
        Ok(system.pods_on("old").await?.pop())
    })
    .await?;
    let mut command = product::command(&product::binary("nth-agent")?)?;
    command
        .envs(environment(&agent)?)
        .env("KUBECONFIG", &account.kubeconfig);
    let _agent = start(command).await?;
    imds.set_rebalance(jiff::Timestamp::now());
    let ours = ListParams::default().labels(PLACEHOLDER);
    let pod = wait::until_some("a placeholder", async || {
        Ok(system.api::<Pod>().list(&ours).await?.items.pop())
    })
    .await?;
    let spec = json!(pod.spec);
    assert_eq!(spec["priority"], -10);
    assert_eq!(
        spec["imagePullSecrets"],
        json!([{"name": "one"}, {"name": "two"}])
    );
    assert_eq!(
        spec["containers"][0]["image"],
        json!(agent.spec)["containers"][0]["image"]
    );

    let made = system
        .api::<Job>()
        .get(&pod.owner_references()[0].name)
        .await?;
    let mut good =
        json!({"metadata": {"name": "copy", "labels": {PLACEHOLDER: "x"}}, "spec": made.spec});
    good["spec"]["selector"].take();
    good["spec"]["template"]["metadata"] = json!({"labels": {PLACEHOLDER: "x"}});
    assert!(!refuses(good.clone()).await?);
    for (path, key, value) in [
        ("/metadata", "labels", json!({"app": "other"})),
        ("/spec", "parallelism", json!(2)),
        ("/spec", "activeDeadlineSeconds", Value::Null),
        (
            "/spec/template/metadata/labels",
            "k8s-app",
            json!("kube-dns"),
        ),
        ("/spec/template/spec", "serviceAccountName", json!("nth")),
        (
            "/spec/template/spec",
            "automountServiceAccountToken",
            json!(true),
        ),
        ("/spec/template/spec", "hostPID", json!(true)),
        ("/spec/template/spec", "nodeName", json!("old")),
        (
            "/spec/template/spec",
            "priorityClassName",
            json!("system-node-critical"),
        ),
        (
            "/spec/template/spec",
            "volumes",
            json!([{"name": "a", "hostPath": {"path": "/"}}]),
        ),
        (
            "/spec/template/spec",
            "initContainers",
            json!([{"name": "a", "image": "other"}]),
        ),
        (
            "/spec/template/spec/containers/0",
            "image",
            json!("other:1"),
        ),
        (
            "/spec/template/spec/containers/0",
            "image",
            json!("nth:5000/other"),
        ),
        (
            "/spec/template/spec/containers/0",
            "command",
            json!(["/nth-agent"]),
        ),
        ("/spec/template/spec/containers/0", "args", json!([])),
        (
            "/spec/template/spec/containers/0",
            "env",
            json!([{"name": "A", "value": "b"}]),
        ),
        (
            "/spec/template/spec/containers/0/securityContext",
            "runAsNonRoot",
            json!(false),
        ),
    ] {
        let mut job = good.clone();
        job.pointer_mut(path).unwrap()[key] = value;
        assert!(refuses(job).await?, "{path}/{key}");
    }
    fixtures::create(&system.api::<Job>(), other).await?;
    let denied = as_account.delete("other", &DeleteParams::default()).await;
    assert!(denied.unwrap_err().to_string().contains("nth may"));
    as_account
        .delete(&made.name_any(), &DeleteParams::background())
        .await?;
    Ok(())
}
