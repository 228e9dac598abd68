//! What a drain watches besides its node's pods: their namespaces and their workloads.

use super::{
    DrainSettings, Drainer, namespaces::NamespaceWatch, planner::needs_workload,
    workload::Workload, workload_watch::WorkloadWatch,
};
use crate::model::{Namespace, Pod};
use futures::{StreamExt, stream::FuturesUnordered};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};
use tokio::sync::watch;

/// Each watch, which runs while it is held, and this drain's view of it.
pub(super) type Watches<W, T> = HashMap<Arc<str>, (Arc<W>, watch::Receiver<T>)>;

pub(super) struct Surroundings {
    /// The drainer's, with the namespaces that have been read.
    pub settings: DrainSettings,
    namespaces: Watches<NamespaceWatch, Option<Arc<Namespace>>>,
    workloads: Watches<WorkloadWatch, Option<Arc<Workload>>>,
}

impl Surroundings {
    pub fn new(drainer: &Drainer) -> Self {
        Self {
            settings: drainer.settings.clone(),
            namespaces: HashMap::new(),
            workloads: HashMap::new(),
        }
    }

    /// Brings the settings up to date. False while a namespace that may matter has not been read.
    pub fn read_namespaces(&mut self, drainer: &Drainer, pods: &[Arc<Pod>]) -> bool {
        for pod in pods.iter().filter(|pod| pod.is_active()) {
            if !pod.workload.is_empty() || self.settings.may_delete_in(&pod.namespace) {
                let entry = self.namespaces.entry(pod.namespace.clone());
                entry.or_insert_with(|| {
                    let watch = drainer.namespaces.of(&drainer.cluster, &pod.namespace);
                    (watch.clone(), watch.state.clone())
                });
            }
        }
        self.settings
            .namespaces
            .extend(current(&mut self.namespaces));
        self.settings.namespaces.len() == self.namespaces.len()
    }

    /// The workloads of the pods that move with care, as far as they have been read.
    pub fn read_workloads(
        &mut self,
        drainer: &Drainer,
        pods: &[Arc<Pod>],
    ) -> HashMap<Arc<str>, Arc<Workload>> {
        let settings = &self.settings;
        let careful = pods.iter().filter(|pod| needs_workload(pod, settings));
        for pod in careful.filter(|_| !drainer.cluster.is_dry_run()) {
            let entry = self.workloads.entry(pod.workload.clone());
            entry.or_insert_with(|| {
                let watch = drainer.workloads.of(pod, settings.strategy_of(pod));
                (watch.clone(), watch.state.clone())
            });
        }
        current(&mut self.workloads).collect()
    }

    pub fn workload_watch(&self, pod: &Pod) -> Option<&Arc<WorkloadWatch>> {
        self.workloads.get(&pod.workload).map(|(watch, _)| watch)
    }

    /// The pods of those workloads that this process is evicting, on any node.
    pub fn under_way(&self) -> HashSet<Arc<str>> {
        let watches = self.workloads.values();
        watches.flat_map(|(watch, _)| watch.under_way()).collect()
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            () = any_change(&mut self.namespaces) => {}
            () = any_change(&mut self.workloads) => {}
        }
    }
}

fn current<W, T: Clone>(
    watches: &mut Watches<W, Option<T>>,
) -> impl Iterator<Item = (Arc<str>, T)> {
    (watches.iter_mut())
        .filter_map(|(key, (_, state))| Some((key.clone(), state.borrow_and_update().clone()?)))
}

pub(super) async fn any_change<W, T>(watches: &mut Watches<W, T>) {
    if watches.is_empty() {
        return std::future::pending().await;
    }
    let states = watches.values_mut();
    let mut changes: FuturesUnordered<_> = states.map(|(_, state)| state.changed()).collect();
    while let Some(change) = changes.next().await {
        if change.is_ok() {
            return;
        }
    }
    std::future::pending().await
}
