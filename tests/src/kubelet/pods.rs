//! Starts and stops the pods of the kubelet's nodes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};

use super::start_times::StartTimes;
use super::writes::Write;
use super::{
    PHASE_ANNOTATION, PodEvent, START_ANNOTATION, STOP_ANNOTATION, Shared, Step, Timing, lock,
};
use crate::fixtures::is_ready;

const REQUESTS_IN_FLIGHT: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How often a real kubelet compares its pods' status with the API server's.
const RESYNC_PERIOD: Duration = Duration::from_secs(10);

struct Tracked {
    last: PodEvent,
    /// Whether its container runs, and so whether it should be Ready.
    running: bool,
    /// What its Ready condition says.
    ready: bool,
    version: Option<String>,
    start: Option<AbortHandle>,
    /// When the pod was first asked to stop.
    stopping_since: Option<Instant>,
    /// When its removal is due.
    removal: Option<Instant>,
}

pub(super) struct PodRunner {
    client: Client,
    timing: Timing,
    shared: Arc<Shared>,
    pods: HashMap<String, Tracked>,
    start_times: StartTimes,
    writes: JoinSet<()>,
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
            start_times: StartTimes::default(),
            writes: JoinSet::new(),
            in_flight,
        }
    }

    pub async fn run(mut self) {
        let placed = watcher::Config::default().fields("spec.nodeName!=");
        let mut events = watcher::watcher(Api::<Pod>::all(self.client.clone()), placed).boxed();
        let mut unlisted = HashSet::new();
        let mut resyncs = tokio::time::interval(RESYNC_PERIOD);
        loop {
            let event = tokio::select! {
                Some(event) = events.next() => event,
                _ = resyncs.tick() => {
                    self.resync();
                    continue;
                }
            };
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
            while self.writes.try_join_next().is_some() {}
        }
    }

    fn observe(&mut self, pod: &Pod) {
        let uid = pod.uid().unwrap_or_default();
        let Some(mut tracked) = self.pods.remove(&uid).or_else(|| self.admit(pod)) else {
            return;
        };
        tracked.version = pod.resource_version();
        tracked.running = phase(pod) == Some("Running");
        if tracked.ready != is_ready(pod) && tracked.stopping_since.is_none() {
            tracked.ready = is_ready(pod);
            if tracked.ready {
                self.record(&mut tracked, Step::Ready);
            } else if pod.metadata.deletion_timestamp.is_none() {
                self.record(&mut tracked, Step::Unready);
            }
        }
        if let Some(grace) = pod.metadata.deletion_grace_period_seconds {
            self.stop(pod, &mut tracked, Duration::from_secs(grace.unsigned_abs()));
        }
        self.pods.insert(uid, tracked);
    }

    /// Starts a pod that is new on one of our nodes.
    fn admit(&mut self, pod: &Pod) -> Option<Tracked> {
        let node = pod.spec.as_ref()?.node_name.as_ref()?;
        if !lock(&self.shared.nodes).contains(node) || !self.shared.has_power(node) {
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
        Some(Tracked {
            start: (phase(pod) == Some("Pending")).then(|| self.start(pod, &placed)),
            last: placed,
            running: false,
            ready: false,
            version: None,
            stopping_since: None,
            removal: None,
        })
    }

    fn start(&mut self, pod: &Pod, placed: &PodEvent) -> AbortHandle {
        let annotation = |key| pod.annotations().get(key).map(String::as_str);
        let phase = annotation(PHASE_ANNOTATION).unwrap_or("Running");
        let time = (self.start_times).next(placed, annotation(START_ANNOTATION), self.timing.start);
        let mut held = self.shared.starts_held.subscribe();
        let started = async move {
            let _ = held.wait_for(|held| !held).await;
            tokio::time::sleep(time).await;
        };
        let write = Write::Started(jiff::Timestamp::now(), phase.into());
        self.write_after(started, placed, write)
    }

    fn stop(&mut self, pod: &Pod, tracked: &mut Tracked, grace: Duration) {
        if tracked.stopping_since.is_none() {
            self.record(tracked, Step::AskedToStop { grace });
        }
        if let Some(start) = tracked.start.take() {
            start.abort();
        }
        let since = *tracked.stopping_since.get_or_insert(tracked.last.at);
        let needed = annotated(pod, STOP_ANNOTATION).unwrap_or(self.timing.stop);
        let removal = since + grace.min(needed);
        // A second deletion can shorten the grace period, and a test can shorten the stop time.
        if tracked.removal.is_none_or(|planned| removal < planned) {
            tracked.removal = Some(removal);
            let last_phase = match phase(pod) {
                Some("Succeeded") => "Succeeded",
                Some("Running") if needed <= grace => "Succeeded",
                _ => "Failed",
            };
            let stopped = tokio::time::sleep_until(removal.into());
            self.write_after(stopped, &tracked.last, Write::Stopped(last_phase));
        }
    }

    /// Rewrites each Ready condition that someone else has changed.
    fn resync(&mut self) {
        if self.shared.resyncs_stopped.load(Ordering::Relaxed) {
            return;
        }
        let wrong: Vec<_> = (self.pods.values())
            .filter(|pod| pod.ready != pod.running && pod.stopping_since.is_none())
            .map(|pod| (pod.last.clone(), pod.running, pod.version.clone()))
            .collect();
        for (pod, ready, version) in wrong {
            self.write_after(async {}, &pod, Write::Resync { ready, version });
        }
    }

    fn forget(&mut self, uid: &str) {
        if let Some(mut tracked) = self.pods.remove(uid) {
            self.record(&mut tracked, Step::Gone);
        }
    }

    fn record(&self, tracked: &mut Tracked, step: Step) {
        if !self.shared.has_power(&tracked.last.node) {
            return;
        }
        tracked.last.at = Instant::now();
        tracked.last.step = step;
        lock(&self.shared.timeline).push(tracked.last.clone());
    }

    fn write_after(
        &mut self,
        wait: impl Future<Output = ()> + Send + 'static,
        pod: &PodEvent,
        write: Write,
    ) -> AbortHandle {
        let api = Api::namespaced(self.client.clone(), &pod.namespace);
        let (pod, shared, in_flight) = (pod.clone(), self.shared.clone(), self.in_flight.clone());
        self.writes.spawn(async move {
            wait.await;
            let _permit = in_flight.acquire().await;
            while shared.has_power(&pod.node) {
                // Boxed, so that thousands of sleeping tasks stay small.
                match Box::pin(write.send(&api, &pod.name, &pod.uid)).await {
                    Ok(()) => break,
                    // The pod is gone or has changed, or a namesake has taken its place.
                    Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409 | 422) => {
                        break;
                    }
                    Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
                }
            }
        })
    }
}

fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

fn annotated(pod: &Pod, key: &str) -> Option<Duration> {
    pod.annotations()
        .get(key)?
        .parse()
        .ok()
        .map(Duration::from_millis)
}
