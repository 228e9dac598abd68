//! Runs the demo. Start it with `cargo xtask demo`.

use std::process::ExitCode;

use clap::Parser;

/// The shell's code for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Watch nth-agent drain a node of a real, local Kubernetes control plane.
#[derive(Parser)]
#[command(name = "nth-demo", bin_name = "cargo xtask demo")]
struct Arguments {}

fn main() -> anyhow::Result<ExitCode> {
    let Arguments {} = Arguments::parse();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => None,
            outcome = nth_tests::demo::spot() => Some(outcome),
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
