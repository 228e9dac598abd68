//! Flags, variables, modes and logs, as an operator meets them.

use anyhow::{Context, Result};
use nth_tests::fixtures::PodSpec;
use nth_tests::kubelet::NodeSpec;
use nth_tests::process::Process;
use nth_tests::{product, wait};
use serde_json::Value;

use crate::scene::{self, ALL_MARKS, Env, SPOT_TAINT, Scene};

/// The exit code and output of an agent that has no cluster.
async fn run_alone(args: &[&str], env: Env<'_>) -> Result<(Option<i32>, String)> {
    let mut command = product::command(&product::binary("nth-agent")?)?;
    command.args(args).envs(env.iter().copied());
    let mut agent = Process::spawn(command)?.print_log_on_drop();
    Ok((agent.exit_status().await?.code(), agent.log()))
}

#[tokio::test]
async fn help_and_version_need_no_cluster() -> Result<()> {
    let (code, help) = run_alone(&["--help"], &[]).await?;
    assert_eq!(code, Some(0));
    for expected in [
        "--node-name",
        "--cordon-only",
        "INSTANCE_METADATA_URL",
        "--pod-selector",
    ] {
        assert!(help.contains(expected), "{expected} is missing");
    }
    assert!(
        help.lines()
            .filter(|line| line.ends_with(':') && !line.starts_with(' '))
            .count()
            > 3,
        "no groups"
    );

    let (code, version) = run_alone(&["--version"], &[]).await?;
    assert_eq!(code, Some(0));
    assert!(version.contains(env!("CARGO_PKG_VERSION")));
    Ok(())
}

