//! A local copy of a list, kept current by a watch and indexed by group.

use super::{
    Call, Cluster, Priority, Snapshot,
    watch::{Change, Watch},
};
use crate::{Error, lock};
use nth_core::Backoff;
use serde::de::DeserializeOwned;
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

/// How soon a permission that was refused is tried again.
const RETRY_REFUSED: Duration = Duration::from_secs(600);

/// An object that can be mirrored.
pub(crate) trait Mirrored: DeserializeOwned + Send + Sync + 'static {
    /// The permission to watch it, and what happens without.
    const WATCH: (&'static str, &'static str);

    fn uid(&self) -> &Arc<str>;

    fn version(&self) -> u64;

    /// The keys under which readers look it up.
    fn groups(&self) -> impl Iterator<Item = &Arc<str>>;

    /// Swaps text that many objects repeat for one shared copy.
    fn intern(&mut self, _interner: &mut Interner) {}
}

#[derive(Default)]
pub(crate) struct Interner {
    texts: HashSet<Arc<str>>,
    sweep_at: usize,
}

impl Interner {
    pub fn share(&mut self, text: &mut Arc<str>) {
        if let Some(shared) = self.texts.get(text) {
            *text = shared.clone();
            return;
        }
        if self.texts.len() >= self.sweep_at {
            self.texts.retain(|text| Arc::strong_count(text) > 1);
            self.sweep_at = self.texts.len() * 2 + 64;
        }
        self.texts.insert(text.clone());
    }
}

struct Index<T> {
    by_uid: HashMap<Arc<str>, Arc<T>>,
    by_group: HashMap<Arc<str>, Vec<Arc<T>>>,
    interner: Interner,
    readers: HashMap<Arc<str>, watch::Sender<()>>,
    version: u64,
    /// `None` until the first attempt to watch has ended one way or the other.
    live: Option<bool>,
}

impl<T: Mirrored> Index<T> {
    fn put(&mut self, mut item: T) {
        item.intern(&mut self.interner);
        self.remove(item.uid());
        let item = Arc::new(item);
        for group in item.groups() {
            self.by_group
                .entry(group.clone())
                .or_default()
                .push(item.clone());
            self.wake(group);
        }
        self.by_uid.insert(item.uid().clone(), item);
    }

    fn remove(&mut self, uid: &str) {
        let Some(item) = self.by_uid.remove(uid) else {
            return;
        };
        for group in item.groups() {
            let members = self.by_group.entry(group.clone()).or_default();
            members.retain(|member| !Arc::ptr_eq(member, &item));
            if members.is_empty() {
                self.by_group.remove(group);
            }
            self.wake(group);
        }
    }

    fn wake(&self, group: &str) {
        if let Some(reader) = self.readers.get(group) {
            reader.send_replace(());
        }
    }

    fn set_live(&mut self, live: bool) {
        self.readers.retain(|_, reader| !reader.is_closed());
        if self.live.replace(live) != Some(live) {
            self.readers
                .values()
                .for_each(|reader| reader.send_replace(()));
        }
    }
}

/// The watch runs for as long as the mirror is held.
pub(crate) struct Mirror<T> {
    index: Arc<Mutex<Index<T>>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Mirrored> Mirror<T> {
    pub fn start(cluster: &Cluster, list: Call) -> Arc<Self> {
        let index = Arc::new(Mutex::new(Index {
            by_uid: HashMap::new(),
            by_group: HashMap::new(),
            interner: Interner::default(),
            readers: HashMap::new(),
            version: 0,
            live: None,
        }));
        let task = tokio::spawn(keep_current(cluster.clone(), list, index.clone()));
        Arc::new(Self {
            index,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// The group's members, if the mirror is in sync.
    pub fn group(&self, group: &str) -> Option<Snapshot<T>> {
        let index = lock(&self.index);
        let items = || index.by_group.get(group).cloned().unwrap_or_default();
        (index.live == Some(true)).then(|| Snapshot {
            version: index.version,
            items: items(),
        })
    }

    /// Signals each change to the group, and each time the mirror gains or loses sync.
    pub fn changes(&self, group: &str) -> watch::Receiver<()> {
        lock(&self.index)
            .readers
            .entry(group.into())
            .or_default()
            .subscribe()
    }

    /// Waits until the first attempt to sync has succeeded or failed.
    pub async fn settled(&self) {
        let mut changes = self.changes("");
        while lock(&self.index).live.is_none() && changes.changed().await.is_ok() {}
    }
}

async fn keep_current<T: Mirrored>(cluster: Cluster, list: Call, index: Arc<Mutex<Index<T>>>) {
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
    let mut listed = false;
    loop {
        let Err(error) = follow(&cluster, &list, &index, &mut listed, &mut backoff).await;
        lock(&index).set_live(false);
        // Any answer may mean that the version is too old or, after a restore, too new.
        listed &= error.code().is_none();
        if error.code() == Some(403) && backoff.failures() == 0 {
            cluster.note_missing(T::WATCH.0, T::WATCH.1);
            sleep(RETRY_REFUSED).await;
        } else if error.code() == Some(403) {
            // A server that has just restarted refuses everyone until it has read its roles.
            backoff.reset();
            sleep(Duration::from_secs(2)).await;
        } else {
            tracing::debug!(error = nth_core::error_chain(&error), "Watch interrupted");
            sleep(backoff.next_delay()).await;
        }
    }
}

async fn follow<T: Mirrored>(
    cluster: &Cluster,
    list: &Call,
    index: &Mutex<Index<T>>,
    listed: &mut bool,
    backoff: &mut Backoff,
) -> Result<std::convert::Infallible, Error> {
    let watched = Call {
        name: T::WATCH.0,
        ..list.clone()
    };
    if !*listed {
        // The list may be huge, and is of no use without the permission to watch.
        let collection = list.path.split('?').next().unwrap_or_default();
        let probe = Call::get(T::WATCH.0, collection)
            .query("fieldSelector", "metadata.name=nth-permission-probe");
        Watch::open(cluster, probe, 0).await?;
        {
            let mut index = lock(index);
            index.by_uid.clear();
            index.by_group.clear();
        }
        let version = cluster
            .list_each(list, Priority::Mark, |item| lock(index).put(item))
            .await?;
        lock(index).version = version;
        *listed = true;
    }
    loop {
        let version = lock(index).version;
        let mut watch = Watch::open(cluster, watched.clone(), version).await?;
        let at_least = sleep(Duration::from_millis(500));
        lock(index).set_live(true);
        while let Some(change) = watch.next::<T>().await? {
            backoff.reset();
            let mut index = lock(index);
            match change {
                Change::Bookmark(version) => index.version = version,
                Change::Put(item) => {
                    index.version = item.version();
                    index.put(item);
                }
                Change::Delete(item) => {
                    index.version = item.version();
                    index.remove(item.uid());
                }
            }
        }
        at_least.await;
    }
}

/// Mirrors that are started on demand, and shared for as long as anyone holds them.
pub(crate) struct Mirrors<T>(Mutex<HashMap<String, Weak<Mirror<T>>>>);

impl<T> Default for Mirrors<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Mirrored> Mirrors<T> {
    pub fn of(&self, cluster: &Cluster, list: &Call) -> Arc<Mirror<T>> {
        let mut mirrors = lock(&self.0);
        mirrors.retain(|_, mirror| mirror.strong_count() > 0);
        mirrors
            .get(&list.path)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let mirror = Mirror::start(cluster, list.clone());
                mirrors.insert(list.path.clone(), Arc::downgrade(&mirror));
                mirror
            })
    }
}
