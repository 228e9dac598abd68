//! The real kubectl, as an operator would run it.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::assets;
use crate::process::{self, Process};

/// A running `kubectl drain`.
pub struct Drain(pub Process);

impl Drain {
    /// Starts to drain `node`, with no flag but `--ignore-daemonsets`.
    pub async fn start(kubeconfig: &Path, node: &str) -> Result<Self> {
        let mut command = Command::new(assets::tool("kubectl").await?);
        command
            .env_clear()
            .env("HOME", process::scratch_dir("home")?)
            .env("KUBECONFIG", kubeconfig)
            .args(["drain", node, "--ignore-daemonsets"]);
        Ok(Self(Process::spawn(command)?))
    }

    /// Waits until it has succeeded, and returns what it printed.
    pub async fn finish(mut self) -> Result<String> {
        let status = self.0.exit_status().await;
        ensure!(
            status.is_ok_and(|it| it.success()),
            "the drain did not succeed\n{}",
            self.0.log_tail()
        );
        Ok(self.0.log())
    }
}
