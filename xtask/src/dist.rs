//! Builds the shipped binaries, and hands them to `nth-dist` for packing.

use std::process::{Command, Stdio};

use crate::cargo::{self, Profile};
use crate::{Result, replace_this_process};

pub fn run(args: &[&str]) -> Result {
    let folder = cargo::build(Profile::Dev, &["nth-dist"])?;
    let mut pack = Command::new(folder.join("nth-dist"));
    pack.arg("--workspace").arg(cargo::workspace());
    let has = |flag: &str| args.iter().any(|arg| arg.starts_with(flag));
    let is_help = has("-h") || has("--help");
    if !is_help && !has("--no-chart") {
        let tool = cargo::build(Profile::Dev, &["nth-tool"])?.join("nth-tool");
        let mut find = Command::new(tool);
        let helm = find
            .args(["--path", "helm"])
            .stderr(Stdio::inherit())
            .output()?;
        if !helm.status.success() {
            return Err("cannot get helm, which makes the manifests".into());
        }
        pack.arg("--helm")
            .arg(String::from_utf8(helm.stdout)?.trim_end());
    }
    if !is_help && !has("--binaries") {
        pack.arg("--binaries").arg(cargo::build_shipped()?);
    }
    replace_this_process(pack.args(args))
}
