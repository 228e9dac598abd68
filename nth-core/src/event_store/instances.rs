//! The store's instances, indexed so that a poll visits only those that have changed or are due.

use super::instance::Instance;
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

/// Orders the drains that wait for a worker: those that are half done, then the oldest.
pub(super) type Place = (bool, Timestamp);

/// What a visit found, which holds until the instance changes or its alarm goes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Findings {
    pub alarm: Option<Duration>,
    pub place: Option<Place>,
    pub holds_a_worker: bool,
}

#[derive(Debug)]
struct Slot<R> {
    instance: Instance<R>,
    findings: Findings,
    events: usize,
}

#[derive(Debug)]
pub(super) struct Instances<R> {
    by_id: BTreeMap<Arc<str>, Box<Slot<R>>>,
    /// Every mutable borrow adds to this, so no change can go unseen.
    changed: BTreeSet<Arc<str>>,
    alarms: BTreeSet<(Duration, Arc<str>)>,
    line: BTreeSet<(Place, Arc<str>)>,
    workers_busy: usize,
    events: usize,
}

impl<R> Instances<R> {
    pub fn new() -> Self {
        Self {
            by_id: BTreeMap::new(),
            changed: BTreeSet::new(),
            alarms: BTreeSet::new(),
            line: BTreeSet::new(),
            workers_busy: 0,
            events: 0,
        }
    }

    pub fn get(&self, id: &str) -> Option<&Instance<R>> {
        self.by_id.get(id).map(|slot| &slot.instance)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut Instance<R>> {
        self.changed.insert(self.by_id.get_key_value(id)?.0.clone());
        self.by_id.get_mut(id).map(|slot| &mut slot.instance)
    }

    pub fn get_or_insert(&mut self, id: &str, seed: impl FnOnce() -> u64) -> &mut Instance<R> {
        let id = Arc::<str>::from(id);
        self.changed.insert(id.clone());
        let slot = self.by_id.entry(id).or_insert_with(|| {
            Box::new(Slot {
                instance: Instance::new(seed()),
                findings: Findings::default(),
                events: 0,
            })
        });
        &mut slot.instance
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Instance<R>)> {
        self.by_id.iter().map(|(id, slot)| (&**id, &slot.instance))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&str, &mut Instance<R>)> {
        self.touch_all();
        (self.by_id.iter_mut()).map(|(id, slot)| (&**id, &mut slot.instance))
    }

    /// For a change that bears on every instance.
    pub fn touch_all(&mut self) {
        self.changed.extend(self.by_id.keys().cloned());
    }

    /// The instances that need a visit. Each must then get one.
    pub fn take_due(&mut self, now: Duration) -> BTreeSet<Arc<str>> {
        let rung = self.alarms.iter().take_while(|(time, _)| *time <= now);
        self.changed.extend(rung.map(|(_, id)| id.clone()));
        std::mem::take(&mut self.changed)
    }

    /// Lets `visitor` change an instance and its findings, and forgets it if that leaves it empty.
    pub fn visit(&mut self, id: &Arc<str>, visitor: impl FnOnce(&mut Instance<R>, &mut Findings)) {
        let Some(slot) = self.by_id.get_mut(id) else {
            return;
        };
        let old = slot.findings;
        old.alarm.map(|at| self.alarms.remove(&(at, id.clone())));
        old.place.map(|it| self.line.remove(&(it, id.clone())));
        self.workers_busy -= usize::from(old.holds_a_worker);
        self.events -= slot.events;

        visitor(&mut slot.instance, &mut slot.findings);
        if slot.instance.is_empty() {
            self.by_id.remove(id);
            return;
        }

        let new = slot.findings;
        self.alarms.extend(new.alarm.map(|at| (at, id.clone())));
        self.line.extend(new.place.map(|it| (it, id.clone())));
        self.workers_busy += usize::from(new.holds_a_worker);
        slot.events = slot.instance.entries.len() + slot.instance.refused();
        self.events += slot.events;
    }

    pub fn first_in_line(&self) -> Option<Arc<str>> {
        self.line.first().map(|(_, id)| id.clone())
    }

    pub fn next_alarm(&self) -> Option<Duration> {
        self.alarms.first().map(|(time, _)| *time)
    }

    pub fn workers_busy(&self) -> usize {
        self.workers_busy
    }

    /// How many events were held at each instance's last visit.
    pub fn events(&self) -> usize {
        self.events
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        InterruptionEvent, Kind, Policy,
        event_store::{EventStore, Now},
    };
    use jiff::Timestamp;
    use std::time::Duration;

    #[test]
    fn one_input_among_a_thousand_instances_needs_one_visit() {
        let mut store = EventStore::<()>::new(Policy::default(), 0);
        let now = Now::new(Timestamp::UNIX_EPOCH, Duration::ZERO);
        for id in (0..1000).map(|number| format!("i-{number}")) {
            let event = InterruptionEvent::new("event", Kind::ScaleIn, id, now.wall);
            store.add(event, None, false, now).unwrap();
        }
        store.poll(now);
        store.notified("i-7", "event");
        assert_eq!(store.instances.take_due(now.steady), ["i-7".into()].into());
    }
}
