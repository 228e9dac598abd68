use super::*;
use nth_ops::flags::{Mode, parse};

const QUEUE: (&str, &str) = ("QUEUE_URL", "http://127.0.0.1:1/123456789012/nth");
const DEFAULT_TAG: &str = "aws-node-termination-handler/managed";

/// The checked settings, or why they are refused.
fn read(variables: &[(&str, &str)]) -> Result<Settings, String> {
    let environment = |name: &str| {
        let found = variables.iter().find(|(key, _)| *key == name);
        found.map(|(_, value)| value.into())
    };
    let parsed = parse::<Settings>(Mode::Queue, [], environment).map_err(|stop| {
        assert_eq!(stop.exit_code(), 1);
        stop.to_string()
    })?;
    parsed.settings.check()?;
    Ok(parsed.settings)
}

fn aws(variables: &[(&str, &str)]) -> nth_sqs::Settings {
    read(&[variables, &[QUEUE]].concat()).unwrap().aws()
}

fn tag(text: &str) -> Option<ManagedTag> {
    Some(text.parse().unwrap())
}

#[test]
fn defaults_hold_also_when_a_chart_spells_them_out() {
    let spelled_out = [
        QUEUE,
        ("NODE_NAME", "node-a"),
        ("ENABLE_SQS_TERMINATION_DRAINING", "true"),
        ("AWS_REGION", ""),
        ("AWS_ENDPOINT", ""),
        ("CHECK_ASG_TAG_BEFORE_DRAINING", "true"),
        ("CHECK_TAG_BEFORE_DRAINING", "true"),
        ("MANAGED_ASG_TAG", DEFAULT_TAG),
        ("MANAGED_TAG", DEFAULT_TAG),
        ("USE_PROVIDER_ID", "false"),
        ("WORKERS", "10"),
        ("COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS", "-1"),
        ("DELETE_SQS_MSG_IF_NODE_NOT_FOUND", "false"),
        ("HEARTBEAT_INTERVAL", "-1"),
        ("HEARTBEAT_UNTIL", "-1"),
        ("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "20"),
    ];
    for variables in [&[QUEUE][..], &spelled_out] {
        let settings = read(variables).unwrap();
        assert_eq!(settings.policy().workers, 10);
        assert!(!settings.polls.poll_spot_requests && !settings.polls.poll_lifecycle_state);
        let aws = settings.aws();
        assert_eq!((aws.region, aws.endpoint), (None, None));
        assert_eq!(aws.managed_tag, tag(DEFAULT_TAG));
        assert_eq!(aws.complete_delay, Duration::ZERO);
        assert_eq!(aws.heartbeat_interval, None);
        assert_eq!(aws.heartbeat_until.as_secs(), 172_800);
        assert_eq!(aws.visibility_timeout.as_secs(), 20);
        assert!(!aws.delete_if_node_not_found && !aws.dry_run);
    }
}

#[test]
fn every_value_reaches_the_library() {
    let aws = aws(&[
        ("AWS_REGION", "eu-west-1"),
        ("AWS_ENDPOINT", "localhost:4566"),
        ("COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS", "7"),
        ("HEARTBEAT_INTERVAL", "1m"),
        ("HEARTBEAT_UNTIL", "60"),
        ("SQS_MSG_VISIBILITY_TIMEOUT_SEC", " 119\r\n"),
        ("DELETE_SQS_MSG_IF_NODE_NOT_FOUND", "True"),
        ("DRY_RUN", "1"),
    ]);
    assert_eq!(aws.queue_url.as_deref(), Some(QUEUE.1));
    assert_eq!(aws.region.as_deref(), Some("eu-west-1"));
    assert_eq!(aws.endpoint.as_deref(), Some("https://localhost:4566"));
    assert_eq!(aws.complete_delay.as_secs(), 7);
    assert_eq!(aws.heartbeat_interval, Some(Duration::from_secs(60)));
    assert_eq!(aws.heartbeat_until.as_secs(), 60);
    assert_eq!(aws.visibility_timeout.as_secs(), 119);
    assert!(aws.delete_if_node_not_found && aws.dry_run);
    let settings = read(&[QUEUE, ("WORKERS", "3")]).unwrap();
    assert_eq!(settings.policy().workers, 3);
}

#[test]
fn a_deprecated_tag_setting_counts_only_without_its_successor() {
    let old = ("MANAGED_ASG_TAG", "old");
    let old_off = ("CHECK_ASG_TAG_BEFORE_DRAINING", "false");
    for (variables, expected) in [
        (&[old][..], tag("old")),
        (&[old, ("MANAGED_TAG", "cluster=blue")], tag("cluster=blue")),
        (&[old_off], None),
        (&[("CHECK_TAG_BEFORE_DRAINING", "false")], None),
        (
            &[old_off, ("CHECK_TAG_BEFORE_DRAINING", "true")],
            tag(DEFAULT_TAG),
        ),
    ] {
        assert_eq!(aws(variables).managed_tag, expected, "{variables:?}");
    }
}

#[test]
fn ranges_end_where_they_should() {
    for (name, allowed, refused) in [
        ("WORKERS", &["1", "5000"][..], &["0", "-1", "many"][..]),
        (
            "SQS_MSG_VISIBILITY_TIMEOUT_SEC",
            &["1", "119"],
            &["0", "-1", "120", "1.5"],
        ),
        (
            "HEARTBEAT_INTERVAL",
            &["30", "3600", "-1"],
            &["29", "3601", "0", "-2"],
        ),
        (
            "HEARTBEAT_UNTIL",
            &["60", "172800", "-1"],
            &["59", "172801", "0"],
        ),
        ("MANAGED_TAG", &["a", "a=b"], &["=b"]),
        ("QUEUE_URL", &[QUEUE.1], &["my-queue", "arn:aws:sqs:::nth"]),
        ("AWS_ENDPOINT", &["http://[::1]:1"], &["ftp://localhost"]),
    ] {
        let with = |value| read(&[(name, value), QUEUE, ("HEARTBEAT_INTERVAL", "30")]);
        for value in allowed {
            assert!(with(value).is_ok(), "{name}={value}");
        }
        for value in refused {
            let refusal = with(value).unwrap_err();
            assert!(
                refusal.contains(name) && refusal.contains(value),
                "{refusal}"
            );
        }
    }
}

#[test]
fn a_stopped_instance_keeps_its_node_unless_asked() {
    let with = |value| {
        let settings = read(&[QUEUE, ("ON_INSTANCE_STOPPED", value)]);
        settings.map(|settings| settings.instances.on_instance_stopped)
    };
    assert_eq!(with(""), Ok(OnStopped::Nothing));
    assert_eq!(with("Taint"), Ok(OnStopped::Taint));
    assert_eq!(with("delete-node"), Ok(OnStopped::DeleteNode));
    assert!(with("delete").unwrap_err().contains("delete-node"));
}

#[test]
fn settings_must_go_together() {
    let (poll, until) = (("POLL_LIFECYCLE_STATE", "true"), ("HEARTBEAT_UNTIL", "60"));
    for (variables, cause) in [
        (&[][..], "QUEUE_URL is required"),
        (&[poll], "LIFECYCLE_HOOK_NAME"),
        (&[QUEUE, until], "needs --heartbeat-interval"),
        (&[QUEUE, until, ("HEARTBEAT_INTERVAL", "61")], "less than"),
    ] {
        let refusal = read(variables).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(read(&[("POLL_SPOT_REQUESTS", "true")]).is_ok());
    assert!(read(&[poll, ("LIFECYCLE_HOOK_NAME", "drain")]).is_ok());
}
