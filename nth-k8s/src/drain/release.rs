//! Takes a pod out of its ReplicaSet, so that it serves on while a replacement starts, and puts it back.

use super::{
    eviction::{NO_UID, evict},
    owner::{self, OwnerState},
    withdrawal::reinstate,
};
use crate::{
    Cluster, Error,
    api::{Call, Priority, list_pods, list_pods_on},
    error::found,
    model::{HELD, Hold, Pod, RELEASED, Release, TEMPLATE_HASH},
};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use std::{ops::RangeInclusive, sync::Arc};

/// Argo CD prunes a pod that has its tracking label and no owner, unless it has these.
const ARGO_SHIELD: [(&str, &str); 2] = [
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
];

/// One patch, so that no crash can leave a pod released but unmarked.
pub(super) fn release(
    pod: &Pod,
    deadline: Option<Timestamp>,
    shield: bool,
    hold: Option<&Hold>,
) -> Call {
    let release = Release {
        version: 1,
        hash: pod.labels.get(TEMPLATE_HASH).unwrap_or_default(),
        replica_set: pod.owner_name.to_string(),
        deployment: pod.workload_parts().map_or("", |(_, name)| name).to_owned(),
        at: Timestamp::now(),
        deadline,
        argo: shield,
    };
    let mut metadata = marked(&release);
    // The guard finds its pods by their holds, and this one may have been removed a moment ago.
    if let Some(hold) = hold {
        metadata["annotations"][HELD] = json!(json!(hold).to_string());
    }
    for (key, value) in ARGO_SHIELD.into_iter().filter(|_| shield) {
        metadata["annotations"][key] = json!(value);
    }
    patch(pod, metadata)
}

pub(super) fn record_deadline(pod: &Pod, release: &Release, deadline: Option<Timestamp>) -> Call {
    let release = Release {
        deadline,
        ..release.clone()
    };
    patch(pod, marked(&release))
}

fn marked(release: &Release) -> Value {
    json!({
        "labels": { TEMPLATE_HASH: null, RELEASED: "true" },
        "annotations": { RELEASED: json!(release).to_string() },
    })
}

fn unmarked(release: &Release) -> Value {
    let mut metadata = json!({
        "labels": { TEMPLATE_HASH: release.hash, RELEASED: null },
        "annotations": { RELEASED: null },
    });
    for (key, _) in ARGO_SHIELD.into_iter().filter(|_| release.argo) {
        metadata["annotations"][key] = Value::Null;
    }
    metadata
}

pub(super) fn patch(pod: &Pod, metadata: Value) -> Call {
    patch_with(pod, metadata, &PatchParams::default())
}

fn patch_with(pod: &Pod, mut metadata: Value, params: &PatchParams) -> Call {
    // A UID cannot change, so a namesake refuses the patch.
    metadata["uid"] = json!(pod.uid);
    let patch = Patch::Merge(json!({ "metadata": metadata }));
    Call::new(
        "patch pods",
        pod.requests().patch(&pod.name, params, &patch),
    )
}

/// Whether an admission policy stops the ReplicaSet from letting go of this released pod. It then
/// creates no pod at all and reports nothing, just as if its controller were behind.
pub(super) async fn is_owner_enforced(cluster: &Cluster, pod: &Pod) -> Result<bool, Error> {
    let trial = PatchParams::default().dry_run();
    let disown = patch_with(pod, json!({ "ownerReferences": null }), &trial);
    match cluster.send(&disown, Priority::Mark).await {
        // The admission policy of an earlier chart refuses the question itself.
        Err(error) if error.is_denial() => Ok(!error.to_string().contains("nth may not")),
        Err(error) if error.may_pass() => Err(error),
        _ => Ok(false),
    }
}

pub(super) enum Returned {
    Yes,
    No,
    /// Its ReplicaSet has gone.
    Evicted,
}

pub(super) const ANY_COUNT: RangeInclusive<usize> = 0..=usize::MAX;

/// Gives the pod back, if the number of pods that its ReplicaSet wants is among `replicas`.
pub(super) async fn give_back(
    cluster: &Cluster,
    pod: &Pod,
    release: &Release,
    replicas: RangeInclusive<usize>,
    priority: Priority,
) -> Result<Returned, Error> {
    let replica_set = ("replicasets", &*release.replica_set);
    let mut metadata = unmarked(release);
    match owner::read(cluster, &pod.namespace, replica_set, priority).await {
        Ok(OwnerState::Found(owner)) if !replicas.contains(&owner.replicas) => {
            return Ok(Returned::No);
        }
        Ok(OwnerState::Gone) if !replicas.contains(&0) => return Ok(Returned::No),
        // Nobody would adopt it, and it would run for ever.
        Ok(OwnerState::Gone) => {
            match cluster.send(&evict(pod, None), priority).await {
                Err(error) if error.is_from_budget() => {}
                evicted => return evicted.map(|_| Returned::Evicted),
            }
            // Its budget never opens again. Unreleased, it would have gone with its ReplicaSet,
            // and with an owner that does not exist the garbage collector now sees to that.
            metadata["ownerReferences"] = json!([{
                "apiVersion": "apps/v1",
                "kind": "ReplicaSet",
                "name": release.replica_set,
                "uid": NO_UID,
            }]);
        }
        Err(error) if replicas != ANY_COUNT => return Err(error),
        Ok(_) | Err(_) => {}
    }
    if pod.withdrawn {
        reinstate(cluster, pod, priority).await?;
    }
    cluster.send(&patch(pod, metadata), priority).await?;
    Ok(Returned::Yes)
}

/// Gives back every released pod on the node.
pub(crate) async fn restore(cluster: &Cluster, node: &str) -> Result<(), Error> {
    // Not from the cache, which may not show a release of a moment ago.
    let list = list_pods_on(node).labels(RELEASED);
    return_all(cluster, cluster.list(&list, Priority::Routine).await?.items).await
}

/// Gives back the released pods that are `wanted`, on one node or on all.
pub(crate) async fn sweep(
    cluster: &Cluster,
    node: Option<&str>,
    wanted: impl Fn(&Pod) -> bool,
) -> Result<(), Error> {
    let list = node.map_or_else(list_pods, list_pods_on).labels(RELEASED);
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
    // The eviction guard sees to the pods that it holds, unless it has been uninstalled.
    let is_held =
        |pod: &Pod| (pod.hold.as_ref()).is_some_and(|it| !it.is_abandoned(Timestamp::now()));
    for pod in pods
        .iter()
        .filter(|pod| pod.deletion.is_none() && !is_held(pod))
    {
        result = return_one(cluster, pod).await.and(result);
    }
    result
}

async fn return_one(cluster: &Cluster, pod: &Pod) -> Result<(), Error> {
    let Some(release) = &pod.released else {
        return Ok(());
    };
    let message = match found(give_back(cluster, pod, release, ANY_COUNT, Priority::Routine).await)?
    {
        _ if cluster.is_dry_run() => "Dry run: an outgoing pod would be given back",
        Some(Returned::Evicted) => "Outgoing pod evicted: its ReplicaSet has gone",
        _ => "Pod given back to its ReplicaSet",
    };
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
