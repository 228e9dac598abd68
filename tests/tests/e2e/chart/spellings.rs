//! The chart takes a value if the program does, and refuses it if the program does.

use anyhow::Result;
use nth_tests::{imds::path, process::Process, wait};
use serde_json::json;

use super::render::render;
use crate::scene::Scene;

/// A value, its variable, spellings that both must take, and spellings that both must refuse.
const CASES: &[(&str, &str, &[&str], &[&str])] = &[
    (
        "drainStrategy",
        "DRAIN_STRATEGY",
        &["ReplaceFirst", " replace_first"],
        &["replace"],
    ),
    ("logLevel", "LOG_LEVEL", &["Warning"], &["verbose"]),
    (
        "drainDelay",
        "DRAIN_DELAY",
        &["+5", "1h 30m", "2 minutes", "PT1M", "500us"],
        &["5 weeks"],
    ),
    (
        "eventActions",
        "EVENT_ACTIONS",
        &["Scale_In = Drain, spot=cordon,"],
        &["spot=drian", "sopt=drain", "spot"],
    ),
    (
        "webhookPhases",
        "WEBHOOK_PHASES",
        &["Blocked canceled,report"],
        &["done"],
    ),
    ("onDeadline", "ON_DEADLINE", &["Delete "], &["kill"]),
    ("cordonOnly", "CORDON_ONLY", &["T"], &["yes"]),
];

/// With settings that it accepts, it polls instance metadata.
async fn program_takes(scene: &Scene, variable: &str, text: &str) -> Result<bool> {
    let env = [("WEBHOOK_URL", "http://127.0.0.1:1"), (variable, text)];
    let before = scene.imds.requests(path::MAINTENANCE);
    let mut agent = Process::spawn(scene.agent_command(&env)?)?;
    wait::until_some("the agent to poll or to exit", async || {
        let polls = scene.imds.requests(path::MAINTENANCE) > before;
        Ok((polls || agent.ensure_running().is_err()).then_some(polls))
    })
    .await
}

#[tokio::test]
async fn the_chart_and_the_program_agree() -> Result<()> {
    let scene = Scene::new("chart-spellings").await?;
    for (value, variable, good, bad) in CASES {
        for text in good.iter().chain(*bad) {
            let chart = render(json!({*value: text})).await.is_ok();
            let verdicts = [chart, program_takes(&scene, variable, text).await?];
            assert_eq!(verdicts, [good.contains(text); 2], "{value}: {text:?}");
        }
    }
    render(json!({"taintEffect": "noexecute"})).await.map(drop)
}

#[tokio::test]
async fn every_spelling_of_a_strategy_brings_its_permissions() -> Result<()> {
    let by_variable = json!([{"name": "DRAIN_STRATEGY", "value": "replace first"}]);
    for values in [
        json!({"drainStrategy": "ReplaceFirst"}),
        json!({"extraEnv": by_variable}),
        json!({"rbac": {"extraStrategies": ["Replace_First"]}}),
    ] {
        assert!(
            render(values.clone()).await?.contains("networkpolicies"),
            "{values}"
        );
    }
    Ok(())
}
