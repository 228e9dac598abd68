//! The engine's progress, as log lines.

mod absences;
mod steps;
#[cfg(test)]
mod tests;

use super::json;
use crate::settings::LogFlags;
use absences::Absences;
use jiff::{SignedDuration, Timestamp};
use nth_core::{Action, InterruptionEvent, Kind, Outcome, Progress, Subscription, Work};
use std::collections::{HashMap, HashSet};
use tracing::{debug, error, info, warn};

/// Work that keeps failing is logged this often.
const REPEAT_AFTER: SignedDuration = SignedDuration::from_secs(30);
/// Work that is withdrawn between attempts never finishes, so what is kept of it expires.
const FORGET_AFTER: SignedDuration = SignedDuration::from_hours(48);

/// The observer that logs events, each step taken for them, and failures at a bounded rate.
#[derive(Debug)]
pub struct ProgressLog {
    names_monitor: bool,
    dry_run: bool,
    /// By instance id, and whether the work is a launch: one may wait beside a drain.
    running: HashMap<(String, bool), Running>,
    absences: Absences,
    /// When each instance's failure to be restored was last logged.
    restore_failures: HashMap<String, Timestamp>,
}

/// What is known of one instance's work, across its attempts.
#[derive(Debug)]
struct Running {
    since: Timestamp,
    node: String,
    last_failure_line: Option<Timestamp>,
    /// What was logged already, so that another attempt does not repeat it.
    said: HashSet<String>,
}

impl Running {
    fn is_news(&mut self, what: String) -> bool {
        self.said.insert(what)
    }
}

impl ProgressLog {
    /// An observer that words its lines for a dry run or a real one.
    pub fn new(flags: &LogFlags, dry_run: bool) -> Self {
        let names_monitor = flags.log_format_version >= 2;
        Self {
            names_monitor,
            dry_run,
            running: HashMap::new(),
            absences: Absences::default(),
            restore_failures: HashMap::new(),
        }
    }

    /// Logs until the engine has stopped.
    pub async fn run(mut self, mut progress: Subscription) {
        while let Some(item) = progress.next().await {
            self.log(item.0, &item.1);
        }
    }

    fn log(&mut self, at: Timestamp, progress: &Progress) {
        match progress {
            Progress::Received { event, .. } if self.absences.is_known(at, event) => debug!(
                "instance-id" = event.instance_id,
                "event-id" = event.id,
                "Event delivered again"
            ),
            Progress::Received { event, .. } if event.kind == Kind::Launch => info!(
                event.json = event_json(event),
                "Launch event received. Waiting for the node to be ready"
            ),
            Progress::Received {
                event, action, due, ..
            } => info!(
                event.json = event_json(event),
                %action,
                due = due.map(|due| due.to_string()),
                time_left = time_left(at, event.deadline),
                "Interruption event received"
            ),
            Progress::Rescheduled(event) => {
                info!(
                    event.json = event_json(event),
                    "Interruption event rescheduled"
                );
            }
            Progress::Resumed(record) => info!(
                event.json = event_json(&record.event),
                done = record.done,
                "Taking over an event that an earlier process recorded"
            ),
            Progress::Cancelled(event) => {
                info!(
                    event.json = event_json(event),
                    "Interruption event is cancelled or over"
                );
            }
            Progress::Started(work) => {
                self.running(at, work);
                debug!("instance-id" = work.instance_id, action = %work.action, "Attempt started");
            }
            Progress::Step { work, step, .. } => self.step(at, work, step),
            Progress::Finished { work, outcome, .. } => self.finished(at, work, *outcome),
            Progress::Failed {
                work,
                error,
                failures,
                ..
            } => self.failed(at, work, error, *failures),
            Progress::Settled {
                instance_id,
                event_id,
                error: Some(error),
                ..
            } => warn!(
                "instance-id" = instance_id,
                "event-id" = event_id,
                error,
                "Cannot acknowledge the event; retrying"
            ),
            Progress::Settled {
                instance_id,
                event_id,
                settlement,
                ..
            } => {
                debug!(
                    "instance-id" = instance_id,
                    "event-id" = event_id,
                    ?settlement,
                    "Event acknowledged"
                );
            }
            Progress::Restored {
                instance_id, node, ..
            } => {
                self.restore_failures.remove(instance_id);
                let message = self.wording(
                    "Node restored: our cordon and marks are removed",
                    "Node would have been restored, but this is a dry run",
                );
                info!("instance-id" = instance_id, node_name = node, "{message}");
            }
            Progress::RestoreFailed {
                instance_id,
                error,
                failures,
                ..
            } if is_due(self.restore_failures.get(instance_id).copied(), at) => {
                self.restore_failures.insert(instance_id.clone(), at);
                error!(
                    "instance-id" = instance_id,
                    error, failures, "Cannot restore the node; retrying"
                );
            }
            Progress::Leadership(_) => self.running.clear(),
            Progress::Statistics(counts) => {
                self.running
                    .retain(|_, running| at.duration_since(running.since) < FORGET_AFTER);
                self.absences.expire(at);
                self.restore_failures
                    .retain(|_, last| !is_due(Some(*last), at));
                info!(
                    size = counts.total(),
                    "drainable-events" = counts.waiting,
                    in_progress = counts.in_progress,
                    processed = counts.processed,
                    ignored = counts.ignored,
                    "event store statistics"
                );
            }
            // A failing source logs for itself.
            _ => {}
        }
    }

