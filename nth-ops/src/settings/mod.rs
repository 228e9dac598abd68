//! The settings that both binaries have, and what is built from them.

mod cluster;
mod drain;
mod events;
mod logs;
mod marks;
mod servers;
mod webhook;

pub use cluster::ClusterFlags;
pub use drain::DrainFlags;
pub use events::KubernetesEventFlags;
pub use logs::{LogFlags, LogLevel};
pub use marks::MarkFlags;
pub use servers::ServerFlags;
pub use webhook::WebhookFlags;

use nth_core::{Action, BoxError, Engine, Health, Policy};
use nth_k8s::{Cluster, NodeHandler, Nodes};
use std::sync::Arc;

/// Every group of shared settings. A binary flattens this into its own.
#[derive(Clone, Debug, clap::Args)]
#[non_exhaustive]
pub struct CommonFlags {
    /// How pods are moved.
    #[command(flatten)]
    pub drain: DrainFlags,
    /// What a node is marked with.
    #[command(flatten)]
    pub marks: MarkFlags,
    /// How Kubernetes is reached.
    #[command(flatten)]
    pub cluster: ClusterFlags,
    /// Kubernetes Events.
    #[command(flatten)]
    pub events: KubernetesEventFlags,
    /// Notifications to a URL.
    #[command(flatten)]
    pub webhook: WebhookFlags,
    /// What is logged, and how.
    #[command(flatten)]
    pub logs: LogFlags,
    /// Metrics and probes.
    #[command(flatten)]
    pub servers: ServerFlags,
}

impl CommonFlags {
    /// Prepares access to the cluster, without calling it.
    pub async fn connect(&self, own_node: Option<&str>, health: &Health) -> Result<Cluster, BoxError> {
        let mut settings = self.cluster.settings();
        settings.own_node = own_node.map(str::to_owned);
        settings.dry_run = self.drain.dry_run;
        Ok(Cluster::connect(settings, health).await?)
    }

    /// An engine with no monitors yet, which acts on `nodes`. `policy` holds the binary's
    /// own choices; the shared settings are applied on top.
    pub fn engine(
        &self,
        policy: Policy,
        cluster: &Cluster,
        nodes: Nodes,
        health: Health,
    ) -> Engine {
        let mut drain = self.drain.settings();
        drain.own_pod = self.cluster.pod_name.clone();
        drain.own_namespace = self.cluster.pod_namespace.clone();
        drain.use_apiserver_cache = self.cluster.use_apiserver_cache;
        let handler = NodeHandler::new(cluster, nodes, self.marks.settings(), drain);
        Engine::new(self.policy(policy), Arc::new(handler))
            .health(health)
            .shutdown_grace(self.drain.shutdown_grace_period)
    }

    /// `policy` with the shared settings applied.
    pub fn policy(&self, mut policy: Policy) -> Policy {
        policy.node_grace_period = self.drain.node_termination_grace_period;
        if self.drain.cordon_only {
            for action in policy
                .actions
                .values_mut()
                .chain([&mut policy.default_action])
            {
                *action = Action::Cordon.min(*action);
            }
        }
        policy
    }
}
