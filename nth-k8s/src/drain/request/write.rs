//! Every move but an eviction.

use super::{Request, RequestUpdate};
use crate::{
    Error,
    api::{Call, RetryForbidden, delete_params},
    drain::{
        hold,
        planner::Move,
        release::{self, Returned},
        withdrawal,
    },
};
use kube::api::{Patch, PatchParams};
use serde_json::json;
use std::time::Duration;

/// The pod needs the time that is left more than it needs the condition.
const CONDITION_PATIENCE: Duration = Duration::from_secs(2);

impl Request {
    pub(super) async fn write(&self) -> Result<RequestUpdate, Error> {
        let (cluster, pod, priority) = (&self.drainer.cluster, &*self.pod, self.priority());
        let call = match (self.what, &pod.released) {
            (Move::Delete { grace_seconds }, _) => {
                self.mark_disrupted().await;
                let params = delete_params(&pod.uid, Some(grace_seconds));
                Call::new("delete pods", pod.requests().delete(&pod.name, &params))
            }
            (Move::Release { shield }, _) => {
                let hold = pod.hold.as_deref().filter(|_| self.drainer.is_guard);
                release::release(pod, self.deadline, shield, hold)
            }
            (Move::RecordDeadline, Some(mark)) => {
                release::record_deadline(pod, mark, self.deadline)
            }
            (Move::Unmark, _) => {
                hold::remove(cluster, pod).await?;
                return Ok(RequestUpdate::Accepted(self.what));
            }
            (Move::GiveBack { .. } | Move::Abandon { .. }, Some(mark)) => {
                let replicas = match self.what {
                    Move::GiveBack { replicas } => replicas..=replicas,
                    Move::Abandon { least_replicas } => least_replicas..=usize::MAX,
                    _ => release::ANY_COUNT,
                };
                let ask = || release::give_back(cluster, pod, mark, replicas.clone(), priority);
                return Ok(match cluster.insist(RetryForbidden::Once, ask).await? {
                    Returned::Yes => RequestUpdate::Accepted(self.what),
                    Returned::No => {
                        RequestUpdate::Forbidden("its ReplicaSet would not keep it".into())
                    }
                    Returned::Evicted => RequestUpdate::Accepted(Move::Evict {
                        grace_seconds: None,
                        withdraw: false,
                    }),
                });
            }
            _ => {
                withdrawal::reinstate(cluster, pod, priority).await?;
                return Ok(RequestUpdate::Accepted(self.what));
            }
        };
        let mut retry = RetryForbidden::Once;
        if let Move::Release { .. } = self.what {
            match cluster.send(&call, priority).await {
                Err(error) if error.code() == Some(403) && !error.is_denial() => {
                    retry = RetryForbidden::ForSeconds
                }
                answer => return answer.map(|_| RequestUpdate::Accepted(self.what)),
            }
            self.tell(RequestUpdate::Waiting).await;
        }
        cluster
            .insist(retry, || cluster.send(&call, priority))
            .await?;
        Ok(RequestUpdate::Accepted(self.what))
    }

    /// Sets the condition that an eviction would, so that a Job does not count the pod as its failure.
    async fn mark_disrupted(&self) {
        let (cluster, pod) = (&self.drainer.cluster, &*self.pod);
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "DeletionByNodeTerminationHandler",
            "message": "Its instance is about to go, and its eviction was refused",
            "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
        });
        let patch =
            json!({ "metadata": { "uid": pod.uid }, "status": { "conditions": [condition] } });
        let (params, patch) = (PatchParams::default(), Patch::Strategic(patch));
        let request = (pod.requests()).patch_subresource("status", &pod.name, &params, &patch);
        let call = Call::new("patch pods/status", request);
        let cause =
            match tokio::time::timeout(CONDITION_PATIENCE, cluster.send(&call, self.priority()))
                .await
            {
                Ok(Ok(_)) => return,
                Ok(Err(error)) if error.code() == Some(404) => return,
                Ok(Err(error)) if error.code() == Some(403) && !error.is_denial() => {
                    return cluster.note_missing(
                        call.name,
                        "deleting pods without the DisruptionTarget condition",
                    );
                }
                Ok(Err(error)) => error.to_string(),
                Err(_) => "the API server was slow to set it".to_owned(),
            };
        let note = format!("is deleted without the DisruptionTarget condition: {cause}");
        self.tell(RequestUpdate::Note(note)).await;
    }
}
