//! Benchmarks of the built binaries, alone or beside aws-node-termination-handler.
//!
//! Each scenario is a module with a function that returns its figures.

mod availability;
mod big_idle;
mod budget;
mod budget_storm;
mod figure;
mod fleet;
mod floods;
mod guard;
mod idle;
mod latency;
mod plan;
mod plan_accuracy;
mod rig;
mod sandbox;
mod storm;
mod target;
mod trials;
pub(crate) mod usage;

use anyhow::{Result, ensure};
use availability::Availability;
use clap::{Parser, ValueEnum};
use figure::Figure;
use rig::Rig;
use std::path::PathBuf;
use storm::Contestant;
use target::Target;

/// Measures nth on a real control plane, with AWS emulated. Fails if a target is missed.
#[derive(Clone, Debug, Parser)]
#[command(name = "nth-bench")]
pub struct Options {
    /// The scenarios to run [default: all]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,

    /// A Linux binary of aws-node-termination-handler, to put through the same scenarios.
    /// Needs `unshare`, `mount`, `ip` and user namespaces
    #[arg(long, value_name = "PATH")]
    incumbent: Option<PathBuf>,

    /// A setting for every handler, such as ENABLE_PROBES_SERVER=true. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,

    /// Trials per handler in `latency`, `queue` and `budget`
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    trials: u32,

    /// Length of the measured window in `idle` and `big-idle`
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    idle_seconds: u32,

    /// The sizes of `storm`, in nodes of 10 pods. Repeat a size to run it again
    #[arg(long, value_delimiter = ',', default_value = "100,1000", value_parser = clap::value_parser!(u16).range(1..))]
    nodes: Vec<u16>,

    /// Who runs in `storm` [default: all up to 100 nodes; then floor, nth and incumbent-tuned]
    #[arg(long, value_delimiter = ',')]
    contestants: Vec<Contestant>,

    /// Who runs in `budget-storm` [default: all]
    #[arg(long, value_delimiter = ',')]
    budget_contestants: Vec<budget_storm::Contestant>,

    /// The seconds of notice that are left in `budget-storm`
    #[arg(long, value_delimiter = ',', default_value = "120,60", value_parser = clap::value_parser!(u8).range(1..=i64::from(budget_storm::FULL_NOTICE)))]
    notices: Vec<u8>,

    /// The size of `big-idle` and `guard-idle`, in nodes of 10 pods
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u16).range(1..))]
    idle_nodes: u16,

    /// How many clusters `plan-accuracy` makes
    #[arg(long, default_value_t = 216, value_parser = clap::value_parser!(u16).range(1..))]
    clusters: u16,

    /// The seed of the first of those. The plan's margins were tuned on seeds below 216
    #[arg(long, default_value_t = 1000)]
    seed: u16,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Scenario {
    /// Time with no ready replica during a spot reclaim, by drain strategy
    Availability,
    /// From a spot notice to the first eviction
    Latency,
    /// Memory and CPU while nothing happens
    Idle,
    /// From a message on the queue to the first eviction
    Queue,
    /// From a budget that allows a disruption to the eviction
    Budget,
    /// Every node gets its spot warning at once
    Storm,
    /// 30 nodes are reclaimed at once, and their Deployments have budgets and start slowly
    BudgetStorm,
    /// 20,000 spot notices for another cluster's instances, ahead of one for ours
    ForeignFlood,
    /// 20,000 unreadable messages, ahead of a notice
    UnreadableFlood,
    /// 300 pods that two budgets select
    TwoBudgets,
    /// The queue processor's memory and requests beside a large, quiet cluster
    BigIdle,
    /// The time that `plan` takes for 1,000 nodes
    Plan,
    /// The outages that `plan` foresees, against those that a reclaim then causes
    PlanAccuracy,
    /// What the eviction guard adds to an eviction that it does not hold
    GuardLatency,
    /// The eviction guard holds and moves 1,000 pods at once
    GuardStorm,
    /// The eviction guard's memory beside a large cluster
    GuardIdle,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("expected NAME=VALUE")
}

