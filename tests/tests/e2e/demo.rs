//! The demos work, and clean up after themselves.

use anyhow::Result;
use nth_tests::process::{self, Process};
use nth_tests::wait;
use rustix::process::Signal;
use std::path::PathBuf;
use std::process::Command;

/// Returns the demo and the folder for its temporary files.
fn start(arguments: &[&str]) -> Result<(Process, PathBuf)> {
    let folder = process::scratch_dir("demo")?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_nth-demo"));
    command.args(arguments).env("TMPDIR", &folder);
    Ok((Process::spawn(command)?.print_log_on_drop(), folder))
}

async fn wait_until_empty(folder: PathBuf) -> Result<()> {
    wait::until("the demo's files to go", async || {
        Ok(folder.read_dir()?.count() == 0)
    })
    .await
}

#[tokio::test]
async fn the_demo_shows_an_outage_under_evict_and_none_under_replace_first() -> Result<()> {
    let (mut demo, folder) = start(&[])?;
    for stage in [
        "2/5",
        "Spot notice",
        "is cordoned",
        "DOWN      The old pod is evicted",
        "up        The old pod is released",
        "up        The old pod is evicted",
        "ok      evict:          checkout was down for",
        "ok      replace-first:  checkout was never down",
    ] {
        demo.wait_for_log(stage).await?;
    }
    assert!(demo.exit_status().await?.success());
    wait_until_empty(folder).await
}

#[tokio::test]
async fn the_queue_demo_drains_nodes_and_releases_their_hooks() -> Result<()> {
    let (mut demo, folder) = start(&["queue"])?;
    for stage in [
        "2/5",
        "Spot warning",
        "node-a is cordoned",
        "Hook released: node-b",
        "Hook released: node-c",
        "Hook released: node-f",
        "5/5",
    ] {
        demo.wait_for_log(stage).await?;
    }
    assert!(demo.exit_status().await?.success());
    wait_until_empty(folder).await
}

#[tokio::test]
async fn ctrl_c_ends_the_demo_and_leaves_nothing() -> Result<()> {
    let (mut demo, folder) = start(&[])?;
    demo.wait_for_log("2/5").await?;
    assert_ne!(folder.read_dir()?.count(), 0);

    demo.signal(Signal::INT)?;

    assert_eq!(demo.exit_status().await?.code(), Some(130));
    wait_until_empty(folder).await
}
