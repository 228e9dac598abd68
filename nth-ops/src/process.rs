//! From the command line to the exit code.

use crate::{
    flags::{self, Mode, Parsed, Stop},
    logs,
    settings::{
        CommonFlags,
        logs::{LogFlags, LogLevel},
    },
};
use nth_core::{BoxError, error_chain};
use std::{
    env,
    io::{self, Write},
    process::ExitCode,
};
use tokio::runtime::Builder;

/// A binary's `main`: reads the settings, sets up the log, and runs `program` on a runtime
/// from `runtime`. An error from `program` is logged, and ends the process with code 1.
pub fn main<S: clap::Parser + AsRef<CommonFlags>>(
    mode: Mode,
    runtime: Builder,
    program: impl AsyncFnOnce(Parsed<S>) -> Result<ExitCode, BoxError>,
) -> ExitCode {
    run(
        Some(mode),
        |settings: &S| &settings.as_ref().logs,
        runtime,
        program,
    )
}

pub(crate) fn run<S: clap::Parser>(
    mode: Option<Mode>,
    log_flags: fn(&S) -> &LogFlags,
    mut runtime: Builder,
    program: impl AsyncFnOnce(Parsed<S>) -> Result<ExitCode, BoxError>,
) -> ExitCode {
    let parsed = match flags::parse_for::<S>(mode, env::args_os().skip(1), |name| env::var_os(name))
    {
        Ok(parsed) => parsed,
        Err(stop) => return report(S::command().get_name(), &stop),
    };
    let mut log_flags = log_flags(&parsed.settings).clone();
    if parsed.has_subcommand && !matches!(log_flags.log_level, LogLevel::Error) {
        // Lesser lines would go to standard output, into the result.
        log_flags.log_level = LogLevel::Warn;
    }
    if let Err(error) = logs::install(&log_flags) {
        let stop = Stop::Invalid(format!("cannot set up the log: {error}"));
        return report(S::command().get_name(), &stop);
    }
    let outcome = runtime
        .enable_all()
        .build()
        .map_err(BoxError::from)
        .and_then(|runtime| {
            let outcome = runtime.block_on(program(parsed));
            // A name look-up that hangs must not keep the process alive.
            runtime.shutdown_background();
            outcome
        });
    let code = outcome.unwrap_or_else(|error| {
        tracing::error!(error = error_chain(&*error), "Cannot run");
        ExitCode::FAILURE
    });
    logs::flush();
    code
}

fn report(program: &str, stop: &Stop) -> ExitCode {
    // A reader that has gone, as with `--help | head`, is no error.
    let _ = match stop {
        Stop::Print(text) => write!(io::stdout(), "{text}"),
        Stop::Usage(text) => writeln!(io::stderr(), "{}", text.trim_end()),
        Stop::Invalid(text) => writeln!(io::stderr(), "{program}: {text}"),
    };
    ExitCode::from(stop.exit_code())
}
