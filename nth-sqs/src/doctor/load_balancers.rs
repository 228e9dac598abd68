//! Checks that target groups can be read.

use super::access::not_inspected;
use crate::{Aws, Error, groups, target_groups};
use nth_core::doctor::Findings;

pub const CHECK: &str = "load balancers";
/// IAM answers before the service finds that nothing has this name.
const PROBE: &str = "nth-permission-probe";

pub async fn check(findings: &mut Findings, aws: &Aws, borrowed: bool) {
    let is_fault =
        |error: &Error| !matches!(error, Error::Refused { code, .. } if code == "ValidationError");
    let errors = [
        groups::describe(&aws.0.autoscaling, Some(PROBE))
            .await
            .err(),
        target_groups::describe(aws, PROBE).await.err(),
    ];
    let faults: Vec<_> = errors.into_iter().flatten().filter(is_fault).collect();
    if faults.is_empty() {
        findings.ok(CHECK, "target health and Auto Scaling groups may be read");
    }
    for error in faults {
        match &error {
            Error::Refused { action, .. } if error.is_denied() && !borrowed => findings.failed(
                CHECK,
                format!("{action} is not allowed, so drains go on without waiting for targets"),
                format!("allow {action} in this role's IAM policy"),
            ),
            _ => not_inspected(findings, CHECK, &error),
        }
    }
}
