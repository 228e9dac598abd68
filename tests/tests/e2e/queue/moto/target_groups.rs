//! The wire format of target health and of Auto Scaling groups. Moto's targets have no delays.

use anyhow::Result;
use nth_tests::aws::messages;
use nth_tests::{bindings, wait};
use serde_json::json;

use super::{MANAGED, MotoScene};
use crate::{load_balancers, room, scene};

#[tokio::test]
#[ignore = "needs Python: run `cargo xtask test-moto`"]
async fn a_drain_waits_until_its_instance_is_deregistered() -> Result<()> {
    let scene = MotoScene::new("targets").await?;
    let (moto, cluster) = (&scene.moto, &scene.cluster);
    cluster
        .plane
        .set_role("targets", load_balancers::role())
        .await?;
    let queue = moto.create_queue("nth", json!({})).await?;
    let instance_id = scene.add_node("targets-spot", MANAGED).await?;
    let arn = moto
        .put_behind_load_balancer(&instance_id, "ingress")
        .await?;
    bindings::reset(&cluster.client).await?;
    bindings::bind(&cluster.client, &cluster.name, "web", &arn, "instance").await?;
    let command = || {
        let mut command = scene.processor_command(&queue)?;
        command.env("WAIT_FOR_LOAD_BALANCERS", "true");
        anyhow::Ok(command)
    };

    let mut doctor = tokio::process::Command::from(command()?);
    let report = doctor
        .envs(room::env(cluster, &[]))
        .arg("doctor")
        .output()
        .await?;
    let report = String::from_utf8(report.stdout)?;
    for finding in ["ingress is at its maximum of 1", "groups may be read"] {
        assert!(report.contains(finding), "{report}");
    }

    let mut processor = scene::start(command()?).await?;
    moto.send(&queue, &messages::spot(&instance_id).to_string())
        .await?;
    let waiting = processor
        .wait_for_log("Waiting for load balancer targets")
        .await?;
    assert!(
        waiting.contains(&format!("{instance_id} in ingress")),
        "{waiting}"
    );
    wait::holds(scene::QUIET, "the drain goes on", async || {
        Ok(!processor.log().contains("cordoned and drained"))
    })
    .await?;
    moto.deregister(&arn, &instance_id).await?;
    processor.wait_for_log("cordoned and drained").await?;
    assert!(!processor.log().contains("Going on"), "{}", processor.log());
    Ok(())
}
