//! Metrics and probes of the queue processor.

use anyhow::Result;
use nth_tests::aws::{Instance, messages};
use nth_tests::fixtures::PodSpec;
use nth_tests::ports;

use super::scene::{QueueScene, Setup};
use crate::monitoring::{DRAINED, Endpoints, SUCCESS, get};
use crate::scene::start;

async fn serves_every_metric(name: &str, setup: Setup) -> Result<()> {
    let scene = QueueScene::with(name, setup).await?;
    scene.run(PodSpec::new("app")).await?;
    scene.add_instance("unjoined");
    scene
        .aws
        .add_instance(Instance::new("i-0123456789abcdef0", "other").unmanaged());
    scene.aws.set_page_size(1);
    let mut command = scene.processor_command(&[])?;
    let served = Endpoints::on(&mut command, ports::free_address()?, ports::free_address()?);
    let _processor = start(command).await?;

    scene.aws.send("not a notice");
    scene.aws.send(messages::spot(&scene.instance_id));
    let node = format!(r#"node_name="{name}""#);
    for (metric, labels, value) in [
        ("actions_total", DRAINED, 1.0),
        ("actions_node_total", &["post-drain", SUCCESS, &node], 1.0),
        ("nth_tagged_instances", &[], 2.0),
        ("nth_tagged_nodes", &[], 1.0),
        ("nth_deadline_margin_seconds_count", &[], 1.0),
        ("nth_deadlines_missed_total", &[], 0.0),
        ("nth_unreadable_messages_total", &["SQS_MONITOR"], 1.0),
    ] {
        served.wait_for(metric, labels, value).await?;
    }
    let margin = served.value("nth_deadline_margin_seconds_sum", &[]).await?;
    assert!(margin > Some(0.0) && margin <= Some(121.0), "{margin:?}");
    assert_eq!(served.unserved().await?, [""; 0]);
    served.wait_for_readiness(200, "SQS_MONITOR", true).await?;
    assert_eq!(get(served.probes, "/healthz").await?.0, 200);
    Ok(())
}

#[tokio::test]
async fn under_the_incumbents_permissions() -> Result<()> {
    serves_every_metric("q-metrics", Setup::default()).await
}

#[tokio::test]
async fn with_watches() -> Result<()> {
    serves_every_metric("q-metrics-watch", Setup::full()).await
}
