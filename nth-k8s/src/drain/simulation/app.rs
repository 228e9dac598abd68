//! One Deployment in the model, with its ReplicaSet controller, scheduler, kubelets and budget.

use super::scenario::{AppSpec, Budget, NodeSpec, Rule, ZONES};
use crate::{
    Selector,
    drain::{
        neighbours::{Neighbour, Role},
        workload::Workload,
    },
    model::{OwnerKind, Placement, Pod, PodPhase},
};
use jiff::Timestamp;
use std::{sync::Arc, time::Duration};

/// The pods of a dead node look Ready for this long, and are then removed with it.
pub const NODE_TIMEOUT: i64 = 40;
/// How often a kubelet corrects a Ready condition.
const KUBELET_TICK: i64 = 10;

/// How soon a `WorkloadWatch` finds that a policy enforces owners.
pub const PROBE_DELAY: i64 = 3;

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn node_name(index: usize) -> Arc<str> {
    index.to_string().into()
}

pub struct Replica {
    /// As the API server has it.
    pub pod: Arc<Pod>,
    pub node: Option<usize>,
    ready_at: i64,
    gone_at: Option<i64>,
    /// Its ReplicaSet counts it, by what the controller has seen so far.
    is_counted: bool,
    /// When the controller sees its latest change.
    seen_at: Option<i64>,
    /// Its budget lists it in `disruptedPods`.
    pub is_reserved: bool,
}

/// What befell an application in one run.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub seconds_down: usize,
    pub lost_power: usize,
    pub fewest_serving: usize,
    pub skew: usize,
    /// Pods that were taken from a budget which could not spare them.
    pub past_budget: usize,
    /// Pods with a node that the ReplicaSet deleted.
    pub discarded: usize,
    pub left_released: usize,
}

pub struct App<'a> {
    pub spec: &'a AppSpec,
    nodes: &'a [NodeSpec],
    pub key: Arc<str>,
    pub replicas: Vec<Replica>,
    room: Vec<usize>,
    now: i64,
    created: usize,
    placed: usize,
    cannot_create: bool,
    /// Something has changed that a planner could see.
    pub has_changed: bool,
    pub outcome: Outcome,
}

impl<'a> App<'a> {
    pub fn new(index: usize, spec: &'a AppSpec, nodes: &'a [NodeSpec]) -> Self {
        let mut app = Self {
            spec,
            nodes,
            key: format!("shop/deployments/app{index}").into(),
            replicas: Vec::new(),
            room: spec.room.clone(),
            now: 0,
            created: 0,
            placed: 0,
            cannot_create: false,
            has_changed: true,
            outcome: Outcome {
                fewest_serving: usize::MAX,
                ..Outcome::default()
            },
        };
        for (index, home) in spec.homes.iter().enumerate() {
            app.create(-100);
            app.place(index, *home, -90);
            app.edit(index, |pod| pod.ready = true);
        }
        app
    }

    pub fn edit(&mut self, index: usize, change: impl FnOnce(&mut Pod)) {
        change(Arc::make_mut(&mut self.replicas[index].pod));
        self.has_changed = true;
    }

    /// A change to its labels or its deletion, which the ReplicaSet controller acts on.
    pub fn edit_for_controller(&mut self, index: usize, now: i64, change: impl FnOnce(&mut Pod)) {
        self.edit(index, change);
        self.replicas[index]
            .seen_at
            .get_or_insert(now + self.spec.lag);
    }

    fn create(&mut self, now: i64) {
        let name: Arc<str> = format!("{}-{:02}", &self.key[17..], self.created).into();
        let pod = Pod {
            uid: name.clone(),
            name,
            workload: self.key.clone(),
            owner: OwnerKind::Other,
            created: now,
            ready_changed: now,
            grace_seconds: self.spec.grace,
            placement: Placement {
                spread: (self.spec.rule == Some(Rule::Spread)).then(|| (1, "".into())),
                repels_replicas: self.spec.rule == Some(Rule::OnePerZone),
                needs_taint: false,
            },
            ..Pod::default()
        };
        self.replicas.push(Replica {
            pod: Arc::new(pod),
            node: None,
            ready_at: i64::MAX,
            gone_at: None,
            is_counted: true,
            seen_at: None,
            is_reserved: false,
        });
        (self.created, self.has_changed) = (self.created + 1, true);
    }

    fn place(&mut self, index: usize, node: usize, ready_at: i64) {
        (self.replicas[index].node, self.replicas[index].ready_at) = (Some(node), ready_at);
        self.edit(index, |pod| {
            (pod.node, pod.phase, pod.unschedulable) = (node_name(node), PodPhase::Running, None);
        });
    }

    pub fn delete(&mut self, index: usize, now: i64) {
        let stop = self.replicas[index].node.map_or(0, |_| self.spec.stop);
        self.replicas[index].gone_at = Some(now + stop);
        self.edit_for_controller(index, now, |pod| pod.deletion = Some(at(now + stop)));
    }

