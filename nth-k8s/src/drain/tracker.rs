//! Keeps a workload's state current, and hands out its one turn to lose a pod.
//!
//! Every drain in the process shares a workload's tracker, which is how pacing reaches across nodes.

use super::{Drainer, volumes::claim, workload::Workload};
use crate::{
    Cluster, Error, Selector,
    api::{Call, Priority, escape},
    error::found,
    lock,
    model::{Pod, TEMPLATE_HASH},
};
use serde::Deserialize;
use serde_json::Value;
use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

/// How soon a change of scale is noticed.
const OWNER_REFRESH: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
/// Nothing can be planned without these reads, so they go before evictions.
const PRIORITY: Priority = Priority::Mark;

#[derive(Default)]
pub(super) struct Trackers(Mutex<HashMap<Arc<str>, Weak<Tracker>>>);

pub(super) struct Tracker {
    /// `None` until it has been read.
    pub state: watch::Receiver<Option<Arc<Workload>>>,
    /// The UID of the pod that took the last turn.
    turn: Mutex<Option<Arc<str>>>,
    _task: AbortOnDropHandle<()>,
}

/// A workload's turn. Dropped before the pod was asked to leave, it is free again.
pub(super) struct Turn {
    tracker: Arc<Tracker>,
    uid: Arc<str>,
    pub used: bool,
}

impl Drop for Turn {
    fn drop(&mut self) {
        lock(&self.tracker.turn).take_if(|holder| !self.used && *holder == self.uid);
    }
}

impl Trackers {
    pub fn of(&self, drainer: &Arc<Drainer>, pod: &Arc<Pod>) -> Arc<Tracker> {
        let mut trackers = lock(&self.0);
        if let Some(tracker) = trackers.get(&pod.workload).and_then(Weak::upgrade) {
            return tracker;
        }
        let (sender, state) = watch::channel(None);
        let task = tokio::spawn(track(drainer.clone(), pod.clone(), sender));
        let tracker = Arc::new(Tracker {
            state,
            turn: Mutex::default(),
            _task: AbortOnDropHandle::new(task),
        });
        trackers.retain(|_, tracker| tracker.strong_count() > 0);
        trackers.insert(pod.workload.clone(), Arc::downgrade(&tracker));
        tracker
    }
}

impl Tracker {
    pub fn turn(&self) -> Option<Arc<str>> {
        lock(&self.turn).clone()
    }

    /// Takes the turn, unless another drain has done so since it was `seen`.
    pub fn take_turn(self: &Arc<Self>, seen: Option<&Arc<str>>, uid: &Arc<str>) -> Option<Turn> {
        let mut turn = lock(&self.turn);
        if turn.is_some() && turn.as_ref() != seen {
            return None;
        }
        *turn = Some(uid.clone());
        Some(Turn {
            tracker: self.clone(),
            uid: uid.clone(),
            used: false,
        })
    }
}

/// The part of a Deployment, ReplicaSet or StatefulSet that matters here.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct OwnerSpec {
    pub replicas: usize,
    selector: Selector,
    strategy: RolloutStrategy,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RolloutStrategy {
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct Object<S> {
    spec: S,
}

impl OwnerSpec {
    pub fn unreplaceable(&self, resource: &str) -> Option<&'static str> {
        if resource != "deployments" {
            Some("it does not belong to a Deployment")
        } else {
            (self.strategy.kind == "Recreate").then_some("its Deployment has the Recreate strategy")
        }
    }
}

async fn track(drainer: Arc<Drainer>, pod: Arc<Pod>, state: watch::Sender<Option<Arc<Workload>>>) {
    while let Err(error) = follow(&drainer, &pod, &state).await {
        drainer.cluster.note_failure(&error);
        sleep(RETRY).await;
    }
}

