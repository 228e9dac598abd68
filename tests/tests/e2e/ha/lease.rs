//! A leader acts for as long as it renews its Lease, and no longer.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use nth_tests::aws::messages;
use nth_tests::proxy::{FaultProxy, Link};
use nth_tests::wait;

use super::{
    LEADING, LONG_VISIBILITY, NO_LONGER_LEADING, holder, lease, pair, replica, scene, start_until,
};
use crate::scene::{QUIET, lingering};

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_in_time_and_can_lead_again() -> Result<()> {
    let scene = scene("ha-cut-off").await?;
    scene.run(lingering("app")).await?;
    let other = scene.add_node("other").await?;
    let mut proxy = FaultProxy::start(scene.plane.address()).await?;
    let mut command = replica(&scene, "first", &[LONG_VISIBILITY])?;
    command.env(
        "KUBECONFIG",
        scene
            .plane
            .kubeconfig_via(&scene.account, proxy.address())?,
    );
    let mut leader = start_until(command, LEADING).await?;
    let (action, held) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_evicted("app").await?;

    proxy.set(Link::Hang).await?;
    leader.wait_for_log(NO_LONGER_LEADING).await?;
    let stopped = Timestamp::now();
    let last = lease(&scene).await?;
    let renewed = last.renew_time.context("the Lease has no renewTime")?.0;
    let silent = stopped.duration_since(renewed);
    println!("stood down {silent:?} after the last renewal");
    assert!(
        silent.as_secs() < last.lease_duration_seconds.unwrap_or(0).into(),
        "{silent:?}"
    );

    // AWS is still within its reach.
    wait::until("the message to be given back", async || {
        let changes = scene.aws.message(held).visibility_changes;
        Ok(changes.contains(&Duration::ZERO))
    })
    .await?;
    // The poll that it abandoned may have taken the message again.
    scene.aws.redeliver(held);
    let (later, untaken) = scene.aws.scale_in(&other.instance_id);
    let calls = scene.aws.all_calls().len();
    wait::holds(QUIET, "it leaves AWS alone", async || {
        Ok(scene.aws.message(untaken).receives.is_empty() && scene.aws.all_calls().len() == calls)
    })
    .await?;
    leader.ensure_running()?;

    proxy.set(Link::Up).await?;
    scene.wait_until_completed(&later).await?;
    assert!(scene.aws.action(&action).completed.is_none());
    scene.let_stop("app").await?;
    scene.wait_until_completed(&action).await?;
    scene.wait_until_queue_is_empty().await
}

#[tokio::test]
async fn renewal_does_not_wait_behind_a_storm() -> Result<()> {
    let scene = scene("ha-renewal").await?;
    let mut nodes = Vec::new();
    for index in 0..25 {
        nodes.push(scene.add_node(&index.to_string()).await?);
    }
    let env = [("KUBE_API_QPS", "1"), ("KUBE_API_BURST", "1")];
    let (leader, standby) = pair(&scene, &env).await?;
    for node in &nodes {
        scene.aws.send(messages::spot(&node.instance_id));
    }

    let longer_than_the_lease = Duration::from_secs(13);
    wait::holds(
        longer_than_the_lease,
        "the leader keeps the Lease",
        async || Ok(holder(&scene).await? == "first"),
    )
    .await?;
    assert!(!leader.log().contains(NO_LONGER_LEADING));
    assert!(!standby.log().contains(LEADING));
    let requests = scene.requests()?;
    let cordons = requests
        .iter()
        .filter(|request| request.verb == "patch")
        .count();
    assert!(
        (1..nodes.len()).contains(&cordons),
        "the storm is not under way: {cordons} patches"
    );
    Ok(())
}
