//! The wait, after the evictions, until no load balancer uses the node or the pods that it had.

use super::{NodeTargets, polls::Answer};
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
/// The end of the label's write sends no signal, and neither does the end of the patience.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// An instance or an address that may be in a group.
struct Candidate {
    group: Arc<str>,
    id: String,
    /// An Auto Scaling group deregisters an instance only when it scales in.
    is_attached: bool,
}

impl NodeTargets {
    /// Waits until the targets are `unused`, within the timeout and the deadline.
    pub async fn await_deregistration(&mut self, job: &mut Job) {
        let (began, mut work) = (Instant::now(), job.work());
        let timeout = self.shared.timeout;
        let time_left = |work: &Work| {
            let by_deadline = work.deadline.map(|at| until(at).saturating_sub(MARGIN));
            (timeout.saturating_sub(began.elapsed())).min(by_deadline.unwrap_or(Duration::MAX))
        };
        if !matches!(self.attached, Some(Ok(_))) {
            self.look_up_within(LOOK_UP.min(time_left(&work)), &work)
                .await;
        }
        if let Some(Err(cause)) = &self.attached {
            job.report(Step::Note(format!(
                "Going on without the target groups of the Auto Scaling group: {cause}"
            )));
        }
        self.begin_round();
        self.exclude(job);
        let (mut candidates, mut has_announced) = (self.candidates(), false);
        loop {
            let in_use = self.retain_in_use(&mut candidates, began, &work, job);
            // An instance that is shutting down has dropped its connections already.
            let is_down = (work.events.iter()).any(|(it, _)| it.event.kind == Kind::StateChange);
            if (candidates.is_empty() || is_down) && !self.is_excluding() {
                break;
            }
            let left = time_left(&work);
            if left.is_zero() {
                report(
                    "Going on, though these targets may still be in use",
                    &candidates,
                    job,
                );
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
                () = self.changed() => {}
                () = sleep(left.min(LONGEST_WAIT)) => {}
            }
            self.begin_round();
        }
        self.begin_round();
        self.end_round();
    }

    fn candidates(&self) -> Vec<Candidate> {
        let instance = |group: Arc<str>, is_attached| Candidate {
            group,
            id: self.instance_id.clone(),
            is_attached,
        };
        let bound = self.frontends.instance_groups.iter();
        let attached = self.attached_groups().into_iter();
        let pods = self.pod_targets.iter().map(|(group, address)| Candidate {
            id: address.to_string(),
            ..instance(group.clone(), false)
        });
        (bound.map(|group| instance(group.clone(), false)))
            .chain(attached.map(|group| instance(group, true)))
            .chain(pods)
            .collect()
    }

    /// Keeps those that are in use, or not known yet. Returns how many are in use.
    fn retain_in_use(
        &mut self,
        candidates: &mut Vec<Candidate>,
        began: Instant,
        work: &Work,
        job: &Job,
    ) -> usize {
        let scales_in = (work.events.iter()).any(|(it, _)| it.event.kind == Kind::ScaleIn);
        let mut in_use = 0;
        candidates.retain(|candidate| {
            let targets = match self.ask(&candidate.group, PATIENCE, job) {
                Answer::Known(targets) if targets.read_at >= began => targets,
                Answer::Known(_) | Answer::Pending => return true,
                Answer::Unavailable(_) => return false,
            };
            let is_used = targets.states(&candidate.id).any(|state| match state {
                TargetState::Unused => false,
                TargetState::Draining => true,
                _ => scales_in || !candidate.is_attached,
            });
            in_use += usize::from(is_used);
            is_used
        });
        self.end_round();
        in_use
    }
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
