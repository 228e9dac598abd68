//! Plays one node's drain through in rounds: the planner moves, and a model of the cluster answers.
//!
//! A round takes no time, and replacements are ready by the next if any other node is open.

use super::{NodePlan, Outage, PodFate, PodPlan, cluster_state::ClusterState};
use crate::{
    DrainSettings,
    budgets::{HealthChanges, selecting},
    drain::{
        planner::{
            Answers, DrainingNode, Fate, Move, PodDecision, SETTLE, Situation, grace_seconds, plan,
        },
        workload::Workload,
    },
    model::{Budget, Node, OwnerKind, Pod, Release},
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

pub(super) struct SimulatedDrain<'a> {
    settings: &'a DrainSettings,
    hands_over: bool,
    state: &'a ClusterState,
    node: &'a Node,
    has_room: bool,
    cordoned: Timestamp,
    now: Timestamp,
    deadline: Timestamp,
    /// Those still on the node.
    pods: Vec<Arc<Pod>>,
    /// By pod UID, as are `budgets` and `answers`.
    rows: HashMap<Arc<str>, PodPlan>,
    budgets: HashMap<Arc<str>, Vec<&'a Budget>>,
    answers: HashMap<Arc<str>, Answers>,
    health_changes: HealthChanges,
    workloads: HashMap<Arc<str>, Arc<Workload>>,
    /// The ready replicas of each workload that has one here.
    serving: BTreeMap<Arc<str>, usize>,
    outages: BTreeSet<Arc<str>>,
    /// The pods whose replacements are starting.
    starting: Vec<Arc<Pod>>,
    /// The number of the pods that leave in this round.
    order: usize,
}

impl<'a> SimulatedDrain<'a> {
    pub fn new(
        settings: &'a DrainSettings,
        hands_over: bool,
        state: &'a ClusterState,
        node: &'a Node,
        deadline: Timestamp,
        window: Duration,
    ) -> Self {
        let mut drain = Self {
            settings,
            hands_over,
            state,
            node,
            has_room: state
                .open_nodes
                .iter()
                .any(|other| takes_pods_of(other, node)),
            cordoned: deadline - window,
            // No other drain is to be waited for.
            now: deadline - window + SETTLE,
            deadline,
            pods: Vec::new(),
            rows: HashMap::new(),
            budgets: HashMap::new(),
            answers: HashMap::new(),
            health_changes: HealthChanges::default(),
            workloads: HashMap::new(),
            serving: BTreeMap::new(),
            outages: BTreeSet::new(),
            starting: Vec::new(),
            order: 1,
        };
        for pod in state.pods.get(&node.name).into_iter().flatten() {
            drain.add(pod);
        }
        drain
    }

    fn add(&mut self, pod: &Arc<Pod>) {
        let state = self.state;
        let budgets = state.budgets.as_ref().map(|all| selecting(all, pod));
        let names = |budgets: &Vec<&Budget>| {
            budgets
                .iter()
                .map(|it| it.metadata.name.to_string())
                .collect()
        };
        let row = PodPlan {
            namespace: pod.namespace.to_string(),
            name: pod.name.to_string(),
            fate: PodFate::Stays,
            order: None,
            grace_seconds: grace_seconds(pod, self.settings),
            grace_fits: true,
            budgets: budgets.as_ref().map(names),
            fallback: None,
            reason: None,
        };
        self.rows.insert(pod.uid.clone(), row);
        self.budgets
            .insert(pod.uid.clone(), budgets.unwrap_or_default());
        if let Some(workload) = state.workloads.get(&pod.workload) {
            self.workloads
                .insert(pod.workload.clone(), workload.clone());
        }
        if let Some(count) = state
            .serving
            .get(&pod.workload)
            .filter(|_| pod.is_serving())
        {
            self.serving.insert(pod.workload.clone(), *count);
        }
        self.pods.push(pod.clone());
    }

    pub fn run(mut self, drains: bool) -> NodePlan {
        if !drains {
            self.leave_all("a spot notice starts no drain");
        } else {
            while self.round() {}
        }
        // Whatever is left goes down with the node.
        for pod in std::mem::take(&mut self.pods) {
            self.lose(&pod);
        }
        let mut pods: Vec<_> = self.rows.into_values().collect();
        pods.sort_by_cached_key(|pod| {
            let place = (pod.order.is_none(), pod.order, pod.fate == PodFate::Stays);
            (place, pod.namespace.clone(), pod.name.clone())
        });
        let outage = |workload: &Arc<str>| Outage {
            workload: workload.to_string(),
            replicas: self
                .state
                .serving
                .get(workload)
                .copied()
                .unwrap_or_default(),
        };
        NodePlan {
            node: self.node.name.to_string(),
            outages: self.outages.iter().map(outage).collect(),
            pods,
        }
    }

