//! Posts notifications about events to a URL, off the drain's path.

mod body;
mod endpoint;
mod instances;
mod notification;
mod sender;
#[cfg(test)]
mod tests;
mod triggers;

pub use instances::Per;
pub(crate) use {body::Body, endpoint::Endpoint, notification::Phase};

use instances::Instances;
use notification::Notification;
use nth_core::{Notifier, Progress};
use nth_k8s::report::Reported;
use sender::Sender;
use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};
use triggers::Triggers;

/// Requests in flight. An instance keeps to one lane, so its notifications arrive in order.
const LANES: usize = 8;
/// Together the lanes hold every phase of a 1,000-node storm, with room to spare.
const LANE_LENGTH: usize = 1024;

type Lane = mpsc::Sender<Box<(Notification, Instant)>>;

/// An observer that sends notifications.
pub(crate) struct Webhook {
    endpoint: Endpoint,
    body: Body,
    triggers: Triggers,
    instances: Instances,
}

impl Webhook {
    /// `only_node` names the node of every event, where there is just one.
    pub fn new(
        endpoint: Endpoint,
        body: Body,
        (phases, per): (BTreeSet<Phase>, Per),
        only_node: Option<String>,
    ) -> Self {
        Self {
            endpoint,
            body,
            instances: Instances::new(per, phases.contains(&Phase::Report)),
            triggers: Triggers { phases, only_node },
        }
    }

    /// Why the template's output is not the JSON that the headers promise. It quotes none of the
    /// template, which may hold a secret.
    pub fn json_fault(&self) -> Option<String> {
        let body = self.body.sample().filter(|_| self.endpoint.takes_json())?;
        let error = serde_json::from_str::<serde::de::IgnoredAny>(&body).err()?;
        let cause = if body.contains(['“', '”', '„', '‘', '’']) {
            "it has curly quotes where JSON needs straight ones".to_owned()
        } else {
            error.to_string()
        };
        Some(format!(
            "the content type is JSON, and the template's output is not: {cause}"
        ))
    }

    /// Returns once the sender has gone and what was queued has been tried.
    pub async fn run(mut self, mut progress: mpsc::Receiver<Reported>, notifier: Notifier) {
        let mut lanes = Lanes {
            sender: Arc::new(Sender::new(self.endpoint, self.body, notifier)),
            tasks: JoinSet::new(),
            open: Default::default(),
        };
        let instances = &mut self.instances;
        loop {
            let due = instances.due();
            let notifications = tokio::select! {
                item = progress.recv() => match item {
                    Some(Reported::Update(update)) => {
                        if matches!(update.progress, Progress::Leadership(false)) {
                            // The next leader sends whatever is not recorded as sent.
                            lanes.tasks.shutdown().await;
                            lanes.open = Default::default();
                            instances.clear();
                        }
                        instances.pass(&update, self.triggers.notifications(&update))
                    }
                    Some(Reported::Interim(report)) => {
                        instances.interim(report);
                        continue;
                    }
                    Some(Reported::Final(report)) => instances.report(report),
                    Some(_) => continue,
                    None => break,
                },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    Vec::from_iter(instances.stop_waiting())
                }
            };
            notifications.into_iter().for_each(|it| lanes.push(it));
        }
        drop(lanes.open);
        lanes.sender.closing.cancel();
        while lanes.tasks.join_next().await.is_some() {}
    }
}

struct Lanes {
    sender: Arc<Sender>,
    tasks: JoinSet<()>,
    open: [Option<Lane>; LANES],
}

impl Lanes {
    fn push(&mut self, notification: Notification) {
        let event = notification.event.clone();
        let lane = self.open[lane_of(&event.instance_id)]
            .get_or_insert_with(|| open_lane(&self.sender, &mut self.tasks));
        if (lane.try_send(Box::new((notification, Instant::now())))).is_err() {
            tracing::error!(
                event_id = event.id,
                instance_id = event.instance_id,
                "Webhook Error: too many notifications are waiting, so this one is dropped"
            );
        }
    }
}

fn open_lane(sender: &Arc<Sender>, tasks: &mut JoinSet<()>) -> Lane {
    let (lane, mut waiting): (Lane, _) = mpsc::channel(LANE_LENGTH);
    let sender = sender.clone();
    tasks.spawn(async move {
        while let Some(item) = waiting.recv().await {
            let (notification, queued) = *item;
            sender.deliver(notification, queued).await;
        }
    });
    lane
}

fn lane_of(instance_id: &str) -> usize {
    let mut hasher = DefaultHasher::new();
    instance_id.hash(&mut hasher);
    hasher.finish() as usize % LANES
}
