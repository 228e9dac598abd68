mod held;
mod moves;

use super::{careful::*, situation::*, *};
use crate::{
    DrainSettings, Strategy,
    drain::workload::Workload,
    model::{HoldStage, OwnerKind, Pod, PodPhase, Release},
};
use jiff::Timestamp;
use std::{collections::HashSet, sync::Arc, time::Duration};

const EVICT: Fate = Fate::Now(Move::Evict {
    grace_seconds: None,
    withdraw: false,
});
const RELEASE: Fate = Fate::Now(Move::Release { shield: false });

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn running(name: &str) -> Pod {
    Pod {
        namespace: "shop".into(),
        name: name.into(),
        uid: name.into(),
        workload: "shop/deployments/web".into(),
        node: "here".into(),
        owner: OwnerKind::Other,
        phase: PodPhase::Running,
        ready: true,
        grace_seconds: 30,
        created: -100,
        ..Pod::default()
    }
}

fn released(name: &str) -> Pod {
    let release = Release {
        at: at(0),
        deadline: Some(at(120)),
        ..Release::default()
    };
    Pod {
        released: Some(Box::new(release)),
        ..running(name)
    }
}

/// A drain that was cordoned at second 0, with a deadline at second 120.
#[derive(Default)]
struct Case {
    settings: DrainSettings,
    here: Vec<Pod>,
    elsewhere: Vec<Pod>,
    desired: usize,
    /// Its other fields.
    workload: Workload,
    /// Another node, `other`, is drained too.
    other_drain: Option<DrainingNode>,
    eviction_refused: bool,
    no_deadline: bool,
    hands_over: bool,
    hold_stage: Option<HoldStage>,
    traffic: Traffic,
}

impl Case {
    fn fates(&self, second: i64) -> Vec<Fate> {
        let pods: Vec<_> = self.here.iter().cloned().map(Arc::new).collect();
        let all = self
            .here
            .iter()
            .chain(&self.elsewhere)
            .cloned()
            .map(Arc::new)
            .collect();
        let workload = Arc::new(Workload {
            desired: self.desired,
            pods: all,
            knows_neighbours: true,
            ..self.workload.clone()
        });
        let here = DrainingNode {
            since: at(0),
            deadline: (!self.no_deadline).then(|| at(120)),
        };
        let mut draining = HashMap::from([("here".into(), here)]);
        draining.extend(self.other_drain.map(|drain| ("other".into(), drain)));
        let answers = Answers {
            eviction_refused: self.eviction_refused,
            ..Answers::default()
        };
        let situation = Situation {
            settings: &self.settings,
            pods: &pods,
            returning: &HashSet::new(),
            answers: &pods.iter().map(|pod| (pod.uid.clone(), answers)).collect(),
            workloads: &HashMap::from([("shop/deployments/web".into(), workload)]),
            draining: &draining,
            traffic: &self.traffic,
            knows_drains: true,
            under_way: &HashSet::new(),
            hold_stage: self.hold_stage,
            is_tainted: false,
            unreachable_since: None,
            hands_over: self.hands_over,
            now: at(second),
            cordoned: at(0),
            deadline: here.deadline,
        };
        plan(&situation)
            .into_iter()
            .map(|decision| decision.fate)
            .collect()
    }
}

fn fate(pod: Pod, settings: &DrainSettings) -> Fate {
    Case {
        settings: settings.clone(),
        here: vec![pod],
        ..Case::default()
    }
    .fates(0)[0]
}

#[test]
fn finished_pods_are_removed_whatever_would_protect_a_running_one() {
    let strict = DrainSettings {
        ignore_daemon_sets: false,
        delete_local_data: false,
        ..DrainSettings::default()
    };
    for pod in [
        Pod {
            owner: OwnerKind::DaemonSet,
            ..running("a")
        },
        Pod {
            has_empty_dir: true,
            ..running("a")
        },
    ] {
        assert!(matches!(fate(pod.clone(), &strict), Fate::Protected(_)));
        assert_eq!(
            fate(
                Pod {
                    phase: PodPhase::Failed,
                    ..pod
                },
                &strict
            ),
            EVICT
        );
    }
}

#[test]
fn the_own_pod_is_matched_by_namespace_too() {
    let own = |namespace: Option<&str>| DrainSettings {
        own_pod: Some("a".into()),
        own_namespace: namespace.map(str::to_owned),
        ..DrainSettings::default()
    };
    assert!(matches!(fate(running("a"), &own(None)), Fate::Stays(_)));
    assert!(matches!(
        fate(running("a"), &own(Some("shop"))),
        Fate::Stays(_)
    ));
    assert_eq!(fate(running("a"), &own(Some("other"))), EVICT);
}

