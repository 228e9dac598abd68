//! `--help`, and the reference in Markdown.

use super::{
    Mode,
    catalog::{Catalog, Effect, Setting},
};
use clap::Command;

const WIDTH: usize = 80;
const SYNTAX: &str = "A flag beats its variable, and an empty variable is unset. Write -flag or \
    --flag, then =value or a space and the value. A switch is turned off with --flag=false. \
    Durations read as 90s, 250ms, 1h or plain seconds. The other flags of \
    aws-node-termination-handler are accepted, with a warning.";

pub(super) fn text(catalog: &Catalog) -> String {
    let command = &catalog.command;
    let operand = if command.has_subcommands() {
        " [COMMAND]"
    } else {
        ""
    };
    let mut out = wrap(&about(command), 0);
    out += &format!(
        "\nUsage: {} [FLAGS]{operand}\n\n{}",
        command.get_name(),
        wrap(SYNTAX, 0)
    );
    if command.has_subcommands() {
        out += "\nCommands:\n";
    }
    for subcommand in command.get_subcommands() {
        out += &format!(
            "  {}\n{}",
            synopsis(subcommand),
            wrap(&about(subcommand), 6)
        );
    }
    for (group, settings) in grouped(catalog.declared(), |setting| Some(&setting.group)) {
        out += &format!("\n{group}:\n");
        for setting in settings {
            let variable = format!("  [{}]", setting.variable());
            let fits = 2 + flag(setting).len() + variable.len() <= WIDTH;
            let line_break = if fits { "" } else { "\n  " };
            out += &entry(setting, &format!("{line_break}{variable}"));
        }
    }
    out + "\nOther:\n  -h, --help\n      Print this help.\n  --version\n      Print the version.\n"
}

pub(super) fn subcommand(catalog: &Catalog, command: &Command) -> String {
    let program = catalog.command.get_name();
    let mut out = wrap(&about(command), 0);
    out += &format!("\nUsage: {program} {} [FLAGS]\n\n", synopsis(command));
    for setting in Setting::declared_by(command) {
        out += &entry(&setting, "");
    }
    out + &format!("\nThe settings of `{program} --help` apply too.\n")
}

/// One binary's section of the reference. The agent's comes first, and so opens the page.
pub(super) fn markdown(catalog: &Catalog) -> String {
    let command = &catalog.command;
    let introduction = if catalog.mode == Mode::Agent {
        include_str!("introduction.md")
    } else {
        ""
    };
    let mut out = format!(
        "{introduction}## {}\n\n{}\n",
        command.get_name(),
        about(command)
    );
    for (group, settings) in grouped(catalog.declared(), |setting| Some(&setting.group)) {
        out += &format!(
            "\n### {group}\n\n| Flag | Variable | Default | Meaning |\n|---|---|---|---|\n"
        );
        for setting in settings {
            let default = setting.default.as_ref().map(|value| format!("`{value}`"));
            out += &row(&[
                &format!("`{}`", flag(setting)),
                &format!("`{}`", setting.variable()),
                &default.unwrap_or_default(),
                &setting.meaning,
            ]);
        }
    }

    out += "\n### Accepted with a warning\n\n| Flag (variable) | Warning |\n|---|---|\n";
    let names = |setting: &Setting| format!("`--{}` (`{}`)", setting.name, setting.variable());
    for setting in &catalog.settings {
        if let Effect::StandsFor(successor) = setting.effect {
            let warning = format!("Deprecated: it stands for `--{successor}`, unless that is set.");
            out += &row(&[&names(setting), &warning]);
        }
    }
    let idle = grouped(&catalog.settings, |setting| match setting.effect {
        Effect::None(reason) => Some(reason),
        _ => None,
    });
    for (reason, settings) in idle {
        let flags: Vec<_> = settings.into_iter().map(names).collect();
        out += &row(&[&flags.join(", "), &format!("No effect: {reason}.")]);
    }
    out
}

/// Settings by a key, in the order of each key's first use.
fn grouped<'a>(
    settings: impl IntoIterator<Item = &'a Setting>,
    key: impl Fn(&'a Setting) -> Option<&'a str>,
) -> Vec<(&'a str, Vec<&'a Setting>)> {
    let mut groups: Vec<(&str, Vec<&Setting>)> = Vec::new();
    for setting in settings {
        let Some(key) = key(setting) else { continue };
        match groups.iter_mut().find(|(name, _)| *name == key) {
            Some((_, members)) => members.push(setting),
            None => groups.push((key, vec![setting])),
        }
    }
    groups
}

fn about(command: &Command) -> String {
    let about = command
        .get_about()
        .map(ToString::to_string)
        .unwrap_or_default();
    format!("{}.", about.trim_end_matches('.'))
}

fn synopsis(command: &Command) -> String {
    command
        .get_positionals()
        .fold(command.get_name().to_owned(), |text, operand| {
            let name = operand.get_id().as_str().to_ascii_uppercase();
            if operand.is_required_set() {
                format!("{text} {name}")
            } else {
                format!("{text} [{name}]")
            }
        })
}

fn flag(setting: &Setting) -> String {
    format!("--{} {}", setting.name, setting.placeholder)
        .trim_end()
        .to_owned()
}

fn entry(setting: &Setting, suffix: &str) -> String {
    let meaning = match setting.default.as_deref() {
        None | Some("false") => setting.meaning.clone(),
        Some(default) => format!("{} Default: {default}", setting.meaning),
    };
    format!("  {}{suffix}\n{}", flag(setting), wrap(&meaning, 6))
}

fn row(cells: &[&str]) -> String {
    let cells: Vec<_> = cells
        .iter()
        .map(|cell| cell.replace('|', "\\|").replace('\n', " "))
        .collect();
    format!("| {} |\n", cells.join(" | "))
}

fn wrap(text: &str, indent: usize) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + 1 + word.len() <= WIDTH => *line += &format!(" {word}"),
            _ => lines.push(format!("{:indent$}{word}", "")),
        }
    }
    lines.join("\n") + "\n"
}
