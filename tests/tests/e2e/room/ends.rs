//! No placeholder outlives its event, its time, its Node or a crash.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use nth_tests::aws::messages;
use nth_tests::imds::Maintenance;
use nth_tests::{fixtures, wait};
use serde_json::json;

use super::*;
use crate::scene::{QUIET, STATE, lingering};

#[tokio::test]
async fn a_cancelled_event_takes_its_placeholders_with_it() -> Result<()> {
    let scene = agent_scene("room-cancelled").await?;
    blocked(&scene, "web", 2).await?;
    let _agent = scene.agent(&env(&scene, &[])).await?;
    let window = Timestamp::now() + SignedDuration::from_hours(1);
    let event = Maintenance::new("instance-event-1", "system-reboot", window);
    scene.imds.set_maintenance(std::slice::from_ref(&event));
    placeholders(&scene, 2).await?;
    scene.imds.set_maintenance(&[event.in_state("canceled")]);
    wait_until_none_is_left(&scene).await
}

#[tokio::test]
async fn kubernetes_ends_a_dead_agents_placeholder_when_its_time_is_up() -> Result<()> {
    let scene = agent_scene("room-expired").await?;
    blocked(&scene, "web", 1).await?;
    let mut agent = scene
        .agent(&env(&scene, &[("PLACEHOLDER_TIMEOUT", "15s")]))
        .await?;
    scene.imds.raise_spot();
    placeholders(&scene, 1).await?;
    agent.kill()?;
    assert!(!agent.log().contains("Placeholder deleted"));
    wait_until_none_is_left(&scene).await
}

#[tokio::test]
async fn kubernetes_ends_a_dead_agents_placeholder_with_its_node() -> Result<()> {
    let scene = agent_scene("room-node-gone").await?;
    blocked(&scene, "web", 1).await?;
    let mut agent = scene.agent(&env(&scene, &[])).await?;
    scene.imds.raise_spot();
    placeholders(&scene, 1).await?;
    agent.kill()?;
    let nodes = Api::<Node>::all(scene.client.clone());
    nodes.delete(&scene.name, &Default::default()).await?;
    wait_until_none_is_left(&scene).await
}

#[tokio::test]
async fn a_successor_takes_over_the_placeholders_of_a_drain_and_deletes_any_other() -> Result<()> {
    let scene = queue_scene("room-crash").await?;
    let (web, api) = (
        blocked(&scene, "web", 1).await?,
        blocked(&scene, "api", 2).await?,
    );
    let settings = env(&scene, &[]);
    let mut processor = scene.processor(&settings).await?;
    let message = scene.aws.send(messages::rebalance(&scene.instance_id));
    placeholders(&scene, 3).await?;

    // This pod gets its successor while no process runs.
    processor.kill()?;
    let pods = scene.namespace.api::<Pod>();
    pods.delete(&web.originals[0].name_any(), &Default::default())
        .await?;
    let before = jobs(&scene).await?;
    processor = scene.processor(&settings).await?;
    placeholders(&scene, api.replicas).await?;
    wait::holds(QUIET, "the others stay as they are", async || {
        let is_old = |job: &Job| before.iter().any(|old| old.uid() == job.uid());
        Ok(jobs(&scene).await?.iter().filter(|job| is_old(job)).count() == 2)
    })
    .await?;

    // An operator ends the event while no process runs.
    scene.wait_until_received(message, 1).await?;
    processor.kill()?;
    scene.aws.fail("sqs", nth_tests::aws::Fault::Down);
    scene
        .patch_node(json!({"metadata": {"annotations": {STATE: null}}}))
        .await?;
    let _processor = scene.processor(&settings).await?;
    wait_until_none_is_left(&scene).await
}

#[tokio::test]
async fn a_job_pods_placeholder_does_not_ask_for_room_beside_its_successor() -> Result<()> {
    let scene = agent_scene("room-job").await?;
    let pod = lingering("work")
        .in_pool(&scene.name)
        .spec("restartPolicy", json!("Never"));
    let mut job = pod.annotation(LET_FINISH, "true").workload(None);
    job["spec"]["selector"].take();
    fixtures::create(&scene.namespace.api::<Job>(), job).await?;
    let old = scene
        .namespace
        .wait_until_running("work", 1)
        .await?
        .remove(0);
    let _agent = scene.agent(&env(&scene, &[])).await?;
    let window = Timestamp::now() + SignedDuration::from_hours(1);
    let event = Maintenance::new("instance-event-1", "system-reboot", window);
    scene.imds.set_maintenance(&[event]);
    placeholders(&scene, 1).await?;

    let pods = scene.namespace.api::<Pod>();
    pods.delete(&old.name_any(), &Default::default()).await?;
    placeholders(&scene, 0).await?;
    assert!(
        pods.get_opt(&old.name_any()).await?.is_some(),
        "it is still stopping"
    );
    Ok(())
}
