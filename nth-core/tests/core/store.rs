use crate::{at, event};
use nth_core::{
    Action, EventRecord, Kind, Outcome, Policy,
    store::{Command, EventStore, Lane, RETENTION},
};
use std::{sync::Arc, time::Duration};

type Store = EventStore<&'static str>;

fn store(change: impl FnOnce(&mut Policy)) -> Store {
    let mut policy = Policy::default();
    change(&mut policy);
    EventStore::new(policy, 1)
}

/// The commands of a poll, one short line each, without the reports.
fn poll(store: &mut Store, second: u64) -> Vec<String> {
    let describe = |command| match command {
        Command::Start(_, work) => Some(format!("start {} {}", work.instance_id, work.action)),
        Command::Update(_, work) => Some(format!("update {} {}", work.instance_id, work.action)),
        Command::Undo(undo) => Some(format!(
            "undo {} uncordon={}",
            undo.instance_id, undo.may_uncordon
        )),
        Command::Record(instance, _) => Some(format!("record {instance}")),
        Command::Recorded(receipt) => Some(format!("recorded {receipt}")),
        Command::Settle {
            receipt,
            settlement,
            ..
        } => Some(format!("settle {receipt} {settlement:?}")),
        _ => None,
    };
    store
        .poll(at(second))
        .0
        .into_iter()
        .filter_map(describe)
        .collect()
}

fn add(store: &mut Store, id: &'static str, kind: Kind, instance: &str, start: u64, now: u64) {
    store
        .add(event(id, kind, instance, start), Some(id), false, at(now))
        .unwrap();
}

fn finish(store: &mut Store, instance: &str, revision: u64, second: u64) {
    store.work_ended(
        instance,
        Lane::Interruption,
        revision,
        Ok(Outcome::Done),
        at(second),
    );
}

const NOTHING: [&str; 0] = [];

#[test]
fn work_is_due_one_grace_period_before_the_start_and_maintenance_at_once() {
    let mut store = store(|policy| policy.node_grace_period = Duration::from_secs(30));
    let events = vec![
        event("s", Kind::Spot, "i-1", 120),
        event("m", Kind::Maintenance, "i-2", 900_000),
    ];
    store.standing("TEST", events, at(0)).unwrap();
    assert_eq!(poll(&mut store, 0), ["start i-2 drain"]);
    assert_eq!(store.poll(at(89)).1, Some(Duration::from_secs(1)));
    assert_eq!(poll(&mut store, 90), ["start i-1 drain"]);
}

#[test]
fn a_notice_that_is_still_served_is_acted_on_once_and_forgotten_when_it_is_not() {
    let mut store = store(|_| {});
    let notice = || event("r", Kind::Rebalance, "i-1", 0);
    store.add(notice(), None, false, at(0)).unwrap();
    assert_eq!(poll(&mut store, 0), ["start i-1 drain"]);
    finish(&mut store, "i-1", 0, 1);
    for second in (0..=100_000).step_by(1000) {
        store.add(notice(), None, false, at(second + 1)).unwrap();
        assert_eq!(poll(&mut store, second + 1), NOTHING);
    }
    assert_eq!(store.statistics().processed, 1);
    poll(&mut store, 100_001 + RETENTION.as_secs());
    assert_eq!(store.statistics().total(), 0);
}

#[test]
fn an_event_that_the_handler_has_not_read_gets_a_job_of_its_own() {
    let mut store = store(|policy| policy.actions = [(Kind::Rebalance, Action::Cordon)].into());
    add(&mut store, "r", Kind::Rebalance, "i-1", 0, 0);
    assert_eq!(poll(&mut store, 0), ["start i-1 cordon"]);
    add(&mut store, "s", Kind::Spot, "i-1", 120, 1);
    assert_eq!(poll(&mut store, 1), ["update i-1 drain"]);
    finish(&mut store, "i-1", 0, 2);
    assert_eq!(poll(&mut store, 2), ["settle r Done", "start i-1 drain"]);
}

#[test]
fn a_cancellation_stops_the_work_before_it_is_undone_and_outlasts_a_late_duplicate() {
    let mut store = store(|_| {});
    add(&mut store, "m", Kind::Maintenance, "i-1", 9000, 0);
    poll(&mut store, 0);
    store.cancel("i-1", "m", Some("closed"), at(1)).unwrap();
    assert_eq!(
        poll(&mut store, 1),
        ["settle m Dismissed", "update i-1 ignore"]
    );
    finish(&mut store, "i-1", 1, 2);
    assert_eq!(poll(&mut store, 2), ["undo i-1 uncordon=true"]);
    store.write_ended("i-1", Err("down".into()), at(2));
    assert_eq!(poll(&mut store, 2), NOTHING);
    assert_eq!(poll(&mut store, 3), ["undo i-1 uncordon=true"]);
    store.write_ended("i-1", Ok(Outcome::Done), at(3));
    add(&mut store, "m", Kind::Maintenance, "i-1", 9000, 4);
    assert_eq!(
        poll(&mut store, 4),
        ["settle closed Dismissed", "settle m Dismissed"]
    );
}

