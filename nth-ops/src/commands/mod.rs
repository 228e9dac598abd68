//! The subcommands that both binaries have.

mod context;
pub mod doctor;
pub mod drill;
mod output;
pub mod plan;
pub mod report;
pub mod status;

pub use context::Context;
pub use output::Output;

use nth_core::BoxError;
use std::process::ExitCode;

/// What to do instead of handling interruptions.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Check the set-up, without changing anything.
    Doctor(doctor::Args),
    /// Show what would happen if a node were reclaimed now.
    Plan(plan::Args),
    /// Rehearse an interruption on a real node, then restore it.
    Drill(drill::Args),
}

/// The subcommands that ask the cluster about interruptions, alike in both binaries.
#[derive(Debug, clap::Subcommand)]
#[non_exhaustive]
pub enum Query {
    /// Show the interruptions that stand now, and what holds them up.
    Status(status::Args),
    /// Show what past interruptions have cost.
    Report(report::Args),
}

impl Query {
    /// Prints the answer.
    pub async fn run(&self, context: &Context<'_>) -> Result<ExitCode, BoxError> {
        match self {
            Self::Status(args) => status::run(args, context).await,
            Self::Report(args) => report::run(args, context).await,
        }
    }
}

/// Every subcommand.
#[derive(Debug, clap::Subcommand)]
pub enum AnyCommand {
    /// One that each binary wires for itself.
    #[command(flatten)]
    Command(Command),
    /// One that needs no wiring.
    #[command(flatten)]
    Query(Query),
}
