//! All that the scheduler sees of a pod. Replicas share one shape.

use super::nodes::{LabelMap, NodeNeeds, NodeTerms, Toleration};
use crate::{
    Selector,
    model::{Amounts, HostPort, OwnerKind, Pod, PodResources, released_labels},
};
use serde::{Deserialize, de::IgnoredAny};
use std::sync::Arc;

/// They differ from replica to replica, and rules do not select by them.
const OWN_LABELS: [&str; 3] = [
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
];

#[derive(Clone, PartialEq)]
pub(crate) struct Shape {
    pub namespace: Arc<str>,
    pub labels: LabelMap,
    pub requests: Amounts,
    pub needs: NodeNeeds,
    pub priority: i32,
    /// It is placed by another scheduler, or by its claims of devices.
    pub is_foreign: bool,
    /// It only holds room, which any ordinary pod may take from it.
    pub is_expendable: bool,
    pub(super) may_preempt: bool,
    pub(super) ports: Vec<HostPort>,
    /// Only the `DoNotSchedule` ones.
    pub(super) spreads: Vec<PodTerm>,
    pub(super) affinity: Vec<PodTerm>,
    pub(super) anti_affinity: Vec<PodTerm>,
}

/// A topology spread constraint, or a term of a pod affinity or anti-affinity.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodTerm {
    pub topology_key: String,
    pub label_selector: Option<Selector>,
    pub match_label_keys: Vec<String>,
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<Selector>,
    pub max_skew: i32,
    pub min_domains: usize,
    pub node_affinity_policy: String,
    pub node_taints_policy: String,
    when_unsatisfiable: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_selector: LabelMap,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<PodTerm>,
    priority: i32,
    preemption_policy: String,
    scheduler_name: String,
    resource_claims: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: Required<Option<NodeTerms>>,
    pod_affinity: Required<Vec<PodTerm>>,
    pod_anti_affinity: Required<Vec<PodTerm>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Required<T: Default> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    terms: T,
}

impl Shape {
    /// `spec` is the JSON of the pod's.
    pub fn of(pod: &Pod, spec: &str) -> serde_json::Result<Self> {
        let resources: PodResources = serde_json::from_str(spec)?;
        let mut spec: Spec = serde_json::from_str(spec)?;
        let mut labels = pod.labels.parse();
        labels.retain(|key, _| !OWN_LABELS.contains(&&**key));
        let mut requests = resources.requests();
        requests.retain(|_, amount| *amount > 0);
        requests.insert("pods".into(), 1000);
        (spec.topology_spread_constraints).retain(|it| it.when_unsatisfiable == "DoNotSchedule");
        Ok(Self {
            namespace: pod.namespace.clone(),
            labels,
            requests,
            needs: NodeNeeds {
                selector: spec.node_selector,
                // A DaemonSet's pod names its node, and never moves.
                affinity: (spec.affinity.node_affinity.terms)
                    .filter(|_| pod.owner != OwnerKind::DaemonSet),
                tolerations: spec.tolerations,
            },
            priority: spec.priority,
            is_foreign: !matches!(&*spec.scheduler_name, "" | "default-scheduler")
                || !spec.resource_claims.is_empty(),
            is_expendable: spec.priority < 0 && (resources.only_pauses() || pod.is_placeholder()),
            may_preempt: spec.priority >= 0 && spec.preemption_policy != "Never",
            ports: resources.host_ports(),
            spreads: spec.topology_spread_constraints,
            affinity: spec.affinity.pod_affinity.terms,
            anti_affinity: spec.affinity.pod_anti_affinity.terms,
        })
    }

    /// The shape of the same pod once it is out of its ReplicaSet.
    pub fn released(&self) -> Self {
        Self {
            labels: released_labels(self.labels.clone()),
            ..self.clone()
        }
    }
}
