//! Fits a clap declaration to the incumbent's syntax.

use super::{incumbent, values::Syntax};
use clap::{Arg, ArgAction, Command};

const SYNTAX: &str = "\
A flag beats its variable, and an empty variable is unset. Write -flag or --flag,
then =value or a space and the value. A switch is turned off with --flag=false.
Durations read as 90s, 250ms, 1h or plain seconds.";
const OTHER_FLAGS: &str = " The other flags of
aws-node-termination-handler are accepted, with a warning.";

pub(super) fn prepare(command: Command, accepts_others: bool) -> Command {
    let others = if accepts_others { OTHER_FLAGS } else { "" };
    let name = command.get_name().to_owned();
    let shared = format!("The settings of `{name} --help` apply too.");
    command
        .bin_name(name)
        .no_binary_name(true)
        .args_override_self(true)
        .disable_help_subcommand(true)
        .next_line_help(true)
        .max_term_width(100)
        .after_help(format!("{SYNTAX}{others}"))
        .mut_args(|arg| {
            let variable = arg.get_long().map(incumbent::variable).unwrap_or_default();
            prepare_flag(arg).env(variable).hide_env_values(true)
        })
        .mut_subcommands(|subcommand| subcommand.mut_args(prepare_flag).after_help(&shared))
}

fn prepare_flag(arg: Arg) -> Arg {
    let arg = arg.ignore_case(true).hide_possible_values(true);
    match Syntax::of(&arg) {
        Syntax::Switch => switch(arg),
        Syntax::Integer => arg.value_name("N"),
        Syntax::Duration => arg.value_name("DURATION"),
        Syntax::Text => arg,
    }
}

/// clap's own switches take no value, so one that is on by default could not be turned off.
fn switch(mut arg: Arg) -> Arg {
    if matches!(arg.get_action(), ArgAction::SetTrue) && arg.get_default_values().is_empty() {
        arg = arg.default_value("false");
    }
    let arg = arg.action(ArgAction::Set).value_name("BOOL");
    arg.num_args(0..=1).require_equals(true)
}
