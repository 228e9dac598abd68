//! Takes each message to the engine, in a task of its own so that none waits for another.

use super::{Share, hold::Hold, keeper::Keeper};
use crate::{
    Aws, backoff, lock,
    message::{self, Item, Notice, Unreadable},
    screening::{Verdict, screen},
    ticket::{Fate, Ticket},
};
use aws_sdk_sqs::types::Message;
use nth_core::{InterruptionEvent, Kind, Receipt, Settlement, Sink, Timestamp, error_chain};
use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

const MOST_UNREADABLE_REMEMBERED: usize = 4096;
/// How long an event from a FIFO queue waits in memory for its node to appear.
const FIFO_PATIENCE: Duration = Duration::from_secs(3600);
/// After this a message whose hook cannot be completed goes back to the queue.
const RELEASE_PATIENCE: Duration = Duration::from_secs(600);
/// A shared queue may carry other clusters' messages by the thousand.
const SKIP_LOG_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Deliveries {
    courier: Arc<Courier>,
    tasks: JoinSet<()>,
    unreadable: VecDeque<Arc<str>>,
}

struct Courier {
    aws: Aws,
    keeper: Arc<Keeper>,
    sink: Sink,
    /// When each reason for skipping an event was last logged.
    skips: Mutex<HashMap<&'static str, Instant>>,
}

impl Deliveries {
    pub fn new(aws: Aws, keeper: Arc<Keeper>, sink: Sink) -> Self {
        Self {
            courier: Arc::new(Courier {
                aws,
                keeper,
                sink,
                skips: Mutex::default(),
            }),
            tasks: JoinSet::new(),
            unreadable: VecDeque::new(),
        }
    }

    pub fn accept(&mut self, sent: Timestamp, message: Message) {
        while self.tasks.try_join_next().is_some() {}
        let (Some(id), Some(handle)) = (message.message_id, message.receipt_handle) else {
            return;
        };
        let id: Arc<str> = id.into();
        let Some(hold) = self.courier.keeper.hold(id.clone(), handle) else {
            return;
        };
        let body = message.body.unwrap_or_default();
        match message::parse(&body, sent) {
            Ok(items) => {
                for (share, item) in hold.split(items.len()).into_iter().zip(items) {
                    self.tasks.spawn(self.courier.clone().deliver(item, share));
                }
            }
            Err(error) => self.reject(id, &body, &error, &hold),
        }
    }

    fn reject(&mut self, id: Arc<str>, body: &str, error: &Unreadable, hold: &Hold) {
        let fifo = self.courier.keeper.is_fifo();
        if fifo {
            hold.delete();
        }
        if self.unreadable.contains(&id) {
            return;
        }
        let (message_id, error) = (&*id, error_chain(error));
        if fifo {
            tracing::warn!(
                message_id,
                error,
                body,
                "Cannot read a message; deleting it, as it would block its FIFO group"
            );
        } else {
            tracing::warn!(
                message_id,
                error,
                "Cannot read a message; leaving it to the queue's redrive policy"
            );
        }
        self.courier.sink.health().count_unreadable();
        self.unreadable.truncate(MOST_UNREADABLE_REMEMBERED);
        self.unreadable.push_front(id);
    }
}

impl Courier {
    async fn deliver(self: Arc<Self>, item: Item, share: Arc<Share>) {
        match item {
            Item::Raise(notice) => self.raise(*notice, share).await,
            Item::Cancel {
                instance_id,
                event_id,
            } => {
                if share.blocks_others() {
                    share.finish();
                }
                self.sink
                    .cancel(
                        &instance_id,
                        &event_id,
                        Some(Arc::new(Ticket::for_message(share))),
                    )
                    .await;
            }
        }
    }

    fn log_skipped(&self, event: &InterruptionEvent, reason: &'static str) {
        let mut skips = lock(&self.skips);
        if skips
            .get(reason)
            .is_some_and(|at| at.elapsed() < SKIP_LOG_INTERVAL)
        {
            return tracing::debug!("instance-id" = event.instance_id, kind = %event.kind, reason, "Skipping an event");
        }
        skips.insert(reason, Instant::now());
        tracing::info!("instance-id" = event.instance_id, kind = %event.kind, reason, "Skipping an event; more of its like are logged once a minute");
    }

    async fn raise(&self, mut notice: Notice, share: Arc<Share>) {
        let (fifo, began) = (self.keeper.is_fifo(), Instant::now());
        if fifo && notice.event.kind == Kind::Launch {
            // There is no Node to record it on yet, and the wait for one would hold up spot warnings.
            share.finish();
        }
        loop {
            // Heartbeats, should EC2 be slow to answer.
            let hook = self.aws.0.hooks.hold(&notice.event);
            let verdict = screen(&self.aws, &mut notice).await;
            drop(hook);
            let event = &notice.event;
            let ticket =
                |without_node| Ticket::new(&self.aws, event, Some(share.clone()), without_node);
            let has_no_node = match verdict {
                Verdict::Act { has_no_node } => has_no_node,
                Verdict::Foreign(reason) => {
                    self.log_skipped(event, reason);
                    return share.finish();
                }
                Verdict::Release(reason) => {
                    self.log_skipped(event, reason);
                    if fifo {
                        share.finish();
                    }
                    let (ticket, mut backoff) = (ticket(true), backoff());
                    while ticket.settle(Settlement::Dismissed).await.is_err()
                        && began.elapsed() < RELEASE_PATIENCE
                    {
                        sleep(backoff.next_delay()).await;
                    }
                    return;
                }
            };
            if self.aws.0.settings.dry_run {
                return self.sink.raise(notice.event).await;
            }
            let ticket = ticket(has_no_node || self.aws.0.settings.delete_if_node_not_found);
            if ticket.raise(event.clone(), &self.sink).await == Fate::Settled
                || !fifo
                || began.elapsed() > FIFO_PATIENCE
            {
                return;
            }
            // A standard queue would deliver it again. Here that wait would block the group.
            share.finish();
            sleep(self.keeper.visibility()).await;
        }
    }
}
