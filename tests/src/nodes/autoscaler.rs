//! A stand-in for cluster-autoscaler. Like that, it reacts to Pending pods and to nothing else.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{self as core, Pod};
use kube::api::ListParams;
use kube::{Api, Client};
use tokio::time::{Instant, interval_at};

use super::node::Node;

const SCAN_INTERVAL: Duration = Duration::from_secs(10);
const YOUNGEST_POD: SignedDuration = SignedDuration::from_secs(2);
const LOWEST_PRIORITY: i32 = -10;
/// From the request for a node to the start of its kubelet.
const LAUNCH: Duration = Duration::from_secs(60);
/// How many pods a new node holds.
const ROOM: usize = 2;
/// The cluster's own nodes have the numbers below.
const FIRST_NUMBER: usize = 3;

/// Runs for good, and notes when it asks for each node. Its nodes stop when it is dropped.
pub async fn run(
    client: &Client,
    kubeconfig: &Path,
    launches: &mut Vec<Instant>,
) -> Result<Infallible> {
    // At a random moment, so that runs differ as they would on AWS.
    let first = Instant::now() + SCAN_INTERVAL.mul_f64(fastrand::f64());
    let mut scans = interval_at(first, SCAN_INTERVAL);
    let (mut starting, mut running) = (FuturesUnordered::new(), Vec::new());
    loop {
        tokio::select! {
            Some(node) = starting.next() => running.push(node?),
            _ = scans.tick() => {
                let coming = launches.len() - arrived(client).await?;
                let missing = unschedulable(client).await?.div_ceil(ROOM).saturating_sub(coming);
                for _ in 0..missing {
                    let (number, now) = ((FIRST_NUMBER + launches.len()).try_into()?, Instant::now());
                    starting.push(Node::start(number, ROOM, now + LAUNCH, kubeconfig));
                    launches.push(now);
                }
            }
        }
    }
}

/// The new nodes that the scheduler has had time to use.
async fn arrived(client: &Client) -> Result<usize> {
    let nodes = Api::<core::Node>::all(client.clone());
    let nodes = nodes.list(&ListParams::default()).await?;
    let is_settled = |node: &&core::Node| {
        let is_open = node.spec.as_ref().is_some_and(|spec| spec.taints.is_none());
        let created = node.metadata.creation_timestamp.as_ref();
        is_open
            && created.is_some_and(|it| {
                Timestamp::now().duration_since(it.0) > SignedDuration::from_secs(10)
            })
    };
    // The nodes are listed by name, and so by number.
    Ok(nodes
        .iter()
        .skip(FIRST_NUMBER - 1)
        .filter(is_settled)
        .count())
}

async fn unschedulable(client: &Client) -> Result<usize> {
    let unscheduled = ListParams::default().fields("spec.nodeName=");
    let pods = Api::<Pod>::all(client.clone()).list(&unscheduled).await?;
    let counts = |pod: &Pod| {
        let (status, created) = (
            pod.status.as_ref()?,
            pod.metadata.creation_timestamp.as_ref()?,
        );
        let mut conditions = status.conditions.iter().flatten();
        Some(
            conditions.any(|it| it.reason.as_deref() == Some("Unschedulable"))
                && status
                    .nominated_node_name
                    .as_deref()
                    .unwrap_or_default()
                    .is_empty()
                && pod.metadata.deletion_timestamp.is_none()
                && pod.spec.as_ref()?.priority.unwrap_or_default() >= LOWEST_PRIORITY
                && Timestamp::now().duration_since(created.0) >= YOUNGEST_POD,
        )
    };
    Ok(pods.iter().filter(|pod| counts(pod) == Some(true)).count())
}