#[tokio::test]
async fn bad_configuration_fails_at_start_and_names_the_setting() -> Result<()> {
    let node = ("NODE_NAME", "any");
    let cases: [(&[&str], Env, i32, &str); 8] = [
        (&["--no-such-flag"], &[node], 2, "no-such-flag"),
        (&["--metadata-tries=many"], &[node], 2, "metadata-tries"),
        (&[], &[], 1, "node-name"),
        (&[], &[node, ("CORDON_ONLY", "maybe")], 1, "cordon-only"),
        (&[], &[node, ("LOG_LEVEL", "loud")], 1, "log-level"),
        (
            &[],
            &[node, ("POD_SELECTOR", "tier in (web")],
            1,
            "pod-selector",
        ),
        (
            &[],
            &[node, ("INSTANCE_METADATA_URL", "not a url")],
            1,
            "metadata-url",
        ),
        (&[], &[node], 1, "kubeconfig"),
    ];
    for (args, env, expected_code, setting) in cases {
        let (code, output) = run_alone(args, env).await?;
        assert_eq!(code, Some(expected_code), "{args:?} {env:?}");
        let message = output
            .lines()
            .filter(|line| !line.contains("Starting"))
            .collect::<String>();
        assert!(
            message.to_lowercase().replace('_', "-").contains(setting),
            "{setting} is not named in {message}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_incumbents_spellings_work_and_flags_beat_variables() -> Result<()> {
    let scene = Scene::new("spellings").await?;
    scene.run(PodSpec::new("app")).await?;
    let env = [
        ("CORDON_ONLY", "1"),
        ("TAINT_NODE", "True"),
        ("DRY_RUN", ""),
        ("LOG_LEVEL", "Debug"),
    ];
    let mut command = scene.agent_command(&env)?;
    command.args(["-cordon-only=false", "-grace-period", "9"]);
    let _agent = scene::start(command).await?;

    scene.imds.raise_spot();

    assert_eq!(scene.wait_until_evicted("app").await?.as_secs(), 9);
    assert!(scene.marks().await?.taints.contains_key(SPOT_TAINT));
    Ok(())
}

#[tokio::test]
async fn cordon_only_evicts_nothing_and_logs_the_pods_that_stay() -> Result<()> {
    let scene = Scene::new("cordon-only").await?;
    scene.run(PodSpec::new("resident")).await?;
    let mut agent = scene.agent(&[("CORDON_ONLY", "true")]).await?;

    scene.imds.raise_spot();

    scene.wait_until_cordoned().await?;
    agent.wait_for_log("resident").await?;
    scene.pods_stay(&["resident"]).await
}

#[tokio::test]
async fn a_dry_run_says_what_it_would_do_and_writes_nothing() -> Result<()> {
    let scene = Scene::new("dry-run").await?;
    scene.run(PodSpec::new("resident")).await?;
    let before = scene.marks().await?;
    let mut agent = scene
        .agent(&[ALL_MARKS, &[("DRY_RUN", "true")]].concat())
        .await?;

    scene.imds.raise_spot();

    agent.wait_for_log("resident").await?;
    tokio::try_join!(scene.marks_stay(&before), scene.pods_stay(&["resident"]))?;
    let requests = scene.requests()?;
    assert!(
        requests
            .iter()
            .all(|r| !r.is_write() || r.uri.contains("dryRun")),
        "{requests:#?}"
    );
    Ok(())
}

#[tokio::test]
async fn json_logs_are_one_object_a_line_and_hold_no_secret() -> Result<()> {
    let scene = Scene::new("json-logs").await?;
    scene.run(PodSpec::new("resident")).await?;
    let webhook = format!(
        "http://{}/hooks/url-secret",
        nth_tests::ports::refusing_address()?
    );
    let mut agent = scene
        .agent(&[
            ("JSON_LOGGING", "true"),
            ("LOG_LEVEL", "debug"),
            ("WEBHOOK_URL", &webhook),
            ("WEBHOOK_HEADERS", r#"{"Authorization":"header-secret"}"#),
        ])
        .await?;
    scene.imds.raise_spot();
    scene.wait_until_gone("resident").await?;
    agent.terminate()?;
    agent.exit_status().await?;

    let log = agent.log();
    for line in log.lines() {
        let entry: Value =
            serde_json::from_str(line).with_context(|| format!("not JSON: {line}"))?;
        assert!(
            ["level", "time", "message"]
                .iter()
                .all(|field| entry[field].is_string()),
            "{line}"
        );
    }
    let settings = log
        .lines()
        .find(|line| line.contains("Starting"))
        .context("the settings were not logged")?;
    assert!(
        settings.contains(&scene.name) && settings.contains(&scene.imds.url()),
        "{settings}"
    );
    assert!(log.contains("resident") && log.contains("SPOT_ITN"));
    for secret in [
        "url-secret",
        "header-secret",
        "testbed-secret-key",
        &scene.account.token,
    ] {
        assert!(!log.contains(secret), "{secret} was logged");
    }
    Ok(())
}

#[tokio::test]
async fn a_set_request_rate_is_honoured() -> Result<()> {
    const PODS: usize = 8;
    let scene = Scene::new("qps").await?;
    for number in 0..PODS {
        scene.run(PodSpec::new(&format!("app-{number}"))).await?;
    }
    let _agent = scene
        .agent(&[("KUBE_API_QPS", "2"), ("KUBE_API_BURST", "1")])
        .await?;
    let raised = jiff::Timestamp::now();

    scene.imds.raise_spot();

    wait::until("an empty node", async || {
        Ok(scene.namespace.pods_on(&scene.name).await?.is_empty())
    })
    .await?;
    // A lower bound, which a busy machine cannot break.
    let least = jiff::SignedDuration::from_millis(500 * (PODS as i64 - 1));
    assert!(raised.duration_until(jiff::Timestamp::now()) >= least);
    Ok(())
}

#[tokio::test]
async fn the_node_is_found_by_its_hostname_label() -> Result<()> {
    let scene = Scene::new("by-hostname").await?;
    let node = NodeSpec {
        hostname: "ip-10-1-2-3".into(),
        ..NodeSpec::new("by-hostname-other-name", &scene.name)
    };
    scene.kubelet.register(&node).await?;
    let imds = nth_tests::imds::Imds::start(&node.instance_id).await?;
    let _agent = scene
        .agent(&[
            ("NODE_NAME", "ip-10-1-2-3.ec2.internal"),
            ("INSTANCE_METADATA_URL", &imds.url()),
        ])
        .await?;

    imds.raise_spot();

    wait::until("the cordon", async || {
        Ok(scene.marks_of(&node.name).await?.cordoned)
    })
    .await
}
