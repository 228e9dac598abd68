//! The pages that the README links to, and the templates that they describe.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::tree::{Tree, read};

const FOLDERS: [&str; 3] = ["docs", "deploy/cloudformation", "deploy/terraform"];
/// Not every file, since Terraform may have left its state beside the module.
const EXTENSIONS: [&str; 4] = ["md", "png", "tf", "yaml"];
/// The docs link to these too.
const FILES: [&str; 3] = [
    "deploy/helm/values.yaml",
    "deploy/helm/monitoring/alerts.yaml",
    "deploy/helm/monitoring/dashboard.json",
];

/// Adds them to `tree`, below `root`.
pub fn add(tree: &mut Tree, root: &str, workspace: &Path) -> Result<()> {
    for folder in FOLDERS {
        let entries = fs::read_dir(workspace.join(folder));
        for entry in entries.with_context(|| format!("cannot read {folder}"))? {
            let entry = entry?;
            let path = Path::new(root).join(folder).join(entry.file_name());
            if (path.extension()).is_some_and(|found| EXTENSIONS.iter().any(|it| found == *it)) {
                tree.file(path, read(&entry.path())?);
            }
        }
    }
    for file in FILES {
        tree.file(Path::new(root).join(file), read(&workspace.join(file))?);
    }
    Ok(())
}
