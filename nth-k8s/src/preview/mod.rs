//! What a spot notice would do to a node, worked out by the drain's own planner. It only reads.

mod advice;
mod cluster_state;
mod impact;
mod inventory;
mod luck;
mod outline;
mod reclaim;
mod report;
mod scheduler;
mod simulated_drain;
mod volumes;
mod world;

pub use cluster_state::Scope;
pub use report::{NodePlan, Outage, Plan, PodFate, PodPlan, Risk, WorkloadPlan};

use crate::{Cluster, DrainSettings, Error, model::Node, record::Record};
use cluster_state::ClusterState;
use jiff::Timestamp;
use nth_core::{Action, Kind, Policy};
use outline::Outline;
use reclaim::{Baseline, Reclaim, Setting};
use scheduler::Layout;
use std::time::Duration;

/// The warning that EC2 gives.
const NOTICE: Duration = Duration::from_secs(120);

/// The handler whose behaviour is foreseen.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Preview {
    /// How it drains.
    pub drain: DrainSettings,
    /// Whether and when it drains on a spot notice.
    pub policy: Policy,
    /// It serves other nodes too, as with [`Nodes::indexed`](crate::Nodes::indexed).
    pub serves_all_nodes: bool,
    /// A spot notice brings a `NoExecute` taint, for which Kubernetes deletes the pods.
    pub taints_no_execute: bool,
    /// Show only the pods and workloads of this namespace. The others still take room.
    pub namespace: Option<String>,
}

impl Preview {
    /// Plans for a spot notice that arrives now.
    pub async fn plan(&self, cluster: &Cluster, scope: &Scope) -> Result<Plan, Error> {
        let state = ClusterState::read(cluster, scope, &self.drain).await?;
        let has_pods =
            |name: &str| (state.inventory.groups.iter()).any(|it| *it.shape.namespace == *name);
        if let Some(name) = self.namespace.as_ref().filter(|name| !has_pods(name)) {
            return Err(Error::EmptyNamespace(name.clone()));
        }
        Ok(self.simulate(&state, scope, cluster.is_dry_run()))
    }

    fn simulate(&self, state: &ClusterState, scope: &Scope, dry_run: bool) -> Plan {
        let action = self.policy.action(Kind::Spot);
        let window = NOTICE.min(self.policy.node_grace_period);
        let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
        let inventory = &state.inventory;
        let namespaces =
            (state.settings.namespaces.values()).map(|it| (it.name.clone(), it.labels.parse()));
        let layout = Layout::new(&inventory.hosts, &inventory.groups, namespaces.collect());
        let setting = Setting {
            preview: self,
            state,
            layout: &layout,
            baselines: (inventory.replicas.iter())
                .map(|(workload, pods)| (&**workload, Baseline::of(pods)))
                .collect(),
            leaving_nodes: (inventory.hosts.iter().map(|host| &*host.node))
                .filter(|node| is_leaving(node))
                .map(|node| &*node.name)
                .collect(),
            drains: action == Action::Drain && !dry_run,
            expels: self.taints_no_execute && action >= Action::Taint && !dry_run,
            cordoned: now + NOTICE - window,
            deadline: now + NOTICE,
        };
        let together = matches!(scope, Scope::Together(_));
        let at_once = if together {
            state.in_scope.len().max(1)
        } else {
            1
        };
        let mut outline = Outline::default();
        for hosts in state.in_scope.chunks(at_once) {
            outline.add(&Reclaim::new(&setting, hosts));
        }
        Plan {
            action,
            dry_run,
            strategy: self.drain.strategy.to_string(),
            drain_seconds: window.as_secs(),
            unknowns: state.unknowns.iter().copied().collect(),
            not_checked: outline.not_checked(together),
            is_partial: outline.has_gaps(),
            together,
            workloads: outline.workloads(),
            nodes: outline.nodes(),
        }
    }
}

fn is_leaving(node: &Node) -> bool {
    let record = Record::of(node);
    record.power_off().is_some()
        || (node.unschedulable && record.events.iter().any(|it| it.is_open()))
}
