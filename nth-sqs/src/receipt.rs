//! The receipt that goes to the engine with each event.

use crate::{
    Aws,
    hooks::{Heartbeats, HeldHook},
    in_flight::MessagePart,
    lock,
};
use async_trait::async_trait;
use nth_core::{BoxError, InterruptionEvent, Kind, Receipt, Settlement, Sink, Timestamp};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

/// An event waits this long to learn when its hook ends. A later answer is passed on as an update.
const EXPIRY_PATIENCE: Duration = Duration::from_millis(500);

/// What became of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    Settled,
    /// Its instance has no node and was not released, or the engine had no room for it.
    Returned,
}

pub(crate) struct AwsReceipt {
    hook: Option<HeldHook>,
    part: Option<Arc<MessagePart>>,
    release_without_node: bool,
    /// Its message stays on the queue until the work is done.
    is_launch: bool,
    /// Whether the node is looked at again before the hook is completed.
    looks_again: bool,
    settled: Mutex<Option<oneshot::Sender<()>>>,
}

impl AwsReceipt {
    pub fn new(
        aws: &Aws,
        event: &InterruptionEvent,
        part: Option<Arc<MessagePart>>,
        release_without_node: bool,
    ) -> Self {
        Self {
            hook: aws.0.hooks.hold(event),
            part,
            // A launch hook is never completed before its node is Ready.
            release_without_node: release_without_node && event.kind != Kind::Launch,
            is_launch: event.kind == Kind::Launch,
            looks_again: event.kind != Kind::Launch,
            settled: Mutex::new(None),
        }
    }

    /// For a cancellation, which has a message and nothing else.
    pub fn for_message(part: Arc<MessagePart>) -> Self {
        Self {
            hook: None,
            part: Some(part),
            release_without_node: true,
            is_launch: false,
            looks_again: false,
            settled: Mutex::new(None),
        }
    }

    /// For an event that an earlier process recorded. Its message, if any is left, gets a receipt of its own.
    pub fn adopt(aws: &Aws, event: &InterruptionEvent) -> Option<Self> {
        event.hook.as_ref()?;
        // It had a node then, so one that is missing now has been removed.
        let mut receipt = Self::new(aws, event, None, true);
        // The record of an instance in a warm pool outlasts its hook by weeks.
        receipt.looks_again &= !event.returns;
        Some(receipt)
    }

    pub fn heartbeats(&self) -> Heartbeats {
        (self.hook.as_ref()).map_or_else(Heartbeats::default, HeldHook::heartbeats)
    }

    /// Raises the event with the end of its hook, and waits until the engine has finished with it.
    pub async fn raise(mut self, aws: &Aws, event: &InterruptionEvent, sink: &Sink) -> Delivery {
        let (settled, delivery) = oneshot::channel();
        self.settled = Mutex::new(Some(settled));
        let heartbeats = self.heartbeats();
        let expiry = Box::pin(aws.0.hooks.expiry(event, &heartbeats));
        let expires = timeout(EXPIRY_PATIENCE, expiry).await.ok().flatten();
        Box::pin(sink.raise_with(ending(event, expires), Arc::new(self))).await;
        let update = async {
            if event.hook.is_some() {
                Box::pin(follow_expiry(aws, event, expires, heartbeats, sink)).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            settled = delivery => settled.map_or(Delivery::Returned, |()| Delivery::Settled),
            never = update => never,
        }
    }
}

/// Tells the engine when the event's hook ends, whenever that differs from what is `known`.
pub(crate) async fn follow_expiry(
    aws: &Aws,
    event: &InterruptionEvent,
    mut known: Option<Timestamp>,
    mut heartbeats: Heartbeats,
    sink: &Sink,
) {
    loop {
        let expires = aws.0.hooks.expiry(event, &heartbeats).await;
        if heartbeats.have_ended() {
            return;
        }
        if expires.is_some() && expires != known {
            known = expires;
            sink.raise(ending(event, expires)).await;
        }
        if !heartbeats.changed().await {
            return;
        }
    }
}

/// The event, with the end of its hook.
pub(crate) fn ending(event: &InterruptionEvent, expires: Option<Timestamp>) -> InterruptionEvent {
    let mut event = event.clone();
    event
        .hook
        .iter_mut()
        .for_each(|hook| hook.expires = expires);
    event
}

#[async_trait]
impl Receipt for AwsReceipt {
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

    fn release_delay(&self) -> Option<Duration> {
        let hook = self.hook.as_ref().filter(|_| self.looks_again)?;
        Some(hook.release_at().saturating_duration_since(Instant::now()))
    }

    fn needs_record(&self) -> bool {
        !self.is_launch && self.part.as_ref().is_some_and(|part| part.blocks_others())
    }

    fn recorded(&self) {
        self.part.iter().for_each(|part| part.finish());
    }
}
