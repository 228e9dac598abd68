//! What to do about an event, and when.

use crate::{InterruptionEvent, Kind};
use jiff::Timestamp;
use serde::Serialize;
use std::{cmp::Ordering, collections::BTreeMap, fmt, time::Duration};

/// What is done to a node. A stronger action is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    /// Nothing: the event is acknowledged at once.
    Ignore,
    /// Tell the observers, and leave the node alone.
    Notify,
    /// Taint the node.
    Taint,
    /// Cordon the node.
    Cordon,
    /// Cordon the node and move its pods.
    Drain,
    /// Taint the node and reserve room for its pods, but move none. It lies between
    /// [`Action::Taint`] and [`Action::Cordon`].
    Prepare,
}

// Not derived, because the variants keep the numbers that they were released with.
impl Ord for Action {
    fn cmp(&self, other: &Self) -> Ordering {
        let strength = |action: &Self| match action {
            Self::Ignore => 0,
            Self::Notify => 1,
            Self::Taint => 2,
            Self::Prepare => 3,
            Self::Cordon => 4,
            Self::Drain => 5,
        };
        strength(self).cmp(&strength(other))
    }
}

impl PartialOrd for Action {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ignore => "ignore",
            Self::Notify => "notify",
            Self::Taint => "taint",
            Self::Prepare => "prepare",
            Self::Cordon => "cordon",
            Self::Drain => "drain",
        })
    }
}

/// Maps events to actions and times.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// The action for each kind listed.
    pub actions: BTreeMap<Kind, Action>,
    /// The action for every other kind. Default: drain.
    pub default_action: Action,
    /// Work is due this long before its event starts, and overdue once it has run
    /// this long. Default: 120 s.
    pub node_grace_period: Duration,
    /// Maintenance is due this long before its window. Default: when first seen.
    pub maintenance_lead_time: Option<Duration>,
    /// A rebalance recommendation lapses after this long. Default: never.
    pub rebalance_ttl: Option<Duration>,
    /// How many drains without a deadline run at once. Default: 10.
    pub workers: usize,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            actions: BTreeMap::new(),
            default_action: Action::Drain,
            node_grace_period: Duration::from_secs(120),
            maintenance_lead_time: None,
            rebalance_ttl: None,
            workers: 10,
        }
    }
}

impl Policy {
    /// The action for events of this kind. A launch never marks a node, and neither does a
    /// planned lifecycle event.
    pub fn action(&self, kind: Kind) -> Action {
        match kind {
            Kind::Launch => Action::Notify,
            Kind::PlannedLifecycle => self.action(Kind::Maintenance).min(Action::Notify),
            _ => self
                .actions
                .get(&kind)
                .copied()
                .unwrap_or(self.default_action),
        }
    }

    /// When work on the event should start; [`Timestamp::MIN`] for "when first seen".
    pub fn due(&self, event: &InterruptionEvent) -> Timestamp {
        let lead = match event.kind {
            Kind::Maintenance => self.maintenance_lead_time,
            Kind::Launch | Kind::PlannedLifecycle => None,
            _ => Some(self.node_grace_period),
        };
        lead.and_then(|lead| event.start_time.checked_sub(lead).ok())
            .unwrap_or(Timestamp::MIN)
    }
}
