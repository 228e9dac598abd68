//! One instance's interruption, as the page shows it.

use nth_core::{Action, Blocker, InterruptionEvent, Kind, PodExit, PodRef, Step, Timestamp};
use serde::Serialize;
use std::{collections::VecDeque, sync::Arc};

const MOST_PODS: usize = 256;
const MOST_MOMENTS: usize = 20;
const MOST_CHARACTERS: usize = 500;

/// From worst to best, which is the order on the page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum State {
    Failing,
    Blocked,
    Running,
    Pending,
    NodeLost,
    Late,
    Done,
    HandedOver,
    Cancelled,
    NoNode,
    Ignored,
}

impl State {
    pub(super) fn has_ended(self) -> bool {
        self > Self::Pending
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum PodState {
    Present,
    Blocked,
    Waiting,
    Leaving,
    Gone,
    Stays,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Pod {
    namespace: Arc<str>,
    name: Arc<str>,
    #[serde(skip)]
    uid: Arc<str>,
    state: PodState,
    budget: Option<String>,
    reason: Option<String>,
    exit: Option<PodExit>,
    asked: Option<Timestamp>,
    gone: Option<Timestamp>,
}

impl Pod {
    fn set(&mut self, state: PodState) {
        (self.state, self.budget, self.reason) = (state, None, None);
    }
}

#[derive(Clone, Debug, Serialize)]
struct Moment {
    at: Timestamp,
    text: String,
}

/// Holds chosen fields, never the event, whose hook has a token.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Interruption {
    id: u64,
    instance_id: String,
    node: Option<String>,
    kind: Kind,
    source: String,
    description: String,
    pub(super) action: Action,
    pub(super) state: State,
    received: Timestamp,
    pub(super) due: Option<Timestamp>,
    pub(super) started: Option<Timestamp>,
    pub(super) deadline: Option<Timestamp>,
    pub(super) ended: Option<Timestamp>,
    pods: Vec<Pod>,
    pods_omitted: usize,
    timeline: VecDeque<Moment>,
    /// AWS quotes a hook's token in some errors.
    #[serde(skip)]
    token: Option<String>,
}

impl Interruption {
    pub(super) fn new(id: u64, at: Timestamp, event: &InterruptionEvent) -> Self {
        let mut new = Self {
            id,
            instance_id: shortened(&event.instance_id),
            node: None,
            kind: event.kind,
            source: String::new(),
            description: String::new(),
            action: Action::Ignore,
            state: State::Pending,
            received: at,
            due: None,
            started: None,
            deadline: event.deadline,
            ended: None,
            pods: Vec::new(),
            pods_omitted: 0,
            timeline: VecDeque::new(),
            token: None,
        };
        new.describe(event);
        new
    }

    /// Takes the event as the most pressing one.
    pub(super) fn describe(&mut self, event: &InterruptionEvent) {
        self.learn_token(event);
        self.kind = event.kind;
        self.source.clone_from(&event.monitor);
        self.description = shortened(&self.without_token(&event.description));
    }

    pub(super) fn learn_token(&mut self, event: &InterruptionEvent) {
        let token = event.hook.as_ref().and_then(|hook| hook.token.as_ref());
        if let Some(token) = token.filter(|token| !token.is_empty()) {
            self.token = Some(token.clone());
        }
    }

    pub(super) fn without_token(&self, text: &str) -> String {
        match &self.token {
            Some(token) => text.replace(token, "[hidden]"),
            None => text.to_owned(),
        }
    }

    pub(super) fn note(&mut self, at: Timestamp, text: &str) {
        let text = shortened(&self.without_token(text));
        if self.timeline.len() >= MOST_MOMENTS {
            // The first says how it all began.
            self.timeline.remove(1);
        }
        self.timeline.push_back(Moment { at, text });
    }

    pub(super) fn end(&mut self, at: Timestamp, state: State, text: &str) {
        (self.state, self.ended) = (state, Some(at));
        self.hold(PodState::Blocked, &[]);
        self.hold(PodState::Waiting, &[]);
        self.note(at, text);
    }

    /// `needle` is in lower case.
    pub(super) fn mentions(&self, needle: &str) -> bool {
        let has = |text: &str| text.to_lowercase().contains(needle);
        let in_pod = |pod: &Pod| {
            has(&format!("{}/{}", pod.namespace, pod.name))
                || pod.budget.as_deref().is_some_and(has)
        };
        has(&self.instance_id)
            || has(self.kind.as_str())
            || self.node.as_deref().is_some_and(has)
            || self.pods.iter().any(in_pod)
    }

    pub(super) fn step(&mut self, at: Timestamp, step: &Step) {
        match step {
            Step::NodeFound(node) => self.node = Some(node.name.clone()),
            Step::Marked(Action::Cordon | Action::Drain) => self.note(at, "Node cordoned"),
            Step::Marked(Action::Taint) => self.note(at, "Node tainted"),
            Step::MarkRefused { mark, reason } => {
                self.note(at, &format!("The cluster refused {mark}: {reason}"));
            }
            Step::PodsFound(pods) => {
                // A repeated attempt finds the pods again.
                self.pods.retain(|pod| pod.state == PodState::Gone);
                self.pods_omitted = pods.iter().filter(|pod| self.pod(pod).is_none()).count();
            }
            Step::PodLeaving { pod, exit } => {
                if let Some(pod) = self.pod(pod) {
                    pod.set(PodState::Leaving);
                    pod.exit = Some(*exit);
                    pod.asked.get_or_insert(at);
                }
            }
            Step::PodGone(pod) => {
                if let Some(pod) = self.pod(pod) {
                    pod.set(PodState::Gone);
                    pod.gone = Some(at);
                }
            }
            Step::Blocked(blockers) => {
                self.hold(PodState::Blocked, blockers);
                self.state = match blockers[..] {
                    [] => State::Running,
                    _ => State::Blocked,
                };
            }
            Step::Waiting(blockers) => self.hold(PodState::Waiting, blockers),
            Step::PodReleased(pod) => self.note(at, &format!("Replacement requested for {pod}")),
            Step::PodReturned(pod) => self.note(at, &format!("{pod} returned to its ReplicaSet")),
            Step::Note(text) => self.note(at, text),
            Step::Overdue { pods_left, .. } => {
                self.note(at, &format!("Overdue; pods left: {}", pods_left.len()));
            }
            _ => {}
        }
    }

    /// Makes `blockers` the only pods in `state`.
    fn hold(&mut self, state: PodState, blockers: &[Blocker]) {
        for pod in self.pods.iter_mut().filter(|pod| pod.state == state) {
            pod.set(match pod.asked {
                Some(_) => PodState::Leaving,
                None => PodState::Present,
            });
        }
        for blocker in blockers {
            if let Some(pod) = self.pod(&blocker.pod) {
                pod.state = state;
                pod.budget.clone_from(&blocker.budget);
                pod.reason = Some(shortened(&blocker.reason));
            }
        }
    }

    /// Adds the pod if it is new and there is room.
    fn pod(&mut self, pod: &PodRef) -> Option<&mut Pod> {
        let is_it = |known: &Pod| known.uid == pod.uid && known.name == pod.name;
        let index = self.pods.iter().position(is_it).unwrap_or(self.pods.len());
        if index == self.pods.len() && index < MOST_PODS {
            self.pods.push(Pod {
                namespace: pod.namespace.clone(),
                name: pod.name.clone(),
                uid: pod.uid.clone(),
                state: if pod.stays {
                    PodState::Stays
                } else {
                    PodState::Present
                },
                budget: None,
                reason: None,
                exit: None,
                asked: None,
                gone: None,
            });
        }
        self.pods.get_mut(index)
    }
}

pub(super) fn shortened(text: &str) -> String {
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
