//! A control plane and two real nodes: one to reclaim, and one for its pods to go to.

use std::process::Command;

use anyhow::Result;
use k8s_openapi::api::core::v1::{self as core, Event};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::network::{self, GATEWAY};
use super::node::Node;
use super::{files, programs};
use crate::cluster::{ControlPlane, Options};
use crate::fixtures::patch;
use crate::process::Process;
use crate::wait;

/// The start of every label and annotation that a handler puts on a node.
const HANDLERS_PREFIX: &str = "aws-node-termination-handler/";

pub struct Cluster {
    /// The node that is reclaimed next.
    pub doomed: Node,
    pub spare: Node,
    pub client: Client,
    /// The kube-proxy through which this process reaches Services.
    proxy: Process,
    pub plane: ControlPlane,
}

impl Cluster {
    /// Starts everything, and waits until both nodes take pods. Only for use in the sandbox.
    pub async fn start() -> Result<Self> {
        Self::with_room(110, 110).await
    }

    /// As [`Cluster::start`], with nodes that hold so many pods.
    pub async fn with_room(doomed: usize, spare: usize) -> Result<Self> {
        eprintln!("Starting a control plane and two nodes");
        network::create_bridge()?;
        let plane = ControlPlane::start(Options {
            controllers: true,
            default_rate: true,
            real_nodes: Some(GATEWAY),
            ..Options::default()
        })
        .await?;
        let kubeconfig = plane.admin_kubeconfig();
        let start = |number, room| Node::start(number, room, Instant::now(), kubeconfig);
        let (doomed, spare) = tokio::try_join!(start(1, doomed), start(2, spare))?;
        // kube-proxy waits for the Node that it is named after, and this side has none.
        let mut proxy = Command::new(files::path("kube-proxy"));
        proxy.args(programs::kube_proxy_args(&spare.name, kubeconfig));
        let mut cluster = Self {
            doomed,
            spare,
            client: plane.client()?,
            proxy: Process::spawn(proxy)?,
            plane,
        };
        for name in [cluster.doomed.name.clone(), cluster.spare.name.clone()] {
            wait::until(&format!("{name} to be Ready"), async || {
                cluster.ensure_running()?;
                cluster.takes_pods(&name).await
            })
            .await?;
        }
        Ok(cluster)
    }

    /// Fails, with its log, if a daemon has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        let daemons = self
            .doomed
            .daemons
            .iter_mut()
            .chain(&mut self.spare.daemons);
        daemons
            .chain([&mut self.proxy])
            .try_for_each(Process::ensure_running)
    }

    pub fn nodes(&self) -> Api<core::Node> {
        Api::all(self.client.clone())
    }

    /// Runs `work` while `node` is cordoned, so that new pods start on the other.
    pub async fn avoiding<T>(
        &self,
        node: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        patch(
            &self.nodes(),
            node,
            json!({"spec": {"unschedulable": true}}),
        )
        .await?;
        let outcome = work.await?;
        self.reopen(node).await?;
        Ok(outcome)
    }

    /// Takes the cordon and every handler's marks off a node, so that it is as good as a new one.
    pub async fn reopen(&self, name: &str) -> Result<()> {
        let node = self.nodes().get(name).await?;
        let [labels, annotations] = [node.labels(), node.annotations()].map(|entries| {
            let marks = entries
                .keys()
                .filter(|key| key.starts_with(HANDLERS_PREFIX));
            marks
                .map(|key| (key.clone(), Value::Null))
                .collect::<Map<_, _>>()
        });
        let change = json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"unschedulable": null},
        });
        patch(&self.nodes(), name, change).await?;
        wait::until(&format!("{name} to take pods"), async || {
            self.takes_pods(name).await
        })
        .await
    }

    /// A node is tainted for as long as it is not Ready, or cordoned.
    async fn takes_pods(&self, name: &str) -> Result<bool> {
        let spec = self.nodes().get_opt(name).await?.and_then(|node| node.spec);
        Ok(spec.is_some_and(|spec| spec.taints.unwrap_or_default().is_empty()))
    }

    /// Prints the cluster's warnings, which say why a pod did not start.
    pub async fn print_warnings(&self) {
        let warnings = ListParams::default().fields("type=Warning");
        let events = Api::<Event>::all(self.client.clone()).list(&warnings).await;
        eprintln!("--- warnings in the cluster ---");
        for event in events.into_iter().flatten() {
            let object = event.involved_object.name.unwrap_or_default();
            eprintln!("{object}: {}", event.message.unwrap_or_default());
        }
    }
}
