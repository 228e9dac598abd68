//! The reference in Markdown, from which `docs/configuration.md` is made.

use super::{
    incumbent::{Mode, variable},
    setting::{Effect, Setting},
    values::Syntax,
};
use clap::{Arg, Command};

/// One binary's section. The agent's comes first, and so opens the page.
pub(super) fn markdown(command: &Command, settings: &[Setting], mode: Option<Mode>) -> String {
    let mut out = String::new();
    if mode == Some(Mode::Agent) {
        out += include_str!("introduction.md");
    }
    let about = sentence(command.get_about());
    out += &format!("## {}\n\n{about}\n", command.get_name());

    let flags: Vec<_> = command.get_arguments().collect();
    for group in flags.chunk_by(|a, b| a.get_help_heading() == b.get_help_heading()) {
        let heading = group[0].get_help_heading().unwrap_or("Options");
        out += &format!(
            "\n### {heading}\n\n| Flag | Variable | Default | Meaning |\n|---|---|---|---|\n"
        );
        out.extend(group.iter().copied().filter_map(row));
    }

    if mode.is_none() {
        return out;
    }
    out += "\n### Accepted with a warning\n\n| Flag (variable) | Warning |\n|---|---|\n";
    for group in settings.chunk_by(|a, b| a.effect == b.effect) {
        let warning = match group[0].effect {
            Effect::Declared => continue,
            Effect::StandsFor(new) => {
                format!("Deprecated: it stands for `--{new}`, unless that is set")
            }
            Effect::None(reason) => format!("No effect: {reason}"),
        };
        let names = |Setting { name, .. }: &Setting| format!("`--{name}` (`{}`)", variable(name));
        let flags: Vec<_> = group.iter().map(names).collect();
        out += &format!("| {} | {warning}. |\n", flags.join(", "));
    }
    out
}

fn row(arg: &Arg) -> Option<String> {
    let name = arg.get_long()?;
    let flag = match arg.get_value_names() {
        Some([value, ..]) if Syntax::of(arg) != Syntax::Switch => format!("--{name} {value}"),
        _ => format!("--{name}"),
    };
    let default = arg.get_default_values().first();
    let default = default.map_or(String::new(), |value| format!("`{}`", value.display()));
    let meaning = sentence(arg.get_long_help().or(arg.get_help()));
    Some(format!(
        "| `{flag}` | `{}` | {default} | {meaning} |\n",
        variable(name)
    ))
}

/// Fit for a table's cell, with the full stop that clap drops.
fn sentence(text: Option<impl ToString>) -> String {
    let text = text.map(|text| text.to_string()).unwrap_or_default();
    text.trim_end_matches('.')
        .replace('|', "\\|")
        .replace('\n', " ")
        + "."
}
