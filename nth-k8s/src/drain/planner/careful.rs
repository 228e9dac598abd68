//! The move of a serving or released pod under `paced` and `replace-first`.

use super::{
    decision::{Fate, Move, PodDecision},
    situation::{Answers, Situation, after, before, second},
    surplus::ReplicaCounts,
};
use crate::{
    Strategy,
    drain::{neighbours::Role, workload::Workload},
    model::{OwnerKind, Pod, Release},
};
use jiff::Timestamp;
use std::time::Duration;

/// A pod that joins the line may push out one that another process is evicting at that moment.
/// It waits this long, so that the eviction shows.
pub(crate) const SETTLE: Duration = Duration::from_secs(1);
/// How long the node lifecycle controller is given to taint a cordoned node.
const TAINT_WAIT: Duration = Duration::from_secs(15);
/// The labels by which Argo CD usually tracks an application's resources.
const ARGO_LABELS: [&str; 2] = ["app.kubernetes.io/instance", "argocd.argoproj.io/instance"];

/// A replacement that is not Ready after this long may not be in time.
const SLOW_START: Duration = Duration::from_secs(20);
/// What a withdrawal takes besides its delay.
const SPREAD_SLACK: Duration = Duration::from_secs(2);

const LEAVES_SHORT: (&str, &str) = (
    "leaves its workload short of ready pods",
    "waiting must end",
);
pub(super) const WAITS_FOR_TURN: Fate = Fate::Waits("another pod of its workload goes first");
pub(super) const WAITS_FOR_REPLACEMENT: Fate = Fate::Waits("its replacement is not ready yet");
pub(super) const WAITS_FOR_REPLICAS: Fate =
    Fate::Waits("other replicas of its workload are not ready");
pub(super) const WAITS_FOR_TARGET: Fate =
    Fate::Waits("a new replica's load balancer target is not healthy yet");

/// One pod, with all that its move rests on.
pub(super) struct Careful<'a> {
    pub situation: &'a Situation<'a>,
    pub pod: &'a Pod,
    pub workload: &'a Workload,
    pub counts: &'a ReplicaCounts<'a>,
    pub answers: Answers,
}

