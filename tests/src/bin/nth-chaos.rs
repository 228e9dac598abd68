//! Runs the queue processor under faults. `cargo xtask chaos` builds and starts it.

use clap::Parser;
use nth_tests::chaos::{self, Options};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    chaos::run(Options::parse()).await
}
