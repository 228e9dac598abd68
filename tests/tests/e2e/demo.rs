//! The demos work, and clean up after themselves.

use anyhow::{Context, Result};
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
        "up        The old pod is taken out",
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
async fn the_queue_demo_drains_nodes_and_completes_their_hooks() -> Result<()> {
    let (mut demo, folder) = start(&["queue"])?;
    for stage in [
        "2/5",
        "Spot warning",
        "node-a is cordoned",
        "Hook completed: node-b",
        "Hook completed: node-c",
        "Hook completed: node-f",
        "5/5",
    ] {
        demo.wait_for_log(stage).await?;
    }
    assert!(demo.exit_status().await?.success());
    wait_until_empty(folder).await
}

#[tokio::test]
async fn the_drain_demo_shows_an_outage_without_the_guard_and_none_with_it() -> Result<()> {
    let (mut demo, folder) = start(&["drain"])?;
    for stage in [
        "2/5",
        "DOWN      The old pod is evicted",
        "up        The old pod is evicted",
        "nth is replacing this pod first",
        "ok      with the guard:     checkout was never down",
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

#[tokio::test]
async fn the_held_demo_serves_its_page_and_the_printed_commands_work() -> Result<()> {
    try_out(&["--hold"], "checkout", 0).await
}

#[tokio::test]
async fn the_held_queue_demo_serves_its_page_and_the_printed_commands_work() -> Result<()> {
    // One node lacks the managed tag on purpose, which `doctor` finds.
    try_out(&["queue", "--hold"], "logs", 1).await
}

/// Does what a held demo tells its reader to. `app` has a pod on the node that it suggests.
async fn try_out(arguments: &[&str], app: &str, doctor_code: i32) -> Result<()> {
    let (mut demo, folder) = start(arguments)?;
    for stage in ["2/5", "4/5", "5/5", "Press Ctrl-C"] {
        demo.wait_for_log(stage).await?;
    }
    let screen = demo.log();
    let line = |start: &str| {
        let mut lines = screen.lines().map(str::trim);
        let found = lines.find(|line| line.starts_with(start));
        found.with_context(|| format!("no line starts with {start:?}"))
    };

    let page = line("http://127.0.0.1:")?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    client.get(page).send().await?.error_for_status()?;
    let status_url = line(&format!("{page}api/"))?;
    let status = client.get(status_url).send().await?.text().await?;
    assert!(status.contains("checkout-"), "{status}");

    let (_, rest) = screen.split_once("nth() {").context("no function")?;
    let (body, _) = rest.split_once("; }").context("no end of the function")?;
    // Runs a printed command with more arguments, and returns its exit code and output.
    let paste = async |start: &str, more: &str| {
        let (command, _) = line(start)?.split_once('#').context("no comment")?;
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("nth() {{{body}; }}\n{command} {more}")]);
        let mut shell = Process::spawn(shell)?.print_log_on_drop();
        anyhow::Ok((shell.exit_status().await?.code(), shell.log()))
    };
    let node = line("nth drill")?.split_whitespace().nth(2);
    let node = node.context("no node")?;

    for (command, expected_code, expected) in [
        ("nth doctor", doctor_code, "pods/eviction"),
        ("nth plan node-", 0, app),
        ("nth plan --all", 0, node),
        ("nth --node-termination", 1, app),
    ] {
        let (code, output) = paste(command, "").await?;
        assert_eq!(code, Some(expected_code), "{command}");
        assert!(output.contains(expected), "{command}: no {expected}");
    }
    let (code, output) = paste("nth drill", "--yes").await?;
    assert_eq!(code, Some(0));
    assert!(output.contains(node));

    demo.signal(Signal::INT)?;
    assert_eq!(demo.exit_status().await?.code(), Some(130));
    wait::until("the page to go", async || {
        Ok(client.get(page).send().await.is_err())
    })
    .await?;
    wait_until_empty(folder).await
}
