//! Stopping and being killed, and what the next process makes of it.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nth_tests::fixtures::PodSpec;
use nth_tests::imds::{Maintenance, path};
use nth_tests::process::Process;

use crate::scene::{ALL_MARKS, Env, Scene};

/// Longer than any test waits.
const PATIENT: Env = &[("SHUTDOWN_GRACE_PERIOD", "600")];

/// An agent whose drain is held by the budget of the pod `guarded`.
async fn mid_drain(scene: &Scene, env: Env<'_>) -> Result<Process> {
    scene.run_guarded("guarded").await?;
    let agent = scene.agent(env).await?;
    scene.imds.raise_spot();
    scene.wait_until_refused("guarded").await?;
    Ok(agent)
}

#[tokio::test]
async fn sigterm_ends_an_idle_agent() -> Result<()> {
    let scene = Scene::new("sigterm-idle").await?;
    let mut agent = scene.agent(PATIENT).await?;
    agent.terminate()?;
    assert_eq!(agent.exit_status().await?.code(), Some(0));
    Ok(())
}

#[tokio::test]
async fn sigterm_lets_a_running_drain_finish() -> Result<()> {
    let scene = Scene::new("sigterm-finishes").await?;
    let mut agent = mid_drain(&scene, PATIENT).await?;

    agent.terminate()?;

    scene.pods_stay(&["guarded"]).await?;
    agent.ensure_running()?;
    scene.release("guarded").await?;
    scene.wait_until_gone("guarded").await?;
    assert_eq!(agent.exit_status().await?.code(), Some(0));
    Ok(())
}

#[tokio::test]
async fn sigterm_waits_a_bounded_time_and_a_restart_resumes() -> Result<()> {
    let scene = Scene::new("sigterm-bounded").await?;
    let mut agent = mid_drain(&scene, &[("SHUTDOWN_GRACE_PERIOD", "1s")]).await?;

    agent.terminate()?;

    assert_eq!(agent.exit_status().await?.code(), Some(0));
    assert!(scene.marks().await?.cordoned);
    scene.release("guarded").await?;
    let _agent = scene.agent(&[]).await?;
    scene.wait_until_gone("guarded").await
}

#[tokio::test]
async fn a_second_signal_ends_the_wait() -> Result<()> {
    let scene = Scene::new("sigterm-twice").await?;
    let mut agent = mid_drain(&scene, PATIENT).await?;
    agent.terminate()?;
    agent.wait_for_log("second signal").await?;

    agent.terminate()?;

    agent.exit_status().await?;
    assert_eq!(scene.grace_given("guarded"), None);
    Ok(())
}

#[tokio::test]
async fn after_a_kill_the_drain_resumes_from_the_node_alone() -> Result<()> {
    let scene = Scene::new("killed").await?;
    let mut agent = mid_drain(&scene, ALL_MARKS).await?;
    let marks = scene.marks().await?;

    agent.kill()?;
    scene
        .imds
        .fail_path(path::SPOT, nth_tests::imds::Fault::Status(500));
    scene.release("guarded").await?;
    let _agent = scene.agent(ALL_MARKS).await?;

    scene.wait_until_gone("guarded").await?;
    let after = scene.marks().await?;
    assert_eq!(
        (after.cordoned, after.taints, after.labels),
        (true, marks.taints, marks.labels)
    );
    Ok(())
}

#[tokio::test]
async fn after_a_kill_the_cordon_is_still_known_to_be_ours() -> Result<()> {
    let scene = Scene::new("killed-then-cancelled").await?;
    scene.run(PodSpec::new("app")).await?;
    scene.run_guarded("guarded").await?;
    let before = scene.marks().await?;
    let tomorrow = Timestamp::now() + SignedDuration::from_hours(24);
    scene.imds.set_maintenance(&[Maintenance::new(
        "instance-event-1",
        "system-maintenance",
        tomorrow,
    )]);
    let mut agent = scene.agent(ALL_MARKS).await?;
    scene.wait_until_gone("app").await?;

    agent.kill()?;
    let _agent = scene.agent(ALL_MARKS).await?;
    scene.release("guarded").await?;
    scene.wait_until_gone("guarded").await?;
    scene.imds.set_maintenance(&[]);

    scene
        .wait_for_marks("the node to be as before", |marks| *marks == before)
        .await
        .map(drop)
}
