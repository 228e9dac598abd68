//! Takes one item of a message to the engine, or settles it on the way.

use super::{MONITOR, power_off::screen_and_confirm};
use crate::{
    Aws,
    allowance::Allowance,
    backoff,
    hooks::Heartbeats,
    in_flight::{InFlight, MessagePart, OnBacklog},
    lock,
    message::{Item, Notice},
    receipt::{AwsReceipt, Delivery, ending},
    screening::Decision,
};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use nth_core::{Action, InterruptionEvent, Kind, Presence, Receipt, Settlement, Sink};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

/// How long an event from a FIFO queue waits in memory for its node to appear.
const FIFO_PATIENCE: Duration = Duration::from_secs(3600);
/// After this a message whose hook cannot be completed goes back to the queue.
const RELEASE_PATIENCE: Duration = Duration::from_secs(600);
/// How long a cancellation that cannot be saved may hold up its FIFO group.
const CANCEL_PATIENCE: Duration = Duration::from_secs(60);
/// How long a look-up may hold it up.
const LOOK_UP_PATIENCE: Duration = Duration::from_secs(1);
/// Less for a while after one that took longer, if there is a backlog: a whole zone may be slow.
const SHORT_PATIENCE: Duration = Duration::from_millis(100);
const SHORT_FOR: Duration = Duration::from_secs(10);
/// Clusters that share an account get each other's events by the thousand. So many are worked on
/// at once, and the rest go back to the queue.
const MOST_WITHOUT_NODE: usize = 4000;
/// While some Node names no instance, any event may be ours, so fewer are turned away.
const MOST_UNIDENTIFIED: usize = 10_000;
/// A launch waits for its node for minutes, so launches have places of their own.
const MOST_LAUNCHES: usize = 2000;
/// So many events with no node reach the engine, and with it the log and the status page.
const REPORTED_A_MINUTE: u32 = 20;

pub(super) struct Dispatcher {
    aws: Aws,
    in_flight: Arc<InFlight>,
    sink: Sink,
    /// Each reason for skipping an event is logged once a minute.
    skips: Mutex<HashMap<&'static str, Allowance>>,
    without_node: Semaphore,
    unidentified: Semaphore,
    launches: Semaphore,
    last_slow_look_up: Mutex<Option<Instant>>,
    reported: Mutex<Allowance>,
}

impl Dispatcher {
    pub fn new(aws: Aws, in_flight: Arc<InFlight>, sink: Sink) -> Self {
        Self {
            aws,
            in_flight,
            sink,
            skips: Mutex::default(),
            without_node: Semaphore::new(MOST_WITHOUT_NODE),
            unidentified: Semaphore::new(MOST_UNIDENTIFIED),
            launches: Semaphore::new(MOST_LAUNCHES),
            last_slow_look_up: Mutex::default(),
            reported: Mutex::new(Allowance::new(REPORTED_A_MINUTE)),
        }
    }

    pub async fn deliver(self: Arc<Self>, item: Item, part: Arc<MessagePart>) {
        match item {
            Item::Raise(notice) => self.raise(notice, part).await,
            Item::RaiseForReservation(notice) => {
                Box::pin(self.raise_for_nodes(&notice, part)).await
            }
            Item::Cancel {
                instance_id,
                event_id,
            } => {
                let waiting = Arc::downgrade(&part);
                let receipt = Arc::new(AwsReceipt::for_message(part));
                self.sink
                    .cancel(&instance_id, &event_id, Some(receipt))
                    .await;
                if self.in_flight.is_fifo() {
                    sleep(CANCEL_PATIENCE).await;
                    waiting
                        .upgrade()
                        .inspect(|part| part.let_others_pass(OnBacklog::Keep));
                }
            }
        }
    }

    /// Raises the notice for every node. Screening drops those outside its reservation.
    async fn raise_for_nodes(&self, notice: &Notice, part: Arc<MessagePart>) {
        let Some(nodes) =
            (self.aws.1.as_ref()).filter(|_| self.aws.0.settings.drain_capacity_blocks)
        else {
            self.log_skipped(
                &notice.event,
                "a Capacity Block expires, but ENABLE_CAPACITY_BLOCK_DRAINING is off",
            );
            return part.finish();
        };
        // Listing the nodes can take seconds.
        part.let_others_pass(OnBacklog::Keep);
        let ids = loop {
            match nodes.instance_ids().await {
                Ok(ids) => break ids,
                Err(_) => sleep(Duration::from_secs(1)).await,
            }
        };
        let raise = |(part, id)| {
            let mut notice = Box::new(notice.clone());
            notice.event.instance_id = id;
            self.raise(notice, part)
        };
        let parts = part.split(ids.len()).into_iter();
        let raising: FuturesUnordered<_> = parts.zip(ids).map(raise).collect();
        raising.collect().await
    }

