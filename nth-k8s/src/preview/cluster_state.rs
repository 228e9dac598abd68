//! Reads all that a preview rests on.

use super::{
    inventory::Inventory,
    scheduler::{Host, HostId},
    volumes::{self, Mount, Reach},
};
use crate::{
    Cluster, DrainSettings, Error, Selector, Strategy,
    api::{ListCall, Priority, list_namespaces},
    budgets::{self, Budgets},
    drain::{
        neighbours,
        owner::{self, Owner, OwnerState},
        planner::needs_workload,
        workload::Workload,
    },
    error::allowed,
    model::{Namespace, Pod},
};
use futures::future::try_join_all;
use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

const PRIORITY: Priority = Priority::Routine;
/// More owners of a kind than this are listed, if that is allowed.
const MOST_GETS: usize = 20;

type By<T> = HashMap<Arc<str>, T>;

/// The nodes to plan for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Scope {
    /// The node of this name or instance id.
    Node(String),
    /// Each node whose labels match, as if it were the only one reclaimed.
    Matching(Selector),
    /// All the nodes whose labels match, at once.
    Together(Selector),
}

impl Scope {
    fn includes(&self, host: &Host) -> bool {
        match self {
            Self::Node(name) => host.node.is_called(name),
            Self::Matching(selector) | Self::Together(selector) => selector.matches(&host.labels),
        }
    }
}

#[derive(Default)]
pub(super) struct ClusterState {
    /// The handler's, with what the namespaces have chosen.
    pub settings: DrainSettings,
    pub inventory: Inventory,
    pub in_scope: Vec<HostId>,
    /// Those that the planner needs.
    pub workloads: By<Arc<Workload>>,
    /// By workload, for those with a pod in scope, as far as they may be read.
    pub owners: By<OwnerState>,
    /// By namespace and claim, for the pods in scope.
    pub mounts: HashMap<(Arc<str>, Arc<str>), Mount>,
    /// `None` if they may not be read.
    pub budgets: Option<Budgets>,
    pub unknowns: BTreeSet<&'static str>,
}

impl ClusterState {
    pub async fn read(
        cluster: &Cluster,
        scope: &Scope,
        settings: &DrainSettings,
    ) -> Result<Self, Error> {
        let namespaces = async {
            allowed(
                cluster
                    .list::<Namespace>(&list_namespaces(), PRIORITY)
                    .await,
            )
        };
        let (inventory, budgets, namespaces) =
            futures::try_join!(Inventory::read(cluster), budgets::read(cluster), namespaces)?;
        let in_scope =
            (0..inventory.hosts.len()).filter(|id| scope.includes(&inventory.hosts[*id]));
        let mut state = Self {
            settings: settings.clone(),
            in_scope: in_scope.collect(),
            inventory,
            budgets,
            ..Self::default()
        };
        if state.budgets.is_none() {
            state.unknowns.insert(
                "poddisruptionbudgets may not be listed, so any eviction may be blocked or delayed",
            );
        }
        match namespaces {
            Some(listed) => {
                let by_name = listed.items.into_iter().map(|it| (it.name.clone(), it));
                state.settings.namespaces.extend(by_name);
            }
            None => {
                let unknown = "namespaces may not be listed, so their annotations are ignored";
                state.unknowns.insert(unknown);
            }
        }
        let one_of_each = state.samples(|pod| !pod.workload.is_empty());
        state.owners = owners(cluster, &one_of_each).await?;
        state.read_mounts(cluster).await?;
        state.read_workloads(cluster).await?;
        Ok(state)
    }

    pub fn replicas(&self, workload: &str) -> &[Arc<Pod>] {
        self.inventory
            .replicas
            .get(workload)
            .map_or(&[], Vec::as_slice)
    }

    pub fn owner(&self, workload: &str) -> Option<&Owner> {
        match self.owners.get(workload)? {
            OwnerState::Found(owner) => Some(owner),
            _ => None,
        }
    }

    fn pods_in_scope(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let placed = self
            .in_scope
            .iter()
            .flat_map(|id| &self.inventory.pods[*id]);
        placed.map(|it| &it.pod)
    }

    /// One pod of each workload that has such a pod in scope.
    fn samples(&self, is_such: impl Fn(&Pod) -> bool) -> By<Arc<Pod>> {
        let pods = self.pods_in_scope().filter(|pod| is_such(pod));
        pods.map(|pod| (pod.workload.clone(), pod.clone()))
            .collect()
    }

