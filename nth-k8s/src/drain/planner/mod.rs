//! Decides each pod's fate. No I/O and no clock, so a preview and a drain cannot disagree.

mod careful;
mod decision;
mod held;
mod situation;
mod stuck;
mod surplus;
#[cfg(test)]
mod tests;

pub(crate) use careful::STAYS_IN_SERVICE;
pub(crate) use decision::{Fate, Move, PodDecision};
pub(crate) use situation::{
    Answers, DrainingNode, Situation, Traffic, careful_leave_by, fixed_fate, grace_seconds,
    needs_workload,
};
pub(crate) use stuck::{stuck_at, stuck_since};

use careful::Careful;
use situation::after;
use std::collections::HashMap;
use surplus::ReplicaCounts;

pub(crate) fn plan(situation: &Situation) -> Vec<PodDecision> {
    plan_node(situation, &mut HashMap::new())
}

/// Plans for nodes whose situations differ only in their pods, and counts each workload once.
pub(crate) fn plan_together(situations: &[Situation]) -> Vec<PodDecision> {
    let mut counts = HashMap::new();
    (situations.iter())
        .flat_map(|situation| plan_node(situation, &mut counts))
        .collect()
}

fn plan_node<'a>(
    situation: &'a Situation<'a>,
    counts: &mut HashMap<&'a str, ReplicaCounts<'a>>,
) -> Vec<PodDecision> {
    let mut pods: Vec<_> = situation
        .pods
        .iter()
        .map(|pod| (pod, situation.fixed_fate(pod)))
        .collect();
    pods.sort_by_key(|(pod, _)| (&pod.name, &pod.namespace));
    let going = pods
        .iter()
        .filter(|(_, fate)| matches!(fate, None | Some(Fate::Leaving)));
    let first_rank = going
        .map(|(pod, _)| situation.rank(pod))
        .min()
        .unwrap_or_default();
    pods.into_iter()
        .map(|(pod, fixed)| {
            let mut decision = PodDecision {
                pod: pod.clone(),
                fate: Fate::Leaving,
                note: None,
                changes_at: None,
                takes_turns: false,
            };
            if fixed == Some(Fate::Leaving) {
                decision.look_again(stuck_at(pod, situation.unreachable_since).map(|(at, _)| at));
            }
            decision.fate = fixed.unwrap_or_else(|| {
                let workload = (situation.workloads.get(&pod.workload))
                    .filter(|_| needs_workload(pod, situation.settings));
                let careful = workload.map(|workload| Careful {
                    situation,
                    pod,
                    workload,
                    counts: counts
                        .entry(&*pod.workload)
                        .or_insert_with(|| ReplicaCounts::of(workload, situation)),
                    answers: situation.answers_on(pod),
                });
                situation.decide(&mut decision, careful, first_rank)
            });
            decision
        })
        .collect()
}

impl Situation<'_> {
    fn decide(&self, decision: &mut PodDecision, careful: Option<Careful>, first_rank: u8) -> Fate {
        let pod = &*decision.pod.clone();
        if let Some(fate) = self.after_hold(decision, careful.as_ref()) {
            return fate;
        }
        let leave_by = self.leave_by(pod);
        if self.now >= leave_by {
            let first = careful.and_then(|careful| careful.out_of_time(decision));
            if leave_by <= self.cordoned
                && self.deadline > Some(self.now)
                && needs_workload(pod, self.settings)
            {
                decision.note = Some((
                    "is asked to leave at once",
                    "its grace period leaves no time to wait",
                ));
            }
            return first.unwrap_or_else(|| self.out_of_time(decision));
        }
        decision.look_again(Some(leave_by));
        let start = after(self.cordoned, self.settings.delay);
        let fate = if !self.settings.delay.is_zero() && self.now < start {
            decision.look_again(Some(start));
            Fate::Waits("DRAIN_DELAY has not passed")
        } else if pod.let_finish && !pod.is_finished() {
            Fate::Waits("it may finish its work")
        } else if let Some(careful) = careful {
            careful.in_time(decision)
        } else if needs_workload(pod, self.settings) {
            // A predecessor may have withdrawn it, and that is not undone blindly.
            return Fate::Waits("its workload is being read");
        } else {
            self.evict(pod)
        };
        match fate {
            // Only the eviction waits for lower ranks, so that a replacement can start meanwhile.
            Fate::Now(Move::Evict { .. }) if self.rank(pod) > first_rank => {
                Fate::Waits("other pods leave before it")
            }
            Fate::Now(Move::Evict { .. }) if self.traffic.behind_node.contains(&pod.uid) => {
                Fate::Waits("a load balancer still sends requests to its node")
            }
            Fate::Waits(_) if pod.withdrawn && !self.answers_on(pod).patch_refused => {
                Fate::Now(Move::Reinstate)
            }
            fate => fate,
        }
    }

    fn out_of_time(&self, decision: &mut PodDecision) -> Fate {
        let pod = &*decision.pod.clone();
        let answers = self.answers_on(pod);
        match self
            .delete_at(pod)
            .zip(self.deadline)
            .filter(|_| answers.eviction_refused && !answers.delete_refused)
        {
            Some((delete_at, deadline)) if self.now >= delete_at => {
                let left =
                    u32::try_from(deadline.duration_since(self.now).as_secs()).unwrap_or_default();
                Fate::Now(Move::Delete {
                    grace_seconds: grace_seconds(pod, self.settings).min(left).max(1),
                })
            }
            later => {
                decision.look_again(later.map(|(delete_at, _)| delete_at));
                self.evict(pod)
            }
        }
    }
}
