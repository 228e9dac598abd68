use super::*;
use crate::model::Hold;

fn held(pod: Pod) -> Pod {
    let hold = Hold {
        until: at(90),
        ..Hold::default()
    };
    Pod {
        hold: Some(Box::new(hold)),
        released: (pod.released).map(|_| Box::default()),
        ..pod
    }
}

fn case(stage: HoldStage, pod: Pod, is_replaced: bool) -> Case {
    let replacement = Pod {
        node: "elsewhere".into(),
        ready: is_replaced,
        created: 0,
        ..running("new")
    };
    let mut case = Case {
        elsewhere: (pod.released.iter()).map(|_| replacement.clone()).collect(),
        here: vec![held(pod)],
        desired: 1,
        no_deadline: true,
        hold_stage: Some(stage),
        ..Case::default()
    };
    case.settings.strategy = Strategy::ReplaceFirst;
    case
}

#[test]
fn the_guard_evicts_only_what_is_replaced_and_gives_back_only_what_nobody_asks_for() {
    use HoldStage::*;
    let abandon = Fate::Now(Move::Abandon { least_replicas: 1 });
    for (stage, second, unreplaced) in [
        (Holding, 89, WAITS_FOR_REPLACEMENT),
        (Passing, 90, WAITS_FOR_REPLACEMENT),
        (Abandoned, 115, abandon),
        (Over, 5, abandon),
    ] {
        let fates = |is_replaced| case(stage, released("old"), is_replaced).fates(second);
        assert_eq!(
            (fates(true), fates(false)),
            (vec![EVICT], vec![unreplaced]),
            "{stage:?}"
        );
    }
    let mut refused = case(Abandoned, released("old"), true);
    refused.eviction_refused = true;
    assert_eq!(refused.fates(115), [abandon]);
    // Its own ReplicaSet may be scaled to nothing, if the replacement is another's.
    refused.elsewhere[0].owner_name = "next".into();
    assert_eq!(
        refused.fates(115),
        [Fate::Now(Move::Abandon { least_replicas: 0 })]
    );
}

#[test]
fn a_pod_is_released_only_during_its_hold() {
    let fates = |stage, second| case(stage, running("old"), false).fates(second);
    assert_eq!(fates(HoldStage::Holding, 0), [RELEASE]);
    assert!(matches!(
        fates(HoldStage::Passing, 90)[..],
        [Fate::Stays(_)]
    ));
    assert_eq!(fates(HoldStage::Over, 5), [Fate::Now(Move::Unmark)]);
}

#[test]
fn a_deadline_cuts_a_hold_short_by_the_grace_period_that_the_caller_asked_for() {
    let mut case = case(HoldStage::Holding, released("old"), false);
    case.no_deadline = false;
    assert_eq!(
        (case.fates(84), case.fates(85)),
        (vec![WAITS_FOR_REPLACEMENT], vec![EVICT])
    );
    case.here[0].hold.as_mut().unwrap().grace_seconds = Some(50);
    let evict = Fate::Now(Move::Evict {
        grace_seconds: Some(50),
        withdraw: false,
    });
    assert_eq!(
        (case.fates(64), case.fates(65)),
        (vec![WAITS_FOR_REPLACEMENT], vec![evict])
    );
}

#[test]
fn a_pod_is_not_given_back_beside_a_replacement_that_is_ready_and_not_yet_available() {
    let mut case = case(HoldStage::Over, released("old"), true);
    case.workload.min_ready = Duration::from_secs(30);
    assert_eq!(
        (case.fates(5), case.fates(40)),
        (vec![WAITS_FOR_REPLACEMENT], vec![EVICT])
    );
}

#[test]
fn an_only_replica_goes_back_at_once_to_a_replica_set_that_cannot_create_another() {
    let mut case = case(HoldStage::Holding, released("old"), false);
    case.elsewhere.clear();
    case.workload.cannot_create = true;
    assert_eq!(case.fates(2), [Fate::Now(Move::GiveBack { replicas: 1 })]);
}
