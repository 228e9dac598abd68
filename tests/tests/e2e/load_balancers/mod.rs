//! `WAIT_FOR_LOAD_BALANCERS`. The tests set each target's state themselves.

mod faults;
mod instances;
mod pods;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use nth_tests::cluster::Role;
use nth_tests::process::Process;
use nth_tests::{bindings, fixtures, wait};
use serde_json::{Value, json};

use crate::queue::scene::{QueueScene, Setup};
use crate::scene::{Env, QUIET};
use crate::strategies::app::{App, template};

const PORT: u16 = 80;
const REPLACE_FIRST: (&str, &str) = ("DRAIN_STRATEGY", "replace-first");

pub fn role() -> Role {
    (Role::strategies().allow("", "services", &["watch"])).allow(
        "elbv2.k8s.aws",
        "targetgroupbindings",
        &["list", "watch"],
    )
}

async fn scene(name: &str) -> Result<QueueScene> {
    let setup = Setup {
        role: role(),
        ..Setup::full()
    };
    let scene = QueueScene::with(name, setup).await?;
    bindings::reset(&scene.client).await?;
    Ok(scene)
}

async fn processor(scene: &QueueScene, more: Env<'_>) -> Result<Process> {
    scene
        .processor(&[&[("WAIT_FOR_LOAD_BALANCERS", "true")], more].concat())
        .await
}

async fn add_service(scene: &QueueScene, app: &str, mut spec: Value) -> Result<Service> {
    (spec["selector"], spec["ports"]) = (json!({"app": app}), json!([{"port": PORT}]));
    let service = json!({"metadata": {"name": app}, "spec": spec});
    fixtures::create(&scene.namespace.api(), service).await
}

/// Puts the application behind a group in which each of its pods is a healthy IP target.
async fn behind_ip_targets(scene: &QueueScene, app: &App<'_>) -> Result<String> {
    add_service(scene, &app.name, json!({})).await?;
    let arn = scene.aws.add_target_group(&app.name);
    bindings::bind(&scene.client, &scene.name, &app.name, &arn, "ip").await?;
    for pod in &app.originals {
        scene.aws.set_target(&arn, address(pod), PORT, "healthy");
    }
    Ok(arn)
}

fn address(pod: &Pod) -> &str {
    let address = pod.status.as_ref().and_then(|it| it.pod_ip.as_deref());
    address.unwrap_or_default()
}

/// Waits until so many new pods of the application run, and returns them, oldest first.
async fn replacements(app: &App<'_>, count: usize) -> Result<Vec<Pod>> {
    wait::until_some(&format!("{count} replacements"), async || {
        let mut pods = app.pods().await?;
        pods.retain(|pod| !app.is_original(&pod.uid().unwrap()) && !address(pod).is_empty());
        pods.sort_by_key(ResourceExt::creation_timestamp);
        Ok((pods.len() >= count).then_some(pods))
    })
    .await
}

/// Checks that no more than so many pods are asked to stop, for longer than a withdrawal takes.
async fn stops_stay_at(app: &App<'_>, count: usize) -> Result<()> {
    wait::holds(QUIET * 2, "no further pod is evicted", async || {
        Ok(app.stops().len() <= count)
    })
    .await
}
