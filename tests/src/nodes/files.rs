//! Gathers what the sandbox needs in one folder: programs, images and the chart.
//!
//! Its ids may be unable to read the source tree or the cache, and it can download nothing.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use nth_dist::tree::{self, Tree};
use nth_dist::{ENTRY_POINT, PROGRAMS, VERSION, image, root};

use super::shell;
use crate::{assets, process, product};

/// Where the sandbox sees the folder.
pub const FOLDER: &str = "/opt/nth-nodes";
/// The running program's name in it.
pub const THIS_PROGRAM: &str = "nth-nodes";
/// The chart's name in it.
pub const CHART: &str = "chart";
/// The name of the folder of image archives in it.
pub const IMAGES: &str = "images";

/// The image of `nth-sample-app`.
pub const APP_IMAGE: &str = "sample-app";
/// The image of aws-node-termination-handler, if one was given.
pub const INCUMBENT_IMAGE: &str = "incumbent";

const TOOLS: [&str; 8] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
    "kube-proxy",
    "kubectl",
    "helm",
];

/// The path of a gathered file, in the sandbox.
pub fn path(name: &str) -> PathBuf {
    Path::new(FOLDER).join(name)
}

/// The full name of the sample application's image.
pub fn app_image() -> String {
    format!("docker.io/library/{APP_IMAGE}:{VERSION}")
}

/// Whether the sandbox was given an incumbent.
pub fn has_incumbent() -> bool {
    path(IMAGES).join(INCUMBENT_IMAGE).exists()
}

/// Returns a new folder that anyone can read.
pub async fn gather(chart: &Path, incumbent: Option<&Path>) -> Result<PathBuf> {
    let folder = process::scratch_dir("files")?;
    let images = folder.join(IMAGES);
    fs::create_dir(&images)?;
    if let Some(incumbent) = incumbent {
        pack_alone(INCUMBENT_IMAGE, incumbent, &[], &images).context("--incumbent")?;
    }
    shell::run(
        Command::new("cp")
            .arg("-RL")
            .arg(chart)
            .arg(folder.join(CHART)),
    )?;
    for tool in TOOLS {
        fs::copy(assets::tool(tool).await?, folder.join(tool))?;
    }
    let this = env::current_exe()?;
    fs::copy(&this, folder.join(THIS_PROGRAM))?;

    eprintln!("Packing the images");
    let app = this.with_file_name("nth-sample-app");
    pack_alone(APP_IMAGE, &app, &root::libraries_of(&app)?, &images)?;
    pack_nth(&this.with_file_name("nth-dist"), &images)?;
    shell::run(Command::new("chmod").args(["-R", "a+rX"]).arg(&folder))?;
    Ok(folder)
}

/// Packs nth as a release is packed.
fn pack_nth(packer: &Path, images: &Path) -> Result<()> {
    let mut binaries = PathBuf::new();
    for program in PROGRAMS {
        binaries = product::binary(program)?.with_file_name("");
    }
    let mut pack = Command::new(packer);
    pack.arg("--uncompressed").arg("--binaries").arg(binaries);
    let written = shell::run(pack.arg("--out").arg(process::scratch_dir("dist")?))?;
    let archive = written.lines().find(|file| file.ends_with(".oci.tar"));
    Ok(fs::rename(
        archive.context("nth-dist wrote no image")?,
        images.join("nth"),
    )?)
}

/// Packs an image that holds one program.
fn pack_alone(name: &str, program: &Path, libraries: &[PathBuf], images: &Path) -> Result<()> {
    let mut files = Tree::default();
    files.program(ENTRY_POINT, tree::read(program)?);
    for library in libraries {
        files.program(library.strip_prefix("/")?, tree::read(library)?);
    }
    let archive = image::archive(name, files.into_tar()?, false)?;
    Ok(fs::write(images.join(name), archive)?)
}
