//! TargetGroupBindings, by which the AWS Load Balancer Controller ties a Service to a target group.

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::fixtures::create;
use crate::wait;

const GROUP: &str = "elbv2.k8s.aws";
const VERSION: &str = "v1beta1";
const KIND: &str = "TargetGroupBinding";

fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, KIND))
}

/// Leaves the cluster with the custom resource, and with no binding.
pub async fn reset(client: &Client) -> Result<()> {
    let (definitions, plural) = (
        Api::<CustomResourceDefinition>::all(client.clone()),
        resource().plural,
    );
    let name = format!("{plural}.{GROUP}");
    if definitions.get_opt(&name).await?.is_none() {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let spec = json!({
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": KIND, "plural": plural},
            "versions": [{"name": VERSION, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        });
        create(
            &definitions,
            json!({"metadata": {"name": name}, "spec": spec}),
        )
        .await?;
    }
    let all = Api::<DynamicObject>::all_with(client.clone(), &resource());
    let listed = wait::until_some("bindings to be served", async || {
        Ok(all.list(&ListParams::default()).await.ok())
    });
    for binding in listed.await? {
        let api = api(client, &binding.namespace().unwrap_or_default());
        api.delete(&binding.name_any(), &DeleteParams::default())
            .await?;
    }
    Ok(())
}

/// Binds a Service to a group whose targets are of type `ip` or `instance`.
pub async fn bind(
    client: &Client,
    namespace: &str,
    service: &str,
    arn: &str,
    target_type: &str,
) -> Result<()> {
    let binding = json!({
        "apiVersion": resource().api_version,
        "kind": KIND,
        "metadata": {"generateName": format!("{service}-")},
        "spec": {"targetGroupARN": arn, "targetType": target_type, "serviceRef": {"name": service, "port": 80}},
    });
    create(&api(client, namespace), binding).await.map(drop)
}

fn api(client: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &resource())
}
