//! Makes one request about one pod, for as long as that takes.

use super::{Drainer, gate::Gate, planner::Move, release};
use crate::{
    Error,
    api::{Call, Priority},
    model::Pod,
};
use http::Method;
use nth_core::{Backoff, Blocker};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};
use tokio::sync::mpsc;

/// What a request tells its drain.
pub(super) enum News {
    /// It was refused and will be tried again. An outage gives no blocker: the source's health covers that.
    Refused {
        blocker: Option<Blocker>,
        by_budget: bool,
    },
    Accepted(Move),
    /// The pod is leaving or gone by other means.
    Moot,
    /// The pod may not be patched, for this reason.
    Forbidden(String),
}

pub(super) struct Request {
    pub drainer: Arc<Drainer>,
    pub pod: Arc<Pod>,
    pub what: Move,
    pub priority: Priority,
    pub news: mpsc::Sender<(Arc<str>, News)>,
}

/// The UID keeps a StatefulSet pod's namesake on another node from being hit.
fn delete_options(pod: &Pod, grace_seconds: Option<u32>) -> Value {
    json!({ "preconditions": { "uid": pod.uid }, "gracePeriodSeconds": grace_seconds })
}

pub(super) fn evict(pod: &Pod, grace_seconds: Option<u32>) -> Call {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": pod.name, "namespace": pod.namespace },
        "deleteOptions": delete_options(pod, grace_seconds),
    });
    Call::write(
        "create pods/eviction",
        Method::POST,
        format!("{}/eviction", pod.path()),
        &eviction,
    )
}

impl Request {
    pub async fn run(self) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
        let mut gate = None::<Arc<Gate>>;
        let is_patch = matches!(self.what, Move::Release | Move::GiveBack);
        let last_news = loop {
            let error = match self.attempt(gate.as_deref()).await {
                Ok(()) => break News::Accepted(self.what),
                // A namespace's deletion removes its pods.
                Err(error)
                    if error.code() == Some(404)
                        || error.cause("NamespaceTerminating").is_some() =>
                {
                    break News::Moot;
                }
                Err(error) if is_patch && !error.is_transient() => {
                    break News::Forbidden(error.to_string());
                }
                // Without the right to delete, the budget may yet let the pod go.
                Err(error)
                    if matches!(self.what, Move::Delete { .. }) && error.code() == Some(403) =>
                {
                    break News::Forbidden(error.to_string());
                }
                Err(error) => error,
            };
            let budget = error
                .cause("DisruptionBudget")
                .filter(|_| error.code() == Some(429))
                .map(budget_name);
            let by_budget = budget.is_some()
                || error
                    .to_string()
                    .contains("more than one PodDisruptionBudget");
            self.tell(News::Refused {
                blocker: self.blocker(&error, budget),
                by_budget,
            })
            .await;
            gate = match budget {
                Some(name) if gate.as_ref().is_some_and(|gate| gate.budget == name) => gate,
                Some(name) => Some(self.drainer.gates.of(
                    &self.drainer.cluster,
                    &self.pod.namespace,
                    name,
                )),
                None => {
                    tokio::time::sleep(backoff.next_delay()).await;
                    None
                }
            };
        };
        self.tell(last_news).await;
    }

    async fn attempt(&self, gate: Option<&Gate>) -> Result<(), Error> {
        let Some(gate) = gate else {
            return self.send().await;
        };
        let (_head_of_line, version) = loop {
            let head = gate.line.acquire(self.priority).await;
            let version = gate.opening().await;
            // A more urgent pod may have joined the line during the wait.
            if !gate.line.has_waiter_before(self.priority) {
                break (head, version);
            }
        };
        let result = self.send().await;
        gate.tried(
            version,
            result
                .as_ref()
                .is_err_and(|error| error.code() != Some(404)),
        );
        result
    }

    async fn send(&self) -> Result<(), Error> {
        let pod = &self.pod;
        let call = match self.what {
            Move::Evict { grace_seconds, .. } => evict(pod, grace_seconds),
            Move::Delete { grace_seconds } => Call::write(
                "delete pods",
                Method::DELETE,
                pod.path(),
                &delete_options(pod, Some(grace_seconds)),
            ),
            Move::Release => release::release(pod),
            Move::GiveBack => release::give_back(pod),
        };
        self.drainer
            .cluster
            .send(&call, self.priority)
            .await
            .map(drop)
    }

    fn blocker(&self, error: &Error, budget: Option<&str>) -> Option<Blocker> {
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

    async fn tell(&self, news: News) {
        // The drain may have ended.
        let _ = self.news.send((self.pod.uid.clone(), news)).await;
    }
}

/// The API server names the budget only in prose: "The disruption budget NAME needs …".
fn budget_name(cause: &str) -> &str {
    let after = cause
        .split_once("disruption budget ")
        .map_or("", |(_, after)| after);
    after.split_whitespace().next().unwrap_or_default()
}
