//! Writes and removes the eviction guard's mark on a pod.

use super::release;
use crate::{
    Cluster, Error,
    api::{Call, Priority},
    model::{HELD, Hold, Pod},
};
use serde_json::json;

/// It fails with 409 if the pod has changed, so that no replica overwrites another's hold.
pub(crate) fn write(pod: &Pod, hold: Option<&Hold>) -> Call {
    let text = hold.map(|hold| json!(hold).to_string());
    let version = pod.version.to_string();
    release::patch(
        pod,
        json!({ "resourceVersion": version, "annotations": { HELD: text } }),
    )
}

/// Leaves alone a hold that has begun since `pod` was read.
pub(super) async fn remove(cluster: &Cluster, pod: &Pod) -> Result<(), Error> {
    let get = Call::get("get pods", &pod.requests(), &pod.name);
    let current: Pod = cluster.fetch(&get, Priority::Routine).await?;
    let since = |pod: &Pod| pod.hold.as_ref().map(|hold| hold.since);
    if since(&current) == since(pod) {
        cluster
            .send(&write(&current, None), Priority::Routine)
            .await?;
    }
    Ok(())
}
