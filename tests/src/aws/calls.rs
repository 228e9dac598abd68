//! Which calls are allowed, how they can fail, and what is recorded of them.

use std::collections::BTreeSet;
use std::time::Instant;

/// The IAM actions that the caller may use.
#[derive(Clone, Debug)]
pub struct Policy(BTreeSet<String>);

impl Default for Policy {
    fn default() -> Self {
        Self::incumbent()
    }
}

impl Policy {
    /// Exactly the policy that aws-node-termination-handler documents.
    pub fn incumbent() -> Self {
        Self(BTreeSet::new())
            .allow("autoscaling:CompleteLifecycleAction")
            .allow("autoscaling:DescribeAutoScalingInstances")
            .allow("autoscaling:DescribeTags")
            .allow("ec2:DescribeInstances")
            .allow("sqs:DeleteMessage")
            .allow("sqs:ReceiveMessage")
    }

    /// [`Policy::incumbent`], and all that optional features need.
    pub fn full() -> Self {
        Self::incumbent()
            .allow("autoscaling:DescribeAutoScalingGroups")
            .allow("autoscaling:DescribeLifecycleHooks")
            .allow("autoscaling:RecordLifecycleActionHeartbeat")
            .allow("ec2:DescribeInstanceStatus")
            .allow("ec2:DescribeSpotInstanceRequests")
            .allow("elasticloadbalancing:DescribeTargetHealth")
            .allow("sqs:ChangeMessageVisibility")
            .allow("sqs:GetQueueAttributes")
    }

    /// Adds an action.
    #[must_use]
    pub fn allow(mut self, action: &str) -> Self {
        self.0.insert(action.into());
        self
    }

    /// Removes an action.
    #[must_use]
    pub fn without(mut self, action: &str) -> Self {
        self.0.remove(action);
        self
    }

    pub(super) fn allows(&self, action: &str) -> bool {
        self.0.contains(action)
    }
}

/// What a call meets in place of its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The service's own throttling error.
    Throttle,
    /// HTTP 500.
    ServerError,
    /// No answer while the fault lasts.
    Hang,
    /// The connection is cut.
    Down,
}

/// One request.
#[derive(Clone, Debug)]
pub struct Call {
    /// When it arrived.
    pub at: Instant,
    /// The IAM action, such as `sqs:DeleteMessage`.
    pub action: String,
    /// The operation, such as `DeleteMessageBatch`.
    pub operation: String,
    /// The request's body: JSON for SQS, a form otherwise.
    pub body: String,
    /// The error code that it got, or `Hang` or `Down`.
    pub error: Option<&'static str>,
}

impl Call {
    /// Whether it went to this service or action.
    pub fn is(&self, target: &str) -> bool {
        self.action == target || self.action.split(':').next() == Some(target)
    }
}
