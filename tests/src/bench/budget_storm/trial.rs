//! One contestant's storm at one notice, on a control plane of its own.

use super::{Contestant, DEPLOYMENTS, FULL_NOTICE, MAX_UNAVAILABLE, NODES, REPLICAS};
use crate::{
    aws::messages,
    bench::{
        Options,
        rig::{Handler, QueueProcessor, Rig},
        storm,
    },
    downtime::Downtime,
    fixtures::PodSpec,
    kubelet::{NodeSpec, PodEvent, Step},
    wait,
};
use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ListParams;
use std::{
    iter,
    ops::RangeInclusive,
    time::{Duration, Instant},
};
use tokio::time::sleep;

const POOL: &str = "bench";
const PODS: usize = DEPLOYMENTS * REPLICAS;
const START_MILLIS: RangeInclusive<u64> = 10_000..=30_000;
const STOP: Duration = Duration::from_secs(2);
const GRACE_SECONDS: u32 = 30;
/// For the handler's first lists, and for the controllers' rate limiters to fill up again.
const SETTLE: Duration = Duration::from_secs(3);

pub struct Measured {
    pub contestant: Contestant,
    pub notice: u8,
    /// Pods that were still on a reclaimed node at the deadline, stopping or not.
    pub lost_power: usize,
    /// The fewest serving pods of any Deployment, up to the deadline.
    pub lowest: usize,
    /// The same, with the loss of power.
    pub lowest_after: usize,
    /// Deployments that had fewer serving pods than their budgets demand, up to the deadline.
    pub budgets_broken: usize,
    /// From the warnings until the last pod had left the reclaimed nodes, if it did.
    pub emptied: Option<Duration>,
}

pub async fn run(options: &Options, contestant: Contestant, notice: u8) -> Result<Measured> {
    let rig = Rig::start(options, true).await?;
    let doomed = add_nodes(&rig, "spot", PODS / NODES).await?;
    deploy(&rig).await?;
    add_nodes(&rig, "spare", 2 * PODS / NODES).await?;
    let mut processor = start(&rig, contestant, &doomed).await?;
    sleep(SETTLE).await;

    eprintln!("budget-storm: {}, {notice} s", contestant.label());
    let began = warn(&processor, &doomed, notice).await?;
    let deadline = began + Duration::from_secs(notice.into());
    wait::within(Duration::MAX, "the storm to end", async || {
        processor.process.ensure_running()?;
        let timeline = rig.kubelet.timeline();
        let moved = emptied_at(&doomed, &timeline).is_some()
            && apps().all(|app| Downtime::of(&app, &timeline).serving() == REPLICAS);
        Ok((moved || Instant::now() >= deadline).then_some(()))
    })
    .await?;

    let before = rig.kubelet.timeline();
    print_progress(&before, began);
    let cuts = doomed.iter().map(|node| rig.kubelet.power_off(&node.name));
    futures::future::try_join_all(cuts).await?;
    let after = rig.kubelet.timeline();
    let lost = after.iter().filter(|event| event.step == Step::LostPower);
    let broken = fewest_serving(&before).filter(|&count| count < REPLICAS - MAX_UNAVAILABLE);
    Ok(Measured {
        contestant,
        notice,
        lost_power: lost.count(),
        lowest: fewest_serving(&before).min().unwrap_or_default(),
        lowest_after: fewest_serving(&after).min().unwrap_or_default(),
        budgets_broken: broken.count(),
        emptied: emptied_at(&doomed, &before).map(|at| at - began),
    })
}

fn apps() -> impl Iterator<Item = String> {
    (0..DEPLOYMENTS).map(|number| format!("app-{number}"))
}

async fn add_nodes(rig: &Rig, prefix: &str, room: usize) -> Result<Vec<NodeSpec>> {
    let mut nodes = Vec::new();
    for number in 0..NODES {
        let node = NodeSpec {
            room: room.try_into()?,
            ..NodeSpec::new(&format!("{prefix}-{number}"), POOL)
        };
        rig.kubelet.register(&node).await?;
        nodes.push(node);
    }
    Ok(nodes)
}

