//! The queue processor at rest beside a large cluster.

use super::{
    fleet::Fleet,
    rig::{Handler, Rig},
    target::Target,
    usage,
};
use crate::wait;
use anyhow::Result;
use jiff::Timestamp;
use std::time::Duration;
use tokio::time::sleep;

const SETTLE: Duration = Duration::from_secs(5);

pub async fn run(rig: &Rig, nodes: usize, seconds: u32) -> Result<Vec<Target>> {
    // The pods stay Pending, which halves the work of making them.
    rig.kubelet.stop();
    let fleet = Fleet::register(rig, nodes).await?;
    eprintln!("big-idle: making {} pods", fleet.pods());
    fleet.place_pods(rig).await?;

    let started = Timestamp::now();
    let mut processor = rig.queue_processor(&Handler::Ours, &[], &[]).await?;
    let watching = wait::until_some("the watches on nodes and pods", async || {
        processor.process.ensure_running()?;
        let requests = rig.plane.requests(&rig.account)?;
        let since = |resource| {
            // A watch with a selector is the probe for permission, which comes before the list.
            let mut watches = (requests.iter())
                .filter(|request| request.verb == "watch" && !request.uri.contains("Selector"));
            Some(watches.find(|request| request.resource == resource)?.at)
        };
        Ok(since("nodes").zip(since("pods")).map(|(a, b)| a.max(b)))
    })
    .await?;
    eprintln!(
        "big-idle: listed and watching after {:.1} s",
        watching.duration_since(started).as_secs_f64()
    );
    sleep(SETTLE).await;

    let pid = processor.process.pid();
    let (start, cpu_before) = (Timestamp::now(), usage::total_cpu(pid)?);
    sleep(Duration::from_secs(seconds.into())).await;
    processor.process.ensure_running()?;
    eprintln!(
        "big-idle: {:?} of CPU in {seconds} s",
        usage::total_cpu(pid)? - cpu_before
    );
    let mut others = rig.plane.requests(&rig.account)?;
    others.retain(|request| request.at >= start && request.verb != "watch");
    for request in &others {
        eprintln!("big-idle: {} {}", request.verb, request.uri);
    }
    let name = |what| format!("Idle beside {nodes} nodes: {what}");
    Ok(vec![
        Target::at_most(name("resident MiB"), usage::resident_mib(pid)?, 64.0),
        Target::at_most(name("peak MiB since start"), usage::peak_mib(pid)?, 64.0),
        Target::at_most(name("requests but watches"), others.len() as f64, 0.0),
    ])
}
