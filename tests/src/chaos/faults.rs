//! The faults. They run side by side, so they overlap. Each returns how often it struck.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::time::sleep;

use super::Clock;
use super::replicas::Replicas;
use crate::aws::{Aws, Fault};
use crate::cluster::ControlPlane;
use crate::process::Process;

/// Kills end at this fraction of the run, so that the last replicas live long enough for
/// their memory to show a trend.
const LAST_KILL: f64 = 0.5;
const THROTTLED: [&str; 6] = [
    "sqs",
    "ec2",
    "autoscaling",
    "sqs:DeleteMessage",
    "sqs:ChangeMessageVisibility",
    "autoscaling:CompleteLifecycleAction",
];

/// Ends each leader after a few seconds of work, by SIGTERM and `kill -9` in turn.
pub async fn kill_leaders(replicas: &Replicas<'_>, clock: Clock, mut rng: Rng) -> Result<u32> {
    let mut kills = 0;
    loop {
        sleep(Duration::from_millis(rng.u64(2000..6000))).await;
        if clock.fraction_gone() > LAST_KILL {
            return Ok(kills);
        }
        let leader = replicas.leader().await?;
        if kills % 2 == 0 {
            clock.note(&format!("SIGTERM to {leader}"));
            replicas.replace(&leader, Process::terminate).await?;
        } else {
            clock.note(&format!("kill -9 to {leader}"));
            replicas.replace(&leader, Process::kill).await?;
        }
        kills += 1;
        clock.note(&format!("{} leads", replicas.leader().await?));
    }
}

/// Kills and restarts the API server, once in each half of the run.
pub async fn restart_api_server(
    plane: &mut ControlPlane,
    clock: Clock,
    mut rng: Rng,
) -> Result<usize> {
    let earliest = [0.2, 0.6];
    for fraction in earliest {
        clock.reach(fraction + rng.f64() * 0.2).await;
        clock.note("kill -9 to the API server");
        plane.restart_api_server().await?;
        clock.note("The API server is ready");
    }
    Ok(earliest.len())
}

/// Throttles one service or action after another, for a few seconds each.
pub async fn throttle(aws: &Aws, clock: Clock, mut rng: Rng) -> Result<usize> {
    let mut targets = THROTTLED;
    rng.shuffle(&mut targets);
    let mut spells = 0;
    while clock.fraction_gone() < 1.0 {
        let target = targets[spells % targets.len()];
        let spell = Duration::from_millis(rng.u64(1000..5000));
        clock.note(&format!("AWS throttles {target} for {spell:.1?}"));
        aws.fail(target, Fault::Throttle);
        sleep(spell).await;
        aws.heal();
        spells += 1;
        sleep(Duration::from_millis(rng.u64(3000..9000))).await;
    }
    Ok(spells)
}
