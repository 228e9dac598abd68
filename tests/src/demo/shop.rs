//! The demo's cluster: a few nodes that run a small web shop.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};

use super::screen::say;
use crate::cluster::ControlPlane;
use crate::fixtures::{Namespace, PodSpec};
use crate::kubelet::{Kubelet, NodeSpec, PodEvent, Step, Timing};

const POOL: &str = "demo";
const STOP_TIME: Duration = Duration::from_secs(2);

pub(super) const DAEMON_SET: &str = "logs";

pub(super) struct Shop {
    pub kubelet: Kubelet,
    pub namespace: Namespace,
    pub nodes: Vec<NodeSpec>,
    /// Each one's name and replicas.
    pub deployments: &'static [(&'static str, u32)],
    node_api: Api<Node>,
}

impl Shop {
    /// Registers the nodes, and waits until every pod runs.
    pub async fn open(
        plane: &ControlPlane,
        names: &[&str],
        deployments: &'static [(&'static str, u32)],
        start_time: Duration,
    ) -> Result<Self> {
        let client = plane.client()?;
        let kubelet = Kubelet::start(
            client.clone(),
            Timing {
                start: start_time,
                stop: STOP_TIME,
            },
        );
        let nodes = names
            .iter()
            .map(|name| NodeSpec::new(name, POOL))
            .collect::<Vec<_>>();
        for node in &nodes {
            kubelet.register(node).await?;
        }
        let namespace = Namespace::create(client.clone(), "shop").await?;
        namespace
            .daemon_set(PodSpec::new(DAEMON_SET).in_pool(POOL))
            .await?;
        for &(app, replicas) in deployments {
            namespace
                .deployment(PodSpec::new(app).in_pool(POOL), replicas)
                .await?;
        }
        let shop = Self {
            kubelet,
            namespace,
            nodes,
            deployments,
            node_api: Api::all(client),
        };
        shop.namespace
            .wait_until_running(DAEMON_SET, shop.nodes.len())
            .await?;
        for &(app, replicas) in deployments {
            shop.namespace
                .wait_until_running(app, replicas as usize)
                .await?;
        }
        Ok(shop)
    }

    /// Adds an empty node that the shop's pods may use.
    pub async fn add_node(&mut self, name: &str) -> Result<()> {
        let node = NodeSpec::new(name, POOL);
        self.kubelet.register(&node).await?;
        self.nodes.push(node);
        Ok(())
    }

    /// The application's newest ready pod, and its node.
    pub fn newest_pod(&self, app: &str) -> Result<(PodEvent, &NodeSpec)> {
        let pod = (self.kubelet.timeline().into_iter())
            .rfind(|event| event.app == app && event.step == Step::Ready)
            .context("the application has no ready pod")?;
        let node = self.nodes.iter().find(|node| node.name == pod.node);
        Ok((pod, node.context("no such node")?))
    }

    pub async fn is_cordoned(&self, node: &str) -> Result<bool> {
        Ok(self
            .node_api
            .get(node)
            .await?
            .spec
            .and_then(|spec| spec.unschedulable)
            == Some(true))
    }

    /// Whether the node is cordoned, and holds nothing but its DaemonSet pod.
    pub async fn is_drained(&self, node: &str) -> Result<bool> {
        Ok(
            self.apps_on(node).await?.into_keys().eq([DAEMON_SET])
                && self.is_cordoned(node).await?,
        )
    }

    /// Whether every Deployment has exactly its replicas running.
    pub async fn is_at_full_strength(&self) -> Result<bool> {
        let mut full = true;
        for &(app, replicas) in self.deployments {
            let replicas = replicas as usize;
            full &= self
                .namespace
                .wait_until_running(app, replicas)
                .await?
                .len()
                == replicas;
        }
        Ok(full)
    }

    /// Whether no node but these is cordoned or has lost a pod.
    pub async fn is_untouched_but_for(&self, doomed: &[&str]) -> Result<bool> {
        let mut untouched = self.kubelet.timeline().iter().all(|event| {
            doomed.contains(&&*event.node) || matches!(event.step, Step::Placed | Step::Ready)
        });
        for node in self
            .nodes
            .iter()
            .filter(|node| !doomed.contains(&&*node.name))
        {
            untouched &= !self.is_cordoned(&node.name).await?;
        }
        Ok(untouched)
    }

    /// How many pods of each application a node holds.
    pub async fn apps_on(&self, node: &str) -> Result<BTreeMap<String, usize>> {
        let mut apps = BTreeMap::new();
        for pod in self.namespace.pods_on(node).await? {
            *apps
                .entry(pod.labels().get("app").cloned().unwrap_or_default())
                .or_default() += 1;
        }
        Ok(apps)
    }

    /// Prints each node with its pods.
    pub async fn show(&self) -> Result<()> {
        for node in &self.nodes {
            let state = if self.is_cordoned(&node.name).await? {
                "cordoned"
            } else {
                "ready"
            };
            let apps = self.apps_on(&node.name).await?;
            let mut pods: Vec<_> = apps
                .iter()
                .map(|(app, count)| format!("{count} {app}"))
                .collect();
            if pods.is_empty() {
                pods.push("no pods".into());
            }
            say(&format!(
                "    {}  {state:<8}  {}",
                node.name,
                pods.join(", ")
            ));
        }
        Ok(())
    }
}
