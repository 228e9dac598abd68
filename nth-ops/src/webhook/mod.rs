//! Posts notifications about events to a URL, off the drain's path.

mod body;
mod courier;
mod endpoint;
mod notice;
#[cfg(test)]
mod tests;
mod tracker;

pub(crate) use {body::Body, endpoint::Endpoint, notice::Phase};

use courier::Courier;
use notice::Notice;
use nth_core::{Notifier, Subscription};
use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};
use tokio::{sync::mpsc, task::JoinSet, time::Instant};
use tracker::Tracker;

/// Requests in flight. An instance keeps to one lane, so its notices arrive in order.
const LANES: usize = 8;
/// Together the lanes hold every phase of a 1,000-node storm, with room to spare.
const LANE_LENGTH: usize = 1024;

type Lane = mpsc::Sender<Box<(Notice, Instant)>>;

/// An observer that sends notifications.
pub(crate) struct Webhook {
    endpoint: Endpoint,
    body: Body,
    tracker: Tracker,
}

impl Webhook {
    /// `only_node` names the node of every event, where there is just one.
    pub fn new(
        endpoint: Endpoint,
        body: Body,
        phases: BTreeSet<Phase>,
        only_node: Option<String>,
    ) -> Self {
        Self {
            endpoint,
            body,
            tracker: Tracker::new(phases, only_node),
        }
    }

    /// Returns once the subscription has ended and what was queued has been tried.
    pub async fn run(mut self, mut progress: Subscription, notifier: Notifier) {
        let courier = Arc::new(Courier::new(self.endpoint, self.body, notifier));
        let mut tasks = JoinSet::new();
        let mut lanes: [Option<Lane>; LANES] = Default::default();
        while let Some(item) = progress.next().await {
            if matches!(item.1, nth_core::Progress::Leadership(false)) {
                // The next leader sends whatever is not recorded as sent.
                tasks.shutdown().await;
                lanes = Default::default();
            }
            for notice in self.tracker.observe(item.0, &item.1) {
                let event = notice.event.clone();
                let lane = lanes[lane_of(&event.instance_id)]
                    .get_or_insert_with(|| open_lane(&courier, &mut tasks));
                if lane.try_send(Box::new((notice, Instant::now()))).is_err() {
                    tracing::error!(
                        event_id = event.id,
                        instance_id = event.instance_id,
                        "Webhook Error: too many notifications are waiting, so this one is dropped"
                    );
                }
            }
        }
        drop(lanes);
        courier.closing.cancel();
        while tasks.join_next().await.is_some() {}
    }
}

fn open_lane(courier: &Arc<Courier>, tasks: &mut JoinSet<()>) -> Lane {
    let (lane, mut waiting): (Lane, _) = mpsc::channel(LANE_LENGTH);
    let courier = courier.clone();
    tasks.spawn(async move {
        while let Some(item) = waiting.recv().await {
            let (notice, queued) = *item;
            courier.deliver(notice, queued).await;
        }
    });
    lane
}

fn lane_of(instance_id: &str) -> usize {
    let mut hasher = DefaultHasher::new();
    instance_id.hash(&mut hasher);
    hasher.finish() as usize % LANES
}
