//! One drain's view of the load balancers.

use super::{
    LoadBalancers,
    frontends::{Frontend, Frontends},
    polls::{Answer, Questions},
};
use crate::{
    drain::{planner::Traffic, workload::Workload},
    marks::MarkedNode,
    model::Pod,
    record::PodTargets,
};
use nth_core::{Job, PodRef, Work, error_chain};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

/// How long the evictions wait to learn which groups there are. That is nearly always known already.
const LOOK_UP: Duration = Duration::from_secs(3);
/// How long they wait for an API that fails.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct NodeTargets {
    pub(super) shared: Arc<LoadBalancers>,
    pub(super) node: Arc<MarkedNode>,
    pub(super) instance_id: String,
    pub(super) frontends: Arc<Frontends>,
    /// The groups of its Auto Scaling group, or why they are not known. `None` before the look-up.
    pub(super) attached: Option<Result<Vec<Arc<str>>, String>>,
    pub(super) questions: Questions,
    /// Those of the pods that have left it, or must.
    pub(super) pod_targets: PodTargets,
    /// They have changed since they were last waited for.
    pub has_new_targets: bool,
    /// The write that saves them for a successor.
    saving: Option<AbortOnDropHandle<()>>,
    /// The pods that stay, and are targets themselves.
    pub(super) stranded: Vec<PodRef>,
    /// When the label was asked for, and the write.
    pub(super) exclusion: Option<(Instant, AbortOnDropHandle<()>)>,
    /// By UID, the pods that were reached through the node, and since when it has been deregistered.
    pub(super) were_behind_node: HashMap<Arc<str>, Option<Instant>>,
    /// The new pods whose targets were seen healthy.
    pub(super) reachable: HashSet<Arc<str>>,
}

impl NodeTargets {
    pub fn new(shared: Arc<LoadBalancers>, node: Arc<MarkedNode>, work: &Work) -> Self {
        Self {
            instance_id: work.instance_id.clone(),
            frontends: Arc::default(),
            attached: None,
            questions: Questions::new(&shared.polls),
            pod_targets: node.pod_targets(),
            has_new_targets: false,
            saving: None,
            stranded: Vec::new(),
            shared,
            node,
            exclusion: None,
            were_behind_node: HashMap::new(),
            reachable: HashSet::new(),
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
        let name = hooked.chain(tagged).find(|name| !name.is_empty());
        // A drill's event comes from no source that could describe it.
        let is_described = events().any(|event| !event.instance.instance_type.is_empty());
        let source = &self.shared.source;
        let attached = async {
            let name = match name {
                None if !is_described => source.auto_scaling_group(&work.instance_id).await?,
                name => name.cloned(),
            };
            match name {
                Some(name) => source.attached_groups(&name).await,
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

    /// Waits for news of a group that was last asked about.
    pub async fn changed(&mut self) {
        self.questions.changed().await;
    }

    /// What the planner must know. Puts the exclusion label on once that is safe.
    /// Each of the node's pods comes with whether it must leave.
    pub fn judge(
        &mut self,
        pods: &[(&Pod, bool)],
        workloads: &HashMap<Arc<str>, Arc<Workload>>,
        removal_delay: Duration,
        job: &Job,
    ) -> Traffic {
        self.refresh_frontends();
        self.note_pod_targets(pods);
        let traffic = Traffic {
            registering: self.registering(workloads, job),
            behind_node: self.exclude_when_safe(pods, removal_delay, job),
        };
        self.questions.end_round();
        traffic
    }

    pub(super) fn refresh_frontends(&mut self) {
        if let Some(frontends) = &*self.shared.frontends.current.borrow() {
            self.frontends = frontends.clone();
        }
    }

    /// Once a pod has gone, nothing in the cluster says that its address was on this node.
    fn note_pod_targets(&mut self, pods: &[(&Pod, bool)]) {
        let mut has_changed = false;
        self.stranded.clear();
        for &(pod, leaves) in pods {
            let frontends = self.frontends.of(pod);
            let groups: Vec<_> = frontends.iter().flat_map(|it| it.groups(true)).collect();
            if !leaves && pod.is_serving() && !groups.is_empty() {
                self.stranded.push(pod.reference());
            }
            for group in groups {
                let addresses = self.pod_targets.entry(group.clone()).or_default();
                for address in pod.addresses.iter().flatten() {
                    has_changed |= match leaves {
                        true => addresses.insert(*address),
                        false => addresses.remove(address),
                    };
                }
            }
        }
        if has_changed {
            self.has_new_targets = true;
            let (node, targets) = (self.node.clone(), self.pod_targets.clone());
            let task = tokio::spawn(async move { node.save_pod_targets(&targets).await });
            self.saving = Some(AbortOnDropHandle::new(task));
        }
    }

    /// The groups that reach a Service through nodes. One of an Auto Scaling group does if it uses
    /// the Service's node port.
    pub(super) fn ask_through_node(&mut self, frontend: &Frontend, job: &Job) -> Vec<Answer> {
        let bound = frontend.groups(false);
        let mut answers: Vec<_> = bound
            .map(|it| self.questions.ask(it, PATIENCE, job))
            .collect();
        for group in self.attached_groups() {
            match self.questions.ask(&group, PATIENCE, job) {
                Answer::Known(targets) if !targets.uses_any(&frontend.service.node_ports) => {}
                answer => answers.push(answer),
            }
        }
        answers
    }

    pub(super) fn attached_groups(&self) -> Vec<Arc<str>> {
        self.attached.iter().flatten().flatten().cloned().collect()
    }
}
