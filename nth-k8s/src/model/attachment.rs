//! A VolumeAttachment.

use super::{Meta, NoAnnotations};
use crate::api::{Key, Watchable};
use serde::Deserialize;
use std::sync::Arc;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Attachment {
    metadata: Meta<NoAnnotations>,
    spec: Spec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Arc<str>,
    source: Source,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    persistent_volume_name: String,
}

impl Attachment {
    pub fn volume(&self) -> &str {
        &self.spec.source.persistent_volume_name
    }
}

impl Watchable for Attachment {
    const WATCH: (&str, &str) = ("watch volumeattachments", "polling them instead");

    fn key(&self) -> Key {
        (self.metadata.namespace.clone(), self.metadata.name.clone())
    }

    fn version(&self) -> u64 {
        self.metadata.resource_version.0
    }

    fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        std::iter::once(&self.spec.node_name)
    }
}