    /// A real budget counts a dead node's pods for a while. This one does not, so that `evict`
    /// gets no credit for a disruption that only they would pay for.
    fn healthy(&self) -> usize {
        let serves =
            |it: &Replica| it.pod.ready && it.pod.is_active() && self.now < self.power_off(it);
        self.replicas
            .iter()
            .filter(|it| serves(it) && !it.is_reserved)
            .count()
    }

    /// Whether the Eviction API would accept the pod's eviction.
    pub fn budget_allows(&self, index: usize) -> bool {
        let (pod, floor) = (&self.replicas[index].pod, self.spec.floor());
        let has_owned = self
            .replicas
            .iter()
            .any(|it| it.pod.owner != OwnerKind::None);
        match self.spec.budget {
            None => true,
            // Without an owned pod it cannot learn the count.
            Some(Budget::MaxUnavailable(_)) if !has_owned => false,
            _ if self.replicas[index].is_reserved => self.healthy() >= floor,
            _ => self.healthy() + usize::from(!pod.ready && floor > 0) > floor,
        }
    }

    /// Runs the kubelets, the ReplicaSet controller and the scheduler once.
    pub fn step(&mut self, now: i64) {
        self.now = now;
        self.run_kubelets(now);
        self.reconcile(now);
        self.schedule(now);
    }

    fn power_off(&self, replica: &Replica) -> i64 {
        let notice = replica
            .node
            .and_then(|node| self.nodes[node].notice.as_ref());
        notice.map_or(i64::MAX / 2, |notice| notice.end)
    }

    fn run_kubelets(&mut self, now: i64) {
        for index in (0..self.replicas.len()).rev() {
            let replica = &self.replicas[index];
            let (pod, power_off) = (&replica.pod, self.power_off(replica));
            if now >= power_off + NODE_TIMEOUT && pod.is_active() {
                self.delete(index, now);
                self.replicas[index].gone_at = Some(now);
            } else if replica.gone_at.is_some_and(|gone| gone <= now) && replica.seen_at.is_none() {
                self.replicas.remove(index);
                self.has_changed = true;
            } else if !pod.ready && !pod.withdrawn && now >= replica.ready_at {
                self.edit(index, |pod| (pod.ready, pod.ready_changed) = (true, now));
            } else if pod.withdrawn && now % KUBELET_TICK == 0 && replica.gone_at.is_none() {
                let is_unattended = replica
                    .node
                    .is_some_and(|it| self.nodes[it].crash.contains(&now));
                if is_unattended {
                    self.edit(index, |pod| (pod.ready, pod.withdrawn) = (true, false));
                }
            }
        }
    }

    fn reconcile(&mut self, now: i64) {
        let keeps_owners = self.spec.rule == Some(Rule::NoBarePods);
        for index in 0..self.replicas.len() {
            let replica = &mut self.replicas[index];
            if replica.seen_at.take_if(|at| *at <= now).is_none() {
                continue;
            }
            let is_selected = replica.pod.released.is_none();
            replica.is_counted = is_selected && replica.pod.is_active();
            if replica.pod.is_active() && !keeps_owners {
                let owner = if is_selected {
                    OwnerKind::Other
                } else {
                    OwnerKind::None
                };
                self.edit(index, |pod| pod.owner = owner);
            }
        }
        // Its sync fails for as long as it tries to let go of a pod.
        let is_released = |it: &Replica| !it.is_counted && it.pod.is_active();
        if keeps_owners && self.replicas.iter().any(is_released) {
            let mut marks = self
                .replicas
                .iter()
                .filter_map(|it| it.pod.released.as_ref());
            let is_known = marks.any(|mark| mark.at <= at(now - PROBE_DELAY));
            self.has_changed |= std::mem::replace(&mut self.cannot_create, is_known) != is_known;
            return;
        }
        let wanted = self.spec.replicas();
        let counted = |app: &Self| app.replicas.iter().filter(|it| it.is_counted).count();
        let limit = match self.spec.rule {
            Some(Rule::Quota(extra)) => wanted + extra,
            _ => usize::MAX,
        };
        let used = |app: &Self| {
            app.replicas
                .iter()
                .filter(|it| it.gone_at.is_none_or(|at| at > now))
                .count()
        };
        while counted(self) < wanted && used(self) < limit {
            self.create(now);
        }
        let cannot_create = counted(self) < wanted;
        self.has_changed |=
            std::mem::replace(&mut self.cannot_create, cannot_create) != cannot_create;
        while counted(self) > wanted {
            self.delete_least_ready(now);
        }
    }

