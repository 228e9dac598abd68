//! One group of objects as it changes: from a reflector while that is in sync, else by polling.

use super::{
    call::{ListCall, ObjectList},
    cluster::Cluster,
    limiter::Priority,
    reflector::Reflector,
    store::Watchable,
};
use crate::error::Error;
use futures::{StreamExt, stream::BoxStream};
use std::{sync::Arc, time::Duration};
use tokio::{sync::watch, time::timeout};

const QUICKEST_POLL: Duration = Duration::from_millis(200);
const SLOWEST_POLL: Duration = Duration::from_millis(1500);
/// A reflector that has been this quiet is checked, in case its connection has died unnoticed.
const VERIFY_AFTER: Duration = Duration::from_secs(20);

pub(crate) struct Watcher<T>(BoxStream<'static, Result<ObjectList<T>, Error>>);

struct State<T> {
    cluster: Cluster,
    reflector: Arc<Reflector<T>>,
    group: Arc<str>,
    changes: watch::Receiver<()>,
    list: ListCall,
    /// `None` before the first list.
    interval: Option<Duration>,
    first_priority: Priority,
    last_listed: Vec<u64>,
}

impl<T: Watchable> Watcher<T> {
    /// `list` must list at least the members of the reflector's `group`.
    pub fn new(
        cluster: &Cluster,
        reflector: Arc<Reflector<T>>,
        group: Arc<str>,
        list: ListCall,
        priority: Priority,
    ) -> Self {
        let state = Box::new(State {
            cluster: cluster.clone(),
            changes: reflector.changes(&group),
            reflector,
            group,
            list,
            interval: None,
            first_priority: priority,
            last_listed: Vec::new(),
        });
        Self(
            futures::stream::unfold(state, async |mut state| Some((state.next().await, state)))
                .boxed(),
        )
    }

    /// The first list at once, then one after each change. Safe to cancel.
    pub async fn next(&mut self) -> Result<ObjectList<T>, Error> {
        match self.0.next().await {
            Some(objects) => objects,
            None => std::future::pending().await,
        }
    }
}

impl<T: Watchable> State<T> {
    async fn next(&mut self) -> Result<ObjectList<T>, Error> {
        let (mut trusted, mut priority) = (true, self.first_priority);
        if let Some(interval) = self.interval {
            trusted = if self.reflector.group(&self.group).is_some() {
                self.changes_or_falls_silent().await
            } else {
                timeout(interval, self.changes.changed()).await.is_ok()
            };
            priority = Priority::Background;
        }
        let slower = self.interval.map_or(QUICKEST_POLL, |interval| {
            (interval * 3 / 2).min(SLOWEST_POLL)
        });
        self.interval = Some(slower);
        if let Some(objects) = self.reflector.group(&self.group).filter(|_| trusted) {
            return Ok(objects);
        }
        let mut objects = tokio::select! {
            listed = Box::pin(self.cluster.list_cached::<T>(&self.list, priority)) => listed?,
            // In a storm the poll waits long for its turn, and the reflector may speak first.
            objects = next_change(&self.reflector, &self.group, &mut self.changes), if !trusted => return Ok(objects),
        };
        objects
            .items
            .retain(|item| item.groups().any(|group| *group == self.group));
        let mut versions: Vec<u64> = objects.items.iter().map(|item| item.version()).collect();
        versions.sort_unstable();
        if versions != self.last_listed {
            self.interval = Some(QUICKEST_POLL);
            self.last_listed = versions;
        }
        Ok(objects)
    }

    /// True for a change. Other groups' changes show that the watch is alive, which in a storm
    /// spares a list for each node that waits for its turn.
    async fn changes_or_falls_silent(&mut self) -> bool {
        let mut wait = VERIFY_AFTER;
        while !wait.is_zero() {
            if timeout(wait, self.changes.changed()).await.is_ok() {
                return true;
            }
            wait = VERIFY_AFTER.saturating_sub(self.reflector.silence());
        }
        false
    }
}

async fn next_change<T: Watchable>(
    reflector: &Reflector<T>,
    group: &str,
    changes: &mut watch::Receiver<()>,
) -> ObjectList<T> {
    while changes.changed().await.is_ok() {
        if let Some(objects) = reflector.group(group) {
            return objects;
        }
    }
    std::future::pending().await
}
