//! One instance's report in the making, from its notice until its workloads are whole.

use super::{
    CutShort, Outcome, Report, Span, Spans, StageTime, WorkloadReport,
    format::VERSION,
    spans::seconds,
    workloads::{Followed, Workloads},
};
use crate::record::DRILL_ID;
use jiff::Timestamp;
use nth_core::{
    Action, Duty, EventState, EventStatus, Kind, Phase, PodRef, Progress, Snapshot, Step, Update,
    Work,
};
use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

static NO_LABELS: LazyLock<Arc<BTreeMap<String, String>>> = LazyLock::new(Arc::default);

const MOST_ITEMS: usize = 256;
const MOST_OUTAGES: usize = 16;
/// From the kind that says best why an instance went.
const CAUSES: [Kind; 7] = [
    Kind::Spot,
    Kind::CapacityReservation,
    Kind::Impaired,
    Kind::Maintenance,
    Kind::ScaleIn,
    Kind::Rebalance,
    Kind::StateChange,
];

pub(super) fn standing(snapshot: &Snapshot) -> impl Iterator<Item = &EventStatus> {
    (snapshot.events.iter()).filter(|status| status.state != EventState::Cancelled)
}

/// The same in every process, because the events' times are saved on the Node.
pub(super) fn report_id(snapshot: &Snapshot) -> String {
    let saved = standing(snapshot).filter(|it| it.action.is_none_or(|it| it >= Action::Taint));
    let first = saved.map(|status| status.record.received).min();
    let first = first.unwrap_or(snapshot.received).as_second();
    format!("{}-{first}", snapshot.instance_id)
}

/// Whether the instance goes in minutes, whatever is done about it.
pub(super) fn is_going(snapshot: &Snapshot) -> bool {
    let mut events = standing(snapshot).map(|status| &status.record.event);
    events.any(|it| it.id != DRILL_ID && (it.deadline.is_some() || it.kind == Kind::ScaleIn))
}

/// Adds what the snapshot says of the instance and its events.
pub(super) fn describe(report: &mut Report, snapshot: &Snapshot) {
    let label = |key: &str| snapshot.node.as_ref()?.labels.get(key).cloned();
    let fill = |field: &mut String, known: Option<String>| {
        if field.is_empty() {
            *field = known.unwrap_or_default();
        }
    };
    fill(&mut report.node, snapshot.node_name().map(str::to_owned));
    fill(
        &mut report.instance_type,
        label("node.kubernetes.io/instance-type"),
    );
    fill(&mut report.zone, label("topology.kubernetes.io/zone"));
    for event in standing(snapshot).map(|status| &status.record.event) {
        fill(
            &mut report.instance_type,
            Some(event.instance.instance_type.clone()),
        );
        fill(
            &mut report.zone,
            Some(event.instance.availability_zone.clone()),
        );
        fill(
            &mut report.lifecycle,
            Some(event.instance.life_cycle.clone()),
        );
        if !report.events.iter().any(|kind| kind == event.kind.as_str()) {
            report.events.push(event.kind.to_string());
        }
        if event.kind != Kind::StateChange {
            let deadlines = report
                .deadline
                .into_iter()
                .chain(event.effective_deadline());
            report.deadline = deadlines.min();
        }
    }
    let mut causes = CAUSES.iter().map(Kind::to_string);
    let cause = causes.find(|kind| report.events.contains(kind));
    report.kind = cause.or(report.events.first().cloned()).unwrap_or_default();
}

/// A pod that ran on the node.
struct Resident {
    pod: PodRef,
    is_stopped: bool,
    is_gone: bool,
    cut_short: Option<&'static str>,
}

/// A workload that had a ready replica on the node.
struct Affected {
    since: Timestamp,
    /// What an earlier process, or an earlier drain, has seen.
    earlier: Option<Box<WorkloadReport>>,
    /// Set once it is whole.
    result: Option<Box<WorkloadReport>>,
    /// How many pods were ready at `since`, once they have been looked at.
    replicas: Option<usize>,
    /// Since when it has looked whole, while its pods' nodes are checked.
    whole_since: Option<Timestamp>,
}

