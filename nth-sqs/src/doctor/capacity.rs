//! Checks that the nodes' Auto Scaling groups can replace an instance in time.

use super::{Node, access::not_inspected};
use crate::{Aws, Error, groups};
use nth_core::doctor::Findings;
use std::collections::BTreeMap;

pub const CHECK: &str = "room to grow";

pub async fn check(findings: &mut Findings, aws: &Aws, nodes: &[Node]) {
    let groups = match read(aws, nodes).await {
        Ok(groups) => groups,
        Err(error) => return not_inspected(findings, CHECK, &error),
    };
    if groups.is_empty() {
        findings.unknown(
            CHECK,
            "no node was found in an Auto Scaling group",
            "with Karpenter, check the limits of its NodePools",
        );
    }
    for (group, has_spot) in groups {
        let (name, desired, max) = (&group.name, group.desired, group.max);
        let update =
            format!("aws autoscaling update-auto-scaling-group --auto-scaling-group-name {name}");
        let is_late = has_spot && !group.rebalances;
        if is_late {
            findings.advice(
                CHECK,
                format!("{name} has no CapacityRebalance, so it replaces a spot instance only once that has gone"),
                format!("{update} --capacity-rebalance"),
            );
        }
        if desired >= max {
            findings.advice(
                CHECK,
                format!("{name} is at its maximum of {max} instances, so no autoscaler can add a node to it"),
                format!("{update} --max-size {}", max.saturating_add(1 + max / 10)),
            );
        } else if !is_late {
            findings.ok(
                CHECK,
                format!("{name} has {desired} of at most {max} instances"),
            );
        }
    }
}

/// The groups of the nodes, each with whether any of its nodes is a spot instance.
async fn read(aws: &Aws, nodes: &[Node]) -> Result<Vec<(groups::Group, bool)>, Error> {
    let ids: Vec<_> = nodes.iter().map(|node| &*node.instance_id).collect();
    let mut has_spot = BTreeMap::<String, bool>::new();
    for instance in aws.instance_details(&ids).await?.into_iter().flatten() {
        *has_spot.entry(instance.auto_scaling_group).or_default() |= instance.life_cycle == "spot";
    }
    let all = groups::describe(&aws.0.autoscaling, None).await?;
    let ours = |group: groups::Group| has_spot.get(&group.name).map(|spot| (group, *spot));
    Ok(all.into_iter().filter_map(ours).collect())
}
