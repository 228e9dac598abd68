use super::*;
use jiff::SignedDuration;
use serde_json::json;
use std::cell::RefCell;

const EVICT: Move = Move::Evict {
    grace_seconds: None,
    withdraw: false,
};

/// The drain of one pod.
#[derive(Default)]
struct Drain {
    departures: Departures,
    steps: RefCell<Vec<Step>>,
}

fn in_seconds(seconds: i64) -> Option<Timestamp> {
    Some(Timestamp::now() + SignedDuration::from_secs(seconds))
}

impl Drain {
    fn evicted(was_refused: bool, deadline: Option<Timestamp>) -> Self {
        let mut drain = Self::default();
        drain.departures.set_deadline(deadline);
        drain.see(PodPhase::Running, None);
        let refusal = was_refused.then_some(RequestUpdate::Refused {
            blocker: None,
            is_veto: true,
        });
        for update in refusal.into_iter().chain([RequestUpdate::Accepted(EVICT)]) {
            drain.departures.hear("".into(), update, &drop);
        }
        drain
    }

    fn see(&mut self, phase: PodPhase, deletion: Option<Timestamp>) {
        let pod = Pod {
            phase,
            deletion,
            ..Pod::default()
        };
        self.plan(pod, deletion.map_or(Fate::Now(EVICT), |_| Fate::Leaving));
    }

    fn plan(&mut self, pod: Pod, fate: Fate) {
        self.follow(vec![PodDecision {
            pod: Arc::new(pod),
            fate,
            note: None,
            changes_at: None,
            takes_turns: false,
        }]);
    }

    fn follow(&mut self, plan: Vec<PodDecision>) {
        let report = |step| self.steps.borrow_mut().push(step);
        let start = |_: &_, _| Some((AbortOnDropHandle::new(tokio::spawn(async {})), None));
        self.departures.follow(plan, &report, start);
    }
}

#[tokio::test]
async fn a_blocked_pod_that_goes_at_once_after_the_deadline_had_already_ended() {
    for (was_refused, deadline, seen, has_vanished) in [
        (true, -1, None, true),
        (true, -1, Some(PodPhase::Failed), true),
        (true, -1, Some(PodPhase::Running), false),
        (true, 100, None, false),
        (false, -1, None, false),
    ] {
        let mut drain = Drain::evicted(was_refused, in_seconds(deadline));
        seen.into_iter()
            .for_each(|it| drain.see(it, in_seconds(30)));
        drain.follow(Vec::new());
        let case = (was_refused, deadline, seen);
        assert_eq!(
            drain.departures.vanished.len(),
            usize::from(has_vanished),
            "{case:?}"
        );
    }
}

#[tokio::test]
async fn a_pod_is_cut_short_only_if_it_ran_to_the_end_of_its_grace_period() {
    use PodPhase::{Failed, Running, Succeeded};
    for (seen, is_cut_short) in [
        (&[(Running, 25), (Failed, 25), (Failed, -5)][..], false),
        (&[(Failed, -5)], false),
        (&[(Running, -2), (Succeeded, -2)], false),
        (&[(Running, -2)], true),
        (&[(Running, 0), (Failed, -30)], true),
    ] {
        let mut drain = Drain::evicted(false, None);
        for (phase, grace_left) in seen {
            drain.see(*phase, in_seconds(*grace_left));
        }
        drain.follow(Vec::new());
        let was_cut_short = matches!(drain.steps.borrow()[0], Step::PodCutShort { .. });
        assert_eq!(was_cut_short, is_cut_short, "{seen:?}");
    }
}

#[tokio::test]
async fn a_retried_release_is_dropped_unless_the_list_shows_that_it_has_passed() {
    for is_released in [false, true] {
        let mut drain = Drain::default();
        drain.plan(Pod::default(), Fate::Now(Move::Release { shield: false }));
        drain
            .departures
            .hear("".into(), RequestUpdate::Waiting, &drop);
        let pod = Pod {
            released: is_released.then(Box::default),
            ..Pod::default()
        };
        drain.plan(pod, Fate::Waits("for its replacement"));
        let is_dropped = drain.departures.waiting().next().is_some();
        assert_eq!(is_dropped, !is_released);
    }
}

#[tokio::test]
async fn an_evicted_pod_that_its_kubelet_shuts_down_has_not_moved() {
    let mut drain = Drain::evicted(false, None);
    drain.see(PodPhase::Running, in_seconds(30));
    let pod = json!({
        "metadata": {"name": "web", "uid": ""},
        "status": {"phase": "Failed", "reason": "Terminated"},
    });
    drain.plan(serde_json::from_value(pod).unwrap(), Fate::Leaving);
    drain.follow(Vec::new());
    assert_eq!(drain.departures.vanished.len(), 1);
}

#[tokio::test]
async fn a_deletion_by_force_is_not_the_end_of_a_grace_period() {
    for was_stopping in [false, true] {
        let mut drain = Drain::evicted(false, None);
        drain.see(PodPhase::Running, in_seconds(25).filter(|_| was_stopping));
        let pod = json!({
            "metadata": {"deletionTimestamp": in_seconds(-5), "deletionGracePeriodSeconds": 0},
            "status": {"phase": "Running"},
        });
        drain.plan(serde_json::from_value(pod).unwrap(), Fate::Leaving);
        drain.follow(Vec::new());
        assert!(matches!(drain.steps.borrow()[..], [Step::PodGone(_)]));
    }
}
