//! Tells the move of an application's only pod as it happens, and whether the application is up.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::screen::{Tone, paint, say};
use super::shop::Shop;
use crate::downtime::Downtime;
use crate::kubelet::{PodEvent, Step};

const RELEASED_LABEL: &str = "aws-node-termination-handler/released";

/// What a reclaim cost.
pub(super) struct Outcome {
    pub node: String,
    pub downtime: Duration,
    pub emptied_after: Duration,
}

pub(super) struct Reclaim<'a> {
    shop: &'a Shop,
    old: &'a PodEvent,
    start: Instant,
    /// How much of the kubelet's timeline has been told.
    told: usize,
    downtime: Downtime,
    cordoned: bool,
    released: bool,
    emptied_after: Option<Duration>,
}

impl<'a> Reclaim<'a> {
    /// Tells of `cause`, for which the node on which `old` turned Ready is drained.
    pub fn begin(shop: &'a Shop, old: &'a PodEvent, cause: &str) -> Self {
        let mut reclaim = Self {
            shop,
            old,
            start: Instant::now(),
            told: shop.kubelet.timeline().len(),
            downtime: Downtime::default(),
            cordoned: false,
            released: false,
            emptied_after: None,
        };
        reclaim.downtime.take(old);
        say(&format!("     time  {}", old.app));
        reclaim.tell(reclaim.start, Tone::Notice, cause);
        reclaim
    }

    /// Tells what is new. Has an outcome once the old pod is gone and a new one serves.
    pub async fn advance(&mut self) -> Result<Option<Outcome>> {
        let events = self.shop.kubelet.timeline_from(self.told);
        self.told += events.len();
        // The cordon and the release come before what they cause, but are noticed by polling.
        let at = events.first().map_or_else(Instant::now, |event| event.at);
        let released = !self.released && self.is_released().await?;
        if !self.cordoned && self.shop.is_cordoned(&self.old.node).await? {
            self.cordoned = true;
            let text = format!("{} is cordoned: it takes no new pods", self.old.node);
            self.tell(at, Tone::Notice, &text);
        }
        if released {
            self.released = true;
            let text = "The old pod is taken out of its ReplicaSet, and keeps serving";
            self.tell(at, Tone::Bold, text);
        }
        for event in events.iter().filter(|event| event.app == self.old.app) {
            self.take(event);
        }
        let emptied_after = self.emptied_after.filter(|_| self.downtime.serving() > 0);
        Ok(emptied_after.map(|emptied_after| Outcome {
            node: self.old.node.clone(),
            downtime: self.downtime.total(),
            emptied_after,
        }))
    }

    async fn is_released(&self) -> Result<bool> {
        let pods = self.shop.namespace.api::<Pod>();
        let pod = pods.get_opt(&self.old.name).await?;
        Ok(pod.is_some_and(|pod| pod.labels().contains_key(RELEASED_LABEL)))
    }

    fn take(&mut self, event: &PodEvent) {
        self.downtime.take(event);
        let node = &event.node;
        let (tone, text) = match event.step {
            Step::Placed => (Tone::Faint, format!("A new pod is starting on {node}")),
            Step::Ready => (Tone::Good, format!("The new pod is ready on {node}")),
            Step::Unready => (Tone::Bold, "The old pod leaves its Services".into()),
            Step::LostPower => (Tone::Bad, format!("A pod loses power with {node}")),
            Step::AskedToStop { .. } => (Tone::Bold, "The old pod is evicted".into()),
            Step::Gone => {
                self.emptied_after = Some(event.at.saturating_duration_since(self.start));
                (Tone::Faint, format!("The old pod has left {node}"))
            }
        };
        self.tell(event.at, tone, &text);
    }

    fn tell(&self, at: Instant, tone: Tone, text: &str) {
        let state = match self.downtime.serving() {
            0 => paint(Tone::Bad, "DOWN"),
            _ => paint(Tone::Good, "up  "),
        };
        say(&format!(
            "  {:>5.1} s  {state}      {}",
            at.saturating_duration_since(self.start).as_secs_f64(),
            paint(tone, text)
        ));
    }
}
