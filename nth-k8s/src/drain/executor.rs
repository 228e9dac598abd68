//! Carries out the plan, and plans again whenever anything changes.

use super::{
    Drainer,
    arrivals::Arrivals,
    departures::Departures,
    drainer::pods_found,
    draining,
    holdups::Holdups,
    line::PlaceInLine,
    load_balancers::NodeTargets,
    overdue::{self, Overdue, until},
    planner::{DrainingNode, Fate, PodDecision, Situation, fixed_fate, needs_workload, plan},
    request::{News, Request, RequestUpdate},
    room::RoomRequests,
    surroundings::Surroundings,
    volumes,
};
use crate::{
    Error,
    api::{ObjectList, Priority, Watcher, list_pods_on},
    marks::{MarkedNode, Presence},
    model::{Node, Pod},
};
use futures::FutureExt;
use jiff::Timestamp;
use nth_core::{Action, Job, Outcome, PodExit, Step, Work};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

/// Another drain's start or end sends no signal, and neither does a clock jump.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A node that was seen empty this recently needs no last look.
const JUST_NOW: Duration = Duration::from_millis(100);
/// Each pod that leaves changes about five times. In a storm, one plan serves all that comes in this time.
const STORM_PAUSE: Duration = Duration::from_millis(250);

/// One node's drain. Dropping it stops every request that is still being tried.
pub(crate) struct Drain {
    drainer: Arc<Drainer>,
    target: Arc<MarkedNode>,
    /// The target's Node, as last read.
    node: Arc<Node>,
    cordoned: Timestamp,
    emptied: Option<Instant>,
    deadline: Option<Timestamp>,
    watcher: Watcher<Pod>,
    pods: Option<ObjectList<Pod>>,
    arrivals: Arrivals,
    departures: Departures,
    surroundings: Surroundings,
    /// An agent's look at other agents' drains, while it has a pod that takes turns with theirs.
    other_drains: Option<AbortOnDropHandle<()>>,
    update_sender: mpsc::Sender<News>,
    news: mpsc::Receiver<News>,
    place: PlaceInLine,
    announced: bool,
    holdups: Holdups,
    /// Its pods have gone, but with the node and not before it.
    pub has_died: bool,
    plan_at: Option<Instant>,
    taint_check_at: Instant,
    overdue: Overdue,
    room: Option<Box<RoomRequests>>,
    targets: Option<Box<NodeTargets>>,
}

impl Drain {
    pub fn new(drainer: Arc<Drainer>, target: Arc<MarkedNode>, work: &Work) -> Self {
        let (update_sender, news) = mpsc::channel(256);
        let node = target.node();
        Self {
            watcher: drainer.pods.on(&node.name, Priority::by(work.deadline)),
            overdue: Overdue::new(&drainer),
            surroundings: Surroundings::new(&drainer),
            room: (drainer.reservations.clone()).map(|shared| RoomRequests::new(shared).into()),
            targets: (drainer.load_balancers.get())
                .map(|shared| NodeTargets::new(shared.clone(), target.clone(), work).into()),
            drainer,
            node,
            cordoned: target.marked_at(work).unwrap_or_else(Timestamp::now),
            emptied: None,
            target,
            deadline: work.deadline,
            pods: None,
            arrivals: Arrivals::default(),
            departures: Departures::default(),
            other_drains: None,
            update_sender,
            news,
            place: PlaceInLine::default(),
            announced: false,
            holdups: Holdups::default(),
            has_died: false,
            plan_at: None,
            taint_check_at: Instant::now(),
        }
    }

    /// Asks for room for the pods that are sure to wait, which with `all_wait` is each one.
    /// The evictions ask for those that turn out to.
    pub async fn ask_for_room(&mut self, all_wait: bool, job: &Job) {
        // The evictions meet a failure again, and deal with it.
        let Ok(pods) = self.watcher.next().await else {
            return;
        };
        let (settings, hands_over) = (&self.drainer.settings, !self.drainer.nodes.is_named());
        let all_wait = all_wait || !settings.delay.is_zero();
        let waits = |pod: &&Arc<Pod>| {
            (all_wait || pod.let_finish || pod.is_replaced_once_gone())
                && fixed_fate(pod, settings, hands_over, false).is_none()
        };
        if let Some(room) = &mut self.room {
            room.ask(
                pods.items.iter().filter(waits),
                &self.node,
                self.deadline,
                job,
            );
        }
        self.see(pods);
    }

