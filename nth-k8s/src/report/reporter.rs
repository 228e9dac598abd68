//! The observer that turns the engine's progress into reports.

use super::{
    Archive, Report,
    episode::{self, Episode, is_going, report_id, standing},
    workloads::Workloads,
};
use crate::Cluster;
use jiff::{SignedDuration, Timestamp};
use nth_core::{Action, EventState, Kind, Progress, Snapshot, Step, Subscription, Update};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};

const TICK: Duration = Duration::from_millis(200);
/// A tick looks at every open report, so a storm has fewer of them.
const PAUSE_PER_REPORT: Duration = Duration::from_millis(4);
const LONGEST_TICK: Duration = Duration::from_secs(4);
/// How often a report that is not final is made anew. In a storm, it is only as often as it is saved.
const INTERIM: SignedDuration = SignedDuration::from_secs(5);
const STORM: usize = 200;
/// How often that is saved, by a process that outlives the instance.
const INTERIM_SAVE: SignedDuration = SignedDuration::from_secs(30);
/// How long after the drain a workload is waited for.
const RECOVERY_LIMIT: SignedDuration = SignedDuration::from_mins(10);
/// At start, the reports of older events are not looked at.
const RESUMED_WITHIN: SignedDuration = SignedDuration::from_hours(3);
/// An agent says what it knows this long before its instance goes.
const LAST_WORDS: SignedDuration = SignedDuration::from_secs(3);
/// From this long before, it looks for other nodes that go with its own.
const LAST_LOOKS: SignedDuration = SignedDuration::from_secs(9);
/// So many finished reports are remembered, for the events that follow.
const MOST_FINISHED: usize = 2000;

/// What a [`Reporter`] passes on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Reported {
    /// The engine's progress. A report that it has changed comes first.
    Update(Arc<Update>),
    /// A report that will change.
    Interim(Arc<Report>),
    /// All that will be known, unless more pods have to move. The same id may then come again.
    Final(Arc<Report>),
    /// A final report, to which a later event has been added.
    Amended(Arc<Report>),
}

/// Follows each interruption until its workloads are whole. A dry run has no reports.
pub struct Reporter {
    is_dry_run: bool,
    ends_with_instance: bool,
    archive: Option<Archive>,
    workloads: Workloads,
    /// By instance, as is `finished`.
    open: BTreeMap<String, Open>,
    finished: BTreeMap<String, Arc<Report>>,
    loads: JoinSet<(String, Option<Report>)>,
    saves: Option<mpsc::UnboundedSender<Arc<Report>>>,
    output: Vec<Reported>,
}

struct Open {
    episode: Episode,
    /// The archive has yet to say whether it has an earlier report.
    is_loading: bool,
    /// It had one.
    is_archived: bool,
    /// An earlier process has drained the node, and has reported that if it could.
    is_follow_up: bool,
    /// Its events are over, so a later one begins another interruption.
    is_over: bool,
    has_said_last_words: bool,
    rendered: Timestamp,
    saved: Timestamp,
}

