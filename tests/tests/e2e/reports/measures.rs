//! A report agrees with what the kubelet saw.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use nth_tests::cluster::Role;
use nth_tests::downtime::Downtime;
use nth_tests::fixtures::{self, PodSpec};
use serde_json::{Value, json};

use super::{JSON_LOGS, first_logged, workload};
use crate::policy::rig::{Mode, Rig};
use crate::scene::ours;
use crate::strategies::app::{App, STRATEGY, template};

#[track_caller]
fn assert_near(reported: &Value, seen: Duration) {
    let error = reported.as_f64().unwrap_or(f64::MAX) - seen.as_secs_f64();
    // Kubernetes rounds to a second, and a busy machine delays each side's view.
    assert!(error.abs() < 2.5, "{reported} s reported, {seen:?} seen");
}

async fn measures(mode: Mode, name: &str, role: Role) -> Result<()> {
    let rig = Rig::with_role(mode, name, role).await?;
    let slow = |name| template(&rig, name).starts_in(Duration::from_secs(6));
    let single = App::deployment_of(&rig, slow("single"), 1).await?;
    let guarded = App::deployment(&rig, "guarded", 2).await?;
    rig.namespace.budget("guarded", 1).await?;
    let paced = template(&rig, "paced").annotation(STRATEGY, "paced");
    let paced = App::deployment_of(&rig, paced, 2).await?;
    App::stateful_set(&rig, "db", 1).await?;
    let job = PodSpec::new("job")
        .in_pool(&rig.name)
        .spec("restartPolicy", json!("Never"));
    let job = json!({"metadata": {"name": "job"}, "spec": {"template": job.workload(None)["spec"]["template"]}});
    fixtures::create::<Job>(&rig.namespace.api(), job).await?;
    rig.namespace.wait_until_running("job", 1).await?;
    rig.add_spare_node().await?;

    let handler = rig.start(&[JSON_LOGS]).await?;
    rig.spot_in(120)?;
    let report = first_logged(&handler).await?;
    for app in [&single, &guarded, &paced] {
        app.wait_until_moved().await?;
    }
    let head = ["kind", "instanceType", "zone", "outcome", "complete"].map(|key| &report[key]);
    assert_eq!(
        json!(head),
        json!(["SPOT_ITN", "m5.large", "us-east-1a", "outage", true])
    );
    let stages = report["stages"].as_array().into_iter().flatten();
    assert_eq!(
        Vec::from_iter(stages.map(|it| &it["name"])),
        ["mark", "evict", "last-look"]
    );
    for name in ["single", "db"] {
        let seen = Downtime::of(name, &rig.kubelet.timeline()).total();
        assert_near(&workload(&report, name)["downSeconds"], seen);
        assert_near(&workload(&report, name)["recoverySeconds"], seen);
    }
    for app in [guarded, paced] {
        let reported = workload(&report, &app.name);
        assert_eq!(
            json!([reported["replicas"], reported["outages"]]),
            json!([2, []])
        );
        let whole = app.events(nth_tests::kubelet::Step::Ready)[3].at;
        assert_near(&reported["recoverySeconds"], whole - app.stops()[0].0);
    }
    assert_eq!(
        report["cutShort"].as_array().map(Vec::len),
        Some(1),
        "{report:#}"
    );
    assert_eq!(
        report["cutShort"][0]["reason"],
        "it was evicted before it finished"
    );
    Ok(())
}

#[tokio::test]
async fn an_agent_measures_under_the_incumbents_role() -> Result<()> {
    measures(Mode::Agent, "measure-agent", Role::incumbent()).await
}

#[tokio::test]
async fn a_processor_measures_from_its_watch() -> Result<()> {
    measures(Mode::Queue, "measure-queue", Role::watching()).await
}

#[tokio::test]
async fn a_pod_that_is_replaced_first_costs_nothing() -> Result<()> {
    for (mode, name) in [(Mode::Agent, "free-agent"), (Mode::Queue, "free-queue")] {
        let rig = Rig::with_role(mode, name, Role::strategies()).await?;
        App::deployment(&rig, "web", 1).await?;
        rig.add_spare_node().await?;
        let handler = rig
            .start(&[JSON_LOGS, ("DRAIN_STRATEGY", "replace-first")])
            .await?;
        rig.spot_in(120)?;
        let report = first_logged(&handler).await?;
        let web = workload(&report, "web");
        let cost = json!([
            report["outcome"],
            web["downSeconds"],
            web["recoverySeconds"]
        ]);
        assert_eq!(cost, json!(["drained", 0.0, 0.0]), "{report:#}");
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_that_looks_ready_on_a_dead_node_is_down() -> Result<()> {
    let rig = Rig::with_role(Mode::Queue, "dead-ready", Role::watching()).await?;
    let stays = template(&rig, "stays").annotation(&ours("skip-drain"), "true");
    let app = App::deployment_of(&rig, stays, 1).await?;
    rig.add_spare_node().await?;
    let handler = rig.start(&[JSON_LOGS]).await?;
    tokio::time::sleep_until(rig.spot_in(6)?.into()).await;
    rig.kubelet.power_off(&rig.name).await?;
    tokio::time::sleep(Duration::from_secs(4)).await;
    let (pods, at_once) = (
        rig.namespace.api::<k8s_openapi::api::core::v1::Pod>(),
        kube::api::DeleteParams::default(),
    );
    pods.delete(
        &kube::ResourceExt::name_any(&app.originals[0]),
        &at_once.grace_period(0),
    )
    .await?;
    let report = first_logged(&handler).await?;
    assert_eq!(report["outcome"], "outage");
    assert_eq!(report["cutShort"][0]["reason"], "it was left on the node");
    let seen = Downtime::of("stays", &rig.kubelet.timeline()).total();
    assert_near(&workload(&report, "stays")["downSeconds"], seen);
    Ok(())
}

#[tokio::test]
async fn a_workload_that_is_scaled_down_meanwhile_is_whole() -> Result<()> {
    let rig = Rig::with_role(Mode::Agent, "scaled-down", Role::strategies()).await?;
    let web = App::deployment(&rig, "web", 2).await?;
    let handler = rig.start(&[JSON_LOGS]).await?;
    rig.spot_in(120)?;
    web.wait_until_stopped().await?;
    web.patch(json!({"spec": {"replicas": 1}})).await?;
    rig.add_spare_node().await?;
    let report = first_logged(&handler).await?;
    assert_eq!(
        json!([report["outcome"], report["complete"]]),
        json!(["outage", true])
    );
    Ok(())
}
