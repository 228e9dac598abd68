//! The fate of a pod once the eviction guard no longer holds it.
//!
//! From then on its caller's eviction passes. The guard itself evicts the pod only when that costs
//! nothing, because the caller may have given up.

use super::{
    careful::{Careful, WAITS_FOR_REPLACEMENT},
    decision::{Fate, Move, PodDecision},
    situation::Situation,
};
use crate::model::{HoldStage, Pod};
use std::sync::Arc;

impl Situation<'_> {
    /// `None` while the hold lasts, and when a deadline ends all waiting.
    pub(super) fn after_hold(
        &self,
        decision: &mut PodDecision,
        careful: Option<&Careful>,
    ) -> Option<Fate> {
        let pod = &*decision.pod.clone();
        let stage = self.hold_stage.filter(|it| *it != HoldStage::Holding)?;
        let is_wanted = stage == HoldStage::Passing;
        if is_wanted && self.leave_by_deadline(pod).is_some_and(|at| at <= self.now) {
            return None;
        }
        let answers = self.answers_on(pod);
        let patch = |what| match answers.patch_refused {
            true => Fate::Waits("it may not be patched"),
            false => Fate::Now(what),
        };
        if pod.released.is_none() {
            return Some(match stage {
                HoldStage::Over => patch(Move::Unmark),
                _ => Fate::Stays("its hold has ended"),
            });
        }
        let Some(careful) = careful else {
            return Some(Fate::Waits("its workload is being read"));
        };
        if let Some(give_back) = careful.give_back(true).filter(|_| is_wanted) {
            return Some(give_back);
        }
        // A ReplicaSet that got a pod back now would delete a serving one, past any budget. So it
        // would if the replacement is Ready and only waits for `minReadySeconds`.
        let is_replaced = careful.counts.lets_go(pod, 0) || (is_wanted && !pod.is_serving());
        Some(if is_replaced && (is_wanted || !answers.eviction_refused) {
            careful.evict(pod.is_serving() && careful.withdraws(decision))
        } else if !is_wanted && (careful.counts.warming == 0 || answers.eviction_refused) {
            patch(Move::Abandon {
                least_replicas: careful.needed_siblings(),
            })
        } else if pod.withdrawn {
            patch(Move::Reinstate)
        } else {
            WAITS_FOR_REPLACEMENT
        })
    }
}

impl Careful<'_> {
    /// How many serving pods of this pod's ReplicaSet its workload cannot spare.
    fn needed_siblings(&self) -> usize {
        if self.workload.is_gone {
            return 0;
        }
        let is_sibling =
            |it: &&Arc<Pod>| it.is_serving() && it.controller_name() == self.pod.controller_name();
        let serving = self.workload.pods.iter().filter(is_sibling).count();
        let spare = self.counts.surplus.max(0).cast_unsigned() + self.counts.warming;
        serving.saturating_sub(spare).min(self.workload.desired)
    }
}
