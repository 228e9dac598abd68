//! What a kubelet writes to the API server about a pod.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};

pub(super) enum Write {
    /// The pod, which its node took at this time, has started and reached this phase.
    Started(Timestamp, String),
    /// The Ready condition is put right, unless the pod has changed since this resource version.
    Resync {
        ready: bool,
        version: Option<String>,
    },
    /// The pod has stopped in this phase, and is removed.
    Stopped(&'static str),
}

impl Write {
    pub async fn send(&self, api: &Api<Pod>, name: &str, uid: &str) -> kube::Result<()> {
        let mut patch = json!({"metadata": {"uid": uid}});
        match self {
            Self::Started(taken, phase) => {
                let ip = new_address();
                patch["status"] = in_phase(phase);
                patch["status"]["startTime"] = json!(format!("{taken:.0}"));
                patch["status"]["podIP"] = json!(ip);
                patch["status"]["podIPs"] = json!([{"ip": ip}]);
            }
            Self::Resync { ready, version } => {
                patch["metadata"]["resourceVersion"] = json!(version);
                patch["status"] = json!({"conditions": readiness(*ready)});
            }
            Self::Stopped(phase) => patch["status"] = in_phase(phase),
        }
        api.patch_status(name, &PatchParams::default(), &Patch::Strategic(patch))
            .await?;
        if matches!(self, Self::Stopped(_)) {
            let same_pod = Preconditions {
                uid: Some(uid.to_owned()),
                resource_version: None,
            };
            let at_once = DeleteParams::default().grace_period(0);
            api.delete(name, &at_once.preconditions(same_pod)).await?;
        }
        Ok(())
    }
}

fn in_phase(phase: &str) -> Value {
    json!({"phase": phase, "conditions": readiness(phase == "Running")})
}

fn readiness(holds: bool) -> [Value; 2] {
    ["ContainersReady", "Ready"].map(|kind| condition(kind, holds))
}

/// The nulls remove what another writer has left.
fn condition(kind: &str, holds: bool) -> Value {
    json!({
        "type": kind,
        "status": if holds { "True" } else { "False" },
        "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        "reason": null,
        "message": null,
    })
}

/// An EndpointSlice lists only pods that have an address. Nothing ever connects to it.
fn new_address() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(Ipv4Addr::new(10, 128, 0, 1).to_bits());
    Ipv4Addr::from_bits(NEXT.fetch_add(1, Ordering::Relaxed)).to_string()
}