/// Runs the scenarios, with progress on standard error and tables of figures on standard output.
pub async fn run(options: Options) -> Result<()> {
    storm::check(&options)?;
    budget_storm::check(&options)?;
    if let Some(incumbent) = &options.incumbent {
        ensure!(
            incumbent.is_file(),
            "--incumbent: {} is not a file",
            incumbent.display()
        );
        sandbox::enter().await?;
    }
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build; `cargo xtask bench` measures a release build.");
    }
    let scenarios = if options.scenarios.is_empty() {
        Scenario::value_variants()
    } else {
        &options.scenarios
    };
    let mut figures = Vec::new();
    let mut targets = Vec::new();
    let mut tables = Vec::new();
    let mut availability = None;
    for scenario in scenarios {
        let rig = || Rig::start(&options, matches!(scenario, Scenario::Availability));
        match scenario {
            Scenario::Availability => availability = Some(availability::run(&rig().await?).await?),
            Scenario::Latency => {
                figures.extend(latency::from_metadata(&rig().await?, options.trials).await?)
            }
            Scenario::Idle => figures.extend(idle::run(&rig().await?, options.idle_seconds).await?),
            Scenario::Queue => {
                figures.extend(latency::from_queue(&rig().await?, options.trials).await?)
            }
            Scenario::Budget => figures.extend(budget::run(&rig().await?, options.trials).await?),
            Scenario::Storm => {
                let storm = storm::run(&options).await?;
                targets.extend(storm.targets());
                tables.push(storm.table());
            }
            Scenario::BudgetStorm => {
                let storm = budget_storm::run(&options).await?;
                targets.extend(storm.targets());
                tables.push(storm.table());
            }
            Scenario::ForeignFlood => targets.extend(floods::foreign_notices(&rig().await?).await?),
            Scenario::UnreadableFlood => {
                targets.extend(floods::unreadable_messages(&rig().await?).await?)
            }
            Scenario::TwoBudgets => targets.push(floods::two_budgets(&rig().await?).await?),
            Scenario::Plan => targets.extend(plan::run(&rig().await?).await?),
            Scenario::PlanAccuracy => {
                let seeds = (options.seed.into()..).take(options.clusters.into());
                targets.extend(plan_accuracy::run(seeds).await?);
            }
            Scenario::GuardLatency => targets.extend(guard::latency::run(&rig().await?).await?),
            Scenario::GuardStorm => targets.extend(guard::storm::run().await?),
            Scenario::GuardIdle => {
                targets.push(guard::idle(&rig().await?, options.idle_nodes.into()).await?)
            }
            Scenario::BigIdle => {
                let (nodes, seconds) = (options.idle_nodes.into(), options.idle_seconds);
                targets.extend(big_idle::run(&rig().await?, nodes, seconds).await?);
            }
        }
    }
    report(availability.as_ref(), &figures, &tables, &targets)
}

/// Prints the tables, and fails if a target is missed.
fn report(
    availability: Option<&Availability>,
    figures: &[Figure],
    tables: &[String],
    targets: &[Target],
) -> Result<()> {
    println!("{}", usage::machine()?);
    if let Some(availability) = availability {
        println!("\n{}", availability.table());
    }
    if !figures.is_empty() {
        println!("\n{}", figure::table(figures));
    }
    for table in tables {
        println!("\n{table}");
    }
    if !targets.is_empty() {
        println!("\n{}", target::table(targets));
    }
    let unmet = targets.iter().filter(|target| !target.is_met());
    let missed: Vec<_> = figures
        .iter()
        .filter(|figure| figure.is_missed())
        .map(|figure| figure.name)
        .chain(unmet.map(|target| target.name.as_str()))
        .chain(
            availability
                .is_some_and(Availability::is_missed)
                .then_some("Availability"),
        )
        .collect();
    ensure!(missed.is_empty(), "targets missed: {}", missed.join("; "));
    Ok(())
}
