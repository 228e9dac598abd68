//! One notification, before it is rendered.

use jiff::Timestamp;
use nth_core::{EventRecord, InterruptionEvent, NodeInfo};
use nth_k8s::report::Report;
use std::sync::Arc;

/// How far an event has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Received,
    Blocked,
    Drained,
    Failed,
    Cancelled,
    /// The work ended without a drain. Only the default notification has this phase.
    Finished,
    /// The instance's report is final. It came after `all`, which does not include it.
    Report,
}

impl Phase {
    /// Those that an operator can ask for.
    pub const OPTIONAL: [Self; 5] = [
        Self::Received,
        Self::Blocked,
        Self::Drained,
        Self::Failed,
        Self::Cancelled,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Received => "received",
            Self::Blocked => "blocked",
            Self::Drained => "drained",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Finished => "finished",
            Self::Report => "report",
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Notification {
    pub event: Arc<InterruptionEvent>,
    pub received: Timestamp,
    pub phase: Phase,
    /// The ids of the events whose one default notification this is. Their delivery is recorded.
    pub default_for: Vec<String>,
    /// Another has spoken for its instance, so it is only recorded.
    pub is_silent: bool,
    pub node: Arc<NodeInfo>,
    pub pods: Vec<Arc<str>>,
    pub pods_left: Vec<Arc<str>>,
    /// What holds the drain up, or made it fail.
    pub problem: Option<String>,
    pub report: Option<Arc<Report>>,
    /// The default body gives the report's outcome.
    pub tells_cost: bool,
}

impl Notification {
    /// With no pods, no problem and no report.
    pub fn new(record: &EventRecord, phase: Phase, node: Arc<NodeInfo>) -> Self {
        Self {
            event: record.event.clone(),
            received: record.received,
            phase,
            default_for: Vec::new(),
            is_silent: false,
            node,
            pods: Vec::new(),
            pods_left: Vec::new(),
            problem: None,
            report: None,
            tells_cost: false,
        }
    }

    /// For maintenance, aws-node-termination-handler gives the time at which it heard of the event.
    pub fn start_time(&self) -> Timestamp {
        match self.event.kind {
            nth_core::Kind::Maintenance => self.received,
            _ => self.event.start_time,
        }
    }
}