#[test]
fn a_grace_period_is_only_shortened_and_never_to_zero() {
    for (own, cap, sent) in [
        (30, Some(10), Some(10)),
        (30, Some(60), None),
        (30, Some(0), Some(1)),
        (0, None, Some(1)),
    ] {
        let settings = DrainSettings {
            pod_grace_period: cap.map(Duration::from_secs),
            ..DrainSettings::default()
        };
        let expected = Fate::Now(Move::Evict {
            grace_seconds: sent,
            withdraw: false,
        });
        assert_eq!(
            fate(
                Pod {
                    grace_seconds: own,
                    ..running("a")
                },
                &settings
            ),
            expected
        );
    }
}

#[test]
fn paced_pods_go_one_at_a_time_until_time_runs_out() {
    let mut case = Case {
        here: vec![running("a"), running("b")],
        desired: 2,
        ..Case::default()
    };
    case.settings.strategy = Strategy::Paced;
    assert_eq!(case.fates(0), [EVICT, WAITS_FOR_TURN]);
    case.here.remove(0);
    case.elsewhere = vec![Pod {
        ready: false,
        node: "spare".into(),
        ..running("c")
    }];
    assert!(matches!(case.fates(84)[..], [Fate::Waits(_)]));
    assert_eq!(case.fates(85), [EVICT]);
    case.no_deadline = true;
    assert!(matches!(case.fates(299)[..], [Fate::Waits(_)]));
    assert_eq!(case.fates(300), [EVICT]);
    for (created, bound) in [(200, 500), (590, 600)] {
        case.elsewhere[0].created = created;
        assert!(matches!(case.fates(bound - 1)[..], [Fate::Waits(_)]));
        assert_eq!(case.fates(bound), [EVICT]);
    }
}

#[test]
fn a_held_pod_is_deleted_only_in_the_final_window_of_a_real_deadline() {
    let here = vec![
        running("a"),
        Pod {
            grace_seconds: 600,
            ..running("b")
        },
    ];
    let mut case = Case {
        here,
        eviction_refused: true,
        ..Case::default()
    };
    let delete = |grace_seconds| Fate::Now(Move::Delete { grace_seconds });
    assert_eq!(case.fates(119), [EVICT; 2]);
    case.settings.delete_on_deadline = true;
    assert_eq!(case.fates(59), [EVICT; 2]);
    assert_eq!(case.fates(60), [EVICT, delete(60)]);
    assert_eq!(case.fates(85), [delete(30), delete(35)]);
    assert_eq!(case.fates(500), [delete(1); 2]);
    case.no_deadline = true;
    assert_eq!(case.fates(5000), [EVICT; 2]);
}

#[test]
fn a_critical_pod_is_replaced_while_it_waits_for_ordinary_ones() {
    let job = Pod {
        let_finish: true,
        workload: "".into(),
        ..running("b")
    };
    let mut case = Case {
        here: vec![
            Pod {
                is_critical: true,
                ..running("a")
            },
            job,
        ],
        desired: 1,
        ..Case::default()
    };
    case.settings.critical_last = true;
    assert!(matches!(case.fates(0)[0], Fate::Waits(_)));
    case.settings.strategy = Strategy::ReplaceFirst;
    assert_eq!(case.fates(0)[0], RELEASE);
}

#[test]
fn a_processor_with_a_successor_evicts_itself_last_but_in_time() {
    let here = vec![
        Pod {
            owner: OwnerKind::Other,
            ..running("a")
        },
        running("b"),
    ];
    let mut case = Case {
        here,
        hands_over: true,
        ..Case::default()
    };
    case.settings.own_pod = Some("a".into());
    assert!(matches!(case.fates(84)[..], [Fate::Waits(_), EVICT]));
    assert_eq!(case.fates(85), [EVICT; 2]);
    case.here.pop();
    assert_eq!(case.fates(0), [EVICT]);
    case.settings.strategy = Strategy::ReplaceFirst;
    case.desired = 1;
    assert_eq!(case.fates(0), [EVICT], "it is not released");
    case.here = vec![Pod {
        owner: OwnerKind::None,
        ..released("a")
    }];
    assert_eq!(
        case.fates(0),
        [EVICT],
        "nor kept if another has released it"
    );
    (case.here[0].released, case.here[0].workload) = (None, "".into());
    assert!(matches!(case.fates(0)[..], [Fate::Stays(_)]));
}
