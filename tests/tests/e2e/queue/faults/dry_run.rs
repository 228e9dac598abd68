//! A dry run neither completes, deletes nor holds a message.

use anyhow::Result;
use nth_tests::aws::{LifecycleAction, messages};

use super::{DELETE_IF_NOT_FOUND, POD, SHORT_VISIBILITY, busy_scene};
use crate::queue::scene::Setup;

async fn changes_nothing(name: &str, setup: Setup) -> Result<()> {
    let scene = busy_scene(name, setup).await?;
    let (ready, absent) = (scene.add_node("new").await?, scene.add_instance("absent"));
    let aws = &scene.aws;
    let sent = [
        aws.scale_in(&scene.instance_id).1,
        aws.scale_in(&absent.instance_id).1,
        aws.announce(LifecycleAction::launch(&ready.instance_id)).1,
        aws.send(messages::spot(&scene.instance_id)),
        aws.send(messages::spot(&scene.node_spec("unknown").instance_id)),
        aws.send(messages::test_notification()),
        aws.send("unreadable"),
    ];
    let env = [("DRY_RUN", "true"), DELETE_IF_NOT_FOUND, SHORT_VISIBILITY];
    let mut processor = scene.processor(&env).await?;
    processor.wait_for_log("queue of its own").await?;
    for message in sent {
        scene.wait_until_received(message, 2).await?;
    }
    scene.pods_stay(&[POD]).await?;
    processor.terminate()?;
    assert!(processor.exit_status().await?.success());

    for call in aws.all_calls() {
        let reads = ["Receive", "Describe", "Get"];
        let is_read = reads.iter().any(|verb| call.operation.starts_with(verb));
        assert!(is_read, "{call:?}");
    }
    for request in scene.requests()? {
        assert!(!request.is_write(), "{request:?}");
    }
    assert_eq!(aws.queue_len(), sent.len());
    Ok(())
}

#[tokio::test]
async fn on_a_standard_queue() -> Result<()> {
    changes_nothing("queue-dry-run", Setup::full()).await
}

#[tokio::test]
async fn on_a_fifo_queue() -> Result<()> {
    changes_nothing("queue-dry-run-fifo", Setup::full().fifo()).await
}
