//! The recommended values of each mode, as an operator installs and checks them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::process::Command;

use super::apps::{Apps, Spec, Stop};
use super::cases::ensure_none_failed;
use super::chart::{self, Release};
use super::cluster::Cluster;
use super::files;
use super::reclaim::Reclaim;
use crate::aws::{Aws, LifecycleAction, messages};
use crate::process::output_of;
use crate::wait;

/// With `aws`, queue mode; else metadata mode.
pub async fn run(cluster: &mut Cluster, aws: Option<&Aws>) -> Result<()> {
    let (file, mut values) = match aws {
        Some(aws) => ("production-queue.yaml", chart::queue_values("", aws)),
        None => ("production-agent.yaml", chart::agent_values("")),
    };
    // Only the addresses and the dashboard are ours.
    values
        .as_object_mut()
        .context("no values")?
        .remove("drainStrategy");
    values["grafanaDashboard"] = json!({"create": true});
    let release = Release::install_file(cluster, "nth", file, &values).await?;
    release.wait_until_ready(2).await?;
    let apps = Apps::deploy(cluster, vec![Spec::new(Stop::Abrupt, 1)]).await?;
    let doomed = cluster.doomed.name.clone();
    // `doctor` wants the group to have a hook, which the emulator learns of from an action.
    (aws.iter()).for_each(|aws| aws.open(&LifecycleAction::terminate("i-0000000000000000f")));
    exec(cluster, &release, &["doctor"]).await?;
    exec(cluster, &release, &["plan", &doomed]).await?;

    let reclaim = Reclaim::begin(&apps).await?;
    match aws {
        Some(aws) => _ = aws.send(messages::spot(&cluster.doomed.instance_id)),
        None => cluster.doomed.metadata.raise_spot()?,
    }
    ensure_none_failed(&reclaim.finish(cluster).await?)?;
    let status = exec(cluster, &release, &["status"]).await?;
    ensure!(status.contains("SPOT_ITN"), "{status}");
    let mut kept = Value::Null;
    let waited = wait::within(
        Duration::from_secs(30),
        "the report to be kept",
        async || {
            kept = serde_json::from_str(&exec(cluster, &release, &["report", "-ojson"]).await?)?;
            let is_clean = kept["outcomes"] == json!({"drained": 1});
            Ok((is_clean && kept["reports"][0]["complete"] == true).then_some(()))
        },
    );
    waited.await.with_context(|| format!("{kept:#}"))
}

/// Runs a command in nth's pod on the node that stays. It must succeed.
async fn exec(cluster: &Cluster, release: &Release, args: &[&str]) -> Result<String> {
    let pod = release
        .pod_on(&cluster.spare.name)
        .await?
        .context("no pod")?;
    let mut command = Command::new(files::path("kubectl"));
    command
        .env("KUBECONFIG", cluster.plane.admin_kubeconfig())
        .args([
            "-n",
            "kube-system",
            "exec",
            &pod.name_any(),
            "--",
            "/node-termination-handler",
        ])
        .args(args);
    output_of(&mut command).await
}
