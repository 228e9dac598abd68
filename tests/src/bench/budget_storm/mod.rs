//! A mass reclaim of nodes whose Deployments have disruption budgets and start slowly.

mod report;
mod trial;

pub use report::BudgetStorm;

use super::Options;
use anyhow::{Result, ensure};
use clap::ValueEnum;

const NODES: usize = 30;
const DEPLOYMENTS: usize = 30;
const REPLICAS: usize = 10;
const MAX_UNAVAILABLE: usize = 1;
/// In seconds, as is every notice here.
pub const FULL_NOTICE: u8 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Contestant {
    /// nth-queue-processor with DRAIN_STRATEGY=replace-first
    ReplaceFirst,
    /// nth-queue-processor with DRAIN_STRATEGY=evict
    Evict,
    /// The incumbent with more workers, and higher limits on its requests
    IncumbentTuned,
}

impl Contestant {
    fn label(self) -> &'static str {
        match self {
            Self::ReplaceFirst => "nth, `replace-first`",
            Self::Evict => "nth, `evict`",
            Self::IncumbentTuned => "Incumbent, tuned",
        }
    }
}

/// Fails if a contestant that was asked for cannot run.
pub fn check(options: &Options) -> Result<()> {
    ensure!(
        options.incumbent.is_some()
            || !options
                .budget_contestants
                .contains(&Contestant::IncumbentTuned),
        "--budget-contestants names the incumbent, which needs --incumbent"
    );
    Ok(())
}

fn contestants(options: &Options) -> Vec<Contestant> {
    if !options.budget_contestants.is_empty() {
        return options.budget_contestants.clone();
    }
    let mut all = Contestant::value_variants().to_vec();
    all.retain(|it| options.incumbent.is_some() || *it != Contestant::IncumbentTuned);
    all
}

pub async fn run(options: &Options) -> Result<BudgetStorm> {
    let mut results = Vec::new();
    for &notice in &options.notices {
        for contestant in contestants(options) {
            let result = trial::run(options, contestant, notice).await?;
            eprintln!("budget-storm: {}", result.row());
            results.push(result);
        }
    }
    Ok(BudgetStorm(results))
}
