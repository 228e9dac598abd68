//! `plan`: what a spot notice would do now.

use super::{
    context::Context,
    output::{Output, plain, print, table},
};
use crate::flags::Mode;
use nth_core::{Action, BoxError, Health};
use nth_k8s::{
    Selector,
    preview::{NodePlan, Plan, PodFate, PodPlan, Preview, Scope},
};
use std::process::ExitCode;

/// The flags of `plan`.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("scope").required(true))]
#[non_exhaustive]
pub struct Args {
    /// The node to plan for.
    #[arg(group = "scope")]
    pub node: Option<String>,
    /// Rank every node by risk.
    #[arg(long, group = "scope")]
    pub all: bool,
    /// Rank the nodes that this label selector matches.
    #[arg(long, group = "scope")]
    pub selector: Option<Selector>,
    /// `table` or `json`.
    #[arg(short, long, default_value = "table", ignore_case = true)]
    pub output: Output,
}

/// Prints the plan. Fails for a blocked pod, an outage, or a grace period that does not fit.
pub async fn run(args: &Args, context: &Context<'_>) -> Result<ExitCode, BoxError> {
    let scope = match &args.node {
        Some(name) => Scope::Node(name.trim().to_ascii_lowercase()),
        None => Scope::Matching(args.selector.clone().unwrap_or_default()),
    };
    let mut preview = Preview::default();
    preview.drain = context.common.drain_settings();
    preview.policy = context.policy.clone();
    preview.serves_all_nodes = matches!(context.mode, Mode::Queue);
    let cluster = (context.common)
        .connect(context.own_node, &Health::default())
        .await?;
    let plan = preview.plan(&cluster, &scope).await?;
    if plan.nodes.is_empty() && !args.all {
        return Err(match &args.node {
            Some(name) => format!("no node is named {name:?}").into(),
            None => "no node matches the selector".into(),
        });
    }
    print(&match args.output {
        Output::Json => serde_json::to_string_pretty(&plan)? + "\n",
        Output::Table => text(&plan, args.node.is_some()),
    });
    Ok(if plan.nodes.iter().any(NodePlan::has_problem) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn text(plan: &Plan, by_pod: bool) -> String {
    let heading = match plan.action {
        Action::Drain if plan.dry_run => "A spot notice starts no drain: DRY_RUN is on.".into(),
        Action::Drain => format!(
            "A spot notice now leaves {} s to drain, with the strategy {}.",
            plan.drain_seconds, plan.strategy
        ),
        action => format!("A spot notice starts no drain: its action is {action}."),
    };
    let mut findings = Vec::new();
    let rows = if let ([node], true) = (&*plan.nodes, by_pod) {
        findings.extend(problems(node).map(|problem| format!("Problem: {problem}.")));
        let header = ["ORDER", "POD", "FATE", "GRACE", "BUDGET", "NOTES"];
        table(header, node.pods.iter().map(pod_row))
    } else {
        let at_risk = plan.nodes.iter().filter(|node| node.has_problem()).count();
        findings.push(format!(
            "Nodes with a problem: {at_risk} of {}.",
            plan.nodes.len()
        ));
        let header = ["NODE", "PODS", "OUTAGES", "BLOCKED", "LONG GRACE", "WORST"];
        table(header, plan.nodes.iter().map(node_row))
    };
    findings.extend(plan.unknowns.iter().map(|it| format!("Unknown: {it}.")));
    if findings.is_empty() {
        findings.push("No problem found.".into());
    }
    let findings: String = findings.iter().map(|line| plain(line) + "\n").collect();
    format!("{heading}\n\n{rows}\n{findings}")
}

fn pod_row(pod: &PodPlan) -> [String; 6] {
    let notes: Vec<_> = [&pod.fallback, &pod.reason]
        .into_iter()
        .flatten()
        .cloned()
        .collect();
    [
        pod.order.map_or("-".into(), |order| order.to_string()),
        format!("{}/{}", pod.namespace, pod.name),
        pod.fate.to_string(),
        format!("{} s", pod.grace_seconds),
        match pod.budgets.as_deref() {
            None => "unknown".into(),
            Some([]) => "-".into(),
            Some(names) => names.join(","),
        },
        notes.join("; "),
    ]
}

fn node_row(node: &NodePlan) -> [String; 6] {
    let [outages, blocked, long_grace] = node.risk().map(|count| count.to_string());
    let (pods, worst) = (node.pods.len().to_string(), problems(node).next());
    [
        node.node.clone(),
        pods,
        outages,
        blocked,
        long_grace,
        worst.unwrap_or_default(),
    ]
}

/// The worst first.
fn problems(node: &NodePlan) -> impl Iterator<Item = String> {
    let outages = node.outages.iter().map(|outage| {
        format!(
            "{} loses every ready replica ({})",
            outage.workload, outage.replicas
        )
    });
    let blocked = (node.pods.iter())
        .filter(|pod| matches!(pod.fate, PodFate::Blocked | PodFate::Deleted))
        .map(|pod| {
            let reason = pod.reason.as_deref().unwrap_or_default();
            format!("{}/{} is {}: {reason}", pod.namespace, pod.name, pod.fate)
        });
    let cut_short = node.pods.iter().filter(|pod| !pod.grace_fits).map(|pod| {
        format!(
            "the grace period of {}/{} outlasts the node",
            pod.namespace, pod.name
        )
    });
    outages.chain(blocked).chain(cut_short)
}
