//! Decides, from the engine's progress, which notifications are due.

use super::notice::{Notice, Phase};
use jiff::{SignedDuration, Timestamp};
use nth_core::{
    Action, EventRecord, InterruptionEvent, Kind, NodeInfo, Outcome, PodRef, Progress, Step, Work,
};
use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

/// A failure that clears sooner is not worth an event's one notification.
const LASTING_FAILURE: SignedDuration = SignedDuration::from_secs(10);
/// How long an instance with no work is remembered. After that the engine's records prevent repeats.
const MEMORY: SignedDuration = SignedDuration::from_hours(1);

/// A pod's name and namespace, which sort in that order.
type PodKey = (Arc<str>, Arc<str>);

pub(super) struct Tracker {
    phases: BTreeSet<Phase>,
    /// The node of every event, in the agent.
    only_node: Option<String>,
    instances: HashMap<String, Instance>,
}

#[derive(Default)]
struct Instance {
    node: Option<Arc<NodeInfo>>,
    pods: BTreeSet<PodKey>,
    pods_left: BTreeSet<PodKey>,
    events: HashMap<String, Told>,
    working: bool,
    failing_since: Option<Timestamp>,
    last_heard: Timestamp,
}

/// What has been sent about one event.
#[derive(Default)]
struct Told {
    received: Option<Timestamp>,
    default: bool,
    phases: BTreeSet<Phase>,
}

impl Tracker {
    pub fn new(phases: BTreeSet<Phase>, only_node: Option<String>) -> Self {
        Self {
            phases,
            only_node,
            instances: HashMap::new(),
        }
    }

    pub fn observe(&mut self, at: Timestamp, progress: &Progress) -> Vec<Notice> {
        match progress {
            Progress::Received { event, .. } => {
                Vec::from_iter(self.tell(at, event, Phase::Received, false))
            }
            Progress::Resumed(record) => Vec::from_iter(self.resume(at, record)),
            Progress::Cancelled(event) => {
                let notice = self.tell(at, event, Phase::Cancelled, false);
                // The same id may come back as a new event.
                self.instance(at, &event.instance_id)
                    .events
                    .remove(&event.id);
                Vec::from_iter(notice)
            }
            Progress::Rescheduled(event) if event.kind == Kind::Maintenance => {
                // A moved window brings a second drain.
                let instance = self.instance(at, &event.instance_id);
                if !instance.working {
                    instance.events.remove(&event.id);
                }
                Vec::new()
            }
            Progress::Started(work) if !is_launch(work) => {
                self.instance(at, &work.instance_id).working = true;
                Vec::new()
            }
            Progress::Step { work, step, .. } if !is_launch(work) => self.step(at, work, step),
            Progress::Failed { work, failures, .. } if !is_launch(work) => {
                self.fail(at, work, *failures)
            }
            Progress::Finished { work, outcome, .. } if !is_launch(work) => {
                self.finish(at, work, *outcome)
            }
            Progress::Leadership(_) => {
                self.instances.clear();
                Vec::new()
            }
            Progress::Statistics(_) => {
                self.instances.retain(|_, instance| {
                    instance.working || at.duration_since(instance.last_heard) < MEMORY
                });
                Vec::new()
            }
            _ => Vec::new(),
        }
    }

    fn resume(&mut self, at: Timestamp, record: &EventRecord) -> Option<Notice> {
        let told = self.learn(at, record);
        told.phases.insert(Phase::Received);
        if record.notified {
            told.phases.insert(if record.done {
                Phase::Drained
            } else {
                Phase::Failed
            });
        }
        // The record does not say how the work ended.
        record
            .done
            .then(|| self.tell(at, &record.event, Phase::Finished, true))?
    }

    fn step(&mut self, at: Timestamp, work: &Work, step: &Step) -> Vec<Notice> {
        let instance = self.instance(at, &work.instance_id);
        match step {
            Step::NodeFound(node) => instance.node = Some(node.clone()),
            Step::PodsFound(pods) => {
                // A later attempt finds only what the earlier ones left.
                instance.pods.extend(pods.iter().map(key));
                instance.pods_left = pods.iter().filter(|pod| !pod.stays).map(key).collect();
            }
            Step::PodGone(pod) => _ = instance.pods_left.remove(&key(pod)),
            Step::Blocked(held) if !held.is_empty() => {
                instance
                    .pods_left
                    .extend(held.iter().map(|blocker| key(&blocker.pod)));
                return self.tell_all(at, work, Phase::Blocked, false);
            }
            Step::Overdue { pods_left, .. } => {
                instance.pods_left = pods_left.iter().map(key).collect();
                return self.tell_all(at, work, Phase::Failed, true);
            }
            _ => {}
        }
        Vec::new()
    }

