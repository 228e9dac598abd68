//! Groups whose targets are pods.

use anyhow::Result;
use nth_tests::fixtures::PodSpec;

use super::*;
use crate::scene::EXCLUDE_LABEL;

#[tokio::test]
async fn a_pod_leaves_once_its_replacement_is_healthy_and_the_hook_once_it_has_drained()
-> Result<()> {
    let scene = scene("lb-ip").await?;
    let web = App::deployment(&scene, "web", 1).await?;
    let (arn, old) = (behind_ip_targets(&scene, &web).await?, &web.originals[0]);
    scene.add_node("spare").await?;
    let mut processor = processor(&scene, &[REPLACE_FIRST, ("HEARTBEAT_INTERVAL", "30")]).await?;

    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    let new = replacements(&web, 1).await?.remove(0);
    processor.wait_for_log("target is not healthy yet").await?;
    scene.aws.set_target(&arn, address(&new), PORT, "initial");
    stops_stay_at(&web, 0).await?;
    scene.aws.set_target(&arn, address(&new), PORT, "healthy");
    wait::until(
        "the controller to have cause to deregister the old pod",
        async || {
            let status = scene
                .namespace
                .api::<Pod>()
                .get(&old.name_any())
                .await?
                .status;
            let mut conditions = status.into_iter().flat_map(|it| it.conditions).flatten();
            Ok(conditions.any(|it| it.type_ == "ContainersReady" && it.reason.is_some()))
        },
    )
    .await?;
    scene.aws.set_target(&arn, address(old), PORT, "draining");
    web.wait_until_moved().await?;

    let waiting = processor
        .wait_for_log("Waiting for load balancer targets")
        .await?;
    assert!(
        waiting.contains(&format!("{} in web", address(old))),
        "{waiting}"
    );
    let beats = scene.aws.action(&action).heartbeats.len();
    wait::until("a heartbeat", async || {
        Ok(scene.aws.action(&action).heartbeats.len() > beats)
    })
    .await?;
    assert!(scene.aws.action(&action).completed.is_none());
    scene.aws.set_target(&arn, address(old), PORT, "unused");
    scene.wait_until_completed(&action).await?;
    assert!(!scene.marks().await?.labels.contains_key(EXCLUDE_LABEL));
    Ok(())
}

#[tokio::test]
async fn each_replica_of_a_stateful_set_waits_for_the_target_of_the_one_before() -> Result<()> {
    let scene = scene("lb-paced").await?;
    let db = App::stateful_set(&scene, "db", 3).await?;
    scene.namespace.budget_of_unavailable("db", 1).await?;
    let arn = behind_ip_targets(&scene, &db).await?;
    scene.add_node("spare").await?;
    let _processor = processor(&scene, &[REPLACE_FIRST]).await?;

    scene.aws.scale_in(&scene.instance_id);
    for moved in 1..3 {
        let new = replacements(&db, moved).await?.remove(moved - 1);
        stops_stay_at(&db, moved).await?;
        scene.aws.set_target(&arn, address(&new), PORT, "healthy");
    }
    db.wait_until_moved().await
}

#[tokio::test]
async fn a_group_with_no_healthy_target_holds_no_pod() -> Result<()> {
    let scene = scene("lb-unhealthy").await?;
    let web = App::deployment(&scene, "web", 1).await?;
    let arn = behind_ip_targets(&scene, &web).await?;
    scene
        .aws
        .set_target(&arn, address(&web.originals[0]), PORT, "unhealthy");
    scene.add_node("spare").await?;
    let _processor = processor(&scene, &[REPLACE_FIRST]).await?;
    scene.aws.scale_in(&scene.instance_id);
    web.wait_until_moved().await
}

#[tokio::test]
async fn a_successor_waits_for_the_targets_of_pods_that_have_gone() -> Result<()> {
    let scene = scene("lb-restart").await?;
    let web = App::deployment(&scene, "web", 1).await?;
    let (arn, old) = (behind_ip_targets(&scene, &web).await?, &web.originals[0]);
    scene.aws.set_target(&arn, address(old), PORT, "draining");
    let mut running = processor(&scene, &[]).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    running
        .wait_for_log("Waiting for load balancer targets")
        .await?;

    running.kill()?;
    running = processor(&scene, &[]).await?;
    running.wait_for_log("Draining node").await?;
    scene.hook_stays(&action).await?;
    scene.aws.set_target(&arn, address(old), PORT, "unused");
    scene.wait_until_completed(&action).await.map(drop)
}

#[tokio::test]
async fn a_target_whose_pod_stays_is_named_and_not_waited_for() -> Result<()> {
    let scene = scene("lb-stays").await?;
    scene
        .namespace
        .daemon_set(template(&scene, "ingress"))
        .await?;
    behind_ip_targets(&scene, &App::running(&scene, "ingress", 1).await?).await?;
    let mut processor = processor(&scene, &[]).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_completed(&action).await?;
    let line = processor
        .wait_for_log("uses it until the instance stops")
        .await?;
    assert!(line.contains("lb-stays/ingress-"), "{line}");
    Ok(())
}

#[tokio::test]
async fn a_pod_that_lands_during_the_wait_has_its_target_waited_for_too() -> Result<()> {
    let scene = scene("lb-late").await?;
    let web = App::deployment(&scene, "web", 1).await?;
    let (arn, old) = (behind_ip_targets(&scene, &web).await?, &web.originals[0]);
    scene.aws.set_target(&arn, address(old), PORT, "draining");
    let mut processor = processor(&scene, &[]).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    processor.wait_for_log("Waiting for load balancer").await?;

    scene.run(PodSpec::new("late").label("app", "web")).await?;
    let late = scene.namespace.api::<Pod>().get("late").await?;
    scene.aws.set_target(&arn, address(&late), PORT, "draining");
    scene.aws.set_target(&arn, address(old), PORT, "unused");
    scene.wait_until_gone("late").await?;
    scene.hook_stays(&action).await?;
    scene.aws.set_target(&arn, address(&late), PORT, "unused");
    scene.wait_until_completed(&action).await.map(drop)
}

#[tokio::test]
async fn an_address_that_is_never_deregistered_is_given_up_aloud() -> Result<()> {
    let scene = scene("lb-reused").await?;
    let web = App::deployment(&scene, "web", 1).await?;
    behind_ip_targets(&scene, &web).await?;
    let mut processor = processor(&scene, &[]).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    let line = processor.wait_for_log("may still be in use").await?;
    assert!(line.contains(address(&web.originals[0])), "{line}");
    scene.wait_until_completed(&action).await.map(drop)
}
