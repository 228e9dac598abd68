//! `plan` on a large cluster.

use super::{
    fleet::Fleet,
    rig::{Handler, Rig},
    target::Target,
};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::time::Instant;

const NODES: usize = 1000;

pub async fn run(rig: &Rig) -> Result<Vec<Target>> {
    let fleet = Fleet::register(rig, NODES).await?;
    eprintln!("plan: making {} pods", fleet.pods());
    fleet.place_pods(rig).await?;
    fleet.wait_until_ready(rig).await?;

    let third = (fleet.nodes.iter().step_by(3)).map(|node| &*node.name);
    let third = format!(
        "kubernetes.io/hostname in ({})",
        Vec::from_iter(third).join(",")
    );
    let scopes = [
        ("each of", &["--all"][..], NODES),
        (
            "a third of",
            &["--together", "--selector", &third],
            NODES.div_ceil(3),
        ),
    ];
    let mut targets = Vec::new();
    for strategy in ["evict", "paced"] {
        for (share, scope, nodes) in scopes {
            let seconds = time(rig, strategy, scope, nodes * fleet.pods() / NODES).await?;
            let name = format!("Seconds to plan for {share} {NODES} nodes, with {strategy}");
            targets.push(Target::at_most(name, seconds, 10.0));
        }
    }
    eprintln!("plan: {} requests", rig.plane.requests(&rig.account)?.len());
    Ok(targets)
}

async fn time(rig: &Rig, strategy: &str, scope: &[&str], expected_pods: usize) -> Result<f64> {
    let mut command = rig.command(&Handler::Ours, "nth-queue-processor")?;
    command.env("DRAIN_STRATEGY", strategy);
    command.args(["plan", "--output", "json"]).args(scope);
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
    ensure!(pods == expected_pods, "the plan has {pods} pods");
    Ok(seconds)
}