impl Reporter {
    /// A reporter that keeps nothing in the cluster.
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            is_dry_run: cluster.is_dry_run(),
            ends_with_instance: false,
            archive: None,
            workloads: Workloads::new(cluster),
            open: BTreeMap::new(),
            finished: BTreeMap::new(),
            loads: JoinSet::new(),
            saves: None,
            output: Vec::new(),
        }
    }

    /// Keeps each report in the cluster, and carries on with those of an earlier process.
    #[must_use]
    pub fn archive(mut self, archive: Archive) -> Self {
        self.archive = Some(archive);
        self
    }

    /// For a process that runs on the instance, and so must report before the deadline.
    #[must_use]
    pub fn ends_with_instance(mut self) -> Self {
        self.ends_with_instance = true;
        self
    }

    /// Runs until the engine has stopped and what is known by then is told and saved.
    pub async fn run(mut self, mut progress: Subscription, mut tell: impl FnMut(Reported)) {
        let (saves, unsaved) = mpsc::unbounded_channel();
        let archive = self.archive.clone().filter(|_| !self.is_dry_run);
        self.saves = archive.as_ref().map(|_| saves);
        let is_agent = self.ends_with_instance;
        let saving = async move {
            if let Some(archive) = archive {
                archive.keep(unsaved, is_agent).await;
            }
        };
        let reporting = async move {
            let mut tick_at = Instant::now();
            loop {
                tokio::select! {
                    update = progress.next_update() => match update {
                        Some(update) => self.hear(update),
                        None => break,
                    },
                    Some(Ok(answer)) = self.workloads.requests.join_next() => self.workloads.hear(answer),
                    Some(Ok((instance, earlier))) = self.loads.join_next() => self.loaded(&instance, earlier),
                    () = sleep_until(tick_at), if !self.open.is_empty() => {
                        self.tick();
                        let open = self.open.len().try_into().unwrap_or(u32::MAX);
                        tick_at = Instant::now() + (PAUSE_PER_REPORT * open).clamp(TICK, LONGEST_TICK);
                    }
                }
                self.output.drain(..).for_each(&mut tell);
            }
            self.tick();
            for instance in Vec::from_iter(self.open.keys().cloned()) {
                self.finish(&instance);
            }
            self.output.drain(..).for_each(&mut tell);
        };
        futures::join!(reporting, saving);
    }

    fn hear(&mut self, update: Arc<Update>) {
        if let Progress::Leadership(false) = update.progress {
            // The next leader carries on from the archive.
            self.open.clear();
            self.finished.clear();
            self.workloads.by_name.clear();
        }
        let change = update.change.as_ref();
        if let Some(change) = change.filter(|it| !it.after.is_launch() && !self.is_dry_run) {
            self.begin(&update, &change.after);
            self.follow(&update, &change.after);
        }
        self.output.push(Reported::Update(update));
    }

    /// Opens an episode if the update calls for one.
    fn begin(&mut self, update: &Update, snapshot: &Arc<Snapshot>) {
        let instance = &snapshot.instance_id;
        let (received, step) = match &update.progress {
            Progress::Step { work, step, .. }
                if work.action == Action::Drain || is_going(snapshot) =>
            {
                let received = work.events.iter().map(|(record, _)| record.received).min();
                (received.unwrap_or(update.at), Some(step))
            }
            Progress::Resumed(record)
                if record.done
                    && self.archive.is_some()
                    && update.at.duration_since(record.received) < RESUMED_WITHIN =>
            {
                (record.received, None)
            }
            _ => return,
        };
        let is_found = matches!(step, None | Some(Step::NodeFound(_)));
        if is_found && self.open.get(instance).is_some_and(|open| open.is_over) {
            self.finish(instance);
        }
        if self.open.contains_key(instance) {
            return;
        }
        let earlier = self.finished.get(instance).cloned();
        match (&earlier, step) {
            (Some(report), Some(Step::PodsFound(pods)))
                if Episode::newcomers(pods, snapshot, report).next().is_some() => {}
            (None, _) if is_found => {}
            _ => return,
        }
        let mut episode = Episode::new(snapshot, received);
        if step.is_none() {
            episode.end_unseen();
        }
        let archive = self.archive.clone().filter(|_| earlier.is_none());
        if let Some(archive) = archive.clone() {
            let (instance, id) = (instance.clone(), report_id(snapshot));
            (self.loads).spawn(async move { (instance, archive.load(&id).await) });
        }
        if let Some(earlier) = &earlier {
            episode.absorb(Report::clone(earlier), false, &mut self.workloads);
        }
        let was_drained = standing(snapshot).any(|it| {
            it.state == EventState::Done
                && it.action.is_none()
                && it.record.event.kind != Kind::Rebalance
        });
        let open = Open {
            episode,
            is_loading: archive.is_some(),
            is_archived: false,
            is_follow_up: step.is_none() || (was_drained && earlier.is_none()),
            is_over: false,
            has_said_last_words: false,
            rendered: update.at,
            saved: Timestamp::MIN,
        };
        self.open.insert(instance.clone(), open);
    }

    fn follow(&mut self, update: &Update, snapshot: &Arc<Snapshot>) {
        let instance = &snapshot.instance_id;
        let is_over = matches!(update.progress, Progress::Restored { .. })
            || (matches!(update.progress, Progress::Cancelled(_))
                && standing(snapshot).next().is_none());
        if is_over {
            self.finished.remove(instance);
        }
        let Some(open) = self.open.get_mut(instance) else {
            if let Progress::Received { .. } = update.progress {
                self.amend(instance, snapshot);
            }
            return;
        };
        open.is_over |= is_over;
        open.episode.hear(update, snapshot, &mut self.workloads);
        open.is_follow_up &= !open.episode.has_residents();
        let is_news = match &update.progress {
            Progress::Step { step, .. } => {
                matches!(step, Step::PodsFound(_) | Step::Overdue { .. })
            }
            other => matches!(other, Progress::Finished { .. }),
        };
        if is_news {
            open.saved = Timestamp::MIN;
            self.tell_interim(instance, update.at);
        }
    }

    /// An event has followed the final report, as a spot notice follows a rebalance recommendation.
    fn amend(&mut self, instance: &str, snapshot: &Snapshot) {
        let Some(report) = self.finished.get_mut(instance) else {
            return;
        };
        let before = report.clone();
        episode::describe(Arc::make_mut(report), snapshot);
        if *report != before {
            self.output.push(Reported::Amended(report.clone()));
            self.saves.iter().for_each(|it| _ = it.send(report.clone()));
        }
    }

    fn loaded(&mut self, instance: &str, earlier: Option<Report>) {
        let Some(open) = self.open.get_mut(instance).filter(|open| open.is_loading) else {
            return;
        };
        (open.is_loading, open.rendered) = (false, Timestamp::MIN);
        if let Some(earlier) = earlier.filter(|it| it.id == open.episode.report.id) {
            let is_recent = Timestamp::now().duration_since(earlier.updated) < RECOVERY_LIMIT;
            open.is_follow_up &= earlier.complete || !is_recent;
            open.episode.absorb(earlier, is_recent, &mut self.workloads);
            open.is_archived = true;
        }
    }

    fn tick(&mut self) {
        let now = Timestamp::now();
        for open in self.open.values() {
            open.episode.cut_power(now, &mut self.workloads);
            let left = open.episode.power_off().map(|at| at.duration_since(now));
            let is_near = left.is_some_and(|left| left.is_positive() && left <= LAST_LOOKS);
            if self.ends_with_instance {
                (self.workloads).ask_neighbours(&open.episode.report.node, is_near, now);
            }
        }
        self.workloads.refresh(now);
        let (mut settled, mut doomed, mut stale) = (Vec::new(), Vec::new(), Vec::new());
        let is_storm = self.open.len() >= STORM;
        for (instance, open) in &mut self.open {
            let is_whole = open.episode.settle(now, &mut self.workloads);
            let (ended, power_off) = (open.episode.report.ended, open.episode.power_off());
            let last = ended.filter(|_| open.episode.has_ended());
            let is_hopeless = last.is_some_and(|at| now.duration_since(at) > RECOVERY_LIMIT);
            let is_doomed = power_off.is_some_and(|at| at.duration_since(now) <= LAST_WORDS);
            let has_figures = open.saved > Timestamp::MIN;
            let interim = if is_storm && has_figures {
                INTERIM_SAVE
            } else {
                INTERIM
            };
            if (is_whole || is_hopeless) && !open.is_loading {
                settled.push(instance.clone());
            } else if self.ends_with_instance && is_doomed && !open.has_said_last_words {
                doomed.push(instance.clone());
            } else if now.duration_since(open.rendered) >= interim {
                stale.push(instance.clone());
            }
        }
        settled.iter().for_each(|instance| self.finish(instance));
        doomed.iter().for_each(|it| self.say_last_words(it, now));
        stale.iter().for_each(|it| self.tell_interim(it, now));
        let open = self.open.values();
        let followed: BTreeSet<_> = open.flat_map(|open| open.episode.followed()).collect();
        self.workloads.keep(&followed);
    }

    fn tell_interim(&mut self, instance: &str, now: Timestamp) {
        let Some(open) = self.open.get_mut(instance).filter(|it| !it.is_follow_up) else {
            return;
        };
        open.rendered = now;
        let report = open
            .episode
            .render(now, open.has_said_last_words, &self.workloads);
        let report = Arc::new(report);
        let is_due = self.ends_with_instance || now.duration_since(open.saved) >= INTERIM_SAVE;
        if is_due && !open.is_loading {
            // The next one follows soon, if it has the first figures of a workload.
            let is_measured = report.workloads.iter().all(|it| it.down_seconds.is_some());
            open.saved = if is_measured { now } else { Timestamp::MIN };
            self.saves.iter().for_each(|it| _ = it.send(report.clone()));
        }
        self.output.push(Reported::Interim(report));
    }

    fn say_last_words(&mut self, instance: &str, now: Timestamp) {
        let Some(open) = self.open.get_mut(instance) else {
            return;
        };
        let power_off = open.episode.power_off().unwrap_or(now);
        // An instance that goes at once, as in a hibernation, would get them before its drain began.
        if open.is_follow_up || !(open.episode.has_residents() || open.episode.has_ended()) {
            return;
        }
        open.has_said_last_words = true;
        open.episode.cut_power(power_off, &mut self.workloads);
        self.workloads.cut_neighbours(power_off);
        let report = Arc::new(open.episode.render(now, true, &self.workloads));
        open.rendered = now;
        self.saves.iter().for_each(|it| _ = it.send(report.clone()));
        self.output.push(Reported::Final(report));
    }

    fn finish(&mut self, instance: &str) {
        let Some(open) = self.open.remove(instance) else {
            return;
        };
        let report =
            open.episode
                .render(Timestamp::now(), open.has_said_last_words, &self.workloads);
        if open.is_follow_up && !open.is_archived {
            return;
        }
        let report = Arc::new(report);
        self.saves.iter().for_each(|it| _ = it.send(report.clone()));
        if !open.is_follow_up {
            self.output.push(Reported::Final(report.clone()));
        }
        if !open.is_over {
            self.finished.insert(instance.to_owned(), report);
        }
        if self.finished.len() > MOST_FINISHED {
            let oldest = self.finished.iter().min_by_key(|(_, it)| it.updated);
            (oldest.map(|(instance, _)| instance.clone())).map(|it| self.finished.remove(&it));
        }
    }
}
