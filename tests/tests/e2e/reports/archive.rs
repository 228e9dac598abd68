//! Reports outlive the node and the process, within bounds.

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::Api;
use nth_tests::aws::messages;
use nth_tests::cluster::Role;
use nth_tests::downtime::Downtime;
use nth_tests::fixtures;
use serde_json::{Value, json};

use super::{keep, keeper, kept_when, workload};
use crate::policy::rig::{Mode, Rig};
use crate::queue::scene::{QueueScene, Setup};
use crate::scene::{QUIET, ours};
use crate::strategies::app::App;

#[tokio::test]
async fn an_agent_saves_what_it_knows_before_its_instance_goes() -> Result<()> {
    let rig = Rig::with_role(Mode::Agent, "last-words", keeper(Role::incumbent())).await?;
    App::deployment(&rig, "web", 1).await?;
    App::deployment(&rig, "db", 1).await?;
    rig.namespace.budget("db", 1).await?;
    let mut agent = rig.start(&keep(&rig.name)).await?;
    tokio::time::sleep_until(rig.spot_in(15)?.into()).await;
    agent.kill()?;
    Api::<Node>::all(rig.client.clone())
        .delete(&rig.name, &Default::default())
        .await?;

    let kept = kept_when(&rig, |_| true).await?;
    let report = &kept["reports"][0];
    assert_eq!(
        json!([report["outcome"], report["complete"]]),
        json!(["failed", false]),
        "{report:#}"
    );
    assert!(
        report["problem"]
            .to_string()
            .contains("PodDisruptionBudget db")
    );
    assert_eq!(
        report["cutShort"][0]["workload"],
        "policy-last-words/deployments/db"
    );
    for name in ["web", "db"] {
        assert_eq!(workload(report, name)["stillDown"], true, "{name}");
    }
    let env = &keep(&rig.name)[1..];
    let (_, table) = rig
        .command(&["report", "--since", "1h", "--kind", "spot"], env)
        .await?;
    assert!(
        table.contains("(1 failed)") && table.contains("Outages: 2, for at least"),
        "{table}"
    );
    let (_, timeline) = rig.command(&["report", &rig.instance_id], env).await?;
    assert!(
        timeline.contains("deployments/web has no ready pod"),
        "{timeline}"
    );
    let (_, none) = rig.command(&["report", "--kind=maintenance"], env).await?;
    assert!(none.starts_with("No interruption since"), "{none}");
    Ok(())
}

#[tokio::test]
async fn a_successor_finishes_the_report_of_an_outage_that_outlasts_the_process() -> Result<()> {
    let rig = Rig::with_role(Mode::Queue, "resumed", keeper(Role::watching())).await?;
    let web = App::deployment(&rig, "web", 1).await?;
    let mut first = rig.start(&keep(&rig.name)).await?;
    rig.spot_in(120)?;
    rig.wait_until_acknowledged().await?;
    kept_when(&rig, |kept| kept["reports"][0]["ended"].is_string()).await?;
    first.kill()?;
    rig.add_spare_node().await?;
    web.wait_until_moved().await?;
    tokio::time::sleep(QUIET * 2).await;

    let _second = rig.start(&keep(&rig.name)).await?;
    let kept = kept_when(&rig, |kept| kept["reports"][0]["complete"] == true).await?;
    let total = &kept["total"];
    assert_eq!(
        json!([total["interruptions"], total["outages"]]),
        json!([1, 1]),
        "{kept:#}"
    );
    assert_eq!(kept["reports"][0]["stages"][1]["name"], "evict");
    let seen = Downtime::of("web", &rig.kubelet.timeline()).total();
    let error = total["downSeconds"].as_f64().unwrap_or_default() - seen.as_secs_f64();
    assert!(error.abs() < 2.5, "{kept:#}, not {seen:?}");
    Ok(())
}

#[tokio::test]
async fn old_reports_go_by_count_and_by_age_and_nothing_else_does() -> Result<()> {
    let mut setup = Setup::full();
    setup.role = keeper(setup.role);
    let scene = QueueScene::with("bounded", setup).await?;
    let config_maps = scene.namespace.api::<ConfigMap>();
    fixtures::create(&config_maps, json!({"metadata": {"name": "foreign"}})).await?;
    let later = json!({"metadata": {"name": "later", "labels": {ours("report"): "2"}},
        "data": {"report.json": r#"{"version": 2}"#}});
    fixtures::create(&config_maps, later).await?;
    assert!(
        kept_when(&scene, |_| true).await?["warnings"]
            .to_string()
            .contains("later")
    );

    let nodes = |kept: &Value| {
        let reports = kept["reports"].as_array().into_iter().flatten();
        json!(Vec::from_iter(reports.map(|it| &it["node"])))
    };
    for (bound, added, left) in [
        (
            ("MAX_REPORTS", "2"),
            &["a", "b", "c"][..],
            json!(["bounded-c", "bounded-b"]),
        ),
        // Old reports are deleted every 10 s, and by then `d` is up to 6 s old.
        (("REPORT_RETENTION", "8s"), &["d"], json!(["bounded-d"])),
    ] {
        let _processor = scene
            .processor(&[&keep("bounded")[..], &[bound]].concat())
            .await?;
        for name in added {
            // Their ages are known to a second.
            tokio::time::sleep(QUIET * if bound.0 == "MAX_REPORTS" { 1 } else { 2 }).await;
            let node = scene.add_node(name).await?;
            scene.aws.send(messages::spot(&node.instance_id));
            kept_when(&scene, |kept| nodes(kept)[0] == node.name).await?;
        }
        kept_when(&scene, |kept| nodes(kept) == left).await?;
    }
    config_maps.get("foreign").await?;
    Ok(())
}

#[tokio::test]
async fn a_report_that_cannot_be_kept_is_warned_of_and_holds_nothing_up() -> Result<()> {
    let rig = Rig::new(Mode::Agent, "not-kept").await?;
    let mut agent = rig.start(&keep(&rig.name)).await?;
    rig.spot_in(120)?;
    rig.wait_until_done().await?;
    assert!(
        agent
            .wait_for_log("Cannot keep a report")
            .await?
            .contains("configmaps")
    );
    rig.plane
        .set_role(&rig.name, keeper(Role::incumbent()))
        .await?;
    let admin = rig.plane.admin_kubeconfig().to_string_lossy();
    let env = [keep(&rig.name)[1], ("KUBECONFIG", &admin)];
    nth_tests::wait::until("the report", async || {
        Ok(rig
            .command(&["report"], &env)
            .await?
            .1
            .contains("(1 drained)"))
    })
    .await
}
