//! Sorts a command line by the rules of Go's `flag` package, plus subcommands.

use super::{
    setting::{self, Setting, Values},
    stop::{self, Stop},
    values::{Origin, Syntax, trim},
};
use clap::{Command, error::ErrorKind};
use std::ffi::OsString;

#[derive(Default)]
pub(super) struct CommandLine {
    pub values: Values,
    /// The subcommand's name and then its own flags, as clap reads them. Empty without one.
    pub subcommand: Vec<String>,
    /// A subcommand's operands; without one, all that followed the flags.
    pub operands: Vec<String>,
    /// Those followed `--`, or begin with a value that a switch did not take.
    pub has_stray_values: bool,
    /// The name of a flag that is no setting, such as `help`. Reading ends there.
    pub other_flag: Option<String>,
}

pub(super) fn read(
    command: &Command,
    settings: &[Setting],
    arguments: impl IntoIterator<Item = OsString>,
) -> Result<CommandLine, Stop> {
    let usage =
        |text: String| stop::from_clap(command.clone().error(ErrorKind::InvalidValue, text));
    let arguments: Result<Vec<_>, _> = arguments.into_iter().map(OsString::into_string).collect();
    let mut arguments = arguments
        .map_err(|_| usage("an argument is not valid UTF-8".into()))?
        .into_iter();
    let mut line = CommandLine::default();
    let (mut own_command, mut own_flags) = (None, Vec::new());
    let mut follows_switch = false;

    while let Some(argument) = arguments.next() {
        let word = trim(&argument);
        if word == "--" {
            line.has_stray_values = true;
            break;
        }
        // A template can leave a blank item in a list of arguments.
        if word.is_empty() {
            continue;
        }
        let short = own_command.and_then(|command| short_flag(command, word));
        let Some((name, value)) = short.or_else(|| split_flag(&argument)) else {
            let name = word.to_ascii_lowercase();
            if own_command.is_some() {
                line.operands.push(word.to_owned());
            } else if let Some(subcommand) = command.find_subcommand(&name) {
                line.subcommand.push(subcommand.get_name().to_owned());
                (own_command, own_flags) = (Some(subcommand), setting::declared(subcommand));
            } else if name == "help" || name == "version" {
                let topic = arguments
                    .next()
                    .map(|word| trim(&word).to_ascii_lowercase());
                let topic = topic.and_then(|name| command.find_subcommand(name));
                line.subcommand.extend(topic.map(|it| it.get_name().into()));
                line.other_flag = Some(name);
                break;
            } else {
                let is_value = Syntax::Switch.normalize(word, Origin::Flag).is_ok();
                line.has_stray_values = (follows_switch && is_value) || word == "-";
                line.operands.push(word.to_owned());
                break;
            }
            continue;
        };
        // What follows a space is a value that was quoted along with its flag, and may be secret.
        if let Some((name, _)) = name.split_once(char::is_whitespace) {
            let name = name.escape_debug();
            return Err(usage(format!(
                "--{name} is followed by a space: write --flag=value"
            )));
        }
        let own = setting::find(&own_flags, &name);
        let Some(setting) = own.or(setting::find(settings, &name)) else {
            line.other_flag = Some(name);
            break;
        };
        follows_switch = value.is_none() && setting.syntax == Syntax::Switch;
        let value = match value {
            Some(value) => Some(value.to_owned()),
            None if setting.syntax == Syntax::Switch => Some("true".into()),
            None => arguments.next(),
        };
        let value = value.ok_or_else(|| usage(format!("--{name} needs a value")))?;
        let given = setting.read(&value, Origin::Flag).map_err(usage)?;
        if own.is_some() {
            line.subcommand.push(format!("--{name}={}", given.value));
        } else {
            line.values.insert(name, given);
        }
    }
    line.operands.extend(arguments);
    Ok(line)
}

/// As [`split_flag`], for kubectl's forms: `-o json`, `-o=json` and `-ojson`.
fn short_flag<'a>(command: &Command, word: &'a str) -> Option<(String, Option<&'a str>)> {
    command.get_arguments().find_map(|arg| {
        let rest = word.strip_prefix('-')?.strip_prefix(arg.get_short()?)?;
        let value = match rest.strip_prefix('=') {
            None if rest.is_empty() => None,
            // Anything else is a long flag with one dash.
            None if (arg.get_possible_values().iter()).any(|it| it.matches(rest, true)) => {
                Some(rest)
            }
            value => Some(value?),
        };
        Some((arg.get_long()?.to_owned(), value))
    })
}

/// A flag's long name, and the value after its `=`.
fn split_flag(argument: &str) -> Option<(String, Option<&str>)> {
    let (head, value) = match argument.split_once('=') {
        Some((head, value)) => (head, Some(value)),
        None => (argument, None),
    };
    let name = match trim(head).strip_prefix('-')? {
        "" if value.is_none() => return None,
        // The short flags that the help shows.
        "h" | "H" | "-h" | "-H" => "help",
        "V" => "version",
        name => name.strip_prefix('-').unwrap_or(name),
    };
    Some((name.to_ascii_lowercase(), value))
}
