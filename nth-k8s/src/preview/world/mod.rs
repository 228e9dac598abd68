//! A model of the cluster that answers a simulated drain: its clock, kubelets and controllers.

mod replacements;
mod uptime;

pub(super) use uptime::{Loss, Uptime};

use super::{
    luck::Luck,
    reclaim::{Original, Reclaim},
    scheduler::{Refusal, Scheduler, Shape},
};
use crate::{
    budgets::HealthChanges,
    drain::workload::Workload,
    model::{Pod, Release},
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

/// From the deadline until Kubernetes has deleted a dead Node and its pods.
const NODE_DELETION: Duration = Duration::from_secs(60);

type Uid = Arc<str>;

/// A pod of a lost node, or a replacement.
struct Tracked<'a> {
    pod: Arc<Pod>,
    original: &'a Original<'a>,
    shape: Arc<Shape>,
    /// Its controller has been set to make another.
    is_replaced: bool,
    /// Why it has no node, once the scheduler has tried.
    refusal: Option<Refusal>,
}

enum Event<'a> {
    /// A controller is due to replace this pod.
    Due(&'a Original<'a>),
    Ready(Uid),
    Gone(Uid),
    PowerOff,
    NodesDeleted,
}

pub(super) struct World<'a> {
    reclaim: &'a Reclaim<'a>,
    luck: Luck<'a>,
    scheduler: Scheduler<'a>,
    pub now: Timestamp,
    /// The pods of each lost node.
    pub nodes: BTreeMap<Arc<str>, Vec<Arc<Pod>>>,
    /// Those that the planner needs.
    pub workloads: HashMap<Arc<str>, Arc<Workload>>,
    /// The replacements that have landed on a lost node.
    pub returning: HashSet<Uid>,
    /// Of each workload that has a serving pod on a lost node.
    pub uptimes: HashMap<&'a str, Uptime>,
    health: HealthChanges,
    pods: HashMap<Uid, Tracked<'a>>,
    agenda: BTreeMap<Timestamp, Vec<Event<'a>>>,
    /// The pods whose replacements are due, and have yet to be made.
    due: Vec<&'a Original<'a>>,
    /// The replacements that wait for the scheduler.
    pending: Vec<Uid>,
    /// For each StatefulSet that starts its pods in order, the ordinals that are not Ready.
    gaps: HashMap<&'a str, BTreeSet<u32>>,
    made: usize,
}

impl<'a> World<'a> {
    pub fn new(reclaim: &'a Reclaim<'a>, luck: Luck<'a>) -> Self {
        let setting = reclaim.setting;
        let name = |host: &usize| setting.layout.hosts[*host].node.name.clone();
        let mut world = Self {
            reclaim,
            luck,
            scheduler: Scheduler::new(setting.layout, &reclaim.is_lost),
            now: setting.cordoned,
            nodes: reclaim
                .hosts
                .iter()
                .map(|it| (name(it), Vec::new()))
                .collect(),
            workloads: HashMap::new(),
            returning: HashSet::new(),
            uptimes: HashMap::new(),
            health: HealthChanges::default(),
            pods: HashMap::new(),
            agenda: BTreeMap::from([
                (setting.deadline, vec![Event::PowerOff]),
                (setting.deadline + NODE_DELETION, vec![Event::NodesDeleted]),
            ]),
            due: Vec::new(),
            pending: Vec::new(),
            gaps: HashMap::new(),
            made: 0,
        };
        reclaim.pods.iter().for_each(|pod| world.admit(pod));
        world
    }

    fn admit(&mut self, original: &'a Original<'a>) {
        let (pod, state) = (original.pod, self.reclaim.setting.state);
        self.nodes
            .entry(pod.node.clone())
            .or_default()
            .push(pod.clone());
        if let Some(workload) = state.workloads.get(&pod.workload) {
            self.workloads
                .insert(pod.workload.clone(), workload.clone());
        }
        if pod.is_serving() && !pod.workload.is_empty() {
            let uptime = Uptime::new(original.baseline.serving);
            self.uptimes.insert(&pod.workload, uptime);
        }
        self.note_order(pod);
        let has_successor =
            pod.released.is_some() || (pod.deletion.is_some() && !pod.is_replaced_once_gone());
        self.track(pod.clone(), original, has_successor);
        if let Some(end) = pod.deletion.filter(|_| original.stuck.is_none()) {
            let left = Duration::try_from(end.duration_since(self.now)).unwrap_or_default();
            let left = left.max(Duration::from_secs(1));
            self.after(self.luck.stop(pod, left), Event::Gone(pod.uid.clone()));
        }
    }

    fn track(&mut self, pod: Arc<Pod>, original: &'a Original<'a>, is_replaced: bool) {
        let tracked = Tracked {
            pod: pod.clone(),
            original,
            shape: original.shape.clone(),
            is_replaced,
            refusal: None,
        };
        self.pods.insert(pod.uid.clone(), tracked);
    }

    fn after(&mut self, time: Duration, event: Event<'a>) {
        self.agenda.entry(self.now + time).or_default().push(event);
    }

    pub fn next_event(&self) -> Option<Timestamp> {
        self.agenda.keys().next().copied()
    }

    /// Moves the clock, no further than to the next event, and lets all that is due happen.
    pub fn advance(&mut self, to: Timestamp) {
        self.now = to;
        loop {
            for event in self.agenda.remove(&to).into_iter().flatten() {
                self.happen(event);
            }
            self.make_replacements();
            self.place_replacements();
            if !self.agenda.contains_key(&to) {
                return;
            }
        }
    }

