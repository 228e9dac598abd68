//! Many nodes with their pods, made quickly.

use super::rig::Rig;
use crate::kubelet::{NodeSpec, Step};
use crate::wait;
use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use std::time::Duration;

pub const PODS_PER_NODE: usize = 10;
const IN_FLIGHT: usize = 32;

pub struct Fleet {
    pub nodes: Vec<NodeSpec>,
    namespace: String,
}

impl Fleet {
    pub async fn register(rig: &Rig, nodes: usize) -> Result<Self> {
        let nodes = stream::iter(0..nodes)
            .map(|number| async move {
                let name = format!("ip-10-0-{}-{}.ec2.internal", number / 250, number % 250);
                rig.node(&name).await
            })
            .buffered(IN_FLIGHT)
            .try_collect()
            .await?;
        Ok(Self {
            nodes,
            namespace: rig.namespace.name().into(),
        })
    }

    pub fn pods(&self) -> usize {
        self.nodes.len() * PODS_PER_NODE
    }

    pub fn pods_path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.namespace)
    }

    pub fn pod_name(number: usize) -> String {
        format!("app-{}-{number}", number % PODS_PER_NODE)
    }

    /// Binds the pods directly. Each node gets one of each of ten ReplicaSets.
    pub async fn place_pods(&self, rig: &Rig) -> Result<()> {
        let client = &rig.plane.client()?;
        stream::iter(0..self.pods())
            .map(Ok)
            .try_for_each_concurrent(IN_FLIGHT, |number| async move {
                let request = http::Request::post(self.pods_path())
                    .header("content-type", "application/json")
                    .body(self.pod(number).to_string().into_bytes())?;
                client.request_text(request).await?;
                Ok(())
            })
            .await
    }

    pub async fn wait_until_ready(&self, rig: &Rig) -> Result<()> {
        let (mut seen, mut ready) = (0, 0);
        wait::within(Duration::from_secs(600), "every pod to run", async || {
            let events = rig.kubelet.timeline_from(seen);
            seen += events.len();
            ready += events.iter().filter(|it| it.step == Step::Ready).count();
            Ok((ready == self.pods()).then_some(()))
        })
        .await
    }

    fn pod(&self, number: usize) -> Value {
        let set = number % PODS_PER_NODE;
        let app = format!("app-{set}");
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": Self::pod_name(number),
                "labels": {"app": app, "pod-template-hash": "5d8f7c9b6d"},
                "ownerReferences": [{
                    "apiVersion": "apps/v1",
                    "kind": "ReplicaSet",
                    "name": app,
                    "uid": format!("00000000-0000-4000-8000-{set:012}"),
                    "controller": true,
                }],
            },
            "spec": {
                "nodeName": self.nodes[number / PODS_PER_NODE].name,
                "containers": [{"name": "main", "image": "simulated"}],
            },
        })
    }
}
