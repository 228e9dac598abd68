//! Tells a drain as it happens, from what the cluster shows.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::screen::{self, Tone};
use super::shop::{DAEMON_SET, DEPLOYMENTS, GUARDED, MIN_AVAILABLE, Shop};
use crate::kubelet::{PodEvent, Step};

pub(super) struct Story<'a> {
    shop: &'a Shop,
    node: &'a str,
    start: Instant,
    /// How much of the kubelet's timeline has been told.
    told: usize,
    cordoned: bool,
    to_move: usize,
    gone: usize,
    /// Deployments' pods that are Ready and have not been asked to stop.
    serving: Vec<PodEvent>,
    /// The fewest serving pods that the guarded Deployment has had.
    pub fewest_guarded: usize,
    /// When the last pod left the node.
    pub emptied_after: Option<Duration>,
}

impl<'a> Story<'a> {
    /// Begins now, with the notice for `node`.
    pub fn begin(shop: &'a Shop, node: &'a str, notice: &str) -> Self {
        let past = shop.kubelet.timeline();
        let told = past.len();
        let serving: Vec<_> = past
            .into_iter()
            .filter(|event| event.step == Step::Ready && event.app != DAEMON_SET)
            .collect();
        let story = Self {
            shop,
            node,
            start: Instant::now(),
            told,
            cordoned: false,
            to_move: serving.iter().filter(|pod| pod.node == node).count(),
            gone: 0,
            fewest_guarded: serving.iter().filter(|pod| pod.app == GUARDED).count(),
            serving,
            emptied_after: None,
        };
        story.tell(story.start, Tone::Notice, notice);
        story
    }

    /// Tells what is new. True once the node is empty and every replica serves again.
    pub async fn advance(&mut self) -> Result<bool> {
        let events = self.shop.kubelet.timeline_from(self.told);
        self.told += events.len();
        if !self.cordoned && self.shop.is_cordoned(self.node).await? {
            self.cordoned = true;
            // The cordon comes before any eviction, but is noticed by polling.
            let at = events.first().map_or_else(Instant::now, |event| event.at);
            self.tell(
                at,
                Tone::Notice,
                &format!("{} is cordoned: it takes no new pods", self.node),
            );
        }
        for event in events {
            self.take(event);
        }
        let restored = DEPLOYMENTS
            .iter()
            .all(|(app, replicas)| self.serving(app) == *replicas as usize);
        Ok(self.emptied_after.is_some() && restored)
    }

    fn take(&mut self, event: PodEvent) {
        let PodEvent { at, name, node, .. } = &event;
        match event.step {
            Step::Placed => self.tell(*at, Tone::Faint, &format!("{name} is starting on {node}")),
            Step::Ready => {
                self.tell(*at, Tone::Good, &format!("{name} is ready on {node}"));
                self.serving.push(event);
            }
            Step::AskedToStop { grace } => {
                self.tell(
                    *at,
                    Tone::Bold,
                    &format!("{name} is evicted, with {} s to shut down", grace.as_secs()),
                );
                self.serving.retain(|pod| pod.uid != event.uid);
                if event.app == GUARDED {
                    self.fewest_guarded = self.fewest_guarded.min(self.serving(GUARDED));
                    self.tell_who_waits(*at);
                }
            }
            Step::Gone => {
                self.gone += 1;
                self.tell(*at, Tone::Faint, &format!("{name} has left {node}"));
                if self.gone == self.to_move {
                    self.emptied_after = Some(at.saturating_duration_since(self.start));
                }
            }
        }
    }

    fn tell_who_waits(&self, at: Instant) {
        if self.serving(GUARDED) > MIN_AVAILABLE as usize {
            return;
        }
        for pod in self
            .serving
            .iter()
            .filter(|pod| pod.app == GUARDED && pod.node == self.node)
        {
            let text = format!(
                "{} must wait: its budget keeps {MIN_AVAILABLE} ready",
                pod.name
            );
            self.tell(at, Tone::Notice, &text);
        }
    }

    fn serving(&self, app: &str) -> usize {
        self.serving.iter().filter(|pod| pod.app == app).count()
    }

    fn tell(&self, at: Instant, tone: Tone, text: &str) {
        screen::moment(
            at.saturating_duration_since(self.start),
            self.gone,
            self.to_move,
            tone,
            text,
        );
    }
}
