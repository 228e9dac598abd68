//! Builds a pod's eviction.

use crate::{
    api::{Call, delete_params},
    model::Pod,
};
use kube::api::{DeleteParams, PostParams};
use serde_json::json;

/// A UID that no object has.
pub(super) const NO_UID: &str = "00000000-0000-0000-0000-000000000000";
/// The annotation by which the eviction guard knows an Eviction of ours, whoever we run as.
pub(crate) const OWN_EVICTION: &str = "aws-node-termination-handler/own-eviction";

pub(super) fn evict(pod: &Pod, grace_seconds: Option<u32>) -> Call {
    eviction(pod, delete_params(&pod.uid, grace_seconds))
}

/// Answers as an eviction would, and takes nothing from a budget.
pub(crate) fn dry_run(pod: &Pod) -> Call {
    eviction(pod, delete_params(&pod.uid, None).dry_run())
}

pub(super) fn eviction(pod: &Pod, options: DeleteParams) -> Call {
    let body = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": pod.name, "annotations": { OWN_EVICTION: "true" } },
        "deleteOptions": options,
    });
    let (params, body) = (PostParams::default(), body.to_string().into());
    let request = (pod.requests()).create_subresource("eviction", &pod.name, &params, body);
    Call::new("create pods/eviction", request)
}
