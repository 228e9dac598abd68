//! Runs the libFuzzer targets of `fuzz/`, on stable Rust.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::{Result, cargo};

const TARGETS: [&str; 3] = ["message", "metadata", "template"];
const DEFAULT_SECONDS: u32 = 45;
/// No sanitizer is needed, as the readers have no unsafe code.
const COVERAGE_FLAGS: &str = "-Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";
/// The timeout allows for three renderings of a template, each of which may take 5 s.
const LIMITS: [&str; 3] = ["-max_len=4096", "-timeout=20", "-rss_limit_mb=512"];

pub fn run(args: &[&str]) -> Result {
    let seconds = match args {
        [] => Some(DEFAULT_SECONDS),
        // To libFuzzer, 0 means for ever.
        [seconds] => (seconds.parse().ok()).filter(|seconds| (1..=1_000_000).contains(seconds)),
        _ => None,
    }
    .ok_or("`fuzz` takes a number of seconds from 1 to 1000000")?;

    let folder = cargo::workspace().join("fuzz");
    // Naming the target keeps the flags away from build scripts and macros.
    let host = host()?;
    cargo::run(
        cargo::command()
            .env("RUSTFLAGS", COVERAGE_FLAGS)
            .args(["build", "--manifest-path", "fuzz/Cargo.toml"])
            .args(["--target-dir", "fuzz/target", "--target", &host]),
    )?;

    let mut failed = Vec::new();
    for target in TARGETS {
        eprintln!("Fuzzing the {target} reader for {seconds} s");
        let corpus = folder.join("target/corpus").join(target);
        write_seeds(&folder.join(format!("seeds/{target}.txt")), &corpus)?;
        let status = Command::new(folder.join(format!("target/{host}/debug/{target}")))
            // A template can read the environment.
            .env_clear()
            .current_dir(&folder)
            .args(LIMITS)
            .args(["-verbosity=0", "-print_funcs=0", "-print_final_stats=1"])
            .arg(format!("-max_total_time={seconds}"))
            .arg(format!("-artifact_prefix=target/{target}-"))
            .arg(corpus)
            .status()?;
        if !status.success() {
            failed.push(target);
        }
    }
    if failed.is_empty() {
        return Ok(());
    }
    Err(format!(
        "faults in: {}. To repeat one, run fuzz/target/{host}/debug/READER fuzz/target/READER-*",
        failed.join(", ")
    )
    .into())
}

fn host() -> Result<String> {
    let version = String::from_utf8(cargo::command().arg("-vV").output()?.stdout)?;
    let host = version.lines().find_map(|line| line.strip_prefix("host: "));
    Ok(host.ok_or("`cargo -vV` names no host")?.to_owned())
}

/// Each line is one input, in which `\r\n` stands for CRLF.
fn write_seeds(seeds: &Path, corpus: &Path) -> Result {
    fs::create_dir_all(corpus)?;
    for (number, seed) in fs::read_to_string(seeds)?.lines().enumerate() {
        let input = seed.replace(r"\r\n", "\r\n");
        fs::write(corpus.join(format!("seed-{number}")), input)?;
    }
    Ok(())
}
