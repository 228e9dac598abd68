//! Writes one Event.

use super::Event;
use crate::{
    Cluster, Error,
    api::{Call, Priority},
};
use jiff::Timestamp;
use kube::core::Request;
use nth_core::{Backoff, PodRef, error_chain};
use serde_json::{Value, json};
use std::{collections::BTreeMap, time::Duration};

const COMPONENT: &str = "aws-node-termination-handler";
const ATTEMPTS: u32 = 8;
const LONGEST_MESSAGE: usize = 1024;

pub(crate) fn pod_reference(pod: &PodRef) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "namespace": pod.namespace, "uid": pod.uid})
}

/// An Event about `object`. `position` tells apart those of one moment.
pub(crate) fn create(
    object: &Value,
    event: &Event,
    (at, position): (Timestamp, usize),
    host: Option<&str>,
    annotations: &BTreeMap<String, String>,
) -> Call {
    let name = object["name"].as_str().unwrap_or_default();
    let namespace = object["namespace"].as_str().unwrap_or("default");
    // The same for each attempt, so that a retry adds no second Event.
    let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
    let name = format!("{stem}.{:x}.{position}", at.as_nanosecond());
    let message = &event.message[..event.message.floor_char_boundary(LONGEST_MESSAGE)];
    let body = json!({
        "metadata": {"name": name, "annotations": annotations},
        "involvedObject": object,
        "type": if event.is_warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": message,
        "source": {"component": COMPONENT, "host": host},
        "reportingComponent": COMPONENT,
        "reportingInstance": host,
        "firstTimestamp": at.strftime("%FT%TZ").to_string(),
        "lastTimestamp": at.strftime("%FT%TZ").to_string(),
        "count": 1,
    });
    let events = Request::new(format!("/api/v1/namespaces/{namespace}/events"));
    Call::create("create events", &events, &body)
}

/// Sends it after every other request, and gives up after a few attempts.
pub(crate) async fn send(cluster: &Cluster, call: &Call, reason: &str) {
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));
    loop {
        match cluster.send(call, Priority::Background).await {
            // 409 and 404: an earlier attempt got through, or the pod's namespace has gone.
            Ok(_)
            | Err(Error::Refused {
                code: 409 | 404, ..
            }) => return,
            Err(error) if error.is_transient() && backoff.failures() < ATTEMPTS => {
                tokio::time::sleep(backoff.next_delay()).await;
            }
            Err(error) if error.cause("NamespaceTerminating").is_some() => return,
            Err(Error::Refused { code: 403, .. }) => {
                return cluster.note_missing("create events", "writing no Events");
            }
            Err(error) => {
                return tracing::warn!(
                    reason,
                    error = error_chain(&error),
                    "Cannot write an Event"
                );
            }
        }
    }
}
