//! Cordons, taints and labels, and the record of which ones are ours.

mod draft;
mod record;
mod writer;

pub(crate) use draft::{Draft, Mark};
pub(crate) use record::{Entry, Record};
pub(crate) use writer::Marker;

use crate::model::Taint;
use jiff::Timestamp;
use nth_core::{Action, InterruptionEvent, Kind, Work};

const PREFIX: &str = "aws-node-termination-handler/";
const ANNOTATION: &str = "aws-node-termination-handler/state";
const EVENT_ID_LABEL: &str = "aws-node-termination-handler/event-id";
const ACTION_LABEL: &str = "aws-node-termination-handler/action";
const ACTION_TIME_LABEL: &str = "aws-node-termination-handler/action-time";
const UNCORDON_AFTER_REBOOT: &str = "UncordonAfterReboot";
const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
const EXCLUDE_VALUE: &str = "aws-node-termination-handler";

/// Which marks go on a node besides the cordon.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MarkSettings {
    /// Add a taint that names the kind of event.
    pub taint: bool,
    /// That taint's effect.
    pub taint_effect: TaintEffect,
    /// Take a node that is being drained out of external load balancers.
    pub exclude_from_load_balancers: bool,
    /// After a drain that succeeded, add the out-of-service taint. Kubernetes then force-deletes
    /// the remaining pods and detaches their volumes, even though the node may still run.
    pub out_of_service: bool,
    /// What is done to the Node once EC2 reports its instance stopped or terminated.
    pub on_stopped: OnStopped,
}

/// Ways to let a dead node's stateful pods restart elsewhere at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnStopped {
    /// Leave that to Kubernetes.
    #[default]
    Nothing,
    /// Add the out-of-service taint.
    Taint,
    /// Delete the Node.
    DeleteNode,
}

/// What a taint does to pods that do not tolerate it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TaintEffect {
    /// They are not scheduled here.
    #[default]
    NoSchedule,
    /// They are scheduled here only for want of another node.
    PreferNoSchedule,
    /// Kubernetes deletes them, without regard to disruption budgets.
    NoExecute,
}

impl TaintEffect {
    fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

impl MarkSettings {
    /// The marks that the work calls for, the cordon first. `on_node` is true in the agent.
    pub(crate) fn wanted(
        &self,
        work: &Work,
        on_node: bool,
        cordoned_by_other: bool,
        now: Timestamp,
    ) -> Vec<Mark> {
        let mut marks = Vec::new();
        if work.action >= Action::Cordon {
            marks.push(Mark::Cordon);
        }
        for (record, action) in work
            .events
            .iter()
            .filter(|(_, action)| *action >= Action::Taint)
        {
            let event = &record.event;
            if let Some(name) = self.taint_name(event, *action, on_node) {
                marks.push(Mark::Taint(Taint {
                    key: format!("{PREFIX}{name}"),
                    value: label_value(&event.id),
                    effect: self.taint_effect.as_str().to_owned(),
                    time_added: None,
                }));
            }
            // The incumbent reads these, so a rollback during the reboot still uncordons.
            if on_node && event.kind == Kind::Maintenance && event.returns {
                marks.push(Mark::Label(EVENT_ID_LABEL, label_value(&event.id)));
                if *action >= Action::Cordon && !cordoned_by_other {
                    marks.push(Mark::Label(ACTION_LABEL, UNCORDON_AFTER_REBOOT.to_owned()));
                    marks.push(Mark::Label(ACTION_TIME_LABEL, now.as_second().to_string()));
                }
            }
        }
        if self.exclude_from_load_balancers && work.action == Action::Drain {
            marks.push(Mark::Label(EXCLUDE_LABEL, EXCLUDE_VALUE.to_owned()));
        }
        marks
    }

    fn taint_name(
        &self,
        event: &InterruptionEvent,
        action: Action,
        on_node: bool,
    ) -> Option<&'static str> {
        let (name, with_setting) = match event.kind {
            Kind::Spot => ("spot-itn", true),
            Kind::Rebalance => ("rebalance-recommendation", true),
            Kind::ScaleIn => ("asg-lifecycle-termination", true),
            Kind::Maintenance => ("scheduled-maintenance", event.returns || !on_node),
            Kind::CapacityReservation => ("capacity-reservation-interruption", true),
            Kind::StateChange => ("state-change", false),
            _ => return None,
        };
        (action == Action::Taint || (self.taint && with_setting)).then_some(name)
    }
}

pub(crate) fn out_of_service() -> Mark {
    Mark::Taint(Taint {
        key: OUT_OF_SERVICE.to_owned(),
        value: "nodeshutdown".to_owned(),
        effect: "NoExecute".to_owned(),
        time_added: None,
    })
}

/// Any text as a valid label or taint value.
fn label_value(text: &str) -> String {
    let allowed = |c: char| {
        if c.is_ascii_alphanumeric() || "._-".contains(c) {
            c
        } else {
            '-'
        }
    };
    let cut: String = text.chars().map(allowed).take(63).collect();
    cut.trim_matches(|c: char| !c.is_ascii_alphanumeric())
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::label_value;

    #[test]
    fn any_id_becomes_a_valid_value() {
        assert_eq!(label_value("instance-event-0d59"), "instance-event-0d59");
        assert_eq!(label_value(":arn:aws/é1:"), "arn-aws--1");
        assert_eq!(
            label_value(&format!("{}-tail", "a".repeat(62))),
            "a".repeat(62)
        );
        assert_eq!(label_value("::"), "");
    }
}
