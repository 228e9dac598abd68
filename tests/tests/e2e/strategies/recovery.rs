//! A crash, a cancellation or a rollout while a pod is released leaves no orphan and no extra
//! replica. The pool has no other node at first, which holds the drain at that point.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::ResourceExt;
use nth_tests::imds::Maintenance;
use nth_tests::kubelet::{NodeSpec, POOL_LABEL};
use nth_tests::process::Process;
use nth_tests::wait;
use serde_json::json;

use super::app::App;
use super::{REPLACE_FIRST, agent_scene, queue_scene};
use crate::scene::Scene;

/// Starts a drain that can be cancelled, and waits until each app has a released pod.
async fn begin_maintenance(scene: &Scene, apps: &[&App<'_>]) -> Result<Process> {
    let agent = scene.agent(REPLACE_FIRST).await?;
    let window = Timestamp::now() + SignedDuration::from_hours(48);
    let event = Maintenance::new("instance-event-0a1b2c3d4e5f60718", "system-reboot", window);
    scene.imds.set_maintenance(&[event]);
    for app in apps {
        app.wait_until_released().await?;
    }
    Ok(agent)
}

/// Rolls two apps out to a new pool, so that only their new ReplicaSets can start pods.
/// The second keeps no history: this waits until its old ReplicaSet is deleted.
async fn roll_out(scene: &Scene, kept: &App<'_>, pruned: &App<'_>) -> Result<()> {
    let pool = format!("{}-next", scene.name);
    scene.kubelet.register(&NodeSpec::new(&pool, &pool)).await?;
    let template = json!({"spec": {"nodeSelector": {POOL_LABEL: pool}}});
    for (app, history) in [(kept, 10), (pruned, 0)] {
        app.patch(json!({"spec": {"template": template, "revisionHistoryLimit": history}}))
            .await?;
    }
    let sets = scene.namespace.api::<ReplicaSet>();
    let old_set = |app: &App<'_>| app.originals[0].owner_references()[0].name.clone();
    wait::until("the end of the rollouts", async || {
        let kept = sets.get(&old_set(kept)).await?.spec;
        Ok(kept.and_then(|spec| spec.replicas) == Some(0)
            && sets.get_opt(&old_set(pruned)).await?.is_none())
    })
    .await
}

async fn two_apps(scene: &Scene, replicas: [u32; 2]) -> Result<(App<'_>, App<'_>)> {
    tokio::try_join!(
        App::deployment(scene, "first", replicas[0]),
        App::deployment(scene, "second", replicas[1]),
    )
}

#[tokio::test]
async fn a_restarted_agent_carries_on_with_the_pods_it_released() -> Result<()> {
    let scene = agent_scene("replace-crash").await?;
    let (one, two) = two_apps(&scene, [1, 2]).await?;
    let mut agent = scene.agent(REPLACE_FIRST).await?;
    scene.imds.raise_spot();
    tokio::try_join!(one.wait_until_released(), two.wait_until_released())?;

    agent.kill()?;
    let _agent = scene.agent(REPLACE_FIRST).await?;
    scene.pods_stay(&[&one.originals[0].name_any()]).await?;
    scene.add_spare_node().await?;

    one.assert_replaced_first().await?;
    two.assert_replaced_first().await?;
    scene.wait_until_done().await.map(drop)
}

#[tokio::test]
async fn a_restarted_processor_carries_on_with_the_pods_it_released() -> Result<()> {
    let scene = queue_scene("q-replace-crash").await?;
    let (one, two) = two_apps(&scene, [1, 2]).await?;
    let mut processor = scene.processor(REPLACE_FIRST).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    tokio::try_join!(one.wait_until_released(), two.wait_until_released())?;

    processor.kill()?;
    scene.add_spare_node().await?;
    scene.namespace.wait_until_running("first", 2).await?;
    let _processor = scene.processor(REPLACE_FIRST).await?;

    one.assert_replaced_first().await?;
    two.assert_replaced_first().await?;
    scene.wait_until_completed(&action).await.map(drop)
}

#[tokio::test]
async fn a_cancellation_gives_the_pods_back() -> Result<()> {
    let scene = agent_scene("replace-cancel").await?;
    let (one, two) = two_apps(&scene, [1, 2]).await?;
    let _agent = begin_maintenance(&scene, &[&one, &two]).await?;

    scene.imds.set_maintenance(&[]);

    one.wait_until_given_back().await?;
    two.wait_until_given_back().await?;
    let uncordoned = scene.wait_for_marks("the uncordon", |marks| !marks.cordoned);
    uncordoned.await.map(drop)
}

#[tokio::test]
async fn pods_are_given_back_at_start_when_the_event_is_gone() -> Result<()> {
    let scene = agent_scene("replace-sweep").await?;
    let (one, two) = two_apps(&scene, [1, 2]).await?;
    begin_maintenance(&scene, &[&one, &two]).await?.kill()?;
    scene.imds.set_maintenance(&[]);

    let _agent = scene.agent(REPLACE_FIRST).await?;

    one.wait_until_given_back().await?;
    two.wait_until_given_back().await
}

#[tokio::test]
async fn a_processor_gives_pods_back_when_their_node_has_no_record() -> Result<()> {
    let scene = queue_scene("q-replace-sweep").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    begin_maintenance(&scene, &[&app]).await?.kill()?;
    scene
        .patch_node(json!({"metadata": {"annotations": null}}))
        .await?;

    // The strategy need not be on any more.
    let _processor = scene.processor(&[]).await?;

    app.wait_until_given_back().await
}

#[tokio::test]
async fn a_pod_of_a_newer_rollout_counts_as_the_replacement() -> Result<()> {
    let scene = agent_scene("replace-rollout").await?;
    let (kept, pruned) = two_apps(&scene, [1, 1]).await?;
    let _agent = begin_maintenance(&scene, &[&kept, &pruned]).await?;

    roll_out(&scene, &kept, &pruned).await?;

    kept.assert_replaced_first().await?;
    pruned.assert_replaced_first().await?;
    scene.wait_until_done().await.map(drop)
}

#[tokio::test]
async fn a_rollout_and_a_cancellation_during_a_crash_leave_no_orphan() -> Result<()> {
    let scene = agent_scene("replace-orphan").await?;
    let (kept, pruned) = two_apps(&scene, [1, 1]).await?;
    begin_maintenance(&scene, &[&kept, &pruned]).await?.kill()?;
    roll_out(&scene, &kept, &pruned).await?;
    scene.imds.set_maintenance(&[]);

    let _agent = scene.agent(REPLACE_FIRST).await?;

    for app in [kept, pruned] {
        app.wait_until_moved().await?;
        assert_eq!(app.fewest_ready(), 1, "{}", app.name);
    }
    Ok(())
}
