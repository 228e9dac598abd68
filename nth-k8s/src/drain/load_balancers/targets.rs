//! One drain's view of the load balancers: which pods must wait, and when the node may leave them.

use super::{
    LoadBalancers,
    frontends::{Frontend, Frontends},
    polls::{Answer, Poll, Targets},
};
use crate::{
    drain::{planner::Traffic, workload::Workload},
    marks::MarkedNode,
    model::Pod,
};
use jiff::Timestamp;
use nth_core::{Job, Step, Work, error_chain};
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

/// How long the evictions wait to learn which groups there are. That is nearly always known already.
const LOOK_UP: Duration = Duration::from_secs(3);
/// How long they wait for an API that fails.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long they wait, after the label, for the controller to deregister the node.
const DEREGISTERS_WITHIN: Duration = Duration::from_secs(30);
/// A pod that has been Ready for longer is no replacement, and is not asked about.
const NEW_FOR_SECONDS: i64 = 600;

pub(crate) struct NodeTargets {
    pub(super) shared: Arc<LoadBalancers>,
    pub(super) instance_id: String,
    pub(super) frontends: Arc<Frontends>,
    /// The groups of its Auto Scaling group, or why they are not known. `None` before the look-up.
    pub(super) attached: Option<Result<Vec<Arc<str>>, String>>,
    /// The groups and addresses of the pods that have left it, or must.
    pub(super) pod_targets: BTreeSet<(Arc<str>, IpAddr)>,
    /// The groups that the latest round asked about, and the round before.
    polls: HashMap<Arc<str>, Arc<Poll>>,
    earlier_polls: HashMap<Arc<str>, Arc<Poll>>,
    answered: watch::Receiver<()>,
    node: Arc<MarkedNode>,
    /// When the label was asked for, and the write.
    exclusion: Option<(Instant, AbortOnDropHandle<()>)>,
    /// The new pods whose targets were seen healthy.
    reachable: HashSet<Arc<str>>,
    has_reported_failure: bool,
}

/// Whether a `Local` Service can do without the node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cover {
    /// No load balancer sends its requests here.
    Unused,
    /// Other nodes serve it too.
    Covered,
    Pending,
    /// This node may be its only target.
    Uncovered,
}

impl NodeTargets {
    pub fn new(shared: Arc<LoadBalancers>, node: Arc<MarkedNode>, work: &Work) -> Self {
        Self {
            instance_id: work.instance_id.clone(),
            frontends: Arc::default(),
            attached: None,
            pod_targets: BTreeSet::new(),
            polls: HashMap::new(),
            earlier_polls: HashMap::new(),
            answered: shared.polls.answered.subscribe(),
            shared,
            node,
            exclusion: None,
            reachable: HashSet::new(),
            has_reported_failure: false,
        }
    }

    /// Finds the target groups, unless that has been tried.
    pub async fn look_up(&mut self, work: &Work) {
        if self.attached.is_none() {
            self.look_up_within(LOOK_UP, work).await;
        }
    }

    pub(super) async fn look_up_within(&mut self, limit: Duration, work: &Work) {
        let events = || work.events.iter().map(|(record, _)| &record.event);
        let hooked = events().filter_map(|event| Some(&event.hook.as_ref()?.group));
        let tagged = events().map(|event| &event.instance.auto_scaling_group);
        let attached = async {
            match hooked.chain(tagged).find(|name| !name.is_empty()) {
                Some(name) => self.shared.source.attached_groups(name).await,
                None => Ok(Vec::new()),
            }
        };
        let mut frontends = self.shared.frontends.current.clone();
        let listed = async { frontends.wait_for(Option::is_some).await.is_ok() };
        let (attached, _) = tokio::join!(timeout(limit, attached), timeout(limit, listed));
        self.attached = Some(match attached {
            Ok(Ok(groups)) => Ok(groups.into_iter().map(Into::into).collect()),
            Ok(Err(error)) => Err(error_chain(&*error)),
            Err(_) => Err(format!("no answer within {limit:?}")),
        });
    }

