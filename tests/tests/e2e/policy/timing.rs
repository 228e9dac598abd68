//! `MAINTENANCE_LEAD_TIME`, `REBALANCE_TTL` and `DRAIN_DELAY`.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nth_tests::fixtures::PodSpec;
use nth_tests::wait;

use super::rig::{DRAIN_ON_REBALANCE, Mode, Rig, assert_not_before};
use crate::scene::{Env, QUIET, SPOT_TAINT};

const REBALANCE_TAINT: &str = "aws-node-termination-handler/rebalance-recommendation";
const TTL: Duration = Duration::from_secs(10);
const LAPSING: Env = &[
    ("EVENT_ACTIONS", "rebalance=cordon"),
    ("REBALANCE_TTL", "10s"),
    ("TAINT_NODE", "true"),
    ("EXCLUDE_FROM_LOAD_BALANCERS", "true"),
];

in_both_modes!(
    maintenance_waits_for_its_lead_time_across_a_crash,
    a_rebalance_that_nothing_follows_is_undone_for_good,
);

async fn maintenance_waits_for_its_lead_time_across_a_crash(mode: Mode) -> Result<()> {
    let rig = Rig::new(mode, "lead").await?;
    rig.run(PodSpec::new("app")).await?;
    let before = rig.visible_marks().await?;
    let mut first = rig.start(&[("MAINTENANCE_LEAD_TIME", "1h")]).await?;

    let window = Timestamp::now() + SignedDuration::from_hours(48);
    rig.maintenance(window);
    // No queue keeps a message for as long as a window can be away.
    rig.wait_until_acknowledged().await?;
    rig.visible_marks_stay(&before).await?;
    first.kill()?;

    // The successor's lead time stands in for the days that pass. Dates are cut to whole seconds.
    let earliest = Instant::now() + Duration::from_secs(6);
    let lead = window.duration_since(Timestamp::now()).as_secs() - 7;
    let _second = rig
        .start(&[("MAINTENANCE_LEAD_TIME", &lead.to_string())])
        .await?;
    assert_not_before(rig.asked_to_stop("app").await?, earliest);
    assert!(rig.wait_until_done().await?.cordoned);
    Ok(())
}

async fn a_rebalance_that_nothing_follows_is_undone_for_good(mode: Mode) -> Result<()> {
    let rig = Rig::new(mode, "ttl").await?;
    let before = rig.visible_marks().await?;
    let mut first = rig.start(LAPSING).await?;

    let raised = Instant::now();
    rig.rebalance();
    let marks = rig.wait_until_cordoned().await?;
    assert!(marks.taints.contains_key(REBALANCE_TAINT), "{marks:#?}");
    wait::until("the marks to go", async || {
        Ok(rig.visible_marks().await? == before)
    })
    .await?;
    assert_not_before(Instant::now(), raised + TTL);

    // Metadata goes on showing the recommendation.
    rig.visible_marks_stay(&before).await?;
    first.kill()?;
    let _second = rig.start(LAPSING).await?;
    rig.visible_marks_stay(&before).await
}

#[tokio::test]
async fn a_rebalance_that_an_interruption_follows_keeps_the_node_cordoned() -> Result<()> {
    let rig = Rig::new(Mode::Queue, "ttl-kept").await?;
    let _processor = rig.start(LAPSING).await?;

    rig.rebalance();
    rig.wait_until_cordoned().await?;
    let lapse = Instant::now() + TTL;
    rig.spot_in(120)?;
    let marked = rig
        .wait_for_marks("the spot taint", |marks| {
            marks.taints.contains_key(SPOT_TAINT)
        })
        .await?;

    let period = lapse.saturating_duration_since(Instant::now()) + QUIET;
    wait::holds(period, "the spot notice's marks stay", async || {
        let marks = rig.marks().await?;
        assert_eq!(marks.labels, marked.labels);
        Ok(marks.cordoned && marks.taints.contains_key(SPOT_TAINT))
    })
    .await
}

#[tokio::test]
async fn the_first_eviction_comes_a_delay_after_the_cordon() -> Result<()> {
    let rig = Rig::new(Mode::Queue, "delay").await?;
    rig.run(PodSpec::new("app")).await?;
    let _processor = rig.start(&[("DRAIN_DELAY", "5")]).await?;

    let raised = Instant::now();
    rig.scale_in();
    let evicted = rig.asked_to_stop("app").await?;
    assert_not_before(evicted, raised + Duration::from_secs(5));
    rig.wait_until_acknowledged().await
}

#[tokio::test]
async fn the_delay_holds_no_cordon_and_gives_way_to_a_deadline() -> Result<()> {
    let rig = Rig::new(Mode::Agent, "delay-cut").await?;
    rig.run(PodSpec::new("app").grace(10)).await?;
    let _agent = rig
        .start(&[("DRAIN_DELAY", "1h"), DRAIN_ON_REBALANCE])
        .await?;

    rig.rebalance();
    rig.wait_until_cordoned().await?;
    rig.pods_stay(&["app"]).await?;

    let deadline = rig.spot_in(20)?;
    let evicted = rig.asked_to_stop("app").await?;
    assert_not_before(evicted, deadline - Duration::from_secs(15));
    assert_eq!(rig.grace_given("app"), Some(Duration::from_secs(10)));
    Ok(())
}
