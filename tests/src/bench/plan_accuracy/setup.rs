//! Makes a scenario in a corner of the control plane, and removes it.

use super::scenario::{App, Machine, SPECIAL, Scenario};
use crate::{
    fixtures::{self, Namespace, PodSpec},
    kubelet::{Kubelet, POOL_LABEL},
    wait,
};
use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{Node, Pod, Service},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams},
};
use serde_json::json;
use std::time::{Duration, Instant};

/// Longer than the scheduler takes to try a Pending pod again after a change.
const QUIET: Duration = Duration::from_secs(11);
const POLL: Duration = Duration::from_secs(1);

pub struct Site<'a> {
    scenario: &'a Scenario,
    kubelet: &'a Kubelet,
    nodes: Api<Node>,
    namespace: Namespace,
}

fn has_condition(pod: &Pod, kind: &str, status: &str) -> bool {
    let mut conditions = (pod.status.iter()).flat_map(|it| it.conditions.iter().flatten());
    conditions.any(|it| it.type_ == kind && it.status == status)
}

impl<'a> Site<'a> {
    /// Returns once every pod is Ready or has nowhere to go.
    pub async fn create(
        client: Client,
        kubelet: &'a Kubelet,
        scenario: &'a Scenario,
    ) -> Result<Self> {
        let site = Self {
            scenario,
            kubelet,
            nodes: Api::all(client.clone()),
            namespace: Namespace::create(client, &scenario.name).await?,
        };
        for is_early in [true, false] {
            for machine in (scenario.machines.iter()).filter(|it| scenario.is_lost(it) == is_early)
            {
                site.add_node(machine).await?;
            }
            let apps = || scenario.apps.iter().filter(|app| app.is_early == is_early);
            for app in apps() {
                site.add_app(app).await?;
            }
            site.settle(apps().collect(), Duration::ZERO).await?;
        }
        site.settle(scenario.apps.iter().collect(), QUIET).await?;
        site.fill().await?;
        Ok(site)
    }

    async fn add_node(&self, machine: &Machine) -> Result<()> {
        self.kubelet.register(&machine.spec).await?;
        let taint = json!([{"key": SPECIAL, "effect": "NoSchedule"}]);
        let change = json!({
            "metadata": {"labels": {SPECIAL: machine.is_labelled.to_string()}},
            "spec": {"taints": machine.is_tainted.then_some(taint)},
        });
        fixtures::patch(&self.nodes, &machine.spec.name, change)
            .await
            .map(drop)
    }

    async fn add_app(&self, app: &App) -> Result<()> {
        let (namespace, name) = (&self.namespace, &app.name);
        for (ordinal, zone) in app.volumes.iter().enumerate() {
            namespace
                .zonal_claim(&format!("data-{name}-{ordinal}"), zone)
                .await?;
        }
        if app.is_stateful {
            fixtures::create(&namespace.api::<StatefulSet>(), app.workload.clone()).await?;
        } else {
            fixtures::create(&namespace.api::<Deployment>(), app.workload.clone()).await?;
        }
        if let Some((field, pods)) = app.budget {
            namespace.budget_with(name, field, pods).await?;
        }
        if app.has_service {
            let spec = json!({"selector": {"app": name}, "ports": [{"port": 80}]});
            let service = json!({"metadata": {"name": name}, "spec": spec});
            fixtures::create(&namespace.api::<Service>(), service).await?;
        }
        Ok(())
    }

    async fn pods(&self) -> Result<Vec<Pod>> {
        Ok(self
            .namespace
            .api()
            .list(&ListParams::default())
            .await?
            .items)
    }

    /// With a Pending pod, that must have held for `quiet`.
    async fn settle(&self, apps: Vec<&App>, quiet: Duration) -> Result<()> {
        let mut since = Instant::now();
        let what = format!("the pods of {} to settle", self.scenario.name);
        wait::within(Duration::from_secs(300), &what, async || {
            tokio::time::sleep(POLL).await;
            let pods = self.pods().await?;
            let is_pending = |pod: &Pod| has_condition(pod, "PodScheduled", "False");
            let is_settled = |app: &&App| {
                let own = || pods.iter().filter(|pod| pod.labels()["app"] == app.name);
                own().all(|pod| is_pending(pod) || has_condition(pod, "Ready", "True"))
                    && (own().count() == app.replicas as usize || own().any(is_pending))
            };
            if !apps.iter().all(is_settled) {
                since = Instant::now();
                return Ok(None);
            }
            Ok((since.elapsed() >= quiet || !pods.iter().any(is_pending)).then_some(()))
        })
        .await
    }

    async fn fill(&self) -> Result<()> {
        let pods = self.pods().await?;
        let specs = || pods.iter().filter_map(|pod| pod.spec.as_ref());
        for machine in (self.scenario.machines.iter()).filter(|it| !self.scenario.is_lost(it)) {
            let node = &machine.spec.name;
            let here = specs().filter(|spec| spec.node_name.as_ref() == Some(node));
            let requests = here.filter_map(|spec| spec.containers[0].resources.clone()?.requests);
            let used: u32 = requests
                .filter_map(|it| it["cpu"].0.parse::<u32>().ok())
                .sum();
            let cpus = 64u32.saturating_sub(used + machine.spare_cpus);
            let filler = PodSpec::new(&format!("{node}-filler")).cpus(cpus);
            self.namespace.pod(filler.on(node)).await?;
        }
        Ok(())
    }

    /// So that the next plans do not read ever more.
    pub async fn remove(self) -> Result<()> {
        let (now, all) = (
            DeleteParams::default().grace_period(0),
            ListParams::default(),
        );
        let namespace = &self.namespace;
        namespace
            .api::<Deployment>()
            .delete_collection(&now, &all)
            .await?;
        namespace
            .api::<StatefulSet>()
            .delete_collection(&now, &all)
            .await?;
        let pool = ListParams::default().labels(&format!("{POOL_LABEL}={}", self.scenario.name));
        self.nodes.delete_collection(&now, &pool).await?;
        namespace.api::<Pod>().delete_collection(&now, &all).await?;
        Ok(())
    }
}
