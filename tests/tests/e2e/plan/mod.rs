//! `plan`, and whether a real drain then agrees with it.

mod room;

use std::collections::BTreeMap;
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use nth_tests::cluster::Role;
use nth_tests::fixtures::PodSpec;
use nth_tests::kubelet::{POOL_LABEL, Step};
use nth_tests::product;
use serde_json::{Value, json};

use crate::scene::{Env, Scene};

const STRATEGY: &str = "aws-node-termination-handler/drain-strategy";
const SKIP: &str = "aws-node-termination-handler/skip-drain";

async fn run(mut command: Command, args: &[&str]) -> Result<Output> {
    command.arg("plan").args(args);
    Ok(tokio::task::spawn_blocking(move || command.output()).await??)
}

/// The exit code, and the plan for the scene's node.
async fn plan(scene: &Scene, env: Env<'_>) -> Result<(Option<i32>, Value)> {
    let output = run(
        scene.agent_command(env)?,
        &[&scene.name, "--output", "json"],
    )
    .await?;
    let plan = serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?;
    Ok((output.status.code(), plan))
}

fn pods(plan: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let pods = plan["nodes"][0]["pods"].as_array().into_iter().flatten();
    pods.filter_map(|pod| Some((pod["name"].as_str()?, pod)))
}

fn of(plan: &Value, app: &str, field: &str) -> Value {
    let pods = pods(plan).filter(|(name, _)| name.starts_with(app));
    pods.map(|(_, pod)| pod[field].clone()).collect()
}

#[tokio::test]
async fn a_real_drain_does_what_the_plan_said() -> Result<()> {
    let scene = Scene::with_role("plan-drain", Role::strategies()).await?;
    let namespace = &scene.namespace;
    let apps = [
        ("web", "replace-first", 1),
        ("api", "paced", 2),
        ("cache", "evict", 2),
        ("shop", "evict", 2),
    ];
    for (app, strategy, replicas) in apps {
        let pod = PodSpec::new(app)
            .in_pool(&scene.name)
            .annotation(STRATEGY, strategy);
        namespace
            .deployment(pod.starts_in(Duration::from_secs(2)), replicas)
            .await?;
    }
    let db = PodSpec::new("db")
        .in_pool(&scene.name)
        .annotation(STRATEGY, "replace-first");
    namespace.stateful_set(db, 1).await?;
    scene.run(PodSpec::new("slow").grace(300)).await?;
    scene
        .run(PodSpec::new("skipped").annotation(SKIP, "true"))
        .await?;
    scene.run_guarded("guarded").await?;
    scene.run(PodSpec::new("twice")).await?;
    namespace.budget("twice", 0).await?;
    let second = json!({"metadata": {"name": "twice-more"}, "spec": {"minAvailable": 0, "selector": {"matchLabels": {"app": "twice"}}}});
    nth_tests::fixtures::create(&namespace.api::<PodDisruptionBudget>(), second).await?;
    for (app, _, replicas) in apps.into_iter().chain([("db", "", 1)]) {
        namespace.wait_until_running(app, replicas as usize).await?;
    }
    for app in ["web", "shop"] {
        namespace.budget(app, 1).await?;
    }
    let spare = scene.add_spare_node().await?;

    let (code, plan) = plan(&scene, &[]).await?;
    assert_eq!(code, Some(1));
    assert_eq!(plan["unknowns"], json!([]));
    for (app, field, expected) in [
        ("web", "fate", json!(["replaced"])),
        ("cache", "order", json!([1, 1])),
        (
            "db",
            "fallback",
            json!(["it is paced instead of replaced first: it does not belong to a Deployment"]),
        ),
        ("slow", "graceFits", json!([false])),
        ("skipped", "fate", json!(["stays"])),
        (
            "guarded",
            "reason",
            json!(["budget guarded allows no disruption"]),
        ),
        ("twice", "budgets", json!([["twice", "twice-more"]])),
        ("twice", "fate", json!(["blocked"])),
    ] {
        assert_eq!(of(&plan, app, field), expected, "{app}: {plan:#}");
    }

    for app in ["api", "shop"] {
        let order = of(&plan, app, "order");
        assert!(order[0].as_u64() < order[1].as_u64(), "{app}: {plan:#}");
    }

    let mut processor = product::command(&product::binary("nth-queue-processor")?)?;
    processor.env("KUBECONFIG", &scene.account.kubeconfig);
    let ranking = run(
        processor,
        &["--selector", &format!("{POOL_LABEL}={}", scene.name)],
    )
    .await?;
    let text = String::from_utf8(ranking.stdout)?;
    let rows: Vec<Vec<_>> = text
        .lines()
        .map(|line| line.split_whitespace().take(5).collect())
        .collect();
    assert_eq!(rows[3], [&*scene.name, "12", "2", "2", "1"], "{text}");
    assert_eq!(rows[4], [&*spare, "0", "0", "0", "0"], "{text}");
    assert!(!scene.requests()?.iter().any(|request| request.is_write()));

    let _agent = scene.agent(&[]).await?;
    scene.imds.raise_spot();
    let mut staying = Vec::new();
    for (name, pod) in pods(&plan) {
        if pod["order"].is_null() {
            staying.push(name);
        } else {
            assert_eq!(
                pod["graceSeconds"],
                scene.wait_until_evicted(name).await?.as_secs()
            );
        }
    }
    scene.pods_stay(&staying).await?;

    let (mut ready, mut down, mut stopped) = (BTreeMap::<_, i32>::new(), Vec::new(), Vec::new());
    for event in scene.kubelet.timeline() {
        let count = ready.entry(event.app.clone()).or_default();
        match event.step {
            Step::Ready => *count += 1,
            Step::AskedToStop { .. } => {
                *count -= 1;
                down.extend((*count == 0 && event.app != "slow").then_some(event.app));
                stopped.push(event.name);
            }
            _ => {}
        }
    }
    down.sort();
    assert_eq!(down, ["cache", "db"]);
    let outages = json!([
        {"workload": "plan-drain/deployments/cache", "replicas": 2},
        {"workload": "plan-drain/statefulsets/db", "replicas": 1},
    ]);
    assert_eq!(plan["nodes"][0]["outages"], outages);
    stopped.retain(|name| name.starts_with("api"));
    assert_eq!(json!(stopped), of(&plan, "api", "name"));
    Ok(())
}

