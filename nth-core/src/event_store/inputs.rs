//! What monitors and the journal tell the store.

use super::{
    EventStore, Full,
    command::{Command, Now, settle},
    instance::{Ending, Entry, Instance, State},
    instances::Instances,
};
use crate::{Action, EventRecord, InterruptionEvent, Kind, Progress, Settlement};
use std::sync::Arc;

/// Further duplicates are dropped unsettled, so their source delivers them again later.
const RECEIPTS_PER_EVENT: usize = 64;

impl<R: Clone> EventStore<R> {
    /// Adds an event, or refreshes or moves a known one. With `needs_record`, it is
    /// recorded at once; one with a receipt that is not due yet always is.
    pub fn add(
        &mut self,
        event: InterruptionEvent,
        receipt: Option<R>,
        needs_record: bool,
        now: Now,
    ) -> Result<(), Full> {
        let event = Arc::new(event);
        let key = (event.instance_id.as_str(), event.id.as_str());
        let action = self.policy.action(event.kind);
        if action == Action::Ignore || self.refresh_ended(&event, now) {
            settle(&mut self.commands, key, receipt, Settlement::Dismissed);
            return Ok(());
        }
        if self.admit(&event, now)? {
            self.commands.push(Command::Report(Progress::Received {
                event: event.clone(),
                action,
                due: Some(self.policy.due(&event)).filter(|due| *due > now.wall),
            }));
        }
        let changed = self.update(&event, now);
        let Some(entry) = entry_mut(&mut self.instances, key) else {
            return Ok(());
        };
        entry.last_seen = now.steady;
        if entry.state == State::Unconfirmed {
            entry.state = State::Waiting;
        }
        entry.hand_over_if_put_off(&self.policy, now);
        let Some(receipt) = receipt.filter(|_| entry.receipts.len() < RECEIPTS_PER_EVENT) else {
            return Ok(());
        };
        if entry.state == State::Done && !(changed && entry.is_journaled(&self.policy)) {
            settle(&mut self.commands, key, [receipt], Settlement::Done);
            return Ok(());
        }
        entry.receipts.push(receipt);
        entry.hands_over |= needs_record || self.policy.due(&entry.event) > now.wall;
        entry.unsaved |= entry.hands_over || entry.state == State::Done;
        Ok(())
    }

    /// Adds all that a polled monitor lists, and withdraws its other events unless
    /// their deadline is still ahead.
    pub fn standing(
        &mut self,
        monitor: &str,
        events: Vec<InterruptionEvent>,
        now: Now,
    ) -> Result<(), Full> {
        for (instance_id, instance) in self.instances.iter_mut() {
            let listed = |id: &str| {
                events.iter().any(|event| {
                    event.id == id && (event.instance_id == instance_id || instance_id.is_empty())
                })
            };
            let vanished = instance.entries.iter().filter(|(_, entry)| {
                let deadline = entry.event.deadline;
                entry.event.monitor == monitor && deadline.is_none_or(|time| time < now.wall)
            });
            // Forgotten at once, for the same id may come back as a new event.
            let dropped = instance.ended.iter().filter(
                |(_, ended)| matches!(&ended.how, Ending::Ignored(Some(by)) if by == monitor),
            );
            let ids = vanished.map(|(id, _)| id).chain(dropped.map(|(id, _)| id));
            let gone: Vec<String> = ids.filter(|id| !listed(id)).cloned().collect();
            for id in gone {
                instance.end(&id, Ending::Withdrawn, now, &mut self.commands);
            }
        }
        events
            .into_iter()
            .map(|event| self.add(event, None, false, now))
            .fold(Ok(()), Result::and)
    }

    /// Takes over an event that an earlier process recorded.
    pub fn resume(
        &mut self,
        record: EventRecord,
        receipt: Option<R>,
        now: Now,
    ) -> Result<(), Full> {
        self.load(record, receipt, false, now)
    }

