//! Tries each IAM action with a request that cannot succeed, and so changes nothing.

use super::{
    Setup,
    access::{NO_INSTANCE, not_inspected, without_aws},
};
use crate::{Aws, Error};
use nth_core::doctor::Findings;

const CHECK: &str = "iam actions";
/// No receipt handle or hook is named so.
const PROBE: &str = "nth-permission-probe";
const NO_TOKEN: &str = "00000000-0000-0000-0000-000000000000";
/// SQS takes 10 at most.
const TOO_MANY_MESSAGES: i32 = 11;
const RECEIVE: &str = "sqs:ReceiveMessage";
const HIDE: &str = "sqs:ChangeMessageVisibility";

/// The action, what happens without it, and the error that the request got.
type Trial = (&'static str, &'static str, Option<Error>);

/// `group` is one of the cluster's Auto Scaling groups, if it has any.
pub async fn check(findings: &mut Findings, aws: Option<&Aws>, setup: &Setup, group: Option<&str>) {
    let Some(aws) = aws else {
        return without_aws(findings, CHECK);
    };
    if setup.borrowed_credentials {
        let detail = "these credentials are yours, not the handler's";
        return findings.unknown(CHECK, detail, "run doctor in the processor's pod");
    }
    let mut allowed = Vec::new();
    for (action, without, error) in try_all(aws, setup, group).await {
        let (detail, fix) = (
            format!("{action} is not allowed, so {without}"),
            format!("allow {action} in this role's IAM policy"),
        );
        match error {
            Some(error) if error.is_denied() && action == HIDE => {
                findings.advice(CHECK, detail, fix);
            }
            Some(error) if error.is_denied() => findings.failed(CHECK, detail, fix),
            // The queue's own check says that.
            Some(error) if error.is_missing_queue() => {}
            Some(error) if !names_the_probe(&error) => not_inspected(findings, CHECK, &error),
            _ => allowed.push(action),
        }
    }
    let receives = allowed.contains(&RECEIVE);
    allowed.retain(|action| *action != RECEIVE);
    if !allowed.is_empty() {
        let mut detail = format!("allowed: {}", allowed.join(", "));
        if receives {
            detail += &format!("; {RECEIVE} is not refused, but only a real message proves it");
        }
        findings.ok(CHECK, detail);
    }
}

/// Whether the service has looked at the request, as it does once IAM has let that through.
fn names_the_probe(error: &Error) -> bool {
    matches!(error, Error::Refused { code, .. }
        if code.contains("Invalid") || code == "ValidationError")
}

async fn try_all(aws: &Aws, setup: &Setup, group: Option<&str>) -> Vec<Trial> {
    let (clients, mut trials) = (&aws.0, Vec::new());
    macro_rules! attempt {
        ($action:expr, $without:expr, $request:expr) => {
            let error = Box::pin($request.send()).await.err();
            trials.push(($action, $without, error.map(Error::of($action))));
        };
    }
    if let Some(url) = &clients.settings.queue_url {
        let receive = clients.sqs.receive_message().queue_url(url);
        let receive = receive.max_number_of_messages(TOO_MANY_MESSAGES);
        attempt!(RECEIVE, "no message is read", receive);
        let delete = clients.sqs.delete_message().queue_url(url);
        let delete = delete.receipt_handle(PROBE);
        attempt!("sqs:DeleteMessage", "finished messages come back", delete);
        let hide = clients.sqs.change_message_visibility().queue_url(url);
        let hide = hide.receipt_handle(PROBE).visibility_timeout(0);
        attempt!(HIDE, "a message is delivered again during its drain", hide);
    }
    if let Some(group) = group {
        let complete = (clients.autoscaling.complete_lifecycle_action())
            .auto_scaling_group_name(group)
            .lifecycle_hook_name(PROBE)
            .lifecycle_action_token(NO_TOKEN)
            .lifecycle_action_result("CONTINUE");
        let without = "an instance waits until its hook times out";
        attempt!("autoscaling:CompleteLifecycleAction", without, complete);
        if clients.settings.heartbeat_interval.is_some() {
            let beat = (clients.autoscaling.record_lifecycle_action_heartbeat())
                .auto_scaling_group_name(group)
                .lifecycle_hook_name(PROBE)
                .lifecycle_action_token(NO_TOKEN);
            let without = "a hook may time out during a drain";
            attempt!("autoscaling:RecordLifecycleActionHeartbeat", without, beat);
        }
    }
    if setup.polled_hook.is_some() {
        let poll = clients.autoscaling.describe_auto_scaling_instances();
        let (poll, without) = (poll.instance_ids(NO_INSTANCE), "POLL_LIFECYCLE_STATE fails");
        attempt!("autoscaling:DescribeAutoScalingInstances", without, poll);
    }
    if setup.polls_spot_requests {
        let poll = clients.ec2.describe_spot_instance_requests().max_results(5);
        let without = "POLL_SPOT_REQUESTS fails";
        attempt!("ec2:DescribeSpotInstanceRequests", without, poll);
    }
    if setup.polls_instance_status {
        let poll = clients.ec2.describe_instance_status().max_results(5);
        let without = "POLL_INSTANCE_STATUS fails";
        attempt!("ec2:DescribeInstanceStatus", without, poll);
    }
    trials
}
