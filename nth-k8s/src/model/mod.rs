//! Kubernetes objects, cut down to the fields that nth needs so that a large cluster fits in little memory.

mod annotations;
mod attachment;
mod budget;
mod claim;
mod closures;
mod hold;
mod namespace;
mod node;
mod placement;
mod pod;
mod pod_json;
mod release;
mod resources;
mod service;

use annotations::Annotations;
pub(crate) use annotations::Choices;
pub(crate) use attachment::Attachment;
pub(crate) use budget::Budget;
pub(crate) use claim::NodeClaim;
pub(crate) use closures::{CORDON_TAINT, Closures};
pub(crate) use hold::{HELD, Hold, HoldStage};
pub(crate) use namespace::Namespace;
pub(crate) use node::{Node, Taint};
pub(crate) use placement::Placement;
pub(crate) use pod::{Notice, OwnerKind, Pod, PodPhase};
pub(crate) use release::{RELEASED, Release, TEMPLATE_HASH, WITHDRAWN, released_labels};
pub(crate) use resources::{Amounts, HostPort, PodResources, amounts};
pub(crate) use service::{EVERY, Service, TargetGroupBinding};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use smol_str::SmolStr;
use std::{collections::BTreeMap, sync::Arc};

/// A resource version. The API server's are decimal counters, so later ones are greater.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Version(pub u64);

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(
            SmolStr::deserialize(deserializer)?
                .parse()
                .unwrap_or_default(),
        ))
    }
}

/// Labels kept as JSON text, a fraction of the size of a map, and parsed when needed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Labels(pub Arc<str>);

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(
            Box::<RawValue>::deserialize(deserializer)?.get().into(),
        ))
    }
}

impl Labels {
    pub fn parse(&self) -> BTreeMap<String, String> {
        serde_json::from_str(&self.0).unwrap_or_default()
    }

    pub fn get(&self, key: &str) -> Option<String> {
        if !self.0.contains(key) {
            return None;
        }
        let mut labels: BTreeMap<SmolStr, SmolStr> = serde_json::from_str(&self.0).ok()?;
        labels.remove(key).map(String::from)
    }
}

/// `A` picks the annotations that matter for the kind of object.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Meta<A: Default> {
    pub name: Arc<str>,
    generate_name: String,
    pub namespace: Arc<str>,
    pub uid: Arc<str>,
    resource_version: Version,
    pub generation: i64,
    pub labels: Labels,
    annotations: A,
    owner_references: Vec<OwnerReference>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: Option<i64>,
    finalizers: Vec<Arc<str>>,
}

#[derive(Clone, Default, Deserialize)]
pub(crate) struct NoAnnotations {}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerReference {
    api_version: SmolStr,
    kind: SmolStr,
    name: Arc<str>,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: SmolStr,
    status: SmolStr,
    reason: SmolStr,
    message: String,
    last_transition_time: Option<Timestamp>,
}

/// Since when the Ready condition has been True, if it is.
fn ready_since(conditions: &[Condition]) -> Option<Timestamp> {
    let ready = conditions
        .iter()
        .find(|condition| condition.kind == "Ready" && condition.status == "True")?;
    Some(ready.last_transition_time.unwrap_or_default())
}
