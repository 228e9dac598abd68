//! A reflector's objects, indexed by group, and the readers that wait for changes to them.

use super::call::ObjectList;
use serde::de::DeserializeOwned;
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};
use tokio::{sync::watch, time::Instant};

/// An object's namespace, which may be empty, and its name.
pub(crate) type Key = (Arc<str>, Arc<str>);

/// An object that a reflector can keep.
pub(crate) trait Watchable: Clone + DeserializeOwned + Send + Sync + 'static {
    /// The permission to watch it, and what happens without.
    const WATCH: (&'static str, &'static str);

    fn key(&self) -> Key;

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

pub(super) struct Store<T> {
    by_key: HashMap<Key, Arc<T>>,
    by_group: HashMap<Arc<str>, Vec<Arc<T>>>,
    interner: Interner,
    readers: BTreeMap<Arc<str>, watch::Sender<()>>,
    pub version: u64,
    /// `None` until the first attempt to watch has ended one way or the other.
    pub live: Option<bool>,
    /// When the watch last brought anything.
    pub heard: Instant,
}

impl<T: Watchable> Store<T> {
    pub fn new() -> Self {
        Self {
            by_key: HashMap::new(),
            by_group: HashMap::new(),
            interner: Interner::default(),
            readers: BTreeMap::new(),
            version: 0,
            live: None,
            heard: Instant::now(),
        }
    }

    pub fn group(&self, group: &str) -> Option<ObjectList<T>> {
        (self.live == Some(true)).then(|| ObjectList {
            version: self.version,
            items: self.members(group),
        })
    }

    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.by_key.get(key).cloned()
    }

    pub fn members(&self, group: &str) -> Vec<Arc<T>> {
        self.by_group.get(group).cloned().unwrap_or_default()
    }

    pub fn changes(&mut self, group: &str) -> watch::Receiver<()> {
        self.readers.entry(group.into()).or_default().subscribe()
    }

    pub fn clear(&mut self) {
        self.by_key.clear();
        self.by_group.clear();
    }

    pub fn put(&mut self, mut item: T) {
        item.intern(&mut self.interner);
        self.remove(&item.key());
        let item = Arc::new(item);
        for group in item.groups() {
            self.by_group
                .entry(group.clone())
                .or_default()
                .push(item.clone());
            self.wake(group);
        }
        self.by_key.insert(item.key(), item);
    }

    pub fn remove(&mut self, key: &Key) {
        let Some(item) = self.by_key.remove(key) else {
            return;
        };
        for group in item.groups() {
            let members = self.by_group.entry(group.clone()).or_default();
            if let Some(index) = members.iter().position(|it| Arc::ptr_eq(it, &item)) {
                members.remove(index);
            }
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

    pub fn set_live(&mut self, live: bool) {
        self.readers.retain(|_, reader| !reader.is_closed());
        if self.live.replace(live) != Some(live) {
            self.readers
                .values()
                .for_each(|reader| reader.send_replace(()));
        }
    }
}
