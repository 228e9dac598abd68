//! Wires the subcommands.

use crate::settings::Settings;
use nth_core::{Action, BoxError, Kind};
use nth_ops::{
    commands::{Command, Context, drill, plan},
    flags::Mode,
};
use std::process::ExitCode;

pub async fn run(command: &Command, settings: &Settings) -> Result<ExitCode, BoxError> {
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
        if !settings.events.watches(kind, &settings.common.policy) {
            context.policy.actions.insert(kind, Action::Ignore);
        }
    }
    match command {
        Command::Doctor(args) => crate::doctor::run(args, &context, settings).await,
        Command::Plan(args) => plan::run(args, &context).await,
        Command::Drill(args) => drill::run(args, &context).await,
    }
}
