//! The least that any handler must ask of the API server.

use crate::{bench::fleet::Fleet, cluster::Account};
use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use http::Request;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::json;

const IN_FLIGHT: usize = 32;

pub async fn client(account: &Account) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(&account.kubeconfig)?;
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    Ok(Client::try_from(config)?)
}

/// Cordons and taints every node, then evicts every pod. It knows their names beforehand.
pub async fn drain(client: &Client, fleet: &Fleet) -> Result<()> {
    let taint = json!({"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"});
    let marks = json!({"spec": {"unschedulable": true, "taints": [taint]}}).to_string();
    let patches = fleet.nodes.iter().map(|node| {
        Request::patch(format!("/api/v1/nodes/{}", node.name))
            .header("content-type", "application/merge-patch+json")
            .body(marks.clone().into_bytes())
    });
    let evictions = (0..fleet.pods()).map(Fleet::pod_name).map(|name| {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        Request::post(format!("{}/{name}/eviction", fleet.pods_path()))
            .header("content-type", "application/json")
            .body(eviction.to_string().into_bytes())
    });
    stream::iter(patches.chain(evictions))
        .map(Ok)
        .try_for_each_concurrent(IN_FLIGHT, |request| async move {
            client.request_text(request?).await?;
            Ok(())
        })
        .await
}
