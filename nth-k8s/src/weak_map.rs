//! Values that are started on demand, and shared for as long as anyone holds them.

use crate::lock;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

pub(crate) struct WeakMap<T>(Mutex<HashMap<String, Weak<T>>>);

impl<T> Default for WeakMap<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> WeakMap<T> {
    /// The key's value. `start` makes one if nobody holds it, and must not use this map.
    pub fn get_or_start(&self, key: &str, start: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let mut values = lock(&self.0);
        if let Some(value) = values.get(key).and_then(Weak::upgrade) {
            return value;
        }
        let value = start();
        values.retain(|_, value| value.strong_count() > 0);
        values.insert(key.to_owned(), Arc::downgrade(&value));
        value
    }
}
