//! What `rbac.notifyPods` and `keepReports` let the chart's account do.

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use nth_tests::cluster::{ControlPlane, Options};
use nth_tests::fixtures::{self, Namespace, PodSpec};
use nth_tests::wait;
use serde_json::{Value, json};

use super::helm::helm;
use crate::scene::ours;

#[tokio::test]
async fn the_account_writes_two_keys_on_pods_that_ask_and_config_maps_in_one_namespace()
-> Result<()> {
    let plane = ControlPlane::start(Options::default()).await?;
    let system = Namespace::create(plane.client()?, "system").await?;
    let values =
        json!({"fullnameOverride": "nth", "rbac": {"notifyPods": true}, "keepReports": true});
    let args = ["install", "--namespace", system.name(), "nth"];
    helm(&args, &values, Some(plane.admin_kubeconfig())).await?;
    let account = plane.existing_account(system.name(), "nth").await?;
    let kubeconfig = Kubeconfig::read_from(&account.kubeconfig)?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    let client = Client::try_from(config)?;

    let asks = PodSpec::new("asks").annotation(&ours("notify"), "true");
    system.pod(asks.label("pod-template-hash", "a")).await?;
    system.pod(PodSpec::new("other")).await?;
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "a"}]);
    let owned = json!({"metadata": {"ownerReferences": owner}});
    fixtures::patch(&system.api::<Pod>(), "asks", owned).await?;
    let pods = Api::<Pod>::namespaced(client.clone(), system.name());
    let patch = async |name, metadata: &Value| {
        fixtures::patch(&pods, name, json!({"metadata": metadata})).await
    };
    let notice = json!({"annotations": {ours("deadline"): "soon", ours("reason"): "SPOT_ITN"}});
    let release = json!({
        "labels": {"pod-template-hash": null, ours("released"): "true"},
        "annotations": {ours("released"): r#"{"hash":"a"}"#},
    });
    // A dry run until the policy is in force.
    let trial = kube::api::PatchParams::default().dry_run();
    for (name, metadata) in [
        ("other", notice.clone()),
        ("other", json!({"annotations": {ours("notify"): "true"}})),
        ("asks", json!({"annotations": {ours("skip-drain"): "true"}})),
        ("asks", json!({"annotations": {ours("notify"): null}})),
        ("asks", json!({"annotations": {ours("released"): "{}"}})),
        ("asks", json!({"labels": {"pod-template-hash": "b"}})),
        ("asks", release),
    ] {
        let change = kube::api::Patch::Merge(json!({"metadata": metadata}));
        wait::until(&format!("{metadata} to be refused on {name}"), async || {
            let answer = pods.patch(name, &trial, &change).await;
            Ok(answer.is_err_and(|error| error.to_string().contains("nth may")))
        })
        .await?;
    }
    patch("asks", &notice).await?;
    patch(
        "asks",
        &json!({"annotations": {ours("deadline"): null, ours("reason"): null}}),
    )
    .await?;

    let create = async |namespace| {
        let config_maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
        fixtures::create(&config_maps, json!({"metadata": {"name": "a"}})).await
    };
    create("nth-reports").await?;
    assert!(create("system").await.is_err() && create("kube-system").await.is_err());
    Ok(())
}
