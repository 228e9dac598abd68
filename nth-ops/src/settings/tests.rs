use super::*;
use crate::flags::{Mode, parse};
use nth_core::Kind;
use nth_k8s::Strategy;
use std::time::Duration;

#[derive(Debug, clap::Parser)]
struct Settings {
    #[command(flatten)]
    common: CommonFlags,
}

fn read(variables: &[(&str, &str)]) -> Result<CommonFlags, String> {
    let environment = |name: &str| {
        let found = variables.iter().find(|(key, _)| *key == name);
        found.map(|(_, value)| value.into())
    };
    let parsed = parse::<Settings>(Mode::Agent, [], environment);
    Ok(parsed.map_err(|stop| stop.to_string())?.settings.common)
}

#[test]
fn strategies_and_policy_are_off_by_default() {
    let flags = read(&[("VOLUME_DETACH_TIMEOUT", "1")]).unwrap();
    let drain = flags.drain_settings();
    assert_eq!(drain.strategy, Strategy::Evict);
    assert!(!drain.delete_on_deadline && !drain.critical_last && !drain.daemon_sets_last);
    let times = [drain.delay, drain.wait_timeout, drain.final_window];
    assert_eq!(times.map(|time| time.as_secs()), [0, 300, 60]);
    assert_eq!(drain.volume_detach_timeout, None);
    assert_eq!(flags.policy(Policy::default()), Policy::default());
    assert_eq!(flags.policy.max_unschedulable_pods, None);
}

#[test]
fn every_value_reaches_the_library() {
    let flags = read(&[
        ("DRAIN_STRATEGY", " Replace-First\r\n"),
        ("DRAIN_DELAY", "15"),
        ("DRAIN_WAIT_TIMEOUT", "1h"),
        ("ON_DEADLINE", "DELETE"),
        ("FINAL_WINDOW", "90s"),
        ("DRAIN_CRITICAL_PODS_LAST", "true"),
        ("WAIT_FOR_VOLUME_DETACH", "true"),
        ("MAINTENANCE_LEAD_TIME", "2h"),
        ("REBALANCE_TTL", "30m"),
        ("MAX_UNSCHEDULABLE_PODS", "0"),
    ])
    .unwrap();
    let (drain, policy) = (flags.drain_settings(), flags.policy(Policy::default()));
    let seconds = |count| Some(Duration::from_secs(count));
    assert_eq!(drain.strategy, Strategy::ReplaceFirst);
    assert!(drain.delete_on_deadline && drain.critical_last && !drain.daemon_sets_last);
    let times = [drain.delay, drain.wait_timeout, drain.final_window];
    assert_eq!(times.map(|time| time.as_secs()), [15, 3600, 90]);
    assert_eq!(drain.volume_detach_timeout, seconds(120));
    assert_eq!(policy.maintenance_lead_time, seconds(7200));
    assert_eq!(policy.rebalance_ttl, seconds(1800));
    assert_eq!(flags.policy.max_unschedulable_pods, Some(0));
    let flags = read(&[("DRAIN_DAEMON_SETS_LAST", "1")]).unwrap();
    assert!(flags.drain_settings().daemon_sets_last);
}

#[test]
fn event_actions_beat_older_flags_and_cordon_only_caps_them() {
    use Action::{Cordon, Drain, Ignore, Notify, Taint};
    use Kind::{CapacityReservation, Maintenance, Rebalance, ScaleIn, Spot, StateChange};
    let actions = "Rebalance = DRAIN, maintenance=taint,scale_in=notify,\nstate-change=ignore,\
                   capacity-reservation=cordon,";
    let kinds = [
        Spot,
        Rebalance,
        Maintenance,
        ScaleIn,
        StateChange,
        CapacityReservation,
    ];
    for (cordon_only, expected) in [
        ("false", [Drain, Drain, Taint, Notify, Ignore, Cordon]),
        ("true", [Cordon, Cordon, Taint, Notify, Ignore, Cordon]),
    ] {
        let flags = read(&[("EVENT_ACTIONS", actions), ("CORDON_ONLY", cordon_only)]).unwrap();
        let mut older = Policy::default();
        older.actions.insert(Rebalance, Cordon);
        let policy = flags.policy(older);
        assert_eq!(kinds.map(|kind| policy.action(kind)), expected);
    }
}

#[test]
fn a_bad_value_is_refused_with_its_cause() {
    for (name, value, cause) in [
        ("DRAIN_STRATEGY", "surge", "replace-first"),
        ("ON_DEADLINE", "kill", "wait, delete"),
        ("DRAIN_DELAY", "-1", "negative"),
        ("REBALANCE_TTL", "0", "more than zero"),
        ("MAX_UNSCHEDULABLE_PODS", "-1", "-1"),
        ("EVENT_ACTIONS", "spot", "kind=action"),
        ("EVENT_ACTIONS", "launch=drain", "launch is not one of spot"),
        ("EVENT_ACTIONS", "spot=evict", "evict is not one of ignore"),
        ("EVENT_ACTIONS", "spot=drain,spot=taint", "two actions"),
    ] {
        let refusal = read(&[(name, value)]).unwrap_err();
        assert!(
            refusal.contains(name) && refusal.contains(cause),
            "{refusal}"
        );
    }
}
