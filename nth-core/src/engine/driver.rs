//! The one task that owns the store and carries out its commands.

use super::settling::Settling;
use crate::{
    Action, BoxError, EventRecord, Handler, Health, InterruptionEvent, Job, Journal, Monitor,
    Outcome, Policy, Progress, Receipt, Work,
    compat::HandlerJournal,
    error_chain,
    event_store::{Command, EventStore, Full, Lane, Now},
    guard::guarded,
    sink::Input,
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

/// Bounds how late a wall-clock jump is noticed, and keeps the liveness heartbeat going.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const STATISTICS_INTERVAL: Duration = Duration::from_secs(300);
/// How long withdrawn work has to tidy up before its future is dropped.
const WIND_DOWN: Duration = Duration::from_secs(15);
/// How long work with a deadline waits for the journal to load.
const LOAD_PATIENCE: Duration = Duration::from_secs(2);
const INPUT_BATCH: usize = 256;

/// What an engine is made of.
pub(super) struct Parts {
    pub policy: Policy,
    pub handler: Arc<dyn Handler>,
    pub journal: Option<Arc<dyn Journal>>,
    pub monitors: Vec<Arc<dyn Monitor>>,
    pub health: Health,
    pub wall_clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    pub inputs: mpsc::Receiver<Input>,
}

/// One run of the handler.
struct Attempt {
    instance_id: String,
    lane: Lane,
    /// The last one that the handler read.
    revision: u64,
    marked: bool,
    result: Result<Outcome, BoxError>,
}

/// What a task comes back with.
enum Ended {
    Handled(Attempt),
    /// The journal holds that the work is done, or the attempt has failed after all.
    Saved(Attempt),
    Write(String, Result<Outcome, BoxError>),
    /// The receipt comes back if its work no longer holds.
    Settled(Option<Settling>),
}

pub(super) struct Driver<'a> {
    engine: &'a mut Parts,
    journal: Arc<dyn Journal>,
    store: EventStore<Arc<dyn Receipt>>,
    tasks: JoinSet<Ended>,
    jobs: BTreeMap<(String, Lane), watch::Sender<Arc<Work>>>,
    /// The instances whose work has ended since the last poll.
    just_finished: BTreeSet<String>,
    recovering: BTreeSet<String>,
    /// Until the journal is loaded: each monitor's latest list, to judge the loaded events by.
    early_lists: Option<BTreeMap<Arc<str>, Vec<InterruptionEvent>>>,
    began: Instant,
    last_statistics: Instant,
    last_full_warning: Option<Instant>,
}

