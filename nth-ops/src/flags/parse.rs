//! From a command line and variables to typed settings.

use super::{
    arguments::{self, CommandLine},
    command,
    incumbent::Mode,
    reference,
    setting::{self, Values},
    stop::{self, Stop},
    values::Syntax,
    variables,
};
use clap::{
    Arg, ArgMatches, Command,
    error::{ContextKind, ErrorKind},
};
use serde_json::Value;
use std::{error::Error, ffi::OsString};

/// Typed settings, and what there is to say about how they were given.
#[derive(Debug)]
pub struct Parsed<S> {
    /// The settings.
    pub settings: S,
    pub(super) shown: Value,
    pub(super) warnings: Vec<String>,
    pub(crate) has_subcommand: bool,
}

impl<S> Parsed<S> {
    /// Logs every setting's value, with secrets hidden, and a warning for each that is
    /// deprecated or has no effect.
    pub fn log(&self) {
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(
            version,
            fields.json = %self.shown,
            "Starting"
        );
        for warning in &self.warnings {
            tracing::warn!("{warning}");
        }
    }
}

/// Reads settings from `arguments` (without the program's name) and `environment`.
/// A flag beats a variable, which beats the default.
pub fn parse<S: clap::Parser>(
    mode: Mode,
    arguments: impl IntoIterator<Item = OsString>,
    environment: impl Fn(&str) -> Option<OsString>,
) -> Result<Parsed<S>, Stop> {
    parse_for(Some(mode), arguments, environment)
}

/// With no mode, the program stands in for no other and accepts only its own flags.
pub(crate) fn parse_for<S: clap::Parser>(
    mode: Option<Mode>,
    arguments: impl IntoIterator<Item = OsString>,
    environment: impl Fn(&str) -> Option<OsString>,
) -> Result<Parsed<S>, Stop> {
    let command = command::prepare(S::command(), mode.is_some());
    let settings = match mode {
        Some(_) => setting::accepted(&command),
        None => setting::declared(&command),
    };
    let mut line = arguments::read(&command, &settings, arguments)?;
    if let Some(name) = &line.other_flag {
        return Err(match name.as_str() {
            "help-markdown" => Stop::Print(reference::markdown(&command, &settings, mode)),
            "version" => Stop::Print(command.render_version()),
            _ => help_or_usage(command, line.subcommand.first(), name),
        });
    }

    if line.subcommand.is_empty() && mode.is_some() {
        refuse_operands(&command, &line)?;
    }

    let mut warnings = variables::resolve(&settings, mode, &mut line.values, environment)
        .map_err(Stop::Invalid)?;
    let flags = line.values.iter();
    let mut words: Vec<_> = flags
        .map(|(name, given)| format!("--{name}={}", given.value))
        .collect();
    let has_subcommand = !line.subcommand.is_empty();
    if has_subcommand {
        words.extend([line.subcommand, vec!["--".into()], line.operands].concat());
    } else if mode.is_none() {
        // clap then refuses them, and suggests a command.
        words.extend(line.operands);
    } else if let Some(first) = line.operands.first() {
        warnings.push(ignored_operands(first, line.operands.len()));
    }

    // The variables are among the words already.
    let matches = (command.clone().mut_args(|arg| arg.env(None)))
        .try_get_matches_from(words)
        .map_err(|error| explain(error, &line.values))?;
    let shown = command
        .get_arguments()
        .filter_map(|arg| shown(arg, &matches));
    Ok(Parsed {
        settings: S::from_arg_matches(&matches).map_err(stop::from_clap)?,
        shown: shown.collect(),
        warnings,
        has_subcommand,
    })
}

/// What clap says of a flag that is no setting. It needs no valid variables.
fn help_or_usage(command: Command, subcommand: Option<&String>, name: &str) -> Stop {
    let flag = format!("--{}", name.escape_debug());
    match command.try_get_matches_from(subcommand.into_iter().chain([&flag])) {
        Err(error) => stop::from_clap(error),
        Ok(_) => Stop::Usage("a flag has no name".into()),
    }
}

/// A mistyped command must not start a handler, which evicts. Go's flags end at any other word,
/// so what a working deployment may have there is only warned of.
fn refuse_operands(command: &Command, line: &CommandLine) -> Result<(), Stop> {
    let Some(first) = line.operands.first() else {
        return Ok(());
    };
    let is_command = |word: &&String| command.find_subcommand(word.to_lowercase()).is_some();
    let text = if let Some(late) = line.operands.iter().find(is_command) {
        format!("flags and commands end before '{late}': put it first, and write --switch=false")
    } else if line.has_stray_values || first.starts_with('/') {
        return Ok(());
    } else if is_word(first)
        && let Err(error) = command.clone().try_get_matches_from([first])
    {
        return Err(stop::from_clap(error));
    } else {
        "an argument is neither a flag nor a command".to_owned()
    };
    let error = command.clone().error(ErrorKind::InvalidSubcommand, text);
    Err(stop::from_clap(error))
}

/// Anything but a short word may be a secret that lost its flag.
fn is_word(text: &str) -> bool {
    text.len() <= 12 && text.chars().all(|c| c.is_ascii_alphanumeric())
}

fn ignored_operands(first: &str, count: usize) -> String {
    let from = is_word(first).then(|| format!(", from {first:?} on"));
    format!(
        "Ignoring the last {count} argument(s){}: flags end at the first word that is not one, \
         and a switch takes its value as --flag=false",
        from.unwrap_or_default()
    )
}

/// clap would name the flag where a variable was given, and would quote a secret.
fn explain(error: clap::Error, values: &Values) -> Stop {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let flag = context(ContextKind::InvalidArg);
    let name = flag.trim_start_matches('-').split(' ').next();
    let (given, cause) = match (name.and_then(|name| values.get(name)), error.source()) {
        (Some(given), Some(cause)) => (given, cause.to_string()),
        (Some(given), None) if error.kind() == ErrorKind::InvalidValue => (
            given,
            format!("expected one of {}", context(ContextKind::ValidValue)),
        ),
        _ => return stop::from_clap(error),
    };
    Stop::Invalid(given.setting.refusal(&given.value, given.origin, &cause))
}

/// A setting's field in the start-up log, if it has a value.
fn shown(arg: &Arg, matches: &ArgMatches) -> Option<(String, Value)> {
    let name = arg.get_long()?;
    let raw = matches.get_raw(arg.get_id().as_str())?.next()?;
    let text = setting::redact(name, &raw.to_string_lossy());
    let typed = match Syntax::of(arg) {
        Syntax::Text => None,
        _ => text.parse().ok(),
    };
    Some((name.replace('-', "_"), typed.unwrap_or(Value::String(text))))
}
