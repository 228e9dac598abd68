//! An engine and its observers, run until a signal.

use crate::{
    Metrics,
    flags::Mode,
    logs::ProgressLog,
    reports::{self, Audience},
    settings::CommonFlags,
    signals::Signals,
    status,
};
use nth_core::{BoxError, CancellationToken, Engine, Monitor, Subscription};
use nth_k8s::{Cluster, Election, report::Reporter};
use std::{io, sync::Arc, time::Duration};
use tokio::{sync::mpsc, task::JoinSet};

/// With the default shutdown grace period, this fits in a pod's default 30 s.
const OBSERVER_FLUSH_LIMIT: Duration = Duration::from_secs(3);

/// Runs an engine as a process's main work. It must be made inside a tokio runtime.
pub struct Service {
    engine: Engine,
    monitors: Vec<Arc<dyn Monitor>>,
    observers: JoinSet<()>,
    metrics: Option<Metrics>,
    election: Option<Election>,
}

impl Service {
    /// Takes the engine, and adds the observers that the settings ask for.
    pub fn new(
        engine: Engine,
        flags: &CommonFlags,
        mode: Mode,
        cluster: &Cluster,
    ) -> Result<Self, BoxError> {
        flags.check_capacity()?;
        let log = ProgressLog::new(&flags.logs, flags.drain.dry_run);
        let metrics = flags.servers.start(&engine.health_registry(), cluster)?;
        let mut service = Self {
            engine,
            monitors: Vec::new(),
            observers: JoinSet::new(),
            metrics: metrics.clone(),
            election: None,
        };
        service = service.observer(|progress| log.run(progress));
        if let Some(recorder) = flags.events.recorder(cluster, mode)? {
            service = service.observer(|progress| recorder.run(progress));
        }
        if let Some(metrics) = metrics.clone() {
            service = service.observer(|progress| metrics.observe(progress));
        }
        let archive = (flags.reports.keep_reports).then(|| flags.reports.archive(cluster));
        let health = service.engine.health_registry();
        let mut audience = Audience {
            metrics,
            status_page: status::serve(flags, mode, health, cluster.own_node(), archive.clone())?,
            webhook: None,
        };
        let only_node = cluster.own_node().filter(|_| mode == Mode::Agent);
        if let Some(webhook) = flags.webhook.webhook(only_node)? {
            if let Some(fault) = webhook.json_fault() {
                tracing::warn!("The webhook's receiver may refuse its notifications: {fault}");
            }
            let notifier = service.engine.notifier();
            // Behind the reporter, so that a notification has the report as it then stands.
            let (sender, progress) = mpsc::channel(reports::BACKLOG);
            audience.webhook = Some(sender);
            service.observers.spawn(webhook.run(progress, notifier));
        }
        let mut reporter = Reporter::new(cluster);
        if let Some(archive) = archive {
            reporter = reporter.archive(archive);
        }
        if mode == Mode::Agent {
            reporter = reporter.ends_with_instance();
        }
        Ok(service.observer(|progress| reporter.run(progress, move |item| audience.tell(item))))
    }

    /// The metrics, if they are served.
    pub fn metrics(&self) -> Option<&Metrics> {
        self.metrics.as_ref()
    }

    /// Adds a source of events, which is named in the log at start.
    pub fn monitor(mut self, monitor: Arc<dyn Monitor>) -> Self {
        self.monitors.push(monitor.clone());
        self.engine = self.engine.monitor(monitor);
        self
    }

    /// Works only while this replica holds the election's Lease.
    pub fn election(mut self, election: Election) -> Self {
        self.engine = self.engine.leadership(election.leadership());
        self.election = Some(election);
        self
    }

    /// Spawns an observer. It should return when its subscription ends, and gets 3 s for that.
    pub fn observer<F>(mut self, observer: impl FnOnce(Subscription) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.observers.spawn(observer(self.engine.subscribe()));
        self
    }

    /// Runs until SIGTERM or SIGINT, then lets running work and the observers finish.
    /// A second signal ends the process at once, with code 128 plus the signal's number.
    pub async fn run(self) -> io::Result<()> {
        let Self {
            engine,
            monitors,
            mut observers,
            election,
            ..
        } = self;
        let stop = CancellationToken::new();
        let signals = tokio::spawn(Signals::listen()?.stop_then_exit(stop.clone()));
        if monitors.is_empty() {
            tracing::warn!("No source of events is enabled, so no node will be drained");
        }
        for monitor in monitors {
            let (source, is_monitor) = (monitor.name(), monitor.is_event_source());
            tracing::info!(source, is_monitor, "Started monitoring for events");
        }

        // The Lease is kept until the engine has stopped, so that no two replicas act at once.
        let resign = CancellationToken::new();
        let election = election.map(|election| tokio::spawn(election.run(resign.clone())));
        engine.run(stop).await;
        resign.cancel();
        if let Some(election) = election {
            let _ = election.await;
        }

        let flush = async { while observers.join_next().await.is_some() {} };
        if tokio::time::timeout(OBSERVER_FLUSH_LIMIT, flush)
            .await
            .is_err()
        {
            tracing::warn!(
                observers = observers.len(),
                "Stopping before all progress was reported"
            );
        }
        signals.abort();
        tracing::info!("Stopped");
        Ok(())
    }
}
