//! One group of objects as it changes: from a mirror while that is in sync, else by polling.

use super::{Call, Cluster, Mirror, Mirrored, Priority};
use crate::Error;
use futures::{StreamExt, stream::BoxStream};
use std::{sync::Arc, time::Duration};
use tokio::{sync::watch, time::timeout};

const QUICKEST_POLL: Duration = Duration::from_millis(200);
const SLOWEST_POLL: Duration = Duration::from_millis(1500);
/// A mirror that has been this quiet is checked, in case its connection has died unnoticed.
const DOUBT_AFTER: Duration = Duration::from_secs(20);

/// Objects as of one resource version.
pub(crate) struct Snapshot<T> {
    pub version: u64,
    pub items: Vec<Arc<T>>,
}

pub(crate) struct Feed<T>(BoxStream<'static, Result<Snapshot<T>, Error>>);

struct Source<T> {
    cluster: Cluster,
    mirror: Arc<Mirror<T>>,
    group: Arc<str>,
    changes: watch::Receiver<()>,
    list: Call,
    /// `None` before the first snapshot.
    interval: Option<Duration>,
    first_priority: Priority,
    last_listed: Vec<u64>,
}

impl<T: Mirrored> Feed<T> {
    /// `list` must list at least the members of the mirror's `group`.
    pub fn new(
        cluster: &Cluster,
        mirror: Arc<Mirror<T>>,
        group: Arc<str>,
        list: Call,
        priority: Priority,
    ) -> Self {
        let source = Source {
            cluster: cluster.clone(),
            changes: mirror.changes(&group),
            mirror,
            group,
            list,
            interval: None,
            first_priority: priority,
            last_listed: Vec::new(),
        };
        Self(
            futures::stream::unfold(source, async |mut source| {
                Some((source.next().await, source))
            })
            .boxed(),
        )
    }

    /// The first snapshot at once, then one after each change. Safe to cancel.
    pub async fn next(&mut self) -> Result<Snapshot<T>, Error> {
        match self.0.next().await {
            Some(snapshot) => snapshot,
            None => std::future::pending().await,
        }
    }
}

impl<T: Mirrored> Source<T> {
    async fn next(&mut self) -> Result<Snapshot<T>, Error> {
        let (mut trusted, mut priority) = (true, self.first_priority);
        if let Some(interval) = self.interval {
            let wait = if self.mirror.group(&self.group).is_some() {
                DOUBT_AFTER
            } else {
                interval
            };
            trusted = timeout(wait, self.changes.changed()).await.is_ok();
            priority = Priority::Background;
        }
        let slower = self.interval.map_or(QUICKEST_POLL, |interval| {
            (interval * 3 / 2).min(SLOWEST_POLL)
        });
        self.interval = Some(slower);
        if let Some(snapshot) = self.mirror.group(&self.group).filter(|_| trusted) {
            return Ok(snapshot);
        }
        let mut snapshot = tokio::select! {
            listed = self.cluster.list_cached::<T>(&self.list, priority) => listed?,
            // In a storm the poll waits long for its turn, and the mirror may speak first.
            snapshot = next_mirrored(&self.mirror, &self.group, &mut self.changes), if !trusted => return Ok(snapshot),
        };
        snapshot
            .items
            .retain(|item| item.groups().any(|group| *group == self.group));
        let mut versions: Vec<u64> = snapshot.items.iter().map(|item| item.version()).collect();
        versions.sort_unstable();
        if versions != self.last_listed {
            self.interval = Some(QUICKEST_POLL);
            self.last_listed = versions;
        }
        Ok(snapshot)
    }
}

async fn next_mirrored<T: Mirrored>(
    mirror: &Mirror<T>,
    group: &str,
    changes: &mut watch::Receiver<()>,
) -> Snapshot<T> {
    while changes.changed().await.is_ok() {
        if let Some(snapshot) = mirror.group(group) {
            return snapshot;
        }
    }
    std::future::pending().await
}
