//! Moves the pods of one workload that the eviction guard holds, with a drain's planner and requests.

use super::{
    DrainSettings, Drainer,
    departures::Departures,
    overdue::until,
    planner::{Answers, PodDecision, Situation, plan},
    request::{News, Request, RequestUpdate},
    workload::Workload,
    workload_watch::WorkloadWatch,
};
use crate::{
    api::Reflector,
    model::{Hold, HoldStage, Node, Pod},
    nodes::NodeClaims,
    record::Record,
};
use jiff::Timestamp;
use nth_core::Step;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};

/// Neither a change to a node nor the end of a hold sends a signal.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// A large workload changes thousands of times, and one plan serves a batch of changes.
const BATCH_PAUSE: Duration = Duration::from_millis(50);

/// What a hold's plan takes from the clock and the pod's node. Pods that share it are planned together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Circumstances {
    pub stage: HoldStage,
    pub deadline: Option<Timestamp>,
    pub is_tainted: bool,
}

impl Circumstances {
    pub fn of(hold: &Hold, node: Option<&Node>, claims: &NodeClaims, now: Timestamp) -> Self {
        let record = node.map(Record::of).unwrap_or_default();
        let events = || record.events.iter().filter(|entry| !entry.over);
        let stage = match hold.stage(node, now) {
            // A drain of ours needs the pods that are released, however long it takes.
            HoldStage::Abandoned | HoldStage::Over if events().any(|it| it.is_open()) => {
                HoldStage::Passing
            }
            stage => stage,
        };
        Self {
            stage,
            deadline: (events().filter_map(|entry| entry.event.deadline))
                .chain(node.and_then(|node| claims.forced_end(node)))
                .min(),
            is_tainted: node
                .is_some_and(|it| it.has_cordon_taint() || it.closures.has_autoscalers()),
        }
    }
}

/// What the plans for one workload's held pods share.
pub(crate) struct HeldPlanner<'a> {
    pub settings: &'a DrainSettings,
    pub workload: Option<Arc<Workload>>,
    pub answers: &'a HashMap<Arc<str>, Answers>,
    pub under_way: HashSet<Arc<str>>,
    pub now: Timestamp,
}

impl HeldPlanner<'_> {
    pub fn plan(&self, pods: &[Arc<Pod>], circumstances: Circumstances) -> Vec<PodDecision> {
        let key = pods.first().map(|pod| pod.workload.clone());
        let holds = pods.iter().filter_map(|pod| pod.hold.as_ref());
        plan(&Situation {
            settings: self.settings,
            pods,
            returning: &HashSet::new(),
            answers: self.answers,
            workloads: &key.zip(self.workload.clone()).into_iter().collect(),
            draining: &HashMap::new(),
            traffic: &Default::default(),
            knows_drains: true,
            under_way: &self.under_way,
            hands_over: true,
            is_tainted: circumstances.is_tainted,
            unreachable_since: None,
            now: self.now,
            cordoned: holds.map(|hold| hold.since).min().unwrap_or(self.now),
            deadline: circumstances.deadline,
            hold_stage: Some(circumstances.stage),
        })
    }
}

/// Hears how the moves go.
pub(crate) trait HoldObserver: Send + Sync {
    fn step(&self, step: Step);
    /// The pod's hold has run out before it could be evicted.
    fn expired(&self, pod: &Pod);
}

type WatchedWorkload = (Arc<WorkloadWatch>, watch::Receiver<Option<Arc<Workload>>>);

struct HeldPods {
    drainer: Arc<Drainer>,
    observer: Arc<dyn HoldObserver>,
    departures: Departures,
    workload: Option<WatchedWorkload>,
    updates: mpsc::Sender<News>,
    /// The UIDs of the pods whose hold lasted at the last plan.
    holding: HashSet<Arc<str>>,
    /// The UIDs of the pods that have been reported as blocked.
    blocked: HashSet<Arc<str>>,
}

