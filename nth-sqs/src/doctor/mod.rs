//! Checks the credentials, the queue, and the tags, groups and lifecycle hooks of a cluster's instances.

mod access;
mod actions;
mod capacity;
mod instances;
mod load_balancers;
mod queue;

use crate::Settings;
use nth_core::doctor::Findings;
use std::time::Duration;

/// What the checks need to know besides the [`Settings`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Setup {
    /// `None` if the nodes cannot be listed.
    pub nodes: Option<Vec<Node>>,
    /// How long a drain may take.
    pub drain_time: Duration,
    /// The hook that a [`LifecycleStateMonitor`](crate::LifecycleStateMonitor) completes.
    pub polled_hook: Option<String>,
    /// The credentials are an operator's, so their faults are not the handler's.
    pub borrowed_credentials: bool,
    /// Drains ask an autoscaler for room, so the groups must be able to grow.
    pub reserves_capacity: bool,
    /// Drains read [`TargetGroups`](crate::TargetGroups).
    pub waits_for_load_balancers: bool,
    /// A [`SpotRequestMonitor`](crate::SpotRequestMonitor) runs.
    pub polls_spot_requests: bool,
    /// An [`InstanceStatusMonitor`](crate::InstanceStatusMonitor) runs.
    pub polls_instance_status: bool,
}

/// A node that is an EC2 instance.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Node {
    /// Its name.
    pub name: String,
    /// Its instance.
    pub instance_id: String,
    /// Karpenter made it.
    pub is_karpenters: bool,
}

/// Makes every check. It changes nothing, and receives no message.
pub async fn check(findings: &mut Findings, settings: &Settings, setup: &Setup) {
    let aws = access::check(findings, settings, setup.borrowed_credentials).await;
    let aws = aws.as_ref();
    // A hook and its message are held for this long.
    let held = setup.drain_time.saturating_add(settings.complete_delay);
    if settings.queue_url.is_some() {
        queue::check(findings, aws, settings, held).await;
    }
    if setup.waits_for_load_balancers {
        match aws {
            Some(aws) => load_balancers::check(findings, aws, setup.borrowed_credentials).await,
            None => access::without_aws(findings, load_balancers::CHECK),
        }
    }
    let Some((aws, nodes)) = aws.zip(setup.nodes.as_ref()) else {
        actions::check(findings, aws, setup, None).await;
        let more = setup.reserves_capacity.then_some(capacity::CHECK);
        return instances::skip(findings, aws.is_some(), more);
    };
    let groups = instances::check_tags(findings, aws, nodes, settings).await;
    let group = groups.iter().flatten().next().map(String::as_str);
    actions::check(findings, Some(aws), setup, group).await;
    // Karpenter uses no groups.
    if let Some(groups) = groups.filter(|it| !it.is_empty() || !are_all_karpenters(nodes)) {
        let hook = setup.polled_hook.as_deref();
        instances::check_groups(findings, aws, &groups, settings, hook, held).await;
    }
    if setup.reserves_capacity {
        capacity::check(findings, aws, nodes).await;
    }
}

fn are_all_karpenters(nodes: &[Node]) -> bool {
    !nodes.is_empty() && nodes.iter().all(|node| node.is_karpenters)
}
