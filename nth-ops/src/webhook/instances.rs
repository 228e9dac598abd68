//! Gives notifications their instance's report and, with `WEBHOOK_PER=instance`, merges them.

use super::notification::{Notification, Phase};
use crate::reports::harm;
use nth_core::{Action, EventState, Kind, Progress, Snapshot, Update};
use nth_k8s::report::Report;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};
use tokio::time::Instant;

/// How long an instance's one notification waits for its workloads to recover.
const RECOVERY_WAIT: Duration = Duration::from_secs(60);
const MOST_INSTANCES: usize = 10_000;

/// What gets one default notification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Per {
    /// Each event.
    Event,
    /// Each instance.
    Instance,
}

pub(super) struct Instances {
    per: Per,
    sends_reports: bool,
    by_id: BTreeMap<String, Instance>,
    /// The instances with a notification that waits, earliest first.
    waiting: BTreeSet<(Instant, String)>,
}

#[derive(Default)]
struct Instance {
    /// Both are kept until the report is final.
    report: Option<Arc<Report>>,
    snapshot: Option<Arc<Snapshot>>,
    held: Option<Notification>,
    has_sent_default: bool,
    sent: BTreeSet<Phase>,
    seen: Option<Instant>,
}

impl Instances {
    pub fn new(per: Per, sends_reports: bool) -> Self {
        Self {
            per,
            sends_reports,
            by_id: BTreeMap::new(),
            waiting: BTreeSet::new(),
        }
    }

    /// For a replica that no longer leads.
    pub fn clear(&mut self) {
        *self = Self::new(self.per, self.sends_reports);
    }

    fn instance(&mut self, id: &str) -> &mut Instance {
        if self.by_id.len() >= MOST_INSTANCES && !self.by_id.contains_key(id) {
            let oldest = self.by_id.iter().min_by_key(|(_, it)| it.seen);
            (oldest.map(|(id, _)| id.clone())).map(|id| self.by_id.remove(&id));
        }
        let instance = self.by_id.entry(id.to_owned()).or_default();
        instance.seen = Some(Instant::now());
        instance
    }

    pub fn interim(&mut self, report: Arc<Report>) {
        let id = report.instance_id.clone();
        self.instance(&id).report = Some(report);
    }

    pub fn report(&mut self, report: Arc<Report>) -> Vec<Notification> {
        let (per, sends_reports) = (self.per, self.sends_reports);
        let instance = self.instance(&report.instance_id);
        instance.report = Some(report.clone());
        let mut notifications = Vec::from_iter(instance.release());
        let snapshot = instance.snapshot.take().filter(|_| sends_reports);
        if let Some((snapshot, first)) = snapshot
            .as_ref()
            .and_then(|it| Some((it, it.events.first()?)))
        {
            let node = snapshot.node.clone().unwrap_or_default();
            let mut notification = Notification::new(&first.record, Phase::Report, node);
            speak_for(&mut notification, &report, snapshot);
            (notification.problem, notification.tells_cost) = (report.problem.clone(), true);
            notifications.push(notification);
        }
        instance.report = None;
        if per == Per::Event {
            self.by_id.remove(&report.instance_id);
        }
        notifications
    }

    /// Takes an update and the notifications that it calls for, and gives those to send now.
    pub fn pass(&mut self, update: &Update, called_for: Vec<Notification>) -> Vec<Notification> {
        let Some(snapshot) = update.change.as_ref().map(|change| &change.after) else {
            return called_for;
        };
        let id = &snapshot.instance_id;
        let known = self.by_id.get_mut(id).filter(|it| it.report.is_some());
        let report = known
            .filter(|_| !snapshot.is_launch())
            .and_then(|instance| {
                instance.snapshot = Some(snapshot.clone());
                instance.report.clone()
            });
        let mut to_send = Vec::new();
        for mut notification in called_for {
            notification.report.clone_from(&report);
            match self.per {
                Per::Event => to_send.push(notification),
                Per::Instance => to_send.extend(self.merge(notification, snapshot)),
            }
        }
        let is_over = match update.progress {
            Progress::Cancelled(_) => {
                (snapshot.events.iter()).all(|it| it.state == EventState::Cancelled)
            }
            _ => matches!(update.progress, Progress::Restored { .. }),
        };
        if let Some(instance) = self.by_id.get_mut(id).filter(|_| is_over) {
            to_send.splice(..0, instance.release());
            (instance.has_sent_default, instance.sent) = Default::default();
        }
        to_send
    }

    fn merge(
        &mut self,
        mut notification: Notification,
        snapshot: &Snapshot,
    ) -> Option<Notification> {
        let (id, phase) = (&snapshot.instance_id, notification.phase);
        let instance = self.instance(id);
        if notification.default_for.is_empty() {
            return instance.sent.insert(phase).then_some(notification);
        }
        let action = snapshot
            .event(&notification.event.id)
            .and_then(|it| it.action);
        // It only says that a reclaim may follow, and must not use up the notification of that.
        if notification.event.kind == Kind::Rebalance && phase == Phase::Finished {
            return (action == Some(Action::Notify)).then_some(notification);
        }
        // So does an announcement that is not acted on.
        if phase == Phase::Finished
            && notification.report.is_none()
            && action.is_some()
            && notification.event.kind != Kind::StateChange
            && !instance.has_sent_default
        {
            return Some(notification);
        }
        instance.has_sent_default |= snapshot.events.iter().any(|it| {
            it.state != EventState::Cancelled
                && it.record.notified
                && it.record.event.kind != Kind::Rebalance
                && it.action.is_none_or(|action| action == Action::Drain)
        });
        if instance.has_sent_default && (phase != Phase::Failed || instance.sent.contains(&phase)) {
            notification.is_silent = true;
            return Some(notification);
        }
        let is_first = instance.held.is_none();
        if let Some(held) = instance.held.take() {
            let ids = [held.default_for.clone(), notification.default_for.clone()].concat();
            notification = if phase == Phase::Failed {
                notification
            } else {
                held
            };
            notification.default_for = ids;
        }
        instance.held = Some(notification);
        if phase == Phase::Failed || instance.report.is_none() {
            return instance.release();
        }
        if is_first {
            (self.waiting).insert((Instant::now() + RECOVERY_WAIT, id.clone()));
        }
        None
    }

    /// When a notification next stops waiting.
    pub fn due(&self) -> Option<Instant> {
        self.waiting.first().map(|(at, _)| *at)
    }

    /// That notification, unless it has gone meanwhile.
    pub fn stop_waiting(&mut self) -> Option<Notification> {
        let (_, id) = self.waiting.pop_first()?;
        self.by_id.get_mut(&id)?.release()
    }
}

impl Instance {
    fn release(&mut self) -> Option<Notification> {
        let mut notification = self.held.take()?;
        if let Some((report, snapshot)) = self.report.as_ref().zip(self.snapshot.as_ref()) {
            speak_for(&mut notification, report, snapshot);
            notification.tells_cost = notification.phase != Phase::Failed && harm(report).is_some();
        }
        self.has_sent_default = true;
        self.sent.insert(notification.phase);
        Some(notification)
    }
}

/// Makes it about the event that says best why the instance went.
fn speak_for(notification: &mut Notification, report: &Arc<Report>, snapshot: &Snapshot) {
    let mut records = snapshot.events.iter().map(|status| &status.record);
    if let Some(cause) = records.find(|it| it.event.kind.as_str() == report.kind) {
        (notification.event, notification.received) = (cause.event.clone(), cause.received);
    }
    notification.report = Some(report.clone());
}