    /// Evicts until no pod is left that should leave. Gives an outcome if the node dies first.
    ///
    /// A storm keeps a thousand of these futures, so what they rarely wait for is boxed.
    pub async fn evict(&mut self, job: &mut Job) -> Result<Option<Outcome>, Error> {
        let mut work = drain_work(job).await;
        self.node = self.target.node();
        self.cordoned = self.target.marked_at(&work).unwrap_or(self.cordoned);
        self.set_deadline(&work);
        if let Some(targets) = &mut self.targets {
            Box::pin(targets.look_up(&work)).await;
        }
        loop {
            // A newcomer may mean that the cordon is gone, or that another instance has the name.
            if std::mem::take(&mut self.arrivals.unchecked)
                && Box::pin(self.target.check(&work, job, false)).await? == Presence::Lost
            {
                return Ok(Some(Outcome::NodeLost));
            }
            let pods = self.pods.as_ref().map_or(&[][..], |pods| &pods.items);
            self.arrivals.heed(self.target.recordons(), pods);
            self.look_for_taint().await;
            self.departures.forget_old_refusals();
            if self.pods.is_some() && self.advance(job)? && self.confirm_empty(job).await? {
                self.holdups.report(job);
                self.has_died |= Box::pin(overdue::took_its_pods(
                    &self.target,
                    &self.departures,
                    &work,
                    job,
                ))
                .await;
                self.emptied = Some(Instant::now());
                let has_died =
                    self.departures.has_stuck && self.target.node().ready_since.is_none();
                return Ok(has_died.then_some(Outcome::NodeLost));
            }
            if self.arrivals.unchecked {
                continue;
            }
            let wake_at = self
                .holdups
                .wake_at()
                .into_iter()
                .chain(self.plan_at)
                .chain(self.departures.retry_at)
                .fold(self.overdue.check_at, Instant::min);
            tokio::select! {
                biased;
                () = job.changed() => {
                    work = drain_work(job).await;
                    self.set_deadline(&work);
                }
                Some(news) = self.news.recv() => {
                    self.hear(*news, job);
                    self.gather_changes(job).await;
                }
                pods = self.watcher.next() => match pods {
                    Ok(pods) => {
                        self.see(pods);
                        self.gather_changes(job).await;
                    }
                    // An outage must not end a drain under way, nor a restarting server's early refusals.
                    Err(error) if error.is_transient() || self.pods.is_some() => self.drainer.cluster.note_failure(&error),
                    Err(error) => return Err(error),
                },
                () = self.place.advanced() => {}
                () = self.surroundings.changed() => {}
                () = self.holdups.changed() => {}
                () = news_of(&mut self.targets) => {}
                () = sleep_until(wake_at) => {}
            }
            self.holdups.report_if_due(job);
            if self.overdue.check_at <= Instant::now()
                && Box::pin(self.overdue.check(
                    &self.drainer,
                    &self.target,
                    &self.departures,
                    &work,
                    job,
                ))
                .await
            {
                return Ok(Some(Outcome::NodeLost));
            }
        }
    }

    fn hear(&mut self, (uid, update): (Arc<str>, RequestUpdate), job: &Job) {
        self.departures.hear(uid, update, &|step| job.report(step));
    }

    /// In a storm, lets further changes come before the next plan.
    async fn gather_changes(&mut self, job: &Job) {
        // Without the watch, a list may be under way, and would keep its turn through the pause.
        let cluster = &self.drainer.cluster;
        if !(self.announced && cluster.is_crowded() && cluster.watched_pods().is_some()) {
            return;
        }
        let until = Instant::now() + STORM_PAUSE;
        while let Ok(Some(news)) = timeout_at(until, self.news.recv()).await {
            self.hear(*news, job);
        }
        match self.watcher.next().now_or_never() {
            Some(Ok(pods)) => self.see(pods),
            Some(Err(error)) => self.drainer.cluster.note_failure(&error),
            None => {}
        }
    }

    pub fn has_evicted(&self) -> bool {
        self.emptied.is_some()
    }

