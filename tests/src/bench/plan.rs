//! `plan --all` on a large cluster.

use super::{
    fleet::Fleet,
    rig::{Handler, Rig},
    target::Target,
};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::time::Instant;

const NODES: usize = 1000;

pub async fn run(rig: &Rig) -> Result<Target> {
    // The pods stay Pending, which halves the work of making them.
    rig.kubelet.stop();
    let fleet = Fleet::register(rig, NODES).await?;
    eprintln!("plan: making {} pods", fleet.pods());
    fleet.place_pods(rig).await?;

    let mut command = rig.command(&Handler::Ours, "nth-queue-processor")?;
    command.args(["plan", "--all", "--output", "json"]);
    let started = Instant::now();
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    let seconds = started.elapsed().as_secs_f64();

    let plan: Value = serde_json::from_slice(&output.stdout)
        .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
    let nodes = plan["nodes"].as_array().into_iter().flatten();
    let pods: usize = nodes
        .filter_map(|node| node["pods"].as_array())
        .map(Vec::len)
        .sum();
    ensure!(pods == fleet.pods(), "the plan has {pods} pods");
    eprintln!("plan: {} requests", rig.plane.requests(&rig.account)?.len());
    Ok(Target::at_most(
        format!("Seconds to plan for {NODES} nodes"),
        seconds,
        10.0,
    ))
}
