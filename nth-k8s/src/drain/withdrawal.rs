//! Takes a released pod out of its Services before it is evicted.
//!
//! An eviction sends SIGTERM and removes the endpoint at the same moment, so a program that
//! exits at once loses requests. Setting the Ready condition to False removes the endpoint
//! first. It changes no label, so budgets and network policies select the pod as before. The
//! kubelet undoes it within 10 s, so no crash of ours leaves a pod out of service.
//!
//! The AWS Load Balancer Controller keeps a pod as a target for as long as ContainersReady is
//! True. So where drains wait for load balancers, that condition is set too.

use super::{
    eviction::{NO_UID, eviction},
    pod_watches::PodWatches,
};
use crate::{
    Cluster, Error, Selector,
    api::{Call, ListCall, Priority, RetryForbidden, Watcher, delete_params},
    model::{Pod, WITHDRAWN},
};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};
use tokio::time::sleep;

/// The wait must fit between two of the kubelet's corrections.
const LONGEST_DELAY: Duration = Duration::from_secs(8);
/// After the kubelet has put the pod back this often, it is evicted as it is.
const ROUNDS: usize = 4;
const SLICE_POLL: Duration = Duration::from_millis(400);

pub(super) struct Withdrawal<'a> {
    pub pods: &'a PodWatches,
    /// How long the pod is out of its Services.
    pub delay: Duration,
    /// Whether its ContainersReady condition is set too.
    pub containers_too: bool,
    pub pod: &'a Pod,
    pub grace_seconds: Option<u32>,
    pub priority: Priority,
}

/// What the pod's budget says about turning it unready.
#[derive(PartialEq, Eq)]
pub(super) enum Reservation {
    NoBudget,
    /// The budget counts it as disrupted already, and holds without it.
    Held,
    None,
}

/// An eviction that cannot succeed, and answers 409 if it would have.
///
/// Turning unready passes no budget, so the disruption is taken from the budget first. The API
/// server does that before it compares the UID, and lists the pod in `disruptedPods` for 2 minutes.
pub(super) fn reserve(pod: &Pod) -> Call {
    eviction(pod, delete_params(NO_UID, None))
}

/// Returns a pod that was seen withdrawn to service, unless its kubelet has spoken since.
pub(super) async fn reinstate(
    cluster: &Cluster,
    pod: &Pod,
    priority: Priority,
) -> Result<(), Error> {
    let call = set_ready(pod, pod.containers_withdrawn, true, &PatchParams::default());
    match cluster.send(&call, priority).await {
        Err(error) if error.code() == Some(409) => Ok(()),
        other => other.map(drop),
    }
}

fn set_ready(pod: &Pod, containers_too: bool, ready: bool, params: &PatchParams) -> Call {
    let mut metadata = json!({ "uid": pod.uid });
    if ready {
        metadata["resourceVersion"] = json!(pod.version.to_string());
    }
    let condition = |kind: &str| match ready {
        true => json!({ "type": kind, "status": "True", "reason": null, "message": null }),
        false => {
            let message = "Taken out of its Services, to be evicted";
            json!({ "type": kind, "status": "False", "reason": WITHDRAWN, "message": message })
        }
    };
    let mut conditions = vec![condition("Ready")];
    conditions.extend(containers_too.then(|| condition("ContainersReady")));
    let patch = json!({ "metadata": metadata, "status": { "conditions": conditions } });
    // A strategic patch merges the conditions by their type.
    let (pods, patch) = (pod.requests(), Patch::Strategic(patch));
    let request = pods.patch_subresource("status", &pod.name, params, &patch);
    Call::new("patch pods/status", request)
}

