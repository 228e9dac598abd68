//! A snapshot, as the page shows it.

use nth_core::{Action, Phase, PodStatus, Progress, Snapshot, Step};
use serde_json::{Value, json};

const MOST_PODS: usize = 256;
const MOST_CHARACTERS: usize = 500;

/// It gives chosen fields, never the event, whose hook has a token.
pub(super) fn render(snapshot: &Snapshot) -> Option<Value> {
    let first = snapshot.events.first()?;
    let safe = |text: &str| safe_text(text, [snapshot]);
    let history = snapshot.history.iter();
    let mut timeline: Vec<_> = history
        .filter_map(|item| Some((item.0, describe(&item.1)?)))
        .collect();
    timeline.extend(snapshot.ended.map(|at| (at, ending(snapshot).to_owned())));
    timeline.sort_by_key(|(at, _)| *at);
    let timeline = timeline
        .iter()
        .map(|(at, text)| json!({"at": at, "text": safe(text)}));
    let pods = snapshot.pods.iter().take(MOST_PODS);
    Some(json!({
        "id": snapshot.id,
        "instanceId": safe(&snapshot.instance_id),
        "node": snapshot.node_name(),
        "kind": first.record.event.kind,
        "source": first.record.event.monitor,
        "description": safe(&first.record.event.description),
        "action": first.action,
        "state": snapshot.phase,
        "stage": snapshot.stage.as_deref().map(safe),
        "received": snapshot.received,
        "due": first.due,
        "started": snapshot.started,
        "deadline": snapshot.deadline,
        "ended": snapshot.ended,
        "pods": Value::from_iter(pods.map(|pod| render_pod(snapshot, pod))),
        "podsOmitted": snapshot.pods_omitted + snapshot.pods.len().saturating_sub(MOST_PODS),
        "timeline": Value::from_iter(timeline),
    }))
}

fn render_pod(snapshot: &Snapshot, status: &PodStatus) -> Value {
    let holds = [
        ("stuck", &snapshot.stuck),
        ("blocked", &snapshot.blocked),
        ("waiting", &snapshot.waiting),
    ];
    let hold = holds
        .into_iter()
        .find_map(|(state, all)| Some((state, all.iter().find(|held| held.pod.is(&status.pod))?)));
    let (state, held) = match hold {
        _ if status.gone.is_some() => ("gone", None),
        Some((state, held)) if state == "stuck" || !snapshot.phase.has_ended() => {
            (state, Some(held))
        }
        _ if status.asked.is_some() => ("leaving", None),
        _ if status.pod.stays => ("stays", None),
        _ => ("present", None),
    };
    json!({
        "namespace": status.pod.namespace,
        "name": status.pod.name,
        "state": state,
        "budget": held.map(|held| &held.budget),
        "reason": held.map(|held| safe_text(&held.cause(), [snapshot])),
        "exit": status.exit,
        "asked": status.asked,
        "gone": status.gone,
    })
}

fn describe(progress: &Progress) -> Option<String> {
    Some(match progress {
        Progress::Received { event, .. } => format!("{} from {}", event.kind, event.monitor),
        Progress::Rescheduled(event) => match event.hook.as_ref().and_then(|hook| hook.expires) {
            Some(end) => format!("The lifecycle hook ends at {end}"),
            None => format!("{} moved to {}", event.kind, event.start_time),
        },
        Progress::Resumed(record) if !record.done => "Taken over from an earlier process".into(),
        Progress::Cancelled(event) => format!("{} is over", event.kind),
        Progress::Started(_) => "Work started".into(),
        Progress::Step { step, .. } => match step {
            Step::Marked(Action::Cordon | Action::Drain) => "Node cordoned".into(),
            Step::Marked(Action::Taint | Action::Prepare) => "Node tainted".into(),
            Step::MarkRefused { mark, reason } => format!("The cluster refused {mark}: {reason}"),
            Step::MarkedAgain { marks } => format!("Removed, and put back: {}", marks.join(", ")),
            Step::PodReleased(pod) => format!("Replacement requested for {pod}"),
            Step::PodReturned(pod) => format!("{pod} returned to its ReplicaSet"),
            Step::Note(text) => text.clone(),
            Step::AnnotationIgnored { pod, warning } => format!("Pod {pod}: {warning}"),
            Step::Overdue { pods_left, .. } => format!("Overdue; pods left: {}", pods_left.len()),
            _ => return None,
        },
        Progress::Failed { error, .. } => format!("Attempt failed: {error}"),
        Progress::Settled { error, .. } => match error {
            Some(error) => format!("Cannot acknowledge: {error}"),
            None => "Acknowledged to the source".into(),
        },
        Progress::Restored { .. } => "Node restored".into(),
        Progress::RestoreFailed { error, .. } => format!("Cannot restore: {error}"),
        _ => return None,
    })
}

fn ending(snapshot: &Snapshot) -> &'static str {
    match snapshot.phase {
        Phase::NodeLost => "The node died before its pods had left",
        Phase::Late => "Finished after the deadline",
        Phase::Done => "Finished",
        Phase::HandedOver => "This replica lost the lead",
        Phase::NoNode => "The instance has no node",
        _ if snapshot.outcome.is_some() => "Work called off",
        _ => "Nothing left to do",
    }
}

/// `needle` is in lower case.
pub(super) fn mentions(snapshot: &Snapshot, needle: &str) -> bool {
    let has = |text: &str| text.to_lowercase().contains(needle);
    let mut budgets = snapshot.blocked.iter().flat_map(|held| &held.budget);
    has(&snapshot.instance_id)
        || snapshot
            .first_event()
            .is_some_and(|event| has(event.kind.as_str()))
        || snapshot.node_name().is_some_and(has)
        || snapshot
            .pods
            .iter()
            .any(|known| has(&known.pod.to_string()))
        || budgets.any(|budget| has(budget))
}

/// Shortens outside text, and hides the hook tokens of these snapshots.
pub(super) fn safe_text<'a>(text: &str, of: impl IntoIterator<Item = &'a Snapshot>) -> String {
    let text = (of.into_iter()).fold(text.to_owned(), |text, one| one.without_tokens(&text));
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
