//! New user, mount, network and PID namespaces, from which nothing outside can be changed or reached.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result};

use super::files::{self, FOLDER, THIS_PROGRAM};
use super::{host, shell};
use crate::process::{self, Process};
use crate::wait;

/// The first process. It reaps orphans, and when it ends the kernel kills all the others.
/// The files come as its working folder, which needs no access to the folders above.
/// Under a stricter umask, containerd makes folders that a container's user cannot enter.
const INIT: &str = r#"
    umask 022
    for folder in /run /var/lib /var/log /opt /tmp; do mount -t tmpfs tmpfs "$folder"; done
    mkdir "$KUBEBUILDER_ASSETS"
    mount --no-canonicalize --bind . "$KUBEBUILDER_ASSETS"
    cd /
    "$@"
    exit
"#;

/// Tries what a kernel may lack or forbid, so that no daemon fails on it later.
const KERNEL_CHECKS: [(&str, &str); 4] = [
    ("mounts in a user namespace", "mount -t tmpfs tmpfs /tmp"),
    (
        "bridge and veth devices",
        "ip link add type bridge; ip link add type veth",
    ),
    (
        "nftables with NAT",
        "nft 'add table ip t; add chain ip t c { type nat hook output priority 0; }'",
    ),
    (
        "overlayfs in a user namespace (Linux 5.11)",
        "mount -t tmpfs tmpfs /tmp; cd /tmp; mkdir a b c; mount -t overlay overlay -o lowerdir=a:b c",
    ),
];

/// Whether this process is the copy that [`Sandbox::run`] starts.
pub fn is_inside() -> bool {
    env::current_exe().is_ok_and(|program| program == files::path(THIS_PROGRAM))
}

/// A user namespace, and the files for runs in it.
pub struct Sandbox {
    user_namespace: Process,
    files: PathBuf,
}

impl Sandbox {
    /// Fails, saying what is missing, on a machine that cannot run real nodes.
    pub async fn prepare(chart: &Path, incumbent: Option<&Path>) -> Result<Self> {
        host::check()?;
        let lacks = |what| format!("real nodes need {what} (see docs/testing.md)");
        let user_namespace = hold(&["--user"]).await.context(lacks("user namespaces"))?;
        host::map_ids(user_namespace.pid()).context(lacks("65,536 ids to map"))?;
        for (what, script) in KERNEL_CHECKS {
            shell::run(enter(&user_namespace, script).current_dir("/")).context(lacks(what))?;
        }
        Ok(Self {
            user_namespace,
            files: files::gather(chart, incumbent).await?,
        })
    }

    /// Runs this program with `args` in new namespaces, and says whether it succeeded.
    pub fn run(&self, args: &[&str]) -> Result<bool> {
        let mut command = enter(&self.user_namespace, INIT);
        command
            .arg(files::path(THIS_PROGRAM))
            .args(args)
            .env("KUBEBUILDER_ASSETS", FOLDER)
            .current_dir(&self.files)
            .stdin(Stdio::null());
        process::adopt(&mut command)?;
        Ok(command.status()?.success())
    }
}

/// A command that runs `script` as the root of `user_namespace`, with the other namespaces new.
fn enter(user_namespace: &Process, script: &str) -> Command {
    let mut command = Command::new("nsenter");
    command
        .env_clear()
        .env("PATH", shell::path())
        .args(["--user", "--target", &user_namespace.pid().to_string()])
        .args([
            "unshare",
            "--mount",
            "--net",
            "--pid",
            "--mount-proc",
            "--kill-child",
        ])
        .args(["sh", "-ec", script, "sh"]);
    command
}

/// Starts a process that only holds the namespaces which these flags of `unshare` make.
pub async fn hold(flags: &[&str]) -> Result<Process> {
    let mut command = Command::new("unshare");
    command.args(flags).args(["sleep", "infinity"]);
    let mut holder = Process::spawn(command)?;
    let name = format!("/proc/{}/comm", holder.pid());
    wait::until("new namespaces", async || {
        holder.ensure_running()?;
        Ok(fs::read_to_string(&name)?.trim() == "sleep")
    })
    .await?;
    Ok(holder)
}
