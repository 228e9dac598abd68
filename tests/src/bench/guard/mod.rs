//! The eviction guard's speed and memory.

pub mod latency;
pub mod storm;

use super::{fleet::Fleet, rig::Rig, target::Target, usage};
use crate::guard::Installation;
use anyhow::Result;
use std::time::Duration;

const SETTLE: Duration = Duration::from_secs(20);

pub async fn idle(rig: &Rig, nodes: usize) -> Result<Target> {
    // The pods stay Pending, which halves the work of making them.
    rig.kubelet.stop();
    let fleet = Fleet::register(rig, nodes).await?;
    eprintln!("guard-idle: making {} pods", fleet.pods());
    fleet.place_pods(rig).await?;
    let guard = Installation::new(&rig.plane).await?.start(&[]).await?;
    tokio::time::sleep(SETTLE).await;
    let name = format!("Guard beside {} pods: peak MiB since start", fleet.pods());
    Ok(Target::at_most(
        name,
        usage::peak_mib(guard.process.pid())?,
        64.0,
    ))
}
