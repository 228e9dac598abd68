//! Answers evictions as the API server would.

use crate::{
    Selector,
    model::{Meta, NoAnnotations, Phase, Pod},
};
use serde::Deserialize;
use std::{collections::HashMap, sync::Arc};

/// A PodDisruptionBudget, with more of its fields than a drain keeps.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Budget {
    pub metadata: Meta<NoAnnotations>,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    /// An absent selector selects no pod, and an empty one every pod.
    selector: Option<Selector>,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    disruptions_allowed: i64,
    current_healthy: i64,
    desired_healthy: i64,
}

/// Those of its namespace's budgets that select the pod.
pub(super) fn selecting<'a>(budgets: &'a [Budget], pod: &Pod) -> Vec<&'a Budget> {
    if budgets.is_empty() {
        return Vec::new();
    }
    let labels = pod.labels.parse();
    let selects = |budget: &&Budget| {
        (budget.spec.selector.as_ref()).is_some_and(|selector| selector.matches(&labels))
    };
    budgets.iter().filter(selects).collect()
}

/// The healthy pods that each budget has gained or lost in a rehearsal, by UID.
#[derive(Default)]
pub(super) struct Ledger(HashMap<Arc<str>, i64>);

impl Ledger {
    pub fn count(&mut self, budgets: &[&Budget], change: i64) {
        for budget in budgets {
            *self.0.entry(budget.metadata.uid.clone()).or_default() += change;
        }
    }

    /// Why the eviction of a pod with these budgets is refused now, if it is.
    pub fn refusal(&self, pod: &Pod, budgets: &[&Budget]) -> Option<String> {
        if pod.is_finished() || pod.phase == Phase::Pending {
            return None;
        }
        let [
            Budget {
                metadata,
                spec,
                status,
            },
        ] = budgets
        else {
            let names: Vec<_> = budgets.iter().map(|it| &*it.metadata.name).collect();
            return (!names.is_empty()).then(|| {
                format!(
                    "no pod with several budgets can be evicted: {}",
                    names.join(", ")
                )
            });
        };
        let change = self.0.get(&metadata.uid).copied().unwrap_or_default();
        let surplus = status.current_healthy - status.desired_healthy;
        let spares_unready = spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
            || (status.desired_healthy > 0 && surplus + change >= 0);
        let is_current = status.observed_generation >= metadata.generation;
        let allowed = status.disruptions_allowed + surplus.min(0) + change;
        let granted = (!pod.ready && spares_unready) || (is_current && allowed > 0);
        (!granted).then(|| format!("budget {} allows no disruption", metadata.name))
    }
}
