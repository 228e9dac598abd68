//! `cargo xtask`: the entry point for the demo, tests, benchmarks and generated docs.

mod cargo;
mod compat;
mod dist;
mod docs;
mod fuzz;
mod order;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use cargo::Profile;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  demo            Watch the agent drain a node of a real, local control plane
  demo queue      Watch the queue processor handle a mix of events for several nodes
  demo drain      Watch `kubectl drain`, without the eviction guard and with it
  demo --hold     Keep the cluster and the status page up after `demo` or `demo queue`
  test [FILTER]   Run every test, or those whose name contains FILTER
  test-moto       Run the queue tests that use moto in place of our emulator (needs python3)
  test-nodes      Reclaim real nodes under HTTP load (needs containerd and more: docs/testing.md)
  bench [ARGS]    Measure the programs that ship (`bench --help` lists the arguments)
  bench requests  Count failed requests on real nodes (`bench requests --help` lists the arguments)
  bench full-cluster
                  The same on a full cluster, behind a load balancer
  fuzz [SECONDS]  Fuzz the message, metadata and template readers, each that long (needs a C++ compiler)
  chaos [ARGS]    Run two queue processors under faults (`chaos --help` lists the arguments)
  simulate [ARGS] Run the engine on virtual time with faults (--seeds N, or --replay SEED)
  simulate moves  Run the drain planner against a model of a cluster, with the same arguments
  dist [ARGS]     Build the archive, the image, the chart and the manifests (`dist --help` lists the arguments)
  order           List the functions that run, for the linker to put together (needs valgrind)
  compat          Check the libraries against release af47980 (needs that commit)
  tool NAME ...   Run a pinned program, such as actionlint or cargo-deny
  docs [--check]  Write docs/configuration.md, or fail if it is out of date";

/// End-to-end tests mostly wait, so more of them run at once than there may be cores.
const TEST_THREADS: &str = "6";
/// The program that starts real nodes, and those that it runs.
const NODE_DRIVERS: [&str; 3] = ["nth-nodes", "nth-sample-app", "nth-dist"];

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let outcome = match args.as_slice() {
        ["demo", args @ ..] => demo(args),
        ["test", args @ ..] => test(args),
        ["test-moto"] => test(&["--test", "e2e", "queue::moto::", "--", "--ignored"]),
        ["test-nodes", args @ ..] => test_nodes(args),
        ["bench", "requests" | "full-cluster", ..] => bench(&NODE_DRIVERS, &args[1..]),
        ["bench", args @ ..] => bench(&["nth-bench"], args),
        ["fuzz", args @ ..] => fuzz::run(args),
        ["chaos", args @ ..] => chaos(args),
        ["simulate", "moves", args @ ..] => simulate_moves(args),
        ["simulate", args @ ..] => simulate(args),
        ["dist", args @ ..] => dist::run(args),
        ["order"] => order::run(),
        ["compat"] => compat::run(),
        ["tool", args @ ..] => tool(args),
        ["docs"] => docs::write(),
        ["docs", "--check"] => docs::check(),
        [] | ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => Err(format!("unknown command `{}`\n\n{USAGE}", args.join(" ")).into()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn demo(args: &[&str]) -> Result {
    // Only the queue processor needs the AWS SDK, which is slow to compile.
    let product = if args.contains(&"queue") {
        "nth-queue-processor"
    } else if args.contains(&"drain") {
        "nth-eviction-guard"
    } else {
        "nth-agent"
    };
    eprintln!("Building {product} and the demo. The first build takes a few minutes.");
    let folder = cargo::build_demo(product)?;
    replace_this_process(Command::new(folder.join("nth-demo")).args(args))
}

fn test(args: &[&str]) -> Result {
    // `cargo test` alone does not build the binaries that the end-to-end tests run.
    // With `--tests`, they get the features that it uses, and nothing compiles twice.
    cargo::run(cargo::command().args(["build", "--workspace", "--bins", "--tests", "--examples"]))?;
    let mut command = cargo::command();
    if env::var_os("RUST_TEST_THREADS").is_none() {
        command.env("RUST_TEST_THREADS", TEST_THREADS);
    }
    cargo::run(
        command
            .args(["test", "--workspace", "--no-fail-fast"])
            .args(args),
    )
}

/// Runs a benchmark's driver on the programs that ship, or on those in `NTH_BIN_DIR`.
fn bench(drivers: &[&str], args: &[&str]) -> Result {
    let mut command = Command::new(cargo::build(Profile::Release, drivers)?.join(drivers[0]));
    if !has_own_binaries() && !args.iter().any(|arg| matches!(*arg, "-h" | "--help")) {
        command.env("NTH_BIN_DIR", cargo::build_shipped()?);
    }
    replace_this_process(command.args(args))
}

fn test_nodes(args: &[&str]) -> Result {
    let mut command = Command::new(cargo::build(Profile::Dev, &NODE_DRIVERS)?.join("nth-nodes"));
    if !has_own_binaries() {
        command.env("NTH_BIN_DIR", cargo::build_as_shipped()?);
    }
    replace_this_process(command.arg("test").args(args))
}

fn has_own_binaries() -> bool {
    env::var_os("NTH_BIN_DIR").is_some_and(|folder| !folder.is_empty())
}

fn chaos(args: &[&str]) -> Result {
    let folder = cargo::build(Profile::Dev, &["nth-queue-processor", "nth-chaos"])?;
    replace_this_process(Command::new(folder.join("nth-chaos")).args(args))
}

fn simulate(args: &[&str]) -> Result {
    replace_this_process(
        cargo::command()
            .args(["run", "--release", "--package", "nth-simulation"])
            .args(["--example", "simulate", "--"])
            .args(args),
    )
}

/// The planner is private to its crate, so this simulation is one of that crate's tests.
fn simulate_moves(args: &[&str]) -> Result {
    let setting = match args {
        [] => ("NTH_SEEDS", "100000"),
        ["--seeds", number] => ("NTH_SEEDS", *number),
        ["--replay", number] => ("NTH_REPLAY", *number),
        _ => return Err("usage: cargo xtask simulate moves [--seeds N | --replay SEED]".into()),
    };
    if setting.1.parse::<u64>().is_err() {
        return Err(format!("{} needs a whole number", args[0]).into());
    }
    replace_this_process(
        cargo::command()
            .args(["test", "--quiet", "--package", "nth-k8s", "--lib"])
            .args(["--config", "profile.dev.package.nth-k8s.opt-level=2"])
            .args(["drain::simulation", "--", "--nocapture"])
            .env(setting.0, setting.1),
    )
}

fn tool(args: &[&str]) -> Result {
    let folder = cargo::build(Profile::Dev, &["nth-tool"])?;
    replace_this_process(Command::new(folder.join("nth-tool")).args(args))
}

/// Signals and the exit status then belong to the program itself.
fn replace_this_process(command: &mut Command) -> Result {
    let error = command.exec();
    Err(format!("cannot run {}: {error}", command.get_program().display()).into())
}
