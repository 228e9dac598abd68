//! Decides what starts, and when to look again.

use super::{
    Command, EventStore, Lane, Now, RETENTION,
    instance::{Entry, Instance, Running, Write},
};
use crate::{Action, Kind, Policy, Progress, Undo};
use jiff::Timestamp;
use std::time::Duration;

/// The earliest steady time, after now, at which something changes by itself.
struct Alarm {
    now: Duration,
    earliest: Option<Duration>,
}

impl Alarm {
    /// Whether `time` has come. If not, the alarm is set for it.
    fn reached(&mut self, time: Duration) -> bool {
        if time > self.now {
            self.earliest = Some(self.earliest.map_or(time, |earliest| earliest.min(time)));
        }
        time <= self.now
    }
}

/// What one pass over the instances works with.
struct Pass<'a, R> {
    policy: &'a Policy,
    commands: &'a mut Vec<Command<R>>,
    alarm: Alarm,
    now: Now,
    deadlines_only: bool,
}

impl<R: Clone> EventStore<R> {
    /// Starts what is due. Returns the commands to carry out, in order, and how long
    /// the owner may wait for an input before it polls again.
    pub fn poll(&mut self, now: Now) -> (Vec<Command<R>>, Option<Duration>) {
        let mut pass = Pass {
            policy: &self.policy,
            commands: &mut self.commands,
            alarm: Alarm {
                now: now.steady,
                earliest: None,
            },
            now,
            deadlines_only: self.recovering || self.stopping,
        };
        let mut in_line = Vec::new();
        let mut workers_busy = 0;
        for (instance_id, instance) in &mut self.instances {
            pass.expire(instance);
            pass.advance(instance_id, instance, Lane::Launch);
            let waiting_since = pass.advance(instance_id, instance, Lane::Interruption);
            workers_busy += usize::from(pass.holds_a_worker(instance));
            match waiting_since {
                Some(since) => in_line.push((since, instance_id, instance)),
                None => pass.write(instance_id, instance),
            }
        }
        let mut free = if self.held_back {
            0
        } else {
            self.policy.workers.max(1).saturating_sub(workers_busy)
        };
        in_line.sort_by_key(|(since, ..)| *since);
        for (_, instance_id, instance) in in_line {
            if free > 0 {
                free -= 1;
                pass.join(instance_id, instance, Lane::Interruption);
                pass.holds_a_worker(instance);
            }
            pass.write(instance_id, instance);
        }
        let wait = pass.alarm.earliest.map(|earliest| earliest - now.steady);
        self.instances.retain(|_, instance| !instance.is_empty());
        self.size = self
            .instances
            .values()
            .map(|instance| instance.entries.len() + instance.ended.len())
            .sum();
        (std::mem::take(&mut self.commands), wait)
    }
}

