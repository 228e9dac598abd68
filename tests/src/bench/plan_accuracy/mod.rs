//! Holds `plan` to what a reclaim then does, with the real scheduler, over seeded clusters.

mod scenario;
mod setup;

use super::target::Target;
use crate::{
    cluster::{self, Account, ControlPlane, Role},
    downtime::Downtime,
    imds::Imds,
    kubelet::{Kubelet, PodEvent, Timing},
    process::Process,
    product,
};
use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use scenario::Scenario;
use serde_json::Value;
use setup::Site;
use std::{process::Command, time::Duration};

/// A quarter of a real notice. The pods' times and the final window are cut to match.
const NOTICE: u16 = 30;
const FINAL_WINDOW: &str = "15";
/// Each has its own namespace and nodes, on one control plane. More would overload that on two cores.
const CLUSTERS_AT_ONCE: u32 = 30;
const STAGGER: Duration = Duration::from_secs(2);

/// What the plan said of a workload with a ready pod on a lost node, and what happened.
struct Verdict {
    is_warned_of: bool,
    went_down: bool,
    /// For an outage that ended before the deadline: whether it outlasted the plan's worst case.
    overran: Option<bool>,
}

struct Bench {
    plane: ControlPlane,
    kubelet: Kubelet,
    account: Account,
}

pub async fn run(seeds: impl Iterator<Item = u32>) -> Result<Vec<Target>> {
    let options = cluster::Options {
        controllers: true,
        ..cluster::Options::default()
    };
    let plane = ControlPlane::start(options).await?;
    let bench = &Bench {
        kubelet: Kubelet::start(plane.client()?, Timing::default()),
        account: plane.account("handler", Role::strategies()).await?,
        plane,
    };
    bench.kubelet.taint_by_condition();
    let trials = stream::iter((0..).zip(seeds)).map(|(number, seed)| async move {
        tokio::time::sleep(STAGGER * if number < CLUSTERS_AT_ONCE { number } else { 0 }).await;
        bench.trial(&Scenario::new(seed)).await
    });
    let clusters: Vec<_> = trials
        .buffer_unordered(CLUSTERS_AT_ONCE as usize)
        .try_collect()
        .await?;
    let count =
        |test: fn(&Verdict) -> bool| clusters.iter().flatten().filter(|it| test(it)).count() as f64;
    let (warnings, false_ones) = (
        count(|it| it.is_warned_of),
        count(|it| it.is_warned_of && !it.went_down),
    );
    println!(
        "plan-accuracy: {} clusters, {} workloads on lost nodes, {} outages, {warnings} warnings, \
         {false_ones} false. Of {} outages that ended before the deadline, {} outlasted the worst case.",
        clusters.len(),
        count(|_| true),
        count(|it| it.went_down),
        count(|it| it.overran.is_some()),
        count(|it| it.overran == Some(true)),
    );
    Ok(vec![
        Target::at_most(
            "Outages that the plan missed",
            count(|it| it.went_down && !it.is_warned_of),
            0.0,
        ),
        Target::at_most(
            "False warnings, in percent",
            100.0 * false_ones / warnings,
            10.0,
        ),
    ])
}

impl Bench {
    fn agent(&self, scenario: &Scenario, node: &str, imds: &Imds) -> Result<Command> {
        let mut command = product::agent(node, &self.account.kubeconfig, &imds.url())?;
        command
            .env("DRAIN_STRATEGY", scenario.strategy)
            .env("ON_DEADLINE", scenario.on_deadline)
            .env("NODE_TERMINATION_GRACE_PERIOD", NOTICE.to_string())
            .env("FINAL_WINDOW", FINAL_WINDOW);
        Ok(command)
    }

    async fn trial(&self, scenario: &Scenario) -> Result<Vec<Verdict>> {
        let site = Site::create(self.plane.client()?, &self.kubelet, scenario).await?;
        let mut agents = Vec::new();
        for machine in scenario.machines.iter().filter(|it| scenario.is_lost(it)) {
            let (node, imds) = (
                &machine.spec.name,
                Imds::start(&machine.spec.instance_id).await?,
            );
            let mut agent = Process::spawn(self.agent(scenario, node, &imds)?)?;
            agent.wait_for_log(product::STARTED).await?;
            agents.push((node, imds, agent));
        }
        let plan = self.plan(scenario, &agents[0].1).await?;

        let deadline = Timestamp::from_second(Timestamp::now().as_second() + i64::from(NOTICE))?;
        (agents.iter()).for_each(|(_, imds, _)| imds.set_spot("terminate", deadline));
        tokio::time::sleep(deadline.duration_since(Timestamp::now()).unsigned_abs()).await;
        for (node, _, agent) in &mut agents {
            agent.kill()?;
            self.kubelet.power_off(node).await?;
        }
        let timeline = self.kubelet.timeline();
        let verdicts = (scenario.apps.iter())
            .filter_map(|app| judge(scenario, app, &plan, &timeline))
            .collect();
        site.remove().await?;
        Ok(verdicts)
    }

    async fn plan(&self, scenario: &Scenario, imds: &Imds) -> Result<Value> {
        let first = &scenario.machines[0].spec;
        let mut command = tokio::process::Command::from(self.agent(scenario, &first.name, imds)?);
        command.args(["plan", "--output=json"]);
        match scenario.loses_zone {
            true => command.args(["--zone", &first.zone]),
            false => command.arg(&first.instance_id),
        };
        let output = command.output().await?;
        serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))
    }
}

/// Prints each disagreement, so that its seed can be run again.
fn judge(
    scenario: &Scenario,
    app: &scenario::App,
    plan: &Value,
    timeline: &[PodEvent],
) -> Option<Verdict> {
    let is_ours = |it: &&Value| {
        it["workload"]
            .as_str()
            .is_some_and(|it| it.ends_with(&app.name))
    };
    let said = plan["workloads"].as_array()?.iter().find(is_ours);
    let downtime = Downtime::of(&app.name, timeline);
    let down = downtime.total();
    if said.is_none() && down.is_zero() {
        return None;
    }
    let worst = said
        .and_then(|it| it["worstDownSeconds"].as_u64())
        .map(Duration::from_secs);
    let verdict = Verdict {
        is_warned_of: said.is_some_and(|it| it["outage"] != "none"),
        went_down: !down.is_zero(),
        overran: (!down.is_zero() && downtime.serving() > 0)
            .then(|| worst.is_some_and(|it| down > it)),
    };
    if verdict.is_warned_of != verdict.went_down || verdict.overran == Some(true) {
        eprintln!(
            "plan-accuracy: {} was down for {down:.1?}, under {} and {}, with the PDB {:?}\n  plan: {}\n  spec: {}",
            app.name,
            scenario.strategy,
            scenario.on_deadline,
            app.budget,
            said.unwrap_or(&Value::Null),
            app.workload["spec"],
        );
    }
    if verdict.went_down && !verdict.is_warned_of {
        for PodEvent {
            at,
            step,
            name,
            node,
            ..
        } in timeline.iter().filter(|it| it.app == app.name)
        {
            eprintln!(
                "  {:.1?} before the end: {name} on {node}: {step:?}",
                at.elapsed()
            );
        }
    }
    Some(verdict)
}
