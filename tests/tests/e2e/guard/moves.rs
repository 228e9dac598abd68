//! Evictions that the guard turns into moves.

use std::time::Duration;

use anyhow::Result;
use nth_tests::kubectl::Drain;
use nth_tests::kubelet::Step;
use serde_json::json;

use super::{Guarded, shared};
use crate::strategies::app::{App, GRACE};

#[tokio::test]
async fn kubectl_drain_leaves_no_application_short() -> Result<()> {
    let scene = Guarded::new("kubectl").await?;
    let apps = [
        App::deployment(&scene, "single", 1).await?,
        App::deployment(&scene, "triple", 3).await?,
    ];
    for app in &apps {
        scene.serve(app).await?;
    }
    scene.add_spare_node().await?;

    let printed = Drain::start(scene.plane.admin_kubeconfig(), &scene.name)
        .await?
        .finish()
        .await?;

    assert!(
        printed.contains("will retry") && printed.contains("nth is "),
        "{printed}"
    );
    for app in &apps {
        app.wait_until_moved().await?;
        app.assert_replacements_kept();
        assert_eq!(app.fewest_ready(), app.replicas);
        assert!(app.stops().iter().all(|(_, grace)| *grace == GRACE));
        let withdrawn = app.events(Step::Unready);
        assert!(app.originals.iter().all(|pod| {
            withdrawn
                .iter()
                .any(|it| pod.metadata.uid.as_ref() == Some(&it.uid))
        }));
    }
    let pod = &apps[0].originals[0];
    assert!(
        scene
            .event(pod, "EvictionHeld")
            .await?
            .contains("admin asked for")
    );
    scene.event(pod, "EvictedAfterHold").await?;
    assert!(
        shared()
            .await?
            .1
            .metric(r#"nth_guard_holds_total{outcome="evicted"}"#)
            .await?
            > 0.0
    );
    Ok(())
}

#[tokio::test]
async fn a_caller_that_asks_once_gets_its_eviction_with_its_grace_period() -> Result<()> {
    let scene = Guarded::new("once").await?;
    let app = App::deployment(&scene, "web", 1).await?;

    // As the descheduler does, with no cordon.
    let answer = scene
        .evict_with(&app.originals[0], json!({"gracePeriodSeconds": 4}))
        .await?;

    assert!(answer.is_held(), "{answer:?}");
    app.wait_until_moved().await?;
    assert_eq!(
        (app.fewest_ready(), app.stops()[0].1),
        (1, Duration::from_secs(4))
    );
    Ok(())
}

#[tokio::test]
async fn every_metric_in_the_manual_is_served() -> Result<()> {
    let served = shared().await?.1.get("/metrics").await?;
    let manual = include_str!("../../../../docs/eviction-guard.md");
    let named: Vec<_> = manual
        .split('`')
        .filter(|it| it.starts_with("nth_"))
        .collect();
    assert!(named.len() >= 5);
    for name in named {
        assert!(
            served.contains(&format!("\n{name}")),
            "{name} is not in {served}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_refusal_says_what_it_waits_for() -> Result<()> {
    let scene = Guarded::new("message").await?;
    let app = App::deployment(&scene, "web", 1).await?;
    let pod = &app.originals[0];
    // As Karpenter does.
    let taint = json!({"key": "karpenter.sh/disrupted", "effect": "NoSchedule"});
    scene
        .patch_node(json!({"spec": {"taints": [taint]}}))
        .await?;
    scene.kubelet.hold_starts();

    scene
        .evict_until(pod, "a wait for room", |it| {
            it.message.contains("a node with room for web-")
        })
        .await?;
    let spare = scene.add_spare_node().await?;
    scene
        .evict_until(pod, "a wait for the start", |it| {
            it.message.contains("to be Ready")
        })
        .await?;
    scene.kubelet.resume_starts();

    app.wait_until_moved().await?;
    assert_eq!(app.fewest_ready(), 1);
    assert_eq!(scene.namespace.pods_on(&spare).await?.len(), 1);
    Ok(())
}
