//! The move of a pod under `paced` and `replace-first`.

use super::*;
use crate::{
    Selector,
    drain::neighbours::{Neighbour, Role},
};
use serde_json::{Value, json};

const WITHDRAW: Fate = Fate::Now(Move::Evict {
    grace_seconds: None,
    withdraw: true,
});

fn replacement(name: &str, ready: bool) -> Pod {
    Pod {
        node: "spare".into(),
        created: 0,
        ready,
        ..running(name)
    }
}

fn unschedulable(name: &str) -> Pod {
    Pod {
        node: "".into(),
        unschedulable: Some("no room".into()),
        ..replacement(name, false)
    }
}

fn replacing(here: Vec<Pod>, elsewhere: Vec<Pod>, desired: usize) -> Case {
    let mut case = Case {
        here,
        elsewhere,
        desired,
        ..Case::default()
    };
    case.settings.strategy = Strategy::ReplaceFirst;
    case
}

fn selecting_all(role: Role) -> Arc<[Neighbour]> {
    let selector = Selector::default();
    [Neighbour { selector, role }].into()
}

#[test]
fn as_many_released_pods_go_as_the_workload_has_to_spare() {
    let mut case = replacing(vec![running("a"), running("b")], vec![], 2);
    assert_eq!(case.fates(0), [RELEASE; 2]);
    case.here = vec![released("a"), released("b")];
    case.elsewhere = vec![replacement("c", true), replacement("d", false)];
    assert_eq!(case.fates(5), [EVICT, WAITS_FOR_REPLACEMENT]);
    case.here.remove(0);
    assert_eq!(case.fates(84), [WAITS_FOR_REPLACEMENT]);
    assert_eq!(case.fates(85), [EVICT], "as it is, so that d survives");
    (case.elsewhere[1].created, case.elsewhere[1].ready_changed) = (-900, -700);
    assert_eq!(case.fates(6), [EVICT], "d has been broken all along");
}

#[test]
fn the_surplus_goes_to_the_earliest_deadline_on_any_node() {
    let others = vec![
        released("b"),
        replacement("c", true),
        replacement("d", false),
    ];
    let mut case = replacing(vec![released("a")], others, 2);
    assert_eq!(case.fates(5), [EVICT]);
    case.elsewhere[0].released.as_mut().unwrap().deadline = Some(at(50));
    assert_eq!(case.fates(5), [WAITS_FOR_REPLACEMENT]);
    assert_eq!(case.fates(50), [WAITS_FOR_REPLACEMENT], "b has lost power");
    case.here[0].released.as_mut().unwrap().deadline = None;
    assert_eq!(case.fates(5), [Fate::Now(Move::RecordDeadline)]);
}

#[test]
fn a_replacement_counts_after_min_ready_seconds() {
    let mut case = replacing(vec![released("a")], vec![replacement("b", true)], 1);
    case.workload.min_ready = Duration::from_secs(10);
    case.elsewhere[0].ready_changed = 5;
    assert_eq!(case.fates(15), [WAITS_FOR_REPLACEMENT]);
    assert_eq!(case.fates(16), [EVICT]);
}

#[test]
fn a_long_grace_period_takes_no_more_than_the_final_window() {
    let mut case = replacing(vec![released("a")], vec![replacement("b", false)], 1);
    case.here[0].grace_seconds = 120;
    assert_eq!(case.fates(59), [WAITS_FOR_REPLACEMENT]);
    assert_eq!(case.fates(60), [EVICT]);
}

#[test]
fn with_no_room_replicas_go_one_at_a_time_from_half_time() {
    let pending = vec![unschedulable("c"), unschedulable("d")];
    let mut case = replacing(vec![released("a"), released("b")], pending, 2);
    assert_eq!(case.fates(42), [WAITS_FOR_REPLACEMENT; 2]);
    assert_eq!(case.fates(43), [EVICT, WAITS_FOR_REPLACEMENT]);
    case.here.remove(0);
    assert_eq!(case.fates(84), [WAITS_FOR_REPLACEMENT]);
    (case.desired, case.elsewhere) = (1, vec![unschedulable("c")]);
    assert_eq!(
        case.fates(84),
        [WAITS_FOR_REPLACEMENT],
        "a single one stays"
    );
}

#[test]
fn only_a_pod_with_no_replacement_at_all_is_given_back() {
    let give_back = |replicas| Fate::Now(Move::GiveBack { replicas });
    let starting = vec![replacement("c", false)];
    let mut case = replacing(vec![released("a"), released("b")], starting, 2);
    assert_eq!(
        case.fates(84),
        [WAITS_FOR_REPLACEMENT; 2],
        "the controller may be slow"
    );
    assert_eq!(case.fates(85), [EVICT; 2]);
    case.workload.cannot_create = true;
    assert_eq!(case.fates(41), [EVICT, give_back(2)]);
    case.desired = 0;
    assert_eq!(case.fates(41), [give_back(0); 2]);
    case.here[0].ready = false;
    assert_eq!(
        case.fates(41),
        [give_back(0); 2],
        "a budget can hold an unready pod too"
    );
    (case.desired, case.workload.cannot_create) = (2, false);
    assert_eq!(case.fates(41), [EVICT, WAITS_FOR_REPLACEMENT]);
}

