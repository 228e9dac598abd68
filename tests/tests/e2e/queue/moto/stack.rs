//! The CloudFormation template, deployed to moto.

use anyhow::{Context, Result};
use jiff::Timestamp;
use nth_tests::aws::{LifecycleAction, messages};
use nth_tests::moto::Moto;

use super::{MANAGED, MotoScene};

const TEMPLATE: &str = include_str!("../../../../../deploy/cloudformation/queue.yaml");
const EVERY_OPTION: &[(&str, &str)] = &[
    ("LaunchHooks", "true"),
    ("Heartbeats", "true"),
    ("PollSpotRequests", "true"),
    ("PollLifecycleState", "true"),
    ("PollInstanceStatus", "true"),
    ("WaitForLoadBalancers", "true"),
    ("ReserveCapacity", "true"),
];

/// Moto's outputs name AWS's own host.
fn local(moto: &Moto, url: &str) -> Result<String> {
    let path = url.splitn(4, '/').nth(3).context("no path")?;
    Ok(format!("{}/{path}", moto.url()))
}

#[tokio::test]
#[ignore = "needs Python: run `cargo xtask test-moto`"]
async fn an_event_on_the_bus_ends_in_a_drain() -> Result<()> {
    let scene = MotoScene::new("stack").await?;
    let moto = &scene.moto;
    let outputs = moto.create_stack("nth", TEMPLATE, &[]).await?;
    let queue = local(moto, &outputs["QueueURL"])?;
    let dead_letters = local(moto, &outputs["DeadLetterQueueURL"])?;
    let redrive = moto.attribute(&queue, "RedrivePolicy").await?;
    assert!(redrive.contains(&moto.attribute(&dead_letters, "QueueArn").await?));
    assert_eq!(
        Vec::from_iter(moto.policy_actions(&outputs["PolicyArn"]).await?),
        [
            "autoscaling:CompleteLifecycleAction",
            "autoscaling:DescribeLifecycleHooks",
            "ec2:DescribeInstances",
            "sqs:ChangeMessageVisibility",
            "sqs:DeleteMessage",
            "sqs:GetQueueAttributes",
            "sqs:ReceiveMessage"
        ]
    );
    let instance_id = scene.add_node("stack-spot", MANAGED).await?;
    moto.put_event(&messages::lifecycle(&LifecycleAction::launch(&instance_id)))
        .await?;
    assert_eq!(moto.depth(&queue).await?, (0, 0));

    let _processor = scene.processor(&queue).await?;
    moto.put_event(&messages::spot(&instance_id)).await?;
    scene.wait_until_drained("stack-spot").await?;
    scene.wait_for_depth(&queue, (0, 0)).await?;
    assert_eq!(moto.depth(&dead_letters).await?, (0, 0));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Python: run `cargo xtask test-moto`"]
async fn with_every_option_each_kind_of_message_is_routed_once() -> Result<()> {
    let moto = Moto::start().await?;
    let outputs = moto.create_stack("nth", TEMPLATE, EVERY_OPTION).await?;
    let queue = local(&moto, &outputs["QueueURL"])?;
    let id = "i-0123456789abcdef0";
    moto.put_event(&messages::state_change(id, "running"))
        .await?;
    let events = [
        messages::spot(id),
        messages::rebalance(id),
        messages::capacity_reservation(id),
        messages::capacity_block("cr-0123456789abcdef0"),
        messages::state_change(id, "stopping"),
        messages::state_change(id, "stopped"),
        messages::state_change(id, "shutting-down"),
        messages::state_change(id, "terminated"),
        messages::health("reboot", &[id], "open", Timestamp::now()),
        messages::lifecycle(&LifecycleAction::terminate(id)),
        messages::lifecycle(&LifecycleAction::launch(id)),
    ];
    for (count, event) in (1..).zip(events) {
        moto.put_event(&event).await?;
        assert_eq!(moto.depth(&queue).await?, (count, 0), "{event}");
    }
    assert_eq!(
        Vec::from_iter(moto.policy_actions(&outputs["PolicyArn"]).await?),
        [
            "autoscaling:CompleteLifecycleAction",
            "autoscaling:DescribeAutoScalingGroups",
            "autoscaling:DescribeAutoScalingInstances",
            "autoscaling:DescribeLifecycleHooks",
            "autoscaling:RecordLifecycleActionHeartbeat",
            "ec2:DescribeInstanceStatus",
            "ec2:DescribeInstances",
            "ec2:DescribeSpotInstanceRequests",
            "elasticloadbalancing:DescribeTargetHealth",
            "sqs:ChangeMessageVisibility",
            "sqs:DeleteMessage",
            "sqs:GetQueueAttributes",
            "sqs:ReceiveMessage",
        ]
    );
    Ok(())
}