impl Withdrawal<'_> {
    fn cluster(&self) -> &Cluster {
        &self.pods.cluster
    }

    /// Tries the patch as a dry run, so that no disruption is reserved in vain.
    pub async fn check(&self) -> Result<(), Error> {
        let trial = set_ready(
            self.pod,
            self.containers_too,
            false,
            &PatchParams::default().dry_run(),
        );
        let ask = || self.cluster().send(&trial, self.priority);
        self.cluster()
            .insist(RetryForbidden::Once, ask)
            .await
            .map(drop)
    }

    pub async fn reservation(&self) -> Result<Reservation, Error> {
        let (pod, labels) = (self.pod, self.pod.labels.parse());
        let path = format!(
            "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
            pod.namespace
        );
        let mut reservation = Reservation::NoBudget;
        let see = |budget: Value| {
            let selector = serde_json::from_value::<Selector>(budget["spec"]["selector"].clone());
            if !selector.is_ok_and(|selector| selector.matches(&labels)) {
                return;
            }
            let status = &budget["status"];
            let is_held = reservation == Reservation::NoBudget
                && !status["disruptedPods"][&*pod.name].is_null()
                && status["currentHealthy"].as_i64() >= status["desiredHealthy"].as_i64();
            reservation = if is_held {
                Reservation::Held
            } else {
                Reservation::None
            };
        };
        let list = ListCall::new("list poddisruptionbudgets", path);
        self.cluster().list_each(&list, self.priority, see).await?;
        Ok(reservation)
    }

    /// Withdraws the pod, lets that spread to `services`, and evicts it. If the eviction is
    /// refused, the pod returns to service. Says whether there was time to spread.
    pub async fn evict(&self, services: &[Arc<str>]) -> Result<bool, Error> {
        let mut watcher = self.pods.on(&self.pod.node, self.priority);
        let mut rounds = 1..ROUNDS;
        loop {
            let is_last = services.is_empty() || rounds.next().is_none();
            let withdraw = set_ready(
                self.pod,
                self.containers_too,
                false,
                &PatchParams::default(),
            );
            let mut pod: Pod = self.cluster().fetch(&withdraw, self.priority).await?;
            let mut options = delete_params(&pod.uid, self.grace_seconds);
            if !is_last {
                tokio::select! {
                    () = self.spread(services) => {}
                    () = put_back(&mut pod, &mut watcher) => continue,
                }
                // The kubelet may put it back at this very moment.
                let preconditions = options.preconditions.get_or_insert_default();
                preconditions.resource_version = Some(pod.version.to_string());
            }
            match self
                .cluster()
                .send(&eviction(&pod, options), self.priority)
                .await
            {
                Ok(_) => return Ok(!is_last),
                Err(error) if error.code() == Some(409) && !is_last => {}
                Err(error) => {
                    // Failing that, the kubelet does it.
                    let _ = reinstate(self.cluster(), &pod, self.priority).await;
                    return Err(error);
                }
            }
        }
    }

    /// The EndpointSlice controller can be many seconds behind, so the delay counts from its write.
    async fn spread(&self, services: &[Arc<str>]) {
        let (cluster, pod) = (self.cluster(), self.pod);
        let path = format!(
            "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices",
            pod.namespace
        );
        let selector = format!("kubernetes.io/service-name in ({})", services.join(","));
        let list = ListCall::new("list endpointslices", path).labels(&selector);
        let lists_pod = |slice: &Arc<Value>| {
            let mut endpoints = slice["endpoints"].as_array().into_iter().flatten();
            endpoints
                .any(|it| it["targetRef"]["uid"] == *pod.uid && it["conditions"]["ready"] != false)
        };
        loop {
            sleep(SLICE_POLL).await;
            let ask = || cluster.list_cached::<Value>(&list, self.priority);
            let consequence = "timing a pod's removal from its Services by the clock alone";
            match cluster
                .if_permitted(RetryForbidden::Once, consequence, ask)
                .await
            {
                Ok(Some(slices)) if slices.items.iter().any(lists_pod) => {}
                Ok(_) => break,
                Err(error) => cluster.note_failure(&error),
            }
        }
        sleep(self.delay.min(LONGEST_DELAY)).await;
    }
}

/// Keeps `pod` current, until it is no longer withdrawn.
async fn put_back(pod: &mut Pod, watcher: &mut Watcher<Pod>) {
    while pod.withdrawn {
        let Ok(pods) = watcher.next().await else {
            continue;
        };
        let is_later = |it: &&Arc<Pod>| it.uid == pod.uid && it.version > pod.version;
        if let Some(later) = pods.items.iter().find(is_later) {
            *pod = Pod::clone(later);
        }
    }
}
