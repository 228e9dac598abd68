//! What the engine and its handler report.

use crate::{Action, EventRecord, InterruptionEvent, Outcome, Settlement, Statistics, Work};
use jiff::Timestamp;
use serde::Serialize;
use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

/// Something that happened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Progress {
    /// An event was heard of for the first time.
    #[non_exhaustive]
    Received {
        /// The event.
        event: Arc<InterruptionEvent>,
        /// What will be done.
        action: Action,
        /// When, if that is still ahead.
        due: Option<Timestamp>,
    },
    /// An event's times changed.
    Rescheduled(Arc<InterruptionEvent>),
    /// An event that an earlier process recorded was taken over.
    Resumed(EventRecord),
    /// An event was cancelled, has lapsed, or is over.
    Cancelled(Arc<InterruptionEvent>),
    /// An attempt at the work began.
    Started(Arc<Work>),
    /// The handler took a step.
    #[non_exhaustive]
    Step {
        /// The work, as it was then.
        work: Arc<Work>,
        /// The step.
        step: Step,
    },
    /// The work ended. If all its events were withdrawn, its action is [`Action::Ignore`].
    #[non_exhaustive]
    Finished {
        /// The work, as the handler last read it.
        work: Arc<Work>,
        /// How it ended.
        outcome: Outcome,
    },
    /// An attempt failed, and will be repeated.
    #[non_exhaustive]
    Failed {
        /// The work.
        work: Arc<Work>,
        /// The error and its causes.
        error: String,
        /// How many attempts in a row have failed.
        failures: u32,
    },
    /// An event was acknowledged to its source.
    #[non_exhaustive]
    Settled {
        /// The instance.
        instance_id: String,
        /// The event.
        event_id: String,
        /// Why.
        settlement: Settlement,
        /// The error of a first attempt that failed; attempts go on.
        error: Option<String>,
    },
    /// A node's marks were removed.
    #[non_exhaustive]
    Restored {
        /// The instance.
        instance_id: String,
        /// Its node.
        node: String,
    },
    /// Removing a node's marks failed, and will be repeated.
    #[non_exhaustive]
    RestoreFailed {
        /// The instance.
        instance_id: String,
        /// The error and its causes.
        error: String,
        /// How many attempts in a row have failed.
        failures: u32,
    },
    /// A source began to fail. [`Health`](crate::Health) has its current state.
    #[non_exhaustive]
    SourceFailed {
        /// The source's name.
        source: Arc<str>,
        /// As [`SourceStatus::is_monitor`](crate::SourceStatus::is_monitor).
        is_monitor: bool,
        /// The error and its causes.
        error: String,
    },
    /// This replica took the lead, or stands by. Work that was running has been dropped, unreported.
    Leadership(bool),
    /// The store's counts, every few minutes.
    Statistics(Statistics),
}

impl Progress {
    /// The work that this is about, if any.
    pub fn work(&self) -> Option<&Work> {
        match self {
            Self::Started(work)
            | Self::Step { work, .. }
            | Self::Finished { work, .. }
            | Self::Failed { work, .. } => Some(work),
            _ => None,
        }
    }
}

