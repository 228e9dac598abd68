//! Tells the observers which pods are blocked, stuck or waiting, and why.

use super::{
    Drainer,
    departures::Departures,
    overdue::until,
    planner::{Fate, PodDecision, stuck_since},
    pod_watches::PodWatches,
    surroundings::{Watches, any_change},
    workload::Workload,
};
use crate::{
    api::{Priority, list_pods_in},
    model::{Node, OwnerKind, Pod},
};
use jiff::Timestamp;
use nth_core::{Blocker, Job, Step};
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

/// Refusals come in bunches, and one report serves a bunch.
const REPORT_DELAY: Duration = Duration::from_millis(100);
/// Most blocks end sooner, and a storm changes the unscheduled pods thousands of times.
const SCHEDULER_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Default, PartialEq)]
struct Held {
    blocked: Vec<Blocker>,
    waiting: Vec<Blocker>,
    stuck: Vec<Blocker>,
}

#[derive(Default)]
pub(super) struct Holdups {
    current: Held,
    reported: Held,
    report_at: Option<Instant>,
    /// When the clock next makes a pod stuck.
    stuck_at: Option<Instant>,
    /// By the namespaces of the blocked pods.
    unschedulable: Watches<UnschedulablePods, Vec<Arc<Pod>>>,
}

/// The pods of one namespace for which the scheduler has found no node.
pub(super) struct UnschedulablePods {
    pods: watch::Receiver<Vec<Arc<Pod>>>,
    _task: AbortOnDropHandle<()>,
}

impl UnschedulablePods {
    fn watch(pods: Arc<PodWatches>, namespace: Arc<str>) -> Arc<Self> {
        let (sender, receiver) = watch::channel(Vec::new());
        let task = tokio::spawn(async move {
            sleep(SCHEDULER_PAUSE).await;
            let list = list_pods_in(&namespace).fields("spec.nodeName=");
            let mut watcher = pods.of(&"".into(), list, Priority::Background);
            loop {
                if let Ok(mut listed) = watcher.next().await {
                    (listed.items).retain(|it| it.namespace == namespace && is_stranded(it));
                    if !(listed.items.is_empty() && sender.borrow().is_empty()) {
                        sender.send_replace(listed.items);
                    }
                }
                sleep(SCHEDULER_PAUSE).await;
            }
        });
        Arc::new(Self {
            pods: receiver,
            _task: AbortOnDropHandle::new(task),
        })
    }
}

fn is_stranded(pod: &Pod) -> bool {
    pod.unschedulable.is_some() && pod.node.is_empty() && pod.is_active()
}

/// The scheduler's message on the newest of `others` that was to take the pod's place.
pub(crate) fn scheduler_reason(pod: &Pod, others: &[Arc<Pod>]) -> Option<String> {
    let stranded = (others.iter()).filter(|it| is_stranded(it) && it.is_sibling_of(pod));
    let newest = stranded.max_by_key(|it| (it.created, &it.name))?;
    newest.unschedulable.as_deref().map(str::to_owned)
}

impl Holdups {
    /// Call it with each plan, before [`Holdups::see`].
    pub fn see_stuck(&mut self, plan: &[PodDecision], node: &Node) {
        (self.current.stuck, self.stuck_at) = Default::default();
        for PodDecision { pod, fate, .. } in plan {
            let reason = match (fate, stuck_since(pod, node)) {
                (Fate::Stuck(_) | Fate::Leaving, Some((at, why))) if at <= Timestamp::now() => why,
                (Fate::Stuck(reason), _) => (*reason).into(),
                (Fate::Leaving, Some((at, _))) => {
                    let at = Instant::now() + until(at);
                    self.stuck_at = Some(self.stuck_at.map_or(at, |other| other.min(at)));
                    continue;
                }
                _ => continue,
            };
            (self.current.stuck).push(Blocker::new(pod.reference(), None, reason));
        }
    }

    pub fn see(
        &mut self,
        drainer: &Drainer,
        departures: &Departures,
        workloads: &HashMap<Arc<str>, Arc<Workload>>,
    ) {
        let mut earlier = std::mem::take(&mut self.unschedulable);
        let mut explain = |(pod, mut blocker): (&Arc<Pod>, Blocker)| {
            if let Some(workload) = workloads.get(&pod.workload) {
                blocker.unschedulable = scheduler_reason(pod, &workload.pods);
            } else if blocker.budget.is_some() && pod.owner == OwnerKind::Other {
                let name = &pod.namespace;
                let start = || UnschedulablePods::watch(drainer.pods.clone(), name.clone());
                let (_, pods) = self.unschedulable.entry(name.clone()).or_insert_with(|| {
                    earlier.remove(name).unwrap_or_else(|| {
                        let watch = drainer.unschedulable.get_or_start(name, start);
                        (watch.clone(), watch.pods.clone())
                    })
                });
                blocker.unschedulable = scheduler_reason(pod, &pods.borrow_and_update());
            }
            blocker
        };
        self.current.blocked = departures.blocked().map(&mut explain).collect();
        self.current.waiting = departures.waiting().map(&mut explain).collect();
        if self.current != self.reported {
            (self.report_at).get_or_insert_with(|| Instant::now() + REPORT_DELAY);
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.report_at.into_iter().chain(self.stuck_at).min()
    }

    pub async fn changed(&mut self) {
        any_change(&mut self.unschedulable).await;
    }

    pub fn report_if_due(&mut self, job: &Job) {
        self.stuck_at.take_if(|at| *at <= Instant::now());
        if self.report_at.is_some_and(|at| at <= Instant::now()) {
            self.report(job);
        }
    }

    pub fn report(&mut self, job: &Job) {
        self.report_at = None;
        let (now, before) = (&self.current, &self.reported);
        if now.blocked != before.blocked {
            job.report(Step::Blocked(now.blocked.clone()));
        }
        if now.waiting != before.waiting {
            job.report(Step::Waiting(now.waiting.clone()));
        }
        if now.stuck != before.stuck {
            job.report(Step::Stuck(now.stuck.clone()));
        }
        self.reported = now.clone();
    }
}
