//! Reads target groups, within a fifth of the account's allowance.

use crate::{Aws, Error, groups, lock};
use async_trait::async_trait;
use aws_sdk_elasticloadbalancingv2::types::{TargetHealthDescription, TargetHealthStateEnum};
use nth_core::{BoxError, SourceHealth, Target, TargetHealth, TargetState};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

/// An account's `Describe` calls share 10 a second, and the Load Balancer Controller needs them too.
const BETWEEN_CALLS: Duration = Duration::from_millis(500);
const GROUPS_REFRESH: Duration = Duration::from_secs(300);
/// For this long one failure answers every drain, so that a storm does not repeat the call.
const FAILURE_LASTS: Duration = Duration::from_secs(5);
const MOST_GROUPS: usize = 10_000;

/// Target group ARNs, by the name of their Auto Scaling group.
type Attached = Arc<Mutex<HashMap<String, Vec<String>>>>;

/// Elastic Load Balancing's target groups, for drains that wait for them. It needs
/// `elasticloadbalancing:DescribeTargetHealth` and `autoscaling:DescribeAutoScalingGroups`.
pub struct TargetGroups {
    aws: Aws,
    health: SourceHealth,
    /// When the next call may go. Callers get the lock in the order in which they came.
    next_call: tokio::sync::Mutex<Instant>,
    attached: Attached,
    /// It is locked while a group that `attached` lacks is read.
    last_failure: tokio::sync::Mutex<Option<(Instant, Error)>>,
    _refresh: AbortOnDropHandle<()>,
}

impl TargetGroups {
    /// Starts reading the Auto Scaling groups, so that a drain need not. Call it inside a tokio runtime.
    pub fn new(aws: &Aws) -> Self {
        let attached = Attached::default();
        let refresh = tokio::spawn(refresh(aws.clone(), attached.clone()));
        Self {
            aws: aws.clone(),
            health: aws.0.health.source("LOAD_BALANCING_API"),
            next_call: Instant::now().into(),
            attached,
            last_failure: None.into(),
            _refresh: AbortOnDropHandle::new(refresh),
        }
    }

    fn known(&self, name: &str) -> Option<Vec<String>> {
        lock(&self.attached).get(name).cloned()
    }
}

async fn refresh(aws: Aws, attached: Attached) {
    loop {
        match groups::describe(&aws.0.autoscaling, None).await {
            Ok(groups) => {
                let groups = groups.into_iter().take(MOST_GROUPS);
                *lock(&attached) = groups.map(|it| (it.name, it.target_groups)).collect();
            }
            // A drain that needs a group asks again, and reports a failure.
            Err(error) => tracing::debug!(%error, "Cannot read the Auto Scaling groups"),
        }
        sleep(GROUPS_REFRESH).await;
    }
}

#[async_trait]
impl TargetHealth for TargetGroups {
    async fn auto_scaling_group(&self, instance_id: &str) -> Result<Option<String>, BoxError> {
        let details = self
            .aws
            .instance_details(&[instance_id])
            .await?
            .pop()
            .flatten();
        Ok((details.map(|it| it.auto_scaling_group)).filter(|name| !name.is_empty()))
    }

    async fn attached_groups(&self, name: &str) -> Result<Vec<String>, BoxError> {
        if let Some(known) = self.known(name) {
            return Ok(known);
        }
        let mut last_failure = self.last_failure.lock().await;
        if let Some(known) = self.known(name) {
            return Ok(known);
        }
        if let Some((at, error)) = &*last_failure
            && at.elapsed() < FAILURE_LASTS
        {
            return Err(error.clone().into());
        }
        let groups = groups::describe(&self.aws.0.autoscaling, Some(name)).await;
        let groups =
            groups.inspect_err(|error| *last_failure = Some((Instant::now(), error.clone())))?;
        let arns: Vec<_> = groups.into_iter().flat_map(|it| it.target_groups).collect();
        let mut attached = lock(&self.attached);
        if attached.len() < MOST_GROUPS {
            attached.insert(name.to_owned(), arns.clone());
        }
        Ok(arns)
    }

    async fn targets(&self, group: &str) -> Result<Vec<Target>, BoxError> {
        {
            let mut next_call = self.next_call.lock().await;
            sleep_until(*next_call).await;
            *next_call = Instant::now() + BETWEEN_CALLS;
        }
        let targets = describe(&self.aws, group).await;
        match &targets {
            Ok(_) => self.health.succeeded(),
            Err(error) => self.health.failed(error),
        }
        Ok(targets?)
    }
}

pub(crate) async fn describe(aws: &Aws, group: &str) -> Result<Vec<Target>, Error> {
    let request = aws.0.load_balancing.describe_target_health();
    let answer = Box::pin(request.target_group_arn(group).send()).await;
    match answer.map_err(Error::of("elasticloadbalancing:DescribeTargetHealth")) {
        Ok(answer) => Ok((answer.target_health_descriptions().iter())
            .filter_map(read)
            .collect()),
        Err(Error::Refused { code, .. }) if code == "TargetGroupNotFound" => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

fn read(description: &TargetHealthDescription) -> Option<Target> {
    let target = description.target()?;
    let state = match description.target_health()?.state()? {
        // With health checks turned off, every target gets requests.
        TargetHealthStateEnum::Healthy | TargetHealthStateEnum::Unavailable => TargetState::Healthy,
        TargetHealthStateEnum::Draining | TargetHealthStateEnum::UnhealthyDraining => {
            TargetState::Draining
        }
        TargetHealthStateEnum::Unused => TargetState::Unused,
        _ => TargetState::Unhealthy,
    };
    let port = target.port().and_then(|port| port.try_into().ok());
    Some(Target::new(target.id()?, port.unwrap_or_default(), state))
}