    async fn raise(&self, mut notice: Box<Notice>, part: Arc<MessagePart>) {
        let (fifo, began) = (self.in_flight.is_fifo(), Instant::now());
        notice.event.monitor = MONITOR.into();
        let presence = self.aws.presence(&notice.event.instance_id);
        let places = if notice.event.kind == Kind::Launch {
            // There may be no Node to save it on, and the wait for one must not hold up spot warnings.
            part.let_others_pass(OnBacklog::Delete);
            &self.launches
        } else if presence == Presence::Absent {
            self.spare_backlog(&part);
            &self.without_node
        } else {
            &self.unidentified
        };
        let place = (!matches!(presence, Presence::InZone(_))).then(|| places.try_acquire());
        let has_no_place = matches!(place, Some(Err(_)));
        if has_no_place && !fifo {
            return self.log_skipped(
                &notice.event,
                "too many instances have no node; it goes back to the queue",
            );
        }
        // Boxed, so that a message which is turned away costs little.
        while Box::pin(self.attempt(&mut notice, &part)).await == Delivery::Returned && fifo {
            // The instance has no node, so it has no pod to lose. A standard queue would deliver
            // the message again; here that wait would block the group.
            if notice.event.kind != Kind::Launch {
                part.finish();
            }
            if has_no_place || began.elapsed() > FIFO_PATIENCE {
                return;
            }
            sleep(self.in_flight.visibility()).await;
        }
    }

    async fn attempt(&self, notice: &mut Notice, part: &Arc<MessagePart>) -> Delivery {
        let settings = &self.aws.0.settings;
        // Heartbeats, should EC2 be slow to answer.
        let hook = self.aws.0.hooks.hold(&notice.event);
        // This future lasts as long as the drain, so its short steps are boxed.
        let decision = Box::pin(self.screen(notice, part)).await;
        drop(hook);
        let event = &notice.event;
        let may_release = match decision {
            Decision::Act { has_no_node, .. } => has_no_node || settings.delete_if_node_not_found,
            Decision::Foreign(reason) => {
                self.log_skipped(event, reason);
                part.finish();
                return Delivery::Settled;
            }
            Decision::NoWork(reason) => {
                self.log_skipped(event, reason);
                return Box::pin(self.release(event, part)).await;
            }
        };
        if Box::pin(self.is_part_of_a_flood(event, part)).await {
            self.log_skipped(event, "the cluster has no node for this instance");
            return match may_release {
                true => Box::pin(self.release(event, part)).await,
                false => Delivery::Returned,
            };
        }
        if settings.dry_run {
            let heartbeats = Heartbeats::default();
            let expiry = Box::pin(self.aws.0.hooks.expiry(event, &heartbeats));
            let expires = timeout(LOOK_UP_PATIENCE, expiry).await;
            Box::pin(self.sink.raise(ending(event, expires.ok().flatten()))).await;
            return Delivery::Settled;
        }
        part.carries(event);
        let receipt = AwsReceipt::new(&self.aws, event, Some(part.clone()), may_release);
        Box::pin(receipt.raise(&self.aws, event, &self.sink)).await
    }

    async fn screen(&self, notice: &mut Notice, part: &MessagePart) -> Decision {
        let is_hurried = self.in_flight.has_backlog()
            && lock(&self.last_slow_look_up).is_some_and(|at| at.elapsed() < SHORT_FOR);
        let patience = match is_hurried {
            true => SHORT_PATIENCE,
            false => LOOK_UP_PATIENCE,
        };
        let mut screening = std::pin::pin!(screen_and_confirm(&self.aws, &self.sink, notice));
        if let Ok(decision) = timeout(patience, &mut screening).await {
            return decision;
        }
        if !is_hurried && part.blocks_others() {
            *lock(&self.last_slow_look_up) = Some(Instant::now());
        }
        // Ten that were kept would fill every receive, and nothing behind them would be read.
        part.let_others_pass(OnBacklog::Delete);
        screening.await
    }

    /// Whether the instance has no node for certain, and the engine has heard of enough like it.
    async fn is_part_of_a_flood(&self, event: &InterruptionEvent, part: &MessagePart) -> bool {
        let (id, dns_name) = (&event.instance_id, &event.instance.local_hostname);
        // The engine makes no request for an event that it ignores.
        if event.kind == Kind::Launch
            || self.sink.action(event) == Some(Action::Ignore)
            || matches!(self.aws.presence(id), Presence::InZone(_))
            || lock(&self.reported).take()
        {
            return false;
        }
        // A node that is known answers at once. Otherwise this waits for a list.
        let mut has_node = std::pin::pin!(self.aws.has_node(id, dns_name));
        if let Some(answer) = (&mut has_node).now_or_never() {
            return answer == Some(false);
        }
        self.spare_backlog(part);
        has_node.await == Some(false)
    }

    /// Keeps an event that is probably another cluster's in memory only, if others wait behind it.
    fn spare_backlog(&self, part: &MessagePart) {
        if self.in_flight.is_fifo() && self.in_flight.has_backlog() {
            part.finish();
        }
    }

    /// Completes the hook and deletes the message, without any work.
    async fn release(&self, event: &InterruptionEvent, part: &Arc<MessagePart>) -> Delivery {
        let receipt = AwsReceipt::new(&self.aws, event, Some(part.clone()), true);
        let (began, mut backoff) = (Instant::now(), backoff());
        while receipt.settle(Settlement::Dismissed).await.is_err()
            && began.elapsed() < RELEASE_PATIENCE
        {
            part.let_others_pass(OnBacklog::Delete);
            sleep(backoff.next_delay()).await;
        }
        Delivery::Settled
    }

    fn log_skipped(&self, event: &InterruptionEvent, reason: &'static str) {
        let mut skips = lock(&self.skips);
        if skips
            .entry(reason)
            .or_insert_with(|| Allowance::new(1))
            .take()
        {
            tracing::info!("instance-id" = event.instance_id, kind = %event.kind, reason, "Skipping an event; more of its like are logged once a minute");
        } else {
            tracing::debug!("instance-id" = event.instance_id, kind = %event.kind, reason, "Skipping an event");
        }
    }
}
