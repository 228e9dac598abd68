//! What a drain is told to do.

use crate::{
    PlaceholderSettings, Selector, Strategy,
    keys::PREFIX,
    model::{Choices, Namespace, Pod},
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// Which pods a drain moves, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DrainSettings {
    /// Leave DaemonSet pods alone. If false, one fails the drain. Default: true.
    pub ignore_daemon_sets: bool,
    /// Evict pods with an `emptyDir`. If false, one fails the drain. Default: true.
    pub delete_local_data: bool,
    /// Caps each pod's grace period, at no less than a second. Default: the pod's own.
    pub pod_grace_period: Option<Duration>,
    /// A drain that takes longer is reported as overdue, and goes on. Zero: never. Default: 120 s.
    pub node_grace_period: Duration,
    /// Only pods that match are moved.
    pub pod_selector: Selector,
    /// The name of the pod that this process runs in. With [`Nodes::indexed`](crate::Nodes::indexed)
    /// it is evicted last, if a controller will replace it; otherwise it is left alone.
    pub own_pod: Option<String>,
    /// That pod's namespace. Without it the name matches in any.
    pub own_namespace: Option<String>,
    /// Trust the API server's cache that a node is empty, without a consistent read.
    pub use_apiserver_cache: bool,
    /// How pods leave, unless their annotation or their namespace's says otherwise.
    pub strategy: Strategy,
    /// Delete a pod whose eviction is refused, just early enough for it to stop before the deadline.
    pub delete_on_deadline: bool,
    /// The most time before the deadline that is kept for a waiting pod to stop in. No pod is
    /// deleted earlier either. Default: 60 s.
    pub final_window: Duration,
    /// The time between the cordon and the first eviction.
    pub delay: Duration,
    /// With no deadline, how long after that delay a pod may be kept waiting. Default: 5 minutes.
    pub wait_timeout: Duration,
    /// How long a released pod is out of its Services before it is evicted. Zero: it stays in them.
    /// The kubelet puts it back every 10 s, so more than 8 s counts as 8 s. Default: 3 s.
    pub endpoint_removal_delay: Duration,
    /// Critical pods leave after ordinary ones.
    pub critical_last: bool,
    /// DaemonSet pods are evicted too, after all others.
    pub daemon_sets_last: bool,
    /// Wait this long at most for the volumes of the pods that left to detach. Default: no wait.
    pub volume_detach_timeout: Option<Duration>,
    /// Ask an autoscaler for room on behalf of each pod that cannot leave yet. Default: no.
    pub placeholders: Option<PlaceholderSettings>,
    /// The namespaces in which an annotation may ask for what `delete_on_deadline` does. `*` is all.
    pub delete_namespaces: Vec<String>,
    /// No choice has a pod deleted, as in a drill.
    pub(crate) never_deletes: bool,
    /// Those of the pods that are being planned for, as far as they have been read.
    pub(crate) namespaces: BTreeMap<Arc<str>, Arc<Namespace>>,
}

impl Default for DrainSettings {
    fn default() -> Self {
        Self {
            ignore_daemon_sets: true,
            delete_local_data: true,
            pod_grace_period: None,
            node_grace_period: Duration::from_secs(120),
            pod_selector: Selector::default(),
            own_pod: None,
            own_namespace: None,
            use_apiserver_cache: false,
            strategy: Strategy::default(),
            delete_on_deadline: false,
            final_window: Duration::from_secs(60),
            delay: Duration::ZERO,
            wait_timeout: Duration::from_secs(300),
            endpoint_removal_delay: Duration::from_secs(3),
            critical_last: false,
            daemon_sets_last: false,
            volume_detach_timeout: None,
            placeholders: None,
            delete_namespaces: Vec::new(),
            never_deletes: false,
            namespaces: BTreeMap::new(),
        }
    }
}

impl DrainSettings {
    /// The pod's own choice, or else its namespace's.
    fn chosen<T>(&self, pod: &Pod, choice: fn(Choices) -> Option<T>) -> Option<T> {
        choice(pod.choices).or_else(|| choice(self.namespaces.get(&pod.namespace)?.choices))
    }

    pub(crate) fn strategy_of(&self, pod: &Pod) -> Strategy {
        self.chosen(pod, |it| it.strategy).unwrap_or(self.strategy)
    }

    /// Whether the pod is deleted if its eviction is still refused as the deadline nears.
    pub(crate) fn deletes(&self, pod: &Pod) -> bool {
        let chosen = self.chosen(pod, |it| it.deletes_on_deadline);
        chosen.unwrap_or(self.delete_on_deadline)
            && self.may_delete_in(&pod.namespace)
            && !self.never_deletes
    }

    pub(crate) fn may_delete_in(&self, namespace: &str) -> bool {
        self.delete_on_deadline
            || (self.delete_namespaces.iter()).any(|name| name == "*" || name == namespace)
    }

    /// The annotations of the pod and its namespace that are not obeyed.
    pub(crate) fn warnings(&self, pod: &Pod) -> Vec<String> {
        let own = pod.warnings.iter().map(|it| format!("its annotation {it}"));
        let inherited = (self.namespaces.get(&pod.namespace).into_iter())
            .flat_map(|namespace| &namespace.warnings)
            .map(|it| format!("its namespace's annotation {it}"));
        let mut warnings: Vec<_> = own.chain(inherited).collect();
        let asks = self.chosen(pod, |it| it.deletes_on_deadline) == Some(true);
        if asks && !self.may_delete_in(&pod.namespace) {
            warnings.push(format!(
                "{PREFIX}on-deadline is delete, which ALLOW_DELETE_NAMESPACES does not grant to \
                 {}, so it is read as wait",
                pod.namespace
            ));
        }
        warnings
    }

    pub(crate) fn is_own(&self, pod: &Pod) -> bool {
        self.own_pod.as_deref() == Some(&*pod.name)
            && (self.own_namespace.as_deref()).is_none_or(|namespace| *namespace == *pod.namespace)
    }
}
