//! Keeps the calls that a crowd of held messages needs from growing faster than the crowd.
//!
//! Ten times the nodes take ten times as long to drain, so at a fixed visibility timeout their
//! messages would need a hundred times the extensions.

use nth_core::{Action, Snapshots};
use std::{collections::HashSet, time::Duration};

/// Up to this many messages, each is extended by one visibility timeout at a time.
const FEW: usize = 100;
const LONGEST_EXTENSION: Duration = Duration::from_secs(600);

/// An instance's id, and that of one of its events.
pub(super) type EventKey = (String, String);

/// For how long a message whose drain is saved is hidden, if that is longer than usual.
pub(super) fn extension(visibility: Duration, held: usize) -> Option<Duration> {
    let times = u32::try_from(held.div_ceil(FEW)).unwrap_or(u32::MAX);
    let longer = visibility.saturating_mul(times).min(LONGEST_EXTENSION);
    (longer > visibility).then_some(longer)
}

/// The events whose drain is saved on their Node. A successor resumes those without their message.
pub(super) fn saved_drains(snapshots: &Snapshots) -> HashSet<EventKey> {
    let mut saved = HashSet::new();
    for snapshot in snapshots.all() {
        if snapshot.marked == Some(Action::Drain) {
            let events = snapshot.events.iter().filter(|it| it.node_found);
            let ids = events.map(|it| it.record.event.id.clone());
            saved.extend(ids.map(|id| (snapshot.instance_id.clone(), id)));
        }
    }
    saved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extension_grows_with_the_crowd_within_a_limit() {
        let seconds = |held| extension(Duration::from_secs(20), held).map(|it| it.as_secs());
        let extensions = [0, 100, 101, 1000, 20_000].map(seconds);
        assert_eq!(extensions, [None, None, Some(40), Some(200), Some(600)]);
    }
}
