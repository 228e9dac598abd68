//! Pods, workloads and disruption budgets for a test to drain.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{self as core, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::kubelet::{PHASE_ANNOTATION, POOL_LABEL, START_ANNOTATION, STOP_ANNOTATION};
use crate::wait;

/// Creates an object from its JSON, which needs no `apiVersion` or `kind`.
pub async fn create<K>(api: &Api<K>, object: Value) -> Result<K>
where
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    let created = api
        .create(&PostParams::default(), &serde_json::from_value(object)?)
        .await;
    created.with_context(|| format!("cannot create a {}", std::any::type_name::<K>()))
}

/// Changes an object by JSON merge patch.
pub async fn patch<K>(api: &Api<K>, name: &str, change: Value) -> Result<K>
where
    K: Clone + Debug + DeserializeOwned,
{
    let patched = api
        .patch(name, &PatchParams::default(), &Patch::Merge(change))
        .await;
    patched.with_context(|| format!("cannot patch {name}"))
}

/// A pod, or the template of a workload. Its label `app` is its name.
#[derive(Clone, Debug)]
#[must_use]
pub struct PodSpec {
    name: String,
    json: Value,
}

impl PodSpec {
    /// A pod with one container and a grace period of 30 s.
    pub fn new(name: &str) -> Self {
        let json = json!({
            "metadata": {"labels": {"app": name}},
            "spec": {"containers": [{"name": "main", "image": "simulated"}]},
        });
        Self {
            name: name.into(),
            json,
        }
    }

    /// Binds it to a node, past the scheduler.
    pub fn on(self, node: &str) -> Self {
        self.spec("nodeName", json!(node))
    }

    /// Lets the scheduler choose among the nodes of a pool.
    pub fn in_pool(self, pool: &str) -> Self {
        self.spec("nodeSelector", json!({POOL_LABEL: pool}))
    }

    /// Sets its `terminationGracePeriodSeconds`.
    pub fn grace(self, seconds: u32) -> Self {
        self.spec("terminationGracePeriodSeconds", json!(seconds))
    }

    /// Gives it an `emptyDir` volume.
    pub fn with_local_data(self) -> Self {
        self.spec("volumes", json!([{"name": "scratch", "emptyDir": {}}]))
    }

    /// Has it ask for CPUs. A simulated node has 64.
    pub fn cpus(mut self, cpus: u32) -> Self {
        let requests = json!({"cpu": cpus.to_string()});
        self.json["spec"]["containers"][0]["resources"] = json!({ "requests": requests });
        self
    }

    /// Sets how long it takes to turn Ready. Each pod takes up to a quarter more.
    pub fn starts_in(self, time: Duration) -> Self {
        self.annotation(START_ANNOTATION, &time.as_millis().to_string())
    }

    /// Gives each pod a random start time in a range.
    pub fn starts_between(self, least: Duration, most: Duration) -> Self {
        let range = format!("{}-{}", least.as_millis(), most.as_millis());
        self.annotation(START_ANNOTATION, &range)
    }

    /// Gives a workload's pods exactly these start times, as they are placed. The last repeats.
    pub fn starts_in_turn(self, times: impl IntoIterator<Item = Duration>) -> Self {
        let exact = |time: Duration| format!("{0}-{0}", time.as_millis());
        let entries: Vec<_> = times.into_iter().map(exact).collect();
        self.annotation(START_ANNOTATION, &entries.join(","))
    }

    /// Sets how long it takes to stop, if its grace period allows.
    pub fn stops_in(self, time: Duration) -> Self {
        self.annotation(STOP_ANNOTATION, &time.as_millis().to_string())
    }

    /// Makes it end in a phase such as `Succeeded` or `Failed`.
    pub fn ends_as(self, phase: &str) -> Self {
        self.annotation(PHASE_ANNOTATION, phase)
    }

    /// Sets a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.json["metadata"]["labels"][key] = json!(value);
        self
    }

    /// Sets an annotation.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.json["metadata"]["annotations"][key] = json!(value);
        self
    }

    /// Sets any field of its `spec`.
    pub fn spec(mut self, field: &str, value: Value) -> Self {
        self.json["spec"][field] = value;
        self
    }

    /// The JSON of a workload that has this template, and selects it by `app`.
    pub fn workload(&self, replicas: Option<u32>) -> Value {
        let selector = json!({"matchLabels": {"app": self.json["metadata"]["labels"]["app"]}});
        json!({
            "metadata": {"name": self.name},
            "spec": {"replicas": replicas, "selector": selector, "template": self.json},
        })
    }
}

/// A namespace in which to create things.
#[derive(Clone)]
pub struct Namespace {
    client: Client,
    name: String,
}

