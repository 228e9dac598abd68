//! The benchmark's tables: what was lost, when, and whether two contestants really differ.

use std::time::Instant;

use super::{Contestant, Record};
use crate::nodes::reclaim::{Outcome, seconds_between};
use crate::nodes::timeline::Step;

type Moment = fn(&Outcome) -> Option<Instant>;

/// Each is measured from the application's first eviction.
const PHASES: [(&str, Moment); 8] = [
    ("Notice", |app| Some(app.notice)),
    ("Last eviction", |app| app.old(Step::Evicted).max()),
    ("Endpoints removed", |app| app.old(Step::OutOfService).max()),
    ("Last old answer", |app| app.old_answers().max()),
    ("Replacement created", |app| {
        app.replacements(Step::Created).min()
    }),
    ("Replacement Ready", |app| {
        app.replacements(Step::Ready).min()
    }),
    ("First new answer", |app| app.new_answers().min()),
    ("Last failure", |app| {
        app.failures().map(|request| request.sent).max()
    }),
];

/// How many random relabellings the comparison draws.
const SHUFFLES: u32 = 100_000;

pub(super) fn tables(records: &[Record]) -> String {
    let mut parts = vec![failures(records), phases(records)];
    let totals = |wanted| {
        let record = records.iter().find(|record| record.contestant == wanted)?;
        Some(
            record
                .reclaims
                .iter()
                .map(|apps| apps.iter().map(lost).sum())
                .collect::<Vec<f64>>(),
        )
    };
    if let (Some(ours), Some(incumbent)) =
        (totals(Contestant::Evict), totals(Contestant::Incumbent))
    {
        parts.push(format!(
            "In a mean reclaim, over all applications, evict lost {:.1} requests and the incumbent {:.1}.\n\
             Chance alone gives a gap as wide with p = {:.3} (permutation test, two-sided).",
            mean(&ours),
            mean(&incumbent),
            chance_of_gap(&ours, &incumbent),
        ));
    }
    parts.join("\n\n")
}

fn failures(records: &[Record]) -> String {
    let mut table = String::from(
        "Failed requests in a reclaim, at 20 a second:\n\n\
         | Application | Handler | Median | Range | Of all sent | Each reclaim |\n|---|---|---|---|---|---|",
    );
    for (name, outcomes) in rows(records) {
        let counts: Vec<_> = outcomes.iter().copied().map(lost).collect();
        let each: Vec<_> = counts.iter().map(f64::to_string).collect();
        table += &format!(
            "\n| {name} | {} | {} to {} | {} of {} | {} |",
            median(counts.clone()).unwrap_or(f64::NAN),
            counts.iter().copied().fold(f64::INFINITY, f64::min),
            counts.iter().copied().fold(0.0, f64::max),
            counts.iter().sum::<f64>(),
            outcomes
                .iter()
                .map(|outcome| outcome.requests.len())
                .sum::<usize>(),
            each.join(" "),
        );
    }
    table
}

fn phases(records: &[Record]) -> String {
    let mut table = format!(
        "Median seconds from the application's first eviction:\n\n| Application | Handler | {} |\n|---|---|{}",
        PHASES.map(|(name, _)| name).join(" | "),
        "---|".repeat(PHASES.len()),
    );
    for (name, outcomes) in rows(records) {
        let cells = PHASES.map(|(_, moment)| {
            let times = (outcomes.iter()).filter_map(|app| {
                Some(seconds_between(app.old(Step::Evicted).min()?, moment(app)?))
            });
            median(times.collect()).map_or("none".into(), |seconds| format!("{seconds:.2}"))
        });
        table += &format!("\n| {name} | {} |", cells.join(" | "));
    }
    table
}

/// For each application and contestant: the first two cells of a row, and the outcomes.
fn rows(records: &[Record]) -> Vec<(String, Vec<&Outcome>)> {
    let apps = records.iter().flat_map(|record| &record.reclaims).next();
    let mut rows = Vec::new();
    for (index, first) in apps.into_iter().flatten().enumerate() {
        for record in records {
            let name = format!("{} | {}", first.app, record.contestant.name());
            rows.push((
                name,
                record.reclaims.iter().map(|apps| &apps[index]).collect(),
            ));
        }
    }
    rows
}

fn lost(outcome: &Outcome) -> f64 {
    outcome.failures().count() as f64
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let (low, high) = (values.len().checked_sub(1)? / 2, values.len() / 2);
    Some(values[low].midpoint(values[high]))
}

/// How often the means are at least as far apart when the values are dealt to the sides at random.
fn chance_of_gap(one: &[f64], other: &[f64]) -> f64 {
    let gap = |values: &[f64]| (mean(&values[..one.len()]) - mean(&values[one.len()..])).abs();
    let mut values = [one, other].concat();
    let seen = gap(&values);
    let mut random = fastrand::Rng::with_seed(0);
    let mut as_wide = 0;
    for _ in 0..SHUFFLES {
        random.shuffle(&mut values);
        // The margin is for rounding, which may split equal gaps.
        as_wide += u32::from(gap(&values) >= seen - 1e-9);
    }
    f64::from(as_wide) / f64::from(SHUFFLES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_is_between_the_middle_two() {
        assert_eq!(median(vec![9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median(vec![9.0, 1.0, 2.0, 3.0]), Some(2.5));
        assert_eq!(median(Vec::new()), None);
    }

    #[test]
    fn three_runs_a_side_never_settle_a_difference() {
        // Two of the 20 ways to deal six values part them as cleanly.
        let chance = chance_of_gap(&[1.0, 2.0, 3.0], &[11.0, 12.0, 13.0]);
        assert!((chance - 0.1).abs() < 0.01, "{chance}");
        assert_eq!(chance_of_gap(&[1.0, 5.0], &[2.0, 4.0]), 1.0);
    }
}
