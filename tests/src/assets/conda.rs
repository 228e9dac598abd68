//! Unpacks a conda package. The library that does this would add fifty crates to the demo's build.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result};
use tar::Archive;

/// A `.conda` file is a zip with the files in `pkg-NAME.tar.zst`. The older form is a `.tar.bz2`.
pub(super) fn unpack(file_name: &str, package: &[u8], folder: &Path) -> Result<()> {
    let Some(name) = file_name.strip_suffix(".conda") else {
        return Ok(Archive::new(bzip2::read::BzDecoder::new(package)).unpack(folder)?);
    };
    let mut zip = zip::ZipArchive::new(Cursor::new(package))?;
    let files = zip.by_name(&format!("pkg-{name}.tar.zst"));
    let files = zstd::Decoder::new(files.context("the package has no files")?)?;
    Ok(Archive::new(files).unpack(folder)?)
}
