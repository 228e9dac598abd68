//! Outages: the agent stays up, says what is wrong without flooding, and finishes the drain.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::DeleteParams;
use nth_tests::cluster::Role;
use nth_tests::fixtures::PodSpec;
use nth_tests::imds::{Fault, Maintenance, path};
use nth_tests::kubelet::Step;
use nth_tests::process::Process;
use nth_tests::proxy::{FaultProxy, Link};
use nth_tests::wait;
use serde_json::json;

use crate::scene::{self, QUIET, Scene};

const METADATA_OUTAGE: Duration = Duration::from_secs(60);
/// Long enough for any back-off to reach its ceiling.
const API_OUTAGE: Duration = Duration::from_secs(25);
/// The promise: after a fault has ended, the next request is sent within this time.
const RECOVERY: Duration = Duration::from_secs(5);
const MOST_LINES_IN_AN_OUTAGE: usize = 20;

/// Waits out an outage, and checks what the agent logged after its first `lines_before` lines.
async fn endure(agent: &mut Process, outage: Duration, lines_before: usize) -> Result<()> {
    wait::holds(outage, "the agent runs", async || {
        agent.ensure_running().map(|()| true)
    })
    .await?;
    let log = agent.log();
    let lines: Vec<_> = log.lines().skip(lines_before).collect();
    ensure!(
        lines
            .iter()
            .any(|line| line.contains(" WRN ") || line.contains(" ERR ")),
        "the fault was not logged"
    );
    ensure!(
        lines.len() <= MOST_LINES_IN_AN_OUTAGE,
        "{} lines were logged in {outage:?}",
        lines.len()
    );
    ensure!(
        lines.iter().all(|line| line.len() < 2000),
        "a log line holds a whole answer"
    );
    Ok(())
}

async fn survives_metadata_fault(name: &str, fault: Fault) -> Result<()> {
    let scene = Scene::new(name).await?;
    scene.run(PodSpec::new("app")).await?;
    let mut agent = scene.agent(&[]).await?;
    wait::until("the first polls", async || {
        Ok(scene.imds.requests(path::SPOT) > 1)
    })
    .await?;
    let (lines, requests) = (agent.log().lines().count(), scene.imds.total_requests());

    scene.imds.fail(fault);
    endure(&mut agent, METADATA_OUTAGE, lines).await?;
    let sent = scene.imds.total_requests() - requests;
    ensure!(
        sent < 4 * METADATA_OUTAGE.as_secs(),
        "{sent} requests: polling did not slow down"
    );
    ensure!(
        !scene.marks().await?.cordoned,
        "the fault was taken for a notice"
    );

    scene.imds.raise_spot();
    scene.imds.recover();
    let (recovered, polls) = (Instant::now(), scene.imds.requests(path::SPOT));
    wait::until("the next poll", async || {
        Ok(scene.imds.requests(path::SPOT) > polls)
    })
    .await?;
    ensure!(
        recovered.elapsed() < RECOVERY,
        "polled again only after {:?}",
        recovered.elapsed()
    );
    scene.wait_until_gone("app").await
}

#[tokio::test]
async fn a_minute_of_bad_metadata_answers_is_survived() -> Result<()> {
    let faults = [
        ("metadata-5xx", Fault::Status(500)),
        ("metadata-hang", Fault::Hang),
        ("metadata-garbage", Fault::Garbage),
        ("metadata-oversized", Fault::Oversized),
    ];
    let runs =
        faults.map(async |(name, fault)| survives_metadata_fault(name, fault).await.context(name));
    futures::future::try_join_all(runs).await.map(drop)
}

#[tokio::test]
async fn the_agent_starts_while_metadata_is_down() -> Result<()> {
    let scene = Scene::new("metadata-down-at-start").await?;
    scene.run(PodSpec::new("app")).await?;
    scene.imds.fail(Fault::Status(503));
    let mut agent = Process::spawn(scene.agent_command(&[])?)?.print_log_on_drop();
    agent.wait_for_log("503").await?;

    scene.imds.raise_spot();
    scene.imds.recover();

    scene.wait_until_gone("app").await
}

#[tokio::test]
async fn an_unreadable_maintenance_list_cancels_nothing() -> Result<()> {
    let scene = Scene::new("unreadable-list").await?;
    let _agent = scene.agent(&[]).await?;
    let tomorrow = Timestamp::now() + SignedDuration::from_hours(24);
    scene.imds.set_maintenance(&[Maintenance::new(
        "instance-event-1",
        "system-maintenance",
        tomorrow,
    )]);
    scene.wait_until_cordoned().await?;

    for fault in [Fault::Garbage, Fault::Status(500)] {
        scene.imds.fail_path(path::MAINTENANCE, fault);
        wait::holds(QUIET, "the node is cordoned", async || {
            Ok(scene.marks().await?.cordoned)
        })
        .await?;
    }
    Ok(())
}

async fn agent_behind_proxy(scene: &Scene, link: Link) -> Result<(Process, FaultProxy)> {
    let mut proxy = FaultProxy::start(scene.plane.address()).await?;
    proxy.set(link).await?;
    let mut command = scene.agent_command(&[])?;
    command.env(
        "KUBECONFIG",
        scene
            .plane
            .kubeconfig_via(&scene.account, proxy.address())?,
    );
    Ok((scene::start(command).await?, proxy))
}

async fn end_api_outage(scene: &Scene, proxy: &mut FaultProxy) -> Result<()> {
    let recovered = Timestamp::now();
    proxy.set(Link::Up).await?;
    let first = wait::until_some("the next request", async || {
        Ok(scene
            .requests()?
            .iter()
            .map(|request| request.at)
            .filter(|at| *at > recovered)
            .min())
    })
    .await?;
    let delay = first.duration_since(recovered).unsigned_abs();
    ensure!(delay < RECOVERY, "asked again only after {delay:?}");
    Ok(())
}

