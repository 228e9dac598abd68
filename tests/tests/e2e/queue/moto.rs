//! The core path again, against an emulator that is not ours. Moto has no lifecycle actions.

mod stack;
mod target_groups;

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use nth_tests::cluster::Role;
use nth_tests::fixtures::PodSpec;
use nth_tests::kubelet::NodeSpec;
use nth_tests::moto::{Moto, REGION};
use nth_tests::process::Process;
use nth_tests::{product, wait};
use serde_json::json;

use super::pool::Loan;
use crate::scene::{self, Scene};

const MANAGED: &str = "aws-node-termination-handler/managed";
const VISIBILITY: Duration = Duration::from_secs(4);

struct MotoScene {
    cluster: Scene,
    moto: Moto,
    _loan: Loan,
}

impl MotoScene {
    async fn new(name: &str) -> Result<Self> {
        let (loan, moto) = tokio::try_join!(Loan::take(), Moto::start())?;
        let cluster = Scene::on(loan.plane, name, Role::incumbent()).await?;
        Ok(Self {
            cluster,
            moto,
            _loan: loan,
        })
    }

    /// Adds an instance and its node, with one pod of the same name. Returns the instance's id.
    async fn add_node(&self, name: &str, tag: &str) -> Result<String> {
        let mut node = NodeSpec::new(name, &self.cluster.name);
        node.instance_id = self.moto.run_instance(tag).await?;
        self.cluster.kubelet.register(&node).await?;
        let namespace = &self.cluster.namespace;
        namespace.pod(PodSpec::new(name).on(name)).await?;
        namespace.wait_until_running(name, 1).await?;
        Ok(node.instance_id)
    }

    async fn processor(&self, queue: &str) -> Result<Process> {
        scene::start(self.processor_command(queue)?).await
    }

    fn processor_command(&self, queue: &str) -> Result<Command> {
        let mut command = product::command(&product::binary("nth-queue-processor")?)?;
        command
            .env("KUBECONFIG", &self.cluster.account.kubeconfig)
            .env("AWS_ENDPOINT", self.moto.url())
            .env("AWS_ENDPOINT_URL", self.moto.url())
            .env("AWS_REGION", REGION)
            .env("QUEUE_URL", queue)
            .env(
                "SQS_MSG_VISIBILITY_TIMEOUT_SEC",
                VISIBILITY.as_secs().to_string(),
            );
        Ok(command)
    }

    async fn recommend_rebalance(&self, queue: &str, instance_id: &str) -> Result<()> {
        let event = json!({
            "id": instance_id, "source": "aws.ec2", "time": Timestamp::now(),
            "detail-type": "EC2 Instance Rebalance Recommendation",
            "detail": {"instance-id": instance_id},
        });
        self.moto.send(queue, &event.to_string()).await
    }

    async fn cordoned(&self, node: &str) -> Result<bool> {
        let node = Api::<Node>::all(self.cluster.client.clone())
            .get(node)
            .await?;
        Ok(node.spec.and_then(|spec| spec.unschedulable) == Some(true))
    }

    async fn has_pods(&self, node: &str) -> Result<bool> {
        Ok(!self.cluster.namespace.pods_on(node).await?.is_empty())
    }

    async fn wait_until_drained(&self, node: &str) -> Result<()> {
        wait::until(&format!("the drain of {node}"), async || {
            Ok(self.cordoned(node).await? && !self.has_pods(node).await?)
        })
        .await
    }

    async fn wait_for_depth(&self, queue: &str, depth: (u32, u32)) -> Result<()> {
        wait::until(&format!("a queue depth of {depth:?}"), async || {
            Ok(self.moto.depth(queue).await? == depth)
        })
        .await
    }
}

#[tokio::test]
#[ignore = "needs Python: run `cargo xtask test-moto`"]
async fn managed_nodes_drain_and_a_long_drain_keeps_its_message() -> Result<()> {
    let scene = MotoScene::new("moto").await?;
    let moto = &scene.moto;
    let dead_letters = moto.create_queue("dead", json!({})).await?;
    let redrive = json!({
        "deadLetterTargetArn": moto.attribute(&dead_letters, "QueueArn").await?,
        "maxReceiveCount": 1,
    });
    let attributes = json!({"RedrivePolicy": redrive.to_string()});
    let queue = moto.create_queue("notices", attributes).await?;
    let quick = scene.add_node("moto-quick", MANAGED).await?;
    let slow = scene.add_node("moto-slow", MANAGED).await?;
    let foreign = scene.add_node("moto-foreign", "another-tag").await?;
    scene.cluster.namespace.budget("moto-slow", 1).await?;

    let _processor = scene.processor(&queue).await?;
    for instance_id in ["i-0123456789abcdef0", &foreign, &slow, &quick] {
        scene.recommend_rebalance(&queue, instance_id).await?;
    }
    scene.wait_until_drained("moto-quick").await?;
    // The foreign instance is new, so its message is held for two minutes in case its tags lag.
    let only_slow = async || Ok((moto.depth(&queue).await? == (0, 1)).then_some(()));
    wait::within(wait::TIMEOUT * 2, "one message to be left", only_slow).await?;
    wait::holds(VISIBILITY * 3, "the message is in flight", async || {
        Ok(moto.depth(&queue).await? == (0, 1))
    })
    .await?;
    assert!(scene.has_pods("moto-slow").await?);

    scene.cluster.release("moto-slow").await?;
    scene.wait_until_drained("moto-slow").await?;
    scene.wait_for_depth(&queue, (0, 0)).await?;
    assert_eq!(moto.depth(&dead_letters).await?, (0, 0));
    assert!(!scene.cordoned("moto-foreign").await?);
    assert!(scene.has_pods("moto-foreign").await?);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Python: run `cargo xtask test-moto`"]
async fn a_blocked_drain_does_not_block_its_fifo_group() -> Result<()> {
    let scene = MotoScene::new("moto-fifo").await?;
    let attributes = json!({"FifoQueue": "true"});
    let queue = scene.moto.create_queue("notices.fifo", attributes).await?;
    let slow = scene.add_node("moto-fifo-slow", MANAGED).await?;
    let quick = scene.add_node("moto-fifo-quick", MANAGED).await?;
    scene.cluster.namespace.budget("moto-fifo-slow", 1).await?;

    let _processor = scene.processor(&queue).await?;
    scene.recommend_rebalance(&queue, &slow).await?;
    scene.cluster.wait_until_refused("moto-fifo-slow").await?;
    scene.moto.send(&queue, "not an event").await?;
    scene.recommend_rebalance(&queue, &quick).await?;
    scene.wait_until_drained("moto-fifo-quick").await?;
    scene.wait_for_depth(&queue, (0, 0)).await?;
    assert!(scene.has_pods("moto-fifo-slow").await?);

    scene.cluster.release("moto-fifo-slow").await?;
    scene.wait_until_drained("moto-fifo-slow").await
}
