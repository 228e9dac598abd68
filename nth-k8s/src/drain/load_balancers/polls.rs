//! Polls each target group once for all drains, and only while one of them needs it.

use crate::lock;
use nth_core::{Target, TargetHealth, TargetState, error_chain};
use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

const BETWEEN_POLLS: Duration = Duration::from_secs(1);

pub(super) struct Polls {
    source: Arc<dyn TargetHealth>,
    running: Mutex<HashMap<Arc<str>, Weak<Poll>>>,
    /// Set while no call for any group succeeds. It speaks for groups whose turn has not come.
    outage: Mutex<Option<Failure>>,
    /// Signals each answer.
    pub answered: watch::Sender<()>,
}

/// One group's poll. It runs for as long as it is held.
pub(super) struct Poll {
    state: Arc<Mutex<State>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    targets: Option<Arc<Targets>>,
    failure: Option<Failure>,
}

#[derive(Clone)]
struct Failure {
    since: Instant,
    cause: String,
}

/// A group's targets at one time.
pub(super) struct Targets {
    pub read_at: Instant,
    by_id: HashMap<String, Vec<(u16, TargetState)>>,
}

pub(super) enum Answer {
    Pending,
    Known(Arc<Targets>),
    /// The calls have failed for too long, for this reason.
    Unavailable(String),
}

impl Polls {
    pub fn new(source: Arc<dyn TargetHealth>) -> Arc<Self> {
        Arc::new(Self {
            source,
            running: Mutex::default(),
            outage: Mutex::default(),
            answered: watch::Sender::new(()),
        })
    }

    pub fn of(self: &Arc<Self>, group: &Arc<str>) -> Arc<Poll> {
        let mut running = lock(&self.running);
        if let Some(poll) = running.get(group).and_then(Weak::upgrade) {
            return poll;
        }
        running.retain(|_, poll| poll.strong_count() > 0);
        if running.is_empty() {
            // It may have ended long ago.
            *lock(&self.outage) = None;
        }
        let state = Arc::<Mutex<State>>::default();
        let task = tokio::spawn(self.clone().run(group.clone(), state.clone()));
        let poll = Arc::new(Poll {
            state,
            _task: AbortOnDropHandle::new(task),
        });
        running.insert(group.clone(), Arc::downgrade(&poll));
        poll
    }

    /// What is known of a group, for a caller that waits out failures for `patience`.
    pub fn answer(&self, poll: &Poll, patience: Duration) -> Answer {
        let (state, outage) = (lock(&poll.state), lock(&self.outage));
        let mut failures = state.failure.iter().chain(&*outage);
        match (
            failures.find(|it| it.since.elapsed() >= patience),
            &state.targets,
        ) {
            (Some(failure), _) => Answer::Unavailable(failure.cause.clone()),
            (None, Some(targets)) => Answer::Known(targets.clone()),
            (None, None) => Answer::Pending,
        }
    }

    async fn run(self: Arc<Self>, group: Arc<str>, state: Arc<Mutex<State>>) {
        loop {
            let answer = self.source.targets(&group).await;
            {
                let (mut state, mut outage) = (lock(&state), lock(&self.outage));
                let cause = answer.as_ref().err().map(|error| error_chain(&**error));
                for failure in [&mut state.failure, &mut *outage] {
                    let since = failure.as_ref().map_or_else(Instant::now, |it| it.since);
                    *failure = cause.clone().map(|cause| Failure { since, cause });
                }
                if let Ok(targets) = answer {
                    state.targets = Some(Arc::new(Targets::new(targets)));
                }
            }
            self.answered.send_replace(());
            sleep(BETWEEN_POLLS).await;
        }
    }
}

impl Targets {
    fn new(targets: Vec<Target>) -> Self {
        let mut by_id = HashMap::<_, Vec<_>>::new();
        for Target {
            id, port, state, ..
        } in targets
        {
            // An IPv6 address has many spellings.
            let id = id.parse().map_or(id, |address: IpAddr| address.to_string());
            by_id.entry(id).or_default().push((port, state));
        }
        Self {
            read_at: Instant::now(),
            by_id,
        }
    }

    /// The state of each port of an instance or an address.
    pub fn states(&self, id: &str) -> impl Iterator<Item = TargetState> {
        self.by_id.get(id).into_iter().flatten().map(|it| it.1)
    }

    pub fn is_healthy(&self, id: &str) -> bool {
        self.states(id).any(|state| state == TargetState::Healthy)
    }

    pub fn healthy(&self) -> impl Iterator<Item = &str> {
        (self.by_id.keys().map(String::as_str)).filter(|id| self.is_healthy(id))
    }

    pub fn uses_any(&self, ports: &[u16]) -> bool {
        (self.by_id.values().flatten()).any(|(port, _)| ports.contains(port))
    }
}
