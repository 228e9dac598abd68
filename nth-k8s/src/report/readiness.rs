//! When each pod of one workload was ready, worked out from occasional looks at them.
//!
//! Kubernetes rounds its times down to a second. A pod is taken to have been ready from the
//! earliest that they allow and until the latest, so that no outage is made up.

use super::Span;
use crate::model::Pod;
use jiff::{SignedDuration, Timestamp};
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

const SECOND: SignedDuration = SignedDuration::from_secs(1);
/// Evictions this close did not wait for each other's replacements.
const TOGETHER: SignedDuration = SignedDuration::from_millis(100);
/// A workload whose pods keep turning unready must not grow without end.
const MOST_ENDED: usize = 20_000;

#[derive(Clone, Copy)]
struct Life {
    from: Timestamp,
    /// The best guess, which is `from` or later.
    likely_from: Timestamp,
    until: Option<Timestamp>,
}

#[derive(Default)]
struct Replica {
    /// Empty until it has been listed.
    node: Arc<str>,
    lives: Vec<Life>,
    /// A drain has told it to stop, whatever a stale list says.
    is_stopped: bool,
    /// Its controller no longer counts it.
    is_released: bool,
    /// When its node lost power. It looks ready for most of a minute more.
    lost_at: Option<Timestamp>,
    /// Its node has returned, and was still down then.
    ready_after: Option<Timestamp>,
}

impl Replica {
    fn is_ready(&self) -> bool {
        self.lives.last().is_some_and(|life| life.until.is_none())
    }

    fn end(&mut self, at: Timestamp) {
        if let Some(life) = self.lives.last_mut() {
            life.until = Some(life.until.map_or(at, |until| until.min(at)).max(life.from));
        }
    }

    fn spans(&self) -> impl Iterator<Item = (Life, Timestamp)> {
        let end = |life: &Life| life.until.into_iter().chain(self.lost_at).min();
        (self.lives.iter()).map(move |life| (*life, end(life).unwrap_or(Timestamp::MAX)))
    }
}

#[derive(Default)]
pub(super) struct Readiness {
    /// By UID.
    replicas: HashMap<Arc<str>, Replica>,
    /// When the pods were last looked at.
    pub seen: Option<Timestamp>,
    /// The first evictions that have not been made up for. No pod made since was ready before them.
    evicted: Option<Span>,
    /// When the newest pod that is not ready was made, in Unix seconds.
    newest_unready: Option<i64>,
    /// The last time at which its controller was seen to want a pod that was not ready.
    pub last_wanted: Option<Timestamp>,
    /// The latest eviction that may have waited for a replacement.
    careful_stop: Option<Timestamp>,
    /// Worked out from `replicas` once, since in a storm a thousand reports ask.
    steps: OnceLock<Vec<CountStep>>,
}

/// A change in the number of ready pods.
struct CountStep {
    at: Timestamp,
    /// As [`Life::likely_from`], for a rise.
    likely: Timestamp,
    /// The number from then on.
    ready: usize,
}

fn second(unix: i64) -> Timestamp {
    Timestamp::from_second(unix).unwrap_or_default()
}

fn later(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(time)
}

impl Readiness {
    /// A drain has found the pod ready on its node.
    pub fn found(&mut self, uid: &Arc<str>) {
        let replica = self.replicas.entry(uid.clone()).or_default();
        if replica.lives.is_empty() {
            self.steps.take();
            replica.lives.reserve_exact(1);
            let (from, likely_from) = (Timestamp::MIN, Timestamp::MIN);
            replica.lives.push(Life {
                from,
                likely_from,
                until: None,
            });
        }
    }

    pub fn release(&mut self, uid: &str) {
        self.replicas
            .get_mut(uid)
            .into_iter()
            .for_each(|it| it.is_released = true);
    }

