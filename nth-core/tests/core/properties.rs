//! The store's invariants, over random orders of inputs.

use crate::{at, event};
use nth_core::{
    Action, Kind, Outcome, Policy, Settlement, Work,
    store::{Command, EventStore, Lane, RETENTION},
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

const KINDS: [Kind; 5] = [
    Kind::Spot,
    Kind::Rebalance,
    Kind::Maintenance,
    Kind::ScaleIn,
    Kind::Launch,
];
const CAPACITY: usize = 12;

/// An instance's id and an event's.
type Key = (String, String);

#[derive(Clone, Debug)]
enum Input {
    Add {
        instance: u8,
        kind: usize,
        needs_record: bool,
    },
    Cancel {
        instance: u8,
        kind: usize,
    },
    EndWork {
        pick: usize,
        succeeds: bool,
        read_latest: bool,
    },
    EndWrite {
        pick: usize,
        succeeds: bool,
    },
    Wait(u64),
}

fn input() -> impl Strategy<Value = Input> {
    let target = || (0..4_u8, 0..KINDS.len());
    prop_oneof![
        5 => (target(), any::<bool>()).prop_map(|((instance, kind), needs_record)| Input::Add { instance, kind, needs_record }),
        2 => target().prop_map(|(instance, kind)| Input::Cancel { instance, kind }),
        4 => any::<(usize, bool, bool)>().prop_map(|(pick, succeeds, read_latest)| Input::EndWork { pick, succeeds, read_latest }),
        2 => any::<(usize, bool)>().prop_map(|(pick, succeeds)| Input::EndWrite { pick, succeeds }),
        2 => (0..20_u64).prop_map(Input::Wait),
    ]
}

/// The store, and an outside view of what it was told and has asked for.
struct World {
    store: EventStore<usize>,
    second: u64,
    /// Each running job's first and latest work.
    running: BTreeMap<(String, Lane), [Arc<Work>; 2]>,
    /// Each write under way, and whether it is an undo.
    writing: BTreeMap<String, bool>,
    unsettled: BTreeSet<usize>,
    receipts: usize,
    /// Accepted events that mark the node, and are neither cancelled nor finished.
    open: BTreeSet<Key>,
    finished: BTreeSet<Key>,
    cancelled: BTreeSet<Key>,
    capacity: usize,
}

impl World {
    fn new(capacity: usize) -> Self {
        let mut policy = Policy::default();
        policy.workers = 2;
        policy.actions.insert(Kind::Rebalance, Action::Cordon);
        Self {
            store: EventStore::new(policy, 7).with_capacity(capacity),
            second: 0,
            running: BTreeMap::new(),
            writing: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            receipts: 0,
            open: BTreeSet::new(),
            finished: BTreeSet::new(),
            cancelled: BTreeSet::new(),
            capacity,
        }
    }

    fn apply(&mut self, input: Input) {
        let now = at(self.second);
        let key = |instance: u8, kind: usize| (format!("i-{instance}"), KINDS[kind].to_string());
        self.receipts += 1;
        match input {
            Input::Add {
                instance,
                kind,
                needs_record,
            } => {
                let key = key(instance, kind);
                if self
                    .store
                    .add(
                        event(&key.1, KINDS[kind], &key.0, 0),
                        Some(self.receipts),
                        needs_record,
                        now,
                    )
                    .is_ok()
                {
                    self.unsettled.insert(self.receipts);
                    if KINDS[kind] != Kind::Launch
                        && !self.cancelled.contains(&key)
                        && !self.finished.contains(&key)
                    {
                        self.open.insert(key);
                    }
                }
            }
            Input::Cancel { instance, kind } => {
                let key = key(instance, kind);
                if self
                    .store
                    .cancel(&key.0, &key.1, Some(self.receipts), now)
                    .is_ok()
                {
                    self.unsettled.insert(self.receipts);
                    self.open.remove(&key);
                    self.cancelled.insert(key);
                }
            }
            Input::EndWork {
                pick,
                succeeds,
                read_latest,
            } => {
                let Some(job) = self
                    .running
                    .keys()
                    .nth(pick % self.running.len().max(1))
                    .cloned()
                else {
                    return;
                };
                let work = &self.running.remove(&job).unwrap()[usize::from(read_latest)];
                for (record, _) in work.events.iter().filter(|_| succeeds) {
                    let key = (job.0.clone(), record.event.id.clone());
                    self.open.remove(&key);
                    self.finished.insert(key);
                }
                self.store
                    .work_ended(&job.0, job.1, work.revision, outcome(succeeds), now);
            }
            Input::EndWrite { pick, succeeds } => {
                let Some(instance) = self
                    .writing
                    .keys()
                    .nth(pick % self.writing.len().max(1))
                    .cloned()
                else {
                    return;
                };
                self.writing.remove(&instance);
                self.store.write_ended(&instance, outcome(succeeds), now);
            }
            Input::Wait(seconds) => self.second += seconds,
        }
        for command in self.store.poll(at(self.second)).0 {
            self.check(command);
        }
        // Setting this makes the next poll visit every instance, which must find nothing more.
        self.store.set_recovering(false);
        let missed = self.store.poll(at(self.second)).0;
        assert!(missed.is_empty(), "a poll missed {missed:?}");
        assert!(
            self.store.statistics().total() <= self.capacity,
            "the store outgrew its bound"
        );
    }

    fn check(&mut self, command: Command<usize>) {
        match command {
            Command::Start(lane, work) => {
                let undoing = self.writing.get(&work.instance_id) == Some(&true);
                assert!(
                    lane == Lane::Launch || !undoing,
                    "a drain began during an undo"
                );
                let earlier = self
                    .running
                    .insert((work.instance_id.clone(), lane), [work.clone(), work]);
                assert!(earlier.is_none(), "two drains at once for one instance");
            }
            Command::Update(lane, work) => {
                let job = self.running.get_mut(&(work.instance_id.clone(), lane));
                job.expect("an update for no job")[1] = work;
            }
            Command::Record(instance, _) => assert!(self.writing.insert(instance, false).is_none()),
            Command::Undo(undo) => {
                assert!(
                    !self
                        .running
                        .contains_key(&(undo.instance_id.clone(), Lane::Interruption))
                );
                // A full store forgets finished events, whose marks the node's own record then holds.
                let finished = self
                    .finished
                    .difference(&self.cancelled)
                    .filter(|_| self.capacity > CAPACITY);
                let mut standing = self.open.iter().chain(finished);
                let stands =
                    standing.any(|key| key.0 == undo.instance_id && key.1 != Kind::Launch.as_str());
                assert!(
                    !(undo.may_uncordon && stands),
                    "an uncordon while another event stands"
                );
                assert!(self.writing.insert(undo.instance_id, true).is_none());
            }
            Command::Settle {
                instance_id,
                event_id,
                receipt,
                settlement,
            } => {
                assert!(
                    self.unsettled.remove(&receipt),
                    "a receipt was settled twice"
                );
                let due_to = if settlement == Settlement::Done {
                    &self.finished
                } else {
                    &self.cancelled
                };
                assert!(
                    due_to.contains(&(instance_id, event_id)),
                    "settled before its work was done"
                );
            }
            _ => {}
        }
    }
}

fn outcome(succeeds: bool) -> Result<Outcome, String> {
    if succeeds {
        Ok(Outcome::Done)
    } else {
        Err("failed".to_owned())
    }
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn invariants_hold_and_no_event_is_dropped(inputs in prop::collection::vec(input(), 1..120), small in any::<bool>()) {
        let mut world = World::new(if small { CAPACITY } else { 1000 });
        for input in inputs {
            world.apply(input);
        }
        for _ in 0..40 {
            world.apply(Input::Wait(5));
            world.apply(Input::EndWork { pick: 0, succeeds: true, read_latest: true });
            world.apply(Input::EndWrite { pick: 0, succeeds: true });
        }
        prop_assert!(world.unsettled.is_empty(), "never settled: {:?}", world.unsettled);
        prop_assert!(world.open.is_empty(), "never handled: {:?}", world.open);
        world.apply(Input::Wait(RETENTION.as_secs()));
        prop_assert_eq!(world.store.statistics().total(), 0);
    }
}