#[tokio::test]
async fn unreadable_budgets_are_unknown_and_the_policy_is_respected() -> Result<()> {
    let scene = Scene::new("plan-unknown").await?;
    scene.run_guarded("guarded").await?;
    scene.run(PodSpec::new("local").with_local_data()).await?;

    let output = run(scene.agent_command(&[])?, &[&scene.name]).await?;
    let text = String::from_utf8(output.stdout)?;
    assert_eq!(output.status.code(), Some(0), "{text}");
    assert!(text.contains("Unknown: poddisruptionbudgets"), "{text}");
    assert!(!text.contains("No problem"), "{text}");

    for (setting, action) in [
        (("CORDON_ONLY", "true"), "cordon"),
        (("ENABLE_SPOT_INTERRUPTION_DRAINING", "false"), "ignore"),
    ] {
        let (_, plan) = plan(&scene, &[setting]).await?;
        assert_eq!(plan["action"], action);
        assert_eq!(of(&plan, "", "fate"), json!(["stays", "stays"]));
    }

    let (code, plan) = plan(&scene, &[("DELETE_LOCAL_DATA", "false")]).await?;
    assert_eq!(code, Some(1));
    assert_eq!(of(&plan, "local", "fate"), json!(["blocked"]));
    assert_eq!(of(&plan, "guarded", "fate"), json!(["evicted"]));
    assert_eq!(of(&plan, "guarded", "budgets"), json!([null]));

    let absent = run(scene.agent_command(&[])?, &["plan-absent"]).await?;
    assert!(!absent.status.success());
    assert!(String::from_utf8(absent.stderr)?.contains("no node is named"));
    Ok(())
}

#[tokio::test]
async fn a_blocked_pod_is_shown_as_deleted_when_the_deadline_overrides_budgets() -> Result<()> {
    let scene = Scene::with_role("plan-delete", Role::strategies()).await?;
    scene.run_guarded("guarded").await?;
    let (code, plan) = plan(&scene, &[("ON_DEADLINE", "delete")]).await?;
    assert_eq!(code, Some(1));
    assert_eq!(of(&plan, "guarded", "fate"), json!(["deleted"]));
    Ok(())
}
