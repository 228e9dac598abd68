//! The agent's own flags.

use nth_core::{Action, Kind, Policy};
use nth_ops::{
    flags::{http_url, interval},
    settings::CommonFlags,
};
use std::{path::PathBuf, time::Duration};

#[derive(Debug, clap::Parser)]
#[command(name = "nth-agent", version, about = env!("CARGO_PKG_DESCRIPTION"), long_about = None)]
pub struct Settings {
    #[command(flatten)]
    pub node: NodeFlags,
    #[command(flatten)]
    pub events: EventFlags,
    #[command(flatten)]
    pub metadata: MetadataFlags,
    #[command(flatten)]
    pub common: CommonFlags,
    #[command(subcommand)]
    pub command: Option<nth_ops::commands::AnyCommand>,
}

impl Settings {
    /// Whether a switch or `--event-actions` asks for this kind's monitor.
    pub fn watches(&self, kind: Kind) -> bool {
        let events = &self.events;
        let switched_on = match kind {
            Kind::Spot => events.enable_spot_interruption_draining,
            Kind::Maintenance => events.enable_scheduled_event_draining,
            Kind::Rebalance => {
                events.enable_rebalance_monitoring || events.enable_rebalance_draining
            }
            Kind::ScaleIn => events.enable_asg_lifecycle_draining,
            _ => false,
        };
        switched_on || self.common.policy.acts_on(kind)
    }
}

impl AsRef<CommonFlags> for Settings {
    fn as_ref(&self) -> &CommonFlags {
        &self.common
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "This node")]
pub struct NodeFlags {
    /// The node that this agent runs on. Required.
    #[arg(long, value_name = "NAME")]
    pub node_name: Option<String>,
    /// A file to read instead of `/proc/uptime`, which shows whether the node has rebooted for
    /// its maintenance.
    #[arg(long, value_name = "FILE")]
    pub uptime_from_file: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Events to act on")]
pub struct EventFlags {
    /// Drain on a spot interruption notice.
    #[arg(long, default_value = "true")]
    pub enable_spot_interruption_draining: bool,
    /// Drain when maintenance is scheduled, and uncordon when it is over or cancelled.
    #[arg(long, default_value = "true")]
    pub enable_scheduled_event_draining: bool,
    /// Drain when Auto Scaling's target lifecycle state turns to `Terminated`.
    #[arg(long)]
    pub enable_asg_lifecycle_draining: bool,
    /// Cordon on a rebalance recommendation.
    #[arg(long)]
    pub enable_rebalance_monitoring: bool,
    /// Drain on a rebalance recommendation.
    #[arg(long)]
    pub enable_rebalance_draining: bool,
}

impl EventFlags {
    pub fn policy(&self) -> Policy {
        let mut policy = Policy::default();
        if !self.enable_rebalance_draining {
            policy.actions.insert(Kind::Rebalance, Action::Cordon);
        }
        policy
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Instance metadata")]
pub struct MetadataFlags {
    /// The metadata service. Its IPv6 address is `http://[fd00:ec2::254]`.
    #[arg(long, default_value = "http://169.254.169.254", value_name = "URL", value_parser = http_url)]
    pub metadata_url: String,
    /// Attempts at each request. There is always one.
    #[arg(long, default_value = "3")]
    pub metadata_tries: i32,
    /// The time between polls for a spot notice, on a spot instance.
    #[arg(long, default_value = "250ms", value_parser = interval)]
    pub spot_poll_interval: Duration,
    /// The time between polls for everything else.
    #[arg(long, default_value = "2s", value_parser = interval)]
    pub metadata_poll_interval: Duration,
}

impl MetadataFlags {
    pub fn settings(&self) -> nth_imds::Settings {
        let mut settings = nth_imds::Settings::default();
        settings.url = self.metadata_url.clone();
        settings.tries = self.metadata_tries.max(1).unsigned_abs();
        settings.spot_interval = self.spot_poll_interval;
        settings.poll_interval = self.metadata_poll_interval;
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nth_ops::flags::{Mode, parse};

    fn read(arguments: &[&str]) -> Settings {
        parse(Mode::Agent, arguments.iter().map(Into::into), |_| None)
            .unwrap()
            .settings
    }

    fn watched(arguments: &[&str]) -> Vec<Kind> {
        let settings = read(arguments);
        let mut kinds = vec![
            Kind::Spot,
            Kind::Maintenance,
            Kind::Rebalance,
            Kind::ScaleIn,
        ];
        kinds.retain(|&kind| settings.watches(kind));
        kinds
    }

    #[test]
    fn any_action_but_ignore_turns_a_monitor_on() {
        let arguments = [
            "-enable-spot-interruption-draining=false",
            "-enable-scheduled-event-draining=false",
            "-event-actions=spot=drain,scale-in=notify,rebalance=ignore",
        ];
        assert_eq!(watched(&arguments), [Kind::Spot, Kind::ScaleIn]);
    }

    #[test]
    fn defaults() {
        assert_eq!(watched(&[]), [Kind::Spot, Kind::Maintenance]);
        let metadata = read(&[]).metadata;
        assert_eq!(
            (&*metadata.metadata_url, metadata.metadata_tries),
            ("http://169.254.169.254", 3)
        );
        assert_eq!(metadata.spot_poll_interval, Duration::from_millis(250));
        assert_eq!(metadata.metadata_poll_interval, Duration::from_secs(2));
    }

    #[test]
    fn switches_choose_the_actions() {
        use Action::{Cordon, Drain};
        for (arguments, expected) in [
            (&["-enable-rebalance-monitoring"][..], [Drain, Cordon]),
            (&["-enable-rebalance-draining"], [Drain, Drain]),
            (&["-event-actions=rebalance=drain"], [Drain, Drain]),
            (
                &["-enable-rebalance-draining", "-cordon-only"],
                [Cordon, Cordon],
            ),
        ] {
            let settings = read(arguments);
            let policy = settings.common.policy(settings.events.policy());
            assert!(watched(arguments).contains(&Kind::Rebalance));
            assert_eq!(
                [Kind::Spot, Kind::Rebalance].map(|kind| policy.action(kind)),
                expected
            );
        }
    }
}
