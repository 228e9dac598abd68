//! Wires the subcommands.

use crate::settings::Settings;
use nth_core::{Action, BoxError, Kind};
use nth_ops::{
    commands::{AnyCommand, Command, Context, doctor, drill, plan},
    flags::Mode,
};
use std::process::ExitCode;

pub async fn run(command: &AnyCommand, settings: &Settings) -> Result<ExitCode, BoxError> {
    let mut context = Context::new(
        &settings.common,
        settings.events.policy(),
        Mode::Agent,
        settings.node.node_name.as_deref(),
    );
    // An event that nothing polls for is as good as ignored.
    for kind in [
        Kind::Spot,
        Kind::Rebalance,
        Kind::Maintenance,
        Kind::ScaleIn,
    ] {
        if !settings.watches(kind) {
            context.policy.actions.insert(kind, Action::Ignore);
        }
    }
    let command = match command {
        AnyCommand::Command(command) => command,
        AnyCommand::Query(query) => return query.run(&context).await,
    };
    match command {
        Command::Doctor(args) => {
            let in_pod = settings.common.cluster.kubernetes_service_host.is_some();
            doctor::run(args, &context, Vec::new(), async |findings, cluster| {
                nth_k8s::doctor::check_own_node(findings, cluster, context.own_node, in_pod).await;
                nth_imds::doctor::check(findings, &settings.metadata.settings(), in_pod).await;
            })
            .await
        }
        Command::Plan(args) => plan::run(args, &context).await,
        Command::Drill(args) => drill::run(args, &context).await,
    }
}
