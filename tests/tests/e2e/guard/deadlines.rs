//! The guard gives way to a deadline, and shares a node with the agent.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Resource};
use nth_tests::{fixtures, wait};
use serde_json::json;

use super::Guarded;
use crate::scene::{QUIET, STATE};
use crate::strategies::app::{App, GRACE};

const FORCED_END: &str = "karpenter.sh/nodeclaim-termination-timestamp";

/// So near that a pod must stop now.
fn soon() -> Timestamp {
    Timestamp::now() + GRACE + Duration::from_secs(4)
}

#[tokio::test]
async fn karpenters_deadline_ends_one_hold_and_prevents_another() -> Result<()> {
    let scene = Guarded::new("forced-end").await?;
    let (early, late) = (
        App::deployment(&scene, "early", 1).await?,
        App::deployment(&scene, "late", 1).await?,
    );
    scene.cordon().await?;
    scene.hold(&early).await?;
    early.wait_until_released().await?;

    scene
        .patch_node(json!({"metadata": {"annotations": {FORCED_END: format!("{:.0}", soon())}}}))
        .await?;

    early.wait_until_stopped().await?;
    assert_eq!(scene.evict(&late.originals[0]).await?.code, 201);
    assert!(
        scene
            .event(&late.originals[0], "EvictionNotHeld")
            .await?
            .contains("deadline")
    );
    Ok(())
}

#[tokio::test]
async fn the_deadline_is_read_from_the_node_claim_where_karpenter_writes_it() -> Result<()> {
    let scene = Guarded::new("node-claim").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let definition = json!({"metadata": {"name": "nodeclaims.karpenter.sh"}, "spec": {
        "group": "karpenter.sh",
        "scope": "Cluster",
        "names": {"kind": "NodeClaim", "plural": "nodeclaims"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }});
    fixtures::create::<CustomResourceDefinition>(&Api::all(scene.client.clone()), definition)
        .await?;
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("karpenter.sh", "v1", "NodeClaim"));
    let claims = Api::<DynamicObject>::all_with(scene.client.clone(), &resource);
    let claim = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": "default-a1"}});
    let claim = wait::until_some("a NodeClaim", async || {
        Ok(fixtures::create(&claims, claim.clone()).await.ok())
    })
    .await?;
    let owner = claim.owner_ref(&resource);
    scene
        .patch_node(
            json!({"metadata": {"ownerReferences": [owner]}, "spec": {"unschedulable": true}}),
        )
        .await?;
    scene.hold(&app).await?;
    app.wait_until_released().await?;

    let annotation = json!({"metadata": {"annotations": {FORCED_END: format!("{:.0}", soon())}}});
    fixtures::patch(&claims, "default-a1", annotation).await?;

    app.wait_until_stopped().await
}

#[tokio::test]
async fn an_agent_that_does_not_drain_supplies_the_spot_deadline() -> Result<()> {
    for action in ["cordon", "taint"] {
        let scene = Guarded::new(&format!("spot-{action}")).await?;
        let app = App::deployment(&scene, "web", 1).await?;
        let _agent = scene
            .agent(&[("EVENT_ACTIONS", &format!("spot={action}"))])
            .await?;
        scene.cordon().await?;
        scene.hold(&app).await?;
        app.wait_until_released().await?;

        scene.imds.set_spot("terminate", soon());

        // With no deadline, the guard would never evict a pod that has no replacement.
        app.wait_until_stopped().await?;
        assert!(scene.marks().await?.annotations.contains_key(STATE));
        assert!(
            app.writes_to(&app.originals[0])?.is_empty(),
            "the agent touched the pod"
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_agent_that_starts_leaves_a_held_pod_released() -> Result<()> {
    let scene = Guarded::new("sweep").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    scene.cordon().await?;
    scene.hold(&app).await?;
    app.wait_until_released().await?;

    let _agent = scene.agent(&[]).await?;

    wait::holds(QUIET, "the agent leaves the pod alone", async || {
        Ok(app.writes_to(&app.originals[0])?.is_empty())
    })
    .await
}

#[tokio::test]
async fn a_reclaim_in_the_middle_of_a_hold_keeps_the_application_up() -> Result<()> {
    let scene = Guarded::new("both").await?;
    let app = App::deployment(&scene, "web", 2).await?;
    scene.serve(&app).await?;
    scene.namespace.budget("web", 2).await?;
    let _agent = scene.agent(&[("DRAIN_STRATEGY", "replace-first")]).await?;
    scene.cordon().await?;
    assert!(scene.evict(&app.originals[0]).await?.is_held());
    app.wait_until_released().await?;

    scene.imds.raise_spot();
    scene.add_spare_node().await?;

    app.wait_until_moved().await?;
    app.assert_replacements_kept();
    assert_eq!(app.fewest_ready(), 2);
    scene.wait_until_done().await.map(drop)
}
