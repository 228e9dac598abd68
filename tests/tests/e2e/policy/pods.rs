//! Pods that stay, pods that may finish, and pods that go last.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use nth_tests::cluster::Role;
use nth_tests::fixtures::PodSpec;
use serde_json::json;

use super::rig::{DRAIN_ON_REBALANCE, Mode, Rig, assert_not_before, queue_scene};
use crate::scene::lingering;

pub const SKIP: &str = "aws-node-termination-handler/skip-drain";
const LET_FINISH: &str = "aws-node-termination-handler/let-finish";

in_both_modes!(ordinary_pods_go_first_then_critical_ones_then_daemon_sets);

fn job(name: &str) -> PodSpec {
    PodSpec::new(name)
        .spec("restartPolicy", json!("Never"))
        .annotation(LET_FINISH, "true")
}

#[tokio::test]
async fn a_skipped_pod_stays_and_a_job_runs_until_the_deadline_nears() -> Result<()> {
    let rig = Rig::new(Mode::Agent, "annotations").await?;
    rig.run(PodSpec::new("skipped").annotation(SKIP, "true"))
        .await?;
    rig.run(PodSpec::new("plain").annotation(SKIP, "false"))
        .await?;
    rig.run(job("job").grace(10)).await?;
    let _agent = rig.start(&[DRAIN_ON_REBALANCE]).await?;

    rig.rebalance();
    rig.wait_until_gone("plain").await?;
    rig.pods_stay(&["skipped", "job"]).await?;

    let deadline = rig.spot_in(20)?;
    let evicted = rig.asked_to_stop("job").await?;
    assert_not_before(evicted, deadline - Duration::from_secs(15));
    assert_eq!(rig.grace_given("job"), Some(Duration::from_secs(10)));
    rig.wait_until_done().await?;
    rig.pods_stay(&["skipped"]).await
}

#[tokio::test]
async fn a_hook_waits_for_a_job_to_finish() -> Result<()> {
    let scene = queue_scene("job", Role::watching()).await?;
    scene.run(job("job")).await?;
    let _processor = scene.processor(&[]).await?;

    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_cordoned().await?;
    scene.hook_stays(&action).await?;
    assert_eq!(scene.grace_given("job"), None);

    let finished = Patch::Merge(json!({"status": {"phase": "Succeeded"}}));
    let pods = scene.namespace.api::<Pod>();
    pods.patch_status("job", &PatchParams::default(), &finished)
        .await?;
    scene.wait_until_completed(&action).await.map(drop)
}

#[tokio::test]
async fn with_no_deadline_the_wait_for_a_job_has_a_bound() -> Result<()> {
    let rig = Rig::new(Mode::Agent, "endless-job").await?;
    rig.run(job("job")).await?;
    let _agent = rig
        .start(&[("DRAIN_WAIT_TIMEOUT", "5s"), DRAIN_ON_REBALANCE])
        .await?;

    let raised = Instant::now();
    rig.rebalance();
    let evicted = rig.asked_to_stop("job").await?;
    assert_not_before(evicted, raised + Duration::from_secs(5));
    rig.wait_until_done().await.map(drop)
}

async fn ordinary_pods_go_first_then_critical_ones_then_daemon_sets(mode: Mode) -> Result<()> {
    let rig = Rig::with_role(mode, "order", Role::watching()).await?;
    rig.run(lingering("ordinary")).await?;
    rig.run(lingering("critical").spec("priorityClassName", json!("system-cluster-critical")))
        .await?;
    let shipper = PodSpec::new("shipper").in_pool(&rig.name);
    rig.namespace.daemon_set(shipper).await?;
    let shipper = rig.namespace.wait_until_running("shipper", 1).await?[0].name_any();
    let env = [
        ("DRAIN_CRITICAL_PODS_LAST", "true"),
        ("DRAIN_DAEMON_SETS_LAST", "true"),
        DRAIN_ON_REBALANCE,
    ];
    let _handler = rig.start(&env).await?;

    rig.rebalance();
    rig.wait_until_evicted("ordinary").await?;
    rig.pods_stay(&["critical", &shipper]).await?;
    rig.let_stop("ordinary").await?;
    rig.wait_until_evicted("critical").await?;
    rig.pods_stay(&[&shipper]).await?;
    rig.let_stop("critical").await?;
    rig.wait_until_gone(&shipper).await?;

    // A DaemonSet ignores the cordon, and the drain must not chase its new pod.
    rig.wait_until_done().await?;
    rig.wait_until_acknowledged().await?;
    let successor = rig.namespace.wait_until_running("shipper", 1).await?[0].name_any();
    rig.pods_stay(&[&successor]).await?;
    let mut evictions = rig.requests()?;
    evictions.retain(|request| request.is_write() && request.name.starts_with("shipper"));
    assert_eq!(evictions.len(), 1, "{evictions:#?}");
    Ok(())
}
