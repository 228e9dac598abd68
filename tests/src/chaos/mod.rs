//! Two queue processors handle a stream of events while they are killed, the API server
//! restarts and AWS throttles them. No event may be lost, or released before its pods are gone.

mod faults;
mod fleet;
mod memory;
mod plan;
mod replicas;
mod verdict;

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;

use crate::aws::Aws;
use crate::cluster::{self, ControlPlane};
use fleet::Fleet;
use memory::Memory;
use replicas::Replicas;
use verdict::Tally;

/// Runs two queue processors under faults, and fails if an event is lost or released early.
#[derive(Debug, clap::Parser)]
#[command(bin_name = "cargo xtask chaos")]
pub struct Options {
    /// How many events to send.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    events: u32,
    /// The time over which they are sent.
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..=86_400))]
    seconds: u32,
    /// Seconds after which an event that is not settled counts as lost.
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..=3600))]
    patience: u32,
    /// Picks the events and the faults, though not how processes interleave. Random by default.
    #[arg(long)]
    seed: Option<u64>,
}

/// The time of a run.
#[derive(Clone, Copy)]
struct Clock {
    start: Instant,
    /// How long events are sent.
    length: Duration,
}

impl Clock {
    fn fraction_gone(self) -> f64 {
        self.start.elapsed().div_duration_f64(self.length)
    }

    async fn reach(self, fraction: f64) {
        tokio::time::sleep_until((self.start + self.length.mul_f64(fraction)).into()).await;
    }

    fn note(self, text: &str) {
        println!("{:6.1} s  {text}", self.start.elapsed().as_secs_f64());
    }
}

/// Runs the events and the faults, and prints the report.
pub async fn run(options: Options) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let mut rng = Rng::with_seed(seed);
    let victims = plan::victims(options.events as usize, &mut rng);
    println!(
        "Seed {seed}: {} events for {} nodes over {} s. AWS is emulated.",
        options.events,
        victims.len(),
        options.seconds
    );

    let mut plane = ControlPlane::start(cluster::Options::default()).await?;
    let aws = Aws::start().await?;
    let patience = Duration::from_secs(options.patience.into());
    let fleet = Fleet::start(plane.client()?, &aws, patience).await?;
    let replicas = Replicas::start(&plane, &aws).await?;
    let clock = Clock {
        start: Instant::now(),
        length: Duration::from_secs(options.seconds.into()),
    };

    let tally = RefCell::new(Tally::default());
    let finished = Cell::new(false);
    let events = async {
        let mut lives: FuturesUnordered<_> = victims
            .iter()
            .map(|victim| async {
                clock.reach(victim.arrival).await;
                fleet.interrupt(victim).await
            })
            .collect();
        while let Some(outcomes) = lives.try_next().await? {
            tally.borrow_mut().add(outcomes);
        }
        finished.set(true);
        anyhow::Ok(())
    };
    let mut memory = Memory::default();
    let sampling = async {
        while !finished.get() {
            let judged = tally.borrow().sent();
            memory.sample(clock.start.elapsed(), judged, replicas.running()?);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        anyhow::Ok(())
    };
    let ((), (), kills, restarts, throttles) = tokio::try_join!(
        events,
        sampling,
        faults::kill_leaders(&replicas, clock, rng.fork()),
        faults::restart_api_server(&mut plane, clock, rng.fork()),
        faults::throttle(&aws, clock, rng.fork()),
    )?;

    let tally = tally.into_inner();
    println!("\n{memory}");
    println!("Leaders killed: {kills}. API server restarts: {restarts}. Throttles: {throttles}.");
    println!("{tally}");
    for node in tally.failed_nodes().take(3) {
        println!("What was logged of {node}:\n{}", replicas.lines_with(node));
    }
    ensure!(
        tally.failed_nodes().next().is_none(),
        "events were lost or released early, with seed {seed}"
    );
    Ok(())
}
