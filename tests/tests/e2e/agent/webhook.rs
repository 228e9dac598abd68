//! The agent's notifications.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use http::StatusCode;
use jiff::Timestamp;
use nth_tests::fixtures::PodSpec;
use nth_tests::imds::{Maintenance, path};
use nth_tests::process::{Process, scratch_dir};
use nth_tests::webhook::Receiver;
use nth_tests::{ports, wait};
use serde_json::json;

use crate::scene::{QUIET, STATE, Scene};

async fn stop(mut agent: Process) -> Result<String> {
    agent.terminate()?;
    assert!(agent.exit_status().await?.success());
    Ok(agent.log())
}

#[tokio::test]
async fn the_default_body_is_json_and_outlasts_throttling_and_is_not_repeated() -> Result<()> {
    const NASTY: &str = "a \"quote\", a \\ and\na <line> {{ .Kind }} é";
    let scene = Scene::new("webhook-default").await?;
    let receiver = Receiver::start().await?;
    receiver.refuse(StatusCode::TOO_MANY_REQUESTS, Some(2));
    receiver.refuse(StatusCode::BAD_GATEWAY, None);
    let (url, nowhere) = (
        receiver.url(),
        format!("http://{}", ports::refusing_address()?),
    );
    let no_certificates = scratch_dir("no-certificates")?.display().to_string();
    let env = [
        ("WEBHOOK_URL", url.as_str()),
        ("ENABLE_SCHEDULED_EVENT_DRAINING", "true"),
        ("HTTP_PROXY", &nowhere),
        ("SSL_CERT_DIR", &no_certificates),
        ("LOG_LEVEL", "debug"),
    ];
    let agent = scene.agent(&env).await?;
    let mut event =
        Maintenance::new("instance-event-1", "system-reboot", Timestamp::now()).to_json();
    event["Description"] = NASTY.into();
    scene
        .imds
        .set_body(path::MAINTENANCE, json!([event]).to_string());

    let posts = receiver.wait_for(3).await?;
    assert!(posts[1].at - posts[0].at >= Duration::from_secs(2));
    assert_eq!(posts[2].headers["content-type"], "application/json");
    let body = posts[2].json()?;
    let text = body["text"].as_str().context("no text")?;
    let start = format!(
        "[NTH][Instance Interruption] EventID: instance-event-1 - Kind: SCHEDULED_EVENT - Instance: {} - Node: {} - ",
        scene.instance_id, scene.name
    );
    assert!(
        text.starts_with(&start) && text.contains(NASTY) && text.ends_with(" +0000 UTC"),
        "{text}"
    );

    scene
        .wait_for_marks("the record of the delivery", |marks| {
            marks.annotations[STATE].contains(r#""notified":true"#)
        })
        .await?;
    assert!(!stop(agent).await?.contains("s3cret"));
    let _agent = scene.agent(&env).await?;
    wait::holds(QUIET, "nothing is repeated", async || {
        Ok(receiver.posts().len() == 3)
    })
    .await
}

#[tokio::test]
async fn a_successor_sends_what_a_dead_receiver_missed_through_a_proxy() -> Result<()> {
    let scene = Scene::new("webhook-proxy").await?;
    scene.run(PodSpec::new("resident")).await?;
    let url = format!("http://{}/hooks/s3cret", ports::refusing_address()?);
    let mut env = vec![
        ("WEBHOOK_URL", url.as_str()),
        ("WEBHOOK_HEADERS", r#"{"X-Key":"s3cret"}"#),
    ];
    let mut agent = scene.agent(&env).await?;
    scene.imds.raise_spot();
    scene.wait_until_gone("resident").await?;
    agent.wait_for_log("will be tried again").await?;
    let log = stop(agent).await?;
    assert!(
        log.contains("not delivered") && !log.contains("s3cret"),
        "{log}"
    );

    let proxy = Receiver::start().await?;
    let address = format!("tcp://{}", proxy.address);
    env.push(("WEBHOOK_PROXY", &address));
    let agent = scene.agent(&env).await?;
    let post = proxy.wait_for(1).await?.remove(0);
    assert_eq!(post.target, url);
    assert_eq!(post.headers["x-key"], "s3cret");
    assert!(!post.headers.contains_key("content-type"));
    assert!(
        post.body.contains(&format!("Node: {}", scene.name)),
        "{post:?}"
    );
    stop(agent).await?;
    assert_eq!(proxy.posts().len(), 1);
    Ok(())
}

#[tokio::test]
async fn phases_follow_a_changing_file_and_the_last_is_flushed() -> Result<()> {
    let scene = Scene::new("webhook-phases").await?;
    scene.run_guarded("guarded").await?;
    let receiver = Receiver::start().await?;
    let file = scratch_dir("template")?.join("body");
    fs::write(&file, "{{ .Phase }} {{ .NodeName }} {{ .PodsLeft }}")?;
    let mut agent = scene
        .agent(&[
            ("WEBHOOK_URL", &receiver.url()),
            ("WEBHOOK_TEMPLATE", "loses to the file"),
            ("WEBHOOK_TEMPLATE_FILE", &file.display().to_string()),
            ("WEBHOOK_PHASES", "received, blocked, drained"),
            ("SHUTDOWN_GRACE_PERIOD", "600"),
        ])
        .await?;
    scene.imds.raise_spot();
    receiver.wait_for(2).await?;

    fs::write(&file, "{{ .Phase }} {{ .Pods }} {{ .PodsLeft }}")?;
    agent.terminate()?;
    scene.release("guarded").await?;
    assert!(agent.exit_status().await?.success());

    let bodies: Vec<_> = receiver.posts().into_iter().map(|post| post.body).collect();
    assert_eq!(
        bodies,
        [
            "received webhook-phases []",
            "blocked webhook-phases [guarded]",
            "drained [guarded] []"
        ]
    );
    Ok(())
}

#[tokio::test]
async fn an_overdue_drain_is_told_once_and_a_cancellation_on_request() -> Result<()> {
    let scene = Scene::new("webhook-overdue").await?;
    scene.run_guarded("guarded").await?;
    let receiver = Receiver::start().await?;
    let agent = scene
        .agent(&[
            ("WEBHOOK_URL", &receiver.url()),
            ("WEBHOOK_TEMPLATE", "{{ .Phase }} {{ .PodsLeft }}"),
            ("WEBHOOK_PHASES", "cancelled"),
            ("ENABLE_SCHEDULED_EVENT_DRAINING", "true"),
            ("NODE_TERMINATION_GRACE_PERIOD", "5"),
        ])
        .await?;
    let event = Maintenance::new("instance-event-1", "system-reboot", Timestamp::now());
    scene.imds.set_maintenance(std::slice::from_ref(&event));
    receiver.wait_for(1).await?;
    scene.release("guarded").await?;
    scene.wait_until_done().await?;
    scene.imds.set_maintenance(&[event.in_state("canceled")]);
    scene
        .wait_for_marks("the uncordon", |marks| !marks.cordoned)
        .await?;
    stop(agent).await?;

    let bodies: Vec<_> = receiver.posts().into_iter().map(|post| post.body).collect();
    assert_eq!(bodies, ["failed [guarded]", "cancelled []"]);
    Ok(())
}

#[tokio::test]
async fn a_bad_template_fails_at_start_with_its_position() -> Result<()> {
    let scene = Scene::new("webhook-bad").await?;
    let url = format!("http://{}", ports::refusing_address()?);
    for (template, culprit) in [
        ("s3cret\n\n{{ shout .Kind }}", "shout"),
        ("s3cret\n\n{{ .Knd }}", "Knd"),
    ] {
        let command =
            scene.agent_command(&[("WEBHOOK_URL", &url), ("WEBHOOK_TEMPLATE", template)])?;
        let mut agent = Process::spawn(command)?;
        assert_eq!(agent.exit_status().await?.code(), Some(1));
        let log = agent.log();
        let line = log
            .lines()
            .find(|line| line.contains("WEBHOOK_TEMPLATE"))
            .context(log.clone())?;
        assert!(
            line.contains("line 3, column") && line.contains(culprit) && !log.contains("s3cret"),
            "{log}"
        );
    }
    Ok(())
}
