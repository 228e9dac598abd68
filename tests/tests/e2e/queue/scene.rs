//! A [`Scene`] with a cluster to itself, and an emulated AWS account that knows its node.

use std::ops::Deref;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nth_tests::aws::{Aws, Instance, LifecycleAction, MessageId, Policy, QueueOptions};
use nth_tests::cluster::Role;
use nth_tests::fixtures::PodSpec;
use nth_tests::kubelet::NodeSpec;
use nth_tests::process::Process;
use nth_tests::{product, wait};

use super::pool::Loan;
use crate::scene::{self, Env, QUIET, Scene};

/// By default: the incumbent's ClusterRole and IAM policy, and a standard queue.
pub struct Setup {
    pub role: Role,
    pub policy: Policy,
    pub queue: QueueOptions,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            role: Role::incumbent(),
            policy: Policy::incumbent(),
            queue: QueueOptions::default(),
        }
    }
}

impl Setup {
    /// Every permission that the processor can use.
    pub fn full() -> Self {
        Self {
            role: Role::watching(),
            policy: Policy::full(),
            ..Self::default()
        }
    }

    pub fn fifo(mut self) -> Self {
        self.queue.fifo = true;
        self
    }
}

pub struct QueueScene {
    scene: Scene,
    pub aws: Aws,
    _loan: Loan,
}

impl Deref for QueueScene {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl QueueScene {
    /// `name` must be unique among the tests.
    pub async fn new(name: &str) -> Result<Self> {
        Self::with(name, Setup::default()).await
    }

    pub async fn with(name: &str, setup: Setup) -> Result<Self> {
        let loan = Loan::take().await?;
        let scene = Scene::on(loan.plane, name, setup.role).await?;
        let aws = Aws::with_queue(setup.queue).await?;
        aws.set_policy(setup.policy);
        aws.add_instance(Instance::new(&scene.instance_id, name));
        Ok(Self {
            scene,
            aws,
            _loan: loan,
        })
    }

    /// Another node of the pool, which neither the cluster nor AWS knows yet.
    pub fn node_spec(&self, suffix: &str) -> NodeSpec {
        NodeSpec::new(&format!("{}-{suffix}", self.name), &self.name)
    }

    /// Adds a Ready node and its managed instance.
    pub async fn add_node(&self, suffix: &str) -> Result<NodeSpec> {
        let node = self.add_instance(suffix);
        self.kubelet.register(&node).await?;
        Ok(node)
    }

    /// Adds a managed instance that has not joined the cluster.
    pub fn add_instance(&self, suffix: &str) -> NodeSpec {
        let node = self.node_spec(suffix);
        self.aws
            .add_instance(Instance::new(&node.instance_id, &node.hostname));
        node
    }

    /// Runs a pod on another node than the scene's own. Its name must be new to the scene.
    pub async fn run_on(&self, node: &NodeSpec, pod: PodSpec) -> Result<()> {
        let pod = self.namespace.pod(pod.on(&node.name)).await?;
        let app = &kube::ResourceExt::labels(&pod)["app"];
        self.namespace.wait_until_running(app, 1).await.map(drop)
    }

    pub fn processor_command(&self, env: Env<'_>) -> Result<Command> {
        let mut command = product::queue_processor(&self.account.kubeconfig, &self.aws)?;
        command.envs(env.iter().copied());
        Ok(command)
    }

    pub async fn processor(&self, env: Env<'_>) -> Result<Process> {
        scene::start(self.processor_command(env)?).await
    }

    /// Waits until the message has been delivered `times` times or more.
    pub async fn wait_until_received(&self, message: MessageId, times: usize) -> Result<()> {
        wait::until(&format!("delivery {times} of {message:?}"), async || {
            Ok(self.aws.message(message).receives.len() >= times)
        })
        .await
    }

    pub async fn wait_until_deleted(&self, message: MessageId) -> Result<Instant> {
        wait::until_some("the message's deletion", async || {
            Ok(self.aws.message(message).deleted)
        })
        .await
        .with_context(|| format!("{:?}", self.aws.message(message)))
    }

    pub async fn wait_until_queue_is_empty(&self) -> Result<()> {
        wait::until("an empty queue", async || Ok(self.aws.queue_len() == 0)).await
    }

    /// Waits until the action is completed with `CONTINUE`, and returns when that was.
    pub async fn wait_until_completed(&self, action: &LifecycleAction) -> Result<Instant> {
        let completion = wait::until_some("the hook's completion", async || {
            let status = self.aws.action(action);
            ensure!(!status.expired, "the hook timed out: {action:?}");
            Ok(status.completed)
        })
        .await?;
        ensure!(completion.result == "CONTINUE", "{completion:?}");
        Ok(completion.at)
    }

    /// Checks that for a while the action is not completed.
    pub async fn hook_stays(&self, action: &LifecycleAction) -> Result<()> {
        wait::holds(QUIET, "the hook is not completed", async || {
            Ok(self.aws.action(action).completed.is_none())
        })
        .await
    }

    /// Checks that for a while the message is not deleted.
    pub async fn message_stays(&self, message: MessageId) -> Result<()> {
        wait::holds(QUIET, "the message is not deleted", async || {
            Ok(self.aws.message(message).deleted.is_none())
        })
        .await
    }
}
