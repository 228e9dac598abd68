//! Compressed output and refusals, with a small program in place of the real ones.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use serde_json::Value;
use tar::Archive;

const PROGRAMS: [&str; 4] = [
    "node-termination-handler",
    "nth-agent",
    "nth-eviction-guard",
    "nth-queue-processor",
];

fn pack(folder: &Path, args: &[&str]) -> Result<Output> {
    Ok(Command::new(env!("CARGO_BIN_EXE_nth-dist"))
        .current_dir(folder)
        .args(["--binaries", "."])
        .args(args)
        .output()?)
}

#[test]
fn the_same_input_gives_the_same_readable_archives() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    for program in PROGRAMS {
        fs::copy("/bin/true", folder.join(program))?;
    }
    let first = pack(folder, &["--out", "a", "--root", "root"])?;
    assert!(first.status.success(), "{first:?}");
    assert!(pack(folder, &["--out", "b"])?.status.success());
    let listing = String::from_utf8(first.stdout)?;
    let name = (listing.lines())
        .find_map(|line| line.strip_prefix("a/")?.strip_suffix(".sha256"))
        .context("no checksums")?;
    let read = |path: String| fs::read(folder.join(path));
    assert_eq!(
        read(format!("a/{name}.sha256"))?,
        read(format!("b/{name}.sha256"))?
    );

    Archive::new(GzDecoder::new(&*read(format!("a/{name}.tar.gz"))?)).unpack(folder)?;
    Archive::new(&*read(format!("a/{name}.oci.tar"))?).unpack(folder)?;
    let manifest: Value = serde_json::from_slice(&read("manifest.json".into())?)?;
    let layer = manifest[0]["Layers"][0].as_str().context("no layer")?;
    Archive::new(GzDecoder::new(&*read(layer.into())?)).unpack(folder.join("layer"))?;
    for place in [name, "layer", "root"] {
        for program in PROGRAMS {
            assert!(read(format!("{place}/{program}"))? == read(program.into())?);
            let links = fs::metadata(folder.join(place).join(program))?.nlink();
            assert_eq!(links, 4, "equal programs are stored once");
        }
    }
    Ok(())
}

#[test]
fn containerd_is_given_the_name_that_a_kubelet_asks_for() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let archive = nth_dist::image::archive("nth", Vec::new(), false)?;
    Archive::new(archive.as_slice()).unpack(&folder)?;
    let index: Value = serde_json::from_slice(&fs::read(folder.path().join("index.json"))?)?;
    assert_eq!(
        index["manifests"][0]["annotations"]["io.containerd.image.name"],
        concat!("docker.io/library/nth:", env!("CARGO_PKG_VERSION"))
    );
    Ok(())
}

#[test]
fn a_missing_part_is_named_and_nothing_is_written() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("empty.pem"), "")?;
    for (args, cause) in [
        (&[][..], "cannot read ./node-termination-handler"),
        (&["--ca-certificates", "empty.pem"], "no PEM certificate"),
    ] {
        let output = pack(folder.path(), args)?;
        assert!(!output.status.success());
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
    assert!(!folder.path().join("target").exists());
    Ok(())
}

#[test]
fn the_image_and_the_archive_name_what_is_linked_in_and_nothing_else() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    for program in PROGRAMS {
        fs::copy("/bin/true", folder.join(program))?;
    }
    let workspace = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let packed = pack(
        folder,
        &["--out", ".", "--root", "root", "--workspace", workspace],
    )?;
    assert!(packed.status.success(), "{packed:?}");
    let listing = String::from_utf8(packed.stdout)?;
    let name = listing
        .lines()
        .find_map(|line| line.strip_suffix(".tar.gz"))
        .context("no archive")?;
    Archive::new(GzDecoder::new(&*fs::read(
        folder.join(format!("{name}.tar.gz")),
    )?))
    .unpack(folder)?;
    for (place, has_libc) in [(name, false), ("root/usr/share/doc/nth", true)] {
        let read = |file| fs::read_to_string(folder.join(place).join(file));
        let (bill, notices) = (read("sbom.cdx.json")?, read("THIRD-PARTY-NOTICES")?);
        for (name, is_linked) in [
            ("tokio", true),
            ("aws-lc-sys", true),
            ("proptest", false),
            ("rattler_digest", false),
        ] {
            assert_eq!(
                bill.contains(&format!("pkg:cargo/{name}@")),
                is_linked,
                "{name}"
            );
            assert_eq!(notices.contains(&format!("\n{name} ")), is_linked, "{name}");
        }
        assert!(notices.contains("Tokio Contributors"));
        assert_eq!(bill.contains("libc.so.6"), has_libc);
    }
    let docs = fs::read_dir(folder.join(name).join("docs"))?;
    let mut pages = docs.map(|it| Ok(it?.path())).collect::<Result<Vec<_>>>()?;
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    pages.push(folder.join(name).join("README.md"));
    for page in pages {
        for link in fs::read_to_string(&page)?.split("](").skip(1) {
            let path = link.split([')', '#']).next().unwrap_or_default();
            let is_packed = path.is_empty() || page.with_file_name(path).is_file();
            assert!(
                is_packed || path.starts_with("https://"),
                "{page:?}: {path}"
            );
        }
    }
    Ok(())
}

#[test]
fn the_programs_that_ship_are_stripped() -> Result<()> {
    // Cargo shows its plan, without building it, only as an unstable option.
    let output = Command::new(env!("CARGO"))
        .env("RUSTC_BOOTSTRAP", "1")
        .args(["build", "-Zunstable-options", "--unit-graph", "--locked"])
        .args(["--profile=ship", "-pnth-bundle", "-pnth-entrypoint"])
        .output()?;
    assert!(output.status.success(), "{output:?}");
    let plan: Value = serde_json::from_slice(&output.stdout)?;
    let roots: Vec<usize> = serde_json::from_value(plan["roots"].clone())?;
    let strips = (roots.iter()).map(|root| &plan["units"][root]["profile"]["strip"]);
    let levels: Vec<_> = strips.map(|it| it["resolved"]["Named"].as_str()).collect();
    assert_eq!(levels, [Some("symbols"); 2]);
    Ok(())
}
