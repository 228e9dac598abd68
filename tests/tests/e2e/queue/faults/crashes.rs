//! `kill -9` at each stage of the work, then a restart.

use anyhow::Result;
use nth_tests::aws::{Fault, LifecycleAction};
use nth_tests::fixtures::PodSpec;
use nth_tests::process::Process;
use nth_tests::proxy::Link;
use nth_tests::wait;

use super::{
    POD, SHORT_VISIBILITY, behind_proxy, busy_scene, finish_drain, nothing_is_settled,
    wait_for_failures,
};
use crate::queue::scene::{QueueScene, Setup};
use crate::scene::{Env, start};

const ENV: Env = &[SHORT_VISIBILITY];
const COMPLETE: &str = "autoscaling:CompleteLifecycleAction";

async fn crash_and_restart(scene: &QueueScene, mut processor: Process) -> Result<Process> {
    processor.kill()?;
    scene.aws.heal();
    scene.processor(ENV).await
}

#[tokio::test]
async fn during_the_look_up() -> Result<()> {
    let scene = busy_scene("crash-look-up", Setup::default()).await?;
    let processor = scene.processor(ENV).await?;
    scene.aws.fail("ec2", Fault::Hang);
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_received(message, 1).await?;
    wait_for_failures(&scene, "ec2", 1).await?;

    let _processor = crash_and_restart(&scene, processor).await?;
    finish_drain(&scene, &action).await
}

async fn before_the_cordon(name: &str, setup: Setup) -> Result<()> {
    let scene = busy_scene(name, setup).await?;
    let (command, mut proxy) = behind_proxy(&scene, ENV).await?;
    let processor = start(command).await?;
    proxy.set(Link::Hang).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_received(message, 1).await?;
    nothing_is_settled(&scene, &action, message).await?;
    assert!(!scene.marks().await?.cordoned);

    let _processor = crash_and_restart(&scene, processor).await?;
    finish_drain(&scene, &action).await
}

#[tokio::test]
async fn before_the_cordon_on_a_standard_queue() -> Result<()> {
    before_the_cordon("crash-cordon", Setup::default()).await
}

#[tokio::test]
async fn before_the_cordon_on_a_fifo_queue() -> Result<()> {
    before_the_cordon("crash-cordon-fifo", Setup::default().fifo()).await
}

#[tokio::test]
async fn while_a_budget_refuses() -> Result<()> {
    let scene = busy_scene("crash-budget", Setup::default()).await?;
    scene.namespace.budget(POD, 1).await?;
    let processor = scene.processor(ENV).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_refused(POD).await?;

    let _processor = crash_and_restart(&scene, processor).await?;
    nothing_is_settled(&scene, &action, message).await?;
    scene.release(POD).await?;
    finish_drain(&scene, &action).await
}

#[tokio::test]
async fn while_a_pod_stops_and_the_message_is_held() -> Result<()> {
    let scene = busy_scene("crash-stopping", Setup::full()).await?;
    let mut processor = scene.processor(ENV).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_evicted(POD).await?;
    wait::until("two extensions", async || {
        Ok(scene.aws.message(message).visibility_changes.len() >= 2)
    })
    .await?;
    processor.kill()?;
    let extensions = scene.aws.message(message).visibility_changes;
    assert!(extensions.iter().all(|timeout| timeout.as_secs() == 2));

    let _processor = scene.processor(ENV).await?;
    scene.wait_until_received(message, 2).await?;
    finish_drain(&scene, &action).await
}

#[tokio::test]
async fn while_a_pod_stops_and_only_the_node_remembers() -> Result<()> {
    let scene = busy_scene("crash-stopping-fifo", Setup::default().fifo()).await?;
    let processor = scene.processor(ENV).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_evicted(POD).await?;
    scene.wait_until_deleted(message).await?;

    let _processor = crash_and_restart(&scene, processor).await?;
    finish_drain(&scene, &action).await
}

async fn before_the_completion(name: &str, setup: Setup) -> Result<()> {
    let scene = QueueScene::with(name, setup).await?;
    scene.run(PodSpec::new(POD)).await?;
    scene.aws.fail(COMPLETE, Fault::Hang);
    let processor = scene.processor(ENV).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    wait_for_failures(&scene, COMPLETE, 1).await?;
    scene.wait_until_gone(POD).await?;

    let _processor = crash_and_restart(&scene, processor).await?;
    scene.wait_until_completed(&action).await?;
    scene.wait_until_queue_is_empty().await
}

#[tokio::test]
async fn before_the_completion_on_a_standard_queue() -> Result<()> {
    before_the_completion("crash-complete", Setup::default()).await
}

#[tokio::test]
async fn before_the_completion_on_a_fifo_queue() -> Result<()> {
    before_the_completion("crash-complete-fifo", Setup::default().fifo()).await
}

#[tokio::test]
async fn before_the_delete() -> Result<()> {
    let scene = busy_scene("crash-delete", Setup::default()).await?;
    scene.aws.fail("sqs:DeleteMessage", Fault::Hang);
    let processor = scene.processor(ENV).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_evicted(POD).await?;
    scene.let_stop(POD).await?;
    scene.wait_until_completed(&action).await?;
    wait_for_failures(&scene, "sqs:DeleteMessage", 1).await?;

    let _processor = crash_and_restart(&scene, processor).await?;
    scene.wait_until_deleted(message).await?;
    assert!(scene.marks().await?.cordoned);
    Ok(())
}

#[tokio::test]
async fn while_a_launch_waits_for_its_node() -> Result<()> {
    let scene = QueueScene::new("crash-launch").await?;
    scene.kubelet.set_ready(&scene.name, false).await?;
    let processor = scene.processor(ENV).await?;
    let launch = LifecycleAction::launch(&scene.instance_id);
    let (action, message) = scene.aws.announce(launch);
    scene.wait_until_received(message, 1).await?;

    let _processor = crash_and_restart(&scene, processor).await?;
    nothing_is_settled(&scene, &action, message).await?;
    scene.kubelet.set_ready(&scene.name, true).await?;
    scene.wait_until_completed(&action).await?;
    scene.wait_until_deleted(message).await.map(drop)
}