    pub fn stop(&mut self, uid: &str, at: Timestamp) {
        let Some(replica) = self.replicas.get_mut(uid) else {
            return;
        };
        self.steps.take();
        replica.is_stopped = true;
        replica.end(at);
        if !replica.is_released {
            let evicted = self.evicted.get_or_insert(Span { from: at, to: at });
            if at <= later(evicted.from, TOGETHER) {
                evicted.to = at;
                return;
            }
        }
        self.careful_stop = Some(at);
    }

    /// The time of the last look, if a pod has left since whose replacement may be ready unseen.
    pub fn stale_since(&self) -> Option<Timestamp> {
        self.seen.filter(|seen| self.careful_stop > Some(*seen))
    }

    /// Notes the pods on other nodes that have lost power by `now`, by each node's deadline.
    pub fn cut_power(&mut self, nodes: &HashMap<Arc<str>, Timestamp>, now: Timestamp) {
        for replica in self.replicas.values_mut() {
            if let Some(at) = nodes.get(&replica.node).filter(|at| **at <= now) {
                replica.lost_at = Some(*at);
                self.steps.take();
            }
        }
    }

    /// The node has returned since `last_down`. Its pods count again from the next look at them.
    pub fn restore_power(&mut self, node: &str, last_down: Timestamp) {
        for replica in self.replicas.values_mut().filter(|it| *it.node == *node) {
            let Some(lost) = replica.lost_at.take() else {
                continue;
            };
            for life in replica.lives.iter_mut().filter(|it| it.from <= lost) {
                life.until = Some(life.until.map_or(lost, |until| until.min(lost)));
            }
            // A pod that wakes from hibernation may never have turned unready.
            replica.ready_after = Some(last_down);
            self.steps.take();
        }
    }

    pub fn set_lost(&mut self, uid: &str, at: Option<Timestamp>) {
        if let Some(replica) = self.replicas.get_mut(uid).filter(|it| it.lost_at != at) {
            replica.lost_at = at;
            self.steps.take();
        }
    }

    /// `is_live` says that any change has only just happened.
    pub fn see(&mut self, pods: &[Arc<Pod>], now: Timestamp, is_live: bool) {
        let last = self.seen.replace(now).unwrap_or(Timestamp::MIN).min(now);
        self.steps.take();
        let mut first_new = None;
        for pod in pods {
            if !self.replicas.contains_key(&pod.uid) && pod.created >= last.as_second() {
                first_new = first_new.into_iter().chain([second(pod.created)]).min();
            }
            self.see_pod(pod, (last, now), is_live);
        }
        let unready = pods
            .iter()
            .filter(|pod| pod.is_active() && !pod.is_serving());
        let newest = unready.map(|pod| pod.created).max();
        if std::mem::replace(&mut self.newest_unready, newest)
            .or(newest)
            .is_some()
        {
            self.last_wanted = Some(now);
        }

        // A pod that has vanished did so before its replacement was made.
        let vanished = first_new.filter(|_| last > Timestamp::MIN);
        let vanished = vanished.map_or(now, |made| later(made, SECOND).clamp(last, now));
        let listed: HashSet<_> = pods.iter().map(|pod| &pod.uid).collect();
        let is_full = self.replicas.len() > pods.len() + MOST_ENDED;
        self.replicas.retain(|uid, replica| {
            if !listed.contains(uid) && replica.is_ready() {
                replica.end(vanished);
            }
            listed.contains(uid) || !(replica.lives.is_empty() || is_full)
        });
    }

