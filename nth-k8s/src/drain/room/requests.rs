//! Decides which of a drain's pods get a placeholder.

use super::reservations::{Order, Reservations, needs_room_elsewhere};
use crate::{
    api::Priority,
    drain::planner::{Fate, Move, PodDecision, Situation, needs_workload},
    model::{Node, Pod},
};
use jiff::Timestamp;
use nth_core::{Job, Step};
use std::{collections::HashSet, sync::Arc};

pub(crate) struct RoomRequests {
    reservations: Arc<Reservations>,
    /// Each pod is asked for once, so that a placeholder whose time is up stays away.
    asked: HashSet<Arc<str>>,
    has_reported_limit: bool,
}

impl RoomRequests {
    pub fn new(reservations: Arc<Reservations>) -> Self {
        Self {
            reservations,
            asked: HashSet::new(),
            has_reported_limit: false,
        }
    }

    /// Asks for the pods whose successors cannot be made yet, by this plan.
    pub fn follow(
        &mut self,
        plan: &[PodDecision],
        situation: &Situation,
        node: &Arc<Node>,
        job: &Job,
    ) {
        let is_held_up = |PodDecision { pod, fate, .. }: &&PodDecision| match fate {
            // Until its workload is read, it waits only for that.
            Fate::Waits(_) => {
                !needs_workload(pod, situation.settings)
                    || situation.workloads.contains_key(&pod.workload)
            }
            Fate::Now(Move::Evict { .. }) => {
                pod.is_replaced_once_gone()
                    || (situation.answers.get(&pod.uid)).is_some_and(|it| it.eviction_refused)
            }
            Fate::Leaving => pod.is_replaced_once_gone(),
            _ => false,
        };
        let pods = plan.iter().filter(is_held_up).map(|decision| &decision.pod);
        self.ask(pods, node, situation.deadline, job);
    }

    pub fn ask<'a>(
        &mut self,
        pods: impl Iterator<Item = &'a Arc<Pod>>,
        node: &Arc<Node>,
        deadline: Option<Timestamp>,
        job: &Job,
    ) {
        let settings = &self.reservations.settings;
        let order = Order {
            limit: settings.timeout,
            priority: Priority::by(deadline),
            most: settings.most,
            _pending: None,
        };
        for pod in pods {
            if self.asked.contains(&pod.uid) || !needs_room_elsewhere(pod) {
                continue;
            }
            if !self.reservations.ask(node, pod, order.clone()) {
                if !std::mem::replace(&mut self.has_reported_limit, true) {
                    job.report(Step::Note(format!(
                        "Some pods get no placeholder yet: MAX_PLACEHOLDERS is {}",
                        settings.most
                    )));
                }
                return;
            }
            self.asked.insert(pod.uid.clone());
        }
    }
}
