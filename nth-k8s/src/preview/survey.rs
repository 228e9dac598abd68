//! Reads all that a preview rests on.

use super::{Scope, budgets::Budget};
use crate::{
    Cluster, DrainSettings, Error, Strategy,
    api::{Call, Priority, escape},
    drain::{
        list_pods, list_pods_on,
        planner::needs_workload,
        tracker::{OwnerSpec, hash_selectors},
        volumes::claim,
        workload::Workload,
    },
    error::found,
    model::{Meta, NoAnnotations, Node, Pod},
};
use futures::future::try_join_all;
use serde::Deserialize;
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

const PRIORITY: Priority = Priority::Routine;
/// More owners of a kind than this are listed, if that is allowed.
const MOST_GETS: usize = 20;
const OWNERS: [(&str, &str, &str); 3] = [
    ("deployments", "get deployments", "list deployments"),
    ("statefulsets", "get statefulsets", "list statefulsets"),
    ("replicasets", "get replicasets", "list replicasets"),
];

type By<T> = HashMap<Arc<str>, T>;

#[derive(Default)]
pub(super) struct Survey {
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

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    metadata: Meta<NoAnnotations>,
    spec: OwnerSpec,
}

impl Survey {
    pub async fn take(
        cluster: &Cluster,
        scope: &Scope,
        settings: &DrainSettings,
    ) -> Result<Self, Error> {
        let ((nodes, open_nodes), pods, budgets) = futures::try_join!(
            nodes(cluster, scope),
            pods(cluster, scope),
            budgets(cluster)
        )?;
        let mut survey = Self {
            nodes,
            open_nodes,
            budgets,
            ..Self::default()
        };
        if survey.budgets.is_none() {
            survey.unknowns.insert(
                "poddisruptionbudgets may not be listed, so any eviction may be blocked or delayed",
            );
        }
        let mut replicas = By::<Vec<_>>::new();
        for pod in pods {
            if !pod.workload.is_empty() {
                *survey.serving.entry(pod.workload.clone()).or_default() +=
                    usize::from(pod.is_serving());
                replicas
                    .entry(pod.workload.clone())
                    .or_default()
                    .push(pod.clone());
            }
            survey.pods.entry(pod.node.clone()).or_default().push(pod);
        }
        let careful = (survey.nodes.iter())
            .filter_map(|node| survey.pods.get(&node.name))
            .flatten()
            .filter(|pod| pod.is_serving() && needs_workload(pod, settings))
            .map(|pod| (pod.workload.clone(), pod.clone()))
            .collect();
        survey
            .read_workloads(cluster, settings, careful, replicas)
            .await?;
        Ok(survey)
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
        let replaces =
            |pod: &Pod| pod.strategy.unwrap_or(settings.strategy) == Strategy::ReplaceFirst;
        let selectors = if careful.values().any(|pod| replaces(pod)) {
            allowed(hash_selectors(cluster, None).await)?
        } else {
            None
        };
        for (key, pod) in careful {
            let mut workload = Workload {
                pods: replicas.remove(&key).unwrap_or_default(),
                ..Workload::default()
            };
            if let Some((owner, (resource, _))) = owners.get(&key).zip(pod.workload_parts()) {
                workload.desired = owner.replicas;
                workload.unreplaceable = owner.unreplaceable(resource);
            } else {
                self.unknowns
                    .insert("workloads may not be read, so their pods are taken to be paced");
                let alive = |pod: &&Arc<Pod>| pod.deletion.is_none() && !pod.is_finished();
                workload.desired = workload.pods.iter().filter(alive).count();
                workload.unreplaceable = Some("its owner may not be read");
            }
            if !replaces(&pod) {
                workload
                    .unreplaceable
                    .get_or_insert("other pods of its workload are paced");
            } else if workload.unreplaceable.is_none() {
                if let Some(selectors) = &selectors {
                    let selectors = selectors.get(&*pod.namespace).cloned();
                    workload.hash_selectors = selectors.unwrap_or_default().into();
                    self.read_claims(cluster, &pod.namespace, &mut workload)
                        .await?;
                } else {
                    const UNREAD: &str = "Services, budgets or network policies may not be listed";
                    self.unknowns.insert(UNREAD);
                    workload.unreplaceable = Some(UNREAD);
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

/// `None` for want of the permission.
fn allowed<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(403) => Ok(None),
        other => other.map(Some),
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
    cluster
        .list_each(&Call::get("list nodes", "/api/v1/nodes"), PRIORITY, sort)
        .await?;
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
        let list = Call::get("list pods", format!("/api/v1/namespaces/{namespace}/pods"));
        let keep = |pod: Pod| {
            if *pod.node != **node && workloads.contains(&pod.workload) {
                pods.push(Arc::new(pod));
            }
        };
        cluster.list_each(&list, PRIORITY, keep).await?;
    }
    Ok(pods)
}

async fn budgets(cluster: &Cluster) -> Result<Option<By<Vec<Budget>>>, Error> {
    let list = Call::get(
        "list poddisruptionbudgets",
        "/apis/policy/v1/poddisruptionbudgets",
    );
    let mut budgets = By::<Vec<_>>::new();
    let add = |budget: Budget| {
        budgets
            .entry(budget.metadata.namespace.clone())
            .or_default()
            .push(budget);
    };
    let listed = allowed(cluster.list_each(&list, PRIORITY, add).await)?;
    Ok(listed.map(|_| budgets))
}

/// By workload. Those that may not be read are left out.
async fn owners(cluster: &Cluster, pods: &By<Arc<Pod>>) -> Result<By<OwnerSpec>, Error> {
    let mut owners = By::new();
    for (resource, get, list) in OWNERS {
        let wanted: Vec<_> = (pods.values())
            .filter_map(|pod| Some((pod, pod.workload_parts()?)))
            .filter(|(_, (kind, _))| *kind == resource)
            .collect();
        if wanted.len() > MOST_GETS {
            let list = Call::get(list, format!("/apis/apps/v1/{resource}"));
            let add = |Owner { metadata, spec }| {
                let key = format!("{}/{resource}/{}", metadata.namespace, metadata.name);
                owners.insert(key.into(), spec);
            };
            allowed(cluster.list_each(&list, PRIORITY, add).await)?;
        }
        let missing = (wanted.iter()).filter(|(pod, _)| !owners.contains_key(&pod.workload));
        let reads = missing.map(|(pod, (_, name))| async move {
            let (namespace, name) = (&pod.namespace, escape(name));
            let call = Call::get(
                get,
                format!("/apis/apps/v1/namespaces/{namespace}/{resource}/{name}"),
            );
            let owner = allowed(found(cluster.fetch::<Owner>(&call, PRIORITY).await))?;
            Ok::<_, Error>(
                owner.map(|owner| (pod.workload.clone(), owner.unwrap_or_default().spec)),
            )
        });
        let read = try_join_all(reads).await?;
        owners.extend(read.into_iter().flatten());
    }
    Ok(owners)
}
