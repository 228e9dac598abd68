//! Keeps a workload's state current. Every drain in the process shares a workload's watch.

use super::{
    neighbours::{self, Neighbour},
    owner::{self, Owner, OwnerState},
    pod_watches::PodWatches,
    release,
    volumes::claim,
    workload::Workload,
};
use crate::{
    Cluster, Error, Strategy,
    api::{Priority, Reflector, RetryForbidden, list_pods_in},
    lock,
    model::{OwnerKind, Pod},
    weak_map::WeakMap,
};
use jiff::{SignedDuration, Timestamp};
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

/// How soon a change of scale is noticed, and a refused read is tried again.
const REFRESH: Duration = Duration::from_secs(5);
/// The first looks come sooner: they show whether the replacements are refused.
const FIRST_REFRESH: Duration = Duration::from_secs(1);
const EVICTIONS_IN_FLIGHT: usize = 4;
/// A ReplicaSet that is neither busy nor stopped has let go of a released pod by then.
const DISOWNED_WITHIN: SignedDuration = SignedDuration::from_secs(2);
const NEIGHBOURS_REFRESH: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);
/// Nothing can be planned without these reads, so they go before evictions.
const PRIORITY: Priority = Priority::Mark;

/// A namespace's neighbours, and whether they are all that a release needs.
type Neighbourhood = (Arc<[Neighbour]>, bool);
type LastRead = Arc<tokio::sync::Mutex<Option<(Instant, Neighbourhood)>>>;

pub(crate) struct WorkloadWatches {
    pods: Arc<PodWatches>,
    /// Where all are watched, none is polled.
    deployments: Option<Arc<Reflector<Owner>>>,
    by_workload: WeakMap<WorkloadWatch>,
    /// By namespace and by whether pods are replaced, so that workloads share their lists.
    neighbourhoods: Mutex<HashMap<(Arc<str>, bool), LastRead>>,
}

pub(crate) struct WorkloadWatch {
    /// `None` until it has been read.
    pub state: watch::Receiver<Option<Arc<Workload>>>,
    under_way: Mutex<HashSet<Arc<str>>>,
    /// Evictions that meet at one budget conflict inside the API server, and 60 of them time out.
    pub evictions: Semaphore,
    _task: AbortOnDropHandle<()>,
}

/// Keeps a pod at the head of its workload's line while its eviction is under way.
pub(super) struct Turn {
    workload: Arc<WorkloadWatch>,
    uid: Arc<str>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        lock(&self.workload.under_way).remove(&self.uid);
    }
}

impl WorkloadWatch {
    pub fn under_way(&self) -> HashSet<Arc<str>> {
        lock(&self.under_way).clone()
    }

    pub(super) fn take_turn(self: &Arc<Self>, uid: &Arc<str>) -> Turn {
        lock(&self.under_way).insert(uid.clone());
        Turn {
            workload: self.clone(),
            uid: uid.clone(),
        }
    }
}

impl WorkloadWatches {
    pub(super) fn new(
        pods: Arc<PodWatches>,
        deployments: Option<Arc<Reflector<Owner>>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            pods,
            deployments,
            by_workload: WeakMap::default(),
            neighbourhoods: Mutex::default(),
        })
    }

    pub fn of(self: &Arc<Self>, pod: &Arc<Pod>, strategy: Strategy) -> Arc<WorkloadWatch> {
        self.by_workload.get_or_start(&pod.workload, || {
            let (sender, state) = watch::channel(None);
            let task = tokio::spawn(run(self.clone(), pod.clone(), strategy, sender));
            Arc::new(WorkloadWatch {
                state,
                under_way: Mutex::default(),
                evictions: Semaphore::new(EVICTIONS_IN_FLIGHT),
                _task: AbortOnDropHandle::new(task),
            })
        })
    }

    /// The owner, if it is a Deployment that a watch in sync shows.
    pub fn watched_owner(
        &self,
        namespace: &Arc<str>,
        (resource, name): (&str, &str),
    ) -> Option<OwnerState> {
        let deployments = self
            .deployments
            .as_ref()
            .filter(|it| resource == "deployments" && it.is_in_sync())?;
        Some(Some(deployments.get(&(namespace.clone(), name.into()))?).into())
    }

    /// With the time of the read, which is at most `max_age` ago.
    async fn neighbourhood(
        &self,
        namespace: &Arc<str>,
        replaces: bool,
        max_age: Duration,
    ) -> Result<(Instant, Neighbourhood), Error> {
        let last_read = {
            let is_of_use = |(at, _): &(Instant, _)| at.elapsed() < NEIGHBOURS_REFRESH;
            let mut all = lock(&self.neighbourhoods);
            all.retain(|_, read| {
                Arc::strong_count(read) > 1
                    || read
                        .try_lock()
                        .is_ok_and(|it| it.as_ref().is_some_and(is_of_use))
            });
            all.entry((namespace.clone(), replaces))
                .or_default()
                .clone()
        };
        let mut last_read = last_read.lock().await;
        if let Some(known) = last_read.as_ref().filter(|(at, _)| at.elapsed() < max_age) {
            return Ok(known.clone());
        }
        let read = read_neighbourhood(&self.pods.cluster, namespace, replaces).await?;
        Ok(last_read.insert((Instant::now(), read)).clone())
    }
}

