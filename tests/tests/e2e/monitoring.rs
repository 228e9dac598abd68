//! Metrics and probes of the agent, and what both modes' tests of them share.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use nth_tests::imds::{Fault, Maintenance};
use nth_tests::process::Process;
use nth_tests::proxy::{FaultProxy, Link};
use nth_tests::{ports, wait};
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};

use crate::scene::{Scene, start};

const ALERTS: &str = include_str!("../../../deploy/helm/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../deploy/helm/monitoring/dashboard.json");
const MANUAL: &str = include_str!("../../../docs/metrics.md");

pub const DRAINED: &[&str] = &[r#"node_action="cordon-and-drain""#, SUCCESS];
pub const SUCCESS: &str = r#"node_status="success""#;

pub struct Endpoints {
    pub metrics: SocketAddr,
    pub probes: SocketAddr,
}

impl Endpoints {
    /// Turns both servers on.
    pub fn on(command: &mut Command, metrics: SocketAddr, probes: SocketAddr) -> Self {
        command
            .env("ENABLE_PROMETHEUS_SERVER", "true")
            .env("PROMETHEUS_SERVER_PORT", metrics.port().to_string())
            .env("ENABLE_PROBES_SERVER", "true")
            .env("PROBES_SERVER_PORT", probes.port().to_string());
        Self { metrics, probes }
    }

    pub async fn scrape(&self) -> Result<String> {
        let (status, text) = get(self.metrics, "/metrics").await?;
        ensure!(
            status == 200 && text.ends_with("# EOF\n"),
            "{status} {text}"
        );
        Ok(text)
    }

    /// The value of the first series with this name and these labels.
    pub async fn value(&self, name: &str, labels: &[&str]) -> Result<Option<f64>> {
        let text = self.scrape().await?;
        let mut series = text.lines().filter(|line| name_of(line) == name);
        let line = series.find(|line| labels.iter().all(|label| line.contains(label)));
        Ok(line.and_then(|line| line.rsplit(' ').next()?.parse().ok()))
    }

    pub async fn wait_for(&self, name: &str, labels: &[&str], value: f64) -> Result<()> {
        let what = format!("{name} {labels:?} to be {value}");
        let waited = wait::until(&what, async || {
            Ok(self.value(name, labels).await? == Some(value))
        })
        .await;
        waited.context(self.scrape().await?)
    }

    /// Waits until readiness has this status and the source this health; returns the source.
    pub async fn wait_for_readiness(
        &self,
        status: u16,
        source: &str,
        healthy: bool,
    ) -> Result<Value> {
        wait::until_some(
            &format!("{status} with {source} at {healthy}"),
            async || {
                let (answered, body) = get(self.probes, "/readyz").await?;
                let body: Value = serde_json::from_str(&body)?;
                ensure!(body["ready"] == (answered == 200), "{answered} {body}");
                let mut sources = body["sources"].as_array().into_iter().flatten();
                let found =
                    sources.find(|found| found["name"] == source && found["healthy"] == healthy);
                Ok(found.filter(|_| answered == status).cloned())
            },
        )
        .await
    }

    /// The metrics that the alerts, the dashboard or the manual name, and that are not served.
    pub async fn unserved(&self) -> Result<Vec<String>> {
        let text = self.scrape().await?;
        let served: BTreeSet<_> = text.lines().map(name_of).collect();
        let dashboard: Value = serde_json::from_str(DASHBOARD)?;
        let panels = dashboard["panels"].as_array().context("no panels")?;
        let targets = panels
            .iter()
            .flat_map(|panel| panel["targets"].as_array().into_iter().flatten());
        let queries = (targets.filter_map(|target| target["expr"].as_str())).chain(
            ALERTS
                .lines()
                .filter_map(|line| line.trim().strip_prefix("expr: ")),
        );
        let mut named = BTreeSet::new();
        for query in queries {
            let names = metrics_in(query);
            ensure!(!names.is_empty(), "found no metric in {query}");
            named.extend(names);
        }
        ensure!(named.len() > 10, "found only {named:?}");
        let rows = MANUAL
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next());
        // Rows that begin with a setting are in upper case.
        let is_metric = |name: &&str| name.contains('_') && name.starts_with(char::is_lowercase);
        named.extend(rows.filter(is_metric).map(str::to_owned));
        let is_served =
            |name: &str| served.contains(name) || served.contains(&*format!("{name}_bucket"));
        Ok(named.into_iter().filter(|name| !is_served(name)).collect())
    }
}

fn name_of(line: &str) -> &str {
    line.split(['{', ' ']).next().unwrap_or_default()
}

/// The words of a query that hold an underscore and are no function, label or range.
fn metrics_in(query: &str) -> Vec<String> {
    let mut query = query.to_owned();
    for (open, close) in [("{", '}'), ("[", ']'), ("by (", ')')] {
        while let Some((before, rest)) = query.split_once(open) {
            query = format!("{before} {}", rest.split_once(close).unwrap_or_default().1);
        }
    }
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let words = query.split_inclusive(|c| !is_word(c));
    words
        .filter(|word| word.contains('_') && !word.ends_with('(') && !word.starts_with('_'))
        .map(|word| word.trim_end_matches(|c| !is_word(c)).to_owned())
        .collect()
}

pub async fn get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let response = client.get(format!("http://{address}{path}")).send().await?;
    Ok((response.status().as_u16(), response.text().await?))
}

