//! Which marks an event calls for.

use super::draft::Mark;
use crate::{
    keys::{
        ACTION_LABEL, ACTION_TIME_LABEL, EVENT_ID_LABEL, EXCLUDE_LABEL, EXCLUDE_VALUE, PREFIX,
        UNCORDON_AFTER_REBOOT,
    },
    model::Taint,
    record::Entry,
};
use nth_core::{Action, InterruptionEvent, Kind};

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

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
    /// Add that taint, wait for the volumes to detach, and delete the Node.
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
    /// The marks that these events call for, the cordon first. `on_node` is true in the agent.
    pub(super) fn wanted(
        &self,
        events: &[(&Entry, Action)],
        on_node: bool,
        cordoned_by_other: bool,
        excludes: bool,
    ) -> Vec<Mark> {
        let mut marks = Vec::new();
        let strongest = events.iter().map(|(_, action)| *action).max();
        if strongest >= Some(Action::Cordon) {
            marks.push(Mark::Cordon);
        }
        for (entry, action) in events.iter().filter(|(_, action)| *action >= Action::Taint) {
            let event = &entry.event;
            // Any other effect would move pods, or let the node's placeholders land on it.
            let effect = match action {
                Action::Prepare => TaintEffect::NoSchedule,
                _ => self.taint_effect,
            };
            if let Some(name) = self.taint_name(event, *action, on_node) {
                marks.push(Mark::Taint(Taint {
                    key: format!("{PREFIX}{name}"),
                    value: label_value(&event.id),
                    effect: effect.as_str().to_owned(),
                    time_added: None,
                }));
            }
            // The incumbent reads these, so a rollback during the reboot still uncordons.
            if on_node && event.kind == Kind::Maintenance && event.returns {
                marks.push(Mark::Label(EVENT_ID_LABEL, label_value(&event.id)));
                if *action >= Action::Cordon && !cordoned_by_other {
                    marks.push(Mark::Label(ACTION_LABEL, UNCORDON_AFTER_REBOOT.to_owned()));
                    let marked = entry.marked.unwrap_or_default().as_second();
                    marks.push(Mark::Label(ACTION_TIME_LABEL, marked.to_string()));
                }
            }
            if self.on_stopped != OnStopped::Nothing
                && *action == Action::Drain
                && is_powered_off(event)
            {
                marks.push(out_of_service());
            }
        }
        if excludes && strongest == Some(Action::Drain) {
            marks.push(exclusion());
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
            Kind::Impaired => ("instance-impaired", true),
            Kind::StateChange => ("state-change", false),
            _ => return None,
        };
        (action <= Action::Prepare || (self.taint && with_setting)).then_some(name)
    }
}

/// The queue gives an event one of these states only once EC2 has confirmed it.
pub(crate) fn is_powered_off(event: &InterruptionEvent) -> bool {
    event.kind == Kind::StateChange && matches!(&*event.state, "stopped" | "terminated")
}

pub(super) fn exclusion() -> Mark {
    Mark::Label(EXCLUDE_LABEL, EXCLUDE_VALUE.to_owned())
}

pub(super) fn out_of_service() -> Mark {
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
