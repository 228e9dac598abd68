//! The tests: the chart with `replace-first`, and a spot reclaim that no client notices.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::apps::{Apps, Spec, Stop};
use super::chart::{self, DRAINED, Release};
use super::cluster::Cluster;
use super::full_cluster::{self, Handler};
use super::reclaim::{Outcome, Reclaim};
use super::{drains, local_traffic, manual, notify, production};
use crate::aws::{Aws, Policy, messages};
use crate::fixtures::is_ready;
use crate::{admission, wait};

const STRATEGY: &str = "replace-first";

/// How long the budget refuses: past the 10 s after which a kubelet rewrites a pod's status.
const REFUSAL: Duration = Duration::from_secs(12);
/// One of two pods gets none of this time's 40 requests only if it is out of the Service.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

/// A test on real nodes.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Case {
    /// The agent reads a spot notice from instance metadata
    Agent,
    /// The queue processor receives a spot warning
    Queue,
    /// A budget refuses the eviction, and the old pod keeps serving
    Refused,
    /// A policy refuses the eviction of a pod that has left its Service, and the pod returns
    Reinstated,
    /// `kubectl drain` fails requests without the eviction guard, and none with it
    Drain,
    /// Both replicas of the eviction guard are killed in the middle of `kubectl drain`
    GuardKilled,
    /// The cluster is full, an autoscaler takes a minute, and users come through a load balancer
    FullCluster,
    /// The node is a load balancer's only target, by `externalTrafficPolicy: Local`
    LocalTraffic,
    /// A container reads its node's deadline through the downward API
    Notify,
    /// The recommended values for metadata mode
    ProductionAgent,
    /// The recommended values for queue mode
    ProductionQueue,
    /// The `kubectl` and `helm` commands of the docs
    Manual,
}

impl Case {
    pub(super) async fn run(self) -> Result<()> {
        if let Self::FullCluster = self {
            let outcome = Handler::Both.run().await?;
            println!("{}\n{}", full_cluster::HEADER, outcome.row());
            return outcome.check();
        }
        let mut cluster = Cluster::start().await?;
        let aws = full_cluster::start_aws(&cluster).await?;
        let values = match self {
            Self::Queue => chart::queue_values(STRATEGY, &aws),
            Self::Drain | Self::GuardKilled => chart::guard_values(),
            Self::LocalTraffic => local_traffic::values(&aws),
            Self::Notify => notify::values(),
            Self::ProductionAgent => return production::run(&mut cluster, None).await,
            Self::ProductionQueue => return production::run(&mut cluster, Some(&aws)).await,
            Self::Manual => return manual::run(&cluster, &aws).await,
            _ => chart::agent_values(STRATEGY),
        };
        let release = Release::install_on_spare(&cluster, "nth", &values).await?;
        let result = match self {
            Self::Agent => agent(&mut cluster, &release).await,
            Self::Queue => queue(&mut cluster, &release, &aws).await,
            Self::Refused => refused(&mut cluster, &release).await,
            Self::Reinstated => reinstated(&mut cluster, &release).await,
            Self::Drain => drains::without_and_with_guard(&mut cluster, &release).await,
            Self::GuardKilled => drains::guard_killed(&mut cluster, &release).await,
            Self::LocalTraffic => local_traffic::scale_in(&mut cluster, &release, &aws).await,
            Self::Notify => notify::run(&mut cluster, &release).await,
            Self::FullCluster | Self::ProductionAgent | Self::ProductionQueue | Self::Manual => {
                unreachable!("they have returned")
            }
        };
        if result.is_err() {
            release.print_log(&cluster.doomed.name).await;
            release.print_log(&cluster.spare.name).await;
            cluster.print_warnings().await;
        }
        result
    }
}

fn every_kind_of_app() -> Vec<Spec> {
    let mut specs = Spec::plain();
    specs.push(Spec::new(Stop::Abrupt, 1).budget("minAvailable", 1));
    specs.push(Spec::new(Stop::Abrupt, 3).budget("maxUnavailable", 1));
    specs
}