#[test]
fn rescheduled_maintenance_moves_even_after_its_drain() {
    let mut store = store(|policy| policy.maintenance_lead_time = Some(Duration::from_secs(100)));
    let list = |store: &mut Store, start, now| {
        store
            .standing(
                "TEST",
                vec![event("m", Kind::Maintenance, "i-1", start)],
                at(now),
            )
            .unwrap();
        poll(store, now)
    };
    assert_eq!(list(&mut store, 1000, 0), NOTHING);
    assert_eq!(list(&mut store, 110, 10), ["start i-1 drain"]);
    finish(&mut store, "i-1", 0, 11);
    assert_eq!(list(&mut store, 2000, 12), ["undo i-1 uncordon=true"]);
    store.write_ended("i-1", Ok(Outcome::Done), at(12));
    assert_eq!(list(&mut store, 2000, 1899), NOTHING);
    assert_eq!(list(&mut store, 2000, 1900), ["start i-1 drain"]);
}

#[test]
fn a_notice_that_vanishes_stands_until_its_deadline() {
    let mut store = store(|_| {});
    store
        .standing("TEST", vec![event("s", Kind::Spot, "i-1", 120)], at(0))
        .unwrap();
    poll(&mut store, 0);
    finish(&mut store, "i-1", 0, 1);
    for (monitor, second, expected) in [("TEST", 119, 0), ("OTHER", 121, 0), ("TEST", 121, 1)] {
        store.standing(monitor, Vec::new(), at(second)).unwrap();
        assert_eq!(
            poll(&mut store, second).len(),
            expected,
            "{monitor} at {second}"
        );
    }
}

#[test]
fn drains_without_a_deadline_take_turns_oldest_first_and_a_blocked_one_gives_way() {
    let mut store = store(|policy| policy.workers = 1);
    for (instance, announced) in [("i-1", 3), ("i-2", 1), ("i-3", 2)] {
        add(&mut store, "r", Kind::Rebalance, instance, announced, 5);
    }
    assert_eq!(poll(&mut store, 5), ["start i-2 drain"]);
    add(&mut store, "s", Kind::Spot, "i-4", 126, 6);
    assert_eq!(poll(&mut store, 6), ["start i-4 drain"]);
    assert_eq!(poll(&mut store, 124), NOTHING);
    assert_eq!(poll(&mut store, 125), ["start i-3 drain"]);
    finish(&mut store, "i-3", 0, 126);
    assert_eq!(poll(&mut store, 126), ["settle r Done", "start i-1 drain"]);
}

#[test]
fn failed_work_is_retried_after_growing_but_short_pauses() {
    let mut store = store(|_| {});
    add(&mut store, "s", Kind::Spot, "i-1", 0, 0);
    let mut pauses = Vec::new();
    for second in (0..40).step_by(4) {
        assert_eq!(poll(&mut store, second), ["start i-1 drain"]);
        store.work_ended("i-1", Lane::Interruption, 0, Err("down".into()), at(second));
        pauses.push(store.poll(at(second)).1.unwrap());
    }
    assert!(
        pauses[..4].is_sorted() && pauses[9] > Duration::from_secs(2),
        "{pauses:?}"
    );
}

#[test]
fn finished_work_is_not_repeated_after_a_restart() {
    let mut store = store(|_| {});
    store.set_recovering(true);
    add(&mut store, "r", Kind::Rebalance, "i-1", 0, 1);
    assert_eq!(poll(&mut store, 1), NOTHING);
    let mut record = EventRecord::new(
        Arc::new(event("r", Kind::Rebalance, "i-1", 0)),
        crate::time(0),
    );
    record.done = true;
    store.resume(record, None, at(1)).unwrap();
    store.set_recovering(false);
    assert_eq!(poll(&mut store, 1), ["settle r Done"]);
}

#[test]
fn an_event_that_its_source_cannot_hold_is_recorded_first() {
    let mut store = store(|policy| policy.maintenance_lead_time = Some(Duration::from_secs(60)));
    add(&mut store, "m", Kind::Maintenance, "i-1", 900_000, 0);
    assert_eq!(poll(&mut store, 0), ["record i-1"]);
    store.write_ended("i-1", Ok(Outcome::Done), at(0));
    assert_eq!(poll(&mut store, 0), ["recorded m"]);
}

