//! Judges each event by what AWS and the fleet saw, never by what the processor says.

use std::fmt;
use std::time::Instant;

use super::plan::Kind;

const FAILURES_SHOWN: usize = 20;

/// What became of one event.
#[derive(Debug)]
pub struct Outcome {
    pub node: String,
    pub kind: Kind,
    pub sent: Instant,
    /// When its message was deleted.
    pub deleted: Option<Instant>,
    /// If it has a hook, when that was completed.
    pub hook: Option<Option<Instant>>,
    /// Until when the node certainly had a pod. `None` if one never left.
    pub emptied: Option<Instant>,
}

impl Outcome {
    /// When all that was owed to AWS had been done.
    pub fn settled(&self) -> Option<Instant> {
        let deleted = self.deleted?;
        Some(deleted.max(self.hook.unwrap_or(Some(deleted))?))
    }

    fn is_lost(&self) -> bool {
        self.settled().is_none() || self.emptied.is_none()
    }

    fn is_early(&self) -> bool {
        let mut releases = self.deleted.into_iter().chain(self.hook.flatten());
        releases.any(|release| self.emptied.is_none_or(|emptied| release < emptied))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let when = |at: Option<Instant>| match at {
            Some(at) => format!("after {:.2?}", at - self.sent),
            None => "never".into(),
        };
        let (emptied, deleted) = (when(self.emptied), when(self.deleted));
        write!(f, "{} {:?}: ", self.node, self.kind)?;
        write!(f, "pods gone {emptied}, message deleted {deleted}")?;
        match self.hook {
            Some(completed) => write!(f, ", hook completed {}", when(completed)),
            None => Ok(()),
        }
    }
}

/// The outcomes so far.
#[derive(Default)]
pub struct Tally(Vec<Outcome>);

impl Tally {
    pub fn add(&mut self, outcomes: Vec<Outcome>) {
        self.0.extend(outcomes);
    }

    pub fn sent(&self) -> usize {
        self.0.len()
    }

    pub fn failed_nodes(&self) -> impl Iterator<Item = &str> {
        self.failures().map(|outcome| outcome.node.as_str())
    }

    fn failures(&self) -> impl Iterator<Item = &Outcome> {
        self.0.iter().filter(|one| one.is_lost() || one.is_early())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |test: fn(&Outcome) -> bool| self.0.iter().filter(|one| test(one)).count();
        let mut waits: Vec<_> = (self.0.iter())
            .filter_map(|one| Some(one.settled()? - one.sent))
            .collect();
        waits.sort();
        let hooks = count(|one| one.hook.is_some());
        writeln!(f, "Sent            {} ({hooks} with a hook)", self.sent())?;
        write!(f, "Settled         {}", waits.len())?;
        if let (Some(median), Some(longest)) = (waits.get(waits.len() / 2), waits.last()) {
            write!(f, " (median {median:.1?}, longest {longest:.1?})")?;
        }
        writeln!(f, "\nLost            {}", count(Outcome::is_lost))?;
        write!(f, "Released early  {}", count(Outcome::is_early))?;
        let mut shown = self.failures().take(FAILURES_SHOWN);
        shown.try_for_each(|outcome| write!(f, "\n  {outcome}"))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Whether an event with a hook is lost, and whether early, given the second of each step.
    fn judge(emptied: Option<u64>, completed: Option<u64>, deleted: Option<u64>) -> (bool, bool) {
        let sent = Instant::now();
        let at = |second: Option<u64>| second.map(|second| sent + Duration::from_secs(second));
        let outcome = Outcome {
            node: "node".into(),
            kind: Kind::Hook,
            sent,
            deleted: at(deleted),
            hook: Some(at(completed)),
            emptied: at(emptied),
        };
        (outcome.is_lost(), outcome.is_early())
    }

    #[test]
    fn a_release_is_early_only_before_the_last_pod_goes() {
        assert_eq!(judge(Some(2), Some(3), Some(4)), (false, false));
        assert_eq!(judge(Some(2), Some(1), Some(4)), (false, true));
        assert_eq!(judge(Some(2), Some(3), Some(1)), (false, true));
        assert_eq!(judge(None, Some(3), Some(4)), (true, true));
    }

    #[test]
    fn a_hook_or_a_message_left_waiting_is_a_loss() {
        assert_eq!(judge(Some(2), None, Some(4)), (true, false));
        assert_eq!(judge(Some(2), Some(3), None), (true, false));
    }
}
