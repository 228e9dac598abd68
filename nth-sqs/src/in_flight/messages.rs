//! Extends, deletes and gives back messages, in batches.

use super::crowd::{self, EventKey};
use crate::{Aws, Error, allowance::Allowance, backoff, lock};
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
};
use futures::StreamExt;
use nth_core::SourceHealth;
use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

const EXTEND: &str = "sqs:ChangeMessageVisibility";
const DELETE: &str = "sqs:DeleteMessage";
const CALLS_AT_ONCE: usize = 8;
/// The most messages that one call takes or gives.
pub(crate) const BATCH: usize = 10;
/// How long a FIFO message is hidden at first. One that yields returns to the queue this often.
const YIELD_INTERVAL: Duration = Duration::from_secs(2);
/// With more in hand, a message that is given up is forgotten, or a flood of them would stop the
/// reading. It is otherwise remembered, to be made visible at shutdown.
const MOST_WITH_RELEASED: usize = 5000;
/// While many messages are in hand, a finished one waits this long for others to share its call.
const DELETE_PATIENCE: Duration = Duration::from_secs(1);
const WARNINGS_A_MINUTE: u32 = 20;

pub(crate) struct InFlight {
    aws: Aws,
    pub url: String,
    slots: Mutex<HashMap<Arc<str>, Slot>>,
    serials: AtomicU64,
    to_delete: Notify,
    to_extend: Notify,
    may_extend: AtomicBool,
    /// The last receive was full, so more messages wait behind it.
    has_backlog: AtomicBool,
    warnings: Mutex<Allowance>,
    health: SourceHealth,
}

struct Slot {
    serial: u64,
    /// The newest one: an older handle may delete nothing.
    handle: String,
    state: State,
    received: Instant,
    hidden_until: Instant,
    /// Its event, if it has only one.
    event: Option<EventKey>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Held,
    /// Still worked on, but left to return again and again, so that the rest of its FIFO group gets through.
    Yielding(OnBacklog),
    /// Still worked on, but SQS will not hide it any longer. It is held again when it comes back.
    Lapsed,
    ToDelete,
    /// No longer worked on; it returns to the queue by itself.
    Released,
}

/// What becomes of a message that yields, once a backlog forms behind it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnBacklog {
    /// Each such message slows the queue, and spot warnings cannot wait.
    Delete,
    Keep,
}

/// A message's id and the handle that a call uses.
type Entry = (Arc<str>, String);

/// One entry's result. A fault of ours, such as an expired handle, is not cured by a retry.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reply {
    Done,
    Rejected,
    Retry,
}

impl InFlight {
    pub fn new(aws: Aws, url: String) -> Self {
        Self {
            health: aws.0.health.source("SQS_ACKNOWLEDGEMENT"),
            may_extend: AtomicBool::new(true),
            has_backlog: AtomicBool::new(false),
            warnings: Mutex::new(Allowance::new(WARNINGS_A_MINUTE)),
            aws,
            url,
            slots: Mutex::default(),
            serials: AtomicU64::new(0),
            to_delete: Notify::new(),
            to_extend: Notify::new(),
        }
    }

    pub fn len(&self) -> usize {
        lock(&self.slots).len()
    }

    pub fn is_fifo(&self) -> bool {
        self.url.trim_end_matches('/').ends_with(".fifo")
    }

    fn visibility_seconds(&self) -> i32 {
        self.aws
            .0
            .settings
            .visibility_timeout
            .as_secs()
            .clamp(1, 12 * 3600) as i32
    }

    pub fn visibility(&self) -> Duration {
        Duration::from_secs(self.visibility_seconds().unsigned_abs().into())
    }

    /// For how long the next receive hides its messages. A FIFO message is saved within moments or
    /// must yield, which needs no permission this way. In an outage that would only add deliveries.
    pub fn first_visibility(&self) -> Duration {
        let is_stuck = |slot: &Slot| {
            matches!(slot.state, State::Held | State::Lapsed)
                && slot.received.elapsed() >= YIELD_INTERVAL
        };
        if !self.is_fifo()
            || self.aws.0.settings.dry_run
            || lock(&self.slots).values().any(is_stuck)
        {
            return self.visibility();
        }
        self.visibility().min(YIELD_INTERVAL)
    }

    pub fn set_backlog(&self, has_backlog: bool) {
        self.has_backlog.store(has_backlog, Ordering::Relaxed);
    }

    pub fn has_backlog(&self) -> bool {
        self.has_backlog.load(Ordering::Relaxed)
    }

