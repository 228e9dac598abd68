//! The log of a real engine, whose handler follows a script.

use super::*;
use crate::logs::tests::{capture, flags};
use nth_core::{
    Blocker, BoxError, CancellationToken, Engine, Handler, Job, Monitor, NodeInfo, PodExit, PodRef,
    Policy, Sink, Snapshots, Step, async_trait,
};
use serde_json::Value;
use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

struct Script {
    failures_left: AtomicU32,
    stop: CancellationToken,
}

#[async_trait]
impl Monitor for Script {
    fn name(&self) -> &str {
        "SPOT_ITN_MONITOR"
    }

    async fn run(&self, sink: Sink) -> Result<(), BoxError> {
        let mut event = InterruptionEvent::new("spot-1", Kind::Spot, "i-1", Timestamp::now());
        event.deadline = Some(Timestamp::now() + SignedDuration::from_secs(100));
        sink.raise(event).await;
        std::future::pending().await
    }
}

#[async_trait]
impl Handler for Script {
    async fn handle(&self, mut job: Job) -> Result<Outcome, BoxError> {
        let mut node = NodeInfo::default();
        node.name = "node-a".into();
        let mut pod = PodRef::default();
        (pod.namespace, pod.name) = ("shop".into(), "web-0".into());
        job.report(Step::NodeFound(Arc::new(node)));
        job.report(Step::PodsFound(vec![pod.clone()]));
        if job.work().action == Action::Drain {
            job.report(Step::Blocked(vec![Blocker::new(
                pod.clone(),
                Some("web".into()),
                "no room",
            )]));
            if self.failures_left.fetch_sub(1, Ordering::Relaxed) > 0 {
                return Err("the API server is down".into());
            }
            job.report(Step::PodLeaving {
                pod: pod.clone(),
                exit: PodExit::Evicted,
            });
            job.report(Step::PodGone(pod));
        }
        self.stop.cancel();
        Ok(Outcome::Done)
    }
}

/// The JSON lines of one event's handling, if each item came `gap` seconds after the last.
async fn lines(action: Action, version: i64, gap: i64) -> Vec<Value> {
    let stop = CancellationToken::new();
    let script = Arc::new(Script {
        failures_left: 2.into(),
        stop: stop.clone(),
    });
    let mut policy = Policy::default();
    policy.default_action = action;
    let engine = Engine::new(policy, script.clone()).monitor(script);
    lines_of(engine, stop, version, gap).await
}

async fn lines_of(engine: Engine, stop: CancellationToken, version: i64, gap: i64) -> Vec<Value> {
    let mut subscription = engine.subscribe();
    engine.run(stop).await;
    let mut items = Vec::new();
    while let Some(item) = subscription.next().await {
        items.extend((!matches!(item.1, Progress::Statistics(_))).then_some(item));
    }

    let flags = flags(true, version);
    let mut log = ProgressLog::new(&flags, false);
    let snapshots = Snapshots::default();
    let lines = capture(&flags, || {
        for (index, item) in (0..).zip(&items) {
            let at = items[0].0 + SignedDuration::from_secs(index * gap);
            log.log(&snapshots.apply(at, item.1.clone()));
        }
    });
    assert!(snapshots.all().iter().all(|one| one.phase.has_ended()));
    lines
        .iter()
        .map(|(_, line)| line.parse().unwrap())
        .collect()
}

fn messages(lines: &[Value]) -> Vec<&str> {
    let messages = lines.iter().map(|line| line["message"].as_str().unwrap());
    messages.collect()
}

#[tokio::test]
async fn a_retried_drain_says_each_thing_once() {
    let lines = lines(Action::Drain, 1, 0).await;
    assert_eq!(
        messages(&lines),
        [
            "Interruption event received",
            "Requesting instance drain",
            "Draining node",
            "Pod cannot leave yet",
            "Cannot handle the interruption; retrying",
            "Pod evicted",
            "Pod has left",
            "Node successfully cordoned and drained",
        ]
    );
    assert_eq!(lines[0]["event"]["EventID"], "spot-1");
    let start = ["event-id", "kind", "node-name", "instance-id"].map(|name| &lines[1][name]);
    assert_eq!(start, ["spot-1", "SPOT_ITN", "node-a", "i-1"]);
    assert_eq!(lines[1].get("monitor"), None);
    assert_eq!(
        [&lines[3]["pod"], &lines[3]["budget"]],
        ["shop/web-0", "web"]
    );
    assert!(lines[3]["time_left"].is_string());
    assert_eq!(lines[4]["error"], "the API server is down");
    assert_eq!(lines[7]["node_name"], "node-a");
}

#[tokio::test]
async fn a_failure_that_lasts_is_logged_again() {
    let lines = lines(Action::Drain, 1, 30).await;
    let failures: Vec<_> = lines
        .iter()
        .filter_map(|line| line["failures"].as_u64())
        .collect();
    assert_eq!(failures, [1, 2]);
}

