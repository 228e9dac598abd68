//! What handlers tell the store.

use super::{Command, EventStore, Lane, Now, instance::Write, settle};
use crate::{Outcome, Progress, Settlement};

impl<R: Clone> EventStore<R> {
    /// The work of a [`Command::Start`] has ended. The outcome counts for the events
    /// that it held at `revision`, the last one that the handler read.
    pub fn work_ended(
        &mut self,
        instance_id: &str,
        lane: Lane,
        revision: u64,
        result: Result<Outcome, String>,
        now: Now,
    ) {
        let Some(instance) = self.instances.get_mut(instance_id) else {
            return;
        };
        if instance.lane(lane).running.take().is_none() {
            return;
        }
        let work = instance.work(instance_id, lane, revision, &self.policy);
        for entry in instance
            .entries
            .values_mut()
            .filter(|entry| entry.lane() == lane)
        {
            entry.joined = None;
        }
        let outcome = match result {
            Ok(outcome) => outcome,
            Err(error) => {
                let failures = instance.lane(lane).retry.failed(now);
                self.commands.push(Command::Report(Progress::Failed {
                    work,
                    error,
                    failures,
                }));
                return;
            }
        };
        instance.lane(lane).retry.reset();
        instance.lane(lane).since = None;
        self.commands.push(Command::Report(Progress::Finished {
            work: work.clone(),
            outcome,
        }));
        for (record, _) in &work.events {
            let key = (instance_id, record.event.id.as_str());
            let Some(entry) = instance.entries.get_mut(key.1) else {
                continue;
            };
            entry.record.done = true;
            entry.last_seen = now.steady;
            if outcome != Outcome::NodeAbsent {
                settle(
                    &mut self.commands,
                    key,
                    entry.receipts.drain(..),
                    Settlement::Done,
                );
            } else if let Some(entry) = instance.entries.remove(key.1) {
                // Forgotten, so that a redelivery looks for the node again.
                settle(
                    &mut self.commands,
                    key,
                    entry.receipts,
                    Settlement::NodeAbsent,
                );
            }
        }
    }

    /// The running drain is about to fail before it has marked its node. That time does not count
    /// against its place among the workers, or an outage would let every waiting drain start together.
    pub fn work_stalled(&mut self, instance_id: &str, now: Now) {
        let since = self
            .instances
            .get_mut(instance_id)
            .and_then(|instance| instance.interruption.since.as_mut());
        if let Some(since) =
            since.filter(|since| now.steady < since.saturating_add(self.policy.node_grace_period))
        {
            *since = now.steady;
        }
    }

    /// The [`Command::Record`] or [`Command::Undo`] of this instance has ended.
    pub fn write_ended(&mut self, instance_id: &str, result: Result<Outcome, String>, now: Now) {
        let Some(instance) = self.instances.get_mut(instance_id) else {
            return;
        };
        let Some(write) = instance.write.take() else {
            return;
        };
        if result.is_ok() {
            instance.write_retry.reset();
        }
        match (write, result) {
            (Write::Record(ids), Ok(Outcome::NodeAbsent)) => {
                // Running work comes to the same finding, and settles its own events.
                let idle = instance.entries.extract_if(.., |id, entry| {
                    ids.contains(id) && entry.joined.is_none() && !entry.record.done
                });
                for (id, entry) in idle {
                    settle(
                        &mut self.commands,
                        (instance_id, &id),
                        entry.receipts,
                        Settlement::NodeAbsent,
                    );
                }
            }
            (Write::Record(ids), Ok(_)) => {
                let recorded = ids.iter().filter_map(|id| instance.entries.get(id));
                let current = recorded.filter(|entry| entry.hands_over && !entry.needs_record);
                self.commands.extend(
                    current
                        .flat_map(|entry| entry.receipts.iter().cloned())
                        .map(Command::Recorded),
                );
            }
            (Write::Record(ids), Err(_)) => {
                instance.write_retry.failed(now);
                for (_, entry) in instance
                    .entries
                    .iter_mut()
                    .filter(|(id, _)| ids.contains(id))
                {
                    entry.needs_record = true;
                }
            }
            (Write::Undo(undone), Ok(_)) => {
                let finished = instance.undos.extract_if(.., |id, undo| {
                    undone
                        .iter()
                        .any(|(undone_id, listed)| undone_id == id && *listed == undo.still_listed)
                });
                for (id, undo) in finished {
                    settle(
                        &mut self.commands,
                        (instance_id, &id),
                        undo.receipts,
                        Settlement::Dismissed,
                    );
                }
            }
            (Write::Undo(_), Err(error)) => {
                let failures = instance.write_retry.failed(now);
                let instance_id = instance_id.to_owned();
                self.commands.push(Command::Report(Progress::RestoreFailed {
                    instance_id,
                    error,
                    failures,
                }));
            }
        }
    }
}
