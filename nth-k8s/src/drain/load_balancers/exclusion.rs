//! Takes the node out of its load balancers, once each of them has another node to use.

use super::{NodeTargets, polls::Answer, targets::PATIENCE};
use crate::model::Pod;
use nth_core::Job;
use std::{collections::HashSet, sync::Arc, time::Duration};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// How long pods wait, after the label, for the controller to deregister the node.
const DEREGISTERS_WITHIN: Duration = Duration::from_secs(30);

/// Whether a target group can do without the node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cover {
    /// It sends no request here.
    Unused,
    /// It has a healthy target on a node that stays.
    Covered,
    /// It cannot be read, or is not one that we can see.
    Unknown,
    Pending,
    /// This node is all that it has.
    Uncovered,
}

/// What keeps the label off.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    None,
    /// It ends with an answer, or with a pod that is leaving.
    Passing,
    Lasting,
}

impl NodeTargets {
    /// Returns the UIDs of the pods that a load balancer reaches only through the node. They must
    /// serve until it is deregistered, or its health checks would be the first to notice.
    pub(super) fn exclude_when_safe(
        &mut self,
        pods: &[(&Pod, bool)],
        removal_delay: Duration,
        job: &Job,
    ) -> HashSet<Arc<str>> {
        let (frontends, mut behind_node) = (self.frontends.clone(), HashSet::new());
        let mut obstacle = match frontends.knows_services {
            true => Obstacle::None,
            false => Obstacle::Lasting,
        };
        let mut see = |cover, leaves| {
            obstacle = obstacle.max(match (cover, leaves) {
                (Cover::Unused | Cover::Covered, _) | (Cover::Unknown, false) => Obstacle::None,
                (Cover::Uncovered, false) => Obstacle::Lasting,
                _ => Obstacle::Passing,
            });
        };
        for &(pod, leaves) in pods.iter().filter(|(pod, _)| pod.is_serving()) {
            for frontend in frontends
                .of(pod)
                .into_iter()
                .filter(|it| it.goes_through_node())
            {
                let answers = self.ask_through_node(frontend, job);
                let cover = answers.iter().map(|answer| self.cover(answer)).max();
                see(cover.unwrap_or(Cover::Unknown), leaves);
                // Only the controller heeds the label, and so only its groups are waited for.
                let is_bound = frontend.groups(false).next().is_some();
                if is_bound && matches!(cover, Some(Cover::Covered | Cover::Pending)) {
                    behind_node.insert(pod.uid.clone());
                }
                if is_bound && cover == Some(Cover::Covered) {
                    self.were_behind_node.insert(pod.uid.clone(), None);
                }
            }
        }
        // A load balancer goes on sending for a moment after a deregistration.
        for (uid, since) in &mut self.were_behind_node {
            if !behind_node.contains(uid)
                && since.get_or_insert_with(Instant::now).elapsed() < removal_delay
            {
                behind_node.insert(uid.clone());
            }
        }
        if self.exclusion.is_none() {
            for group in &frontends.forwarding_groups {
                let answer = self.questions.ask(group, PATIENCE, job);
                see(self.cover(&answer), false);
            }
        }
        if obstacle == Obstacle::None {
            self.exclude(job);
        }
        let may_wait = match &self.exclusion {
            Some((since, _)) => since.elapsed() < DEREGISTERS_WITHIN,
            None => obstacle == Obstacle::Passing,
        };
        if may_wait {
            behind_node
        } else {
            HashSet::new()
        }
    }

    pub(super) fn cover(&self, answer: &Answer) -> Cover {
        // A cordoned node may be about to go too.
        let stays = |id: &str| {
            let node = self.shared.nodes.indexed_as(id);
            id != self.instance_id && node.is_none_or(|node| !node.unschedulable)
        };
        match answer {
            Answer::Known(targets) if !targets.is_healthy(&self.instance_id) => Cover::Unused,
            Answer::Known(targets) if targets.healthy().any(stays) => Cover::Covered,
            Answer::Known(_) => Cover::Uncovered,
            Answer::Pending => Cover::Pending,
            Answer::Unavailable(_) => Cover::Unknown,
        }
    }

    /// Starts putting the label on, if the settings or a bound group call for it.
    pub(super) fn exclude(&mut self, job: &Job) {
        let is_wanted = self.node.is_to_be_excluded() || !self.frontends.instance_groups.is_empty();
        if is_wanted && self.exclusion.is_none() {
            let (node, job) = (self.node.clone(), job.fork());
            let task = tokio::spawn(async move { node.exclude(&job).await });
            self.exclusion = Some((Instant::now(), AbortOnDropHandle::new(task)));
        }
    }

    pub(super) fn is_excluding(&self) -> bool {
        (self.exclusion.as_ref()).is_some_and(|(_, write)| !write.is_finished())
    }
}
