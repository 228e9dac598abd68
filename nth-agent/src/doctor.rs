//! The agent's own checks: its node, and instance metadata.

use crate::settings::Settings;
use nth_core::{BoxError, error_chain};
use nth_imds::{Error, Inspection};
use nth_k8s::Cluster;
use nth_ops::commands::{
    Context,
    doctor::{self, Args, Report},
};
use std::process::ExitCode;

const IN_THE_POD: &str = "run doctor in an agent's pod";
const RAISE_HOP_LIMIT: &str = "use the host's network, or run aws ec2 modify-instance-metadata-options \
    --instance-id ID --http-put-response-hop-limit 2 and set the same in the launch template";

pub async fn run(
    args: &Args,
    context: &Context<'_>,
    settings: &Settings,
) -> Result<ExitCode, BoxError> {
    let mut report = Report::default();
    let in_pod = settings.common.cluster.kubernetes_service_host.is_some();
    let cluster = doctor::check_kubernetes(&mut report, args, context, Vec::new()).await;
    check_node(&mut report, cluster.as_ref(), context.own_node, in_pod).await;
    let mut metadata = nth_imds::Settings::default();
    metadata.url.clone_from(&settings.metadata.metadata_url);
    check_metadata(&mut report, &Inspection::make(&metadata).await?, in_pod);
    doctor::check_actions(&mut report, context);
    doctor::check_webhook(&mut report, context);
    Ok(report.finish(args.output))
}

async fn check_node(
    report: &mut Report,
    cluster: Option<&Cluster>,
    name: Option<&str>,
    in_pod: bool,
) {
    const FIX: &str = "set NODE_NAME from the pod's spec.nodeName";
    match (name, cluster) {
        (None, _) if in_pod => report.failed("node", "NODE_NAME is not set", FIX),
        (None, _) => report.unknown("node", "NODE_NAME is not set", IN_THE_POD),
        (_, None) => report.unknown(
            "node",
            "the cluster cannot be asked",
            "mend access to Kubernetes first",
        ),
        (Some(name), Some(cluster)) => match cluster.resolve_node(name).await {
            Ok(found) => report.ok("node", found),
            Err(error @ nth_k8s::Error::NoSuchNode(_)) => report.failed("node", error, FIX),
            Err(error) => report.unknown(
                "node",
                error_chain(&error),
                "run doctor as a user who may read nodes",
            ),
        },
    }
}

fn check_metadata(report: &mut Report, seen: &Inspection, in_pod: bool) {
    let silent = matches!(
        seen.instance_id,
        Err(Error::Connection { .. } | Error::Timeout { .. })
    ) && matches!(
        seen.token,
        Err(Error::Connection { .. } | Error::TokenTimeout { .. })
    );
    match &seen.instance_id {
        Ok(id) => report.ok("metadata", format!("this is {id}")),
        Err(error) if silent && !in_pod => {
            let detail = format!(
                "not in a pod, and it seems not on EC2: {}",
                error_chain(error)
            );
            report.unknown("metadata", detail, IN_THE_POD);
        }
        Err(error) => report.failed(
            "metadata",
            error_chain(error),
            "check INSTANCE_METADATA_URL, that the instance's metadata endpoint is enabled, \
             that a token can be had, and that no network policy blocks it",
        ),
    }
    match &seen.token {
        Ok(()) => report.ok("hop limit", "an IMDSv2 token arrives"),
        Err(_) if silent => report.unknown(
            "hop limit",
            "the metadata service does not answer",
            "run doctor where it does",
        ),
        Err(Error::TokenTimeout { .. }) if seen.instance_id.is_ok() => {
            report.advice(
                "hop limit",
                "no IMDSv2 token arrives, so the agent depends on IMDSv1",
                RAISE_HOP_LIMIT,
            );
        }
        Err(Error::TokenTimeout { .. }) => {
            report.failed(
                "hop limit",
                "the service answers but no IMDSv2 token arrives, as with a hop limit of 1",
                RAISE_HOP_LIMIT,
            );
        }
        Err(error) => report.unknown(
            "hop limit",
            error_chain(error),
            "let PUT requests for an IMDSv2 token through",
        ),
    }
}