    fn happen(&mut self, event: Event<'a>) {
        let has_power = self.now < self.reclaim.setting.deadline;
        match event {
            Event::Due(original) => self.due.push(original),
            Event::Ready(uid) if has_power || !self.returning.contains(&uid) => {
                self.set_ready(&uid, true)
            }
            Event::Gone(uid) if has_power => self.remove(&uid),
            Event::Ready(_) | Event::Gone(_) => {}
            Event::PowerOff => (self.lost_pods().iter()).for_each(|uid| self.set_ready(uid, false)),
            Event::NodesDeleted => {
                self.scheduler.are_deleted = true;
                self.lost_pods().iter().for_each(|uid| self.remove(uid));
            }
        }
    }

    fn lost_pods(&self) -> Vec<Uid> {
        self.nodes
            .values()
            .flatten()
            .map(|pod| pod.uid.clone())
            .collect()
    }

    /// Why the API server would refuse the pod's eviction now.
    pub fn refusal(&self, pod: &Pod) -> Option<String> {
        let budgets = &self.pods.get(&pod.uid)?.original.budgets;
        self.health.refusal(pod, budgets)
    }

    /// Whether the pod's workload has as many ready pods without it as it wants.
    pub fn has_surplus(&self, pod: &Pod) -> bool {
        let desired = self.workloads.get(&pod.workload).map(|it| it.desired);
        (self.uptimes.get(&*pod.workload)).is_some_and(|it| Some(it.serving) > desired)
    }

    /// Evicts or deletes a pod.
    pub fn stop(&mut self, uid: &Uid, grace: Duration) {
        self.set_ready(uid, false);
        let end = self.now + grace;
        let Some(tracked) = self.update(uid, |pod| pod.deletion = Some(end)) else {
            return;
        };
        let (original, shape) = (tracked.original, tracked.shape.clone());
        let mut takes = Duration::ZERO;
        if !original.pod.is_finished() {
            self.scheduler.change(&shape, original.host, 0, -1);
            takes = self.luck.stop(original.pod, grace);
        }
        if !original.blocks_replacement {
            self.replace(uid);
        }
        self.after(takes, Event::Gone(uid.clone()));
    }

    /// Takes a pod out of its ReplicaSet.
    pub fn release(&mut self, uid: &Uid) {
        let release = Release {
            at: self.now,
            deadline: Some(self.reclaim.setting.deadline),
            ..Release::default()
        };
        let Some(tracked) = self.update(uid, |pod| pod.released = Some(Box::new(release))) else {
            return;
        };
        let (original, shape) = (tracked.original, Arc::new(tracked.shape.released()));
        tracked.shape = shape.clone();
        self.scheduler.change(original.shape, original.host, -1, -1);
        self.scheduler.change(&shape, original.host, 1, 1);
        self.replace(uid);
    }

    pub fn give_back(&mut self, uid: &Uid) {
        self.update(uid, |pod| pod.released = None);
    }

    fn set_ready(&mut self, uid: &Uid, ready: bool) {
        let now = self.now;
        let changes = |it: &Tracked| it.pod.is_active() && it.pod.is_serving() != ready;
        if !self.pods.get(uid).is_some_and(changes) {
            return;
        }
        let set = |pod: &mut Pod| {
            (pod.ready, pod.withdrawn, pod.ready_changed) = (ready, false, now.as_second());
        };
        let Some(original) = self.update(uid, set).map(|tracked| tracked.original) else {
            return;
        };
        self.health
            .count(&original.budgets, if ready { 1 } else { -1 });
        self.note_gap(original.pod, !ready);
        match self.uptimes.get_mut(&*original.pod.workload) {
            Some(uptime) if ready => uptime.gain(now),
            Some(uptime) => uptime.lose(uid, now),
            None => {}
        }
    }

    /// Takes a pod of a lost node out of the API server.
    fn remove(&mut self, uid: &Uid) {
        self.replace(uid);
        let Some(Tracked {
            pod,
            original,
            shape,
            ..
        }) = self.pods.remove(uid)
        else {
            return;
        };
        if !pod.is_finished() {
            self.scheduler
                .change(&shape, original.host, -1, -i32::from(pod.is_active()));
        }
        for pods in self.lists_of(&pod) {
            if let Some(place) = pods.iter().rposition(|it| Arc::ptr_eq(it, &pod)) {
                pods.swap_remove(place);
            }
        }
    }

    /// Changes a pod, wherever the planner sees it.
    fn update(&mut self, uid: &Uid, change: impl FnOnce(&mut Pod)) -> Option<&mut Tracked<'a>> {
        let old = self.pods.get(uid)?.pod.clone();
        let mut new = Pod::clone(&old);
        change(&mut new);
        let new = Arc::new(new);
        for pods in self.lists_of(&old) {
            if let Some(copy) = pods.iter_mut().rfind(|it| Arc::ptr_eq(it, &old)) {
                *copy = new.clone();
            }
        }
        let tracked = self.pods.get_mut(uid)?;
        tracked.pod = new;
        Some(tracked)
    }

    /// Those of its node and its workload, where they are kept.
    fn lists_of(&mut self, pod: &Pod) -> impl Iterator<Item = &mut Vec<Arc<Pod>>> + use<'_> {
        let workload = self.workloads.get_mut(&pod.workload);
        let replicas = workload.map(|it| &mut Arc::make_mut(it).pods);
        self.nodes.get_mut(&pod.node).into_iter().chain(replicas)
    }
}
