//! A wrong queue URL or a missing permission is named, and costs no event.

use anyhow::Result;
use nth_tests::aws::Policy;
use nth_tests::fixtures::PodSpec;
use nth_tests::process::Process;
use nth_tests::wait;

use super::{POD, SHORT_VISIBILITY, busy_scene, finish_drain};
use crate::queue::scene::{QueueScene, Setup};

async fn wait_for_line_with(processor: &mut Process, words: &[&str]) -> Result<()> {
    wait::until(&format!("a log line with {words:?}"), async || {
        processor.ensure_running()?;
        let has_all = |line: &str| words.iter().all(|word| line.contains(word));
        Ok(processor.log().lines().any(has_all))
    })
    .await
}

#[tokio::test]
async fn a_wrong_queue_url() -> Result<()> {
    let scene = QueueScene::new("access-url").await?;
    let url = scene.aws.queue_url() + "-mistyped";
    let mut processor = scene.processor(&[("QUEUE_URL", &url)]).await?;
    wait_for_line_with(&mut processor, &["QUEUE_URL", "NonExistentQueue"]).await
}

/// Once the permission is granted, the same process finishes the work.
async fn missing(name: &str, permission: &str, code: &str) -> Result<()> {
    let scene = QueueScene::new(name).await?;
    scene.run(PodSpec::new(POD)).await?;
    scene
        .aws
        .set_policy(Policy::incumbent().without(permission));
    let mut processor = scene.processor(&[SHORT_VISIBILITY]).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    wait_for_line_with(&mut processor, &[permission, code]).await?;
    scene.message_stays(message).await?;

    scene.aws.set_policy(Policy::incumbent());
    scene.wait_until_completed(&action).await?;
    assert!(scene.namespace.pods_on(&scene.name).await?.is_empty());
    scene.wait_until_deleted(message).await.map(drop)
}

#[tokio::test]
async fn no_permission_to_receive() -> Result<()> {
    missing("access-receive", "sqs:ReceiveMessage", "AccessDenied").await
}

#[tokio::test]
async fn no_permission_to_delete() -> Result<()> {
    missing("access-delete", "sqs:DeleteMessage", "AccessDenied").await
}

#[tokio::test]
async fn no_permission_to_look_up() -> Result<()> {
    let permission = "ec2:DescribeInstances";
    missing("access-look-up", permission, "UnauthorizedOperation").await
}

#[tokio::test]
async fn no_permission_to_complete() -> Result<()> {
    let permission = "autoscaling:CompleteLifecycleAction";
    missing("access-complete", permission, "AccessDenied").await
}

#[tokio::test]
async fn no_permission_to_hold_is_logged_once_and_redeliveries_do_no_harm() -> Result<()> {
    let scene = busy_scene("access-hold", Setup::default()).await?;
    let processor = scene.processor(&[SHORT_VISIBILITY]).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_received(message, 3).await?;
    finish_drain(&scene, &action).await?;

    let log = processor.log();
    let mentions = (log.lines()).filter(|line| line.contains("sqs:ChangeMessageVisibility"));
    assert_eq!(mentions.count(), 1);
    Ok(())
}

#[tokio::test]
async fn no_permission_to_poll_leaves_the_queue_working() -> Result<()> {
    let scene = busy_scene("access-poll", Setup::default()).await?;
    let mut processor = scene.processor(&[("POLL_SPOT_REQUESTS", "true")]).await?;
    let words = ["ec2:DescribeSpotInstanceRequests", "UnauthorizedOperation"];
    wait_for_line_with(&mut processor, &words).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    finish_drain(&scene, &action).await
}
