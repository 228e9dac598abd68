//! The verdicts that need no request to the API server.

use super::{
    Guard, Review,
    doctor::{PROBE_ANSWER, PROBE_POD},
    verdict::{Reason, Verdict},
};
use crate::{
    drain::{
        held_pods::Circumstances,
        planner::{careful_leave_by, grace_seconds},
    },
    model::{Hold, HoldStage, Node, Pod},
};
use jiff::{SignedDuration, Timestamp};
use std::sync::Arc;

/// How far another replica's clock may be ahead.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(10);

pub(super) enum Screening {
    Decided(Verdict),
    /// It may be a pod to hold.
    NeedsCheck,
    /// It has had its hold, and was given back. Another delays nobody only if a budget refuses anyway.
    WasHeld(Verdict),
}

pub(super) fn by_request(review: &Review) -> Option<Verdict> {
    Some(if review.is_own {
        Reason::Own.because("nth sent the eviction")
    } else if review.is_dry_run && *review.pod.1 == *PROBE_POD {
        Reason::Probe.because(PROBE_ANSWER)
    } else if review.is_dry_run {
        Reason::DryRun.because("it is a dry run")
    } else if review.grace_seconds == Some(0) {
        Reason::Ineligible.because("the caller allows no grace period")
    } else if review.pins_version {
        Reason::Ineligible.because("a hold would break the caller's precondition")
    } else {
        return None;
    })
}

fn by_pod(review: &Review, pod: &Pod) -> Option<Verdict> {
    let is_ours = pod.labels.get("k8s-app").as_deref() == Some("aws-node-termination-handler");
    Some(
        if !pod.is_active() || review.pod_uid.as_ref().is_some_and(|uid| **uid != *pod.uid) {
            Reason::Leaving.because("it is leaving already")
        } else if is_ours {
            Reason::Own.because("it is one of nth's own pods")
        } else if pod.is_unguarded {
            Reason::OptedOut.because("it has opted out")
        } else if !pod.is_serving() {
            Reason::Ineligible.because("it is not Ready")
        } else if pod
            .workload_parts()
            .is_none_or(|(resource, _)| resource != "deployments")
        {
            Reason::Ineligible.because("it does not belong to a Deployment")
        } else {
            return None;
        },
    )
}

impl Guard {
    pub(super) fn screen(&self, review: &Review, pod: &Pod, node: Option<&Node>) -> Screening {
        let now = Timestamp::now();
        let verdict =
            by_pod(review, pod).or_else(|| self.by_hold(pod, pod.hold.as_ref()?, node, now));
        match verdict {
            Some(verdict) if verdict.reason == Reason::Timeout && pod.released.is_none() => {
                Screening::WasHeld(verdict)
            }
            Some(verdict) => Screening::Decided(verdict),
            None => Screening::NeedsCheck,
        }
    }

    /// `None` if the hold is over, and so has no say.
    pub(super) fn by_hold(
        &self,
        pod: &Pod,
        hold: &Hold,
        node: Option<&Node>,
        now: Timestamp,
    ) -> Option<Verdict> {
        let settings = &self.drainer.settings;
        let Circumstances {
            stage, deadline, ..
        } = Circumstances::of(hold, node, &self.drainer.claims, now);
        let grace = (hold.grace_seconds).unwrap_or_else(|| grace_seconds(pod, settings));
        let leave_by = deadline.map_or(Timestamp::MAX, |at| careful_leave_by(at, grace, settings));
        // Anyone who may patch the pod can write a mark, and none may hold it for longer.
        let is_too_long = (hold.until.duration_since(now) - CLOCK_SKEW).as_secs_f64()
            > self.hold_timeout.as_secs_f64();
        Some(if stage == HoldStage::Over {
            return None;
        } else if leave_by <= now {
            Reason::Deadline.because("its node's deadline leaves no time to wait")
        } else if stage != HoldStage::Holding || is_too_long {
            Reason::Timeout.because("its hold has run out")
        } else {
            let left = leave_by
                .min(hold.until)
                .duration_since(now)
                .as_secs_f64()
                .ceil();
            let waits_for = waits_for(pod, &self.pods.last_seen(&pod.workload));
            Reason::Replacing.because(format!(
                "nth is replacing this pod first, and waits for {waits_for}. The eviction passes in {left}s at the latest"
            ))
        })
    }
}

fn waits_for(pod: &Pod, replicas: &[Arc<Pod>]) -> String {
    let unready =
        (replicas.iter()).filter(|it| it.is_active() && it.released.is_none() && !it.is_serving());
    let has_replacement = |since: Timestamp| {
        replicas
            .iter()
            .any(|it| it.uid != pod.uid && it.created >= since.as_second())
    };
    match (
        &pod.released,
        unready.max_by_key(|it| (it.unschedulable.is_some(), it.created)),
    ) {
        _ if pod.withdrawn => "its Services to stop sending it requests".into(),
        (Some(_), Some(new)) if new.unschedulable.is_some() => {
            format!("a node with room for {}", new.name)
        }
        (Some(_), Some(new)) => format!("{} to be Ready", new.name),
        (Some(release), None) if has_replacement(release.at) => {
            "its replacement to be available, and for its PodDisruptionBudget if it has one".into()
        }
        _ => "its ReplicaSet to create a replacement".into(),
    }
}
