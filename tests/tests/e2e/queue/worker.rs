//! One of several nodes in a test: its instance, its Node, and one pod named like the Node.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use nth_tests::aws::Instance;
use nth_tests::fixtures::PodSpec;
use nth_tests::kubelet::{NodeSpec, Step};
use nth_tests::wait;

use super::scene::QueueScene;
use crate::scene::{Marks, QUIET};

pub struct Worker<'a> {
    scene: &'a QueueScene,
    /// The instance's id.
    pub id: String,
    /// The name of the Node, and of its pod.
    pub name: String,
    clean: Marks,
}

/// Adds one worker for each name.
pub async fn workers<'a, const N: usize>(
    scene: &'a QueueScene,
    names: [&str; N],
) -> Result<[Worker<'a>; N]> {
    let joining = names.map(|name| Worker::join(scene, scene.add_instance(name)));
    let workers = try_join_all(joining).await?;
    workers.try_into().ok().context("a worker is missing")
}

/// Checks that for a while these workers keep their pods, and have no marks.
pub async fn left_alone(workers: &[&Worker<'_>]) -> Result<()> {
    wait::holds(QUIET, "the workers are left alone", async || {
        for worker in workers {
            let (name, marks) = (&worker.name, worker.marks().await?);
            ensure!(marks == worker.clean, "{name} has {marks:#?}");
            ensure!(worker.evicted().is_none(), "{name} lost its pod");
        }
        Ok(true)
    })
    .await
}

impl<'a> Worker<'a> {
    /// Registers the Node of an instance that exists, and runs its pod.
    pub async fn join(scene: &'a QueueScene, node: NodeSpec) -> Result<Self> {
        scene.kubelet.register(&node).await?;
        scene.run_on(&node, PodSpec::new(&node.name)).await?;
        let clean = wait::until_some("the node to lose its first taint", async || {
            Ok(Some(scene.marks_of(&node.name).await?).filter(|marks| marks.taints.is_empty()))
        })
        .await?;
        Ok(Self {
            scene,
            id: node.instance_id,
            name: node.name,
            clean,
        })
    }

    pub fn change_instance(&self, change: impl FnOnce(&mut Instance)) {
        self.scene.aws.update_instance(&self.id, change);
    }

    /// Makes a budget refuse the pod's eviction until [`Worker::unblock`].
    pub async fn block(&self) -> Result<()> {
        self.scene.namespace.budget(&self.name, 1).await
    }

    pub async fn unblock(&self) -> Result<()> {
        self.scene.release(&self.name).await
    }

    pub async fn marks(&self) -> Result<Marks> {
        self.scene.marks_of(&self.name).await
    }

    /// When the pod was asked to stop.
    pub fn evicted(&self) -> Option<Instant> {
        self.first(|step| matches!(step, Step::AskedToStop { .. }))
    }

    fn first(&self, wanted: impl Fn(&Step) -> bool) -> Option<Instant> {
        let mut timeline = self.scene.kubelet.timeline().into_iter();
        let event = timeline.find(|event| event.name == self.name && wanted(&event.step));
        event.map(|event| event.at)
    }

    pub async fn wait_until_blocked(&self) -> Result<()> {
        self.scene.wait_until_refused(&self.name).await
    }

    /// Waits until the pod has gone from the cordoned Node.
    pub async fn wait_until_drained(&self) -> Result<()> {
        wait::until(&format!("the drain of {}", self.name), async || {
            Ok(self.first(|step| *step == Step::Gone).is_some())
        })
        .await?;
        ensure!(self.marks().await?.cordoned, "{} is open", self.name);
        Ok(())
    }

    pub async fn wait_until_unmarked(&self) -> Result<()> {
        wait::until(&format!("the marks of {} to go", self.name), async || {
            Ok(self.marks().await? == self.clean)
        })
        .await
    }
}