    /// Takes charge of a message, and gives this delivery's serial. `None` for one that is in hand
    /// already, whose new handle is noted.
    pub(super) fn hold(&self, id: Arc<str>, handle: String, hidden_for: Duration) -> Option<u64> {
        let hidden_until = Instant::now() + hidden_for;
        let mut slots = lock(&self.slots);
        self.to_extend.notify_one();
        if let Some(slot) = slots
            .get_mut(&id)
            .filter(|slot| slot.state != State::Released)
        {
            (slot.handle, slot.hidden_until) = (handle, hidden_until);
            if slot.state == State::Lapsed {
                slot.state = State::Held;
            }
            self.make_way(&id, slot);
            return None;
        }
        let serial = self.serials.fetch_add(1, Ordering::Relaxed);
        slots.insert(
            id,
            Slot {
                serial,
                handle,
                state: State::Held,
                received: Instant::now(),
                hidden_until,
                event: None,
            },
        );
        Some(serial)
    }

    pub(super) fn set_event(&self, id: &str, event: EventKey) {
        if let Some(slot) = lock(&self.slots).get_mut(id) {
            slot.event = Some(event);
        }
    }

    pub(super) fn start_yielding(&self, id: &str, on_backlog: OnBacklog) {
        let mut slots = lock(&self.slots);
        if let Some(slot) = slots
            .get_mut(id)
            .filter(|slot| slot.state != State::ToDelete)
        {
            slot.state = State::Yielding(on_backlog);
            self.make_way(id, slot);
        }
    }

    fn make_way(&self, message_id: &str, slot: &mut Slot) {
        if slot.state == State::Yielding(OnBacklog::Delete) && self.has_backlog() {
            if lock(&self.warnings).take() {
                tracing::warn!(
                    message_id,
                    "Deleting a message before its work is done, as its FIFO queue has a backlog; a restart would lose it"
                );
            }
            slot.state = State::ToDelete;
            self.to_delete.notify_one();
        }
    }

    pub(super) fn delete(&self, id: &str) {
        if let Some(slot) = lock(&self.slots).get_mut(id) {
            slot.state = State::ToDelete;
            self.to_delete.notify_one();
        }
    }

    pub(super) fn release(&self, id: &str, serial: u64) {
        let mut slots = lock(&self.slots);
        if let Some(slot) = slots
            .get_mut(id)
            .filter(|slot| slot.serial == serial && slot.state != State::ToDelete)
        {
            slot.state = State::Released;
            if slots.len() > MOST_WITH_RELEASED {
                slots.remove(id);
            }
        }
    }

    pub async fn keep(self: Arc<Self>) {
        let deleting = async {
            let mut backoff = backoff();
            loop {
                if self.delete_finished().await {
                    backoff.reset();
                    self.to_delete.notified().await;
                    // On a FIFO queue, the wait would keep back the message's whole group.
                    if self.len() > BATCH && !self.is_fifo() {
                        sleep(DELETE_PATIENCE.min(self.visibility() / 8)).await;
                    }
                } else {
                    sleep(backoff.next_delay()).await;
                }
            }
        };
        let extending = async {
            loop {
                let _ = timeout(self.visibility(), self.to_extend.notified()).await;
                while self.len() > 0 {
                    let shortest = if self.is_fifo() {
                        YIELD_INTERVAL * 2
                    } else {
                        Duration::MAX
                    };
                    sleep(self.visibility().min(shortest) / 8).await;
                    let late = Instant::now() + YIELD_INTERVAL;
                    let slow = self.select(|slot| {
                        matches!(slot.state, State::Yielding(_)) && slot.hidden_until > late
                    });
                    futures::future::join(self.extend_held(), self.set_visibility(&slow, 0)).await;
                }
            }
        };
        futures::future::join(deleting, extending).await;
    }

    /// Deletes what is finished, and makes the rest visible so that a successor gets it at once.
    pub async fn close(&self) {
        let unfinished =
            self.select(|slot| slot.state != State::ToDelete && slot.hidden_until > Instant::now());
        futures::future::join(self.delete_finished(), self.set_visibility(&unfinished, 0)).await;
    }

    fn select(&self, wanted: impl Fn(&Slot) -> bool) -> Vec<Entry> {
        let slots = lock(&self.slots);
        slots
            .iter()
            .filter(|(_, slot)| wanted(slot))
            .map(|(id, slot)| (id.clone(), slot.handle.clone()))
            .collect()
    }

    /// False if any must be tried again.
    async fn delete_finished(&self) -> bool {
        let finished = self.select(|slot| slot.state == State::ToDelete);
        let replies = self.in_batches(&finished, |batch| async move {
            let entries = batch
                .iter()
                .enumerate()
                .filter_map(|(position, (_, handle))| {
                    DeleteMessageBatchRequestEntry::builder()
                        .id(position.to_string())
                        .receipt_handle(handle)
                        .build()
                        .ok()
                });
            let request = self
                .aws
                .0
                .sqs
                .delete_message_batch()
                .queue_url(&self.url)
                .set_entries(Some(entries.collect()));
            Ok(request.send().await.map_err(Error::of(DELETE))?.failed)
        });
        let replies = replies.await;
        let mut slots = lock(&self.slots);
        let mut all_done = true;
        for ((id, handle), reply) in finished.iter().zip(replies) {
            // If it was delivered again meanwhile, only the new handle is sure to delete it.
            if reply == Reply::Retry || slots.get(id).is_some_and(|slot| slot.handle != *handle) {
                all_done = false;
            } else {
                slots.remove(id);
            }
        }
        all_done
    }

