//! Plays a reclaim through in simulated time: the planner moves, and a model of the cluster answers.

use super::{
    PodFate, PodPlan,
    luck::Luck,
    reclaim::{Original, Reclaim, Setting},
    world::{Uptime, World},
};
use crate::{
    drain::planner::{
        Answers, DrainingNode, Fate, Move, PodDecision, Situation, Traffic, grace_seconds,
        plan_together,
    },
    keys::PREFIX,
    model::{Budget, OwnerKind, Pod, Taint},
};
use jiff::Timestamp;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

/// How one run has ended.
pub(super) struct Run<'a> {
    /// By pod UID.
    pub rows: HashMap<&'a str, PodPlan>,
    /// By workload.
    pub uptimes: HashMap<&'a str, Uptime>,
}

struct SimulatedDrain<'a> {
    setting: &'a Setting<'a>,
    world: World<'a>,
    /// By pod UID, as is `answers`.
    rows: HashMap<&'a str, PodPlan>,
    answers: HashMap<Arc<str>, Answers>,
    draining: HashMap<Arc<str>, DrainingNode>,
    /// The number of the pods that were last asked to stop, and when that was.
    order: (usize, Option<Timestamp>),
}

pub(super) fn run<'a>(reclaim: &'a Reclaim<'a>, luck: Luck<'a>) -> Run<'a> {
    let (setting, world) = (reclaim.setting, World::new(reclaim, luck));
    let node = DrainingNode {
        since: setting.cordoned,
        deadline: Some(setting.deadline),
    };
    let mut drain = SimulatedDrain {
        setting,
        draining: world.nodes.keys().map(|it| (it.clone(), node)).collect(),
        world,
        rows: (reclaim.pods.iter())
            .map(|original| (&*original.pod.uid, row(setting, original)))
            .collect(),
        answers: HashMap::new(),
        order: (0, None),
    };
    if setting.expels {
        reclaim.pods.iter().for_each(|pod| drain.expel(pod));
    }
    let mut next = Some(setting.cordoned);
    let mut is_draining = setting.drains;
    while let Some(now) = next {
        drain.world.advance(now);
        is_draining &= now < setting.deadline;
        let wake = match is_draining {
            true => drain.step(&mut is_draining),
            false => None,
        };
        next = wake.into_iter().chain(drain.world.next_event()).min();
    }
    Run {
        rows: drain.rows,
        uptimes: drain.world.uptimes,
    }
}

fn row(setting: &Setting, original: &Original) -> PodPlan {
    let Original {
        pod,
        budgets,
        stuck,
        ..
    } = original;
    let (state, name) = (setting.state, |it: &&Budget| it.metadata.name.to_string());
    PodPlan {
        namespace: pod.namespace.to_string(),
        name: pod.name.to_string(),
        fate: PodFate::Stays,
        order: None,
        after_seconds: None,
        grace_seconds: grace_seconds(pod, &state.settings),
        grace_fits: true,
        budgets: (state.budgets.as_ref()).map(|_| budgets.iter().map(name).collect()),
        fallback: None,
        reason: (!setting.drains).then(|| "a spot notice starts no drain".into()),
        warnings: (state.settings.warnings(pod).into_iter())
            .chain(
                stuck
                    .iter()
                    .map(|cause| format!("it is stuck in Terminating: {cause}")),
            )
            .collect(),
    }
}

