//! `report`: what past interruptions have cost.

use super::{
    context::Context,
    output::{Output, plain, print, table},
};
use crate::{flags, reports::harm, settings::policy};
use jiff::Timestamp;
use nth_core::{BoxError, Health, Kind};
use nth_k8s::report::{Cost, Report, Summary};
use serde::Serialize;
use std::{cmp::Reverse, process::ExitCode, sync::Arc};

pub(crate) const DEFAULT_SINCE: &str = "30d";
const MOST_ROWS: usize = 20;

/// The flags of `report`.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[non_exhaustive]
pub struct Args {
    /// A node or an instance id, to show the timelines of its interruptions.
    pub node: Option<String>,
    /// How far back to look: a duration such as `7d`, or a date such as `2026-03-01`.
    #[arg(long, default_value = DEFAULT_SINCE, value_name = "TIME", value_parser = since)]
    pub since: Timestamp,
    /// Only interruptions that had this kind of event, such as `spot` or `scale-in`.
    #[arg(long, value_parser = policy::kind)]
    pub kind: Option<Kind>,
    /// `table` or `json`.
    #[arg(short, long, default_value = "table", ignore_case = true)]
    pub output: Output,
}

pub(crate) fn since(text: &str) -> Result<Timestamp, String> {
    let ago = |span| Timestamp::now().checked_sub(span).ok();
    (flags::duration(text).ok().and_then(ago))
        .or_else(|| nth_core::parse_time(text))
        .ok_or_else(|| "expected a duration such as 30d, or a date such as 2026-03-01".into())
}

/// The JSON of the command, and of the status page.
#[derive(Serialize)]
pub(crate) struct Answer {
    since: Timestamp,
    #[serde(flatten)]
    summary: Summary,
    /// What may be missing.
    warnings: Vec<String>,
    /// Newest first.
    pub reports: Vec<Arc<Report>>,
}

impl Answer {
    pub fn new(
        reports: impl Iterator<Item = Arc<Report>>,
        since: Timestamp,
        warnings: Vec<String>,
    ) -> Self {
        let mut reports: Vec<_> = reports.filter(|it| it.received >= since).collect();
        reports.sort_by_key(|report| Reverse(report.received));
        Self {
            since,
            summary: Summary::of(reports.iter().map(|report| &**report)),
            warnings,
            reports,
        }
    }
}

/// `needle` is in lower case.
pub(crate) fn mentions(report: &Report, needle: &str) -> bool {
    let workloads = report.workloads.iter().map(|it| &it.name);
    let pods = report.cut_short.iter().map(|it| &it.pod);
    let own = [&report.node, &report.instance_id, &report.kind].into_iter();
    (own.chain(workloads).chain(pods)).any(|text| text.to_lowercase().contains(needle))
}

pub(super) async fn run(args: &Args, context: &Context<'_>) -> Result<ExitCode, BoxError> {
    let flags = &context.common.reports;
    let cluster = (context.common)
        .connect(context.own_node, &Health::default())
        .await?;
    let (mut reports, unreadable) = flags.archive(&cluster).list().await?;
    let mut warnings = Vec::new();
    match reports.last() {
        None => warnings.push(format!(
            "The namespace {} holds no report. The handler keeps them only with KEEP_REPORTS=true.",
            flags.reports_namespace
        )),
        Some(oldest) if oldest.received > args.since => warnings.push(format!(
            "The oldest report is from {:.0}. Any earlier one was never kept, or has been deleted.",
            oldest.received
        )),
        Some(_) => {}
    }
    if !unreadable.is_empty() {
        let names: Vec<_> = unreadable.iter().map(String::as_str).collect();
        let names = nth_core::doctor::listed(&names);
        warnings.push(format!(
            "Left out, because this release cannot read them: {names}."
        ));
    }
    let node = args.node.as_ref().map(|it| it.trim().to_ascii_lowercase());
    reports.retain(|report| {
        node.as_ref()
            .is_none_or(|it| [&report.node, &report.instance_id].contains(&it))
            && args
                .kind
                .is_none_or(|kind| report.events.contains(&kind.to_string()))
    });
    let answer = Answer::new(reports.into_iter().map(Arc::new), args.since, warnings);
    print(&match args.output {
        Output::Json => serde_json::to_string_pretty(&answer)? + "\n",
        Output::Table => text(&answer, node.is_some()),
    });
    Ok(ExitCode::SUCCESS)
}