impl<R> Pass<'_, R> {
    /// Ends lapsed rebalance recommendations, and forgets what is old.
    fn expire(&mut self, instance: &mut Instance<R>) {
        let mut lapsed = Vec::new();
        instance.entries.retain(|id, entry| {
            let ttl = self
                .policy
                .rebalance_ttl
                .filter(|_| entry.record.event.kind == Kind::Rebalance);
            if let Some(end) = ttl.and_then(|ttl| entry.record.received.checked_add(ttl).ok()) {
                if self.alarm.reached(self.now.steady_at(end)) {
                    lapsed.push(id.clone());
                }
                return true;
            }
            !(entry.record.done && self.alarm.reached(entry.last_seen + RETENTION))
        });
        for id in lapsed {
            instance.end(&id, true, self.now, self.commands);
        }
        let undos = &instance.undos;
        instance.ended.retain(|id, ended| {
            undos.contains_key(id) || !self.alarm.reached(ended.last_seen + RETENTION)
        });
    }

    /// Starts or updates the lane's work. If that needs a free worker, returns its place in line instead.
    fn advance(
        &mut self,
        instance_id: &str,
        instance: &mut Instance<R>,
        lane: Lane,
    ) -> Option<Timestamp> {
        if instance
            .lane(lane)
            .running
            .as_ref()
            .is_some_and(|running| running.stale)
        {
            self.publish(instance_id, instance, lane);
        }
        let (mut urgent, mut drains, mut oldest) = (false, false, None::<Timestamp>);
        for entry in instance
            .entries
            .values()
            .filter(|entry| entry.lane() == lane && !entry.record.done)
        {
            let due = self.now.steady_at(self.policy.due(&entry.record.event));
            if entry.joined.is_none() && (entry.started || self.alarm.reached(due)) {
                urgent |= entry.record.event.deadline.is_some();
                drains |= entry.action(self.policy) == Action::Drain;
                oldest =
                    Some(oldest.map_or(announced(entry), |oldest| oldest.min(announced(entry))));
            }
        }
        let undoing = lane == Lane::Interruption && matches!(instance.write, Some(Write::Undo(_)));
        let state = instance.lane(lane);
        let running = state.running.as_ref().map(|running| running.work.action);
        if oldest.is_none() && running.is_none() {
            state.since = None;
            state.retry.reset();
        }
        // Work that was told to stop is left to do so; new events then get a fresh start.
        let blocked =
            undoing || running == Some(Action::Ignore) || (self.deadlines_only && !urgent);
        if oldest.is_none() || blocked || !self.alarm.reached(state.retry.not_before) {
            return None;
        }
        if drains && !urgent && state.since.is_none() {
            return oldest;
        }
        self.join(instance_id, instance, lane);
        None
    }

    /// A drain without a deadline holds a worker for its first node grace period.
    fn holds_a_worker(&mut self, instance: &Instance<R>) -> bool {
        let urgent = instance.entries.values().any(|entry| {
            !entry.record.done
                && entry.record.event.deadline.is_some()
                && entry.is_due(self.policy, self.now)
        });
        // Never zero, or a grace period of 0 would lift the limit altogether.
        let held_for = self.policy.node_grace_period.max(Duration::from_secs(1));
        !urgent
            && instance
                .interruption
                .since
                .is_some_and(|since| !self.alarm.reached(since.saturating_add(held_for)))
    }

    /// Adds every due event to the lane's work, and starts it if it is not running.
    fn join(&mut self, instance_id: &str, instance: &mut Instance<R>, lane: Lane) {
        let revision = next_revision(instance, lane);
        for entry in instance.entries.values_mut() {
            if entry.is_ready_to_join(lane, self.policy, self.now) {
                entry.joined = Some(revision);
                entry.started = true;
            }
        }
        self.publish(instance_id, instance, lane);
    }

    fn publish(&mut self, instance_id: &str, instance: &mut Instance<R>, lane: Lane) {
        let revision = next_revision(instance, lane);
        let work = instance.work(instance_id, lane, revision, self.policy);
        let state = instance.lane(lane);
        state.since =
            (work.action == Action::Drain).then(|| state.since.unwrap_or(self.now.steady));
        if state
            .running
            .replace(Running {
                work: work.clone(),
                stale: false,
            })
            .is_some()
        {
            self.commands.push(Command::Update(lane, work));
        } else {
            self.commands
                .push(Command::Report(Progress::Started(work.clone())));
            self.commands.push(Command::Start(lane, work));
        }
    }

    /// Starts an undo or a record. An undo never runs beside the instance's work.
    fn write(&mut self, instance_id: &str, instance: &mut Instance<R>) {
        if instance.write.is_some() || !self.alarm.reached(instance.write_retry.not_before) {
            return;
        }
        if !instance.undos.is_empty() && instance.interruption.running.is_none() {
            let ids = |listed| {
                let undos = instance
                    .undos
                    .iter()
                    .filter(|(_, undo)| undo.still_listed == listed);
                undos.map(|(id, _)| id.clone()).collect()
            };
            self.commands.push(Command::Undo(Undo {
                instance_id: instance_id.to_owned(),
                withdrawn: ids(false),
                ignored: ids(true),
                may_uncordon: instance.may_uncordon(self.policy, self.now),
            }));
            let undone = instance
                .undos
                .iter()
                .map(|(id, undo)| (id.clone(), undo.still_listed));
            instance.write = Some(Write::Undo(undone.collect()));
            return;
        }
        let mut records = Vec::new();
        // An event that is still to be undone is recorded afterwards, or the undo would erase it.
        for (_, entry) in instance
            .entries
            .iter_mut()
            .filter(|(id, _)| !instance.undos.contains_key(*id))
        {
            if std::mem::take(&mut entry.needs_record) {
                records.push(entry.record.clone());
            }
        }
        if !records.is_empty() {
            instance.write = Some(Write::Record(
                records
                    .iter()
                    .map(|record| record.event.id.clone())
                    .collect(),
            ));
            self.commands
                .push(Command::Record(instance_id.to_owned(), records));
        }
    }
}

fn next_revision<R>(instance: &mut Instance<R>, lane: Lane) -> u64 {
    instance
        .lane(lane)
        .running
        .as_ref()
        .map_or(0, |running| running.work.revision + 1)
}

/// Queues deliver out of order, so an event's own time counts where it is the earlier.
fn announced<R>(entry: &Entry<R>) -> Timestamp {
    entry.record.received.min(entry.record.event.start_time)
}