async fn read_neighbourhood(
    cluster: &Cluster,
    namespace: &str,
    replaces: bool,
) -> Result<Neighbourhood, Error> {
    let read = async |retry, consequence, kinds: &'static [neighbours::Resource]| {
        let ask = || neighbours::read(cluster, Some(namespace), kinds);
        let read = cluster.if_permitted(retry, consequence, ask).await?;
        Ok::<_, Error>(read.map(|mut read| read.remove(namespace).unwrap_or_default()))
    };
    if replaces {
        const PACED: &str = "pacing instead of replacing first";
        const UNCHECKED: &str =
            "taking pods out of their ReplicaSets without checking that none would be adopted";
        if let Some(mut all) = read(RetryForbidden::ForSeconds, PACED, neighbours::REQUIRED).await?
        {
            let adopters = read(RetryForbidden::Once, UNCHECKED, neighbours::ADOPTERS).await?;
            all.extend(adopters.into_iter().flatten());
            return Ok((all.into(), true));
        }
    }
    const ONE_BY_ONE: &str = "pacing one pod at a time, whatever its budget";
    let budgets = read(RetryForbidden::Once, ONE_BY_ONE, &[neighbours::BUDGETS]).await?;
    Ok((budgets.unwrap_or_default().into(), false))
}

async fn run(
    watches: Arc<WorkloadWatches>,
    pod: Arc<Pod>,
    strategy: Strategy,
    state: watch::Sender<Option<Arc<Workload>>>,
) {
    let Some(owner) = pod.workload_parts() else {
        return;
    };
    let mut reader = WorkloadReader {
        watches: &watches,
        namespace: &pod.namespace,
        owner,
        replaces: pod.released.is_some() || strategy == Strategy::ReplaceFirst,
        reading: OwnerState::Unknown,
        has_replica_failure: false,
        is_owner_enforced: None,
        neighbours_read: None,
        claims_read: HashSet::new(),
        workload: Workload::default(),
    };
    while let Err(error) = reader.refresh().await {
        watches.pods.cluster.note_failure(&error);
        sleep(RETRY).await;
    }
    let list = list_pods_in(&pod.namespace).labels(&reader.workload.selector.to_string());
    let mut watcher = watches.pods.of(&pod.workload, list, PRIORITY);
    let (mut version, mut interval) = (None, FIRST_REFRESH);
    let mut refresh_at = Instant::now() + interval;
    loop {
        let mut step = tokio::select! {
            pods = watcher.next() => pods.map(|pods| {
                if Some(pods.version) >= version {
                    (version, reader.workload.pods) = (Some(pods.version), pods.items);
                }
            }),
            () = sleep_until(refresh_at) => {
                let refreshed = reader.refresh().await;
                interval = REFRESH.min(interval * 2);
                refresh_at = Instant::now() + interval;
                refreshed
            }
        };
        if step.is_ok() {
            step = reader.read_claims().await;
        }
        match step {
            Err(error) => watches.pods.cluster.note_failure(&error),
            Ok(()) if version.is_none() => {}
            Ok(()) => {
                reader.workload.describe(owner.0, &reader.reading);
                reader.workload.cannot_create = reader.has_replica_failure
                    || (reader.is_owner_enforced == Some(true) && reader.still_owned().is_some());
                state.send_replace(Some(Arc::new(reader.workload.clone())));
            }
        }
    }
}

/// Reads what a workload's pods do not say.
struct WorkloadReader<'a> {
    watches: &'a WorkloadWatches,
    namespace: &'a Arc<str>,
    /// Its resource and name.
    owner: (&'a str, &'a str),
    replaces: bool,
    reading: OwnerState,
    /// The ReplicaSets of its released pods cannot create pods.
    has_replica_failure: bool,
    neighbours_read: Option<Instant>,
    /// Asked once, if its ReplicaSet is slow to let go of a pod.
    is_owner_enforced: Option<bool>,
    claims_read: HashSet<Arc<str>>,
    workload: Workload,
}

