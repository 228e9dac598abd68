//! The testbed's second tier: real kubelets, containerd, runc and kube-proxy.
//!
//! The program starts on the user's machine, where it checks the `host` and gathers its `files`.
//! It then runs itself again in a `sandbox`, and there starts a `cluster`. The `cases` and the
//! benchmark put `apps` under `load`, and watch a `reclaim`, or kubectl's `drains`.

mod apps;
mod autoscaler;
mod bench;
mod cases;
mod chart;
mod cluster;
mod drains;
mod files;
mod full_cluster;
mod host;
mod load;
mod load_balancer;
mod local_traffic;
mod manual;
mod metadata;
mod network;
mod node;
mod notify;
mod production;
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
use crate::bench::usage;
pub use cases::Case;
pub use full_cluster::Handler;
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
        incumbent: Option<PathBuf>,
        /// Reclaims for each handler
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
        reclaims: u16,
        /// The chart to install [default: deploy/helm]
        #[arg(long, value_name = "FOLDER", default_value = CHART, hide_default_value = true)]
        chart: PathBuf,
    },
    /// Reclaims a node of a full cluster behind a load balancer, and fails if nth loses a request
    #[command(override_usage = "cargo xtask bench full-cluster [OPTIONS]")]
    FullCluster {
        /// A static Linux binary of aws-node-termination-handler, to put through the same reclaim
        #[arg(long, value_name = "PATH")]
        incumbent: Option<PathBuf>,
        /// Reclaims with both settings on. Each other handler gets one
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
        reclaims: u16,
        /// The chart to install [default: deploy/helm]
        #[arg(long, value_name = "FOLDER", default_value = CHART, hide_default_value = true)]
        chart: PathBuf,
    },
    /// Runs one reclaim of `full-cluster`, and prints its row
    #[command(hide = true)]
    FullClusterRow {
        /// What handles the notice
        handler: Handler,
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
            incumbent,
            reclaims,
            chart,
        } => {
            let sandbox = Sandbox::prepare(&chart, incumbent.as_deref()).await?;
            let passed = sandbox.run(&["requests", "--reclaims", &reclaims.to_string()])?;
            ensure!(passed, "the benchmark failed");
            Ok(())
        }
        Task::FullCluster {
            incumbent,
            reclaims,
            chart,
        } => {
            let sandbox = Sandbox::prepare(&chart, incumbent.as_deref()).await?;
            let mut handlers = vec!["both"; reclaims.into()];
            handlers.extend(["no-room", "no-wait"]);
            handlers.extend(incumbent.map(|_| "incumbent"));
            println!("{}\n\n{}", usage::machine()?, full_cluster::HEADER);
            let mut failed = 0;
            for handler in handlers {
                failed += usize::from(!sandbox.run(&["full-cluster-row", handler])?);
            }
            ensure!(failed == 0, "{failed} reclaims failed");
            Ok(())
        }
        Task::FullClusterRow { .. } | Task::Metadata { .. } => {
            bail!("only the testbed runs this task")
        }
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
        Task::FullCluster { .. } => bail!("each of its reclaims has a sandbox of its own"),
        Task::FullClusterRow { handler } => {
            let outcome = handler.run().await?;
            println!("{}", outcome.row());
            match handler {
                Handler::Both => outcome.check(),
                _ => Ok(()),
            }
        }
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
