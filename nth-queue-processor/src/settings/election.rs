//! Running more than one replica.

use nth_core::Health;
use nth_k8s::{Cluster, Election};
use nth_ops::settings::CommonFlags;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "High availability")]
pub struct ElectionFlags {
    /// Let replicas take turns on a Lease in `NAMESPACE`: one works, and the others stand by.
    #[arg(long)]
    pub leader_elect: bool,
    /// That Lease's name.
    #[arg(
        long,
        default_value = "aws-node-termination-handler",
        value_name = "NAME"
    )]
    pub leader_elect_lease_name: String,
}

impl ElectionFlags {
    pub fn election(
        &self,
        common: &CommonFlags,
        cluster: &Cluster,
        health: &Health,
    ) -> Result<Option<Election>, &'static str> {
        if !self.leader_elect {
            return Ok(None);
        }
        let namespace = common
            .cluster
            .pod_namespace
            .as_deref()
            .ok_or("LEADER_ELECT needs NAMESPACE, where its Lease is kept")?;
        if common.drain.dry_run {
            tracing::warn!(
                "LEADER_ELECT has no effect in a dry run, which must not take the lead from a real processor"
            );
            return Ok(None);
        }
        let replica = common.cluster.pod_name.as_deref().unwrap_or("nth");
        Ok(Some(Election::new(
            cluster,
            namespace,
            &self.leader_elect_lease_name,
            replica,
            health.source("LEADER_ELECTION"),
        )))
    }
}
