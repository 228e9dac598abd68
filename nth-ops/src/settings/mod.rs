//! The settings that both binaries have, and what is built from them.

mod capacity;
pub(crate) mod cluster;
pub(crate) mod drain;
mod drill;
pub(crate) mod events;
pub(crate) mod logs;
pub(crate) mod marks;
pub(crate) mod policy;
mod reports;
pub(crate) mod servers;
pub(crate) mod strategy;
#[cfg(test)]
mod tests;
pub(crate) mod webhook;

pub use crate::compat::settings::*;

use nth_core::{Action, BoxError, Engine, Health, Policy};
use nth_k8s::{Cluster, DrainSettings, NodeHandler, Nodes, OnStopped, UnschedulableBrake};
use std::{sync::Arc, time::Duration};

/// Every group of shared settings. A binary flattens this into its own. The groups' types
/// have no public names: the libraries' own settings are the way to configure them in code.
#[derive(Clone, Debug, clap::Args)]
#[non_exhaustive]
pub struct CommonFlags {
    /// How pods are moved.
    #[command(flatten)]
    pub drain: drain::DrainFlags,
    /// In what order pods leave, and what they wait for.
    #[command(flatten)]
    pub strategy: strategy::StrategyFlags,
    /// How room is asked for on a full cluster.
    #[command(flatten)]
    pub capacity: capacity::CapacityFlags,
    /// What is done about each kind of event, and when.
    #[command(flatten)]
    pub policy: policy::PolicyFlags,
    /// What a node is marked with.
    #[command(flatten)]
    pub marks: marks::MarkFlags,
    /// How Kubernetes is reached.
    #[command(flatten)]
    pub cluster: cluster::ClusterFlags,
    /// Kubernetes Events.
    #[command(flatten)]
    pub events: events::KubernetesEventFlags,
    /// Notifications to a URL.
    #[command(flatten)]
    pub webhook: webhook::WebhookFlags,
    /// What is logged, and how.
    #[command(flatten)]
    pub logs: logs::LogFlags,
    /// Metrics and probes.
    #[command(flatten)]
    pub servers: servers::ServerFlags,
    /// What is kept of each interruption.
    #[command(flatten)]
    pub reports: reports::ReportFlags,
}

impl CommonFlags {
    /// Prepares access to the cluster, without calling it.
    pub async fn connect(
        &self,
        own_node: Option<&str>,
        health: &Health,
    ) -> Result<Cluster, BoxError> {
        let mut settings = self.cluster.settings();
        settings.own_node = own_node.map(str::to_owned);
        settings.dry_run = self.drain.dry_run;
        Ok(Cluster::connect(settings, health).await?)
    }

    /// The stock handler for `nodes`. `on_stopped` is the binary's own choice.
    pub fn handler(&self, cluster: &Cluster, nodes: Nodes, on_stopped: OnStopped) -> NodeHandler {
        let mut marks = self.marks.settings();
        marks.on_stopped = on_stopped;
        NodeHandler::new(cluster, nodes, marks, self.drain_settings())
    }

    /// An engine with no journal and no sources of events yet. The shared settings are applied on
    /// top of `policy`.
    pub fn engine_for(
        &self,
        handler: NodeHandler,
        policy: Policy,
        cluster: &Cluster,
        health: Health,
    ) -> Engine {
        let policy = self.policy(policy);
        if self.taints_no_execute(&policy) {
            tracing::warn!("{}", marks::NO_EXECUTE_WARNING);
        }
        let engine = Engine::new(policy, Arc::new(handler))
            .health(health)
            .shutdown_grace(self.drain.shutdown_grace_period);
        match self.policy.max_unschedulable_pods {
            Some(limit) => engine.monitor(Arc::new(UnschedulableBrake::new(cluster, limit))),
            None => engine,
        }
    }

    /// The action `taint` adds the taint without `TAINT_NODE`.
    pub(crate) fn taints_no_execute(&self, policy: &Policy) -> bool {
        let mut actions = policy.actions.values().chain([&policy.default_action]);
        self.marks.is_no_execute()
            && (self.marks.taint_node || actions.any(|action| *action == Action::Taint))
    }

    pub(crate) fn drain_settings(&self) -> DrainSettings {
        let mut drain = self.drain.settings();
        self.strategy.apply(&mut drain);
        drain.own_pod = self.cluster.pod_name.clone();
        drain.own_namespace = self.cluster.pod_namespace.clone();
        drain.use_apiserver_cache = self.cluster.use_apiserver_cache;
        drain.placeholders = self.capacity.settings(drain.own_namespace.as_deref());
        if let Some((placeholders, ttl)) = drain.placeholders.as_mut().zip(self.policy.ttl()) {
            placeholders.prepared_for = ttl;
        }
        drain
    }

    /// Refuses settings for placeholders that do not go together.
    pub(crate) fn check_capacity(&self) -> Result<(), &'static str> {
        (self.capacity).check(
            self.cluster.pod_namespace.as_deref(),
            self.policy.prepares(),
        )
    }

    /// How long these settings expect a drain to take at most.
    pub fn drain_time(&self) -> Duration {
        let drain = self.drain_settings();
        drain.node_grace_period + drain.delay + drain.volume_detach_timeout.unwrap_or_default()
    }

    /// `policy` with the shared settings applied.
    pub fn policy(&self, mut policy: Policy) -> Policy {
        policy.node_grace_period = self.drain.node_termination_grace_period;
        self.policy.apply(&mut policy);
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
