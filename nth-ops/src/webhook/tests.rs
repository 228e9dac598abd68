use super::*;
use axum::{Router, routing::post};
use jiff::{SignedDuration, Timestamp};
use nth_core::{
    Action, BoxError, CancellationToken, Engine, Handler, InterruptionEvent, Job, Kind, Monitor,
    Outcome, Policy, Progress, Sink, async_trait,
};
use std::{fs, time::Duration};

/// Raises one spot event for each of this many instances.
struct Storm(usize);

#[async_trait]
impl Monitor for Storm {
    fn name(&self) -> &str {
        "STORM"
    }

    async fn run(&self, sink: Sink) -> Result<(), BoxError> {
        for number in 0..self.0 {
            sink.raise(spot(number)).await;
        }
        Ok(())
    }
}

struct Worker {
    fails: bool,
}

#[async_trait]
impl Handler for Worker {
    async fn handle(&self, mut job: Job) -> Result<Outcome, BoxError> {
        job.work();
        if self.fails {
            Err("refused".into())
        } else {
            Ok(Outcome::Done)
        }
    }

    async fn record(&self, _: Vec<nth_core::EventRecord>) -> Result<Outcome, BoxError> {
        Ok(Outcome::Done)
    }
}

fn spot(number: usize) -> InterruptionEvent {
    InterruptionEvent::new(
        "e",
        Kind::Spot,
        format!("i-{number}"),
        Timestamp::UNIX_EPOCH,
    )
}

fn engine(instances: usize, action: Action, fails: bool) -> Engine {
    let mut policy = Policy::default();
    policy.default_action = action;
    Engine::new(policy, Arc::new(Worker { fails })).monitor(Arc::new(Storm(instances)))
}

/// The first `count` attempts' endings.
async fn endings(engine: Engine, count: usize) -> Vec<Progress> {
    let mut progress = engine.subscribe();
    let running = tokio::spawn(engine.run(CancellationToken::new()));
    let mut endings = Vec::new();
    while endings.len() < count {
        let item = progress.next().await.unwrap();
        if matches!(item.1, Progress::Failed { .. } | Progress::Finished { .. }) {
            endings.push(item.1.clone());
        }
    }
    running.abort();
    endings
}

fn told(tracker: &mut Tracker, seconds: i64, progress: &Progress) -> Vec<(Phase, bool)> {
    let notices = tracker.observe(
        Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds),
        progress,
    );
    notices
        .iter()
        .map(|notice| (notice.phase, notice.is_default))
        .collect()
}

#[tokio::test]
async fn only_a_lasting_failure_is_told_and_a_later_drain_only_on_request() {
    let failures = endings(engine(1, Action::Drain, true), 2).await;
    let drained = endings(engine(1, Action::Drain, false), 1).await.remove(0);
    for (phases, at_the_end) in [
        (vec![], vec![]),
        (
            vec![Phase::Failed, Phase::Drained],
            vec![(Phase::Drained, false)],
        ),
    ] {
        let mut tracker = Tracker::new(phases.into_iter().collect(), None);
        assert_eq!(told(&mut tracker, 0, &failures[0]), []);
        assert_eq!(told(&mut tracker, 9, &failures[1]), []);
        assert_eq!(
            told(&mut tracker, 10, &failures[1]),
            [(Phase::Failed, true)]
        );
        assert_eq!(told(&mut tracker, 20, &failures[1]), []);
        assert_eq!(told(&mut tracker, 30, &drained), at_the_end);
    }
}

#[tokio::test]
async fn an_event_that_leaves_the_node_alone_is_told() {
    let finished = endings(engine(1, Action::Notify, false), 1).await.remove(0);
    let mut tracker = Tracker::new([Phase::Drained].into(), None);
    assert_eq!(told(&mut tracker, 0, &finished), [(Phase::Finished, true)]);
}

#[tokio::test]
async fn a_storm_that_outruns_the_receiver_is_delivered_whole_and_in_order() {
    const INSTANCES: usize = 1000;
    let (inbox, mut bodies) = mpsc::unbounded_channel();
    let open = CancellationToken::new();
    let gate = open.clone();
    let receive = async move |body: String| {
        gate.cancelled().await;
        inbox.send(body).unwrap();
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(receive))).into_future());

    let engine = engine(INSTANCES, Action::Drain, false);
    let body = Body::inline("{{ .InstanceID }} {{ .Phase }}").unwrap();
    let webhook = Webhook::new(
        Endpoint::new(&url, "{}", None).unwrap(),
        body,
        Phase::OPTIONAL.into(),
        None,
    );
    let sending = tokio::spawn(webhook.run(engine.subscribe(), engine.notifier()));
    endings(engine, INSTANCES).await;
    open.cancel();

    let mut seen = BTreeSet::new();
    while seen.len() < 2 * INSTANCES {
        let body = tokio::time::timeout(Duration::from_secs(90), bodies.recv())
            .await
            .unwrap()
            .unwrap();
        if let Some(instance) = body.strip_suffix(" drained") {
            assert!(seen.contains(&format!("{instance} received")), "{body}");
        }
        assert!(seen.insert(body));
    }
    sending.abort();
}

#[test]
fn a_template_that_goes_bad_does_not_cost_a_notification() {
    let notice = Notice {
        event: Arc::new(spot(1)),
        received: Timestamp::UNIX_EPOCH,
        phase: Phase::Drained,
        is_default: true,
        node: Arc::default(),
        pods: Vec::new(),
        pods_left: Vec::new(),
    };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("body");
    fs::write(&path, "first").unwrap();
    let body = Body::from_file(&path).unwrap();
    fs::write(&path, "\u{feff}{{ .Kind }}").unwrap();
    assert_eq!(body.render(&notice), "SPOT_ITN");
    for bad in [&b"{{ .Kind"[..], b"", b"\xff\xfea\0", b"a\0b\0"] {
        fs::write(&path, bad).unwrap();
        assert_eq!(body.render(&notice), "SPOT_ITN");
        assert!(Body::from_file(&path).is_err());
    }
    fs::remove_file(&path).unwrap();
    assert_eq!(body.render(&notice), "SPOT_ITN");

    let failing = Body::inline("{{ if .Kind }}{{ index .Pods 5 }}{{ end }}").unwrap();
    let sent = failing.render(&notice);
    assert!(
        sent.ends_with(r#"Start Time: 1970-01-01 00:00:00 +0000 UTC - Phase: drained"}"#),
        "{sent}"
    );
}
