//! A plan, for people.

use crate::commands::output::{plain, table};
use nth_core::Action;
use nth_k8s::preview::{NodePlan, Plan, PodFate, PodPlan, Risk, WorkloadPlan};
use std::collections::BTreeMap;

pub(super) fn of(plan: &Plan, args: &super::Args) -> String {
    let by_pod = args.node.is_some();
    let mut tables = Vec::new();
    let mut findings = Vec::new();
    if let ([node], true) = (&*plan.nodes, by_pod) {
        let header = ["ORDER", "POD", "FATE", "GRACE", "BUDGET", "NOTES"];
        tables.push(table(header, node.pods.iter().map(pod_row)));
    } else {
        let header = ["NODE", "PODS", "OUTAGES", "BLOCKED", "LONG GRACE", "WORST"];
        let is_shown = |node: &&NodePlan| args.namespace.is_none() || !node.pods.is_empty();
        tables.push(table(
            header,
            plan.nodes.iter().filter(is_shown).map(node_row),
        ));
    }
    // Over many separate reclaims, the workloads that none harms would hide the others.
    let is_one_reclaim = by_pod || plan.together;
    let shown = || (plan.workloads.iter()).filter(|it| is_one_reclaim || it.cause.is_some());
    if shown().next().is_some() {
        let header = [
            "WORKLOAD",
            "READY",
            "LOST",
            "NO ROOM",
            "STARTS IN",
            "DOWN FOR",
        ];
        tables.push(table(header, shown().map(workload_row)));
    }
    findings.extend(shown().flat_map(|workload| harm(workload, is_one_reclaim)));
    if is_one_reclaim {
        let problems = plan.nodes.iter().flat_map(pod_problems);
        findings.extend(problems.map(|problem| format!("Problem: {problem}.")));
    }
    findings.extend(warnings(plan));
    findings.extend(plan.unknowns.iter().map(|it| format!("Unknown: {it}.")));
    if !by_pod {
        let at_risk = plan.nodes.iter().filter(|node| node.has_problem()).count();
        findings.push(format!(
            "Nodes with a problem: {at_risk} of {}.",
            plan.nodes.len()
        ));
    } else if findings.is_empty() && !plan.is_partial {
        findings.push("No problem found.".into());
    }
    findings.extend(
        plan.not_checked
            .iter()
            .map(|it| format!("Not checked: {it}.")),
    );
    let findings: String = findings.iter().map(|line| plain(line) + "\n").collect();
    format!("{}\n\n{}\n{findings}", heading(plan), tables.join("\n"))
}

fn heading(plan: &Plan) -> String {
    let notice = match plan.nodes.len() {
        nodes @ 2.. if plan.together => format!("A spot notice for {nodes} nodes at once"),
        _ => "A spot notice".into(),
    };
    match plan.action {
        Action::Drain if plan.dry_run => format!("{notice} starts no drain: DRY_RUN is on."),
        Action::Drain => format!(
            "{notice} now leaves {} s to drain, with the strategy {}.",
            plan.drain_seconds, plan.strategy
        ),
        action => format!("{notice} starts no drain: its action is {action}."),
    }
}

fn down_for(workload: &WorkloadPlan) -> String {
    match (workload.down_seconds, workload.worst_down_seconds) {
        _ if workload.outage == Risk::None => "-".into(),
        (None, _) => "until room is added".into(),
        (Some(usual), None) => format!("{usual} s, or until room is added"),
        (Some(usual), Some(worst)) if usual == worst => format!("{usual} s"),
        (Some(usual), Some(worst)) => format!("{usual} to {worst} s"),
    }
}

fn workload_row(workload: &WorkloadPlan) -> [String; 6] {
    [
        workload.workload.clone(),
        workload.replicas.to_string(),
        workload.lost_replicas.to_string(),
        workload.unplaced_replicas.to_string(),
        (workload.start_seconds).map_or("unknown".into(), |seconds| format!("{seconds} s")),
        down_for(workload),
    ]
}

/// The lines that say what happens to a workload, and what would help.
fn harm(workload: &WorkloadPlan, is_one_reclaim: bool) -> Vec<String> {
    let (name, replicas, Some(cause)) = (&workload.workload, workload.replicas, &workload.cause)
    else {
        return Vec::new();
    };
    let what = match workload.outage {
        Risk::None => format!("Warning: {name} is left short of replicas"),
        Risk::Possible => {
            format!("Problem: with bad luck, {name} loses every ready replica ({replicas})")
        }
        _ => format!("Problem: {name} loses every ready replica ({replicas})"),
    };
    let headline = match workload.node.as_ref().filter(|_| !is_one_reclaim) {
        Some(node) => format!("{what} when {node} goes."),
        None => format!("{what}."),
    };
    let fixes = workload.fixes.iter().map(|fix| format!("  Fix: {fix}."));
    [headline, format!("  Why: {cause}.")]
        .into_iter()
        .chain(fixes)
        .collect()
}

/// Each once, since replicas share their annotations.
fn warnings(plan: &Plan) -> impl Iterator<Item = String> {
    let mut pods = BTreeMap::<_, Vec<_>>::new();
    for pod in plan.nodes.iter().flat_map(|node| &node.pods) {
        for warning in &pod.warnings {
            (pods.entry((&pod.namespace, warning)).or_default()).push(&pod.name);
        }
    }
    pods.into_iter()
        .map(|((namespace, warning), names)| match names.len() - 1 {
            0 => format!("Warning: {namespace}/{}: {warning}.", names[0]),
            more => format!(
                "Warning: {namespace}/{} and {more} more: {warning}.",
                names[0]
            ),
        })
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
    outages.chain(pod_problems(node))
}

fn pod_problems(node: &NodePlan) -> impl Iterator<Item = String> {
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
    blocked.chain(cut_short)
}
