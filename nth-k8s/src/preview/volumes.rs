//! Reads where the volumes of the pods in scope can be mounted.

use super::scheduler::NodeTerms;
use crate::{
    Cluster, Error,
    api::Priority,
    drain::volumes::{claim, volume},
    error::allowed,
    model::{Meta, NoAnnotations},
};
use serde::Deserialize;

pub(super) const ZONE: &str = "topology.kubernetes.io/zone";

/// What is known of a claim.
pub(super) struct Mount {
    /// Several nodes can mount it at once.
    pub is_shared: bool,
    pub reach: Reach,
}

pub(super) enum Reach {
    Anywhere,
    Only(NodeTerms),
    /// The claim or its volume may not be read.
    Unknown,
}

#[derive(Deserialize)]
struct Volume {
    metadata: Meta<NoAnnotations>,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_affinity: Affinity,
}

#[derive(Default, Deserialize)]
struct Affinity {
    required: Option<NodeTerms>,
}

pub(super) async fn read(cluster: &Cluster, namespace: &str, name: &str) -> Result<Mount, Error> {
    let mount = |is_shared, reach| Ok(Mount { is_shared, reach });
    let claim = match allowed(claim(cluster, namespace, name).await)? {
        Some(Some(claim)) => claim,
        Some(None) => return mount(false, Reach::Anywhere),
        None => return mount(false, Reach::Unknown),
    };
    let volume = volume::<Volume>(cluster, &claim.volume_name, Priority::Routine).await;
    let terms = |Volume { metadata, spec }: Volume| {
        // An older volume names its zones in a label.
        let labelled = || {
            Some(NodeTerms::with_label(
                ZONE,
                metadata.labels.get(ZONE)?.split("__"),
            ))
        };
        spec.node_affinity.required.or_else(labelled)
    };
    let reach = match allowed(volume)? {
        Some(volume) => volume.and_then(terms).map_or(Reach::Anywhere, Reach::Only),
        None if claim.is_shared() => Reach::Anywhere,
        None => Reach::Unknown,
    };
    mount(claim.is_shared(), reach)
}