impl Careful<'_> {
    /// Its fate while it may still wait.
    pub fn in_time(&self, decision: &mut PodDecision) -> Fate {
        decision.look_again(self.counts.changes_at);
        if let Some(release) = &self.pod.released {
            return self.released(release, decision);
        }
        let strategy = self.situation.settings.strategy_of(self.pod);
        // Scaled to nothing, its owner would start no replacement.
        if strategy == Strategy::ReplaceFirst && self.workload.desired > 0 {
            match self.release(decision) {
                Ok(fate) => return fate,
                Err(reason) => decision.note = Some(("is paced instead of replaced first", reason)),
            }
        }
        let has_replicas_elsewhere = self.workload.owned().any(|it| it.node != self.pod.node);
        decision.takes_turns = has_replicas_elsewhere;
        let pace = self.pace(decision);
        if self.counts.surplus + pace <= 0 {
            return match self.counts.registering {
                0 => WAITS_FOR_REPLICAS,
                _ => WAITS_FOR_TARGET,
            };
        }
        let settled = after(self.situation.began(self.pod), SETTLE);
        // The surplus belongs to the released pods, whose replacements made it.
        if self.counts.lets_go(self.pod, pace)
            && self.counts.line.iter().all(|it| it.released.is_none())
            && (!has_replicas_elsewhere
                || (self.has_come(settled, decision) && self.situation.knows_drains))
        {
            return self.situation.evict(self.pod);
        }
        WAITS_FOR_TURN
    }

    /// What must come before its eviction once waiting has ended, if anything.
    pub fn out_of_time(&self, decision: &mut PodDecision) -> Option<Fate> {
        self.pod.released.as_ref()?;
        if let Some(give_back) = self.give_back(true) {
            return Some(give_back);
        }
        if self.pod.is_serving() && !self.counts.lets_go(self.pod, 0) {
            decision.note = Some(LEAVES_SHORT);
        }
        None
    }

    /// The error says why it may not be released.
    fn release(&self, decision: &mut PodDecision) -> Result<Fate, &'static str> {
        let (pod, workload) = (self.pod, self.workload);
        if self.answers.given_back {
            return Err("its ReplicaSet cannot create an extra pod");
        }
        if let Some(reason) = workload.refuses_release(pod) {
            return Err(reason);
        }
        if self.answers.patch_refused {
            return Err("it may not be patched");
        }
        let may_shield = pod.argo_options.is_none() && !self.answers.shield_refused;
        if workload.is_argo_managed && !may_shield && pod.argo_options != Some(true) {
            return Err("Argo CD would prune it, and it may not be annotated with Prune=false");
        }
        if pod.placement.needs_taint && !self.situation.is_tainted {
            if self.has_come(after(self.situation.began(pod), TAINT_WAIT), decision) {
                return Err("its topology spread honours taints, and the cordon has brought none");
            }
            return Ok(Fate::Waits("its topology spread needs the node's taint"));
        }
        if pod.owner == OwnerKind::None {
            return Ok(Fate::Waits("its ReplicaSet has yet to adopt it"));
        }
        let is_tracked =
            workload.is_argo_managed || ARGO_LABELS.iter().any(|key| pod.labels.get(key).is_some());
        Ok(Fate::Now(Move::Release {
            shield: may_shield && is_tracked,
        }))
    }

    fn released(&self, release: &Release, decision: &mut PodDecision) -> Fate {
        let (pod, counts) = (self.pod, self.counts);
        // The guard may see other deadlines than a drain does, and the two must not fight over the mark.
        let keeps_mark = self.situation.hold_stage.is_none() && !self.answers.patch_refused;
        if keeps_mark && release.deadline != self.situation.deadline {
            return Fate::Now(Move::RecordDeadline);
        }
        if let Some(give_back) = self.give_back(false) {
            return give_back;
        }
        if !pod.is_serving() {
            return self.evict(false);
        }
        // Going first only costs a single replica its uptime.
        let is_stuck = self.workload.desired > 1 && counts.has_unschedulable;
        // Under a quota, it takes the room of the next replacement.
        let was_given_back = |it: &&Pod| self.situation.answers_on(it).given_back;
        let fills_quota =
            (self.workload.cannot_create && self.workload.desired > 1 && counts.missing > 0)
                || counts.line.iter().any(was_given_back);
        let is_in_the_way = fills_quota || (is_stuck && pod.placement.repels_replicas);
        // What else keeps a replacement off the nodes is unknown, and may be this pod too. But where
        // room is asked for, there is an autoscaler, whose node may come until waiting ends.
        let is_node_coming = counts.has_starting || self.situation.settings.placeholders.is_some();
        let is_paced =
            is_in_the_way || (is_stuck && !is_node_coming && self.is_half_time(release, decision));
        let short = match is_paced {
            true if is_in_the_way => self.pace(decision),
            _ => is_paced.into(),
        };
        let has_place = counts.lets_go(pod, short);
        if !has_place || !self.has_come(after(release.at, SETTLE), decision) {
            if self.is_last_call(decision) {
                decision.note = Some(LEAVES_SHORT);
                return self.evict(true);
            }
            let is_awaited = counts.newest_unavailable >= Some(release.at.as_second());
            return if has_place {
                WAITS_FOR_TURN
            } else if counts.registering > 0 {
                WAITS_FOR_TARGET
            } else if is_awaited || counts.missing > 0 {
                WAITS_FOR_REPLACEMENT
            } else {
                WAITS_FOR_REPLICAS
            };
        }
        let is_replaced = counts.lets_go(pod, 0);
        if !is_replaced {
            decision.note = Some(("leaves before its replacement", "there is no room for that"));
        }
        // Every second that it is in the way is lost to its replacement.
        self.evict((is_replaced || !is_in_the_way) && self.withdraws(decision))
    }

    pub fn evict(&self, withdraw: bool) -> Fate {
        Fate::Now(Move::Evict {
            grace_seconds: self.situation.shortened_grace(self.pod),
            withdraw,
        })
    }

    /// A ReplicaSet with one pod too many deletes one, past any budget. So a pod goes back
    /// only to a ReplicaSet that is short of it, or that wants no pod at all.
    pub fn give_back(&self, is_late: bool) -> Option<Fate> {
        let workload = self.workload;
        let replicas = if workload.is_gone {
            0
        } else {
            workload.desired
        };
        // A single replica gains nothing by going early, and the obstacle may yet go away.
        // But a held pod must not meet its caller's eviction with no owner: that would not wake
        // the ReplicaSet, whose pauses have grown with each failure.
        let is_hopeless = workload.cannot_create
            && self.counts.lacks_replacement(self.pod)
            && (replicas > 1 || is_late || self.situation.hold_stage.is_some());
        ((replicas == 0 || is_hopeless) && !self.answers.patch_refused)
            .then_some(Fate::Now(Move::GiveBack { replicas }))
    }

    /// How many pods its workload may be short of: one, unless a deadline and a budget call for more.
    ///
    /// The last pod in line can leave only once enough replacements are Ready for the budget, or it
    /// loses power. So that many start at once, and as many as the budget allows if one is slow.
    fn pace(&self, decision: &mut PodDecision) -> isize {
        let (situation, counts) = (self.situation, self.counts);
        let floor = self.workload.budget_floor(self.pod, situation.pods);
        if situation.deadline.is_none() || floor <= counts.staying() {
            return 1;
        }
        let allowed = self.workload.desired.saturating_sub(floor);
        let is_slow = counts.has_unschedulable
            || (counts.oldest_unready)
                .is_some_and(|at| self.has_come(after(second(at), SLOW_START), decision));
        // A budget counts a pod from the moment that it is Ready.
        let needed = floor.saturating_sub(counts.staying() + counts.warming);
        let pace = if is_slow {
            allowed
        } else {
            needed.min(allowed)
        };
        (pace.max(1) + counts.warming).cast_signed()
    }

    /// Whether it must leave its Services now, for that to be over when waiting ends.
    fn is_last_call(&self, decision: &mut PodDecision) -> bool {
        let takes = self.situation.settings.endpoint_removal_delay + SPREAD_SLACK;
        let begins = before(self.situation.leave_by(self.pod), takes);
        self.counts.staying() > 0 && self.has_come(begins, decision) && self.withdraws(decision)
    }

    pub fn withdraws(&self, decision: &mut PodDecision) -> bool {
        let (pod, workload) = (self.pod, self.workload);
        if self.situation.settings.endpoint_removal_delay.is_zero() || self.counts.available < 2 {
            return false;
        }
        let keeps_it =
            |role: &Role| matches!(role, Role::Service { keeps_unready, .. } if *keeps_unready);
        if workload.selecting(pod).any(keeps_it) {
            decision.note = Some((STAYS_IN_SERVICE, "one has publishNotReadyAddresses"));
        }
        !workload.services(pod).is_empty()
    }

    fn is_half_time(&self, release: &Release, decision: &mut PodDecision) -> bool {
        let wait = self.situation.leave_by(self.pod).duration_since(release.at);
        let half = Duration::try_from(wait / 2).unwrap_or_default();
        self.has_come(after(release.at, half), decision)
    }

    fn has_come(&self, time: Timestamp, decision: &mut PodDecision) -> bool {
        let has_come = time <= self.situation.now;
        decision.look_again((!has_come).then_some(time));
        has_come
    }
}

pub(crate) const STAYS_IN_SERVICE: &str = "is evicted while still in its Services";