    async fn extend_held(&self) {
        let began = Instant::now();
        lock(&self.slots)
            .retain(|_, slot| slot.state != State::Released || slot.hidden_until > began);
        let soon = began + self.visibility() * 5 / 8;
        let is_due = |slot: &Slot| slot.state == State::Held && slot.hidden_until < soon;
        let (mut due, mut saved) = (self.select(is_due), Vec::new());
        let held = (lock(&self.slots).values())
            .filter(|slot| slot.state == State::Held)
            .count();
        let longer = crowd::extension(self.visibility(), held).filter(|_| !due.is_empty());
        if longer.is_some() {
            let drains = crowd::saved_drains(&self.aws.0.health.snapshots());
            let slots = lock(&self.slots);
            (saved, due) = due.into_iter().partition(|(id, _)| {
                let event = slots.get(id).and_then(|slot| slot.event.as_ref());
                event.is_some_and(|event| drains.contains(event))
            });
        }
        self.extend(&due, self.visibility()).await;
        self.extend(&saved, longer.unwrap_or_default()).await;
    }

    async fn extend(&self, due: &[Entry], by: Duration) {
        let began = Instant::now();
        let replies = self.set_visibility(due, by.as_secs() as i32).await;
        let mut slots = lock(&self.slots);
        for ((id, handle), reply) in due.iter().zip(replies) {
            match (
                slots.get_mut(id).filter(|slot| slot.handle == *handle),
                reply,
            ) {
                (Some(slot), Reply::Done) => slot.hidden_until = began + by,
                (Some(slot), Reply::Rejected) if slot.state == State::Held => {
                    slot.state = State::Lapsed
                }
                _ => {}
            }
        }
    }

    async fn set_visibility(&self, entries: &[Entry], seconds: i32) -> Vec<Reply> {
        if !self.may_extend.load(Ordering::Relaxed) {
            return Vec::new();
        }
        self.in_batches(entries, |batch| async move {
            let entries = batch.iter().enumerate().filter_map(|(position, (_, handle))| {
                let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(position.to_string());
                entry.receipt_handle(handle).visibility_timeout(seconds).build().ok()
            });
            let request = self.aws.0.sqs.change_message_visibility_batch().queue_url(&self.url);
            match request.set_entries(Some(entries.collect())).send().await.map_err(Error::of(EXTEND)) {
                Err(error) if error.is_denied() => {
                    if self.may_extend.swap(false, Ordering::Relaxed) {
                        tracing::info!(permission = EXTEND, "Permission not granted; a message is delivered again while its work runs");
                    }
                    Ok(Vec::new())
                }
                other => Ok(other?.failed),
            }
        })
        .await
    }

    /// One reply for each entry, in order. `call` returns a batch's failures, whose ids are positions in it.
    async fn in_batches<'a, F>(
        &self,
        entries: &'a [Entry],
        call: impl Fn(&'a [Entry]) -> F,
    ) -> Vec<Reply>
    where
        F: Future<Output = Result<Vec<BatchResultErrorEntry>, Error>>,
    {
        // Every call that changes the queue passes here.
        if self.aws.0.settings.dry_run {
            return vec![Reply::Done; entries.len()];
        }
        let mut calls = Vec::new();
        for batch in entries.chunks(BATCH) {
            let call = Box::pin(call(batch));
            calls.push(async move { self.replies(batch.len(), call.await) });
        }
        futures::stream::iter(calls)
            .buffered(CALLS_AT_ONCE)
            .concat()
            .await
    }

    fn replies(
        &self,
        count: usize,
        failures: Result<Vec<BatchResultErrorEntry>, Error>,
    ) -> Vec<Reply> {
        let failures = match failures {
            Ok(failures) => failures,
            Err(error) => {
                self.health.failed(&error);
                return vec![Reply::Retry; count];
            }
        };
        self.health.succeeded();
        let mut replies = vec![Reply::Done; count];
        for failure in failures {
            if let Some(reply) = failure
                .id
                .parse()
                .ok()
                .and_then(|position: usize| replies.get_mut(position))
            {
                *reply = if failure.sender_fault {
                    Reply::Rejected
                } else {
                    Reply::Retry
                };
            }
        }
        replies
    }
}