async fn follow(
    drainer: &Drainer,
    pod: &Pod,
    state: &watch::Sender<Option<Arc<Workload>>>,
) -> Result<(), Error> {
    let (cluster, namespace) = (&drainer.cluster, &*pod.namespace);
    let Some((resource, name)) = pod.workload_parts() else {
        return Ok(());
    };
    let permission = match resource {
        "deployments" => "get deployments",
        "statefulsets" => "get statefulsets",
        _ => "get replicasets",
    };
    let get_owner = Call::get(
        permission,
        format!(
            "/apis/apps/v1/namespaces/{namespace}/{resource}/{}",
            escape(name)
        ),
    );
    let read_owner = || async {
        let owner = found(
            cluster
                .fetch::<Object<OwnerSpec>>(&get_owner, PRIORITY)
                .await,
        );
        permitted(cluster, owner, "pacing by the number of pods seen instead")
            .map(|owner| owner.map(|owner| owner.map(|owner| owner.spec).unwrap_or_default()))
    };
    let mut owner = read_owner().await?;
    let mut workload = Workload {
        unreplaceable: owner
            .as_ref()
            .map_or(Some("its owner may not be read"), |owner| {
                owner.unreplaceable(resource)
            }),
        ..Workload::default()
    };
    let replaces =
        pod.strategy.unwrap_or(drainer.settings.strategy) == super::Strategy::ReplaceFirst;
    if !replaces {
        workload
            .unreplaceable
            .get_or_insert("other pods of its workload are paced");
    } else if workload.unreplaceable.is_none() {
        match permitted(
            cluster,
            hash_selectors(cluster, Some(namespace)).await,
            "pacing instead of replacing first",
        )? {
            Some(mut selectors) => {
                workload.hash_selectors = selectors.remove(namespace).unwrap_or_default().into()
            }
            None => {
                workload.unreplaceable =
                    Some("Services, budgets or network policies may not be listed")
            }
        }
    }

    let selector = owner
        .as_ref()
        .map(|owner| owner.selector.to_string())
        .unwrap_or_default();
    let list = Call::get("list pods", format!("/api/v1/namespaces/{namespace}/pods"))
        .query("labelSelector", selector);
    let mut feed = drainer.pods(&pod.workload, list, PRIORITY);
    let (mut version, mut claims_read, mut refresh_at) =
        (None, Vec::new(), Instant::now() + OWNER_REFRESH);
    loop {
        tokio::select! {
            pods = feed.next() => match pods {
                Ok(pods) if Some(pods.version) >= version => (version, workload.pods) = (Some(pods.version), pods.items),
                Ok(_) => {}
                Err(error) => cluster.note_failure(&error),
            },
            () = sleep_until(refresh_at), if owner.is_some() => {
                owner = read_owner().await.ok().flatten().or(owner);
                refresh_at = Instant::now() + OWNER_REFRESH;
            }
        }
        for name in workload
            .pods
            .iter()
            .flat_map(|pod| &pod.claims)
            .filter(|_| workload.unreplaceable.is_none())
        {
            if !claims_read.contains(name) {
                claims_read.push(name.clone());
                let read = permitted(
                    cluster,
                    claim(cluster, namespace, name).await,
                    "pacing pods that have claims",
                )?;
                workload.shared_claims.extend(
                    read.flatten()
                        .filter(|claim| claim.is_shared())
                        .map(|_| name.clone()),
                );
            }
        }
        let alive = workload
            .pods
            .iter()
            .filter(|pod| pod.deletion.is_none() && !pod.is_finished())
            .count();
        workload.desired = owner
            .as_ref()
            .map_or(workload.desired.max(alive), |owner| owner.replicas);
        if version.is_some() {
            state.send_replace(Some(Arc::new(workload.clone())));
        }
    }
}

/// `None` for want of the permission, which is logged once.
pub(super) fn permitted<T>(
    cluster: &Cluster,
    result: Result<T, Error>,
    consequence: &str,
) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Refused {
            call, code: 403, ..
        }) => {
            cluster.note_missing(call, consequence);
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// By namespace, the selectors of Services, budgets and network policies that mention the template hash.
pub(crate) async fn hash_selectors(
    cluster: &Cluster,
    namespace: Option<&str>,
) -> Result<BTreeMap<String, Vec<Selector>>, Error> {
    let scope = namespace
        .map(|namespace| format!("/namespaces/{namespace}"))
        .unwrap_or_default();
    let lists = [
        Call::get("list services", format!("/api/v1{scope}/services")),
        Call::get(
            "list poddisruptionbudgets",
            format!("/apis/policy/v1{scope}/poddisruptionbudgets"),
        ),
        Call::get(
            "list networkpolicies",
            format!("/apis/networking.k8s.io/v1{scope}/networkpolicies"),
        ),
    ];
    let mut by_namespace = BTreeMap::<String, Vec<Selector>>::new();
    for list in &lists {
        let add = |object: Value| {
            let mut selectors = Vec::new();
            if list.name == "list services" {
                selectors.extend(
                    Deserialize::deserialize(&object["spec"]["selector"]).map(Selector::of_labels),
                );
            } else {
                collect_selectors(&object["spec"], &mut selectors);
            }
            selectors.retain(|selector| selector.mentions(TEMPLATE_HASH));
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
            by_namespace
                .entry(namespace.to_owned())
                .or_default()
                .extend(selectors);
        };
        cluster.list_each(list, PRIORITY, add).await?;
    }
    Ok(by_namespace)
}

/// A network policy has pod selectors in its rules too.
fn collect_selectors(value: &Value, selectors: &mut Vec<Selector>) {
    for (key, value) in value.as_object().into_iter().flatten() {
        match &**key {
            "selector" | "podSelector" => selectors.extend(Selector::deserialize(value)),
            _ => collect_selectors(value, selectors),
        }
    }
    value
        .as_array()
        .into_iter()
        .flatten()
        .for_each(|value| collect_selectors(value, selectors));
}
