//! `doctor`: checks the set-up, and changes nothing.

pub(crate) mod checks;
mod permissions;
pub(crate) mod report;

pub use crate::compat::doctor::*;
pub use permissions::Need;

use super::{context::Context, output::Output};
use nth_core::{BoxError, doctor::Findings};
use nth_k8s::{Cluster, ServiceAccount};
use std::process::ExitCode;

/// The flags of `doctor`.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[non_exhaustive]
pub struct Args {
    /// `table` or `json`.
    #[arg(short, long, default_value = "table", ignore_case = true)]
    pub output: Output,
    /// Check this service account's Kubernetes permissions instead of your own.
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pub service_account: Option<ServiceAccount>,
}

/// Checks the shared settings, the permissions that they and `needs` call for, and whatever
/// `more` checks, which gets the cluster if it answers. The exit code is 1 if any check failed.
pub async fn run(
    args: &Args,
    context: &Context<'_>,
    needs: Vec<Need>,
    more: impl AsyncFnOnce(&mut Findings, Option<&Cluster>),
) -> Result<ExitCode, BoxError> {
    let mut findings = Findings::default();
    let account = args.service_account.as_ref();
    let cluster = checks::kubernetes(&mut findings, account, context, needs).await;
    more(&mut findings, cluster.as_ref()).await;
    checks::capacity(&mut findings, context, cluster.as_ref()).await;
    checks::actions(&mut findings, context);
    checks::webhook(&mut findings, context);
    Ok(report::finish(&findings, args.output))
}
