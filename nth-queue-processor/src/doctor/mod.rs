//! The processor's own checks: its settings, AWS credentials and the queue.

mod fleet;

use crate::settings::Settings;
use nth_core::{BoxError, Health};
use nth_k8s::{OnStopped, Permission};
use nth_ops::commands::{
    Context,
    doctor::{self, Args, Need, Report},
};
use nth_sqs::{Aws, Error};
use std::{process::ExitCode, time::Duration};

/// Looking for an instance that does not exist tries the credentials at no cost.
const NO_INSTANCE: &str = "i-00000000000000000";
const BAD_CREDENTIALS: [&str; 6] = [
    "AuthFailure",
    "ExpiredToken",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];

pub async fn run(
    args: &Args,
    context: &Context<'_>,
    settings: &Settings,
) -> Result<ExitCode, BoxError> {
    let mut report = Report::default();
    let cluster = doctor::check_kubernetes(&mut report, args, context, needs(settings)).await;
    let election = (cluster.as_ref()).map(|cluster| {
        settings
            .election
            .election(&settings.common, cluster, &Health::default())
    });
    match (settings.check().map_err(str::to_owned), election) {
        (Err(error), _) | (_, Some(Err(error))) => {
            report.failed(
                "settings",
                error,
                "correct that setting: the processor does not start with it",
            );
        }
        _ => report.ok("settings", "they go together"),
    }
    let aws = check_credentials(&mut report, settings, args.service_account.is_some()).await;
    if settings.queue.queue_url.is_some() {
        check_queue(&mut report, aws.as_ref(), settings).await;
    }
    report.unknown(
        "iam actions",
        "receiving or deleting a message, completing a hook, heartbeats and polls are not tried",
        "compare the role with docs/permissions.md, or run aws iam simulate-principal-policy",
    );
    fleet::check(&mut report, cluster.as_ref(), aws.as_ref(), settings).await;
    doctor::check_actions(&mut report, context);
    doctor::check_webhook(&mut report, context);
    Ok(report.finish(args.output))
}

fn needs(settings: &Settings) -> Vec<Need> {
    let mut needs = Vec::new();
    if settings.instances.on_instance_stopped == OnStopped::DeleteNode {
        needs.push(Need::required(
            Permission::new("delete", "nodes"),
            "a stopped instance's node stays",
        ));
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

/// With `borrowed`, the credentials are the operator's, and their faults are not the handler's.
async fn check_credentials(
    report: &mut Report,
    settings: &Settings,
    borrowed: bool,
) -> Option<Aws> {
    let (aws, tried) = match Aws::connect(settings.aws(), &Health::default()).await {
        Ok(aws) => {
            let tried = aws.instance_details(&[NO_INSTANCE]).await;
            (Some(aws), tried.map(drop))
        }
        Err(error) => (None, Err(error)),
    };
    let Err(error) = tried else {
        report.ok(
            "credentials",
            "AWS accepts the caller's, and allows ec2:DescribeInstances",
        );
        return aws;
    };
    let (fix, usable) = match &error {
        _ if error.is_denied() => (
            "allow ec2:DescribeInstances: no node is drained without it",
            true,
        ),
        Error::Refused { code, .. } if BAD_CREDENTIALS.contains(&code.as_str()) => (
            "renew the credentials, and check the region and the clock",
            false,
        ),
        Error::Refused { .. } => {
            report.unknown("credentials", error, "run doctor again");
            return aws;
        }
        Error::NoRegion | Error::InvalidRegion(_) => ("set AWS_REGION", false),
        Error::NoCredentials => ("give the pod a role with IRSA or Pod Identity", false),
        _ => (
            "check the role's trust policy, AWS_ENDPOINT and the route to EC2",
            true,
        ),
    };
    if borrowed {
        report.unknown(
            "credentials",
            format!("yours, not the handler's: {error}"),
            "run doctor in the processor's pod",
        );
    } else {
        report.failed("credentials", error, fix);
    }
    aws.filter(|_| usable)
}

async fn check_queue(report: &mut Report, aws: Option<&Aws>, settings: &Settings) {
    const CHECKS: [&str; 2] = ["queue", "redrive policy"];
    let [queue, redrive] = CHECKS;
    let Some(aws) = aws else {
        return CHECKS
            .into_iter()
            .for_each(|check| without_aws(report, check));
    };
    let limit = match aws.redrive_limit().await {
        Ok(limit) => limit,
        Err(error) => {
            if error.is_missing_queue() {
                report.failed(
                    queue,
                    &error,
                    "create the queue, or correct QUEUE_URL and AWS_REGION",
                );
            } else if matches!(error, Error::Unreachable { .. }) {
                report.failed(
                    queue,
                    &error,
                    "check the credentials, AWS_ENDPOINT and the route to SQS",
                );
            } else {
                not_inspected(report, queue, &error);
            }
            return report.unknown(
                redrive,
                "the queue cannot be inspected",
                "see the queue's check",
            );
        }
    };
    report.ok(queue, "it exists");
    let visibility = settings
        .queue
        .sqs_msg_visibility_timeout_sec
        .as_secs()
        .max(1);
    let enough = (drain_time(settings).as_secs().div_ceil(visibility) + 1).max(2);
    let raise = format!("raise maxReceiveCount to {enough} or more");
    match limit.map(u64::from) {
        None => report.advice(
            redrive,
            "there is none, so a message that cannot be handled returns until it expires",
            format!("add a dead-letter queue, with a maxReceiveCount of {enough} or more"),
        ),
        Some(..=1) => report.failed(redrive, "a message is delivered only once, so one restart loses it", raise),
        Some(limit) if limit < enough => report.advice(
            redrive,
            format!("{limit} receives may be used up during one drain, unless sqs:ChangeMessageVisibility is allowed"),
            raise,
        ),
        Some(limit) => report.ok(redrive, format!("a message is dead-lettered after {limit} receives")),
    }
}

/// How long the settings expect a hook and its message to be held.
fn drain_time(settings: &Settings) -> Duration {
    let strategy = &settings.common.strategy;
    let volumes = strategy
        .wait_for_volume_detach
        .then_some(strategy.volume_detach_timeout);
    let waits = [
        Some(strategy.drain_delay),
        volumes,
        settings.hooks.complete_lifecycle_action_delay_seconds.0,
    ];
    (waits.into_iter().flatten()).fold(
        settings.common.drain.node_termination_grace_period,
        Duration::saturating_add,
    )
}

fn without_aws(report: &mut Report, check: &str) {
    report.unknown(check, "AWS cannot be asked", "mend the credentials first");
}

fn not_inspected(report: &mut Report, check: &str, error: &Error) {
    match error {
        Error::Refused { action, .. } if error.is_denied() => {
            report.unknown(
                check,
                format!("{action} is not allowed"),
                format!("run doctor with credentials that allow {action}"),
            );
        }
        _ => report.unknown(check, error, "run doctor again when AWS answers"),
    }
}
