//! The state of one instance, as observers see it.

use super::items::{Blocker, NodeInfo, PodExit, PodRef, Progress};
use crate::{Action, EventRecord, InterruptionEvent, Kind, Outcome};
use jiff::Timestamp;
use serde::Serialize;
use std::sync::Arc;

/// A piece of progress, and what it changed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Update {
    /// When it happened.
    pub at: Timestamp,
    /// What happened.
    pub progress: Progress,
    /// `None` if it is about the process and no one instance.
    pub change: Option<Change>,
}

/// One instance, on each side of a piece of progress.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// The instance as it was.
    pub before: Arc<Snapshot>,
    /// The instance as it is.
    pub after: Arc<Snapshot>,
    /// The work has reported this step already, as when an attempt is repeated.
    pub is_repeat: bool,
    /// Of a step's blocked, stuck or waiting pods, those that the work has not reported with that cause.
    pub new_blockers: Vec<Blocker>,
}

impl Change {
    /// The events of which `is_so` has just become true.
    pub fn events_that(
        &self,
        is_so: fn(&EventStatus) -> bool,
    ) -> impl Iterator<Item = &EventRecord> {
        let was_so = move |id: &str| self.before.event(id).is_some_and(is_so);
        let events = self.after.events.iter();
        events
            .filter(move |status| is_so(status) && !was_so(&status.record.event.id))
            .map(|status| &status.record)
    }
}

/// One instance, from a notice to the end of its work. A later notice begins a new snapshot, which
/// keeps the node and the events. A launch has its own, since it may wait beside a drain.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Snapshot {
    /// Rises with each new snapshot.
    pub id: u64,
    /// The EC2 instance id.
    pub instance_id: String,
    /// The node, once it is found.
    pub node: Option<Arc<NodeInfo>>,
    /// At most 32 events, the most pressing first.
    pub events: Vec<EventStatus>,
    /// How far the work is.
    pub phase: Phase,
    /// The stage that the drain is in, or that its last attempt failed in.
    pub stage: Option<Arc<str>>,
    /// The strongest action that the node was marked for.
    pub marked: Option<Action>,
    /// The cluster refused a mark.
    pub mark_refused: bool,
    /// At most 1,024 pods.
    pub pods: Vec<Arc<PodStatus>>,
    /// How many further pods were found.
    pub pods_omitted: usize,
    /// The pods that cannot leave now, or could not when the work ended.
    pub blocked: Arc<[Blocker]>,
    /// Likewise, the pods that wait by design.
    pub waiting: Arc<[Blocker]>,
    /// Likewise, the pods that were told to stop and should have gone by now.
    pub stuck: Arc<[Blocker]>,
    /// When the first notice arrived.
    pub received: Timestamp,
    /// When the first attempt began.
    pub started: Option<Timestamp>,
    /// When the first of a row of attempts failed.
    pub failing_since: Option<Timestamp>,
    /// When AWS takes the instance.
    pub deadline: Option<Timestamp>,
    /// When the phase became one that has ended.
    pub ended: Option<Timestamp>,
    /// How the work ended, if it ran to an end.
    pub outcome: Option<Outcome>,
    /// The first item and the latest 19, without those that the fields above hold in full.
    pub history: Vec<Arc<(Timestamp, Progress)>>,
}

impl Snapshot {
    /// The most pressing event.
    pub fn first_event(&self) -> Option<&Arc<InterruptionEvent>> {
        self.events.first().map(|status| &status.record.event)
    }

    /// What the most pressing event calls for.
    pub fn action(&self) -> Option<Action> {
        self.events.first()?.action
    }

    /// The event with this id.
    pub fn event(&self, id: &str) -> Option<&EventStatus> {
        self.events.iter().find(|known| known.record.event.id == id)
    }

    /// What is known of this pod.
    pub fn pod(&self, pod: &PodRef) -> Option<&PodStatus> {
        self.pods
            .iter()
            .find(|known| known.pod.is(pod))
            .map(Arc::as_ref)
    }

    /// The pods that have yet to leave.
    pub fn pods_left(&self) -> impl Iterator<Item = &Arc<PodStatus>> {
        self.pods
            .iter()
            .filter(|known| !known.pod.stays && known.gone.is_none())
    }

