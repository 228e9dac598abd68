//! The API server refuses the handler for a while, or refuses a ReplicaSet what a release needs.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use nth_tests::cluster::{ControlPlane, Options, Role};
use nth_tests::downtime::Downtime;
use nth_tests::fixtures::{Namespace, PodSpec, create};
use nth_tests::imds::Imds;
use nth_tests::kubelet::{Kubelet, NodeSpec, Step, Timing};
use nth_tests::{product, wait};
use serde_json::json;
use tokio::time::sleep;

use super::app::App;
use super::notice::Notice;
use super::{REPLACE_FIRST, agent_scene};
use crate::scene;

/// Puts the agent under `role` just before its releases are due, until `period` after its first 403.
async fn single_replicas_wait_out(name: &str, role: Role, period: Duration) -> Result<()> {
    let scene = agent_scene(name).await?;
    let names = ["one", "two", "three", "four"];
    let apps = names.map(|name| App::deployment(&scene, name, 1));
    let apps = futures::future::try_join_all(apps).await?;
    scene.add_spare_node().await?;
    let env = [REPLACE_FIRST, &[("DRAIN_DELAY", "5s")]].concat();
    let _agent = scene.agent(&env).await?;

    scene.imds.raise_spot();
    scene.wait_until_cordoned().await?;
    scene.plane.set_role(name, role).await?;
    wait::until("a refusal that concerns a release", async || {
        let mut requests = scene.requests()?.into_iter();
        Ok(requests.any(|request| request.code == 403 && request.resource != "nodes"))
    })
    .await?;
    sleep(period).await;
    scene.plane.set_role(name, Role::strategies()).await?;

    for app in &apps {
        app.assert_replaced_first().await?;
    }
    Ok(())
}

/// A server that is starting refuses everything until it has read the roles.
#[tokio::test]
async fn a_server_that_refuses_everything_changes_no_strategy() -> Result<()> {
    single_replicas_wait_out("refused-all", Role::default(), Duration::from_secs(12)).await
}

#[tokio::test]
async fn a_permission_that_is_missing_for_a_moment_changes_no_strategy() -> Result<()> {
    single_replicas_wait_out("refused-briefly", Role::watching(), Duration::from_secs(1)).await
}

/// A cluster of its own. The releases are being retried as the server comes back.
#[tokio::test]
async fn a_restart_of_the_api_server_changes_no_strategy() -> Result<()> {
    let options = Options {
        controllers: true,
        default_rate: true,
        ..Options::default()
    };
    let mut plane = ControlPlane::start(options).await?;
    let kubelet = Kubelet::start(plane.client()?, Timing::default());
    let doomed = NodeSpec::new("doomed", "restart");
    kubelet.register(&doomed).await?;
    let namespace = Namespace::create(plane.client()?, "restart").await?;
    let names: Vec<_> = (0..12).map(|number| format!("app-{number}")).collect();
    for name in &names {
        let pod = PodSpec::new(name).starts_in(Duration::from_secs(2));
        namespace.deployment(pod, 1).await?;
    }
    let count = |step| {
        let timeline = kubelet.timeline().into_iter();
        timeline.filter(|event| event.step == step).count()
    };
    wait::until("the pods to be Ready", async || {
        Ok(count(Step::Ready) >= names.len())
    })
    .await?;
    kubelet.register(&NodeSpec::new("spare", "restart")).await?;
    let account = plane.account("restart", Role::strategies()).await?;
    let imds = Imds::start(&doomed.instance_id).await?;
    let mut command = product::agent(&doomed.name, &account.kubeconfig, &imds.url())?;
    command
        .envs(REPLACE_FIRST.iter().copied())
        .env("DRAIN_DELAY", "3s");
    let mut agent = scene::start(command).await?;

    imds.raise_spot();
    agent.wait_for_log("DRAIN_DELAY has not passed").await?;
    plane.restart_api_server().await?;

    wait::until("the old pods to go", async || {
        Ok(count(Step::Gone) >= names.len())
    })
    .await?;
    for name in &names {
        let fewest = Downtime::fewest_serving(name, 1, &kubelet.timeline());
        assert_eq!(fewest, 1, "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn pods_are_given_back_and_paced_when_a_quota_forbids_one_more() -> Result<()> {
    let scene = agent_scene("refused-quota").await?;
    let app = App::deployment(&scene, "web", 2).await?;
    let quotas = scene.namespace.api::<ResourceQuota>();
    let quota = json!({"metadata": {"name": "full"}, "spec": {"hard": {"pods": "2"}}});
    create(&quotas, quota).await?;
    wait::until("the quota to count the pods", async || {
        Ok(json!(quotas.get("full").await?)["status"]["used"]["pods"] == "2")
    })
    .await?;
    scene.add_spare_node().await?;
    let _agent = scene.agent(REPLACE_FIRST).await?;

    let notice = Notice::raise(&scene.imds, 120)?;

    app.wait_until_stopped().await?;
    let spare = notice.waiting_ends - app.stops()[0].0;
    assert!(spare > Duration::from_secs(60), "it waited for half-time");
    assert_given_back_and_paced(&app).await
}

#[tokio::test]
async fn pods_are_given_back_and_paced_when_a_policy_forbids_bare_pods() -> Result<()> {
    let scene = agent_scene("refused-bare").await?;
    let app = App::deployment(&scene, "web", 2).await?;
    let owned = "has(object.metadata.ownerReferences) && size(object.metadata.ownerReferences) > 0";
    nth_tests::admission::require(&scene.client, &scene.name, "UPDATE", "pods", owned).await?;
    let (pods, name) = (scene.namespace.api::<Pod>(), app.originals[0].name_any());
    let orphan = Patch::Merge(json!({"metadata": {"ownerReferences": null}}));
    wait::until("the policy to be in force", async || {
        let dry_run = PatchParams::default().dry_run();
        Ok(pods.patch(&name, &dry_run, &orphan).await.is_err())
    })
    .await?;
    scene.add_spare_node().await?;
    let _agent = scene.agent(REPLACE_FIRST).await?;

    Notice::raise(&scene.imds, 55)?;

    assert_given_back_and_paced(&app).await
}

async fn assert_given_back_and_paced(app: &App<'_>) -> Result<()> {
    app.wait_until_moved().await?;
    assert_eq!(app.fewest_ready(), app.replicas - 1);
    app.assert_replacements_kept();
    app.assert_left_by(&["patch", "patch", "evict"]).await
}
