//! Groups whose targets are instances.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nth_tests::aws::{Group, messages};
use nth_tests::kubelet::Step;

use super::*;
use crate::scene::EXCLUDE_LABEL;

const EXCLUDE: (&str, &str) = ("EXCLUDE_FROM_LOAD_BALANCERS", "true");

fn local() -> Value {
    json!({"type": "NodePort", "externalTrafficPolicy": "Local"})
}

async fn is_excluded(scene: &QueueScene) -> Result<bool> {
    Ok(scene.marks().await?.labels.contains_key(EXCLUDE_LABEL))
}

/// A group of the scene's Auto Scaling group, in which its instance has this state.
fn attached(scene: &QueueScene, port: u16, state: &'static str) -> String {
    let arn = scene.aws.add_target_group("ingress");
    scene.aws.add_group(Group {
        target_groups: vec![arn.clone()],
        ..Group::default()
    });
    scene.aws.set_target(&arn, &scene.instance_id, port, state);
    arn
}

#[tokio::test]
async fn the_only_local_target_is_excluded_after_another_is_healthy_and_before_its_pod_leaves()
-> Result<()> {
    let scene = scene("lb-local").await?;
    let (aws, web) = (&scene.aws, App::deployment(&scene, "web", 1).await?);
    add_service(&scene, "web", local()).await?;
    let (arn, spare) = (aws.add_target_group("web"), scene.add_node("spare").await?);
    bindings::bind(&scene.client, &scene.name, "web", &arn, "instance").await?;
    aws.set_target(&arn, &scene.instance_id, PORT, "healthy");
    aws.set_target(&arn, &spare.instance_id, PORT, "unhealthy");
    let mut running = processor(&scene, &[REPLACE_FIRST, EXCLUDE]).await?;

    let (action, _) = aws.scale_in(&scene.instance_id);
    replacements(&web, 1).await?;
    stops_stay_at(&web, 0).await?;
    assert!(!is_excluded(&scene).await?);
    aws.set_target(&arn, &spare.instance_id, PORT, "healthy");
    wait::until("the label", async || is_excluded(&scene).await).await?;
    stops_stay_at(&web, 0).await?;
    let deregistered = Instant::now();
    aws.set_target(&arn, &scene.instance_id, PORT, "draining");
    web.wait_until_moved().await?;
    let served = web.events(Step::Unready)[0].at - deregistered;
    assert!(
        served >= Duration::from_secs(3),
        "it left its Service after {served:?}"
    );

    running
        .wait_for_log("Waiting for load balancer targets")
        .await?;
    running.kill()?;
    scene
        .patch_node(json!({"metadata": {"labels": {EXCLUDE_LABEL: null}}}))
        .await?;
    running = processor(&scene, &[REPLACE_FIRST, EXCLUDE]).await?;
    running
        .wait_for_log("Waiting for load balancer targets")
        .await?;
    scene.hook_stays(&action).await?;
    assert!(is_excluded(&scene).await?);
    aws.set_target(&arn, &scene.instance_id, PORT, "unused");
    scene.wait_until_completed(&action).await.map(drop)
}

#[tokio::test]
async fn a_local_pod_that_cannot_leave_keeps_the_label_off_whoever_runs_its_load_balancer()
-> Result<()> {
    let scene = scene("lb-unknown").await?;
    scene.run_guarded("web").await?;
    add_service(&scene, "web", local()).await?;
    let _processor = processor(&scene, &[EXCLUDE]).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_refused("web").await?;
    wait::holds(QUIET, "no label", async || Ok(!is_excluded(&scene).await?)).await?;
    scene.release("web").await?;
    scene.wait_until_completed(&action).await?;
    assert!(is_excluded(&scene).await?);
    Ok(())
}

#[tokio::test]
async fn a_group_of_the_auto_scaling_group_is_tied_to_a_service_by_its_node_port() -> Result<()> {
    let scene = scene("lb-node-port").await?;
    let web = App::deployment(&scene, "web", 1).await?;
    let service = json!(add_service(&scene, "web", local()).await?);
    let port = serde_json::from_value(service["spec"]["ports"][0]["nodePort"].clone())?;
    let (arn, spare) = (
        attached(&scene, port, "healthy"),
        scene.add_node("spare").await?,
    );
    let _processor = processor(&scene, &[REPLACE_FIRST]).await?;

    let message = scene.aws.send(messages::rebalance(&scene.instance_id));
    replacements(&web, 1).await?;
    stops_stay_at(&web, 0).await?;
    scene
        .aws
        .set_target(&arn, &spare.instance_id, port, "healthy");
    // Only a scale-in deregisters the instance, so that is not waited for.
    web.wait_until_moved().await?;
    scene.wait_until_deleted(message).await.map(drop)
}

