//! Builds the shipped binaries, and hands them to `nth-dist` for packing.

use std::process::Command;

use crate::cargo::{self, Profile};
use crate::{Result, replace_this_process};

const SHIPPED: [&str; 4] = [
    "nth-agent",
    "nth-entrypoint",
    "nth-eviction-guard",
    "nth-queue-processor",
];

pub fn run(args: &[&str]) -> Result {
    let folder = cargo::build(Profile::Dev, &["nth-dist"])?;
    let mut pack = Command::new(folder.join("nth-dist"));
    let needs_no_build =
        |arg: &&str| arg.starts_with("--binaries") || ["-h", "--help"].contains(arg);
    if !args.iter().any(needs_no_build) {
        // Not `--workspace`, which would add the features that the testbed asks for.
        let mut build = cargo::command();
        build.args(["build", "--release", "--locked"]);
        for package in SHIPPED {
            build.args(["--package", package]);
        }
        cargo::run(&mut build)?;
        pack.arg("--binaries").arg(folder.with_file_name("release"));
    }
    replace_this_process(pack.args(args))
}
