//! The queue's messages, and the rules of their delivery.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::wire::Refusal;

/// The kind of queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueOptions {
    /// Whether a message in flight blocks its group.
    pub fifo: bool,
    /// After this many receives, the next moves a message to the dead-letter queue.
    pub max_receives: Option<usize>,
}

/// A message that was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MessageId(pub(super) usize);

/// What has happened to a message.
#[derive(Clone, Debug)]
pub struct MessageStatus {
    /// When it was sent.
    pub sent: Instant,
    /// When it was delivered, each time.
    pub receives: Vec<Instant>,
    /// The timeouts that its visibility was changed to.
    pub visibility_changes: Vec<Duration>,
    /// Whether a receive could get it now.
    pub visible: bool,
    /// When it was deleted.
    pub deleted: Option<Instant>,
    /// Whether it went to the dead-letter queue.
    pub dead_lettered: bool,
}

pub(super) struct Message {
    pub id: MessageId,
    pub body: String,
    pub group: String,
    pub sent: Timestamp,
    pub status: MessageStatus,
    hidden_until: Option<Instant>,
}

impl Message {
    /// The handle of its latest receive.
    pub fn receipt_handle(&self) -> String {
        format!("{}/{}", self.id.0, self.status.receives.len())
    }
}

#[derive(Default)]
pub(super) struct Queue {
    pub options: QueueOptions,
    pub entries_to_fail: usize,
    /// Every message ever sent. The two sets hold indices into it.
    messages: Vec<Message>,
    visible: BTreeSet<usize>,
    in_flight: BTreeSet<(Instant, usize)>,
}

impl Queue {
    pub fn name(&self) -> &'static str {
        if self.options.fifo { "nth.fifo" } else { "nth" }
    }

    pub fn send(&mut self, body: String, group: &str, sent: Timestamp) -> MessageId {
        let id = MessageId(self.messages.len());
        self.messages.push(Message {
            id,
            body,
            group: group.into(),
            sent,
            hidden_until: None,
            status: MessageStatus {
                sent: Instant::now(),
                receives: Vec::new(),
                visibility_changes: Vec::new(),
                visible: true,
                deleted: None,
                dead_lettered: false,
            },
        });
        self.visible.insert(id.0);
        id
    }

    pub fn redeliver(&mut self, MessageId(index): MessageId) {
        self.take_out(index);
        self.messages[index].status.deleted = None;
        self.visible.insert(index);
    }

    pub fn receive(&mut self, limit: usize, timeout: Duration) -> Vec<&Message> {
        self.lapse();
        let blocked: HashSet<_> = (self.in_flight.iter())
            .filter(|_| self.options.fifo)
            .map(|&(_, index)| &self.messages[index].group)
            .collect();
        let (mut taken, mut dead) = (Vec::new(), Vec::new());
        for &index in &self.visible {
            let message = &self.messages[index];
            if taken.len() == limit {
                break;
            } else if blocked.contains(&message.group) {
                continue;
            }
            match self.options.max_receives {
                Some(most) if message.status.receives.len() >= most => dead.push(index),
                _ => taken.push(index),
            }
        }
        for index in dead {
            self.take_out(index);
            self.messages[index].status.dead_lettered = true;
        }
        for &index in &taken {
            self.hide(index, timeout);
            self.messages[index].status.receives.push(Instant::now());
        }
        taken.iter().map(|&index| &self.messages[index]).collect()
    }

    /// An old handle succeeds, yet deletes nothing.
    pub fn delete(&mut self, handle: &str) -> Result<(), Refusal> {
        if let Some(index) = self.resolve(handle)? {
            self.take_out(index);
            let status = &mut self.messages[index].status;
            status.deleted.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    pub fn change_visibility(&mut self, handle: &str, timeout: Duration) -> Result<(), Refusal> {
        self.lapse();
        let index = (self.resolve(handle)?)
            .filter(|&index| self.messages[index].hidden_until.is_some())
            .ok_or_else(|| Refusal::new("MessageNotInflight", "The message is not in flight."))?;
        self.hide(index, timeout);
        self.messages[index].status.visibility_changes.push(timeout);
        Ok(())
    }

    /// When the next message in flight turns visible.
    pub fn next_lapse(&self) -> Option<Instant> {
        self.in_flight.first().map(|&(until, _)| until)
    }

    /// How many messages are visible, and how many in flight.
    pub fn counts(&mut self) -> (usize, usize) {
        self.lapse();
        (self.visible.len(), self.in_flight.len())
    }

    pub fn status(&mut self, MessageId(index): MessageId) -> MessageStatus {
        self.lapse();
        MessageStatus {
            visible: self.visible.contains(&index),
            ..self.messages[index].status.clone()
        }
    }

    pub fn deletes(&self) -> Vec<(MessageId, Instant)> {
        (self.messages.iter())
            .filter_map(|message| Some((message.id, message.status.deleted?)))
            .collect()
    }

    /// The handle's message, unless it has been received again since.
    fn resolve(&self, handle: &str) -> Result<Option<usize>, Refusal> {
        let message = handle
            .split_once('/')
            .and_then(|(index, _)| self.messages.get(index.parse::<usize>().ok()?))
            .ok_or_else(|| Refusal::new("ReceiptHandleIsInvalid", "The handle is invalid."))?;
        Ok((message.receipt_handle() == handle).then_some(message.id.0))
    }

    fn hide(&mut self, index: usize, timeout: Duration) {
        self.take_out(index);
        let until = Instant::now() + timeout;
        self.messages[index].hidden_until = Some(until);
        self.in_flight.insert((until, index));
    }

    fn take_out(&mut self, index: usize) {
        self.visible.remove(&index);
        if let Some(until) = self.messages[index].hidden_until.take() {
            self.in_flight.remove(&(until, index));
        }
    }

    fn lapse(&mut self) {
        let now = Instant::now();
        while let Some(&(until, index)) = self.in_flight.first()
            && until <= now
        {
            self.take_out(index);
            self.visible.insert(index);
        }
    }
}
