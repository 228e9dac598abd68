//! The packed Helm chart, and plain manifests for each mode.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::tree::{Tree, gzip, read};
use crate::{VERSION, output_of};

const DEFAULT_IMAGE: &str = "  repository: nth\n";
/// For the operator to replace.
const QUEUE: &str = "--set=enableSqsTerminationDraining=true,queueURL=YOUR_QUEUE_URL";

/// Each file's name and contents. `image` is the repository that they name.
pub fn pack(chart: &Path, helm: &Path, image: &str) -> Result<Vec<(String, Vec<u8>)>> {
    let description = String::from_utf8(read(&chart.join("Chart.yaml"))?)?;
    for key in ["version", "appVersion"] {
        let wanted = format!("{key}: {VERSION}");
        ensure!(
            description.lines().any(|line| line == wanted),
            "Chart.yaml must say `{wanted}`"
        );
    }
    let values = String::from_utf8(read(&chart.join("values.yaml"))?)?;
    ensure!(
        values.contains(DEFAULT_IMAGE),
        "values.yaml names no default image"
    );
    let repository = format!("  repository: {}\n", serde_json::json!(image));

    // `helm package` would date the files, so that no two builds gave the same bytes.
    let mut tree = Tree::default();
    add_folder(&mut tree, chart, Path::new("nth"))?;
    tree.file(
        "nth/values.yaml",
        values.replace(DEFAULT_IMAGE, &repository),
    );
    let mut files = vec![(format!("nth-{VERSION}.tgz"), gzip(&tree.into_tar()?)?)];

    for (mode, settings) in [("agent", None), ("queue", Some(QUEUE))] {
        let mut template = Command::new(helm);
        template.args(["template", "nth"]).arg(chart).args(settings);
        template.args(["--namespace=kube-system", "--kube-version=1.30.0"]);
        template.arg(format!("--set-string=image.repository={image}"));
        files.push((
            format!("nth-{VERSION}-{mode}.yaml"),
            output_of(&mut template)?.into(),
        ));
    }
    Ok(files)
}

fn add_folder(tree: &mut Tree, folder: &Path, place: &Path) -> Result<()> {
    for entry in
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?
    {
        let entry = entry?;
        let (path, place) = (entry.path(), place.join(entry.file_name()));
        if path.is_dir() {
            add_folder(tree, &path, &place)?;
        } else {
            tree.file(place, read(&path)?);
        }
    }
    Ok(())
}
