//! Runs the benchmarks. `cargo xtask bench` builds and starts it.

use clap::Parser;
use nth_tests::bench::{self, Options};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    bench::run(Options::parse()).await
}
