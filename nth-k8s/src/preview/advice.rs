//! Says why a workload goes down in a run, and what would keep it up.

use super::{
    PodFate, PodPlan, Risk, WorkloadPlan,
    luck::{ASSUMED_START, Luck},
    reclaim::{Original, Setting},
    scheduler::{Obstacle, Refusal},
    simulated_drain::Run,
    world::Loss,
};
use crate::Strategy;

/// For one workload.
pub(super) struct Advice<'a> {
    setting: &'a Setting<'a>,
    /// Its serving pods on the lost nodes.
    pods: &'a [&'a Original<'a>],
    first: &'a Original<'a>,
}

impl<'a> Advice<'a> {
    pub fn new(setting: &'a Setting<'a>, pods: &'a [&'a Original<'a>]) -> Option<Self> {
        Some(Self {
            setting,
            pods,
            first: pods.first()?,
        })
    }

    /// Takes in a run, whose outage would have this `risk`.
    pub fn add(&self, plan: &mut WorkloadPlan, run: &Run, risk: Risk) {
        let Some(uptime) = run.uptimes.get(&*plan.workload) else {
            return;
        };
        let down = uptime.down_seconds();
        plan.worst_down_seconds = plan.worst_down_seconds.zip(down).map(|(a, b)| a.max(b));
        if risk == Risk::Expected {
            (plan.down_seconds, plan.unplaced_replicas) = (down, uptime.unplaced);
        }
        let lasting = uptime.standing_refusal();
        match (&uptime.loss, lasting) {
            (Some(loss), _) if plan.outage == Risk::None => {
                plan.outage = risk;
                let refusal = loss.refusal.or(lasting.filter(|_| down.is_none()));
                let (cause, fix) = self.explain(plan, loss, run.rows.get(&*loss.pod), refusal);
                plan.cause = Some(cause);
                let room = refusal.map(|refusal| self.room(refusal));
                plan.fixes = room.into_iter().chain(fix).chain([self.spread()]).collect();
            }
            (None, Some(refusal)) if risk == Risk::Expected => {
                plan.cause = Some(format!("a replacement stays Pending: {refusal}"));
                plan.fixes = vec![self.room(refusal)];
            }
            _ => {}
        }
    }

    /// For a workload that other pods could leave without room.
    pub fn add_contest(&self, plan: &mut WorkloadPlan) {
        (plan.outage, plan.worst_down_seconds) = (Risk::Possible, None);
        plan.cause = Some("other replacements may take all the room that it can use".into());
        plan.fixes = vec![self.more_room(), self.spread()];
    }

    /// For a workload whose other replicas are on nodes that are going already.
    pub fn add_other_drains(&self, plan: &mut WorkloadPlan) {
        let start = Luck::Bad.start(self.first.pod, self.first.baseline.start_times);
        plan.outage = Risk::Possible;
        plan.worst_down_seconds = (plan.unplaced_replicas == 0).then_some(start.as_secs());
        plan.cause = Some("its other replicas are on nodes that are being interrupted now".into());
        plan.fixes.push("plan again once those have moved".into());
    }

    /// The cause, and the fix that is particular to it. `row` is that of the last pod to serve.
    fn explain(
        &self,
        plan: &WorkloadPlan,
        loss: &Loss,
        row: Option<&PodPlan>,
        refusal: Option<Refusal>,
    ) -> (String, Option<String>) {
        let Some(row) = row else {
            let cause = "its replacement ignores the cordon, and lands on a lost node";
            let fix = "remove its nodeName, or its toleration of node.kubernetes.io/unschedulable";
            return (cause.into(), Some(fix.into()));
        };
        let (end, fix) = self.end_of(plan, loss, row);
        let start = plan.start_seconds.unwrap_or(ASSUMED_START.as_secs());
        let cause = match refusal {
            Some(refusal) => format!("{end}; a replacement is Pending: {refusal}"),
            None => format!("{end}; a replacement needs about {start} s to start"),
        };
        (cause, fix)
    }

