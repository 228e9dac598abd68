//! Holds that end without a replacement.

use anyhow::Result;
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use kube::ResourceExt;
use kube::api::ListParams;
use nth_tests::{fixtures, wait};
use serde_json::{Value, json};

use super::{Guarded, HELD, wait_until_given_back};
use crate::scene::QUIET;
use crate::strategies::app::{App, RELEASED, template};

#[tokio::test]
async fn with_no_room_the_eviction_passes_when_the_hold_runs_out() -> Result<()> {
    let scene = Guarded::new("no-room").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    let pod = &app.originals[0];
    scene.cordon().await?;
    scene.hold(&app).await?;

    scene.event(pod, "HoldExpired").await?;

    assert_eq!(
        app.stops(),
        [],
        "only its caller may take the application down"
    );
    assert_eq!(scene.evict(pod).await?.code, 201);
    scene.add_spare_node().await?;
    app.wait_until_moved().await
}

#[tokio::test]
async fn a_caller_that_never_returns_leaves_the_pods_as_they_were_and_is_not_held_again()
-> Result<()> {
    let scene = Guarded::new("abandoned").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    scene.serve(&app).await?;
    scene.cordon().await?;
    scene.hold(&app).await?;
    app.wait_until_released().await?;

    scene.event(&app.originals[0], "GivenBack").await?;

    wait_until_given_back(&app).await?;
    assert_eq!(scene.evict(&app.originals[0]).await?.code, 201);
    Ok(())
}

#[tokio::test]
async fn an_uncordon_calls_the_move_off_and_the_next_drain_is_guarded_again() -> Result<()> {
    let scene = Guarded::new("uncordon").await?;
    let app = App::deployment(&scene, "web", 2).await?;
    scene.kubelet.hold_starts();
    scene.cordon().await?;
    scene.hold(&app).await?;
    app.wait_until_released().await?;

    scene
        .patch_node(json!({"spec": {"unschedulable": null}}))
        .await?;

    wait_until_given_back(&app).await?;
    for pod in &app.originals {
        wait::until("the mark to go", async || Ok(!scene.is_marked(pod).await?)).await?;
    }
    scene.cordon().await?;
    scene.hold(&app).await
}

#[tokio::test]
async fn on_karpenters_node_a_pod_is_no_demand_until_its_hold_ends() -> Result<()> {
    const KEY: &str = "karpenter.sh/do-not-disrupt";
    let scene = Guarded::new("demand").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    let own = App::deployment_of(&scene, template(&scene, "own").annotation(KEY, "1s"), 1).await?;
    // The garbage collector cannot look this version up, and so leaves the Node alone.
    let owner =
        json!({"apiVersion": "karpenter.sh/v0", "kind": "NodeClaim", "name": "a", "uid": "1"});
    scene.kubelet.hold_starts();
    scene
        .patch_node(
            json!({"metadata": {"ownerReferences": [owner]}, "spec": {"unschedulable": true}}),
        )
        .await?;
    scene.hold(&app).await?;
    scene.hold(&own).await?;

    let pod = app.wait_until_released().await?;
    let mark: Value = serde_json::from_str(&pod.annotations()[HELD])?;
    let until: Timestamp = mark["until"].as_str().unwrap().parse()?;
    let started = pod
        .status
        .as_ref()
        .and_then(|it| it.start_time.clone())
        .or(pod.creation_timestamp())
        .unwrap();
    assert_eq!(
        pod.annotations()[KEY],
        format!("{}s", until.as_second() - started.0.as_second())
    );

    scene
        .patch_node(json!({"spec": {"unschedulable": null}}))
        .await?;
    for app in [&app, &own] {
        wait::until("the mark to go", async || {
            Ok(!scene.is_marked(&app.originals[0]).await?)
        })
        .await?;
        app.wait_until_given_back().await?;
    }
    Ok(())
}

