//! Gathers the results of a plan's reclaims, by node and by workload.

use super::{
    NodePlan, Outage, PodFate, Risk, WorkloadPlan, impact,
    luck::{ASSUMED_START, Luck},
    reclaim::{Original, Reclaim},
    simulated_drain,
};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

const ALWAYS_UNCHECKED: [&str; 2] = [
    "new nodes from an autoscaler; none is taken to come in time",
    "quotas, admission webhooks, limits on attached volumes, and load balancers",
];
const MOST_NAMES: usize = 3;

#[derive(Default)]
pub(super) struct Outline {
    nodes: Vec<NodePlan>,
    /// The worst case of each.
    workloads: BTreeMap<String, WorkloadPlan>,
    /// What could not be checked, and for which workloads.
    gaps: BTreeMap<String, BTreeSet<String>>,
}

impl Outline {
    pub fn add(&mut self, reclaim: &Reclaim) {
        let setting = reclaim.setting;
        let filter = setting.preview.namespace.as_deref();
        let is_shown = |it: &&Original| filter.is_none_or(|name| name == &*it.pod.namespace);
        let mut usual = simulated_drain::run(reclaim, Luck::Usual);
        let workloads = impact::of_workloads(reclaim, &usual);
        let workloads: HashMap<_, _> = workloads.iter().map(|it| (&*it.workload, it)).collect();

        let node = |host: usize| NodePlan {
            node: setting.layout.hosts[host].node.name.to_string(),
            outages: Vec::new(),
            pods: Vec::new(),
        };
        let mut nodes: HashMap<_, _> = reclaim.hosts.iter().map(|it| (*it, node(*it))).collect();
        for original in reclaim.pods.iter().filter(is_shown) {
            let (pod, Some(node)) = (original.pod, nodes.get_mut(&original.host)) else {
                continue;
            };
            node.pods.extend(usual.rows.remove(&*pod.uid));
            let Some(workload) = workloads.get(&*pod.workload).filter(|_| pod.is_serving()) else {
                continue;
            };
            self.add_workload(reclaim, workload, original);
            let is_listed = node
                .outages
                .iter()
                .any(|it| it.workload == workload.workload);
            if workload.outage != Risk::None && !is_listed {
                node.outages.push(Outage {
                    workload: workload.workload.clone(),
                    replicas: workload.replicas,
                });
            }
        }
        self.nodes.extend(nodes.into_values());
    }

    fn add_workload(&mut self, reclaim: &Reclaim, plan: &WorkloadPlan, pod: &Original) {
        let known = self.workloads.get(&plan.workload);
        if known.is_some_and(|known| known.harm() >= plan.harm()) {
            return;
        }
        self.workloads.insert(plan.workload.clone(), plan.clone());
        let mut note = |gap: String| {
            self.gaps
                .entry(gap)
                .or_default()
                .insert(plan.workload.clone())
        };
        if plan.start_seconds.is_none() {
            note(format!(
                "the start time, taken as {} s, of",
                ASSUMED_START.as_secs()
            ));
        }
        if (reclaim.setting.state.owner(&plan.workload)).is_some_and(|it| it.is_outdated) {
            note("the newer template, which a replacement may have, of".into());
        }
        if pod.shape.is_foreign {
            note("the other scheduler or the device claims of".into());
        }
        if plan.unplaced_replicas > 0 && reclaim.setting.layout.outranks_any(pod.shape) {
            note("the preemption of pods with a lower priority, by".into());
        }
    }

    pub fn has_gaps(&self) -> bool {
        !self.gaps.is_empty()
    }

    pub fn not_checked(&self, together: bool) -> Vec<String> {
        let alone = (!together).then_some("other nodes being lost at the same time");
        let general = alone.into_iter().chain(ALWAYS_UNCHECKED).map(str::to_owned);
        let particular = self.gaps.iter().map(|(gap, workloads)| {
            let names = Vec::from_iter(workloads.iter().take(MOST_NAMES).cloned()).join(", ");
            match workloads.len().saturating_sub(MOST_NAMES) {
                0 => format!("{gap} {names}"),
                more => format!("{gap} {names} and {more} more"),
            }
        });
        general.chain(particular).collect()
    }

    pub fn workloads(&self) -> Vec<WorkloadPlan> {
        let mut workloads: Vec<_> = self.workloads.values().cloned().collect();
        workloads.sort_by_key(|workload| Reverse(workload.harm()));
        workloads
    }

    pub fn nodes(mut self) -> Vec<NodePlan> {
        for node in &mut self.nodes {
            node.outages.sort_by(|a, b| a.workload.cmp(&b.workload));
            node.pods.sort_by_cached_key(|pod| {
                let place = (pod.order.is_none(), pod.order, pod.fate == PodFate::Stays);
                (place, pod.namespace.clone(), pod.name.clone())
            });
        }
        (self.nodes).sort_by_cached_key(|node| (Reverse(node.risk()), node.node.clone()));
        self.nodes
    }
}
