//! Runs the engine for a drill, and always goes on to undo it.

use super::{
    Args,
    report::{DrillResult, Report, Restoration},
};
use crate::commands::{
    context::Context,
    output::{Output, plain, print},
};
use nth_core::{BoxError, CancellationToken, Kind, Timestamp};
use nth_k8s::{
    Cluster, Drill,
    report::{Reported, Reporter},
};
use std::{
    io::{self, Write},
    time::Duration,
};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc,
    time::{Instant, sleep_until},
};

const RESTORE_LIMIT: Duration = Duration::from_secs(60);

pub struct Runner<'a> {
    drill: &'a Drill,
    cluster: &'a Cluster,
    context: &'a Context<'a>,
    args: &'a Args,
    signals: [Signal; 3],
    began: Instant,
}

enum WaitEnd {
    Reached,
    TimeUp,
    Signal,
}

impl<'a> Runner<'a> {
    /// From here on, a signal no longer ends the process by itself.
    pub fn new(
        drill: &'a Drill,
        cluster: &'a Cluster,
        context: &'a Context<'a>,
        args: &'a Args,
    ) -> io::Result<Self> {
        Ok(Self {
            drill,
            cluster,
            context,
            args,
            signals: [
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
                signal(SignalKind::hangup())?,
            ],
            began: Instant::now(),
        })
    }

    pub fn blank_report(&self) -> Report {
        Report::new(
            self.drill.node(),
            self.context.policy.action(Kind::Spot),
            self.context.common.drain.dry_run,
        )
    }

    /// With no deadline, it only undoes an earlier drill.
    pub async fn run(&mut self, deadline: Option<Duration>) -> Result<Report, BoxError> {
        self.began = Instant::now();
        let due = deadline.map(|span| Timestamp::now().checked_add(span));
        let (end, stop) = (CancellationToken::new(), CancellationToken::new());
        let Context { common, policy, .. } = self.context;
        let engine = common
            .drill_engine(policy.clone(), self.drill)
            .shutdown_grace(Duration::ZERO)
            .monitor(self.drill.monitor(due.transpose()?, end.clone()));
        let (sender, mut progress) = mpsc::unbounded_channel();
        let reporting =
            Reporter::new(self.cluster).run(engine.subscribe(), move |it| _ = sender.send(it));
        let snapshots = engine.health_registry().snapshots();
        let mut report = self.blank_report();
        let watching = async {
            let mut signals = 0;
            if let Some(deadline) = deadline {
                let finished = |report: &Report| report.result.is_some();
                let until = self.began + deadline;
                let otherwise = match self
                    .watch(&mut progress, &mut report, until, finished)
                    .await
                {
                    WaitEnd::Signal => DrillResult::Interrupted,
                    WaitEnd::TimeUp | WaitEnd::Reached => DrillResult::Missed,
                };
                let snapshot = snapshots.all().pop().unwrap_or_default();
                report.conclude(otherwise, self.began.elapsed(), deadline, &snapshot);
                // A real interruption does not give the node back, so recovery must do without it.
                if report.result == Some(DrillResult::Met) {
                    signals += self.await_recovery(&mut progress, &mut report, until).await;
                    report.note_recovery_without_node();
                }
            }
            self.say("Undoing the drill");
            end.cancel();
            let until = Instant::now() + RESTORE_LIMIT;
            let undone = |report: &Report| report.undone;
            // A stray signal must not cut the restore short; a second one may.
            signals += u8::from(report.result == Some(DrillResult::Interrupted));
            while let WaitEnd::Signal = self.watch(&mut progress, &mut report, until, undone).await
            {
                signals += 1;
                if signals > 1 {
                    break;
                }
            }
            if !report.undone {
                report.restoration = Restoration::Failed;
            }
            if signals == 0 {
                let until = Instant::now() + self.args.recovery_timeout;
                signals += self.await_recovery(&mut progress, &mut report, until).await;
            }
            stop.cancel();
            while let Some(item) = progress.recv().await {
                report.hear(&item);
            }
            signals > 0
        };
        let ((), (), signalled) = tokio::join!(engine.run(stop.clone()), reporting, watching);
        if signalled && matches!(report.result, None | Some(DrillResult::Met)) {
            report.result = Some(DrillResult::Interrupted);
        }
        report.judge_workloads();
        Ok(report)
    }

    /// Returns how many signals ended the wait.
    async fn await_recovery(
        &mut self,
        progress: &mut mpsc::UnboundedReceiver<Reported>,
        report: &mut Report,
        until: Instant,
    ) -> u8 {
        if report.is_recovering() {
            self.say("Waiting for the workloads to recover");
        }
        let recovered = |report: &Report| !report.is_recovering();
        matches!(
            self.watch(progress, report, until, recovered).await,
            WaitEnd::Signal
        )
        .into()
    }

    async fn watch(
        &mut self,
        progress: &mut mpsc::UnboundedReceiver<Reported>,
        report: &mut Report,
        until: Instant,
        reached: impl Fn(&Report) -> bool,
    ) -> WaitEnd {
        while !reached(report) {
            let [interrupt, terminate, hangup] = &mut self.signals;
            let item = tokio::select! {
                biased;
                _ = interrupt.recv() => return WaitEnd::Signal,
                _ = terminate.recv() => return WaitEnd::Signal,
                _ = hangup.recv() => return WaitEnd::Signal,
                () = sleep_until(until) => return WaitEnd::TimeUp,
                Some(item) = progress.recv() => item,
            };
            report.hear(&item).iter().for_each(|line| self.say(line));
        }
        WaitEnd::Reached
    }

    fn say(&self, text: &str) {
        let seconds = self.began.elapsed().as_secs_f64();
        let line = format!("{seconds:6.1}s  {}\n", plain(text));
        match self.args.output {
            Output::Table => print(&line),
            Output::Json => drop(io::stderr().write_all(line.as_bytes())),
        }
    }
}