pub(super) struct Episode {
    /// All but what depends on the pods and the time.
    pub report: Report,
    snapshot: Arc<Snapshot>,
    /// How its work has ended.
    work: Option<Outcome>,
    stage: Option<(Arc<str>, Timestamp)>,
    /// By UID.
    residents: BTreeMap<Arc<str>, Resident>,
    affected: BTreeMap<Arc<str>, Affected>,
}

impl Episode {
    pub fn new(snapshot: &Arc<Snapshot>, received: Timestamp) -> Self {
        let mut report = Report {
            version: VERSION,
            id: report_id(snapshot),
            instance_id: snapshot.instance_id.clone(),
            received,
            ..Report::default()
        };
        describe(&mut report, snapshot);
        Self {
            report,
            snapshot: snapshot.clone(),
            work: None,
            stage: None,
            residents: BTreeMap::new(),
            affected: BTreeMap::new(),
        }
    }

    /// Goes on from an earlier report of the same interruption. Workloads that it left unfinished
    /// are followed further if `is_recent`.
    pub fn absorb(&mut self, mut earlier: Report, is_recent: bool, workloads: &mut Workloads) {
        for workload in std::mem::take(&mut earlier.workloads) {
            let name: Arc<str> = workload.name.as_str().into();
            let goes_on = is_recent && workload.recovery_seconds.is_none();
            let affected = self.affected.entry(name.clone()).or_insert(Affected {
                since: earlier.updated,
                earlier: None,
                result: (!goes_on).then(|| workload.clone().into()),
                replicas: None,
                whole_since: None,
            });
            if goes_on {
                workloads.follow(&name, None);
                // One that had yet to be counted had at least its replica on this node.
                let replicas = workload.replicas.max(1);
                (affected.since, affected.replicas) = (earlier.updated, Some(replicas));
            }
            affected.earlier = Some(workload.into());
        }
        let own = std::mem::replace(&mut self.report, earlier);
        for stage in own.stages {
            self.add_stage(stage);
        }
        let had_ended = self.report.ended.is_some();
        if self.work.is_some() && (!had_ended || self.has_residents()) {
            (self.report.ended, self.report.problem) = (own.ended, own.problem);
        } else if had_ended && !self.has_residents() && self.snapshot.phase.has_ended() {
            self.work = Some(self.report.outcome);
        }
        describe(&mut self.report, &self.snapshot);
    }

    /// For a successor that finds the work done.
    pub fn end_unseen(&mut self) {
        self.work = Some(Outcome::Drained);
    }

    pub fn has_residents(&self) -> bool {
        !self.residents.is_empty()
    }

    pub fn has_ended(&self) -> bool {
        self.work.is_some()
    }

