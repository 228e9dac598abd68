//! The chart and the manifests that a release publishes.

use std::path::Path;

use anyhow::Result;
use nth_tests::assets::{self, helm::helm_on};
use nth_tests::cluster::ControlPlane;
use serde_json::json;
use tokio::process::Command;

use super::helm::CHART;

#[tokio::test]
async fn helm_reads_the_packed_chart_and_the_api_server_takes_each_manifest() -> Result<()> {
    let (helm, kubectl) = tokio::try_join!(assets::tool("helm"), assets::tool("kubectl"))?;
    let pack = || nth_dist::chart::pack(Path::new(CHART), &helm, "registry.example/team/nth");
    let (files, folder) = (pack()?, tempfile::tempdir()?);
    assert!(files == pack()?, "the files differ from run to run");
    let image = format!("registry.example/team/nth:{}", nth_dist::VERSION);
    let plane = ControlPlane::shared().await?;

    for ((name, contents), kind) in files
        .into_iter()
        .zip(["", "daemonset.apps", "deployment.apps"])
    {
        let path = folder.path().join(&name);
        std::fs::write(&path, &contents)?;
        if name.ends_with(".tgz") {
            let values = json!({"grafanaDashboard": {"create": true}});
            let text = helm_on(&path, &["template", "nth"], &values, None).await?;
            assert!(
                text.contains(&image) && text.contains("nth_interruptions_total"),
                "{text}"
            );
            continue;
        }
        let applied = Command::new(&kubectl)
            .env_clear()
            .env("HOME", folder.path())
            .env("KUBECONFIG", plane.admin_kubeconfig())
            .args(["apply", "--dry-run=server", "--filename"])
            .arg(&path)
            .output()
            .await?;
        assert!(applied.status.success(), "{applied:?}");
        assert!(String::from_utf8(applied.stdout)?.contains(kind), "{name}");
        assert!(String::from_utf8(contents)?.contains(&image), "{name}");
    }
    Ok(())
}
