//! Karpenter's NodeClaim.

use super::Meta;
use crate::api::{Key, Watchable};
use jiff::Timestamp;
use serde::Deserialize;
use std::sync::Arc;

#[derive(Clone, Default, Deserialize)]
#[serde(from = "ApiNodeClaim")]
pub(crate) struct NodeClaim {
    name: Arc<str>,
    version: u64,
    /// When Karpenter ends the instance, whatever is left on it.
    pub forced_end: Option<Timestamp>,
}

#[derive(Deserialize)]
struct ApiNodeClaim {
    metadata: Meta<Annotations>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "karpenter.sh/nodeclaim-termination-timestamp")]
    forced_end: Option<String>,
}

impl From<ApiNodeClaim> for NodeClaim {
    fn from(ApiNodeClaim { metadata }: ApiNodeClaim) -> Self {
        Self {
            name: metadata.name,
            version: metadata.resource_version.0,
            forced_end: (metadata.annotations.forced_end).and_then(|it| it.trim().parse().ok()),
        }
    }
}

impl Watchable for NodeClaim {
    const WATCH: (&str, &str) = (
        "watch nodeclaims",
        "holding pods past Karpenter's deadlines",
    );

    fn key(&self) -> Key {
        (Arc::default(), self.name.clone())
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        std::iter::empty()
    }
}
