use crate::flags::{duration, object_name};
use nth_k8s::{DrainSettings, Strategy};
use std::time::Duration;

/// In what order pods leave, and what they wait for.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Keeping applications up")]
#[non_exhaustive]
pub struct StrategyFlags {
    /// `evict` asks all pods to leave at once, `paced` one of each workload at a time, and
    /// `replace-first` waits for each pod's replacement. An annotation on the pod or its namespace
    /// overrides it.
    #[arg(long, default_value = "evict", value_name = "STRATEGY")]
    pub drain_strategy: Strategy,
    /// The time between the cordon and the first eviction. It gives way to a deadline.
    #[arg(long, default_value = "0s", value_parser = duration)]
    pub drain_delay: Duration,
    /// With no deadline, how long after that delay pods may wait before they are evicted anyway.
    #[arg(long, default_value = "5m", value_parser = duration)]
    pub drain_wait_timeout: Duration,
    /// What happens to a pod whose eviction is still refused as the instance is about to
    /// go: `wait`, or `delete` it in time for its grace period.
    #[arg(long, default_value = "wait", value_name = "CHOICE")]
    pub on_deadline: OnDeadline,
    /// The most time before the deadline that a strategy keeps for a pod to stop in. No pod is
    /// deleted earlier either.
    #[arg(long, default_value = "60s", value_parser = crate::flags::interval)]
    pub final_window: Duration,
    /// Under `replace-first`, how long the old pod is out of its Services before it is evicted.
    /// At most 8s. With 0s it stays in them until its eviction.
    #[arg(long, default_value = "3s", value_parser = removal_delay)]
    pub endpoint_removal_delay: Duration,
    /// Evict system-critical pods after the others have left.
    #[arg(long)]
    pub drain_critical_pods_last: bool,
    /// Evict DaemonSet pods too, after all others have left.
    #[arg(long)]
    pub drain_daemon_sets_last: bool,
    /// End a drain, and so complete its lifecycle hook, only once the node's volumes have detached.
    #[arg(long)]
    pub wait_for_volume_detach: bool,
    /// The longest wait for those volumes.
    #[arg(long, default_value = "2m", value_parser = duration)]
    pub volume_detach_timeout: Duration,
    /// The namespaces in which the annotation `on-deadline: delete` is obeyed, with commas between
    /// them, or `*`. `--on-deadline=delete` allows it everywhere.
    #[arg(long, value_name = "NAMES", value_parser = namespaces)]
    pub allow_delete_namespaces: Option<String>,
}

/// What happens to a pod that a budget blocks until the deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum OnDeadline {
    /// It stays, and ends with the instance.
    Wait,
    /// It is deleted, so that it can shut down.
    Delete,
}

pub(crate) fn removal_delay(text: &str) -> Result<Duration, String> {
    let delay = duration(text)?;
    if delay > Duration::from_secs(8) {
        return Err("at most 8s, because the kubelet puts the pod back every 10s".into());
    }
    Ok(delay)
}

/// A pattern such as `team-*` would match nothing, in silence.
fn namespaces(text: &str) -> Result<String, String> {
    let names = text.split(|c: char| c == ',' || c.is_whitespace());
    let names = names
        .filter(|name| !name.is_empty())
        .map(|name| match name {
            "*" => Ok(name.to_owned()),
            _ => object_name(name).map_err(|_| "expected names of namespaces, or *"),
        });
    Ok(names.collect::<Result<Vec<_>, _>>()?.join(","))
}

impl StrategyFlags {
    pub(super) fn apply(&self, settings: &mut DrainSettings) {
        settings.strategy = self.drain_strategy;
        settings.delay = self.drain_delay;
        settings.wait_timeout = self.drain_wait_timeout;
        settings.delete_on_deadline = self.on_deadline == OnDeadline::Delete;
        let granted = self.allow_delete_namespaces.iter();
        settings.delete_namespaces = (granted.flat_map(|names| names.split_terminator(',')))
            .map(str::to_owned)
            .collect();
        settings.final_window = self.final_window;
        settings.endpoint_removal_delay = self.endpoint_removal_delay;
        settings.critical_last = self.drain_critical_pods_last;
        settings.daemon_sets_last = self.drain_daemon_sets_last;
        settings.volume_detach_timeout = self
            .wait_for_volume_detach
            .then_some(self.volume_detach_timeout);
    }
}
