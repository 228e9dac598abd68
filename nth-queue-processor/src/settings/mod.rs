//! The queue processor's own flags.

mod election;
#[cfg(test)]
mod tests;
mod values;

use nth_core::Policy;
use nth_k8s::OnStopped;
use nth_ops::{
    flags::{OptionalDuration, duration, http_url},
    settings::CommonFlags,
};
use nth_sqs::ManagedTag;
use std::time::Duration;

#[derive(Debug, clap::Parser)]
#[command(name = "nth-queue-processor", version, about = env!("CARGO_PKG_DESCRIPTION"), long_about = None)]
pub struct Settings {
    #[command(flatten)]
    pub queue: QueueFlags,
    #[command(flatten)]
    pub instances: InstanceFlags,
    #[command(flatten)]
    pub hooks: HookFlags,
    #[command(flatten)]
    pub load_balancers: LoadBalancerFlags,
    #[command(flatten)]
    pub polls: PollFlags,
    #[command(flatten)]
    pub election: election::ElectionFlags,
    #[command(flatten)]
    pub common: CommonFlags,
    #[command(subcommand)]
    pub command: Option<nth_ops::commands::AnyCommand>,
}

impl AsRef<CommonFlags> for Settings {
    fn as_ref(&self) -> &CommonFlags {
        &self.common
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The queue")]
pub struct QueueFlags {
    /// The SQS queue to read. Required, unless a source that needs no message is on.
    #[arg(long, value_name = "URL", value_parser = http_url)]
    pub queue_url: Option<String>,
    /// The AWS region. Unset, it comes from the queue's URL, or else from the AWS SDK's chain.
    #[arg(long, value_name = "REGION")]
    pub aws_region: Option<String>,
    /// One endpoint to use for every AWS API.
    #[arg(long, value_name = "URL", value_parser = values::endpoint)]
    pub aws_endpoint: Option<String>,
    /// How long a received message is hidden, from 1 to 119 whole seconds. It is extended while
    /// the work runs, so this is how soon a message comes back after a crash. With over 100
    /// messages in hand, those whose drain is saved are hidden for longer.
    #[arg(long, default_value = "20", value_parser = values::visibility_timeout)]
    pub sqs_msg_visibility_timeout_sec: Duration,
    /// Delete a message whose instance has no node in this cluster, and complete its lifecycle
    /// hook. Otherwise it stays in the queue.
    #[arg(long)]
    pub delete_sqs_msg_if_node_not_found: bool,
    /// When a Capacity Block is about to expire, drain its instances before AWS terminates them.
    #[arg(long)]
    pub enable_capacity_block_draining: bool,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Instances and nodes")]
pub struct InstanceFlags {
    /// Act only on instances that have the managed tag.
    #[arg(long, default_value = "true")]
    pub check_tag_before_draining: bool,
    /// That tag: `key` for any value, or `key=value` where clusters share an account.
    #[arg(
        long,
        default_value = "aws-node-termination-handler/managed",
        value_name = "TAG"
    )]
    pub managed_tag: ManagedTag,
    /// How many drains without a deadline run at once. A drain with a deadline never waits.
    #[arg(long, default_value = "10", value_parser = values::workers)]
    pub workers: usize,
    /// What happens to the node once EC2 reports its instance `stopped` or `terminated`: `none`,
    /// the out-of-service `taint`, or `delete-node`. Either lets stateful pods restart elsewhere.
    #[arg(long, default_value = "none", value_name = "CHOICE", value_parser = values::on_stopped)]
    pub on_instance_stopped: OnStopped,
    /// The node that this program runs on. Optional: Events name it as their source.
    #[arg(long, value_name = "NAME")]
    pub node_name: Option<String>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Lifecycle hooks")]
pub struct HookFlags {
    /// The names of the hooks to complete, with commas between them. Unset, all are. Another
    /// hook's action still drains its node.
    #[arg(long, value_name = "NAMES", value_parser = values::hook_names)]
    pub managed_hooks: Option<values::HookNames>,
    /// The wait between the end of a drain and the completion of its lifecycle hook. If negative,
    /// none.
    #[arg(long, default_value = "-1")]
    pub complete_lifecycle_action_delay_seconds: OptionalDuration,
    /// The time between heartbeats for a terminate hook, from 30 s to 1 h. -1 sends none.
    #[arg(long, default_value = "-1", value_parser = values::heartbeat_interval)]
    pub heartbeat_interval: OptionalDuration,
    /// How long heartbeats go on, from 60 s to 48 h, and no less than their interval. -1 is 48 h.
    #[arg(long, default_value = "-1", value_parser = values::heartbeat_until)]
    pub heartbeat_until: OptionalDuration,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Load balancers")]
pub struct LoadBalancerFlags {
    /// Evict a pod only once its replacement's target is healthy, and end a drain only once the
    /// node's targets are unused. The exclusion label then goes on when that is safe.
    #[arg(long)]
    pub wait_for_load_balancers: bool,
    /// The longest wait for a drained node's targets. Keep it above your deregistration delay.
    #[arg(long, default_value = "6m", value_parser = duration)]
    pub load_balancer_timeout: Duration,
}

impl LoadBalancerFlags {
    /// The timeout, if drains wait at all.
    pub fn timeout(&self) -> Option<Duration> {
        self.wait_for_load_balancers
            .then_some(self.load_balancer_timeout)
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Sources that need no message")]
pub struct PollFlags {
    /// Every 10 s, look for spot requests whose status means an interruption.
    #[arg(long)]
    pub poll_spot_requests: bool,
    /// Every 10 s, look for managed instances that wait on a terminate hook.
    #[arg(long)]
    pub poll_lifecycle_state: bool,
    /// The one hook that is completed for those instances. Required with that poll.
    #[arg(long, value_name = "NAME")]
    pub lifecycle_hook_name: Option<String>,
    /// Every 10 s, look for managed nodes that have a scheduled event, or have failed an EC2 status
    /// check for 120 s. At most a fifth of the nodes are acted on at once.
    #[arg(long)]
    pub poll_instance_status: bool,
}

impl Settings {
    /// Refuses settings that do not go together.
    pub fn check(&self) -> Result<(), &'static str> {
        let polls = &self.polls;
        if self.queue.queue_url.is_none()
            && !(polls.poll_spot_requests
                || polls.poll_lifecycle_state
                || polls.poll_instance_status)
        {
            return Err(
                "--queue-url or QUEUE_URL is required, unless POLL_SPOT_REQUESTS, \
                 POLL_LIFECYCLE_STATE or POLL_INSTANCE_STATUS is on",
            );
        }
        if polls.poll_lifecycle_state && polls.lifecycle_hook_name.is_none() {
            return Err("POLL_LIFECYCLE_STATE needs --lifecycle-hook-name or LIFECYCLE_HOOK_NAME");
        }
        let polled = (polls.lifecycle_hook_name.as_ref()).filter(|_| polls.poll_lifecycle_state);
        if polled.is_some_and(|name| !self.aws().manages_hook(name)) {
            return Err("MANAGED_HOOKS must include LIFECYCLE_HOOK_NAME");
        }
        match (
            self.hooks.heartbeat_interval.0,
            self.hooks.heartbeat_until.0,
        ) {
            (None, Some(_)) => {
                Err("HEARTBEAT_UNTIL needs --heartbeat-interval or HEARTBEAT_INTERVAL")
            }
            (Some(interval), Some(until)) if until < interval => {
                Err("HEARTBEAT_UNTIL cannot be less than HEARTBEAT_INTERVAL")
            }
            _ => Ok(()),
        }
    }

    pub fn policy(&self) -> Policy {
        let mut policy = Policy::default();
        policy.workers = self.instances.workers;
        policy
    }

    pub fn aws(&self) -> nth_sqs::Settings {
        let Self {
            queue,
            instances,
            hooks,
            ..
        } = self;
        let mut settings = nth_sqs::Settings::default();
        settings.region = queue.aws_region.clone();
        settings.endpoint = queue.aws_endpoint.clone();
        settings.queue_url = queue.queue_url.clone();
        settings.visibility_timeout = queue.sqs_msg_visibility_timeout_sec;
        settings.delete_if_node_not_found = queue.delete_sqs_msg_if_node_not_found;
        settings.managed_tag = instances
            .check_tag_before_draining
            .then(|| instances.managed_tag.clone());
        settings.drain_capacity_blocks = queue.enable_capacity_block_draining;
        settings.await_power_off = instances.on_instance_stopped != OnStopped::Nothing;
        settings.managed_hooks = hooks.managed_hooks.clone().map(|names| names.0);
        let delay = hooks.complete_lifecycle_action_delay_seconds;
        settings.complete_delay = delay.0.unwrap_or_default();
        settings.heartbeat_interval = hooks.heartbeat_interval.0;
        settings.heartbeat_until = hooks.heartbeat_until.0.unwrap_or(values::LONGEST_HOOK);
        settings.dry_run = self.common.drain.dry_run;
        settings
    }
}
