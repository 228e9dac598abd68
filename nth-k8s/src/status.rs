//! The interruptions that stand now. They are read from the Nodes and not from a handler, so the
//! answer covers every agent, and holds when none runs.

use crate::{
    Cluster, DrainSettings, Error,
    api::{ListCall, Priority, list_nodes, list_pods, list_pods_on},
    budgets::{self, Budgets, HealthChanges},
    drain::{
        holdups::scheduler_reason,
        planner::{Fate, fixed_fate, stuck_since},
    },
    model::{Node, Pod},
    record::Record,
};
use futures::future::try_join_all;
use jiff::Timestamp;
use nth_core::{Blocker, Kind};
use serde::Serialize;
use std::{fmt, sync::Arc};

/// Both the chart and the incumbent's put it on a handler's pods.
const HANDLER_LABEL: &str = "k8s-app=aws-node-termination-handler";

/// The cluster's interruptions.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    /// When it was read.
    pub now: Timestamp,
    /// How many nodes were looked at.
    pub nodes: usize,
    /// How many handler pods there are.
    pub handlers: usize,
    /// How many of them are ready.
    pub handlers_ready: usize,
    /// What could not be read, and what follows from that.
    pub unknowns: Vec<&'static str>,
    /// The worst first.
    pub interruptions: Vec<Interruption>,
}

/// A node on which an event stands.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Interruption {
    /// Its name.
    pub node: String,
    /// Its instance.
    pub instance_id: String,
    /// That of its most pressing event.
    pub kind: Kind,
    /// How far the work is.
    pub state: State,
    /// When that event arrived.
    pub received: Timestamp,
    /// When AWS takes the instance.
    pub deadline: Option<Timestamp>,
    /// Those that are still on it, once its work has begun.
    pub pods: Vec<PodStatus>,
}

/// How far a node's work is, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum State {
    /// It is not Ready, and has pods that should have left.
    NodeLost,
    /// A pod cannot leave.
    Blocked,
    /// A pod that was told to stop has not gone.
    Stuck,
    /// The work has begun.
    Running,
    /// It is not due yet, or waits its turn.
    Pending,
    /// It has ended and left pods on the node, as a cordon does.
    NotDrained,
    /// It has ended, and the pods have left.
    Done,
}

/// A pod on such a node.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PodStatus {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// How far it is.
    pub state: PodState,
    /// The PodDisruptionBudget that holds it.
    pub budget: Option<String>,
    /// Why it is still there.
    pub reason: Option<String>,
}

/// How far a pod is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum PodState {
    /// A budget or a setting holds it.
    Blocked,
    /// It was told to stop, and should have gone by now.
    Stuck,
    /// It waits by design.
    Waiting,
    /// It has been told to stop.
    Leaving,
    /// It has not been, for no reason that the cluster shows.
    Present,
    /// A drain leaves it on the node.
    Stays,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for PodState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

struct Reader<'a> {
    cluster: &'a Cluster,
    settings: &'a DrainSettings,
    budgets: Budgets,
    unscheduled: Vec<Arc<Pod>>,
}

async fn pods(cluster: &Cluster, list: ListCall) -> Result<Vec<Arc<Pod>>, Error> {
    Ok(cluster.list_cached(&list, Priority::Routine).await?.items)
}

impl Status {
    /// Reads every node, or the one with this name or instance id. `settings` say which pods stay.
    pub async fn read(
        cluster: &Cluster,
        settings: &DrainSettings,
        only: Option<&str>,
    ) -> Result<Self, Error> {
        let all_nodes = list_nodes();
        let (nodes, handlers, unscheduled, budgets) = futures::try_join!(
            cluster.list::<Node>(&all_nodes, Priority::Routine),
            pods(cluster, list_pods().labels(HANDLER_LABEL)),
            pods(cluster, list_pods().fields("spec.nodeName=")),
            budgets::read(cluster),
        )?;
        let is_chosen = |node: &Arc<Node>| only.is_none_or(|name| node.is_called(name));
        let nodes: Vec<_> = nodes.items.into_iter().filter(is_chosen).collect();
        let unknown =
            "poddisruptionbudgets may not be listed, so a blocked pod is shown as present";
        let unknowns = Vec::from_iter(budgets.is_none().then_some(unknown));
        let reader = Reader {
            cluster,
            settings,
            budgets: budgets.unwrap_or_default(),
            unscheduled,
        };
        let read = try_join_all(nodes.iter().map(|node| reader.interruption(node))).await?;
        let mut interruptions: Vec<_> = read.into_iter().flatten().collect();
        interruptions
            .sort_by_key(|it| (it.state, it.deadline.unwrap_or(Timestamp::MAX), it.received));
        Ok(Self {
            now: Timestamp::now(),
            nodes: nodes.len(),
            handlers: handlers.iter().filter(|pod| pod.is_active()).count(),
            handlers_ready: handlers.iter().filter(|pod| pod.is_serving()).count(),
            unknowns,
            interruptions,
        })
    }
}

