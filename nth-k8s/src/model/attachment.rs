//! A VolumeAttachment.

use super::{Meta, NoAnnotations};
use crate::api::Mirrored;
use serde::Deserialize;
use std::sync::Arc;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Attachment {
    metadata: Meta<NoAnnotations>,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Arc<str>,
    source: Source,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    persistent_volume_name: String,
}

impl Attachment {
    pub fn volume(&self) -> &str {
        &self.spec.source.persistent_volume_name
    }
}

impl Mirrored for Attachment {
    const WATCH: (&str, &str) = ("watch volumeattachments", "polling them instead");

    fn uid(&self) -> &Arc<str> {
        &self.metadata.uid
    }

    fn version(&self) -> u64 {
        self.metadata.resource_version.0
    }

    fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        std::iter::once(&self.spec.node_name)
    }
}
