//! Keeps the calls that a crowd of held messages needs from growing faster than the crowd.
//!
//! Ten times the nodes take ten times as long to drain, so at a fixed visibility timeout their
//! messages would need a hundred times the extensions.

use nth_core::{Action, Progress, Snapshots, Step};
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
    // A drain with a deadline goes on, and counts as marked, even if its record was not written.
    for snapshot in snapshots.all().iter().filter(|it| !it.mark_refused) {
        for (_, progress) in snapshot.history.iter().map(|item| &**item) {
            if let Progress::Step {
                work,
                step: Step::Marked(Action::Drain),
                ..
            } = progress
            {
                let ids = work
                    .events
                    .iter()
                    .map(|(record, _)| record.event.id.clone());
                saved.extend(ids.map(|id| (work.instance_id.clone(), id)));
            }
        }
    }
    saved
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;
    use nth_core::{EventRecord, InterruptionEvent, Kind, Timestamp, Work, testing};
    use std::sync::Arc;

    #[test]
    fn only_the_events_that_were_written_on_the_node_count_as_saved() {
        let (snapshots, now) = (Snapshots::default(), Timestamp::UNIX_EPOCH);
        let work = |ids: &[&str]| {
            let event = |id: &&str| Arc::new(InterruptionEvent::new(*id, Kind::Spot, "i-1", now));
            let events = ids
                .iter()
                .map(|id| (EventRecord::new(event(id), now), Action::Drain));
            Work::new("i-1", events.collect())
        };
        let saved_after = |ids, step| {
            let (job, _changes, mut steps) = testing::job(work(ids));
            job.report(step);
            let reported = steps.next().now_or_never().flatten().unwrap();
            snapshots.apply(now, reported.1.clone());
            Vec::from_iter(saved_drains(&snapshots).into_iter().map(|(_, id)| id))
        };
        snapshots.apply(now, Progress::Started(work(&["first"]).into()));
        let found = || Step::NodeFound(Arc::default());
        assert!(saved_after(&["first"][..], found()).is_empty());
        assert_eq!(
            saved_after(&["first"], Step::Marked(Action::Drain)),
            ["first"]
        );
        assert_eq!(saved_after(&["first", "joined"], found()), ["first"]);
        let (mark, reason) = ("cordon".into(), "timed out".into());
        assert!(saved_after(&["first"], Step::MarkRefused { mark, reason }).is_empty());
    }

    #[test]
    fn the_extension_grows_with_the_crowd_within_a_limit() {
        let seconds = |held| extension(Duration::from_secs(20), held).map(|it| it.as_secs());
        let extensions = [0, 100, 101, 1000, 20_000].map(seconds);
        assert_eq!(extensions, [None, None, Some(40), Some(200), Some(600)]);
    }
}
