//! A spot reclaim on a cluster with no room, whose users come through a load balancer.
//!
//! The node holds a single-replica Deployment and all three replicas of a StatefulSet with
//! `maxUnavailable: 1`. A new node holds two pods, so the cluster needs two of them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use k8s_openapi::api::batch::v1::Job;
use kube::Api;
use kube::api::ListParams;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::apps::{Apps, Spec, Stop};
use super::autoscaler;
use super::chart::{self, Release};
use super::cluster::Cluster;
use super::load::Load;
use super::load_balancer::LoadBalancer;
use super::network::GATEWAY;
use super::reclaim::{LEAD, NOTICE, TAIL};
use crate::aws::{Aws, Instance, Policy, QueueOptions, messages};
use crate::{bindings, wait};

/// Requests are counted until the applications are whole again, and for this long at most.
const WINDOW: Duration = Duration::from_secs(150);
/// With the default of 30 s, waiting ends 85 s after the notice. A node comes after 62 to 75 s.
const GRACE_SECONDS: u32 = 10;

/// The header of the table whose rows are [`Outcome::row`].
pub const HEADER: &str = "| Handler | Failed requests: Deployment | Failed requests: StatefulSet | Pods that lose power | Node empty after | Nodes asked for after |\n|---|---|---|---|---|---|";

/// What handles the notice. nth always runs `replace-first`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Handler {
    /// nth, with `RESERVE_CAPACITY` and `WAIT_FOR_LOAD_BALANCERS`
    Both,
    /// nth, without the first
    NoRoom,
    /// nth, without the second
    NoWait,
    /// aws-node-termination-handler
    Incumbent,
}

pub struct Outcome {
    handler: Handler,
    /// For each application: how many requests failed, and how many were sent.
    requests: Vec<(usize, usize)>,
    lost_power: usize,
    emptied: Option<Duration>,
    launches: Vec<Duration>,
}

impl Handler {
    fn label(self) -> &'static str {
        match self {
            Self::Both => "nth, both settings",
            Self::NoRoom => "nth, `RESERVE_CAPACITY` off",
            Self::NoWait => "nth, `WAIT_FOR_LOAD_BALANCERS` off",
            Self::Incumbent => "The incumbent",
        }
    }

    /// Runs the scene on a new cluster.
    pub async fn run(self) -> Result<Outcome> {
        let mut cluster = Cluster::with_room(4, 1).await?;
        let aws = start_aws(&cluster).await?;
        let mut values = chart::queue_values("replace-first", &aws);
        values["reserveCapacity"] = json!(matches!(self, Self::Both | Self::NoWait));
        values["waitForLoadBalancers"] = json!(matches!(self, Self::Both | Self::NoRoom));
        if self == Self::Incumbent {
            values = chart::for_incumbent(&cluster, values).await?;
        }
        let release = Release::install_on_spare(&cluster, "nth", &values).await?;
        let outcome = self.reclaim(&mut cluster, &aws, &release).await;
        if !(outcome.as_ref()).is_ok_and(|it| self != Self::Both || it.check().is_ok()) {
            release.print_log(&cluster.spare.name).await;
            cluster.print_warnings().await;
        }
        outcome
    }

    async fn reclaim(
        self,
        cluster: &mut Cluster,
        aws: &Arc<Aws>,
        release: &Release,
    ) -> Result<Outcome> {
        let specs = [
            Spec::new(Stop::Graceful, 1),
            Spec::new(Stop::Graceful, 3)
                .stateful()
                .budget("maxUnavailable", 1),
        ];
        let mut apps =
            Apps::deploy(cluster, specs.map(|it| it.grace(GRACE_SECONDS)).into()).await?;
        let start = |app| LoadBalancer::start(aws, &apps.namespace, app);
        let balancers = futures::future::try_join_all(apps.all.iter_mut().map(start)).await?;
        release.wait_until_started(&cluster.spare.name).await?;

        let (client, mut launches) = (cluster.client.clone(), Vec::new());
        let kubeconfig = cluster.plane.admin_kubeconfig().to_owned();
        let loads: Vec<_> = (apps.all.iter())
            .map(|app| Load::start(app.service))
            .collect();
        sleep(LEAD).await;
        eprintln!("Sending the spot warning; a node takes a minute to come");
        let notice = Instant::now();
        aws.send(messages::spot(&cluster.doomed.instance_id));
        let measure = async {
            let (emptied, lost_power) = watch(cluster, &apps, &balancers, notice).await?;
            let requests = count(loads, notice).await?;
            if self == Self::Both {
                let jobs = Api::<Job>::all(client.clone());
                wait::until("the placeholders to go", async || {
                    Ok(jobs.list(&ListParams::default()).await?.items.is_empty())
                })
                .await?;
            }
            anyhow::Ok((emptied, lost_power, requests))
        };
        let (emptied, lost_power, requests) = tokio::select! {
            measured = measure => measured?,
            Err(error) = autoscaler::run(&client, &kubeconfig, &mut launches) => return Err(error),
        };
        Ok(Outcome {
            handler: self,
            requests,
            lost_power,
            emptied,
            launches: launches.into_iter().map(|at| at - notice).collect(),
        })
    }
}

