//! Evictions in a guarded namespace, in turn with the same in one that is not.

use crate::{
    bench::{rig::Rig, target::Target},
    fixtures::{Namespace, PodSpec, create, patch},
    guard::{self, Installation},
};
use anyhow::{Result, ensure};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Node, Pod},
};
use kube::Api;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const SAMPLES: usize = 1000;
const NODE: &str = "drained";
/// So that no eviction pays for the work that the last one set off.
const PAUSE: Duration = Duration::from_millis(10);

/// A kind of pod that the guard lets pass.
#[derive(Clone, Copy)]
enum Kind {
    /// The pod alone shows that it cannot be replaced first.
    StatefulSet,
    /// Only its Deployment shows that.
    Recreate,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::StatefulSet => "statefulset",
            Self::Recreate => "recreate",
        }
    }

    /// No controller runs, so the pod is made here, with a workload of its own.
    async fn create(self, namespace: &Namespace, number: usize) -> Result<()> {
        let name = format!("{}-{number}", self.name());
        let mut workload = PodSpec::new(&name)
            .on(NODE)
            .label("pod-template-hash", "5d8")
            .workload(Some(1));
        let mut pod = workload["spec"]["template"].clone();
        let (kind, owner) = match self {
            Self::StatefulSet => ("StatefulSet", name.clone()),
            Self::Recreate => {
                workload["spec"]["strategy"] = json!({"type": "Recreate"});
                workload["spec"]["template"]["spec"]["nodeName"] = Value::Null;
                create::<Deployment>(&namespace.api(), workload).await?;
                ("ReplicaSet", format!("{name}-5d8"))
            }
        };
        pod["metadata"]["name"] = json!(name);
        pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": "1", "controller": true}]);
        create::<Pod>(&namespace.api(), pod).await.map(drop)
    }
}

pub async fn run(rig: &Rig) -> Result<Vec<Target>> {
    let client = rig.plane.client()?;
    rig.node(NODE).await?;
    let namespaces = [
        rig.namespace.clone(),
        Namespace::create(client.clone(), "guarded").await?,
    ];
    let kinds = [Kind::StatefulSet, Kind::Recreate];
    eprintln!("guard-latency: making {} pods", 4 * SAMPLES);
    for namespace in &namespaces {
        for kind in kinds {
            for number in 0..SAMPLES {
                kind.create(namespace, number).await?;
            }
            namespace
                .wait_until_running(&format!("{}-{}", kind.name(), SAMPLES - 1), 1)
                .await?;
        }
    }
    rig.kubelet.stop();
    patch(
        &Api::<Node>::all(client.clone()),
        NODE,
        json!({"spec": {"unschedulable": true}}),
    )
    .await?;
    let replica = Installation::new(&rig.plane).await?.start(&[]).await?;
    guard::protect(&client, &namespaces[1]).await?;

    let mut targets = Vec::new();
    for kind in kinds {
        let mut times = [Vec::new(), Vec::new()];
        for number in 0..SAMPLES {
            for (namespace, times) in namespaces.iter().zip(&mut times) {
                tokio::time::sleep(PAUSE).await;
                let (pod, began) = (format!("{}-{number}", kind.name()), Instant::now());
                let answer = guard::evict(&client, namespace.name(), &pod, json!({})).await?;
                times.push(began.elapsed().as_secs_f64() * 1000.0);
                ensure!(answer.code == 201, "{pod}: {answer:?}");
            }
        }
        let [plain, guarded] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            (times[SAMPLES / 2], times[SAMPLES * 99 / 100 - 1])
        });
        eprintln!(
            "guard-latency, {}: median and 99th percentile {plain:.2?} ms without, {guarded:.2?} ms with",
            kind.name()
        );
        let name = format!(
            "Guard, {} pod: ms added at the 99th percentile",
            kind.name()
        );
        targets.push(Target::at_most(name, guarded.1 - plain.1, 5.0));
    }
    // An eviction that failed open would be quick too.
    let asked = replica
        .metric(r#"nth_guard_reviews_total{result="passed",reason="ineligible"}"#)
        .await?;
    ensure!(
        asked as usize == kinds.len() * SAMPLES,
        "the guard passed {asked} evictions"
    );
    Ok(targets)
}
