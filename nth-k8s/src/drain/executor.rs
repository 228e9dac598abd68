//! Carries out the plan, and plans again whenever anything changes.

use super::{
    Drainer,
    arrivals::Arrivals,
    eviction::{Eviction, News},
    list_pods_on,
    planner::{Fate, plan},
    pods_found,
};
use crate::{
    Error,
    api::{Feed, Priority, Snapshot},
    model::{Node, Pod},
};
use jiff::Timestamp;
use nth_core::{Blocker, Job, Outcome, PodExit, Step, Work};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

/// How often a blocked or overdue drain checks that its node is still alive.
const LIFE_CHECK: Duration = Duration::from_secs(10);
/// A drain is overdue this long before its deadline, if not sooner.
const LAST_CALL: Duration = Duration::from_secs(4);
const DEFAULT_PATIENCE: Duration = Duration::from_secs(120);
/// Refusals come in bunches, and one report serves a bunch.
const REPORT_DELAY: Duration = Duration::from_millis(100);

pub(crate) enum Ending {
    Finished(Outcome),
    /// Run it again with the new work. Its evictions go on meanwhile.
    WorkChanged,
}

/// One node's drain. Dropping it stops every eviction that is still being tried.
pub(crate) struct Drain {
    drainer: Arc<Drainer>,
    node: Arc<Node>,
    deadline: Option<Timestamp>,
    feed: Feed<Pod>,
    pods: Option<Snapshot<Pod>>,
    arrivals: Arrivals,
    /// The pods that must leave, by UID.
    departures: BTreeMap<Arc<str>, Departure>,
    news_sender: mpsc::Sender<(Arc<str>, News)>,
    news: mpsc::Receiver<(Arc<str>, News)>,
    /// Our own eviction has shown in the pod list, so the list is later than the cordon.
    list_is_fresh: bool,
    announced: bool,
    blockers: Vec<Blocker>,
    report_at: Option<Instant>,
    began: Instant,
    check_at: Instant,
    /// `None` once that has come.
    overdue_at: Option<Instant>,
}

struct Departure {
    pod: Arc<Pod>,
    stage: Stage,
    gone: bool,
}

enum Stage {
    NotAsked,
    Asking {
        _task: AbortOnDropHandle<()>,
        refused: bool,
        blocker: Option<Blocker>,
    },
    Asked {
        by_us: bool,
    },
}

impl Stage {
    /// A first request is left to finish: dropping it would cost its connection and its report.
    fn is_refused(&self) -> bool {
        matches!(self, Self::Asking { refused: true, .. })
    }
}

impl Drain {
    pub fn new(drainer: Arc<Drainer>, node: &Arc<Node>, work: &Work) -> Self {
        let (news_sender, news) = mpsc::channel(256);
        let grace = Some(drainer.settings.node_grace_period).filter(|grace| !grace.is_zero());
        let began = Instant::now();
        let overdue_at = began
            + grace
                .unwrap_or(DEFAULT_PATIENCE)
                .min(Duration::from_secs(u32::MAX.into()));
        Self {
            feed: drainer.pods(
                &node.name,
                list_pods_on(&node.name),
                Priority::by(work.deadline),
            ),
            drainer,
            node: node.clone(),
            deadline: work.deadline,
            pods: None,
            arrivals: Arrivals::default(),
            departures: BTreeMap::new(),
            news_sender,
            news,
            list_is_fresh: false,
            announced: false,
            blockers: Vec::new(),
            report_at: None,
            began,
            check_at: overdue_at.min(began + LIFE_CHECK),
            overdue_at: Some(overdue_at),
        }
    }