#[test]
fn a_pod_leaves_its_services_first_while_there_is_time_and_another_serves() {
    let mut case = replacing(vec![released("a")], vec![replacement("b", true)], 1);
    case.workload.neighbours = selecting_all(Role::Service {
        name: "web".into(),
        keeps_unready: false,
    });
    assert_eq!(case.fates(5), [WITHDRAW]);
    (case.here[0].ready, case.here[0].withdrawn) = (false, true);
    assert_eq!(case.fates(6), [WITHDRAW]);
    assert_eq!(case.fates(85), [EVICT]);
    case.elsewhere[0].ready = false;
    assert_eq!(case.fates(6), [Fate::Now(Move::Reinstate)]);

    let unready = Pod {
        created: -100,
        ..replacement("c", false)
    };
    (case.here, case.desired) = (vec![released("a")], 2);
    case.elsewhere = vec![replacement("b", true), unready];
    assert_eq!(case.fates(79), [WAITS_FOR_REPLICAS]);
    assert_eq!(case.fates(80), [WITHDRAW]);
}

#[test]
fn paced_pods_take_turns_by_deadline() {
    let mut case = replacing(vec![running("a"), running("b")], vec![running("c")], 3);
    case.settings.strategy = Strategy::Paced;
    case.elsewhere[0].node = "other".into();
    let drain = |deadline| DrainingNode {
        since: at(-5),
        deadline,
    };
    case.other_drain = Some(drain(None));
    assert_eq!(case.fates(1), [EVICT, WAITS_FOR_TURN]);
    case.other_drain = Some(drain(Some(at(100))));
    assert_eq!(case.fates(1), [WAITS_FOR_TURN; 2]);
}

#[test]
fn a_deadline_starts_as_many_replacements_as_the_budget_will_need() {
    let going = |desired_healthy, expected| {
        let pods = ["a", "b", "c", "d", "e"].map(running);
        let mut case = replacing(pods.into(), vec![], 5);
        case.settings.strategy = Strategy::Paced;
        case.workload.selector = "app=web".parse().unwrap();
        case.workload.neighbours = selecting_all(Role::Budget {
            desired_healthy,
            expected,
        });
        case.fates(1).iter().filter(|fate| **fate == EVICT).count()
    };
    assert_eq!(
        [1, 2, 3, 4, 5].map(|floor| going(floor, 5)),
        [1, 2, 2, 1, 1]
    );
    assert_eq!(
        going(3, 9),
        1,
        "the pods of another workload meet this budget"
    );
}

#[test]
fn a_slow_replacement_has_all_of_the_budget_used() {
    let pods = ["a", "b", "c"].map(running);
    let mut case = replacing(pods.into(), vec![replacement("d", false)], 4);
    case.settings.strategy = Strategy::Paced;
    case.workload.neighbours = selecting_all(Role::Budget {
        desired_healthy: 1,
        expected: 4,
    });
    assert_eq!(case.fates(19), [WAITS_FOR_REPLICAS; 3]);
    assert_eq!(case.fates(20), [EVICT, EVICT, WAITS_FOR_TURN]);
}

#[test]
fn the_broken_extra_pod_of_a_rollout_stands_for_no_replica() {
    let broken = Pod {
        owner_name: "web-next".into(),
        ready_changed: -900,
        ..replacement("c", false)
    };
    let mut case = replacing(
        vec![released("a")],
        vec![replacement("b", false), broken],
        1,
    );
    assert_eq!(case.fates(5), [WAITS_FOR_REPLACEMENT]);
    case.elsewhere[0].ready = true;
    assert_eq!(case.fates(5), [EVICT]);
}

#[test]
fn a_controller_that_gives_no_count_must_replace_a_stopping_pod_first() {
    let stopping = Pod {
        deletion: Some(at(30)),
        ..running("a")
    };
    let mut case = replacing(vec![stopping, running("b")], vec![], 1);
    (case.settings.strategy, case.workload.is_counted) = (Strategy::Paced, true);
    assert_eq!(case.fates(5), [Fate::Leaving, WAITS_FOR_REPLICAS]);
    (case.elsewhere, case.desired) = (vec![replacement("c", true)], 2);
    assert_eq!(case.fates(5), [Fate::Leaving, EVICT]);
}