    fn see_pod(&mut self, pod: &Pod, (last, now): (Timestamp, Timestamp), is_live: bool) {
        let is_new = !self.replicas.contains_key(&pod.uid);
        let replica = self.replicas.entry(pod.uid.clone()).or_default();
        (replica.node, replica.is_released) = (pod.node.clone(), pod.released.is_some());
        let changed = second(pod.ready_changed).min(now);
        if pod.ready && !replica.is_ready() && !replica.is_stopped && (is_new || pod.is_active()) {
            let is_replacement = |it: &Span| pod.created >= it.from.as_second();
            let evicted = self.evicted.filter(is_replacement).map(|it| it.to);
            let earliest = evicted.map(|at| later(at, SignedDuration::from_millis(1)));
            let ended = replica.lives.last().and_then(|life| life.until);
            let from = [earliest, ended, replica.ready_after]
                .into_iter()
                .flatten()
                .fold(changed, Ord::max);
            let guess = if is_live { SECOND } else { SECOND / 2 };
            replica
                .lives
                .drain(..replica.lives.len().saturating_sub(15));
            replica.lives.reserve_exact(1);
            replica.lives.push(Life {
                from,
                likely_from: later(changed, guess).min(now).max(from),
                until: None,
            });
        }
        if replica.is_ready() && !(pod.ready && pod.is_active()) {
            let grace = SignedDuration::from_secs(pod.grace_seconds.into());
            // Taking a pod out of its Services leaves its condition's time as it was.
            let turned = if pod.withdrawn { now } else { changed };
            let told = pod.deletion.map_or(turned, |end| later(end, -grace));
            replica.end(later(told, SECOND).clamp(last, now));
        }
    }

    pub fn is_ready(&self, uid: &str) -> bool {
        (self.replicas.get(uid)).is_some_and(|it| it.is_ready() && it.lost_at.is_none())
    }

    pub fn ready(&self) -> usize {
        let all = self.replicas.values();
        all.filter(|it| it.is_ready() && it.lost_at.is_none())
            .count()
    }

    /// How many pods were ready at that time, less the replacements that ran beside released ones.
    pub fn replicas_at(&self, time: Timestamp) -> usize {
        let was_ready = |it: &&Replica| {
            (it.lives.iter())
                .any(|life| life.from <= time && life.until.is_none_or(|end| end >= time))
        };
        self.replicas.values().filter(was_ready).count()
    }

    /// The node of each pod that looks ready.
    pub fn ready_nodes(&self) -> impl Iterator<Item = &Arc<str>> {
        let ready = self.replicas.values().filter(|it| it.is_ready());
        ready.map(|it| &it.node).filter(|node| !node.is_empty())
    }

    pub fn has_unready_since(&self, time: Timestamp) -> bool {
        self.newest_unready >= Some(time.as_second())
    }

    fn steps(&self) -> &[CountStep] {
        self.steps.get_or_init(|| {
            // A start sorts before an end at the same moment.
            let mut changes = Vec::new();
            let lives = self.replicas.values().flat_map(Replica::spans);
            for (life, until) in lives.filter(|(life, until)| life.from < *until) {
                changes.push((life.from, false, life.likely_from));
                changes.extend((until < Timestamp::MAX).then_some((until, true, until)));
            }
            changes.sort_unstable();
            let mut ready = 0;
            let step = |(at, is_end, likely)| {
                ready = if is_end { ready - 1 } else { ready + 1 };
                CountStep { at, likely, ready }
            };
            changes.into_iter().map(step).collect()
        })
    }

    /// The times within `window` at which fewer than `count` pods were ready.
    pub fn spans_below(&self, count: usize, window: Span) -> Vec<Span> {
        let steps = self.steps();
        let (before, rest) = steps.split_at(steps.partition_point(|it| it.at <= window.from));
        let within = &rest[..rest.partition_point(|it| it.at <= window.to)];
        let ready = before.last().map_or(0, |step| step.ready);
        let (mut spans, mut since) = (Vec::new(), (ready < count).then_some(window.from));
        for step in within {
            if step.ready < count {
                since.get_or_insert(step.at);
            } else if let Some(from) = since.take() {
                let to = step.likely.min(window.to);
                spans.push(Span { from, to });
            }
        }
        spans.extend(since.map(|from| Span {
            from,
            to: window.to,
        }));
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: f64) -> Timestamp {
        Timestamp::from_millisecond((seconds * 1000.0) as i64).unwrap()
    }

