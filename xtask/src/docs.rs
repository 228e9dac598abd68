//! The configuration reference, generated from the binaries' own flags.

use std::fs;
use std::process::Command;

use crate::Result;
use crate::cargo::{self, Profile};

const PAGE: &str = "docs/configuration.md";
const NOTICE: &str = "<!-- Generated from the flags by `cargo xtask docs`. Do not edit. -->\n";
const GROUP: &str = "\n### ";
const BINARIES: &[&str] = &["nth-agent", "nth-queue-processor", "nth-eviction-guard"];

pub fn write() -> Result {
    let path = cargo::workspace().join(PAGE);
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::write(path, generate()?)?;
    println!("Wrote {PAGE}");
    Ok(())
}

pub fn check() -> Result {
    let committed = fs::read_to_string(cargo::workspace().join(PAGE)).unwrap_or_default();
    if !committed.lines().eq(generate()?.lines()) {
        return Err(format!("{PAGE} does not match the flags: run `cargo xtask docs`").into());
    }
    Ok(())
}

fn generate() -> Result<String> {
    let folder = cargo::build(Profile::Dev, BINARIES)?;
    let mut page = String::from(NOTICE);
    for binary in BINARIES {
        let output = Command::new(folder.join(binary))
            .env_clear()
            .arg("--help-markdown")
            .output()?;
        if !output.status.success() {
            let reason = String::from_utf8_lossy(&output.stderr);
            return Err(format!("`{binary} --help-markdown` failed: {reason}").into());
        }
        let reference = format!("\n{}\n", String::from_utf8(output.stdout)?.trim());
        page += &without_repeats(&reference, &page);
    }
    Ok(page)
}

/// Replaces the groups of settings that `page` already has with one line of links to them.
fn without_repeats(reference: &str, page: &str) -> String {
    let (repeats, mut own): (Vec<_>, Vec<_>) = reference
        .split(GROUP)
        .partition(|group| page.contains(&format!("{GROUP}{group}{GROUP}")));
    let links: Vec<_> = repeats
        .iter()
        .filter_map(|group| group.lines().next())
        .map(|title| format!("[{title}](#{})", title.to_lowercase().replace(' ', "-")))
        .collect();
    let shared = format!(
        "Shared settings\n\nThese apply here too: {}.\n",
        links.join(", ")
    );
    if !links.is_empty() {
        own.insert(1, &shared);
    }
    own.join(GROUP)
}
