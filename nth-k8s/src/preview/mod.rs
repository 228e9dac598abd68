//! What a spot notice would do to a node, worked out by the drain's own planner. It only reads.

mod cluster_state;
mod report;
mod simulated_drain;

pub use cluster_state::Scope;
pub use report::{NodePlan, Outage, Plan, PodFate, PodPlan};

use crate::{Cluster, DrainSettings, Error};
use cluster_state::ClusterState;
use jiff::Timestamp;
use nth_core::{Action, Kind, Policy};
use simulated_drain::SimulatedDrain;
use std::{cmp::Reverse, time::Duration};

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
}

impl Preview {
    /// Plans for a spot notice that arrives now.
    pub async fn plan(&self, cluster: &Cluster, scope: &Scope) -> Result<Plan, Error> {
        let state = ClusterState::read(cluster, scope, &self.drain).await?;
        let (action, dry_run) = (self.policy.action(Kind::Spot), cluster.is_dry_run());
        let drains = action == Action::Drain && !dry_run;
        let window = NOTICE.min(self.policy.node_grace_period);
        let deadline = Timestamp::now() + NOTICE;
        let (settings, hands_over) = (&self.drain, self.serves_all_nodes);
        let mut nodes: Vec<_> = (state.nodes.iter())
            .map(|node| SimulatedDrain::new(settings, hands_over, &state, node, deadline, window))
            .map(|drain| drain.run(drains))
            .collect();
        nodes.sort_by_cached_key(|node| (Reverse(node.risk()), node.node.clone()));
        Ok(Plan {
            action,
            dry_run,
            strategy: self.drain.strategy.to_string(),
            drain_seconds: window.as_secs(),
            unknowns: state.unknowns.into_iter().collect(),
            nodes,
        })
    }
}
