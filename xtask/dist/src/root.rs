//! The image's file system: the programs, the libraries that they load, and little else.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::tree::{Tree, read};
use crate::{LICENSE, PROGRAMS};

/// The user and group id that the image runs as.
pub const USER: u32 = 1000;
/// Where the image keeps the authorities that it trusts.
pub const CA_BUNDLE: &str = "etc/ssl/certs/ca-certificates.crt";

/// Before 2.34, glibc loads these at the first name look-up, so `ldd` does not list them.
const RESOLVERS: [&str; 3] = ["libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2"];

/// Where Debian and Ubuntu keep the terms of what the image takes from them.
const NOTICES: [&str; 3] = [
    "usr/share/doc/ca-certificates/copyright",
    "usr/share/doc/libc6/copyright",
    "usr/share/doc/libgcc-s1/copyright",
];

/// The files of nth's image, with the programs in the folder `binaries`.
pub fn assemble(binaries: &Path, ca_certificates: &Path) -> Result<Tree> {
    let mut root = Tree::default();
    let authorities = read(ca_certificates).context("--ca-certificates needs a PEM bundle")?;
    ensure!(
        String::from_utf8_lossy(&authorities).contains("-----BEGIN CERTIFICATE-----"),
        "{} holds no PEM certificate",
        ca_certificates.display()
    );
    root.file(CA_BUNDLE, authorities);

    for program in PROGRAMS {
        root.program(program, read(&binaries.join(program))?);
    }
    for library in libraries(binaries)? {
        root.program(library.strip_prefix("/")?, read(&library)?);
    }

    root.file("etc/nsswitch.conf", "hosts: files dns\n");
    root.file(
        "etc/passwd",
        format!("nth:x:{USER}:{USER}::/:/sbin/nologin\n"),
    );
    root.file("etc/group", format!("nth:x:{USER}:\n"));
    root.file("usr/share/doc/nth/LICENSE", LICENSE);
    for notice in NOTICES {
        let path = Path::new("/").join(notice);
        if path.is_file() {
            root.file(notice, read(&path)?);
        }
    }
    Ok(root)
}

/// The shared libraries that the image needs, for the programs in the folder `binaries`.
pub fn libraries(binaries: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut libraries = BTreeSet::new();
    for program in PROGRAMS {
        libraries.extend(libraries_of(&binaries.join(program))?);
    }
    if let Some(libc) = libraries.iter().find(|path| path.ends_with("libc.so.6")) {
        let resolvers = RESOLVERS.map(|name| libc.with_file_name(name));
        libraries.extend(resolvers.into_iter().filter(|path| path.is_file()));
    }
    Ok(libraries)
}

/// The shared libraries that a program loads on this machine, and their loader.
pub fn libraries_of(program: &Path) -> Result<Vec<PathBuf>> {
    // The image has the loader's default search path only.
    let output = Command::new("ldd")
        .arg(program)
        .env_remove("LD_LIBRARY_PATH")
        .env_remove("LD_PRELOAD")
        .env("LC_ALL", "C")
        .output()
        .context("cannot run ldd")?;
    let listing = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success() && !listing.contains("not found"),
        "cannot find the libraries of {}: {listing}{}",
        program.display(),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(listing
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
        .map(PathBuf::from)
        .collect())
}
