//! Messages that were received and not yet deleted.

mod crowd;
mod held;
mod messages;

pub(crate) use held::{HeldMessage, MessagePart};
pub(crate) use messages::{BATCH, InFlight, OnBacklog};
