//! Finds the new pods that are Ready, and that a load balancer does not reach yet.

use super::{
    NodeTargets,
    polls::{Answer, Targets},
    targets::PATIENCE,
};
use crate::{drain::workload::Workload, model::Pod};
use jiff::Timestamp;
use nth_core::Job;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

/// A pod that has been Ready for longer is no replacement, and is not asked about.
const NEW_FOR_SECONDS: i64 = 600;

impl NodeTargets {
    /// Their UIDs.
    pub(super) fn registering(
        &mut self,
        workloads: &HashMap<Arc<str>, Arc<Workload>>,
        job: &Job,
    ) -> HashSet<Arc<str>> {
        let (node, oldest) = (
            self.node.node(),
            Timestamp::now().as_second() - NEW_FOR_SECONDS,
        );
        let mut registering = HashSet::new();
        for pod in workloads.values().flat_map(|workload| &workload.pods) {
            let is_new = pod.is_serving() && pod.ready_changed > oldest && pod.node != node.name;
            if is_new && !self.reachable.contains(&pod.uid) && self.is_registering(pod, job) {
                registering.insert(pod.uid.clone());
            }
        }
        registering
    }

    /// Whether a load balancer that can reach other pods cannot reach this one yet.
    fn is_registering(&mut self, pod: &Pod, job: &Job) -> bool {
        let (frontends, shared) = (self.frontends.clone(), self.shared.clone());
        let has_address = |targets: &Targets| {
            (pod.addresses.iter().flatten()).any(|it| targets.is_healthy(&it.to_string()))
        };
        let has_node = |targets: &Targets| {
            let mut nodes = (targets.healthy()).filter_map(|id| shared.nodes.indexed_as(id));
            nodes.any(|node| node.name == pod.node)
        };
        let (mut is_awaited, mut is_healthy) = (false, frontends.knows_services);
        let mut see = |answer: Answer, has_pod: &dyn Fn(&Targets) -> bool| match answer {
            Answer::Known(targets) if has_pod(&targets) => {}
            // With no healthy target at all, the old pod is no better than the new.
            Answer::Known(targets) if targets.healthy().next().is_none() => is_healthy = false,
            Answer::Unavailable(_) => is_healthy = false,
            Answer::Known(_) | Answer::Pending => (is_awaited, is_healthy) = (true, false),
        };
        for frontend in frontends.of(pod) {
            for group in frontend.groups(true) {
                see(self.questions.ask(group, PATIENCE, job), &has_address);
            }
            if frontend.goes_through_node() {
                for answer in self.ask_through_node(frontend, job) {
                    see(answer, &has_node);
                }
            }
        }
        if is_healthy {
            self.reachable.insert(pod.uid.clone());
        }
        is_awaited
    }
}