    pub async fn run(&mut self, work: &Work, job: &mut Job) -> Result<Ending, Error> {
        if std::mem::replace(&mut self.deadline, work.deadline) != work.deadline {
            // They take a new place in each line.
            for departure in self
                .departures
                .values_mut()
                .filter(|departure| departure.stage.is_refused())
            {
                departure.stage = Stage::NotAsked;
            }
        }
        // The report must be out before the instance, and perhaps this process, is gone.
        let last_call = work.deadline.and_then(|deadline| {
            Duration::try_from(deadline.duration_since(Timestamp::now())).ok()
        });
        if let Some((left, overdue_at)) = last_call
            .filter(|left| *left > LAST_CALL * 2)
            .zip(self.overdue_at.as_mut())
        {
            *overdue_at = (*overdue_at).min(Instant::now() + (left - LAST_CALL));
            self.check_at = self.check_at.min(*overdue_at);
        }
        loop {
            // Pods are listed by the node's name, so a newcomer may be on a successor's node.
            if std::mem::take(&mut self.arrivals.unchecked)
                && !self.drainer.nodes.still_exists(&self.node, false).await?
            {
                return Ok(Ending::Finished(Outcome::NodeLost));
            }
            if self.pods.is_some() && self.advance(job)? && self.confirm_empty(job).await? {
                self.report_blockers(job);
                return Ok(Ending::Finished(Outcome::Done));
            }
            if self.arrivals.unchecked {
                continue;
            }
            tokio::select! {
                biased;
                () = job.changed() => return Ok(Ending::WorkChanged),
                Some((uid, news)) = self.news.recv() => self.hear(&uid, news, job),
                pods = self.feed.next() => match pods {
                    Ok(pods) => self.see(pods),
                    // An outage must not end a drain under way, nor a restarting server's early refusals.
                    Err(error) if error.is_transient() || self.pods.is_some() => {
                        self.drainer.cluster.note_failure(&error);
                    }
                    Err(error) => return Err(error),
                },
                () = sleep_until(self.report_at.unwrap_or(self.check_at)), if self.report_at.is_some() => {
                    self.report_blockers(job);
                }
                () = sleep_until(self.check_at) => if self.check_overdue(job).await {
                    return Ok(Ending::Finished(Outcome::NodeLost));
                },
            }
        }
    }

    fn see(&mut self, pods: Snapshot<Pod>) {
        // A cache or a watch that lags must not turn the clock back.
        if self
            .pods
            .as_ref()
            .is_none_or(|known| pods.version >= known.version)
        {
            self.arrivals.see(&pods.items);
            self.pods = Some(pods);
        }
    }

    fn hear(&mut self, uid: &str, news: News, job: &Job) {
        let Some(departure) = self.departures.get_mut(uid) else {
            return;
        };
        match (news, &mut departure.stage) {
            (News::Over(exit), stage) => {
                *stage = Stage::Asked {
                    by_us: exit.is_some(),
                };
                if let Some(exit) = exit {
                    job.report(Step::PodLeaving {
                        pod: departure.pod.reference(),
                        exit,
                    });
                }
            }
            (
                News::Refused(latest),
                Stage::Asking {
                    refused, blocker, ..
                },
            ) => {
                *refused = true;
                *blocker = latest.or(blocker.take());
            }
            (News::Refused(_), _) => {}
        }
    }

    /// Brings the evictions in line with the plan. True if no pod has yet to leave.
    fn advance(&mut self, job: &Job) -> Result<bool, Error> {
        let plan = plan(
            self.pods.as_ref().map_or(&[], |pods| &pods.items),
            &self.arrivals.returning,
            &self.drainer.settings,
        );
        if !std::mem::replace(&mut self.announced, true) {
            job.report(pods_found(
                plan.iter()
                    .map(|(pod, fate)| (pod, matches!(fate, Fate::Stays(_)))),
            ));
        }
        self.refuse_protected(&plan)?;
        if self.drainer.cluster.is_dry_run() {
            for (pod, _) in plan
                .iter()
                .filter(|(_, fate)| matches!(fate, Fate::Evict { .. }))
            {
                job.report(Step::PodLeaving {
                    pod: pod.reference(),
                    exit: PodExit::DryRun,
                });
            }
            self.list_is_fresh = true;
            return Ok(true);
        }
        self.departures
            .values_mut()
            .for_each(|departure| departure.gone = true);
        for (pod, fate) in plan {
            if matches!(fate, Fate::Stays(_)) {
                self.departures.remove(&pod.uid);
            } else {
                self.follow(pod, &fate);
            }
        }
        self.departures.retain(|_, departure| {
            let awaits_answer = matches!(departure.stage, Stage::Asking { refused: false, .. });
            if !departure.gone || awaits_answer {
                return true;
            }
            self.list_is_fresh |= matches!(departure.stage, Stage::Asked { by_us: true });
            job.report(Step::PodGone(departure.pod.reference()));
            false
        });
        if self.report_at.is_none() && !self.current_blockers().eq(&self.blockers) {
            self.report_at = Some(Instant::now() + REPORT_DELAY);
        }
        Ok(self.departures.is_empty())
    }

