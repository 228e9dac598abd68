//! The crates that are compiled into the programs: their licence notices, and a bill of materials.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::tree::{read, sha256};
use crate::{VERSION, output_of};

/// The packages of the shipped programs.
const PACKAGES: [&str; 2] = ["nth-bundle", "nth-entrypoint"];
const NOTICE_FILES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];
/// Deep enough for the terms of a bundled C library.
const DEPTH: usize = 4;

/// A third party's crate.
pub struct Crate {
    name: String,
    version: String,
    /// An SPDX expression.
    license: String,
    folder: PathBuf,
}

fn cargo(workspace: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(workspace).args(args).arg("--locked");
    command
}

/// Those that are linked into the programs on this platform.
pub fn linked(workspace: &Path) -> Result<Vec<Crate>> {
    // Unlike `cargo metadata`, this leaves out what only the testbed's features bring.
    let mut tree = cargo(
        workspace,
        &["tree", "--edges=normal,no-proc-macro", "--prefix=none"],
    );
    let tree = output_of(tree.args(PACKAGES.map(|name| format!("--package={name}"))))?;
    let linked: BTreeSet<_> = (tree.lines())
        .filter_map(|line| {
            let mut words = line.split(' ');
            Some((words.next()?, words.next()?.strip_prefix('v')?))
        })
        .collect();
    let args = [
        "metadata",
        "--format-version=1",
        "--filter-platform=host-tuple",
    ];
    let metadata: Value = serde_json::from_str(&output_of(&mut cargo(workspace, &args))?)?;
    let mut crates = Vec::new();
    for package in metadata["packages"]
        .as_array()
        .context("cargo lists no packages")?
    {
        let text = |key: &str| package[key].as_str().unwrap_or_default();
        if package["source"].is_string() && linked.contains(&(text("name"), text("version"))) {
            ensure!(
                !text("license").is_empty(),
                "{} names no licence",
                text("name")
            );
            crates.push(Crate {
                name: text("name").into(),
                version: text("version").into(),
                // Older crates write `MIT/Apache-2.0`.
                license: text("license").replace(" / ", "/").replace('/', " OR "),
                folder: Path::new(text("manifest_path")).with_file_name(""),
            });
        }
    }
    Ok(crates)
}

fn notice_files(folder: &Path, depth: usize, found: &mut BTreeSet<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, name) = (
            entry.path(),
            entry.file_name().to_string_lossy().to_uppercase(),
        );
        if path.is_dir() && depth > 1 {
            notice_files(&path, depth - 1, found)?;
        } else if path.is_file()
            && NOTICE_FILES.iter().any(|it| name.starts_with(it))
            && !name.ends_with(".RS")
        {
            found.insert(path);
        }
    }
    Ok(())
}

/// Lists the crates, and then each of their notices once.
pub fn notices(crates: &[Crate]) -> Result<String> {
    let mut text = String::from(
        "nth's programs contain the Rust standard library (MIT OR Apache-2.0), and these crates:\n\n",
    );
    let mut users = BTreeMap::<_, BTreeSet<_>>::new();
    for one in crates {
        let mut files = BTreeSet::new();
        notice_files(&one.folder, DEPTH, &mut files)?;
        let remark = if files.is_empty() {
            "; it ships no notice of its own"
        } else {
            ""
        };
        writeln!(
            text,
            "{} {}: {}{remark}",
            one.name, one.version, one.license
        )?;
        for file in files {
            let notice = String::from_utf8_lossy(&read(&file)?).trim().to_owned();
            users.entry(notice).or_default().insert(&*one.name);
        }
    }
    for (notice, names) in users {
        write!(
            text,
            "\n======== {} ========\n\n{notice}\n",
            Vec::from_iter(names).join(", ")
        )?;
    }
    Ok(text)
}

/// In CycloneDX's JSON. `libraries` are the shared ones that are packed beside the programs.
pub fn bill_of_materials(crates: &[Crate], libraries: &BTreeSet<PathBuf>) -> Result<String> {
    let component = |Crate {
                         name,
                         version,
                         license,
                         ..
                     }: &Crate| {
        let purl = format!("pkg:cargo/{name}@{}", version.replace('+', "%2B"));
        json!({"type": "library", "name": name, "version": version, "purl": purl, "licenses": [{"expression": license}]})
    };
    let mut components: Vec<_> = crates.iter().map(component).collect();
    for library in libraries {
        let hash = json!({"alg": "SHA-256", "content": sha256(&read(library)?)});
        components.push(json!({"type": "file", "name": library, "hashes": [hash]}));
    }
    Ok(serde_json::to_string_pretty(&json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": {"type": "application", "name": "nth", "version": VERSION}},
        "components": components,
    }))?)
}