/// Creates the Deployments and their budgets, and waits until each budget has counted its pods.
async fn deploy(rig: &Rig) -> Result<()> {
    // Seeded, so that every contestant meets the same start times.
    let mut random = fastrand::Rng::with_seed(1);
    for app in apps() {
        let later = iter::repeat_with(|| Duration::from_millis(random.u64(START_MILLIS)));
        let starts = iter::repeat_n(Duration::ZERO, REPLICAS).chain(later.take(3 * REPLICAS));
        let template = PodSpec::new(&app)
            .in_pool(POOL)
            .starts_in_turn(starts)
            .stops_in(STOP)
            .grace(GRACE_SECONDS);
        rig.namespace
            .deployment(template, REPLICAS.try_into()?)
            .await?;
    }
    for app in apps() {
        rig.namespace.wait_until_running(&app, REPLICAS).await?;
        rig.namespace
            .budget_of_unavailable(&app, MAX_UNAVAILABLE.try_into()?)
            .await?;
    }
    let budgets = rig.namespace.api::<PodDisruptionBudget>();
    wait::until("the budgets to count their pods", async || {
        let mut budgets = budgets.list(&ListParams::default()).await?.into_iter();
        Ok(budgets.all(|it| it.status.is_some_and(|it| it.disruptions_allowed > 0)))
    })
    .await
}

async fn start(rig: &Rig, contestant: Contestant, nodes: &[NodeSpec]) -> Result<QueueProcessor> {
    let strategy = match contestant {
        Contestant::ReplaceFirst => "replace-first",
        Contestant::Evict => "evict",
        Contestant::IncumbentTuned => {
            let incumbent = rig.handlers.iter().find(|handler| handler.is_incumbent());
            let incumbent = incumbent.context("this contestant needs --incumbent")?;
            return rig.queue_processor(incumbent, nodes, storm::TUNED).await;
        }
    };
    let settings = [storm::DEFAULTS, &[("DRAIN_STRATEGY", strategy)]].concat();
    rig.queue_processor(&Handler::Ours, nodes, &settings).await
}

/// Sends warnings that have `notice` seconds left, and returns when that was.
async fn warn(processor: &QueueProcessor, nodes: &[NodeSpec], notice: u8) -> Result<Instant> {
    // A warning's time has whole seconds.
    let next_second = Timestamp::from_second(Timestamp::now().as_second() + 1)?;
    sleep(next_second.duration_since(Timestamp::now()).unsigned_abs()).await;
    let issued = next_second - SignedDuration::from_secs((FULL_NOTICE - notice).into());
    let began = Instant::now();
    for node in nodes {
        let warning = messages::spot(&node.instance_id);
        processor.aws.send(messages::dated(warning, issued));
    }
    Ok(began)
}

/// Shows which step held the storm up.
fn print_progress(timeline: &[PodEvent], began: Instant) {
    let seconds = |is_step: fn(Step) -> bool| {
        let events = timeline.iter().filter(|event| is_step(event.step));
        let times: Vec<_> = events
            .filter_map(|event| event.at.checked_duration_since(began))
            .collect();
        let last = times.last().copied().unwrap_or_default();
        format!("{} by {} s", times.len(), last.as_secs())
    };
    eprintln!(
        "budget-storm: pods placed: {}; Ready: {}; asked to stop: {}",
        seconds(|step| step == Step::Placed),
        seconds(|step| step == Step::Ready),
        seconds(|step| matches!(step, Step::AskedToStop { .. })),
    );
}

fn fewest_serving(timeline: &[PodEvent]) -> impl Iterator<Item = usize> {
    apps().map(|app| Downtime::fewest_serving(&app, REPLICAS, timeline))
}

/// When the last pod left these nodes, if none is left.
fn emptied_at(nodes: &[NodeSpec], timeline: &[PodEvent]) -> Option<Instant> {
    let steps = |step| {
        let events = timeline.iter().filter(move |event| event.step == step);
        events.filter(|event| nodes.iter().any(|node| node.name == event.node))
    };
    let last = steps(Step::Gone).next_back()?;
    (steps(Step::Gone).count() == steps(Step::Placed).count()).then_some(last.at)
}
