//! Checks that the eviction guard is in the way of evictions, and has left no pod behind.

use super::credentials::read_configuration;
use crate::{
    Cluster, Error, Nodes, Selector,
    api::{Call, ListCall, Priority, list_pods},
    model::{Pod, RELEASED},
    record::Record,
};
use jiff::Timestamp;
use kube::{api::PostParams, core::Request};
use nth_core::{
    doctor::{Findings, listed},
    error_chain,
};
use serde_json::{Value, json};

/// The guard refuses a dry-run eviction of a pod by this name, to show that it was asked.
pub(super) const PROBE_POD: &str = "nth-eviction-guard-probe";
pub(super) const PROBE_ANSWER: &str = "nth's eviction guard answers";

const AS_ADMIN: &str = "run doctor in a pod of the guard, or as an administrator";

/// Checks the ValidatingWebhookConfiguration `name`, and that the API server reaches the guard.
pub async fn check(findings: &mut Findings, cluster: &Cluster, name: &str) {
    if let Some(selector) = configuration(findings, cluster, name).await
        && let Some(namespace) = namespaces(findings, cluster, &selector).await
    {
        probe(findings, cluster, &namespace).await;
    }
    stranded_pods(findings, cluster).await;
}

/// Returns the selector of the guarded namespaces.
async fn configuration(findings: &mut Findings, cluster: &Cluster, name: &str) -> Option<Selector> {
    const CHECK: &str = "webhook";
    const INSTALL: &str = "install the chart with evictionGuard.enabled=true, or set GUARD_NAME";
    let webhook = match read_configuration(cluster, name).await {
        Ok(configuration) => configuration.webhooks.into_iter().next(),
        Err(error) if error.code() == Some(404) => None,
        Err(error) => {
            findings.unknown(CHECK, error_chain(&error), AS_ADMIN);
            return None;
        }
    };
    let Some(webhook) = webhook else {
        findings.failed(
            CHECK,
            format!("no ValidatingWebhookConfiguration {name} has a webhook"),
            INSTALL,
        );
        return None;
    };
    if webhook.failure_policy.as_deref() != Some("Ignore") {
        findings.failed(
            CHECK,
            "it fails closed, so no pod can be evicted while the guard is down",
            "set its failurePolicy to Ignore",
        );
    } else if webhook.client_config.ca_bundle.is_none() {
        findings.failed(
            CHECK,
            "no guard has written its certificate into it",
            "check that the guard's pods run, and read their log",
        );
    } else {
        findings.ok(CHECK, "it has a certificate, and fails open");
    }
    serde_json::from_value(json!(webhook.namespace_selector.unwrap_or_default())).ok()
}

/// Returns one that is guarded.
async fn namespaces(
    findings: &mut Findings,
    cluster: &Cluster,
    selector: &Selector,
) -> Option<String> {
    const CHECK: &str = "namespaces";
    let list = ListCall::new("list namespaces", "/api/v1/namespaces")
        .labels(&selector.to_string())
        .fields("status.phase=Active");
    let guarded = (cluster.list::<Value>(&list, Priority::Routine).await)
        .map_err(|error| findings.unknown(CHECK, error_chain(&error), AS_ADMIN))
        .ok()?;
    let names: Vec<_> = (guarded.items.iter())
        .filter_map(|it| it["metadata"]["name"].as_str())
        .collect();
    if names.is_empty() {
        let fix = "kubectl label namespace NAME aws-node-termination-handler/guard-evictions=true";
        findings.advice(CHECK, "none has opted in, so no pod is guarded", fix);
        findings.unknown(
            "answers",
            "it can be asked only about a guarded namespace",
            fix,
        );
    } else {
        findings.ok(CHECK, format!("guarded: {}", listed(&names)));
    }
    names.first().map(ToString::to_string)
}

/// The webhook fails open, so nothing else shows that the API server cannot reach it.
async fn probe(findings: &mut Findings, cluster: &Cluster, namespace: &str) {
    const CHECK: &str = "answers";
    let pods = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
    let eviction = json!({"metadata": {"name": PROBE_POD}, "deleteOptions": {"dryRun": ["All"]}});
    let request = pods.create_subresource(
        "eviction",
        PROBE_POD,
        &PostParams::default(),
        eviction.to_string().into(),
    );
    match cluster.send(&Call::new("create pods/eviction", request), Priority::Routine).await {
        Err(Error::Refused { message, .. }) if message.contains(PROBE_ANSWER) => {
            findings.ok(CHECK, "the API server reaches the guard");
        }
        Err(error) if error.code() != Some(404) => findings.unknown(CHECK, error_chain(&error), AS_ADMIN),
        _ => findings.failed(
            CHECK,
            "the API server does not reach the guard, so every eviction passes",
            "check that the guard's pods are Ready, and that security groups and network policies let the control plane reach their port",
        ),
    }
}

async fn stranded_pods(findings: &mut Findings, cluster: &Cluster) {
    const CHECK: &str = "outgoing pods";
    match find_stranded(cluster).await {
        Ok(stranded) if stranded.is_empty() => findings.ok(CHECK, "none is left behind"),
        Ok(stranded) => {
            let names: Vec<_> = stranded.iter().map(String::as_str).collect();
            findings.failed(
                CHECK,
                format!("out of their ReplicaSets, with no hold or drain under way: {}", listed(&names)),
                "start the guard, which finishes the moves that it began, or delete them once their replacements are Ready",
            );
        }
        Err(error) => findings.unknown(CHECK, error_chain(&error), AS_ADMIN),
    }
}

async fn find_stranded(cluster: &Cluster) -> Result<Vec<String>, Error> {
    let released = cluster
        .list::<Pod>(&list_pods().labels(RELEASED), Priority::Routine)
        .await?;
    let mut stranded = Vec::new();
    for pod in released.items.iter().filter(|pod| pod.is_active()) {
        if (pod.hold.as_ref()).is_some_and(|hold| !hold.is_abandoned(Timestamp::now())) {
            continue;
        }
        let node = Nodes::named(cluster, &*pod.node)
            .get(&pod.node, Priority::Routine)
            .await?;
        if !node.is_some_and(|node| Record::of(&node).events.iter().any(|it| it.is_open())) {
            stranded.push(pod.reference().to_string());
        }
    }
    Ok(stranded)
}
