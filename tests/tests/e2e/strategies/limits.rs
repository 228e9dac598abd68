//! Waiting ends in time when no replacement can start.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use kube::ResourceExt;

use super::app::{App, GRACE, HASH, RELEASED, STRATEGY, template};
use super::{REPLACE_FIRST, agent_scene};
use crate::scene::Scene;

/// A `replace-first` app and a `paced` one, in a pool with no other node.
async fn crowded(scene: &Scene) -> Result<(App<'_>, App<'_>)> {
    let replaced = template(scene, "replaced").stops_in(GRACE);
    let paced = template(scene, "paced").annotation(STRATEGY, "paced");
    tokio::try_join!(
        App::deployment_of(scene, replaced, 1),
        App::deployment_of(scene, paced, 2),
    )
}

async fn assert_given_back_and_evicted(app: &App<'_>) -> Result<()> {
    app.assert_left_by(&["patch", "patch", "evict"]).await?;
    let pods = app.pods().await?;
    for pod in &pods {
        assert_eq!(pod.labels()[HASH], app.hash());
        assert!(!pod.labels().contains_key(RELEASED));
        assert!(!pod.annotations().contains_key(RELEASED));
    }
    Ok(())
}

#[tokio::test]
async fn waiting_gives_way_to_the_deadline_with_a_full_grace_period_left() -> Result<()> {
    let scene = agent_scene("no-room").await?;
    let (replaced, paced) = crowded(&scene).await?;
    let _agent = scene.agent(REPLACE_FIRST).await?;

    let notice = Duration::from_secs(25);
    let deadline = Instant::now() + notice;
    scene.imds.set_spot("terminate", Timestamp::now() + notice);

    assert_given_back_and_evicted(&replaced).await?;
    paced.assert_left_by(&["evict"]).await?;
    for (asked, _) in [replaced.stops()[0], paced.stops()[1]] {
        let left = deadline.saturating_duration_since(asked);
        assert!(left >= GRACE, "asked too late, with {left:?} left");
        assert!(left <= 2 * GRACE, "gave up early, with {left:?} left");
    }

    scene.add_spare_node().await?;
    replaced.wait_until_moved().await?;
    paced.wait_until_moved().await
}

#[tokio::test]
async fn waiting_has_a_bound_when_there_is_no_deadline() -> Result<()> {
    let scene = agent_scene("wait-bound").await?;
    let (replaced, paced) = crowded(&scene).await?;
    let env = [
        ("ENABLE_REBALANCE_DRAINING", "true"),
        ("DRAIN_WAIT_TIMEOUT", "8s"),
    ];
    let _agent = scene.agent(&[REPLACE_FIRST, &env].concat()).await?;

    let raised = Instant::now();
    scene.imds.set_rebalance(Timestamp::now());

    assert_given_back_and_evicted(&replaced).await?;
    paced.assert_left_by(&["evict"]).await?;
    for (asked, _) in [replaced.stops()[0], paced.stops()[1]] {
        // The node's record keeps whole seconds.
        assert!(asked - raised >= Duration::from_secs(7));
    }
    scene.wait_until_done().await.map(drop)
}
