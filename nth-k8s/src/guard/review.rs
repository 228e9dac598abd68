//! Reads the API server's AdmissionReview of an eviction.

use crate::{api::Key, drain::eviction::OWN_EVICTION};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::DeleteOptions;
use serde::Deserialize;
use std::collections::BTreeMap;

pub(super) const API_VERSION: &str = "admission.k8s.io/v1";
pub(super) const KIND: &str = "AdmissionReview";

/// A request to evict a pod. It is deserialized from an `admission.k8s.io/v1` AdmissionReview, and
/// a review of anything else is an error.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "AdmissionReview")]
pub struct Review {
    pub(super) uid: String,
    pub(super) pod: Key,
    pub(super) user: String,
    pub(super) is_own: bool,
    pub(super) is_dry_run: bool,
    pub(super) pod_uid: Option<String>,
    /// It applies only to the pod as the caller last read it.
    pub(super) pins_version: bool,
    pub(super) grace_seconds: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AdmissionReview {
    api_version: String,
    kind: String,
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    operation: String,
    resource: Resource,
    sub_resource: String,
    namespace: String,
    name: String,
    user_info: UserInfo,
    object: Eviction,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize)]
struct Resource {
    resource: String,
}

#[derive(Deserialize)]
struct UserInfo {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Eviction {
    metadata: Metadata,
    delete_options: Option<DeleteOptions>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    annotations: BTreeMap<String, String>,
}

/// The names go into the paths of our own requests.
fn is_object_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    name.len() <= 253 && name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed)
}

impl TryFrom<AdmissionReview> for Review {
    type Error = &'static str;

    fn try_from(review: AdmissionReview) -> Result<Self, Self::Error> {
        let request = review.request;
        if review.api_version != API_VERSION || review.kind != KIND || request.uid.is_empty() {
            return Err("expected an admission.k8s.io/v1 AdmissionReview with a uid");
        }
        let subject = [
            &request.operation,
            &request.resource.resource,
            &request.sub_resource,
        ];
        if subject != ["CREATE", "pods", "eviction"] {
            return Err("expected a review of CREATE pods/eviction");
        }
        if !is_object_name(&request.namespace) || !is_object_name(&request.name) {
            return Err("expected the namespace and the name of a pod");
        }
        let options = request.object.delete_options.unwrap_or_default();
        let preconditions = options.preconditions.unwrap_or_default();
        // Kubernetes reads a negative period as one second.
        let grace = |seconds: i64| match seconds {
            ..0 => 1,
            _ => u32::try_from(seconds).unwrap_or(u32::MAX),
        };
        Ok(Self {
            uid: request.uid,
            pod: (request.namespace.into(), request.name.into()),
            user: request.user_info.username,
            is_own: request
                .object
                .metadata
                .annotations
                .contains_key(OWN_EVICTION),
            is_dry_run: request.dry_run || options.dry_run.is_some_and(|it| !it.is_empty()),
            pod_uid: preconditions.uid.filter(|uid| !uid.is_empty()),
            pins_version: preconditions.resource_version.is_some(),
            grace_seconds: options.grace_period_seconds.map(grace),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn read(pointer: &str, value: Value) -> Result<Review, String> {
        let mut review = json!({"apiVersion": API_VERSION, "kind": KIND, "request": {
            "uid": "1", "operation": "CREATE", "resource": {"resource": "pods"}, "subResource": "eviction",
            "namespace": "shop", "name": "web-1", "userInfo": {"username": "kim"}, "dryRun": false,
            "object": {"metadata": {"name": "web-1"}, "deleteOptions": null},
        }});
        *review.pointer_mut(pointer).unwrap() = value;
        serde_json::from_value(review).map_err(|error| error.to_string())
    }

    #[test]
    fn a_dry_run_shows_on_the_request_or_in_the_options() {
        let options = "/request/object/deleteOptions";
        assert!(read("/request/dryRun", json!(true)).unwrap().is_dry_run);
        assert!(
            read(options, json!({"dryRun": ["All"]}))
                .unwrap()
                .is_dry_run
        );
        assert!(!read(options, json!({"dryRun": []})).unwrap().is_dry_run);
    }

    #[test]
    fn anything_but_the_review_of_a_pods_eviction_is_refused() {
        for (pointer, value, cause) in [
            (
                "/apiVersion",
                json!("admission.k8s.io/v1beta1"),
                "AdmissionReview",
            ),
            ("/request/uid", json!(""), "uid"),
            ("/request/operation", json!("DELETE"), "pods/eviction"),
            ("/request/subResource", json!("exec"), "pods/eviction"),
            ("/request/namespace", json!("../nodes"), "namespace"),
            ("/request/name", json!(".."), "name of a pod"),
            ("/request/name", json!(""), "name of a pod"),
            ("/request", Value::Null, "invalid type"),
        ] {
            let error = read(pointer, value).unwrap_err();
            assert!(error.contains(cause), "{pointer}: {error}");
        }
    }
}
