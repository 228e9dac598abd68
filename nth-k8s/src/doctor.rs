//! Checks that the account exists, that nodes can be found, and that placeholders can run.

use crate::{
    Cluster, Error, NodeIdentity, ServiceAccount,
    api::{Call, Priority},
    error::found,
};
use kube::core::Request;
use nth_core::{
    doctor::{Findings, listed},
    error_chain,
};
use serde_json::Value;

const NO_CLUSTER: &str = "the cluster cannot be asked";

/// Checks that the account exists, which RBAC does not ask. False if it is known not to.
pub async fn check_account(
    findings: &mut Findings,
    cluster: &Cluster,
    account: &ServiceAccount,
) -> Result<bool, Error> {
    const CHECK: &str = "service account";
    match account.exists(cluster).await {
        Ok(true) => findings.ok(CHECK, format!("{account} exists")),
        Ok(false) => {
            findings.failed(
                CHECK,
                format!("{account} does not exist"),
                "correct --service-account: `kubectl get serviceaccounts -A` lists them",
            );
            return Ok(false);
        }
        Err(Error::Refused { code: 403, .. }) => findings.unknown(
            CHECK,
            format!("you may not get serviceaccounts, so {account} may not exist"),
            "if every permission is missing, check its name first",
        ),
        Err(error) => return Err(error),
    }
    Ok(true)
}

/// Checks that an agent finds its node by `name`. Outside a pod, having no name is no fault.
pub async fn check_own_node(
    findings: &mut Findings,
    cluster: Option<&Cluster>,
    name: Option<&str>,
    in_pod: bool,
) {
    const FIX: &str = "set NODE_NAME from the pod's spec.nodeName";
    match (name, cluster) {
        (None, _) if in_pod => findings.failed("node", "NODE_NAME is not set", FIX),
        (None, _) => findings.unknown(
            "node",
            "NODE_NAME is not set",
            "run doctor in an agent's pod",
        ),
        (_, None) => findings.unknown("node", NO_CLUSTER, "mend access to Kubernetes first"),
        (Some(name), Some(cluster)) => match cluster.resolve_node(name).await {
            Ok(found) => findings.ok("node", found),
            Err(error @ Error::NoSuchNode(_)) => findings.failed("node", error, FIX),
            Err(error) => findings.unknown(
                "node",
                error_chain(&error),
                "run doctor as a user who may read nodes",
            ),
        },
    }
}

/// Checks that every node has a provider ID. Returns the nodes, or `None` if they cannot be listed.
pub async fn check_provider_ids(
    findings: &mut Findings,
    cluster: Option<&Cluster>,
) -> Option<Vec<NodeIdentity>> {
    const CHECK: &str = "provider ids";
    let nodes = match cluster {
        Some(cluster) => cluster
            .node_identities()
            .await
            .map_err(|error| error_chain(&error)),
        None => Err(NO_CLUSTER.to_owned()),
    };
    let nodes = nodes
        .map_err(|cause| findings.unknown(CHECK, cause, "run doctor as a user who may list nodes"))
        .ok()?;
    // A node with another kind of provider ID, as on Fargate, is no instance and needs nothing.
    let anonymous = nodes
        .iter()
        .filter(|node| node.provider_id.is_empty() && node.instance_id.is_none());
    let names: Vec<_> = anonymous.map(|node| node.name.as_str()).collect();
    if names.is_empty() {
        findings.ok(CHECK, format!("no node of {} lacks one", nodes.len()));
    } else {
        findings.failed(
            CHECK,
            format!("missing on {}: only a host name can match these, and their tags are not checked", listed(&names)),
            "run the AWS cloud controller, or start the kubelet with --provider-id=aws:///ZONE/INSTANCE_ID",
        );
    }
    Some(nodes)
}

/// Checks that autoscalers act on the placeholders' PriorityClass, and that other pods preempt it.
pub async fn check_priority_class(findings: &mut Findings, cluster: &Cluster, name: &str) {
    const CHECK: &str = "placeholders";
    const FIX: &str =
        "name a PriorityClass with a value from -10 to -1 in PLACEHOLDER_PRIORITY_CLASS";
    let classes = Request::new("/apis/scheduling.k8s.io/v1/priorityclasses");
    let call = Call::get("get priorityclasses", &classes, name);
    match found(cluster.fetch::<Value>(&call, Priority::Routine).await) {
        Ok(Some(class)) => {
            let value = class["value"].as_i64().unwrap_or_default();
            let detail = format!("the PriorityClass {name} has the value {value}");
            match value {
                -10..0 => findings.ok(CHECK, detail),
                _ => findings.failed(CHECK, detail, FIX),
            }
        }
        Ok(None) => findings.failed(CHECK, format!("no PriorityClass is named {name}"), FIX),
        Err(error) => findings.unknown(
            CHECK,
            error_chain(&error),
            "run doctor as a user who may get priorityclasses",
        ),
    }
}
