//! Updates of one Health event that arrive out of order.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nth_tests::aws::messages::dated;
use nth_tests::fixtures::PodSpec;
use nth_tests::proxy::Link;
use serde_json::Value;

use super::{
    POD, deliver, health, in_two_weeks, minutes_ago, restart, stays_cordoned, stays_schedulable,
};
use crate::queue::faults::{SHORT_VISIBILITY, behind_proxy};
use crate::queue::scene::QueueScene;
use crate::scene::{Env, start};

/// With a lead time, the marks show which window the processor believes.
const ENV: Env = &[("MAINTENANCE_LEAD_TIME", "1h"), SHORT_VISIBILITY];

/// A window that is within the lead time.
fn soon() -> Timestamp {
    Timestamp::now() + SignedDuration::from_mins(30)
}

/// An update that was sent so many minutes ago.
fn update(scene: &QueueScene, window: Timestamp, minutes: i64) -> Value {
    dated(health(scene, "upcoming", window), minutes_ago(minutes))
}

fn last_updated(mut update: Value, time: Timestamp) -> Value {
    let date = time.strftime("%a, %-d %b %Y %H:%M:%S GMT");
    update["detail"]["lastUpdatedTime"] = date.to_string().into();
    update
}

async fn busy_scene(name: &str) -> Result<QueueScene> {
    let scene = QueueScene::new(name).await?;
    scene.run(PodSpec::new(POD)).await?;
    Ok(scene)
}

async fn drains_nothing(scene: &QueueScene, update: Value) -> Result<()> {
    deliver(scene, update).await?;
    tokio::try_join!(stays_schedulable(scene), scene.pods_stay(&[POD])).map(drop)
}

async fn drains(scene: &QueueScene, update: Value) -> Result<()> {
    deliver(scene, update).await?;
    scene.wait_until_gone(POD).await
}

#[tokio::test]
async fn an_older_update_does_not_bring_the_window_forward() -> Result<()> {
    let scene = busy_scene("state-older").await?;
    let _processor = scene.processor(ENV).await?;
    deliver(&scene, update(&scene, in_two_weeks(), 5)).await?;

    drains_nothing(&scene, update(&scene, soon(), 10)).await?;
    drains(&scene, update(&scene, soon(), 0)).await
}

#[tokio::test]
async fn an_older_update_does_not_bring_the_window_forward_after_a_restart() -> Result<()> {
    let scene = busy_scene("state-older-restart").await?;
    let processor = scene.processor(ENV).await?;
    deliver(&scene, update(&scene, in_two_weeks(), 5)).await?;

    let _processor = restart(&scene, processor, ENV).await?;

    drains_nothing(&scene, update(&scene, soon(), 10)).await?;
    drains(&scene, update(&scene, soon(), 0)).await
}

#[tokio::test]
async fn an_older_update_that_comes_before_the_nodes_are_read_is_deleted() -> Result<()> {
    let scene = busy_scene("state-older-first").await?;
    let mut processor = scene.processor(ENV).await?;
    deliver(&scene, update(&scene, in_two_weeks(), 5)).await?;
    processor.kill()?;

    let (command, mut proxy) = behind_proxy(&scene, ENV).await?;
    proxy.set(Link::Down).await?;
    let mut processor = start(command).await?;
    let older = scene.aws.send(update(&scene, soon(), 10));
    processor
        .wait_for_log("Interruption event received")
        .await?;
    proxy.set(Link::Up).await?;

    scene.wait_until_deleted(older).await?;
    tokio::try_join!(stays_schedulable(&scene), scene.pods_stay(&[POD])).map(drop)
}

#[tokio::test]
async fn an_older_update_does_not_uncordon_a_drained_node_after_a_restart() -> Result<()> {
    let scene = busy_scene("state-older-drained").await?;
    let processor = scene.processor(ENV).await?;
    drains(&scene, update(&scene, soon(), 5)).await?;

    let _processor = restart(&scene, processor, ENV).await?;

    deliver(&scene, update(&scene, in_two_weeks(), 10)).await?;
    stays_cordoned(&scene).await
}

#[tokio::test]
async fn the_time_of_the_last_update_beats_the_time_of_sending() -> Result<()> {
    let scene = busy_scene("state-last-updated").await?;
    let _processor = scene.processor(ENV).await?;
    let newer = last_updated(update(&scene, in_two_weeks(), 5), minutes_ago(20));
    deliver(&scene, newer).await?;

    let older = last_updated(update(&scene, soon(), 0), minutes_ago(30));
    drains_nothing(&scene, older).await?;
    let newest = last_updated(update(&scene, soon(), 10), minutes_ago(15));
    drains(&scene, newest).await
}
