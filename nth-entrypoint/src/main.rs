//! Becomes `nth-agent` or `nth-queue-processor`, whichever the settings ask for.
//!
//! Both must be in this program's folder. They get its arguments and environment unchanged.
//! With the one argument `placeholder` it only waits to be killed, in a pod that holds room.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

const FLAG: &str = "enable-sqs-termination-draining";
const VARIABLE: &str = "ENABLE_SQS_TERMINATION_DRAINING";
const AGENT: &str = "nth-agent";
const QUEUE_PROCESSOR: &str = "nth-queue-processor";

fn main() -> ExitCode {
    let mut arguments = env::args_os();
    let invoked_as = PathBuf::from(arguments.next().unwrap_or_default());
    let arguments: Vec<_> = arguments.collect();
    if arguments == ["placeholder"] {
        loop {
            std::thread::park();
        }
    }
    // `current_exe` needs /proc, which a bare root lacks.
    let program = env::current_exe()
        .unwrap_or(invoked_as)
        .with_file_name(choose(&arguments, env::var_os(VARIABLE)));
    let error = Command::new(&program).args(arguments).exec();
    eprintln!("error: cannot run {}: {error}", program.display());
    ExitCode::FAILURE
}

/// The last flag wins, then the variable. A bad value is left for the program to report.
fn choose(arguments: &[OsString], variable: Option<OsString>) -> &'static str {
    let value = arguments
        .iter()
        .map(|argument| argument.to_string_lossy())
        .take_while(|argument| trim(argument) != "--")
        .filter_map(|argument| flag_value(&argument).map(str::to_owned))
        .last()
        .or_else(|| variable?.into_string().ok())
        .unwrap_or_default();
    match trim(&value).to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => QUEUE_PROCESSOR,
        _ => AGENT,
    }
}

/// As in Go, a flag has one dash or two, and a switch takes a value only after `=`.
fn flag_value(argument: &str) -> Option<&str> {
    let (head, value) = argument.split_once('=').unwrap_or((argument, "true"));
    let name = trim(head).strip_prefix('-')?;
    let name = name.strip_prefix('-').unwrap_or(name);
    name.eq_ignore_ascii_case(FLAG).then_some(value)
}

fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(line: &str, variable: Option<&str>) -> &'static str {
        let line = line.replace("FLAG", FLAG);
        let arguments: Vec<_> = line.split_whitespace().map(OsString::from).collect();
        choose(&arguments, variable.map(OsString::from))
    }

    #[test]
    fn the_variable_is_read_in_every_spelling() {
        for on in ["1", "t", "T", "true", "TRUE", "True", "\u{feff}true\r\n"] {
            assert_eq!(chosen("", Some(on)), QUEUE_PROCESSOR, "{on:?}");
        }
        for off in ["", "0", "f", "F", "false", "FALSE", "False", "maybe"] {
            assert_eq!(chosen("", Some(off)), AGENT, "{off:?}");
        }
        assert_eq!(chosen("", None), AGENT);
    }

    #[test]
    fn the_last_flag_beats_the_variable() {
        for on in ["-FLAG", "--FLAG", "--node-name a --FLAG=T", "-FLAG=0 -FLAG"] {
            assert_eq!(chosen(on, Some("false")), QUEUE_PROCESSOR, "{on}");
        }
        for off in ["--FLAG=false", "--FLAG -FLAG=0"] {
            assert_eq!(chosen(off, Some("true")), AGENT, "{off}");
        }
    }

    #[test]
    fn what_only_resembles_the_flag_is_passed_over() {
        for line in ["FLAG", "-- --FLAG", "--FLAG-too", "--node-name=--FLAG"] {
            assert_eq!(chosen(line, None), AGENT, "{line}");
        }
    }
}