/// A step of a handler's work.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Step {
    /// The instance's node was found.
    NodeFound(Arc<NodeInfo>),
    /// The node carries the marks for this action.
    Marked(Action),
    /// The cluster refused a mark; the work goes on without it.
    MarkRefused {
        /// The taint's, label's or annotation's key, or `cordon`.
        mark: String,
        /// The cluster's answer.
        reason: String,
    },
    /// Someone removed marks while the event stands, and they were put back.
    MarkedAgain {
        /// Each taint's or label's key, or `cordon`.
        marks: Vec<String>,
    },
    /// A named stage of the drain began.
    Stage(Arc<str>),
    /// The pods on the node when the work began, sorted by name.
    PodsFound(Vec<PodRef>),
    /// A pod was asked to leave.
    PodLeaving {
        /// The pod.
        pod: PodRef,
        /// How it was asked.
        exit: PodExit,
    },
    /// A pod has left.
    PodGone(PodRef),
    /// The pods that cannot leave now, whenever that set changes. Empty when none is held any more.
    Blocked(Vec<Blocker>),
    /// The pods that wait by design, as for a replacement, whenever that set changes.
    Waiting(Vec<Blocker>),
    /// A pod was released from its ReplicaSet, and serves on while a replacement starts.
    PodReleased(PodRef),
    /// A released pod was given back to its ReplicaSet.
    PodReturned(PodRef),
    /// Something for the log, such as why a strategy does not apply. It may hold outside text.
    Note(String),
    /// The drain has run for the node grace period, or its deadline is seconds away. It goes on.
    Overdue {
        /// For how long it has run.
        after: Duration,
        /// The pods that have yet to leave.
        pods_left: Vec<PodRef>,
    },
    /// The pods that were told to stop and should have gone by now, whenever that set changes.
    Stuck(Vec<Blocker>),
    /// An annotation of a pod, or of its namespace, is not obeyed.
    AnnotationIgnored {
        /// The pod.
        pod: PodRef,
        /// Which one, and why. It may hold outside text.
        warning: String,
    },
    /// A pod did not get to end as it should.
    PodCutShort {
        /// The pod.
        pod: PodRef,
        /// How.
        reason: &'static str,
    },
}

/// A node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeInfo {
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// Its provider ID, or empty.
    pub provider_id: String,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
}

/// A pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PodRef {
    /// Its namespace.
    pub namespace: Arc<str>,
    /// Its name.
    pub name: Arc<str>,
    /// Its UID.
    pub uid: Arc<str>,
    /// Its labels.
    #[serde(skip)]
    pub labels: Arc<BTreeMap<String, String>>,
    /// The work leaves it on the node.
    pub stays: bool,
    /// `namespace/resource/name` of the controller whose replica it is. Empty for a Job's pod, a
    /// DaemonSet's, and one with no controller.
    #[serde(skip)]
    pub workload: Arc<str>,
    /// What it was doing. Like its labels, this is known only in [`Step::PodsFound`].
    #[serde(skip)]
    pub duty: Duty,
}

/// What is lost if a pod goes down with its node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Duty {
    /// Nothing: it has ended or not begun, or it is there for the node's sake.
    #[default]
    None,
    /// It runs.
    Runs,
    /// It is a ready replica of its workload.
    Serves,
}

impl PodRef {
    /// Whether both name the same pod, whatever else they say of it.
    pub fn is(&self, other: &Self) -> bool {
        self.uid == other.uid && self.name == other.name
    }
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// How a pod was asked to leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum PodExit {
    /// Through the Eviction API, which honours disruption budgets.
    Evicted,
    /// By deletion, because its eviction was refused and the deadline was near.
    Deleted,
    /// Not at all: this is a dry run.
    DryRun,
}

/// Why a pod cannot leave now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Blocker {
    /// The pod.
    pub pod: PodRef,
    /// The disruption budget that holds it, if one does and its name is known.
    pub budget: Option<String>,
    /// The cause, in words. It may hold outside text.
    pub reason: String,
    /// Why another pod of its workload has no node, in the scheduler's words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unschedulable: Option<String>,
}

impl Blocker {
    /// Describes a held pod.
    pub fn new(pod: PodRef, budget: Option<String>, reason: impl Into<String>) -> Self {
        Self {
            pod,
            budget,
            reason: reason.into(),
            unschedulable: None,
        }
    }

    /// The reason, with the scheduler's if there is one.
    pub fn cause(&self) -> String {
        match &self.unschedulable {
            Some(why) => format!("{}; a replacement cannot be scheduled: {why}", self.reason),
            None => self.reason.clone(),
        }
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pod {}", self.pod)?;
        if let Some(budget) = &self.budget {
            write!(f, " (PodDisruptionBudget {budget})")?;
        }
        write!(f, ": {}", self.cause())
    }
}
