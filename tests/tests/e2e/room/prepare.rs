//! `EVENT_ACTIONS=rebalance=prepare`.

use anyhow::Result;
use jiff::Timestamp;
use nth_tests::aws::messages;
use nth_tests::kubelet::Step;
use nth_tests::wait;

use super::*;
use crate::scene::QUIET;
use crate::strategies::{agent_on, node};

const PREPARE: (&str, &str) = ("EVENT_ACTIONS", "rebalance=prepare");
const TAINT: &str = "aws-node-termination-handler/rebalance-recommendation";

#[tokio::test]
async fn a_recommendation_moves_nothing_and_a_notice_finds_the_room_ready() -> Result<()> {
    let scene = queue_scene("prepare-notice").await?;
    let web = App::deployment(&scene, "web", 2).await?;
    let more = [
        PREPARE,
        ("DRAIN_STRATEGY", "replace-first"),
        ("TAINT_EFFECT", "NoExecute"),
    ];
    let mut processor = scene.processor(&env(&scene, &more)).await?;

    scene.aws.send(messages::rebalance(&scene.instance_id));
    processor.wait_for_log("Node prepared").await?;
    let marks = scene.marks().await?;
    assert!(
        !marks.cordoned && marks.taints[TAINT].1 == "NoSchedule",
        "{marks:?}"
    );
    let mut new = node(&scene, "new");
    new.room = 2;
    scene.kubelet.register(&new).await?;
    wait::until("the placeholders to fill the new node", async || {
        Ok(scene.namespace.pods_on(&new.name).await?.len() == 2)
    })
    .await?;
    wait::holds(QUIET, "no pod moves", async || {
        Ok(web.events(Step::Placed).len() == 2 && web.stops().is_empty())
    })
    .await?;

    scene.aws.send(messages::spot(&scene.instance_id));
    web.assert_replaced_first().await?;
    placeholders(&scene, 0).await?;
    assert_eq!(reserved_for(&scene).await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn the_ttl_ends_it_also_across_a_restart() -> Result<()> {
    let scene = agent_scene("prepare-ttl").await?;
    let web = App::deployment(&scene, "web", 1).await?;
    let untouched = scene.marks().await?.taints;
    let settings = env(&scene, &[PREPARE, ("REBALANCE_TTL", "20s")]);
    let mut agent = scene.agent(&settings).await?;
    scene.imds.set_rebalance(Timestamp::now());
    placeholders(&scene, 1).await?;
    scene.wait_until_done().await?;

    agent.kill()?;
    let _agent = scene.agent(&settings).await?;
    wait_until_none_is_left(&scene).await?;
    scene
        .wait_for_marks("the taint to go", |marks| marks.taints == untouched)
        .await?;
    assert!(web.stops().is_empty());
    Ok(())
}

#[tokio::test]
async fn agents_that_are_told_at_once_keep_to_the_cap_of_each_pool() -> Result<()> {
    let scene = agent_scene("prepare-cap").await?;
    let settings = env(&scene, &[PREPARE, ("MAX_PREPARED_NODES", "2")]);
    let mut agents = Vec::new();
    for (name, zone) in [("a", "a"), ("b", "a"), ("c", "a"), ("d", "a"), ("e", "b")] {
        let mut node = node(&scene, name);
        node.zone = format!("us-east-1{zone}");
        scene.kubelet.register(&node).await?;
        agents.push((agent_on(&scene, &node, &settings).await?, node));
    }
    for ((_, imds), _) in &agents {
        imds.set_rebalance(Timestamp::now());
    }
    let mut prepared = Vec::new();
    for ((agent, _), node) in &mut agents {
        wait::until("the agent to finish", async || {
            Ok(agent.log().contains("took="))
        })
        .await?;
        let is_tainted = scene.marks_of(&node.name).await?.taints.contains_key(TAINT);
        let log = agent.log();
        assert_eq!(log.contains("Node prepared"), is_tainted, "{log}");
        assert_eq!(
            log.contains("MAX_PREPARED_NODES is 2"),
            !is_tainted,
            "{log}"
        );
        prepared.extend(is_tainted.then_some(&*node.zone));
    }
    assert_eq!(prepared, ["us-east-1a", "us-east-1a", "us-east-1b"]);
    placeholders(&scene, 0).await.map(drop)
}

#[tokio::test]
async fn kubernetes_frees_the_slot_of_a_dead_agent() -> Result<()> {
    let scene = agent_scene("prepare-slot").await?;
    let more = [
        PREPARE,
        ("REBALANCE_TTL", "12s"),
        ("PLACEHOLDER_TIMEOUT", "1s"),
    ];
    let mut agent = scene.agent(&env(&scene, &more)).await?;
    scene.imds.set_rebalance(Timestamp::now());
    agent.wait_for_log("Node prepared").await?;
    agent.kill()?;
    assert_eq!(
        jobs(&scene).await?[0].name_any(),
        "nth-prepared-m5-large-us-east-1a-0"
    );
    wait_until_none_is_left(&scene).await
}

#[tokio::test]
async fn room_on_a_node_that_is_prepared_in_its_turn_is_asked_for_again() -> Result<()> {
    let scene = queue_scene("prepare-host").await?;
    App::deployment(&scene, "web", 1).await?;
    let host = scene.add_node("host").await?;
    let _processor = scene.processor(&env(&scene, &[PREPARE])).await?;
    let is_on = async |node: Option<&str>| {
        let pod = placeholders(&scene, 1).await?.remove(0);
        Ok(pod.spec.and_then(|it| it.node_name).as_deref() == node)
    };
    scene.aws.send(messages::rebalance(&scene.instance_id));
    wait::until("the placeholder's node", async || {
        is_on(Some(&host.name)).await
    })
    .await?;
    scene.aws.send(messages::rebalance(&host.instance_id));
    wait::until("a Pending placeholder", async || is_on(None).await).await
}