impl<'a> Driver<'a> {
    pub fn new(engine: &'a mut Parts) -> Self {
        let recovering = engine.monitors.iter().filter(|monitor| monitor.recovers());
        let recovering: BTreeSet<_> = recovering
            .map(|monitor| monitor.name().to_owned())
            .collect();
        let mut store = EventStore::new(engine.policy.clone(), fastrand::u64(..));
        store.set_recovering(!recovering.is_empty());
        store.set_loading(engine.journal.as_ref().map(|_| LOAD_PATIENCE));
        let began = Instant::now();
        Self {
            journal: (engine.journal.clone())
                .unwrap_or_else(|| Arc::new(HandlerJournal(engine.handler.clone()))),
            early_lists: engine.journal.as_ref().map(|_| BTreeMap::new()),
            engine,
            store,
            tasks: JoinSet::new(),
            jobs: BTreeMap::new(),
            just_finished: BTreeSet::new(),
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

    /// Inputs that are already here share one poll, so that the oldest of them gets a free worker.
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
        let is_quiet = |at: Instant| at.elapsed() > STATISTICS_INTERVAL;
        if let Err(error) = self.pass_on(input)
            && self.last_full_warning.is_none_or(is_quiet)
        {
            self.last_full_warning = Some(Instant::now());
            tracing::warn!(%error, "New events stay with their source until there is room");
        }
    }

    fn pass_on(&mut self, input: Input) -> Result<(), Full> {
        let (now, store) = (self.now(), &mut self.store);
        match input {
            Input::Raise(event, receipt) => {
                let needs_record = receipt.as_ref().is_some_and(|it| it.needs_record());
                store.add(*event, receipt, needs_record, now)?;
            }
            Input::Standing(monitor, events) => {
                if let Some(lists) = &mut self.early_lists {
                    lists.insert(monitor.clone(), events.clone());
                }
                store.standing(&monitor, events, now)?;
            }
            Input::Resume(record) => self.resume(record)?,
            Input::Cancel(instance, event, receipt) => {
                store.cancel(&instance, &event, receipt, now)?
            }
            Input::WasCancelled(instance, event) => {
                store.load_cancelled((&instance, &event), now)?
            }
            Input::Ignore(instance, event) => store.ignore(&instance, &event, now)?,
            Input::Notified(instance, event) => store.notified(&instance, &event),
            Input::HoldBack(hold) => store.hold_back(hold),
            Input::Recovered(name) if *name == *self.journal.name() => {
                store.set_loading(None);
                for (monitor, events) in self.early_lists.take().into_iter().flatten() {
                    store.standing(&monitor, events, now)?;
                }
            }
            Input::Recovered(monitor) => {
                self.recovering.remove(&*monitor);
                store.set_recovering(!self.recovering.is_empty());
            }
        }
        Ok(())
    }

    fn resume(&mut self, record: EventRecord) -> Result<(), Full> {
        let mut monitors = self.engine.monitors.iter();
        let Some(monitor) = monitors.find(|monitor| monitor.name() == record.event.monitor) else {
            tracing::info!(
                "event-id" = record.event.id,
                monitor = record.event.monitor,
                "Leaving a recorded event and its marks alone: its monitor does not run here"
            );
            return Ok(());
        };
        let (receipt, now) = (monitor.adopt(&record.event), self.now());
        self.store.load(record, receipt, monitor.lists(), now)
    }

    fn task_ended(&mut self, ended: Ended) {
        match ended {
            Ended::Handled(attempt) => self.save_outcome(attempt),
            Ended::Saved(attempt) => self.finish_attempt(attempt),
            Ended::Write(instance_id, result) => {
                let result = result.map_err(|error| error_chain(&*error));
                self.store.write_ended(&instance_id, result, self.now());
            }
            Ended::Settled(Some(it)) => self
                .store
                .reopen((&it.instance_id, &it.event_id), it.receipt),
            Ended::Settled(None) => {}
        }
    }

    /// Work counts as done only once the journal says so.
    fn save_outcome(&mut self, mut attempt: Attempt) {
        let records =
            (self.store).finished_records(&attempt.instance_id, attempt.lane, attempt.revision);
        if records.is_empty() || matches!(attempt.result, Err(_) | Ok(Outcome::NodeAbsent)) {
            return self.finish_attempt(attempt);
        }
        let journal = self.journal.clone();
        self.tasks.spawn(async move {
            if let Err(error) = guarded(async { journal.save(records).await }).await {
                attempt.result = Err(error);
            }
            Ended::Saved(attempt)
        });
    }

    fn finish_attempt(&mut self, attempt: Attempt) {
        let (id, lane, now) = (attempt.instance_id, attempt.lane, self.now());
        let result = attempt.result.map_err(|error| error_chain(&*error));
        if lane == Lane::Interruption && result.is_ok() {
            self.just_finished.insert(id.clone());
        } else if lane == Lane::Interruption && !attempt.marked {
            self.store.work_stalled(&id, now);
        }
        self.store
            .work_ended(&id, lane, attempt.revision, result, now);
        self.jobs.remove(&(id, lane));
    }

    fn poll(&mut self) -> Duration {
        self.engine.health.set_heartbeat(Some(Instant::now()));
        let (commands, wait) = self.store.poll(self.now());
        for command in commands {
            self.carry_out(command);
        }
        self.just_finished.clear();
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
        let journal = self.journal.clone();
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
                    Ended::Write(
                        instance_id,
                        guarded(async { journal.save(records).await }).await,
                    )
                });
            }
            Command::Undo(undo) => {
                self.tasks.spawn(async move {
                    let instance_id = undo.instance_id.clone();
                    let restored = guarded(async { journal.end(undo).await }).await;
                    if let Ok(Some(node)) = &restored {
                        progress.publish(Progress::Restored {
                            instance_id: instance_id.clone(),
                            node: node.clone(),
                        });
                    }
                    Ended::Write(instance_id, restored.map(|_| Outcome::Done))
                });
            }
            Command::Recorded(receipt) => receipt.recorded(),
            Command::Settle {
                instance_id,
                event_id,
                receipt,
                settlement,
            } => {
                let with_action = |record: EventRecord| {
                    let action = self.engine.policy.action(record.event.kind);
                    (record, action)
                };
                let events = self
                    .store
                    .reopenable(&instance_id, &event_id)
                    .map(with_action);
                let settling = Settling {
                    work: Work::new(&instance_id, events.into_iter().collect()),
                    is_fresh: self.just_finished.contains(&instance_id),
                    instance_id,
                    event_id,
                    receipt,
                    settlement,
                };
                let handler = self.engine.handler.clone();
                self.tasks
                    .spawn(async move { Ended::Settled(settling.run(&*handler, progress).await) });
            }
            Command::Report(report) => progress.publish(report),
        }
    }

    fn start(&mut self, lane: Lane, work: Arc<Work>) {
        let instance_id = work.instance_id.clone();
        let (sender, mut updates) = watch::channel(work);
        self.jobs.insert((instance_id.clone(), lane), sender);
        let job = Job::new(updates.clone(), self.engine.health.progress.clone());
        let (read_revision, marked) = (job.read_revision.clone(), job.marked.clone());
        let handler = self.engine.handler.clone();
        self.tasks.spawn(async move {
            let handling = guarded(async {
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
            Ended::Handled(Attempt {
                instance_id,
                lane,
                revision: read_revision.load(Ordering::Relaxed),
                marked: marked.load(Ordering::Relaxed),
                result,
            })
        });
    }
}
