//! Finds out which functions run, so that the linker can put them side by side.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::Result;
use crate::cargo::{self, Profile};

const ORDER: &str = "nth-bundle/function-order.txt";
/// Each program, the benchmark that shows it at its usual work, and how many basic blocks it may
/// run unrecorded before that ends it with SIGKILL.
const TRACES: [(&str, &str, u32); 2] = [
    (
        "nth-agent",
        "idle --idle-seconds 10 --env ENABLE_PROMETHEUS_SERVER=true --env ENABLE_PROBES_SERVER=true",
        100_000,
    ),
    (
        "nth-queue-processor",
        "storm --nodes 60 --contestants nth",
        1_000_000,
    ),
];

pub fn run() -> Result {
    let has_valgrind = Command::new("valgrind").arg("--version").output();
    has_valgrind.map_err(|error| format!("cannot run valgrind: {error}"))?;
    let bench = cargo::build(Profile::Release, &["nth-bench"])?.join("nth-bench");
    let mut build = cargo::command();
    build.args(["rustc", "--profile", "ship", "--package", "nth-bundle"]);
    cargo::run(build.args(["--bin", "nth-bundle", "--", "-Cstrip=debuginfo"]))?;
    write(&bench, &cargo::target_folder()?.join("ship"))
}

fn write(bench: &Path, built: &Path) -> Result {
    let (mut groups, mut listed) = (Vec::new(), BTreeSet::new());
    for (program, arguments, blocks) in TRACES {
        let folder = built.join("traces").join(program);
        wrap(&built.join("nth-bundle"), program, blocks, &folder)?;
        // Under valgrind it misses its targets, so the status says nothing.
        let mut benchmark = Command::new(bench);
        (benchmark
            .args(arguments.split(' '))
            .env("NTH_BIN_DIR", &folder))
        .status()?;
        let mut names = functions(&folder.join("dumps"))?;
        if names.is_empty() {
            return Err(format!("valgrind saw no function of {program} run").into());
        }
        names.retain(|name| listed.insert(name.clone()));
        let names = lines(&names);
        groups.push(format!("# {program}, from `cargo xtask order`\n{names}"));
    }
    Ok(fs::write(
        cargo::workspace().join(ORDER),
        groups.join("\n"),
    )?)
}

/// Makes `folder/program` a script that runs the bundle under valgrind.
fn wrap(bundle: &Path, program: &str, blocks: u32, folder: &Path) -> Result {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder.join("dumps"))?;
    fs::hard_link(bundle, folder.join(format!("real-{program}")))?;
    let script = format!(
        "#!/bin/sh\nexport PATH='{}'\nexec valgrind --quiet --tool=callgrind --demangle=no \
         --compress-strings=no --separate-recs=1 --dump-every-bb={blocks} \
         --callgrind-out-file=\"${{0%/*}}/dumps/%p\" \"${{0%/*}}/real-{program}\"\n",
        env::var("PATH")?
    );
    let path = folder.join(program);
    fs::write(&path, script)?;
    Ok(fs::set_permissions(path, PermissionsExt::from_mode(0o755))?)
}

fn functions(dumps: &Path) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for dump in fs::read_dir(dumps)? {
        let (dump, mut is_ours) = (fs::read_to_string(dump?.path())?, false);
        for line in dump.lines() {
            if let Some(object) = line.strip_prefix("ob=") {
                // valgrind names no file for the code that is in order already.
                is_ours = !object.contains(".so");
            }
            let name = line
                .strip_prefix("fn=")
                .filter(|it| is_ours && is_symbol(it));
            names.extend(name.map(str::to_owned));
        }
    }
    Ok(names)
}

fn is_symbol(name: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "_.$".contains(it);
    name.chars().all(is_plain) && !name.starts_with("0x")
}

/// Each line is a name. For a Rust function that is its path, and then the hash of each copy.
fn lines(names: &BTreeSet<String>) -> String {
    let mut hashes = BTreeMap::<&str, String>::new();
    for name in names {
        match name.rsplit_once("17h").filter(|_| name.starts_with("_ZN")) {
            Some((path, hash)) => *hashes.entry(path).or_default() += &format!(" {hash}"),
            None => _ = hashes.entry(name).or_default(),
        }
    }
    let lines = hashes.iter().map(|(name, hashes)| [name, &**hashes, "\n"]);
    lines.flatten().collect()
}

#[test]
fn the_copies_of_a_function_share_a_line() {
    let names = ["_ZN4poll17h01E", "_ZN4poll17h02E", "aws_lc_init"];
    let text = lines(&names.map(String::from).into());
    assert_eq!(text, "_ZN4poll 01E 02E\naws_lc_init\n");
    assert!(names.into_iter().all(is_symbol) && !is_symbol("(below main)"));
}
