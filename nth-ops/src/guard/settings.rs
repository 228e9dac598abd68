//! The eviction guard's flags.

use crate::{
    commands::doctor,
    flags::{duration, object_name},
    settings::{logs::LogFlags, servers::ip_address, strategy::removal_delay},
};
use nth_k8s::{ClusterSettings, guard::GuardSettings};
use std::{net::IpAddr, ops::RangeInclusive, path::PathBuf, time::Duration};

#[derive(Debug, clap::Parser)]
#[command(name = "nth-eviction-guard", version, long_about = None)]
#[command(about = "Holds any eviction until the pod's replacement is ready.")]
pub(super) struct Settings {
    #[command(flatten)]
    pub hold: HoldFlags,
    #[command(flatten)]
    pub servers: PortFlags,
    #[command(flatten)]
    pub cluster: PlaceFlags,
    #[command(flatten)]
    pub logs: LogFlags,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Check the set-up, without changing anything.
    Doctor(doctor::Args),
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Guarding evictions")]
pub(super) struct HoldFlags {
    /// The longest that a pod's evictions are refused, from 1s to 10m. cluster-autoscaler gives up after 2m.
    #[arg(long, default_value = "90s", value_parser = hold_timeout)]
    pub hold_timeout: Duration,
    /// How long the old pod is out of its Services before it is evicted. At most 8s.
    #[arg(long, default_value = "3s", value_parser = removal_delay)]
    pub endpoint_removal_delay: Duration,
    /// The name of the guard's ValidatingWebhookConfiguration, Secret and Lease.
    #[arg(long, default_value = "aws-node-termination-handler-guard", value_name = "NAME", value_parser = object_name)]
    pub guard_name: String,
    /// How long a serving certificate lasts, from 20s to 3650d. It is renewed halfway through.
    #[arg(long, default_value = "90d", value_parser = certificate_lifetime)]
    pub certificate_lifetime: Duration,
}

impl HoldFlags {
    pub fn settings(&self) -> GuardSettings {
        let mut settings = GuardSettings::default();
        settings.hold_timeout = self.hold_timeout;
        settings.endpoint_removal_delay = self.endpoint_removal_delay;
        settings
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The guard's ports")]
pub(super) struct PortFlags {
    /// The HTTPS port that the API server calls.
    #[arg(long, default_value = "9443")]
    pub guard_port: u16,
    /// The port for `/healthz`, `/readyz` and `/metrics`.
    #[arg(long, default_value = "8080")]
    pub probes_server_port: u16,
    /// The IP address that both listen on. Unset, they listen on all addresses.
    #[arg(long, value_name = "ADDRESS", value_parser = ip_address)]
    pub server_bind_address: Option<IpAddr>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The guard's cluster")]
pub(super) struct PlaceFlags {
    /// A kubeconfig to use instead of the pod's service account.
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use instead of its current one.
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of the guard's Secret and Lease.
    #[arg(long, default_value = "kube-system", value_name = "NAME", value_parser = object_name)]
    pub pod_namespace: String,
    /// This replica's name in the Lease.
    #[arg(long, value_name = "NAME")]
    pub pod_name: Option<String>,
}

impl PlaceFlags {
    pub fn settings(&self) -> ClusterSettings {
        let mut settings = ClusterSettings::default();
        settings.kubeconfig.clone_from(&self.kubeconfig);
        settings.context.clone_from(&self.context);
        settings
    }
}

fn hold_timeout(text: &str) -> Result<Duration, String> {
    between(text, 1..=600, "expected 1s to 10m")
}

fn certificate_lifetime(text: &str) -> Result<Duration, String> {
    between(text, 20..=3650 * 86_400, "expected 20s to 3650d")
}

fn between(text: &str, seconds: RangeInclusive<u64>, expected: &str) -> Result<Duration, String> {
    let time = duration(text)?;
    (seconds.contains(&time.as_secs()).then_some(time)).ok_or_else(|| expected.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::{Stop, parse_for};

    fn read(arguments: &[&str]) -> Result<Settings, Stop> {
        parse_for(None, arguments.iter().map(Into::into), |_| None).map(|it| it.settings)
    }

    #[test]
    fn the_default_hold_ends_before_cluster_autoscaler_gives_up() {
        assert_eq!(
            read(&[]).unwrap().hold.hold_timeout,
            Duration::from_secs(90)
        );
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (argument, cause) in [
            ("--hold-timeout=0", "1s to 10m"),
            ("--hold-timeout=1h", "1s to 10m"),
            ("--certificate-lifetime=1s", "20s to 3650d"),
            ("--guard-name=a/b", "--guard-name"),
            ("--dry-run", "--dry-run"),
            ("doctr", "'doctor'"),
        ] {
            let error = read(&[argument]).unwrap_err().to_string();
            assert!(error.contains(cause), "{argument}: {error}");
        }
    }
}
