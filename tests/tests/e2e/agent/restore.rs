//! Undoing our marks, and only ours, after a reboot or a cancellation.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nth_tests::cluster::Role;
use nth_tests::fixtures::PodSpec;
use nth_tests::imds::{Maintenance, path};
use nth_tests::process::{self, Process};
use nth_tests::wait;
use serde_json::json;

use crate::scene::{ALL_MARKS, EXCLUDE_LABEL, Marks, QUIET, STATE, Scene};

const EVENT_ID: &str = "instance-event-0d59937288b749b32";
const TAINT: &str = "aws-node-termination-handler/scheduled-maintenance";

fn reboot_in(hours: i64) -> Maintenance {
    Maintenance::new(
        EVENT_ID,
        "system-reboot",
        Timestamp::now() + SignedDuration::from_hours(hours),
    )
}

/// Has an agent drain for the event. Returns it, and the marks that the node had before.
async fn drain_for(scene: &Scene, event: &Maintenance) -> Result<(Process, Marks)> {
    scene.run(PodSpec::new("app")).await?;
    let before = scene.marks().await?;
    let agent = scene.agent(ALL_MARKS).await?;
    scene.imds.set_maintenance(std::slice::from_ref(event));
    scene.wait_until_gone("app").await?;
    let marks = scene.marks().await?;
    assert!(
        marks.cordoned && marks.taints.contains_key(TAINT),
        "{marks:#?}"
    );
    assert_eq!(
        marks.labels["aws-node-termination-handler/event-id"],
        EVENT_ID
    );
    Ok((agent, before))
}

async fn agent_with_uptime(scene: &Scene, seconds: u32) -> Result<Process> {
    let file = process::scratch_dir("uptime")?.join("uptime");
    std::fs::write(&file, format!("{seconds}.25 {seconds}.50\n"))?;
    scene
        .agent(&[ALL_MARKS, &[("UPTIME_FROM_FILE", &file.to_string_lossy())]].concat())
        .await
}

async fn wait_until_restored(scene: &Scene, before: &Marks) -> Result<()> {
    scene
        .wait_for_marks("the node to be as before", |marks| marks == before)
        .await
        .map(drop)
}

/// The annotation may outlast the other marks, to remember that the event is finished.
async fn wait_until_restored_but_for_state(scene: &Scene, before: &Marks) -> Result<Marks> {
    scene
        .wait_for_marks("every mark but the annotation to go", |marks| {
            let mut marks = marks.clone();
            marks.annotations.remove(STATE);
            marks == *before
        })
        .await
}

async fn stays_cordoned(scene: &Scene) -> Result<()> {
    let polls = scene.imds.requests(path::MAINTENANCE);
    wait::until("the next poll", async || {
        Ok(scene.imds.requests(path::MAINTENANCE) > polls)
    })
    .await?;
    wait::holds(QUIET, "the node is cordoned", async || {
        Ok(scene.marks().await?.cordoned)
    })
    .await
}

async fn ending_restores(scene: Scene, state: Option<&str>) -> Result<()> {
    let event = reboot_in(48);
    let (_agent, before) = drain_for(&scene, &event).await?;
    assert_eq!(
        scene.marks().await?.labels["aws-node-termination-handler/action"],
        "UncordonAfterReboot"
    );

    scene
        .imds
        .set_maintenance(state.map(|state| event.in_state(state)).as_slice());

    wait_until_restored(&scene, &before).await?;
    scene.marks_stay(&before).await
}

#[tokio::test]
async fn a_cancelled_event_restores_the_node() -> Result<()> {
    ending_restores(Scene::new("cancelled").await?, Some("canceled")).await
}

#[tokio::test]
async fn a_completed_event_restores_the_node() -> Result<()> {
    ending_restores(
        Scene::with_role("completed", Role::watching()).await?,
        Some("completed"),
    )
    .await
}

#[tokio::test]
async fn an_event_that_leaves_the_list_restores_the_node() -> Result<()> {
    ending_restores(Scene::new("vanished").await?, None).await
}

#[tokio::test]
async fn a_cancellation_ends_a_drain_that_is_under_way() -> Result<()> {
    let scene = Scene::new("cancelled-midway").await?;
    scene.run_guarded("guarded").await?;
    let (_agent, before) = drain_for(&scene, &reboot_in(48)).await?;

    scene.imds.set_maintenance(&[]);

    wait_until_restored(&scene, &before).await?;
    scene.release("guarded").await?;
    scene.pods_stay(&["guarded"]).await
}

#[tokio::test]
async fn an_event_cancelled_while_the_agent_was_down_restores_the_node() -> Result<()> {
    let scene = Scene::new("cancelled-unseen").await?;
    let (mut agent, before) = drain_for(&scene, &reboot_in(48)).await?;
    agent.kill()?;
    scene.imds.set_maintenance(&[]);

    let _agent = scene.agent(ALL_MARKS).await?;

    wait_until_restored(&scene, &before).await
}

#[tokio::test]
async fn a_cancellation_does_not_uncordon_while_a_spot_notice_stands() -> Result<()> {
    let scene = Scene::new("two-events").await?;
    let (mut agent, _) = drain_for(&scene, &reboot_in(48)).await?;
    scene.imds.raise_spot();
    agent.wait_for_log("spot-itn-").await?;

    scene.imds.set_maintenance(&[]);

    stays_cordoned(&scene).await
}

