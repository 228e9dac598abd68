//! What the planner knows of a pod's controller, its replicas and its neighbours.

use super::neighbours::{self, Neighbour, Role};
use crate::{
    Selector,
    model::{Pod, released_labels},
};
use std::{collections::BTreeSet, sync::Arc, time::Duration};

#[derive(Clone, Debug, Default)]
pub(crate) struct Workload {
    /// `spec.replicas`.
    pub desired: usize,
    /// Its owner does not say, so `desired` is the most pods that were seen at once.
    pub is_counted: bool,
    /// Its owner has been deleted.
    pub is_gone: bool,
    pub selector: Selector,
    /// `spec.minReadySeconds`.
    pub min_ready: Duration,
    /// The API server refuses its new pods, as over a quota, or will not let it disown the old.
    pub cannot_create: bool,
    /// Argo CD would prune a pod of it that has no owner.
    pub is_argo_managed: bool,
    /// Its template names a node, so no cordon keeps its pods off that.
    pub is_pinned: bool,
    /// Its pods on every node, released ones too.
    pub pods: Vec<Arc<Pod>>,
    /// Why its owner lets none of them be released, if that is so.
    pub unreplaceable: Option<&'static str>,
    /// Those of its namespace.
    pub neighbours: Arc<[Neighbour]>,
    /// All that a release could affect are among them.
    pub knows_neighbours: bool,
    /// Its pods' claims that several nodes can mount at once.
    pub shared_claims: BTreeSet<Arc<str>>,
}

impl Workload {
    /// The pods that its controller counts.
    pub fn owned(&self) -> impl Iterator<Item = &Arc<Pod>> {
        (self.pods.iter()).filter(|pod| pod.is_active() && pod.released.is_none())
    }

    /// The roles of the neighbours that select the pod.
    pub fn selecting(&self, pod: &Pod) -> impl Iterator<Item = &Role> {
        let labels = pod.labels.parse();
        (self.neighbours.iter())
            .filter(move |neighbour| neighbour.selector.matches(&labels))
            .map(|neighbour| &neighbour.role)
    }

    /// The names of the Services that drop the pod when it turns unready.
    pub fn services(&self, pod: &Pod) -> Vec<Arc<str>> {
        let name = |role: &Role| match role {
            Role::Service {
                name,
                keeps_unready: false,
            } => Some(name.clone()),
            _ => None,
        };
        self.selecting(pod).filter_map(name).collect()
    }

    /// How many of its pods the pod's budget needs to be healthy. A budget may cover other
    /// workloads too, whose pods then count unless they are among those `leaving`.
    pub fn budget_floor(&self, pod: &Pod, leaving: &[Arc<Pod>]) -> usize {
        let labels = pod.labels.parse();
        let floor = |Neighbour { selector, role }: &Neighbour| {
            let &Role::Budget {
                desired_healthy,
                expected,
            } = role
            else {
                return None;
            };
            if !selector.matches(&labels) {
                return None;
            }
            if !self.is_counted && selector.is_within(&self.selector) {
                return Some(desired_healthy);
            }
            let shares = |it: &&Arc<Pod>| {
                it.namespace == pod.namespace
                    && it.workload != pod.workload
                    && selector.matches(&it.labels.parse())
            };
            let ours = self.desired.max(self.pods.len());
            let others = expected.saturating_sub(ours + leaving.iter().filter(shares).count());
            Some(desired_healthy.saturating_sub(others))
        };
        self.neighbours.iter().filter_map(floor).max().unwrap_or(0)
    }

    /// Why two copies of this pod would be wrong, or its release would harm it.
    pub fn refuses_release(&self, pod: &Pod) -> Option<&'static str> {
        let before = pod.labels.parse();
        let after = released_labels(before.clone());
        let adopts = |it: &Neighbour| it.role == Role::Adopter && it.selector.matches(&after);
        let notices = |it: &Neighbour| {
            it.role != Role::Adopter && it.selector.matches(&before) != it.selector.matches(&after)
        };
        let is_exclusive = |claim| !self.shared_claims.contains(claim);
        if self.unreplaceable.is_some() {
            self.unreplaceable
        } else if !self.knows_neighbours {
            Some(neighbours::UNREAD)
        } else if pod.has_inline_disk || pod.claims.iter().any(is_exclusive) {
            Some("it has a volume that may attach to one node only")
        } else if self.neighbours.iter().any(notices) {
            Some("a Service, budget or network policy selects it by pod-template-hash")
        } else if self.neighbours.iter().any(adopts) {
            Some("a DaemonSet or another controller selects it, and would adopt it")
        } else if self.surge_may_break_spread(pod) {
            Some(
                "its topology spread would count the old pod; set matchLabelKeys: \
                 [pod-template-hash] or nodeTaintsPolicy: Honor on the constraint",
            )
        } else {
            None
        }
    }

    /// A spread of no more pods than its `maxSkew` holds wherever they land.
    fn surge_may_break_spread(&self, pod: &Pod) -> bool {
        let Some((max_skew, selector)) = &pod.placement.spread else {
            return false;
        };
        let counts_only_ours =
            (selector.parse()).is_ok_and(|selector: Selector| selector.is_within(&self.selector));
        !counts_only_ours || self.desired > *max_skew as usize
    }
}
