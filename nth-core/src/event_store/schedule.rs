//! Decides what starts, and when to look again.

use super::{
    EventStore, RETENTION,
    command::{Command, Lane, Now},
    instance::{Ending, Entry, Instance, Running, State, Write},
    instances::{Findings, Instances},
};
use crate::{Action, Kind, Policy, Progress, Undo};
use jiff::Timestamp;
use std::{sync::Arc, time::Duration};

/// How long a saved cancellation is remembered: the longest that SQS keeps a message.
const CANCELLED_FOR: Duration = Duration::from_secs(14 * 24 * 3600);
/// The least time that a drain is given before its hook ends: as much as a spot notice gives.
const SHORTEST_NOTICE: Duration = Duration::from_secs(120);
/// The two clocks are not read at the same moment, so a smaller jump is taken for none.
const CLOCK_JUMP: Duration = Duration::from_millis(50);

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

/// What one poll works with. The alarm is that of the instance that is being visited.
struct Pass<'a, R> {
    policy: &'a Policy,
    commands: &'a mut Vec<Command<R>>,
    alarm: Alarm,
    now: Now,
    deadlines_only: bool,
    loading: Option<Duration>,
    has_journal: bool,
}

impl<R: Clone> EventStore<R> {
    /// Starts what is due. Returns the commands to carry out, in order, and how long
    /// the owner may wait for an input before it polls again.
    pub fn poll(&mut self, now: Now) -> (Vec<Command<R>>, Option<Duration>) {
        if (self.clocks).is_none_or(|earlier| now.jump_since(earlier) > CLOCK_JUMP) {
            self.clocks = Some(now);
            self.instances.touch_all();
        }
        let mut pass = Pass {
            policy: &self.policy,
            commands: &mut self.commands,
            alarm: Alarm {
                now: now.steady,
                earliest: None,
            },
            now,
            deadlines_only: self.recovering || self.stopping || self.loading.is_some(),
            loading: self.loading,
            has_journal: self.has_journal,
        };
        let instances = &mut self.instances;
        let mut in_line = Vec::new();
        for id in instances.take_due(now.steady) {
            pass.visit(instances, &id, |pass, instance, findings| {
                pass.review(&id, instance, findings);
                in_line.extend(findings.place.map(|_| id.clone()));
            });
        }
        let free = if self.held_back {
            0
        } else {
            (self.policy.workers.max(1)).saturating_sub(instances.workers_busy())
        };
        for _ in 0..free {
            let Some(id) = instances.first_in_line() else {
                break;
            };
            pass.visit(instances, &id, |pass, instance, findings| {
                pass.join(&id, instance, Lane::Interruption);
                findings.place = None;
                findings.holds_a_worker = pass.holds_a_worker(instance);
                pass.write(&id, instance);
            });
        }
        for id in in_line {
            pass.visit(instances, &id, |pass, instance, findings| {
                if findings.place.is_some() {
                    pass.cordon_while_waiting(instance);
                    pass.write(&id, instance);
                }
            });
        }
        self.size = instances.events();
        let wait = instances.next_alarm().map(|time| time - now.steady);
        (std::mem::take(&mut self.commands), wait)
    }
}