    fn follow(&mut self, pod: Arc<Pod>, fate: &Fate) {
        let new = || Departure {
            pod: pod.clone(),
            stage: Stage::NotAsked,
            gone: false,
        };
        let departure = self.departures.entry(pod.uid.clone()).or_insert_with(new);
        // A budget may let a pod through once it is no longer ready, whoever is ahead of it.
        let health_changed = (departure.pod.ready, departure.pod.phase) != (pod.ready, pod.phase);
        if departure.stage.is_refused() && health_changed && *fate != Fate::Leaving {
            departure.stage = Stage::NotAsked;
        }
        (departure.pod, departure.gone) = (pod.clone(), false);
        if let (Fate::Evict { grace_seconds }, Stage::NotAsked) = (fate, &departure.stage) {
            let eviction = Eviction {
                drainer: self.drainer.clone(),
                pod,
                grace_seconds: *grace_seconds,
                priority: Priority::by(self.deadline),
                news: self.news_sender.clone(),
            };
            let _task = AbortOnDropHandle::new(tokio::spawn(eviction.run()));
            departure.stage = Stage::Asking {
                _task,
                refused: false,
                blocker: None,
            };
        }
    }

    /// As with kubectl, one protected pod keeps every pod in place.
    fn refuse_protected(&self, plan: &[(Arc<Pod>, Fate)]) -> Result<(), Error> {
        let reasons: Vec<String> = plan
            .iter()
            .filter_map(|(pod, fate)| match fate {
                Fate::Protected(reason) => Some(format!("{} {reason}", pod.reference())),
                _ => None,
            })
            .collect();
        if reasons.is_empty() {
            return Ok(());
        }
        Err(Error::Undrainable {
            node: self.node.name.to_string(),
            reasons: reasons.join("; "),
        })
    }

    /// Makes sure that "no pods left" is not an old view.
    async fn confirm_empty(&mut self, job: &Job) -> Result<bool, Error> {
        if self.list_is_fresh || self.drainer.settings.use_apiserver_cache {
            return Ok(true);
        }
        let pods = self
            .drainer
            .cluster
            .list(&list_pods_on(&self.node.name), Priority::by(self.deadline))
            .await?;
        self.arrivals.see(&pods.items);
        self.pods = Some(pods);
        Ok(!self.arrivals.unchecked && self.advance(job)?)
    }

    fn current_blockers(&self) -> impl Iterator<Item = &Blocker> {
        self.departures
            .values()
            .filter_map(|departure| match &departure.stage {
                Stage::Asking { blocker, .. } if departure.pod.deletion.is_none() => {
                    blocker.as_ref()
                }
                _ => None,
            })
    }

    fn report_blockers(&mut self, job: &Job) {
        self.report_at = None;
        if !self.current_blockers().eq(&self.blockers) {
            self.blockers = self.current_blockers().cloned().collect();
            job.report(Step::Blocked(self.blockers.clone()));
        }
    }

    /// Reports the delay once. True if the node has died, so that its pods can never leave.
    async fn check_overdue(&mut self, job: &Job) -> bool {
        self.check_at = Instant::now() + LIFE_CHECK;
        if let Some(overdue_at) = self.overdue_at.filter(|at| *at > Instant::now()) {
            self.check_at = self.check_at.min(overdue_at);
            return !self.blockers.is_empty()
                && matches!(
                    self.drainer.nodes.still_exists(&self.node, true).await,
                    Ok(false)
                );
        }
        if self.overdue_at.take().is_some() && !self.drainer.settings.node_grace_period.is_zero() {
            let pods_left = self
                .departures
                .values()
                .map(|departure| departure.pod.reference())
                .collect();
            job.report(Step::Overdue {
                after: self.began.elapsed(),
                pods_left,
            });
        }
        let past = |time: Option<Timestamp>| time.is_some_and(|time| time < Timestamp::now());
        let all_had_their_time = self
            .departures
            .values()
            .all(|departure| past(departure.pod.deletion));
        match self
            .drainer
            .nodes
            .get(&self.node.name, Priority::Routine)
            .await
        {
            Ok(Some(node)) if node.uid == self.node.uid => {
                self.pods.is_some()
                    && node.ready_since.is_none()
                    && (past(self.deadline) || all_had_their_time)
            }
            Ok(_) => true,
            Err(_) => false,
        }
    }
}
