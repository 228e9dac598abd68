//! The functions that templates can call: Go's own, and part of sprig.

/// Declares `FUNCTIONS` from lines of `"name" | "alias" [arguments] => result;`.
macro_rules! functions {
    ($($($name:literal)|+ [$($args:tt)*] => $result:expr;)*) => {
        #[allow(clippy::redundant_at_rest_pattern, reason = "every line has the same shape")]
        pub(super) const FUNCTIONS: &[(&[&str], super::Function)] = &[$(
            (&[$($name),+], |args| match args {
                [$($args)*] => Ok(Into::<Value>::into($result)),
                #[allow(unreachable_patterns, reason = "some take any number")]
                _ => Err(format!("cannot take {} arguments", args.len())),
            })
        ),*];
    };
}

mod builtin;
mod collections;
mod data;
mod dates;
mod numbers;
mod regex;
mod strings;

use super::value::{Outcome, Value};

type Function = fn(&[Value]) -> Outcome;

pub(super) fn all() -> impl Iterator<Item = &'static (&'static [&'static str], Function)> {
    [
        builtin::FUNCTIONS,
        strings::FUNCTIONS,
        data::FUNCTIONS,
        collections::FUNCTIONS,
        dates::FUNCTIONS,
        numbers::FUNCTIONS,
        regex::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

pub(super) fn find(name: &str) -> Outcome<Function> {
    let found = all().find(|(names, _)| names.contains(&name));
    found
        .map(|(_, function)| *function)
        .ok_or_else(|| format!("function {name:?} is not defined"))
}

pub(super) fn call(name: &str, args: &[Value]) -> Outcome {
    find(name)?(args).map_err(|cause| format!("{name}: {cause}"))
}