    fn decisions(&self) -> Vec<PodDecision> {
        let draining = DrainingNode {
            since: self.cordoned,
            deadline: Some(self.deadline),
        };
        plan(&Situation {
            settings: self.settings,
            pods: &self.pods,
            returning: &HashSet::new(),
            answers: &self.answers,
            workloads: &self.workloads,
            draining: &HashMap::from([(self.node.name.clone(), draining)]),
            traffic: &Default::default(),
            knows_drains: true,
            under_way: &HashSet::new(),
            hands_over: self.hands_over,
            hold_stage: None,
            is_tainted: true,
            unreachable_since: None,
            now: self.now,
            cordoned: self.cordoned,
            deadline: Some(self.deadline),
        })
    }

    fn leave_all(&mut self, reason: &str) {
        for row in self.rows.values_mut() {
            row.reason.get_or_insert_with(|| reason.into());
        }
    }

    /// False once nothing more can happen.
    fn round(&mut self) -> bool {
        let (decisions, before) = (self.decisions(), self.pods.len());
        let mut changed = false;
        for decision in &decisions {
            if let Some(mut row) = self.rows.remove(&decision.pod.uid) {
                changed |= self.follow(decision, &mut row);
                self.rows.insert(decision.pod.uid.clone(), row);
            }
        }
        self.order += usize::from(self.pods.len() < before);
        for pod in std::mem::take(&mut self.starting) {
            self.replace(&pod);
        }
        if changed {
            return true;
        }
        let changes = decisions.iter().filter_map(|decision| decision.changes_at);
        let next = changes.filter(|at| *at > self.now).min();
        self.now = next.unwrap_or(self.now);
        next.is_some()
    }

    /// True if that changed what the planner sees.
    fn follow(&mut self, decision: &PodDecision, row: &mut PodPlan) -> bool {
        let pod = &decision.pod;
        if let Some((what, why)) = decision.note {
            row.fallback = Some(format!("it {what}: {why}"));
        }
        if !matches!(decision.fate, Fate::Stays(_)) && !pod.is_finished() {
            let own_end = self.cordoned + Duration::from_secs(row.grace_seconds.into());
            row.grace_fits = pod.deletion.unwrap_or(own_end) <= self.deadline;
        }
        match decision.fate {
            Fate::Protected(reason) => {
                (row.fate, row.reason) = (PodFate::Blocked, Some(format!("it {reason}")));
                return false;
            }
            Fate::Stays(reason) => {
                row.reason = Some(reason.into());
                return false;
            }
            Fate::Waits(reason) => {
                row.reason = Some(format!("waits: {reason}"));
                return false;
            }
            Fate::Leaving | Fate::Stuck(_) => self.remove(pod, row, PodFate::Leaving),
            Fate::Now(Move::Evict { .. }) => return self.evict(pod, row),
            Fate::Now(Move::Delete { grace_seconds }) => {
                row.grace_seconds = grace_seconds;
                self.remove(pod, row, PodFate::Deleted);
            }
            Fate::Now(Move::Release { .. }) => {
                let release = Release {
                    at: self.now - SETTLE,
                    deadline: Some(self.deadline),
                    ..Release::default()
                };
                self.set_release(pod, Some(Box::new(release)));
                self.starting.push(pod.clone());
            }
            Fate::Now(Move::GiveBack { .. }) => {
                self.answers.entry(pod.uid.clone()).or_default().given_back = true;
                self.set_release(pod, None);
            }
            // Only a pod that a real drain has begun to move needs these, and none changes its end.
            Fate::Now(
                Move::RecordDeadline | Move::Reinstate | Move::Abandon { .. } | Move::Unmark,
            ) => {
                self.answers
                    .entry(pod.uid.clone())
                    .or_default()
                    .patch_refused = true;
            }
        }
        true
    }

