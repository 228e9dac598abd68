//! Watches one reclaim as the applications' clients see it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;

use super::apps::{Apps, PORT};
use super::cluster::Cluster;
use super::load::{Load, Request};
use super::network;
use super::timeline::{Recorder, Step, Timeline};
use crate::wait;

/// The load starts this long before the notice, to show that nothing fails without one.
pub const LEAD: Duration = Duration::from_millis(500);
/// It goes on for this long after the drain, because kube-proxy may lag by its 1 s period.
pub const TAIL: Duration = Duration::from_millis(1500);
/// A spot instance loses power this long after its notice.
pub const NOTICE: Duration = Duration::from_secs(120);

/// Applications under load, on a node that is about to get its notice.
pub struct Reclaim<'a> {
    apps: &'a Apps,
    old_pods: Vec<Pod>,
    loads: Vec<Load>,
    recorder: Recorder,
    notice: Instant,
}

/// What became of one application.
pub struct Outcome {
    pub app: String,
    pub requests: Vec<Request>,
    /// The names of the pods that were on the node.
    pub old_pods: Vec<String>,
    pub notice: Instant,
    /// The steps of its own pods.
    timeline: Timeline,
}

impl<'a> Reclaim<'a> {
    /// Starts the load. The caller gives the notice as soon as this returns.
    pub async fn begin(apps: &'a Apps) -> Result<Self> {
        network::forget_connections(PORT)?;
        let old_pods = apps
            .namespace
            .api::<Pod>()
            .list(&ListParams::default())
            .await?
            .items;
        let recorder = Recorder::start(&apps.namespace);
        let loads = apps
            .all
            .iter()
            .map(|app| Load::start(app.service))
            .collect();
        tokio::time::sleep(LEAD).await;
        Ok(Self {
            apps,
            old_pods,
            loads,
            recorder,
            notice: Instant::now(),
        })
    }

    /// Fails unless the node is drained within its notice, and the applications end whole.
    pub async fn finish(self, cluster: &mut Cluster) -> Result<Vec<Outcome>> {
        let (namespace, doomed) = (&self.apps.namespace, cluster.doomed.name.clone());
        let left = NOTICE.saturating_sub(self.notice.elapsed());
        wait::within(left, &format!("{doomed} to be drained"), async || {
            cluster.ensure_running()?;
            Ok(namespace.pods_on(&doomed).await?.is_empty().then_some(()))
        })
        .await?;
        let node = cluster.nodes().get(&doomed).await?;
        ensure!(
            node.spec.and_then(|spec| spec.unschedulable) == Some(true),
            "{doomed} is not cordoned"
        );
        self.apps.wait_until_whole_on(&cluster.spare.name).await?;
        tokio::time::sleep(TAIL).await;

        let requests =
            futures::future::try_join_all(self.loads.into_iter().map(Load::finish)).await?;
        let timeline = self.recorder.finish().await?;
        let mut pods = namespace
            .api::<Pod>()
            .list(&ListParams::default())
            .await?
            .items;
        pods.extend(self.old_pods.iter().cloned());
        let outcomes = self.apps.all.iter().zip(requests).map(|(app, requests)| {
            let own = names_of(&app.name, &pods);
            let mut timeline = timeline.clone();
            timeline.retain(|(pod, ..)| own.contains(pod));
            Outcome {
                app: app.name.clone(),
                requests,
                old_pods: names_of(&app.name, &self.old_pods),
                notice: self.notice,
                timeline,
            }
        });
        let outcomes: Vec<_> = outcomes.collect();
        for outcome in &outcomes {
            let early = outcome
                .failures()
                .any(|request| request.sent < outcome.notice);
            ensure!(
                !early,
                "a request failed before the notice: {}",
                outcome.summary()
            );
        }
        Ok(outcomes)
    }
}

fn names_of(app: &str, pods: &[Pod]) -> Vec<String> {
    let own = pods
        .iter()
        .filter(|pod| pod.labels().get("app").is_some_and(|name| name == app));
    own.map(ResourceExt::name_any).collect()
}

impl Outcome {
    pub fn failures(&self) -> impl Iterator<Item = &Request> {
        self.requests
            .iter()
            .filter(|request| request.outcome.is_err())
    }

    /// When each old pod took a step.
    pub fn old(&self, step: Step) -> impl Iterator<Item = Instant> {
        self.times(step, true)
    }

    /// When each replacement took a step.
    pub fn replacements(&self, step: Step) -> impl Iterator<Item = Instant> {
        self.times(step, false)
    }

    fn times(&self, wanted: Step, old: bool) -> impl Iterator<Item = Instant> {
        (self.timeline.iter())
            .filter(move |(pod, step, _)| *step == wanted && self.old_pods.contains(pod) == old)
            .map(|(.., time)| *time)
    }

    /// When the requests were sent that an old pod answered.
    pub fn old_answers(&self) -> impl Iterator<Item = Instant> {
        self.answers(true)
    }

    /// When the requests were sent that a replacement answered.
    pub fn new_answers(&self) -> impl Iterator<Item = Instant> {
        self.answers(false)
    }

    fn answers(&self, old: bool) -> impl Iterator<Item = Instant> {
        (self.requests.iter())
            .filter(move |request| {
                request
                    .outcome
                    .as_ref()
                    .is_ok_and(|pod| self.old_pods.contains(pod) == old)
            })
            .map(|request| request.sent)
    }

    /// One line: the count, the steps in seconds after the notice, and why requests failed.
    pub fn summary(&self) -> String {
        let span = |times: &mut dyn Iterator<Item = Instant>| {
            let mut times: Vec<_> = times
                .map(|time| seconds_between(self.notice, time))
                .collect();
            times.sort_by(f64::total_cmp);
            match times[..] {
                [] => "never".into(),
                [only] => format!("{only:.1} s"),
                [first, .., last] => format!("{first:.1} to {last:.1} s"),
            }
        };
        let mut line = format!(
            "{}: {} of {} requests failed; replaced {}, out of service {}, evicted {}",
            self.app,
            self.failures().count(),
            self.requests.len(),
            span(&mut self.replacements(Step::Ready)),
            span(&mut self.old(Step::OutOfService)),
            span(&mut self.old(Step::Evicted)),
        );
        let returns = self.old(Step::BackInService).count();
        if returns > 0 {
            line += &format!(
                "; {returns} x back in service at {}",
                span(&mut self.old(Step::BackInService))
            );
        }
        let mut causes = BTreeMap::<_, Vec<_>>::new();
        for request in &self.requests {
            if let Err(error) = &request.outcome {
                causes
                    .entry(error.to_string())
                    .or_default()
                    .push(request.sent);
            }
        }
        for (cause, times) in causes {
            line += &format!(
                "; {} x {cause} at {}",
                times.len(),
                span(&mut times.iter().copied())
            );
        }
        line
    }
}

/// Negative if `end` came first.
pub fn seconds_between(start: Instant, end: Instant) -> f64 {
    end.saturating_duration_since(start).as_secs_f64()
        - start.saturating_duration_since(end).as_secs_f64()
}