#[tokio::test]
async fn the_agent_counts_a_blocked_drain_and_an_uncordon() -> Result<()> {
    let scene = Scene::new("metrics").await?;
    scene.run_guarded("app").await?;
    let mut command = scene.agent_command(&[("ENABLE_SCHEDULED_EVENT_DRAINING", "true")])?;
    let served = Endpoints::on(&mut command, ports::free_address()?, ports::free_address()?);
    let _agent = start(command).await?;
    served.wait_for("actions_total", DRAINED, 0.0).await?;

    let soon = Timestamp::now() + SignedDuration::from_secs(60);
    let reboot = Maintenance::new("instance-event-1", "system-reboot", soon);
    scene.imds.set_maintenance(std::slice::from_ref(&reboot));
    served.wait_for("nth_drains_blocked", &[], 1.0).await?;
    served.wait_for("nth_drains_in_progress", &[], 1.0).await?;
    scene.release("app").await?;
    let scope = r#"otel_scope_name="aws.node.termination.handler""#;
    let by_node = [DRAINED, &[scope, r#"node_name="metrics""#]].concat();
    served.wait_for("actions_node_total", &by_node, 1.0).await?;
    scene.imds.set_maintenance(&[reboot.in_state("canceled")]);
    for (name, labels, value) in [
        ("actions_total", DRAINED, 1.0),
        ("actions_total", &["pre-drain", SUCCESS], 1.0),
        ("actions_total", &["uncordon", SUCCESS], 1.0),
        ("nth_pods_total", &["evicted"], 1.0),
        ("nth_pods_total", &["blocked"], 1.0),
        ("nth_pods_total", &["gone"], 1.0),
        ("nth_drains_blocked", &[], 0.0),
        ("nth_drains_in_progress", &[], 0.0),
        ("nth_notice_to_cordon_seconds_count", &[], 1.0),
        ("nth_notice_to_drained_seconds_count", &[], 1.0),
    ] {
        served.wait_for(name, labels, value).await?;
    }
    assert_eq!(served.unserved().await?, ["nth_queue_age_seconds"]);
    Ok(())
}

#[tokio::test]
async fn outages_fail_readiness_and_never_liveness() -> Result<()> {
    let scene = Scene::new("probes").await?;
    let mut proxy = FaultProxy::start(scene.plane.address()).await?;
    proxy.set(Link::Down).await?;
    let mut command = scene.agent_command(&[("PROBES_SERVER_ENDPOINT", "/:alive")])?;
    command.env(
        "KUBECONFIG",
        scene
            .plane
            .kubeconfig_via(&scene.account, proxy.address())?,
    );
    let address = ports::free_address()?;
    let served = Endpoints::on(&mut command, address, address);
    let _agent = start(command).await?;
    let live = (200, r#"{"health":"OK"}"#.to_owned());

    let api = served
        .wait_for_readiness(503, "KUBERNETES_API", false)
        .await?;
    assert!(api["lastError"].is_string(), "{api}");
    assert_eq!(get(address, "/:alive").await?, live);
    assert_eq!(get(address, "/healthz").await?.0, 404);
    proxy.set(Link::Up).await?;
    served
        .wait_for_readiness(200, "KUBERNETES_API", true)
        .await?;

    scene.imds.fail(Fault::Status(500));
    let spot = served
        .wait_for_readiness(503, "SPOT_ITN_MONITOR", false)
        .await?;
    assert!(spot["lastError"].to_string().contains("500"), "{spot}");
    let errors = served
        .value(
            "events_error_total",
            &[r#"event_error_where="SPOT_ITN_MONITOR""#],
        )
        .await?;
    assert!(errors >= Some(1.0));
    scene.imds.recover();
    served
        .wait_for_readiness(200, "SPOT_ITN_MONITOR", true)
        .await?;

    // More silent clients than the server keeps: it still answers, and closes them all.
    let mut silent = Vec::new();
    for _ in 0..100 {
        silent.push(TcpStream::connect(address).await?);
    }
    assert_eq!(get(address, "/:alive").await?, live);
    for mut client in silent {
        let closed = tokio::time::timeout(std::time::Duration::from_secs(60), client.read_u8());
        assert!(closed.await?.is_err());
    }

    // Only a ping can tell an idle agent of this.
    proxy.set(Link::Down).await?;
    wait::within(
        std::time::Duration::from_secs(90),
        "a failed ping",
        async || Ok((get(address, "/readyz").await?.0 == 503).then_some(())),
    )
    .await
}

#[tokio::test]
async fn a_taken_port_fails_the_start_and_names_its_setting() -> Result<()> {
    let scene = Scene::new("port-taken").await?;
    let holder = TcpListener::bind("127.0.0.1:0").await?;
    let (taken, free) = (holder.local_addr()?, ports::free_address()?);
    for (metrics, probes, setting) in [
        (taken, free, "PROMETHEUS_SERVER_PORT"),
        (free, taken, "PROBES_SERVER_PORT"),
    ] {
        let mut command = scene.agent_command(&[])?;
        Endpoints::on(&mut command, metrics, probes);
        let mut agent = Process::spawn(command)?;
        assert_eq!(agent.exit_status().await?.code(), Some(1));
        let expected = format!("cannot listen on {taken} (see {setting}");
        assert!(agent.log().contains(&expected), "{}", agent.log());
    }
    Ok(())
}