#[tokio::test]
async fn an_operators_cordon_taint_and_labels_survive() -> Result<()> {
    let scene = Scene::new("operator").await?;
    scene
        .patch_node(json!({
            "metadata": {"labels": {EXCLUDE_LABEL: "operator"}, "annotations": {"example.com/note": "disk swap"}},
            "spec": {"unschedulable": true, "taints": [{"key": "example.com/repair", "effect": "NoSchedule"}]},
        }))
        .await?;
    let (_agent, before) = drain_for(&scene, &reboot_in(48)).await?;
    assert_eq!(scene.marks().await?.labels[EXCLUDE_LABEL], "operator");

    scene.imds.set_maintenance(&[]);

    assert!(before.cordoned);
    wait_until_restored(&scene, &before).await
}

#[tokio::test]
async fn an_operators_cordon_survives_a_maintenance_reboot() -> Result<()> {
    let scene = Scene::new("operator-reboot").await?;
    scene
        .patch_node(json!({"spec": {"unschedulable": true}}))
        .await?;
    let (mut agent, before) = drain_for(&scene, &reboot_in(0)).await?;
    agent.kill()?;
    scene.kubelet.reboot(&scene.name).await?;

    let _agent = scene.agent(ALL_MARKS).await?;

    wait_until_restored_but_for_state(&scene, &before).await?;
    stays_cordoned(&scene).await
}

#[tokio::test]
async fn a_reboot_in_the_window_restores_the_node_although_the_event_is_still_listed() -> Result<()>
{
    let scene = Scene::new("reboot").await?;
    let (mut agent, before) = drain_for(&scene, &reboot_in(0)).await?;
    agent.kill()?;
    // Times are whole seconds, and the boot must fall clearly inside the window.
    tokio::time::sleep(QUIET).await;
    scene.kubelet.reboot(&scene.name).await?;

    let _agent = agent_with_uptime(&scene, 0).await?;

    wait_until_restored(&scene, &before).await?;
    scene.run(PodSpec::new("newcomer")).await?;
    tokio::try_join!(scene.marks_stay(&before), scene.pods_stay(&["newcomer"])).map(drop)
}

#[tokio::test]
async fn an_early_reboot_is_remembered_across_restarts_until_the_event_leaves_the_list()
-> Result<()> {
    let scene = Scene::new("early-reboot").await?;
    let (mut agent, before) = drain_for(&scene, &reboot_in(48)).await?;
    agent.kill()?;
    scene.kubelet.reboot(&scene.name).await?;

    let mut agent = scene.agent(ALL_MARKS).await?;
    let remembered = wait_until_restored_but_for_state(&scene, &before).await?;
    assert!(remembered.annotations.contains_key(STATE));

    agent.kill()?;
    let _agent = scene.agent(ALL_MARKS).await?;
    scene.marks_stay(&remembered).await?;

    scene.imds.set_maintenance(&[]);
    wait_until_restored(&scene, &before).await
}

#[tokio::test]
async fn uptime_tells_a_restart_of_the_agent_from_a_reboot() -> Result<()> {
    let scene = Scene::new("uptime").await?;
    let (mut agent, before) = drain_for(&scene, &reboot_in(0)).await?;

    agent.kill()?;
    let mut agent = agent_with_uptime(&scene, 86_400).await?;
    stays_cordoned(&scene).await?;

    agent.kill()?;
    let _agent = agent_with_uptime(&scene, 0).await?;
    wait_until_restored(&scene, &before).await
}

/// What the incumbent leaves on a node that it drained for a reboot, a minute ago.
async fn mark_as_the_incumbent(scene: &Scene) -> Result<()> {
    let labels = json!({
        "aws-node-termination-handler/event-id": EVENT_ID,
        "aws-node-termination-handler/action": "UncordonAfterReboot",
        "aws-node-termination-handler/action-time": (Timestamp::now().as_second() - 60).to_string(),
        EXCLUDE_LABEL: "aws-node-termination-handler",
    });
    let taints = json!([{"key": TAINT, "value": EVENT_ID, "effect": "NoSchedule"}]);
    let spec = json!({"unschedulable": true, "taints": taints});
    scene
        .patch_node(json!({"metadata": {"labels": labels}, "spec": spec}))
        .await
}

#[tokio::test]
async fn the_incumbents_marks_go_after_the_reboot_and_not_before() -> Result<()> {
    let scene = Scene::new("swap").await?;
    let before = scene.marks().await?;
    mark_as_the_incumbent(&scene).await?;
    scene.imds.set_maintenance(&[reboot_in(1)]);

    let agent = agent_with_uptime(&scene, 9000).await?;
    assert!(scene.wait_until_done().await?.cordoned);
    drop(agent);
    // As if the swap had come only now, in the middle of the reboot.
    scene
        .patch_node(json!({"metadata": {"annotations": {STATE: null}}}))
        .await?;

    let _agent = agent_with_uptime(&scene, 5).await?;
    let restored = wait_until_restored_but_for_state(&scene, &before).await?;
    scene.marks_stay(&restored).await?;
    scene.imds.set_maintenance(&[]);
    wait_until_restored(&scene, &before).await
}

#[tokio::test]
async fn the_out_of_service_taint_follows_the_drain_and_goes_with_the_other_marks() -> Result<()> {
    const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
    let scene = Scene::new("out-of-service").await?;
    scene.run_guarded("app").await?;
    let before = scene.marks().await?;
    let _agent = scene
        .agent(&[("ENABLE_OUT_OF_SERVICE_TAINT", "true")])
        .await?;

    scene.imds.set_maintenance(&[reboot_in(1)]);
    scene.wait_until_refused("app").await?;
    assert!(!scene.marks().await?.taints.contains_key(OUT_OF_SERVICE));
    scene.release("app").await?;
    let taints = scene.wait_until_done().await?.taints;
    assert_eq!(
        taints[OUT_OF_SERVICE],
        ("nodeshutdown".into(), "NoExecute".into())
    );

    scene.imds.set_maintenance(&[]);
    wait_until_restored(&scene, &before).await
}
