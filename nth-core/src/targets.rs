//! What a drain may ask about load balancers.

use crate::BoxError;
use async_trait::async_trait;

/// Reads load balancers' target groups. A group is named by its ARN.
#[async_trait]
pub trait TargetHealth: Send + Sync {
    /// The name of an instance's Auto Scaling group. It is asked only if no event describes the instance.
    async fn auto_scaling_group(&self, instance_id: &str) -> Result<Option<String>, BoxError>;

    /// The target groups in which an Auto Scaling group registers its instances.
    async fn attached_groups(&self, auto_scaling_group: &str) -> Result<Vec<String>, BoxError>;

    /// A group's targets; none if it does not exist. It is called again and again, for many groups
    /// at once, so it must wait as long as the API's rate limit calls for.
    async fn targets(&self, group: &str) -> Result<Vec<Target>, BoxError>;
}

/// One port of an instance or a pod, in a target group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// An instance id, or an IP address.
    pub id: String,
    /// The port that gets the traffic.
    pub port: u16,
    /// Whether it gets any.
    pub state: TargetState,
}

impl Target {
    /// A target in this state.
    pub fn new(id: impl Into<String>, port: u16, state: TargetState) -> Self {
        Self {
            id: id.into(),
            port,
            state,
        }
    }
}

/// Whether a target gets traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TargetState {
    /// It gets new requests.
    Healthy,
    /// It is registered, and has not passed its health checks.
    Unhealthy,
    /// It gets no new requests, and may still have connections.
    Draining,
    /// No load balancer uses it.
    Unused,
}
