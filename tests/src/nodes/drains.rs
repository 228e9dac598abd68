//! The tests of the eviction guard: plain `kubectl drain`, under HTTP load.

use std::fs;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use rustix::process::{Pid, Signal, kill_process};

use super::apps::{Apps, Spec};
use super::cases::ensure_none_failed;
use super::chart::{self, Release};
use super::cluster::Cluster;
use super::reclaim::{Outcome, Reclaim};
use super::timeline::Step;
use crate::kubectl::Drain;
use crate::{guard, wait};

const REPLICAS: usize = 2;

pub async fn without_and_with_guard(cluster: &mut Cluster, release: &Release) -> Result<()> {
    // On a fast machine, a quick replacement can serve before the kubelet has stopped the old pod.
    let specs = Spec::plain().into_iter().map(|spec| spec.starts_in(5));
    let apps = Apps::deploy(cluster, specs.collect()).await?;
    release.wait_until_ready(REPLICAS).await?;
    println!("Without the guard");
    let outcomes = drain(cluster, &apps, async || Ok(())).await?;
    ensure!(
        ensure_none_failed(&outcomes).is_err(),
        "no request failed, so this scene shows nothing"
    );

    // The guard's own pods are on the node that is drained now.
    cluster.reopen(&cluster.doomed.name).await?;
    std::mem::swap(&mut cluster.doomed, &mut cluster.spare);
    guard::protect(&cluster.client, &apps.namespace).await?;
    release.upgrade(cluster, &chart::guard_values()).await?;
    let answers = guard::answers(&cluster.client, apps.namespace.name()).await?;
    ensure!(answers, "the upgrade has cut the guard off");
    println!("With the guard");
    let outcomes = drain(cluster, &apps, async || Ok(())).await?;
    ensure_none_failed(&outcomes)?;
    for outcome in outcomes {
        let is_in_order =
            outcome.replacements(Step::Ready).min() < outcome.old(Step::Evicted).min();
        ensure!(
            is_in_order,
            "a pod of {} was evicted before any replacement was Ready",
            outcome.app
        );
    }
    Ok(())
}

pub async fn guard_killed(cluster: &mut Cluster, release: &Release) -> Result<()> {
    let apps = Apps::deploy(cluster, Spec::plain()).await?;
    release.wait_until_ready(REPLICAS).await?;
    guard::protect(&cluster.client, &apps.namespace).await?;
    let released = ListParams::default().labels("aws-node-termination-handler/released");
    let kill = async || {
        wait::until("a pod to be released", async || {
            Ok(!apps
                .namespace
                .api::<Pod>()
                .list(&released)
                .await?
                .items
                .is_empty())
        })
        .await?;
        kill_guards()
    };
    // While the guard is down evictions pass, so requests may fail.
    for outcome in drain(cluster, &apps, kill).await? {
        println!("  {}", outcome.summary());
    }
    Ok(())
}

/// Fails unless kubectl succeeds, and each application ends with just its replicas.
async fn drain(
    cluster: &mut Cluster,
    apps: &Apps,
    meanwhile: impl AsyncFnOnce() -> Result<()>,
) -> Result<Vec<Outcome>> {
    let reclaim = Reclaim::begin(apps).await?;
    let drain = Drain::start(cluster.plane.admin_kubeconfig(), &cluster.doomed.name).await?;
    meanwhile().await?;
    drain.finish().await?;
    reclaim.finish(cluster).await
}

/// The sandbox has a PID namespace of its own, so it shows no other guard.
fn kill_guards() -> Result<()> {
    let mut killed = 0;
    for entry in fs::read_dir("/proc")?.flatten() {
        let command = fs::read(entry.path().join("cmdline")).unwrap_or_default();
        let pid = entry.file_name().to_str().and_then(|it| it.parse().ok());
        if let Some(pid) = pid
            .and_then(Pid::from_raw)
            .filter(|_| command.starts_with(b"/nth-eviction-guard"))
        {
            kill_process(pid, Signal::KILL)?;
            killed += 1;
        }
    }
    ensure!(killed == REPLICAS, "killed {killed} replicas of the guard");
    Ok(())
}