    /// By a plain DELETE, which no budget holds.
    fn delete_least_ready(&mut self, now: i64) {
        let counted = self
            .replicas
            .iter()
            .enumerate()
            .filter(|(_, it)| it.is_counted);
        let least =
            counted.min_by_key(|(_, it)| (it.node.is_some(), it.pod.ready, -it.pod.created));
        let Some((index, replica)) = least else {
            return;
        };
        // A give-back can cross the creation of a pod, which then costs nothing to delete.
        let is_under_way = now - replica.pod.created > self.spec.lag;
        if replica.pod.is_active() {
            self.outcome.discarded += usize::from(replica.node.is_some() && is_under_way);
            self.outcome.past_budget +=
                usize::from(replica.pod.ready && !self.budget_allows(index));
            self.delete(index, now);
        }
        self.replicas[index].is_counted = false;
    }

    /// The pods that `counts`, in each zone that has a node.
    fn by_zone(&self, now: i64, counts: impl Fn(&Replica) -> bool) -> [Option<usize>; ZONES] {
        let mut zones = [None; ZONES];
        for (index, node) in self.nodes.iter().enumerate() {
            let ends = node
                .notice
                .as_ref()
                .map_or(i64::MAX, |it| it.end + NODE_TIMEOUT);
            if (node.joins..ends).contains(&now) {
                let here = self
                    .replicas
                    .iter()
                    .filter(|it| it.node == Some(index) && counts(it));
                *zones[node.zone].get_or_insert(0) += here.count();
            }
        }
        zones
    }

    fn schedule(&mut self, now: i64) {
        for index in 0..self.replicas.len() {
            if self.replicas[index].node.is_some() || !self.replicas[index].pod.is_active() {
                continue;
            }
            let is_allowed = |zone: usize| match self.spec.rule {
                // A spread ignores pods that are stopping, and an anti-affinity does not.
                Some(Rule::Spread) => {
                    let zones = self.by_zone(now, |it| it.pod.is_active());
                    zones[zone] == zones.into_iter().flatten().min()
                }
                Some(Rule::OnePerZone) => {
                    self.by_zone(now, |it| it.gone_at.is_none_or(|at| at > now))[zone] == Some(0)
                }
                _ => true,
            };
            let fits = |node: &usize| {
                let spec = &self.nodes[*node];
                self.room[*node] > 0 && spec.joins <= now && is_allowed(spec.zone)
            };
            if let Some(node) = (0..self.nodes.len()).find(fits) {
                let start = self.spec.starts[self.placed % self.spec.starts.len()];
                (self.room[node], self.placed) = (self.room[node] - 1, self.placed + 1);
                self.place(index, node, now + start);
            } else if self.replicas[index].pod.unschedulable.is_none() {
                self.edit(index, |pod| pod.unschedulable = Some("no room".into()));
            }
        }
    }

    /// Takes stock of one second.
    pub fn observe(&mut self, now: i64) {
        let (mut serving, mut cut_off) = (0, 0);
        for replica in &self.replicas {
            let power_off = self.power_off(replica);
            serving += usize::from(replica.pod.ready && replica.pod.is_active() && now < power_off);
            cut_off += usize::from(now == power_off && replica.gone_at.is_none_or(|at| at > now));
        }
        self.outcome.seconds_down += usize::from(serving == 0);
        self.outcome.fewest_serving = self.outcome.fewest_serving.min(serving);
        self.outcome.lost_power += cut_off;
    }

    pub fn finish(mut self, now: i64) -> Outcome {
        let zones = self.by_zone(now, |it| it.pod.is_active());
        let mut zones: Vec<_> = zones.into_iter().flatten().collect();
        // A Pending pod will go to the emptiest zone, once there is room.
        for _ in self.replicas.iter().filter(|it| it.node.is_none()) {
            *zones.iter_mut().min().unwrap() += 1;
        }
        self.outcome.skew = zones.iter().max().unwrap() - zones.iter().min().unwrap();
        self.outcome.left_released = self
            .replicas
            .iter()
            .filter(|it| it.pod.released.is_some())
            .count();
        self.outcome
    }

    /// What a `WorkloadWatch` would make of it.
    pub fn workload(&self) -> Workload {
        let service = Role::Service {
            name: "web".into(),
            keeps_unready: false,
        };
        let budget = Role::Budget {
            desired_healthy: self.spec.floor(),
            expected: self.spec.replicas(),
        };
        let selects_all = |role| Neighbour {
            selector: Selector::default(),
            role,
        };
        Workload {
            desired: self.spec.replicas(),
            min_ready: Duration::from_secs(self.spec.min_ready),
            cannot_create: self.cannot_create,
            pods: self.replicas.iter().map(|it| it.pod.clone()).collect(),
            unreplaceable: (self.spec.rule == Some(Rule::NoSurge)).then_some("maxSurge is 0"),
            neighbours: [service, budget].map(selects_all).into(),
            knows_neighbours: true,
            ..Workload::default()
        }
    }
}
