//! Keeps a store current, with a list and then a watch.
//!
//! kube's own reflector lists outside our limiter, and would list without the permission to watch.

use super::{
    call::{Call, ListCall, ObjectList},
    cluster::Cluster,
    limiter::Priority,
    store::{Key, Store, Watchable},
};
use crate::{error::Error, lock, weak_map::WeakMap};
use futures::TryStreamExt;
use kube::api::{WatchEvent, WatchParams};
use nth_core::Backoff;
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

/// How soon a permission that was refused is tried again.
const RETRY_REFUSED: Duration = Duration::from_secs(600);
/// How soon a custom resource that is not installed is looked for again.
const RETRY_MISSING: Duration = Duration::from_secs(30);
/// The server ends each watch after this, which bounds how long a dead connection can pass for a quiet one.
const WATCH_SECONDS: u32 = 60;
const WATCH_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
/// In a storm, a watch that has caught up rests this long. Events cost less when read together.
const STORM_PAUSE: Duration = Duration::from_millis(100);
const CAUGHT_UP: Duration = Duration::from_millis(1);
/// A process that is short of CPU waits for each event too, and must not rest after each.
const BETWEEN_PAUSES: Duration = Duration::from_millis(25);
/// The pause after a 429.
const SHED_PAUSE: Duration = Duration::from_secs(2);
/// The store counts as in sync through so many of them, since its readers would list in its place.
const MOST_SHED_IN_SYNC: u32 = 3;

/// The watch runs for as long as the reflector is held.
pub(crate) struct Reflector<T> {
    store: Arc<Mutex<Store<T>>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Watchable> Reflector<T> {
    pub fn start(cluster: &Cluster, list: ListCall) -> Arc<Self> {
        let store = Arc::new(Mutex::new(Store::new()));
        let task = tokio::spawn(keep_current(cluster.clone(), list, store.clone()));
        Arc::new(Self {
            store,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// The group's members, if the store is in sync.
    pub fn group(&self, group: &str) -> Option<ObjectList<T>> {
        lock(&self.store).group(group)
    }

    /// The group's members, however far behind the store is.
    pub fn last_seen(&self, group: &str) -> Vec<Arc<T>> {
        lock(&self.store).members(group)
    }

    pub fn is_in_sync(&self) -> bool {
        lock(&self.store).live == Some(true)
    }

    /// One object, however far behind the store is.
    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        lock(&self.store).get(key)
    }

    /// For how long the watch has brought nothing, for any group.
    pub fn silence(&self) -> Duration {
        lock(&self.store).heard.elapsed()
    }

    /// Signals each change to the group, and each time the store gains or loses sync.
    pub fn changes(&self, group: &str) -> watch::Receiver<()> {
        lock(&self.store).changes(group)
    }

    /// Waits until the first attempt to sync has succeeded or failed.
    pub async fn settled(&self) {
        let mut changes = self.changes("");
        while lock(&self.store).live.is_none() && changes.changed().await.is_ok() {}
    }
}

async fn keep_current<T: Watchable>(cluster: Cluster, list: ListCall, store: Arc<Mutex<Store<T>>>) {
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
    let (mut listed, mut shed) = (false, 0);
    loop {
        let heard = lock(&store).heard;
        let Err(error) = follow(&cluster, &list, &store, &mut listed, &mut backoff).await;
        if error.code() == Some(429) && listed {
            let is_in_a_row = lock(&store).heard == heard;
            shed = if is_in_a_row { shed + 1 } else { 1 };
            if shed > MOST_SHED_IN_SYNC {
                lock(&store).set_live(false);
            }
            sleep(SHED_PAUSE.mul_f64(1.0 + fastrand::f64() / 4.0)).await;
            continue;
        }
        lock(&store).set_live(false);
        // Any other answer may mean that the version is too old or, after a restore, too new.
        listed &= error.code().is_none();
        if error.code() == Some(403) && backoff.failures() == 0 {
            cluster.note_missing(T::WATCH.0, T::WATCH.1);
            sleep(RETRY_REFUSED).await;
        } else if error.code() == Some(403) {
            // A server that has just restarted refuses everyone until it has read its roles.
            backoff.reset();
            sleep(Duration::from_secs(2)).await;
        } else if error.code() == Some(404) && backoff.failures() > 2 {
            sleep(RETRY_MISSING).await;
        } else {
            tracing::debug!(error = nth_core::error_chain(&error), "Watch interrupted");
            sleep(backoff.next_delay()).await;
        }
    }
}

async fn follow<T: Watchable>(
    cluster: &Cluster,
    list: &ListCall,
    store: &Mutex<Store<T>>,
    listed: &mut bool,
    backoff: &mut Backoff,
) -> Result<std::convert::Infallible, Error> {
    if !*listed {
        // The list may be huge, and is of no use without the permission to watch.
        let probe = list.clone().fields("metadata.name=nth-permission-probe");
        drop(cluster.watch::<T>(&watch_call::<T>(&probe, 0)).await?);
        lock(store).clear();
        let version = cluster
            .list_each(list, Priority::Mark, |item| lock(store).put(item))
            .await?;
        lock(store).version = version;
        *listed = true;
    }
    loop {
        let call = watch_call::<T>(list, lock(store).version);
        let mut events = cluster.watch::<T>(&call).await?;
        let at_least = sleep(Duration::from_millis(500));
        let ends = Instant::now() + WATCH_TIMEOUT;
        lock(store).set_live(true);
        let (mut asked, mut rested) = (Instant::now(), Instant::now());
        while let Some(event) = timeout_at(ends, events.try_next())
            .await
            .map_err(|_| call.unreachable("the watch went silent"))?
            .map_err(|error| call.unreachable(error))?
        {
            if asked.elapsed() >= CAUGHT_UP
                && rested.elapsed() >= BETWEEN_PAUSES
                && cluster.is_crowded()
            {
                sleep(STORM_PAUSE).await;
                rested = Instant::now();
            }
            let mut store = lock(store);
            store.heard = Instant::now();
            match event {
                WatchEvent::Added(item) | WatchEvent::Modified(item) => {
                    store.version = item.version();
                    store.put(item);
                }
                WatchEvent::Deleted(item) => {
                    store.version = item.version();
                    store.remove(&item.key());
                }
                WatchEvent::Bookmark(mark) => {
                    store.version = mark.metadata.resource_version.parse().unwrap_or_default();
                }
                WatchEvent::Error(status) => return Err(call.refused(*status)),
            }
            backoff.reset();
            asked = Instant::now();
        }
        at_least.await;
    }
}

fn watch_call<T: Watchable>(list: &ListCall, version: u64) -> Call {
    let params = WatchParams {
        label_selector: list.params.label_selector.clone(),
        field_selector: list.params.field_selector.clone(),
        ..WatchParams::default().timeout(WATCH_SECONDS)
    };
    let request = list.collection.watch(&params, &version.to_string());
    Call::new(T::WATCH.0, request)
}

/// Reflectors that are started on demand, and shared for as long as anyone holds them.
pub(crate) struct Reflectors<T>(WeakMap<Reflector<T>>);

impl<T> Default for Reflectors<T> {
    fn default() -> Self {
        Self(WeakMap::default())
    }
}

impl<T: Watchable> Reflectors<T> {
    pub fn of(&self, cluster: &Cluster, list: &ListCall) -> Arc<Reflector<T>> {
        let key = format!("{:?}", (&list.collection, &list.params));
        let start = || Reflector::start(cluster, list.clone());
        self.0.get_or_start(&key, start)
    }
}
