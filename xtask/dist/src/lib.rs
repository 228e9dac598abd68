//! Builds container images with no container engine: nth's own, and those of the testbed.

pub mod chart;
pub mod dependencies;
pub mod image;
pub mod manual;
pub mod root;
pub mod tree;

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The version of the programs, and the tag of every image.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The program that an image starts, in its root folder.
pub const ENTRY_POINT: &str = "node-termination-handler";
/// The programs that are shipped.
pub const PROGRAMS: [&str; 4] = [
    ENTRY_POINT,
    "nth-agent",
    "nth-eviction-guard",
    "nth-queue-processor",
];
/// The text of their licence.
pub const LICENSE: &[u8] = include_bytes!("../LICENSE");

/// What a program prints, if it succeeds.
fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {errors}");
    Ok(String::from_utf8(output.stdout)?)
}
