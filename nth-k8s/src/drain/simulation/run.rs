//! Plays a scenario through: the real planner decides, and a model of the executor acts.

use super::{
    app::{App, Outcome, at, node_name},
    scenario::Scenario,
};
use crate::{
    DrainSettings, Strategy,
    drain::planner::{Answers, DrainingNode, Fate, Move, PodDecision, Situation, plan},
    model::Release,
};
use fastrand::Rng;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

/// Long enough for the last node to go, and the slowest pod to start after that.
const END: i64 = 400;

/// What does the draining.
#[derive(Clone, Copy)]
pub struct Handler {
    pub strategy: Strategy,
    /// Decides the order in which simultaneous requests land, and each drain's delay.
    pub luck: u64,
    /// It hears of a notice up to this many seconds late.
    pub most_delay: i64,
    /// A planted fault: a released pod with no ready replacement is given back to make it leave.
    pub gives_back: bool,
}

/// What the drain of one node keeps in memory.
#[derive(Default)]
struct Memory {
    answers: HashMap<Arc<str>, Answers>,
    /// When each withdrawn pod is to be evicted.
    withdrawals: HashMap<Arc<str>, i64>,
    /// When it plans next, if nothing changes before.
    wakes_at: i64,
    delay: i64,
}

struct Run<'a> {
    scenario: &'a Scenario,
    handler: Handler,
    settings: DrainSettings,
    apps: Vec<App<'a>>,
    memories: Vec<Memory>,
    rng: Rng,
    now: i64,
    trace: Option<&'a mut String>,
}

pub fn run<'a>(
    scenario: &'a Scenario,
    handler: Handler,
    trace: Option<&'a mut String>,
) -> Vec<Outcome> {
    let apps = scenario.apps.iter().enumerate();
    let mut rng = Rng::with_seed(handler.luck);
    let memory = |_| Memory {
        delay: rng.i64(0..=handler.most_delay),
        ..Memory::default()
    };
    let mut run = Run {
        scenario,
        handler,
        settings: DrainSettings {
            strategy: handler.strategy,
            ..DrainSettings::default()
        },
        apps: apps
            .map(|(index, app)| App::new(index, app, &scenario.nodes))
            .collect(),
        memories: scenario.nodes.iter().map(memory).collect(),
        rng,
        now: 0,
        trace,
    };
    for now in 0..END {
        run.now = now;
        let mut rounds = 0..100;
        while run.round() {
            assert!(
                rounds.next().is_some(),
                "the planner never rests at {now} s, with seed {}\n{}",
                scenario.seed,
                run.trace.as_deref().map_or("", |trace| trace)
            );
        }
        run.apps.iter_mut().for_each(|app| app.observe(now));
    }
    run.apps.into_iter().map(|app| app.finish(END)).collect()
}

