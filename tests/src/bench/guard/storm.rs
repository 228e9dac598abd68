//! A hundred nodes are drained at once, and every pod on them is the only one of its Deployment.

use crate::{
    bench::{target::Target, usage},
    cluster::{ControlPlane, Options},
    downtime::Downtime,
    fixtures::{Namespace, PodSpec, create, patch},
    guard::{self, Installation},
    kubelet::{Kubelet, NodeSpec, PodEvent, Step, Timing},
    wait,
};
use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::{Api, Client};
use serde_json::json;
use std::time::{Duration, Instant};
use tokio::{sync::Semaphore, time::sleep};

const NODES: usize = 100;
const NAMESPACES: usize = 50;
const PODS: usize = 1000;
/// As kubectl does.
const RETRY: Duration = Duration::from_secs(5);
/// The API server limits no administrator. With all at once, it gets too little of two cores to
/// call a webhook within the timeout.
const IN_FLIGHT: usize = 32;
const LIMIT: Duration = Duration::from_secs(600);
/// One small machine runs the whole control plane, which needs longer than the default hold.
const HOLD_TIMEOUT: &str = "10m";

pub async fn run() -> Result<Vec<Target>> {
    let plane = ControlPlane::start(Options {
        controllers: true,
        ..Options::default()
    })
    .await?;
    let client = plane.client()?;
    let kubelet = Kubelet::start(client.clone(), Timing::default());
    let replica = Installation::new(&plane)
        .await?
        .start(&[("HOLD_TIMEOUT", HOLD_TIMEOUT)])
        .await?;
    eprintln!("guard-storm: making {PODS} Deployments");
    let pods = deploy(&client, &kubelet).await?;
    for number in 0..NODES {
        kubelet
            .register(&NodeSpec::new(&format!("new-{number}"), "bench"))
            .await?;
        let cordon = json!({"spec": {"unschedulable": true}});
        patch(
            &Api::<Node>::all(client.clone()),
            &format!("old-{number}"),
            cordon,
        )
        .await?;
    }

    // No replacement starts until every pod is held.
    kubelet.hold_starts();
    let began = Instant::now();
    let count = async {
        let mut most = 0.0;
        wait::within(
            LIMIT,
            "every pod to be held, or one to be evicted",
            async || {
                most = replica.metric("nth_guard_held_pods").await?;
                let has_lost_one = (kubelet.timeline().iter())
                    .any(|it| matches!(it.step, Step::AskedToStop { .. }));
                Ok((most as usize == PODS || has_lost_one).then_some(()))
            },
        )
        .await?;
        eprintln!(
            "guard-storm: {most} pods held after {:.1?}",
            began.elapsed()
        );
        kubelet.resume_starts();
        Ok(most)
    };
    let turns = Semaphore::new(IN_FLIGHT);
    let drains = try_join_all(pods.iter().map(|pod| evict_at_last(&client, pod, &turns)));
    let (held, _) = tokio::try_join!(count, drains)?;
    let pid = replica.process.pid();
    eprintln!(
        "guard-storm: drained after {:.1?}, with {:.1?} of the guard's CPU",
        began.elapsed(),
        usage::total_cpu(pid)?
    );
    // Together these show where an eviction that got through was let through.
    let served = client
        .request_text(http::Request::get("/metrics").body(Vec::new())?)
        .await?;
    for line in (replica.get("/metrics").await? + &served).lines() {
        if line.starts_with("nth_guard_reviews")
            || line.starts_with("apiserver_admission_webhook_fail_open")
        {
            eprintln!("guard-storm: {line}");
        }
    }
    let timeline = kubelet.timeline();
    let down = pods
        .iter()
        .filter(|pod| Downtime::fewest_serving(&pod.app, 1, &timeline) == 0);
    Ok(vec![
        Target::at_least("Guard storm: pods held at once", held, PODS as f64),
        Target::at_most(
            "Guard storm: applications that went down",
            down.count() as f64,
            0.0,
        ),
        Target::at_most("Guard storm: peak MiB", usage::peak_mib(pid)?, 64.0),
    ])
}

fn namespace_of(app: &str) -> &str {
    app.split_once("-app")
        .map_or(app, |(namespace, _)| namespace)
}

/// Returns the pods, once they are Ready.
async fn deploy(client: &Client, kubelet: &Kubelet) -> Result<Vec<PodEvent>> {
    for number in 0..NODES {
        kubelet
            .register(&NodeSpec::new(&format!("old-{number}"), "bench"))
            .await?;
    }
    for team in 0..NAMESPACES {
        let namespace = Namespace::create(client.clone(), &format!("team-{team}")).await?;
        guard::protect(client, &namespace).await?;
        for number in 0..PODS / NAMESPACES {
            let app = format!("team-{team}-app-{number}");
            namespace.deployment(PodSpec::new(&app), 1).await?;
            let spec = json!({"selector": {"app": app}, "ports": [{"port": 80}]});
            create::<Service>(
                &namespace.api(),
                json!({"metadata": {"name": app}, "spec": spec}),
            )
            .await?;
        }
    }
    wait::within(LIMIT, "every pod to be Ready", async || {
        let mut ready = kubelet.timeline();
        ready.retain(|event| event.step == Step::Ready);
        Ok((ready.len() == PODS).then_some(ready))
    })
    .await
}

async fn evict_at_last(client: &Client, pod: &PodEvent, turns: &Semaphore) -> Result<()> {
    loop {
        let turn = turns.acquire().await?;
        let answer = guard::evict(client, namespace_of(&pod.app), &pod.name, json!({})).await?;
        drop(turn);
        if matches!(answer.code, 201 | 404) {
            return Ok(());
        }
        sleep(RETRY).await;
    }
}
