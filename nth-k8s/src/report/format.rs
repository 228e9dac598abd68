//! A report, as it is stored and printed. The format is a promise: fields are only ever added.

use super::Span;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

pub(super) const VERSION: u32 = 1;

/// One interruption of one instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The format's version.
    pub version: u32,
    /// The instance id, and the time of its first event.
    pub id: String,
    /// The EC2 instance id.
    pub instance_id: String,
    /// Its node's name.
    pub node: String,
    /// The kind of the event that says best why it went, such as `SPOT_ITN`.
    pub kind: String,
    /// The kinds of all its events.
    pub events: Vec<String>,
    /// Such as `m7g.large`. Empty if unknown, as are the next two.
    pub instance_type: String,
    /// Such as `us-east-1a`.
    pub zone: String,
    /// `spot` or `on-demand`.
    pub lifecycle: String,
    /// How it went.
    pub outcome: Outcome,
    /// What holds its drain up, or made it fail.
    pub problem: Option<String>,
    /// When the notice arrived.
    pub received: Timestamp,
    /// When AWS takes the instance.
    pub deadline: Option<Timestamp>,
    /// When the drain ended.
    pub ended: Option<Timestamp>,
    /// The time up to which it was observed.
    pub updated: Timestamp,
    /// The drain has ended, and every workload was seen whole again. Otherwise its outages may
    /// have been longer.
    pub complete: bool,
    /// The drain's stages, in order.
    pub stages: Vec<StageTime>,
    /// Those that had a ready replica on the node; 256 at most.
    pub workloads: Vec<WorkloadReport>,
    /// The pods that did not get to end as they should; 256 at most.
    pub cut_short: Vec<CutShort>,
}

/// How an interruption went. Where several apply, it is the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// The instance went before its pods had left.
    Failed,
    /// A workload had no ready pod for a time.
    Outage,
    /// The drain has not ended, or its end was not seen.
    #[default]
    InProgress,
    /// The settings call for no drain.
    NotDrained,
    /// The pods left after the deadline.
    Late,
    /// The event was withdrawn during the drain.
    Cancelled,
    /// The pods left in time.
    Drained,
    /// A later release wrote something else.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One stage of a drain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StageTime {
    /// Its name.
    pub name: String,
    /// When it first began.
    pub started: Timestamp,
    /// How long it took, in all attempts together.
    pub seconds: f64,
}

/// What an interruption did to one workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkloadReport {
    /// `namespace/resource/name`.
    pub name: String,
    /// How many of its pods were ready before.
    pub replicas: usize,
    /// For how long it had no ready pod. `None` if its pods could not be read.
    pub down_seconds: Option<f64>,
    /// When that was.
    pub outages: Vec<Span>,
    /// It had no ready pod when it was last observed, or was about to lose its last.
    pub still_down: bool,
    /// From when it first lacked a replica until it had all again. 0 if it never lacked one, and
    /// `None` if it was not seen whole.
    pub recovery_seconds: Option<f64>,
}

impl WorkloadReport {
    /// Whether it had no ready pod at any time.
    pub fn had_outage(&self) -> bool {
        self.still_down || !self.outages.is_empty()
    }
}

impl fmt::Display for WorkloadReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match (self.down_seconds, self.recovery_seconds) {
            (None, _) => write!(f, "{name} could not be observed"),
            (Some(down), _) if self.still_down => {
                write!(f, "{name} is still down after {down:.1} s")
            }
            (Some(down), _) if self.had_outage() => write!(f, "{name} was down for {down:.1} s"),
            (_, None) => write!(f, "{name} was up when last seen, but not whole"),
            (_, Some(0.0)) => write!(f, "{name} never lacked a replica"),
            (_, Some(short)) => write!(f, "{name} stayed up, and was whole after {short:.1} s"),
        }
    }
}

/// A pod that did not get to end as it should.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CutShort {
    /// `namespace/name`.
    pub pod: String,
    /// As [`WorkloadReport::name`]. Empty for a Job's pod, and one with no controller.
    pub workload: String,
    /// How.
    pub reason: String,
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    /// Never change this.
    const VERSION_1: &str = r#"{
        "version": 1, "id": "i-0abc-1772359200", "instanceId": "i-0abc", "node": "a",
        "kind": "SPOT_ITN", "events": ["SPOT_ITN", "STATE_CHANGE"], "instanceType": "m5.large",
        "zone": "us-east-1a", "lifecycle": "spot", "outcome": "outage", "problem": null,
        "received": "2026-03-01T10:00:00Z", "deadline": "2026-03-01T10:02:00Z",
        "ended": "2026-03-01T10:00:05Z", "updated": "2026-03-01T10:00:13Z", "complete": true,
        "stages": [{"name": "evict", "started": "2026-03-01T10:00:00Z", "seconds": 5.0}],
        "workloads": [{
            "name": "shop/deployments/web", "replicas": 1, "downSeconds": 12.5, "stillDown": false,
            "outages": [{"from": "2026-03-01T10:00:00Z", "to": "2026-03-01T10:00:12.5Z"}],
            "recoverySeconds": 12.5
        }],
        "cutShort": [{"pod": "shop/job-x", "workload": "", "reason": "it went down with its node"}]
    }"#;

    #[test]
    fn version_1_opens_whole_and_so_does_what_a_later_release_adds() {
        let mut stored: Value = serde_json::from_str(VERSION_1).unwrap();
        assert_eq!(json!(Report::deserialize(&stored).unwrap()), stored);
        (stored["outcome"], stored["more"]) = (json!("new"), json!([1]));
        let later = Report::deserialize(&stored).unwrap();
        assert_eq!(
            (later.outcome, later.workloads.len()),
            (Outcome::Unknown, 1)
        );
    }
}
