//! The watches of pods that drains read from.

use crate::{
    Cluster,
    api::{ListCall, Priority, Reflector, Reflectors, Watcher, list_pods_on},
    model::Pod,
};
use std::sync::Arc;

pub(super) struct PodWatches {
    pub cluster: Cluster,
    /// One watch serves any number of drains, and spares each its first list.
    all: Option<Arc<Reflector<Pod>>>,
    some: Reflectors<Pod>,
}

impl PodWatches {
    pub fn new(cluster: &Cluster, watches_all: bool) -> Self {
        Self {
            cluster: cluster.clone(),
            all: watches_all.then(|| cluster.watch_pods()),
            some: Reflectors::default(),
        }
    }

    /// A reflector that has at least the pods of `list`.
    pub fn reflector(&self, list: &ListCall) -> Arc<Reflector<Pod>> {
        (self.all.clone()).unwrap_or_else(|| self.some.of(&self.cluster, list))
    }

    /// The pods of one group, which `list` lists.
    pub fn of(&self, group: &Arc<str>, list: ListCall, priority: Priority) -> Watcher<Pod> {
        let reflector = self.reflector(&list);
        Watcher::new(&self.cluster, reflector, group.clone(), list, priority)
    }

    pub fn on(&self, node: &Arc<str>, priority: Priority) -> Watcher<Pod> {
        self.of(node, list_pods_on(node), priority)
    }
}