    /// As [`Self::resume`]. With `must_be_listed`, no work starts until its source reports it again.
    pub(crate) fn load(
        &mut self,
        record: EventRecord,
        receipt: Option<R>,
        must_be_listed: bool,
        now: Now,
    ) -> Result<(), Full> {
        let event = &record.event;
        let key = (event.instance_id.as_str(), event.id.as_str());
        let action = self.policy.action(event.kind);
        if self.refresh_ended(event, now) {
            settle(&mut self.commands, key, receipt, Settlement::Dismissed);
            return Ok(());
        }
        if action == Action::Ignore {
            return self.end(key, Ending::Withdrawn, receipt, now);
        }
        let is_new = self.admit(event, now)?;
        let Some(entry) = entry_mut(&mut self.instances, key) else {
            return Ok(());
        };
        // The source spoke first. Start from the record, and apply what it said as an update.
        let heard = entry.event.clone();
        let is_idle = entry.state == State::Waiting;
        if is_idle {
            entry.event = event.clone();
        }
        entry.received = entry.received.min(record.received);
        entry.notified |= record.notified;
        entry.begun |= record.begun;
        entry.hands_over |= action < Action::Taint;
        if record.done && !entry.is_running() {
            entry.state = State::Done;
        } else if is_new && must_be_listed && event.deadline.is_none() {
            entry.state = State::Unconfirmed;
        }
        if is_new || self.recovering || self.loading.is_some() {
            entry.receipts.extend(receipt);
            self.commands
                .push(Command::Report(Progress::Resumed(entry.record())));
        }
        let changed = is_idle && self.update(&heard, now);
        if let Some(entry) = entry_mut(&mut self.instances, key) {
            entry.unsaved |= changed && !entry.receipts.is_empty();
            if !is_new {
                entry.hand_over_if_put_off(&self.policy, now);
            }
            if entry.state == State::Done && !entry.unsaved {
                entry.settle(Settlement::Done, &mut self.commands);
            }
        }
        Ok(())
    }

    /// Ends an event for good, known or not. The receipt is settled once its marks are undone.
    pub fn cancel(
        &mut self,
        instance_id: &str,
        event_id: &str,
        receipt: Option<R>,
        now: Now,
    ) -> Result<(), Full> {
        self.end((instance_id, event_id), Ending::Cancelled, receipt, now)
    }

    /// Refuses an event whose cancellation the journal already holds.
    pub(crate) fn load_cancelled(&mut self, key: (&str, &str), now: Now) -> Result<(), Full> {
        let instance = self.instances.get(key.0);
        if instance.is_some_and(|instance| instance.ended.contains_key(key.1)) {
            return Ok(());
        }
        let was_raised = entry_mut(&mut self.instances, key).is_some();
        self.end(key, Ending::Cancelled, None, now)?;
        if let Some(ended) = self.instance(key.0).ended.get_mut(key.1) {
            ended.unsaved = was_raised;
        }
        Ok(())
    }

    /// Ends an event that its source may go on listing. An empty instance id means any instance.
    pub fn ignore(&mut self, instance_id: &str, event_id: &str, now: Now) -> Result<(), Full> {
        if instance_id.is_empty() {
            let instances = self.instances.iter_mut().map(|(_, instance)| instance);
            for instance in instances.filter(|it| it.entries.contains_key(event_id)) {
                instance.end(event_id, Ending::Ignored(None), now, &mut self.commands);
            }
        }
        self.end((instance_id, event_id), Ending::Ignored(None), None, now)
    }

    /// Notes that the event's notification was delivered, and has that recorded.
    pub fn notified(&mut self, instance_id: &str, event_id: &str) {
        if let Some(entry) = entry_mut(&mut self.instances, (instance_id, event_id)) {
            entry.notified = true;
            entry.unsaved |= entry.is_journaled(&self.policy);
        }
    }

    fn end(
        &mut self,
        (instance_id, id): (&str, &str),
        how: Ending,
        receipt: Option<R>,
        now: Now,
    ) -> Result<(), Full> {
        let known = self.instances.get(instance_id).is_some_and(|instance| {
            instance.entries.contains_key(id) || instance.ended.contains_key(id)
        });
        if !known {
            self.make_room()?;
        }
        let mut commands = Vec::new();
        let instance = self.instance(instance_id);
        instance.end(id, how, now, &mut commands);
        if let Some(ended) = instance.ended.get_mut(id)
            && ended.receipts.len() < RECEIPTS_PER_EVENT
        {
            ended.receipts.extend(receipt);
        }
        self.commands.append(&mut commands);
        Ok(())
    }

    fn instance(&mut self, instance_id: &str) -> &mut Instance<R> {
        (self.instances).get_or_insert(instance_id, || self.seeds.u64(..))
    }

