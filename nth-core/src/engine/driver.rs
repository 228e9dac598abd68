//! The one task that owns the store and carries out its commands.

use super::{Engine, tasks};
use crate::{
    Action, BoxError, Job, Outcome, Progress, Receipt, Work, error_chain,
    monitor::Input,
    store::{Command, EventStore, Lane, Now},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

/// Bounds how late a wall-clock jump is noticed, and keeps the liveness heartbeat going.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const STATISTICS_INTERVAL: Duration = Duration::from_secs(300);
/// How long withdrawn work has to tidy up before its future is dropped.
const WIND_DOWN: Duration = Duration::from_secs(15);
const INPUT_BATCH: usize = 256;

enum Ended {
    Work {
        instance_id: String,
        lane: Lane,
        revision: u64,
        marked: bool,
        result: Result<Outcome, BoxError>,
    },
    Write {
        instance_id: String,
        result: Result<Outcome, BoxError>,
    },
    Settled,
}

pub(super) struct Driver<'a> {
    engine: &'a mut Engine,
    store: EventStore<Arc<dyn Receipt>>,
    tasks: JoinSet<Ended>,
    jobs: BTreeMap<(String, Lane), watch::Sender<Arc<Work>>>,
    recovering: BTreeSet<String>,
    began: Instant,
    last_statistics: Instant,
    last_full_warning: Option<Instant>,
}

impl<'a> Driver<'a> {
    pub fn new(engine: &'a mut Engine) -> Self {
        let recovering = engine.monitors.iter().filter(|monitor| monitor.recovers());
        let recovering: BTreeSet<_> = recovering
            .map(|monitor| monitor.name().to_owned())
            .collect();
        let mut store = EventStore::new(engine.policy.clone(), fastrand::u64(..));
        store.set_recovering(!recovering.is_empty());
        let began = Instant::now();
        Self {
            engine,
            store,
            tasks: JoinSet::new(),
            jobs: BTreeMap::new(),
            recovering,
            began,
            last_statistics: began,
            last_full_warning: None,
        }
    }

    pub async fn run_until(&mut self, stop: &CancellationToken) {
        loop {
            let wait = self.poll();
            tokio::select! {
                biased;
                () = stop.cancelled() => return,
                () = self.next_input(wait) => {}
            }
        }
    }

    /// Lets running work and acknowledgements end, for `grace` at most.
    pub async fn finish(&mut self, grace: Duration) {
        self.store.stop();
        let limit = sleep(grace);
        tokio::pin!(limit);
        self.take_ready_inputs();
        loop {
            let wait = self.poll();
            if self.tasks.is_empty() && !self.store.has_urgent_retry() {
                return;
            }
            tokio::select! {
                biased;
                () = &mut limit => break,
                () = self.next_input(wait) => {}
            }
        }
        if !self.jobs.is_empty() {
            tracing::warn!(
                unfinished = self.jobs.len(),
                "Stopping with work unfinished; a restart resumes it"
            );
        }
    }

    /// Drops all work and every receipt.
    pub async fn abandon(mut self) {
        self.tasks.shutdown().await;
    }

    fn now(&self) -> Now {
        Now::new((self.engine.wall_clock)(), self.began.elapsed())
    }

    async fn next_input(&mut self, wait: Duration) {
        tokio::select! {
            biased;
            Some(Ok(ended)) = self.tasks.join_next() => self.task_ended(ended),
            Some(input) = self.engine.inputs.recv() => self.accept(input),
            () = sleep_until(Instant::now() + wait) => {}
        }
        self.take_ready_inputs();
    }

    /// A poll looks at every instance, so inputs that are already here share one.
    fn take_ready_inputs(&mut self) {
        while let Some(Ok(ended)) = self.tasks.try_join_next() {
            self.task_ended(ended);
        }
        for _ in 0..INPUT_BATCH {
            let Ok(input) = self.engine.inputs.try_recv() else {
                return;
            };
            self.accept(input);
        }
    }

    fn accept(&mut self, input: Input) {
        let now = self.now();
        let mut result = Ok(());
        match input {
            Input::Raise(event, receipt) => {
                let needs_record = receipt
                    .as_ref()
                    .is_some_and(|receipt| receipt.needs_record());
                result = self.store.add(*event, receipt, needs_record, now);
            }
            Input::Standing(monitor, events) => result = self.store.standing(&monitor, events, now),
            Input::Resume(record) => {
                let mut monitors = self.engine.monitors.iter();
                if let Some(monitor) =
                    monitors.find(|monitor| monitor.name() == record.event.monitor)
                {
                    let receipt = monitor.adopt(&record.event);
                    result = self.store.resume(record, receipt, now);
                } else {
                    tracing::info!(
                        "event-id" = record.event.id,
                        monitor = record.event.monitor,
                        "Leaving a recorded event and its marks alone: its monitor does not run here"
                    );
                }
            }
            Input::Cancel {
                instance_id,
                event_id,
                receipt,
            } => {
                result = self.store.cancel(&instance_id, &event_id, receipt, now);
            }
            Input::Ignore {
                instance_id,
                event_id,
            } => result = self.store.ignore(&instance_id, &event_id, now),
            Input::Notified {
                instance_id,
                event_id,
            } => self.store.notified(&instance_id, &event_id),
            Input::HoldBack(hold) => self.store.hold_back(hold),
            Input::Recovered(monitor) => {
                self.recovering.remove(&*monitor);
                self.store.set_recovering(!self.recovering.is_empty());
            }
        }
        if let Err(error) = result
            && self
                .last_full_warning
                .is_none_or(|at| at.elapsed() > STATISTICS_INTERVAL)
        {
            self.last_full_warning = Some(Instant::now());
            tracing::warn!(%error, "New events stay with their source until there is room");
        }
    }

