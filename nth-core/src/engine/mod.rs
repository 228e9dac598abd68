//! Runs the monitors, the store and the handler.

mod driver;
mod tasks;

use crate::{
    Handler, Health, Monitor, Notifier, Policy, Progress, Sink, Subscription, monitor::Input,
};
use driver::Driver;
use jiff::Timestamp;
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

const INPUT_QUEUE: usize = 1024;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A successor is waiting, so only a request or two may finish.
const HANDOVER_GRACE: Duration = Duration::from_millis(100);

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
    leadership: Option<watch::Receiver<bool>>,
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
            leadership: None,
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

    /// Works only while this is true. When it turns false, all work is dropped at once and its
    /// events are left to their sources; a stop then has next to no grace either.
    pub fn leadership(mut self, leads: watch::Receiver<bool>) -> Self {
        self.leadership = Some(leads);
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
    pub async fn run(mut self, stop: CancellationToken) {
        match self.leadership.take() {
            None => self.serve(&stop, std::future::pending()).await,
            Some(leadership) => self.serve_in_turns(&stop, leadership).await,
        }
        self.health.progress.close();
    }

    async fn serve_in_turns(
        &mut self,
        stop: &CancellationToken,
        mut leadership: watch::Receiver<bool>,
    ) {
        self.shutdown_grace = self.shutdown_grace.min(HANDOVER_GRACE);
        self.health.progress.publish(Progress::Leadership(false));
        while stop
            .run_until_cancelled(leadership.wait_for(|leads| *leads))
            .await
            .is_some_and(|led| led.is_ok())
        {
            // What is left from an earlier turn may be out of date, and its receipts hold messages.
            while self.inputs.try_recv().is_ok() {}
            self.health.progress.publish(Progress::Leadership(true));
            // Any change is a loss, even if the lead has been won back since.
            self.serve(stop, async { drop(leadership.changed().await) })
                .await;
            if stop.is_cancelled() {
                break;
            }
            self.health.progress.publish(Progress::Leadership(false));
            self.monitors
                .iter()
                .for_each(|monitor| self.health.source(monitor.name()).rest());
            if leadership.has_changed().is_err() {
                break;
            }
        }
        stop.cancelled().await;
    }

    /// Works until the stop, or until `deposed`, which ends everything at once.
    async fn serve(&mut self, stop: &CancellationToken, deposed: impl Future<Output = ()>) {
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
        let grace = self.shutdown_grace;
        let mut driver = Driver::new(self);
        let working = async {
            driver.run_until(stop).await;
            running_monitors.shutdown().await;
            driver.finish(grace).await;
        };
        tokio::select! {
            biased;
            () = deposed => {}
            () = working => {}
        }
        running_monitors.abort_all();
        driver.abandon().await;
        running_monitors.shutdown().await;
        while self.inputs.try_recv().is_ok() {}
        let closing =
            futures::future::join_all(self.monitors.iter().map(|monitor| monitor.close()));
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
        self.health.set_heartbeat(None);
    }
}
