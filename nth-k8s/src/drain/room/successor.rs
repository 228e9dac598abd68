//! Notices when a placeholder has done its job: its pod's successor exists.
//!
//! From then on the successor is placed, or asks for room itself. If both were Pending, an
//! autoscaler would add room for two.

use crate::{
    api::{ObjectList, Priority, RetryForbidden, list_pods_in},
    drain::{
        owner::{self, OwnerState},
        pod_watches::PodWatches,
        workload::Workload,
    },
    model::Pod,
};
use jiff::Timestamp;
use std::{sync::Arc, time::Duration};
use tokio::{sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;

/// How soon it is noticed that a workload was scaled down, and so makes no successor.
const OWNER_REFRESH: Duration = Duration::from_secs(30);

/// A node's pods, for all of its placeholders.
pub(super) struct NodePods {
    current: watch::Receiver<Option<ObjectList<Pod>>>,
    _task: AbortOnDropHandle<()>,
}

impl NodePods {
    pub fn watch(pods: &PodWatches, node: &Arc<str>) -> Self {
        let (sender, current) = watch::channel(None);
        let mut watcher = pods.on(node, Priority::Routine);
        let task = tokio::spawn(async move {
            loop {
                if let Ok(pods) = watcher.next().await {
                    sender.send_replace(Some(pods));
                }
            }
        });
        Self {
            current,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Waits until the pod's controller no longer counts it.
    async fn until_left(&self, pod: &Pod) {
        let has_left = |pod: &Pod| !pod.is_active() || pod.released.is_some();
        let holds = |pods: &Option<ObjectList<Pod>>| {
            (pods.as_ref())
                .is_some_and(|it| it.items.iter().all(|it| it.uid != pod.uid || has_left(it)))
        };
        drop(self.current.clone().wait_for(holds).await);
    }
}

/// Waits until the pod has a successor, or needs none. Room was asked for at `since`.
pub(super) async fn wait(node: &NodePods, pods: &PodWatches, pod: &Pod, since: Timestamp) {
    node.until_left(pod).await;
    // By default a Job makes its next pod as soon as the last is told to stop.
    let Some(owner) = pod.workload_parts() else {
        return;
    };
    let (cluster, mut workload) = (&pods.cluster, Workload::default());
    loop {
        let ask = || owner::read(cluster, &pod.namespace, owner, Priority::Routine);
        let consequence = "watching a whole namespace for a placeholder's pod to be replaced";
        let read = cluster
            .if_permitted(RetryForbidden::Once, consequence, ask)
            .await;
        workload.describe(owner.0, &read.ok().flatten().unwrap_or(OwnerState::Unknown));
        let list = list_pods_in(&pod.namespace).labels(&workload.selector.to_string());
        let replaced = async {
            let mut watcher = pods.of(&pod.workload, list, Priority::Routine);
            loop {
                if let Ok(listed) = watcher.next().await {
                    workload.pods = listed.items;
                    if is_replaced(pod, &workload, since) {
                        return;
                    }
                }
            }
        };
        if timeout(OWNER_REFRESH, replaced).await.is_ok() {
            return;
        }
    }
}

fn is_replaced(pod: &Pod, workload: &Workload, since: Timestamp) -> bool {
    if workload.owned().any(|it| it.uid == pod.uid) {
        return false;
    }
    // A StatefulSet makes its pods one after another, so each placeholder waits for its own.
    let has_namesake = workload.owned().any(|it| it.name == pod.name);
    let is_whole = match workload.is_counted {
        true => workload.owned().any(|it| it.created >= since.as_second()),
        false => workload.owned().count() >= workload.desired,
    };
    workload.is_gone || has_namesake || is_whole
}
