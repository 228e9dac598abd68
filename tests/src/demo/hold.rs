//! `--hold`: after the story, the cluster stays up for the reader to try the subcommands on.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use super::screen::{Tone, heading, paint, say};
use crate::ports;
use crate::process::Process;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Turns a handler's status page on, and returns its address.
pub(super) fn serve_page(handler: &mut Command) -> Result<SocketAddr> {
    let address = ports::free_address()?;
    handler
        .env("ENABLE_STATUS_PAGE", "true")
        .env("STATUS_PAGE_PORT", address.port().to_string());
    Ok(address)
}

/// Prints what to try on `node` with `program`. It returns only if `handler` ends.
pub(super) async fn hold(
    handler: &mut Process,
    page: SocketAddr,
    program: &Command,
    node: &str,
) -> Result<()> {
    heading("The cluster stays up. The status page shows what just happened:");
    say(&format!("\n    http://{page}/"));
    say(&format!("    http://{page}/api/v1/status"));

    heading("In another terminal, paste this. It points `nth` at this demo and at nothing else:");
    say(&format!("\n{}", shell_function(program)));

    heading("Then try:");
    say("");
    for (arguments, purpose) in [
        ("doctor".to_owned(), "is the set-up right?"),
        (format!("plan {node}"), "what if it were reclaimed now?"),
        ("plan --all".to_owned(), "which nodes are the riskiest?"),
        (
            format!("--node-termination-grace-period 20s plan {node}"),
            "a plan with a problem",
        ),
        (format!("drill {node}"), "rehearse it, after a confirmation"),
    ] {
        say(&format!("    nth {arguments:<14}  # {purpose}"));
    }
    say("\n  A drill runs in its own process, so it shows in your terminal and not on the page.");
    say(&format!(
        "\n{}",
        paint(Tone::Notice, "Press Ctrl-C to stop everything.")
    ));
    loop {
        handler.ensure_running()?;
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

/// Defines `nth` as `program` with its own environment only, so the reader's real cluster and
/// credentials play no part.
fn shell_function(program: &Command) -> String {
    let mut lines = vec!["    nth() { env -i".to_owned()];
    for (name, value) in program.get_envs() {
        let value = quoted(value.unwrap_or_default());
        lines.push(format!("{}={value}", name.display()));
    }
    lines.push(format!("{} \"$@\"; }}", quoted(program.get_program())));
    lines.join(" \\\n      ")
}

/// The text as one word of a POSIX shell.
fn quoted(text: &OsStr) -> Cow<'_, str> {
    let text = text.to_string_lossy();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/:._-".contains(c);
    if text.chars().all(is_plain) {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''")).into()
    }
}