    /// Evicts the pods that have landed while later stages ran.
    pub async fn look_again(&mut self, job: &mut Job) -> Result<Option<Outcome>, Error> {
        if self.emptied.is_some_and(|at| at.elapsed() < JUST_NOW) {
            return Ok(None);
        }
        self.list_afresh().await?;
        (self.departures.list_is_fresh, self.arrivals.unchecked) = (true, true);
        let outcome = self.evict(job).await?;
        if outcome.is_none() && self.targets.as_ref().is_some_and(|it| it.has_new_targets) {
            self.await_load_balancers(job).await;
        }
        Ok(outcome)
    }

    fn set_deadline(&mut self, work: &Work) {
        self.departures.set_deadline(work.deadline);
        if std::mem::replace(&mut self.deadline, work.deadline) != work.deadline {
            self.place.give_up();
        }
        self.overdue.heed(work.deadline);
        let draining = DrainingNode {
            since: self.cordoned,
            deadline: work.deadline,
        };
        self.drainer.draining.set(&self.node.name, draining);
    }

    fn see(&mut self, pods: ObjectList<Pod>) {
        // A cache or a watch that lags must not turn the clock back.
        if self
            .pods
            .as_ref()
            .is_none_or(|known| pods.version >= known.version)
        {
            self.arrivals.see(&pods.items);
            self.pods = Some(pods);
        }
    }

    /// Reads the node again, if a pod's release waits for its taint.
    async fn look_for_taint(&mut self) {
        let waits = |pod: &Arc<Pod>| {
            pod.placement.needs_taint
                && pod.released.is_none()
                && needs_workload(pod, &self.surroundings.settings)
        };
        if self.node.has_cordon_taint()
            || Instant::now() < self.taint_check_at
            || !self.pods.iter().flat_map(|pods| &pods.items).any(waits)
        {
            return;
        }
        self.taint_check_at = Instant::now() + LONGEST_WAIT;
        match Box::pin(self.drainer.nodes.get(&self.node.name, Priority::Mark)).await {
            Ok(Some(node)) if node.is_same_machine(&self.node) => self.node = node,
            Ok(_) => {}
            Err(error) => self.drainer.cluster.note_failure(&error),
        }
    }

    /// Plans, and starts what the plan calls for. True if no pod has yet to leave.
    fn advance(&mut self, job: &Job) -> Result<bool, Error> {
        let (drainer, dry_run) = (&self.drainer, self.drainer.cluster.is_dry_run());
        let pods = self.pods.as_ref().map_or(&[][..], |pods| &pods.items);
        if !self.surroundings.read_namespaces(drainer, pods) {
            self.plan_at = None;
            return Ok(false);
        }
        let workloads = self.surroundings.read_workloads(drainer, pods);
        let settings = &self.surroundings.settings;
        let replicas = workloads.values().flat_map(|workload| &workload.pods);
        let hands_over = !drainer.nodes.is_named();
        let traffic = self.targets.as_mut().map(|targets| {
            let leaves = |pod: &Pod| {
                let is_returning = self.arrivals.returning.contains(&pod.uid);
                let fate = fixed_fate(pod, settings, hands_over, is_returning);
                matches!(fate, None | Some(Fate::Leaving))
            };
            let pods: Vec<_> = pods.iter().map(|pod| (&**pod, leaves(pod))).collect();
            targets.judge(&pods, &workloads, settings.endpoint_removal_delay, job)
        });
        let situation = Situation {
            traffic: &traffic.unwrap_or_default(),
            settings,
            pods,
            returning: &self.arrivals.returning,
            answers: &self.departures.answers,
            workloads: &workloads,
            draining: &drainer.draining.among(replicas.map(|pod| &pod.node)),
            knows_drains: !drainer.nodes.is_named()
                || (self.other_drains.is_some() && drainer.draining.knows_others()),
            under_way: &self.surroundings.under_way(),
            hands_over,
            hold_stage: None,
            is_tainted: self.node.has_cordon_taint(),
            unreachable_since: self.target.node().unreachable_since,
            now: Timestamp::now(),
            cordoned: self.cordoned,
            deadline: self.deadline,
        };
        let plan = plan(&situation);
        if !std::mem::replace(&mut self.announced, true) {
            job.report(pods_found(plan.iter().map(|decision| {
                let is_protected =
                    self.deadline.is_some() && matches!(decision.fate, Fate::Protected(_));
                (
                    &decision.pod,
                    is_protected || matches!(decision.fate, Fate::Stays(_)),
                )
            })));
            for pod in pods {
                for warning in settings.warnings(pod) {
                    let pod = pod.reference();
                    job.report(Step::AnnotationIgnored { pod, warning });
                }
            }
        }
        // As with kubectl, one protected pod keeps all in place. With a deadline that saves nothing,
        // so the drain fails only once the others have left.
        let protection = refuse_protected(&self.node, &plan);
        if self.deadline.is_none() && protection.is_err() {
            return protection.map(|()| false);
        }
        if dry_run {
            for decision in plan
                .iter()
                .filter(|decision| matches!(decision.fate, Fate::Now(_) | Fate::Waits(_)))
            {
                job.report(Step::PodLeaving {
                    pod: decision.pod.reference(),
                    exit: PodExit::DryRun,
                });
            }
            self.departures.list_is_fresh = true;
            return protection.map(|()| true);
        }
        if let Some(room) = &mut self.room {
            room.follow(&plan, &situation, &self.node, job);
        }
        let takes_turns = plan.iter().any(|decision| decision.takes_turns);
        if takes_turns && drainer.nodes.is_named() && self.other_drains.is_none() {
            let task = tokio::spawn(draining::follow_others(
                drainer.cluster.clone(),
                drainer.draining.clone(),
            ));
            self.other_drains = Some(AbortOnDropHandle::new(task));
        }
        let waits = takes_turns || plan.iter().any(|it| matches!(it.fate, Fate::Waits(_)));
        let next_change = plan
            .iter()
            .filter_map(|decision| decision.changes_at)
            .min()
            .map(until);
        self.plan_at = next_change
            .map(|wait| Instant::now() + if waits { wait.min(LONGEST_WAIT) } else { wait });
        self.holdups.see_stuck(&plan, &self.target.node());
        self.departures
            .follow(plan, &|step| job.report(step), |pod, what| {
                let (deadline, updates) = (self.deadline, &self.update_sender);
                let workload = self.surroundings.workload_watch(pod);
                (self.place.is_reached(&drainer.cluster, deadline))
                    .then(|| Request::start(drainer, pod, what, workload, deadline, updates))
            });
        self.holdups.see(drainer, &self.departures, &workloads);
        if !self.departures.is_empty() {
            return Ok(false);
        }
        protection.map(|()| true)
    }

