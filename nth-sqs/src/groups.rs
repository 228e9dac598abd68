//! Reads Auto Scaling groups.

use crate::Error;

const PAGE_SIZE: i32 = 100;

pub(crate) struct Group {
    pub name: String,
    /// The ARNs of the target groups that it registers its instances in.
    pub target_groups: Vec<String>,
    pub rebalances: bool,
    pub desired: i32,
    pub max: i32,
}

/// The group of that name, or else all in the account and region.
pub(crate) async fn describe(
    client: &aws_sdk_autoscaling::Client,
    name: Option<&str>,
) -> Result<Vec<Group>, Error> {
    let request = (client.describe_auto_scaling_groups())
        .set_auto_scaling_group_names(name.map(|name| vec![name.to_owned()]))
        .include_instances(false)
        .max_records(PAGE_SIZE);
    let pages = Box::pin(request.into_paginator().items().send().try_collect()).await;
    let groups = pages.map_err(Error::of("autoscaling:DescribeAutoScalingGroups"))?;
    Ok(groups
        .into_iter()
        .map(|group| Group {
            name: group.auto_scaling_group_name.unwrap_or_default(),
            target_groups: group.target_group_arns.unwrap_or_default(),
            rebalances: group.capacity_rebalance.unwrap_or_default(),
            desired: group.desired_capacity.unwrap_or_default(),
            max: group.max_size.unwrap_or_default(),
        })
        .collect())
}