impl WorkloadReader<'_> {
    /// Reads the owner, and whatever is old or was refused before.
    async fn refresh(&mut self) -> Result<(), Error> {
        let is_first = self.neighbours_read.is_none();
        let cluster = &self.watches.pods.cluster;
        // Later on retrying for seconds would hold the pods' changes back, and a refusal keeps what is known.
        let retry = if self.replaces && is_first {
            RetryForbidden::ForSeconds
        } else {
            RetryForbidden::Once
        };
        let ask = || owner::read(cluster, self.namespace, self.owner, PRIORITY);
        let consequence = "pacing by the number of pods seen instead";
        if let Some(watched) = self.watches.watched_owner(self.namespace, self.owner) {
            self.reading = watched;
        } else if let Some(reading) = cluster.if_permitted(retry, consequence, ask).await? {
            self.reading = reading;
        }
        let workload = &mut self.workload;
        workload.describe(self.owner.0, &self.reading);
        let replaces = self.replaces && workload.unreplaceable.is_none();
        let is_old = (self.neighbours_read).is_none_or(|at| at.elapsed() >= NEIGHBOURS_REFRESH);
        if is_old || (replaces && !workload.knows_neighbours) {
            // The workloads of a namespace share one refresh.
            let max_age = if workload.knows_neighbours {
                NEIGHBOURS_REFRESH
            } else {
                REFRESH
            };
            let (at, read) = self
                .watches
                .neighbourhood(self.namespace, replaces, max_age)
                .await?;
            (
                self.neighbours_read,
                (workload.neighbours, workload.knows_neighbours),
            ) = (Some(at), read);
            self.claims_read
                .retain(|name| workload.shared_claims.contains(name));
        }
        self.has_replica_failure = self.read_replica_failure().await?;
        if let (None, Some(pod)) = (self.is_owner_enforced, self.still_owned()) {
            self.is_owner_enforced = Some(release::is_owner_enforced(cluster, pod).await?);
        }
        Ok(())
    }

    /// In a rollout the Deployment may speak of a new ReplicaSet, while the old one does its work.
    async fn read_replica_failure(&self) -> Result<bool, Error> {
        let fails =
            |reading: &OwnerState| matches!(reading, OwnerState::Found(it) if it.cannot_create);
        if !fails(&self.reading) {
            return Ok(false);
        }
        let released = self
            .workload
            .pods
            .iter()
            .filter(|pod| pod.is_active() && pod.released.is_some());
        let names: HashSet<_> = released.map(|pod| pod.controller_name()).collect();
        for name in &names {
            let replica_set = ("replicasets", *name);
            if !fails(
                &owner::read(
                    &self.watches.pods.cluster,
                    self.namespace,
                    replica_set,
                    PRIORITY,
                )
                .await?,
            ) {
                return Ok(false);
            }
        }
        Ok(!names.is_empty())
    }

    /// A pod that was released a while ago, if its ReplicaSet has let go of none.
    fn still_owned(&self) -> Option<&Pod> {
        let pods = self.workload.pods.iter().filter(|pod| pod.is_active());
        let mut released = pods.filter_map(|pod| Some((&**pod, pod.released.as_ref()?.at)));
        if released
            .clone()
            .any(|(pod, _)| pod.owner == OwnerKind::None)
        {
            return None;
        }
        let (pod, _) =
            released.find(|(_, at)| Timestamp::now().duration_since(*at) >= DISOWNED_WITHIN)?;
        Some(pod)
    }

    async fn read_claims(&mut self) -> Result<(), Error> {
        let (cluster, workload) = (&self.watches.pods.cluster, &mut self.workload);
        if !workload.knows_neighbours {
            return Ok(());
        }
        for name in workload.pods.iter().flat_map(|pod| &pod.claims) {
            if self.claims_read.contains(name) {
                continue;
            }
            let ask = || claim(cluster, self.namespace, name);
            let read = cluster.if_permitted(
                RetryForbidden::ForSeconds,
                "pacing pods that have claims",
                ask,
            );
            if read.await?.flatten().is_some_and(|claim| claim.is_shared()) {
                workload.shared_claims.insert(name.clone());
            }
            self.claims_read.insert(name.clone());
        }
        Ok(())
    }
}
