//! Runs the demo. Start it with `cargo xtask demo`.

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use nth_tests::demo;

/// The shell's code for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Watch nth drain nodes of a real, local Kubernetes control plane.
#[derive(Parser)]
#[command(name = "nth-demo", bin_name = "cargo xtask demo")]
struct Arguments {
    /// Which demo to run
    #[arg(default_value = "spot")]
    demo: Demo,
    /// Afterwards keep the cluster and a status page up, until Ctrl-C
    #[arg(long)]
    hold: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Demo {
    /// nth-agent acts on a spot notice
    Spot,
    /// nth-queue-processor acts on a mix of messages for several nodes
    Queue,
    /// nth-eviction-guard keeps an application up under `kubectl drain`
    Drain,
}

impl Demo {
    async fn run(self, hold: bool) -> anyhow::Result<()> {
        match self {
            Self::Spot => demo::spot(hold).await,
            Self::Queue => demo::queue(hold).await,
            Self::Drain if hold => anyhow::bail!("--hold is for the spot and queue demos"),
            Self::Drain => demo::drain().await,
        }
    }
}

fn main() -> anyhow::Result<ExitCode> {
    let arguments = Arguments::parse();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => None,
            outcome = arguments.demo.run(arguments.hold) => Some(outcome),
        }
    });
    // A download that is being unpacked need not finish.
    runtime.shutdown_background();
    match outcome {
        Some(outcome) => outcome.map(|()| ExitCode::SUCCESS),
        None => {
            eprintln!("\nInterrupted. Everything that the demo started has been stopped.");
            Ok(ExitCode::from(INTERRUPTED))
        }
    }
}
