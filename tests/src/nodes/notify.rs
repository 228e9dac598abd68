//! A container reads its node's deadline through the downward API.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use serde_json::{Value, json};

use super::chart::{self, Release};
use super::cluster::Cluster;
use super::files;
use crate::fixtures::{Namespace, PodSpec};
use crate::wait;

const PODS: usize = 10;
/// A kubelet syncs a new pod several times, and that would pass for a prompt update.
const SETTLE: Duration = Duration::from_secs(15);

pub fn values() -> Value {
    let mut values = chart::agent_values("evict");
    values["rbac"] = json!({"notifyPods": true});
    values
}

pub async fn run(cluster: &mut Cluster, release: &Release) -> Result<()> {
    let namespace = Namespace::create(cluster.client.clone(), "jobs").await?;
    let field = "metadata.annotations['aws-node-termination-handler/deadline']";
    let items = json!([{"path": "deadline", "fieldRef": {"fieldPath": field}}]);
    let container = json!({
        "name": "main",
        "image": files::app_image(),
        "args": ["watch", "/nth/deadline"],
        "volumeMounts": [{"name": "notice", "mountPath": "/nth"}],
    });
    let job = PodSpec::new("job")
        .on(&cluster.doomed.name)
        .annotation("aws-node-termination-handler/notify", "true")
        .annotation("aws-node-termination-handler/let-finish", "true")
        .spec("containers", json!([container]))
        .spec(
            "volumes",
            json!([{"name": "notice", "downwardAPI": {"items": items}}]),
        );
    namespace.deployment(job, PODS.try_into()?).await?;
    let pods = namespace.wait_until_running("job", PODS).await?;
    release.wait_until_started(&cluster.doomed.name).await?;
    tokio::time::sleep(SETTLE).await;

    let raised = Timestamp::now();
    cluster.doomed.metadata.raise_spot()?;
    let mut delays = Vec::new();
    for name in pods.into_iter().filter_map(|pod| pod.metadata.name) {
        let line = wait::until_some(&format!("{name} to read the deadline"), async || {
            let log = namespace
                .api::<Pod>()
                .logs(&name, &LogParams::default())
                .await?;
            Ok(log.lines().nth(1).map(str::to_owned))
        })
        .await?;
        let (read, deadline) = line.split_once(' ').context("no deadline")?;
        let left = deadline
            .parse::<Timestamp>()?
            .duration_since(raised)
            .as_secs();
        ensure!(
            (118..=121).contains(&left),
            "{name} read {line:?}, {left} s after the notice"
        );
        delays.push(
            read.parse::<Timestamp>()?
                .duration_since(raised)
                .as_secs_f64(),
        );
    }
    delays.sort_by(f64::total_cmp);
    println!("  Seconds from the notice to the file, in each of {PODS} containers: {delays:.2?}");
    Ok(())
}
