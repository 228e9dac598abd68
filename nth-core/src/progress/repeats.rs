//! Each attempt reports its steps anew, and most observers want to show each step once.

use super::items::{Blocker, Progress, Step};
use std::collections::HashSet;

const MOST_REPORTED: usize = 8192;

/// What one piece of work has reported, across its attempts.
#[derive(Debug, Default)]
pub(super) struct Reported(HashSet<String>);

impl Reported {
    pub fn is_repeat(&mut self, progress: &Progress) -> bool {
        let Progress::Step { work, step } = progress else {
            return false;
        };
        let (event_id, action) = (work.event().map(|event| &event.id), work.action);
        !self.insert(match step {
            Step::NodeFound(_) => format!("node {event_id:?} {action}"),
            Step::Marked(action) => format!("marked {action}"),
            Step::MarkRefused { mark, .. } => format!("refused {mark}"),
            Step::PodsFound(_) => format!("pods {action}"),
            Step::PodLeaving { pod, exit } => format!("{exit:?} {pod} {}", pod.uid),
            Step::Note(note) => format!("note {note}"),
            Step::AnnotationIgnored { pod, warning } => format!("ignored {pod} {warning}"),
            Step::Overdue { .. } => "overdue".to_owned(),
            _ => return false,
        })
    }

    pub fn new_blockers(&mut self, progress: &Progress) -> Vec<Blocker> {
        let Progress::Step { step, .. } = progress else {
            return Vec::new();
        };
        let (blockers, cause): (_, fn(&Blocker) -> String) = match step {
            // Not by its reason, which changes with the budget's counts.
            Step::Blocked(all) => (all, |held| format!("blocked {:?}", held.budget)),
            Step::Waiting(all) => (all, |held| format!("waiting {}", held.reason)),
            Step::Stuck(all) => (all, |held| format!("stuck {}", held.reason)),
            _ => return Vec::new(),
        };
        let key = |held: &Blocker| {
            // The scheduler's counts change with every node that comes or goes.
            let scheduler =
                (held.unschedulable.as_ref()).map(|it| it.replace(char::is_numeric, ""));
            format!(
                "{} {} {} {scheduler:?}",
                held.pod,
                held.pod.uid,
                cause(held)
            )
        };
        let new = blockers.iter().filter(|held| self.insert(key(held)));
        new.cloned().collect()
    }

    /// Whether the key is new.
    fn insert(&mut self, key: String) -> bool {
        match self.0.len() {
            MOST_REPORTED => !self.0.contains(&key),
            _ => self.0.insert(key),
        }
    }
}
