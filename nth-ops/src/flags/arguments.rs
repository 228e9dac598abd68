//! The command line, read by the rules of Go's `flag` package, plus subcommands.

use super::{
    Stop,
    catalog::{Catalog, Setting},
    help,
    values::{Origin, Syntax, trim},
};
use clap::Command;
use std::{collections::BTreeMap, ffi::OsString};

/// A setting's value, and how it was given.
pub(super) struct Given {
    pub setting: Setting,
    pub value: String,
    pub origin: Origin,
}

/// Values by their setting's name.
pub(super) type Values = BTreeMap<String, Given>;

#[derive(Default)]
pub(super) struct Line {
    pub flags: Values,
    pub subcommand: Option<String>,
    pub subcommand_flags: Values,
    /// A subcommand's operands; without one, all that followed the flags.
    pub operands: Vec<String>,
}

pub(super) fn read(
    catalog: &Catalog,
    arguments: impl IntoIterator<Item = OsString>,
) -> Result<Line, Stop> {
    let arguments: Result<Vec<_>, _> = arguments.into_iter().map(OsString::into_string).collect();
    let mut arguments = arguments
        .map_err(|_| Stop::Usage("an argument is not valid UTF-8".into()))?
        .into_iter();
    let mut line = Line::default();
    let mut subcommand: Option<&Command> = None;
    let mut subcommand_settings = Vec::new();

    while let Some(argument) = arguments.next() {
        let word = trim(&argument);
        if word == "--" {
            break;
        }
        // A template can leave a blank item in a list of arguments.
        if word.is_empty() {
            continue;
        }
        let Some((name, value)) = split_flag(&argument) else {
            if subcommand.is_some() {
                line.operands.push(word.to_owned());
                continue;
            }
            subcommand = catalog.command.find_subcommand(word.to_ascii_lowercase());
            let Some(subcommand) = subcommand else {
                line.operands.push(word.to_owned());
                break;
            };
            line.subcommand = Some(subcommand.get_name().to_owned());
            subcommand_settings = Setting::declared_by(subcommand);
            continue;
        };
        let own = subcommand_settings
            .iter()
            .find(|setting| setting.name == name);
        let (setting, values) = match (own, catalog.find(&name)) {
            (Some(setting), _) => (setting, &mut line.subcommand_flags),
            (None, Some(setting)) => (setting, &mut line.flags),
            (None, None) => return Err(built_in(catalog, subcommand, &name)),
        };
        let value = match value {
            Some(value) => value.to_owned(),
            None if setting.syntax == Syntax::Switch => "true".into(),
            None => arguments
                .next()
                .ok_or_else(|| Stop::Usage(format!("--{name} needs a value")))?,
        };
        let value = setting
            .normalize(&value, Origin::Flag)
            .map_err(Stop::Usage)?;
        values.insert(
            name,
            Given {
                setting: setting.clone(),
                value,
                origin: Origin::Flag,
            },
        );
    }
    line.operands.extend(arguments);
    Ok(line)
}

/// A flag's name, and the value after its `=`.
fn split_flag(argument: &str) -> Option<(String, Option<&str>)> {
    let (head, value) = match argument.split_once('=') {
        Some((head, value)) => (head, Some(value)),
        None => (argument, None),
    };
    let name = trim(head)
        .strip_prefix('-')
        .filter(|name| !name.is_empty() || value.is_some())?;
    Some((
        name.strip_prefix('-').unwrap_or(name).to_ascii_lowercase(),
        value,
    ))
}

fn built_in(catalog: &Catalog, subcommand: Option<&Command>, name: &str) -> Stop {
    let command = &catalog.command;
    match (name, subcommand) {
        ("h" | "help", Some(subcommand)) => Stop::Print(help::subcommand(catalog, subcommand)),
        ("h" | "help", None) => Stop::Print(help::text(catalog)),
        ("help-markdown", _) => Stop::Print(help::markdown(catalog)),
        ("version", _) => Stop::Print(command.render_version()),
        // What follows a space is a value that was quoted along with its flag, and may be secret.
        _ => Stop::Usage(match name.split_once(char::is_whitespace) {
            Some((name, _)) => format!(
                "--{} is followed by a space: write --flag=value",
                name.escape_debug()
            ),
            None => format!("unknown flag --{}", name.escape_debug()),
        }),
    }
}
