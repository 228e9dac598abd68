//! Counts a workload's surplus, and puts its leaving pods in line.
//!
//! Every process works this out alike from the cluster, so agents agree without talking.

use super::situation::{Situation, after, before, careful_leave_by, grace_seconds, second};
use crate::{Strategy, drain::workload::Workload, model::Pod};
use jiff::Timestamp;
use std::time::Duration;

/// A replica that had been unready this long when the move began is not waited for.
const BROKEN_AFTER: Duration = Duration::from_secs(600);
/// What one pod's move takes besides its stop and its replacement's start.
const MOVE_SLACK: Duration = Duration::from_secs(5);

pub(super) struct ReplicaCounts<'a> {
    /// The serving pods that must leave, in the order in which they may.
    pub line: Vec<&'a Pod>,
    /// The pods that can take requests, those in line too.
    pub available: usize,
    /// `available` less the workload's count. Negative while it is short of pods.
    pub surplus: isize,
    /// The pods that its controller has yet to create.
    pub missing: usize,
    /// The pods that are Ready, and wait for `minReadySeconds`.
    pub warming: usize,
    /// The pods that are Ready, and wait for a load balancer.
    pub registering: usize,
    /// When the newest pod that is not available was created, in Unix seconds.
    pub newest_unavailable: Option<i64>,
    pub oldest_unready: Option<i64>,
    /// A new pod has a node, and is not available yet.
    pub has_starting: bool,
    pub has_unschedulable: bool,
    /// When the clock next lets a pod count.
    pub changes_at: Option<Timestamp>,
}

/// Released pods go before others, and within each the earliest deadline first.
type Order<'a> = (bool, bool, Timestamp, Timestamp, &'a str);

impl<'a> ReplicaCounts<'a> {
    pub fn of(workload: &'a Workload, situation: &Situation) -> Self {
        // A pod whose node has lost power looks Ready for most of a minute more.
        let serving = (workload.pods.iter().map(|pod| &**pod))
            .filter(|pod| pod.is_serving() && !situation.has_lost_power(pod));
        let (mut line, mut others) = (Vec::new(), Vec::new());
        for pod in serving {
            match situation.order(pod) {
                Some(order) => line.push((order, pod)),
                None => others.push(pod),
            }
        }
        line.sort_unstable_by_key(|(order, _)| *order);
        let (mut staying, mut registering) = (Vec::new(), Vec::new());
        for pod in others {
            let awaited = situation.traffic.registering.contains(&pod.uid);
            let ends = awaited.then(|| situation.target_wait_ends(pod, workload, &line));
            match ends.filter(|ends| *ends > situation.now) {
                Some(ends) => registering.push(ends),
                None => staying.push(available_at(pod, workload)),
            }
        }
        let warming = || staying.iter().filter(|at| **at > situation.now);
        let available = line.len() + staying.len() - warming().count();

        let began = line.iter().map(|((.., since, _), _)| *since).min();
        // In a rollout the unready pod may be an extra one, and no replica is missing for it.
        let mut controllers =
            (workload.pods.iter().filter(|pod| pod.is_active())).map(|pod| pod.controller_name());
        let first = controllers.next();
        let is_rolling_out = controllers.any(|name| Some(name) != first);
        let is_stale = |pod: &Pod| Some(after(second(pod.ready_changed), BROKEN_AFTER)) < began;
        let unready = || workload.owned().filter(|pod| !pod.is_serving());
        let broken = unready()
            .filter(|pod| is_stale(pod) && !is_rolling_out)
            .count();
        let mut wanted = workload.desired.saturating_sub(broken);
        if workload.is_counted {
            // After a restart the count lacks a pod that is stopping, until another takes its place.
            let newest = workload.owned().map(|pod| pod.created).max();
            let is_unreplaced = |pod: &Pod| {
                let asked = pod
                    .deletion
                    .map(|end| end.as_second() - i64::from(pod.grace_seconds));
                asked > newest
            };
            if workload.pods.iter().any(|pod| is_unreplaced(pod)) {
                wanted = wanted.max(available + 1);
            }
        }
        Self {
            available,
            surplus: available.cast_signed() - wanted.cast_signed(),
            missing: workload.desired.saturating_sub(workload.owned().count()),
            warming: warming().count(),
            registering: registering.len(),
            newest_unavailable: (workload.owned())
                .filter(|pod| !pod.is_serving() || available_at(pod, workload) > situation.now)
                .map(|pod| pod.created)
                .max(),
            oldest_unready: unready().map(|pod| pod.created).min(),
            has_starting: warming().next().is_some()
                || !registering.is_empty()
                || unready().any(|pod| !pod.node.is_empty() && !is_stale(pod)),
            has_unschedulable: unready()
                .any(|pod| pod.node.is_empty() && pod.unschedulable.is_some()),
            changes_at: (warming().chain(&registering).min().copied())
                .filter(|at| *at < Timestamp::MAX),
            line: line.into_iter().map(|(_, pod)| pod).collect(),
        }
    }