fn parsed(metadata: Value, spec: Value) -> Pod {
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    let pod = json!({"metadata": metadata, "spec": spec, "status": status});
    serde_json::from_str(&pod.to_string()).unwrap()
}

#[test]
fn a_hard_spread_that_counts_the_old_pod_forbids_a_release() {
    let waits = Fate::Waits("its topology spread needs the node's taint");
    for (field, value, replicas, expected) in [
        ("maxSkew", json!(1), 2, EVICT),
        ("maxSkew", json!(1), 1, RELEASE),
        ("maxSkew", json!(2), 2, RELEASE),
        ("whenUnsatisfiable", json!("ScheduleAnyway"), 2, RELEASE),
        ("topologyKey", json!("kubernetes.io/hostname"), 2, RELEASE),
        ("matchLabelKeys", json!(["pod-template-hash"]), 2, RELEASE),
        ("nodeTaintsPolicy", json!("Honor"), 2, waits),
        ("labelSelector", json!({}), 1, EVICT),
    ] {
        let mut rule = json!({
            "maxSkew": 1,
            "topologyKey": "topology.kubernetes.io/zone",
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "web"}},
        });
        rule[field] = value;
        let spec = json!({"topologySpreadConstraints": [rule]});
        let pod = Pod {
            placement: parsed(json!({"labels": {"app": "web"}}), spec).placement,
            ..running("a")
        };
        let others = vec![replacement("b", true); replicas - 1];
        let mut case = replacing(vec![pod], others, replicas);
        case.workload.selector = "app=web".parse().unwrap();
        assert_eq!(case.fates(1), [expected], "{rule}");
    }
}

#[test]
fn a_pod_has_a_workload_under_any_controller_and_between_owners() {
    for (version, kind, name, expected) in [
        ("apps/v1", "ReplicaSet", "web-5d4", "shop/deployments/web"),
        ("apps/v1", "ReplicaSet", "web", "shop/replicasets/web"),
        (
            "db.example/v2",
            "Cluster",
            "db",
            "shop/Cluster.db.example/db",
        ),
        ("batch/v1", "Job", "once", ""),
        ("apps/v1", "DaemonSet", "logs", ""),
        ("", "", "", "shop/deployments/web"),
    ] {
        let owner = json!({"apiVersion": version, "kind": kind, "name": name, "controller": !kind.is_empty()});
        let metadata = json!({
            "namespace": "shop",
            "generateName": "web-5d4-",
            "labels": {"pod-template-hash": "5d4"},
            "ownerReferences": [owner],
        });
        assert_eq!(&*parsed(metadata, json!({})).workload, expected, "{kind}");
    }
}

#[test]
fn where_room_is_asked_for_replicas_wait_for_a_node_until_waiting_ends() {
    let pending = vec![unschedulable("c"), unschedulable("d")];
    let mut case = replacing(vec![released("a"), released("b")], pending, 2);
    case.settings.placeholders = Some(crate::PlaceholderSettings::new("system", "nth"));
    assert_eq!(case.fates(84), [WAITS_FOR_REPLACEMENT; 2]);
    assert_eq!(case.fates(85), [EVICT; 2]);
}

#[test]
fn a_replacement_counts_once_its_target_is_healthy() {
    let mut case = replacing(vec![released("a")], vec![replacement("b", true)], 1);
    case.traffic.registering.insert("b".into());
    assert_eq!(case.fates(84), [WAITS_FOR_TARGET]);
    assert_eq!(case.fates(85), [EVICT]);
    case.traffic.registering.clear();
    assert_eq!(case.fates(5), [EVICT]);
    case.traffic.behind_node.insert("a".into());
    assert!(matches!(case.fates(84)[..], [Fate::Waits(_)]));
    assert_eq!(case.fates(85), [EVICT]);
}

#[test]
fn the_wait_for_a_target_leaves_time_for_the_pods_that_a_budget_lets_go_later() {
    let mut new = replacement("c", true);
    (new.started, new.ready_changed) = (2, 22);
    let mut case = replacing(vec![running("a"), running("b")], vec![new], 3);
    case.settings.strategy = Strategy::Paced;
    case.traffic.registering.insert("c".into());
    assert_eq!(case.fates(84), [WAITS_FOR_TARGET; 2], "with no budget");
    case.workload.neighbours = selecting_all(Role::Budget {
        desired_healthy: 2,
        expected: 3,
    });
    // Waiting ends at 85 s, and the replacement of a needs 20 s and 5 s to spare.
    assert_eq!(case.fates(59), [WAITS_FOR_TARGET; 2]);
    assert_eq!(case.fates(60), [EVICT, WAITS_FOR_TURN]);
    case.here.remove(0);
    case.elsewhere.push(replacement("d", true));
    assert_eq!(case.fates(84), [WAITS_FOR_TARGET], "the last one serves on");
}
