//! `doctor` for the eviction guard.

use super::settings::Settings;
use crate::commands::doctor::{Args, Need, checks, report};
use nth_core::doctor::Findings;
use nth_k8s::{Cluster, Permission};
use std::process::ExitCode;

const WEBHOOKS: &str = "validatingwebhookconfigurations.admissionregistration.k8s.io";
const LEASES: &str = "leases.coordination.k8s.io";

pub(super) async fn run(
    args: &Args,
    settings: &Settings,
    cluster: Result<Cluster, nth_k8s::Error>,
) -> ExitCode {
    let mut findings = Findings::default();
    let (account, cluster) = (args.service_account.as_ref(), cluster.map_err(Into::into));
    if let Some(cluster) = checks::access(&mut findings, account, cluster, needs(settings)).await {
        nth_k8s::guard::doctor::check(&mut findings, &cluster, &settings.hold.guard_name).await;
    }
    report::finish(&findings, args.output)
}

fn needs(settings: &Settings) -> Vec<Need> {
    const PASSES: &str = "every eviction passes";
    const ADOPTED: &str = "such a controller may adopt an outgoing pod";
    let everywhere: [(&[&str], &str, &str); 18] = [
        (&["list"], "namespaces", "their annotations are ignored"),
        (&["get", "list", "watch", "patch"], "pods", PASSES),
        (&["create"], "pods/eviction", PASSES),
        (&["get"], "nodes", PASSES),
        (
            &["list", "watch"],
            "nodes",
            "a deadline or an uncordon is missed",
        ),
        (
            &["list", "watch"],
            "nodeclaims.karpenter.sh",
            "Karpenter's deadlines are missed",
        ),
        (&["get"], "deployments.apps", PASSES),
        (
            &["list", "watch"],
            "deployments.apps",
            "each eviction waits for a read of its Deployment",
        ),
        (
            &["get"],
            "replicasets.apps",
            "a pod may go back to a ReplicaSet that has gone",
        ),
        (&["list"], "services", PASSES),
        (&["list"], "poddisruptionbudgets.policy", PASSES),
        (&["list"], "networkpolicies.networking.k8s.io", PASSES),
        (
            &["get"],
            "persistentvolumeclaims",
            "pods with claims are not held",
        ),
        (&["list"], "daemonsets.apps", ADOPTED),
        (&["list"], "replicationcontrollers", ADOPTED),
        (
            &["patch"],
            "pods/status",
            "pods are evicted while still in their Services",
        ),
        (
            &["list"],
            "endpointslices.discovery.k8s.io",
            "a pod's removal from its Services is timed by the clock alone",
        ),
        (&["create"], "events", "no Event is written"),
    ];
    let (namespace, name) = (
        &*settings.cluster.pod_namespace,
        Some(&*settings.hold.guard_name),
    );
    let own = [
        Permission::new("get", "secrets").within(namespace, name),
        Permission::new("patch", "secrets").within(namespace, name),
        Permission::new("get", LEASES).within(namespace, name),
        Permission::new("update", LEASES).within(namespace, name),
        Permission::new("create", LEASES).within(namespace, None),
        Permission::new("get", WEBHOOKS).named(&settings.hold.guard_name),
        Permission::new("patch", WEBHOOKS).named(&settings.hold.guard_name),
    ];
    let everywhere = everywhere
        .into_iter()
        .flat_map(|(verbs, resource, without)| {
            (verbs.iter()).map(move |verb| Need::required(Permission::new(verb, resource), without))
        });
    everywhere
        .chain(own.map(|it| Need::required(it, PASSES)))
        .collect()
}