impl Reader<'_> {
    async fn interruption(&self, node: &Node) -> Result<Option<Interruption>, Error> {
        let record = Record::of(node);
        let standing = || record.events.iter().filter(|entry| !entry.over);
        let pressing = standing().min_by_key(|entry| {
            let deadline = entry.event.effective_deadline().unwrap_or(Timestamp::MAX);
            (entry.event.kind == Kind::StateChange, deadline, entry.done)
        });
        let Some(first) = pressing else {
            return Ok(None);
        };
        let is_open = standing().any(|entry| entry.is_open());
        let mut pods = Vec::new();
        if standing().any(|entry| entry.holds_marks()) {
            let listed = self::pods(self.cluster, list_pods_on(&node.name)).await?;
            pods.extend(listed.iter().map(|pod| self.pod(pod, node, is_open)));
            pods.sort_by_cached_key(|it| (it.state, it.namespace.clone(), it.name.clone()));
        }
        let worst = pods.first().map_or(PodState::Stays, |pod| pod.state);
        let state = match worst {
            _ if worst != PodState::Stays && node.ready_since.is_none() => State::NodeLost,
            PodState::Blocked => State::Blocked,
            PodState::Stuck => State::Stuck,
            _ if is_open => State::Running,
            _ if standing().any(|entry| !entry.done) => State::Pending,
            PodState::Stays => State::Done,
            _ => State::NotDrained,
        };
        Ok(Some(Interruption {
            node: node.name.to_string(),
            instance_id: first.event.instance_id.clone(),
            kind: first.event.kind,
            state,
            received: first.received,
            deadline: first.event.effective_deadline(),
            pods,
        }))
    }

    fn pod(&self, pod: &Pod, node: &Node, is_draining: bool) -> PodStatus {
        let budgets = budgets::selecting(&self.budgets, pod);
        let refusal = HealthChanges::default().refusal(pod, &budgets);
        let stuck = stuck_since(pod, node).filter(|(at, _)| *at <= Timestamp::now());
        let explained = |reason: &str| {
            let mut blocker = Blocker::new(pod.reference(), None, reason);
            blocker.unschedulable = scheduler_reason(pod, &self.unscheduled);
            Some(blocker.cause())
        };
        let mut budget = None;
        let (state, reason) = match (fixed_fate(pod, self.settings, true, false), stuck, refusal) {
            (Some(Fate::Stays(reason)), ..) => (PodState::Stays, Some(reason.to_owned())),
            (_, Some((_, reason)), _) => (PodState::Stuck, Some(reason.into())),
            (Some(Fate::Leaving), ..) => (PodState::Leaving, None),
            _ if !is_draining => (PodState::Present, None),
            (Some(Fate::Protected(reason)), ..) => {
                (PodState::Blocked, Some(format!("it {reason}")))
            }
            _ if pod.let_finish => (PodState::Waiting, Some("it may finish its work".into())),
            _ if pod.released.is_some() => (
                PodState::Waiting,
                explained("it serves until its replacement is ready"),
            ),
            (.., Some(refusal)) => {
                budget = budgets.first().map(|it| it.metadata.name.to_string());
                (PodState::Blocked, explained(&refusal))
            }
            _ => match scheduler_reason(pod, &self.unscheduled) {
                Some(_) => (
                    PodState::Waiting,
                    explained("its workload is short of pods"),
                ),
                None => (PodState::Present, None),
            },
        };
        PodStatus {
            namespace: pod.namespace.to_string(),
            name: pod.name.to_string(),
            state,
            budget,
            reason,
        }
    }
}
