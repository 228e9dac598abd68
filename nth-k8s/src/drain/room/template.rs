//! The pod that stands in for another: as large, and bound to the same nodes.

use super::PlaceholderSettings;
use crate::{
    Cluster, Error,
    api::{Priority, RetryForbidden, list_pods_in},
    drain::volumes,
    model::{Node, Pod, PodResources},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
/// cluster-autoscaler adds no node for a pod below this, and so none is added for its placeholder.
const LOWEST_PRIORITY: i64 = -10;

/// The spec of a placeholder that needs no room, and fits any node.
pub(super) fn bare(settings: &PlaceholderSettings) -> Value {
    let secrets = settings.pull_secrets.iter();
    json!({
        "priorityClassName": settings.priority_class,
        "restartPolicy": "OnFailure",
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "imagePullSecrets": secrets.map(|name| json!({ "name": name })).collect::<Vec<_>>(),
        "containers": [{
            "name": "placeholder",
            "image": settings.image,
            "args": ["placeholder"],
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": 1000,
                "readOnlyRootFilesystem": true,
                "allowPrivilegeEscalation": false,
                "capabilities": { "drop": ["ALL"] },
                "seccompProfile": { "type": "RuntimeDefault" },
            },
        }],
    })
}

/// The spec of the pod's placeholder. `None` if the pod has gone, or no node would be added for it.
pub(super) async fn of_pod(
    cluster: &Cluster,
    settings: &PlaceholderSettings,
    node: &Node,
    pod: &Pod,
    priority: Priority,
) -> Result<Option<Value>, Error> {
    // Every role may list pods, and not every role may get one.
    let list = list_pods_in(&pod.namespace).fields(&format!("metadata.name={}", pod.name));
    let listed = cluster.list::<Value>(&list, priority).await?;
    let whole = listed
        .items
        .iter()
        .find(|it| it["metadata"]["uid"] == *pod.uid);
    let is_expendable = |it: &Value| {
        it["priority"]
            .as_i64()
            .is_some_and(|it| it < LOWEST_PRIORITY)
    };
    let Some(original) = whole.map(|it| &it["spec"]).filter(|it| !is_expendable(it)) else {
        return Ok(None);
    };
    let mut affinity = original["affinity"]["nodeAffinity"].clone();
    for claim in &pod.claims {
        let terms = volume_terms(cluster, node, &pod.namespace, claim, priority).await?;
        require(&mut affinity, &terms);
    }
    let mut spec = bare(settings);
    spec["containers"][0]["resources"] = resources(original);
    spec["nodeSelector"] = original["nodeSelector"].clone();
    spec["tolerations"] = original["tolerations"].clone();
    if !affinity.is_null() {
        spec["affinity"] = json!({ "nodeAffinity": affinity });
    }
    Ok(Some(spec))
}

/// The `resources` of one container that takes as much room as the pod with this `spec`.
fn resources(spec: &Value) -> Value {
    let requests = PodResources::deserialize(spec)
        .unwrap_or_default()
        .requests();
    let quantities: Map<_, _> = (requests.into_iter())
        .map(|(name, amount)| (name, json!(format!("{amount}m"))))
        .collect();
    // Devices need a limit, and a LimitRange's default one may be less than the request.
    json!({ "requests": quantities, "limits": quantities })
}

/// The node selector terms of a claim's volume, of which a node must meet one.
async fn volume_terms(
    cluster: &Cluster,
    node: &Node,
    namespace: &str,
    claim: &str,
    priority: Priority,
) -> Result<Vec<Value>, Error> {
    let read = || async {
        let Some(claim) = volumes::claim(cluster, namespace, claim).await? else {
            return Ok(None);
        };
        volumes::volume::<Value>(cluster, &claim.volume_name, priority).await
    };
    let consequence = "reserving room for a pod with a volume in the zone of its node";
    let terms = match (cluster.if_permitted(RetryForbidden::Once, consequence, read)).await? {
        Some(volume) => {
            volume.unwrap_or_default()["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
                .take()
        }
        None if node.zone().is_empty() => Value::Null,
        None => json!([{ "matchExpressions": [
            { "key": "topology.kubernetes.io/zone", "operator": "In", "values": [node.zone()] },
        ]}]),
    };
    Ok(terms.as_array().cloned().unwrap_or_default())
}

/// Narrows a node affinity to the nodes that also meet one of `terms`.
fn require(affinity: &mut Value, terms: &[Value]) {
    const MOST_TERMS: usize = 64;
    if terms.is_empty() {
        return;
    }
    let own = &mut affinity[REQUIRED]["nodeSelectorTerms"];
    let both = |a: &Value, b: &Value| {
        let all = |key| -> Vec<_> {
            let lists = [&a[key], &b[key]].map(Value::as_array);
            lists.into_iter().flatten().flatten().cloned().collect()
        };
        json!({ "matchExpressions": all("matchExpressions"), "matchFields": all("matchFields") })
    };
    *own = match own.as_array() {
        Some(own) => (own.iter())
            .flat_map(|a| terms.iter().map(move |b| both(a, b)))
            .take(MOST_TERMS)
            .collect(),
        None => json!(terms),
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_has_its_pods_requests_as_limits_too() {
        let requests = json!({"cpu": "2110m", "memory": "10", "nvidia.com/gpu": "1"});
        let spec = json!({"containers": [{"resources": {"requests": requests}}]});
        let all = json!({"cpu": "2110m", "memory": "10000m", "nvidia.com/gpu": "1000m"});
        assert_eq!(resources(&spec), json!({"requests": all, "limits": all}));
    }
}