impl SimulatedDrain<'_> {
    /// Kubernetes deletes a pod that does not tolerate the taint, whatever its budget says.
    fn expel(&mut self, Original { pod, shape, .. }: &Original) {
        let taint = Taint {
            key: format!("{PREFIX}spot-itn"),
            effect: "NoExecute".into(),
            ..Taint::default()
        };
        if pod.is_active() && !pod.is_mirror && !shape.needs.tolerates(&taint) {
            let fate = match self.world.refusal(pod) {
                Some(_) => PodFate::Deleted,
                None => PodFate::Evicted,
            };
            self.edit(pod, |row| {
                row.reason = Some("the NoExecute taint deletes it".into())
            });
            self.stop(pod, fate, pod.grace_seconds);
        }
    }

    /// Follows the planner once. Returns when to ask it again, unless an event comes first.
    fn step(&mut self, is_draining: &mut bool) -> Option<Timestamp> {
        let (now, decisions) = (self.world.now, self.decisions());
        *is_draining =
            (decisions.iter()).any(|it| matches!(it.fate, Fate::Waits(_) | Fate::Now(_)));
        let mut changed = false;
        for decision in &decisions {
            changed |= self.follow(decision);
        }
        let changes = decisions.iter().filter_map(|decision| decision.changes_at);
        let later = changes.filter(|at| *at > now).min();
        if changed { Some(now) } else { later }
    }

    fn decisions(&self) -> Vec<PodDecision> {
        let (setting, world) = (self.setting, &self.world);
        let (traffic, under_way) = (Traffic::default(), HashSet::new());
        let situations = world.nodes.values().map(|pods| Situation {
            settings: &setting.state.settings,
            pods,
            returning: &world.returning,
            answers: &self.answers,
            workloads: &world.workloads,
            draining: &self.draining,
            traffic: &traffic,
            knows_drains: true,
            under_way: &under_way,
            hands_over: setting.preview.serves_all_nodes,
            hold_stage: None,
            is_tainted: true,
            unreachable_since: None,
            now: world.now,
            cordoned: setting.cordoned,
            deadline: Some(setting.deadline),
        });
        plan_together(&situations.collect::<Vec<_>>())
    }

    fn edit(&mut self, pod: &Pod, change: impl FnOnce(&mut PodPlan)) {
        if let Some(row) = self.rows.get_mut(&*pod.uid) {
            change(row);
        }
    }

    /// True if that changed what the planner sees.
    fn follow(&mut self, decision: &PodDecision) -> bool {
        let (pod, setting) = (&decision.pod, self.setting);
        let Some(row) = (self.rows.get_mut(&*pod.uid)).filter(|row| row.order.is_none()) else {
            return false;
        };
        if let Some((what, why)) = decision.note {
            row.fallback = Some(format!("it {what}: {why}"));
        }
        if !matches!(decision.fate, Fate::Stays(_)) && !pod.is_finished() {
            let own_end = setting.cordoned + Duration::from_secs(row.grace_seconds.into());
            row.grace_fits = pod.deletion.unwrap_or(own_end) <= setting.deadline;
        }
        match decision.fate {
            Fate::Protected(reason) => {
                (row.fate, row.reason) = (PodFate::Blocked, Some(format!("it {reason}")));
            }
            Fate::Stays(reason) => row.reason = Some(reason.into()),
            Fate::Waits(reason) => row.reason = Some(format!("waits: {reason}")),
            Fate::Leaving | Fate::Stuck(_) => self.number(pod, PodFate::Leaving),
            Fate::Now(step) => return self.make(step, decision),
        }
        false
    }

    fn make(&mut self, step: Move, decision: &PodDecision) -> bool {
        let pod = &decision.pod;
        let answers = self.answers.entry(pod.uid.clone()).or_default();
        match step {
            Move::Evict { .. } => return self.evict(decision),
            Move::Delete { grace_seconds } => self.stop(pod, PodFate::Deleted, grace_seconds),
            Move::Release { .. } => self.world.release(&pod.uid),
            Move::GiveBack { .. } => {
                answers.given_back = true;
                self.world.give_back(&pod.uid);
            }
            // Only a pod that a real drain has begun to move needs these, and none changes its end.
            Move::RecordDeadline | Move::Reinstate | Move::Abandon { .. } | Move::Unmark => {
                return !std::mem::replace(&mut answers.patch_refused, true);
            }
        }
        true
    }

    fn evict(&mut self, decision: &PodDecision) -> bool {
        let pod = &decision.pod;
        if let Some(refusal) = self.world.refusal(pod) {
            self.edit(pod, |row| {
                (row.fate, row.reason) = (PodFate::Blocked, Some(refusal))
            });
            let answers = self.answers.entry(pod.uid.clone()).or_default();
            return !std::mem::replace(&mut answers.eviction_refused, true);
        }
        self.edit(pod, |row| {
            if row.fate == PodFate::Blocked {
                row.reason = Some("waits: its budget needs a replacement to be ready".into());
            } else if pod.owner == OwnerKind::None && pod.released.is_none() && !pod.is_finished() {
                row.reason
                    .get_or_insert_with(|| "no controller will replace it".into());
            }
        });
        let fate = match pod.released.is_some() && self.world.has_surplus(pod) {
            true => PodFate::Replaced,
            false => PodFate::Evicted,
        };
        self.stop(pod, fate, grace_seconds(pod, &self.setting.state.settings));
        true
    }

    fn stop(&mut self, pod: &Pod, fate: PodFate, grace_seconds: u32) {
        self.number(pod, fate);
        self.edit(pod, |row| row.grace_seconds = grace_seconds);
        self.world
            .stop(&pod.uid, Duration::from_secs(grace_seconds.into()));
    }

    fn number(&mut self, pod: &Pod, fate: PodFate) {
        let now = self.world.now;
        if self.order.1 != Some(now) {
            self.order = (self.order.0 + 1, Some(now));
        }
        let after = now
            .duration_since(self.setting.cordoned)
            .unsigned_abs()
            .as_secs();
        let order = self.order.0;
        self.edit(pod, |row| {
            (row.fate, row.order, row.after_seconds) = (fate, Some(order), Some(after));
        });
    }
}
