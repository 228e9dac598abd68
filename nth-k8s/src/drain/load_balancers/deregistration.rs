//! The wait, after the evictions, until no load balancer uses the node or the pods that it had.

use super::{
    NodeTargets,
    exclusion::Cover,
    polls::{Answer, Questions},
    targets,
};
use crate::drain::until;
use nth_core::{Job, Kind, Step, TargetState, Work, doctor::listed};
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

/// How long an API that fails is waited for. Giving up here cuts connections, so it is longer
/// than during the evictions.
const PATIENCE: Duration = Duration::from_secs(30);
const LOOK_UP: Duration = Duration::from_secs(10);
/// What is left of a deadline for the last look, and for completing the hook.
const MARGIN: Duration = Duration::from_secs(5);
/// If the address of a pod that has gone is not draining by then, another pod may have it.
const ADDRESS_REUSED_AFTER: Duration = Duration::from_secs(60);
/// The end of the label's write sends no signal, and neither does the end of the patience.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

const STILL_IN_USE: &str = "Going on, though these targets may still be in use";

/// An instance or an address that may be in a group.
struct Candidate {
    group: Arc<str>,
    id: String,
    source: Source,
}

#[derive(Clone, Copy)]
enum Source {
    Binding,
    AutoScalingGroup,
    Pod,
}

impl NodeTargets {
    /// Waits until the targets are `unused`, within the timeout and the deadline.
    pub async fn await_deregistration(&mut self, job: &mut Job) {
        let (began, timeout, mut work) = (Instant::now(), self.shared.timeout, job.work());
        let time_left = |work: &Work| {
            let by_deadline = work.deadline.map(|at| until(at).saturating_sub(MARGIN));
            (timeout.saturating_sub(began.elapsed())).min(by_deadline.unwrap_or(Duration::MAX))
        };
        if !matches!(self.attached, Some(Ok(_))) {
            self.look_up_within(LOOK_UP.min(time_left(&work)), &work)
                .await;
        }
        self.report_gaps(job);
        self.has_new_targets = false;
        self.refresh_frontends();
        self.questions = Questions::new(&self.shared.polls);
        let (mut candidates, mut has_announced) = (self.candidates(), false);
        loop {
            let left = time_left(&work);
            // An instance that is shutting down has dropped its connections already.
            let is_down = has_event(&work, Kind::StateChange);
            // A group gets half of the time to find another node, and the rest to drain this one.
            if is_down || left <= began.elapsed() || self.is_covered(job) {
                self.exclude(job);
            }
            let in_use = self.retain_in_use(&mut candidates, began, &work, job);
            self.questions.end_round();
            if (candidates.is_empty() || is_down) && !self.is_excluding() {
                break;
            }
            if left.is_zero() {
                report(STILL_IN_USE, &candidates, job);
                break;
            }
            if in_use > 0 && !std::mem::replace(&mut has_announced, true) {
                report(
                    "Waiting for load balancer targets to drain",
                    &candidates,
                    job,
                );
            }
            tokio::select! {
                () = job.changed() => work = job.work(),
                () = self.questions.changed() => {}
                () = sleep(left.min(LONGEST_WAIT)) => {}
            }
        }
        self.questions.end_round();
    }

    fn report_gaps(&self, job: &Job) {
        if let Some(Err(cause)) = &self.attached {
            job.report(Step::Note(format!(
                "Going on without the target groups of the Auto Scaling group: {cause}"
            )));
        }
        for pod in &self.stranded {
            job.report(Step::Note(format!(
                "Pod {pod} stays on the node, so its load balancer uses it until the instance stops"
            )));
        }
    }

    fn is_covered(&mut self, job: &Job) -> bool {
        if self.exclusion.is_some() {
            return true;
        }
        let (frontends, mut worst) = (self.frontends.clone(), Cover::Unused);
        for group in &frontends.instance_groups {
            let answer = self.questions.ask(group, targets::PATIENCE, job);
            worst = worst.max(self.cover(&answer));
        }
        worst <= Cover::Unknown
    }

    fn candidates(&self) -> Vec<Candidate> {
        let candidate = |group: &Arc<str>, id: String, source| Candidate {
            group: group.clone(),
            id,
            source,
        };
        let (frontends, id) = (&self.frontends, || self.instance_id.clone());
        let mut all = Vec::new();
        for group in &frontends.instance_groups {
            all.push(candidate(group, id(), Source::Binding));
        }
        for group in &self.attached_groups() {
            all.push(candidate(group, id(), Source::AutoScalingGroup));
        }
        // A kubelet can write its own Node's record, so that names no group for us to poll.
        let bound = (self.pod_targets.iter()).filter(|it| frontends.pod_groups.contains(it.0));
        for (group, addresses) in bound {
            all.extend(
                addresses
                    .iter()
                    .map(|it| candidate(group, it.to_string(), Source::Pod)),
            );
        }
        all
    }

    /// Keeps those that are in use, or not known yet. Returns how many are in use.
    fn retain_in_use(
        &mut self,
        candidates: &mut Vec<Candidate>,
        began: Instant,
        work: &Work,
        job: &Job,
    ) -> usize {
        let mut in_use = 0;
        candidates.retain(|candidate| {
            let targets = match self.questions.ask(&candidate.group, PATIENCE, job) {
                Answer::Known(targets) if targets.read_at >= began => targets,
                Answer::Known(_) | Answer::Pending => return true,
                Answer::Unavailable(_) => return false,
            };
            let states = || targets.states(&candidate.id);
            let is_registered = states().any(|state| state != TargetState::Unused);
            let is_used = match candidate.source {
                _ if states().any(|state| state == TargetState::Draining) => true,
                Source::AutoScalingGroup => is_registered && has_event(work, Kind::ScaleIn),
                Source::Pod if is_registered && began.elapsed() >= ADDRESS_REUSED_AFTER => {
                    report(STILL_IN_USE, std::slice::from_ref(candidate), job);
                    false
                }
                Source::Binding | Source::Pod => is_registered,
            };
            in_use += usize::from(is_used);
            is_used
        });
        in_use
    }
}

fn has_event(work: &Work, kind: Kind) -> bool {
    (work.events.iter()).any(|(record, _)| record.event.kind == kind)
}

fn report(what: &str, candidates: &[Candidate], job: &Job) {
    // An ARN ends in `targetgroup/NAME/ID`.
    let name = |it: &Candidate| {
        let group = it.group.split('/').nth(1).unwrap_or(&it.group);
        format!("{} in {group}", it.id)
    };
    let names: Vec<_> = candidates.iter().map(name).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    if !names.is_empty() {
        job.report(Step::Note(format!("{what}: {}", listed(&names))));
    }
}
