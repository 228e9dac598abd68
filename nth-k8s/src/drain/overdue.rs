//! Notices that a drain is late, or that its node has died under it.

use super::{Drainer, departures::Departures};
use crate::marks::{MarkedNode, Presence};
use jiff::Timestamp;
use nth_core::{Job, Kind, Step, Work};
use std::time::Duration;
use tokio::time::Instant;

/// How often a drain checks that its node is still alive and marked.
const LIFE_CHECK: Duration = Duration::from_secs(10);
const MISSING_CHECK: Duration = Duration::from_secs(2);
/// A drain is overdue this long before its deadline, if not sooner.
const LAST_CALL: Duration = Duration::from_secs(4);
const DEFAULT_PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Overdue {
    began: Instant,
    pub check_at: Instant,
    /// `None` once that has come.
    overdue_at: Option<Instant>,
}

/// Zero once it has passed, and never so long that it overflows an `Instant`.
pub(crate) fn until(time: Timestamp) -> Duration {
    Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default()
}

/// For a node that has no pod left: whether they went down with it. The pods of a dead node are
/// removed too, and that must not pass for a drain.
pub(super) async fn took_its_pods(
    node: &MarkedNode,
    left: &Departures,
    work: &Work,
    job: &Job,
) -> bool {
    let is_late = work.deadline.is_some_and(|time| time < Timestamp::now());
    if left.vanished.is_empty() && !(left.has_moved && is_late) {
        return false;
    }
    let has_gone = (node.check(work, job, true).await).is_ok_and(|it| it != Presence::Here);
    let is_going_down = node.node().ready_since.is_none()
        || (work.events.iter()).any(|(it, _)| it.event.kind == Kind::StateChange);
    let has_died = has_gone
        || node.node().unreachable_since.is_some()
        || (is_going_down && !left.vanished.is_empty());
    for pod in left.vanished.iter().filter(|_| has_died) {
        job.report(Step::PodCutShort {
            pod: pod.clone(),
            reason: "it went down with its node",
        });
    }
    has_died
}

impl Overdue {
    pub fn new(drainer: &Drainer) -> Self {
        let (began, settings) = (Instant::now(), &drainer.settings);
        let patience = Some(settings.node_grace_period)
            .filter(|grace| !grace.is_zero())
            .unwrap_or(DEFAULT_PATIENCE);
        let overdue_at = began
            + patience
                .saturating_add(settings.delay)
                .min(Duration::from_secs(u32::MAX.into()));
        Self {
            began,
            check_at: overdue_at.min(began + LIFE_CHECK),
            overdue_at: Some(overdue_at),
        }
    }

    /// The report must be out before the instance, and perhaps this process, is gone.
    pub fn heed(&mut self, deadline: Option<Timestamp>) {
        if let Some((left, overdue_at)) = deadline
            .map(until)
            .filter(|left| *left > LAST_CALL * 2)
            .zip(self.overdue_at.as_mut())
        {
            *overdue_at = (*overdue_at).min(Instant::now() + (left - LAST_CALL));
            self.check_at = self.check_at.min(*overdue_at);
        }
    }

    /// Reports the delay once. True if the node has died, so that its pods can never leave.
    pub async fn check(
        &mut self,
        drainer: &Drainer,
        node: &MarkedNode,
        left: &Departures,
        work: &Work,
        job: &Job,
    ) -> bool {
        let became_overdue = self
            .overdue_at
            .take_if(|at| *at <= Instant::now())
            .is_some();
        if became_overdue && !drainer.settings.node_grace_period.is_zero() {
            job.report(Step::Overdue {
                after: self.began.elapsed(),
                pods_left: left.references(),
            });
        }
        let presence = node.check(work, job, self.overdue_at.is_some()).await.ok();
        let is_missing = presence == Some(Presence::Missing);
        let next = Instant::now()
            + if is_missing {
                MISSING_CHECK
            } else {
                LIFE_CHECK
            };
        self.check_at = self.overdue_at.map_or(next, |at| at.min(next));

        let past = |time: Option<Timestamp>| time.is_some_and(|time| time < Timestamp::now());
        let is_hopeless = self.overdue_at.is_none()
            && !left.is_empty()
            && (past(work.deadline) || left.pods().all(|pod| past(pod.deletion)));
        match presence {
            Some(Presence::Here) => is_hopeless && node.node().ready_since.is_none(),
            Some(Presence::Lost) => true,
            Some(Presence::Missing) | None => false,
        }
    }
}
