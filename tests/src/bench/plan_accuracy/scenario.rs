//! A small, awkward cluster, made from a seed.

use crate::{
    fixtures::PodSpec,
    kubelet::{NodeSpec, POOL_LABEL},
};
use fastrand::Rng;
use serde_json::{Value, json};
use std::time::Duration;

const ZONE: &str = "topology.kubernetes.io/zone";
const HOSTNAME: &str = "kubernetes.io/hostname";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const STRATEGIES: [&str; 3] = ["evict", "paced", "replace-first"];
/// The key of a label on some nodes, and of a taint on others.
pub const SPECIAL: &str = "testbed/special";

pub struct Scenario {
    /// That of its namespace and its pool, and the start of every other name in it.
    pub name: String,
    pub strategy: &'static str,
    pub on_deadline: &'static str,
    pub machines: Vec<Machine>,
    /// The first node's whole zone is lost, not that node alone.
    pub loses_zone: bool,
    pub apps: Vec<App>,
}

pub struct Machine {
    pub spec: NodeSpec,
    pub is_labelled: bool,
    pub is_tainted: bool,
    /// Once the applications run, a pod takes all its CPUs but these.
    pub spare_cpus: u32,
}

pub struct App {
    pub name: String,
    pub is_stateful: bool,
    /// It is made while only the lost nodes exist, so it gathers on those.
    pub is_early: bool,
    pub replicas: u32,
    pub workload: Value,
    /// The zone of each replica's volume.
    pub volumes: Vec<String>,
    /// The field and value of its PDB.
    pub budget: Option<(&'static str, u32)>,
    pub has_service: bool,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn chance(rng: &mut Rng, percent: u8) -> bool {
    rng.u8(..100) < percent
}

impl Scenario {
    /// Six seeds in a row cover every strategy with every deadline policy.
    pub fn new(seed: u32) -> Self {
        let rng = &mut Rng::with_seed(seed.into());
        let name = format!("seed-{seed}");
        let spare: &[u32] = pick(rng, &[&[64][..], &[64], &[0, 4, 8, 16], &[0, 0, 8], &[0]]);
        let zones = rng.usize(2..=3);
        let machine = |number: usize| {
            let mut spec = NodeSpec::new(&format!("{name}-{number}"), &name);
            spec.zone = format!("{name}-zone-{}", number % zones);
            Machine {
                spec,
                is_labelled: number == 0 || chance(rng, 40),
                is_tainted: number > 0 && chance(rng, 15),
                spare_cpus: pick(rng, spare),
            }
        };
        let mut scenario = Self {
            strategy: STRATEGIES[seed as usize % 3],
            on_deadline: ["wait", "delete"][seed as usize / 3 % 2],
            machines: (0..3 + seed as usize / 6 % 4).map(machine).collect(),
            loses_zone: chance(rng, 40),
            apps: Vec::new(),
            name,
        };
        for number in 0..rng.usize(3..=5) {
            let app = scenario.app(number, rng);
            scenario.apps.push(app);
        }
        scenario
    }

    pub fn is_lost(&self, machine: &Machine) -> bool {
        let (first, node) = (&self.machines[0].spec, &machine.spec);
        node.name == first.name || (self.loses_zone && node.zone == first.zone)
    }

    fn app(&self, number: usize, rng: &mut Rng) -> App {
        let name = format!("{}-app-{number}", self.name);
        let (is_stateful, replicas) = (chance(rng, 25), pick(rng, &[1, 1, 2, 2, 2, 3]));
        let is_early = chance(rng, 65);
        let is_parallel = chance(rng, 40);
        // A slow StatefulSet that starts in order would take minutes to set up.
        let may_be_slow = !is_stateful || is_parallel || replicas == 1;
        let pod = self.constrained(timed(PodSpec::new(&name), may_be_slow, rng), &name, rng);
        let mut workload = pod.cpus(pick(rng, &[2, 4, 4, 8])).workload(Some(replicas));
        let spec = &mut workload["spec"];
        let mut volumes = Vec::new();
        if is_stateful && is_parallel {
            spec["podManagementPolicy"] = json!("Parallel");
        }
        if is_stateful && chance(rng, 60) {
            let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
            spec["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
            let among = if is_early { 1 } else { self.machines.len() };
            volumes
                .extend((0..replicas).map(|_| self.machines[rng.usize(..among)].spec.zone.clone()));
        }
        if !is_stateful && chance(rng, 10) {
            spec["strategy"] = json!({"type": "Recreate"});
        }
        if chance(rng, 15) {
            spec["minReadySeconds"] = json!(rng.u8(1..=4));
        }
        let budgets = [
            None,
            None,
            Some(("minAvailable", 1)),
            Some(("maxUnavailable", 1)),
        ];
        App {
            name,
            is_stateful,
            is_early,
            replicas,
            workload,
            volumes,
            budget: pick(rng, &budgets),
            has_service: chance(rng, 50),
        }
    }

    fn constrained(&self, mut pod: PodSpec, name: &str, rng: &mut Rng) -> PodSpec {
        pod = pod.in_pool(&self.name);
        if chance(rng, 15) {
            pod = pod.annotation(
                "aws-node-termination-handler/drain-strategy",
                pick(rng, &STRATEGIES),
            );
        }
        if chance(rng, 30) {
            pod = pod.spec(
                "tolerations",
                json!([{"key": SPECIAL, "operator": "Exists"}]),
            );
        }
        let key = pick(rng, &[HOSTNAME, ZONE]);
        let term =
            |app: &str| json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
        let first = self.apps.first().map_or(name, |app| &app.name);
        let affinity = |kind: &str, terms: Value| json!({kind: {REQUIRED: terms}});
        match rng.u8(..12) {
            0 => pod.spec(
                "nodeSelector",
                json!({POOL_LABEL: self.name, SPECIAL: "true"}),
            ),
            1 => {
                let zone =
                    json!({"key": ZONE, "operator": "In", "values": [self.machines[0].spec.zone]});
                let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [zone]}]});
                pod.spec("affinity", affinity("nodeAffinity", terms))
            }
            2 => pod.spec("affinity", affinity("podAntiAffinity", json!([term(name)]))),
            3 => pod.spec(
                "affinity",
                affinity("podAntiAffinity", json!([term(first)])),
            ),
            4 => pod.spec("affinity", affinity("podAffinity", json!([term(first)]))),
            5 | 6 => {
                let mut spread = term(name);
                spread["maxSkew"] = json!(1);
                spread["whenUnsatisfiable"] = json!("DoNotSchedule");
                spread["nodeTaintsPolicy"] = json!(pick(rng, &["Honor", "Ignore"]));
                pod.spec("topologySpreadConstraints", json!([spread]))
            }
            _ => pod,
        }
    }
}

/// Starts range from well within the notice to past it, and differ by a third from pod to pod.
fn timed(pod: PodSpec, may_be_slow: bool, rng: &mut Rng) -> PodSpec {
    let start = Duration::from_millis(match rng.u8(..10) {
        0 | 1 if may_be_slow => rng.u64(15_000..28_000),
        0..=3 => rng.u64(5_000..15_000),
        _ => rng.u64(1_000..5_000),
    });
    let grace = pick(rng, &[2, 5, 10]);
    let stop = Duration::from_millis(rng.u64(..=u64::from(grace) * 1000));
    (pod.starts_between(start, start * 4 / 3).grace(grace)).stops_in(stop)
}
