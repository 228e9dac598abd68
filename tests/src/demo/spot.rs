//! A spot notice, and the real agent moving a node's pods.

use std::time::Duration;

use anyhow::{Context, Result};

use super::screen::{self, Tone, heading, say};
use super::shop::{DAEMON_SET, GUARDED, MIN_AVAILABLE, Shop};
use super::story::Story;
use crate::cluster::{ControlPlane, Options, Role};
use crate::imds::Imds;
use crate::process::Process;
use crate::{product, wait};

const NOTICE_PERIOD: Duration = Duration::from_secs(120);

/// One node's emulated metadata service, and the agent that polls it.
struct Instance {
    node: String,
    imds: Imds,
    agent: Process,
}

/// Runs the demo and checks its result. All that it started ends with it, or when it is dropped.
pub async fn spot() -> Result<()> {
    say("AWS can take back a spot instance at two minutes' notice. Watch nth-agent move the");
    say("pods off such a node in time. Kubernetes and the agent are real; the nodes and AWS");
    say("are simulated, all on this machine.");

    heading("1/5  Starting Kubernetes: etcd, API server, controllers and scheduler");
    let plane = ControlPlane::start(Options {
        controllers: true,
        ..Options::default()
    })
    .await?;

    heading("2/5  Deploying a web shop on three nodes");
    let shop = Shop::open(&plane, &["node-a", "node-b", "node-c"]).await?;
    shop.show().await?;
    say(&format!(
        "  A disruption budget keeps {MIN_AVAILABLE} {GUARDED} pods ready. `{DAEMON_SET}` is a DaemonSet."
    ));

    heading("3/5  Starting nth-agent on each node");
    let mut instances = start_agents(&plane, &shop).await?;
    let mut doomed = instances.swap_remove(most_guarded_pods(&shop).await?);

    heading(&format!("4/5  AWS reclaims {}", doomed.node));
    say("     time  pods gone");
    let notice = format!(
        "Spot notice: {} will be terminated in {} s",
        doomed.node,
        NOTICE_PERIOD.as_secs()
    );
    let mut story = Story::begin(&shop, &[&doomed.node]);
    story.note(Tone::Notice, &notice);
    doomed.imds.raise_spot();
    let told = wait::until("the pods to move", async || {
        doomed.agent.ensure_running()?;
        story.advance().await
    });
    told.await.with_context(|| doomed.agent.log_tail())?;

    heading("5/5  Checking the result");
    shop.show().await?;
    say("");
    check(&shop, &story, &doomed.node)
        .await
        .with_context(|| doomed.agent.log_tail())?;

    drop((doomed, instances, shop, plane));
    say("\nThe node can go. Everything that the demo started has been stopped.");
    Ok(())
}

async fn start_agents(plane: &ControlPlane, shop: &Shop) -> Result<Vec<Instance>> {
    let account = plane.account("nth-agent", Role::watching()).await?;
    let mut instances = Vec::new();
    for node in &shop.nodes {
        let imds = Imds::start(&node.instance_id).await?;
        let mut agent = Process::spawn(product::agent(
            &node.name,
            &account.kubeconfig,
            &imds.url(),
        )?)?;
        agent.wait_for_log(product::STARTED).await?;
        say(&format!(
            "    {}  watching the metadata of instance {}",
            node.name, node.instance_id
        ));
        instances.push(Instance {
            node: node.name.clone(),
            imds,
            agent,
        });
    }
    Ok(instances)
}

/// The index of the node where the disruption budget matters most.
async fn most_guarded_pods(shop: &Shop) -> Result<usize> {
    let mut counts = Vec::new();
    for node in &shop.nodes {
        counts.push(shop.apps_on(&node.name).await?.remove(GUARDED));
    }
    (0..counts.len())
        .max_by_key(|&index| counts[index])
        .context("the shop has no nodes")
}

async fn check(shop: &Shop, story: &Story<'_>, node: &str) -> Result<()> {
    let emptied_after = story.emptied_after.unwrap_or(Duration::MAX);
    screen::checks(&[
        (
            shop.is_drained(node).await?,
            format!("{node} is cordoned, and only its DaemonSet pod is left"),
        ),
        (
            emptied_after < NOTICE_PERIOD,
            format!(
                "The drain took {:.1} s of the {} s allowed",
                emptied_after.as_secs_f64(),
                NOTICE_PERIOD.as_secs()
            ),
        ),
        (
            shop.is_at_full_strength().await?,
            "Every Deployment has all its replicas again".into(),
        ),
        (
            story.fewest_guarded >= MIN_AVAILABLE as usize,
            format!("{GUARDED} never had fewer than {MIN_AVAILABLE} ready pods"),
        ),
        (
            shop.is_untouched_but_for(&[node]).await?,
            "No other node was cordoned or lost a pod".into(),
        ),
    ])
}
