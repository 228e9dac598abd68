//! The checks that both binaries make.

use super::permissions::{self, Need};
use crate::{commands::context::Context, settings::marks::NO_EXECUTE_WARNING};
use nth_core::{Action, BoxError, Health, Kind, doctor::Findings, error_chain};
use nth_k8s::{Cluster, Error, ServiceAccount};

/// Checks the permissions that the shared settings need, and `more`. Returns the cluster if it
/// answers.
pub(crate) async fn kubernetes(
    findings: &mut Findings,
    account: Option<&ServiceAccount>,
    context: &Context<'_>,
    more: Vec<Need>,
) -> Option<Cluster> {
    let cluster = (context.common)
        .connect(context.own_node, &Health::default())
        .await;
    let needs = permissions::needs(context).into_iter().chain(more);
    access(findings, account, cluster, needs.collect()).await
}

/// Checks `needs`, and returns the cluster if it answers.
pub(crate) async fn access(
    findings: &mut Findings,
    account: Option<&ServiceAccount>,
    cluster: Result<Cluster, BoxError>,
    needs: Vec<Need>,
) -> Option<Cluster> {
    let checked = async {
        let cluster = cluster?;
        if let Some(account) = account
            && !nth_k8s::doctor::check_account(findings, &cluster, account).await?
        {
            return Ok(cluster);
        }
        for need in needs {
            permission(findings, &cluster, account, need).await?;
        }
        Ok::<_, BoxError>(cluster)
    };
    match checked.await {
        Ok(cluster) => return Some(cluster),
        Err(error) => findings.failed(
            "kubernetes",
            error_chain(&*error),
            "set KUBECONFIG or mount the pod's service account token, and let it reach the API server",
        ),
    }
    findings.unknown(
        "permissions",
        "the cluster cannot be asked",
        "mend access to Kubernetes first",
    );
    None
}

async fn permission(
    findings: &mut Findings,
    cluster: &Cluster,
    account: Option<&ServiceAccount>,
    need: Need,
) -> Result<(), Error> {
    let check = &need.permission.to_string();
    let denied = format!("not allowed, so {}", need.without);
    let fix = format!("add {}", need.permission.rule());
    match cluster.allows(&need.permission, account).await {
        Ok(true) if account.is_some() => findings.ok(check, "allowed to the service account"),
        Ok(true) => findings.ok(check, "allowed to the caller"),
        Ok(false) if need.required => findings.failed(check, denied, fix),
        Ok(false) => findings.advice(check, denied, fix),
        Err(Error::Refused {
            code: 403, call, ..
        }) => {
            findings.unknown(
                check,
                format!("you may not {call}"),
                "run doctor in the handler's pod, without --service-account",
            );
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Checks that the settings let events lead to anything, and to nothing that defeats a drain.
pub(crate) fn actions(findings: &mut Findings, context: &Context<'_>) {
    const FIX: &str = "check EVENT_ACTIONS, CORDON_ONLY and the ENABLE_* switches";
    let kinds = [
        Kind::Spot,
        Kind::Rebalance,
        Kind::Maintenance,
        Kind::ScaleIn,
    ];
    let actions = kinds.map(|kind| context.policy.action(kind));
    let each = kinds
        .iter()
        .zip(actions)
        .map(|(kind, action)| format!("{kind}: {action}"));
    let summary = each.collect::<Vec<_>>().join(", ");
    if actions.iter().all(|action| *action == Action::Ignore) {
        findings.failed("actions", summary, FIX);
    } else if context.common.drain.dry_run {
        findings.advice(
            "actions",
            "this is a dry run, so no node is drained",
            "unset DRY_RUN",
        );
    } else if actions[0] != Action::Drain {
        findings.advice("actions", summary, FIX);
    } else {
        findings.ok("actions", summary);
    }
    if context.common.taints_no_execute(&context.policy) {
        findings.advice("taint", NO_EXECUTE_WARNING, "set TAINT_EFFECT=NoSchedule");
    }
}

/// Checks what placeholders need, if the settings call for any.
pub(super) async fn capacity(
    findings: &mut Findings,
    context: &Context<'_>,
    cluster: Option<&Cluster>,
) {
    let flags = &context.common.capacity;
    if let Err(error) = context.common.check_capacity() {
        let fix = "correct that setting: the handler does not start with it";
        findings.failed("placeholders", error, fix);
    }
    if let Some(cluster) = cluster.filter(|_| flags.reserve_capacity) {
        let class = &flags.placeholder_priority_class;
        nth_k8s::doctor::check_priority_class(findings, cluster, class).await;
    }
}

/// Checks the webhook's settings and tries its template. Nothing is posted.
pub(crate) fn webhook(findings: &mut Findings, context: &Context<'_>) {
    let flags = &context.common.webhook;
    let has_template = flags.webhook_template.is_some() || flags.webhook_template_file.is_some();
    match flags.webhook(None) {
        Ok(Some(webhook)) => match webhook.json_fault() {
            Some(fault) => findings.failed(
                "webhook",
                fault,
                "correct the template, or name another content type in WEBHOOK_HEADERS",
            ),
            None => findings.ok(
                "webhook",
                "the settings and the template are valid; nothing was posted",
            ),
        },
        Ok(None) if has_template => {
            findings.advice("webhook", "the template is not used", "set WEBHOOK_URL")
        }
        Ok(None) => findings.ok("webhook", "none is set"),
        Err(error) => findings.failed(
            "webhook",
            error_chain(&*error),
            "correct that setting: the handler does not start with it",
        ),
    }
}
