//! Precedence: flag, variable, deprecated name, default.

use super::{
    Mode, Stop,
    arguments::{Given, Line, Values},
    catalog::{Catalog, Effect, Setting},
    incumbent::MODE_SWITCH,
    values::{Origin, Syntax, trim},
};
use clap::error::{ContextKind, ErrorKind};
use serde_json::{Map, Value};
use std::{error::Error, ffi::OsString};

type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// The winning value of each declared setting that was given.
pub(super) struct Resolved {
    line: Line,
    pub warnings: Vec<String>,
}

pub(super) fn resolve(
    catalog: &Catalog,
    mut line: Line,
    environment: Environment,
) -> Result<Resolved, Stop> {
    let values = &mut line.flags;
    for setting in &catalog.settings {
        if let Some(given) = variable(setting, environment)? {
            values.entry(setting.name.clone()).or_insert(given);
        }
    }

    let mut warnings = Vec::new();
    for setting in catalog
        .settings
        .iter()
        .filter(|setting| setting.effect != Effect::Declared)
    {
        if let Some(given) = values.remove(&setting.name) {
            warnings.extend(redirect(catalog, given, values));
        }
    }
    // An empty flag has overridden its variable by now, and means "unset" too.
    values.retain(|_, given| !given.value.is_empty());
    default_pod_name(catalog, values, environment)?;

    if line.subcommand.is_none() && !line.operands.is_empty() {
        warnings.push(ignored_operands(&line.operands));
    }
    Ok(Resolved { line, warnings })
}

fn variable(setting: &Setting, environment: Environment) -> Result<Option<Given>, Stop> {
    read_variable(setting, &setting.variable(), environment)
}

fn read_variable(
    setting: &Setting,
    name: &str,
    environment: Environment,
) -> Result<Option<Given>, Stop> {
    let raw = environment(name)
        .unwrap_or_default()
        .into_string()
        .map_err(|_| Stop::Invalid(format!("{name} is not valid UTF-8")))?;
    if trim(&raw).is_empty() {
        return Ok(None);
    }
    let value = setting
        .normalize(&raw, Origin::Variable)
        .map_err(Stop::Invalid)?;
    Ok(Some(Given {
        setting: setting.clone(),
        value,
        origin: Origin::Variable,
    }))
}

/// Passes a deprecated name's value on, or drops one with no effect. Returns the warning.
fn redirect(catalog: &Catalog, given: Given, values: &mut Values) -> Option<String> {
    let label = given.setting.label(given.origin);
    match given.setting.effect {
        Effect::Declared => None,
        Effect::StandsFor(successor) => Some(match values.get(successor) {
            Some(winner) => {
                let winner = winner.setting.label(winner.origin);
                format!("{label} is deprecated, and has no effect because {winner} is set")
            }
            None => {
                let instead = catalog.find(successor)?.label(given.origin);
                values.insert(successor.to_owned(), given);
                format!("{label} is deprecated: use {instead}")
            }
        }),
        Effect::None(reason) => {
            let names_this_mode = given.setting.name == MODE_SWITCH
                && (given.value == "true") == (catalog.mode == Mode::Queue);
            (!names_this_mode).then(|| format!("{label} has no effect: {reason}"))
        }
    }
}

/// In a pod, the host name is the pod's name unless the pod is on the host's network.
fn default_pod_name(
    catalog: &Catalog,
    values: &mut Values,
    environment: Environment,
) -> Result<(), Stop> {
    let in_cluster = values.contains_key("kubernetes-service-host");
    if let Some(setting) = catalog
        .declared()
        .find(|setting| setting.name == "pod-name")
        && in_cluster
        && !values.contains_key(&setting.name)
        && let Some(given) = read_variable(setting, "HOSTNAME", environment)?
    {
        values.insert(setting.name.clone(), given);
    }
    Ok(())
}

fn ignored_operands(operands: &[String]) -> String {
    // Anything but a short word may be a secret that lost its flag.
    let first = operands
        .first()
        .filter(|word| word.len() <= 12 && word.chars().all(|c| c.is_ascii_alphanumeric()))
        .map(|word| format!(", from {word:?} on"))
        .unwrap_or_default();
    format!(
        "Ignoring the last {} argument(s){first}: flags end at the first word that is not one, \
         and a switch takes its value as --flag=false",
        operands.len()
    )
}

impl Resolved {
    pub fn clap_arguments(&self) -> Vec<String> {
        let flag = |(name, given): (&String, &Given)| format!("--{name}={}", given.value);
        let mut arguments: Vec<_> = self.line.flags.iter().map(flag).collect();
        if let Some(subcommand) = &self.line.subcommand {
            arguments.push(subcommand.clone());
            arguments.extend(self.line.subcommand_flags.iter().map(flag));
            arguments.push("--".into());
            arguments.extend(self.line.operands.iter().cloned());
        }
        arguments
    }

    /// Restates clap's error in terms of what the operator wrote, without secrets.
    pub fn explain(&self, error: &clap::Error) -> Stop {
        let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
        let flag = context(ContextKind::InvalidArg);
        let name = flag
            .trim_start_matches('-')
            .split(' ')
            .next()
            .unwrap_or_default();
        let cause = match (error.kind(), error.source()) {
            (ErrorKind::ValueValidation, Some(cause)) => cause.to_string(),
            (ErrorKind::InvalidValue, _) => {
                format!("expected one of {}", context(ContextKind::ValidValue))
            }
            _ => return usage(error),
        };
        let refusal = |given: &Given| given.setting.refusal(&given.value, given.origin, &cause);
        match (
            self.line.subcommand_flags.get(name),
            self.line.flags.get(name),
        ) {
            (Some(given), _) => Stop::Usage(refusal(given)),
            (None, Some(given)) => Stop::Invalid(refusal(given)),
            (None, None) => usage(error),
        }
    }

    /// Every declared setting's value as it may be logged, by its name in snake case.
    pub fn shown(&self, catalog: &Catalog) -> Map<String, Value> {
        let field = |setting: &Setting| {
            let given = self.line.flags.get(&setting.name).map(|given| &given.value);
            let text = setting.show(given.or(setting.default.as_ref())?);
            let typed = match setting.syntax {
                Syntax::Text => None,
                _ => serde_json::from_str(&text).ok(),
            };
            Some((
                setting.name.replace('-', "_"),
                typed.unwrap_or(Value::String(text)),
            ))
        };
        catalog.declared().filter_map(field).collect()
    }
}

/// The first paragraph of clap's message; the others describe clap's own syntax.
fn usage(error: &clap::Error) -> Stop {
    let text = error.to_string();
    let paragraph = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .next()
        .unwrap_or_default();
    Stop::Usage(paragraph.split_whitespace().collect::<Vec<_>>().join(" "))
}
