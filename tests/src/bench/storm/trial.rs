//! One contestant's storm, on a control plane of its own.

use super::{Contestant, SMALL, floor};
use crate::{
    aws::messages,
    bench::{
        Options,
        fleet::Fleet,
        rig::{Handler, QueueProcessor, Rig},
        usage,
    },
    cluster::Role,
    kubelet::Step,
    wait,
};
use anyhow::{Context, Result};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, runtime::WatchStreamExt, runtime::watcher};
use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

const WARNING: Duration = Duration::from_secs(120);
const LONGEST_SMALL_RUN: Duration = Duration::from_secs(900);
/// For the handler's first lists, and for the control plane to come to rest.
const SETTLE: Duration = Duration::from_secs(3);
/// What a handler does after the last pod has left is part of its cost. The wait for an empty
/// queue is bounded, since a handler may never delete a message that was delivered again.
const TIDYING: Duration = Duration::from_secs(30);
pub const DEFAULTS: &[(&str, &str)] = &[("TAINT_NODE", "true")];
pub const TUNED: &[(&str, &str)] = &[
    ("TAINT_NODE", "true"),
    ("WORKERS", "100"),
    ("KUBE_API_QPS", "1000"),
    ("KUBE_API_BURST", "2000"),
];

pub struct Measured {
    pub contestant: Contestant,
    pub nodes: usize,
    pub pods: usize,
    /// Seconds from the warnings; `None` if the run was stopped first.
    pub cordoned: Option<f64>,
    pub drained: Option<f64>,
    pub out_in_time: usize,
    pub api_requests: usize,
    /// The floor has no process of its own.
    pub cost: Option<Cost>,
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub aws_requests: usize,
    pub peak_mib: f64,
    pub cpu_seconds: f64,
}

pub async fn run(options: &Options, contestant: Contestant, nodes: usize) -> Result<Measured> {
    let mut rig = Rig::start(options, false).await?;
    if contestant == Contestant::NthIncumbentRole {
        rig.account = rig.plane.account("narrow", Role::incumbent()).await?;
    }
    let fleet = Fleet::register(&rig, nodes).await?;
    fleet.place_pods(&rig).await?;
    fleet.wait_until_ready(&rig).await?;
    let all_cordoned = tokio::spawn(all_cordoned(Api::all(rig.plane.client()?), nodes));
    let all_cordoned = AbortOnDropHandle::new(all_cordoned);
    let mut processor = start(&rig, contestant, &fleet).await?;
    let bare_client = floor::client(&rig.account).await?;
    sleep(SETTLE).await;

    let limit = if nodes <= SMALL {
        LONGEST_SMALL_RUN
    } else {
        WARNING
    };
    let cpu_before = (processor.as_ref())
        .map(|processor| usage::total_cpu(processor.process.pid()))
        .transpose()?;
    let mut seen = rig.kubelet.timeline().len();
    eprintln!("storm: {}, {nodes} nodes", contestant.label());
    let (began, began_at) = (Instant::now(), Timestamp::now());
    match &processor {
        Some(processor) => {
            for node in &fleet.nodes {
                processor.aws.send(messages::spot(&node.instance_id));
            }
        }
        None => floor::drain(&bare_client, &fleet).await?,
    }

    let mut departures = Vec::new();
    wait::within(Duration::MAX, "the storm to end", async || {
        let events = rig.kubelet.timeline_from(seen);
        seen += events.len();
        let gone = events.iter().filter(|event| event.step == Step::Gone);
        departures.extend(gone.map(|event| event.at - began));
        let mut over = departures.len() == fleet.pods();
        if let Some(processor) = &mut processor {
            processor.process.ensure_running()?;
            let quiet = began.elapsed() - departures.last().copied().unwrap_or_default();
            over &= processor.aws.queue_len() == 0 || quiet > TIDYING;
        }
        Ok((over || began.elapsed() > limit).then_some(()))
    })
    .await?;

    let cost = (processor.as_ref().zip(cpu_before))
        .map(|(processor, cpu_before)| cost(processor, began, cpu_before))
        .transpose()?;
    drop(processor);
    let cordoned = if all_cordoned.is_finished() {
        Some((all_cordoned.await? - began).as_secs_f64())
    } else {
        None
    };
    let last = departures.last();
    Ok(Measured {
        contestant,
        nodes,
        pods: fleet.pods(),
        cordoned,
        drained: (last.filter(|_| departures.len() == fleet.pods())).map(Duration::as_secs_f64),
        out_in_time: departures.iter().filter(|&&at| at <= WARNING).count(),
        api_requests: count_requests(&rig, began_at)?,
        cost,
    })
}

async fn start(rig: &Rig, contestant: Contestant, fleet: &Fleet) -> Result<Option<QueueProcessor>> {
    let incumbent = || rig.handlers.iter().find(|handler| handler.is_incumbent());
    let (handler, settings) = match contestant {
        Contestant::Floor => return Ok(None),
        Contestant::Nth | Contestant::NthIncumbentRole => (Some(&Handler::Ours), DEFAULTS),
        Contestant::IncumbentTuned => (incumbent(), TUNED),
        Contestant::Incumbent => (incumbent(), DEFAULTS),
    };
    let handler = handler.context("this contestant needs --incumbent")?;
    let processor = rig.queue_processor(handler, &fleet.nodes, settings).await?;
    Ok(Some(processor))
}

/// When a watch has shown that many nodes as unschedulable.
async fn all_cordoned(api: Api<Node>, nodes: usize) -> Instant {
    let only_cordoned = watcher::Config::default().fields("spec.unschedulable=true");
    let events = watcher(api, only_cordoned).default_backoff();
    let mut events = events.applied_objects().boxed();
    let mut names = HashSet::new();
    while names.len() < nodes {
        if let Some(Ok(node)) = events.next().await {
            names.insert(node.name_any());
        }
    }
    Instant::now()
}

fn cost(processor: &QueueProcessor, began: Instant, cpu_before: Duration) -> Result<Cost> {
    let (pid, calls) = (processor.process.pid(), processor.aws.all_calls());
    let mut by_operation = BTreeMap::<&str, usize>::new();
    for call in calls.iter().filter(|call| call.at >= began) {
        *by_operation.entry(&call.operation).or_default() += 1;
    }
    eprintln!("storm: {by_operation:?}");
    Ok(Cost {
        aws_requests: by_operation.values().sum(),
        peak_mib: usage::peak_mib(pid)?,
        cpu_seconds: (usage::total_cpu(pid)? - cpu_before).as_secs_f64(),
    })
}

/// Also prints them by kind.
fn count_requests(rig: &Rig, since: Timestamp) -> Result<usize> {
    let mut by_kind = BTreeMap::<String, usize>::new();
    for request in rig.plane.requests(&rig.account)? {
        if request.at >= since {
            let kind = format!("{} {} {}", request.verb, request.resource, request.code);
            *by_kind.entry(kind).or_default() += 1;
        }
    }
    eprintln!("storm: {by_kind:?}");
    Ok(by_kind.values().sum())
}