    fn fail(&mut self, at: Timestamp, work: &Work, failures: u32) -> Vec<Notice> {
        let instance = self.instance(at, &work.instance_id);
        instance.working = false;
        if failures <= 1 {
            instance.failing_since = None;
        }
        if at.duration_since(*instance.failing_since.get_or_insert(at)) < LASTING_FAILURE {
            return Vec::new();
        }
        self.tell_all(at, work, Phase::Failed, true)
    }

    fn finish(&mut self, at: Timestamp, work: &Work, outcome: Outcome) -> Vec<Notice> {
        if outcome == Outcome::NodeAbsent {
            // The node may yet register, and its drain should then have the event's one notification.
            self.instance(at, &work.instance_id).working = false;
            return Vec::new();
        }
        let phase = match (outcome, work.action) {
            (Outcome::Done, Action::Drain) => Phase::Drained,
            (Outcome::NodeLost, _) => Phase::Failed,
            _ => Phase::Finished,
        };
        if phase == Phase::Drained {
            self.instance(at, &work.instance_id).pods_left.clear();
        }
        let notices = self.tell_all(at, work, phase, true);
        let instance = self.instance(at, &work.instance_id);
        instance.pods.clear();
        instance.pods_left.clear();
        instance.working = false;
        instance.failing_since = None;
        notices
    }

    fn tell_all(
        &mut self,
        at: Timestamp,
        work: &Work,
        phase: Phase,
        ends_wait: bool,
    ) -> Vec<Notice> {
        let standing = work
            .events
            .iter()
            .filter(|(_, action)| *action != Action::Ignore);
        standing
            .filter_map(|(record, _)| {
                self.learn(at, record);
                self.tell(at, &record.event, phase, ends_wait)
            })
            .collect()
    }

    /// The notice for this phase, unless it is unwanted or was sent. With `ends_wait`, the
    /// default notification is due, and one notice serves as both.
    fn tell(
        &mut self,
        at: Timestamp,
        event: &Arc<InterruptionEvent>,
        phase: Phase,
        ends_wait: bool,
    ) -> Option<Notice> {
        if event.kind == Kind::Launch {
            return None;
        }
        let wanted = self.phases.contains(&phase);
        let mut assumed = NodeInfo::default();
        assumed.name = self
            .only_node
            .as_ref()
            .unwrap_or(&event.instance.local_hostname)
            .clone();
        let instance = self.instance(at, &event.instance_id);
        let told = instance.events.entry(event.id.clone()).or_default();
        let received = *told.received.get_or_insert(at);
        let is_new = told.phases.insert(phase);
        let is_default = ends_wait && !told.default;
        told.default |= is_default;
        (is_default || (wanted && is_new)).then(|| Notice {
            event: event.clone(),
            received,
            phase,
            is_default,
            node: instance.node.clone().unwrap_or_else(|| Arc::new(assumed)),
            pods: names(&instance.pods),
            pods_left: names(&instance.pods_left),
        })
    }

    fn learn(&mut self, at: Timestamp, record: &EventRecord) -> &mut Told {
        let events = &mut self.instance(at, &record.event.instance_id).events;
        let told = events.entry(record.event.id.clone()).or_default();
        told.received = Some(record.received);
        told.default |= record.notified;
        told
    }

    fn instance(&mut self, at: Timestamp, id: &str) -> &mut Instance {
        let instance = self.instances.entry(id.to_owned()).or_default();
        instance.last_heard = at;
        instance
    }
}

fn is_launch(work: &Work) -> bool {
    work.event().is_some_and(|event| event.kind == Kind::Launch)
}

fn key(pod: &PodRef) -> PodKey {
    (pod.name.clone(), pod.namespace.clone())
}

fn names(pods: &BTreeSet<PodKey>) -> Vec<Arc<str>> {
    pods.iter().map(|(name, _)| name.clone()).collect()
}
