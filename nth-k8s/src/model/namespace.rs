//! A Namespace.

use super::{Annotations, Choices, Labels, Meta};
use serde::Deserialize;
use std::sync::Arc;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "ApiNamespace")]
pub(crate) struct Namespace {
    pub name: Arc<str>,
    pub labels: Labels,
    /// For those of its pods that make none.
    pub choices: Choices,
    pub warnings: Box<[String]>,
}

#[derive(Deserialize)]
struct ApiNamespace {
    metadata: Meta<Annotations>,
}

impl From<ApiNamespace> for Namespace {
    fn from(ApiNamespace { mut metadata }: ApiNamespace) -> Self {
        Self {
            choices: metadata.annotations.choices(),
            warnings: metadata.annotations.warnings("Namespace"),
            name: metadata.name,
            labels: metadata.labels,
        }
    }
}
