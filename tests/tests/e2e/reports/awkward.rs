//! A report neither hides an outage nor makes one up.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use nth_tests::cluster::Role;
use nth_tests::imds::{Imds, Maintenance};
use nth_tests::kubelet::NodeSpec;
use nth_tests::{fixtures, process::Process, product};
use serde_json::json;

use super::{JSON_LOGS, first_logged, keep, keeper, kept_when, workload};
use crate::scene::{QUIET, STATE, Scene, start};
use crate::strategies::app::{App, one_per_node, template};

/// Runs `web` on the scene's node and on a second one.
async fn two_nodes(scene: &Scene) -> Result<(Imds, Process)> {
    let second = second_node(scene).await?;
    App::deployment_of(scene, one_per_node(scene, "web"), 2).await?;
    Ok(second)
}

/// Adds a node with an agent of its own, which leaves the pods where they are.
async fn second_node(scene: &Scene) -> Result<(Imds, Process)> {
    let second = NodeSpec::new(&format!("{}-second", scene.name), &scene.name);
    scene.kubelet.register(&second).await?;
    let imds = Imds::start(&second.instance_id).await?;
    let mut command = product::agent(&second.name, &scene.account.kubeconfig, &imds.url())?;
    command.env("CORDON_ONLY", "true");
    Ok((imds, start(command).await?))
}

async fn wait_for_outage(scene: &Scene) -> Result<()> {
    let kept = kept_when(scene, |kept| kept["reports"][0]["outcome"] == "outage");
    kept.await.map(drop)
}

#[tokio::test]
async fn two_agents_that_lose_a_replica_each_report_the_outage() -> Result<()> {
    let scene = Scene::with_role("report-both", Role::watching()).await?;
    let (imds, _other) = two_nodes(&scene).await?;
    scene.namespace.budget("web", 2).await?;
    let agent = scene.agent(&[JSON_LOGS]).await?;

    let deadline = Timestamp::now() + Duration::from_secs(20);
    imds.set_spot("terminate", deadline);
    scene.imds.set_spot("terminate", deadline);
    let report = first_logged(&agent).await?;
    assert_eq!(workload(&report, "web")["stillDown"], true, "{report:#}");
    Ok(())
}

#[tokio::test]
async fn a_replica_that_only_looks_ready_on_a_dead_node_hides_no_outage() -> Result<()> {
    let scene = Scene::with_role("report-dead", Role::watching()).await?;
    let (imds, mut other) = two_nodes(&scene).await?;
    imds.set_spot("terminate", Timestamp::now());
    other.wait_for_log("successfully cordoned").await?;
    scene.add_spare_node().await?;
    scene.kubelet.hold_starts();

    let agent = scene.agent(&[JSON_LOGS]).await?;
    scene
        .imds
        .set_spot("terminate", Timestamp::now() + Duration::from_secs(40));
    scene.wait_until_done().await?;
    tokio::time::sleep(QUIET).await;
    scene.kubelet.resume_starts();
    let report = first_logged(&agent).await?;
    assert_eq!(report["outcome"], "outage", "{report:#}");
    Ok(())
}

#[tokio::test]
async fn a_dead_replica_that_turned_ready_after_the_notice_hides_no_outage() -> Result<()> {
    let scene = Scene::with_role("report-young", keeper(Role::watching())).await?;
    let web = App::deployment_of(&scene, one_per_node(&scene, "web"), 1).await?;
    let env = [&keep(&scene.name)[..], &[("MAINTENANCE_LEAD_TIME", "1h")]].concat();
    let mut agent = scene.agent(&env).await?;
    let reboot = |window| {
        [Maintenance::new(
            "instance-event-1",
            "system-reboot",
            window,
        )]
    };
    let tomorrow = Timestamp::now() + Duration::from_hours(24);
    scene.imds.set_maintenance(&reboot(tomorrow));
    agent.wait_for_log("Interruption event received").await?;

    let (imds, mut other) = second_node(&scene).await?;
    web.patch(json!({"spec": {"replicas": 2}})).await?;
    scene.namespace.wait_until_running("web", 2).await?;
    imds.set_spot("terminate", Timestamp::now());
    other.wait_for_log("successfully cordoned").await?;
    scene.imds.set_maintenance(&reboot(Timestamp::now()));
    wait_for_outage(&scene).await
}