    /// What ends the last ready replica, and what would prevent that.
    fn end_of(&self, plan: &WorkloadPlan, loss: &Loss, row: &PodPlan) -> (String, Option<String>) {
        let (setting, pod) = (self.setting, self.first.pod);
        let last = if plan.replicas == 1 {
            "its only replica"
        } else {
            "its last replica"
        };
        let (reason, after) = (row.reason.as_deref().unwrap_or_default(), row.after_seconds);
        let after = after.unwrap_or_default();
        let owner = setting.state.owner(&pod.workload);
        let may_surge = matches!(pod.workload_parts(), Some(("deployments", _)))
            && owner.is_none_or(|it| it.forbids_surge.is_none())
            && !self.first.blocks_replacement;
        let strategy = setting.state.settings.strategy_of(pod);
        let is_quick_enough = loss.refusal.is_some() || after == 0;
        let sooner =
            (!is_quick_enough).then_some("make it start sooner, or shorten its grace period");
        let replace_first = "use the strategy replace-first";
        let fix = match (row.fate, strategy) {
            (PodFate::Stays, _) => Some("let the drain move it"),
            _ if setting.expels => Some("set TAINT_EFFECT to NoSchedule"),
            (_, Strategy::Evict | Strategy::Paced) if plan.replicas == 1 => {
                may_surge.then_some(replace_first)
            }
            (PodFate::Evicted, Strategy::Evict) => Some("give it a PDB, or use the strategy paced"),
            (_, Strategy::Evict | Strategy::Paced) if may_surge && sooner.is_some() => {
                Some("make it start sooner, or use the strategy replace-first")
            }
            _ => sooner,
        };
        let end = match (row.fate, &row.fallback) {
            (PodFate::Stays | PodFate::Blocked, _) => format!("{last} loses power ({reason})"),
            (PodFate::Deleted, _) => format!("{last} is deleted after {after} s ({reason})"),
            (_, Some(fallback)) => format!("{last} is evicted after {after} s ({fallback})"),
            (_, None) => format!("{last} is evicted after {after} s"),
        };
        (end, fix.map(str::to_owned))
    }

    fn room(&self, refusal: Refusal) -> String {
        let fix = match refusal.nearest() {
            Some(Obstacle::Pinned) => "remove nodeName from its template",
            Some(Obstacle::Selector) => "add a node that it selects, or loosen its node selector",
            Some(Obstacle::Taint) => "add a node whose taints it tolerates",
            Some(Obstacle::Volume) => "add a node that can mount its volume, as in the same zone",
            Some(Obstacle::Ports) => "add a node, since its host port is in use on the others",
            Some(Obstacle::Spread) => {
                "set nodeTaintsPolicy: Honor or ScheduleAnyway on its topology spread, or add room \
                 where that wants it"
            }
            Some(Obstacle::Affinity) => {
                "add room beside the pods that it needs, or make that affinity preferred"
            }
            Some(Obstacle::AntiAffinity) => {
                "add a node that the anti-affinity allows, or make that preferred"
            }
            None | Some(Obstacle::Closed | Obstacle::Room) => return self.more_room(),
        };
        fix.into()
    }

    fn more_room(&self) -> String {
        let requests = self.first.shape.requests.iter();
        let amounts: Vec<_> = (requests.filter(|(name, _)| *name != "pods"))
            .map(|(name, amount)| match &**name {
                "cpu" => format!("{amount}m cpu"),
                "memory" | "ephemeral-storage" => {
                    format!("{}Mi {name}", amount.div_ceil(1000 << 20))
                }
                _ => format!("{} {name}", amount.div_ceil(1000)),
            })
            .collect();
        match amounts.is_empty() {
            true => "keep room for one more pod on another node".into(),
            false => format!("keep room for {} on another node", amounts.join(", ")),
        }
    }

    fn spread(&self) -> String {
        let is_on_one_node = self.pods.iter().all(|it| it.host == self.first.host);
        match self.pods.len() {
            1 => "run a second replica elsewhere",
            _ if is_on_one_node => "spread its replicas over nodes",
            _ => "spread its replicas over zones and instance types",
        }
        .into()
    }
}
