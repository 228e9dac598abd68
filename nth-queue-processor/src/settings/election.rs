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
    ) -> Result<Option<Election>, String> {
        if !self.leader_elect {
            return Ok(None);
        }
        let namespace = common
            .cluster
            .pod_namespace
            .as_deref()
            .ok_or("LEADER_ELECT needs NAMESPACE, where its Lease is kept")?;
        check_name("NAMESPACE", namespace, 63, &['-'])?;
        check_name(
            "LEADER_ELECT_LEASE_NAME",
            &self.leader_elect_lease_name,
            253,
            &['-', '.'],
        )?;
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
            health,
        )))
    }
}

/// With a name that Kubernetes refuses, no replica would ever lead.
fn check_name(setting: &str, name: &str, longest: usize, inner: &[char]) -> Result<(), String> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = name.len() <= longest
        && name.chars().all(|c| plain(c) || inner.contains(&c))
        && name
            .split('.')
            .all(|part| part.starts_with(plain) && part.ends_with(plain));
    valid.then_some(()).ok_or_else(|| format!("{setting} {name:?} is not a Kubernetes name: use at most {longest} lower-case letters, digits and dashes"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_that_kubernetes_refuses_are_refused_at_start() {
        let check = |name| super::check_name("LEASE", name, 8, &['-', '.']);
        assert_eq!(check("nth-1.a"), Ok(()));
        for name in ["", "My_Lease", "-a", "a..b", "a/b", "too-long-name"] {
            assert!(check(name).unwrap_err().starts_with("LEASE"), "{name}");
        }
    }
}
