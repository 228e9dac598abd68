//! `DRAIN_STRATEGY` in both modes, judged by what the kubelet saw.

mod app;
mod fallbacks;
mod limits;
mod paced;
mod recovery;
mod replace_first;

use anyhow::Result;
use nth_tests::cluster::Role;

use crate::queue::scene::{QueueScene, Setup};
use crate::scene::{Env, Scene};

const PACED: Env = &[("DRAIN_STRATEGY", "paced")];
const REPLACE_FIRST: Env = &[("DRAIN_STRATEGY", "replace-first")];

async fn agent_scene(name: &str) -> Result<Scene> {
    Scene::with_role(name, Role::strategies()).await
}

async fn queue_scene(name: &str) -> Result<QueueScene> {
    let setup = Setup {
        role: Role::strategies(),
        ..Setup::full()
    };
    QueueScene::with(name, setup).await
}