    /// What holds the work up, or what made it fail. It names three pods at most.
    pub fn problem(&self) -> Option<String> {
        let mut parts = Vec::new();
        if self.phase == Phase::NodeLost {
            parts.push("the node died before its pods had left".to_owned());
        } else if self.phase == Phase::Failing {
            let mut history = self.history.iter().rev();
            parts.extend(history.find_map(|item| match &item.1 {
                Progress::Failed { error, .. } => Some(self.without_tokens(error)),
                _ => None,
            }));
        } else if self.phase.has_ended() {
            return None;
        }
        let is_lost = |status: &&Arc<PodStatus>| {
            self.phase == Phase::NodeLost && status.cut_short.is_some() && !status.pod.stays
        };
        let left = self
            .pods
            .iter()
            .filter(is_lost)
            .filter(|it| it.gone.is_some());
        let mut pods: Vec<_> = (left.chain(self.pods_left()))
            .map(|status| match self.holder_of(status) {
                Some(blocker) => (false, blocker.to_string()),
                None if status.asked.is_some() => (true, format!("pod {}: stopping", status.pod)),
                None => (true, format!("pod {}: not evicted", status.pod)),
            })
            .collect();
        pods.sort();
        let more = pods.len().saturating_sub(3);
        parts.extend(pods.into_iter().take(3).map(|(_, text)| text));
        parts.extend((more > 0).then(|| format!("and {more} more")));
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    /// Hides the tokens of the events' hooks, which AWS quotes in some errors.
    pub fn without_tokens(&self, text: &str) -> String {
        let hooks = self.events.iter().flat_map(|it| &it.record.event.hook);
        let tokens = hooks
            .flat_map(|hook| &hook.token)
            .filter(|it| !it.is_empty());
        tokens.fold(text.to_owned(), |text, token| {
            text.replace(token, "[hidden]")
        })
    }

    /// What holds the pod now or, on a node that has died, last did.
    pub fn holder_of<'a>(&'a self, status: &'a PodStatus) -> Option<&'a Blocker> {
        let mut held = (self.blocked.iter().chain(&*self.stuck)).chain(&*self.waiting);
        let last = (status.last_blocker.as_deref()).filter(|_| self.phase == Phase::NodeLost);
        held.find(|held| held.pod.is(&status.pod)).or(last)
    }

    /// The node's name, once it is found.
    pub fn node_name(&self) -> Option<&str> {
        self.node.as_ref().map(|node| node.name.as_str())
    }

    /// Whether this is the instance's launch, and no interruption.
    pub fn is_launch(&self) -> bool {
        self.first_event()
            .is_some_and(|event| event.kind == Kind::Launch)
    }
}

/// How far an instance's work is, from worst to best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Phase {
    /// An attempt failed, and will be repeated.
    Failing,
    /// A pod cannot leave.
    Blocked,
    /// A pod that was told to stop has not gone.
    Stuck,
    /// An attempt is under way.
    Running,
    /// The work is not due yet, or waits its turn.
    Pending,
    /// The node died before its pods had left.
    NodeLost,
    /// The work ended after its deadline.
    Late,
    /// The work ended in time.
    Done,
    /// This replica lost the lead.
    HandedOver,
    /// Every event was withdrawn.
    Cancelled,
    /// The instance has no node.
    NoNode,
    /// This process had no work to do, as when an earlier one did it.
    #[default]
    Idle,
}

impl Phase {
    /// Whether the work has begun and not ended.
    pub fn is_in_progress(self) -> bool {
        self < Self::Pending
    }

    /// Whether no work is left.
    pub fn has_ended(self) -> bool {
        self > Self::Pending
    }
}

/// One event of a [`Snapshot`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EventStatus {
    /// The event, as the engine last reported it.
    pub record: EventRecord,
    /// Whether it still calls for work.
    pub state: EventState,
    /// What it calls for. For a resumed event, that is known once its work starts.
    pub action: Option<Action>,
    /// When its work is due, if that was ahead when it arrived.
    pub due: Option<Timestamp>,
    /// Its work is in progress, and has found the node.
    pub node_found: bool,
    /// A pod has held up its work.
    pub was_blocked: bool,
    /// Its work has been overdue, or has failed for 10 s in a row.
    pub was_stalled: bool,
}

/// Whether an event still calls for work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventState {
    /// It does.
    Open,
    /// Its work has ended.
    Done,
    /// Its instance has no node. Its source may deliver it again.
    NoNode,
    /// It was withdrawn.
    Cancelled,
}

/// One pod of a [`Snapshot`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PodStatus {
    /// The pod, without its labels.
    pub pod: PodRef,
    /// It was on the node when an attempt began, and is no late arrival.
    pub was_found: bool,
    /// What last blocked it, now or earlier.
    pub last_blocker: Option<Arc<Blocker>>,
    /// How it did not get to end as it should.
    pub cut_short: Option<&'static str>,
    /// How it was last asked to leave.
    pub exit: Option<PodExit>,
    /// When it was first asked.
    pub asked: Option<Timestamp>,
    /// When it was seen to have left.
    pub gone: Option<Timestamp>,
}
