//! SQS, EC2 or Auto Scaling throttles, fails or is down.

use anyhow::Result;
use nth_tests::aws::{Fault, messages};
use nth_tests::fixtures::PodSpec;
use nth_tests::wait;

use super::{
    DELETE_IF_NOT_FOUND, POD, SHORT_VISIBILITY, busy_scene, finish_drain, wait_for_failures,
};
use crate::queue::scene::{QueueScene, Setup};

/// More failures than the SDK retries by itself.
const BEYOND_THE_SDK: usize = 4;

/// Breaks `target` for one scale-in, in each way in turn, and expects the work to end after it.
async fn outlasts(name: &str, target: &str) -> Result<()> {
    let scene = QueueScene::with(name, Setup::full()).await?;
    scene.run(PodSpec::new(POD)).await?;
    let mut processor = scene.processor(&[DELETE_IF_NOT_FOUND]).await?;
    scene.aws.fail(target, Fault::Throttle);
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    for fault in [Fault::Throttle, Fault::ServerError, Fault::Down] {
        let so_far = scene.aws.calls(target).len();
        scene.aws.fail(target, fault);
        wait::until(&format!("retries after {fault:?}"), async || {
            Ok(scene.aws.calls(target).len() >= so_far + BEYOND_THE_SDK)
        })
        .await?;
        assert_eq!(scene.aws.message(message).deleted, None, "{fault:?}");
    }
    processor.wait_for_log(target).await?;

    scene.aws.heal();
    let completed = scene.wait_until_completed(&action).await?;
    assert!(scene.wait_until_deleted(message).await? > completed);
    assert!(scene.namespace.pods_on(&scene.name).await?.is_empty());
    processor.ensure_running()
}

#[tokio::test]
async fn receives_are_retried() -> Result<()> {
    outlasts("outage-receive", "sqs:ReceiveMessage").await
}

#[tokio::test]
async fn look_ups_are_retried() -> Result<()> {
    outlasts("outage-look-up", "ec2:DescribeInstances").await
}

#[tokio::test]
async fn completions_are_retried() -> Result<()> {
    outlasts("outage-complete", "autoscaling:CompleteLifecycleAction").await
}

#[tokio::test]
async fn deletes_are_retried() -> Result<()> {
    outlasts("outage-delete", "sqs:DeleteMessage").await
}

#[tokio::test]
async fn a_call_that_is_never_answered_is_made_again() -> Result<()> {
    let scene = QueueScene::new("outage-hang").await?;
    let _processor = scene.processor(&[]).await?;
    scene.aws.fail("autoscaling", Fault::Hang);
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    wait_for_failures(&scene, "autoscaling:CompleteLifecycleAction", 2).await?;

    scene.aws.heal();
    scene.wait_until_completed(&action).await?;
    scene.wait_until_deleted(message).await.map(drop)
}

#[tokio::test]
async fn a_drain_ends_and_releases_its_hook_while_sqs_is_down() -> Result<()> {
    let scene = busy_scene("outage-sqs-drain", Setup::full()).await?;
    let _processor = scene.processor(&[SHORT_VISIBILITY]).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_evicted(POD).await?;
    scene.aws.fail("sqs", Fault::Down);
    wait::until("the hold to lapse", async || {
        Ok(scene.aws.message(message).visible)
    })
    .await?;
    scene.let_stop(POD).await?;
    scene.wait_until_completed(&action).await?;

    scene.aws.heal();
    scene.wait_until_deleted(message).await.map(drop)
}

#[tokio::test]
async fn an_ec2_outage_does_not_make_an_instance_managed() -> Result<()> {
    let scene = busy_scene("outage-unmanaged", Setup::default()).await?;
    let untouched = scene.marks().await?;
    (scene.aws).update_instance(&scene.instance_id, |instance| instance.tags.clear());
    scene.aws.fail("ec2", Fault::ServerError);
    let _processor = scene.processor(&[]).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_received(message, 1).await?;
    wait_for_failures(&scene, "ec2", BEYOND_THE_SDK).await?;

    scene.aws.heal();
    scene.wait_until_deleted(message).await?;
    scene.marks_stay(&untouched).await?;
    assert!(scene.aws.action(&action).completed.is_none());
    Ok(())
}

#[tokio::test]
async fn without_the_tag_check_ec2_is_not_needed() -> Result<()> {
    let scene = busy_scene("outage-no-tag-check", Setup::default()).await?;
    scene.aws.fail("ec2", Fault::Down);
    let env = [("CHECK_TAG_BEFORE_DRAINING", "false")];
    let _processor = scene.processor(&env).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    finish_drain(&scene, &action).await
}

#[tokio::test]
async fn a_stuck_completion_delays_no_other_drain() -> Result<()> {
    let scene = busy_scene("outage-stuck-hook", Setup::default()).await?;
    let other = scene.add_node("other").await?;
    scene.aws.fail("autoscaling", Fault::Throttle);
    let _processor = scene.processor(&[("WORKERS", "1")]).await?;
    scene.aws.scale_in(&other.instance_id);
    wait_for_failures(&scene, "autoscaling:CompleteLifecycleAction", 1).await?;

    scene.aws.send(messages::rebalance(&scene.instance_id));
    scene.wait_until_evicted(POD).await.map(drop)
}

#[tokio::test]
async fn failed_entries_of_a_batch_are_retried_without_a_redelivery() -> Result<()> {
    let scene = QueueScene::new("outage-batch").await?;
    scene.aws.fail_batch_entries(3);
    let sent: Vec<_> = (0..10)
        .map(|_| scene.aws.send(messages::test_notification()))
        .collect();
    let env = [("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "119")];
    let _processor = scene.processor(&env).await?;
    scene.wait_until_queue_is_empty().await?;
    for message in sent {
        assert_eq!(scene.aws.message(message).receives.len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_hook_that_expires_during_an_outage_counts_as_done() -> Result<()> {
    let scene = QueueScene::new("outage-expired").await?;
    scene.aws.fail("autoscaling", Fault::Down);
    let _processor = scene.processor(&[]).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    wait_for_failures(&scene, "autoscaling:CompleteLifecycleAction", 1).await?;
    scene.aws.expire(&action);

    scene.aws.heal();
    scene.wait_until_deleted(message).await.map(drop)
}
