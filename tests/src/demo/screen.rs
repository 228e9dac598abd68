//! What the demo prints. Colour is for terminals only, and obeys `NO_COLOR`.

use std::io::{IsTerminal, Write, stdout};
use std::time::Duration;

use anyhow::{Result, ensure};

const BAR_WIDTH: usize = 10;

#[derive(Clone, Copy)]
pub(super) enum Tone {
    Bold = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Notice = 33,
}

pub(super) fn paint(tone: Tone, text: &str) -> String {
    let colour =
        stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if colour {
        format!("\x1b[{}m{text}\x1b[0m", tone as u8)
    } else {
        text.to_owned()
    }
}

/// Prints a line. A closed pipe is no reason to stop before cleaning up.
pub(super) fn say(line: &str) {
    let _ = writeln!(stdout(), "{line}");
}

pub(super) fn heading(text: &str) {
    say(&format!("\n{}", paint(Tone::Bold, text)));
}

/// A line of the timeline: time since the notice, pods gone so far, and what happened.
pub(super) fn moment(elapsed: Duration, gone: usize, total: usize, tone: Tone, text: &str) {
    let filled = (BAR_WIDTH * gone / total.max(1)).min(BAR_WIDTH);
    let bar = "#".repeat(filled) + &".".repeat(BAR_WIDTH - filled);
    say(&format!(
        "  {:>5.1} s  [{bar}] {gone}/{total}  {}",
        elapsed.as_secs_f64(),
        paint(tone, text)
    ));
}

/// Prints every check, and fails if one did.
pub(super) fn checks(checks: &[(bool, String)]) -> Result<()> {
    for (passed, claim) in checks {
        let mark = if *passed {
            paint(Tone::Good, "ok    ")
        } else {
            paint(Tone::Bad, "FAILED")
        };
        say(&format!("  {mark}  {claim}"));
    }
    ensure!(checks.iter().all(|(passed, _)| *passed), "a check failed");
    Ok(())
}
