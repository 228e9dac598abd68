//! From a spot notice, in instance metadata or on a queue, to the first eviction.

use super::{
    figure::Figure,
    rig::{Handler, Rig},
    trials::{self, SETTLE},
};
use crate::aws::messages;
use anyhow::Result;
use jiff::Timestamp;
use std::{slice, time::Duration};
use tokio::time::sleep;

const PODS: usize = 10;
/// The longest metadata poll interval among the handlers.
const POLL_CYCLE: Duration = Duration::from_secs(2);
/// The incumbent looks at the messages that it has received this often.
const WORK_CYCLE: Duration = Duration::from_secs(1);

pub async fn from_metadata(rig: &Rig, trials: u32) -> Result<Vec<Figure>> {
    let figure = Figure::new("Notice to first eviction", "ms", 0.125);
    trials::run(rig, figure, trials, POLL_CYCLE, notice).await
}

pub async fn from_queue(rig: &Rig, trials: u32) -> Result<Vec<Figure>> {
    let figure = Figure::new("Message sent to first eviction", "ms", 0.05);
    trials::run(rig, figure, trials, WORK_CYCLE, message).await
}

async fn notice(rig: &Rig, handler: &Handler, name: &str, phase: Duration) -> Result<f64> {
    let node = rig.node_with_pods(name, PODS).await?;
    let mut agent = rig.agent(handler, &node, &[]).await?;
    sleep(SETTLE + phase).await;

    let raised = Timestamp::now();
    agent.imds.raise_spot();
    trials::to_first_eviction(rig, &mut agent.process, name, PODS, raised).await
}

async fn message(rig: &Rig, handler: &Handler, name: &str, phase: Duration) -> Result<f64> {
    let node = rig.node_with_pods(name, PODS).await?;
    let mut processor = rig
        .queue_processor(handler, slice::from_ref(&node), &[])
        .await?;
    sleep(SETTLE + phase).await;

    let sent = Timestamp::now();
    processor.aws.send(messages::spot(&node.instance_id));
    trials::to_first_eviction(rig, &mut processor.process, name, PODS, sent).await
}
