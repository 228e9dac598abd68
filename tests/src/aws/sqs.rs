//! The SQS calls.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use md5::{Digest, Md5};
use serde_json::{Map, Value, json};

use super::queue::{Message, Queue};
use super::wire::Refusal;
use super::{ACCOUNT, REGION, Shared};

const BATCH_LIMIT: usize = 10;
const DEFAULT_VISIBILITY: u64 = 30;
const VISIBILITY: RangeInclusive<u64> = 0..=43_200;

type Change = fn(&mut Queue, &Value) -> Result<(), Refusal>;

pub(super) async fn call(shared: &Shared, operation: &str, body: &str) -> Result<String, Refusal> {
    let request: Value = serde_json::from_str(body)
        .map_err(|error| Refusal::new("SerializationException", error.to_string()))?;
    let path = format!("/{ACCOUNT}/{}", shared.state().queue.name());
    if !string(&request, "QueueUrl").ends_with(&path) {
        let message = "The specified queue does not exist.";
        return Err(Refusal::new("QueueDoesNotExist", message));
    }
    if operation == "ReceiveMessage" {
        return Ok(receive(shared, &request).await?.to_string());
    }
    let queue = &mut shared.state().queue;
    let answer = match operation {
        "GetQueueAttributes" => attributes(queue, &request),
        "DeleteMessage" => delete(queue, &request).map(|()| json!({}))?,
        "DeleteMessageBatch" => batch(queue, &request, delete)?,
        "ChangeMessageVisibility" => change_visibility(queue, &request).map(|()| json!({}))?,
        "ChangeMessageVisibilityBatch" => batch(queue, &request, change_visibility)?,
        _ => return Err(Refusal::not_emulated(operation)),
    };
    shared.queue_changed.notify_waiters();
    Ok(answer.to_string())
}

async fn receive(shared: &Shared, request: &Value) -> Result<Value, Refusal> {
    let limit = number(request, "MaxNumberOfMessages", 1..=10)?.unwrap_or(1);
    let wait = number(request, "WaitTimeSeconds", 0..=20)?.unwrap_or(0);
    let timeout = number(request, "VisibilityTimeout", VISIBILITY)?.unwrap_or(DEFAULT_VISIBILITY);
    let end = Instant::now() + Duration::from_secs(wait);
    loop {
        let changed = shared.queue_changed.notified();
        let wake = {
            let queue = &mut shared.state().queue;
            let fifo = queue.options.fifo;
            let messages: Vec<_> = (queue.receive(limit as usize, Duration::from_secs(timeout)))
                .into_iter()
                .map(|message| delivery(message, fifo, request))
                .collect();
            if !messages.is_empty() {
                // Other polls must learn when these turn visible again.
                shared.queue_changed.notify_waiters();
                return Ok(json!({"Messages": messages}));
            }
            queue.next_lapse().map_or(end, |lapse| lapse.min(end))
        };
        if Instant::now() >= end {
            return Ok(json!({}));
        }
        let _ = tokio::time::timeout_at(wake.into(), changed).await;
    }
}

fn delivery(message: &Message, fifo: bool, request: &Value) -> Value {
    let sent = message.sent.as_millisecond();
    let receives = message.status.receives.len();
    let mut attributes = vec![
        ("SentTimestamp", sent.to_string()),
        ("ApproximateReceiveCount", receives.to_string()),
    ];
    if fifo {
        attributes.push(("MessageGroupId", message.group.clone()));
    }
    json!({
        "MessageId": format!("00000000-0000-4000-8000-{:012x}", message.id.0),
        "ReceiptHandle": message.receipt_handle(),
        "Body": message.body,
        "MD5OfBody": hex::encode(Md5::digest(&message.body)),
        "Attributes": requested(attributes, request),
    })
}

fn attributes(queue: &mut Queue, request: &Value) -> Value {
    let (visible, hidden) = queue.counts();
    let arn = format!("arn:aws:sqs:{REGION}:{ACCOUNT}:{}", queue.name());
    let mut attributes = vec![
        ("ApproximateNumberOfMessages", visible.to_string()),
        ("ApproximateNumberOfMessagesNotVisible", hidden.to_string()),
        ("VisibilityTimeout", DEFAULT_VISIBILITY.to_string()),
        ("QueueArn", arn.clone()),
    ];
    if queue.options.fifo {
        attributes.push(("FifoQueue", "true".into()));
    }
    if let Some(most) = queue.options.max_receives {
        let policy = json!({"deadLetterTargetArn": arn + "-dead", "maxReceiveCount": most});
        attributes.push(("RedrivePolicy", policy.to_string()));
    }
    json!({"Attributes": requested(attributes, request)})
}

/// Keeps the attributes that the request names.
fn requested(attributes: Vec<(&str, String)>, request: &Value) -> Map<String, Value> {
    let names: Vec<_> = ["AttributeNames", "MessageSystemAttributeNames"]
        .iter()
        .filter_map(|key| request[key].as_array())
        .flatten()
        .filter_map(Value::as_str)
        .collect();
    (attributes.into_iter())
        .filter(|(name, _)| names.contains(name) || names.contains(&"All"))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

fn delete(queue: &mut Queue, entry: &Value) -> Result<(), Refusal> {
    queue.delete(string(entry, "ReceiptHandle"))
}

fn change_visibility(queue: &mut Queue, entry: &Value) -> Result<(), Refusal> {
    let timeout = number(entry, "VisibilityTimeout", VISIBILITY)?.unwrap_or(0);
    queue.change_visibility(string(entry, "ReceiptHandle"), Duration::from_secs(timeout))
}

fn batch(queue: &mut Queue, request: &Value, change: Change) -> Result<Value, Refusal> {
    let entries = request["Entries"].as_array().map_or(&[][..], Vec::as_slice);
    let ids: HashSet<_> = entries.iter().map(|entry| string(entry, "Id")).collect();
    let mistake = match entries.len() {
        0 => Some("EmptyBatchRequest"),
        count if count > BATCH_LIMIT => Some("TooManyEntriesInBatchRequest"),
        count if count > ids.len() => Some("BatchEntryIdsNotDistinct"),
        _ => None,
    };
    if let Some(code) = mistake {
        return Err(Refusal::new(code, "A batch is 1 to 10 distinct entries."));
    }
    let (mut successful, mut failed) = (Vec::new(), Vec::new());
    for entry in entries {
        let id = &entry["Id"];
        if queue.entries_to_fail > 0 {
            queue.entries_to_fail -= 1;
            failed.push(json!({"Id": id, "Code": "InternalError", "SenderFault": false}));
        } else if let Err(Refusal { code, message, .. }) = change(queue, entry) {
            failed.push(json!({"Id": id, "Code": code, "Message": message, "SenderFault": true}));
        } else {
            successful.push(json!({"Id": id}));
        }
    }
    Ok(json!({"Successful": successful, "Failed": failed}))
}

fn string<'a>(request: &'a Value, key: &str) -> &'a str {
    request[key].as_str().unwrap_or_default()
}

fn number(request: &Value, key: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, Refusal> {
    let check = |value: &Value| {
        let number = value.as_u64().filter(|number| range.contains(number));
        number.ok_or_else(|| Refusal::new("InvalidParameterValue", format!("{key} is invalid")))
    };
    request.get(key).map(check).transpose()
}
