//! Wires the subcommands.

use crate::settings::Settings;
use nth_core::BoxError;
use nth_ops::{
    commands::{Command, Context, drill, plan},
    flags::Mode,
};
use std::process::ExitCode;

pub async fn run(command: &Command, settings: &Settings) -> Result<ExitCode, BoxError> {
    let context = Context::new(
        &settings.common,
        settings.events.policy(),
        Mode::Agent,
        settings.node.node_name.as_deref(),
    );
    match command {
        Command::Doctor(args) => crate::doctor::run(args, &context, settings).await,
        Command::Plan(args) => {
            let mut context = context;
            // A notice that nothing polls for is as good as ignored.
            if !(settings.events).watches(nth_core::Kind::Spot, &settings.common.policy) {
                let actions = &mut context.policy.actions;
                actions.insert(nth_core::Kind::Spot, nth_core::Action::Ignore);
            }
            plan::run(args, &context).await
        }
        Command::Drill(args) => drill::run(args, &context).await,
    }
}