impl<R> Pass<'_, R> {
    fn visit(
        &mut self,
        instances: &mut Instances<R>,
        id: &Arc<str>,
        visitor: impl FnOnce(&mut Self, &mut Instance<R>, &mut Findings),
    ) {
        instances.visit(id, |instance, findings| {
            self.alarm.earliest = findings.alarm;
            visitor(self, instance, findings);
            findings.alarm = self.alarm.earliest;
        });
    }

    /// Does all that needs no free worker, and works out the findings anew.
    fn review(&mut self, instance_id: &str, instance: &mut Instance<R>, findings: &mut Findings) {
        self.alarm.earliest = None;
        self.expire(instance);
        self.heed_hooks(instance);
        self.advance(instance_id, instance, Lane::Launch);
        let waiting_since = self.advance(instance_id, instance, Lane::Interruption);
        findings.holds_a_worker = self.holds_a_worker(instance);
        findings.place = waiting_since.map(|since| (!instance.is_half_done(), since));
        if waiting_since.is_none() {
            self.write(instance_id, instance);
        }
    }

    /// Ends the events that time or a launch has overtaken, and forgets what is old.
    fn expire(&mut self, instance: &mut Instance<R>) {
        let events = || instance.entries.values().map(|entry| &entry.event);
        let launches = events().filter(|event| event.kind == Kind::Launch);
        let launched = launches.map(|event| event.start_time).max();
        let is_terminating = events().any(|event| {
            !event.returns && matches!(event.kind, Kind::ScaleIn | Kind::Spot | Kind::StateChange)
        });
        let mut over = Vec::new();
        instance.entries.retain(|id, entry| {
            if entry.is_pooled() && !is_terminating {
                // An instance that ran on in its pool has not rebooted. Only its launch, which may
                // be weeks away, shows that it is back.
                if launched.is_some_and(|launched| launched > entry.event.start_time) {
                    over.push((id.clone(), Ending::Cancelled));
                }
                return true;
            }
            let ttl = (self.policy.rebalance_ttl).filter(|_| entry.event.kind == Kind::Rebalance);
            if let Some(end) = ttl.and_then(|ttl| entry.received.checked_add(ttl).ok()) {
                if self.alarm.reached(self.now.steady_at(end)) {
                    over.push((id.clone(), Ending::Ignored(None)));
                }
                return true;
            }
            entry.state != State::Done || !self.alarm.reached(entry.last_seen + RETENTION)
        });
        for (id, how) in over {
            instance.end(&id, how, self.now, self.commands);
        }
        instance.ended.retain(|_, ended| {
            let is_saved = self.has_journal && ended.how == Ending::Cancelled;
            let kept_for = if is_saved { CANCELLED_FOR } else { RETENTION };
            ended.unsaved || !self.alarm.reached(ended.last_seen + kept_for)
        });
    }

    /// Makes a hook's end the deadline once it is near. Sooner, every scale-in would skip the line
    /// for a worker, and pods that wait by design would wait for as long as the hook does.
    fn heed_hooks(&mut self, instance: &mut Instance<R>) {
        let notice = self.policy.node_grace_period.max(SHORTEST_NOTICE);
        let mut is_stale = false;
        for entry in instance.entries.values_mut() {
            // If it has passed unseen and the instance is still there, someone has extended it.
            let Some(end) = (entry.event.hook_expires()).filter(|end| *end > self.now.wall) else {
                continue;
            };
            let near = self.now.steady_at(end).saturating_sub(notice);
            if entry.state != State::Done && self.alarm.reached(near) {
                is_stale |= entry.hook_deadline.replace(end).is_none() && entry.is_running();
            }
        }
        if is_stale {
            instance.mark_stale(Lane::Interruption);
        }
    }

    /// An instance that is scaled in goes for certain, so other drains' pods must not land on it.
    fn cordon_while_waiting(&self, instance: &mut Instance<R>) {
        for entry in instance.entries.values_mut() {
            if self.has_journal
                && entry.event.kind == Kind::ScaleIn
                && entry.state == State::Waiting
                && entry.action(self.policy) == Action::Drain
                && !entry.queued
            {
                (entry.queued, entry.unsaved) = (true, true);
            }
        }
    }

    /// Whether the event waits for nothing but a place in the lane's work.
    fn is_ready(&mut self, entry: &Entry<R>, lane: Lane) -> bool {
        match entry.state {
            _ if entry.lane() != lane => false,
            State::Waiting => {
                let due = self.now.steady_at(self.policy.due(&entry.event));
                self.alarm.reached(due)
            }
            State::Started => true,
            State::Unconfirmed | State::Running(_) | State::Done => false,
        }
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
        for entry in instance.entries.values() {
            if self.is_ready(entry, lane) {
                urgent |= entry.is_urgent();
                drains |= entry.action(self.policy) == Action::Drain;
                oldest = oldest.into_iter().chain([announced(entry)]).min();
            }
        }
        let undoing = match lane {
            Lane::Interruption => matches!(instance.write, Some(Write::Undo(_))),
            // A launch is acknowledged only once the end of its instance's time in a pool is saved.
            Lane::Launch => instance.has_unsaved_ending(),
        };
        let state = instance.lane(lane);
        let running = state.running.as_ref().map(|running| running.work.action);
        if oldest.is_none() && running.is_none() {
            state.since = None;
            state.retry.reset();
        }
        // Work that was told to stop is left to do so; new events then get a fresh start.
        let blocked =
            undoing || running == Some(Action::Ignore) || (self.deadlines_only && !urgent);
        let not_before = state.retry.not_before.max(self.loading.unwrap_or_default());
        if oldest.is_none() || blocked || !self.alarm.reached(not_before) {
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
        let mut entries = instance.entries.values();
        let urgent = entries.any(|it| it.is_urgent() && it.has_begun(self.policy, self.now));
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
            if self.is_ready(entry, lane) {
                entry.state = State::Running(revision);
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

    /// Starts an undo or a record. Marks are never removed beside the instance's work.
    fn write(&mut self, instance_id: &str, instance: &mut Instance<R>) {
        let is_busy = instance.write.is_some() || self.loading.is_some();
        if is_busy || !self.alarm.reached(instance.write_retry.not_before) {
            return;
        }
        if instance.has_unsaved_ending() && instance.interruption.running.is_none() {
            let mut undo = Undo {
                instance_id: instance_id.to_owned(),
                may_uncordon: instance.may_uncordon(self.policy, self.now),
                ..Undo::default()
            };
            let mut undone = Vec::new();
            for (id, ended) in instance.ended.iter().filter(|(_, ended)| ended.unsaved) {
                match ended.how {
                    Ending::Ignored(_) => undo.ignored.push(id.clone()),
                    Ending::Withdrawn | Ending::Cancelled => undo.withdrawn.push(id.clone()),
                }
                if ended.how == Ending::Cancelled {
                    undo.cancelled.push(id.clone());
                }
                undone.push((id.clone(), ended.how.clone()));
            }
            self.commands.push(Command::Undo(undo));
            instance.write = Some(Write::Undo(undone));
            return;
        }
        // Other work may run for hours, and a source that waits may hold up other instances' events.
        let goes_on = (instance.interruption.running.as_ref())
            .is_some_and(|it| it.work.action != Action::Ignore);
        let awaited = (instance.ended.iter())
            .filter(|(_, ended)| ended.how == Ending::Cancelled && !ended.receipts.is_empty());
        let ids: Vec<_> = awaited.map(|(id, _)| id.clone()).collect();
        if self.has_journal && goes_on && !ids.is_empty() {
            self.commands.push(Command::Undo(Undo {
                instance_id: instance_id.to_owned(),
                withdrawn: ids.clone(),
                cancelled: ids.clone(),
                ..Undo::default()
            }));
            instance.write = Some(Write::EarlyUndo(ids));
            return;
        }
        let (mut ids, mut records) = (Vec::new(), Vec::new());
        for (id, entry) in &mut instance.entries {
            // An event that is still to be undone is saved afterwards, or the undo would erase it.
            if entry.unsaved && !instance.ended.contains_key(id) {
                entry.unsaved = false;
                ids.push(id.clone());
                records.push(entry.record());
            }
        }
        if !records.is_empty() {
            instance.write = Some(Write::Record(ids));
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
    entry.received.min(entry.event.start_time)
}
