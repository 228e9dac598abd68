//! Links the program so that little of it has to be in memory.

use std::{env, fmt::Write, fs, io, path::PathBuf, process::Command};

/// Older loaders cannot read packed relocations.
const FIRST_GLIBC: (u32, u32) = (2, 36);
/// The functions that usually run, as `cargo xtask order` found them.
const ORDER: &str = "function-order.txt";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={ORDER}");
    let variable = |name| env::var(name).unwrap_or_default();
    if !variable("TARGET").ends_with("-linux-gnu") || variable("PROFILE") != "release" {
        return Ok(());
    }
    // Unpacked, they take a megabyte.
    if variable("HOST") == variable("TARGET") && glibc() >= Some(FIRST_GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    let script = PathBuf::from(variable("OUT_DIR")).join("order.ld");
    fs::write(&script, linker_script(&fs::read_to_string(ORDER)?))?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}

/// Puts the functions side by side. The kernel maps 64 KiB around each one that runs, so when they
/// are scattered, nearly all of the program is resident. A name that matches nothing does no harm.
fn linker_script(order: &str) -> String {
    let (mut exact, mut by_path) = (Vec::new(), Vec::new());
    for program in order.split("\n\n") {
        let (mut names, mut paths) = (Vec::new(), Vec::new());
        for line in program.lines().filter(|line| !line.starts_with('#')) {
            let Some((path, hashes)) = line.split_once(' ') else {
                names.push(line.to_owned());
                continue;
            };
            names.extend(hashes.split(' ').map(|hash| format!("{path}17h{hash}")));
            // A new compiler or version changes the hashes. Every copy of the function is next best.
            paths.push(format!("{path}17h*"));
        }
        exact.push(names);
        by_path.push(paths);
    }
    let mut script = String::from("SECTIONS {\n");
    for (number, names) in exact.iter().chain(&by_path).enumerate() {
        let _ = writeln!(script, ".text.ordered{number} : {{ *(");
        for name in names {
            let _ = writeln!(script, ".text.{name} .text.unlikely.{name}");
        }
        script += ") }\n";
    }
    script + "} INSERT BEFORE .text;\n"
}

fn glibc() -> Option<(u32, u32)> {
    let output = Command::new("getconf")
        .arg("GNU_LIBC_VERSION")
        .output()
        .ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut numbers = text
        .trim()
        .strip_prefix("glibc ")?
        .split('.')
        .map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
