//! One message of each kind.

use crate::message::{Item, Unreadable, parse};
use jiff::Timestamp;
use serde_json::{Value, json};

pub const INSTANCE: &str = "i-0a1b2c3d4e5f60718";
pub const TIME: &str = "2031-03-04T05:06:07Z";

pub fn sent() -> Timestamp {
    "2031-03-04T05:06:30Z".parse().unwrap()
}

pub fn read(message: &Value) -> Result<Vec<Item>, Unreadable> {
    parse(&message.to_string(), sent())
}

pub fn event(source: &str, detail_type: &str, detail: Value) -> Value {
    json!({
        "version": "0", "id": "ab-1", "source": source, "detail-type": detail_type,
        "account": "111122223333", "region": "eu-west-1", "time": TIME, "detail": detail,
    })
}

pub fn spot(action: &str) -> Value {
    let detail = json!({"instance-id": INSTANCE, "instance-action": action});
    event("aws.ec2", "EC2 Spot Instance Interruption Warning", detail)
}

pub fn rebalance() -> Value {
    let detail = json!({"instance-id": INSTANCE});
    event("aws.ec2", "EC2 Instance Rebalance Recommendation", detail)
}

pub fn state_change(state: &str) -> Value {
    let detail = json!({"instance-id": INSTANCE, "state": state});
    event("aws.ec2", "EC2 Instance State-change Notification", detail)
}

pub fn capacity_reservation() -> Value {
    event(
        "aws.ec2",
        "EC2 Capacity Reservation Instance Interruption Warning",
        json!({
            "instance-id": INSTANCE, "instance-action": "terminate",
            "instance-termination-time": "2031-03-04T05:08:00Z",
        }),
    )
}

pub fn health(status: &str) -> Value {
    event(
        "aws.health",
        "AWS Health Event",
        json!({
            "eventArn": "arn:aws:health:eu-west-1::event/EC2/RETIREMENT/7",
            "service": "EC2", "eventTypeCategory": "scheduledChange", "statusCode": status,
            "eventTypeCode": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED",
            "startTime": "Tue, 18 Mar 2031 02:00:00 GMT", "endTime": "Tue, 18 Mar 2031 04:00:00 GMT",
            "affectedEntities": [{"entityValue": INSTANCE, "status": "PENDING"}],
        }),
    )
}

fn action(transition: &str, origin: &str, destination: &str) -> Value {
    json!({
        "EC2InstanceId": INSTANCE, "AutoScalingGroupName": "Workers",
        "LifecycleHookName": "Drain", "LifecycleActionToken": "Token-1",
        "LifecycleTransition": format!("autoscaling:EC2_INSTANCE_{transition}"),
        "Origin": origin, "Destination": destination,
    })
}

pub fn lifecycle(transition: &str, origin: &str, destination: &str) -> Value {
    let detail_type = match transition {
        "LAUNCHING" => "EC2 Instance-launch Lifecycle Action",
        _ => "EC2 Instance-terminate Lifecycle Action",
    };
    let detail = action(transition, origin, destination);
    event("aws.autoscaling", detail_type, detail)
}

pub fn direct() -> Value {
    let mut message = action("TERMINATING", "AutoScalingGroup", "EC2");
    message["RequestId"] = json!("ab-1");
    message["AccountId"] = json!("111122223333");
    message["Time"] = json!("2031-03-04T05:06:07.000Z");
    message
}

pub fn sns(payload: &str) -> Value {
    json!({
        "Type": "Notification", "MessageId": "m-1", "Timestamp": "2031-03-04T05:06:09.000Z",
        "TopicArn": "arn:aws:sns:eu-west-1:111122223333:notices", "Message": payload,
    })
}

/// Each of these yields one item.
pub fn all() -> Vec<Value> {
    vec![
        spot("terminate"),
        spot("hibernate"),
        rebalance(),
        state_change("stopping"),
        capacity_reservation(),
        health("upcoming"),
        health("closed"),
        lifecycle("TERMINATING", "AutoScalingGroup", "WarmPool"),
        lifecycle("LAUNCHING", "WarmPool", "AutoScalingGroup"),
        direct(),
    ]
}

/// `message` with the value at a JSON pointer replaced.
pub fn with(mut message: Value, pointer: &str, value: impl Into<Value>) -> Value {
    *message.pointer_mut(pointer).unwrap() = value.into();
    message
}
