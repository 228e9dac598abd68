//! Tells the pods that have asked for it when their node goes, and why.
//!
//! It is an observer and no stage, because a notice can come weeks before its work is due.

use super::{Drainer, release};
use crate::{
    Error,
    api::{Priority, RetryForbidden, list_pods_on},
    error::found,
    keys::PREFIX,
    model::{Notice, Pod},
};
use futures::future::try_join_all;
use jiff::Timestamp;
use nth_core::{
    Backoff, EventState, InterruptionEvent, Kind, Progress, Snapshot, Step, Subscription,
    error_chain,
};
use serde_json::json;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

/// Work that starts later than this after its notice looks again, for pods that have landed since.
const FRESH: Duration = Duration::from_secs(5);
/// They span about two minutes.
const MOST_ATTEMPTS: u32 = 50;

struct Delivery {
    notice: Notice,
    began: Instant,
    task: AbortOnDropHandle<()>,
}

pub(crate) async fn notify_pods(drainer: Arc<Drainer>, mut progress: Subscription) {
    let mut deliveries = HashMap::<String, Delivery>::new();
    while let Some(update) = progress.next_update().await {
        let Some(change) = update.change.as_ref().filter(|it| !it.after.is_launch()) else {
            continue;
        };
        let snapshot = &change.after;
        let may_wait = match &update.progress {
            _ if drainer.cluster.is_dry_run() => continue,
            // That instance is going down already.
            Progress::Received { event, .. } if event.kind == Kind::StateChange => continue,
            Progress::Received { due, .. } => due.is_some(),
            Progress::Rescheduled(_) | Progress::Cancelled(_) => true,
            Progress::Step {
                step: Step::NodeFound(_),
                work,
                ..
            } if work.event().is_some_and(|it| it.kind != Kind::StateChange) => false,
            _ => continue,
        };
        let indexed = || drainer.nodes.indexed_as(&snapshot.instance_id);
        let node = (snapshot.node_name().map(Arc::from)).or_else(|| Some(indexed()?.name.clone()));
        // Work that starts at once finds the node itself.
        if node.is_none() && !may_wait {
            continue;
        }
        deliveries.retain(|_, it| it.began.elapsed() < FRESH || !it.task.is_finished());
        let (deadline, notice) = notice_of(snapshot);
        if (deliveries.get(&snapshot.instance_id)).is_some_and(|it| it.notice == notice) {
            continue;
        }
        let errand = Errand {
            drainer: drainer.clone(),
            instance_id: snapshot.instance_id.clone(),
            node,
            notice: notice.clone(),
            priority: Priority::by(deadline),
        };
        let delivery = Delivery {
            notice,
            began: Instant::now(),
            task: AbortOnDropHandle::new(tokio::spawn(Box::pin(errand.run()))),
        };
        deliveries.insert(snapshot.instance_id.clone(), delivery);
    }
}

/// That of the standing event with the earliest end. It is empty once none stands.
fn notice_of(snapshot: &Snapshot) -> (Option<Timestamp>, Notice) {
    let end = |event: &InterruptionEvent| {
        let window = (event.kind == Kind::Maintenance).then_some(event.start_time);
        event.effective_deadline().or(window)
    };
    let first = (snapshot.events.iter())
        .filter(|status| status.state != EventState::Cancelled)
        .map(|status| &status.record.event)
        .filter(|event| !matches!(event.kind, Kind::StateChange | Kind::PlannedLifecycle))
        .min_by_key(|it| {
            (
                end(it).unwrap_or(Timestamp::MAX),
                it.kind == Kind::Rebalance,
            )
        });
    let deadline = first.and_then(|event| end(event));
    let notice = Notice {
        deadline: deadline.map(|time| format!("{time:.0}")),
        reason: first.map(|event| event.kind.to_string()),
    };
    (deadline, notice)
}

struct Errand {
    drainer: Arc<Drainer>,
    instance_id: String,
    node: Option<Arc<str>>,
    notice: Notice,
    priority: Priority,
}

impl Errand {
    async fn run(self) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
        while let Err(error) = Box::pin(self.attempt()).await {
            if !error.may_pass() || backoff.failures() >= MOST_ATTEMPTS {
                let (id, error) = (&self.instance_id, error_chain(&error));
                return tracing::warn!("instance-id" = id, error, "Cannot notify the node's pods");
            }
            sleep(backoff.next_delay()).await;
        }
    }

    async fn attempt(&self) -> Result<(), Error> {
        let Drainer { cluster, nodes, .. } = &*self.drainer;
        let node = match &self.node {
            Some(name) => name.clone(),
            None => match nodes.find(&self.instance_id, "").await? {
                Some(node) => node.name.clone(),
                None => return Ok(()),
            },
        };
        let pods = match cluster.watched_pods().and_then(|all| all.group(&node)) {
            Some(pods) => pods,
            None => (cluster.list_cached(&list_pods_on(&node), self.priority)).await?,
        };
        // The list may not show the last patch yet, so a standing notice is always written.
        let is_due = |pod: &&Arc<Pod>| {
            let is_news = |told: &Notice| told.reason.is_some() || self.notice.reason.is_some();
            !pod.is_finished() && pod.notice.as_deref().is_some_and(is_news)
        };
        try_join_all(pods.items.iter().filter(is_due).map(|pod| self.tell(pod)))
            .await
            .map(drop)
    }

    async fn tell(&self, pod: &Pod) -> Result<(), Error> {
        let (cluster, Notice { deadline, reason }) = (&self.drainer.cluster, &self.notice);
        let annotations = json!({
            format!("{PREFIX}deadline"): deadline,
            format!("{PREFIX}reason"): reason,
        });
        let call = release::patch(pod, json!({ "annotations": annotations }));
        let send = || cluster.send(&call, Priority::Mark);
        let (node_name, name) = (&*pod.node, pod.reference());
        match found(cluster.insist(RetryForbidden::ForSeconds, send).await) {
            Ok(None) => {}
            Ok(Some(_)) if reason.is_none() => {
                tracing::info!(node_name, pod = %name, "Pod's notice withdrawn");
            }
            Ok(Some(_)) => tracing::info!(node_name, pod = %name, reason, deadline, "Pod notified"),
            Err(error) if error.may_pass() => return Err(error),
            Err(error) => {
                let error = error_chain(&error);
                tracing::warn!(node_name, pod = %name, error, "Cannot notify the pod");
            }
        }
        Ok(())
    }
}