    /// Made at one second, and ready from another.
    fn pod(uid: &str, created: i64, ready: Option<i64>) -> Arc<Pod> {
        Arc::new(Pod {
            uid: uid.into(),
            created,
            ready: ready.is_some(),
            ready_changed: ready.unwrap_or(created),
            ..Pod::default()
        })
    }

    fn with_old(uids: &[&str]) -> Readiness {
        let mut readiness = Readiness::default();
        uids.iter().for_each(|uid| readiness.found(&(*uid).into()));
        readiness
    }

    fn below(readiness: &Readiness, count: usize) -> Vec<(f64, f64)> {
        let (from, to) = (at(100.0), at(200.0));
        let seconds = |time: Timestamp| time.as_millisecond() as f64 / 1000.0;
        let spans = readiness.spans_below(count, Span { from, to }).into_iter();
        spans.map(|it| (seconds(it.from), seconds(it.to))).collect()
    }

    #[test]
    fn one_late_look_is_enough_to_time_an_outage() {
        let mut readiness = with_old(&["a", "b"]);
        readiness.stop("a", at(100.25));
        readiness.stop("b", at(100.25));
        let pods = [pod("c", 100, Some(112)), pod("d", 100, Some(120))];
        readiness.see(&pods, at(150.0), false);
        assert_eq!(below(&readiness, 1), [(100.25, 112.5)]);
        assert_eq!(below(&readiness, 2), [(100.25, 120.5)]);
        assert_eq!(readiness.replicas_at(at(100.0)), 2);
    }

    #[test]
    fn an_eviction_just_after_the_replacement_turned_ready_is_no_outage() {
        let mut readiness = with_old(&["a", "b"]);
        readiness.stop("a", at(100.25));
        readiness.stop("b", at(112.125));
        readiness.see(&[pod("c", 100, Some(112))], at(114.0), true);
        assert_eq!(below(&readiness, 1), []);
    }

    #[test]
    fn a_pod_that_left_its_services_did_so_after_its_replacement_was_ready() {
        let mut readiness = with_old(&["a"]);
        readiness.see(
            &[pod("a", 0, Some(5)), pod("b", 100, None)],
            at(100.5),
            false,
        );
        let withdrawn = Arc::new(Pod {
            withdrawn: true,
            ..Pod::clone(&pod("a", 5, None))
        });
        readiness.see(&[withdrawn, pod("b", 100, Some(101))], at(101.75), false);
        assert_eq!(below(&readiness, 1), []);
    }

    #[test]
    fn an_outage_within_one_second_is_seen() {
        let mut readiness = with_old(&["a"]);
        readiness.stop("a", at(100.25));
        readiness.see(&[pod("c", 100, Some(100))], at(100.75), true);
        assert_eq!(below(&readiness, 1), [(100.25, 100.75)]);
    }

    #[test]
    fn a_pod_on_a_node_that_returns_was_down_for_as_long_as_is_known() {
        let on_b = |ready| {
            let node = "b".into();
            [Arc::new(Pod {
                node,
                ..Pod::clone(&pod("b", 0, Some(ready)))
            })]
        };
        for (ready, down_until) in [(140, 140.5), (5, 130.0)] {
            let mut readiness = Readiness::default();
            readiness.see(&on_b(5), at(100.0), false);
            readiness.cut_power(&[("b".into(), at(110.0))].into(), at(120.0));
            readiness.restore_power("b", at(130.0));
            readiness.see(&on_b(ready), at(150.0), false);
            assert_eq!(below(&readiness, 1), [(110.0, down_until)]);
        }
    }

    #[test]
    fn a_pod_that_looks_ready_without_power_or_in_a_stale_list_does_not_count() {
        let mut readiness = with_old(&["a", "b"]);
        readiness.stop("a", at(101.0));
        readiness.set_lost("b", Some(at(130.0)));
        let pods = [pod("a", 0, Some(5)), pod("b", 0, Some(5))];
        readiness.see(&pods, at(150.0), false);
        assert_eq!(below(&readiness, 1), [(130.0, 200.0)]);
        assert_eq!(readiness.ready(), 0);
    }
}
