//! The data a template sees.

use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::Timestamp;

use crate::time::Time;
use crate::value::{Field, Value};

/// What a template can refer to. `event_id` is `.EventID`, and so on.
///
/// A time that is `None` is Go's zero time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields {
    /// The event's id.
    pub event_id: String,
    /// The kind of event, such as `SPOT_ITN`.
    pub kind: String,
    /// The monitor that reported it.
    pub monitor: String,
    /// The event in words.
    pub description: String,
    /// The state of a maintenance event.
    pub state: String,
    /// The instance's Auto Scaling group.
    pub auto_scaling_group_name: String,
    /// The node's name.
    pub node_name: String,
    /// The node's labels.
    pub node_labels: BTreeMap<String, String>,
    /// The names of the node's pods before the drain.
    pub pods: Vec<String>,
    /// The instance's id.
    pub instance_id: String,
    /// The node's provider id.
    pub provider_id: String,
    /// The instance's type.
    pub instance_type: String,
    /// Whether the instance has the managed tag.
    pub is_managed: bool,
    /// When the interruption starts.
    pub start_time: Option<Timestamp>,
    /// When a maintenance window ends.
    pub end_time: Option<Timestamp>,
    /// Whether the node has been dealt with.
    pub node_processed: bool,
    /// Whether the event is being handled.
    pub in_progress: bool,
    /// The instance's AWS account.
    pub account_id: String,
    /// `spot`, `on-demand` and so on.
    pub instance_life_cycle: String,
    /// The instance's public host name.
    pub public_hostname: String,
    /// The instance's public address.
    pub public_ip: String,
    /// The instance's private host name.
    pub local_hostname: String,
    /// The instance's private address.
    pub local_ip: String,
    /// The instance's zone.
    pub availability_zone: String,
    /// The instance's region.
    pub region: String,
    /// The phase that this notification is for.
    pub phase: String,
    /// The pods still on the node.
    pub pods_left: Vec<String>,
    /// When the drain must be over.
    pub deadline: Option<Timestamp>,
}

/// How an interruption went, as far as that is known.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// `.Problem`: what holds the drain up or made it fail.
    pub problem: String,
    /// `.Report`, as JSON. Without one, that is an empty dict.
    pub report: String,
}

fn tagged(name: &'static str, json_key: &'static str, value: impl Into<Value>) -> Field {
    Field {
        name,
        json_key: Some(json_key),
        value: value.into(),
    }
}

fn field(name: &'static str, value: impl Into<Value>) -> Field {
    tagged(name, name, value)
}

fn unlisted(name: &'static str, value: impl Into<Value>) -> Field {
    Field {
        name,
        json_key: None,
        value: value.into(),
    }
}

impl Fields {
    pub(crate) fn to_value(&self, outcome: &Outcome) -> Value {
        let time = |at: Option<Timestamp>| at.map_or_else(Time::zero, Time::utc);
        let names = |names: &[String]| names.iter().collect::<Value>();
        let labels = self
            .node_labels
            .iter()
            .map(|(key, value)| (key.clone(), value.into()));
        let metadata = [
            tagged("AccountId", "accountId", &self.account_id),
            tagged("InstanceID", "instanceId", &self.instance_id),
            tagged(
                "InstanceLifeCycle",
                "instanceLifeCycle",
                &self.instance_life_cycle,
            ),
            tagged("InstanceType", "instanceType", &self.instance_type),
            tagged("PublicHostname", "publicHostname", &self.public_hostname),
            tagged("PublicIP", "publicIp", &self.public_ip),
            tagged("LocalHostname", "localHostname", &self.local_hostname),
            tagged("LocalIP", "privateIp", &self.local_ip),
            tagged(
                "AvailabilityZone",
                "availabilityZone",
                &self.availability_zone,
            ),
            tagged("Region", "region", &self.region),
        ];
        let event = [
            field("EventID", &self.event_id),
            field("Kind", &self.kind),
            field("Monitor", &self.monitor),
            field("Description", &self.description),
            field("State", &self.state),
            field("AutoScalingGroupName", &self.auto_scaling_group_name),
            field("NodeName", &self.node_name),
            field(
                "NodeLabels",
                Value::Labels(labels.collect::<BTreeMap<_, _>>().into()),
            ),
            field("Pods", names(&self.pods)),
            field("InstanceID", &self.instance_id),
            field("ProviderID", &self.provider_id),
            field("InstanceType", &self.instance_type),
            field("IsManaged", self.is_managed),
            field("StartTime", time(self.start_time)),
            field("EndTime", time(self.end_time)),
            field("NodeProcessed", self.node_processed),
            field("InProgress", self.in_progress),
            unlisted("Phase", &self.phase),
            unlisted("PodsLeft", names(&self.pods_left)),
            unlisted("Deadline", time(self.deadline)),
            unlisted("Problem", &outcome.problem),
            unlisted(
                "Report",
                crate::json::parse(&outcome.report)
                    .unwrap_or_else(|_| Value::dict(BTreeMap::new())),
            ),
            // Methods of the event in Go.
            unlisted(
                "TimeUntilEvent",
                Value::Duration(time(self.start_time).since(&Time::now())),
            ),
            unlisted(
                "IsRebalanceRecommendation",
                self.event_id.contains("rebalance-recommendation"),
            ),
        ];
        Value::Struct(Rc::new([
            field("NodeMetadata", Value::Struct(metadata.into())),
            field("InterruptionEvent", Value::Struct(event.into())),
            field("InstanceID", &self.instance_id),
            field("InstanceType", &self.instance_type),
        ]))
    }
}
