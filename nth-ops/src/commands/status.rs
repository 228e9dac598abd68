//! `status`: the interruptions that stand now, read from the cluster.

use super::{
    context::Context,
    output::{Output, plain, print, table},
};
use nth_core::{BoxError, Health, Timestamp};
use nth_k8s::status::{Interruption, PodState, Status};
use std::process::ExitCode;

/// The flags of `status`.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[non_exhaustive]
pub struct Args {
    /// Only this node, by its name or its instance id.
    pub node: Option<String>,
    /// `table` or `json`.
    #[arg(short, long, default_value = "table", ignore_case = true)]
    pub output: Output,
}

pub(super) async fn run(args: &Args, context: &Context<'_>) -> Result<ExitCode, BoxError> {
    let cluster = (context.common)
        .connect(context.own_node, &Health::default())
        .await?;
    let node = args.node.as_ref().map(|it| it.trim().to_ascii_lowercase());
    let drain = context.common.drain_settings();
    let status = Status::read(&cluster, &drain, node.as_deref()).await?;
    if let Some(name) = node.filter(|_| status.nodes == 0) {
        return Err(format!("no node is named {name:?}, or has that instance id").into());
    }
    print(&match args.output {
        Output::Json => serde_json::to_string_pretty(&status)? + "\n",
        Output::Table => text(&status, cluster.name()),
    });
    Ok(ExitCode::SUCCESS)
}

fn text(status: &Status, cluster: &str) -> String {
    let handlers = match status.handlers {
        0 => "No handler pod is found, so new interruptions may go unnoticed".to_owned(),
        all => format!("Handler pods ready: {} of {all}", status.handlers_ready),
    };
    let mut parts = vec![format!(
        "Cluster {}. {handlers}. Nodes with an interruption: {} of {}.\n",
        plain(cluster),
        status.interruptions.len(),
        status.nodes
    )];
    if !status.interruptions.is_empty() {
        let header = [
            "NODE",
            "INSTANCE",
            "KIND",
            "STATE",
            "AGE",
            "TIME LEFT",
            "PODS LEFT",
        ];
        let rows = status.interruptions.iter();
        parts.push(table(header, rows.map(|it| row(it, status.now))));
    }
    let held = status.interruptions.iter().flat_map(|one| {
        let held = one.pods.iter().filter(|pod| pod.state != PodState::Stays);
        held.filter_map(|pod| {
            let name = format!("{}/{}", pod.namespace, pod.name);
            let budget = pod.budget.clone().unwrap_or_else(|| "-".into());
            Some([
                one.node.clone(),
                name,
                pod.state.to_string(),
                budget,
                pod.reason.clone()?,
            ])
        })
    });
    let held: Vec<_> = held.collect();
    if !held.is_empty() {
        parts.push(table(["NODE", "POD", "STATE", "BUDGET", "REASON"], held));
    }
    parts.extend(status.unknowns.iter().map(|it| format!("Unknown: {it}.\n")));
    parts.join("\n")
}

fn row(one: &Interruption, now: Timestamp) -> [String; 7] {
    let span = |from: Timestamp, to: Timestamp| match to.duration_since(from).as_secs() {
        ..0 => "past".to_owned(),
        seconds @ 0..180 => format!("{seconds} s"),
        seconds @ 180..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    };
    let left = one.pods.iter().filter(|pod| pod.state != PodState::Stays);
    [
        one.node.clone(),
        one.instance_id.clone(),
        one.kind.to_string(),
        one.state.to_string(),
        span(one.received.min(now), now),
        one.deadline.map_or("-".into(), |at| span(now, at)),
        left.count().to_string(),
    ]
}