#[tokio::test]
async fn a_cordon_lists_the_pods_that_stay() {
    let lines = lines(Action::Cordon, 2, 0).await;
    assert_eq!(lines[1]["monitor"], "SPOT_ITN_MONITOR");
    assert_eq!(lines[2]["pod_names"], serde_json::json!(["web-0"]));
    assert_eq!(lines[3]["message"], "Node successfully cordoned");
}

/// Reports these steps for one drain.
struct Steps(Vec<Step>, CancellationToken);

#[async_trait]
impl Handler for Steps {
    async fn handle(&self, job: Job) -> Result<Outcome, BoxError> {
        self.0.iter().for_each(|step| job.report(step.clone()));
        self.1.cancel();
        Ok(Outcome::Done)
    }
}

#[tokio::test]
async fn waiting_by_design_is_no_warning_but_a_deletion_is() {
    let (pod, stop) = (PodRef::default(), CancellationToken::new());
    let waiting = Step::Waiting(vec![Blocker::new(pod.clone(), None, "its turn")]);
    let note = Step::Note("Falling back".into());
    let steps = vec![
        note.clone(),
        waiting.clone(),
        note,
        waiting,
        Step::MarkedAgain {
            marks: vec!["cordon".into()],
        },
        Step::PodReleased(pod.clone()),
        Step::PodReturned(pod.clone()),
        Step::PodLeaving {
            pod,
            exit: PodExit::Deleted,
        },
    ];
    let spot = Script {
        failures_left: 0.into(),
        stop: stop.clone(),
    };
    let engine = Engine::new(Policy::default(), Arc::new(Steps(steps, stop.clone())));
    let lines = lines_of(engine.monitor(Arc::new(spot)), stop, 1, 0).await;
    let expected = [
        ("info", "Falling back"),
        ("info", "Pod waits"),
        ("warn", "Marks were removed"),
        ("info", "Pod taken out of its ReplicaSet"),
        ("info", "Pod given back"),
        ("warn", "Pod deleted"),
    ];
    assert_eq!(lines.len(), expected.len() + 2, "{lines:#?}");
    for (line, (level, start)) in lines[1..].iter().zip(expected) {
        assert_eq!(line["level"], level);
        assert!(
            line["message"].as_str().unwrap().starts_with(start),
            "{line}"
        );
    }
    assert_eq!(lines[2]["reason"], "its turn");
}

/// Delivers one event over and over. Its node is there from the fourth look on.
struct LateNode {
    kind: Kind,
    looks: AtomicU32,
    stop: CancellationToken,
}

#[async_trait]
impl Monitor for LateNode {
    fn name(&self) -> &str {
        "SQS_MONITOR"
    }

    async fn run(&self, sink: Sink) -> Result<(), BoxError> {
        let event = InterruptionEvent::new("event-1", self.kind, "i-1", Timestamp::now());
        loop {
            sink.raise(event.clone()).await;
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    }
}

#[async_trait]
impl Handler for LateNode {
    async fn handle(&self, job: Job) -> Result<Outcome, BoxError> {
        if self.looks.fetch_add(1, Ordering::Relaxed) < 3 {
            return Ok(Outcome::NodeAbsent);
        }
        job.report(Step::NodeFound(Arc::default()));
        self.stop.cancel();
        Ok(Outcome::Done)
    }

    async fn await_ready(&self, job: Job) -> Result<Outcome, BoxError> {
        self.handle(job).await
    }
}

async fn late_node_lines(kind: Kind, gap: i64) -> Vec<Value> {
    let stop = CancellationToken::new();
    let script = Arc::new(LateNode {
        kind,
        looks: 0.into(),
        stop: stop.clone(),
    });
    let engine = Engine::new(Policy::default(), script.clone()).monitor(script);
    lines_of(engine, stop, 1, gap).await
}

#[tokio::test]
async fn a_redelivered_event_without_a_node_is_logged_seldom() {
    let absent = "The cluster has no node for this instance";
    assert_eq!(
        messages(&late_node_lines(Kind::ScaleIn, 20).await),
        [
            "Interruption event received",
            absent,
            "Requesting instance drain",
            "Node successfully cordoned and drained"
        ]
    );
    let slow = late_node_lines(Kind::ScaleIn, 900).await;
    let warnings = slow.iter().filter(|line| line["message"] == absent);
    assert_eq!(warnings.count(), 3);
}

#[tokio::test]
async fn a_launch_says_that_it_waits_before_its_node_is_ready() {
    assert_eq!(
        messages(&late_node_lines(Kind::Launch, 0).await),
        [
            "Launch event received. Waiting for the node to be ready",
            "The launched instance has no ready node",
            "Node is ready"
        ]
    );
}
