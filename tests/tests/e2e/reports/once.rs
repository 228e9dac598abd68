//! One reclaim counts once, however many events it sends.

use anyhow::Result;
use nth_tests::aws::messages;
use nth_tests::webhook::Receiver;
use nth_tests::{ports, wait};
use serde_json::json;

use super::{JSON_LOGS, first_logged, keeper, kept_when, logged};
use crate::monitoring::{Endpoints, get};
use crate::queue::scene::{QueueScene, Setup};
use crate::scene::{QUIET, STATE};
use crate::status_page::serve;
use crate::strategies::app::App;

const PER_INSTANCE: (&str, &str) = ("WEBHOOK_PER", "instance");

/// Sends what follows a rebalance recommendation, each once the last is dealt with.
async fn reclaim(scene: &QueueScene) -> Result<()> {
    scene.aws.send(messages::spot(&scene.instance_id));
    scene.wait_until_queue_is_empty().await?;
    scene.aws.scale_in(&scene.instance_id);
    scene.wait_until_queue_is_empty().await?;
    (scene.aws).send(messages::state_change(&scene.instance_id, "shutting-down"));
    scene.wait_until_queue_is_empty().await
}

async fn stays_at(receiver: &Receiver, count: usize) -> Result<()> {
    wait::holds(QUIET, "no more is sent", async || {
        Ok(receiver.posts().len() == count)
    })
    .await
}

#[tokio::test]
async fn four_events_make_one_report_one_count_and_one_notification() -> Result<()> {
    let mut setup = Setup::full();
    setup.role = keeper(setup.role);
    let scene = QueueScene::with("once", setup).await?;
    App::deployment(&scene, "web", 1).await?;
    scene.add_spare_node().await?;
    let receiver = Receiver::start().await?;
    let template = r#"{{ .Phase }}{{ range .Report.workloads }} {{ .name }} {{ gt .downSeconds 0.5 }}{{ end }}"#;
    let url = receiver.url();
    let env = [
        JSON_LOGS,
        PER_INSTANCE,
        ("WEBHOOK_URL", &url),
        ("WEBHOOK_TEMPLATE", template),
        ("KEEP_REPORTS", "true"),
        ("REPORTS_NAMESPACE", "once"),
    ];
    let mut command = scene.processor_command(&env)?;
    let served = Endpoints::on(&mut command, ports::free_address()?, ports::free_address()?);
    let (mut processor, page) = serve(command).await?;
    scene.aws.send(messages::rebalance(&scene.instance_id));
    first_logged(&processor).await?;
    reclaim(&scene).await?;

    assert_eq!(
        receiver.wait_for(1).await?[0].body,
        "drained once/deployments/web true"
    );
    stays_at(&receiver, 1).await?;
    assert_eq!(logged(&processor).len(), 1);
    served
        .wait_for("nth_interruptions_total", &["outage"], 1.0)
        .await?;
    served
        .wait_for("nth_interruptions_total", &["\"drained"], 0.0)
        .await?;
    served.wait_for("nth_outages_total", &[], 1.0).await?;
    let down = served
        .value("nth_workload_down_seconds_total", &["once/deployments/web"])
        .await?;
    let kept = kept_when(&scene, |kept| {
        kept["reports"][0]["events"][3] == "STATE_CHANGE"
    })
    .await?;
    assert_eq!(
        json!([kept["total"]["interruptions"], kept["kinds"][0]["name"]]),
        json!([1, "SPOT_ITN"])
    );
    assert_eq!(kept["pools"][0]["name"], "m5.large/us-east-1a");
    assert_eq!(kept["workloads"][0]["downSeconds"].as_f64(), down);
    let shown: serde_json::Value = serde_json::from_str(&get(page, "/api/v1/reports").await?.1)?;
    assert_eq!(shown["reports"], kept["reports"]);

    // Nor does a successor count it again.
    let all_told =
        |marks: &crate::scene::Marks| marks.annotations[STATE].matches("\"notified\"").count() == 4;
    scene
        .wait_for_marks("every event to be recorded as notified", all_told)
        .await?;
    processor.kill()?;
    let successor = scene.processor(&env).await?;
    (scene.aws).send(messages::state_change(&scene.instance_id, "terminated"));
    scene.wait_until_queue_is_empty().await?;
    stays_at(&receiver, 1).await?;
    assert_eq!(logged(&successor), [] as [serde_json::Value; 0]);
    assert_eq!(kept_when(&scene, |_| true).await?["total"], kept["total"]);
    Ok(())
}

#[tokio::test]
async fn a_recommendation_does_not_use_up_the_notification_of_a_failure() -> Result<()> {
    let scene = QueueScene::with("once-failed", Setup::full()).await?;
    scene.run_guarded("db").await?;
    let receiver = Receiver::start().await?;
    let url = receiver.url();
    let cordon = ("EVENT_ACTIONS", "rebalance=cordon");
    let short = ("NODE_TERMINATION_GRACE_PERIOD", "3");
    let _processor = scene
        .processor(&[PER_INSTANCE, cordon, short, ("WEBHOOK_URL", &url)])
        .await?;
    scene.aws.send(messages::rebalance(&scene.instance_id));
    scene.wait_until_queue_is_empty().await?;
    scene.aws.send(messages::spot(&scene.instance_id));
    scene.aws.scale_in(&scene.instance_id);
    let text = &receiver.wait_for(1).await?[0].body;
    assert!(
        text.contains("Kind: SPOT_ITN") && text.contains("DRAIN FAILED: pod once-failed/db"),
        "{text}"
    );
    scene.release("db").await?;
    scene.wait_until_queue_is_empty().await?;
    stays_at(&receiver, 1).await
}

#[tokio::test]
async fn the_report_can_follow_each_events_own_notification() -> Result<()> {
    let scene = QueueScene::with("once-phase", Setup::full()).await?;
    App::deployment(&scene, "web", 1).await?;
    scene.add_spare_node().await?;
    let receiver = Receiver::start().await?;
    let url = receiver.url();
    let _processor = scene
        .processor(&[("WEBHOOK_PHASES", "report"), ("WEBHOOK_URL", &url)])
        .await?;
    reclaim(&scene).await?;
    let posts = receiver.wait_for(4).await?;
    let reports: Vec<_> = posts
        .iter()
        .filter(|it| it.body.contains("Phase: report"))
        .collect();
    let cost = "Outcome: outage: once-phase/deployments/web was down for";
    assert!(
        matches!(&*reports, [it] if it.body.contains(cost)),
        "{posts:#?}"
    );
    stays_at(&receiver, 4).await
}
