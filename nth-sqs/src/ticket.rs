//! The receipt that goes to the engine with each event.

use crate::{Aws, hook::HeldHook, lock, queue::Share};
use async_trait::async_trait;
use nth_core::{BoxError, InterruptionEvent, Kind, Receipt, Settlement, Sink};
use std::sync::{Arc, Mutex};
use tokio::sync::oneshot;

/// What became of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Settled,
    /// Its instance has no node and was not released, or the engine had no room for it.
    Returned,
}

pub(crate) struct Ticket {
    hook: Option<HeldHook>,
    share: Option<Arc<Share>>,
    release_without_node: bool,
    settled: Mutex<Option<oneshot::Sender<()>>>,
}

impl Ticket {
    pub fn new(
        aws: &Aws,
        event: &InterruptionEvent,
        share: Option<Arc<Share>>,
        release_without_node: bool,
    ) -> Self {
        Self {
            hook: aws.0.hooks.hold(event),
            share,
            // A launch hook is never completed before its node is Ready.
            release_without_node: release_without_node && event.kind != Kind::Launch,
            settled: Mutex::new(None),
        }
    }

    /// For a cancellation, which has a message and nothing else.
    pub fn for_message(share: Arc<Share>) -> Self {
        Self {
            hook: None,
            share: Some(share),
            release_without_node: true,
            settled: Mutex::new(None),
        }
    }

    /// For an event that an earlier process recorded. Its message, if any is left, gets a ticket of its own.
    pub fn adopt(aws: &Aws, event: &InterruptionEvent) -> Option<Arc<dyn Receipt>> {
        // It had a node then, so one that is missing now has been removed.
        event
            .hook
            .as_ref()
            .map(|_| Arc::new(Self::new(aws, event, None, true)) as _)
    }

    /// Raises the event, and waits until the engine has finished with it.
    pub async fn raise(mut self, event: InterruptionEvent, sink: &Sink) -> Fate {
        let (settled, fate) = oneshot::channel();
        self.settled = Mutex::new(Some(settled));
        sink.raise_with(event, Arc::new(self)).await;
        fate.await.map_or(Fate::Returned, |()| Fate::Settled)
    }
}

#[async_trait]
impl Receipt for Ticket {
    async fn settle(&self, settlement: Settlement) -> Result<(), BoxError> {
        if settlement == Settlement::NodeAbsent && !self.release_without_node {
            return Ok(());
        }
        if let Some(hook) = &self.hook {
            hook.complete(settlement == Settlement::Done).await?;
        }
        self.recorded();
        if let Some(settled) = lock(&self.settled).take() {
            let _ = settled.send(());
        }
        Ok(())
    }

    fn needs_record(&self) -> bool {
        self.share
            .as_ref()
            .is_some_and(|share| share.blocks_others())
    }

    fn recorded(&self) {
        self.share.iter().for_each(|share| share.finish());
    }
}