    /// The pods among those found that this interruption may harm, and has not been blamed for.
    pub fn newcomers<'a>(
        pods: &'a [PodRef],
        snapshot: &Snapshot,
        report: &'a Report,
    ) -> impl Iterator<Item = &'a PodRef> + use<'a> {
        let is_going = is_going(snapshot);
        pods.iter().filter(move |pod| {
            pod.duty != Duty::None
                && (is_going || !pod.stays)
                && (report.cut_short.iter()).all(|it| it.pod != pod.to_string())
        })
    }

    pub fn hear(&mut self, update: &Update, snapshot: &Arc<Snapshot>, workloads: &mut Workloads) {
        let at = update.at;
        self.snapshot = snapshot.clone();
        match &update.progress {
            Progress::Step { step, .. } => return self.step(at, step, workloads),
            Progress::Failed { .. } => self.end_stage(at),
            Progress::Finished { work, .. } => self.end(at, Some(work)),
            _ if self.work.is_none() && standing(snapshot).next().is_none() => self.end(at, None),
            _ => {}
        }
        describe(&mut self.report, snapshot);
    }

    fn step(&mut self, at: Timestamp, step: &Step, workloads: &mut Workloads) {
        match step {
            Step::Stage(name) if self.work.is_none() => {
                self.end_stage(at);
                self.stage = Some((name.clone(), at));
            }
            Step::PodsFound(pods) => self.find(at, pods, workloads),
            Step::PodReleased(pod) => {
                (workloads.readiness(&pod.workload).into_iter())
                    .for_each(|it| it.release(&pod.uid));
            }
            Step::PodLeaving { pod, .. } => {
                self.edit(pod, |resident| resident.is_stopped = true);
                (workloads.readiness(&pod.workload).into_iter())
                    .for_each(|it| it.stop(&pod.uid, at));
            }
            Step::PodGone(pod) => self.edit(pod, |resident| resident.is_gone = true),
            Step::PodCutShort { pod, reason } => {
                self.edit(pod, |resident| _ = resident.cut_short.get_or_insert(reason));
            }
            _ => {}
        }
    }

    fn edit(&mut self, pod: &PodRef, edit: impl FnOnce(&mut Resident)) {
        self.residents.get_mut(&pod.uid).map(edit);
    }

    fn find(&mut self, at: Timestamp, pods: &[PodRef], workloads: &mut Workloads) {
        let is_alive = self.snapshot.deadline.is_none_or(|time| at < time);
        for (uid, resident) in &mut self.residents {
            match pods.iter().find(|pod| pod.uid == *uid) {
                Some(pod) => resident.pod.stays = pod.stays,
                None => resident.is_gone |= is_alive,
            }
            if !resident.pod.stays && !resident.is_gone && self.work != Some(Outcome::Failed) {
                self.work = None;
            }
        }
        for pod in Self::newcomers(pods, &self.snapshot, &self.report) {
            if self.residents.contains_key(&pod.uid) {
                continue;
            }
            self.work.take_if(|work| *work != Outcome::Failed);
            if pod.duty == Duty::Serves && self.affected.len() < MOST_ITEMS {
                workloads.follow(&pod.workload, Some(pod)).found(&pod.uid);
                let affected = self.affected.entry(pod.workload.clone());
                let affected = affected.or_insert(Affected {
                    since: at,
                    earlier: None,
                    result: None,
                    replicas: None,
                    whole_since: None,
                });
                if let Some(earlier) = affected.result.take() {
                    (affected.since, affected.earlier, affected.replicas) =
                        (at, Some(earlier), None);
                }
            }
            let mut pod = pod.clone();
            pod.labels = NO_LABELS.clone();
            let resident = Resident {
                pod,
                is_stopped: false,
                is_gone: false,
                cut_short: None,
            };
            self.residents.insert(resident.pod.uid.clone(), resident);
        }
    }

    fn end_stage(&mut self, at: Timestamp) {
        if let Some((name, started)) = self.stage.take() {
            let (name, seconds) = (name.to_string(), seconds(started, at));
            self.add_stage(StageTime {
                name,
                started,
                seconds,
            });
        }
    }

    fn add_stage(&mut self, stage: StageTime) {
        add_stage(&mut self.report.stages, stage);
    }

    /// Later work that finds no pod, as for EC2's state changes, changes nothing.
    fn end(&mut self, at: Timestamp, work: Option<&Work>) {
        self.end_stage(at);
        if self.work.is_some() {
            return;
        }
        if self.report.ended.is_some() && !self.has_residents() {
            self.work = Some(self.report.outcome);
            return;
        }
        let is_late = self.report.deadline.is_some_and(|time| time < at);
        self.work = Some(match (self.snapshot.phase, work.map(|work| work.action)) {
            (Phase::NodeLost | Phase::NoNode, _) => Outcome::Failed,
            (_, Some(Action::Drain)) if is_late && self.has_residents() => Outcome::Late,
            (_, Some(Action::Drain)) => Outcome::Drained,
            _ if is_going(&self.snapshot) => Outcome::NotDrained,
            _ => Outcome::Cancelled,
        });
        (self.report.ended, self.report.problem) = (Some(at), self.snapshot.problem());
    }

    /// When AWS takes the instance, or has.
    pub fn power_off(&self) -> Option<Timestamp> {
        let events = standing(&self.snapshot).map(|status| &status.record.event);
        let deadlines = events
            .filter(|it| it.id != DRILL_ID)
            .filter_map(|it| it.deadline);
        let lost = (self.report.ended).filter(|_| self.work == Some(Outcome::Failed));
        deadlines.chain(lost).min()
    }

    /// Whether the pod is on a node that has lost power by `now`. A drain that ends well after the
    /// deadline shows that the node still had power.
    fn has_lost(&self, resident: &Resident, now: Timestamp) -> bool {
        let has_left = resident.is_gone && resident.cut_short.is_none();
        let was_drained = matches!(self.work, Some(Outcome::Drained | Outcome::Late));
        self.power_off().is_some_and(|at| at <= now)
            && (resident.pod.stays || !(has_left || was_drained))
    }

    /// Notes the pods that have lost power by `now`. Call it before the workloads are refreshed.
    pub fn cut_power(&self, now: Timestamp, workloads: &mut Workloads) {
        let Some(at) = self.power_off().filter(|at| *at <= now) else {
            return;
        };
        for resident in self.residents.values() {
            if let Some(readiness) = workloads.readiness(&resident.pod.workload) {
                readiness.set_lost(
                    &resident.pod.uid,
                    self.has_lost(resident, now).then_some(at),
                );
            }
        }
    }

    /// Notes the workloads that are whole again. True if nothing is left to follow.
    pub fn settle(&mut self, now: Timestamp, workloads: &mut Workloads) -> bool {
        let is_going = is_going(&self.snapshot);
        for (name, affected) in self.affected.iter_mut().filter(|it| it.1.result.is_none()) {
            let Some(followed) = workloads.by_name.get_mut(name) else {
                continue;
            };
            let (readiness, since) = (&followed.readiness, affected.since);
            let whole_since = affected.whole_since.take().unwrap_or(now);
            if readiness.seen.is_none_or(|seen| seen < since) {
                continue;
            }
            let before = *(affected.replicas).get_or_insert_with(|| readiness.replicas_at(since));
            let is_leaving = |it: &Resident| {
                it.pod.workload == *name
                    && readiness.is_ready(&it.pod.uid)
                    && (self.work.is_none() || is_going)
            };
            let is_unharmed =
                |it: &Resident| it.pod.workload != *name || readiness.is_ready(&it.pod.uid);
            let was_harmed =
                affected.earlier.is_some() || !self.residents.values().all(is_unharmed);
            if self.residents.values().any(is_leaving)
                || (was_harmed && readiness.has_unready_since(since))
            {
                continue;
            }
            if was_harmed && followed.ready < before.min(followed.desired.unwrap_or(before)) {
                followed.is_in_doubt = true;
            } else if was_harmed
                && !workloads
                    .neighbours
                    .confirm(&followed.supports, whole_since)
            {
                affected.whole_since = Some(whole_since);
            } else {
                affected.result = Some(affected.measure(name, Some(followed), now, true).into());
            }
        }
        self.has_ended() && self.followed().next().is_none()
    }

    /// The workloads that are not whole yet.
    pub fn followed(&self) -> impl Iterator<Item = &Arc<str>> {
        let open = self.affected.iter().filter(|(_, it)| it.result.is_none());
        open.map(|(name, _)| name)
    }

    /// The report as of `now`. `is_doomed` takes the instance to be gone, with all that is on it.
    pub fn render(&self, now: Timestamp, is_doomed: bool, workloads: &Workloads) -> Report {
        let mut report = self.report.clone();
        let until = (self.power_off().filter(|_| is_doomed)).map_or(now, |at| at.max(now));
        if let Some((name, started)) = &self.stage {
            let (name, started) = (name.to_string(), *started);
            let seconds = seconds(started, now);
            add_stage(
                &mut report.stages,
                StageTime {
                    name,
                    started,
                    seconds,
                },
            );
        }
        let stale_since = |name: &Arc<str>| {
            let readiness = &workloads.by_name.get(name)?.readiness;
            readiness.stale_since().filter(|_| !is_doomed)
        };
        let measure = |(name, it): (&Arc<str>, &Affected)| {
            let (followed, until) = (
                workloads.by_name.get(name),
                stale_since(name).unwrap_or(until),
            );
            (it.result.as_deref().cloned())
                .unwrap_or_else(|| it.measure(name, followed, until, false))
        };
        report.workloads = self.affected.iter().map(measure).collect();
        let is_going = is_going(&self.snapshot);
        let cut_short = self.residents.values().filter_map(|it| {
            let left = (it.pod.stays && is_going).then_some("it was left on the node");
            let lost = self.has_lost(it, until).then_some(match it.is_stopped {
                true => "its node went down while it was stopping",
                false => "it went down with its node",
            });
            Some(CutShort {
                pod: it.pod.to_string(),
                workload: it.pod.workload.to_string(),
                reason: it.cut_short.or(left).or(lost)?.to_owned(),
            })
        });
        for pod in cut_short {
            if report.cut_short.iter().all(|known| known.pod != pod.pod) {
                report.cut_short.push(pod);
            }
        }
        report.cut_short.truncate(MOST_ITEMS);
        if self.work.is_none() {
            (report.ended, report.problem) = (None, self.snapshot.problem());
        }
        report.outcome = match self.work {
            None if is_doomed
                && self
                    .residents
                    .values()
                    .any(|it| !it.is_gone && !it.pod.stays) =>
            {
                Outcome::Failed
            }
            None => Outcome::InProgress,
            Some(outcome) => outcome,
        };
        if self.followed().any(|name| stale_since(name).is_some()) {
            report.outcome = report.outcome.min(Outcome::InProgress);
        }
        if report.workloads.iter().any(WorkloadReport::had_outage) {
            report.outcome = report.outcome.min(Outcome::Outage);
        }
        let is_whole = |it: &WorkloadReport| it.recovery_seconds.is_some();
        report.complete = self.has_ended() && report.workloads.iter().all(is_whole);
        report.updated = now;
        report
    }
}

