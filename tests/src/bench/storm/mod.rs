//! A mass reclaim: every node gets its spot warning at once.

mod floor;
mod report;
mod trial;

pub use report::Storm;
pub use trial::{DEFAULTS, TUNED};

use super::Options;
use anyhow::{Result, ensure};
use clap::ValueEnum;

/// Past this size, only contestants that can finish in minutes run by default, and none runs
/// on after the warning is over.
const SMALL: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Contestant {
    /// One patch a node and one eviction a pod, from a bare client
    Floor,
    /// nth-queue-processor
    Nth,
    /// nth-queue-processor under the incumbent's role, which allows no watch
    NthIncumbentRole,
    /// The incumbent with more workers, and higher limits on its requests
    IncumbentTuned,
    /// The incumbent with its defaults
    Incumbent,
}

impl Contestant {
    fn is_incumbent(self) -> bool {
        matches!(self, Self::Incumbent | Self::IncumbentTuned)
    }

    fn label(self) -> &'static str {
        match self {
            Self::Floor => "Floor",
            Self::Nth => "nth",
            Self::NthIncumbentRole => "nth, incumbent's role",
            Self::IncumbentTuned => "Incumbent, tuned",
            Self::Incumbent => "Incumbent, defaults",
        }
    }
}

/// Fails if a contestant that was asked for cannot run.
pub fn check(options: &Options) -> Result<()> {
    ensure!(
        options.incumbent.is_some() || !options.contestants.iter().any(|it| it.is_incumbent()),
        "--contestants names the incumbent, which needs --incumbent"
    );
    Ok(())
}

fn contestants(options: &Options, nodes: usize) -> Vec<Contestant> {
    if !options.contestants.is_empty() {
        return options.contestants.clone();
    }
    let mut all = Contestant::value_variants().to_vec();
    all.retain(|it| options.incumbent.is_some() || !it.is_incumbent());
    all.retain(|it| {
        nodes <= SMALL || !matches!(it, Contestant::Incumbent | Contestant::NthIncumbentRole)
    });
    all
}

pub async fn run(options: &Options) -> Result<Storm> {
    let entries = options.nodes.iter().flat_map(|&nodes| {
        let nodes = usize::from(nodes);
        let contestants = contestants(options, nodes).into_iter();
        contestants.map(move |contestant| (contestant, nodes))
    });
    // With its defaults the incumbent waits on its own rate limit for minutes, and is nearly idle.
    // So it runs beside the others, which take turns.
    let (beside, in_turn) =
        entries.partition(|(contestant, _)| *contestant == Contestant::Incumbent);
    let one_by_one = async |entries: Vec<(Contestant, usize)>| {
        let mut results = Vec::new();
        for (contestant, nodes) in entries {
            let result = trial::run(options, contestant, nodes).await?;
            eprintln!("storm: {}", result.row());
            results.push(result);
        }
        anyhow::Ok(results)
    };
    let (mut results, more) = tokio::try_join!(one_by_one(in_turn), one_by_one(beside))?;
    results.extend(more);
    results.sort_by_key(|result| result.nodes);
    Ok(Storm(results))
}
