//! Runs helm on the chart.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use tokio::process::Command;

use crate::process::output_of;

/// The chart's folder in the source tree.
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm");

/// Runs `helm ARGS CHART` with these values, and returns its output. Only `kubeconfig` leads to a cluster.
pub async fn helm(args: &[&str], values: &Value, kubeconfig: Option<&Path>) -> Result<String> {
    helm_on(Path::new(CHART), args, values, kubeconfig).await
}

/// As [`helm`], on the chart in another folder.
pub async fn helm_on(
    chart: &Path,
    args: &[&str],
    values: &Value,
    kubeconfig: Option<&Path>,
) -> Result<String> {
    let home = tempfile::tempdir()?;
    let file = home.path().join("values.json");
    std::fs::write(&file, values.to_string())?;
    let mut command = Command::new(super::tool("helm").await?);
    command
        .env_clear()
        .env("HOME", home.path())
        .env(
            "KUBECONFIG",
            kubeconfig.unwrap_or(&home.path().join("none")),
        )
        .args(args)
        .arg(chart)
        .arg("--values")
        .arg(file);
    output_of(&mut command).await
}