    fn failed(&mut self, at: Timestamp, work: &Work, error: &str, failures: u32) {
        let running = self.running(at, work);
        if !is_due(running.last_failure_line, at) {
            return debug!(
                "instance-id" = work.instance_id,
                error, failures, "Attempt failed"
            );
        }
        running.last_failure_line = Some(at);
        let subject = if is_launch(work) {
            "launch"
        } else {
            "interruption"
        };
        error!(
            "instance-id" = work.instance_id,
            node_name = known(&running.node),
            action = %work.action,
            error,
            failures,
            time_left = time_left(at, work.deadline),
            "Cannot handle the {subject}; retrying"
        );
    }

    fn finished(&mut self, at: Timestamp, work: &Work, outcome: Outcome) {
        let is_launch = is_launch(work);
        let running = self.running.remove(&(work.instance_id.clone(), is_launch));
        let event = work.event();
        let mut is_news = outcome != Outcome::NodeAbsent;
        if !is_news {
            for (record, _) in &work.events {
                is_news |= self.absences.is_news(at, &record.event);
            }
        }
        let message = match (outcome, work.action) {
            (Outcome::NodeAbsent, _) if is_launch => "The launched instance has no ready node",
            (Outcome::NodeAbsent, _) => "The cluster has no node for this instance",
            (Outcome::NodeLost, _) => "Node was lost before its pods had left",
            (_, Action::Ignore) => "Work stopped: its events were withdrawn",
            _ if is_launch => "Node is ready",
            (_, Action::Drain) => self.wording(
                "Node successfully cordoned and drained",
                "Node would have been cordoned and drained, but this is a dry run",
            ),
            (_, Action::Cordon) => self.wording(
                "Node successfully cordoned",
                "Node would have been cordoned, but this is a dry run",
            ),
            (_, Action::Taint) => self.wording(
                "Node successfully tainted",
                "Node would have been tainted, but this is a dry run",
            ),
            _ => "Node left as it is",
        };
        macro_rules! line {
            ($level:ident) => {
                $level!(
                    "instance-id" = work.instance_id,
                    node_name = running.as_ref().and_then(|running| known(&running.node)),
                    reason = event.map(|event| event.description.trim()),
                    took = running
                        .as_ref()
                        .map(|running| span(at.duration_since(running.since))),
                    time_left = time_left(at, work.deadline),
                    "{message}"
                )
            };
        }
        if outcome == Outcome::Done {
            line!(info)
        } else if is_news {
            line!(warn)
        } else {
            line!(debug)
        }
    }

    fn running(&mut self, at: Timestamp, work: &Work) -> &mut Running {
        self.running
            .entry((work.instance_id.clone(), is_launch(work)))
            .or_insert_with(|| Running {
                since: at,
                node: String::new(),
                last_failure_line: None,
                said: HashSet::new(),
            })
    }

    fn wording(&self, real: &'static str, dry_run: &'static str) -> &'static str {
        if self.dry_run { dry_run } else { real }
    }
}

fn is_launch(work: &Work) -> bool {
    work.event().is_some_and(|event| event.kind == Kind::Launch)
}

/// A clock that was set back must not silence a failure.
fn is_due(last_line: Option<Timestamp>, at: Timestamp) -> bool {
    last_line.is_none_or(|last| at.duration_since(last).abs() >= REPEAT_AFTER)
}

fn known(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// Negative once the deadline has passed.
fn time_left(at: Timestamp, deadline: Option<Timestamp>) -> Option<String> {
    deadline.map(|deadline| format!("{}s", deadline.duration_since(at).as_secs()))
}

fn span(length: SignedDuration) -> String {
    format!("{:.3}s", length.as_secs_f64())
}

/// The event under the incumbent's keys. A hook's token is left out.
fn event_json(event: &InterruptionEvent) -> String {
    let mut object = serde_json::json!({
        "EventID": event.id,
        "Kind": event.kind,
        "Monitor": event.monitor,
        "Description": event.description,
        "State": event.state,
        "AutoScalingGroupName": event.instance.auto_scaling_group,
        "InstanceID": event.instance_id,
        "InstanceType": event.instance.instance_type,
        "IsManaged": event.instance.managed.then_some(true),
        "StartTime": event.start_time,
        "EndTime": event.end_time,
        "Deadline": event.deadline,
    });
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && value != "");
    }
    json(&object)
}
