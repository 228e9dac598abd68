//! Keeps a drain's requests back while many others are ahead of them.
//!
//! A request that waits for its turn has a task of its own, and a storm would have 10,000. One
//! place in line for the whole node costs less, and its pods leave no later.

use crate::{Cluster, api::Priority};
use jiff::{SignedDuration, Timestamp};
use tokio_util::task::AbortOnDropHandle;

#[derive(Default)]
pub(super) enum PlaceInLine {
    #[default]
    NotTaken,
    Waiting(AbortOnDropHandle<()>),
    Reached,
}

impl PlaceInLine {
    /// Whether requests may be made. The first call takes a place, if the line is long.
    pub fn is_reached(&mut self, cluster: &Cluster, deadline: Option<Timestamp>) -> bool {
        if let Self::NotTaken = self {
            // Just behind the requests of other nodes with the same deadline.
            let behind = deadline.and_then(|at| at.checked_add(SignedDuration::new(0, 1)).ok());
            *self = match behind.filter(|_| cluster.is_crowded()) {
                Some(behind) => {
                    let turn = cluster.wait_for_turn(Priority::Deadline(behind));
                    Self::Waiting(AbortOnDropHandle::new(tokio::spawn(turn)))
                }
                None => Self::Reached,
            };
        }
        matches!(self, Self::Reached)
    }

    /// For a new deadline, which has another place.
    pub fn give_up(&mut self) {
        if let Self::Waiting(_) = self {
            *self = Self::NotTaken;
        }
    }

    /// Ends when the wait does, and never if there is none. Safe to cancel.
    pub async fn advanced(&mut self) {
        let Self::Waiting(turn) = self else {
            return std::future::pending().await;
        };
        let _ = turn.await;
        *self = Self::Reached;
    }
}
