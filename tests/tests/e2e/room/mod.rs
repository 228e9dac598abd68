//! `RESERVE_CAPACITY` and `rebalance=prepare`, against the real scheduler and Job controller.

mod chart;
mod ends;
mod placeholders;
mod prepare;

use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use nth_tests::cluster::Role;
use nth_tests::wait;
use serde_json::json;

use crate::queue::scene::{QueueScene, Setup};
use crate::scene::{Env, Scene};
use crate::strategies::app::{App, template};
use crate::strategies::plane;

const PLACEHOLDER: &str = "aws-node-termination-handler/placeholder";
const FOR_POD: &str = "aws-node-termination-handler/pod";
const LET_FINISH: &str = "aws-node-termination-handler/let-finish";

pub fn role() -> Role {
    (Role::strategies().allow("batch", "jobs", &["create", "list", "delete"]))
        .allow("", "persistentvolumes", &["get"])
        .allow("scheduling.k8s.io", "priorityclasses", &["get"])
}

pub async fn add_priority_class(scene: &Scene) -> Result<()> {
    let class = json!({
        "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass",
        "metadata": {"name": "nth-placeholder"}, "value": -10, "preemptionPolicy": "Never",
    });
    let classes = Api::<PriorityClass>::all(scene.client.clone());
    let params = PatchParams::apply("tests");
    classes
        .patch("nth-placeholder", &params, &Patch::Apply(class))
        .await?;
    Ok(())
}

async fn agent_scene(name: &str) -> Result<Scene> {
    let scene = Scene::on(plane::shared().await?, name, role()).await?;
    add_priority_class(&scene).await?;
    Ok(scene)
}

async fn queue_scene(name: &str) -> Result<QueueScene> {
    let setup = Setup {
        role: role(),
        ..Setup::full()
    };
    let scene = QueueScene::with(name, setup).await?;
    add_priority_class(&scene).await?;
    Ok(scene)
}

/// The settings that put placeholders in the scene's namespace, and `more`.
pub fn env<'a>(scene: &'a Scene, more: Env<'a>) -> Vec<(&'a str, &'a str)> {
    let own = [
        ("RESERVE_CAPACITY", "true"),
        ("PLACEHOLDER_IMAGE", "nth:test"),
        ("NAMESPACE", &scene.name),
    ];
    [&own, more].concat()
}

/// A Deployment whose budget refuses every eviction.
async fn blocked<'a>(scene: &'a Scene, name: &str, replicas: u32) -> Result<App<'a>> {
    let app = App::deployment_of(scene, template(scene, name), replicas).await?;
    scene.namespace.budget(name, replicas).await?;
    Ok(app)
}

async fn jobs(scene: &Scene) -> Result<Vec<Job>> {
    let jobs = scene.namespace.api::<Job>();
    Ok(jobs.list(&ListParams::default()).await?.items)
}

/// The names of the pods that have a placeholder, in order.
async fn reserved_for(scene: &Scene) -> Result<Vec<String>> {
    let pod = |job: &Job| {
        Some(
            job.annotations()
                .get(FOR_POD)?
                .split_once('/')?
                .1
                .to_owned(),
        )
    };
    let mut pods: Vec<_> = jobs(scene).await?.iter().filter_map(pod).collect();
    pods.sort();
    Ok(pods)
}

/// Waits until there are just so many placeholders' pods.
async fn placeholders(scene: &Scene, count: usize) -> Result<Vec<Pod>> {
    let ours = ListParams::default().labels(PLACEHOLDER);
    wait::until_some(&format!("{count} placeholders"), async || {
        let pods = scene.namespace.api::<Pod>().list(&ours).await?.items;
        Ok((pods.len() == count).then_some(pods))
    })
    .await
}

async fn wait_until_none_is_left(scene: &Scene) -> Result<()> {
    wait::until("every Job to go", async || {
        Ok(jobs(scene).await?.is_empty())
    })
    .await?;
    placeholders(scene, 0).await.map(drop)
}
