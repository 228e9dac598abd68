//! `ON_DEADLINE`: the one way past a disruption budget.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::ListParams;
use nth_tests::cluster::Role;
use nth_tests::fixtures::PodSpec;
use nth_tests::wait;

use super::rig::{Mode, Rig, assert_not_before};

in_both_modes!(
    delete_acts_in_the_final_window_and_cuts_the_grace,
    delete_needs_a_deadline_that_aws_enforces,
);

/// Allows deletion, so that only the handler's own rules can prevent it.
fn may_delete() -> Role {
    Role::watching()
        .with_events()
        .allow("", "pods", &["delete"])
}

fn assert_nothing_deleted(rig: &Rig) -> Result<()> {
    let mut requests = rig.requests()?;
    requests.retain(|request| request.verb == "delete");
    assert!(requests.is_empty(), "{requests:#?}");
    Ok(())
}

async fn wait_for_deletion_event(rig: &Rig, pod: &str) -> Result<()> {
    let events = Api::<Event>::namespaced(rig.client.clone(), "default");
    let ours = ListParams::default().fields(&format!(
        "involvedObject.name={},reason=PodDeletedAtDeadline",
        rig.name
    ));
    wait::until(&format!("an Event that names {pod}"), async || {
        let events = events.list(&ours).await?.items;
        let mut messages = events.into_iter().filter_map(|event| event.message);
        Ok(messages.any(|message| message.contains(pod)))
    })
    .await
}

#[tokio::test]
async fn by_default_a_budget_holds_past_the_deadline() -> Result<()> {
    let rig = Rig::with_role(Mode::Agent, "wait", may_delete()).await?;
    rig.run_guarded("guarded").await?;
    let mut agent = rig.start(&[]).await?;

    let deadline = rig.spot_in(8)?;
    rig.wait_until_cordoned().await?;
    agent.wait_for_log("guarded").await?;
    tokio::time::sleep_until(deadline.into()).await;
    rig.pods_stay(&["guarded"]).await?;

    rig.release("guarded").await?;
    rig.wait_until_gone("guarded").await?;
    assert_nothing_deleted(&rig)
}

async fn delete_acts_in_the_final_window_and_cuts_the_grace(mode: Mode) -> Result<()> {
    let rig = Rig::with_role(mode, "delete", may_delete()).await?;
    for (name, grace) in [("patient", 600), ("brisk", 2)] {
        rig.run(PodSpec::new(name).grace(grace)).await?;
        rig.namespace.budget(name, 1).await?;
    }
    rig.run(PodSpec::new("unguarded").grace(3)).await?;
    let env = [
        ("ON_DEADLINE", "delete"),
        ("FINAL_WINDOW", "12s"),
        ("EMIT_KUBERNETES_EVENTS", "true"),
    ];
    let _handler = rig.start(&env).await?;

    let deadline = rig.spot_in(20)?;
    // The window binds a pod with a long grace period, and its own needs bind one with a short one.
    for (pod, seconds_left, longest_grace) in [("patient", 12, 12), ("brisk", 7, 2)] {
        let earliest = deadline - Duration::from_secs(seconds_left);
        assert_not_before(rig.asked_to_stop(pod).await?, earliest);
        let grace = rig.wait_until_evicted(pod).await?.as_secs();
        assert!((1..=longest_grace).contains(&grace), "{pod} got {grace} s");
        wait_for_deletion_event(&rig, pod).await?;
    }
    rig.wait_until_done().await?;
    rig.wait_until_acknowledged().await?;

    let requests = rig.requests()?;
    let deletes = requests.iter().filter(|request| request.verb == "delete");
    let mut deleted: Vec<_> = deletes.map(|request| request.name.as_str()).collect();
    deleted.sort_unstable();
    assert_eq!(deleted, ["brisk", "patient"]);
    Ok(())
}

async fn delete_needs_a_deadline_that_aws_enforces(mode: Mode) -> Result<()> {
    let rig = Rig::with_role(mode, "soft", may_delete()).await?;
    rig.run_guarded("guarded").await?;
    let env = [
        ("ON_DEADLINE", "delete"),
        ("FINAL_WINDOW", "1h"),
        ("DRAIN_WAIT_TIMEOUT", "1s"),
        ("NODE_TERMINATION_GRACE_PERIOD", "1"),
        ("EVENT_ACTIONS", "rebalance=drain,scale-in=drain"),
    ];
    let _handler = rig.start(&env).await?;

    rig.rebalance();
    rig.maintenance(Timestamp::now());
    rig.scale_in();
    rig.wait_until_refused("guarded").await?;
    // Once to get past the bounds above, and once beyond them.
    rig.pods_stay(&["guarded"]).await?;
    rig.pods_stay(&["guarded"]).await?;
    assert_nothing_deleted(&rig)?;

    // The drain that is under way learns of the deadline.
    rig.spot_in(30)?;
    rig.wait_until_gone("guarded").await
}
