//! The guard weakens no budget, and no other admission rule.

use anyhow::Result;
use nth_tests::{admission, guard, wait};
use serde_json::json;

use super::{Guarded, HOLD};
use crate::scene::QUIET;
use crate::strategies::app::App;

#[tokio::test]
async fn a_budget_that_needs_the_only_replica_lets_it_go_once_it_is_replaced() -> Result<()> {
    let scene = Guarded::new("budget-one").await?;
    let apps = [
        App::deployment(&scene, "single", 1).await?,
        App::deployment(&scene, "triple", 3).await?,
    ];
    scene.namespace.budget("single", 1).await?;
    scene.namespace.budget_of_unavailable("triple", 1).await?;
    scene.add_spare_node().await?;
    scene.cordon().await?;

    for app in &apps {
        scene.serve(app).await?;
    }
    for app in &apps {
        scene.hold(app).await?;
    }

    for app in &apps {
        app.wait_until_moved().await?;
        app.assert_replacements_kept();
        assert_eq!(app.fewest_ready(), app.replicas);
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_that_no_replacement_would_free_is_left_to_the_refusal() -> Result<()> {
    let scene = Guarded::new("budget-never").await?;
    let (never, short) = (
        App::deployment(&scene, "never", 1).await?,
        App::deployment(&scene, "short", 1).await?,
    );
    scene.namespace.budget_of_unavailable("never", 0).await?;
    scene.namespace.budget("short", 2).await?;
    scene.add_spare_node().await?;
    scene.cordon().await?;

    for app in [&never, &short] {
        let answer = scene.evict(&app.originals[0]).await?;
        assert!(answer.message.contains("disruption budget"), "{answer:?}");
        assert!(!scene.is_marked(&app.originals[0]).await?);
    }

    // The refusal is not remembered, so the pod is moved as soon as its budget allows.
    scene.namespace.set_budget("short", 1).await?;
    scene
        .evict_until(&short.originals[0], "a hold", |it| it.is_held())
        .await?;
    short.wait_until_moved().await?;
    assert_eq!(
        (short.fewest_ready(), never.pods().await?),
        (1, never.originals.clone())
    );
    Ok(())
}

#[tokio::test]
async fn a_pod_is_not_released_if_the_guard_could_not_evict_it() -> Result<()> {
    let scene = Guarded::new("policy").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    let is_admin = "request.userInfo.username == 'admin' && request.name != 'trial'";
    admission::require(
        &scene.client,
        &scene.name,
        "CREATE",
        "pods/eviction",
        is_admin,
    )
    .await?;
    wait::until("the policy", async || {
        let trial = guard::evict(&scene.client, &scene.name, "trial", json!({})).await?;
        Ok(trial.code == 403)
    })
    .await?;

    assert_eq!(scene.evict(&app.originals[0]).await?.code, 201);
    Ok(())
}

#[tokio::test]
async fn a_slow_replacement_is_kept_for_as_long_as_a_blocked_caller_asks() -> Result<()> {
    let scene = Guarded::new("budget-slow").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    let pod = &app.originals[0];
    scene.namespace.budget("web", 1).await?;
    scene.cordon().await?;
    scene.hold(&app).await?;

    scene
        .evict_until(pod, "the budget's own refusal", |it| {
            it.message.contains("disruption budget")
        })
        .await?;
    wait::holds(HOLD + QUIET, "the replacement is kept", async || {
        tokio::time::sleep(QUIET).await;
        Ok(scene.evict(pod).await?.code == 429 && app.pods().await?.len() == 2)
    })
    .await?;
    scene.add_spare_node().await?;

    app.wait_until_moved().await?;
    assert_eq!(app.fewest_ready(), 1);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_was_given_back_is_moved_after_all_if_its_budget_still_refuses() -> Result<()> {
    let scene = Guarded::new("budget-again").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    scene.namespace.budget("web", 1).await?;
    scene.cordon().await?;
    scene.hold(&app).await?;
    scene.event(&app.originals[0], "GivenBack").await?;
    super::wait_until_given_back(&app).await?;
    scene.add_spare_node().await?;

    scene
        .evict_until(&app.originals[0], "another hold", |it| it.is_held())
        .await?;

    app.wait_until_moved().await?;
    assert_eq!(app.fewest_ready(), 1);
    Ok(())
}
