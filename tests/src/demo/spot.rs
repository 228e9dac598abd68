//! Two spot reclaims hit an application with one replica: one drained by eviction, one by replacement.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};

use super::hold;
use super::reclaim::{Outcome, Reclaim};
use super::screen::{self, heading, say};
use super::shop::{DAEMON_SET, Shop};
use crate::cluster::{Account, ControlPlane, Options, Role};
use crate::imds::Imds;
use crate::process::Process;
use crate::{product, wait};

const APP: &str = "checkout";
const SPARE: &str = "node-d";
const START_TIME: Duration = Duration::from_secs(5);
const NOTICE_PERIOD: Duration = Duration::from_secs(120);

/// An agent that has drained its node, and still runs.
struct Agent {
    process: Process,
    page: Option<SocketAddr>,
    _imds: Imds,
}

/// Runs the demo and checks its result. All that it started ends with it, or when it is dropped.
///
/// With `stay_up` it then keeps the cluster and a status page up until it is dropped.
pub async fn spot(stay_up: bool) -> Result<()> {
    say("AWS can take back a spot instance at two minutes' notice. Watch that happen twice to an");
    say("app with one replica: first nth-agent evicts its pod, then it replaces the pod first.");
    say("Kubernetes and the agent are real; the nodes and AWS are simulated, on this machine.");

    heading("1/5  Starting Kubernetes: etcd, API server, controllers and scheduler");
    let plane = ControlPlane::start(Options {
        controllers: true,
        ..Options::default()
    })
    .await?;
    let account = plane.account("nth-agent", Role::strategies()).await?;

    heading(&format!("2/5  Deploying `{APP}` on one of three nodes"));
    let nodes = ["node-a", "node-b", "node-c"];
    let mut shop = Shop::open(&plane, &nodes, &[(APP, 1)], START_TIME).await?;
    shop.show().await?;
    say(&format!(
        "  A {APP} pod takes {} s to start. `{DAEMON_SET}` is a DaemonSet, and stays where it is.",
        START_TIME.as_secs()
    ));

    heading("3/5  DRAIN_STRATEGY=evict, the default: stop the pod, and Kubernetes starts another");
    let (evicted, _) = reclaim(&shop, &account, "evict", false).await?;

    heading("4/5  DRAIN_STRATEGY=replace-first: start another pod, then stop the old one");
    let (replaced, mut agent) = reclaim(&shop, &account, "replace-first", stay_up).await?;

    heading("5/5  Checking the result");
    shop.show().await?;
    say("");
    check(&shop, &evicted, &replaced).await?;

    if let Some(page) = agent.page {
        let node = shop.newest_pod(APP)?.1.clone();
        shop.add_node(SPARE).await?;
        say(&format!(
            "\n  {SPARE} has joined, so that {APP} has somewhere to go."
        ));
        let imds = Imds::start(&node.instance_id).await?;
        let mut program = product::agent(&node.name, plane.admin_kubeconfig(), &imds.url())?;
        program.env("DRAIN_STRATEGY", "replace-first");
        return hold::hold(&mut agent.process, page, &program, &node.name).await;
    }
    drop((agent, shop, plane));
    say("\nEverything that the demo started has been stopped. Read on in docs/strategies.md.");
    Ok(())
}

/// Starts an agent on the application's node, gives it a spot notice, and tells what follows.
async fn reclaim(
    shop: &Shop,
    account: &Account,
    strategy: &str,
    with_page: bool,
) -> Result<(Outcome, Agent)> {
    let (pod, node) = shop.newest_pod(APP)?;
    let imds = Imds::start(&node.instance_id).await?;
    let mut command = product::agent(&pod.node, &account.kubeconfig, &imds.url())?;
    command.env("DRAIN_STRATEGY", strategy);
    let page = with_page
        .then(|| hold::serve_page(&mut command))
        .transpose()?;
    let mut agent = Process::spawn(command)?;
    agent.wait_for_log(product::STARTED).await?;

    let notice = format!(
        "Spot notice: AWS takes {} in {} s",
        pod.node,
        NOTICE_PERIOD.as_secs()
    );
    let mut reclaim = Reclaim::begin(shop, &pod, &notice);
    imds.raise_spot();
    let told = wait::until_some("the pod to move", async || {
        agent.ensure_running()?;
        reclaim.advance().await
    });
    let outcome = told.await.with_context(|| agent.log_tail())?;
    let agent = Agent {
        process: agent,
        page,
        _imds: imds,
    };
    Ok((outcome, agent))
}

async fn check(shop: &Shop, evicted: &Outcome, replaced: &Outcome) -> Result<()> {
    let (first, second) = (&evicted.node, &replaced.node);
    let slowest = evicted.emptied_after.max(replaced.emptied_after);
    screen::checks(&[
        (
            !evicted.downtime.is_zero(),
            format!(
                "evict:          {APP} was down for {:.1} s",
                evicted.downtime.as_secs_f64()
            ),
        ),
        (
            replaced.downtime.is_zero(),
            format!("replace-first:  {APP} was never down"),
        ),
        (
            shop.is_drained(first).await?
                && shop.is_drained(second).await?
                && slowest < NOTICE_PERIOD,
            format!(
                "{first} and {second} were each drained within {:.1} s of the {} s allowed",
                slowest.as_secs_f64(),
                NOTICE_PERIOD.as_secs()
            ),
        ),
        (
            shop.is_at_full_strength().await?,
            format!("{APP} has exactly one pod again"),
        ),
        (
            shop.is_untouched_but_for(&[first, second]).await?,
            "The third node was not cordoned, and lost no pod".into(),
        ),
    ])
}
