//! The replacement is Ready before the old pod is asked to stop.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use nth_tests::aws::messages::spot;
use nth_tests::{fixtures, wait};
use serde_json::{Value, json};

use super::app::{App, HASH, RELEASED, STRATEGY, template};
use super::{REPLACE_FIRST, agent_scene, queue_scene};
use crate::scene::{QUIET, Scene};

async fn assert_deployments_untouched(scene: &Scene, apps: &[&App<'_>]) -> Result<()> {
    for app in apps {
        let deployment = scene.namespace.api::<Deployment>().get(&app.name).await?;
        assert_eq!(deployment.metadata.generation, Some(1), "{}", app.name);
    }
    let mut refused = scene.requests()?;
    refused.retain(|request| request.code == 403);
    assert!(refused.is_empty(), "{refused:#?}");
    Ok(())
}

#[tokio::test]
async fn the_agent_keeps_every_replica_ready() -> Result<()> {
    let scene = agent_scene("replace").await?;
    let opted_out = template(&scene, "opted-out").annotation(STRATEGY, "evict");
    let (one, three, opted_out) = tokio::try_join!(
        App::deployment(&scene, "one", 1),
        App::deployment(&scene, "three", 3),
        App::deployment_of(&scene, opted_out, 2),
    )?;
    let _agent = scene.agent(REPLACE_FIRST).await?;

    scene.imds.raise_spot();

    let released = one.wait_until_released().await?;
    let original = &one.originals[0];
    let mut labels = original.labels().clone();
    labels.remove(HASH);
    labels.insert(RELEASED.into(), "true".into());
    assert_eq!(released.labels(), &labels);
    assert_eq!(released.spec, original.spec);
    let record: Value = serde_json::from_str(&released.annotations()[RELEASED])?;
    assert_eq!(record["hash"], one.hash());
    assert_eq!(record["replicaSet"], original.owner_references()[0].name);
    assert_eq!(record["deployment"], "one");

    scene.add_spare_node().await?;
    one.assert_replaced_first().await?;
    three.assert_replaced_first().await?;
    opted_out.assert_evicted_at_once().await?;
    scene.wait_until_done().await?;
    assert_deployments_untouched(&scene, &[&one, &three]).await
}

#[tokio::test]
async fn the_queue_processor_keeps_every_replica_ready_across_nodes() -> Result<()> {
    let scene = queue_scene("q-replace").await?;
    let second = scene.add_node("second").await?;
    let (one, four) = tokio::try_join!(
        App::deployment(&scene, "one", 1),
        App::deployment(&scene, "four", 4),
    )?;
    let _processor = scene.processor(REPLACE_FIRST).await?;

    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    scene.aws.send(spot(&second.instance_id));
    four.wait_until_released().await?;
    scene.hook_stays(&action).await?;
    scene.add_spare_node().await?;

    one.assert_replaced_first().await?;
    four.assert_replaced_first().await?;
    scene.wait_until_completed(&action).await?;
    scene.wait_until_queue_is_empty().await?;
    assert_deployments_untouched(&scene, &[&one, &four]).await
}

#[tokio::test]
async fn budgets_count_the_replacement_and_still_have_the_last_word() -> Result<()> {
    let scene = agent_scene("replace-budget").await?;
    let (minimum, strict, share, blocked) = tokio::try_join!(
        App::deployment(&scene, "minimum", 1),
        App::deployment(&scene, "strict", 1),
        App::deployment(&scene, "share", 2),
        App::deployment(&scene, "blocked", 1),
    )?;
    let budgets = scene.namespace.api::<PodDisruptionBudget>();
    for (app, field, value) in [
        ("minimum", "minAvailable", json!(1)),
        ("strict", "maxUnavailable", json!(0)),
        ("share", "minAvailable", json!("100%")),
        ("blocked", "minAvailable", json!(2)),
    ] {
        let spec = json!({field: value, "selector": {"matchLabels": {"app": app}}});
        fixtures::create(&budgets, json!({"metadata": {"name": app}, "spec": spec})).await?;
    }
    scene.add_spare_node().await?;
    let _agent = scene.agent(REPLACE_FIRST).await?;

    scene.imds.raise_spot();

    for app in [minimum, strict, share] {
        app.assert_replaced_first().await?;
    }
    scene.namespace.wait_until_running("blocked", 2).await?;
    wait::holds(QUIET, "the budget holds", async || {
        Ok(blocked.stops().is_empty())
    })
    .await?;
    scene.namespace.set_budget("blocked", 1).await?;
    blocked.assert_replaced_first().await
}
