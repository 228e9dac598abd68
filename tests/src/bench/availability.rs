//! What a spot reclaim costs applications that have no disruption budget.

use super::{
    figure,
    rig::{Agent, Handler, Rig},
};
use crate::{
    downtime::Downtime,
    fixtures::PodSpec,
    kubelet::{NodeSpec, PodEvent, Step},
    wait,
};
use anyhow::Result;
use jiff::Timestamp;
use std::time::{Duration, Instant};

const STRATEGIES: [&str; 3] = ["evict", "paced", LOSSLESS];
/// The strategy whose target is no downtime, and full grace for every pod.
const LOSSLESS: &str = "replace-first";
const REPLICAS: [u32; 3] = [1, 2, 3];
/// Of each contender. All run in the same window, so that the machine's load falls on them alike.
const COPIES: usize = 3;
const START: Duration = Duration::from_secs(5);
const STOP: Duration = Duration::from_secs(2);
const GRACE_SECONDS: u32 = 30;

/// A handler with one strategy, and what its reclaims have cost.
struct Row {
    name: String,
    is_lossless: bool,
    /// Seconds, for each size in [`REPLICAS`].
    downtimes: [Vec<f64>; 3],
    pods: usize,
    cut_short: usize,
}

/// The results, by contender.
pub struct Availability(Vec<Row>);

/// Two nodes of their own: one that holds every replica and is reclaimed, and an empty one.
struct Pool {
    name: String,
    row: usize,
    agent: Agent,
}

pub async fn run(rig: &Rig) -> Result<Availability> {
    let (mut rows, mut pools) = (Vec::new(), Vec::new());
    for handler in &rig.handlers {
        let strategies = match handler {
            Handler::Ours => STRATEGIES.map(Some).to_vec(),
            Handler::Incumbent(_) => vec![None],
        };
        for strategy in strategies {
            for _ in 0..COPIES {
                let name = format!("pool-{}", pools.len());
                pools.push(Pool::start(rig, name, rows.len(), handler, strategy).await?);
            }
            rows.push(Row::new(strategy));
        }
    }
    for pool in &pools {
        pool.add_spare_node(rig).await?;
    }

    eprintln!("availability: reclaiming {} nodes", pools.len());
    let mut deadline = Instant::now();
    for pool in &pools {
        let time = pool.agent.imds.raise_spot();
        deadline = Instant::now() + time.duration_since(Timestamp::now()).unsigned_abs();
    }
    wait::within(Duration::MAX, "the pods to move", async || {
        let timeline = rig.kubelet.timeline();
        for pool in &mut pools {
            pool.agent.process.ensure_running()?;
        }
        let moved = pools.iter().all(|pool| pool.has_moved(&timeline));
        Ok((moved || Instant::now() >= deadline).then_some(()))
    })
    .await?;

    let timeline = rig.kubelet.timeline();
    for pool in &pools {
        rows[pool.row].add(pool, &timeline, deadline);
    }
    Ok(Availability(rows))
}

impl Pool {
    /// Registers the doomed node, which has the pool's name, with its pods and its handler.
    async fn start(
        rig: &Rig,
        name: String,
        row: usize,
        handler: &Handler,
        strategy: Option<&str>,
    ) -> Result<Self> {
        let node = NodeSpec::new(&name, &name);
        rig.kubelet.register(&node).await?;
        let setting = strategy.map(|strategy| ("DRAIN_STRATEGY", strategy));
        let agent = rig.agent(handler, &node, setting.as_slice()).await?;
        let pool = Self { name, row, agent };
        for replicas in REPLICAS {
            let template = PodSpec::new(&pool.app(replicas))
                .in_pool(&pool.name)
                .starts_in(START)
                .stops_in(STOP)
                .grace(GRACE_SECONDS);
            rig.namespace.deployment(template, replicas).await?;
        }
        Ok(pool)
    }

    /// Waits for the pods first, so that none is placed on it.
    async fn add_spare_node(&self, rig: &Rig) -> Result<()> {
        for replicas in REPLICAS {
            rig.namespace
                .wait_until_running(&self.app(replicas), replicas as usize)
                .await?;
        }
        let spare = NodeSpec::new(&format!("{}-spare", self.name), &self.name);
        rig.kubelet.register(&spare).await.map(drop)
    }

    fn app(&self, replicas: u32) -> String {
        format!("{}-of-{replicas}", self.name)
    }

    /// How many events of the doomed node's pods `matches` accepts.
    fn count(&self, timeline: &[PodEvent], matches: impl Fn(&PodEvent) -> bool) -> usize {
        let events = timeline.iter().filter(|event| event.node == self.name);
        events.filter(|event| matches(event)).count()
    }

    fn pods(&self, timeline: &[PodEvent]) -> usize {
        self.count(timeline, |event| event.step == Step::Placed)
    }

    fn has_moved(&self, timeline: &[PodEvent]) -> bool {
        let serving = |replicas| Downtime::of(&self.app(replicas), timeline).serving();
        self.count(timeline, |event| event.step == Step::Gone) == self.pods(timeline)
            && REPLICAS.iter().all(|&size| serving(size) == size as usize)
    }
}

impl Row {
    fn new(strategy: Option<&str>) -> Self {
        Self {
            name: strategy.map_or("Incumbent".into(), |strategy| format!("nth, `{strategy}`")),
            is_lossless: strategy == Some(LOSSLESS),
            downtimes: Default::default(),
            pods: 0,
            cut_short: 0,
        }
    }

    fn add(&mut self, pool: &Pool, timeline: &[PodEvent], deadline: Instant) {
        for (samples, replicas) in self.downtimes.iter_mut().zip(REPLICAS) {
            let downtime = Downtime::of(&pool.app(replicas), timeline);
            samples.push(downtime.total().as_secs_f64());
            samples.sort_by(f64::total_cmp);
        }
        // Counted this way round, a pod that was never asked to stop is cut short too.
        let had_full_grace = |event: &PodEvent| {
            matches!(event.step, Step::AskedToStop { grace }
                if grace.as_secs() >= GRACE_SECONDS.into() && event.at + grace <= deadline)
        };
        self.pods += pool.pods(timeline);
        self.cut_short += pool.pods(timeline) - pool.count(timeline, had_full_grace);
    }

    fn is_missed(&self) -> bool {
        let was_down = self.downtimes.iter().flatten().any(|&time| time > 0.0);
        self.is_lossless && (was_down || self.cut_short > 0)
    }

    fn line(&self) -> String {
        let target = match (self.is_lossless, self.is_missed()) {
            (false, _) => "",
            (true, false) => "0 and 0: met",
            (true, true) => "0 and 0: MISSED",
        };
        let downtimes = self.downtimes.each_ref();
        format!(
            "| {} | {} | {} of {} | {target} |",
            self.name,
            downtimes.map(|all| figure::summary(all, "s")).join(" | "),
            self.cut_short,
            self.pods,
        )
    }
}

impl Availability {
    pub fn is_missed(&self) -> bool {
        self.0.iter().any(Row::is_missed)
    }

    /// A Markdown table of medians and ranges.
    pub fn table(&self) -> String {
        let head = "| Time with no ready replica | 1 replica | 2 replicas | 3 replicas \
                    | Pods short of their grace | Target |\n|---|---|---|---|---|---|";
        self.0
            .iter()
            .fold(head.into(), |table, row| table + "\n" + &row.line())
    }
}