    /// Waits for news of a group that the latest round asked about.
    pub async fn changed(&mut self) {
        if self.polls.is_empty() || self.answered.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// What the planner must know. Puts the exclusion label on once that is safe.
    /// Each of the node's pods comes with whether it must leave.
    pub fn judge<'a>(
        &mut self,
        pods: impl Iterator<Item = (&'a Pod, bool)>,
        workloads: &HashMap<Arc<str>, Arc<Workload>>,
        job: &Job,
    ) -> Traffic {
        self.begin_round();
        let (frontends, node) = (self.frontends.clone(), self.node.node());
        let mut traffic = Traffic::default();
        let newest = Timestamp::now().as_second() - NEW_FOR_SECONDS;
        for pod in workloads.values().flat_map(|workload| &workload.pods) {
            let is_new = pod.is_serving() && pod.ready_changed > newest && pod.node != node.name;
            if is_new && !self.reachable.contains(&pod.uid) && self.is_registering(pod, job) {
                traffic.registering.insert(pod.uid.clone());
            }
        }
        let (mut is_safe, mut will_be_safe) = (frontends.knows_services, frontends.knows_services);
        for (pod, leaves) in pods {
            for frontend in frontends.of(pod) {
                for group in frontend.groups(true).filter(|_| leaves) {
                    let addresses = pod.addresses.iter().flatten();
                    (self.pod_targets).extend(addresses.map(|it| (group.clone(), *it)));
                }
                if !pod.is_serving() || !frontend.goes_through_node() {
                    continue;
                }
                let cover = self.cover(frontend, job);
                is_safe &= cover <= Cover::Covered;
                will_be_safe &= leaves || cover != Cover::Uncovered;
                // Only the controller heeds the label, and so only its groups are waited for.
                let is_bound = frontend.groups(false).next().is_some();
                if is_bound && matches!(cover, Cover::Covered | Cover::Pending) {
                    traffic.behind_node.insert(pod.uid.clone());
                }
            }
        }
        if is_safe {
            self.exclude(job);
        }
        let may_wait = match &self.exclusion {
            Some((since, _)) => since.elapsed() < DEREGISTERS_WITHIN,
            None => will_be_safe,
        };
        if !may_wait {
            traffic.behind_node.clear();
        }
        self.end_round();
        traffic
    }

    /// Whether a load balancer that can reach other pods cannot reach this one yet.
    fn is_registering(&mut self, pod: &Pod, job: &Job) -> bool {
        let (frontends, shared) = (self.frontends.clone(), self.shared.clone());
        let has_address = |targets: &Targets| {
            (pod.addresses.iter().flatten()).any(|it| targets.is_healthy(&it.to_string()))
        };
        let has_node = |targets: &Targets| {
            let mut nodes = targets
                .healthy()
                .filter_map(|id| shared.nodes.indexed_as(id));
            nodes.any(|node| node.name == pod.node)
        };
        let (mut is_awaited, mut is_healthy) = (false, true);
        let mut see = |answer: Answer, has_pod: &dyn Fn(&Targets) -> bool| match answer {
            Answer::Known(targets) if has_pod(&targets) => {}
            // With no healthy target at all, the old pod is no better than the new.
            Answer::Known(targets) if targets.healthy().next().is_none() => is_healthy = false,
            Answer::Unavailable(_) => is_healthy = false,
            Answer::Known(_) | Answer::Pending => (is_awaited, is_healthy) = (true, false),
        };
        for frontend in frontends.of(pod) {
            for group in frontend.groups(true) {
                see(self.ask(group, PATIENCE, job), &has_address);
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

    fn cover(&mut self, frontend: &Frontend, job: &Job) -> Cover {
        let answers = self.ask_through_node(frontend, job);
        // The pods of a cordoned node may be about to leave too.
        let stays = |id: &str| {
            let node = self.shared.nodes.indexed_as(id);
            id != self.instance_id && node.is_none_or(|node| !node.unschedulable)
        };
        let covers = answers.iter().map(|answer| match answer {
            Answer::Known(targets) if !targets.is_healthy(&self.instance_id) => Cover::Unused,
            Answer::Known(targets) if targets.healthy().any(stays) => Cover::Covered,
            Answer::Pending => Cover::Pending,
            Answer::Known(_) | Answer::Unavailable(_) => Cover::Uncovered,
        });
        // With no group that we can see, another controller may run its load balancer.
        covers.max().unwrap_or(Cover::Uncovered)
    }

    /// The groups that reach a Service through nodes. One of an Auto Scaling group does if it uses
    /// the Service's node port.
    fn ask_through_node(&mut self, frontend: &Frontend, job: &Job) -> Vec<Answer> {
        let bound = frontend.groups(false);
        let mut answers: Vec<_> = bound.map(|it| self.ask(it, PATIENCE, job)).collect();
        for group in self.attached_groups() {
            match self.ask(&group, PATIENCE, job) {
                Answer::Known(targets) if !targets.uses_any(&frontend.service.node_ports) => {}
                answer => answers.push(answer),
            }
        }
        answers
    }

    pub(super) fn attached_groups(&self) -> Vec<Arc<str>> {
        self.attached.iter().flatten().flatten().cloned().collect()
    }

    /// A group is polled for as long as each round asks about it.
    pub(super) fn begin_round(&mut self) {
        self.answered.mark_unchanged();
        self.earlier_polls = std::mem::take(&mut self.polls);
        if let Some(frontends) = &*self.shared.frontends.current.borrow() {
            self.frontends = frontends.clone();
        }
    }

    pub(super) fn end_round(&mut self) {
        self.earlier_polls.clear();
    }

    pub(super) fn ask(&mut self, group: &Arc<str>, patience: Duration, job: &Job) -> Answer {
        let polls = &self.shared.polls;
        let poll = (self.polls.entry(group.clone())).or_insert_with(|| polls.of(group));
        let answer = polls.answer(poll, patience);
        if let Answer::Unavailable(cause) = &answer
            && !std::mem::replace(&mut self.has_reported_failure, true)
        {
            job.report(Step::Note(format!(
                "Going on without knowing the health of load balancer targets: {cause}"
            )));
        }
        answer
    }

    /// Starts putting the label on, if the settings or a bound group call for it.
    pub(super) fn exclude(&mut self, job: &Job) {
        let is_wanted = self.node.is_to_be_excluded() || !self.frontends.instance_groups.is_empty();
        if is_wanted && self.exclusion.is_none() {
            let (node, job) = (self.node.clone(), job.fork());
            let task = tokio::spawn(async move { node.exclude(&job).await });
            self.exclusion = Some((Instant::now(), AbortOnDropHandle::new(task)));
        }
    }

    pub(super) fn is_excluding(&self) -> bool {
        (self.exclusion.as_ref()).is_some_and(|(_, write)| !write.is_finished())
    }
}