impl Run<'_> {
    /// All drains plan on the same view, so none knows what another is about to do. False once all rest.
    fn round(&mut self) -> bool {
        let (now, mut has_changed) = (self.now, false);
        for app in &mut self.apps {
            app.step(now);
            has_changed |= std::mem::take(&mut app.has_changed);
        }
        let (mut draining, mut due) = (Vec::new(), Vec::new());
        for (index, node) in self.scenario.nodes.iter().enumerate() {
            let Some(notice) = &node.notice else {
                continue;
            };
            let mut since = notice.start + self.memories[index].delay;
            if node.crash.contains(&since) {
                since = node.crash.end;
            }
            if node.crash.contains(&now) {
                let memory = &mut self.memories[index];
                memory.answers.clear();
                memory.withdrawals.clear();
                memory.wakes_at = now;
            }
            if now < since {
                continue;
            }
            let drain = DrainingNode {
                since: at(since),
                deadline: Some(at(notice.end)),
            };
            draining.push((index, drain));
            let is_up = now < notice.end && !node.crash.contains(&now);
            if is_up && (has_changed || self.memories[index].wakes_at <= now) {
                due.push((index, drain));
            }
        }
        if due.is_empty() {
            return has_changed;
        }
        let draining = (draining.into_iter())
            .map(|(index, drain)| (node_name(index), drain))
            .collect();
        let workloads = (self.apps.iter())
            .map(|app| (app.key.clone(), Arc::new(app.workload())))
            .collect();
        let plan_for = |(index, drain): (usize, DrainingNode)| {
            let replicas = self.apps.iter().flat_map(|app| &app.replicas);
            let here = replicas.filter(|it| it.node == Some(index));
            let decisions = plan(&Situation {
                settings: &self.settings,
                pods: &here.map(|it| it.pod.clone()).collect::<Vec<_>>(),
                returning: &HashSet::new(),
                answers: &self.memories[index].answers,
                workloads: &workloads,
                draining: &draining,
                traffic: &Default::default(),
                knows_drains: true,
                under_way: &HashSet::new(),
                hands_over: false,
                hold_stage: None,
                is_tainted: true,
                unreachable_since: None,
                now: at(now),
                cordoned: drain.since,
                deadline: drain.deadline,
            });
            (index, drain, decisions)
        };
        let plans: Vec<_> = due.into_iter().map(plan_for).collect();
        let mut requests = Vec::new();
        for (index, drain, decisions) in plans {
            let changes = decisions.iter().filter_map(|decision| decision.changes_at);
            let next = changes.min().map_or(END, |at| at.as_second().max(now + 1));
            self.memories[index].wakes_at = next;
            requests.extend(
                decisions
                    .into_iter()
                    .map(|decision| (index, drain, decision)),
            );
        }
        self.rng.shuffle(&mut requests);
        for (index, drain, decision) in requests {
            self.act(index, drain, &decision);
        }
        for memory in &mut self.memories {
            memory.wakes_at = (memory.withdrawals.values()).fold(memory.wakes_at, |a, b| a.min(*b));
        }
        true
    }

    fn act(&mut self, node: usize, drain: DrainingNode, decision: &PodDecision) {
        let (pod, now, memory) = (&decision.pod, self.now, &mut self.memories[node]);
        let withdrawal = memory.withdrawals.remove(&pod.uid);
        let Fate::Now(mut what) = decision.fate else {
            return;
        };
        let lacks_replacement = decision
            .note
            .is_some_and(|(what, _)| what.starts_with("leaves"));
        if self.handler.gives_back && lacks_replacement {
            what = Move::GiveBack { replicas: 0 };
        }
        let app = self
            .apps
            .iter_mut()
            .find(|app| app.key == pod.workload)
            .unwrap();
        let index = app
            .replicas
            .iter()
            .position(|it| it.pod.uid == pod.uid)
            .unwrap();
        match what {
            Move::Release { .. } => {
                let release = Release {
                    at: at(now),
                    deadline: drain.deadline,
                    ..Release::default()
                };
                app.edit_for_controller(index, now, |pod| pod.released = Some(Box::new(release)));
            }
            Move::GiveBack { .. } => {
                memory
                    .answers
                    .entry(pod.uid.clone())
                    .or_default()
                    .given_back = true;
                app.edit_for_controller(index, now, |pod| pod.released = None);
            }
            Move::Evict { withdraw: true, .. } if withdrawal.is_some_and(|due| now < due) => {
                memory
                    .withdrawals
                    .extend(withdrawal.map(|due| (pod.uid.clone(), due)));
                return;
            }
            Move::Evict { .. } if !app.budget_allows(index) => {
                if !pod.withdrawn {
                    return;
                }
                app.edit(index, |pod| (pod.ready, pod.withdrawn) = (true, false));
            }
            Move::Evict { withdraw: true, .. } if withdrawal.is_none() => {
                let delay = self.settings.endpoint_removal_delay.as_secs().cast_signed();
                memory.withdrawals.insert(pod.uid.clone(), now + delay);
                app.replicas[index].is_reserved = true;
                app.edit(index, |pod| (pod.ready, pod.withdrawn) = (false, true));
            }
            Move::Evict { grace_seconds, .. } => {
                assert_ne!(grace_seconds, Some(0));
                app.delete(index, now);
            }
            Move::Reinstate => app.edit(index, |pod| (pod.ready, pod.withdrawn) = (true, false)),
            Move::Delete { .. } | Move::RecordDeadline | Move::Abandon { .. } | Move::Unmark => {
                unreachable!("{what:?} has no cause here")
            }
        }
        if let Some(trace) = &mut self.trace {
            trace.push_str(&format!(
                "{now:>4} s  {} on node {node}: {what:?}\n",
                pod.name
            ));
        }
    }
}
