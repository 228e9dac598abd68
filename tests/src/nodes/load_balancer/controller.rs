//! Which targets the AWS Load Balancer Controller would register for a Service.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use kube::api::ListParams;
use kube::{Api, Client};

use super::target::Addresses;
use crate::fixtures::Namespace;
use crate::fixtures::has_condition;
use crate::nodes::apps::PORT;

const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

pub struct Controller {
    pub client: Client,
    pods: Api<Pod>,
    app: String,
    /// For instance targets: the node port, and the port of kube-proxy's health check.
    node_ports: Option<(u16, u16)>,
}

impl Controller {
    pub async fn new(namespace: &Namespace, app: &str) -> Result<Self> {
        let services = namespace.api::<Service>();
        let spec = services.get(app).await?.spec.context("no spec")?;
        let node_port = spec.ports.iter().flatten().find_map(|port| port.node_port);
        let node_ports = match node_port.zip(spec.health_check_node_port) {
            Some((traffic, health)) => Some((traffic.try_into()?, health.try_into()?)),
            None => None,
        };
        Ok(Self {
            client: services.into_client(),
            pods: namespace.api(),
            app: app.into(),
            node_ports,
        })
    }

    pub fn target_type(&self) -> &'static str {
        self.node_ports.map_or("ip", |_| "instance")
    }

    /// By the id in the target group.
    pub async fn wanted(&self) -> Result<BTreeMap<String, Addresses>> {
        let Some(ports) = self.node_ports else {
            let ours = ListParams::default().labels(&format!("app={}", self.app));
            return Ok(self
                .pods
                .list(&ours)
                .await?
                .iter()
                .filter_map(of_pod)
                .collect());
        };
        let included = ListParams::default().labels(&format!("!{EXCLUDE_LABEL}"));
        let nodes = Api::<Node>::all(self.client.clone())
            .list(&included)
            .await?;
        Ok(nodes
            .iter()
            .filter_map(|node| of_node(node, ports))
            .collect())
    }
}

/// A pod whose Ready condition alone is False stays a target, as one with a readiness gate must.
fn of_pod(pod: &Pod) -> Option<(String, Addresses)> {
    let ip = pod.status.as_ref()?.pod_ip.clone()?;
    let address = SocketAddr::new(ip.parse().ok()?, PORT);
    let addresses = Addresses {
        traffic: address,
        health: address,
    };
    let serves = has_condition(pod, "ContainersReady") && pod.metadata.deletion_timestamp.is_none();
    serves.then_some((ip, addresses))
}

/// A cordon does not take a node out.
fn of_node(node: &Node, (traffic, health): (u16, u16)) -> Option<(String, Addresses)> {
    let id = node
        .spec
        .as_ref()?
        .provider_id
        .as_ref()?
        .rsplit('/')
        .next()?;
    let mut addresses = node.status.as_ref()?.addresses.iter().flatten();
    let ip = addresses
        .find(|it| it.type_ == "InternalIP")?
        .address
        .parse()
        .ok()?;
    let addresses = Addresses {
        traffic: SocketAddr::new(ip, traffic),
        health: SocketAddr::new(ip, health),
    };
    Some((id.to_owned(), addresses))
}