async fn agent(cluster: &mut Cluster, release: &Release) -> Result<()> {
    let apps = Apps::deploy(cluster, every_kind_of_app()).await?;
    release.wait_until_started(&cluster.doomed.name).await?;

    let reclaim = Reclaim::begin(&apps).await?;
    cluster.doomed.metadata.raise_spot()?;
    ensure_none_failed(&reclaim.finish(cluster).await?)?;
    release.wait_for_log(&cluster.doomed.name, DRAINED).await
}

async fn queue(cluster: &mut Cluster, release: &Release, aws: &Aws) -> Result<()> {
    aws.set_policy(Policy::incumbent());
    let apps = Apps::deploy(cluster, every_kind_of_app()).await?;
    release.wait_until_started(&cluster.spare.name).await?;

    let reclaim = Reclaim::begin(&apps).await?;
    aws.send(messages::spot(&cluster.doomed.instance_id));
    ensure_none_failed(&reclaim.finish(cluster).await?)?;
    release.wait_for_log(&cluster.spare.name, DRAINED).await?;
    wait::until("the message to be deleted", async || {
        Ok(aws.queue_len() == 0)
    })
    .await
}

async fn refused(cluster: &mut Cluster, release: &Release) -> Result<()> {
    // The budget needs both the old pod and its replacement.
    let spec = Spec::new(Stop::Abrupt, 1).budget("minAvailable", 2);
    let apps = Apps::deploy(cluster, vec![spec]).await?;
    release.wait_until_started(&cluster.doomed.name).await?;

    let reclaim = Reclaim::begin(&apps).await?;
    cluster.doomed.metadata.raise_spot()?;
    wait::until("the replacement to be Ready", async || {
        Ok(apps
            .namespace
            .pods_on(&cluster.spare.name)
            .await?
            .iter()
            .any(is_ready))
    })
    .await?;
    wait::holds(REFUSAL, "the old pod is not evicted", async || {
        let pods = apps.namespace.pods_on(&cluster.doomed.name).await?;
        Ok(pods
            .iter()
            .any(|pod| pod.metadata.deletion_timestamp.is_none()))
    })
    .await?;
    let allowed = Instant::now();
    apps.namespace.set_budget(&apps.all[0].name, 1).await?;

    let outcomes = reclaim.finish(cluster).await?;
    let answers = outcomes[0].old_answers().filter(|sent| *sent < allowed);
    let times: Vec<_> = answers.chain([allowed]).collect();
    let silence = times
        .windows(2)
        .map(|pair| pair[1] - pair[0])
        .max()
        .unwrap_or(Duration::MAX);
    ensure!(
        silence < LONGEST_SILENCE,
        "the old pod answered nothing for {silence:.1?} while the budget refused its eviction"
    );
    ensure_none_failed(&outcomes)?;
    release.wait_for_log(&cluster.doomed.name, DRAINED).await
}

async fn reinstated(cluster: &mut Cluster, release: &Release) -> Result<()> {
    let spec = Spec::new(Stop::Abrupt, 1).budget("minAvailable", 1);
    let apps = Apps::deploy(cluster, vec![spec]).await?;
    let (client, namespace) = (cluster.client.clone(), apps.namespace.name());
    let passes = admission::IS_RESERVATION;
    admission::require(&client, namespace, "CREATE", "pods/eviction", passes).await?;
    release.wait_until_started(&cluster.doomed.name).await?;

    let reclaim = Reclaim::begin(&apps).await?;
    cluster.doomed.metadata.raise_spot()?;
    release
        .wait_for_log(&cluster.doomed.name, "denied request")
        .await?;
    let refused = Instant::now();
    tokio::time::sleep(REFUSAL / 2).await;
    admission::lift(&client, namespace).await?;

    let outcomes = reclaim.finish(cluster).await?;
    ensure!(
        outcomes[0].old_answers().any(|sent| sent > refused),
        "the old pod answered nothing after its eviction was refused"
    );
    ensure_none_failed(&outcomes)?;
    release.wait_for_log(&cluster.doomed.name, DRAINED).await
}

pub(super) fn ensure_none_failed(outcomes: &[Outcome]) -> Result<()> {
    for outcome in outcomes {
        println!("  {}", outcome.summary());
    }
    let failed = outcomes.iter().flat_map(Outcome::failures).count();
    ensure!(failed == 0, "{failed} requests failed");
    Ok(())
}