#[tokio::test]
async fn a_hook_waits_for_each_port_in_the_groups_that_were_found_ahead_of_time() -> Result<()> {
    const GROUPS: &str = "autoscaling:DescribeAutoScalingGroups";
    let scene = scene("lb-attached").await?;
    let (aws, arn) = (&scene.aws, attached(&scene, 80, "draining"));
    aws.set_target(&arn, &scene.instance_id, 443, "unhealthy.draining");
    let _processor = processor(&scene, &[]).await?;
    wait::until("the groups to be read", async || {
        Ok(!aws.calls(GROUPS).is_empty())
    })
    .await?;
    tokio::time::sleep(QUIET).await;
    assert!(aws.calls("elasticloadbalancing").is_empty());

    let (action, _) = aws.scale_in(&scene.instance_id);
    scene.wait_until_cordoned().await?;
    aws.set_target(&arn, &scene.instance_id, 80, "unused");
    scene.hook_stays(&action).await?;
    aws.set_target(&arn, &scene.instance_id, 443, "unused");
    scene.wait_until_completed(&action).await?;
    assert_eq!(aws.calls(GROUPS).len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_target_that_drains_too_long_is_waited_for_until_the_deadline_or_the_timeout()
-> Result<()> {
    for (name, timeout, notice) in [("lb-deadline", "6m", 15), ("lb-timeout", "3s", 120)] {
        let scene = scene(name).await?;
        attached(&scene, PORT, "draining");
        let mut processor = processor(&scene, &[("LOAD_BALANCER_TIMEOUT", timeout)]).await?;
        let sent = Timestamp::now() - SignedDuration::from_secs(120 - notice);
        let message = scene
            .aws
            .send(messages::dated(messages::spot(&scene.instance_id), sent));
        let line = processor.wait_for_log("may still be in use").await?;
        assert!(
            line.contains(&format!("{} in ingress", scene.instance_id)),
            "{line}"
        );
        scene.wait_until_deleted(message).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_only_node_that_forwards_to_a_service_stays_in_until_another_is_healthy() -> Result<()>
{
    let scene = scene("lb-forwards").await?;
    add_service(&scene, "web", json!({"type": "NodePort"})).await?;
    scene.run_guarded("web").await?;
    let (aws, arn) = (&scene.aws, scene.aws.add_target_group("web"));
    bindings::bind(&scene.client, &scene.name, "web", &arn, "instance").await?;
    aws.set_target(&arn, &scene.instance_id, PORT, "healthy");
    let mut processor = processor(&scene, &[]).await?;
    let stays_in = async || Ok(!is_excluded(&scene).await?);

    aws.scale_in(&scene.instance_id);
    scene.wait_until_refused("web").await?;
    wait::holds(QUIET, "no label during the evictions", stays_in).await?;
    scene.release("web").await?;
    processor.wait_for_log("Waiting for load balancer").await?;
    wait::holds(QUIET, "no label after them", stays_in).await?;
    let new = scene.add_node("new").await?;
    aws.set_target(&arn, &new.instance_id, PORT, "healthy");
    wait::until("the label", async || is_excluded(&scene).await).await
}

#[tokio::test]
async fn a_local_pod_that_stays_does_not_keep_the_label_from_a_load_balancer_that_is_not_seen()
-> Result<()> {
    let scene = scene("lb-classic").await?;
    scene
        .namespace
        .daemon_set(template(&scene, "ingress"))
        .await?;
    App::running(&scene, "ingress", 1).await?;
    add_service(&scene, "ingress", local()).await?;
    scene.run_guarded("web").await?;
    let _processor = processor(&scene, &[EXCLUDE]).await?;
    scene.aws.scale_in(&scene.instance_id);
    wait::until("the label", async || is_excluded(&scene).await).await
}

#[tokio::test]
async fn a_cancellation_during_the_wait_takes_the_label_off() -> Result<()> {
    let scene = scene("lb-cancelled").await?;
    attached(&scene, PORT, "draining");
    let (before, mut processor) = (scene.marks().await?, processor(&scene, &[EXCLUDE]).await?);
    let window = Timestamp::now() + SignedDuration::from_hours(1);
    let health = |status| messages::health("reboot", &[&scene.instance_id], status, window);
    scene.aws.send(health("upcoming"));
    processor.wait_for_log("Waiting for load balancer").await?;
    wait::until("the label", async || is_excluded(&scene).await).await?;
    scene.aws.send(health("closed"));
    scene
        .wait_for_marks("the marks to go", |now| *now == before)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_spot_notice_cuts_a_scale_ins_wait_short() -> Result<()> {
    let scene = scene("lb-joined").await?;
    attached(&scene, PORT, "draining");
    let mut processor = processor(&scene, &[]).await?;
    let (action, _) = scene.aws.scale_in(&scene.instance_id);
    processor.wait_for_log("Waiting for load balancer").await?;
    let sent = Timestamp::now() - SignedDuration::from_secs(110);
    scene
        .aws
        .send(messages::dated(messages::spot(&scene.instance_id), sent));
    processor.wait_for_log("may still be in use").await?;
    scene.wait_until_completed(&action).await.map(drop)
}

#[tokio::test]
async fn a_drill_sees_the_groups_of_the_auto_scaling_group() -> Result<()> {
    let scene = scene("lb-drill").await?;
    attached(&scene, PORT, "draining");
    let mut command = scene.processor_command(&[("WAIT_FOR_LOAD_BALANCERS", "true")])?;
    command.args(["drill", &scene.name, "--yes", "--deadline", "15s"]);
    let mut drill = Process::spawn(command)?.print_log_on_drop();
    assert!(drill.exit_status().await?.success());
    assert!(
        drill
            .log()
            .contains(&format!("{} in ingress", scene.instance_id))
    );
    Ok(())
}
