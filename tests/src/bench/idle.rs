//! Memory and CPU while nothing happens.

use super::{
    figure::Figure,
    rig::Rig,
    usage::{self, CpuTime},
};
use crate::ports;
use anyhow::{Context, Result};
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// Of each handler. All run in the same window, so that the machine's load falls on them alike.
const COPIES: usize = 3;
/// Long enough for start-up work, and the threads that did it, to end.
const SETTLE: Duration = Duration::from_secs(15);

pub async fn run(rig: &Rig, seconds: u32) -> Result<Vec<Figure>> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let mut agents = Vec::new();
    for copy in 0..COPIES {
        for handler in &rig.handlers {
            let node = rig.node(&format!("{}-{copy}", handler.name())).await?;
            let (metrics, probes) = (ports::free_address()?, ports::free_address()?);
            let (metrics_port, probes_port) =
                (metrics.port().to_string(), probes.port().to_string());
            let settings = [
                ("PROMETHEUS_SERVER_PORT", &*metrics_port),
                ("PROBES_SERVER_PORT", &*probes_port),
            ];
            agents.push((handler, rig.agent(handler, &node, &settings).await?));
            // A server that is on has been asked something, as it would be in a cluster.
            for url in [
                format!("http://{metrics}/metrics"),
                format!("http://{probes}/healthz"),
            ] {
                match client.get(url).send().await {
                    Err(error) if error.is_connect() => {}
                    answer => drop(answer?.error_for_status()?.bytes().await?),
                }
            }
        }
    }
    eprintln!("idle: settling for {SETTLE:?}, then measuring for {seconds}s");
    sleep(SETTLE).await;

    let start = Instant::now();
    let before = agents.iter().map(|(_, agent)| {
        Ok((
            CpuTime::of(agent.process.pid())?,
            agent.imds.total_requests(),
        ))
    });
    let before: Vec<_> = before.collect::<Result<_>>()?;
    sleep(Duration::from_secs(seconds.into())).await;
    let minutes = start.elapsed().as_secs_f64() / 60.0;

    let mut memory = Figure::new("Idle resident memory", "MiB", 0.25);
    let mut cpu = Figure::new("Idle CPU a minute", "ms", 2.5);
    for ((handler, agent), (cpu_before, requests_before)) in agents.iter_mut().zip(before) {
        agent.process.ensure_running()?;
        let pid = agent.process.pid();
        let used = CpuTime::of(pid)?
            .since(&cpu_before)
            .context("a thread ended, so its CPU time is unknown")?;
        let (millis, mib) = (
            used.as_secs_f64() * 1000.0 / minutes,
            usage::resident_mib(pid)?,
        );
        let requests = (agent.imds.total_requests() - requests_before) as f64 / minutes;
        eprintln!(
            "idle: {} holds {mib:.1} MiB; a minute takes {millis:.1} ms and {requests:.0} requests",
            handler.name()
        );
        memory.add(handler, mib);
        cpu.add(handler, millis);
    }
    Ok(vec![memory, cpu])
}