    fn evict(&mut self, pod: &Arc<Pod>, row: &mut PodPlan) -> bool {
        let budgets = self.budgets.get(&pod.uid).map_or(&[][..], Vec::as_slice);
        if let Some(refusal) = self.health_changes.refusal(pod, budgets) {
            (row.fate, row.reason) = (PodFate::Blocked, Some(refusal));
            let answers = self.answers.entry(pod.uid.clone()).or_default();
            return !std::mem::replace(&mut answers.eviction_refused, true);
        }
        if row.fate == PodFate::Blocked {
            row.reason = Some("waits: its budget needs a replacement to be ready".into());
        } else if pod.owner == OwnerKind::None && pod.released.is_none() && !pod.is_finished() {
            row.reason
                .get_or_insert_with(|| "no controller will replace it".into());
        }
        let fate = if pod.released.is_some() && self.has_room {
            PodFate::Replaced
        } else {
            PodFate::Evicted
        };
        self.remove(pod, row, fate);
        true
    }

    fn remove(&mut self, pod: &Arc<Pod>, row: &mut PodPlan, fate: PodFate) {
        (row.fate, row.order) = (fate, Some(self.order));
        self.pods.retain(|other| other.uid != pod.uid);
        if let Some(workload) = self.workloads.get_mut(&pod.workload) {
            Arc::make_mut(workload)
                .pods
                .retain(|other| other.uid != pod.uid);
        }
        self.lose(pod);
        if pod.is_serving() && pod.owner == OwnerKind::Other && pod.released.is_none() {
            self.starting.push(pod.clone());
        }
    }

    fn lose(&mut self, pod: &Pod) {
        if !pod.is_serving() {
            return;
        }
        if let Some(budgets) = self.budgets.get(&pod.uid) {
            self.health_changes.count(budgets, -1);
        }
        if let Some(count) = self.serving.get_mut(&pod.workload) {
            *count = count.saturating_sub(1);
            if *count == 0 {
                self.outages.insert(pod.workload.clone());
            }
        }
    }

    /// A copy of the pod appears: ready on another node or, with no room, Pending.
    fn replace(&mut self, pod: &Pod) {
        if let Some(workload) = self.workloads.get_mut(&pod.workload) {
            Arc::make_mut(workload).pods.push(Arc::new(Pod {
                uid: format!("{}-replacement", pod.uid).into(),
                node: if self.has_room { "another" } else { "" }.into(),
                created: self.now.as_second(),
                ready: self.has_room,
                ready_changed: self.now.as_second(),
                unschedulable: (!self.has_room).then(|| "".into()),
                ..pod.clone()
            }));
        }
        if !self.has_room {
            return;
        }
        if let Some(budgets) = self.budgets.get(&pod.uid) {
            self.health_changes.count(budgets, 1);
        }
        if let Some(count) = self.serving.get_mut(&pod.workload) {
            *count += 1;
        }
    }

    fn set_release(&mut self, pod: &Pod, released: Option<Box<Release>>) {
        let changed = Arc::new(Pod {
            released,
            ..pod.clone()
        });
        let workload = self.workloads.get_mut(&pod.workload);
        let replicas = workload
            .into_iter()
            .flat_map(|workload| &mut Arc::make_mut(workload).pods);
        for copy in self.pods.iter_mut().chain(replicas) {
            if copy.uid == pod.uid {
                *copy = changed.clone();
            }
        }
    }
}

/// A node's pods are known to tolerate its own taints, and no others.
fn takes_pods_of(other: &Node, node: &Node) -> bool {
    let tolerated = |key: &str, value: &str| {
        node.taints
            .iter()
            .any(|own| own.key == key && own.value == value)
    };
    other.name != node.name
        && other
            .taints
            .iter()
            .all(|taint| taint.effect == "PreferNoSchedule" || tolerated(&taint.key, &taint.value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_with_a_foreign_taint_is_no_room() {
        let node = |name: &str, taints: &str| -> Node {
            serde_json::from_str(&format!(
                r#"{{"metadata":{{"name":"{name}"}},"spec":{{"taints":[{taints}]}}}}"#
            ))
            .unwrap()
        };
        let gpu = r#"{"key":"gpu","effect":"NoSchedule"}"#;
        assert!(takes_pods_of(&node("b", ""), &node("a", gpu)));
        assert!(takes_pods_of(&node("b", gpu), &node("a", gpu)));
        assert!(!takes_pods_of(&node("b", gpu), &node("a", "")));
    }
}
