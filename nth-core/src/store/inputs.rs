//! What monitors tell the store.

use super::{
    Command, EventStore, Full, Now,
    instance::{Entry, Instance},
    settle,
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
        let due = Some(self.policy.due(&event)).filter(|due| *due > now.wall);
        if self.admit(EventRecord::new(event.clone(), now.wall), now)? {
            self.commands.push(Command::Report(Progress::Received {
                event: event.clone(),
                action,
                due,
            }));
        } else {
            self.reschedule(&event, due.is_some());
        }
        let Some(entry) = entry_mut(&mut self.instances, key) else {
            return Ok(());
        };
        entry.last_seen = now.steady;
        if entry.record.done {
            settle(&mut self.commands, key, receipt, Settlement::Done);
        } else if let Some(receipt) = receipt.filter(|_| entry.receipts.len() < RECEIPTS_PER_EVENT)
        {
            entry.receipts.push(receipt);
            entry.hands_over |= needs_record || due.is_some();
            entry.needs_record |= entry.hands_over;
        }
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
        for (instance_id, instance) in &mut self.instances {
            let listed = |id: &str| {
                events.iter().any(|event| {
                    event.id == id && (event.instance_id == *instance_id || instance_id.is_empty())
                })
            };
            let vanished = instance.entries.iter().filter(|(id, entry)| {
                let event = &entry.record.event;
                event.monitor == monitor
                    && !listed(id)
                    && event.deadline.is_none_or(|deadline| deadline < now.wall)
            });
            let mut gone: Vec<String> = vanished.map(|(id, _)| id.clone()).collect();
            // Forgotten at once, for the same id may come back as a new event.
            let dropped = instance.ended.extract_if(.., |id, ended| {
                ended.listed_by.as_deref() == Some(monitor) && !listed(id)
            });
            gone.extend(dropped.map(|(id, _)| id));
            for id in gone {
                instance.withdraw(&id, false, &mut self.commands);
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
        let event = record.event.clone();
        let key = (event.instance_id.as_str(), event.id.as_str());
        if self.refresh_ended(&event, now) {
            settle(&mut self.commands, key, receipt, Settlement::Dismissed);
            return Ok(());
        }
        if self.policy.action(event.kind) == Action::Ignore {
            return self.cancel(key.0, key.1, receipt, now);
        }
        let is_new = self.admit(record.clone(), now)?;
        // The same time of receipt shows that the record is this store's own.
        let entry = entry_mut(&mut self.instances, key)
            .filter(|entry| is_new || entry.record.received != record.received);
        let Some(entry) = entry else { return Ok(()) };
        entry.record.received = entry.record.received.min(record.received);
        entry.record.notified |= record.notified;
        entry.record.done |= record.done && entry.joined.is_none();
        entry.receipts.extend(receipt);
        if entry.record.done {
            settle(
                &mut self.commands,
                key,
                entry.receipts.drain(..),
                Settlement::Done,
            );
        }
        self.commands
            .push(Command::Report(Progress::Resumed(entry.record.clone())));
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
        self.end(instance_id, event_id, false, now)?;
        let undo = self
            .instances
            .get_mut(instance_id)
            .and_then(|instance| instance.undos.get_mut(event_id));
        if let Some(undo) = undo.filter(|undo| undo.receipts.len() < RECEIPTS_PER_EVENT) {
            undo.receipts.extend(receipt);
        }
        Ok(())
    }

    /// Ends an event that its source may go on listing. An empty instance id means any instance.
    pub fn ignore(&mut self, instance_id: &str, event_id: &str, now: Now) -> Result<(), Full> {
        if instance_id.is_empty() {
            for instance in self
                .instances
                .values_mut()
                .filter(|instance| instance.entries.contains_key(event_id))
            {
                instance.end(event_id, true, now, &mut self.commands);
            }
        }
        self.end(instance_id, event_id, true, now)
    }

    /// Notes that the event's notification was delivered, and has that recorded.
    pub fn notified(&mut self, instance_id: &str, event_id: &str) {
        if let Some(entry) = entry_mut(&mut self.instances, (instance_id, event_id)) {
            entry.record.notified = true;
            entry.needs_record |= entry.action(&self.policy) >= Action::Taint;
        }
    }

    fn end(
        &mut self,
        instance_id: &str,
        event_id: &str,
        still_listed: bool,
        now: Now,
    ) -> Result<(), Full> {
        let known = self.instances.get(instance_id).is_some_and(|instance| {
            instance.entries.contains_key(event_id) || instance.ended.contains_key(event_id)
        });
        if !known {
            self.make_room()?;
        }
        let seed = self.seeds.u64(..);
        let instance = self
            .instances
            .entry(instance_id.to_owned())
            .or_insert_with(|| Instance::new(seed));
        instance.end(event_id, still_listed, now, &mut self.commands);
        Ok(())
    }

    /// Whether the event was ended. Seeing it again keeps that remembered.
    fn refresh_ended(&mut self, event: &InterruptionEvent, now: Now) -> bool {
        [event.instance_id.as_str(), ""]
            .into_iter()
            .any(|instance_id| {
                let Some(instance) = self.instances.get_mut(instance_id) else {
                    return false;
                };
                let Some(ended) = instance.ended.get_mut(&event.id) else {
                    return false;
                };
                ended.last_seen = now.steady;
                // Still listed as its window opens: the earlier reboot was not this maintenance.
                let last_call = event.start_time.checked_sub(self.policy.node_grace_period);
                let revived = event.kind == Kind::Maintenance
                    && ended.listed_by.is_some()
                    && last_call
                        .is_ok_and(|last_call| ended.at < last_call && last_call <= now.wall);
                if revived {
                    instance.ended.remove(&event.id);
                }
                !revived
            })
    }

    /// Makes an entry for the event unless it has one, and says whether it did.
    fn admit(&mut self, record: EventRecord, now: Now) -> Result<bool, Full> {
        let event = record.event.clone();
        if entry_mut(&mut self.instances, (&event.instance_id, &event.id)).is_some() {
            return Ok(false);
        }
        self.make_room()?;
        let seed = self.seeds.u64(..);
        let instance = self
            .instances
            .entry(event.instance_id.clone())
            .or_insert_with(|| Instance::new(seed));
        instance.undos.remove(&event.id);
        instance
            .entries
            .insert(event.id.clone(), Entry::new(record, now));
        Ok(true)
    }

    fn reschedule(&mut self, event: &Arc<InterruptionEvent>, due_later: bool) {
        let Some(instance) = self.instances.get_mut(&event.instance_id) else {
            return;
        };
        let Some(entry) = instance.entries.get_mut(&event.id) else {
            return;
        };
        let known = &entry.record.event;
        let window_moved = event.kind == Kind::Maintenance
            && (known.start_time, known.end_time) != (event.start_time, event.end_time);
        if !window_moved && known.deadline == event.deadline {
            return;
        }
        entry.record.event = event.clone();
        entry.started &= !due_later;
        let (lane, was_running) = (entry.lane(), entry.joined.is_some());
        if window_moved && due_later && (was_running || entry.record.done) {
            entry.record = EventRecord::new(event.clone(), entry.record.received);
            entry.joined = None;
            instance.queue_undo(&event.id, false);
        }
        if was_running {
            instance.mark_stale(lane);
        }
        self.commands
            .push(Command::Report(Progress::Rescheduled(event.clone())));
    }

    /// Takes one place, if need be from the event that has been finished for longest.
    fn make_room(&mut self) -> Result<(), Full> {
        if self.size < self.capacity {
            self.size += 1;
            return Ok(());
        }
        let forgettable = self.instances.iter().flat_map(|(instance_id, instance)| {
            let done = instance
                .entries
                .iter()
                .filter(|(_, entry)| entry.record.done);
            let ended = instance
                .ended
                .iter()
                .filter(|(id, _)| !instance.undos.contains_key(*id));
            done.map(|(id, entry)| (entry.last_seen, id))
                .chain(ended.map(|(id, ended)| (ended.last_seen, id)))
                .map(move |(last_seen, id)| (last_seen, instance_id, id))
        });
        let (_, instance_id, id) = forgettable.min().ok_or(Full)?;
        let (instance_id, id) = (instance_id.clone(), id.clone());
        if let Some(instance) = self.instances.get_mut(&instance_id) {
            instance.entries.remove(&id);
            instance.ended.remove(&id);
        }
        Ok(())
    }
}

fn entry_mut<'a, R>(
    instances: &'a mut std::collections::BTreeMap<String, Instance<R>>,
    (instance_id, event_id): (&str, &str),
) -> Option<&'a mut Entry<R>> {
    instances.get_mut(instance_id)?.entries.get_mut(event_id)
}
