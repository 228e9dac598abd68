//! Commands for the product's binaries that can reach nothing but the testbed.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::aws::{self, Aws};
use crate::{ports, process};

/// Part of the line that a handler logs for each source once it runs.
pub const STARTED: &str = "Started monitoring";

/// The path of a built binary: in `NTH_BIN_DIR`, or else in the running executable's profile folder.
pub fn binary(name: &str) -> Result<PathBuf> {
    let folder = match env::var_os("NTH_BIN_DIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => PathBuf::from(folder),
        None => {
            let mut folder = env::current_exe()?;
            folder.pop();
            if folder.ends_with("deps") {
                folder.pop();
            }
            folder
        }
    };
    let path = folder.join(name);
    ensure!(
        path.is_file(),
        "{} is not built: use `cargo xtask test`, or set NTH_BIN_DIR",
        path.display()
    );
    Ok(path)
}

/// A command for any handler program, with an empty environment but for safe overrides.
///
/// A handler's defaults point at the real metadata service, AWS and the user's own cluster.
/// Here they lead nowhere until the caller sets them.
pub fn command(program: &Path) -> Result<Command> {
    let nowhere = format!("http://{}", ports::refusing_address()?);
    let home = process::scratch_dir("home")?;
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("KUBECONFIG", home.join("no-kubeconfig"))
        .env("HOME", home)
        .env("SERVER_BIND_ADDRESS", "127.0.0.1")
        .env("INSTANCE_METADATA_URL", &nowhere)
        .env("AWS_ENDPOINT", &nowhere)
        .env("AWS_ENDPOINT_URL", &nowhere)
        .env("AWS_ACCESS_KEY_ID", "testbed")
        .env("AWS_SECRET_ACCESS_KEY", "testbed-secret-key")
        .env("AWS_EC2_METADATA_DISABLED", "true");
    Ok(command)
}

/// A command for `nth-agent` on `node`. Start it with [`Process::spawn`](process::Process::spawn).
pub fn agent(node: &str, kubeconfig: &Path, metadata_url: &str) -> Result<Command> {
    let mut command = command(&binary("nth-agent")?)?;
    command
        .env("NODE_NAME", node)
        .env("KUBECONFIG", kubeconfig)
        .env("INSTANCE_METADATA_URL", metadata_url);
    Ok(command)
}

/// A command for `nth-queue-processor` on the queue of `aws`.
pub fn queue_processor(kubeconfig: &Path, aws: &Aws) -> Result<Command> {
    let mut command = command(&binary("nth-queue-processor")?)?;
    command.env("KUBECONFIG", kubeconfig).envs(queue_env(aws));
    Ok(command)
}

/// The settings that put any handler on the queue of `aws`.
pub fn queue_env(aws: &Aws) -> [(&'static str, String); 6] {
    [
        ("ENABLE_SQS_TERMINATION_DRAINING", "true".into()),
        ("NODE_NAME", "handler-node".into()),
        ("QUEUE_URL", aws.queue_url()),
        ("AWS_REGION", aws::REGION.into()),
        ("AWS_ENDPOINT", aws.url()),
        ("AWS_ENDPOINT_URL", aws.url()),
    ]
}