#[test]
fn a_held_message_is_let_go_when_a_newer_update_puts_its_event_off() {
    let update = |window, updated| {
        let mut event = event("m", Kind::Maintenance, "i-1", window);
        event.updated = Some(crate::time(updated));
        event
    };
    for is_saved in [true, false] {
        let mut store =
            store(|policy| policy.maintenance_lead_time = Some(Duration::from_secs(60)));
        store.add(update(30, 1), Some("m"), false, at(5)).unwrap();
        let newer = update(900_000, 2);
        if is_saved {
            let record = EventRecord::new(Arc::new(newer), crate::time(2));
            store.resume(record, None, at(5)).unwrap();
        } else {
            store.add(newer, None, false, at(5)).unwrap();
        }
        assert_eq!(poll(&mut store, 5), ["record i-1"], "{is_saved}");
        store.write_ended("i-1", Ok(Outcome::Done), at(5));
        assert_eq!(poll(&mut store, 5), ["recorded m"]);
    }
}

#[test]
fn a_full_store_forgets_finished_events_before_it_refuses_new_ones() {
    let mut store = store(|_| {}).with_capacity(1);
    add(&mut store, "s", Kind::Spot, "i-1", 0, 0);
    poll(&mut store, 0);
    assert!(
        store
            .add(event("s", Kind::Spot, "i-2", 0), None, false, at(0))
            .is_err()
    );
    finish(&mut store, "i-1", 0, 1);
    add(&mut store, "s", Kind::Spot, "i-2", 0, 1);
    assert_eq!(poll(&mut store, 1), ["settle s Done", "start i-2 drain"]);
}

#[test]
fn an_ignored_event_counts_again_if_it_is_listed_anew_or_its_window_still_comes() {
    for (kind, start, listed_between) in
        [(Kind::ScaleIn, 0, false), (Kind::Maintenance, 1120, true)]
    {
        let mut store = store(|_| {});
        let list = |store: &mut Store, listed: bool, now| {
            let events = Vec::from_iter(listed.then(|| event("e", kind, "i-1", start)));
            store.standing("TEST", events, at(now)).unwrap();
            let started = poll(store, now).contains(&"start i-1 drain".to_owned());
            store.write_ended("i-1", Ok(Outcome::Done), at(now));
            started
        };
        assert!(list(&mut store, true, 0));
        finish(&mut store, "i-1", 0, 1);
        store.ignore("i-1", "e", at(2)).unwrap();
        assert!(!list(&mut store, true, 3));
        assert!(!list(&mut store, listed_between, 999));
        assert!(list(&mut store, true, 1000), "{kind}");
    }
}

#[test]
fn an_outage_does_not_let_more_drains_start_than_there_are_workers() {
    let mut store = store(|policy| policy.workers = 1);
    add(&mut store, "r", Kind::Rebalance, "i-1", 0, 1);
    add(&mut store, "r", Kind::Rebalance, "i-2", 1, 1);
    for second in (10..600).step_by(10) {
        assert_eq!(poll(&mut store, second), ["start i-1 drain"]);
        store.work_stalled("i-1", at(second));
        store.work_ended("i-1", Lane::Interruption, 0, Err("down".into()), at(second));
    }
}

#[test]
fn recording_a_notification_does_not_release_the_message() {
    let mut store = store(|_| {});
    add(&mut store, "s", Kind::Spot, "i-1", 0, 0);
    poll(&mut store, 0);
    store.notified("i-1", "s");
    assert_eq!(poll(&mut store, 1), ["record i-1"]);
    store.write_ended("i-1", Ok(Outcome::Done), at(1));
    assert_eq!(poll(&mut store, 1), NOTHING);
}

#[test]
fn work_that_has_started_is_retried_though_the_clock_steps_back() {
    let mut store = store(|_| {});
    add(&mut store, "s", Kind::Spot, "i-1", 1120, 1000);
    assert_eq!(poll(&mut store, 1000), ["start i-1 drain"]);
    store.work_ended("i-1", Lane::Interruption, 0, Err("down".into()), at(1001));
    assert_eq!(poll(&mut store, 1001), NOTHING);
    let stepped_back = nth_core::store::Now::new(crate::time(900), Duration::from_secs(1010));
    let (commands, _) = store.poll(stepped_back);
    assert!(matches!(commands.last(), Some(Command::Start(..))));
}
