//! The requests of service accounts, read from the API server's audit log.

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) const LOG: &str = "audit.log";

/// One request that the API server answered, or a watch that it began to answer.
#[derive(Clone, Debug)]
pub struct Request {
    /// When it arrived.
    pub at: Timestamp,
    /// As in RBAC: `get`, `list`, `watch`, `create`, `patch` and so on.
    pub verb: String,
    /// As in RBAC, such as `nodes` or `pods/eviction`. Empty for other paths.
    pub resource: String,
    /// The object's name, if it concerns one.
    pub name: String,
    /// The path and query.
    pub uri: String,
    /// The HTTP status of the answer.
    pub code: u16,
}

impl Request {
    /// Whether it asked for a change.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    #[serde(rename = "auditID")]
    id: String,
    #[serde(rename = "requestURI")]
    uri: String,
    verb: String,
    request_received_timestamp: Timestamp,
    #[serde(default)]
    object_ref: Object,
    #[serde(default)]
    response_status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    resource: String,
    subresource: Option<String>,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
}

pub(super) fn requests_of(user: &str, log: &str) -> Result<Vec<Request>> {
    let by_user = format!(r#""username":"{user}""#);
    let mut seen = HashSet::new();
    let mut requests = Vec::new();
    // The last line may be half written.
    for line in log
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n') && line.contains(&by_user))
    {
        let entry: Entry = serde_json::from_str(line)?;
        // A watch is logged when it starts and again when it ends.
        if !seen.insert(entry.id) {
            continue;
        }
        let Object {
            resource,
            subresource,
            name,
        } = entry.object_ref;
        requests.push(Request {
            at: entry.request_received_timestamp,
            verb: entry.verb,
            resource: match subresource {
                Some(subresource) => format!("{resource}/{subresource}"),
                None => resource,
            },
            name,
            uri: entry.uri,
            code: entry.response_status.code,
        });
    }
    Ok(requests)
}
