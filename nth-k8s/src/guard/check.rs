//! Finds out whether a pod can be replaced first, and holds it if so.

use super::{
    Guard, Review, budget,
    screen::Screening,
    verdict::{Reason, Verdict},
};
use crate::{
    Error,
    api::{Call, Key, Priority},
    drain::{
        eviction,
        held_pods::{Circumstances, HeldPlanner},
        hold,
        planner::{Fate, Move},
        workload::Workload,
    },
    lock,
    model::{Hold, Node, OwnerKind, Pod},
};
use jiff::Timestamp;
use kube::core::Request;
use nth_core::{Backoff, error_chain};
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

/// A slower check goes on after a 429, since a timeout would let the eviction through.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);
/// A caller that was told to wait for a check must find its result, however seldom it asks.
const SLOW_RESULT_KEPT: Duration = Duration::from_mins(15);
/// So that a caller whom a budget keeps refusing costs one check and one Event a minute.
const RESULT_KEPT: Duration = Duration::from_mins(1);
const MOST_CHECKS: usize = 10_000;

/// Those that are under way, and the results that are kept.
#[derive(Default)]
pub(super) struct Checks(Mutex<HashMap<Key, watch::Receiver<Option<Verdict>>>>);

impl Guard {
    pub(super) async fn check(self: &Arc<Self>, review: &Review) -> Verdict {
        let mut result = {
            let mut checks = lock(&self.checks.0);
            if checks.len() >= MOST_CHECKS && !checks.contains_key(&review.pod) {
                return Reason::Error.because("too many pods are being checked");
            }
            let start = || {
                let (sender, result) = watch::channel(None);
                tokio::spawn(self.clone().run_check(review.clone(), sender));
                result
            };
            checks
                .entry(review.pod.clone())
                .or_insert_with(start)
                .clone()
        };
        match timeout(ANSWER_WITHIN, result.wait_for(Option::is_some)).await {
            Ok(verdict) => (verdict.ok().and_then(|it| it.clone()))
                .unwrap_or_else(|| Reason::Error.because("its check has failed")),
            Err(_) => {
                Reason::Checking.because("nth is checking whether it can replace this pod first")
            }
        }
    }

    async fn run_check(self: Arc<Self>, review: Review, result: watch::Sender<Option<Verdict>>) {
        // Half, so that two replicas which check in turn still keep to the limit.
        let (began, limit) = (Instant::now(), self.hold_timeout / 2);
        let verdict = match timeout(limit, Box::pin(self.examine_with_retries(&review))).await {
            Ok(Ok(verdict)) => verdict,
            Ok(Err(error)) => Reason::Error.because(error_chain(&error)),
            Err(_) => Reason::Error.because(format!("its check took more than {limit:?}")),
        };
        let kept = match verdict.reason {
            // A pod's mark speaks for a hold, and a budget may open at any moment.
            _ if verdict.is_held() => Duration::ZERO,
            Reason::Budget => Duration::ZERO,
            _ if began.elapsed() >= ANSWER_WITHIN => SLOW_RESULT_KEPT,
            Reason::Ineligible => RESULT_KEPT,
            _ => Duration::ZERO,
        };
        if let (Reason::Ineligible | Reason::Deadline | Reason::Error, Some(pod)) =
            (verdict.reason, self.pods.get(&review.pod))
        {
            self.reporter.not_held(&pod, &verdict);
        }
        result.send_replace(Some(verdict));
        sleep(kept).await;
        lock(&self.checks.0).remove(&review.pod);
    }