    /// The available pods that are not in line.
    pub fn staying(&self) -> usize {
        self.available - self.line.len()
    }

    /// Whether the pod is among those that may go, if the workload may fall `short` of its count.
    pub fn lets_go(&self, pod: &Pod, short: isize) -> bool {
        let places = usize::try_from(self.surplus + short).unwrap_or(0);
        self.line.iter().take(places).any(|it| it.uid == pod.uid)
    }

    /// Whether the pod is among the last released ones, for which no replacement exists.
    pub fn lacks_replacement(&self, pod: &Pod) -> bool {
        let released = self.line.iter().rev().filter(|it| it.released.is_some());
        released.take(self.missing).any(|it| it.uid == pod.uid)
    }
}

fn available_at(pod: &Pod, workload: &Workload) -> Timestamp {
    if workload.min_ready.is_zero() {
        return Timestamp::MIN;
    }
    // The condition's time is rounded down to a second.
    after(second(pod.ready_changed + 1), workload.min_ready)
}

impl Situation<'_> {
    /// That of the pod's node, which may be another.
    fn deadline_of(&self, pod: &Pod) -> Option<Timestamp> {
        match &pod.released {
            Some(release) => release.deadline,
            None => self.draining.get(&pod.node)?.deadline,
        }
    }

    /// When a new pod counts although its target is not healthy. Under a budget the pods in line
    /// leave one after another, and the last would lose power if each waited as long as it could.
    fn target_wait_ends(
        &self,
        new: &Pod,
        workload: &Workload,
        line: &[(Order, &Pod)],
    ) -> Timestamp {
        let paced = || {
            line.iter()
                .map(|(_, pod)| *pod)
                .filter(|pod| pod.released.is_none())
        };
        let doomed = paced().find_map(|pod| Some((pod, self.deadline_of(pod)?)));
        let Some((next, deadline)) = doomed else {
            return Timestamp::MAX;
        };
        let floor = workload.budget_floor(next, self.pods);
        let at_once = workload.desired.saturating_sub(floor).max(1);
        let later_rounds = (paced().count() - 1) / at_once;
        if floor == 0 || later_rounds == 0 {
            return Timestamp::MAX;
        }
        let grace = grace_seconds(next, self.settings);
        let stop = if next.is_replaced_once_gone() {
            grace
        } else {
            0
        };
        let start = u64::try_from(new.ready_changed - new.started).unwrap_or_default();
        let round = Duration::from_secs(start + u64::from(stop)) + MOVE_SLACK;
        before(
            careful_leave_by(deadline, grace, self.settings),
            round.saturating_mul(later_rounds.try_into().unwrap_or(u32::MAX)),
        )
    }

    fn has_lost_power(&self, pod: &Pod) -> bool {
        self.deadline_of(pod).is_some_and(|at| at <= self.now)
    }

    /// The pod's place in line, if it has one. One that has begun to leave keeps its lead.
    fn order<'a>(&self, pod: &'a Pod) -> Option<Order<'a>> {
        let is_idle = !pod.withdrawn && !self.under_way.contains(&pod.uid);
        let or_never = |deadline: Option<Timestamp>| deadline.unwrap_or(Timestamp::MAX);
        if let Some(release) = &pod.released {
            return Some((
                is_idle,
                false,
                or_never(release.deadline),
                release.at,
                &pod.uid,
            ));
        }
        if let Some(hold) = self.hold(pod) {
            let place = (is_idle, true, Timestamp::MAX, hold.since, &*pod.name);
            return (self.now < hold.until).then_some(place);
        }
        let node = self.draining.get(&pod.node)?;
        let takes_turns = self.settings.strategy_of(pod) != Strategy::Evict
            && !pod.let_finish
            && !self.settings.is_own(pod)
            && self.fixed_fate(pod).is_none();
        takes_turns.then_some((
            is_idle,
            true,
            or_never(node.deadline),
            node.since,
            &pod.name,
        ))
    }
}
