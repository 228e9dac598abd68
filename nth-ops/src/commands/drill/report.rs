//! Turns the engine's progress into lines to show, and into the drill's result.

use crate::commands::output::{plain, table};
use nth_core::{Action, Blocker, Outcome, PodExit, PodStatus, Progress, Snapshot, Step, Update};
use nth_k8s::report::{CutShort, Reported, WorkloadReport};
use serde::Serialize;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum DrillResult {
    Met,
    Missed,
    Interrupted,
    NodeLost,
    Outage,
    Unobserved,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Restoration {
    Restored,
    NothingToUndo,
    KeptForInterruption,
    Failed,
}

#[derive(Serialize)]
struct Held {
    pod: String,
    budget: Option<String>,
    reason: String,
}

impl Held {
    fn of(status: &PodStatus, snapshot: &Snapshot) -> Self {
        let (budget, reason) = match (snapshot.holder_of(status), status.exit) {
            (Some(held), _) => (held.budget.clone(), held.cause()),
            (None, None | Some(PodExit::DryRun)) => (None, "it has not been evicted".into()),
            (None, Some(_)) => (None, "it is stopping".into()),
        };
        let pod = status.pod.to_string();
        Self {
            pod,
            budget,
            reason,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    node: String,
    action: Action,
    dry_run: bool,
    pub result: Option<DrillResult>,
    seconds: Option<f64>,
    deadline_seconds: Option<f64>,
    pods_gone: Vec<String>,
    held: Vec<Held>,
    workloads: Vec<WorkloadReport>,
    /// The workloads that were not whole until the node was restored, if then.
    needed_node: Vec<String>,
    cut_short: Vec<CutShort>,
    #[serde(skip)]
    is_final: bool,
    error: Option<String>,
    pub restoration: Restoration,
    #[serde(skip)]
    pub undone: bool,
}

impl Report {
    pub fn new(node: &str, action: Action, dry_run: bool) -> Self {
        Self {
            node: node.to_owned(),
            action,
            dry_run,
            result: None,
            seconds: None,
            deadline_seconds: None,
            pods_gone: Vec::new(),
            held: Vec::new(),
            workloads: Vec::new(),
            needed_node: Vec::new(),
            cut_short: Vec::new(),
            is_final: false,
            error: None,
            restoration: Restoration::NothingToUndo,
            undone: false,
        }
    }

    /// Notes what belongs in the report, and returns the lines to show.
    pub fn hear(&mut self, item: &Reported) -> Vec<String> {
        let report = match item {
            Reported::Update(update) => return self.record(update),
            Reported::Interim(report) | Reported::Final(report) => report,
            _ => return Vec::new(),
        };
        let is_news = |it: &&WorkloadReport| {
            let was_down = |known: &WorkloadReport| known.name == it.name && known.still_down;
            it.still_down && !self.workloads.iter().any(was_down)
        };
        let down = report.workloads.iter().filter(is_news);
        let lines = down
            .map(|it| format!("{} has no ready pod", it.name))
            .collect();
        self.is_final = matches!(item, Reported::Final(_));
        self.workloads.clone_from(&report.workloads);
        self.cut_short.clone_from(&report.cut_short);
        lines
    }

    pub fn is_recovering(&self) -> bool {
        !self.is_final && !self.workloads.is_empty()
    }

    pub fn note_recovery_without_node(&mut self) {
        let short = self
            .workloads
            .iter()
            .filter(|it| it.recovery_seconds.is_none());
        self.needed_node = short.map(|it| it.name.clone()).collect();
    }

    /// A deadline that was met is no success if a workload went down, or may have.
    pub fn judge_workloads(&mut self) {
        if self.result != Some(DrillResult::Met) {
            return;
        }
        if self.workloads.iter().any(WorkloadReport::had_outage) {
            self.result = Some(DrillResult::Outage);
        } else if self.workloads.iter().any(|it| it.down_seconds.is_none()) {
            self.result = Some(DrillResult::Unobserved);
        }
    }

    fn record(&mut self, update: &Update) -> Vec<String> {
        let Some(change) = &update.change else {
            return Vec::new();
        };
        match &update.progress {
            Progress::Received { action, due, .. } => {
                let when = due.map_or("now".into(), |due| format!("at {due:.0}"));
                return vec![format!("Spot notice (a drill): {action} {when}")];
            }
            Progress::Step { step, .. } => {
                if let Step::PodGone(pod) = step {
                    self.pods_gone.push(pod.to_string());
                }
                return lines(step, &self.node, &change.before);
            }
            Progress::Finished { outcome, .. } if self.result.is_none() => {
                self.error = None;
                self.result = Some(match outcome {
                    Outcome::Done => DrillResult::Met,
                    _ => DrillResult::NodeLost,
                });
            }
            Progress::Failed { error, .. } | Progress::RestoreFailed { error, .. }
                if self.error.as_ref() != Some(error) =>
            {
                self.error = Some(error.clone());
                return vec![format!("Failed, and trying again: {error}")];
            }
            Progress::Restored { .. } => self.restoration = Restoration::Restored,
            Progress::Settled { .. } => self.undone = true,
            _ => {}
        }
        Vec::new()
    }

    /// Fixes the result, which is `otherwise` unless the work has finished.
    pub fn conclude(
        &mut self,
        otherwise: DrillResult,
        took: Duration,
        deadline: Duration,
        snapshot: &Snapshot,
    ) {
        self.seconds = Some((took.as_secs_f64() * 10.0).round() / 10.0);
        self.deadline_seconds = Some(deadline.as_secs_f64());
        if *self.result.get_or_insert(otherwise) == DrillResult::Met {
            return;
        }
        self.held = snapshot
            .pods_left()
            .map(|status| Held::of(status, snapshot))
            .collect();
        self.held.sort_by(|a, b| a.pod.cmp(&b.pod));
    }

    pub fn is_success(&self) -> bool {
        matches!(self.result, None | Some(DrillResult::Met))
            && self.restoration != Restoration::Failed
    }

    pub fn text(&self) -> String {
        let (node, mut text) = (plain(&self.node), String::from("\n"));
        if self.dry_run {
            text += "This was a dry run: nothing was changed, and the time says nothing.\n";
        }
        if let (Some(result), Some(seconds), Some(deadline)) =
            (self.result, self.seconds, self.deadline_seconds)
        {
            let result = match result {
                DrillResult::Met => "Deadline met",
                DrillResult::Missed => "Deadline missed",
                DrillResult::Interrupted => "Interrupted",
                DrillResult::NodeLost => "The node was lost",
                DrillResult::Outage => "OUTAGE, although the pods left in time",
                DrillResult::Unobserved => "The pods left in time, with unknown effect",
            };
            let (action, gone) = (self.action, self.pods_gone.len());
            text += &format!(
                "{result}: {seconds:.1} s of {deadline} s. Action: {action}. Pods gone: {gone}.\n"
            );
        }
        if !self.held.is_empty() {
            let row = |held: &Held| {
                let budget = held.budget.as_deref().unwrap_or("-").to_owned();
                [held.pod.clone(), budget, held.reason.clone()]
            };
            text += &table(["POD", "BUDGET", "REASON"], self.held.iter().map(row));
        }
        for workload in &self.workloads {
            let label = if workload.had_outage() {
                "Outage: "
            } else {
                ""
            };
            let cordoned = match self.needed_node.contains(&workload.name) {
                true => " It was not whole by the deadline, when the node was given back.",
                false => "",
            };
            text += &format!("{label}{}.{cordoned}\n", plain(&workload.to_string()));
        }
        for CutShort { pod, reason, .. } in &self.cut_short {
            text += &format!("Pod {} was cut short: {reason}.\n", plain(pod));
        }
        if let Some(error) = &self.error {
            text += &format!("Last error: {}\n", plain(error));
        }
        text + &match self.restoration {
            Restoration::Restored => format!("{node} is restored.\n"),
            Restoration::NothingToUndo => format!("{node} has no mark of a drill.\n"),
            Restoration::KeptForInterruption => {
                format!("{node} has a real interruption, so its marks stay.\n")
            }
            Restoration::Failed => {
                format!("{node} is NOT restored: run `drill {node} --restore`.\n")
            }
        }
    }
}

fn lines(step: &Step, node: &str, before: &Snapshot) -> Vec<String> {
    let newly = |verb: &str, now: &[Blocker], before: &[Blocker]| {
        let new = now.iter().filter(|held| !before.contains(held));
        new.map(|held| format!("{} {verb}: {}", held.pod, held.cause()))
            .collect()
    };
    vec![match step {
        Step::Marked(Action::Taint) => format!("Tainted {node}"),
        Step::Marked(_) => format!("Cordoned {node}"),
        Step::MarkRefused { mark, reason } => format!("{mark} was refused: {reason}"),
        Step::PodsFound(pods) => {
            let going = pods.iter().filter(|pod| !pod.stays).count();
            format!("Pods to move: {going} of {}", pods.len())
        }
        Step::PodLeaving { pod, exit } if *exit == PodExit::DryRun => format!("Would evict {pod}"),
        Step::PodLeaving { pod, .. } => format!("Evicted {pod}"),
        Step::PodGone(pod) => format!("{pod} has left"),
        Step::Blocked(pods) => return newly("is blocked", pods, &before.blocked),
        Step::Waiting(pods) => return newly("waits", pods, &before.waiting),
        Step::Stuck(pods) => return newly("is stuck", pods, &before.stuck),
        Step::AnnotationIgnored { pod, warning } => format!("Warning for {pod}: {warning}"),
        Step::PodReleased(pod) => format!("{pod} serves on while its replacement starts"),
        Step::PodReturned(pod) => format!("{pod} is back in its ReplicaSet"),
        Step::Note(note) => note.clone(),
        _ => return Vec::new(),
    }]
}
