//! Runs cargo on the workspace.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;

/// The names under which `nth-bundle` ships.
const BUNDLED: [&str; 3] = ["nth-agent", "nth-eviction-guard", "nth-queue-processor"];
const ENTRY_POINT: &str = "node-termination-handler";

#[derive(Clone, Copy)]
pub enum Profile {
    Dev,
    Release,
}

pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub fn command() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(workspace());
    // `cargo run` describes xtask in these. Some build scripts watch them, so passing
    // them on would rebuild whatever a plain `cargo build` had built.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            command.env_remove(name);
        }
    }
    command
}

pub fn run(command: &mut Command) -> Result {
    let status = command.status()?;
    if status.success() {
        return Ok(());
    }
    let args: Vec<_> = command
        .get_args()
        .map(|arg| arg.to_string_lossy())
        .collect();
    let program = Path::new(command.get_program()).file_name();
    let program = program.unwrap_or_default().display();
    Err(format!("`{program} {}` failed ({status})", args.join(" ")).into())
}

/// Builds the named binaries, and only what they need. Returns their folder.
pub fn build(profile: Profile, binaries: &[&str]) -> Result<PathBuf> {
    let (name, folder) = match profile {
        Profile::Dev => ("dev", "debug"),
        Profile::Release => ("release", "release"),
    };
    // `--workspace` gives dependencies the same features whichever binaries are named.
    let mut build = command();
    build.args(["build", "--workspace", "--profile", name]);
    for binary in binaries {
        build.args(["--bin", binary]);
    }
    run(&mut build)?;
    Ok(target_folder()?.join(folder))
}

/// Builds the demo and the one program that it runs. Returns their folder.
pub fn build_demo(product: &str) -> Result<PathBuf> {
    // Not `--workspace`, which would add every feature that any other package asks for.
    let mut build = command();
    build.args(["build", "--no-default-features"]);
    build.args(["--package", "nth-tests", "--bin", "nth-demo"]);
    // Saving the compiler's state takes time, and only pays after an edit.
    build.env("CARGO_INCREMENTAL", "0");
    run(build.args(["--package", product, "--bin", product]))?;
    Ok(target_folder()?.join("debug"))
}

/// Builds the programs that ship. Returns their folder.
pub fn build_shipped() -> Result<PathBuf> {
    // Not `--workspace`, which would add the features that the testbed asks for.
    let mut build = command();
    build.args(["build", "--profile", "ship", "--locked"]);
    run(build.args(["--package", "nth-bundle", "--package", "nth-entrypoint"]))?;
    name_programs(&target_folder()?.join("ship"))
}

/// Builds the same files in the development profile. Returns their folder.
pub fn build_as_shipped() -> Result<PathBuf> {
    name_programs(&build(Profile::Dev, &["nth-bundle", ENTRY_POINT])?)
}

/// Links the built files into a folder of their own, under the names that they ship with.
fn name_programs(built: &Path) -> Result<PathBuf> {
    let folder = built.join("programs");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir(&folder)?;
    fs::hard_link(built.join(ENTRY_POINT), folder.join(ENTRY_POINT))?;
    for name in BUNDLED {
        fs::hard_link(built.join("nth-bundle"), folder.join(name))?;
    }
    Ok(folder)
}

pub fn target_folder() -> Result<PathBuf> {
    // This program is TARGET/debug/xtask, wherever the target folder has been put.
    let this = env::current_exe()?;
    let target = this.ancestors().nth(2);
    Ok(target.ok_or("cannot find the target folder")?.to_owned())
}
