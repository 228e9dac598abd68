//! Why a pod that has been told to stop is still there, and when a drain stops waiting for it.

use super::situation::{after, second};
use crate::model::{Node, Pod};
use jiff::Timestamp;
use std::{borrow::Cow, time::Duration};

/// A Job's controller removes its own finalizer within this.
const FINALIZER_PATIENCE: Duration = Duration::from_secs(5);
const PAST_GRACE: Duration = Duration::from_secs(60);
/// As long as Kubernetes waits, by default, before it gives up on a node's pods.
const NODE_IS_DEAD_AFTER: Duration = Duration::from_secs(300);

/// A kubelet that kills a pod at the end of its grace period reports that within this.
const KUBELET_PATIENCE: Duration = Duration::from_secs(5);

/// From when the pod counts as stuck in Terminating, and why.
pub(crate) fn stuck_since(pod: &Pod, node: &Node) -> Option<(Timestamp, Cow<'static, str>)> {
    let overdue = after(pod.deletion?, KUBELET_PATIENCE);
    Some(match &pod.finalizer {
        Some(name) if pod.is_finished() => (
            after(second(pod.ready_changed), FINALIZER_PATIENCE),
            format!("it has ended, and the finalizer {name} keeps it").into(),
        ),
        _ if node.ready_since.is_none() => (
            node.unreachable_since.unwrap_or(overdue),
            "its node is not Ready, and no kubelet reports its end".into(),
        ),
        _ if pod.is_finished() => (
            overdue,
            "it has ended, and its kubelet has not removed it".into(),
        ),
        _ => (
            overdue,
            "its grace period is over, and its kubelet has not stopped it".into(),
        ),
    })
}

/// When the drain stops waiting for it, and why. `unreachable_since` is its node's.
pub(crate) fn stuck_at(
    pod: &Pod,
    unreachable_since: Option<Timestamp>,
) -> Option<(Timestamp, &'static str)> {
    let overdue = (
        after(pod.deletion?, PAST_GRACE),
        "it is a minute past its grace period",
    );
    let finalizer = (pod.is_finished() && pod.finalizer.is_some()).then(|| {
        (
            after(second(pod.ready_changed), FINALIZER_PATIENCE),
            "it has ended, and only a finalizer keeps it",
        )
    });
    let dead = unreachable_since.map(|since| {
        (
            after(since, NODE_IS_DEAD_AFTER),
            "its node has been unreachable for five minutes",
        )
    });
    finalizer.into_iter().chain(dead).chain([overdue]).min()
}

/// Whether a node is unreachable past its deadline, or has been for long.
pub(super) fn has_died(
    unreachable_since: Option<Timestamp>,
    deadline: Option<Timestamp>,
    now: Timestamp,
) -> bool {
    unreachable_since.is_some_and(|since| {
        after(since, NODE_IS_DEAD_AFTER) <= now || deadline.is_some_and(|at| at <= now)
    })
}
