//! Child processes that keep a log and never outlive their parent.

mod watchdog;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::wait;
use watchdog::Watchdog;

/// How much of a log is shown when something fails.
const TAIL_LINES: usize = 80;

/// Runs a command to its end, and returns what it printed. If it fails, the error has all its output.
pub async fn output_of(command: &mut tokio::process::Command) -> Result<String> {
    let output = command.output().await?;
    let stdout = String::from_utf8(output.stdout)?;
    ensure!(
        output.status.success(),
        "{} failed: {stdout}{}",
        command.as_std().get_program().display(),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(stdout)
}

/// A new empty folder, removed when this process ends.
pub fn scratch_dir(name: &str) -> Result<PathBuf> {
    let root = &Watchdog::get()?.scratch;
    Ok(tempfile::Builder::new()
        .prefix(&format!("{name}-"))
        .tempdir_in(root)?
        .keep())
}

/// Makes a command's process end with this one, for a child that keeps no log.
pub(crate) fn adopt(command: &mut Command) -> Result<()> {
    Watchdog::get()?.adopt(command);
    Ok(())
}

/// A running program. It is killed when this is dropped, or when this process ends.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    print_log: bool,
}

impl Process {
    /// Starts `command`, with both of its output streams going to one log.
    pub fn spawn(mut command: Command) -> Result<Self> {
        let program = Path::new(command.get_program()).to_owned();
        let name = program
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let log = scratch_dir(&name)?.join("log");
        let output = File::options().create(true).append(true).open(&log)?;
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        adopt(&mut command)?;
        let child = command
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        Ok(Self {
            name,
            child,
            log,
            print_log: false,
        })
    }

    /// Prints the end of the log on drop. The test harness shows that only for a failed test.
    #[must_use]
    pub fn print_log_on_drop(mut self) -> Self {
        self.print_log = true;
        self
    }

    /// Names it in errors, for a program that is started through another.
    #[must_use]
    pub fn named(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Everything that it has written so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The last lines of the log, under a heading.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
        format!("--- log of {} (pid {}) ---\n{tail}", self.name, self.pid())
    }

    /// Waits for a log line that contains `text` in any letter case, and returns it.
    pub async fn wait_for_log(&mut self, text: &str) -> Result<String> {
        let wanted = text.to_lowercase();
        let what = format!("{} to log {text:?}", self.name);
        wait::until_some(&what, async || {
            let running = self.ensure_running();
            let log = self.log();
            match log
                .lines()
                .find(|line| line.to_lowercase().contains(&wanted))
            {
                Some(line) => Ok(Some(line.to_owned())),
                None => running.map(|()| None),
            }
        })
        .await
    }

    /// Fails, with the end of the log, if the process has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            None => Ok(()),
            Some(status) => bail!("{} ended ({status})\n{}", self.name, self.log_tail()),
        }
    }

    /// Sends a signal, and does not wait.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once the child is reaped, its id may belong to another process.
        self.ensure_running()?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends SIGTERM, and does not wait.
    pub fn terminate(&mut self) -> Result<()> {
        self.signal(Signal::TERM)
    }

    /// `kill -9`. The process is gone when this returns.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    /// Waits for the process to end.
    pub async fn exit_status(&mut self) -> Result<ExitStatus> {
        let what = format!("{} to end", self.name);
        wait::until_some(&what, async || Ok(self.child.try_wait()?)).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
        if self.print_log || std::thread::panicking() {
            eprintln!("{}", self.log_tail());
        }
    }
}
