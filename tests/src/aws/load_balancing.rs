//! Target groups, and the Auto Scaling groups that they are attached to.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::wire::{Form, Refusal, Service, element, text};
use super::{ACCOUNT, Aws, GROUP, REGION, State};

/// `Describe` calls share a bucket of 40, which refills at 10 a second.
const BUCKET: u32 = 40;
const REFILL: Duration = Duration::from_millis(100);

/// An Auto Scaling group.
#[derive(Clone, Debug)]
pub struct Group {
    /// Its name.
    pub name: String,
    /// The ARNs of the target groups that are attached to it.
    pub target_groups: Vec<String>,
    /// Its `CapacityRebalance`.
    pub rebalances: bool,
    /// Its maximum size. Its desired size is the number of its instances.
    pub max: usize,
}

impl Default for Group {
    fn default() -> Self {
        Self {
            name: GROUP.into(),
            target_groups: Vec::new(),
            rebalances: false,
            max: 10_000,
        }
    }
}

#[derive(Default)]
pub(super) struct TargetGroups {
    /// By ARN, each target's state by its id and port.
    by_arn: BTreeMap<String, BTreeMap<(String, u16), &'static str>>,
    /// When the bucket is full again.
    full_at: Option<Instant>,
}

impl Aws {
    /// Adds an Auto Scaling group, or replaces the one with its name.
    pub fn add_group(&self, group: Group) {
        self.shared.state().groups.insert(group.name.clone(), group);
    }

    /// Adds a target group with no targets, and returns its ARN.
    pub fn add_target_group(&self, name: &str) -> String {
        let id = fastrand::u64(..);
        let arn =
            format!("arn:aws:elasticloadbalancing:{REGION}:{ACCOUNT}:targetgroup/{name}/{id:016x}");
        let groups = &mut self.shared.state().target_groups;
        groups.by_arn.insert(arn.clone(), BTreeMap::new());
        arn
    }

    /// Gives a target a state, such as `initial`, `healthy` or `draining`. `unused` removes it.
    pub fn set_target(&self, arn: &str, id: &str, port: u16, state: &'static str) {
        let groups = &mut self.shared.state().target_groups;
        let targets = groups.by_arn.get_mut(arn).expect("a known target group");
        match state {
            "unused" => targets.remove(&(id.to_owned(), port)),
            _ => targets.insert((id.to_owned(), port), state),
        };
    }
}

pub(super) fn call(
    groups: &mut TargetGroups,
    operation: &str,
    form: &Form,
) -> Result<String, Refusal> {
    if operation != "DescribeTargetHealth" {
        return Err(Refusal::not_emulated(operation));
    }
    let now = Instant::now();
    let full_at = groups.full_at.unwrap_or(now).max(now) + REFILL;
    if full_at > now + REFILL * BUCKET {
        return Err(Service::LoadBalancing.throttled());
    }
    groups.full_at = Some(full_at);
    let arn = form.required("TargetGroupArn")?;
    if !arn.starts_with("arn:") {
        let message = format!("'{arn}' is not a valid target group ARN");
        return Err(Refusal::new("ValidationError", message));
    }
    let missing = || Refusal::new("TargetGroupNotFound", "One or more target groups not found");
    let targets = groups.by_arn.get(arn).ok_or_else(missing)?;
    let members = targets.iter().map(|((id, port), state)| {
        let target = element("Target", text("Id", id) + &text("Port", port));
        element(
            "member",
            target + &element("TargetHealth", text("State", state)),
        )
    });
    Ok(element(
        "TargetHealthDescriptions",
        members.collect::<String>(),
    ))
}

pub(super) fn describe_groups(state: &State, form: &Form) -> Result<String, Refusal> {
    let names = form.list("AutoScalingGroupNames.member");
    let size = form.number("MaxRecords")?.unwrap_or(50);
    if !(1..=100).contains(&size) {
        return Err(Refusal::new("ValidationError", "At most 100 records"));
    }
    let found: Vec<_> = (state.groups.values())
        .filter(|group| names.is_empty() || names.contains(&group.name.as_str()))
        .collect();
    let (page, next) = form.page(
        &found,
        size.min(state.page_size.unwrap_or(size)),
        "NextToken",
    )?;
    let members = page.iter().map(|group| {
        let instances = state.instances.values();
        let desired = instances
            .filter(|it| it.group() == Some(&group.name))
            .count();
        let arns = group.target_groups.iter().map(|arn| text("member", arn));
        let fields = [
            text("AutoScalingGroupName", &group.name),
            text("MinSize", 0),
            text("MaxSize", group.max),
            text("DesiredCapacity", desired),
            text("CapacityRebalance", group.rebalances),
            element("TargetGroupARNs", arns.collect::<String>()),
        ];
        element("member", fields.concat())
    });
    Ok(element("AutoScalingGroups", members.collect::<String>()) + &next)
}
