//! Polls each target group once for all drains, and only while one of them needs it.

use crate::{lock, weak_map::WeakMap};
use nth_core::{Job, Step, Target, TargetHealth, TargetState, error_chain};
use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex},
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
    running: WeakMap<Poll>,
    /// Set while no call for any group succeeds. It speaks for groups whose turn has not come.
    outage: Mutex<Option<Failure>>,
    /// Signals each answer.
    answered: watch::Sender<()>,
}

/// One group's poll. It runs for as long as it is held.
struct Poll {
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
            running: WeakMap::default(),
            outage: Mutex::default(),
            answered: watch::Sender::new(()),
        })
    }

    fn of(self: &Arc<Self>, group: &Arc<str>) -> Arc<Poll> {
        self.running.get_or_start(group, || {
            let state = Arc::<Mutex<State>>::default();
            let task = tokio::spawn(self.clone().run(group.clone(), state.clone()));
            Arc::new(Poll {
                state,
                _task: AbortOnDropHandle::new(task),
            })
        })
    }

    /// What is known of a group, for a caller that began to ask `since`, and waits out failures
    /// for `patience`. An earlier failure may have been another group's, or have passed.
    fn answer(&self, poll: &Poll, since: Instant, patience: Duration) -> Answer {
        let (state, outage) = (lock(&poll.state), lock(&self.outage));
        let mut failures = state.failure.iter().chain(&*outage);
        let lasting = failures.find(|it| it.since.max(since).elapsed() >= patience);
        match (lasting, &state.targets) {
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

/// The groups that one drain asks about. Each is polled for as long as every round asks.
pub(super) struct Questions {
    polls: Arc<Polls>,
    /// Each with the time of its first round.
    this_round: HashMap<Arc<str>, (Arc<Poll>, Instant)>,
    last_round: HashMap<Arc<str>, (Arc<Poll>, Instant)>,
    answered: watch::Receiver<()>,
    has_reported_failure: bool,
}

impl Questions {
    pub fn new(polls: &Arc<Polls>) -> Self {
        Self {
            polls: polls.clone(),
            this_round: HashMap::new(),
            last_round: HashMap::new(),
            answered: polls.answered.subscribe(),
            has_reported_failure: false,
        }
    }

    pub fn ask(&mut self, group: &Arc<str>, patience: Duration, job: &Job) -> Answer {
        let (poll, since) = self.this_round.entry(group.clone()).or_insert_with(|| {
            let earlier = self.last_round.remove(group);
            earlier.unwrap_or_else(|| (self.polls.of(group), Instant::now()))
        });
        let answer = self.polls.answer(poll, *since, patience);
        if let Answer::Unavailable(cause) = &answer
            && !std::mem::replace(&mut self.has_reported_failure, true)
        {
            job.report(Step::Note(format!(
                "Going on without knowing the health of load balancer targets: {cause}"
            )));
        }
        answer
    }

    /// Stops asking about the groups that this round has left out.
    pub fn end_round(&mut self) {
        self.last_round = std::mem::take(&mut self.this_round);
    }

    /// Waits for news, if the last round asked anything.
    pub async fn changed(&mut self) {
        if self.last_round.is_empty() || self.answered.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
