//! Makes one request about one pod, for as long as that takes.

mod released;
mod write;

use super::{
    Drainer, budget_queue::BudgetQueue, departures::Started, eviction::evict, planner::Move,
    workload_watch::WorkloadWatch,
};
use crate::{
    Error,
    api::{Call, Priority},
    model::Pod,
};
use jiff::Timestamp;
use nth_core::{Backoff, Blocker};
use std::{sync::Arc, time::Duration};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// How long an eviction keeps its turn among the vetoed, unless it passes sooner.
pub(super) const VETO_PAUSE: Duration = Duration::from_millis(200);

/// An update, and the UID of its pod. Boxed, since each drain's channel has room for 32.
pub(super) type News = Box<(Arc<str>, RequestUpdate)>;

/// What a request tells its drain.
pub(super) enum RequestUpdate {
    /// It was refused and will be tried again. An outage gives no blocker: the source's health covers that.
    Refused {
        blocker: Option<Box<Blocker>>,
        /// At the deadline, the pod may be deleted instead.
        is_veto: bool,
    },
    /// It has begun a wait that a change of plan may cut short.
    Waiting,
    /// Something for the log, to follow the pod's name.
    Note(String),
    Accepted(Move),
    /// The pod is leaving or gone by other means.
    AlreadyLeaving,
    /// It is not allowed, for this reason.
    Forbidden(String),
}

pub(super) struct Request {
    drainer: Arc<Drainer>,
    pod: Arc<Pod>,
    what: Move,
    /// The Services to take the pod out of before its eviction.
    services: Vec<Arc<str>>,
    /// Its workload's, if it moves with care.
    workload: Option<Arc<WorkloadWatch>>,
    deadline: Option<Timestamp>,
    /// A budget or admission control refused the last attempt.
    was_vetoed: bool,
    updates: mpsc::Sender<News>,
}

impl Request {
    pub fn start(
        drainer: &Arc<Drainer>,
        pod: &Arc<Pod>,
        what: Move,
        workload: Option<&Arc<WorkloadWatch>>,
        deadline: Option<Timestamp>,
        updates: &mpsc::Sender<News>,
    ) -> Started {
        let turn = (workload.filter(|_| !what.is_patch())).map(|it| it.take_turn(&pod.uid));
        let services = match (what, workload.and_then(|it| it.state.borrow().clone())) {
            (Move::Evict { withdraw: true, .. }, Some(workload)) => workload.services(pod),
            _ => Vec::new(),
        };
        let request = Self {
            drainer: drainer.clone(),
            pod: pod.clone(),
            what,
            services,
            workload: workload.cloned(),
            deadline,
            was_vetoed: false,
            updates: updates.clone(),
        };
        (AbortOnDropHandle::new(tokio::spawn(request.run())), turn)
    }

    async fn run(mut self) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
        let mut queue = None::<Arc<BudgetQueue>>;
        let last_update = loop {
            let attempt = match self.what {
                Move::Evict { grace_seconds, .. } => {
                    self.evict(grace_seconds, queue.as_deref()).await
                }
                // Boxed, so that the thousands of plain evictions in a storm stay small.
                _ => Box::pin(self.write()).await,
            };
            let error = match attempt {
                Ok(update) => break update,
                // A namespace's deletion removes its pods.
                Err(error)
                    if error.code() == Some(404)
                        || error.cause("NamespaceTerminating").is_some() =>
                {
                    break RequestUpdate::AlreadyLeaving;
                }
                Err(error) if self.what.is_patch() && !error.may_pass() => {
                    break RequestUpdate::Forbidden(error.to_string());
                }
                // Without the right to delete, the budget may yet let the pod go.
                Err(error)
                    if matches!(self.what, Move::Delete { .. }) && error.code() == Some(403) =>
                {
                    break RequestUpdate::Forbidden(error.to_string());
                }
                Err(error) => error,
            };
            Box::pin(self.tell_refusal(&error)).await;
            self.was_vetoed = error.is_veto();
            queue = match error.refusing_budget() {
                Some(name) if queue.as_ref().is_some_and(|queue| queue.budget == name) => queue,
                Some(name) => Some(self.drainer.budget_queues.of(
                    &self.drainer.cluster,
                    &self.pod.namespace,
                    name,
                )),
                None => {
                    Box::pin(tokio::time::sleep(backoff.next_delay())).await;
                    None
                }
            };
        };
        Box::pin(self.tell(last_update)).await;
    }

    fn priority(&self) -> Priority {
        Priority::by(self.deadline)
    }

    async fn evict(
        &mut self,
        grace: Option<u32>,
        queue: Option<&BudgetQueue>,
    ) -> Result<RequestUpdate, Error> {
        if self.pod.released.is_some() {
            Box::pin(self.evict_released(grace, queue)).await?;
        } else {
            self.ask(queue, || evict(&self.pod, grace)).await?;
        }
        Ok(RequestUpdate::Accepted(self.what))
    }

    /// Sends an eviction, in its turn if a budget has refused it before.
    async fn ask(&self, queue: Option<&BudgetQueue>, call: impl Fn() -> Call) -> Result<(), Error> {
        let (cluster, priority) = (&self.drainer.cluster, self.priority());
        if let Some(queue) = queue {
            return Box::pin(self.ask_in_line(queue, call)).await;
        }
        let _permit = match &self.workload {
            Some(workload) => workload.evictions.acquire().await.ok(),
            None => None,
        };
        if !self.was_vetoed {
            return cluster.send_built(call, priority).await.map(drop);
        }
        let turn = self.drainer.vetoed.acquire(priority).await;
        let attempt = Box::pin(async {
            let result = cluster.send_built(call, priority).await.map(drop);
            if result.as_ref().is_err_and(Error::is_veto) {
                tokio::time::sleep(VETO_PAUSE).await;
            }
            result
        });
        Box::pin(turn.hold_during(attempt, VETO_PAUSE)).await
    }

    async fn ask_in_line(&self, queue: &BudgetQueue, call: impl Fn() -> Call) -> Result<(), Error> {
        let (cluster, priority) = (&self.drainer.cluster, self.priority());
        let (_head_of_line, version) = loop {
            let head = queue.line.acquire(priority).await;
            let version = queue.opening().await;
            // A more urgent pod may have joined the line during the wait.
            if !queue.line.has_waiter_before(priority) {
                break (head, version);
            }
        };
        let result = cluster.send(&call(), priority).await.map(drop);
        let is_refusal = |error: &Error| !matches!(error.code(), Some(404 | 409));
        queue.tried(version, result.as_ref().is_err_and(is_refusal));
        result
    }

    async fn tell_refusal(&self, error: &Error) {
        self.tell(RequestUpdate::Refused {
            blocker: self.blocker(error).map(Box::new),
            is_veto: error.is_veto() || error.is_server_timeout(),
        })
        .await;
    }

    fn blocker(&self, error: &Error) -> Option<Blocker> {
        let budget = error.refusing_budget();
        let reason = match error {
            _ if budget.is_some() => "its disruption budget allows no disruption now",
            Error::Refused {
                code: 400..=408 | 410..=428 | 500,
                message,
                ..
            } => message,
            Error::Refused {
                code: 429, message, ..
            } if !error.is_shed() => message,
            _ => return None,
        };
        Some(Blocker::new(
            self.pod.reference(),
            budget.filter(|name| !name.is_empty()).map(str::to_owned),
            reason,
        ))
    }

    async fn tell(&self, update: RequestUpdate) {
        // The drain may have ended.
        let _ = self
            .updates
            .send(Box::new((self.pod.uid.clone(), update)))
            .await;
    }
}