    /// Makes sure that "no pods left" is not an old view.
    async fn confirm_empty(&mut self, job: &Job) -> Result<bool, Error> {
        if self.departures.list_is_fresh || self.drainer.settings.use_apiserver_cache {
            return Ok(true);
        }
        Box::pin(self.list_afresh()).await?;
        Ok(!self.arrivals.unchecked && self.advance(job)?)
    }

    async fn list_afresh(&mut self) -> Result<(), Error> {
        let (list, priority) = (list_pods_on(&self.node.name), Priority::by(self.deadline));
        let pods = Box::pin(self.drainer.cluster.list(&list, priority)).await?;
        self.arrivals.see(&pods.items);
        self.pods = Some(pods);
        Ok(())
    }

    pub async fn await_volumes(&mut self, job: &mut Job) -> Result<(), Error> {
        let staying = self.pods.as_ref().map_or(&[][..], |pods| &pods.items);
        volumes::await_detach(&self.drainer, &self.node, staying, job).await
    }

    pub async fn await_load_balancers(&mut self, job: &mut Job) {
        if let Some(targets) = &mut self.targets {
            targets.await_deregistration(job).await;
        }
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.drainer.draining.remove(&self.node.name);
    }
}

/// The job's work. If that is no longer a drain, this waits to be dropped.
async fn drain_work(job: &mut Job) -> Arc<Work> {
    loop {
        let work = job.work();
        if work.action == Action::Drain {
            return work;
        }
        job.changed().await;
    }
}

async fn news_of(targets: &mut Option<Box<NodeTargets>>) {
    match targets {
        Some(targets) => targets.changed().await,
        None => std::future::pending().await,
    }
}

fn refuse_protected(node: &Node, plan: &[PodDecision]) -> Result<(), Error> {
    let reasons: Vec<String> = plan
        .iter()
        .filter_map(|decision| match decision.fate {
            Fate::Protected(reason) => Some(format!("{} {reason}", decision.pod.reference())),
            _ => None,
        })
        .collect();
    if reasons.is_empty() {
        return Ok(());
    }
    Err(Error::Undrainable {
        node: node.name.to_string(),
        reasons: reasons.join("; "),
    })
}
