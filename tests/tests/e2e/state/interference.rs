//! Someone else changes the node, or puts a pod on it, while an event stands.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::api::DeleteParams;
use kube::{Api, ResourceExt};
use nth_tests::aws::LifecycleAction;
use nth_tests::cluster::Role;
use nth_tests::fixtures::PodSpec;
use nth_tests::kubelet::NodeSpec;
use nth_tests::process::Process;
use nth_tests::{admission, wait};
use serde_json::json;

use super::{
    POD, RESTARTABLE, before_completion, maintenance, place, restart, wait_for_warning,
    wait_until_uncordoned,
};
use crate::agent::marks::refuse_unless;
use crate::queue::scene::{QueueScene, Setup};
use crate::scene::{ALL_MARKS, EXCLUDE_LABEL, SPOT_TAINT, Scene, lingering};

const PUT_BACK: &[&str] = &["put them back"];

/// As `kubectl uncordon` does.
async fn uncordon(scene: &Scene) -> Result<()> {
    let change = json!({"spec": {"unschedulable": null}});
    scene.patch_node(change).await
}

async fn wait_for_cordon_before_completion(
    scene: &QueueScene,
    action: &LifecycleAction,
) -> Result<()> {
    before_completion(scene, action, "a new cordon", async || {
        Ok(scene.marks().await?.cordoned)
    })
    .await
}

/// The pool has no other node, so each evicted replica comes back for as long as this one is open.
async fn uncordon_during_a_drain(scene: QueueScene) -> Result<()> {
    let template = PodSpec::new(POD).in_pool(&scene.name);
    let template = template.stops_in(Duration::from_secs(4));
    scene.namespace.deployment(template, 3).await?;
    scene.namespace.wait_until_running(POD, 3).await?;
    scene.namespace.budget(POD, 3).await?;
    let processor = scene.processor(&[]).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    wait::until("a refused eviction", async || {
        Ok(scene.requests()?.iter().any(|request| request.code == 429))
    })
    .await?;

    uncordon(&scene).await?;
    scene.release(POD).await?;

    scene.wait_until_completed(&action).await?;
    let left = scene.namespace.pods_on(&scene.name).await?;
    let left: Vec<_> = left.iter().map(ResourceExt::name_any).collect();
    assert!(
        left.is_empty(),
        "the hook was completed with {left:?} there"
    );
    assert!(scene.marks().await?.cordoned);
    wait_for_warning(&processor, PUT_BACK).await
}

#[tokio::test]
async fn an_uncordon_during_a_drain_is_undone_on_a_watched_node() -> Result<()> {
    uncordon_during_a_drain(QueueScene::with("state-uncordon", Setup::full()).await?).await
}

#[tokio::test]
async fn an_uncordon_during_a_drain_is_undone_without_the_watch_permission() -> Result<()> {
    uncordon_during_a_drain(QueueScene::new("state-uncordon-polled").await?).await
}

#[tokio::test]
async fn every_mark_is_put_back_while_a_budget_blocks_the_agent() -> Result<()> {
    let scene = Scene::new("state-stripped").await?;
    scene.run_guarded(POD).await?;
    let agent = scene.agent(ALL_MARKS).await?;
    scene.imds.set_maintenance(&[maintenance()]);
    scene.wait_until_refused(POD).await?;
    let marked = scene.marks().await?;

    scene
        .patch_node(json!({
            "metadata": {"labels": {EXCLUDE_LABEL: null}},
            "spec": {"unschedulable": null, "taints": null},
        }))
        .await?;

    scene
        .wait_for_marks("every mark to be back", |marks| {
            marks.cordoned
                && marks.taints == marked.taints
                && marks.labels.contains_key(EXCLUDE_LABEL)
        })
        .await?;
    wait_for_warning(&agent, PUT_BACK).await
}

async fn uncordon_after_a_maintenance_drain(scene: Scene) -> Result<()> {
    scene.run(PodSpec::new(POD)).await?;
    let agent = scene.agent(&[]).await?;
    scene.imds.set_maintenance(&[maintenance()]);
    scene.wait_until_done().await?;

    uncordon(&scene).await?;

    scene.wait_until_cordoned().await?;
    wait_for_warning(&agent, PUT_BACK).await?;
    // The new cordon is ours too, so it goes with the event.
    scene.imds.set_maintenance(&[]);
    wait_until_uncordoned(&scene).await
}

#[tokio::test]
async fn an_uncordon_after_a_maintenance_drain_is_undone_on_a_watched_node() -> Result<()> {
    let scene = Scene::with_role("state-drained", Role::watching()).await?;
    uncordon_after_a_maintenance_drain(scene).await
}

#[tokio::test]
async fn an_uncordon_after_a_maintenance_drain_is_undone_without_the_watch_permission() -> Result<()>
{
    uncordon_after_a_maintenance_drain(Scene::new("state-drained-polled").await?).await
}

