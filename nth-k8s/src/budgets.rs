//! Answers evictions as the API server would.

use crate::{
    Cluster, Error,
    api::{ListCall, Priority},
    error::allowed,
    model::{Budget, Pod, PodPhase},
};
use std::{collections::HashMap, sync::Arc};

/// By namespace.
pub(crate) type Budgets = HashMap<Arc<str>, Vec<Budget>>;

/// Every budget, or `None` if they may not be listed.
pub(crate) async fn read(cluster: &Cluster) -> Result<Option<Budgets>, Error> {
    let path = "/apis/policy/v1/poddisruptionbudgets";
    let list = ListCall::new("list poddisruptionbudgets", path);
    let mut budgets = Budgets::new();
    let add = |budget: Budget| {
        let namespace = budget.metadata.namespace.clone();
        budgets.entry(namespace).or_default().push(budget);
    };
    let listed = allowed(cluster.list_each(&list, Priority::Routine, add).await)?;
    Ok(listed.map(|_| budgets))
}

/// Those that select the pod.
pub(crate) fn selecting<'a>(budgets: &'a Budgets, pod: &Pod) -> Vec<&'a Budget> {
    let Some(budgets) = budgets.get(&pod.namespace) else {
        return Vec::new();
    };
    let labels = pod.labels.parse();
    let selects = |budget: &&Budget| {
        (budget.spec.selector.as_ref()).is_some_and(|selector| selector.matches(&labels))
    };
    budgets.iter().filter(selects).collect()
}

/// The healthy pods that each budget has gained or lost in a simulated drain, by UID.
#[derive(Default)]
pub(crate) struct HealthChanges(HashMap<Arc<str>, i64>);

impl HealthChanges {
    pub fn count(&mut self, budgets: &[&Budget], change: i64) {
        for budget in budgets {
            *self.0.entry(budget.metadata.uid.clone()).or_default() += change;
        }
    }

    /// Why the eviction of a pod with these budgets is refused now, if it is.
    pub fn refusal(&self, pod: &Pod, budgets: &[&Budget]) -> Option<String> {
        if pod.is_finished() || pod.phase == PodPhase::Pending {
            return None;
        }
        let [budget] = budgets else {
            let names: Vec<_> = budgets.iter().map(|it| &*it.metadata.name).collect();
            return (!names.is_empty()).then(|| {
                format!(
                    "no pod with several budgets can be evicted: {}",
                    names.join(", ")
                )
            });
        };
        let (metadata, status) = (&budget.metadata, &budget.status);
        let change = self.0.get(&metadata.uid).copied().unwrap_or_default();
        let surplus = status.current_healthy - status.desired_healthy;
        let spares_unready = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
            || (status.desired_healthy > 0 && surplus + change >= 0);
        let allowed = status.disruptions_allowed + surplus.min(0) + change;
        let granted = (!pod.ready && spares_unready) || (budget.is_current() && allowed > 0);
        (!granted).then(|| format!("budget {} allows no disruption", metadata.name))
    }
}
