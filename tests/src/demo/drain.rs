//! `kubectl drain` hits an application with one replica twice: without the eviction guard, and with it.

use std::time::Duration;

use anyhow::Result;

use super::reclaim::{Outcome, Reclaim};
use super::screen::{self, Tone, heading, paint, say};
use super::shop::Shop;
use crate::cluster::{ControlPlane, Options};
use crate::guard::{self, Installation};
use crate::kubectl::Drain;
use crate::wait;

const APP: &str = "checkout";
const START_TIME: Duration = Duration::from_secs(6);

/// Runs the demo and checks its result. All that it started ends with it, or when it is dropped.
pub async fn drain() -> Result<()> {
    say(
        "`kubectl drain` stops a pod before its replacement starts. Watch that happen to an app with",
    );
    say("one replica, and then the same command with nth's eviction guard in place.");
    say("Kubernetes, kubectl and the guard are real; the nodes are simulated, on this machine.");
    say("`cargo xtask test-nodes drain` counts the failed HTTP requests on real nodes.");

    heading("1/5  Starting Kubernetes: etcd, API server, controllers and scheduler");
    let plane = ControlPlane::start(Options {
        controllers: true,
        ..Options::default()
    })
    .await?;

    heading(&format!("2/5  Deploying `{APP}` on one of three nodes"));
    let nodes = ["node-a", "node-b", "node-c"];
    let shop = Shop::open(&plane, &nodes, &[(APP, 1)], START_TIME).await?;
    shop.show().await?;

    heading("3/5  Without the guard");
    let unguarded = drain_node(&plane, &shop).await?;

    heading("4/5  With the guard: evictionGuard.enabled=true, and a label on the namespace");
    let _guard = Installation::new(&plane).await?.start(&[]).await?;
    guard::protect(&plane.client()?, &shop.namespace).await?;
    let guarded = drain_node(&plane, &shop).await?;

    heading("5/5  Checking the result");
    shop.show().await?;
    say("");
    let down = unguarded.downtime.as_secs_f64();
    screen::checks(&[
        (
            down > 0.0,
            format!("without the guard:  {APP} was down for {down:.1} s"),
        ),
        (
            guarded.downtime.is_zero(),
            format!("with the guard:     {APP} was never down"),
        ),
        (
            shop.is_drained(&unguarded.node).await? && shop.is_drained(&guarded.node).await?,
            format!("{} and {} are drained", unguarded.node, guarded.node),
        ),
        (
            shop.is_at_full_strength().await?,
            format!("{APP} has exactly one pod again"),
        ),
    ])?;
    say("\nRead on in docs/eviction-guard.md.");
    Ok(())
}

/// Drains the application's node, tells what follows, and shows what kubectl printed.
async fn drain_node(plane: &ControlPlane, shop: &Shop) -> Result<Outcome> {
    let (pod, _) = shop.newest_pod(APP)?;
    let drain = Drain::start(plane.admin_kubeconfig(), &pod.node).await?;
    let command = format!("kubectl drain {} --ignore-daemonsets", pod.node);
    let mut story = Reclaim::begin(shop, &pod, &command);
    let outcome = wait::until_some("the pod to move", async || story.advance().await).await?;
    say("\n  kubectl printed:");
    for line in drain.finish().await?.lines() {
        say(&paint(Tone::Faint, &format!("    {line}")));
    }
    Ok(outcome)
}
