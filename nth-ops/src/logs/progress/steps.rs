//! Lines for a handler's steps. Each is logged once, however many attempts the work takes.

use super::fields::time_left;
use nth_core::{Action, Blocker, Change, PodExit, Step, Timestamp, Work};
use serde_json::json;
use tracing::{debug, info, warn};

pub(super) fn log(
    at: Timestamp,
    work: &Work,
    step: &Step,
    change: &Change,
    dry_run: bool,
    names_monitor: bool,
) {
    let node_name = change.after.node_name().unwrap_or_default();
    let time_left = time_left(at, work.deadline);
    match step {
        Step::Overdue { after, pods_left } => {
            let names: Vec<_> = pods_left.iter().map(ToString::to_string).collect();
            warn!(
                node_name,
                after = format!("{}s", after.as_secs()),
                pods_left.json = json!(names).to_string(),
                time_left,
                "Drain is overdue; it goes on"
            );
        }
        _ if change.is_repeat => {}
        Step::NodeFound(node) => {
            let Some(event) = work.event() else { return };
            info!(
                "event-id" = event.id,
                kind = event.kind.as_str(),
                monitor = names_monitor.then_some(&event.monitor),
                "node-name" = node_name,
                "instance-id" = work.instance_id,
                "provider-id" = node.provider_id,
                "Requesting instance {}",
                work.action
            );
        }
        Step::Marked(action) if !dry_run => info!(node_name, %action, "Node marked"),
        Step::MarkRefused { mark, reason } => warn!(
            node_name,
            mark, reason, "The cluster refused a mark; going on without it"
        ),
        Step::MarkedAgain { marks } => warn!(
            node_name,
            marks.json = json!(marks).to_string(),
            "Marks were removed while an event stands; put them back"
        ),
        Step::Stage(stage) => debug!(node_name, %stage, time_left, "Stage began"),
        Step::PodsFound(pods) if dry_run || work.action != Action::Drain => {
            let names: Vec<_> = pods.iter().map(|pod| &pod.name).collect();
            info!(
                node_name,
                pod_names.json = json!(names).to_string(),
                "Pods on node stay where they are"
            );
        }
        Step::PodsFound(pods) => {
            let staying = pods.iter().filter(|pod| pod.stays).count();
            let leaving = pods.len() - staying;
            info!(node_name, leaving, staying, time_left, "Draining node");
        }
        Step::PodLeaving { pod, exit } => match exit {
            PodExit::Deleted => {
                warn!(node_name, %pod, time_left, "Pod deleted in spite of its budget or admission policy, so that it stops before the deadline");
            }
            PodExit::DryRun => {
                info!(node_name, %pod, "Pod would have been evicted, but this is a dry run");
            }
            _ => info!(node_name, %pod, "Pod evicted"),
        },
        Step::PodGone(pod) if !dry_run => info!(node_name, %pod, "Pod has left"),
        Step::Blocked(_) => {
            for blocker in &change.new_blockers {
                let (pod, budget) = (&blocker.pod, blocker.budget.as_deref());
                warn!(node_name, %pod, budget, reason = blocker.cause(), time_left, "Pod cannot leave yet");
            }
        }
        Step::Waiting(_) => {
            for blocker @ Blocker { pod, .. } in &change.new_blockers {
                info!(node_name, %pod, reason = blocker.cause(), time_left, "Pod waits");
            }
        }
        Step::Stuck(_) => {
            for Blocker { pod, reason, .. } in &change.new_blockers {
                warn!(node_name, %pod, reason, time_left, "Pod is stuck");
            }
        }
        Step::AnnotationIgnored { pod, warning } => {
            warn!(node_name, %pod, warning, "An annotation is not obeyed");
        }
        Step::PodReleased(pod) => {
            info!(node_name, %pod, time_left, "Pod taken out of its ReplicaSet; it serves until its replacement is ready");
        }
        Step::PodReturned(pod) => {
            info!(node_name, %pod, time_left, "Pod given back to its ReplicaSet");
        }
        Step::Note(note) => info!(node_name, time_left, "{note}"),
        _ => {}
    }
}
