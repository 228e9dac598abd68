//! The CloudFormation template and the Terraform module, deployed to moto.

use anyhow::{Context, Result};
use jiff::Timestamp;
use nth_tests::aws::{LifecycleAction, messages};
use nth_tests::moto::Moto;
use nth_tests::terraform::Terraform;
use serde_json::json;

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
    routes_and_allows_all(&moto, &outputs["QueueURL"], &outputs["PolicyArn"]).await
}

#[tokio::test]
#[ignore = "needs Python: run `cargo xtask test-moto`"]
async fn terraform_with_every_option_does_the_same_and_trusts_one_account() -> Result<()> {
    let moto = Moto::start().await?;
    let issuer = "oidc.example/id/1";
    let mut options =
        json!({"oidc_provider_arn": format!("arn:aws:iam::123456789012:oidc-provider/{issuer}")});
    for name in "launch_hooks heartbeats poll_spot_requests poll_lifecycle_state poll_instance_status wait_for_load_balancers".split(' ') {
        options[name] = json!(true);
    }
    let terraform = Terraform::new(&moto, options).await?;
    let outputs = terraform.apply(&moto).await?;
    routes_and_allows_all(&moto, &outputs["queue_url"], &outputs["policy_arn"]).await?;
    let role = terraform
        .run(
            &["state", "show", "module.nth.aws_iam_role.processor"],
            &moto,
        )
        .await?;
    let subject = format!(
        r#""{issuer}:sub" = "system:serviceaccount:kube-system:nth-aws-node-termination-handler""#
    );
    assert!(
        role.contains(&subject) && !role.contains("pods.eks"),
        "{role}"
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs Python: run `cargo xtask test-moto`"]
async fn terraform_by_default_allows_what_the_template_does_and_leads_to_a_drain() -> Result<()> {
    let scene = MotoScene::new("terraform").await?;
    let moto = &scene.moto;
    let outputs = Terraform::new(moto, json!({})).await?.apply(moto).await?;
    let queue = local(moto, &outputs["queue_url"])?;
    let instance_id = scene.add_node("terraform-spot", MANAGED).await?;
    moto.put_event(&messages::lifecycle(&LifecycleAction::launch(&instance_id)))
        .await?;
    assert_eq!(moto.depth(&queue).await?, (0, 0));
    let _processor = scene.processor(&queue).await?;
    moto.put_event(&messages::spot(&instance_id)).await?;
    scene.wait_until_drained("terraform-spot").await?;

    let stack = moto.create_stack("nth", TEMPLATE, &[]).await?;
    let allowed = moto.policy_actions(&outputs["policy_arn"]).await?;
    assert_eq!(allowed, moto.policy_actions(&stack["PolicyArn"]).await?);
    Ok(())
}

async fn routes_and_allows_all(moto: &Moto, queue: &str, policy: &str) -> Result<()> {
    let queue = local(moto, queue)?;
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
        Vec::from_iter(moto.policy_actions(policy).await?),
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
