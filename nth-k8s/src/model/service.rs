//! A Service, and the AWS Load Balancer Controller's TargetGroupBinding.

use super::{Meta, NoAnnotations};
use crate::{
    Selector,
    api::{Key, Watchable},
};
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

/// The reflector's one group, for both kinds.
pub(crate) static EVERY: LazyLock<Arc<str>> = LazyLock::new(|| "/all".into());

#[derive(Clone, Deserialize)]
#[serde(from = "Object<ServiceSpec>")]
pub(crate) struct Service {
    key: Key,
    version: u64,
    /// `None` if it selects no pod.
    pub selector: Option<Selector>,
    /// Its `externalTrafficPolicy` is `Local`: a node forwards only to its own pods.
    pub is_local: bool,
    pub node_ports: Vec<u16>,
}

#[derive(Clone, Deserialize)]
#[serde(from = "Object<BindingSpec>")]
pub(crate) struct TargetGroupBinding {
    key: Key,
    version: u64,
    /// The target group's ARN.
    pub group: Arc<str>,
    pub service: Key,
    /// Its targets are pods, not instances.
    pub has_ip_targets: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object<S: Default> {
    metadata: Meta<NoAnnotations>,
    spec: S,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpec {
    selector: BTreeMap<String, String>,
    external_traffic_policy: String,
    ports: Vec<Port>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Port {
    node_port: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BindingSpec {
    #[serde(rename = "targetGroupARN")]
    group: Arc<str>,
    target_type: String,
    service_ref: ServiceReference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceReference {
    name: Arc<str>,
}

impl From<Object<ServiceSpec>> for Service {
    fn from(Object { metadata, spec }: Object<ServiceSpec>) -> Self {
        Self {
            key: (metadata.namespace, metadata.name),
            version: metadata.resource_version.0,
            selector: (!spec.selector.is_empty()).then(|| Selector::of_labels(spec.selector)),
            is_local: spec.external_traffic_policy == "Local",
            node_ports: spec.ports.iter().filter_map(|it| it.node_port).collect(),
        }
    }
}

impl From<Object<BindingSpec>> for TargetGroupBinding {
    fn from(Object { metadata, spec }: Object<BindingSpec>) -> Self {
        Self {
            service: (metadata.namespace.clone(), spec.service_ref.name),
            key: (metadata.namespace, metadata.name),
            version: metadata.resource_version.0,
            group: spec.group,
            has_ip_targets: spec.target_type == "ip",
        }
    }
}

impl Watchable for Service {
    const WATCH: (&str, &str) = (
        "watch services",
        "evicting pods without waiting for their replacements' targets",
    );

    fn key(&self) -> Key {
        self.key.clone()
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        std::iter::once(&*EVERY)
    }
}

impl Watchable for TargetGroupBinding {
    const WATCH: (&str, &str) = (
        "watch targetgroupbindings",
        "waiting only for the target groups of Auto Scaling groups",
    );

    fn key(&self) -> Key {
        self.key.clone()
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        std::iter::once(&*EVERY)
    }
}
