//! Private mount and network namespaces, for an incumbent that reads in-cluster credentials only.
//!
//! The whole benchmark moves into them, so the incumbent can reach nothing but the testbed,
//! and the machine's own `/var/run` is left alone.

use crate::{assets, process, product};
use anyhow::{Context, Result, ensure};
use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Names the mount namespace that was left behind.
const OUTER_NAMESPACE: &str = "NTH_BENCH_OUTER_NAMESPACE";

/// Starts this program over in new namespaces, and returns only in there.
pub async fn enter() -> Result<()> {
    let namespace = fs::read_link("/proc/self/ns/mnt").context("--incumbent needs Linux")?;
    if let Some(outer) = env::var_os(OUTER_NAMESPACE).map(PathBuf::from) {
        ensure!(
            outer != namespace && !is_first_user_namespace()?,
            "{OUTER_NAMESPACE} is for internal use"
        );
        run("ip", &["link", "set", "lo", "up"])?;
        return run("mount", &["-t", "tmpfs", "tmpfs", "/var/run"]);
    }
    // Nothing can be downloaded from inside.
    tokio::try_join!(
        assets::tool("etcd"),
        assets::tool("kube-apiserver"),
        assets::tool("kube-controller-manager"),
        assets::tool("kube-scheduler")
    )?;
    let error = Command::new("unshare")
        .args(["--user", "--map-root-user", "--mount", "--net", "--"])
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(OUTER_NAMESPACE, namespace)
        .exec();
    Err(error).context("--incumbent needs the program `unshare`")
}

/// A command for `program` that sees these credentials where a kubelet would mount them.
/// The mount is its own, so incumbents can run on several control planes at once.
/// Only for use after [`enter`].
pub fn in_pod(program: &Path, token: &str, ca_certificate: &str) -> Result<Command> {
    let folder = process::scratch_dir("service-account")?;
    for (file, content) in [
        ("token", token),
        ("ca.crt", ca_certificate),
        ("namespace", "kube-system"),
    ] {
        fs::write(folder.join(file), content)?;
    }
    fs::create_dir_all(SERVICE_ACCOUNT)?;
    let script = r#"mount --bind "$1" "$2" && exec "$3""#;
    let mut command = product::command(Path::new("unshare"))?;
    command
        .env("PATH", env::var_os("PATH").unwrap_or_default())
        .args(["--mount", "--", "sh", "-c", script, "sh"])
        .args([&folder, Path::new(SERVICE_ACCOUNT), program]);
    Ok(command)
}

/// The machine's own namespace maps every user id; ours maps one.
fn is_first_user_namespace() -> Result<bool> {
    Ok(fs::read_to_string("/proc/self/uid_map")?
        .split_whitespace()
        .nth(2)
        != Some("1"))
}

fn run(program: &str, args: &[&str]) -> Result<()> {
    // An ordinary user's PATH often lacks the folders that hold these programs.
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
    let status = Command::new(program).args(args).env("PATH", path).status();
    let status = status.with_context(|| format!("--incumbent needs the program `{program}`"))?;
    ensure!(
        status.success(),
        "`{program} {}` failed ({status})",
        args.join(" ")
    );
    Ok(())
}
