//! Notices that a drain is late, or that its node has died under it.

use super::{Drainer, departures::Departures};
use crate::{api::Priority, model::Node};
use jiff::Timestamp;
use nth_core::{Job, Step};
use std::time::Duration;
use tokio::time::Instant;

/// How often a blocked or overdue drain checks that its node is still alive.
const LIFE_CHECK: Duration = Duration::from_secs(10);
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
pub(super) fn until(time: Timestamp) -> Duration {
    Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default()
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
        node: &Node,
        left: &Departures,
        deadline: Option<Timestamp>,
        job: &Job,
    ) -> bool {
        self.check_at = Instant::now() + LIFE_CHECK;
        if let Some(overdue_at) = self.overdue_at.filter(|at| *at > Instant::now()) {
            self.check_at = self.check_at.min(overdue_at);
            return !left.blocked().is_empty()
                && matches!(drainer.nodes.still_exists(node, true).await, Ok(false));
        }
        if self.overdue_at.take().is_some() && !drainer.settings.node_grace_period.is_zero() {
            job.report(Step::Overdue {
                after: self.began.elapsed(),
                pods_left: left.references(),
            });
        }
        let past = |time: Option<Timestamp>| time.is_some_and(|time| time < Timestamp::now());
        let hopeless =
            !left.is_empty() && (past(deadline) || left.pods().all(|pod| past(pod.deletion)));
        match drainer.nodes.get(&node.name, Priority::Routine).await {
            Ok(Some(current)) if current.uid == node.uid => {
                hopeless && current.ready_since.is_none()
            }
            Ok(_) => true,
            Err(_) => false,
        }
    }
}
