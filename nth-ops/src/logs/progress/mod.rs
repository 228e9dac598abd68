//! The engine's progress, as log lines.

mod fields;
mod steps;
#[cfg(test)]
mod tests;
mod throttle;

use crate::settings::logs::LogFlags;
use fields::{event_json, time_left};
use jiff::{SignedDuration, Timestamp};
use nth_core::{
    Action, InterruptionEvent, Kind, Outcome, Progress, Snapshot, Step, Subscription, Update, Work,
};
use throttle::Throttle;
use tracing::{debug, error, info, warn};

/// The observer that logs events, each step taken for them, and failures at a bounded rate.
#[derive(Debug)]
pub struct ProgressLog {
    names_monitor: bool,
    dry_run: bool,
    failures: Throttle,
    /// Events whose instance has no node. A queue delivers such an event again and again.
    absences: Throttle,
}

impl ProgressLog {
    /// An observer that words its lines for a dry run or a real one.
    pub fn new(flags: &LogFlags, dry_run: bool) -> Self {
        Self {
            names_monitor: flags.log_format_version >= 2,
            dry_run,
            failures: Throttle::new(SignedDuration::from_secs(30)),
            absences: Throttle::new(SignedDuration::from_mins(15)),
        }
    }

    /// Logs until the engine has stopped.
    pub async fn run(mut self, mut progress: Subscription) {
        while let Some(update) = progress.next_update().await {
            self.log(&update);
        }
    }

    fn log(&mut self, update: &Update) {
        if let Progress::Statistics(counts) = &update.progress {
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
        let Some(change) = &update.change else { return };
        let (at, snapshot) = (update.at, &*change.after);
        let instance_id = &snapshot.instance_id;
        match &update.progress {
            Progress::Received { event, .. } if self.absences.is_quiet(at, &subject(event)) => {
                debug!(
                    "instance-id" = instance_id,
                    "event-id" = event.id,
                    "Event delivered again"
                );
            }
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
                time_left = time_left(at, event.effective_deadline()),
                "Interruption event received"
            ),
            Progress::Rescheduled(event) => info!(
                event.json = event_json(event),
                "Interruption event rescheduled"
            ),
            Progress::Resumed(record) => info!(
                event.json = event_json(&record.event),
                done = record.done,
                "Taking over an event that an earlier process recorded"
            ),
            Progress::Cancelled(event) => info!(
                event.json = event_json(event),
                "Interruption event is cancelled or over"
            ),
            Progress::Started(work) => {
                debug!("instance-id" = instance_id, action = %work.action, "Attempt started");
            }
            // A launch finds its node once that is ready, which the end of the work reports.
            Progress::Step {
                step: Step::NodeFound(_),
                ..
            } if snapshot.is_launch() => {}
            Progress::Step { work, step, .. } => {
                steps::log(at, work, step, change, self.dry_run, self.names_monitor);
            }
            Progress::Finished { work, outcome, .. } => self.finished(at, snapshot, work, *outcome),
            Progress::Failed {
                work,
                error,
                failures,
                ..
            } => {
                if !self.failures.admit(at, format!("work {}", snapshot.id)) {
                    return debug!(
                        "instance-id" = instance_id,
                        error, failures, "Attempt failed"
                    );
                }
                error!(
                    "instance-id" = instance_id,
                    node_name = snapshot.node_name(),
                    action = %work.action,
                    error,
                    failures,
                    time_left = time_left(at, work.deadline),
                    "Cannot handle the {}; retrying",
                    if snapshot.is_launch() { "launch" } else { "interruption" }
                );
            }
            Progress::Settled {
                event_id,
                settlement,
                error,
                ..
            } => match error {
                Some(error) => warn!(
                    "instance-id" = instance_id,
                    "event-id" = event_id,
                    error,
                    "Cannot acknowledge the event; retrying"
                ),
                None => debug!(
                    "instance-id" = instance_id,
                    "event-id" = event_id,
                    ?settlement,
                    "Event acknowledged"
                ),
            },
            Progress::Restored { node, .. } => {
                let message = self.wording(
                    "Node restored: our cordon and marks are removed",
                    "Node would have been restored, but this is a dry run",
                );
                info!("instance-id" = instance_id, node_name = node, "{message}");
            }
            Progress::RestoreFailed {
                error, failures, ..
            } => {
                let subject = format!("restore {instance_id} {}", snapshot.id);
                if self.failures.admit(at, subject) {
                    error!(
                        "instance-id" = instance_id,
                        error, failures, "Cannot restore the node; retrying"
                    );
                }
            }
            _ => {}
        }
    }

    fn finished(&mut self, at: Timestamp, snapshot: &Snapshot, work: &Work, outcome: Outcome) {
        let is_launch = snapshot.is_launch();
        let mut is_news = outcome != Outcome::NodeAbsent;
        if !is_news {
            for (record, _) in &work.events {
                is_news |= self.absences.admit(at, subject(&record.event));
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
            (_, Action::Prepare) if snapshot.marked >= Some(Action::Prepare) => self.wording(
                "Node prepared: new pods avoid it, and its own stay",
                "Node would have been prepared, but this is a dry run",
            ),
            _ => "Node left as it is",
        };
        let took = snapshot.started.map(|started| at.duration_since(started));
        macro_rules! line {
            ($level:ident) => {
                $level!(
                    "instance-id" = work.instance_id,
                    node_name = snapshot.node_name(),
                    reason = work.event().map(|event| event.description.trim()),
                    took = took.map(|took| format!("{:.3}s", took.as_secs_f64())),
                    time_left = time_left(at, work.deadline),
                    "{message}"
                )
            };
        }
        match outcome {
            Outcome::Done => line!(info),
            _ if is_news => line!(warn),
            _ => line!(debug),
        }
    }

    fn wording(&self, real: &'static str, dry_run: &'static str) -> &'static str {
        if self.dry_run { dry_run } else { real }
    }
}

fn subject(event: &InterruptionEvent) -> String {
    format!("{} {}", event.instance_id, event.id)
}
