//! Takes a pod out of its ReplicaSet, so that it serves on while a replacement starts, and puts it back.

use super::{list_pods, list_pods_on, request::evict};
use crate::{
    Cluster, Error,
    api::{Call, Priority, escape},
    error::found,
    model::{Pod, Release, TEMPLATE_HASH},
};
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::sync::Arc;

/// The key of both the label that finds a released pod and the annotation that restores it.
const RELEASED: &str = "aws-node-termination-handler/released";

/// One patch, so that no crash can leave a pod released but unmarked.
pub(super) fn release(pod: &Pod) -> Call {
    let release = Release {
        version: 1,
        hash: pod.labels.get(TEMPLATE_HASH).unwrap_or_default(),
        replica_set: pod.owner_name.to_string(),
        deployment: pod.workload_parts().map_or("", |(_, name)| name).to_owned(),
        at: Timestamp::now(),
    };
    patch(
        pod,
        json!({ TEMPLATE_HASH: null, RELEASED: "true" }),
        json!(json!(release).to_string()),
    )
}

pub(super) fn give_back(pod: &Pod) -> Call {
    let hash = pod.released.as_ref().map(|release| &release.hash);
    patch(
        pod,
        json!({ TEMPLATE_HASH: hash, RELEASED: null }),
        Value::Null,
    )
}

fn patch(pod: &Pod, labels: Value, annotation: Value) -> Call {
    // A UID cannot change, so a namesake refuses the patch.
    let metadata =
        json!({ "uid": pod.uid, "labels": labels, "annotations": { RELEASED: annotation } });
    Call::write(
        "patch pods",
        Method::PATCH,
        pod.path(),
        &json!({ "metadata": metadata }),
    )
}

/// Gives back every released pod on the node.
pub(crate) async fn restore(cluster: &Cluster, node: &str) -> Result<(), Error> {
    // Not from the cache, which may not show a release of a moment ago.
    let list = list_pods_on(node).query("labelSelector", RELEASED);
    return_all(cluster, cluster.list(&list, Priority::Routine).await?.items).await
}

/// Gives back the released pods that are `wanted`, on one node or on all.
pub(crate) async fn sweep(
    cluster: &Cluster,
    node: Option<&str>,
    wanted: impl Fn(&Pod) -> bool,
) -> Result<(), Error> {
    let list = node
        .map_or_else(list_pods, list_pods_on)
        .query("labelSelector", RELEASED);
    let mut pods = cluster
        .list_cached::<Pod>(&list, Priority::Routine)
        .await?
        .items;
    pods.retain(|pod| wanted(pod));
    return_all(cluster, pods).await
}

/// One pod's failure keeps no other out.
async fn return_all(cluster: &Cluster, pods: Vec<Arc<Pod>>) -> Result<(), Error> {
    let mut result = Ok(());
    for pod in pods
        .iter()
        .filter(|pod| pod.deletion.is_none() && !cluster.is_dry_run())
    {
        result = return_one(cluster, pod).await.and(result);
    }
    result
}

async fn return_one(cluster: &Cluster, pod: &Pod) -> Result<(), Error> {
    let Some(release) = &pod.released else {
        return Ok(());
    };
    let path = format!(
        "/apis/apps/v1/namespaces/{}/replicasets/{}",
        pod.namespace,
        escape(&release.replica_set)
    );
    let owner = cluster
        .send(&Call::get("get replicasets", path), Priority::Routine)
        .await;
    // With its ReplicaSet gone nobody would adopt it, and it would run for ever.
    let (call, message) = if owner.is_err_and(|error| error.code() == Some(404)) {
        (
            evict(pod, None),
            "Released pod evicted: its ReplicaSet has gone",
        )
    } else {
        (give_back(pod), "Pod given back to its ReplicaSet")
    };
    found(cluster.send(&call, Priority::Routine).await)?;
    tracing::info!(node_name = &*pod.node, pod = %pod.reference(), "{message}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_the_mark_is_read_whole() {
        let mark = r#"{"version":1,"hash":"5d4","replicaSet":"web-5d4","deployment":"web","at":"2026-01-02T03:04:05Z"}"#;
        let json = json!({"metadata": {"namespace": "shop", "annotations": {RELEASED: mark}}});
        let pod: Pod = serde_json::from_str(&json.to_string()).unwrap();
        assert_eq!(serde_json::to_string(&pod.released).unwrap(), mark);
        assert_eq!(&*pod.workload, "shop/deployments/web");
    }
}
