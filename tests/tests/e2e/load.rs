//! Being fast must not hurt the cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use kube::Api;
use nth_tests::aws::messages;
use nth_tests::cluster::Request;
use nth_tests::fixtures::{PodSpec, create};
use nth_tests::kubelet::NodeSpec;
use nth_tests::wait;
use serde_json::json;

use crate::queue::scene::{QueueScene, Setup};

const APP: &str = "web";

/// Adds nodes that run `each` pods of [`APP`].
async fn fleet(scene: &QueueScene, count: usize, each: usize) -> Result<Vec<NodeSpec>> {
    let mut nodes = Vec::new();
    for index in 0..count {
        let node = scene.add_node(&index.to_string()).await?;
        try_join_all((0..each).map(|pod| {
            let pod = PodSpec::new(&format!("{APP}-{index}-{pod}"));
            scene.namespace.pod(pod.label("app", APP).on(&node.name))
        }))
        .await?;
        nodes.push(node);
    }
    scene
        .namespace
        .wait_until_running(APP, count * each)
        .await?;
    Ok(nodes)
}

fn reclaim(scene: &QueueScene, nodes: &[NodeSpec]) {
    for node in nodes {
        scene.aws.send(messages::spot(&node.instance_id));
    }
}

async fn wait_until_drained(scene: &QueueScene, nodes: &[NodeSpec]) -> Result<()> {
    scene.wait_until_queue_is_empty().await?;
    for node in nodes {
        assert!(scene.namespace.pods_on(&node.name).await?.is_empty());
    }
    Ok(())
}

/// The processor's requests in the order of their arrival, without its watches.
fn calls(scene: &QueueScene) -> Result<Vec<Request>> {
    let mut requests = scene.requests()?;
    requests.retain(|request| request.verb != "watch");
    requests.sort_by_key(|request| request.at);
    Ok(requests)
}

async fn blocked_pods_ask_rarely(name: &str, setup: Setup) -> Result<()> {
    const PODS: usize = 40;
    let scene = QueueScene::with(name, setup).await?;
    let nodes = fleet(&scene, 4, PODS / 4).await?;
    scene.namespace.budget(APP, PODS.try_into()?).await?;
    let _processor = scene.processor(&[]).await?;
    let evictions = || -> Result<usize> {
        let calls = calls(&scene)?;
        Ok(calls
            .iter()
            .filter(|call| call.resource == "pods/eviction")
            .count())
    };
    reclaim(&scene, &nodes);
    let start = Instant::now();
    wait::until("a first eviction", async || Ok(evictions()? > 0)).await?;
    wait::holds(
        Duration::from_secs(6),
        "one request a pod, then two a second at most",
        async || Ok(evictions()? <= PODS + 2 * (usize::try_from(start.elapsed().as_secs())? + 1)),
    )
    .await?;
    println!(
        "{name}: {} evictions in {:?}",
        evictions()?,
        start.elapsed()
    );
    scene.release(APP).await?;
    wait_until_drained(&scene, &nodes).await
}

#[tokio::test]
async fn blocked_pods_ask_rarely_with_a_watch_on_budgets() -> Result<()> {
    blocked_pods_ask_rarely("load-budget-watch", Setup::full()).await
}

#[tokio::test]
async fn blocked_pods_ask_rarely_without_one() -> Result<()> {
    blocked_pods_ask_rarely("load-budget", Setup::default()).await
}

#[tokio::test]
async fn the_rate_and_the_burst_are_honoured() -> Result<()> {
    const QPS: f64 = 8.0;
    const BURST: f64 = 4.0;
    /// Requests that left apart may arrive together.
    const SLACK_SECONDS: f64 = 1.0;
    let scene = QueueScene::with("load-rate", Setup::full()).await?;
    let nodes = fleet(&scene, 4, 10).await?;
    let (qps, burst) = (QPS.to_string(), BURST.to_string());
    let _processor = scene
        .processor(&[("KUBE_API_QPS", &qps), ("KUBE_API_BURST", &burst)])
        .await?;
    reclaim(&scene, &nodes);
    wait_until_drained(&scene, &nodes).await?;

    let calls = calls(&scene)?;
    assert!(calls.len() >= 44, "{calls:#?}");
    for (index, first) in calls.iter().enumerate() {
        for (count, last) in (1..).zip(&calls[index..]) {
            let seconds = last.at.duration_since(first.at).as_secs_f64();
            let allowed = BURST + QPS * (seconds + SLACK_SECONDS);
            assert!(
                f64::from(count) <= allowed,
                "{count} requests in {seconds} s"
            );
        }
    }
    Ok(())
}

/// Gives the processor the smallest share of the API server, and has the excess refused.
async fn confine(scene: &QueueScene) -> Result<()> {
    let metadata = json!({"name": scene.name});
    let level = json!({"metadata": metadata, "spec": {"type": "Limited", "limited": {
        "nominalConcurrencyShares": 1,
        "borrowingLimitPercent": 0,
        "limitResponse": {"type": "Reject"},
    }}});
    create::<PriorityLevelConfiguration>(&Api::all(scene.client.clone()), level).await?;
    let schema = json!({"metadata": metadata, "spec": {
        "priorityLevelConfiguration": metadata,
        "matchingPrecedence": 10,
        "rules": [{
            "subjects": [{"kind": "User", "user": {"name": scene.account.user}}],
            "resourceRules": [{
                "verbs": ["*"], "apiGroups": ["*"], "resources": ["*"],
                "namespaces": ["*"], "clusterScope": true,
            }],
        }],
    }});
    let schemas = Api::<FlowSchema>::all(scene.client.clone());
    create(&schemas, schema).await?;
    wait::until("the flow schema to be in force", async || {
        let status = schemas.get(&scene.name).await?.status;
        Ok(status.is_some_and(|status| status.conditions.is_some()))
    })
    .await
}

#[tokio::test]
async fn it_backs_off_and_finishes_when_the_api_server_sheds_load() -> Result<()> {
    const PODS: usize = 60;
    let scene = QueueScene::with("load-shed", Setup::full()).await?;
    confine(&scene).await?;
    let nodes = fleet(&scene, 3, PODS / 3).await?;
    let _processor = scene.processor(&[]).await?;
    reclaim(&scene, &nodes);
    let start = Instant::now();
    wait_until_drained(&scene, &nodes).await?;

    // No budget exists, so every 429 is the server's own.
    let calls = calls(&scene)?;
    let is_shed = |call: &Request| call.code == 429;
    let first = calls.iter().position(is_shed).context("nothing was shed")?;
    let shed = calls.iter().filter(|call| is_shed(call)).count();
    println!(
        "{shed} of {} shed, drained in {:?}",
        calls.len(),
        start.elapsed()
    );
    assert!(shed < 2 * PODS, "{shed} requests were shed");
    let paused = calls[first..]
        .windows(2)
        .any(|pair| pair[1].at.duration_since(pair[0].at).as_millis() >= 500);
    assert!(paused, "{calls:#?}");
    Ok(())
}
