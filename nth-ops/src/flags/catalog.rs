//! Every setting that a binary accepts, gathered from its clap declaration.

use super::{
    Mode, OptionalDuration, incumbent,
    values::{self, Origin, Syntax},
};
use clap::{Arg, ArgAction, Command};
use std::{any::TypeId, time::Duration};

const HIDDEN: &str = "<hidden>";
const LONGEST_SHOWN: usize = 512;

/// What giving a setting does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Declared,
    /// It is a deprecated name of this setting.
    StandsFor(&'static str),
    /// Nothing, for this reason.
    None(&'static str),
}

#[derive(Clone, Debug)]
pub(super) struct Setting {
    pub name: String,
    pub syntax: Syntax,
    pub effect: Effect,
    pub default: Option<String>,
    pub placeholder: String,
    pub group: String,
    pub meaning: String,
}

impl Setting {
    /// The settings that a command declares itself.
    pub fn declared_by(command: &Command) -> Vec<Self> {
        command.get_arguments().filter_map(Self::declared).collect()
    }

    fn declared(arg: &Arg) -> Option<Self> {
        let syntax = syntax_of(arg);
        let placeholder = match (syntax, arg.get_value_names()) {
            (Syntax::Switch, _) => String::new(),
            (Syntax::Integer, _) => "N".into(),
            (Syntax::Duration, _) => "DURATION".into(),
            // Unless told otherwise, clap's derive repeats the field's name.
            (_, Some([name, ..])) if !name.eq_ignore_ascii_case(arg.get_id().as_str()) => {
                name.to_string()
            }
            _ => "TEXT".into(),
        };
        let meaning = arg
            .get_long_help()
            .or(arg.get_help())
            .map(ToString::to_string);
        Some(Self {
            name: arg.get_long()?.to_owned(),
            syntax,
            effect: Effect::Declared,
            default: arg
                .get_default_values()
                .first()
                .map(|v| v.to_string_lossy().into_owned()),
            placeholder,
            group: arg.get_help_heading().unwrap_or("Options").to_owned(),
            meaning: format!("{}.", meaning.unwrap_or_default().trim_end_matches('.')),
        })
    }

    fn undeclared(name: &str, syntax: Syntax, effect: Effect) -> Self {
        let [placeholder, group, meaning] = Default::default();
        Self {
            name: name.to_owned(),
            syntax,
            effect,
            default: None,
            placeholder,
            group,
            meaning,
        }
    }

    pub fn variable(&self) -> String {
        incumbent::variable(&self.name)
    }

    /// The name under which the operator gave it.
    pub fn label(&self, origin: Origin) -> String {
        match origin {
            Origin::Flag => format!("--{}", self.name),
            Origin::Variable => self.variable(),
        }
    }

    /// The clean form of a raw value, or a message that names the setting and the value.
    pub fn normalize(&self, raw: &str, origin: Origin) -> Result<String, String> {
        let verbatim = incumbent::VERBATIM.contains(&self.name.as_str());
        let value = if verbatim { raw } else { values::trim(raw) };
        self.syntax
            .normalize(value, origin)
            .map_err(|cause| self.refusal(value, origin, &cause))
    }

    pub fn refusal(&self, value: &str, origin: Origin, cause: &str) -> String {
        let shown = self.show(value);
        // A value parser may quote what it was given.
        let cause = if shown == value {
            cause.to_owned()
        } else {
            cause.replace(value, &shown)
        };
        format!(
            "invalid value {shown:?} for {}: {cause}",
            self.label(origin)
        )
    }

    /// A value as it may be logged.
    pub fn show(&self, value: &str) -> String {
        if !value.is_empty() && incumbent::SECRET.contains(&self.name.as_str()) {
            return HIDDEN.into();
        }
        let is_url = value.contains("://") || self.name.ends_with("url");
        let shown = match value.rsplit_once('@') {
            Some((before, host)) if is_url => match before.split_once("://") {
                Some((scheme, _)) => format!("{scheme}://{HIDDEN}@{host}"),
                None => format!("{HIDDEN}@{host}"),
            },
            _ => value.to_owned(),
        };
        match shown.char_indices().nth(LONGEST_SHOWN) {
            Some((end, _)) => format!("{}...", &shown[..end]),
            None => shown,
        }
    }
}

fn syntax_of(arg: &Arg) -> Syntax {
    let parsed = arg.get_value_parser().type_id();
    let is = |types: &[TypeId]| types.iter().any(|id| parsed == *id);
    if is(&[TypeId::of::<bool>()]) {
        Syntax::Switch
    } else if is(&[TypeId::of::<Duration>(), TypeId::of::<OptionalDuration>()]) {
        Syntax::Duration
    } else if is(&[
        TypeId::of::<i32>(),
        TypeId::of::<i64>(),
        TypeId::of::<u8>(),
        TypeId::of::<u16>(),
        TypeId::of::<u32>(),
        TypeId::of::<u64>(),
        TypeId::of::<usize>(),
    ]) {
        Syntax::Integer
    } else {
        Syntax::Text
    }
}

pub(super) struct Catalog {
    /// Takes each setting as `--name=value`, switches too.
    pub command: Command,
    pub mode: Mode,
    /// The declared settings in their order, then the incumbent's others.
    pub settings: Vec<Setting>,
}

impl Catalog {
    pub fn new(command: Command, mode: Mode) -> Self {
        let command = command
            .no_binary_name(true)
            .mut_args(take_value)
            .mut_subcommands(|subcommand| subcommand.mut_args(take_value));
        let settings = Setting::declared_by(&command);
        let mut catalog = Self {
            command,
            mode,
            settings,
        };
        for &(old, new) in incumbent::DEPRECATED {
            if let Some(successor) = catalog.find(new) {
                let setting = Setting::undeclared(old, successor.syntax, Effect::StandsFor(new));
                catalog.settings.push(setting);
            }
        }
        for group in incumbent::GROUPS {
            for &(name, syntax) in group.flags {
                if catalog.find(name).is_none() {
                    let setting = Setting::undeclared(name, syntax, Effect::None(group.reason));
                    catalog.settings.push(setting);
                }
            }
        }
        catalog
    }

    pub fn find(&self, name: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.name == name)
    }

    pub fn declared(&self) -> impl Iterator<Item = &Setting> {
        self.settings
            .iter()
            .filter(|setting| setting.effect == Effect::Declared)
    }
}

fn take_value(arg: Arg) -> Arg {
    let arg = arg.ignore_case(true);
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let arg = arg.action(ArgAction::Set);
    if arg.get_default_values().is_empty() {
        arg.default_value("false")
    } else {
        arg
    }
}
