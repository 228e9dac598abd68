use super::*;
use axum::{Router, routing::post};
use jiff::{SignedDuration, Timestamp};
use nth_core::{
    Action, BoxError, CancellationToken, Engine, Handler, InterruptionEvent, Job, Kind, Monitor,
    Outcome, Policy, Progress, Sink, Snapshots, async_trait,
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

/// All progress up to the end of the first `count` attempts.
async fn attempts(engine: Engine, mut count: usize) -> Vec<Progress> {
    let mut progress = engine.subscribe();
    let running = tokio::spawn(engine.run(CancellationToken::new()));
    let mut items = Vec::new();
    while count > 0 {
        let item = progress.next().await.unwrap().1.clone();
        count -= usize::from(matches!(
            item,
            Progress::Failed { .. } | Progress::Finished { .. }
        ));
        items.push(item);
    }
    running.abort();
    items
}

/// The notifications for progress that is replayed at chosen times.
struct Replay(Triggers, Snapshots);

impl Replay {
    fn new(phases: &[Phase]) -> Self {
        let phases = phases.iter().copied().collect();
        Self(
            Triggers {
                phases,
                only_node: None,
            },
            Snapshots::default(),
        )
    }

    fn told(&self, seconds: i64, items: &[Progress]) -> Vec<(Phase, bool)> {
        let at = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds);
        let updates = items.iter().map(|item| self.1.apply(at, item.clone()));
        updates
            .flat_map(|update| self.0.notifications(&update))
            .map(|notification| (notification.phase, !notification.default_for.is_empty()))
            .collect()
    }
}

#[tokio::test]
async fn only_a_lasting_failure_is_told_and_a_later_drain_only_on_request() {
    let failures = attempts(engine(1, Action::Drain, true), 2).await;
    let (first, again) = failures.split_at(3);
    let drained = attempts(engine(1, Action::Drain, false), 1).await;
    for (phases, at_the_end) in [
        (vec![], vec![]),
        (
            vec![Phase::Failed, Phase::Drained],
            vec![(Phase::Drained, false)],
        ),
    ] {
        let replay = Replay::new(&phases);
        assert_eq!(replay.told(0, first), []);
        assert_eq!(replay.told(9, again), []);
        assert_eq!(replay.told(10, again), [(Phase::Failed, true)]);
        assert_eq!(replay.told(20, again), []);
        assert_eq!(replay.told(30, &drained[1..]), at_the_end);
    }
}

#[tokio::test]
async fn an_event_that_leaves_the_node_alone_is_told() {
    let finished = attempts(engine(1, Action::Notify, false), 1).await;
    let replay = Replay::new(&[Phase::Drained]);
    assert_eq!(replay.told(0, &finished), [(Phase::Finished, true)]);
}

#[test]
fn work_that_an_earlier_process_finished_is_told_once_unless_it_was_told() {
    for (notified, expected) in [(false, vec![(Phase::Finished, true)]), (true, vec![])] {
        let mut record = nth_core::EventRecord::new(Arc::new(spot(1)), Timestamp::UNIX_EPOCH);
        (record.done, record.notified) = (true, notified);
        let twice = [Progress::Resumed(record.clone()), Progress::Resumed(record)];
        assert_eq!(Replay::new(&Phase::OPTIONAL).told(0, &twice), expected);
    }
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
        (Phase::OPTIONAL.into(), Per::Event),
        None,
    );
    let (mut progress, (forward, forwarded)) = (engine.subscribe(), mpsc::channel(1));
    tokio::spawn(async move {
        while let Some(update) = progress.next_update().await {
            forward.send(Reported::Update(update)).await.unwrap();
        }
    });
    let sending = tokio::spawn(webhook.run(forwarded, engine.notifier()));
    attempts(engine, INSTANCES).await;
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
    let record = nth_core::EventRecord::new(Arc::new(spot(1)), Timestamp::UNIX_EPOCH);
    let notification = Notification::new(&record, Phase::Drained, Arc::default());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("body");
    fs::write(&path, "first").unwrap();
    let body = Body::from_file(&path).unwrap();
    fs::write(&path, "\u{feff}{{ .Kind }}").unwrap();
    assert_eq!(body.render(&notification), "SPOT_ITN");
    for bad in [&b"{{ .Kind"[..], b"", b"\xff\xfea\0", b"a\0b\0"] {
        fs::write(&path, bad).unwrap();
        assert_eq!(body.render(&notification), "SPOT_ITN");
        assert!(Body::from_file(&path).is_err());
    }
    fs::remove_file(&path).unwrap();
    assert_eq!(body.render(&notification), "SPOT_ITN");

    let failing = Body::inline("{{ if .Kind }}{{ index .Pods 5 }}{{ end }}").unwrap();
    let sent = failing.render(&notification);
    assert!(
        sent.ends_with(r#"Start Time: 1970-01-01 00:00:00 +0000 UTC - Phase: drained"}"#),
        "{sent}"
    );
}
