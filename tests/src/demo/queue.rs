//! A mix of messages, and the real queue processor draining nodes and releasing their hooks.

use std::time::Duration;

use anyhow::{Context, Result};

use super::hold;
use super::screen::{self, Tone, heading, say};
use super::shop::{DAEMON_SET, Shop};
use super::story::{GUARDED, MIN_AVAILABLE, Story};
use crate::aws::{Aws, Instance, LifecycleAction, Policy, messages};
use crate::cluster::{ControlPlane, Options, Role};
use crate::kubelet::NodeSpec;
use crate::process::Process;
use crate::{product, wait};

const SPOT: &str = "node-a";
const SCALED_IN: &str = "node-b";
const AT_RISK: &str = "node-c";
const UNMANAGED: &str = "node-d";
const QUIET: &str = "node-e";
const LAUNCHED: &str = "node-f";
const DOOMED: [&str; 3] = [SPOT, SCALED_IN, AT_RISK];
const DEPLOYMENTS: [(&str, u32); 3] = [(GUARDED, 4), ("web", 3), ("search", 3)];
const START_TIME: Duration = Duration::from_secs(3);

/// A lifecycle action that holds a node's instance.
struct Hook {
    node: &'static str,
    action: LifecycleAction,
    /// Once it is released: whether its node was drained by then, or ready for a launch.
    timely: Option<bool>,
}

/// What AWS waits for.
struct Cloud {
    aws: Aws,
    hooks: Vec<Hook>,
    launched_is_ready: bool,
}

/// Runs the demo and checks its result. All that it started ends with it, or when it is dropped.
///
/// With `stay_up` it then keeps the cluster and the status page up until it is dropped.
pub async fn queue(stay_up: bool) -> Result<()> {
    say("AWS announces what will happen to a cluster's instances on one SQS queue. Watch");
    say("nth-queue-processor work through a mix of such messages. Kubernetes and the processor");
    say("are real; the nodes and AWS are simulated, all on this machine.");

    heading("1/5  Starting Kubernetes: etcd, API server, controllers and scheduler");
    let plane = ControlPlane::start(Options {
        controllers: true,
        ..Options::default()
    })
    .await?;

    heading("2/5  Deploying a web shop on five nodes");
    let nodes = [SPOT, SCALED_IN, AT_RISK, UNMANAGED, QUIET];
    let mut shop = Shop::open(&plane, &nodes, &DEPLOYMENTS, START_TIME).await?;
    shop.namespace.budget(GUARDED, MIN_AVAILABLE).await?;
    shop.show().await?;
    say(&format!(
        "  A disruption budget keeps {MIN_AVAILABLE} {GUARDED} pods ready. `{DAEMON_SET}` is a DaemonSet."
    ));

    heading("3/5  Starting nth-queue-processor");
    // Outside the shop's pool: nothing here keeps pods off a node that is not ready.
    let launched = NodeSpec {
        ready: false,
        ..NodeSpec::new(LAUNCHED, "new")
    };
    shop.nodes.push(launched.clone());
    let mut cloud = Cloud::start(&shop).await?;
    let account = plane
        .account("nth-queue-processor", Role::watching())
        .await?;
    let mut command = product::queue_processor(&account.kubeconfig, &cloud.aws)?;
    let page = stay_up
        .then(|| hold::serve_page(&mut command))
        .transpose()?;
    let mut processor = Process::spawn(command)?;
    processor.wait_for_log(product::STARTED).await?;
    say(&format!("    reading {}", cloud.aws.queue_url()));

    heading("4/5  AWS sends its messages");
    say("     time  pods gone");
    shop.kubelet.register(&launched).await?;
    let mut story = Story::begin(&shop, &DOOMED);
    let sent = cloud.announce(&shop, &story)?;
    let told = wait::until("the pods to move and the queue to empty", async || {
        processor.ensure_running()?;
        let moved = story.advance().await?;
        Ok(cloud.advance(&shop, &story).await? && moved)
    });
    told.await.with_context(|| processor.log_tail())?;

    heading("5/5  Checking the result");
    shop.show().await?;
    say("");
    check(&shop, &story, &cloud, sent)
        .await
        .with_context(|| processor.log_tail())?;

    if let Some(page) = page {
        let program = product::queue_processor(plane.admin_kubeconfig(), &cloud.aws)?;
        return hold::hold(&mut processor, page, &program, QUIET).await;
    }
    drop((processor, cloud, shop, plane));
    say("\nThe three nodes can go. Everything that the demo started has been stopped.");
    Ok(())
}

