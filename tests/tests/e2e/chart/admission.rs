//! The admission policy that comes with `replace-first`, on a real API server.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use nth_tests::cluster::{ControlPlane, Options};
use nth_tests::fixtures::{self, Namespace, PodSpec};
use nth_tests::imds::Imds;
use nth_tests::kubelet::{Kubelet, NodeSpec, Timing};
use nth_tests::{product, wait};
use serde_json::{Value, json};

use super::helm::helm;
use super::install::{add_node, environment};
use crate::scene::start;

const HASH: &str = "pod-template-hash";
const MARK: &str = "aws-node-termination-handler/released";

/// A cluster of its own, because another test's processor would give back the pod released here.
#[tokio::test]
async fn the_account_can_replace_pods_first_and_change_nothing_else() -> Result<()> {
    let options = Options {
        controllers: true,
        audit: true,
        ..Options::default()
    };
    let plane = ControlPlane::start(options).await?;
    let kubelet = Kubelet::start(plane.client()?, Timing::default());
    let node = add_node(&plane, &kubelet, "old").await?;
    let imds = Imds::start(&node.instance_id).await?;
    let system = Namespace::create(plane.client()?, "system").await?;
    let values = json!({
        "fullnameOverride": "nth",
        "drainStrategy": "replace-first",
        "instanceMetadataURL": imds.url(),
    });
    let args = ["install", "--namespace", system.name(), "nth"];
    helm(&args, &values, Some(plane.admin_kubeconfig())).await?;
    let account = plane.existing_account(system.name(), "nth").await?;

    let shop = Namespace::create(plane.client()?, "shop").await?;
    let slow = |name| {
        PodSpec::new(name)
            .annotation("team", "a")
            .starts_in(Duration::from_secs(1))
    };
    shop.deployment(slow("web"), 1).await?;
    shop.deployment(slow("sample"), 1).await?;
    let web = shop.wait_until_running("web", 1).await?.remove(0);
    let sample = shop.wait_until_running("sample", 1).await?.remove(0);

    let kubeconfig = Kubeconfig::read_from(&account.kubeconfig)?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    let as_account = Api::namespaced(Client::try_from(config)?, shop.name());
    only_release_and_return_pass(&as_account, &sample).await?;
    let label = json!({"metadata": {"labels": {"by": "someone-else"}}});
    fixtures::patch(&shop.api::<Pod>(), &web.name_any(), label).await?;
    let earlier = plane.requests(&account)?.len();

    let agent = wait::until_some("the agent's pod", async || {
        Ok(system.pods_on(&node.name).await?.pop())
    })
    .await?;
    kubelet.register(&NodeSpec::new("new", "new")).await?;
    let mut command = product::command(&product::binary("nth-agent")?)?;
    command
        .envs(environment(&agent)?)
        .env("KUBECONFIG", &account.kubeconfig);
    let _agent = start(command).await?;
    wait::until("the agent to give the sample back", async || {
        let pod = shop.api::<Pod>().get_opt(&sample.name_any()).await?;
        Ok(pod.is_none_or(|pod| pod.labels().contains_key(HASH)))
    })
    .await?;
    imds.raise_spot();

    let webs = ListParams::default().labels("app=web");
    wait::until("the pod to be replaced", async || {
        let pods = shop.api::<Pod>().list(&webs).await?.items;
        assert!(pods.iter().any(is_serving), "nothing serves: {pods:#?}");
        Ok(pods.iter().all(|pod| pod.uid() != web.uid()))
    })
    .await?;
    let requests = plane.requests(&account)?.split_off(earlier);
    let writes: Vec<_> = requests
        .iter()
        .filter(|request| {
            request.is_write() && request.name == web.name_any() && request.code < 300
        })
        .map(|request| request.verb.as_str())
        .collect();
    assert_eq!(writes, ["patch", "create"]);
    let refused: Vec<_> = requests
        .iter()
        .filter(|request| request.code == 403 && !request.uri.contains("dryRun"))
        .collect();
    assert!(refused.is_empty(), "{refused:#?}");
    Ok(())
}

fn is_serving(pod: &Pod) -> bool {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

async fn only_release_and_return_pass(pods: &Api<Pod>, pod: &Pod) -> Result<()> {
    let name = pod.name_any();
    let hash = pod.labels().get(HASH).context("the pod has no hash")?;
    let record = |hash: &str| {
        let (owner, at) = (&pod.owner_references()[0].name, jiff::Timestamp::now());
        json!({"version": 1, "hash": hash, "replicaSet": owner, "deployment": "sample", "at": at})
            .to_string()
    };
    let release = json!({"metadata": {
        "labels": {HASH: null, MARK: "true"},
        "annotations": {MARK: record(hash)},
    }});
    let give_back = json!({"metadata": {
        "labels": {HASH: hash, MARK: null},
        "annotations": {MARK: null},
    }});
    let with = |patch: &Value, path: &[&str], value: Value| {
        let mut patch = patch.clone();
        *path.iter().fold(&mut patch, |part, key| &mut part[*key]) = value;
        patch
    };
    let is_refused = async |patch: &Value| {
        let trial = PatchParams::default().dry_run();
        let answer = pods.patch(&name, &trial, &Patch::Merge(patch)).await;
        answer.is_err_and(|error| error.to_string().contains("denied request: nth may"))
    };

    let nothing = json!({});
    let owner = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": "a"}]);
    let others = [
        (
            &["spec", "containers"][..],
            json!([{"name": "main", "image": "other"}]),
        ),
        (&["spec", "activeDeadlineSeconds"], json!(1)),
        (&["metadata", "labels", "app"], json!("other")),
        (&["metadata", "labels", "app"], Value::Null),
        (&["metadata", "labels", "new"], json!("a")),
        (&["metadata", "labels", HASH], json!("other")),
        (&["metadata", "labels", MARK], json!("other")),
        (&["metadata", "annotations", "team"], json!("b")),
        (&["metadata", "annotations", "team"], Value::Null),
        (&["metadata", "annotations", "new"], json!("a")),
        (&["metadata", "annotations", MARK], json!(record("other"))),
        (&["metadata", "ownerReferences"], owner),
        (&["metadata", "finalizers"], json!(["example.com/hold"])),
    ];
    let unmarked = with(&nothing, &["metadata", "labels", HASH], Value::Null);
    wait::until("the policy to be in force", async || {
        Ok(is_refused(&unmarked).await)
    })
    .await?;
    let two_hashes = json!(record(hash) + &record("other"));
    assert!(
        is_refused(&with(
            &release,
            &["metadata", "annotations", MARK],
            two_hashes
        ))
        .await
    );

    for allowed in [&release, &give_back] {
        for (path, value) in &others {
            for base in [&nothing, allowed] {
                let patch = with(base, path, value.clone());
                assert!(is_refused(&patch).await, "{patch} was not refused");
            }
        }
        // The pod stays released, for the agent to give back.
        let params = PatchParams {
            dry_run: allowed == &give_back,
            ..PatchParams::default()
        };
        pods.patch(&name, &params, &Patch::Merge(allowed)).await?;
    }
    let later = with(
        &release,
        &["metadata", "annotations", MARK],
        json!(record(hash)),
    );
    pods.patch(&name, &PatchParams::default(), &Patch::Merge(later))
        .await?;
    Ok(())
}