/// Runs until no pod of the workload has the guard's mark. Dropping it stops every request.
pub(crate) async fn move_held_pods(
    drainer: Arc<Drainer>,
    all_pods: Arc<Reflector<Pod>>,
    workload: Arc<str>,
    observer: Arc<dyn HoldObserver>,
) {
    let (updates, mut news) = mpsc::channel(256);
    let mut changes = all_pods.changes(&workload);
    let mut held = HeldPods {
        drainer,
        observer,
        departures: Departures::default(),
        workload: None,
        updates,
        holding: HashSet::new(),
        blocked: HashSet::new(),
    };
    loop {
        while let Ok(update) = news.try_recv() {
            held.hear(*update);
        }
        let mut wait = LONGEST_WAIT;
        if let Some(mut pods) = all_pods.group(&workload) {
            pods.items.retain(|pod| pod.hold.is_some());
            let next_change = held.advance(&pods.items);
            if pods.items.is_empty() && held.departures.is_empty() {
                return;
            }
            wait = next_change.map_or(wait, |at| wait.min(until(at)));
        }
        tokio::select! {
            Some(update) = news.recv() => held.hear(*update),
            _ = changes.changed() => {}
            () = changed(&mut held.workload) => {}
            () = sleep(wait) => {}
        }
        sleep(BATCH_PAUSE).await;
    }
}

async fn changed(workload: &mut Option<WatchedWorkload>) {
    if let Some((_, state)) = workload
        && state.changed().await.is_ok()
    {
        return;
    }
    std::future::pending().await
}

impl HeldPods {
    fn hear(&mut self, (uid, update): (Arc<str>, RequestUpdate)) {
        (self.departures).hear(uid, update, &|step| self.observer.step(step));
    }

    /// Plans, and starts what the plan calls for. Returns when the clock next changes the plan.
    fn advance(&mut self, pods: &[Arc<Pod>]) -> Option<Timestamp> {
        let now = Timestamp::now();
        let groups = self.by_circumstances(pods, now);
        self.departures.forget_old_refusals();

        // A mark that is only remembered must not keep its workload's reads going.
        let moving = groups.iter().find_map(|(circumstances, pods)| {
            let is_holding = circumstances.stage == HoldStage::Holding;
            (pods.iter()).find(|pod| pod.is_active() && (is_holding || pod.released.is_some()))
        });
        let watch = |pod: &Arc<Pod>| {
            let watch = (self.drainer.workloads).of(pod, self.drainer.settings.strategy_of(pod));
            (watch.clone(), watch.state.clone())
        };
        self.workload = moving.map(|pod| self.workload.take().unwrap_or_else(|| watch(pod)));

        let planner = HeldPlanner {
            settings: &self.drainer.settings,
            under_way: (self.workload.iter())
                .flat_map(|it| it.0.under_way())
                .collect(),
            workload: (self.workload.as_mut()).and_then(|it| it.1.borrow_and_update().clone()),
            answers: &self.departures.answers,
            now,
        };
        let (mut plan, mut deadlines) = (Vec::new(), HashMap::new());
        for (circumstances, pods) in &groups {
            plan.extend(planner.plan(pods, *circumstances));
            deadlines.extend(pods.iter().map(|pod| (&pod.uid, circumstances.deadline)));
        }
        let next_change = plan.iter().filter_map(|decision| decision.changes_at).min();
        let workload = self.workload.as_ref().map(|it| &it.0);
        self.departures
            .follow(plan, &|step| self.observer.step(step), |pod, what| {
                let deadline = deadlines.get(&pod.uid).copied().flatten();
                Some(Request::start(
                    &self.drainer,
                    pod,
                    what,
                    workload,
                    deadline,
                    &self.updates,
                ))
            });
        let mut blocked: Vec<_> = self.departures.blocked().map(|(_, it)| it).collect();
        blocked.retain(|it| self.blocked.insert(it.pod.uid.clone()));
        if !blocked.is_empty() {
            self.observer.step(Step::Blocked(blocked));
        }
        next_change
    }

    /// Sorts the pods, and reports each hold that has run out since the last time.
    fn by_circumstances(
        &mut self,
        pods: &[Arc<Pod>],
        now: Timestamp,
    ) -> HashMap<Circumstances, Vec<Arc<Pod>>> {
        let held_before = std::mem::take(&mut self.holding);
        let mut groups = HashMap::<_, Vec<_>>::new();
        for (pod, hold) in pods
            .iter()
            .filter_map(|pod| Some((pod, pod.hold.as_ref()?)))
        {
            let node = self.drainer.nodes.last_seen(&pod.node);
            let circumstances = Circumstances::of(hold, node.as_deref(), &self.drainer.claims, now);
            match circumstances.stage {
                HoldStage::Holding => drop(self.holding.insert(pod.uid.clone())),
                HoldStage::Passing if pod.is_active() && held_before.contains(&pod.uid) => {
                    self.observer.expired(pod);
                }
                _ => {}
            }
            groups.entry(circumstances).or_default().push(pod.clone());
        }
        groups
    }
}
