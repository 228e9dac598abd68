//! What the planner knows of a Deployment, ReplicaSet or StatefulSet.

use crate::{
    Selector,
    model::{Pod, TEMPLATE_HASH},
};
use std::{collections::BTreeSet, sync::Arc};

#[derive(Clone, Debug, Default)]
pub(crate) struct Workload {
    /// `spec.replicas`; 0 once the owner has gone.
    pub desired: usize,
    /// Its pods on every node, released ones too.
    pub pods: Vec<Arc<Pod>>,
    /// Why none of them may be released, if that is so.
    pub unreplaceable: Option<&'static str>,
    /// The namespace's selectors that mention the label that a release removes.
    pub hash_selectors: Arc<[Selector]>,
    /// Its pods' claims that several nodes can mount at once.
    pub shared_claims: BTreeSet<Arc<str>>,
}

impl Workload {
    fn others<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.pods.iter().filter(|other| {
            other.uid != pod.uid && other.deletion.is_none() && !other.is_finished()
        })
    }

    /// Whether the pod that last took the workload's turn has yet to be told to stop.
    pub fn still_runs(&self, uid: &str) -> bool {
        self.pods
            .iter()
            .any(|pod| *pod.uid == *uid && pod.deletion.is_none())
    }

    pub fn others_are_ready(&self, pod: &Pod) -> bool {
        self.others(pod).filter(|other| other.ready).count() + 1 >= self.desired
    }

    /// Whether a pod that was released at `since` (Unix seconds) can go without a loss of capacity.
    pub fn has_replaced(&self, pod: &Pod, since: i64) -> bool {
        let owned = || self.others(pod).filter(|other| other.released.is_none());
        let new = || owned().filter(|other| other.created >= since);
        let ready = self.others(pod).filter(|other| other.ready).count();
        // The last case keeps a replica that was unready all along from holding the drain.
        owned().filter(|other| other.ready).count() >= self.desired
            || (ready >= self.desired && new().any(|other| other.ready))
            || (owned().count() >= self.desired
                && new().next().is_some()
                && new().all(|other| other.ready))
    }

    /// No replacement has found a node (a quota, anti-affinity), but one may once a replica has gone.
    pub fn is_better_paced(&self, pod: &Pod, since: i64) -> bool {
        let placed = |other: &Arc<Pod>| other.created >= since && !other.node.is_empty();
        self.desired > 1 && !self.has_replaced(pod, since) && !self.others(pod).any(placed)
    }

    /// Why two copies of this pod would be wrong, or its release would harm it.
    pub fn refuses_release(&self, pod: &Pod) -> Option<&'static str> {
        let depends_on_hash =
            |selector: &Selector| selector.depends_on(TEMPLATE_HASH, &pod.labels.parse());
        if self.unreplaceable.is_some() {
            self.unreplaceable
        } else if pod.has_inline_disk
            || pod
                .claims
                .iter()
                .any(|claim| !self.shared_claims.contains(claim))
        {
            Some("it has a volume that may attach to one node only")
        } else if self.hash_selectors.iter().any(depends_on_hash) {
            Some("a Service, budget or network policy selects it by pod-template-hash")
        } else {
            None
        }
    }
}
