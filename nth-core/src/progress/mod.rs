//! What observers see: each piece of progress, and the snapshot of the instance that it changed.

mod fold;
mod items;
mod publisher;
mod repeats;
mod snapshot;
mod table;
#[cfg(test)]
mod tests;

pub use items::{Blocker, Duty, NodeInfo, PodExit, PodRef, Progress, Step};
pub(crate) use publisher::Publisher;
pub use publisher::Subscription;
pub use snapshot::{Change, EventState, EventStatus, Phase, PodStatus, Snapshot, Update};
pub use table::Snapshots;