fn text(answer: &Answer, with_timelines: bool) -> String {
    let Summary {
        total, outcomes, ..
    } = &answer.summary;
    let outcomes: Vec<_> = outcomes
        .iter()
        .map(|(name, count)| format!("{count} {name}"))
        .collect();
    let mut parts = vec![format!("No interruption since {:.0}.\n", answer.since)];
    if total.interruptions > 0 {
        parts[0] = format!(
            "Interruptions since {:.0}: {} ({}).\nOutages: {}, for {} in all. Pods cut short: {}.\n",
            answer.since,
            total.interruptions,
            outcomes.join(", "),
            total.outages,
            down(total),
            total.pods_cut_short
        );
        if with_timelines {
            parts.extend(answer.reports.iter().map(|report| timeline(report)));
        } else {
            parts.push(costs("KIND", &answer.summary.kinds));
            parts.push(costs("POOL", &answer.summary.pools));
            parts.push(costs("WORKLOAD", &answer.summary.workloads));
            parts.push(harmful(&answer.reports));
        }
    }
    parts.push(answer.warnings.iter().map(|it| plain(it) + "\n").collect());
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn down(cost: &Cost) -> String {
    let bound = if cost.is_lower_bound { "at least " } else { "" };
    format!("{bound}{:.1} s", cost.down_seconds)
}

/// The first rows as a table, and how many more there are.
fn top<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> String {
    match rows.len().saturating_sub(MOST_ROWS) {
        _ if rows.is_empty() => String::new(),
        0 => table(header, rows),
        more => {
            let first = table(header, rows.into_iter().take(MOST_ROWS));
            format!("{first}and {more} more, which --output json lists\n")
        }
    }
}

fn costs(title: &str, costs: &[Cost]) -> String {
    let row = |cost: &Cost| {
        [
            cost.name.clone(),
            cost.interruptions.to_string(),
            cost.outages.to_string(),
            down(cost),
            match cost.longest_recovery_seconds {
                0.0 if cost.is_lower_bound => "not seen".into(),
                seconds => format!("{seconds:.1} s"),
            },
            cost.pods_cut_short.to_string(),
        ]
    };
    let header = [
        title,
        "INTERRUPTIONS",
        "OUTAGES",
        "DOWN",
        "LONGEST RECOVERY",
        "CUT SHORT",
    ];
    top(header, costs.iter().map(row).collect())
}

fn harmful(reports: &[Arc<Report>]) -> String {
    let row = |report: &Arc<Report>| {
        let harm = harm(report).or_else(|| report.problem.clone())?;
        let received = format!("{:.0}", report.received);
        Some([
            received,
            report.node.clone(),
            report.outcome.to_string(),
            harm,
        ])
    };
    let rows = reports.iter().filter_map(row).collect();
    top(["RECEIVED", "NODE", "OUTCOME", "HARM"], rows)
}

fn timeline(report: &Report) -> String {
    let mut moments = vec![(
        report.received,
        match report.events.split_first() {
            Some((first, later @ [_, ..])) => {
                format!("Notice: {first}; later {}", later.join(", "))
            }
            _ => format!("Notice: {}", report.kind),
        },
    )];
    let stages = report.stages.iter();
    moments.extend(stages.map(|it| {
        (
            it.started,
            format!("Stage {} takes {:.1} s", it.name, it.seconds),
        )
    }));
    for workload in &report.workloads {
        let name = &workload.name;
        for (index, span) in workload.outages.iter().enumerate() {
            moments.push((span.from, format!("{name} has no ready pod")));
            if !(workload.still_down && index + 1 == workload.outages.len()) {
                moments.push((span.to, format!("{name} has a ready pod again")));
            }
        }
    }
    moments.extend(report.ended.map(|at| (at, "The work ends".into())));
    moments.extend(report.deadline.map(|at| (at, "Deadline".into())));
    moments.extend((!report.complete).then(|| (report.updated, "Last observed".into())));
    moments.sort_by_key(|(at, _)| *at);
    let Report {
        node,
        instance_id,
        instance_type,
        zone,
        outcome,
        received,
        ..
    } = report;
    let mut lines = vec![format!(
        "{node} ({instance_id}, {instance_type} in {zone}) at {received:.0}: {outcome}"
    )];
    lines.extend(moments.into_iter().map(|(at, what)| {
        format!(
            "{:7.1}s  {what}",
            at.duration_since(*received).as_secs_f64()
        )
    }));
    lines.extend(report.problem.iter().map(|it| format!("Problem: {it}")));
    lines.extend(report.workloads.iter().map(ToString::to_string));
    let pods = report.cut_short.iter();
    lines.extend(pods.map(|it| format!("Pod {} was cut short: {}", it.pod, it.reason)));
    lines.iter().map(|line| plain(line) + "\n").collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn since_is_a_duration_or_a_date() {
        for text in [
            "2026-03-01",
            " 2026-03-01T00:00:00Z",
            "2026-03-01T01:00:00+01:00",
        ] {
            assert_eq!(
                super::since(text).unwrap().to_string(),
                "2026-03-01T00:00:00Z"
            );
        }
        assert!(super::since("30D").unwrap() < super::since("719h").unwrap());
        assert!(super::since("last month").is_err());
    }
}
