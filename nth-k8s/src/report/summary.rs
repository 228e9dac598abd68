//! Adds reports up, by workload and by pool.

use super::{Outcome, Report, Spans};
use serde::Serialize;
use std::collections::BTreeMap;

/// What some interruptions have cost together. Each list has the costliest first.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// All of them.
    pub total: Cost,
    /// How many had each outcome.
    pub outcomes: BTreeMap<Outcome, usize>,
    /// By kind of event.
    pub kinds: Vec<Cost>,
    /// By instance type and zone, which is a spot pool.
    pub pools: Vec<Cost>,
    /// By workload. The pods of a namespace that have none count as `namespace/other`.
    pub workloads: Vec<Cost>,
}

/// One row of a [`Summary`].
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cost {
    /// The kind, the pool or the workload.
    pub name: String,
    /// How many interruptions touched it.
    pub interruptions: usize,
    /// How often a workload had no ready pod. An outage that several nodes caused counts once.
    pub outages: usize,
    /// For how long, added up over workloads.
    pub down_seconds: f64,
    /// A workload was not seen whole again, so it may be more.
    pub is_lower_bound: bool,
    /// The longest that a workload was seen to lack a replica before it was whole.
    pub longest_recovery_seconds: f64,
    /// How many pods were cut short.
    pub pods_cut_short: usize,
}

#[derive(Default)]
struct Tally<'a> {
    cost: Cost,
    /// By workload.
    outages: BTreeMap<&'a str, Spans>,
}

impl<'a> Tally<'a> {
    /// Counts the part of the report that is about the chosen workloads.
    fn add(&mut self, report: &'a Report, only: Option<&str>) {
        let (cost, is_chosen) = (&mut self.cost, |name: &str| {
            only.is_none_or(|it| it == name)
        });
        cost.interruptions += 1;
        let cut_short = report.cut_short.iter();
        cost.pods_cut_short += cut_short.filter(|it| is_chosen(&owner(it))).count();
        for workload in report.workloads.iter().filter(|it| is_chosen(&it.name)) {
            cost.is_lower_bound |= workload.recovery_seconds.is_none();
            let recovery = workload.recovery_seconds.unwrap_or_default();
            cost.longest_recovery_seconds = cost.longest_recovery_seconds.max(recovery);
            let spans = self.outages.entry(&workload.name).or_default();
            workload
                .outages
                .iter()
                .for_each(|span| _ = spans.add(*span));
        }
    }

    fn finish(self, name: String) -> Cost {
        Cost {
            name,
            outages: self.outages.values().map(|spans| spans.0.len()).sum(),
            down_seconds: (self.outages.values()).fold(0.0, |sum, spans| sum + spans.seconds()),
            ..self.cost
        }
    }
}

fn owner(pod: &super::CutShort) -> String {
    match pod.pod.split_once('/') {
        Some((namespace, _)) if pod.workload.is_empty() => format!("{namespace}/other"),
        _ => pod.workload.clone(),
    }
}

fn ranked(tallies: BTreeMap<String, Tally>) -> Vec<Cost> {
    let mut costs: Vec<_> = (tallies.into_iter())
        .map(|(name, tally)| tally.finish(name))
        .collect();
    let counts = |it: &Cost| (it.outages, it.pods_cut_short, it.interruptions);
    costs.sort_by(|a, b| {
        (b.down_seconds.total_cmp(&a.down_seconds)).then(counts(b).cmp(&counts(a)))
    });
    costs
}

impl Summary {
    /// Adds the reports up.
    pub fn of<'a>(reports: impl IntoIterator<Item = &'a Report>) -> Self {
        let (mut total, mut outcomes) = (Tally::default(), BTreeMap::new());
        let [mut kinds, mut pools, mut workloads] = [(); 3].map(|()| BTreeMap::<_, Tally>::new());
        for report in reports {
            total.add(report, None);
            *outcomes.entry(report.outcome).or_default() += 1;
            kinds
                .entry(report.kind.clone())
                .or_default()
                .add(report, None);
            let pool = [&report.instance_type, &report.zone]
                .map(|part| if part.is_empty() { "unknown" } else { part });
            pools.entry(pool.join("/")).or_default().add(report, None);
            let named = report.workloads.iter().map(|it| it.name.clone());
            let mut names: Vec<_> = named.chain(report.cut_short.iter().map(owner)).collect();
            names.sort();
            names.dedup();
            for name in names {
                let tally = workloads.entry(name.clone()).or_default();
                tally.add(report, Some(&name));
            }
        }
        Self {
            total: total.finish("total".into()),
            outcomes,
            kinds: ranked(kinds),
            pools: ranked(pools),
            workloads: ranked(workloads),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn report(zone: &str, from: u32, to: u32) -> Report {
        let at = |second: u32| format!("2026-03-01T10:00:{second:02}Z");
        let web = json!({"name": "shop/deployments/web", "downSeconds": to - from,
            "outages": [{"from": at(from), "to": at(to)}]});
        let report = json!({"instanceType": "m5.large", "zone": zone, "workloads": [web],
            "cutShort": [{"pod": "shop/job"}]});
        serde_json::from_value(report).unwrap()
    }

    #[test]
    fn an_outage_that_two_nodes_report_counts_once() {
        let summary = Summary::of(&[report("a", 0, 10), report("b", 5, 12), report("a", 30, 33)]);
        let row = |it: &Cost| {
            (
                it.name.clone(),
                it.outages,
                it.down_seconds,
                it.pods_cut_short,
            )
        };
        let rows = |costs: &[Cost]| json!(costs.iter().map(row).collect::<Vec<_>>());
        assert_eq!(rows(&[summary.total]), json!([["total", 2, 15.0, 3]]));
        let pools = json!([["m5.large/a", 2, 13.0, 2], ["m5.large/b", 1, 7.0, 1]]);
        assert_eq!(rows(&summary.pools), pools);
        let workloads = json!([
            ["shop/deployments/web", 2, 15.0, 0],
            ["shop/other", 0, 0.0, 3]
        ]);
        assert_eq!(rows(&summary.workloads), workloads);
    }
}
