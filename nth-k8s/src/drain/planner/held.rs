//! The fate of a pod once the eviction guard no longer holds it.
//!
//! From then on its caller's eviction passes. The guard itself evicts the pod only when that costs
//! nothing, because the caller may have given up.

use super::{
    careful::{Careful, WAITS_FOR_REPLACEMENT},
    decision::{Fate, Move, PodDecision},
    situation::Situation,
};
use crate::model::HoldStage;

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
        // A ReplicaSet that got a pod back now would delete a serving one, past any budget.
        let is_replaced = careful.counts.lets_go(pod, 0) || (is_wanted && !pod.is_serving());
        Some(if is_replaced && (is_wanted || !answers.eviction_refused) {
            careful.evict(pod.is_serving() && careful.withdraws(decision))
        } else if !is_wanted {
            patch(Move::Abandon)
        } else if pod.withdrawn {
            patch(Move::Reinstate)
        } else {
            WAITS_FOR_REPLACEMENT
        })
    }
}