    async fn read_mounts(&mut self, cluster: &Cluster) -> Result<(), Error> {
        let mut claims = BTreeSet::new();
        for pod in self.pods_in_scope().filter(|pod| !pod.workload.is_empty()) {
            claims.extend((pod.claims.iter()).map(|name| (pod.namespace.clone(), name.clone())));
        }
        let reads =
            (claims.iter()).map(|(namespace, name)| volumes::read(cluster, namespace, name));
        let mounts = try_join_all(reads).await?;
        if mounts.iter().any(|it| matches!(it.reach, Reach::Unknown)) {
            self.unknowns.insert(
                "persistentvolumeclaims or persistentvolumes may not be read, so a volume is taken \
                 to attach to one node at a time, in the zone that it is in now",
            );
        }
        self.mounts = claims.into_iter().zip(mounts).collect();
        Ok(())
    }

    async fn read_workloads(&mut self, cluster: &Cluster) -> Result<(), Error> {
        let settings = &self.settings;
        let careful = self.samples(|pod| needs_workload(pod, settings));
        let replaces = |pod: &Pod| settings.strategy_of(pod) == Strategy::ReplaceFirst;
        let read = async |kinds| allowed(neighbours::read(cluster, None, kinds).await);
        let mut required = None;
        if careful.values().any(|pod| replaces(pod)) {
            required = read(neighbours::REQUIRED).await?;
        }
        let knows_neighbours = required.is_some();
        let more = if knows_neighbours {
            read(neighbours::ADOPTERS).await?
        } else if careful.is_empty() {
            None
        } else {
            read(&[neighbours::BUDGETS]).await?
        };
        if knows_neighbours && more.is_none() {
            self.unknowns
                .insert("controllers may not be listed, so none is taken to adopt an outgoing pod");
        }
        let mut by_namespace = required.unwrap_or_default();
        for (namespace, more) in more.into_iter().flatten() {
            by_namespace.entry(namespace).or_default().extend(more);
        }
        let by_namespace: HashMap<_, Arc<[_]>> = (by_namespace.into_iter())
            .map(|(namespace, neighbours)| (namespace, neighbours.into()))
            .collect();
        for (key, pod) in careful {
            let mut workload = Workload {
                pods: self.replicas(&key).to_vec(),
                neighbours: by_namespace
                    .get(&*pod.namespace)
                    .cloned()
                    .unwrap_or_default(),
                knows_neighbours,
                ..Workload::default()
            };
            let resource = pod.workload_parts().map_or("", |(resource, _)| resource);
            let reading = self.owners.get(&key).unwrap_or_else(|| {
                self.unknowns
                    .insert("workloads may not be read, so their pods are taken to be paced");
                &OwnerState::Unknown
            });
            workload.describe(resource, reading);
            if replaces(&pod) && workload.unreplaceable.is_none() && !knows_neighbours {
                self.unknowns.insert(neighbours::UNREAD);
            }
            let is_shared = |name: &&Arc<str>| {
                let mount = self.mounts.get(&(pod.namespace.clone(), (*name).clone()));
                mount.is_some_and(|mount| mount.is_shared)
            };
            workload.shared_claims = pod.claims.iter().filter(is_shared).cloned().collect();
            self.workloads.insert(key, Arc::new(workload));
        }
        Ok(())
    }
}

/// By workload. Those that may not be read are left out.
async fn owners(cluster: &Cluster, pods: &By<Arc<Pod>>) -> Result<By<OwnerState>, Error> {
    let mut owners = By::new();
    let wanted = || (pods.values()).filter_map(|pod| Some((pod, pod.workload_parts()?)));
    for (resource, _, list) in owner::RESOURCES {
        if wanted().filter(|(_, (kind, _))| *kind == resource).count() > MOST_GETS {
            let list = ListCall::new(list, format!("/apis/apps/v1/{resource}"));
            let add = |owner: Arc<Owner>| {
                let key = format!("{}/{resource}/{}", owner.namespace, owner.name);
                owners.insert(key.into(), Some(owner).into());
            };
            allowed(cluster.list_each(&list, PRIORITY, add).await)?;
        }
    }
    let missing = wanted().filter(|(pod, _)| !owners.contains_key(&pod.workload));
    let reads = missing.map(|(pod, parts)| async move {
        let reading = allowed(owner::read(cluster, &pod.namespace, parts, PRIORITY).await)?;
        Ok::<_, Error>(reading.map(|reading| (pod.workload.clone(), reading)))
    });
    let read = try_join_all(reads).await?;
    owners.extend(read.into_iter().flatten());
    Ok(owners)
}
