//! Launch hooks, and warm pools.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use nth_tests::aws::messages::{dated, lifecycle};
use nth_tests::aws::{Instance, LifecycleAction};
use nth_tests::fixtures;
use serde_json::json;

use super::scene::{QueueScene, Setup};

async fn hooks_wait_for_ready_nodes(scene: QueueScene) -> Result<()> {
    let _processor = scene.processor(&[]).await?;
    let mut not_ready = scene.add_instance("not-ready");
    not_ready.ready = false;
    let labelled = scene.add_instance("labelled");
    let unknown = scene.node_spec("unknown-to-ec2");
    let actions = [&not_ready, &labelled, &unknown].map(|node| {
        let action = LifecycleAction::launch(&node.instance_id);
        scene.aws.announce(action)
    });

    scene.kubelet.register(&not_ready).await?;
    // No provider ID, and no Ready condition at all.
    let bare = json!({"metadata": {
        "name": labelled.name,
        "labels": {"alpha.eksctl.io/instance-id": labelled.instance_id},
    }});
    fixtures::create(&Api::<Node>::all(scene.client.clone()), bare).await?;
    scene.wait_until_received(actions[2].1, 1).await?;
    scene.message_stays(actions[2].1).await?;
    assert!(scene.aws.completions().is_empty());

    let instance = Instance::new(&unknown.instance_id, &unknown.hostname);
    scene.aws.add_instance(instance);
    scene.kubelet.register(&unknown).await?;
    scene.kubelet.set_ready(&not_ready.name, true).await?;
    scene.kubelet.set_ready(&labelled.name, true).await?;
    for (action, _) in &actions {
        scene.wait_until_completed(action).await?;
    }
    scene.wait_until_queue_is_empty().await?;
    for node in [not_ready, labelled, unknown] {
        assert!(!scene.marks_of(&node.name).await?.cordoned);
    }
    Ok(())
}

#[tokio::test]
async fn a_launch_hook_waits_for_its_watched_node_to_be_ready() -> Result<()> {
    hooks_wait_for_ready_nodes(QueueScene::with("q-launch", Setup::full()).await?).await
}

#[tokio::test]
async fn a_launch_hook_needs_no_watch_permission() -> Result<()> {
    hooks_wait_for_ready_nodes(QueueScene::new("q-launch-polled").await?).await
}

#[tokio::test]
async fn actions_that_will_never_have_a_node_end() -> Result<()> {
    let scene = QueueScene::new("q-warm").await?;
    let _processor = scene.processor(&[]).await?;
    let (warming, _) = scene.aws.announce(LifecycleAction {
        destination: "WarmPool",
        ..LifecycleAction::launch(&scene.add_instance("warming").instance_id)
    });
    let (discarded, _) = scene.aws.announce(LifecycleAction {
        origin: "WarmPool",
        ..LifecycleAction::terminate(&scene.add_instance("discarded").instance_id)
    });
    let vanished = LifecycleAction::launch(&scene.node_spec("vanished").instance_id);
    scene.aws.open(&vanished);
    let long_ago = Timestamp::now() - SignedDuration::from_mins(6);
    scene.aws.send(dated(lifecycle(&vanished), long_ago));

    scene.wait_until_completed(&warming).await?;
    scene.wait_until_completed(&discarded).await?;
    scene.wait_until_queue_is_empty().await?;
    assert!(scene.aws.action(&vanished).completed.is_none());
    Ok(())
}
