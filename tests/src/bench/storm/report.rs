//! The table of a storm, and the targets that its rows allow to be checked.

use super::{
    Contestant,
    trial::{Cost, Measured},
};
use crate::bench::target::Target;

/// The sizes that targets are set for.
const HUNDRED: usize = 100;
const THOUSAND: usize = 1000;

pub struct Storm(pub(super) Vec<Measured>);

impl Measured {
    pub(super) fn row(&self) -> String {
        let time = |seconds: Option<f64>| {
            seconds.map_or("not reached".into(), |seconds| format!("{seconds:.2} s"))
        };
        let cost = self.cost.map_or("- | - | -".into(), |cost| {
            format!(
                "{} | {:.1} MiB | {:.2} s",
                cost.aws_requests, cost.peak_mib, cost.cpu_seconds
            )
        });
        format!(
            "| {} | {} | {} | {} | {} of {} | {} | {cost} |",
            self.nodes,
            self.contestant.label(),
            time(self.cordoned),
            time(self.drained),
            self.out_in_time,
            self.pods,
            self.api_requests,
        )
    }
}

/// A column. What was not measured is not a number, so that its targets are missed.
type Column = fn(&Measured) -> f64;
const CORDONED: Column = |it| it.cordoned.unwrap_or(f64::NAN);
const DRAINED: Column = |it| it.drained.unwrap_or(f64::NAN);
const REQUESTS: Column = |it| it.api_requests as f64;
const AWS: Column = |it| {
    it.cost
        .map_or(f64::NAN, |cost: Cost| cost.aws_requests as f64)
};
const MEMORY: Column = |it| it.cost.map_or(f64::NAN, |cost: Cost| cost.peak_mib);
const CPU: Column = |it| it.cost.map_or(f64::NAN, |cost: Cost| cost.cpu_seconds);

impl Storm {
    pub fn table(&self) -> String {
        let head = "| Nodes | Contestant | All cordoned | All drained | Pods out in 120 s \
                    | API requests | AWS requests | Peak memory | CPU |\n\
                    |---|---|---|---|---|---|---|---|---|";
        (self.0.iter()).fold(head.into(), |table, row| table + "\n" + &row.row())
    }

    pub fn targets(&self) -> Vec<Target> {
        use Contestant::{Floor, Incumbent, IncumbentTuned, Nth};
        let mut targets = Vec::new();
        let small = self.find(Nth, HUNDRED);
        let shares = [
            (Floor, "time to drain", DRAINED, 1.5),
            (Incumbent, "API requests", REQUESTS, 0.5),
            (IncumbentTuned, "peak memory", MEMORY, 0.5),
        ];
        for (other, what, column, limit) in shares {
            if let Some((ours, theirs)) = small.zip(self.find(other, HUNDRED)) {
                let name = format!("100 nodes: {what}, over \"{}\"", other.label());
                targets.push(Target::at_most(name, column(ours) / column(theirs), limit));
            }
        }
        let leads = [
            (Incumbent, "drained", DRAINED, 50.0),
            (IncumbentTuned, "cordoned", CORDONED, 10.0),
        ];
        for (other, what, column, limit) in leads {
            if let Some((ours, theirs)) = small.zip(self.find(other, HUNDRED)) {
                let name = format!("100 nodes: {what}, times sooner than \"{}\"", other.label());
                targets.push(Target::at_least(name, column(theirs) / column(ours), limit));
            }
        }
        let Some(large) = self.find(Nth, THOUSAND) else {
            return targets;
        };
        let (out, pods) = (large.out_in_time as f64, large.pods as f64);
        targets.extend([
            Target::at_least("1,000 nodes: pods out in 120 s", out, pods),
            Target::at_most("1,000 nodes: peak MiB", MEMORY(large), 64.0),
            Target::at_most("1,000 nodes: CPU seconds", CPU(large), 10.0),
        ]);
        if let Some(floor) = self.find(Floor, THOUSAND) {
            let name = "1,000 nodes: time to drain, over the floor's";
            targets.push(Target::at_most(name, DRAINED(large) / DRAINED(floor), 1.05));
        }
        if let Some(small) = small {
            for (what, column) in [
                ("API requests", REQUESTS),
                ("AWS requests", AWS),
                ("CPU", CPU),
            ] {
                let name = format!("100 to 1,000 nodes: growth of {what}");
                targets.push(Target::at_most(name, column(large) / column(small), 10.0));
            }
        }
        targets
    }

    /// Of repeated runs, the one with the median time to drain.
    fn find(&self, contestant: Contestant, nodes: usize) -> Option<&Measured> {
        let mut runs: Vec<_> = (self.0.iter())
            .filter(|it| it.contestant == contestant && it.nodes == nodes)
            .collect();
        runs.sort_by(|a, b| DRAINED(a).total_cmp(&DRAINED(b)));
        runs.get(runs.len() / 2).copied()
    }
}
