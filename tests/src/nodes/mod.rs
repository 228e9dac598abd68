//! The testbed's second tier: real kubelets, containerd, runc and kube-proxy.
//!
//! The program starts on the user's machine, where it checks the `host` and gathers its `files`.
//! It then runs itself again in a `sandbox`, and there starts a `cluster`. The `cases` and the
//! benchmark put `apps` under `load`, and watch a `reclaim`, or kubectl's `drains`.

mod apps;
mod bench;
mod cases;
mod chart;
mod cluster;
mod drains;
mod files;
mod host;
mod load;
mod metadata;
mod network;
mod node;
mod programs;
mod reclaim;
mod sandbox;
mod shell;
mod timeline;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::{Parser, ValueEnum};

use crate::assets::helm::CHART;
pub use cases::Case;
use sandbox::Sandbox;

/// Runs nth on real nodes, in namespaces that reach nothing else.
#[derive(Debug, Parser)]
#[command(name = "nth-nodes")]
pub enum Task {
    /// Reclaims a node under HTTP load, and fails if a request does
    #[command(override_usage = "cargo xtask test-nodes [OPTIONS] [CASE]...")]
    Test {
        /// The cases to run [default: all]
        #[arg(value_name = "CASE")]
        cases: Vec<Case>,
        /// The chart to install [default: deploy/helm]
        #[arg(long, value_name = "FOLDER", default_value = CHART, hide_default_value = true)]
        chart: PathBuf,
    },
    /// Counts the failed requests of each reclaim, and fails if replace-first loses any
    #[command(override_usage = "cargo xtask bench requests [OPTIONS]")]
    Requests {
        /// A static Linux binary of aws-node-termination-handler, to put through the same reclaims
        #[arg(long, value_name = "PATH")]
        peer: Option<PathBuf>,
        /// Reclaims for each handler
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
        reclaims: u16,
        /// The chart to install [default: deploy/helm]
        #[arg(long, value_name = "FOLDER", default_value = CHART, hide_default_value = true)]
        chart: PathBuf,
    },
    /// Serves one node's instance metadata
    #[command(hide = true)]
    Metadata {
        /// The node's instance
        instance_id: String,
    },
}

/// Runs a task, with progress on standard error and results on standard output.
pub async fn run(task: Task) -> Result<()> {
    if sandbox::is_inside() {
        return run_inside(task).await;
    }
    match task {
        Task::Test { cases, chart } => {
            let sandbox = Sandbox::prepare(&chart, None).await?;
            test(&sandbox, &cases)
        }
        Task::Requests {
            peer,
            reclaims,
            chart,
        } => {
            let sandbox = Sandbox::prepare(&chart, peer.as_deref()).await?;
            let passed = sandbox.run(&["requests", "--reclaims", &reclaims.to_string()])?;
            ensure!(passed, "the benchmark failed");
            Ok(())
        }
        Task::Metadata { .. } => bail!("only the testbed's nodes run this task"),
    }
}

async fn run_inside(task: Task) -> Result<()> {
    match task {
        Task::Test { cases, .. } => {
            for case in cases {
                case.run().await?;
            }
            Ok(())
        }
        Task::Requests { reclaims, .. } => bench::run(reclaims).await,
        Task::Metadata { instance_id } => metadata::serve(&instance_id).await,
    }
}

/// Each case has a new sandbox, so that one which fails leaves nothing to the next.
fn test(sandbox: &Sandbox, cases: &[Case]) -> Result<()> {
    let cases = if cases.is_empty() {
        Case::value_variants()
    } else {
        cases
    };
    let mut failed = Vec::new();
    for case in cases.iter().filter_map(Case::to_possible_value) {
        let name = case.get_name();
        println!("\ncase {name}");
        let start = Instant::now();
        let passed = sandbox.run(&["test", name])?;
        let outcome = if passed { "ok" } else { "FAILED" };
        println!("case {name}: {outcome} in {} s", start.elapsed().as_secs());
        if !passed {
            failed.push(name.to_owned());
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}
