//! Starts and stops the pods of the kubelet's nodes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::{
    PHASE_ANNOTATION, PodEvent, START_ANNOTATION, STOP_ANNOTATION, Shared, Step, Timing, lock,
};

const REQUESTS_IN_FLIGHT: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

struct Tracked {
    last: PodEvent,
    ready: bool,
    /// When the pod was first asked to stop.
    stopping_since: Option<Instant>,
    /// When its removal is due.
    removal: Option<Instant>,
}

enum Change {
    Status(Value),
    Remove,
}

pub(super) struct PodRunner {
    client: Client,
    timing: Timing,
    shared: Arc<Shared>,
    pods: HashMap<String, Tracked>,
    changes: JoinSet<()>,
    in_flight: Arc<Semaphore>,
}

impl PodRunner {
    pub fn new(client: Client, timing: Timing, shared: Arc<Shared>) -> Self {
        let in_flight = Arc::new(Semaphore::new(REQUESTS_IN_FLIGHT));
        Self {
            client,
            timing,
            shared,
            pods: HashMap::new(),
            changes: JoinSet::new(),
            in_flight,
        }
    }

    pub async fn run(mut self) {
        let placed = watcher::Config::default().fields("spec.nodeName!=");
        let mut events = watcher::watcher(Api::<Pod>::all(self.client.clone()), placed).boxed();
        let mut unlisted = HashSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(pod)) => self.observe(&pod),
                Ok(Event::Delete(pod)) => self.forget(&pod.uid().unwrap_or_default()),
                Ok(Event::Init) => unlisted = self.pods.keys().cloned().collect(),
                Ok(Event::InitApply(pod)) => {
                    unlisted.remove(&pod.uid().unwrap_or_default());
                    self.observe(&pod);
                }
                Ok(Event::InitDone) => unlisted.drain().for_each(|uid| self.forget(&uid)),
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
            while self.changes.try_join_next().is_some() {}
        }
    }

    fn observe(&mut self, pod: &Pod) {
        let uid = pod.uid().unwrap_or_default();
        let Some(mut tracked) = self.pods.remove(&uid).or_else(|| self.admit(pod)) else {
            return;
        };
        if !tracked.ready && is_ready(pod) {
            tracked.ready = true;
            self.record(&mut tracked, Step::Ready);
        }
        if let Some(grace) = pod.metadata.deletion_grace_period_seconds {
            self.stop(pod, &mut tracked, Duration::from_secs(grace.unsigned_abs()));
        }
        self.pods.insert(uid, tracked);
    }

    /// Starts a pod that is new on one of our nodes.
    fn admit(&mut self, pod: &Pod) -> Option<Tracked> {
        let node = pod.spec.as_ref()?.node_name.as_ref()?;
        if !lock(&self.shared.nodes).contains(node) {
            return None;
        }
        let placed = PodEvent {
            at: Instant::now(),
            step: Step::Placed,
            node: node.clone(),
            namespace: pod.namespace()?,
            name: pod.name_any(),
            uid: pod.uid()?,
            app: pod.labels().get("app").cloned().unwrap_or_default(),
        };
        lock(&self.shared.timeline).push(placed.clone());
        if pod
            .status
            .as_ref()
            .and_then(|status| status.phase.as_deref())
            == Some("Pending")
        {
            let phase = pod
                .annotations()
                .get(PHASE_ANNOTATION)
                .map_or("Running", String::as_str);
            let start = annotated(pod, START_ANNOTATION).unwrap_or(self.timing.start);
            self.schedule(
                &placed,
                placed.at + start,
                Change::Status(status(phase, start)),
            );
        }
        Some(Tracked {
            last: placed,
            ready: false,
            stopping_since: None,
            removal: None,
        })
    }

    fn stop(&mut self, pod: &Pod, tracked: &mut Tracked, grace: Duration) {
        if tracked.stopping_since.is_none() {
            self.record(tracked, Step::AskedToStop { grace });
        }
        let since = *tracked.stopping_since.get_or_insert(tracked.last.at);
        let removal =
            since + grace.min(annotated(pod, STOP_ANNOTATION).unwrap_or(self.timing.stop));
        // A second deletion can shorten the grace period, and a test can shorten the stop time.
        if tracked.removal.is_none_or(|planned| removal < planned) {
            tracked.removal = Some(removal);
            self.schedule(&tracked.last, removal, Change::Remove);
        }
    }

    fn forget(&mut self, uid: &str) {
        if let Some(mut tracked) = self.pods.remove(uid) {
            self.record(&mut tracked, Step::Gone);
        }
    }

    fn record(&self, tracked: &mut Tracked, step: Step) {
        tracked.last.at = Instant::now();
        tracked.last.step = step;
        lock(&self.shared.timeline).push(tracked.last.clone());
    }

    fn schedule(&mut self, pod: &PodEvent, at: Instant, change: Change) {
        let api = Api::namespaced(self.client.clone(), &pod.namespace);
        let (name, uid, in_flight) = (pod.name.clone(), pod.uid.clone(), self.in_flight.clone());
        self.changes.spawn(async move {
            tokio::time::sleep_until(at.into()).await;
            let _permit = in_flight.acquire().await;
            // Boxed, so that thousands of sleeping tasks stay small.
            while let Err(error) = Box::pin(apply(&api, &name, &uid, &change)).await {
                // The pod is gone, or a namesake has taken its place.
                if matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409 | 422)) {
                    break;
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        });
    }
}

async fn apply(api: &Api<Pod>, name: &str, uid: &str, change: &Change) -> kube::Result<()> {
    match change {
        Change::Status(status) => {
            let patch = Patch::Strategic(json!({"metadata": {"uid": uid}, "status": status}));
            api.patch_status(name, &PatchParams::default(), &patch)
                .await
                .map(drop)
        }
        Change::Remove => {
            let same_pod = Preconditions {
                uid: Some(uid.to_owned()),
                resource_version: None,
            };
            api.delete(
                name,
                &DeleteParams::default()
                    .grace_period(0)
                    .preconditions(same_pod),
            )
            .await
            .map(drop)
        }
    }
}

fn status(phase: &str, start: Duration) -> Value {
    let ready = if phase == "Running" { "True" } else { "False" };
    let since = (Timestamp::now() + start).strftime("%FT%TZ").to_string();
    json!({"phase": phase, "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": since}]})
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn annotated(pod: &Pod, key: &str) -> Option<Duration> {
    pod.annotations()
        .get(key)?
        .parse()
        .ok()
        .map(Duration::from_millis)
}
