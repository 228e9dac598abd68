//! Each kind of notice leads to its action.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nth_tests::fixtures::PodSpec;
use nth_tests::imds::{Fault, Imds, Maintenance, Tokens, path};
use nth_tests::wait;

use crate::scene::{Env, SPOT_TAINT, Scene};

#[tokio::test]
async fn a_spot_notice_moves_a_deployment_to_another_node() -> Result<()> {
    let scene = Scene::new("spot").await?;
    scene
        .namespace
        .deployment(PodSpec::new("web").in_pool(&scene.name), 3)
        .await?;
    scene.namespace.wait_until_running("web", 3).await?;
    let spare = scene.add_spare_node().await?;
    let (unmarked, spare_unmarked) = (scene.marks().await?, scene.marks_of(&spare).await?);
    let mut agent = scene.agent(&[]).await?;
    scene.marks_stay(&unmarked).await?;

    scene.imds.raise_spot();

    wait::until("an empty node", async || {
        Ok(scene.namespace.pods_on(&scene.name).await?.is_empty())
    })
    .await?;
    scene.namespace.wait_until_running("web", 3).await?;
    let marks = scene.wait_until_done().await?;
    assert!(marks.cordoned);
    assert_eq!(
        (&marks.taints, &marks.labels),
        (&unmarked.taints, &unmarked.labels)
    );
    assert_eq!(scene.marks_of(&spare).await?, spare_unmarked);

    // The notice still stands, and is one event.
    scene.marks_stay(&marks).await?;
    let requests = scene.requests()?;
    assert_eq!(
        requests
            .iter()
            .filter(|r| r.resource == "pods/eviction" && r.code == 201)
            .count(),
        3
    );
    assert!(requests.iter().all(|r| r.verb != "delete"), "{requests:#?}");
    agent.ensure_running()
}

/// Raises a notice, and checks that the node is drained and tainted.
async fn drains(name: &str, env: Env<'_>, taint: &str, raise: impl Fn(&Imds)) -> Result<()> {
    let scene = Scene::new(name).await?;
    scene.run(PodSpec::new("app")).await?;
    let _agent = scene
        .agent(&[env, &[("TAINT_NODE", "true")]].concat())
        .await?;

    raise(&scene.imds);

    scene.wait_until_gone("app").await?;
    let marks = scene.marks().await?;
    assert!(
        marks.cordoned && marks.taints.keys().eq([taint]),
        "{marks:#?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_stop_notice_drains() -> Result<()> {
    let soon = Timestamp::now() + SignedDuration::from_secs(120);
    drains("spot-stop", &[], SPOT_TAINT, |imds| {
        imds.set_spot("stop", soon)
    })
    .await
}

#[tokio::test]
async fn a_hibernation_notice_drains_although_its_time_has_come() -> Result<()> {
    drains("spot-hibernate", &[], SPOT_TAINT, |imds| {
        imds.set_spot("hibernate", Timestamp::now())
    })
    .await
}

#[tokio::test]
async fn maintenance_weeks_ahead_drains_when_first_seen() -> Result<()> {
    let event = [Maintenance::new(
        "instance-event-1",
        "instance-retirement",
        Timestamp::now() + SignedDuration::from_hours(400),
    )];
    let taint = "aws-node-termination-handler/scheduled-maintenance";
    drains("maintenance", &[], taint, |imds| {
        imds.set_maintenance(&event)
    })
    .await
}

#[tokio::test]
async fn auto_scaling_termination_drains_when_enabled() -> Result<()> {
    let env = [("ENABLE_ASG_LIFECYCLE_DRAINING", "true")];
    let taint = "aws-node-termination-handler/asg-lifecycle-termination";
    drains("lifecycle", &env, taint, |imds| {
        imds.set_lifecycle("Terminated")
    })
    .await
}

#[tokio::test]
async fn a_rebalance_recommendation_drains_when_enabled() -> Result<()> {
    let env = [("ENABLE_REBALANCE_DRAINING", "true")];
    let taint = "aws-node-termination-handler/rebalance-recommendation";
    drains("rebalance-drain", &env, taint, |imds| {
        imds.set_rebalance(Timestamp::now())
    })
    .await
}

#[tokio::test]
async fn a_monitored_rebalance_only_cordons_until_a_spot_notice_follows() -> Result<()> {
    let scene = Scene::new("rebalance-cordon").await?;
    scene.run(PodSpec::new("app")).await?;
    let _agent = scene
        .agent(&[("ENABLE_REBALANCE_MONITORING", "true")])
        .await?;

    scene.imds.set_rebalance(Timestamp::now());
    scene.wait_until_cordoned().await?;
    scene.pods_stay(&["app"]).await?;

    scene.imds.raise_spot();
    scene.wait_until_gone("app").await
}

#[tokio::test]
async fn notices_of_kinds_that_are_off_change_nothing() -> Result<()> {
    let scene = Scene::new("kinds-off").await?;
    let unmarked = scene.marks().await?;
    scene.imds.raise_spot();
    scene.imds.set_rebalance(Timestamp::now());
    scene.imds.set_lifecycle("Terminated");

    let _agent = scene
        .agent(&[("ENABLE_SPOT_INTERRUPTION_DRAINING", "false")])
        .await?;

    wait::until("a poll", async || {
        Ok(scene.imds.requests(path::MAINTENANCE) > 0)
    })
    .await?;
    scene.marks_stay(&unmarked).await
}

#[tokio::test]
async fn a_notice_waits_until_the_node_grace_period_before_its_time() -> Result<()> {
    let scene = Scene::new("not-yet-due").await?;
    scene.run(PodSpec::new("app")).await?;
    let _agent = scene
        .agent(&[("NODE_TERMINATION_GRACE_PERIOD", "60")])
        .await?;
    let due = Timestamp::from_second(Timestamp::now().as_second() + 6)?;

    scene
        .imds
        .set_spot("terminate", due + SignedDuration::from_secs(60));

    scene.wait_until_gone("app").await?;
    let requests = scene.requests()?;
    assert!(
        requests
            .iter()
            .filter(|r| r.is_write())
            .all(|r| r.at >= due),
        "due at {due}: {requests:#?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_broken_source_does_not_hold_up_another() -> Result<()> {
    drains("independent", &[], SPOT_TAINT, |imds| {
        imds.fail_path(path::MAINTENANCE, Fault::Hang);
        imds.raise_spot();
    })
    .await
}

#[tokio::test]
async fn beyond_the_hop_limit_it_says_so_and_falls_back_to_v1() -> Result<()> {
    let scene = Scene::new("hop-limit").await?;
    scene.run(PodSpec::new("app")).await?;
    scene.imds.set_tokens(Tokens::Hang { required: false });
    scene.imds.raise_spot();

    let mut agent = scene.agent(&[]).await?;

    agent.wait_for_log("hop limit").await?;
    scene.wait_until_gone("app").await
}
