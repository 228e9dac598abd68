//! What the timed scenarios share: turns, moments, and the evictions that stop the clock.

use super::{
    figure::Figure,
    rig::{Handler, Rig},
};
use crate::{kubelet::Step, process::Process, wait};
use anyhow::{Context, Result};
use jiff::Timestamp;
use std::time::Duration;

/// Keeps a handler's start-up out of the measurement.
pub const SETTLE: Duration = Duration::from_millis(500);

/// Lets the handlers take turns at `measure`, which gets a new node name and a moment in `cycle`.
pub async fn run(
    rig: &Rig,
    mut figure: Figure,
    trials: u32,
    cycle: Duration,
    measure: impl AsyncFn(&Rig, &Handler, &str, Duration) -> Result<f64>,
) -> Result<Vec<Figure>> {
    for trial in 0..trials {
        // A random moment in each equal slice of the cycle: no phase is favoured, and few trials suffice.
        let phase = cycle.mul_f64((f64::from(trial) + fastrand::f64()) / f64::from(trials));
        for handler in &rig.handlers {
            let name = handler.name();
            let millis = measure(rig, handler, &format!("{name}-{trial}"), phase).await?;
            eprintln!(
                "{} {}/{trials}: {name} took {millis:.0} ms",
                figure.name,
                trial + 1
            );
            figure.add(handler, millis);
        }
    }
    Ok(vec![figure])
}

/// Waits until the node's `pods` are gone. Returns the milliseconds from `start` until the API
/// server, by its audit log, received the first eviction that it granted.
pub async fn to_first_eviction(
    rig: &Rig,
    handler: &mut Process,
    node: &str,
    pods: usize,
    start: Timestamp,
) -> Result<f64> {
    // Watching the kubelet's timeline puts no load on the API server.
    let drained = wait::until("the node to be drained", async || {
        handler.ensure_running()?;
        let timeline = rig.kubelet.timeline();
        let gone = timeline
            .iter()
            .filter(|event| event.node == node && event.step == Step::Gone);
        Ok(gone.count() >= pods)
    });
    drained.await.with_context(|| handler.log_tail())?;

    let first = wait::until_some("the evictions to be audited", async || {
        let mut granted = rig.evictions(node)?;
        granted.retain(|request| request.code < 300);
        let first = granted.iter().map(|request| request.at).min();
        Ok(first.filter(|_| granted.len() >= pods))
    });
    Ok(first.await?.duration_since(start).as_millis_f64())
}
