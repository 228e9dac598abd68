//! Flags and variables, with the syntax and precedence of aws-node-termination-handler.
//!
//! Settings are declared with clap's derive. A field with `#[arg(long)]` and a doc comment
//! becomes a flag, a variable (the name in upper case), a line of `--help`, a row of the
//! reference and a field of the start-up log. A `bool` is a switch, and may have
//! `default_value = "true"`. A subcommand's own flags have no variables.
//!
//! clap never sees the raw command line, whose syntax is Go's: it gets the winning value
//! of each setting, and turns those into types.

mod arguments;
mod catalog;
mod help;
mod incumbent;
mod resolve;
#[cfg(test)]
mod tests;
mod values;

pub use incumbent::Mode;
pub use values::{OptionalDuration, duration, http_url, interval};

use catalog::Catalog;
use serde_json::{Map, Value};
use std::ffi::OsString;

/// Why the program ends instead of running.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Stop {
    /// Help or the version was asked for; this is the text.
    #[error("{0}")]
    Print(String),
    /// The command line is malformed.
    #[error("{0}")]
    Usage(String),
    /// A variable is malformed, or a setting has a value that it cannot take.
    #[error("{0}")]
    Invalid(String),
}

impl Stop {
    /// The process's exit code.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Print(_) => 0,
            Self::Invalid(_) => 1,
            Self::Usage(_) => 2,
        }
    }
}

/// Typed settings, and what there is to say about how they were given.
#[derive(Debug)]
pub struct Parsed<S> {
    /// The settings.
    pub settings: S,
    shown: Map<String, Value>,
    warnings: Vec<String>,
    pub(crate) has_subcommand: bool,
}

impl<S> Parsed<S> {
    /// Logs every setting's value, with secrets hidden, and a warning for each that is
    /// deprecated or has no effect.
    pub fn log(&self) {
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(
            version,
            fields.json = crate::logs::json(&self.shown),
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
    let catalog = Catalog::new(S::command(), mode);
    let line = arguments::read(&catalog, arguments)?;
    let resolved = resolve::resolve(&catalog, line, &environment)?;
    let (settings, has_subcommand) = catalog
        .command
        .clone()
        .try_get_matches_from(resolved.clap_arguments())
        .and_then(|matches| {
            Ok((
                S::from_arg_matches(&matches)?,
                matches.subcommand().is_some(),
            ))
        })
        .map_err(|error| resolved.explain(&error))?;
    Ok(Parsed {
        settings,
        has_subcommand,
        shown: resolved.shown(&catalog),
        warnings: resolved.warnings,
    })
}
