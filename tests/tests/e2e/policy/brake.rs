//! `MAX_UNSCHEDULABLE_PODS`.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, ListParams};
use nth_tests::aws::messages::{rebalance, spot};
use nth_tests::cluster::Role;
use nth_tests::fixtures::PodSpec;
use nth_tests::wait;

use super::rig::{DRAIN_ON_REBALANCE, queue_scene};
use crate::scene::Scene;

/// Adds a pod that fits nowhere. Returns a limit that this pod alone exceeds.
async fn strand_a_pod(scene: &Scene) -> Result<String> {
    let stranded = PodSpec::new("stranded").in_pool("no-such-pool");
    scene.namespace.pod(stranded).await?;

    // Earlier tests may have left such pods in the cluster.
    let pods = Api::<Pod>::all(scene.client.clone());
    let unplaced = ListParams::default().fields("spec.nodeName=");
    wait::until_some("the scheduler to give up", async || {
        let pods = pods.list(&unplaced).await?.items;
        let others = pods.len().saturating_sub(1);
        let settled = pods.into_iter().all(is_unschedulable);
        Ok(settled.then(|| others.to_string()))
    })
    .await
}

fn is_unschedulable(pod: Pod) -> bool {
    let conditions = pod.status.and_then(|status| status.conditions);
    let mut conditions = conditions.into_iter().flatten();
    conditions.any(|condition| condition.reason.as_deref() == Some("Unschedulable"))
}

async fn remove_the_stranded_pod(scene: &Scene) -> Result<()> {
    let pods = scene.namespace.api::<Pod>();
    pods.delete("stranded", &DeleteParams::default()).await?;
    Ok(())
}

#[tokio::test]
async fn the_brake_holds_a_rebalance_but_no_spot_interruption() -> Result<()> {
    let scene = queue_scene("brake", Role::watching()).await?;
    let reclaimed = scene.add_node("reclaimed").await?;
    scene.run(PodSpec::new("app")).await?;
    scene.run_on(&reclaimed, PodSpec::new("urgent")).await?;
    let limit = strand_a_pod(&scene).await?;

    // A backlog must not slip through before the first count.
    let held = scene.aws.send(rebalance(&scene.instance_id));
    let urgent = scene.aws.send(spot(&reclaimed.instance_id));
    let env = [("MAX_UNSCHEDULABLE_PODS", limit.as_str())];
    let _processor = scene.processor(&env).await?;
    scene.wait_until_deleted(urgent).await?;
    assert!(scene.namespace.pods_on(&reclaimed.name).await?.is_empty());
    scene.pods_stay(&["app"]).await?;
    assert!(!scene.marks().await?.cordoned);
    assert!(scene.aws.message(held).deleted.is_none());

    remove_the_stranded_pod(&scene).await?;
    scene.wait_until_gone("app").await?;
    scene.wait_until_deleted(held).await.map(drop)
}

#[tokio::test]
async fn the_agent_brakes_without_the_permission_to_watch() -> Result<()> {
    // The count spans the cluster, so this agent needs one to itself.
    let scene = queue_scene("brake-agent", Role::incumbent()).await?;
    scene.run(PodSpec::new("app")).await?;
    let limit = strand_a_pod(&scene).await?;

    scene.imds.set_rebalance(jiff::Timestamp::now());
    let env = [("MAX_UNSCHEDULABLE_PODS", &*limit), DRAIN_ON_REBALANCE];
    let _agent = scene.agent(&env).await?;
    scene.pods_stay(&["app"]).await?;
    assert!(!scene.marks().await?.cordoned);

    remove_the_stranded_pod(&scene).await?;
    scene.wait_until_gone("app").await
}