impl Cloud {
    async fn start(shop: &Shop) -> Result<Self> {
        let aws = Aws::start().await?;
        aws.set_policy(Policy::full());
        for node in &shop.nodes {
            let instance = Instance::new(&node.instance_id, &node.name);
            aws.add_instance(if node.name == UNMANAGED {
                instance.unmanaged()
            } else {
                instance
            });
        }
        let hooks = [
            (
                SCALED_IN,
                LifecycleAction::terminate(instance_of(shop, SCALED_IN)?),
            ),
            (
                AT_RISK,
                LifecycleAction::terminate(instance_of(shop, AT_RISK)?),
            ),
            (
                LAUNCHED,
                LifecycleAction::launch(instance_of(shop, LAUNCHED)?),
            ),
        ];
        let hooks = hooks.map(|(node, action)| {
            aws.open(&action);
            Hook {
                node,
                action,
                timely: None,
            }
        });
        Ok(Self {
            aws,
            hooks: hooks.into(),
            launched_is_ready: false,
        })
    }

    /// Sends the messages, and returns their number.
    fn announce(&self, shop: &Shop, story: &Story) -> Result<usize> {
        let action = |node| {
            let hook = self.hooks.iter().find(|hook| hook.node == node);
            hook.map(|hook| &hook.action).context("no such hook")
        };
        let mix = [
            (
                messages::spot(instance_of(shop, SPOT)?),
                format!("Spot warning: {SPOT} will be terminated in 120 s"),
            ),
            (
                messages::lifecycle(action(SCALED_IN)?),
                format!("Scale-in: a terminate hook holds {SCALED_IN}"),
            ),
            (
                messages::rebalance(instance_of(shop, AT_RISK)?),
                format!("Rebalance recommendation: {AT_RISK} is at risk"),
            ),
            (
                messages::sns(messages::lifecycle_direct(action(AT_RISK)?)),
                format!("Through SNS: a terminate hook holds {AT_RISK} too"),
            ),
            (
                messages::lifecycle(action(LAUNCHED)?),
                format!("Launch: a hook holds {LAUNCHED}, which is not ready yet"),
            ),
            (
                messages::rebalance(instance_of(shop, UNMANAGED)?),
                format!("Rebalance recommendation: {UNMANAGED}, which lacks the managed tag"),
            ),
            (
                messages::test_notification(),
                "A test notification, which needs nothing".into(),
            ),
        ];
        for (message, text) in &mix {
            self.aws.send(message);
            story.note(Tone::Notice, text);
        }
        Ok(mix.len())
    }

    /// Tells which hooks were released. True once all are, and the queue is empty.
    async fn advance(&mut self, shop: &Shop, story: &Story<'_>) -> Result<bool> {
        for Hook {
            node,
            action,
            timely,
        } in &mut self.hooks
        {
            let (None, Some(completion)) = (*timely, self.aws.action(action).completed) else {
                continue;
            };
            let (may_go_on, next) = if action.launching {
                (self.launched_is_ready, "enters service")
            } else {
                (shop.is_drained(node).await?, "may be terminated")
            };
            *timely = Some(may_go_on && completion.result == "CONTINUE");
            story.note(Tone::Good, &format!("Hook completed: {node} {next}"));
        }
        // Late enough that a hook released without waiting would have shown.
        if !self.launched_is_ready && story.emptied_after.is_some() {
            shop.kubelet.set_ready(LAUNCHED, true).await?;
            self.launched_is_ready = true;
            story.note(Tone::Notice, &format!("{LAUNCHED} turns ready"));
        }
        Ok(self.hooks.iter().all(|hook| hook.timely.is_some()) && self.aws.queue_len() == 0)
    }

    fn were_timely(&self, launching: bool) -> bool {
        let mut hooks = self
            .hooks
            .iter()
            .filter(|hook| hook.action.launching == launching);
        hooks.all(|hook| hook.timely == Some(true))
    }
}

fn instance_of<'a>(shop: &'a Shop, name: &str) -> Result<&'a str> {
    let node = shop.nodes.iter().find(|node| node.name == name);
    Ok(&node.context("no such node")?.instance_id)
}

async fn check(shop: &Shop, story: &Story<'_>, cloud: &Cloud, sent: usize) -> Result<()> {
    let mut drained = true;
    for node in DOOMED {
        drained &= shop.is_drained(node).await?;
    }
    let deletes = cloud.aws.deletes();
    let once = deletes
        .iter()
        .filter(|(id, _)| cloud.aws.message(*id).receives.len() == 1);
    screen::checks(&[
        (
            drained,
            format!(
                "{} are cordoned, with only DaemonSet pods left",
                DOOMED.join(", ")
            ),
        ),
        (
            cloud.were_timely(false),
            "Each terminate hook was completed once its node was empty".into(),
        ),
        (
            cloud.were_timely(true),
            format!("The launch hook was completed once {LAUNCHED} was ready"),
        ),
        (
            once.count() == sent,
            format!("All {sent} messages were delivered once, and deleted"),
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
            shop.is_untouched_but_for(&DOOMED).await?,
            format!("No other node was cordoned or lost a pod, not even {UNMANAGED}"),
        ),
    ])
}