    /// Whether the event was ended. Seeing it again keeps that remembered.
    fn refresh_ended(&mut self, event: &InterruptionEvent, now: Now) -> bool {
        let last_call = event.start_time.checked_sub(self.policy.node_grace_period);
        for instance_id in [event.instance_id.as_str(), ""] {
            let instance = self.instances.get_mut(instance_id);
            let Some(ended) = instance.and_then(|it| it.ended.get_mut(&event.id)) else {
                continue;
            };
            ended.last_seen = now.steady;
            // Still listed as its window opens: the earlier reboot was not this maintenance.
            let is_revived = event.kind == Kind::Maintenance
                && matches!(ended.how, Ending::Ignored(Some(_)))
                && (last_call.as_ref()).is_ok_and(|call| ended.at < *call && *call <= now.wall);
            if ended.how != Ending::Withdrawn && !is_revived {
                return true;
            }
        }
        false
    }

    /// Makes an entry for the event unless it has one, and says whether it did.
    fn admit(&mut self, event: &Arc<InterruptionEvent>, now: Now) -> Result<bool, Full> {
        if entry_mut(&mut self.instances, (&event.instance_id, &event.id)).is_some() {
            return Ok(false);
        }
        self.make_room()?;
        let instance = self.instance(&event.instance_id);
        instance.ended.remove(&event.id);
        let entry = Entry::new(event.clone(), now);
        instance.entries.insert(event.id.clone(), entry.into());
        Ok(true)
    }

    /// Takes on a known event's new times, unless they are older news. Says whether it did.
    fn update(&mut self, event: &Arc<InterruptionEvent>, now: Now) -> bool {
        let Some(instance) = self.instances.get_mut(&event.instance_id) else {
            return false;
        };
        let Some(entry) = instance.entries.get_mut(&event.id) else {
            return false;
        };
        let known = &entry.event;
        let window_moved = event.kind == Kind::Maintenance
            && (known.start_time, known.end_time) != (event.start_time, event.end_time);
        // A successor's poll dates an action anew, but its hook's timer has been running.
        let hook_end_is_news = event.start_time <= known.start_time
            && (event.hook_expires()).is_some_and(|end| Some(end) != known.hook_expires());
        let moved = window_moved || known.deadline != event.deadline || hook_end_is_news;
        if event.updated < known.updated || (event.updated == known.updated && !moved) {
            return false;
        }
        entry.event = event.clone();
        entry.hook_deadline.take_if(|_| hook_end_is_news);
        let (lane, was_running) = (entry.lane(), entry.is_running());
        match entry.state {
            _ if self.policy.due(event) <= now.wall => {}
            State::Started => entry.state = State::Waiting,
            State::Running(_) | State::Done if window_moved => {
                (entry.state, entry.notified) = (State::Waiting, false);
                instance.undo(&event.id, Ending::Withdrawn, now);
            }
            _ => {}
        }
        if was_running {
            instance.mark_stale(lane);
        }
        if moved {
            self.commands
                .push(Command::Report(Progress::Rescheduled(event.clone())));
        }
        true
    }

    /// Takes one place, if need be from the event that has been finished for longest.
    fn make_room(&mut self) -> Result<(), Full> {
        if self.size < self.capacity {
            self.size += 1;
            return Ok(());
        }
        let forgettable = self.instances.iter().flat_map(|(instance_id, instance)| {
            let done = (instance.entries.iter())
                .filter(|(_, entry)| entry.state == State::Done && entry.receipts.is_empty());
            let ended = instance.ended.iter().filter(|(_, ended)| !ended.unsaved);
            done.map(|(id, entry)| (entry.last_seen, id))
                .chain(ended.map(|(id, ended)| (ended.last_seen, id)))
                .map(move |(last_seen, id)| (last_seen, instance_id, id))
        });
        let (_, instance_id, id) = forgettable.min().ok_or(Full)?;
        let (instance_id, id) = (instance_id.to_owned(), id.clone());
        if let Some(instance) = self.instances.get_mut(&instance_id) {
            instance.entries.remove(&id);
            instance.ended.remove(&id);
        }
        Ok(())
    }
}

fn entry_mut<'a, R>(
    instances: &'a mut Instances<R>,
    (instance_id, event_id): (&str, &str),
) -> Option<&'a mut Entry<R>> {
    instances
        .get_mut(instance_id)?
        .entries
        .get_mut(event_id)
        .map(Box::as_mut)
}
