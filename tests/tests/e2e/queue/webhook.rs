//! The queue processor's notifications.

use anyhow::Result;
use nth_tests::aws::{ACCOUNT, GROUP, LifecycleAction, REGION, messages};
use nth_tests::fixtures::PodSpec;
use nth_tests::webhook::Receiver;
use serde_json::json;

use super::scene::QueueScene;

const TEMPLATE: &str = r#"{{ dict "kind" .Kind "monitor" .Monitor "instance" .InstanceID
    "type" .InstanceType "account" .AccountId "region" .Region "zone" .AvailabilityZone
    "lifeCycle" .InstanceLifeCycle "host" .LocalHostname "group" .AutoScalingGroupName
    "managed" .IsManaged "node" .NodeName "label" (index .NodeLabels "kubernetes.io/hostname")
    "provider" (hasSuffix .InstanceID .ProviderID) "pods" .Pods "phase" .Phase | toJson }}"#;

#[tokio::test]
async fn fields_describe_the_affected_instance_and_a_launch_is_not_told() -> Result<()> {
    let scene = QueueScene::new("queue-webhook").await?;
    scene.run(PodSpec::new("b")).await?;
    scene.run(PodSpec::new("a")).await?;
    let launched = scene.add_node("new").await?;
    let receiver = Receiver::start().await?;
    let url = receiver.url();
    let mut processor = scene
        .processor(&[("WEBHOOK_URL", &url), ("WEBHOOK_TEMPLATE", TEMPLATE)])
        .await?;
    scene
        .aws
        .announce(LifecycleAction::launch(&launched.instance_id));
    let notice = messages::spot(&scene.instance_id);
    scene.aws.send(notice.clone());
    scene.aws.send(notice);
    scene.wait_until_queue_is_empty().await?;
    processor.terminate()?;
    assert!(processor.exit_status().await?.success());

    let posts = receiver.posts();
    assert_eq!(posts.len(), 1, "{posts:#?}");
    let expected = json!({
        "kind": "SPOT_ITN", "monitor": "SQS_MONITOR", "instance": scene.instance_id,
        "type": "m5.large", "account": ACCOUNT, "region": REGION, "zone": format!("{REGION}a"),
        "lifeCycle": "on-demand", "host": scene.name, "group": GROUP, "managed": true,
        "node": scene.name, "label": scene.name, "provider": true, "pods": ["a", "b"],
        "phase": "drained",
    });
    assert_eq!(posts[0].json()?, expected);
    Ok(())
}

#[tokio::test]
async fn a_dry_run_tells_once_however_often_the_message_returns() -> Result<()> {
    let scene = QueueScene::new("queue-webhook-dry").await?;
    let receiver = Receiver::start().await?;
    let url = receiver.url();
    let env = [
        ("WEBHOOK_URL", url.as_str()),
        ("DRY_RUN", "true"),
        ("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "1"),
    ];
    let _processor = scene.processor(&env).await?;
    let message = scene.aws.send(messages::spot(&scene.instance_id));
    receiver.wait_for(1).await?;
    let deliveries = scene.aws.message(message).receives.len();
    scene.wait_until_received(message, deliveries + 2).await?;
    assert_eq!(receiver.posts().len(), 1);
    Ok(())
}
