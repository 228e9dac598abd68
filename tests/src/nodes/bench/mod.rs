//! The benchmark `requests`: how many requests fail in a reclaim, by handler and strategy.
//!
//! The two nodes are reclaimed in turn, so each reclaim leaves the pods in place for the next.
//! Every contestant is a release of the chart, whose agent runs where a node's label names it.

mod report;

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::apps::{Apps, Spec};
use super::chart::{self, Release};
use super::cluster::Cluster;
use super::files;
use super::reclaim::{Outcome, Reclaim};
use crate::bench::usage;
use crate::fixtures::patch;

const CONTESTANT_LABEL: &str = "contestant";

/// The notice comes at a random moment of this span. It is a multiple of the incumbent's 2 s poll,
/// and of the 1 s periods of the kubelet and kube-proxy, so no contestant keeps step with them.
const JITTER_MILLIS: u64 = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Contestant {
    ReplaceFirst,
    Evict,
    Incumbent,
}

impl Contestant {
    fn name(self) -> &'static str {
        match self {
            Self::ReplaceFirst => "replace-first",
            Self::Evict => "evict",
            Self::Incumbent => "incumbent",
        }
    }

    async fn install(self, cluster: &Cluster) -> Result<Release> {
        let mut values = match self {
            Self::ReplaceFirst | Self::Evict => chart::agent_values(self.name()),
            Self::Incumbent => chart::for_incumbent(cluster, chart::agent_values("")).await?,
        };
        values["nodeSelector"] = json!({CONTESTANT_LABEL: self.name()});
        Release::install(cluster, self.name(), &values).await
    }
}

/// A contestant's reclaims so far. Each has an outcome for every application, in the same order.
struct Record {
    contestant: Contestant,
    reclaims: Vec<Vec<Outcome>>,
}

pub async fn run(reclaims: u16) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build; `cargo xtask bench requests` measures a release build.");
    }
    let machine = usage::machine()?;
    let mut cluster = Cluster::start().await?;
    let mut contestants = vec![Contestant::ReplaceFirst, Contestant::Evict];
    contestants.extend(files::has_incumbent().then_some(Contestant::Incumbent));
    let (mut releases, mut records) = (Vec::new(), Vec::new());
    for contestant in contestants {
        releases.push(contestant.install(&cluster).await?);
        records.push(Record {
            contestant,
            reclaims: Vec::new(),
        });
    }
    let apps = Apps::deploy(&cluster, Spec::plain()).await?;

    let mut order: Vec<_> = (0..records.len()).collect();
    for round in 1..=reclaims {
        // So that none always has the same node, or follows the same other.
        fastrand::shuffle(&mut order);
        for &index in &order {
            let (record, release) = (&mut records[index], &releases[index]);
            eprintln!(
                "Reclaim {round} of {reclaims}: {}",
                record.contestant.name()
            );
            let outcomes = reclaim(&mut cluster, &apps, record.contestant, release).await;
            if outcomes.is_err() {
                release.print_log(&cluster.doomed.name).await;
                cluster.print_warnings().await;
            }
            record.reclaims.push(outcomes?);
        }
    }

    println!("{machine}\n\n{}", report::tables(&records));
    let lost = (records.iter())
        .filter(|record| record.contestant == Contestant::ReplaceFirst)
        .flat_map(|record| record.reclaims.iter().flatten().flat_map(Outcome::failures))
        .count();
    ensure!(lost == 0, "replace-first lost {lost} requests");
    Ok(())
}

/// Reclaims the doomed node under a new agent, and then makes it the spare.
async fn reclaim(
    cluster: &mut Cluster,
    apps: &Apps,
    contestant: Contestant,
    release: &Release,
) -> Result<Vec<Outcome>> {
    let node = cluster.doomed.name.clone();
    let label = |name: Option<&str>| json!({"metadata": {"labels": {CONTESTANT_LABEL: name}}});
    patch(&cluster.nodes(), &node, label(Some(contestant.name()))).await?;
    release.wait_until_started(&node).await?;
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..JITTER_MILLIS))).await;

    let reclaim = Reclaim::begin(apps).await?;
    cluster.doomed.metadata.raise_spot()?;
    let outcomes = reclaim.finish(cluster).await?;
    for outcome in &outcomes {
        eprintln!("  {}", outcome.summary());
    }

    patch(&cluster.nodes(), &node, label(None)).await?;
    release.wait_until_gone(&node).await?;
    cluster.doomed.metadata.withdraw_spot()?;
    cluster.reopen(&node).await?;
    std::mem::swap(&mut cluster.doomed, &mut cluster.spare);
    Ok(outcomes)
}
