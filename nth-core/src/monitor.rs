//! The source side: monitors, the sink that they feed, and what is owed back to them.

use crate::{BoxError, EventRecord, InterruptionEvent, SourceHealth};
use async_trait::async_trait;
use std::sync::Arc;
use tokio::sync::mpsc;

/// A source of interruption events.
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait Monitor: Send + Sync {
    /// A fixed name for logs, metrics and readiness, such as `SPOT_ITN_MONITOR`.
    fn name(&self) -> &str;

    /// Feeds the sink until the future is dropped at shutdown. After an error or a
    /// panic it is called again, with back-off. `Ok` means that nothing more will come.
    async fn run(&self, sink: Sink) -> Result<(), BoxError>;

    /// Whether it reads what earlier processes recorded. Work without a deadline then
    /// waits for its [`Sink::recovered`], so that nothing finished is done again.
    fn recovers(&self) -> bool {
        false
    }

    /// Takes back what is owed for one of this monitor's events, recorded by an earlier process.
    fn adopt(&self, _event: &InterruptionEvent) -> Option<Arc<dyn Receipt>> {
        None
    }

    /// Called at shutdown and on losing the lead, after the last receipt was settled or dropped.
    async fn close(&self) {}
}

/// What is owed to an event's source, such as completing a hook and deleting a message.
///
/// It lives for as long as the event's work does. Dropped unsettled, it must
/// leave the event with the source, to be delivered again.
#[cfg_attr(feature = "mock", mockall::automock)]
#[async_trait]
pub trait Receipt: Send + Sync {
    /// The event needs nothing more. Called again, with back-off, until it succeeds.
    async fn settle(&self, settlement: Settlement) -> Result<(), BoxError>;

    /// Whether the source cannot hold the event, so that the handler must record it at once.
    fn needs_record(&self) -> bool {
        false
    }

    /// The handler has [recorded](crate::Handler::record) the event, so the source may forget it.
    fn recorded(&self) {}
}

/// Why an event needs nothing more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settlement {
    /// Its work is done.
    Done,
    /// It was cancelled, or is ignored.
    Dismissed,
    /// The instance has no node, or a launched one did not turn ready. The source decides what follows.
    NodeAbsent,
}

pub(crate) enum Input {
    Raise(Box<InterruptionEvent>, Option<Arc<dyn Receipt>>),
    Standing(Arc<str>, Vec<InterruptionEvent>),
    Resume(EventRecord),
    Cancel {
        instance_id: String,
        event_id: String,
        receipt: Option<Arc<dyn Receipt>>,
    },
    Ignore {
        instance_id: String,
        event_id: String,
    },
    Notified {
        instance_id: String,
        event_id: String,
    },
    HoldBack(bool),
    Recovered(Arc<str>),
}

/// A monitor's way into the engine. Calls wait only while the engine is behind,
/// and do nothing once it has stopped.
#[derive(Clone)]
pub struct Sink {
    pub(crate) monitor: Arc<str>,
    pub(crate) inputs: mpsc::Sender<Input>,
    pub(crate) health: SourceHealth,
}

impl Sink {
    /// Reports an event. Repeating it is harmless; repeating it with other times moves it.
    pub async fn raise(&self, event: InterruptionEvent) {
        self.send(Input::Raise(Box::new(self.stamp(event)), None))
            .await;
    }

    /// Reports an event whose source waits for an acknowledgement.
    pub async fn raise_with(&self, event: InterruptionEvent, receipt: Arc<dyn Receipt>) {
        self.send(Input::Raise(Box::new(self.stamp(event)), Some(receipt)))
            .await;
    }

    /// Reports all that a polled source lists now. This monitor's other events are
    /// withdrawn, except those whose deadline is still ahead. Call it after every
    /// good poll, or at least every few seconds.
    pub async fn standing(&self, events: Vec<InterruptionEvent>) {
        let events = events.into_iter().map(|event| self.stamp(event)).collect();
        self.send(Input::Standing(self.monitor.clone(), events))
            .await;
    }

    /// Ends an event for good, even one from before a restart, and undoes its marks
    /// unless another event stands. The receipt is settled once that is done.
    pub async fn cancel(
        &self,
        instance_id: &str,
        event_id: &str,
        receipt: Option<Arc<dyn Receipt>>,
    ) {
        let (instance_id, event_id) = (instance_id.to_owned(), event_id.to_owned());
        self.send(Input::Cancel {
            instance_id,
            event_id,
            receipt,
        })
        .await;
    }

    /// Never acts on this event again, though its source may go on listing it. Its
    /// marks are undone unless another event stands. An empty instance id means any instance.
    pub async fn ignore(&self, instance_id: &str, event_id: &str) {
        let (instance_id, event_id) = (instance_id.to_owned(), event_id.to_owned());
        self.send(Input::Ignore {
            instance_id,
            event_id,
        })
        .await;
    }

    /// Carries on with an event that an earlier process recorded. An event of a
    /// monitor that this engine does not run is left alone.
    pub async fn resume(&self, record: EventRecord) {
        self.send(Input::Resume(record)).await;
    }

    /// All that earlier processes recorded has been resumed.
    pub async fn recovered(&self) {
        self.send(Input::Recovered(self.monitor.clone())).await;
    }

    /// While set, no drain without a deadline starts.
    pub async fn hold_back(&self, hold: bool) {
        self.send(Input::HoldBack(hold)).await;
    }

    /// Where the monitor reports each poll's success or failure.
    pub fn health(&self) -> &SourceHealth {
        &self.health
    }

    fn stamp(&self, mut event: InterruptionEvent) -> InterruptionEvent {
        event.monitor = self.monitor.to_string();
        event
    }

    async fn send(&self, input: Input) {
        // With the engine gone the receipt drops, which leaves the event with its source.
        let _ = self.inputs.send(input).await;
    }
}

/// An observer's way to have a delivered notification recorded, so that a successor does not repeat it.
#[derive(Clone)]
pub struct Notifier(pub(crate) mpsc::Sender<Input>);

impl Notifier {
    /// The event's notification was delivered. Once the engine has stopped, this does nothing.
    pub async fn notified(&self, instance_id: &str, event_id: &str) {
        let (instance_id, event_id) = (instance_id.to_owned(), event_id.to_owned());
        let _ = self
            .0
            .send(Input::Notified {
                instance_id,
                event_id,
            })
            .await;
    }
}
