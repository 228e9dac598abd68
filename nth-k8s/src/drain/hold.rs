//! Writes and removes the eviction guard's mark on a pod.

use super::release;
use crate::{
    Cluster, Error,
    api::{Call, Priority},
    model::{HELD, Hold, Pod},
};
use serde_json::{Value, json};

/// Karpenter counts a released pod as demand beside its replacement, and launches a node for it,
/// unless the pod has this. Its value is the age at which it lapses, so it cannot outlast the hold.
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// It fails with 409 if the pod has changed, so that no replica overwrites another's hold.
pub(crate) fn write(pod: &Pod, hold: Option<&Hold>) -> Call {
    let mut annotations = json!({ HELD: hold.map(|hold| json!(hold).to_string()) });
    if let Some(hold) = hold.filter(|hold| hold.karpenter) {
        let age = (hold.until.as_second() - pod.started).max(1);
        annotations[DO_NOT_DISRUPT] = json!(format!("{age}s"));
    } else if pod.hold.as_ref().is_some_and(|before| before.karpenter) {
        annotations[DO_NOT_DISRUPT] = Value::Null;
    }
    let version = pod.version.to_string();
    release::patch(
        pod,
        json!({ "resourceVersion": version, "annotations": annotations }),
    )
}

/// Leaves alone a pod that has been released, or held anew, since `pod` was read.
pub(super) async fn remove(cluster: &Cluster, pod: &Pod) -> Result<(), Error> {
    let get = Call::get("get pods", &pod.requests(), &pod.name);
    let current: Pod = cluster.fetch(&get, Priority::Routine).await?;
    let since = |pod: &Pod| pod.hold.as_ref().map(|hold| hold.since);
    if current.released.is_none() && since(&current) == since(pod) {
        cluster
            .send(&write(&current, None), Priority::Routine)
            .await?;
    }
    Ok(())
}
