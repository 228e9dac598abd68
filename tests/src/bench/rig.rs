//! What every scenario starts from: a control plane, and the handlers to compare.

use super::{Options, sandbox};
use crate::{
    aws::{Aws, Instance, Policy},
    cluster::{self, Account, ControlPlane, Request, Role},
    fixtures::{Namespace, PodSpec},
    imds::{Imds, path},
    kubelet::{Kubelet, NodeSpec, Timing},
    ports,
    process::Process,
    product, wait,
};
use anyhow::Result;
use std::{path::PathBuf, process::Command};

/// A program under test.
pub enum Handler {
    Ours,
    Incumbent(PathBuf),
}

impl Handler {
    pub fn name(&self) -> &'static str {
        if self.is_incumbent() {
            "incumbent"
        } else {
            "nth"
        }
    }

    pub fn is_incumbent(&self) -> bool {
        matches!(self, Self::Incumbent(_))
    }
}

/// A node with its metadata service, and a handler that polls it.
pub struct Agent {
    pub process: Process,
    pub imds: Imds,
}

/// A queue, and a handler that reads it.
pub struct QueueProcessor {
    pub process: Process,
    pub aws: Aws,
}

pub struct Rig {
    pub handlers: Vec<Handler>,
    pub namespace: Namespace,
    /// One for all handlers, so that they have the same permissions.
    pub account: Account,
    pub kubelet: Kubelet,
    pub plane: ControlPlane,
    env: Vec<(String, String)>,
}

impl Rig {
    /// With `workloads`, the controllers and the scheduler run at their default rates, and the
    /// role allows every strategy.
    pub async fn start(options: &Options, workloads: bool) -> Result<Self> {
        eprintln!("Starting a control plane");
        let plane = ControlPlane::start(cluster::Options {
            audit: true,
            controllers: workloads,
            default_rate: true,
            ..cluster::Options::default()
        })
        .await?;
        let role = if workloads {
            Role::strategies()
        } else {
            Role::watching()
        };
        let account = plane.account("handler", role.with_events()).await?;
        let mut handlers = vec![Handler::Ours];
        if let Some(incumbent) = &options.incumbent {
            handlers.push(Handler::Incumbent(incumbent.canonicalize()?));
        }
        Ok(Self {
            handlers,
            namespace: Namespace::create(plane.client()?, "bench").await?,
            account,
            kubelet: Kubelet::start(plane.client()?, Timing::default()),
            plane,
            env: options.env.clone(),
        })
    }

    /// Registers a node.
    pub async fn node(&self, name: &str) -> Result<NodeSpec> {
        let node = NodeSpec::new(name, "bench");
        self.kubelet.register(&node).await?;
        Ok(node)
    }

    /// Registers a node, and waits until its pods run. Their label `app` is the node's name.
    pub async fn node_with_pods(&self, name: &str, pods: usize) -> Result<NodeSpec> {
        let node = self.node(name).await?;
        for number in 0..pods {
            let pod = PodSpec::new(&format!("{name}-pod-{number}"));
            self.namespace.pod(pod.label("app", name).on(name)).await?;
        }
        self.namespace.wait_until_running(name, pods).await?;
        Ok(node)
    }

    /// The evictions asked for so far, of the pods that [`Rig::node_with_pods`] made.
    pub fn evictions(&self, node: &str) -> Result<Vec<Request>> {
        let prefix = format!("{node}-pod-");
        let mut requests = self.plane.requests(&self.account)?;
        requests.retain(|request| {
            request.resource == "pods/eviction" && request.name.starts_with(&prefix)
        });
        Ok(requests)
    }

    /// A command with the handler's default settings, but for its addresses and `--env`.
    pub fn command(&self, handler: &Handler, our_binary: &str) -> Result<Command> {
        let mut command = match handler {
            Handler::Ours => product::command(&product::binary(our_binary)?)?,
            Handler::Incumbent(program) => {
                sandbox::in_pod(program, &self.account.token, self.plane.ca_certificate())?
            }
        };
        match handler {
            Handler::Ours => command.env("KUBECONFIG", &self.account.kubeconfig),
            Handler::Incumbent(_) => command
                .env(
                    "KUBERNETES_SERVICE_HOST",
                    self.plane.address().ip().to_string(),
                )
                .env(
                    "KUBERNETES_SERVICE_PORT",
                    self.plane.address().port().to_string(),
                ),
        };
        command
            .env(
                "PROMETHEUS_SERVER_PORT",
                ports::free_address()?.port().to_string(),
            )
            .env(
                "PROBES_SERVER_PORT",
                ports::free_address()?.port().to_string(),
            )
            .envs(self.env.iter().cloned());
        Ok(command)
    }

    /// Starts a handler on a node, and waits until it polls for spot notices.
    pub async fn agent(
        &self,
        handler: &Handler,
        node: &NodeSpec,
        settings: &[(&str, &str)],
    ) -> Result<Agent> {
        let imds = Imds::start(&node.instance_id).await?;
        let mut command = self.command(handler, "nth-agent")?;
        command
            .env("NODE_NAME", &node.name)
            .env("INSTANCE_METADATA_URL", imds.url())
            .envs(settings.iter().copied());
        let mut process = Process::spawn(command)?;
        wait::until("the first poll for a spot notice", async || {
            process.ensure_running()?;
            Ok(imds.requests(path::SPOT) > 0)
        })
        .await?;
        Ok(Agent { process, imds })
    }

    /// Starts a handler on a new queue, and waits until it polls that. EC2 knows `nodes`.
    pub async fn queue_processor(
        &self,
        handler: &Handler,
        nodes: &[NodeSpec],
        settings: &[(&str, &str)],
    ) -> Result<QueueProcessor> {
        let aws = Aws::start().await?;
        aws.set_policy(Policy::full());
        for node in nodes {
            aws.add_instance(Instance::new(&node.instance_id, &node.name));
        }
        let mut command = self.command(handler, "nth-queue-processor")?;
        command
            .envs(product::queue_env(&aws))
            .envs(settings.iter().copied());
        let mut process = Process::spawn(command)?;
        wait::until("the first poll of the queue", async || {
            process.ensure_running()?;
            Ok(!aws.calls("sqs:ReceiveMessage").is_empty())
        })
        .await?;
        Ok(QueueProcessor { process, aws })
    }
}
