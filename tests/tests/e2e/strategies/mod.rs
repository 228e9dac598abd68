//! `DRAIN_STRATEGY` in both modes, judged by what the kubelet saw.

mod adoption;
pub mod app;
mod fallbacks;
mod late;
mod limits;
mod notice;
mod own_pod;
mod paced;
pub mod plane;
mod recovery;
mod refusals;
mod replace_first;
mod rollouts;
mod spread;
mod surplus;
mod turns;
mod withdrawal;

use anyhow::Result;
use nth_tests::cluster::Role;
use nth_tests::imds::Imds;
use nth_tests::kubelet::NodeSpec;
use nth_tests::process::Process;
use nth_tests::product;

use crate::queue::scene::{QueueScene, Setup};
use crate::scene::{self, Env, Scene};

const PACED: Env = &[("DRAIN_STRATEGY", "paced")];
const REPLACE_FIRST: Env = &[("DRAIN_STRATEGY", "replace-first")];

async fn agent_scene(name: &str) -> Result<Scene> {
    scene_under(name, Role::strategies()).await
}

async fn scene_under(name: &str, role: Role) -> Result<Scene> {
    Scene::on(plane::shared().await?, name, role).await
}

async fn queue_scene(name: &str) -> Result<QueueScene> {
    let setup = Setup {
        role: Role::strategies(),
        ..Setup::full()
    };
    QueueScene::with(name, setup).await
}

/// A further node for the scene's pool, not yet registered.
pub fn node(scene: &Scene, suffix: &str) -> NodeSpec {
    NodeSpec::new(&format!("{}-{suffix}", scene.name), &scene.name)
}

/// Starts an agent on another node than the scene's own, with that node's metadata.
pub async fn agent_on(scene: &Scene, node: &NodeSpec, env: Env<'_>) -> Result<(Process, Imds)> {
    let imds = Imds::start(&node.instance_id).await?;
    let mut command = product::agent(&node.name, &scene.account.kubeconfig, &imds.url())?;
    command.envs(env.iter().copied());
    Ok((scene::start(command).await?, imds))
}
