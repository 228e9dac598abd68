//! Finds out whether a pod can be replaced first, and holds it if so.

use super::{
    Guard, Review, budget,
    screen::Screening,
    verdict::{Reason, Verdict},
};
use crate::{
    Error, Strategy,
    api::{Call, Priority},
    drain::{
        eviction,
        held_pods::{Circumstances, HeldPlanner},
        hold,
        planner::{Fate, Move},
        workload::Workload,
    },
    model::{Hold, Node, OwnerKind, Pod},
};
use jiff::Timestamp;
use kube::core::Request;
use nth_core::Backoff;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use tokio::time::sleep;

/// What a dry run of the eviction has shown.
enum Trial {
    Passes,
    /// A budget refuses it, until one more pod is Ready.
    NeedsReplacement,
    /// No replacement would help, so the caller's own eviction is left to meet the refusal.
    Refused(Verdict),
}

impl Guard {
    pub(super) async fn examine_with_retries(&self, review: &Review) -> Result<Verdict, Error> {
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
        let unless_budget = match self.screen(review, &pod, node.as_deref()) {
            Screening::Decided(verdict) => return Ok(verdict),
            Screening::WasHeld(verdict) => Some(verdict),
            Screening::NeedsCheck => None,
        };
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
        let obstacle = |workload| self.obstacle(&pod, &hold, &node, workload);
        let obstacle = match obstacle(Some(self.best_case(&pod))) {
            None => {
                let both = futures::join!(self.heed_namespace(&pod), self.workload_of(&pod));
                both.0.or_else(|| obstacle(both.1))
            }
            known => known,
        };
        if let Some(obstacle) = obstacle {
            return Ok(Reason::Ineligible.because(obstacle));
        }
        match (self.try_eviction(&pod).await?, unless_budget) {
            (Trial::Refused(verdict), _) | (Trial::Passes, Some(verdict)) => return Ok(verdict),
            (Trial::Passes | Trial::NeedsReplacement, _) => {}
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

    /// The pod's workload, as it would be if all that only a request can show were in its favour.
    fn best_case(&self, pod: &Pod) -> Arc<Workload> {
        let mut workload = Workload {
            desired: 1,
            knows_neighbours: true,
            shared_claims: pod.claims.iter().cloned().collect(),
            ..Workload::default()
        };
        if let Some(parts) = pod.workload_parts()
            && let Some(owner) = self.drainer.workloads.watched_owner(&pod.namespace, parts)
        {
            workload.describe(parts.0, &owner);
        }
        Arc::new(workload)
    }

    /// Why the pod's namespace keeps it from being held, if it does.
    async fn heed_namespace(&self, pod: &Pod) -> Option<&'static str> {
        let drainer = &self.drainer;
        let watch = drainer.namespaces.of(&drainer.cluster, &pod.namespace);
        let mut settings = drainer.settings.clone();
        (settings.namespaces).insert(pod.namespace.clone(), watch.read().await);
        // What may be deleted is the handler's business.
        settings.delete_on_deadline = true;
        for warning in settings.warnings(pod) {
            tracing::warn!(pod = %pod.reference(), warning, "An annotation is not obeyed");
        }
        (pod.released.is_none() && settings.strategy_of(pod) != Strategy::ReplaceFirst)
            .then_some("its namespace's annotation chooses another strategy")
    }

    async fn workload_of(&self, pod: &Arc<Pod>) -> Option<Arc<Workload>> {
        let watch = self.drainer.workloads.of(pod, Strategy::ReplaceFirst);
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
            _ if pod.choices.strategy.is_some() => Some("its annotation chooses another strategy"),
            _ => Some("its Deployment wants no replicas"),
        }
    }

    async fn try_eviction(&self, pod: &Pod) -> Result<Trial, Error> {
        let cluster = &self.drainer.cluster;
        let Err(error) = cluster.send(&eviction::dry_run(pod), Priority::Mark).await else {
            return Ok(Trial::Passes);
        };
        Ok(match error.refusing_budget() {
            Some(name) if budget::opens_for_replacement(cluster, &pod.namespace, name).await? => {
                Trial::NeedsReplacement
            }
            _ if error.is_from_budget() => {
                Trial::Refused(Reason::Budget.because("its budget refuses it"))
            }
            _ if error.is_veto() => Trial::Refused(Reason::Ineligible.because(error.to_string())),
            _ => return Err(error),
        })
    }
}
