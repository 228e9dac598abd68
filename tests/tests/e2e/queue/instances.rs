//! Which instances are ours, which have a Node, and what happens when one comes back.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, Patch, PatchParams};
use nth_tests::aws::messages::*;
use nth_tests::aws::{LifecycleAction, MANAGED_TAG};
use serde_json::json;

use super::scene::{QueueScene, Setup};
use super::worker::{Worker, left_alone, workers};
use crate::scene::{ALL_MARKS, QUIET};

/// A killed processor's open poll may swallow a message, which is then hidden for this long.
const SOON_BACK: (&str, &str) = ("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "3");

fn minutes_ago(minutes: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_mins(minutes)
}

#[tokio::test]
async fn only_instances_with_the_managed_tag_are_handled() -> Result<()> {
    let scene = QueueScene::new("q-tag").await?;
    let [ours, untagged, theirs] = workers(&scene, ["ours", "untagged", "theirs"]).await?;
    let [keyed, unchecked] = workers(&scene, ["keyed", "unchecked"]).await?;
    for (worker, cluster) in [(&ours, "blue"), (&theirs, "green"), (&keyed, "red")] {
        worker.change_instance(|instance| {
            instance.tags.remove(MANAGED_TAG);
            instance.tags.insert("cluster".into(), cluster.into());
        });
    }
    for worker in [&untagged, &unchecked] {
        worker.change_instance(|instance| drop(instance.tags.remove(MANAGED_TAG)));
    }

    // Each processor gets the events of some foreign instances, and of one that it must drain.
    let rounds: [(_, &[&Worker], _); 4] = [
        (
            ("CHECK_TAG_BEFORE_DRAINING", "true"),
            &[&untagged, &theirs],
            None,
        ),
        (("MANAGED_TAG", "cluster=blue"), &[&theirs], Some(&ours)),
        (("MANAGED_ASG_TAG", "cluster"), &[&untagged], Some(&keyed)),
        (
            ("CHECK_ASG_TAG_BEFORE_DRAINING", "false"),
            &[],
            Some(&unchecked),
        ),
    ];
    for (setting, foreign, own) in rounds {
        let _processor = scene.processor(&[setting, SOON_BACK]).await?;
        for worker in foreign.iter().chain(&own) {
            scene.aws.scale_in(&worker.id);
        }
        scene.wait_until_queue_is_empty().await?;
        if let Some(worker) = own {
            worker.wait_until_drained().await?;
        }
    }
    left_alone(&[&untagged, &theirs]).await?;
    let completions = scene.aws.completions();
    let released: Vec<_> = completions.iter().map(|done| &done.instance_id).collect();
    assert_eq!(released, [&ours.id, &keyed.id, &unchecked.id]);
    Ok(())
}

#[tokio::test]
async fn look_ups_are_batched_and_cached_and_an_unknown_id_fails_no_other() -> Result<()> {
    let scene = QueueScene::new("q-lookup").await?;
    let [known] = workers(&scene, ["known"]).await?;
    let strangers = 29;
    for number in 0..strangers {
        scene.aws.send(rebalance(&format!("i-{number:017x}")));
    }
    scene.aws.send(rebalance(&known.id));
    let _processor = scene.processor(&[]).await?;
    known.wait_until_drained().await?;
    scene.wait_until_queue_is_empty().await?;
    let look_ups = scene.aws.calls("ec2:DescribeInstances");
    assert!(look_ups.len() < strangers / 2, "{look_ups:#?}");

    let again = scene.aws.send(rebalance(&known.id));
    scene.wait_until_deleted(again).await?;
    // Until the nodes are listed it may share a call with a stranger, and then be asked for again.
    let later = scene
        .aws
        .calls("ec2:DescribeInstances")
        .split_off(look_ups.len());
    assert!(later.iter().all(|call| !call.body.contains(&known.id)));
    Ok(())
}

#[tokio::test]
async fn an_absent_node_follows_its_setting() -> Result<()> {
    let scene = QueueScene::new("q-absent").await?;
    let (late, never) = (scene.add_instance("late"), scene.add_instance("never"));
    let mut processor = scene.processor(&[SOON_BACK]).await?;
    let (late_action, _) = scene.aws.scale_in(&late.instance_id);
    let (action, message) = scene.aws.scale_in(&never.instance_id);
    scene.wait_until_received(message, 1).await?;
    tokio::try_join!(scene.message_stays(message), scene.hook_stays(&late_action))?;

    scene.kubelet.register(&late).await?;
    scene.wait_until_completed(&late_action).await?;
    assert!(scene.marks_of(&late.name).await?.cordoned);
    assert!(scene.aws.action(&action).completed.is_none());
    processor.terminate()?;
    processor.exit_status().await?;

    let env = [("DELETE_SQS_MSG_IF_NODE_NOT_FOUND", "true"), SOON_BACK];
    let _processor = scene.processor(&env).await?;
    let completed = scene.wait_until_completed(&action).await?;
    assert!(completed <= scene.wait_until_deleted(message).await?);
    Ok(())
}

#[tokio::test]
async fn stale_messages_are_deleted() -> Result<()> {
    let scene = QueueScene::new("q-stale").await?;
    let [restarted, left_behind] = workers(&scene, ["restarted", "left-behind"]).await?;
    restarted.change_instance(|instance| instance.launch_time = minutes_ago(1));
    let gone = scene.add_instance("gone").instance_id;
    for id in [&gone, &left_behind.id] {
        let aws = &scene.aws;
        aws.update_instance(id, |instance| instance.state = "terminated".into());
    }
    let _processor = scene.processor(&[]).await?;

    for message in [
        dated(state_change(&restarted.id, "stopping"), minutes_ago(10)),
        dated(spot_action(&restarted.id, "stop"), minutes_ago(12)),
        dated(spot(&gone), minutes_ago(30)),
        state_change(&gone, "terminated"),
        state_change(&left_behind.id, "terminated"),
    ] {
        scene.aws.send(message);
    }
    left_behind.wait_until_drained().await?;
    scene.wait_until_queue_is_empty().await?;
    left_alone(&[&restarted]).await
}

async fn marks_go_when_nodes_come_back(scene: QueueScene) -> Result<()> {
    let all = workers(&scene, ["rebooted", "stopped", "warmed", "hibernated"]).await?;
    let [rebooted, stopped, warmed, hibernated] = &all;
    let _processor = scene.processor(ALL_MARKS).await?;

    let aws = &scene.aws;
    aws.send(health("reboot", &[&rebooted.id], "open", Timestamp::now()));
    aws.send(state_change(&stopped.id, "stopping"));
    aws.send(spot_action(&hibernated.id, "hibernate"));
    let (action, _) = aws.announce(LifecycleAction {
        destination: "WarmPool",
        ..LifecycleAction::terminate(&warmed.id)
    });
    scene.wait_until_completed(&action).await?;
    scene.wait_until_queue_is_empty().await?;
    scene.kubelet.set_ready(&hibernated.name, false).await?;
    // No marks may go in this time.
    tokio::time::sleep(QUIET).await;
    for worker in &all {
        worker.wait_until_drained().await?;
    }

    for worker in [rebooted, stopped, warmed] {
        scene.kubelet.reboot(&worker.name).await?;
    }
    // Waking keeps the boot id.
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": Timestamp::now()});
    let woken = Patch::Merge(json!({"status": {"conditions": [ready]}}));
    Api::<Node>::all(scene.client.clone())
        .patch_status(&hibernated.name, &PatchParams::default(), &woken)
        .await?;
    for worker in &all {
        worker.wait_until_unmarked().await?;
    }
    Ok(())
}

#[tokio::test]
async fn marks_go_when_a_watched_node_comes_back() -> Result<()> {
    marks_go_when_nodes_come_back(QueueScene::with("q-back", Setup::full()).await?).await
}

#[tokio::test]
async fn marks_go_without_the_watch_permission_too() -> Result<()> {
    marks_go_when_nodes_come_back(QueueScene::new("q-back-polled").await?).await
}
