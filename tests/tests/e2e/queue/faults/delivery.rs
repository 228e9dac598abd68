//! Messages that come twice, out of order, or for a name that another instance now has.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::DeleteParams;
use nth_tests::aws::{Instance, messages};
use nth_tests::kubelet::NodeSpec;

use super::{DELETE_IF_NOT_FOUND, POD, busy_scene, finish_drain, nothing_is_settled};
use crate::queue::scene::{QueueScene, Setup};
use crate::scene::ALL_MARKS;

#[tokio::test]
async fn copies_of_one_action_cause_one_drain_and_are_all_deleted() -> Result<()> {
    let scene = busy_scene("delivery-copies", Setup::full()).await?;
    let _processor = scene.processor(&[]).await?;
    let (action, first) = scene.aws.scale_in(&scene.instance_id);
    let event = messages::lifecycle(&action);
    scene.aws.send(&event);
    scene.aws.send(&event);
    scene.aws.send(messages::sns(&event));
    scene.wait_until_evicted(POD).await?;
    scene.aws.send(messages::lifecycle_direct(&action));
    scene.aws.redeliver(first);
    finish_drain(&scene, &action).await?;

    let requests = scene.requests()?;
    let evictions = (requests.iter()).filter(|request| request.resource == "pods/eviction");
    assert_eq!(evictions.count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_deleted_message_that_comes_back_is_deleted_again() -> Result<()> {
    let scene = QueueScene::new("delivery-returns").await?;
    let _processor = scene.processor(ALL_MARKS).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_completed(&action).await?;
    scene.wait_until_deleted(message).await?;
    let drained = scene.wait_until_done().await?;

    scene.aws.redeliver(message);
    scene.wait_until_deleted(message).await?;
    let after = scene.marks().await?;
    assert!(after.cordoned);
    assert_eq!(
        (after.taints, after.labels),
        (drained.taints, drained.labels)
    );
    Ok(())
}

#[tokio::test]
async fn the_events_of_a_spot_instance_in_reverse() -> Result<()> {
    let scene = busy_scene("delivery-reverse", Setup::default()).await?;
    let id = &scene.instance_id;
    let ago = |seconds| Timestamp::now() - SignedDuration::from_secs(seconds);
    let _processor = scene.processor(&[]).await?;
    let (action, _) = scene.aws.scale_in(id);
    scene.wait_until_evicted(POD).await?;
    scene.aws.send(messages::dated(messages::spot(id), ago(5)));
    scene
        .aws
        .send(messages::dated(messages::rebalance(id), ago(60)));
    let running = messages::state_change(id, "running");
    scene.aws.send(messages::dated(running, ago(600)));
    finish_drain(&scene, &action).await
}

#[tokio::test]
async fn a_stop_notice_that_arrives_after_the_next_start_drains_nothing() -> Result<()> {
    let scene = busy_scene("delivery-late-stop", Setup::default()).await?;
    let untouched = scene.marks().await?;
    let id = &scene.instance_id;
    let ago = |minutes| Timestamp::now() - SignedDuration::from_mins(minutes);
    (scene.aws).update_instance(id, |instance| instance.launch_time = ago(1));
    let _processor = scene.processor(&[]).await?;
    for notice in [
        messages::state_change(id, "stopped"),
        messages::state_change(id, "stopping"),
        messages::spot_action(id, "stop"),
    ] {
        scene.aws.send(messages::dated(notice, ago(4)));
    }
    scene.wait_until_queue_is_empty().await?;
    scene.marks_stay(&untouched).await
}

#[tokio::test]
async fn a_health_event_that_arrives_after_its_closing_drains_nothing() -> Result<()> {
    let scene = busy_scene("delivery-late-health", Setup::default()).await?;
    let untouched = scene.marks().await?;
    let now = Timestamp::now();
    let health = |status| messages::health("reboot", &[&scene.instance_id], status, now);
    let _processor = scene.processor(&[]).await?;
    let closed = scene.aws.send(health("closed"));
    scene.wait_until_deleted(closed).await?;

    let earlier = now - SignedDuration::from_mins(1);
    let open = scene.aws.send(messages::dated(health("open"), earlier));
    scene.wait_until_received(open, 1).await?;
    scene.marks_stay(&untouched).await?;
    scene.wait_until_deleted(open).await.map(drop)
}

#[tokio::test]
async fn a_node_that_took_over_a_dns_name_is_left_alone() -> Result<()> {
    let scene = busy_scene("delivery-dns", Setup::default()).await?;
    let untouched = scene.marks().await?;
    let mut former = Instance::new(&scene.node_spec("former").instance_id, &scene.name);
    former.state = "shutting-down".into();
    scene.aws.add_instance(former.clone());
    let _processor = scene.processor(&[DELETE_IF_NOT_FOUND]).await?;
    scene.aws.send(messages::spot(&former.id));
    scene
        .aws
        .send(messages::state_change(&former.id, "shutting-down"));
    let (action, _) = scene.aws.scale_in(&former.id);

    scene.wait_until_completed(&action).await?;
    scene.wait_until_queue_is_empty().await?;
    tokio::try_join!(scene.marks_stay(&untouched), scene.pods_stay(&[POD])).map(drop)
}

#[tokio::test]
async fn a_node_that_takes_over_the_name_during_a_drain_is_left_alone() -> Result<()> {
    let scene = QueueScene::new("delivery-dns-drain").await?;
    scene.run_guarded(POD).await?;
    let _processor = scene.processor(&[DELETE_IF_NOT_FOUND]).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_refused(POD).await?;
    nothing_is_settled(&scene, &action, message).await?;

    Api::<Node>::all(scene.client.clone())
        .delete(&scene.name, &DeleteParams::default())
        .await?;
    let successor = NodeSpec::new(&scene.name, &scene.name);
    (scene.aws).add_instance(Instance::new(&successor.instance_id, &scene.name));
    scene.kubelet.register(&successor).await?;

    // The guarded pod now counts as the successor's, so a drain that went on would never end.
    scene.wait_until_completed(&action).await?;
    scene.wait_until_deleted(message).await?;
    scene.release(POD).await?;
    scene.pods_stay(&[POD]).await?;
    let marks = scene.marks().await?;
    assert!(!marks.cordoned && marks.annotations.is_empty(), "{marks:?}");
    Ok(())
}
