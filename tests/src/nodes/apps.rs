//! Deployments and StatefulSets of `nth-sample-app`, each behind a Service.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::{files, load};
use crate::fixtures::{Namespace, create, is_ready};
use crate::wait;

pub const PORT: u16 = 8080;

/// What a program does on SIGTERM.
#[derive(Clone, Copy)]
pub enum Stop {
    /// It serves for 2 s more, finishes its requests, and exits.
    Graceful,
    /// It exits at once.
    Abrupt,
}

/// An application to deploy.
pub struct Spec {
    name: String,
    stop: &'static str,
    replicas: usize,
    budget: Option<Value>,
    is_stateful: bool,
    is_local: bool,
    grace_seconds: u32,
    start_seconds: u32,
}

impl Spec {
    pub fn new(stop: Stop, replicas: usize) -> Self {
        let stop = match stop {
            Stop::Graceful => "graceful",
            Stop::Abrupt => "abrupt",
        };
        Self {
            name: format!("{stop}-{replicas}"),
            stop,
            replicas,
            budget: None,
            is_stateful: false,
            is_local: false,
            grace_seconds: 30,
            start_seconds: 0,
        }
    }

    /// Both programs, with one replica and with three.
    pub fn plain() -> Vec<Self> {
        let sizes = |stop| [Self::new(stop, 1), Self::new(stop, 3)];
        [Stop::Graceful, Stop::Abrupt]
            .into_iter()
            .flat_map(sizes)
            .collect()
    }

    /// Adds a PodDisruptionBudget with this `minAvailable` or `maxUnavailable`.
    pub fn budget(mut self, field: &str, pods: u32) -> Self {
        self.name += "-budget";
        self.budget = Some(json!({field: pods, "selector": {"matchLabels": {"app": self.name}}}));
        self
    }

    /// Makes it a StatefulSet.
    pub fn stateful(mut self) -> Self {
        self.is_stateful = true;
        self
    }

    /// Makes its Service a load balancer's, with `externalTrafficPolicy: Local`.
    pub fn local(mut self) -> Self {
        self.is_local = true;
        self
    }

    pub fn grace(mut self, seconds: u32) -> Self {
        self.grace_seconds = seconds;
        self
    }

    /// Keeps each pod from turning Ready for this long.
    pub fn starts_in(mut self, seconds: u32) -> Self {
        self.start_seconds = seconds;
        self
    }

    async fn create(self, namespace: &Namespace) -> Result<App> {
        let (metadata, labels) = (json!({"name": self.name}), json!({"app": self.name}));
        let container = json!({
            "name": "main",
            "image": files::app_image(),
            "args": [self.stop, PORT.to_string()],
            "readinessProbe": {
                "httpGet": {"port": PORT},
                "initialDelaySeconds": self.start_seconds,
                "periodSeconds": 1,
                // For busy test machines.
                "timeoutSeconds": 5,
            },
        });
        let spec = json!({
            "replicas": self.replicas,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [container], "terminationGracePeriodSeconds": self.grace_seconds},
            },
        });
        let workload = json!({"metadata": metadata, "spec": spec});
        if self.is_stateful {
            create::<StatefulSet>(&namespace.api(), workload).await?;
        } else {
            create::<Deployment>(&namespace.api(), workload).await?;
        }
        if let Some(spec) = self.budget {
            let budget = json!({"metadata": metadata, "spec": spec});
            create::<PodDisruptionBudget>(&namespace.api(), budget).await?;
        }
        let mut spec = json!({"selector": labels, "ports": [{"port": PORT}]});
        if self.is_local {
            spec["type"] = json!("LoadBalancer");
            spec["externalTrafficPolicy"] = json!("Local");
        }
        let service: Service = create(
            &namespace.api(),
            json!({"metadata": metadata, "spec": spec}),
        )
        .await?;
        let ip = service
            .spec
            .and_then(|spec| spec.cluster_ip)
            .context("the Service has no address")?;
        Ok(App {
            name: self.name,
            replicas: self.replicas,
            service: SocketAddr::new(ip.parse()?, PORT),
        })
    }
}

/// A deployed application. Its workload, Service and budget have its name.
pub struct App {
    pub name: String,
    /// Where clients reach it: its Service, or a load balancer.
    pub service: SocketAddr,
    pub replicas: usize,
}

/// The applications of one namespace.
pub struct Apps {
    pub namespace: Namespace,
    pub all: Vec<App>,
}

impl Apps {
    /// Starts every replica on the doomed node, and waits until each answers through its Service.
    pub async fn deploy(cluster: &Cluster, specs: Vec<Spec>) -> Result<Self> {
        eprintln!("Starting the applications on {}", cluster.doomed.name);
        let deploy = async {
            let namespace = Namespace::create(cluster.client.clone(), "apps").await?;
            let mut all = Vec::new();
            for spec in specs {
                all.push(spec.create(&namespace).await?);
            }
            let apps = Self { namespace, all };
            apps.wait_until_whole_on(&cluster.doomed.name).await?;
            Ok(apps)
        };
        cluster.avoiding(&cluster.spare.name, deploy).await
    }

    /// Waits until each application has just its replicas: on `node`, owned, Ready and answering.
    pub async fn wait_until_whole_on(&self, node: &str) -> Result<()> {
        for app in &self.all {
            let what = format!(
                "{} to have just its {} Ready pods, on {node}",
                app.name, app.replicas
            );
            let selector = ListParams::default().labels(&format!("app={}", app.name));
            let pods = wait::until_some(&what, async || {
                let pods = self.namespace.api::<Pod>().list(&selector).await?.items;
                let whole =
                    pods.len() == app.replicas && pods.iter().all(|pod| is_replica_on(pod, node));
                Ok(whole.then_some(pods))
            })
            .await?;
            let mut silent: Vec<_> = pods.iter().map(ResourceExt::name_any).collect();
            wait::until(
                &format!("every pod of {} to answer", app.name),
                async || {
                    for _ in 0..4 * app.replicas {
                        let Ok(pod) = load::ask(app.service).await else {
                            break;
                        };
                        silent.retain(|name| *name != pod);
                    }
                    Ok(silent.is_empty())
                },
            )
            .await?;
        }
        Ok(())
    }
}

fn is_replica_on(pod: &Pod, node: &str) -> bool {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) == Some(node)
        && pod.metadata.deletion_timestamp.is_none()
        && !pod.owner_references().is_empty()
        && is_ready(pod)
}
