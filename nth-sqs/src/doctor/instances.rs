//! Checks the instances' tags, and the lifecycle hooks of their groups.

use super::{
    Node,
    access::{not_inspected, without_aws},
};
use crate::{Aws, Error, Settings, TerminateHook};
use nth_core::doctor::{Findings, listed};
use std::{collections::BTreeSet, time::Duration};

const TAGS: &str = "managed tag";
const HOOKS: &str = "terminate hooks";

/// Says that neither check can be made, nor `more`, for want of AWS or else of the nodes.
pub fn skip(findings: &mut Findings, has_aws: bool, more: Option<&str>) {
    for check in [TAGS, HOOKS].into_iter().chain(more) {
        if has_aws {
            findings.unknown(
                check,
                "the nodes cannot be listed",
                "run doctor as a user who may list nodes",
            );
        } else {
            without_aws(findings, check);
        }
    }
}

/// Returns the groups of the managed instances, if EC2 answers.
pub async fn check_tags(
    findings: &mut Findings,
    aws: &Aws,
    nodes: &[Node],
    settings: &Settings,
) -> Option<BTreeSet<String>> {
    let ids: Vec<_> = nodes.iter().map(|node| &*node.instance_id).collect();
    let instances = aws.instance_details(&ids).await.inspect_err(|error| {
        not_inspected(findings, TAGS, error);
        not_inspected(findings, HOOKS, error);
    });
    let (mut groups, mut untagged, mut unseen) = (BTreeSet::new(), Vec::new(), Vec::new());
    let mut left_to_karpenter = Vec::new();
    for (node, details) in nodes.iter().zip(instances.ok()?) {
        match details {
            None => unseen.push(&*node.name),
            Some(details) if details.managed => _ = groups.insert(details.auto_scaling_group),
            Some(_) if node.is_karpenters => left_to_karpenter.push(&*node.name),
            Some(_) => untagged.push(&*node.name),
        }
    }
    if !left_to_karpenter.is_empty() {
        findings.advice(
            "karpenter",
            format!(
                "Karpenter owns {}, so their events are left to it",
                listed(&left_to_karpenter)
            ),
            "give Karpenter an interruption queue of its own; the eviction guard can protect its drains",
        );
    }
    groups.remove("");
    if let Some(tag) = &settings.managed_tag
        && !untagged.is_empty()
    {
        findings.failed(
            TAGS,
            format!(
                "missing on the instances of {}: their events are ignored",
                listed(&untagged)
            ),
            format!("tag the instances and their launch template {tag}, or correct MANAGED_TAG"),
        );
    }
    if !unseen.is_empty() {
        findings.unknown(
            TAGS,
            format!("EC2 does not know the instances of {}", listed(&unseen)),
            "check the region and the account, or delete nodes whose instances have gone",
        );
    } else if settings.managed_tag.is_none() {
        findings.ok(TAGS, "none is needed: CHECK_TAG_BEFORE_DRAINING is off");
    } else if ids.is_empty() {
        findings.unknown(
            TAGS,
            "no node names an instance",
            "run doctor again when one does",
        );
    } else if untagged.is_empty() && left_to_karpenter.len() < ids.len() {
        let tagged = ids.len() - left_to_karpenter.len();
        findings.ok(TAGS, format!("on {tagged} of {} instances", ids.len()));
    }
    Some(groups)
}

pub async fn check_groups(
    findings: &mut Findings,
    aws: &Aws,
    groups: &BTreeSet<String>,
    settings: &Settings,
    polled: Option<&str>,
    held: Duration,
) {
    if groups.is_empty() {
        findings.unknown(
            HOOKS,
            "no managed instance was found in an Auto Scaling group",
            "none is needed if you use no groups",
        );
    }
    for group in groups {
        match aws.terminate_hooks(group).await {
            Ok(hooks) => check_hooks(findings, group, hooks, settings, polled, held),
            // Every other group would be denied, or time out, too.
            Err(error) if error.is_denied() || matches!(error, Error::Unreachable { .. }) => {
                return not_inspected(findings, HOOKS, &error);
            }
            Err(error) => findings.unknown(HOOKS, format!("{group}: {error}"), "run doctor again"),
        }
    }
}

fn check_hooks(
    findings: &mut Findings,
    group: &str,
    mut hooks: Vec<TerminateHook>,
    settings: &Settings,
    polled: Option<&str>,
    held: Duration,
) {
    let drain = held.as_secs();
    if hooks.len() > 1 && settings.managed_hooks.is_none() && settings.queue_url.is_some() {
        let names: Vec<_> = hooks.iter().map(|hook| hook.name.as_str()).collect();
        findings.advice(
            HOOKS,
            format!(
                "{group} has several, and each that reaches the queue is completed: {}",
                listed(&names)
            ),
            "if one is another program's, name yours in MANAGED_HOOKS",
        );
    }
    let wanted = polled
        .map(|name| vec![name.to_owned()])
        .or_else(|| settings.managed_hooks.clone());
    hooks.retain(|hook| {
        polled.is_none_or(|name| name == hook.name) && settings.manages_hook(&hook.name)
    });
    if hooks.is_empty() {
        return findings.failed(
            HOOKS,
            format!(
                "{group} has none{}, so a scale-in does not wait for the drain",
                wanted.as_ref().map(|names| format!(" named {}", names.join(" or "))).unwrap_or_default()
            ),
            format!(
                "aws autoscaling put-lifecycle-hook --auto-scaling-group-name {group} --lifecycle-hook-name {} \
                 --lifecycle-transition autoscaling:EC2_INSTANCE_TERMINATING --default-result CONTINUE --heartbeat-timeout {}",
                wanted.iter().flatten().next().map_or("nth", String::as_str),
                drain.clamp(300, 7200),
            ),
        );
    }
    let holds = |hook: &TerminateHook| hook.waits(settings).as_secs();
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
            (true, _) => findings.ok(HOOKS, detail),
            // It may be another program's hook.
            (false, true) => findings.advice(HOOKS, detail, fix),
            (false, false) => findings.failed(HOOKS, detail, fix),
        }
    }
}