#[tokio::test]
async fn under_a_full_quota_the_pods_go_one_at_a_time() -> Result<()> {
    let scene = Guarded::new("quota").await?;
    let app = App::deployment(&scene, "web", 2).await?;
    let quotas = scene.namespace.api::<ResourceQuota>();
    fixtures::create(
        &quotas,
        json!({"metadata": {"name": "pods"}, "spec": {"hard": {"pods": "2"}}}),
    )
    .await?;
    wait::until("the quota to count", async || {
        Ok(quotas
            .get("pods")
            .await?
            .status
            .is_some_and(|it| it.used.is_some()))
    })
    .await?;
    scene.add_spare_node().await?;
    scene.cordon().await?;

    scene.hold(&app).await?;

    for pod in &app.originals {
        scene
            .evict_until(pod, "the eviction", |it| it.code != 429)
            .await?;
    }
    app.wait_until_moved().await?;
    assert_eq!(app.fewest_ready(), 1);
    Ok(())
}

#[tokio::test]
async fn an_uncordon_that_overtakes_the_releases_strands_no_pod() -> Result<()> {
    let scene = Guarded::new("overtaken").await?;
    let app = App::deployment(&scene, "web", 10).await?;
    scene.kubelet.hold_starts();
    let released = ListParams::default().labels(RELEASED);
    let pods = scene.namespace.api::<Pod>();

    scene.cordon().await?;
    let uncordon = async {
        while pods.list(&released).await?.items.is_empty() {}
        scene
            .patch_node(json!({"spec": {"unschedulable": null}}))
            .await
    };
    tokio::try_join!(
        try_join_all(app.originals.iter().map(|pod| scene.evict(pod))),
        uncordon
    )?;
    wait::until("every pod to go back", async || {
        let released = pods.list(&released).await?.items;
        assert!(
            released
                .iter()
                .all(|pod| pod.annotations().contains_key(HELD)),
            "{released:#?}"
        );
        Ok(released.is_empty())
    })
    .await?;
    wait_until_given_back(&app).await
}

#[tokio::test]
async fn the_only_serving_pod_is_not_given_to_a_replica_set_that_would_delete_it() -> Result<()> {
    let scene = Guarded::new("rollouts").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    let roll_out = async |version| {
        app.patch(
            json!({"spec": {"template": {"metadata": {"annotations": {"version": version}}}}}),
        )
        .await
    };
    let (sets, first) = (
        scene.namespace.api::<ReplicaSet>(),
        format!("web-{}", app.hash()),
    );
    // A rollout scales down a ReplicaSet whose status has yet to count its pod.
    wait::until("the pod's ReplicaSet to look healthy", async || {
        let status = sets.get(&first).await?.status;
        Ok(status.is_some_and(|it| it.available_replicas == Some(1)))
    })
    .await?;
    scene.kubelet.hold_starts();
    scene.cordon().await?;
    roll_out("2").await?;
    scene.hold(&app).await?;
    app.wait_until_released().await?;
    wait::until("the pod's ReplicaSet to look unhealthy", async || {
        let status = sets.get(&first).await?.status;
        Ok(status.is_some_and(|it| it.available_replicas.is_none())
            && sets.list(&ListParams::default()).await?.items.len() == 2)
    })
    .await?;
    roll_out("3").await?;
    wait::until(
        "the rollout to give up on the pod's ReplicaSet",
        async || {
            let spec = sets.get(&first).await?.spec;
            Ok(spec.and_then(|it| it.replicas) == Some(0))
        },
    )
    .await?;

    scene
        .patch_node(json!({"spec": {"unschedulable": null}}))
        .await?;

    wait::holds(QUIET * 2, "the pod serves on", async || {
        Ok(app.stops().is_empty())
    })
    .await?;
    scene.kubelet.resume_starts();
    app.wait_until_moved().await?;
    assert_eq!(app.fewest_ready(), 1);
    Ok(())
}
