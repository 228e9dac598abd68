//! The metrics of what interruptions have cost.

use super::registry::register;
use nth_k8s::report::{Outcome, Report, Spans};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Mutex, PoisonError, atomic::AtomicU64},
};

/// Further pools or workloads count as [`OTHER`].
const MOST_VALUES: usize = 200;
const OTHER: &str = "other";
const MOST_TIMELINES: usize = 20;
/// So many reports, and workloads' outages, are remembered so that none counts twice.
const MOST_REMEMBERED: usize = 2000;
const BUCKETS: [f64; 7] = [1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 600.0];

type Labels<const N: usize> = [(&'static str, String); N];
type Seconds = Counter<f64, AtomicU64>;

#[derive(Clone)]
pub(super) struct Reports {
    interruptions: Family<Labels<1>, Counter>,
    by_pool: Family<Labels<3>, Counter>,
    pool_down: Family<Labels<3>, Seconds>,
    outages: Counter,
    workload_down: Family<Labels<1>, Seconds>,
    recovery: Histogram,
    cut_short: Counter,
    timelines: Family<Labels<2>, Gauge<f64, AtomicU64>>,
    counted: Arc<Mutex<Counted>>,
}

#[derive(Default)]
struct Counted {
    /// Newest last.
    reports: VecDeque<Arc<Report>>,
    outages: BTreeMap<String, Spans>,
    pools: BTreeSet<Labels<3>>,
    workloads: BTreeSet<Labels<1>>,
    timelines: VecDeque<Vec<Labels<2>>>,
}

fn pool(values: [&str; 3]) -> Labels<3> {
    let [kind, instance_type, zone] = values.map(str::to_owned);
    [
        ("kind", kind),
        ("instance_type", instance_type),
        ("zone", zone),
    ]
}

fn bounded<const N: usize>(known: &mut BTreeSet<Labels<N>>, labels: Labels<N>) -> Labels<N> {
    if known.len() < MOST_VALUES || known.contains(&labels) {
        known.insert(labels.clone());
        return labels;
    }
    labels.map(|(name, _)| (name, OTHER.to_owned()))
}

impl Reports {
    pub fn new(registry: &mut Registry) -> Self {
        let recovery = Histogram::new(BUCKETS);
        let help = "Time for which a workload lacked a replica";
        registry.register("nth_workload_recovery_seconds", help, recovery.clone());
        let reports = Self {
            interruptions: register(registry, "nth_interruptions", "Interrupted instances"),
            by_pool: register(
                registry,
                "nth_pool_interruptions",
                "The same, by kind and pool",
            ),
            pool_down: register(
                registry,
                "nth_pool_down_seconds",
                "Outage time, by kind and pool",
            ),
            outages: register(
                registry,
                "nth_outages",
                "Times that a workload had no ready pod",
            ),
            workload_down: register(registry, "nth_workload_down_seconds", "Outage time"),
            recovery,
            cut_short: register(
                registry,
                "nth_pods_cut_short",
                "Pods that did not end as they should",
            ),
            timelines: register(
                registry,
                "nth_interruption_stage_seconds",
                "Each stage's time, in the newest interruptions",
            ),
            counted: Arc::default(),
        };
        // A series that first appears at 1 shows no increase.
        use Outcome::{Cancelled, Drained, Failed, Late, NotDrained, Outage};
        for outcome in [Failed, Outage, NotDrained, Late, Cancelled, Drained] {
            drop(
                reports
                    .interruptions
                    .get_or_create(&[("outcome", outcome.to_string())]),
            );
        }
        drop(reports.by_pool.get_or_create(&pool([OTHER; 3])));
        drop(reports.pool_down.get_or_create(&pool([OTHER; 3])));
        drop(
            reports
                .workload_down
                .get_or_create(&[("workload", OTHER.into())]),
        );
        reports
    }

    /// A report that comes again counts for what it has added.
    pub fn count(&self, report: &Arc<Report>) {
        let counted = &mut *self.counted.lock().unwrap_or_else(PoisonError::into_inner);
        let place = counted.reports.iter().rposition(|it| it.id == report.id);
        let before = place.and_then(|place| counted.reports.remove(place));
        counted.reports.push_back(report.clone());
        (counted.reports).drain(..counted.reports.len().saturating_sub(MOST_REMEMBERED));

        let pool = pool([&report.kind, &report.instance_type, &report.zone]);
        let pool = bounded(&mut counted.pools, pool);
        if before.is_none() {
            let outcome = [("outcome", report.outcome.to_string())];
            self.interruptions.get_or_create(&outcome).inc();
            self.by_pool.get_or_create(&pool).inc();
            self.show_timeline(counted, report);
        }
        let known = before.as_ref().map_or(0, |it| it.cut_short.len());
        (self.cut_short).inc_by(report.cut_short.len().saturating_sub(known) as u64);
        for workload in &report.workloads {
            let mut earlier = before.iter().flat_map(|it| &it.workloads);
            if !earlier.any(|it| it.name == workload.name && it.recovery_seconds.is_some()) {
                (workload.recovery_seconds.iter()).for_each(|it| self.recovery.observe(*it));
            }
            for span in &workload.outages {
                if counted.outages.len() >= MOST_REMEMBERED {
                    counted.outages.pop_first();
                }
                let spans = counted.outages.entry(workload.name.clone()).or_default();
                let (is_new, seconds) = spans.add(*span);
                spans.keep_latest(16);
                let name = bounded(
                    &mut counted.workloads,
                    [("workload", workload.name.clone())],
                );
                self.outages.inc_by(is_new.into());
                self.workload_down.get_or_create(&name).inc_by(seconds);
                self.pool_down.get_or_create(&pool).inc_by(seconds);
            }
        }
    }

    fn show_timeline(&self, counted: &mut Counted, report: &Report) {
        let stages = report.stages.iter().map(|it| (&*it.name, it.seconds));
        let after = report.ended.map(|at| report.updated.duration_since(at));
        let recovery = after.map(|it| ("recovery", it.as_secs_f64().max(0.0)));
        let name = format!("{:.0} {}", report.received, report.node);
        let mut series = Vec::new();
        for (number, (stage, seconds)) in (1..).zip(stages.chain(recovery)) {
            let labels = [
                ("interruption", name.clone()),
                ("stage", format!("{number} {stage}")),
            ];
            self.timelines.get_or_create(&labels).set(seconds);
            series.push(labels);
        }
        counted.timelines.push_back(series);
        let excess = counted.timelines.len().saturating_sub(MOST_TIMELINES);
        for labels in counted.timelines.drain(..excess).flatten() {
            self.timelines.remove(&labels);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use prometheus_client::encoding::text::encode;
    use serde_json::json;

    #[test]
    fn labels_are_bounded_and_nothing_counts_twice() {
        let mut registry = Registry::default();
        let reports = Reports::new(&mut registry);
        let outages = json!([{"from": "2026-03-01T10:00:00Z", "to": "2026-03-01T10:00:02Z"}]);
        for name in (0..300)
            .flat_map(|number| [number, number])
            .map(|it| it.to_string())
        {
            let workloads = ["shared", &name].map(|it| json!({"name": it, "outages": outages}));
            let report = json!({"id": name, "node": name, "zone": name, "outcome": "outage",
                "stages": [{"name": "evict"}], "workloads": workloads, "cutShort": [{}]});
            reports.count(&serde_json::from_value(report).unwrap());
        }
        let mut text = String::new();
        encode(&mut text, &registry).unwrap();
        for (series, count) in [
            ("nth_interruptions_total{outcome=\"outage\"} 300\n", 1),
            ("nth_outages_total 301\n", 1),
            ("nth_pods_cut_short_total 300\n", 1),
            ("{workload=\"shared\"} 2.0\n", 1),
            ("nth_workload_down_seconds_total{", MOST_VALUES + 1),
            ("nth_pool_interruptions_total{", MOST_VALUES + 1),
            ("nth_interruption_stage_seconds{", MOST_TIMELINES),
        ] {
            assert_eq!(text.matches(series).count(), count, "{series}");
        }
    }
}
