//! Which nodes are interrupted, when and how.

use std::time::Duration;

use fastrand::Rng;

/// A kind of event.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Hook,
    HookThroughSns,
    Spot,
    Rebalance,
    Maintenance,
    ShuttingDown,
}

/// What a node can hear, each as likely as the next.
const STORIES: &[&[Kind]] = &[
    &[Kind::Hook],
    &[Kind::Hook],
    &[Kind::Hook],
    &[Kind::Hook],
    &[Kind::HookThroughSns],
    &[Kind::HookThroughSns],
    &[Kind::Spot, Kind::Hook],
    &[Kind::Rebalance, Kind::Spot, Kind::Hook],
    &[Kind::Hook, Kind::ShuttingDown],
    &[Kind::Spot],
    &[Kind::Maintenance],
];

/// A node that joins, is interrupted and leaves.
pub struct Victim {
    pub name: String,
    pub instance_id: String,
    /// When it joins, as a fraction of the run.
    pub arrival: f64,
    /// How long each of its pods takes to stop.
    pub pods: Vec<Duration>,
    /// Its events, each after a pause.
    pub events: Vec<(Duration, Kind)>,
}

/// Nodes that hear of exactly `events` events between them.
pub fn victims(events: usize, rng: &mut Rng) -> Vec<Victim> {
    let mut victims = Vec::new();
    let mut planned = 0;
    while planned < events {
        let story = STORIES[rng.usize(..STORIES.len())];
        let story = &story[..story.len().min(events - planned)];
        let number = victims.len();
        victims.push(Victim {
            name: format!("node-{number:06}"),
            instance_id: format!("i-0{number:016x}"),
            arrival: planned as f64 / events as f64,
            pods: (0..rng.u8(1..=2))
                .map(|_| Duration::from_millis(rng.u64(200..2000)))
                .collect(),
            events: story
                .iter()
                .map(|&kind| (Duration::from_millis(rng.u64(..1000)), kind))
                .collect(),
        });
        planned += story.len();
    }
    victims
}
