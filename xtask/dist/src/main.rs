//! Packs built binaries into the release archive and the container image, with checksums.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use nth_dist::tree::{Tree, gzip, read, sha256};
use nth_dist::{LICENSE, PROGRAMS, VERSION, chart, dependencies, image, manual, root};

const README: &[u8] = include_bytes!("../README.md");

/// Packs the release archive and the container image for this machine's architecture, the chart
/// and the manifests.
#[derive(Parser)]
#[command(bin_name = "cargo xtask dist")]
struct Options {
    /// Pack the binaries in this folder, in place of a new release build.
    #[arg(long, value_name = "FOLDER")]
    binaries: PathBuf,
    /// Where the files go.
    #[arg(long, value_name = "FOLDER", default_value = "target/dist")]
    out: PathBuf,
    /// The PEM bundle of authorities that the image trusts.
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/etc/ssl/certs/ca-certificates.crt"
    )]
    ca_certificates: PathBuf,
    /// Also write the image's files into this folder.
    #[arg(long, value_name = "FOLDER")]
    root: Option<PathBuf>,
    /// Skip compression, which is slow on development builds.
    #[arg(long)]
    uncompressed: bool,
    /// The source tree, for the licence notices, the bill of materials and the chart.
    #[arg(long, value_name = "FOLDER", hide = true)]
    workspace: Option<PathBuf>,
    /// Pack the chart and the manifests too, with this program.
    #[arg(long, value_name = "PROGRAM", requires = "workspace", hide = true)]
    helm: Option<PathBuf>,
    /// Pack no chart and no manifests, and so do without helm.
    #[arg(long, conflicts_with = "helm")]
    no_chart: bool,
    /// The image repository that the chart and the manifests name.
    #[arg(long, value_name = "REPOSITORY", default_value = "nth")]
    image: String,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let architecture = image::architecture()?;
    let name = format!("nth-{VERSION}-linux-{architecture}");
    let compress = !options.uncompressed;

    let mut layer = root::assemble(&options.binaries, &options.ca_certificates)?;
    let mut release = Tree::default();
    if let Some(workspace) = &options.workspace {
        manual::add(&mut release, &name, workspace)?;
        let crates = dependencies::linked(workspace)?;
        let notices = dependencies::notices(&crates)?;
        for (tree, folder, libraries) in [
            (
                &mut layer,
                "usr/share/doc/nth",
                root::libraries(&options.binaries)?,
            ),
            (&mut release, &name, BTreeSet::new()),
        ] {
            tree.file(format!("{folder}/THIRD-PARTY-NOTICES"), notices.clone());
            let bill = dependencies::bill_of_materials(&crates, &libraries)?;
            tree.file(format!("{folder}/sbom.cdx.json"), bill);
        }
    }
    let layer = layer.into_tar()?;
    if let Some(folder) = &options.root {
        tar::Archive::new(layer.as_slice())
            .unpack(folder)
            .with_context(|| format!("cannot write {}", folder.display()))?;
    }
    let image = image::archive("nth", layer, compress)?;

    for program in PROGRAMS {
        release.program(
            format!("{name}/{program}"),
            read(&options.binaries.join(program))?,
        );
    }
    release.file(format!("{name}/LICENSE"), LICENSE);
    release.file(format!("{name}/README.md"), README);
    let release = release.into_tar()?;
    let release = if compress {
        (format!("{name}.tar.gz"), gzip(&release)?)
    } else {
        (format!("{name}.tar"), release)
    };

    write(
        &options.out,
        &name,
        vec![release, (format!("{name}.oci.tar"), image)],
    )?;
    if let Some((workspace, helm)) = options.workspace.zip(options.helm) {
        let files = chart::pack(&workspace.join("deploy/helm"), &helm, &options.image)?;
        write(&options.out, &format!("nth-{VERSION}-chart"), files)?;
    }
    Ok(())
}

/// Writes the files, and their checksums as `NAME.sha256`.
fn write(out: &Path, name: &str, mut files: Vec<(String, Vec<u8>)>) -> Result<()> {
    let mut sums = String::new();
    for (file, contents) in &files {
        sums += &format!("{}  {file}\n", sha256(contents));
    }
    files.push((format!("{name}.sha256"), sums.into_bytes()));
    for (file, contents) in files {
        let path = out.join(file);
        fs::create_dir_all(out)
            .and_then(|()| fs::write(&path, contents))
            .with_context(|| format!("cannot write {}", path.display()))?;
        println!("{}", path.display());
    }
    Ok(())
}
