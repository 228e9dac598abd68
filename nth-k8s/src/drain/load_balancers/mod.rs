//! Makes drains wait for load balancers: for a replacement's target to turn healthy, and for the
//! node's own targets to drain.

mod deregistration;
mod exclusion;
mod frontends;
mod polls;
mod registration;
mod targets;

pub(crate) use targets::NodeTargets;

use crate::{Cluster, Nodes};
use frontends::FrontendWatch;
use nth_core::TargetHealth;
use polls::Polls;
use std::{sync::Arc, time::Duration};

/// What all of a process's drains share.
pub(crate) struct LoadBalancers {
    source: Arc<dyn TargetHealth>,
    /// The longest wait for a node's targets to drain.
    timeout: Duration,
    nodes: Nodes,
    frontends: FrontendWatch,
    polls: Arc<Polls>,
}

impl LoadBalancers {
    pub fn new(
        cluster: &Cluster,
        nodes: &Nodes,
        source: Arc<dyn TargetHealth>,
        timeout: Duration,
    ) -> Self {
        Self {
            polls: Polls::new(source.clone()),
            source,
            timeout,
            nodes: match nodes.is_named() {
                true => Nodes::indexed(cluster),
                false => nodes.clone(),
            },
            frontends: FrontendWatch::start(cluster),
        }
    }
}
