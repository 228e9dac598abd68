//! Which drains start at once, and which wait their turn.

use std::time::Duration;

use anyhow::Result;
use nth_tests::aws::messages::*;

use super::scene::{QueueScene, Setup};
use super::worker::{left_alone, workers};

#[tokio::test]
async fn deadlines_start_at_once_and_the_rest_take_turns_oldest_first() -> Result<()> {
    let scene = QueueScene::with("q-order", Setup::full()).await?;
    let [first, second, third] = workers(&scene, ["first", "second", "third"]).await?;
    let urgent = workers(&scene, ["spot", "reserved", "stopping"]).await?;
    tokio::try_join!(first.block(), second.block(), urgent[0].block())?;
    let _processor = scene.processor(&[("WORKERS", "1")]).await?;

    scene.aws.send(rebalance(&first.id));
    first.wait_until_blocked().await?;
    scene.aws.send(rebalance(&second.id));
    left_alone(&[&second]).await?;
    scene.aws.send(rebalance(&third.id));

    scene.aws.send(spot(&urgent[0].id));
    urgent[0].wait_until_blocked().await?;
    scene.aws.send(capacity_reservation(&urgent[1].id));
    scene.aws.send(state_change(&urgent[2].id, "stopping"));
    urgent[1].wait_until_drained().await?;
    urgent[2].wait_until_drained().await?;

    first.unblock().await?;
    second.wait_until_blocked().await?;
    left_alone(&[&third]).await?;
    second.unblock().await?;
    third.wait_until_drained().await
}

#[tokio::test]
async fn an_overdue_drain_gives_up_its_place_and_keeps_trying() -> Result<()> {
    let scene = QueueScene::new("q-overdue").await?;
    let [stuck, next] = workers(&scene, ["stuck", "next"]).await?;
    stuck.block().await?;
    let env = [("WORKERS", "1"), ("NODE_TERMINATION_GRACE_PERIOD", "4")];
    let _processor = scene.processor(&env).await?;

    let (action, message) = scene.aws.scale_in(&stuck.id);
    stuck.wait_until_blocked().await?;
    scene.aws.send(rebalance(&next.id));
    next.wait_until_drained().await?;
    let overdue = scene.aws.message(message).sent + Duration::from_secs(4);
    assert!(next.evicted() >= Some(overdue));
    assert!(scene.aws.action(&action).completed.is_none());

    stuck.unblock().await?;
    stuck.wait_until_drained().await?;
    scene.wait_until_completed(&action).await.map(drop)
}
