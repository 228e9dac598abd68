//! The Kubernetes permissions that the settings call for.

use crate::{commands::context::Context, flags::Mode, settings::strategy::OnDeadline};
use nth_core::Action;
use nth_k8s::{Permission, Strategy};

/// A permission, and what happens without it.
pub struct Need {
    pub(super) permission: Permission,
    pub(super) without: &'static str,
    pub(super) required: bool,
}

impl Need {
    /// The settings cannot be honoured without it.
    pub fn required(permission: Permission, without: &'static str) -> Self {
        Self {
            permission,
            without,
            required: true,
        }
    }
}

pub(super) fn needs(context: &Context<'_>) -> Vec<Need> {
    const BUDGETS: &str = "poddisruptionbudgets.policy";
    const ATTACHMENTS: &str = "volumeattachments.storage.k8s.io";
    const NOT_DRAINED: &str = "nothing is drained";
    const PACED: &str = "pods are paced, not replaced first";
    const RETRIED: &str = "a blocked eviction is retried every second";
    const COUNTED: &str = "pods are paced by how many of them are seen";
    const ADOPTED: &str = "such a controller may adopt an outgoing pod";
    const ONE_BY_ONE: &str = "pods go one at a time even if a budget then strands the last";
    const OWN_ZONE: &str = "room for a pod with a volume is reserved in the zone of its node";
    const NO_WAIT: &str = "the drain does not wait for volumes";

    let Context { common, policy, .. } = context;
    let strategy = &common.strategy;
    let queue = context.mode == Mode::Queue;
    let mut actions = policy.actions.values().chain([&policy.default_action]);
    let drains = actions.any(|&action| action == Action::Drain);
    let paces = drains && strategy.drain_strategy != Strategy::Evict;
    let replaces = drains && strategy.drain_strategy == Strategy::ReplaceFirst;
    let withdraws = replaces && !strategy.endpoint_removal_delay.is_zero();
    let detaches = drains && strategy.wait_for_volume_detach;
    let deletes = drains
        && (strategy.on_deadline == OnDeadline::Delete
            || strategy.allow_delete_namespaces.is_some());
    let reserves = common.capacity.reserve_capacity;
    let emits = common.events.emit_kubernetes_events;

    let required = [
        (true, "get", "nodes", NOT_DRAINED),
        (true, "list", "nodes", NOT_DRAINED),
        (true, "patch", "nodes", "no node can be cordoned"),
        (true, "list", "pods", "no pod is evicted"),
        (drains, "create", "pods/eviction", "no pod is evicted"),
        (emits, "create", "events", "no Event is written"),
        (replaces, "patch", "pods", PACED),
        (replaces, "list", "services", PACED),
        (replaces, "list", BUDGETS, PACED),
        (replaces, "list", "networkpolicies.networking.k8s.io", PACED),
        (replaces, "get", "deployments.apps", PACED),
        (replaces, "get", "replicasets.apps", PACED),
        (detaches, "list", ATTACHMENTS, NO_WAIT),
        (
            deletes,
            "delete",
            "pods",
            "a blocked pod ends with its instance",
        ),
    ];
    let optional = [
        (
            drains || queue,
            "watch",
            "pods",
            "pods are polled during a drain",
        ),
        (queue, "watch", "nodes", "nodes are listed at intervals"),
        (paces, "list", BUDGETS, ONE_BY_ONE),
        (drains, "list", BUDGETS, RETRIED),
        (drains, "watch", BUDGETS, RETRIED),
        (
            drains,
            "list",
            "namespaces",
            "the annotations of namespaces are ignored",
        ),
        (paces, "get", "deployments.apps", COUNTED),
        (paces, "get", "replicasets.apps", COUNTED),
        (paces, "get", "statefulsets.apps", COUNTED),
        (replaces, "list", "daemonsets.apps", ADOPTED),
        (replaces, "list", "replicasets.apps", ADOPTED),
        (replaces, "list", "replicationcontrollers", ADOPTED),
        (
            withdraws,
            "patch",
            "pods/status",
            "pods are evicted while still in their Services",
        ),
        (
            withdraws,
            "list",
            "endpointslices.discovery.k8s.io",
            "a pod's removal from its Services is timed by the clock alone",
        ),
        (
            replaces,
            "get",
            "persistentvolumeclaims",
            "pods with claims are paced",
        ),
        (
            detaches,
            "get",
            "persistentvolumeclaims",
            "volumes that stay are waited for too",
        ),
        (
            deletes,
            "patch",
            "pods/status",
            "a Job counts a pod that is deleted at the deadline as its own failure",
        ),
        (detaches, "watch", ATTACHMENTS, "attachments are polled"),
        (reserves, "get", "persistentvolumeclaims", OWN_ZONE),
        (reserves, "get", "persistentvolumes", OWN_ZONE),
    ];
    let mut needs: Vec<Need> = Vec::new();
    for (required, rows) in [(true, &required[..]), (false, &optional[..])] {
        for &(wanted, verb, resource, without) in rows {
            let permission = Permission::new(verb, resource);
            if wanted && needs.iter().all(|need| need.permission != permission) {
                needs.push(Need {
                    permission,
                    without,
                    required,
                });
            }
        }
    }
    if let Some(namespace) = common.cluster.pod_namespace.as_ref().filter(|_| reserves) {
        const LEFT: &str = "placeholders stay until their time is up";
        for (verb, without) in [
            ("create", "no room is reserved"),
            ("list", LEFT),
            ("delete", LEFT),
        ] {
            let permission = Permission::new(verb, "jobs.batch").within(namespace, None);
            needs.push(Need::required(permission, without));
        }
    }
    if common.reports.keep_reports {
        for verb in ["get", "list", "create", "update", "delete"] {
            let namespace = &common.reports.reports_namespace;
            let permission = Permission::new(verb, "configmaps").within(namespace, None);
            needs.push(Need::required(
                permission,
                "reports are not kept as they should be",
            ));
        }
    }
    needs
}
