//! Applies the Terraform module to moto, with OpenTofu.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::assets;
use crate::moto::{Moto, REGION};
use crate::process::output_of;

const MODULE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/terraform");

/// A root module that calls ours, and its state.
pub struct Terraform {
    folder: TempDir,
}

/// The provider's package has it at the end of a chain of folders.
async fn provider_folder() -> Result<PathBuf> {
    let program = assets::tool("terraform-provider-aws").await?;
    let mut folder = program
        .ancestors()
        .nth(2)
        .context("no package")?
        .join("plugins");
    loop {
        let inner = fs::read_dir(&folder)?
            .next()
            .context("no provider")??
            .path();
        if inner.is_file() {
            return Ok(folder);
        }
        folder = inner;
    }
}

impl Terraform {
    /// `arguments` are the module's.
    pub async fn new(moto: &Moto, mut arguments: Value) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        // An override needs no registry, so nothing is fetched.
        let provider = provider_folder().await?;
        let settings = format!(
            r#"provider_installation {{ dev_overrides {{ "hashicorp/aws" = {provider:?} }} }}"#
        );
        fs::write(folder.path().join("settings"), settings)?;
        std::os::unix::fs::symlink(MODULE, folder.path().join("module"))?;
        arguments["source"] = json!("./module");
        let endpoints = BTreeMap::from(["sqs", "events", "iam", "sts"].map(|it| (it, moto.url())));
        let root = json!({
            "provider": {"aws": {"region": REGION, "endpoints": [endpoints]}},
            "module": {"nth": arguments},
            "output": {"nth": {"value": "${module.nth}"}},
        });
        fs::write(folder.path().join("main.tf.json"), root.to_string())?;
        let this = Self { folder };
        this.run(&["get"], moto).await?;
        Ok(this)
    }

    /// Runs `tofu ARGS`, and returns what it printed.
    pub async fn run(&self, args: &[&str], moto: &Moto) -> Result<String> {
        let folder = self.folder.path();
        let mut command = Command::new(assets::tool("tofu").await?);
        command
            .current_dir(folder)
            .env_clear()
            .env("HOME", folder)
            .env("TF_CLI_CONFIG_FILE", folder.join("settings"))
            .env("TF_CLI_ARGS", "-no-color")
            .env("AWS_ENDPOINT_URL", moto.url())
            .env("AWS_ACCESS_KEY_ID", "testbed")
            .env("AWS_SECRET_ACCESS_KEY", "testbed-secret-key")
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .args(args);
        output_of(&mut command).await
    }

    /// Applies it, and returns the module's outputs.
    pub async fn apply(&self, moto: &Moto) -> Result<BTreeMap<String, String>> {
        self.run(&["apply", "-auto-approve"], moto).await?;
        Ok(serde_json::from_str(
            &self.run(&["output", "-json", "nth"], moto).await?,
        )?)
    }
}
