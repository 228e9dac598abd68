//! The line in which pods wait for one disruption budget.
//!
//! Only the pod at its head asks the API server, so any number of blocked pods
//! cost one request at a time, and the earliest deadline gets the next disruption.

use crate::{
    Cluster,
    api::{Limiter, ListCall, Reflector, Reflectors, Watchable},
    lock,
    model::Budget,
    weak_map::WeakMap,
};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::{Instant, timeout_at};

const RETRY_UNWATCHED: Duration = Duration::from_secs(1);
/// An unready pod may be let through while the budget allows nothing.
const RETRY_WATCHED: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(super) struct BudgetQueues {
    queues: WeakMap<BudgetQueue>,
    budgets: Reflectors<Budget>,
}

pub(super) struct BudgetQueue {
    pub budget: String,
    pub line: Limiter,
    budgets: Arc<Reflector<Budget>>,
    last_refusal: Mutex<Option<Refusal>>,
}

#[derive(Clone, Copy)]
struct Refusal {
    at: Instant,
    /// The budget's version as known before the request was sent.
    version: Option<u64>,
}

impl BudgetQueues {
    pub fn of(&self, cluster: &Cluster, namespace: &str, budget: &str) -> Arc<BudgetQueue> {
        self.queues
            .get_or_start(&format!("{namespace}/{budget}"), || {
                let path = format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets");
                Arc::new(BudgetQueue {
                    budget: budget.to_owned(),
                    line: Limiter::new(1, None),
                    budgets: self
                        .budgets
                        .of(cluster, &ListCall::new("list poddisruptionbudgets", path)),
                    last_refusal: Mutex::new(Some(Refusal {
                        at: Instant::now(),
                        version: None,
                    })),
                })
            })
    }
}

impl BudgetQueue {
    /// Waits until an eviction is worth trying. Returns the budget's version, for [`BudgetQueue::tried`].
    pub async fn opening(&self) -> Option<u64> {
        let mut changes = self.budgets.changes(&self.budget);
        loop {
            let watched = self.budgets.group(&self.budget);
            let budget = watched.as_ref().map(|watched| watched.items.first());
            // A deleted budget counts as version 0, and allows everything.
            let version = budget.map(|budget| budget.map_or(0, |budget| budget.version()));
            let allows =
                budget.is_some_and(|budget| budget.is_none_or(|budget| budget.allows_disruption()));
            let Some(refusal) = *lock(&self.last_refusal) else {
                return version;
            };
            if allows && version != refusal.version {
                return version;
            }
            let retry = if watched.is_some() && !allows {
                RETRY_WATCHED
            } else {
                RETRY_UNWATCHED
            };
            if timeout_at(refusal.at + retry, changes.changed())
                .await
                .is_err()
            {
                return version;
            }
        }
    }

    pub fn tried(&self, version: Option<u64>, refused: bool) {
        *lock(&self.last_refusal) = refused.then(|| Refusal {
            at: Instant::now(),
            version,
        });
    }
}