impl Namespace {
    /// Creates the namespace.
    pub async fn create(client: Client, name: &str) -> Result<Self> {
        create::<core::Namespace>(
            &Api::all(client.clone()),
            json!({"metadata": {"name": name}}),
        )
        .await?;
        Ok(Self {
            client,
            name: name.into(),
        })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The API for one kind of object in it.
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.name)
    }

    /// Creates a pod with no owner. It is Pending until the kubelet starts it.
    pub async fn pod(&self, pod: PodSpec) -> Result<Pod> {
        let PodSpec { name, mut json } = pod;
        json["metadata"]["name"] = json!(name);
        create(&self.api(), json).await
    }

    /// Creates a Deployment.
    pub async fn deployment(&self, template: PodSpec, replicas: u32) -> Result<Deployment> {
        create(&self.api(), template.workload(Some(replicas))).await
    }

    /// Creates a StatefulSet.
    pub async fn stateful_set(&self, template: PodSpec, replicas: u32) -> Result<StatefulSet> {
        create(&self.api(), template.workload(Some(replicas))).await
    }

    /// Creates a DaemonSet. Give its template a pool, or it runs on every test's nodes.
    pub async fn daemon_set(&self, template: PodSpec) -> Result<DaemonSet> {
        create(&self.api(), template.workload(None)).await
    }

    /// Creates a claim, bound to a volume that only the nodes of one zone can mount.
    pub async fn zonal_claim(&self, name: &str, zone: &str) -> Result<()> {
        let (volume, size) = (format!("{}-{name}", self.name), json!({"storage": "1Gi"}));
        let term =
            json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]});
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "capacity": size,
            "nfs": {"server": "simulated", "path": "/"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}},
        });
        let volumes = Api::<core::PersistentVolume>::all(self.client.clone());
        create(
            &volumes,
            json!({"metadata": {"name": volume}, "spec": spec}),
        )
        .await?;
        // No controller binds claims here, and the scheduler looks for its annotation.
        let claim = json!({
            "metadata": {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": volume},
        });
        create(&self.api::<core::PersistentVolumeClaim>(), claim)
            .await
            .map(drop)
    }

    /// Creates a budget named `app` over the pods with that label, and waits for the
    /// controller to count them.
    pub async fn budget(&self, app: &str, min_available: u32) -> Result<()> {
        self.budget_with(app, "minAvailable", min_available).await
    }

    /// As [`Namespace::budget`], with `maxUnavailable`.
    pub async fn budget_of_unavailable(&self, app: &str, max_unavailable: u32) -> Result<()> {
        self.budget_with(app, "maxUnavailable", max_unavailable)
            .await
    }

    pub(crate) async fn budget_with(&self, app: &str, field: &str, pods: u32) -> Result<()> {
        let api = self.api::<PodDisruptionBudget>();
        let spec = json!({field: pods, "selector": {"matchLabels": {"app": app}}});
        create(&api, json!({"metadata": {"name": app}, "spec": spec})).await?;
        let covered = ListParams::default().labels(&format!("app={app}"));
        wait::until("the budget to count its pods", async || {
            let pods = self.api::<Pod>().list(&covered).await?.items;
            let is_healthy = |it: &&Pod| is_ready(it) && it.metadata.deletion_timestamp.is_none();
            let healthy = i32::try_from(pods.iter().filter(is_healthy).count())?;
            let status = api.get(app).await?.status.unwrap_or_default();
            Ok(status.observed_generation.is_some() && status.current_healthy >= healthy)
        })
        .await
    }

    /// Changes a budget's `minAvailable`.
    pub async fn set_budget(&self, app: &str, min_available: u32) -> Result<()> {
        let change = json!({"spec": {"minAvailable": min_available}});
        patch(&self.api::<PodDisruptionBudget>(), app, change)
            .await
            .map(drop)
    }

    /// Its pods on a node, including those that are stopping.
    pub async fn pods_on(&self, node: &str) -> Result<Vec<Pod>> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        Ok(self.api::<Pod>().list(&on_node).await?.items)
    }

    /// Waits until at least `count` pods with the label `app` run and are not stopping.
    pub async fn wait_until_running(&self, app: &str, count: usize) -> Result<Vec<Pod>> {
        let running = ListParams::default()
            .labels(&format!("app={app}"))
            .fields("status.phase=Running");
        wait::until_some(&format!("{count} running pods of {app}"), async || {
            let mut pods = self.api::<Pod>().list(&running).await?.items;
            pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
            Ok((pods.len() >= count).then_some(pods))
        })
        .await
    }
}

pub(crate) fn is_ready(pod: &Pod) -> bool {
    has_condition(pod, "Ready")
}

pub(crate) fn has_condition(pod: &Pod, kind: &str) -> bool {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == kind && condition.status == "True")
}
