//! Files held in memory, and archives of them that depend on nothing but their contents.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

const PROGRAM: u32 = 0o755;

/// Mode and contents, by relative path.
#[derive(Default)]
pub struct Tree(BTreeMap<PathBuf, (u32, Vec<u8>)>);

impl Tree {
    /// Adds a plain file.
    pub fn file(&mut self, path: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) {
        self.0.insert(path.into(), (0o644, contents.into()));
    }

    /// Adds an executable file.
    pub fn program(&mut self, path: impl Into<PathBuf>, contents: Vec<u8>) {
        self.0.insert(path.into(), (PROGRAM, contents));
    }

    /// Entries are sorted, owned by root and dated 1970. Equal programs are stored once, as hard links.
    pub fn into_tar(self) -> Result<Vec<u8>> {
        let mut archive = Builder::new(Vec::new());
        let folders: BTreeSet<_> = (self.0.keys())
            .flat_map(|path| path.ancestors().skip(1))
            .filter(|folder| !folder.as_os_str().is_empty())
            .collect();
        for folder in folders {
            let mut header = header(EntryType::Directory, PROGRAM, 0);
            archive.append_data(&mut header, folder, io::empty())?;
        }
        let mut programs = BTreeMap::new();
        for (path, (mode, contents)) in &self.0 {
            if *mode == PROGRAM {
                let first = *programs.entry(contents).or_insert(path);
                if first != path {
                    archive.append_link(&mut header(EntryType::Link, *mode, 0), path, first)?;
                    continue;
                }
            }
            let mut header = header(EntryType::Regular, *mode, contents.len());
            archive.append_data(&mut header, path, contents.as_slice())?;
        }
        Ok(archive.into_inner()?)
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_size(size as u64);
    header
}

/// A file's contents. An error names the file.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Compresses, with no name or date in the header.
pub fn gzip(contents: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(contents)?;
    Ok(encoder.finish()?)
}

/// The digest, in hexadecimal.
pub fn sha256(contents: &[u8]) -> String {
    hex::encode(Sha256::digest(contents))
}
