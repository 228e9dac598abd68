//! Flags and variables, with the syntax and precedence of aws-node-termination-handler.
//!
//! Settings are declared with clap's derive. A field with `#[arg(long)]` and a doc comment
//! becomes a flag, a variable (the name in upper case), a line of `--help`, a row of the
//! reference and a field of the start-up log. A `bool` is a switch, and may have
//! `default_value = "true"`. A subcommand's own flags have no variables.
//!
//! clap parses the values, and writes the help and the usage errors. It knows neither Go's
//! syntax nor that an empty variable is unset, so it is given each setting once, as
//! `--name=value`.

mod arguments;
mod command;
mod incumbent;
mod parse;
mod reference;
mod setting;
mod stop;
#[cfg(test)]
mod tests;
mod values;
mod variables;

pub use incumbent::Mode;
pub(crate) use parse::parse_for;
pub use parse::{Parsed, parse};
pub use stop::Stop;
pub(crate) use values::object_name;
pub use values::{OptionalDuration, duration, http_url, interval};
