//! Reads all that a preview rests on.

use crate::{
    Cluster, DrainSettings, Error, Selector, Strategy,
    api::{ListCall, Priority, list_nodes, list_pods, list_pods_in, list_pods_on},
    drain::{
        neighbours,
        owner::{self, Owner, OwnerState},
        planner::needs_workload,
        volumes::claim,
        workload::Workload,
    },
    error::allowed,
    model::{Budget, Node, Pod},
};
use futures::future::try_join_all;
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

const PRIORITY: Priority = Priority::Routine;
/// More owners of a kind than this are listed, if that is allowed.
const MOST_GETS: usize = 20;

type By<T> = HashMap<Arc<str>, T>;

/// The nodes to plan for. Each is taken to be the only one reclaimed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Scope {
    /// The node of this name.
    Node(String),
    /// The nodes whose labels match.
    Matching(Selector),
}

#[derive(Default)]
pub(super) struct ClusterState {
    pub nodes: Vec<Arc<Node>>,
    /// The names of the nodes, in scope or not, that can take a new pod.
    pub open_nodes: Vec<Arc<Node>>,
    /// By node.
    pub pods: By<Vec<Arc<Pod>>>,
    /// Each workload's ready replicas, on any node.
    pub serving: By<usize>,
    /// Those that the planner needs.
    pub workloads: By<Arc<Workload>>,
    /// By namespace; `None` if they may not be read.
    pub budgets: Option<By<Vec<Budget>>>,
    pub unknowns: BTreeSet<&'static str>,
}

impl ClusterState {
    pub async fn read(
        cluster: &Cluster,
        scope: &Scope,
        settings: &DrainSettings,
    ) -> Result<Self, Error> {
        let ((nodes, open_nodes), pods, budgets) = futures::try_join!(
            nodes(cluster, scope),
            pods(cluster, scope),
            crate::budgets::read(cluster)
        )?;
        let mut state = Self {
            nodes,
            open_nodes,
            budgets,
            ..Self::default()
        };
        if state.budgets.is_none() {
            state.unknowns.insert(
                "poddisruptionbudgets may not be listed, so any eviction may be blocked or delayed",
            );
        }
        let mut replicas = By::<Vec<_>>::new();
        for pod in pods {
            if !pod.workload.is_empty() {
                *state.serving.entry(pod.workload.clone()).or_default() +=
                    usize::from(pod.is_serving());
                replicas
                    .entry(pod.workload.clone())
                    .or_default()
                    .push(pod.clone());
            }
            state.pods.entry(pod.node.clone()).or_default().push(pod);
        }
        let careful = (state.nodes.iter())
            .filter_map(|node| state.pods.get(&node.name))
            .flatten()
            .filter(|pod| needs_workload(pod, settings))
            .map(|pod| (pod.workload.clone(), pod.clone()))
            .collect();
        state
            .read_workloads(cluster, settings, careful, replicas)
            .await?;
        Ok(state)
    }

    /// `careful` has one pod of each workload to read.
    async fn read_workloads(
        &mut self,
        cluster: &Cluster,
        settings: &DrainSettings,
        careful: By<Arc<Pod>>,
        mut replicas: By<Vec<Arc<Pod>>>,
    ) -> Result<(), Error> {
        let owners = owners(cluster, &careful).await?;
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
                .insert("controllers may not be listed, so none is taken to adopt a released pod");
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
                pods: replicas.remove(&key).unwrap_or_default(),
                neighbours: by_namespace
                    .get(&*pod.namespace)
                    .cloned()
                    .unwrap_or_default(),
                knows_neighbours,
                ..Workload::default()
            };
            let resource = pod.workload_parts().map_or("", |(resource, _)| resource);
            let reading = owners.get(&key).unwrap_or_else(|| {
                self.unknowns
                    .insert("workloads may not be read, so their pods are taken to be paced");
                &OwnerState::Unknown
            });
            workload.describe(resource, reading);
            if replaces(&pod) && workload.unreplaceable.is_none() {
                if knows_neighbours {
                    self.read_claims(cluster, &pod.namespace, &mut workload)
                        .await?;
                } else {
                    self.unknowns.insert(neighbours::UNREAD);
                }
            }
            self.workloads.insert(key, Arc::new(workload));
        }
        Ok(())
    }

    async fn read_claims(
        &mut self,
        cluster: &Cluster,
        namespace: &str,
        workload: &mut Workload,
    ) -> Result<(), Error> {
        let names: BTreeSet<_> = workload.pods.iter().flat_map(|pod| &pod.claims).collect();
        for name in names {
            match allowed(claim(cluster, namespace, name).await)? {
                Some(Some(claim)) if claim.is_shared() => workload.shared_claims.insert(name.clone()),
                Some(_) => continue,
                None => self.unknowns.insert(
                    "persistentvolumeclaims may not be read, so pods with one are taken to be paced",
                ),
            };
        }
        Ok(())
    }
}

async fn nodes(
    cluster: &Cluster,
    scope: &Scope,
) -> Result<(Vec<Arc<Node>>, Vec<Arc<Node>>), Error> {
    let (mut chosen, mut open) = (Vec::new(), Vec::new());
    let sort = |node: Node| {
        let node = Arc::new(node);
        if !node.unschedulable && node.ready_since.is_some() {
            open.push(node.clone());
        }
        let is_chosen = match scope {
            Scope::Node(name) => **name == *node.name,
            Scope::Matching(selector) => {
                selector.is_empty() || selector.matches(&node.labels.parse())
            }
        };
        if is_chosen {
            chosen.push(node);
        }
    };
    cluster.list_each(&list_nodes(), PRIORITY, sort).await?;
    Ok((chosen, open))
}

/// At least the pods in scope, and the other replicas of their workloads.
async fn pods(cluster: &Cluster, scope: &Scope) -> Result<Vec<Arc<Pod>>, Error> {
    let Scope::Node(node) = scope else {
        return Ok(cluster.list(&list_pods(), PRIORITY).await?.items);
    };
    let mut pods = cluster
        .list::<Pod>(&list_pods_on(node), PRIORITY)
        .await?
        .items;
    let owned = || pods.iter().filter(|pod| !pod.workload.is_empty());
    let workloads: HashSet<_> = owned().map(|pod| pod.workload.clone()).collect();
    let namespaces: BTreeSet<_> = owned().map(|pod| pod.namespace.clone()).collect();
    for namespace in namespaces {
        let list = list_pods_in(&namespace);
        let keep = |pod: Pod| {
            if *pod.node != **node && workloads.contains(&pod.workload) {
                pods.push(Arc::new(pod));
            }
        };
        cluster.list_each(&list, PRIORITY, keep).await?;
    }
    Ok(pods)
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