#[tokio::test]
async fn a_replica_whose_node_dies_during_the_recovery_hides_no_outage() -> Result<()> {
    let scene = Scene::with_role("report-later", keeper(Role::watching())).await?;
    let (imds, mut other) = two_nodes(&scene).await?;
    let _agent = scene.agent(&keep(&scene.name)).await?;
    scene.imds.raise_spot();
    scene.wait_until_done().await?;
    tokio::time::sleep(QUIET).await;

    imds.set_spot("hibernate", Timestamp::now());
    other.wait_for_log("successfully cordoned").await?;
    scene.add_spare_node().await?;
    wait_for_outage(&scene).await
}

#[tokio::test]
async fn a_replica_whose_node_is_deleted_hides_no_outage() -> Result<()> {
    let scene = Scene::with_role("report-deleted", keeper(Role::watching())).await?;
    two_nodes(&scene).await?;
    let nodes = Api::<Node>::all(scene.client.clone());
    (nodes.delete("report-deleted-second", &Default::default())).await?;
    let _agent = scene.agent(&keep(&scene.name)).await?;
    scene.imds.raise_spot();
    wait_for_outage(&scene).await
}

#[tokio::test]
async fn a_replica_whose_node_has_returned_makes_up_no_outage() -> Result<()> {
    let scene = Scene::with_role("report-back", Role::watching()).await?;
    let (imds, mut other) = two_nodes(&scene).await?;
    scene.namespace.budget("web", 2).await?;
    imds.set_spot("stop", Timestamp::now());
    other.wait_for_log("successfully cordoned").await?;
    let mut agent = scene.agent(&[JSON_LOGS]).await?;
    scene.imds.raise_spot();
    agent.wait_for_log("Pod cannot leave yet").await?;
    tokio::time::sleep(QUIET).await;

    other.kill()?;
    let back = json!({"metadata": {"annotations": {STATE: null}}, "spec": {"unschedulable": null}});
    let nodes = Api::<Node>::all(scene.client.clone());
    fixtures::patch(&nodes, "report-back-second", back).await?;
    scene.add_spare_node().await?;
    scene.release("web").await?;
    let report = first_logged(&agent).await?;
    let head = json!([report["outcome"], report["complete"]]);
    assert_eq!(head, json!(["drained", true]), "{report:#}");
    Ok(())
}

#[tokio::test]
async fn scaling_to_nothing_ends_an_outage_and_does_not_erase_it() -> Result<()> {
    let scene = Scene::with_role("report-scaled", Role::strategies()).await?;
    let web = App::deployment(&scene, "web", 1).await?;
    let agent = scene.agent(&[JSON_LOGS]).await?;
    scene.imds.raise_spot();
    scene.wait_until_done().await?;
    tokio::time::sleep(QUIET).await;
    web.patch(json!({"spec": {"replicas": 0}})).await?;

    let report = first_logged(&agent).await?;
    assert_eq!(report["outcome"], "outage", "{report:#}");
    let down = workload(&report, "web")["downSeconds"].as_f64();
    assert!(down >= Some(2.0), "{report:#}");
    Ok(())
}

#[tokio::test]
async fn a_clean_replacement_is_never_shown_as_an_outage_on_the_way() -> Result<()> {
    let scene = Scene::with_role("report-clean", Role::strategies()).await?;
    for name in ["one", "two", "three"] {
        let pod =
            template(&scene, name).starts_between(Duration::from_secs(2), Duration::from_secs(3));
        App::deployment_of(&scene, pod, 1).await?;
    }
    scene.add_spare_node().await?;
    let env = [("DRAIN_STRATEGY", "replace-first")];
    let (code, text) = scene
        .command(&["drill", &scene.name, "--yes"], &env)
        .await?;
    assert!(code == Some(0) && !text.contains("no ready pod"), "{text}");
    Ok(())
}
