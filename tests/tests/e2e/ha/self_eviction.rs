//! A lone processor whose own node is reclaimed with many others.

use std::time::Duration;

use anyhow::Result;
use kube::ResourceExt;
use nth_tests::aws::messages;
use nth_tests::fixtures::PodSpec;
use nth_tests::product::STARTED;

use super::{LONG_VISIBILITY, replica, scene, start_until};
use crate::scene::lingering;

const NODES: usize = 6;

async fn hands_over_in_mid_storm(name: &str, elect: &str) -> Result<()> {
    let scene = scene(name).await?;
    let template = PodSpec::new("nth")
        .in_pool(name)
        .stops_in(Duration::from_secs(600));
    scene.namespace.deployment(template, 1).await?;
    let own = scene.namespace.wait_until_running("nth", 1).await?[0].name_any();
    scene.run(lingering("neighbour")).await?;
    let spare = scene.add_spare_node().await?;
    let mut others = Vec::new();
    for index in 0..NODES {
        let node = scene.add_node(&index.to_string()).await?;
        let pod = PodSpec::new(&node.name).label("app", "web").on(&node.name);
        scene.namespace.pod(pod).await?;
        others.push(node);
    }
    scene.namespace.wait_until_running("web", NODES).await?;
    scene.namespace.budget("web", NODES.try_into()?).await?;

    let env = [("LEADER_ELECT", elect), LONG_VISIBILITY];
    let mut doomed = start_until(replica(&scene, &own, &env)?, STARTED).await?;
    let mut actions = vec![scene.aws.scale_in(&scene.instance_id).0];
    scene.aws.send(messages::spot(&scene.instance_id));
    for node in &others {
        scene.aws.send(messages::spot(&node.instance_id));
        actions.push(scene.aws.scale_in(&node.instance_id).0);
    }
    scene.wait_until_evicted("neighbour").await?;
    scene.pods_stay(&[&own]).await?;
    scene.let_stop("neighbour").await?;
    scene.wait_until_evicted(&own).await?;

    // What a kubelet does: it stops the old process, and starts the new one.
    doomed.terminate()?;
    assert!(doomed.exit_status().await?.success());
    assert!(scene.aws.completions().is_empty());
    scene.let_stop(&own).await?;
    let next = scene
        .namespace
        .wait_until_running("nth", 1)
        .await?
        .remove(0);
    assert_eq!(
        next.spec.as_ref().and_then(|spec| spec.node_name.as_ref()),
        Some(&spare)
    );
    scene.release("web").await?;
    let _successor = start_until(replica(&scene, &next.name_any(), &env)?, STARTED).await?;

    for action in &actions {
        scene.wait_until_completed(action).await?;
    }
    for node in &others {
        assert!(scene.namespace.pods_on(&node.name).await?.is_empty());
    }
    scene.wait_until_queue_is_empty().await
}

#[tokio::test]
async fn without_a_lease() -> Result<()> {
    hands_over_in_mid_storm("ha-lone", "false").await
}

#[tokio::test]
async fn with_a_lease() -> Result<()> {
    hands_over_in_mid_storm("ha-lone-lease", "true").await
}
