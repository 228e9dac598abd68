//! What every scenario starts from: a control plane, and the handlers to compare.

use super::{Options, sandbox};
use crate::{
    cluster::{self, Account, ControlPlane, Role},
    fixtures::Namespace,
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
    Peer(PathBuf),
}

impl Handler {
    pub fn name(&self) -> &'static str {
        if self.is_peer() { "peer" } else { "nth" }
    }

    pub fn is_peer(&self) -> bool {
        matches!(self, Self::Peer(_))
    }
}

/// A node with its metadata service, and a handler that polls it.
pub struct Agent {
    pub process: Process,
    pub imds: Imds,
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
    pub async fn start(options: &Options) -> Result<Self> {
        eprintln!("Starting a control plane");
        let plane = ControlPlane::start(cluster::Options {
            audit: true,
            ..cluster::Options::default()
        })
        .await?;
        let account = plane
            .account("handler", Role::watching().with_events())
            .await?;
        let mut handlers = vec![Handler::Ours];
        if let Some(peer) = &options.peer {
            sandbox::write_service_account(&account.token, plane.ca_certificate())?;
            handlers.push(Handler::Peer(peer.canonicalize()?));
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

    /// A command with the handler's default settings, but for its addresses and `--env`.
    pub fn command(&self, handler: &Handler, our_binary: &str) -> Result<Command> {
        let mut command = match handler {
            Handler::Ours => product::command(&product::binary(our_binary)?)?,
            Handler::Peer(program) => product::command(program)?,
        };
        match handler {
            Handler::Ours => command.env("KUBECONFIG", &self.account.kubeconfig),
            Handler::Peer(_) => command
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
    pub async fn agent(&self, handler: &Handler, node: &NodeSpec) -> Result<Agent> {
        let imds = Imds::start(&node.instance_id).await?;
        let mut command = self.command(handler, "nth-agent")?;
        command
            .env("NODE_NAME", &node.name)
            .env("INSTANCE_METADATA_URL", imds.url());
        let mut process = Process::spawn(command)?;
        wait::until("the first poll for a spot notice", async || {
            process.ensure_running()?;
            Ok(imds.requests(path::SPOT) > 0)
        })
        .await?;
        Ok(Agent { process, imds })
    }
}
