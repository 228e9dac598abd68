//! The stages of a drain, in their order.

use async_trait::async_trait;
use nth_core::{BoxError, Job, NodeInfo};
use std::sync::Arc;

/// A step of your own in every drain.
///
/// It must be idempotent. After an error, a panic, a restart or a failover the drain begins again
/// at its first stage, and it counts as done only after its last. The future is dropped if the
/// drain is cancelled. A dry run skips it.
#[async_trait]
pub trait Stage: Send + Sync {
    /// A short name for logs and the status page.
    fn name(&self) -> &str;

    /// Does the step. [`Job::work`] has the instance, its events and the deadline, and
    /// [`Job::report`] with [`Step::Note`](nth_core::Step::Note) logs what the step waits for.
    async fn run(&self, node: &NodeInfo, job: &mut Job) -> Result<(), BoxError>;
}

#[derive(Clone)]
pub(crate) enum Slot {
    /// Cordon, taint and label. The marks are then kept on through every later stage.
    Mark,
    /// Ask for room for the pods that will wait.
    Room,
    Evict,
    /// Wait for volumes to detach.
    Volumes,
    /// Wait for targets to drain.
    LoadBalancers,
    /// Evict what has landed since.
    LastLook,
    OutOfService,
    Custom(Arc<dyn Stage>),
}

/// The stages of a drain: `mark`, `room`, `evict`, `volumes`, `load-balancers`, `last-look` and
/// `out-of-service`, and your own.
#[derive(Clone)]
pub struct Stages(pub(crate) Vec<Slot>);

impl Default for Stages {
    fn default() -> Self {
        use Slot::{Evict, LastLook, LoadBalancers, Mark, OutOfService, Room, Volumes};
        Self(vec![
            Mark,
            Room,
            Evict,
            Volumes,
            LoadBalancers,
            LastLook,
            OutOfService,
        ])
    }
}

impl Stages {
    /// Adds a stage that runs once the node is cordoned, while its pods still run.
    ///
    /// Where AWS sets a deadline, such stages get the first half of the notice. The evictions
    /// then begin whether or not they have succeeded.
    pub fn before_evictions(self, stage: impl Stage + 'static) -> Self {
        self.insert(stage, |slot| matches!(slot, Slot::Evict))
    }

    /// Adds a stage that runs once the pods have left. A lifecycle hook waits until it succeeds.
    pub fn after_evictions(self, stage: impl Stage + 'static) -> Self {
        self.insert(stage, |slot| matches!(slot, Slot::LastLook))
    }

    /// The stages' names, in order.
    pub fn names(&self) -> Vec<&str> {
        self.0.iter().map(Slot::name).collect()
    }

    /// Whether a stage of the program's own keeps every pod waiting.
    pub(crate) fn delay_evictions(&self) -> bool {
        let mut earlier = self
            .0
            .iter()
            .take_while(|slot| !matches!(slot, Slot::Evict));
        earlier.any(|slot| matches!(slot, Slot::Custom(_)))
    }

    fn insert(mut self, stage: impl Stage + 'static, before: impl Fn(&Slot) -> bool) -> Self {
        let position = self.0.iter().position(before).unwrap_or(self.0.len());
        self.0.insert(position, Slot::Custom(Arc::new(stage)));
        self
    }
}

impl Slot {
    pub fn name(&self) -> &str {
        match self {
            Self::Mark => "mark",
            Self::Room => "room",
            Self::Evict => "evict",
            Self::Volumes => "volumes",
            Self::LoadBalancers => "load-balancers",
            Self::LastLook => "last-look",
            Self::OutOfService => "out-of-service",
            Self::Custom(stage) => stage.name(),
        }
    }
}