    async fn examine_with_retries(&self, review: &Review) -> Result<Verdict, Error> {
        let since = Timestamp::now();
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(2));
        let mut pod = self.pods.get(&review.pod);
        loop {
            match self.examine(review, pod.take(), since).await {
                Err(error) if error.code() == Some(409) || error.is_shed() => {
                    sleep(backoff.next_delay()).await
                }
                Err(error) if error.code() == Some(404) => {
                    return Ok(Reason::Leaving.because("it has gone"));
                }
                result => return result,
            }
        }
    }

    /// Without `pod`, it reads the pod afresh.
    async fn examine(
        &self,
        review: &Review,
        pod: Option<Arc<Pod>>,
        since: Timestamp,
    ) -> Result<Verdict, Error> {
        let cluster = &self.drainer.cluster;
        let pod = match pod {
            Some(pod) => pod,
            None => {
                let pods = Request::new(format!("/api/v1/namespaces/{}/pods", review.pod.0));
                cluster
                    .fetch(&Call::get("get pods", &pods, &review.pod.1), Priority::Mark)
                    .await?
            }
        };
        let node = self.node_of(&pod).await?;
        if let Screening::Decided(verdict) = self.screen(review, &pod, node.as_deref()) {
            return Ok(verdict);
        }
        let Some(node) = node.filter(|node| node.ready_since.is_some()) else {
            return Ok(Reason::Ineligible.because("its node is not Ready"));
        };
        let hold = Hold {
            version: 1,
            uid: pod.uid.to_string(),
            since,
            until: since.checked_add(self.hold_timeout).unwrap_or(since),
            grace_seconds: review.grace_seconds,
            closed_node_version: (!node.closures.is_empty()).then_some(node.version),
            asked: None,
            karpenter: node.claim.is_some()
                && (!pod.has_do_not_disrupt || pod.hold.as_ref().is_some_and(|it| it.karpenter)),
        };
        let verdict = self.by_hold(&pod, &hold, Some(&node), Timestamp::now());
        let verdict = verdict.unwrap_or_else(|| Reason::Timeout.because("its hold has run out"));
        if !verdict.is_held() {
            return Ok(verdict);
        }
        let workload = self.workload_of(&pod).await;
        if let Some(obstacle) = self.obstacle(&pod, &hold, &node, workload) {
            return Ok(Reason::Ineligible.because(obstacle));
        }
        if let Some(refusal) = self.lasting_refusal(&pod).await? {
            return Ok(refusal);
        }
        cluster
            .send(&hold::write(&pod, Some(&hold)), Priority::Mark)
            .await?;
        self.reporter.held(&pod, &review.user, self.hold_timeout);
        Ok(verdict)
    }

    /// A drain's first eviction may overtake its cordon in our watch.
    async fn node_of(&self, pod: &Pod) -> Result<Option<Arc<Node>>, Error> {
        let nodes = &self.drainer.nodes;
        match nodes.last_seen(&pod.node) {
            Some(node) if !node.closures.is_empty() => Ok(Some(node)),
            _ if pod.node.is_empty() => Ok(None),
            _ => nodes.get(&pod.node, Priority::Mark).await,
        }
    }

    async fn workload_of(&self, pod: &Arc<Pod>) -> Option<Arc<Workload>> {
        let watch = self.drainer.workloads.of(pod);
        let mut state = watch.state.clone();
        state.wait_for(Option::is_some).await.ok()?.clone()
    }

    /// Why the pod would not be released, or its release would do no good.
    fn obstacle(
        &self,
        pod: &Pod,
        hold: &Hold,
        node: &Node,
        workload: Option<Arc<Workload>>,
    ) -> Option<&'static str> {
        if node.closures.are_all_in(pod.tolerated)
            || workload.as_ref().is_some_and(|it| it.is_pinned)
        {
            return Some("its replacement could land on the same node");
        }
        if pod.released.is_some() {
            return None;
        }
        if pod.placement.needs_taint && node.closures.is_empty() {
            return Some("its topology spread would count it, since its node is not being drained");
        }
        let planner = HeldPlanner {
            settings: &self.drainer.settings,
            workload,
            answers: &HashMap::new(),
            under_way: HashSet::new(),
            now: hold.since,
        };
        let circumstances = Circumstances {
            // The taint follows a cordon within seconds.
            is_tainted: true,
            ..Circumstances::of(hold, Some(node), &self.drainer.claims, hold.since)
        };
        let held = Pod {
            hold: Some(Box::new(hold.clone())),
            // One that was just given back is about to have its owner again.
            owner: OwnerKind::Other,
            ..pod.clone()
        };
        let decision = planner.plan(&[Arc::new(held)], circumstances).pop()?;
        match (decision.fate, decision.note) {
            (Fate::Now(Move::Release { .. }), _) => None,
            (_, Some((_, reason))) | (Fate::Stays(reason), _) => Some(reason),
            _ if pod.let_finish => Some("it has the let-finish annotation"),
            _ if pod.strategy.is_some() => Some("its annotation chooses another strategy"),
            _ => Some("its Deployment wants no replicas"),
        }
    }

    /// Tries the eviction as a dry run. If no replacement would let it through, the caller's own
    /// eviction is left to meet the same refusal.
    async fn lasting_refusal(&self, pod: &Pod) -> Result<Option<Verdict>, Error> {
        let cluster = &self.drainer.cluster;
        let Err(error) = cluster.send(&eviction::dry_run(pod), Priority::Mark).await else {
            return Ok(None);
        };
        match error.refusing_budget() {
            Some(name) if budget::opens_for_replacement(cluster, &pod.namespace, name).await? => {
                Ok(None)
            }
            _ if error.is_from_budget() => {
                Ok(Some(Reason::Budget.because("its budget refuses it")))
            }
            _ if error.is_veto() => Ok(Some(Reason::Ineligible.because(error.to_string()))),
            _ => Err(error),
        }
    }
}
