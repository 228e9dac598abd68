//! A scale-in of a node that is the only target of a Service with `externalTrafficPolicy: Local`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::apps::{Apps, Spec, Stop};
use super::cases::ensure_none_failed;
use super::chart::{self, Release};
use super::cluster::Cluster;
use super::load_balancer::LoadBalancer;
use super::reclaim::Reclaim;
use crate::aws::Aws;
use crate::wait;

pub fn values(aws: &Aws) -> Value {
    let mut values = chart::queue_values("replace-first", aws);
    values["waitForLoadBalancers"] = json!(true);
    values["excludeFromLoadBalancers"] = json!(true);
    values
}

/// A second application has IP targets. Both exit at once, and so must be deregistered first.
pub async fn scale_in(cluster: &mut Cluster, release: &Release, aws: &Arc<Aws>) -> Result<()> {
    let specs = vec![
        Spec::new(Stop::Abrupt, 1).local(),
        Spec::new(Stop::Abrupt, 2),
    ];
    let mut apps = Apps::deploy(cluster, specs).await?;
    let start = |app| LoadBalancer::start(aws, &apps.namespace, app);
    let balancers = futures::future::try_join_all(apps.all.iter_mut().map(start)).await?;
    release.wait_until_started(&cluster.spare.name).await?;

    let reclaim = Reclaim::begin(&apps).await?;
    let instance_id = cluster.doomed.instance_id.clone();
    let (action, _) = aws.scale_in(&instance_id);
    wait::until("the hook's completion", async || {
        Ok(aws.action(&action).completed.is_some())
    })
    .await?;
    ensure!(
        !balancers[0].has(&instance_id) && balancers[1].count("draining") == 0,
        "the hook was completed while a target was in use"
    );
    ensure_none_failed(&reclaim.finish(cluster).await?)
}