async fn survives_api_outage_at_the_notice(
    name: &str,
    from_start: Link,
    outage: Link,
) -> Result<()> {
    let scene = Scene::new(name).await?;
    scene.run(PodSpec::new("app")).await?;
    let (mut agent, mut proxy) = agent_behind_proxy(&scene, from_start).await?;
    let lines = agent.log().lines().count();

    proxy.set(outage).await?;
    scene.imds.raise_spot();
    endure(&mut agent, API_OUTAGE, lines).await?;

    end_api_outage(&scene, &mut proxy).await?;
    scene.wait_until_gone("app").await?;
    ensure!(scene.marks().await?.cordoned, "drained without a cordon");
    Ok(())
}

async fn survives_api_outage_mid_drain(name: &str, role: Role) -> Result<()> {
    let scene = Scene::with_role(name, role).await?;
    scene.run_guarded("guarded").await?;
    let (mut agent, mut proxy) = agent_behind_proxy(&scene, Link::Up).await?;
    scene.imds.raise_spot();
    scene.wait_until_refused("guarded").await?;
    let lines = agent.log().lines().count();

    proxy.set(Link::Down).await?;
    scene.release("guarded").await?;
    endure(&mut agent, API_OUTAGE, lines).await?;

    end_api_outage(&scene, &mut proxy).await?;
    scene.wait_until_gone("guarded").await
}

#[tokio::test]
async fn an_api_server_outage_at_the_notice_is_survived() -> Result<()> {
    let outages = [
        ("api-down", Link::Up, Link::Down),
        ("api-hangs", Link::Up, Link::Hang),
        ("api-down-from-start", Link::Down, Link::Down),
    ];
    let runs = outages.map(async |(name, from_start, outage)| {
        survives_api_outage_at_the_notice(name, from_start, outage)
            .await
            .context(name)
    });
    futures::future::try_join_all(runs).await.map(drop)
}

#[tokio::test]
async fn an_api_server_outage_mid_drain_is_survived() -> Result<()> {
    let roles = [
        ("api-lost", Role::incumbent()),
        ("api-lost-watched", Role::watching()),
    ];
    let runs = roles.map(async |(name, role)| {
        survives_api_outage_mid_drain(name, role)
            .await
            .context(name)
    });
    futures::future::try_join_all(runs).await.map(drop)
}

/// The agent is still trying to evict `db-0` when that name passes to a pod on another node.
async fn spares_a_namesake(scene: Scene) -> Result<()> {
    scene
        .namespace
        .stateful_set(PodSpec::new("db").in_pool(&scene.name), 1)
        .await?;
    let first = scene.namespace.wait_until_running("db", 1).await?.remove(0);
    scene.namespace.budget("db", 1).await?;
    scene.run_guarded("last").await?;
    let spare = scene.add_spare_node().await?;
    let mut agent = scene.agent(&[]).await?;
    scene.imds.raise_spot();
    scene.wait_until_refused("db-0").await?;

    // Frozen, so that it wakes with the old pod in mind and nothing in its way.
    agent.signal(rustix::process::Signal::STOP)?;
    scene
        .namespace
        .api::<Pod>()
        .delete("db-0", &DeleteParams::default())
        .await?;
    let namesake = scene.namespace.wait_until_running("db", 1).await?.remove(0);
    assert_eq!(namesake.name_any(), first.name_any());
    assert_ne!(namesake.uid(), first.uid());
    scene.release("db").await?;
    scene.release("last").await?;
    agent.signal(rustix::process::Signal::CONT)?;

    scene.wait_until_gone("last").await?;
    // A drain that waited for the namesake would hold up the exit.
    agent.terminate()?;
    assert!(agent.exit_status().await?.success());
    assert!(!agent.log().contains("unfinished"));
    let on_spare = scene
        .kubelet
        .timeline()
        .into_iter()
        .filter(|event| event.node == spare);
    assert_eq!(
        on_spare.map(|event| event.step).collect::<Vec<_>>(),
        [Step::Placed, Step::Ready]
    );
    Ok(())
}

#[tokio::test]
async fn a_stateful_pods_namesake_on_another_node_is_spared() -> Result<()> {
    spares_a_namesake(Scene::new("namesake").await?).await
}

#[tokio::test]
async fn a_stateful_pods_namesake_on_another_node_is_spared_by_watch() -> Result<()> {
    spares_a_namesake(Scene::with_role("namesake-watched", Role::watching()).await?).await
}

#[tokio::test]
async fn a_node_that_the_operator_had_cordoned_is_drained() -> Result<()> {
    let scene = Scene::new("already-cordoned").await?;
    scene.run(PodSpec::new("app")).await?;
    scene
        .patch_node(json!({"spec": {"unschedulable": true}}))
        .await?;
    let _agent = scene.agent(&[]).await?;

    scene.imds.raise_spot();

    scene.wait_until_gone("app").await?;
    assert!(scene.marks().await?.cordoned);
    Ok(())
}

#[tokio::test]
async fn a_missing_permission_is_named() -> Result<()> {
    let role = Role::default()
        .allow("", "nodes", &["get", "list", "patch"])
        .allow("", "pods", &["get", "list"]);
    let scene = Scene::with_role("no-eviction", role).await?;
    scene.run(PodSpec::new("app")).await?;
    let mut agent = scene.agent(&[]).await?;

    scene.imds.raise_spot();

    agent.wait_for_log("pods/eviction").await?;
    scene.pods_stay(&["app"]).await?;
    agent.ensure_running()
}
