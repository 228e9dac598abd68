//! Hands each report to the log, the metrics, the status page and the webhook.

use crate::{Metrics, logs::json, status::RecentReports};
use nth_k8s::report::{Outcome, Report, Reported};
use tokio::sync::mpsc;

/// As many updates as any observer may fall behind by.
pub(crate) const BACKLOG: usize = 65_536;

pub(crate) struct Audience {
    pub metrics: Option<Metrics>,
    pub status_page: Option<RecentReports>,
    pub webhook: Option<mpsc::Sender<Reported>>,
}

impl Audience {
    pub fn tell(&self, item: Reported) {
        if let Reported::Final(report) = &item {
            log(report);
            self.metrics.iter().for_each(|it| it.count_report(report));
        }
        if let Reported::Interim(report) | Reported::Final(report) | Reported::Amended(report) =
            &item
        {
            self.status_page.iter().for_each(|it| it.insert(report));
        }
        if let Some(webhook) = &self.webhook {
            let _ = webhook.try_send(item);
        }
    }
}

fn log(report: &Report) {
    macro_rules! line {
        ($level:ident) => {
            tracing::$level!(
                node_name = report.node,
                "instance-id" = report.instance_id,
                outcome = %report.outcome,
                harm = harm(report),
                report.json = json(report),
                "Interruption report"
            )
        };
    }
    match report.outcome {
        Outcome::Failed | Outcome::Outage | Outcome::Late => line!(warn),
        _ => line!(info),
    }
}

/// The outages and the pods that were cut short, in a line. `None` if there are none.
pub(crate) fn harm(report: &Report) -> Option<String> {
    let outages = report.workloads.iter().filter(|it| it.had_outage());
    let cut_short = (report.cut_short.iter()).map(|it| format!("pod {}: {}", it.pod, it.reason));
    let mut all: Vec<_> = outages.map(ToString::to_string).chain(cut_short).collect();
    if all.len() > 5 {
        let more = all.split_off(4).len();
        all.push(format!("and {more} more"));
    }
    (!all.is_empty()).then(|| all.join("; "))
}
