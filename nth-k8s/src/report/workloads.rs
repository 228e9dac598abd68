//! Keeps the readiness of the interrupted workloads current: from the watch of all pods if there
//! is one, and else by a few lists, one at a time and behind every other request.

use super::{
    neighbours::{Neighbours, Sight, Supports},
    readiness::Readiness,
};
use crate::{
    Cluster, Error,
    api::{ObjectList, Priority, list_pods_in},
    drain::owner::{self, OwnerState},
    model::Pod,
};
use jiff::Timestamp;
use nth_core::PodRef;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};
use tokio::{sync::watch, task::JoinSet, time::Instant};

/// Labels that name an application, and so are the same on its next pods.
const APP_LABELS: [&str; 3] = ["app.kubernetes.io/name", "app", "k8s-app"];
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A long list is read less often.
const PAUSE_PER_POD: Duration = Duration::from_millis(10);
const MOST_APPS_A_LIST: usize = 50;
/// How often a workload that is short of pods, and is not making any, is asked how many it wants.
const OWNER_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Followed {
    pub readiness: Readiness,
    /// As [`Readiness::ready`], which a storm would otherwise count once for each node.
    pub ready: usize,
    /// Only an agent notes them. The queue processor hears of every node's deadline.
    pub supports: Supports,
    /// What its owner last said.
    pub desired: Option<usize>,
    /// An interruption has found it short, with no pod on the way.
    pub is_in_doubt: bool,
    /// The key and the value of its application's label.
    app: Option<(&'static str, String)>,
    changes: Option<watch::Receiver<()>>,
    poll_at: Instant,
    ask_at: Instant,
}

pub(super) enum Answer {
    /// With the workloads that it was for, and when it was asked for.
    Pods(Vec<Arc<str>>, Timestamp, Result<ObjectList<Pod>, Error>),
    Desired(Arc<str>, Option<usize>),
    Neighbours(Sight),
}

pub(super) struct Workloads {
    cluster: Cluster,
    pub by_name: BTreeMap<Arc<str>, Followed>,
    /// One at most, besides that for the neighbours.
    pub requests: JoinSet<Answer>,
    pub neighbours: Neighbours,
}

impl Workloads {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            by_name: BTreeMap::new(),
            requests: JoinSet::new(),
            neighbours: Neighbours::default(),
        }
    }

    /// `pod` is one of the workload's. Without it, the whole namespace is listed.
    pub fn follow(&mut self, name: &Arc<str>, pod: Option<&PodRef>) -> &mut Readiness {
        let label = |key: &&'static str| Some((*key, pod?.labels.get(*key)?.clone()));
        let followed = (self.by_name.entry(name.clone())).or_insert_with(|| Followed {
            readiness: Readiness::default(),
            ready: 0,
            supports: Supports::default(),
            desired: None,
            is_in_doubt: false,
            app: APP_LABELS.iter().find_map(label),
            changes: None,
            poll_at: Instant::now(),
            ask_at: Instant::now() + OWNER_INTERVAL / 2,
        });
        &mut followed.readiness
    }

    /// Stops following all others.
    pub fn keep(&mut self, names: &BTreeSet<&Arc<str>>) {
        self.by_name.retain(|name, _| names.contains(name));
        if self.by_name.is_empty() {
            self.neighbours.forget();
        }
    }

    pub fn readiness(&mut self, name: &str) -> Option<&mut Readiness> {
        Some(&mut self.by_name.get_mut(name)?.readiness)
    }

    /// Takes in what the watch has brought, and starts the request that is due.
    pub fn refresh(&mut self, now: Timestamp) {
        let watched = self.cluster.watched_pods();
        for (name, followed) in &mut self.by_name {
            if let Some(all) = &watched {
                let is_first = followed.changes.is_none();
                let changes = followed.changes.get_or_insert_with(|| all.changes(name));
                if is_first || changes.has_changed().unwrap_or(true) {
                    changes.mark_unchanged();
                    if let Some(pods) = all.group(name) {
                        let last_look = followed.readiness.seen.filter(|_| !is_first);
                        let is_live =
                            last_look.is_some_and(|at| now.duration_since(at).as_secs() < 1);
                        followed.readiness.see(&pods.items, now, is_live);
                    }
                } else {
                    followed.readiness.seen = Some(now);
                }
            }
        }
        self.cut_neighbours(now);
        for followed in self.by_name.values_mut() {
            followed.ready = followed.readiness.ready();
        }
        let is_idle = self.requests.len() <= self.neighbours.is_looking().into();
        if is_idle && !self.ask_owner() && watched.is_none() {
            self.poll();
        }
    }

    /// For an agent: reads the other nodes' deadlines, if a report may turn on them.
    pub fn ask_neighbours(&mut self, own_node: &str, is_going: bool, now: Timestamp) {
        if self.by_name.is_empty() {
            return;
        }
        for followed in self.by_name.values_mut() {
            followed.supports.note(&followed.readiness, own_node);
        }
        let supports = self.by_name.values().map(|it| &it.supports);
        if let Some(look) = self.neighbours.next_look(supports, is_going, now) {
            let (cluster, own_node) = (self.cluster.clone(), own_node.to_owned());
            (self.requests)
                .spawn(async move { Answer::Neighbours(look.take(&cluster, &own_node).await) });
        }
    }

    /// Notes the pods on those nodes that have lost power by `now`.
    pub fn cut_neighbours(&mut self, now: Timestamp) {
        let deadlines = &self.neighbours.deadlines;
        if deadlines.is_empty() {
            return;
        }
        for followed in self.by_name.values_mut() {
            followed.readiness.cut_power(deadlines, now);
        }
    }

    fn ask_owner(&mut self) -> bool {
        let is_due = |it: &Followed| it.is_in_doubt && it.ask_at <= Instant::now();
        let Some((name, followed)) = self.by_name.iter_mut().find(|(_, it)| is_due(it)) else {
            return false;
        };
        (followed.is_in_doubt, followed.ask_at) = (false, Instant::now() + OWNER_INTERVAL);
        let (cluster, name) = (self.cluster.clone(), name.clone());
        self.requests.spawn(async move {
            let (namespace, rest) = name.split_once('/').unwrap_or_default();
            let parts = rest.split_once('/').unwrap_or_default();
            let desired = match owner::read(&cluster, namespace, parts, Priority::Background).await
            {
                Ok(OwnerState::Found(owner)) => Some(owner.replicas),
                Ok(OwnerState::Gone) => Some(0),
                _ => None,
            };
            Answer::Desired(name.clone(), desired)
        });
        true
    }

    /// One list serves the workloads of a namespace that have the same key for their label.
    fn poll(&mut self) {
        let scope = |name: &str, it: &Followed| {
            let namespace = name.split('/').next().unwrap_or_default().to_owned();
            (namespace, it.app.as_ref().map(|(key, _)| *key))
        };
        let mut due: Vec<_> = (self.by_name.iter())
            .filter(|(_, it)| it.poll_at <= Instant::now())
            .collect();
        due.sort_by_key(|(_, it)| it.poll_at);
        let Some(first) = due.first().map(|(name, it)| scope(name, it)) else {
            return;
        };
        due.retain(|(name, it)| scope(name, it) == first);
        let mut list = list_pods_in(&first.0);
        if let Some(key) = first.1 {
            due.truncate(MOST_APPS_A_LIST);
            let apps: BTreeSet<_> = due
                .iter()
                .flat_map(|it| &it.1.app)
                .map(|it| &*it.1)
                .collect();
            list = list.labels(&format!("{key} in ({})", Vec::from_iter(apps).join(",")));
        }
        let names = due.into_iter().map(|(name, _)| name.clone()).collect();
        let cluster = self.cluster.clone();
        self.requests.spawn(async move {
            let asked = Timestamp::now();
            let pods = cluster.list_cached(&list, Priority::Background).await;
            Answer::Pods(names, asked, pods)
        });
    }

    pub fn hear(&mut self, answer: Answer) {
        let (names, asked, listed) = match answer {
            Answer::Pods(names, asked, listed) => (names, asked, listed),
            Answer::Neighbours(sight) => {
                if let Some((node, last_down)) = self.neighbours.hear(sight) {
                    (self.by_name.values_mut())
                        .for_each(|it| it.readiness.restore_power(&node, last_down));
                }
                return;
            }
            Answer::Desired(name, desired) => {
                let followed = self.by_name.get_mut(&name);
                return followed.into_iter().for_each(|it| it.desired = desired);
            }
        };
        let count = listed.as_ref().map_or(0, |pods| pods.items.len());
        let pause = POLL_INTERVAL.max(PAUSE_PER_POD * count.try_into().unwrap_or(u32::MAX));
        for name in names {
            let Some(followed) = self.by_name.get_mut(&name) else {
                continue;
            };
            followed.poll_at = Instant::now() + pause;
            if let Ok(pods) = &listed {
                let own = pods.items.iter().filter(|pod| pod.workload == name);
                let own: Vec<_> = own.cloned().collect();
                followed.readiness.see(&own, Timestamp::now(), false);
                // The list says nothing of what has happened since it was asked for.
                followed.readiness.seen = Some(asked);
            }
        }
    }
}
