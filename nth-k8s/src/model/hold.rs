//! The mark on a pod whose eviction the guard has held.

use super::Node;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::ops::Not;

/// The annotation's key.
pub(crate) const HELD: &str = "aws-node-termination-handler/held";

/// Callers retry every 10 s or sooner, so one that has been silent this long has gone.
const SILENCE: SignedDuration = SignedDuration::from_secs(25);
/// A pod is not held twice within this time, or a caller that retries slowly would never get through.
const REMEMBERED: SignedDuration = SignedDuration::from_mins(15);

/// All that a replica of the guard needs to carry on. Every later release must read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Hold {
    pub version: u32,
    /// The pod's. A mark that was copied into a template must not hold every new pod.
    pub uid: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// The grace period that the caller asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_seconds: Option<u32>,
    /// The Node's resource version, if it was closed to new pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed_node_version: Option<u64>,
    /// When a caller last asked, if that was after `until`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<Timestamp>,
    /// The hold added Karpenter's do-not-disrupt annotation, which goes with it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub karpenter: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum HoldStage {
    /// Evictions are refused.
    Holding,
    /// Evictions pass. The move goes on, since a budget may still refuse them.
    Passing,
    /// Evictions pass, and nobody asks for one any more.
    Abandoned,
    /// The drain was called off, or is long past. The mark goes.
    Over,
}

impl Hold {
    pub fn stage(&self, node: Option<&Node>, now: Timestamp) -> HoldStage {
        let is_over = match (self.closed_node_version, node) {
            (Some(closed), Some(node)) => node.version > closed && node.closures.is_empty(),
            _ => now.duration_since(self.until) >= REMEMBERED && self.is_abandoned(now),
        };
        if is_over {
            HoldStage::Over
        } else if now < self.until {
            HoldStage::Holding
        } else if self.is_abandoned(now) {
            HoldStage::Abandoned
        } else {
            HoldStage::Passing
        }
    }

    pub fn last_asked(&self) -> Timestamp {
        self.until.max(self.asked.unwrap_or(self.until))
    }

    pub fn is_abandoned(&self, now: Timestamp) -> bool {
        now.duration_since(self.last_asked()) >= SILENCE
    }
}

#[cfg(test)]
mod tests {
    use super::{HoldStage::*, *};
    use crate::model::Pod;
    use serde_json::json;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn node(version: u64, cordoned: bool) -> Node {
        let metadata = json!({"resourceVersion": version.to_string()});
        let node = json!({"metadata": metadata, "spec": {"unschedulable": cordoned}});
        serde_json::from_str(&node.to_string()).unwrap()
    }

    #[test]
    fn version_1_is_read_whole_and_speaks_only_for_its_own_pod() {
        let mark = r#"{"version":1,"uid":"a1","since":"2026-01-02T03:04:05Z","until":"2026-01-02T03:05:35Z","graceSeconds":5,"closedNodeVersion":7,"asked":"2026-01-02T03:06:00Z","karpenter":true}"#;
        let read = |uid| {
            let pod = json!({"metadata": {"uid": uid, "annotations": {HELD: mark}}});
            serde_json::from_str::<Pod>(&pod.to_string()).unwrap().hold
        };
        assert_eq!(serde_json::to_string(&read("a1")).unwrap(), mark);
        assert_eq!(read("b2"), None);
    }

    #[test]
    fn a_hold_ends_by_the_clock_and_by_its_callers_silence() {
        let mut hold = Hold {
            until: at(90),
            ..Hold::default()
        };
        let stages = |hold: &Hold| [89, 90, 115, 990].map(|now| hold.stage(None, at(now)));
        assert_eq!(stages(&hold), [Holding, Passing, Abandoned, Over]);
        hold.asked = Some(at(980));
        assert_eq!(stages(&hold), [Holding, Passing, Passing, Passing]);
    }

    #[test]
    fn only_a_later_uncordon_calls_a_drain_off() {
        let hold = Hold {
            until: at(90),
            closed_node_version: Some(7),
            ..Hold::default()
        };
        assert_eq!(hold.stage(Some(&node(6, false)), at(1)), Holding);
        assert_eq!(hold.stage(Some(&node(8, false)), at(1)), Over);
        assert_eq!(hold.stage(Some(&node(8, true)), at(9999)), Abandoned);
    }
}