    fn task_ended(&mut self, ended: Ended) {
        let now = self.now();
        let describe = |error: BoxError| error_chain(&*error);
        match ended {
            Ended::Work {
                instance_id,
                lane,
                revision,
                marked,
                result,
            } => {
                if lane == Lane::Interruption && result.is_err() && !marked {
                    self.store.work_stalled(&instance_id, now);
                }
                self.store
                    .work_ended(&instance_id, lane, revision, result.map_err(describe), now);
                self.jobs.remove(&(instance_id, lane));
            }
            Ended::Write {
                instance_id,
                result,
            } => self
                .store
                .write_ended(&instance_id, result.map_err(describe), now),
            Ended::Settled => {}
        }
    }

    fn poll(&mut self) -> Duration {
        self.engine.health.set_heartbeat(Some(Instant::now()));
        let (commands, wait) = self.store.poll(self.now());
        for command in commands {
            self.carry_out(command);
        }
        if self.last_statistics.elapsed() >= STATISTICS_INTERVAL {
            self.last_statistics = Instant::now();
            self.engine
                .health
                .progress
                .publish(Progress::Statistics(self.store.statistics()));
        }
        wait.map_or(LONGEST_SLEEP, |wait| wait.min(LONGEST_SLEEP))
    }

    fn carry_out(&mut self, command: Command<Arc<dyn Receipt>>) {
        let handler = self.engine.handler.clone();
        let progress = self.engine.health.progress.clone();
        match command {
            Command::Start(lane, work) => self.start(lane, work),
            Command::Update(lane, work) => {
                if let Some(job) = self.jobs.get(&(work.instance_id.clone(), lane)) {
                    job.send_replace(work);
                }
            }
            Command::Record(instance_id, records) => {
                self.tasks.spawn(async move {
                    let result = tasks::guarded(async { handler.record(records).await }).await;
                    Ended::Write {
                        instance_id,
                        result,
                    }
                });
            }
            Command::Undo(undo) => {
                self.tasks.spawn(async move {
                    let instance_id = undo.instance_id.clone();
                    let restored = tasks::guarded(async { handler.undo(undo).await }).await;
                    if let Ok(Some(node)) = &restored {
                        progress.publish(Progress::Restored {
                            instance_id: instance_id.clone(),
                            node: node.clone(),
                        });
                    }
                    Ended::Write {
                        instance_id,
                        result: restored.map(|_| Outcome::Done),
                    }
                });
            }
            Command::Recorded(receipt) => receipt.recorded(),
            Command::Settle {
                instance_id,
                event_id,
                receipt,
                settlement,
            } => {
                self.tasks.spawn(async move {
                    tasks::settle((instance_id, event_id), receipt, settlement, progress).await;
                    Ended::Settled
                });
            }
            Command::Report(report) => progress.publish(report),
        }
    }

    fn start(&mut self, lane: Lane, work: Arc<Work>) {
        let instance_id = work.instance_id.clone();
        let read_revision = Arc::new(AtomicU64::new(work.revision));
        let (sender, mut updates) = watch::channel(work);
        self.jobs.insert((instance_id.clone(), lane), sender);
        let progress = self.engine.health.progress.clone();
        let marked = Arc::new(AtomicBool::new(false));
        let job = Job {
            marked: marked.clone(),
            work: updates.clone(),
            read_revision: read_revision.clone(),
            progress,
        };
        let handler = self.engine.handler.clone();
        self.tasks.spawn(async move {
            let handling = tasks::guarded(async {
                match lane {
                    Lane::Interruption => handler.handle(job).await,
                    Lane::Launch => handler.await_ready(job).await,
                }
            });
            let abandoned = async {
                let withdrawn = updates
                    .wait_for(|work| work.action == Action::Ignore)
                    .await
                    .is_ok();
                if withdrawn {
                    sleep(WIND_DOWN).await
                } else {
                    std::future::pending().await
                }
            };
            let result = tokio::select! {
                biased;
                result = handling => result,
                () = abandoned => Ok(Outcome::Done),
            };
            Ended::Work {
                instance_id,
                lane,
                revision: read_revision.load(Ordering::Relaxed),
                marked: marked.load(Ordering::Relaxed),
                result,
            }
        });
    }
}
