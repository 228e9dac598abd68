//! Claims, and the wait for a drained node's volumes to detach.

use super::{Drainer, until};
use crate::{
    Cluster, Error, Nodes,
    api::{Call, ListCall, Priority, Reflectors, RetryForbidden, Watcher},
    error::found,
    model::{Attachment, Node, Pod},
};
use kube::core::Request;
use nth_core::{Job, Step};
use serde::{Deserialize, de::DeserializeOwned};
use std::{pin::pin, sync::Arc, time::Duration};
use tokio::time::{Instant, timeout};

const NODE_POLL: Duration = Duration::from_secs(2);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimSpec {
    access_modes: Vec<String>,
    pub volume_name: String,
}

#[derive(Deserialize)]
struct Claim {
    spec: ClaimSpec,
}

impl ClaimSpec {
    /// Whether several nodes can mount it at once.
    pub fn is_shared(&self) -> bool {
        self.access_modes == ["ReadOnlyMany"]
            || self.access_modes.iter().any(|mode| mode == "ReadWriteMany")
    }
}

pub(crate) async fn claim(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
) -> Result<Option<ClaimSpec>, Error> {
    let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims");
    let call = Call::get("get persistentvolumeclaims", &Request::new(path), name);
    let claim = cluster.fetch::<Claim>(&call, Priority::Mark).await;
    Ok(found(claim)?.map(|claim| claim.spec))
}

/// `None` if there is none, as for a claim that is not bound.
pub(crate) async fn volume<T: DeserializeOwned>(
    cluster: &Cluster,
    name: &str,
    priority: Priority,
) -> Result<Option<T>, Error> {
    if name.is_empty() {
        return Ok(None);
    }
    let volumes = Request::new("/api/v1/persistentvolumes");
    let call = Call::get("get persistentvolumes", &volumes, name);
    found(cluster.fetch(&call, priority).await)
}

/// Waits for the volumes of the pods that have left to detach, but not past the deadline.
pub(super) async fn await_detach(
    drainer: &Drainer,
    node: &Node,
    staying: &[Arc<Pod>],
    job: &mut Job,
) -> Result<(), Error> {
    let began = Instant::now();
    let limit = match drainer.settings.volume_detach_timeout {
        // In a dry run no pod has left.
        Some(limit) if !drainer.cluster.is_dry_run() => limit,
        _ => return Ok(()),
    };
    let mut detached = pin!(detached(
        &drainer.cluster,
        &drainer.attachments,
        node,
        staying
    ));
    loop {
        let left = limit.saturating_sub(began.elapsed());
        let left = job
            .work()
            .deadline
            .map_or(left, |deadline| left.min(until(deadline)));
        tokio::select! {
            () = job.changed() => {}
            waited = timeout(left, &mut detached) => match waited {
                Ok(detached) => return detached,
                Err(_) => break,
            },
        }
    }
    let waited = began.elapsed().as_secs();
    if waited > 0 {
        job.report(Step::Note(format!(
            "Volumes are still attached after {waited}s; going on"
        )));
    }
    Ok(())
}

/// Waits until only the volumes of the pods that stay are attached to the node.
pub(super) async fn detached(
    cluster: &Cluster,
    attachments: &Reflectors<Attachment>,
    node: &Node,
    staying: &[Arc<Pod>],
) -> Result<(), Error> {
    let mut kept = Vec::new();
    for pod in staying {
        for name in pod.claims.iter().chain(&pod.own_claims) {
            let ask = || claim(cluster, &pod.namespace, name);
            let read =
                (cluster.if_permitted(RetryForbidden::Once, "waiting for every volume", ask))
                    .await?;
            kept.extend(read.flatten().map(|claim| claim.volume_name));
        }
    }
    let list = ListCall::new(
        "list volumeattachments",
        "/apis/storage.k8s.io/v1/volumeattachments",
    );
    let reflector = attachments.of(cluster, &list);
    reflector.settled().await;
    let mut watcher = Watcher::new(
        cluster,
        reflector,
        node.name.clone(),
        list.clone(),
        Priority::Routine,
    );
    loop {
        match watcher.next().await {
            Ok(attached)
                if attached
                    .items
                    .iter()
                    .any(|one| !kept.iter().any(|kept| kept == one.volume())) => {}
            Ok(_) => return Ok(()),
            Err(error) if error.code() == Some(403) => {
                let ask = || cluster.list_cached::<Attachment>(&list, Priority::Routine);
                let consequence = "not waiting for volumes to detach";
                if let Ok(None) = cluster
                    .if_permitted(RetryForbidden::Once, consequence, ask)
                    .await
                {
                    return Ok(());
                }
            }
            Err(error) => cluster.note_failure(&error),
        }
    }
}

/// Waits until the Node's own status lists no volume, which takes no further permission.
pub(super) async fn unlisted(nodes: &Nodes, node: &Node) -> Result<(), Error> {
    let mut is_listed = node.has_volumes_attached;
    while is_listed {
        tokio::time::sleep(NODE_POLL).await;
        let current = match nodes.watched(node) {
            None => nodes.get(&node.name, Priority::Routine).await?,
            watched => watched,
        };
        is_listed = current.is_some_and(|it| it.uid == node.uid && it.has_volumes_attached);
    }
    Ok(())
}
