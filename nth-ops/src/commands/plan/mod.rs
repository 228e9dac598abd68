//! `plan`: what a spot notice would do now.

mod text;

use super::{
    context::Context,
    output::{Output, print},
};
use crate::flags::Mode;
use nth_core::{Action, BoxError, Health, Kind};
use nth_k8s::{
    Selector,
    preview::{NodePlan, Plan, Preview, Scope},
};
use std::process::ExitCode;

/// The flags of `plan`.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("scope").required(true).multiple(true))]
#[non_exhaustive]
pub struct Args {
    /// The node to plan for, by its name or its instance id.
    #[arg(group = "scope", conflicts_with_all = ["all", "selector", "zone", "instance_type", "together"])]
    pub node: Option<String>,
    /// Rank every node by risk.
    #[arg(long, group = "scope", conflicts_with_all = ["selector", "zone", "instance_type"])]
    pub all: bool,
    /// Rank the nodes that this label selector matches.
    #[arg(short = 'l', long, group = "scope")]
    pub selector: Option<Selector>,
    /// Lose all the nodes of this zone at once.
    #[arg(long, group = "scope", value_parser = name)]
    pub zone: Option<String>,
    /// Lose all the nodes of this instance type at once.
    #[arg(long, group = "scope", value_name = "TYPE", value_parser = name)]
    pub instance_type: Option<String>,
    /// Lose all the nodes of --selector or --all at once.
    #[arg(long)]
    pub together: bool,
    /// Show only the pods and workloads of this namespace.
    #[arg(short = 'n', long, value_parser = name)]
    pub namespace: Option<String>,
    /// Fail also for a replacement that fits nowhere, an ignored annotation, or a workload
    /// that could not be checked in full.
    #[arg(long)]
    pub strict: bool,
    /// `table` or `json`.
    #[arg(short, long, default_value = "table", ignore_case = true)]
    pub output: Output,
}

fn name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_ascii_lowercase();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    match !name.is_empty() && name.chars().all(is_allowed) {
        true => Ok(name),
        false => Err("expected a name of letters, digits, dots and dashes"),
    }
}

impl Args {
    fn scope(&self) -> Result<Scope, BoxError> {
        if let Some(node) = &self.node {
            return Ok(Scope::Node(node.trim().to_ascii_lowercase()));
        }
        let labels = [
            ("topology.kubernetes.io/zone", &self.zone),
            ("node.kubernetes.io/instance-type", &self.instance_type),
        ];
        let term =
            |(key, value): (&str, &Option<String>)| Some(format!("{key}={}", value.as_ref()?));
        let mut terms: Vec<_> = labels.into_iter().filter_map(term).collect();
        let together = self.together || !terms.is_empty();
        terms.extend(
            self.selector
                .iter()
                .map(Selector::to_string)
                .filter(|it| !it.is_empty()),
        );
        let selector = terms.join(",").parse()?;
        Ok(match together {
            true => Scope::Together(selector),
            false => Scope::Matching(selector),
        })
    }
}

/// Prints the plan. Fails for a blocked pod, an outage, or a grace period that does not fit.
pub async fn run(args: &Args, context: &Context<'_>) -> Result<ExitCode, BoxError> {
    let (scope, common) = (args.scope()?, context.common);
    let mut preview = Preview::default();
    preview.drain = common.drain_settings();
    preview.policy = context.policy.clone();
    preview.serves_all_nodes = matches!(context.mode, Mode::Queue);
    preview.taints_no_execute = common.marks.is_no_execute()
        && (common.marks.taint_node || preview.policy.action(Kind::Spot) == Action::Taint);
    preview.namespace = args.namespace.clone();
    let cluster = common.connect(context.own_node, &Health::default()).await?;
    let plan = preview.plan(&cluster, &scope).await?;
    if plan.nodes.is_empty() && !args.all {
        return Err(match scope {
            Scope::Matching(selector) | Scope::Together(selector) => {
                format!("no node matches the selector {selector}").into()
            }
            _ => format!(
                "no node is named {:?}, or has that instance id",
                args.node.as_deref().unwrap_or_default()
            )
            .into(),
        });
    }
    print(&match args.output {
        Output::Json => serde_json::to_string_pretty(&plan)? + "\n",
        Output::Table => text::of(&plan, args),
    });
    let fails = plan.nodes.iter().any(NodePlan::has_problem) || (args.strict && has_doubts(&plan));
    Ok(if fails {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn has_doubts(plan: &Plan) -> bool {
    let mut pods = plan.nodes.iter().flat_map(|node| &node.pods);
    !plan.unknowns.is_empty()
        || plan.is_partial
        || plan.workloads.iter().any(|it| it.unplaced_replicas > 0)
        || pods.any(|pod| !pod.warnings.is_empty())
}
