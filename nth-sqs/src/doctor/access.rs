//! Checks the credentials, and says why another check could not be made.

use crate::{Aws, Error, Settings};
use nth_core::{Health, doctor::Findings};

/// Looking for an instance that does not exist tries the credentials at no cost.
pub const NO_INSTANCE: &str = "i-00000000000000000";
const BAD_CREDENTIALS: [&str; 6] = [
    "AuthFailure",
    "ExpiredToken",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];

/// Returns the clients, unless every call would fail.
pub async fn check(findings: &mut Findings, settings: &Settings, borrowed: bool) -> Option<Aws> {
    let (aws, tried) = match Aws::connect(settings.clone(), &Health::default()).await {
        Ok(aws) => {
            let tried = aws.instance_details(&[NO_INSTANCE]).await;
            (Some(aws), tried.map(drop))
        }
        Err(error) => (None, Err(error)),
    };
    let Err(error) = tried else {
        findings.ok(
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
            findings.unknown("credentials", error, "run doctor again");
            return aws;
        }
        Error::NoRegion | Error::InvalidRegion(_) => ("set AWS_REGION", false),
        Error::InvalidVariable { .. } => ("correct that variable", false),
        Error::NoCredentials => ("give the pod a role with IRSA or Pod Identity", false),
        _ => (
            "check the role's trust policy, AWS_ENDPOINT and the route to EC2",
            true,
        ),
    };
    if borrowed {
        findings.unknown(
            "credentials",
            format!("yours, not the handler's: {error}"),
            "run doctor in the processor's pod",
        );
    } else {
        findings.failed("credentials", error, fix);
    }
    aws.filter(|_| usable)
}

pub fn without_aws(findings: &mut Findings, check: &str) {
    findings.unknown(check, "AWS cannot be asked", "mend the credentials first");
}

pub fn not_inspected(findings: &mut Findings, check: &str, error: &Error) {
    match error {
        Error::Refused { action, .. } if error.is_denied() => {
            findings.unknown(
                check,
                format!("{action} is not allowed"),
                format!("run doctor with credentials that allow {action}"),
            );
        }
        _ => findings.unknown(check, error, "run doctor again when AWS answers"),
    }
}
