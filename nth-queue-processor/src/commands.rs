//! Wires the subcommands.

use crate::settings::Settings;
use nth_core::{BoxError, Health, doctor::Findings};
use nth_k8s::{Cluster, NodeIdentity, OnStopped, Permission};
use nth_ops::{
    commands::{
        AnyCommand, Command, Context,
        doctor::{self, Need},
        drill, plan,
    },
    flags::Mode,
};
use nth_sqs::{Aws, TargetGroups, doctor::Node};
use std::{process::ExitCode, sync::Arc};

pub async fn run(command: &AnyCommand, settings: &Settings) -> Result<ExitCode, BoxError> {
    let context = Context::new(
        &settings.common,
        settings.policy(),
        Mode::Queue,
        settings.instances.node_name.as_deref(),
    );
    let command = match command {
        AnyCommand::Command(command) => command,
        AnyCommand::Query(query) => return query.run(&context).await,
    };
    match command {
        Command::Doctor(args) => {
            let mut setup = nth_sqs::doctor::Setup::default();
            let targets_drain = settings.load_balancers.timeout();
            setup.drain_time =
                (settings.common.drain_time()).saturating_add(targets_drain.unwrap_or_default());
            setup.waits_for_load_balancers = targets_drain.is_some();
            setup.reserves_capacity = settings.common.capacity.reserve_capacity;
            setup.polled_hook = (settings.polls.lifecycle_hook_name.clone())
                .filter(|_| settings.polls.poll_lifecycle_state);
            setup.polls_spot_requests = settings.polls.poll_spot_requests;
            setup.polls_instance_status = settings.polls.poll_instance_status;
            setup.borrowed_credentials = args.service_account.is_some();
            doctor::run(
                args,
                &context,
                needs(settings),
                async |findings, cluster| {
                    check_settings(findings, settings, cluster);
                    let nodes = nth_k8s::doctor::check_provider_ids(findings, cluster).await;
                    let instances = nodes.map(|nodes| nodes.into_iter().filter_map(instance));
                    setup.nodes = instances.map(Iterator::collect);
                    nth_sqs::doctor::check(findings, &settings.aws(), &setup).await;
                },
            )
            .await
        }
        Command::Plan(args) => plan::run(args, &context).await,
        Command::Drill(args) => {
            let Some(timeout) = settings.load_balancers.timeout() else {
                return drill::run(args, &context).await;
            };
            let aws = Aws::connect(settings.aws(), &Health::default()).await?;
            let source = Arc::new(TargetGroups::new(&aws));
            drill::run_with(args, &context, Some((source, timeout))).await
        }
    }
}

fn instance(node: NodeIdentity) -> Option<Node> {
    let mut instance = Node::default();
    (instance.name, instance.instance_id) = (node.name, node.instance_id?);
    instance.is_karpenters = node.is_karpenters;
    Some(instance)
}

fn check_settings(findings: &mut Findings, settings: &Settings, cluster: Option<&Cluster>) {
    let election = cluster.map(|cluster| {
        settings
            .election
            .election(&settings.common, cluster, &Health::default())
    });
    match (settings.check().map_err(str::to_owned), election) {
        (Err(error), _) | (_, Some(Err(error))) => {
            findings.failed(
                "settings",
                error,
                "correct that setting: the processor does not start with it",
            );
        }
        _ => findings.ok("settings", "they go together"),
    }
}

/// The permissions that the processor's own flags call for.
fn needs(settings: &Settings) -> Vec<Need> {
    let mut needs = Vec::new();
    if settings.instances.on_instance_stopped == OnStopped::DeleteNode {
        needs.push(Need::required(
            Permission::new("delete", "nodes"),
            "a stopped instance's node stays",
        ));
    }
    if settings.load_balancers.wait_for_load_balancers {
        for resource in ["services", "targetgroupbindings.elbv2.k8s.aws"] {
            needs.extend(["list", "watch"].map(|verb| {
                let without = "pods leave before their replacements' targets are healthy";
                Need::required(Permission::new(verb, resource), without)
            }));
        }
    }
    let election = &settings.election;
    if let (true, Some(namespace)) = (
        election.leader_elect,
        &settings.common.cluster.pod_namespace,
    ) {
        let lease = Some(election.leader_elect_lease_name.as_str());
        for (verb, name) in [("get", lease), ("update", lease), ("create", None)] {
            let permission = Permission::new(verb, "leases.coordination.k8s.io");
            needs.push(Need::required(
                permission.within(namespace, name),
                "no replica leads",
            ));
        }
    }
    needs
}
