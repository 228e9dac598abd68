//! The report of each interruption.

mod archive;
mod awkward;
mod measures;
mod once;

use anyhow::{Context, Result};
use nth_tests::cluster::Role;
use nth_tests::process::Process;
use nth_tests::wait;
use serde_json::Value;

use crate::scene::Scene;

const JSON_LOGS: (&str, &str) = ("JSON_LOGGING", "true");

fn keep(namespace: &str) -> [(&str, &str); 2] {
    [("KEEP_REPORTS", "true"), ("REPORTS_NAMESPACE", namespace)]
}

fn keeper(role: Role) -> Role {
    role.allow(
        "",
        "configmaps",
        &["get", "list", "create", "update", "delete"],
    )
}

/// The reports in a log of JSON lines.
fn logged(handler: &Process) -> Vec<Value> {
    let log = handler.log();
    let lines = log
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let reports = lines.map(|mut line| line["report"].take());
    reports.filter(Value::is_object).collect()
}

async fn first_logged(handler: &Process) -> Result<Value> {
    wait::until_some("a report", async || Ok(logged(handler).into_iter().next())).await
}

fn workload<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut all = report["workloads"].as_array().into_iter().flatten();
    let found = all.find(|it| it["name"].as_str().is_some_and(|it| it.ends_with(name)));
    found.unwrap_or_else(|| panic!("no {name} in {report:#}"))
}

/// What `report` prints of the scene's own namespace, once `check` holds.
async fn kept_when(scene: &Scene, check: impl Fn(&Value) -> bool) -> Result<Value> {
    let (env, mut last) = ([("REPORTS_NAMESPACE", &*scene.name)], Value::Null);
    let waited = wait::until("the kept reports", async || {
        last = serde_json::from_str(&scene.command(&["report", "-o", "json"], &env).await?.1)?;
        Ok(check(&last))
    });
    waited.await.with_context(|| format!("{last:#}"))?;
    Ok(last)
}
