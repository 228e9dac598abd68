//! Runs the monitors, the store and the handler.

mod driver;
mod tasks;

use crate::{Handler, Health, Monitor, Notifier, Policy, Sink, Subscription, monitor::Input};
use driver::Driver;
use jiff::Timestamp;
use std::{sync::Arc, time::Duration};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::sync::CancellationToken;

const INPUT_QUEUE: usize = 1024;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

type WallClock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// Connects monitors to a handler.
///
/// ```
/// # use nth_core::*;
/// # use std::sync::Arc;
/// # async fn example(monitor: Arc<dyn Monitor>, handler: Arc<dyn Handler>) {
/// let stop = CancellationToken::new();
/// Engine::new(Policy::default(), handler).monitor(monitor).run(stop).await;
/// # }
/// ```
pub struct Engine {
    policy: Policy,
    handler: Arc<dyn Handler>,
    monitors: Vec<Arc<dyn Monitor>>,
    health: Health,
    shutdown_grace: Duration,
    wall_clock: WallClock,
    sender: mpsc::Sender<Input>,
    inputs: mpsc::Receiver<Input>,
}

impl Engine {
    /// An engine with no monitors yet.
    pub fn new(policy: Policy, handler: Arc<dyn Handler>) -> Self {
        let (sender, inputs) = mpsc::channel(INPUT_QUEUE);
        Self {
            policy,
            handler,
            monitors: Vec::new(),
            health: Health::default(),
            shutdown_grace: Duration::from_secs(25),
            wall_clock: Arc::new(Timestamp::now),
            sender,
            inputs,
        }
    }

    /// Adds a source of events.
    pub fn monitor(mut self, monitor: Arc<dyn Monitor>) -> Self {
        self.monitors.push(monitor);
        self
    }

    /// Shares a health registry with adapters and probes. Call it before [`Engine::subscribe`].
    pub fn health(mut self, health: Health) -> Self {
        self.health = health;
        self
    }

    /// How long running work may go on after the stop. Default: 25 s.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.shutdown_grace = grace;
        self
    }

    /// Replaces the wall clock, for simulations. The steady clock is tokio's.
    pub fn wall_clock(mut self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.wall_clock = Arc::new(clock);
        self
    }

    /// A copy of all progress from now on.
    pub fn subscribe(&self) -> Subscription {
        self.health.progress.subscribe()
    }

    /// For the observer that sends notifications.
    pub fn notifier(&self) -> Notifier {
        Notifier(self.sender.clone())
    }

    /// The registry that this engine reports to.
    pub fn health_registry(&self) -> Health {
        self.health.clone()
    }

    /// Runs until `stop` is cancelled, then lets running work finish within the shutdown grace.
    /// Dropping the future stops everything at once.
    pub async fn run(self, stop: CancellationToken) {
        let mut running_monitors = JoinSet::new();
        for monitor in &self.monitors {
            let name = monitor.name();
            let sink = Sink {
                monitor: name.into(),
                inputs: self.sender.clone(),
                health: self.health.source(name),
            };
            running_monitors.spawn(tasks::supervise(monitor.clone(), sink));
        }
        let (monitors, health, grace) = (
            self.monitors.clone(),
            self.health.clone(),
            self.shutdown_grace,
        );
        let mut driver = Driver::new(self);
        driver.run_until(stop).await;
        running_monitors.shutdown().await;
        driver.finish(grace).await;
        let closing = futures::future::join_all(monitors.iter().map(|monitor| monitor.close()));
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
        health.set_heartbeat(None);
        health.progress.close();
    }
}