/// Drains the node for a terminate hook, and returns about 3 s into the hook's delay of 10 s.
async fn enter_the_hooks_delay(scene: &QueueScene) -> Result<(Process, LifecycleAction)> {
    scene.run(PodSpec::new(POD)).await?;
    let env = [("COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS", "10")];
    let processor = scene.processor(&env).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_gone(POD).await?;
    scene.hook_stays(&action).await?;
    Ok((processor, action))
}

#[tokio::test]
async fn an_uncordon_during_the_hooks_delay_is_undone() -> Result<()> {
    let scene = QueueScene::new("state-delay-uncordon").await?;
    let (processor, action) = enter_the_hooks_delay(&scene).await?;

    uncordon(&scene).await?;

    wait_for_cordon_before_completion(&scene, &action).await?;
    wait_for_warning(&processor, PUT_BACK).await?;
    scene.wait_until_completed(&action).await.map(drop)
}

#[tokio::test]
async fn a_pod_that_lands_during_the_hooks_delay_leaves_before_the_hook_is_completed() -> Result<()>
{
    let scene = QueueScene::new("state-delay-pod").await?;
    let (_processor, action) = enter_the_hooks_delay(&scene).await?;

    place(&scene, lingering("late")).await?;

    before_completion(&scene, &action, "the late pod's eviction", async || {
        Ok(scene.grace_given("late").is_some())
    })
    .await?;
    scene.hook_stays(&action).await?;
    scene.let_stop("late").await?;
    scene.wait_until_completed(&action).await?;
    assert!(scene.namespace.pods_on(&scene.name).await?.is_empty());
    Ok(())
}

/// Deletes the Node, and a second later registers it for the same instance. Its pods run on.
async fn register_again(scene: &Scene) -> Result<()> {
    Api::<Node>::all(scene.client.clone())
        .delete(&scene.name, &DeleteParams::default())
        .await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let node = NodeSpec {
        instance_id: scene.instance_id.clone(),
        ..NodeSpec::new(&scene.name, &scene.name)
    };
    scene.kubelet.register(&node).await.map(drop)
}

/// Returns once the new Node is cordoned. A budget still blocks the drain.
async fn register_again_during_a_drain(scene: &QueueScene) -> Result<(Process, LifecycleAction)> {
    scene.run_guarded(POD).await?;
    let processor = scene.processor(RESTARTABLE).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_refused(POD).await?;

    register_again(scene).await?;

    wait_for_cordon_before_completion(scene, &action).await?;
    scene.hook_stays(&action).await?;
    Ok((processor, action))
}

async fn finish_drain(scene: &QueueScene, action: &LifecycleAction) -> Result<()> {
    scene.release(POD).await?;
    scene.wait_until_completed(action).await?;
    assert!(scene.namespace.pods_on(&scene.name).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_drain_goes_on_when_its_node_is_registered_again() -> Result<()> {
    let scene = QueueScene::with("state-registered", Setup::full()).await?;
    let (_processor, action) = register_again_during_a_drain(&scene).await?;
    finish_drain(&scene, &action).await
}

/// The message is deleted and the old record went with its Node, so the new Node needs one.
#[tokio::test]
async fn a_node_that_is_registered_again_gets_the_record_of_its_fifo_event() -> Result<()> {
    let scene = QueueScene::with("state-registered-fifo", Setup::default().fifo()).await?;
    let (processor, action) = register_again_during_a_drain(&scene).await?;
    scene.wait_until_queue_is_empty().await?;

    let _processor = restart(&scene, processor, RESTARTABLE).await?;

    finish_drain(&scene, &action).await
}

#[tokio::test]
async fn the_agents_drain_goes_on_when_its_node_is_registered_again() -> Result<()> {
    let scene = Scene::new("state-registered-agent").await?;
    scene.run_guarded(POD).await?;
    let _agent = scene.agent(&[]).await?;
    scene.imds.set_maintenance(&[maintenance()]);
    scene.wait_until_refused(POD).await?;

    register_again(&scene).await?;

    scene.wait_until_cordoned().await?;
    scene.release(POD).await?;
    scene.wait_until_gone(POD).await
}

#[tokio::test]
async fn a_refused_taint_is_tried_again_while_the_drain_runs() -> Result<()> {
    let scene = Scene::new("state-taint-refused").await?;
    scene.run_guarded(POD).await?;
    let sample = json!({"spec": {"taints": [{"key": "sample", "effect": "NoSchedule"}]}});
    refuse_unless(&scene, "!has(object.spec.taints)", sample).await?;
    let mut agent = scene.agent(ALL_MARKS).await?;
    scene.imds.raise_spot();
    agent.wait_for_log("house rules forbid this").await?;
    scene.wait_until_refused(POD).await?;
    assert!(scene.marks().await?.taints.is_empty());

    admission::lift(&scene.client, &scene.name).await?;

    scene
        .wait_for_marks("the taint", |marks| marks.taints.contains_key(SPOT_TAINT))
        .await?;
    assert_eq!(scene.grace_given(POD), None);
    Ok(())
}
