//! `drill`: rehearses an interruption on a real node, then restores it.

mod report;
mod runner;

use super::{
    context::Context,
    output::{Output, plain, print},
};
use nth_core::{Action, BoxError, Health, Kind, TargetHealth};
use nth_k8s::{Cluster, Drill, Error};
use report::Restoration;
use runner::Runner;
use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

const LONGEST_DEADLINE: Duration = Duration::from_secs(3600);

/// The flags of `drill`.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[non_exhaustive]
pub struct Args {
    /// The node to drain and then restore, by its name or its instance id. Its pods really are evicted.
    pub node: String,
    /// Do not ask for a confirmation.
    #[arg(long)]
    pub yes: bool,
    /// The time that the drain has, an hour at most.
    #[arg(long, default_value = "120s", value_parser = deadline)]
    pub deadline: Duration,
    /// How long workloads may still take to recover once the node is restored.
    #[arg(long, default_value = "120s", value_parser = crate::flags::duration)]
    pub recovery_timeout: Duration,
    /// Only undo what a drill that was killed left on the node.
    #[arg(long)]
    pub restore: bool,
    /// `table` or `json`.
    #[arg(short, long, default_value = "table", ignore_case = true)]
    pub output: Output,
}

fn deadline(text: &str) -> Result<Duration, String> {
    let deadline = crate::flags::duration(text).map_err(|error| error.to_string())?;
    if deadline.is_zero() || deadline > LONGEST_DEADLINE {
        return Err("expected more than 0s, and 1h at most".into());
    }
    Ok(deadline)
}

/// Runs the drill. It succeeds if the deadline was met, no workload went down, and the drill was
/// undone.
pub async fn run(args: &Args, context: &Context<'_>) -> Result<ExitCode, BoxError> {
    run_with(args, context, None).await
}

/// As [`run`], with a drain that waits for load balancers as in [`Drill::load_balancers`].
pub async fn run_with(
    args: &Args,
    context: &Context<'_>,
    load_balancers: Option<(Arc<dyn TargetHealth>, Duration)>,
) -> Result<ExitCode, BoxError> {
    let health = Health::default();
    let cluster = context.common.connect(context.own_node, &health).await?;
    let mut drill = read(&cluster, &args.node.trim().to_ascii_lowercase()).await?;
    if context.common.drain.dry_run && drill.is_recorded() {
        return Err(format!(
            "{} has a drill's marks, which a dry run cannot remove",
            drill.node()
        )
        .into());
    }
    if !args.restore {
        check(&drill, context)?;
        if !args.yes {
            confirm(&drill, &cluster, context).await?;
            // The answer may have taken a while.
            drill = read(&cluster, drill.node()).await?;
            check(&drill, context)?;
        }
    }

    if let Some((source, timeout)) = load_balancers {
        drill = drill.load_balancers(source, timeout);
    }
    let mut runner = Runner::new(&drill, &cluster, context, args)?;
    let mut report = runner.blank_report();
    if args.restore || drill.is_recorded() {
        report = runner.run(None).await?;
    }
    if !args.restore && report.is_success() {
        report = runner.run(Some(args.deadline)).await?;
    }
    if report.restoration == Restoration::NothingToUndo {
        let now = read(&cluster, drill.node()).await;
        if now.is_ok_and(|now| now.real_interruption().is_some()) {
            report.restoration = Restoration::KeptForInterruption;
        }
    }
    print(&match args.output {
        Output::Json => serde_json::to_string_pretty(&report)? + "\n",
        Output::Table => report.text(),
    });
    Ok(ExitCode::from(u8::from(!report.is_success())))
}

async fn read(cluster: &Cluster, name: &str) -> Result<Drill, BoxError> {
    if name.is_empty() {
        return Err("the node's name is empty".into());
    }
    Drill::on(cluster, name).await.map_err(|error| match error {
        Error::NoSuchNode(_) => format!("no node is named {name:?}").into(),
        other => other.into(),
    })
}

fn check(drill: &Drill, context: &Context<'_>) -> Result<(), BoxError> {
    if let Some(event) = drill.real_interruption() {
        let node = drill.node();
        return Err(format!("{node} has a real interruption ({event}); drill another node").into());
    }
    context.common.check_capacity()?;
    if context.policy.action(Kind::Spot) == Action::Ignore {
        return Err("these settings ignore spot notices, so there is nothing to rehearse".into());
    }
    Ok(())
}

async fn confirm(drill: &Drill, cluster: &Cluster, context: &Context<'_>) -> Result<(), BoxError> {
    if !io::stdin().is_terminal() {
        return Err("there is no terminal to confirm the drill on; pass --yes".into());
    }
    let action = context.policy.action(Kind::Spot);
    let mut question = format!(
        "This will really {action} {} in the cluster {}.\n",
        plain(drill.node()),
        plain(cluster.name())
    );
    if action == Action::Drain {
        let pods = drill.pods_to_move(&context.common.drain_settings()).await?;
        question += &format!("Pods to evict, which do not move back: {}\n", pods.len());
        question.extend(pods.iter().map(|pod| format!("  {}\n", plain(pod))));
    }
    write!(io::stderr(), "{question}Go on? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match &*answer.trim().to_ascii_lowercase() {
        "y" | "yes" => Ok(()),
        _ => Err("the drill was not confirmed, and nothing was changed".into()),
    }
}
