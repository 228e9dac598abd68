//! Writes the engine's progress to the cluster as Events, with the incumbent's reasons.

mod reasons;
pub(crate) mod write;

pub(crate) use reasons::{Event, normal, warning};

use crate::{Cluster, api::Call};
use futures::{FutureExt, StreamExt, stream};
use nth_core::{InterruptionEvent, Snapshot, Subscription, Update};
use serde_json::json;
use std::{collections::BTreeMap, sync::Arc};
use tokio::sync::mpsc;

pub(crate) const WRITES_AT_ONCE: usize = 4;
/// Events that wait to be written. Newer ones are dropped.
const BACKLOG: usize = 65_536;

/// What goes into each Event.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EventSettings {
    /// Added to the instance's own annotations on each Event of a node, and winning over them.
    pub annotations: BTreeMap<String, String>,
    /// The node that this process runs on.
    pub host: Option<String>,
    /// That node is the one acted on, so it also gets the Events that name no node.
    pub host_is_subject: bool,
}

/// The observer that writes Events. They go after every other request, and a dry run writes none.
pub struct EventRecorder {
    cluster: Cluster,
    settings: EventSettings,
}

impl EventRecorder {
    /// Needs `create` on events.
    pub fn new(cluster: &Cluster, settings: EventSettings) -> Self {
        Self {
            cluster: cluster.clone(),
            settings,
        }
    }

    /// Runs until the engine has stopped and every Event is written.
    pub async fn run(self, mut progress: Subscription) {
        // Writes are slow, and each waiting update holds a snapshot, so only those with Events wait.
        let (queue, mut waiting) = mpsc::channel(BACKLOG);
        let selecting = async move {
            while let Some(update) = progress.next_update().await {
                for (position, event) in reasons::events(&update).into_iter().enumerate() {
                    let _ = queue.try_send((update.clone(), position, event));
                }
            }
        };
        let writing = stream::poll_fn(|context| waiting.poll_recv(context))
            .for_each_concurrent(WRITES_AT_ONCE, |(update, position, event)| {
                self.write(update, position, event)
            });
        futures::join!(selecting, writing.boxed());
    }

    async fn write(&self, update: Arc<Update>, position: usize, event: Event) {
        if let Some(call) = self.call(&update, position, &event) {
            write::send(&self.cluster, &call, event.reason).await;
        }
    }

    /// `position` tells apart the Events of one update. Without a node there is no Event.
    fn call(&self, update: &Update, position: usize, event: &Event) -> Option<Call> {
        let (at, host) = (update.at, self.settings.host.as_deref());
        let snapshot = update.change.as_ref().map(|change| &*change.after);
        let (node, uid) = match snapshot.map(|snapshot| &snapshot.node) {
            Some(Some(node)) => (node.name.as_str(), node.uid.as_str()),
            Some(None) if !self.settings.host_is_subject => return None,
            _ => (host?, ""),
        };
        let (object, annotations) = match &event.pod {
            Some(pod) => {
                let mut annotations = BTreeMap::from([("node".to_owned(), node.to_owned())]);
                annotations.extend(BTreeMap::clone(&pod.labels));
                (write::pod_reference(pod), annotations)
            }
            None => {
                let object = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid});
                let named_by = snapshot.and_then(Snapshot::first_event);
                let mut annotations = named_by.map(|event| facts(event)).unwrap_or_default();
                annotations.extend(self.settings.annotations.clone());
                (object, annotations)
            }
        };
        Some(write::create(
            &object,
            event,
            (at, position),
            host,
            &annotations,
        ))
    }
}

fn facts(event: &InterruptionEvent) -> BTreeMap<String, String> {
    let instance = &event.instance;
    let facts = [
        ("account-id", &instance.account_id),
        ("availability-zone", &instance.availability_zone),
        ("instance-id", &event.instance_id),
        ("instance-life-cycle", &instance.life_cycle),
        ("instance-type", &instance.instance_type),
        ("local-hostname", &instance.local_hostname),
        ("local-ipv4", &instance.local_ip),
        ("public-hostname", &instance.public_hostname),
        ("public-ipv4", &instance.public_ip),
        ("region", &instance.region),
    ];
    BTreeMap::from(facts.map(|(key, value)| (key.to_owned(), value.clone())))
}
