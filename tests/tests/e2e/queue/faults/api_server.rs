//! An API server that cannot answer has not said that the node is absent.

use anyhow::Result;
use nth_tests::cluster::Role;
use nth_tests::proxy::Link;
use nth_tests::wait;

use super::{
    DELETE_IF_NOT_FOUND, POD, SHORT_VISIBILITY, behind_proxy, busy_scene, finish_drain,
    nothing_is_settled,
};
use crate::queue::scene::{QueueScene, Setup};
use crate::scene::{Env, start};

const ENV: Env = &[DELETE_IF_NOT_FOUND, SHORT_VISIBILITY];

#[tokio::test]
async fn down_from_the_start() -> Result<()> {
    let scene = busy_scene("api-down-start", Setup::default()).await?;
    let (command, mut proxy) = behind_proxy(&scene, ENV).await?;
    proxy.set(Link::Down).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    let _processor = start(command).await?;
    scene.wait_until_received(message, 2).await?;
    nothing_is_settled(&scene, &action, message).await?;

    proxy.set(Link::Up).await?;
    finish_drain(&scene, &action).await
}

#[tokio::test]
async fn down_in_the_middle_of_a_drain() -> Result<()> {
    let scene = busy_scene("api-down-drain", Setup::full()).await?;
    let (command, mut proxy) = behind_proxy(&scene, ENV).await?;
    let _processor = start(command).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_evicted(POD).await?;
    proxy.set(Link::Down).await?;
    nothing_is_settled(&scene, &action, message).await?;

    proxy.set(Link::Up).await?;
    finish_drain(&scene, &action).await
}

/// The index was in sync once, and lacks a node that joined during the outage.
async fn node_joins_unseen(name: &str, setup: Setup, link: Link) -> Result<()> {
    let scene = QueueScene::with(name, setup).await?;
    let (command, mut proxy) = behind_proxy(&scene, ENV).await?;
    let _processor = start(command).await?;
    let absent = scene.add_instance("absent");
    let (released, _) = scene.aws.scale_in(&absent.instance_id);
    scene.wait_until_completed(&released).await?;

    proxy.set(link).await?;
    let node = scene.add_node("new").await?;
    let (action, message) = scene.aws.scale_in(&node.instance_id);
    scene.wait_until_received(message, 1).await?;
    nothing_is_settled(&scene, &action, message).await?;

    proxy.set(Link::Up).await?;
    scene.wait_until_completed(&action).await?;
    assert!(scene.marks_of(&node.name).await?.cordoned);
    scene.wait_until_queue_is_empty().await
}

#[tokio::test]
async fn down_while_a_node_joins() -> Result<()> {
    node_joins_unseen("api-down-join", Setup::default(), Link::Down).await
}

#[tokio::test]
async fn hanging_while_a_node_joins() -> Result<()> {
    node_joins_unseen("api-hang-join", Setup::full(), Link::Hang).await
}

#[tokio::test]
async fn refusing_to_show_nodes() -> Result<()> {
    let setup = Setup {
        role: Role::default().allow("", "pods", &["list"]),
        ..Setup::default()
    };
    let scene = busy_scene("api-forbidden", setup).await?;
    let (action, message) = scene.aws.scale_in(&scene.instance_id);
    let mut processor = scene.processor(ENV).await?;
    scene.wait_until_received(message, 2).await?;
    wait::until("a refusal", async || {
        Ok(scene.requests()?.iter().any(|request| request.code == 403))
    })
    .await?;
    nothing_is_settled(&scene, &action, message).await?;
    let line = processor.wait_for_log("forbidden").await?;
    assert!(line.contains("nodes"), "{line}");
    Ok(())
}
