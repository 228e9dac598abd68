//! The acting side: what a handler is asked to do.

use crate::{
    Action, BoxError, EventRecord, InterruptionEvent, Progress, Step, progress::Publisher,
};
use async_trait::async_trait;
use jiff::Timestamp;
use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering},
};
use tokio::sync::watch;

/// Acts on instances. Every method must be idempotent: after an error or a panic it is
/// called again with back-off, and its future may be dropped at shutdown.
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait Handler: Send + Sync {
    /// Carries out the job's action. It never runs twice at once for one instance.
    async fn handle(&self, job: Job) -> Result<Outcome, BoxError>;

    /// Waits until a launched instance's node is ready.
    async fn await_ready(&self, _job: Job) -> Result<Outcome, BoxError> {
        Ok(Outcome::Done)
    }

    /// Stores one instance's events where a successor will find them.
    async fn record(&self, _records: Vec<EventRecord>) -> Result<Outcome, BoxError> {
        Err("this handler cannot record events".into())
    }

    /// Forgets events that are over. Returns the node's name if its marks were removed.
    async fn undo(&self, _undo: Undo) -> Result<Option<String>, BoxError> {
        Ok(None)
    }
}

/// How work ended, when it did not fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The action was carried out.
    Done,
    /// The cluster has confirmed that the instance has no node.
    NodeAbsent,
    /// The node died before its pods had left, so nothing more can be done.
    NodeLost,
}

/// All that is due for one instance, merged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    /// The EC2 instance id.
    pub instance_id: String,
    /// The strongest action among the events. [`Action::Ignore`] once all are withdrawn.
    pub action: Action,
    /// The earliest deadline among them.
    pub deadline: Option<Timestamp>,
    /// Each event with its own action, the most pressing first.
    pub events: Vec<(EventRecord, Action)>,
    /// Rises whenever the work changes.
    pub revision: u64,
}

impl Work {
    /// The most pressing event; none once all are withdrawn.
    pub fn event(&self) -> Option<&Arc<InterruptionEvent>> {
        self.events.first().map(|(record, _)| &record.event)
    }
}

/// Events that are over, for [`Handler::undo`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Undo {
    /// The EC2 instance id.
    pub instance_id: String,
    /// The ids of events that their source has dropped or cancelled.
    pub withdrawn: Vec<String>,
    /// The ids of events that are over though their source may still list them.
    pub ignored: Vec<String>,
    /// No other known event stands, so the marks may go.
    pub may_uncordon: bool,
}

/// A running piece of [`Work`], which changes as events arrive or are withdrawn.
///
/// The outcome counts for the events that the handler last read with [`Job::work`].
/// Later ones get a job of their own.
pub struct Job {
    pub(crate) work: watch::Receiver<Arc<Work>>,
    pub(crate) read_revision: Arc<AtomicU64>,
    pub(crate) marked: Arc<AtomicBool>,
    pub(crate) progress: Publisher,
}

impl Job {
    /// The work as it is now.
    pub fn work(&mut self) -> Arc<Work> {
        let work = self.work.borrow_and_update().clone();
        self.read_revision.store(work.revision, Ordering::Relaxed);
        work
    }

    /// Waits until the work differs from what [`Job::work`] last returned.
    pub async fn changed(&mut self) {
        if self.work.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.work.mark_changed();
    }

    /// Tells the observers of a step. It never waits.
    pub fn report(&self, step: Step) {
        self.marked
            .fetch_or(matches!(step, Step::Marked(_)), Ordering::Relaxed);
        let work = self.work.borrow().clone();
        self.progress.publish(Progress::Step { work, step });
    }
}
