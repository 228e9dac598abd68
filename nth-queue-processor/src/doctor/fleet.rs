//! Checks the nodes, their instances, and those instances' groups.

use super::{drain_time, not_inspected, without_aws};
use crate::settings::Settings;
use nth_core::error_chain;
use nth_k8s::{Cluster, NodeIdentity};
use nth_ops::commands::doctor::Report;
use nth_sqs::{Aws, TerminateHook};
use std::collections::BTreeSet;

const PROVIDER_IDS: &str = "provider ids";
const TAGS: &str = "managed tag";
const HOOKS: &str = "terminate hooks";
const MOST_NAMED: usize = 10;

pub async fn check(
    report: &mut Report,
    cluster: Option<&Cluster>,
    aws: Option<&Aws>,
    settings: &Settings,
) {
    let nodes = match cluster {
        Some(cluster) => cluster
            .node_identities()
            .await
            .map_err(|error| error_chain(&error)),
        None => Err("the cluster cannot be asked".to_owned()),
    };
    let nodes = match nodes {
        Ok(nodes) => nodes,
        Err(cause) => {
            for check in [PROVIDER_IDS, TAGS, HOOKS] {
                report.unknown(check, &cause, "run doctor as a user who may list nodes");
            }
            return;
        }
    };
    check_provider_ids(report, &nodes);
    let Some(aws) = aws else {
        return [TAGS, HOOKS]
            .into_iter()
            .for_each(|check| without_aws(report, check));
    };
    match check_tags(report, aws, &nodes, settings).await {
        Ok(groups) => check_groups(report, aws, &groups, settings).await,
        Err(error) => [TAGS, HOOKS]
            .into_iter()
            .for_each(|check| not_inspected(report, check, &error)),
    }
}

/// A node with another kind of provider ID, as on Fargate, is no instance and needs nothing.
fn check_provider_ids(report: &mut Report, nodes: &[NodeIdentity]) {
    let anonymous = nodes
        .iter()
        .filter(|node| node.provider_id.is_empty() && node.instance_id.is_none());
    let names: Vec<_> = anonymous.map(|node| node.name.as_str()).collect();
    if names.is_empty() {
        report.ok(
            PROVIDER_IDS,
            format!("no node of {} lacks one", nodes.len()),
        );
    } else {
        report.failed(
            PROVIDER_IDS,
            format!("missing on {}: only a host name can match these, and their tags are not checked", listed(&names)),
            "run the AWS cloud controller, or start the kubelet with --provider-id=aws:///ZONE/INSTANCE_ID",
        );
    }
}

/// Returns the groups of the managed instances.
async fn check_tags(
    report: &mut Report,
    aws: &Aws,
    nodes: &[NodeIdentity],
    settings: &Settings,
) -> Result<BTreeSet<String>, nth_sqs::Error> {
    let (names, ids): (Vec<&str>, Vec<&str>) = (nodes.iter())
        .filter_map(|node| Some((node.name.as_str(), node.instance_id.as_deref()?)))
        .unzip();
    let (mut groups, mut untagged, mut unseen) = (BTreeSet::new(), Vec::new(), Vec::new());
    for (name, details) in names.into_iter().zip(aws.instance_details(&ids).await?) {
        match details {
            None => unseen.push(name),
            Some(details) if !details.managed => untagged.push(name),
            Some(details) => _ = groups.insert(details.auto_scaling_group),
        }
    }
    groups.remove("");
    let tag = &settings.instances.managed_tag;
    if !untagged.is_empty() {
        report.failed(
            TAGS,
            format!(
                "missing on the instances of {}: their events are ignored",
                listed(&untagged)
            ),
            format!("tag the instances and their launch template {tag}, or correct MANAGED_TAG"),
        );
    }
    if !unseen.is_empty() {
        report.unknown(
            TAGS,
            format!("EC2 does not know the instances of {}", listed(&unseen)),
            "check the region and the account, or delete nodes whose instances have gone",
        );
    } else if !settings.instances.check_tag_before_draining {
        report.ok(TAGS, "none is needed: CHECK_TAG_BEFORE_DRAINING is off");
    } else if ids.is_empty() {
        report.unknown(
            TAGS,
            "no node names an instance",
            "run doctor again when one does",
        );
    } else if untagged.is_empty() {
        report.ok(TAGS, format!("on {0} of {0} instances", ids.len()));
    }
    Ok(groups)
}

async fn check_groups(
    report: &mut Report,
    aws: &Aws,
    groups: &BTreeSet<String>,
    settings: &Settings,
) {
    if groups.is_empty() {
        report.unknown(
            HOOKS,
            "no managed instance was found in an Auto Scaling group",
            "none is needed if you use no groups",
        );
    }
    for group in groups {
        match aws.terminate_hooks(group).await {
            Ok(hooks) => check_hooks(report, group, hooks, settings),
            // Every other group would be denied, or time out, too.
            Err(error)
                if error.is_denied() || matches!(error, nth_sqs::Error::Unreachable { .. }) =>
            {
                return not_inspected(report, HOOKS, &error);
            }
            Err(error) => report.unknown(HOOKS, format!("{group}: {error}"), "run doctor again"),
        }
    }
}

fn check_hooks(
    report: &mut Report,
    group: &str,
    mut hooks: Vec<TerminateHook>,
    settings: &Settings,
) {
    let drain = drain_time(settings).as_secs();
    let polls = &settings.polls;
    let polled = polls
        .lifecycle_hook_name
        .as_deref()
        .filter(|_| polls.poll_lifecycle_state);
    hooks.retain(|hook| polled.is_none_or(|name| name == hook.name));
    if hooks.is_empty() {
        return report.failed(
            HOOKS,
            format!(
                "{group} has none{}, so a scale-in does not wait for the drain",
                polled.map(|name| format!(" named {name}")).unwrap_or_default()
            ),
            format!(
                "aws autoscaling put-lifecycle-hook --auto-scaling-group-name {group} --lifecycle-hook-name {} \
                 --lifecycle-transition autoscaling:EC2_INSTANCE_TERMINATING --default-result CONTINUE --heartbeat-timeout {}",
                polled.unwrap_or("nth"),
                drain.clamp(300, 7200),
            ),
        );
    }
    let aws = settings.aws();
    let holds = |hook: &TerminateHook| match aws.heartbeat_interval {
        Some(interval) if interval < hook.timeout => hook
            .longest
            .min(aws.heartbeat_until + hook.timeout)
            .as_secs(),
        _ => hook.timeout.as_secs(),
    };
    let any_suffices = hooks.iter().any(|hook| holds(hook) >= drain);
    for hook in &hooks {
        let detail = format!(
            "{group}: {} waits {} s, and a drain may take {drain} s",
            hook.name,
            holds(hook)
        );
        let fix = format!(
            "raise its heartbeat timeout to {drain} s or more, or set HEARTBEAT_INTERVAL below its {} s",
            hook.timeout.as_secs()
        );
        match (holds(hook) >= drain, any_suffices) {
            (true, _) => report.ok(HOOKS, detail),
            // It may be another program's hook.
            (false, true) => report.advice(HOOKS, detail, fix),
            (false, false) => report.failed(HOOKS, detail, fix),
        }
    }
}

fn listed(names: &[&str]) -> String {
    match names.split_at_checked(MOST_NAMED) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
