//! A PodDisruptionBudget.

use super::{Meta, NoAnnotations};
use crate::{
    Selector,
    api::{Key, Watchable},
};
use serde::Deserialize;
use std::sync::Arc;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Budget {
    pub metadata: Meta<NoAnnotations>,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    /// An absent selector selects no pod, and an empty one every pod.
    pub selector: Option<Selector>,
    pub unhealthy_pod_eviction_policy: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    observed_generation: i64,
    pub disruptions_allowed: i64,
    pub current_healthy: i64,
    pub desired_healthy: i64,
}

impl Budget {
    /// The Eviction API allows no disruption while the status is stale.
    pub fn is_current(&self) -> bool {
        self.status.observed_generation >= self.metadata.generation
    }

    pub fn allows_disruption(&self) -> bool {
        self.is_current() && self.status.disruptions_allowed > 0
    }
}

impl Watchable for Budget {
    const WATCH: (&str, &str) = (
        "watch poddisruptionbudgets",
        "retrying a blocked eviction every second instead",
    );

    fn key(&self) -> Key {
        (self.metadata.namespace.clone(), self.metadata.name.clone())
    }

    fn version(&self) -> u64 {
        self.metadata.resource_version.0
    }

    fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        std::iter::once(&self.metadata.name)
    }
}
