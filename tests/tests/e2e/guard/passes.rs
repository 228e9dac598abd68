//! Evictions that pass at once.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use nth_tests::fixtures::{self, PodSpec};
use nth_tests::guard::OPT_IN;
use nth_tests::wait;
use serde_json::json;

use super::{Guarded, HELD};
use crate::scene::QUIET;
use crate::strategies::app::{App, STRATEGY, template};

#[tokio::test]
async fn what_replace_first_would_not_release_passes_and_its_event_says_why() -> Result<()> {
    let scene = Guarded::new("passes").await?;
    let pod = |name| template(&scene, name);
    let disk = json!([{"name": "data", "awsElasticBlockStore": {"volumeID": "vol-1"}}]);
    let mut apps = Vec::new();
    for (template, reason) in [
        (pod("recreate"), Some("Recreate")),
        (
            pod("paced").annotation(STRATEGY, "paced"),
            Some("another strategy"),
        ),
        (
            pod("tolerant").spec("tolerations", json!([{"operator": "Exists"}])),
            Some("same node"),
        ),
        (pod("pinned").on(&scene.name), Some("same node")),
        (pod("disk").spec("volumes", disk), Some("one node only")),
        (pod("by-label").label(OPT_IN, "false"), None),
        (pod("by-annotation").annotation(OPT_IN, " False "), None),
        (
            pod("ours").label("k8s-app", "aws-node-termination-handler"),
            None,
        ),
    ] {
        scene.namespace.deployment(template.clone(), 1).await?;
        apps.push((template.workload(None)["metadata"]["name"].clone(), reason));
    }
    let mut pods = Vec::new();
    for (name, reason) in apps {
        let app = App::running(&scene, name.as_str().unwrap(), 1).await?;
        if name == "recreate" {
            app.patch(json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}))
                .await?;
        }
        pods.push((app.originals[0].clone(), reason));
    }
    pods.push((
        App::stateful_set(&scene, "db", 1)
            .await?
            .originals
            .remove(0),
        None,
    ));
    scene.run(PodSpec::new("bare")).await?;
    pods.push((scene.namespace.api::<Pod>().get("bare").await?, None));
    scene.cordon().await?;

    for (pod, reason) in &pods {
        let answer = scene.evict(pod).await?;
        assert_eq!(answer.code, 201, "{}: {answer:?}", pod.name_any());
        if let Some(reason) = reason {
            let message = scene.event(pod, "EvictionNotHeld").await?;
            assert!(message.contains(reason), "{}: {message}", pod.name_any());
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_dry_run_or_a_request_for_another_pod_starts_no_move() -> Result<()> {
    let scene = Guarded::new("dry-run").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    let pod = &app.originals[0];

    for (options, code) in [
        (json!({"dryRun": ["All"]}), 201),
        (json!({"preconditions": {"uid": "another"}}), 409),
        (json!({"preconditions": {"resourceVersion": "1"}}), 409),
    ] {
        assert_eq!(
            scene.evict_with(pod, options.clone()).await?.code,
            code,
            "{options}"
        );
    }

    wait::holds(QUIET, "the pod is not held", async || {
        Ok(!scene.is_marked(pod).await?)
    })
    .await?;
    assert_eq!(
        scene
            .evict_with(pod, json!({"gracePeriodSeconds": 0}))
            .await?
            .code,
        201
    );
    Ok(())
}

#[tokio::test]
async fn our_own_drain_is_not_held() -> Result<()> {
    let scene = Guarded::new("own").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    scene.add_spare_node().await?;
    let _agent = scene.agent(&[]).await?;

    scene.imds.raise_spot();

    app.assert_evicted_at_once().await?;
    assert!(scene.requests()?.iter().all(|request| request.code != 429));
    Ok(())
}

#[tokio::test]
async fn a_mark_that_someone_else_wrote_holds_no_pod_for_long() -> Result<()> {
    let scene = Guarded::new("forged").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    let pod = &app.originals[0];
    scene.cordon().await?;
    let mark = json!({"version": 1, "uid": pod.uid(), "since": "2026-01-01T00:00:00Z", "until": "2999-01-01T00:00:00Z"});
    let change = json!({"metadata": {"annotations": {HELD: mark.to_string()}}});
    fixtures::patch(&scene.namespace.api::<Pod>(), &pod.name_any(), change).await?;

    assert_eq!(scene.evict(pod).await?.code, 201);
    Ok(())
}

#[tokio::test]
async fn a_namespace_that_chooses_another_strategy_is_not_held() -> Result<()> {
    let scene = Guarded::new("passes-namespace").await?;
    scene.annotate_namespace("drain-strategy", "paced").await?;
    let inherits = App::deployment(&scene, "inherits", 1).await?;
    let own = template(&scene, "own").annotation(STRATEGY, "replace-first");
    let own = App::deployment_of(&scene, own, 1).await?;
    scene.cordon().await?;
    let pod = &inherits.originals[0];
    assert_eq!(scene.evict(pod).await?.code, 201);
    assert!(
        scene
            .event(pod, "EvictionNotHeld")
            .await?
            .contains("its namespace")
    );
    scene.hold(&own).await
}
