//! The pages that the README links to, and the templates that they describe.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::tree::{Tree, read};

const FOLDERS: [&str; 3] = ["docs", "deploy/cloudformation", "deploy/terraform"];
/// Not every file, since Terraform may have left its state beside the module.
const EXTENSIONS: [&str; 4] = ["md", "png", "tf", "yaml"];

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
    Ok(())
}
