//! What a reclaim costs each workload, over the runs that could show an outage.

use super::{
    Risk, WorkloadPlan,
    advice::Advice,
    luck::Luck,
    reclaim::{Original, Reclaim},
    scheduler::Scheduler,
    simulated_drain::{self, Run},
};
use std::cell::{Cell, LazyCell};

/// Runs against single workloads stop once they have played this many pods. The workloads that
/// are left are warned of without one.
const MOST_PODS_PLAYED: usize = 20_000;

pub(super) fn of_workloads(reclaim: &Reclaim, usual: &Run) -> Vec<WorkloadPlan> {
    let slow = LazyCell::new(|| simulated_drain::run(reclaim, Luck::Bad));
    let scheduler = Scheduler::new(reclaim.setting.layout, &reclaim.is_lost);
    let runs_left = Cell::new(MOST_PODS_PLAYED / reclaim.pods.len().max(1));
    let moving: Vec<_> = reclaim
        .pods
        .iter()
        .filter(|it| it.is_replaceable())
        .collect();
    let assess = |(workload, pods): (&str, Vec<&Original>)| {
        let advice = Advice::new(reclaim.setting, &pods)?;
        let mut plan = unharmed(reclaim, workload, &pods)?;
        advice.add(&mut plan, usual, Risk::Expected);
        // No luck here can take down a replica elsewhere.
        if plan.lost_replicas < plan.replicas {
            if !reclaim.has_survivor(workload) {
                advice.add_other_drains(&mut plan);
            }
            return Some(plan);
        }
        advice.add(&mut plan, &slow, Risk::Possible);
        let others = moving.iter().map(|it| it.candidate());
        let has_rivals = moving.iter().any(|it| *it.pod.workload != *workload);
        let is_unsure = plan.outage == Risk::None && has_rivals;
        if is_unsure && scheduler.is_contested(pods.first()?.candidate(), others) {
            match runs_left.replace(runs_left.get().saturating_sub(1)) {
                0 => advice.add_contest(&mut plan),
                _ => {
                    let run = simulated_drain::run(reclaim, Luck::Against(workload));
                    advice.add(&mut plan, &run, Risk::Possible);
                }
            }
        }
        Some(plan)
    };
    reclaim.serving().into_iter().filter_map(assess).collect()
}

fn unharmed(reclaim: &Reclaim, workload: &str, pods: &[&Original]) -> Option<WorkloadPlan> {
    let first = pods.first()?;
    Some(WorkloadPlan {
        workload: workload.into(),
        node: (reclaim.hosts.len() == 1).then(|| first.pod.node.to_string()),
        replicas: first.baseline.serving,
        lost_replicas: pods.len(),
        unplaced_replicas: 0,
        start_seconds: first.baseline.start_times.map(|it| it.median.as_secs()),
        outage: Risk::None,
        down_seconds: Some(0),
        worst_down_seconds: Some(0),
        cause: None,
        fixes: Vec::new(),
    })
}
