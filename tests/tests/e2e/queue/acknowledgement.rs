//! Holding and deleting messages, and releasing terminate hooks.

use std::time::{Duration, Instant};

use anyhow::Result;
use nth_tests::aws::messages::*;
use nth_tests::aws::{Fault, LifecycleAction, MessageId, Policy};
use nth_tests::proxy::{FaultProxy, Link};
use nth_tests::wait;
use serde_json::Value;

use super::scene::{QueueScene, Setup};
use super::worker::{Worker, workers};
use crate::scene::{lingering, start};

const EXTEND: &str = "sqs:ChangeMessageVisibility";
const COMPLETE: &str = "autoscaling:CompleteLifecycleAction";

/// Waits for a heartbeat other than one sent as the message arrives.
async fn wait_for_periodic_heartbeat(
    scene: &QueueScene,
    action: &LifecycleAction,
    message: MessageId,
) -> Result<()> {
    let a_while_in = scene.aws.message(message).sent + Duration::from_secs(20);
    wait::until("a periodic heartbeat", async || {
        Ok(scene.aws.action(action).heartbeats.last() > Some(&a_while_in))
    })
    .await
}

#[tokio::test]
async fn a_long_drain_is_delivered_once_and_its_hooks_get_heartbeats() -> Result<()> {
    let mut setup = Setup::full();
    setup.queue.max_receives = Some(1);
    let scene = QueueScene::with("q-long", setup).await?;
    let [running, waiting] = workers(&scene, ["running", "waiting"]).await?;
    running.block().await?;
    let env = [
        ("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "8"),
        ("HEARTBEAT_INTERVAL", "30"),
        ("WORKERS", "1"),
    ];
    let _processor = scene.processor(&env).await?;

    let first = scene.aws.scale_in(&running.id);
    running.wait_until_blocked().await?;
    let both = [first, scene.aws.scale_in(&waiting.id)];
    for (action, message) in &both {
        wait_for_periodic_heartbeat(&scene, action, *message).await?;
    }
    assert!(scene.aws.completions().is_empty() && waiting.evicted().is_none());

    running.unblock().await?;
    for (action, message) in &both {
        let completed = scene.wait_until_completed(action).await?;
        assert!(completed <= scene.wait_until_deleted(*message).await?);
        let status = scene.aws.message(*message);
        assert_eq!(status.receives.len(), 1);
        let mut changes = status.visibility_changes;
        changes.dedup();
        assert_eq!(changes, [Duration::from_secs(8)]);
    }
    Ok(())
}

#[tokio::test]
async fn in_a_crowd_only_the_messages_of_saved_drains_are_hidden_for_longer() -> Result<()> {
    let scene = QueueScene::with("q-crowd", Setup::full()).await?;
    let [running, waiting] = workers(&scene, ["running", "waiting"]).await?;
    let others =
        (0..100).map(|number| Worker::join(&scene, scene.add_instance(&format!("n{number}"))));
    let others = futures::future::try_join_all(others).await?;
    running.block().await?;
    let env = [("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "4"), ("WORKERS", "1")];
    let _processor = scene.processor(&env).await?;

    let (_, saved) = scene.aws.scale_in(&running.id);
    running.wait_until_blocked().await?;
    let (_, unsaved) = scene.aws.scale_in(&waiting.id);
    for worker in &others {
        scene.aws.scale_in(&worker.id);
    }
    let changes = |message| scene.aws.message(message).visibility_changes;
    wait::until("a longer extension", async || {
        Ok(changes(saved).contains(&Duration::from_secs(8)) && changes(unsaved).len() > 2)
    })
    .await?;
    assert!(changes(unsaved).iter().all(|it| it.as_secs() == 4));
    Ok(())
}

#[tokio::test]
async fn a_hook_gets_heartbeats_while_the_api_server_is_down() -> Result<()> {
    let scene = QueueScene::with("q-beat-outage", Setup::full()).await?;
    let mut proxy = FaultProxy::start(scene.plane.address()).await?;
    let mut command = scene.processor_command(&[("HEARTBEAT_INTERVAL", "30")])?;
    let kubeconfig = scene.plane.kubeconfig_via(&scene.account, proxy.address());
    command.env("KUBECONFIG", kubeconfig?);
    let _processor = start(command).await?;
    proxy.set(Link::Down).await?;

    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    wait_for_periodic_heartbeat(&scene, &action, message).await?;
    assert!(scene.aws.completions().is_empty());
    proxy.set(Link::Up).await?;
    scene.wait_until_completed(&action).await?;
    assert!(scene.marks().await?.cordoned);
    Ok(())
}

#[tokio::test]
async fn redelivery_is_harmless_without_the_permission_to_extend() -> Result<()> {
    let setup = Setup {
        policy: Policy::incumbent().without(EXTEND),
        ..Setup::default()
    };
    let scene = QueueScene::with("q-redeliver", setup).await?;
    let [worker] = workers(&scene, ["worker"]).await?;
    worker.block().await?;
    let env = [("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "2")];
    let processor = scene.processor(&env).await?;

    let (action, message) = scene.aws.scale_in(&worker.id);
    scene.wait_until_received(message, 3).await?;
    worker.unblock().await?;
    worker.wait_until_drained().await?;
    scene.wait_until_completed(&action).await?;
    scene.wait_until_deleted(message).await?;
    assert_eq!(scene.aws.completions().len(), 1);
    let log = processor.log();
    assert_eq!(log.lines().filter(|line| line.contains(EXTEND)).count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_backlog_is_read_by_long_polls_and_deleted_in_batches() -> Result<()> {
    let scene = QueueScene::new("q-backlog").await?;
    let backlog: Vec<_> = (0..300)
        .map(|_| scene.aws.send(state_change(&scene.instance_id, "running")))
        .collect();
    scene.aws.fail_batch_entries(15);
    // So long that only a retry, and no redelivery, can make up for a failed delete.
    let env = [("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "119")];
    let _processor = scene.processor(&env).await?;
    scene.wait_until_queue_is_empty().await?;

    let deliveries = backlog
        .iter()
        .map(|id| scene.aws.message(*id).receives.len());
    assert_eq!(deliveries.sum::<usize>(), backlog.len());
    let deletes = scene.aws.calls("sqs:DeleteMessage").len();
    assert!(deletes < backlog.len() / 2, "{deletes} calls");
    // A lone receiver would have made one call for each ten messages, and one that waits.
    let polls = scene.aws.calls("sqs:ReceiveMessage");
    assert!(
        polls.len() > backlog.len() / 10 + 1,
        "{} polls",
        polls.len()
    );
    // The first is short, so that readiness does not wait for it.
    for call in &polls[1..] {
        let request: Value = serde_json::from_str(&call.body)?;
        assert_eq!(request["MaxNumberOfMessages"], 10);
        assert!(request["WaitTimeSeconds"].as_u64() > Some(0), "{request}");
    }
    Ok(())
}

#[tokio::test]
async fn a_hook_waits_for_the_last_pod_and_the_delay_and_every_event_is_settled() -> Result<()> {
    let scene = QueueScene::new("q-settle").await?;
    scene.run(lingering("slow")).await?;
    let delay = Duration::from_secs(2);
    let env = [("COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS", "2")];
    let _processor = scene.processor(&env).await?;
    let (aws, id) = (&scene.aws, &scene.instance_id);
    let on_hook = |hook: &str| LifecycleAction {
        hook: hook.into(),
        ..LifecycleAction::terminate(id)
    };

    let (first, _) = aws.scale_in(id);
    scene.wait_until_evicted("slow").await?;
    let (during, _) = aws.announce(on_hook("during"));
    let (expired, _) = aws.announce(on_hook("expired"));
    aws.expire(&expired);
    aws.send(rebalance(id));
    scene.hook_stays(&first).await?;
    assert_eq!(aws.queue_len(), 4);

    let pod_still_there = Instant::now();
    scene.let_stop("slow").await?;
    for action in [&first, &during] {
        assert!(scene.wait_until_completed(action).await? >= pod_still_there + delay);
    }
    scene.wait_until_queue_is_empty().await?;

    aws.fail(COMPLETE, Fault::Throttle);
    let (after, message) = aws.announce(on_hook("after"));
    aws.send(state_change(id, "shutting-down"));
    wait::until("a throttled completion", async || {
        let calls = aws.calls(COMPLETE);
        Ok(calls.iter().any(|call| call.body.contains(&after.token)))
    })
    .await?;
    scene.message_stays(message).await?;
    aws.heal();
    scene.wait_until_completed(&after).await?;
    scene.wait_until_queue_is_empty().await
}