/// Returns when the node was first empty, and how many pods it had when its power was cut.
async fn watch(
    cluster: &mut Cluster,
    apps: &Apps,
    balancers: &[LoadBalancer],
    notice: Instant,
) -> Result<(Option<Duration>, usize)> {
    let (mut emptied, mut lost_power) = (None, None);
    while notice.elapsed() < WINDOW {
        cluster.ensure_running()?;
        let left = apps.namespace.pods_on(&cluster.doomed.name).await?.len();
        emptied = emptied.or((left == 0).then(|| notice.elapsed()));
        if notice.elapsed() >= NOTICE && lost_power.is_none() {
            cluster.doomed.subnet.disconnect()?;
            lost_power = Some(left);
        }
        let mut both = balancers.iter().zip(&apps.all);
        if left == 0 && both.all(|(balancer, app)| balancer.count("healthy") == app.replicas) {
            sleep(TAIL).await;
            break;
        }
        sleep(Duration::from_millis(250)).await;
    }
    Ok((emptied, lost_power.unwrap_or_default()))
}

/// For each load: how many requests failed, and how many were sent.
async fn count(loads: Vec<Load>, notice: Instant) -> Result<Vec<(usize, usize)>> {
    let mut counts = Vec::new();
    for sent in futures::future::try_join_all(loads.into_iter().map(Load::finish)).await? {
        let failed: Vec<_> = sent.iter().filter(|it| it.outcome.is_err()).collect();
        ensure!(
            failed.iter().all(|it| it.sent >= notice.into_std()),
            "a request failed before the notice"
        );
        counts.push((failed.len(), sent.len()));
    }
    Ok(counts)
}

/// An account that knows the doomed node, for a cluster that knows TargetGroupBindings.
pub async fn start_aws(cluster: &Cluster) -> Result<Arc<Aws>> {
    bindings::reset(&cluster.client).await?;
    let aws = Aws::start_on(GATEWAY, QueueOptions::default()).await?;
    aws.set_policy(Policy::full());
    aws.add_instance(Instance::new(
        &cluster.doomed.instance_id,
        &cluster.doomed.name,
    ));
    Ok(Arc::new(aws))
}

impl Outcome {
    /// Fails if a request did, or a pod lost power, or more nodes were launched than the pods need.
    pub fn check(&self) -> Result<()> {
        let failed: usize = self.requests.iter().map(|(failed, _)| failed).sum();
        ensure!(failed == 0, "{failed} requests failed");
        ensure!(self.lost_power == 0, "{} pods lost power", self.lost_power);
        ensure!(
            self.launches.len() == 2,
            "{} nodes were launched",
            self.launches.len()
        );
        Ok(())
    }

    pub fn row(&self) -> String {
        let seconds = |time: &Duration| format!("{} s", time.as_secs());
        let requests = (self.requests.iter()).map(|(failed, sent)| format!("{failed} of {sent}"));
        let cells = [
            self.handler.label().to_owned(),
            Vec::from_iter(requests).join(" | "),
            self.lost_power.to_string(),
            self.emptied.as_ref().map_or("Never".into(), seconds),
            Vec::from_iter(self.launches.iter().map(seconds)).join(", "),
        ];
        format!("| {} |", cells.join(" | "))
    }
}
