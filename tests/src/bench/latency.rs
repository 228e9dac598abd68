//! From a spot notice to the first eviction.

use super::{
    figure::Figure,
    rig::{Handler, Rig},
};
use crate::{fixtures::PodSpec, kubelet::Step, wait};
use anyhow::{Context, Result};
use jiff::Timestamp;
use std::time::Duration;

const PODS: usize = 10;
/// The longest poll interval among the handlers.
const POLL_CYCLE: Duration = Duration::from_secs(2);
/// Keeps a handler's start-up out of the measurement.
const SETTLE: Duration = Duration::from_millis(500);

pub async fn run(rig: &Rig, trials: u32) -> Result<Vec<Figure>> {
    let mut figure = Figure::new("Notice to first eviction", "ms", 0.125);
    for trial in 0..trials {
        // A random moment in each equal slice of the cycle: no phase is favoured, and few trials suffice.
        let phase = POLL_CYCLE.mul_f64((f64::from(trial) + fastrand::f64()) / f64::from(trials));
        for handler in &rig.handlers {
            let millis =
                measure(rig, handler, &format!("{}-{trial}", handler.name()), phase).await?;
            eprintln!(
                "latency {}/{trials}: {} took {millis:.0} ms",
                trial + 1,
                handler.name()
            );
            figure.add(handler, millis);
        }
    }
    Ok(vec![figure])
}

/// Milliseconds until the API server, by its audit log, receives an eviction that it grants.
async fn measure(rig: &Rig, handler: &Handler, name: &str, phase: Duration) -> Result<f64> {
    let node = rig.node(name).await?;
    let pod_prefix = format!("{name}-pod");
    for number in 0..PODS {
        rig.namespace
            .pod(
                PodSpec::new(&format!("{pod_prefix}-{number}"))
                    .label("app", name)
                    .on(name),
            )
            .await?;
    }
    rig.namespace.wait_until_running(name, PODS).await?;
    let mut agent = rig.agent(handler, &node).await?;
    tokio::time::sleep(SETTLE + phase).await;

    let raised = Timestamp::now();
    agent.imds.raise_spot();
    // Watching the kubelet's timeline puts no load on the API server.
    let drained = wait::until("the node to be drained", async || {
        agent.process.ensure_running()?;
        let timeline = rig.kubelet.timeline();
        Ok(timeline
            .iter()
            .filter(|event| event.node == name && event.step == Step::Gone)
            .count()
            >= PODS)
    });
    drained.await.with_context(|| agent.process.log_tail())?;

    let first = wait::until_some("the evictions to be audited", async || {
        let mut evictions = rig.plane.requests(&rig.account)?;
        evictions.retain(|request| {
            request.resource == "pods/eviction"
                && request.name.starts_with(&pod_prefix)
                && request.code < 300
        });
        Ok(evictions
            .iter()
            .map(|request| request.at)
            .min()
            .filter(|_| evictions.len() >= PODS))
    });
    Ok(first.await?.duration_since(raised).as_millis_f64())
}
