//! Ends every child and removes every scratch file when this process ends, however it ends.
//!
//! Children join the process group of a shell that reads a pipe from us. The kernel closes
//! the pipe when we die, even by `kill -9`, and the shell then kills its group. A second
//! shell, outside the group, waits for the first and removes the scratch folder.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};

const KILL_GROUP: &str = "read -r _; kill -s KILL 0";
const REMOVE_FOLDER: &str = r#"read -r _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;

pub(super) struct Watchdog {
    pub scratch: PathBuf,
    killer: Child,
    _sweeper: Child,
}

impl Watchdog {
    pub fn get() -> Result<&'static Self> {
        static WATCHDOG: OnceLock<Result<Watchdog>> = OnceLock::new();
        let started = WATCHDOG.get_or_init(Self::start).as_ref();
        started.map_err(|error| anyhow!("cannot start the watchdog: {error:#}"))
    }

    fn start() -> Result<Self> {
        let scratch = tempfile::Builder::new()
            .prefix("nth-testbed-")
            .tempdir()?
            .keep();
        let mut killer = shell(KILL_GROUP)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let killer_output = killer
            .stdout
            .take()
            .context("the shell has no output pipe")?;
        let sweeper = shell(REMOVE_FOLDER)
            .arg(&scratch)
            .stdin(killer_output)
            .spawn()?;
        Ok(Self {
            scratch,
            killer,
            _sweeper: sweeper,
        })
    }

    /// Makes the command's process, and its own children, die with us.
    pub fn adopt(&self, command: &mut Command) {
        command.process_group(self.killer.id().cast_signed());
    }
}

/// A shell in a process group of its own, where the terminal's Ctrl-C does not reach it.
fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", script, "nth-watchdog"])
        .process_group(0);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}
