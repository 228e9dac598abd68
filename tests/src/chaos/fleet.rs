//! The nodes and their pods.
//!
//! The fleet removes evicted pods itself. The simulated kubelet's timeline trails the API
//! server, so it could not tell an early release from a prompt one.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::DeleteParams;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::watcher;
use kube::{Api, Client};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::plan::{Kind, Victim};
use super::verdict::Outcome;
use crate::aws::{Aws, Instance, LifecycleAction, messages};
use crate::fixtures::{self, Namespace, PodSpec};

const PAUSE: Duration = Duration::from_millis(250);

pub struct Fleet<'a> {
    aws: &'a Aws,
    nodes: Api<Node>,
    namespace: Namespace,
    pods: Store<Pod>,
    patience: Duration,
    _watch: AbortOnDropHandle<()>,
}

impl<'a> Fleet<'a> {
    pub async fn start(client: Client, aws: &'a Aws, patience: Duration) -> Result<Self> {
        let namespace = Namespace::create(client.clone(), "fleet").await?;
        let (pods, writer) = reflector::store();
        let changes = watcher(namespace.api::<Pod>(), watcher::Config::default());
        let watch = reflector::reflector(writer, changes).for_each(|change| {
            let failed = change.is_err();
            async move {
                if failed {
                    sleep(PAUSE).await;
                }
            }
        });
        Ok(Self {
            aws,
            nodes: Api::all(client),
            namespace,
            pods,
            patience,
            _watch: AbortOnDropHandle::new(tokio::spawn(watch)),
        })
    }

    /// Adds the node, sends its events, and removes it once they are settled or given up on.
    pub async fn interrupt(&self, victim: &Victim) -> Result<Vec<Outcome>> {
        let names: Vec<_> = (0..victim.pods.len())
            .map(|number| format!("{}-{number}", victim.name))
            .collect();
        self.join(victim, &names).await?;
        let pods = names.iter().zip(&victim.pods);
        let pods = pods.map(|(name, &stop)| timeout(self.patience, self.run_pod(name, stop)));
        let events = victim.events.iter();
        let events = events.map(|&(pause, kind)| self.follow(victim, pause, kind));
        let (removals, mut outcomes) = tokio::join!(join_all(pods), join_all(events));

        let removals: Option<Vec<_>> = removals.into_iter().map(Result::ok).collect();
        let emptied = removals.and_then(|times| times.into_iter().max());
        for outcome in &mut outcomes {
            outcome.emptied = emptied;
        }
        let now = DeleteParams::default();
        self.insist(404, async || {
            self.nodes.delete(&victim.name, &now).await?;
            Ok(())
        })
        .await?;
        self.aws.remove_instance(&victim.instance_id);
        Ok(outcomes)
    }

    async fn join(&self, victim: &Victim, pods: &[String]) -> Result<()> {
        let (name, id) = (&victim.name, &victim.instance_id);
        self.aws.add_instance(Instance::new(id, name));
        let node = json!({
            "metadata": {"name": name},
            "spec": {"providerID": format!("aws:///us-east-1a/{id}")},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        self.insist(409, async || {
            fixtures::create(&self.nodes, node.clone()).await.map(drop)
        })
        .await?;
        try_join_all(pods.iter().map(|pod| {
            self.insist(409, async || {
                let pod = PodSpec::new(pod).on(name);
                self.namespace.pod(pod).await.map(drop)
            })
        }))
        .await
        .map(drop)
    }

    /// Repeats a request through an outage. The status `done` means that an earlier try worked.
    async fn insist(&self, done: u16, request: impl AsyncFn() -> Result<()>) -> Result<()> {
        let start = Instant::now();
        loop {
            match request().await {
                Ok(()) => return Ok(()),
                Err(error) if error.downcast_ref().and_then(status) == Some(done) => return Ok(()),
                Err(error) if start.elapsed() > self.patience => {
                    return Err(error).context("the API server keeps failing");
                }
                Err(_) => sleep(PAUSE * 4).await,
            }
        }
    }

    /// Removes the pod once it is evicted and has stopped.
    /// Returns the last moment at which it is certain to have existed.
    async fn run_pod(&self, name: &str, stop: Duration) -> Instant {
        let key = ObjectRef::new(name).within(self.namespace.name());
        let evicted = || self.pods.get(&key)?.metadata.deletion_grace_period_seconds;
        while evicted().is_none() {
            sleep(PAUSE).await;
        }
        sleep(stop).await;
        let api = self.namespace.api::<Pod>();
        let now = DeleteParams::default().grace_period(0);
        let first_try = Instant::now();
        loop {
            let this_try = Instant::now();
            match api.delete(name, &now).await {
                Ok(_) => return this_try,
                // A try whose answer was cut off did remove it.
                Err(error) if status(&error) == Some(404) => return first_try,
                Err(_) => sleep(PAUSE).await,
            }
        }
    }

    /// Sends one event, and watches AWS until it is settled or patience runs out.
    async fn follow(&self, victim: &Victim, pause: Duration, kind: Kind) -> Outcome {
        sleep(pause).await;
        let id = victim.instance_id.as_str();
        let action = LifecycleAction::terminate(id);
        let hooked = matches!(kind, Kind::Hook | Kind::HookThroughSns);
        if hooked {
            self.aws.open(&action);
        }
        let message = self.aws.send(match kind {
            Kind::Hook => messages::lifecycle(&action),
            Kind::HookThroughSns => messages::sns(messages::lifecycle_direct(&action)),
            Kind::Spot => messages::spot(id),
            Kind::Rebalance => messages::rebalance(id),
            Kind::Maintenance => {
                let start = Timestamp::now() + SignedDuration::from_hours(24);
                messages::health(id, &[id], "upcoming", start)
            }
            Kind::ShuttingDown => messages::state_change(id, "shutting-down"),
        });
        let sent = Instant::now();
        loop {
            sleep(PAUSE).await;
            let completion = || self.aws.action(&action).completed.map(|done| done.at);
            let outcome = Outcome {
                node: victim.name.clone(),
                kind,
                sent,
                deleted: self.aws.message(message).deleted,
                hook: hooked.then(completion),
                emptied: None,
            };
            if outcome.settled().is_some() || sent.elapsed() > self.patience {
                return outcome;
            }
        }
    }
}

fn status(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}