/// A stage that is tried again counts once.
fn add_stage(stages: &mut Vec<StageTime>, stage: StageTime) {
    match stages.iter_mut().find(|known| known.name == stage.name) {
        Some(known) => known.seconds = ((known.seconds + stage.seconds) * 1000.0).round() / 1000.0,
        None => stages.push(stage),
    }
}

impl Affected {
    fn measure(
        &self,
        name: &str,
        followed: Option<&Followed>,
        until: Timestamp,
        is_whole: bool,
    ) -> WorkloadReport {
        let mut report = self.earlier.as_deref().cloned().unwrap_or_default();
        let earlier_recovery = report.recovery_seconds.take();
        report.name = name.to_owned();
        let Some((followed, before)) = followed.zip(self.replicas) else {
            return report;
        };
        let wanted = before.min(followed.desired.unwrap_or(before));
        // One that has been scaled to 0 was down only for as long as it wanted a pod.
        let last_wanted = followed.readiness.last_wanted.filter(|at| *at > self.since);
        let (least, until) = match last_wanted {
            Some(at) if wanted == 0 => (before.min(1), at.min(until)),
            _ => (wanted.min(1), until),
        };
        let window = Span {
            from: self.since,
            to: until.max(self.since),
        };
        let down = followed.readiness.spans_below(least, window);
        report.still_down = !is_whole && down.last().is_some_and(|span| span.to == window.to);
        let mut outages: Spans = report.outages.iter().copied().chain(down).collect();
        (report.replicas, report.down_seconds) = (before, Some(outages.seconds()));
        if is_whole {
            let short = followed.readiness.spans_below(wanted.max(least), window);
            // An outage that an earlier process saw begin is part of this recovery.
            let began = outages.0.iter().filter(|_| earlier_recovery.is_none());
            let from = short.iter().chain(began).map(|span| span.from).min();
            let took = from
                .zip(short.last())
                .map(|(from, last)| seconds(from, last.to));
            report.recovery_seconds = Some(took.unwrap_or(0.0) + earlier_recovery.unwrap_or(0.0));
        }
        outages.keep_latest(MOST_OUTAGES);
        report.outages = outages.0;
        report
    }
}
