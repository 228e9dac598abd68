//! `EVENT_ACTIONS`: each action, and no more than that.

use anyhow::Result;
use jiff::Timestamp;
use nth_tests::fixtures::PodSpec;
use nth_tests::webhook::Receiver;

use super::rig::{Mode, Rig};

const MAINTENANCE_TAINT: &str = "aws-node-termination-handler/scheduled-maintenance";

in_both_modes!(
    ignore_and_notify_leave_the_node_alone,
    taint_cordon_and_drain_each_go_one_step_further,
);

async fn ignore_and_notify_leave_the_node_alone(mode: Mode) -> Result<()> {
    let rig = Rig::new(mode, "notify").await?;
    rig.run(PodSpec::new("app")).await?;
    let before = rig.visible_marks().await?;
    let receiver = Receiver::start().await?;
    let env = [
        ("EVENT_ACTIONS", "spot=ignore,rebalance=notify"),
        ("ENABLE_REBALANCE_DRAINING", "true"),
        ("TAINT_NODE", "true"),
        ("WEBHOOK_URL", &receiver.url()),
    ];
    let _handler = rig.start(&env).await?;

    rig.spot_in(120)?;
    rig.rebalance();
    receiver.wait_for(1).await?;
    rig.wait_until_acknowledged().await?;
    rig.visible_marks_stay(&before).await?;

    assert_eq!(rig.grace_given("app"), None);
    let posts = receiver.posts();
    let bodies: Vec<_> = posts.iter().map(|post| post.body.to_lowercase()).collect();
    assert!(
        matches!(&bodies[..], [only] if only.contains("rebalance")),
        "{bodies:#?}"
    );
    Ok(())
}

async fn taint_cordon_and_drain_each_go_one_step_further(mode: Mode) -> Result<()> {
    let rig = Rig::new(mode, "actions").await?;
    rig.run(PodSpec::new("app")).await?;
    let actions = "maintenance=taint,spot=cordon,rebalance=drain";
    let _handler = rig.start(&[("EVENT_ACTIONS", actions)]).await?;

    rig.maintenance(Timestamp::now());
    rig.wait_for_marks("the taint", |marks| {
        marks.taints.contains_key(MAINTENANCE_TAINT)
    })
    .await?;
    rig.wait_until_acknowledged().await?;
    rig.pods_stay(&["app"]).await?;
    assert!(!rig.marks().await?.cordoned);

    rig.spot_in(120)?;
    rig.wait_until_cordoned().await?;
    rig.wait_until_acknowledged().await?;
    rig.pods_stay(&["app"]).await?;

    rig.rebalance();
    rig.wait_until_gone("app").await?;
    rig.wait_until_acknowledged().await
}
