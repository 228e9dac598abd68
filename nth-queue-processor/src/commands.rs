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
        settings.policy(),
        Mode::Queue,
        settings.instances.node_name.as_deref(),
    );
    match command {
        Command::Doctor(args) => crate::doctor::run(args, &context, settings).await,
        Command::Plan(args) => plan::run(args, &context).await,
        Command::Drill(args) => drill::run(args, &context).await,
    }
}
