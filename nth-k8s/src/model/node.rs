//! A Node.

use super::{Closures, Condition, Labels, Meta, closures::CORDON_TAINT, ready_since};
use crate::api::{Key, Watchable};
use jiff::Timestamp;
use nth_core::{InterruptionEvent, NodeInfo};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use std::sync::Arc;

const EKSCTL_INSTANCE_ID: &str = "alpha.eksctl.io/instance-id";
const COMPUTE_TYPE: &str = "eks.amazonaws.com/compute-type";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "ApiNode")]
pub(crate) struct Node {
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub version: u64,
    pub provider_id: String,
    /// From the provider ID, else the eksctl label; empty if neither names an instance.
    pub instance_id: Arc<str>,
    pub labels: Labels,
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
    pub closures: Closures,
    /// The name of its NodeClaim, if Karpenter made it.
    pub claim: Option<Arc<str>>,
    /// When Karpenter ends the instance. Karpenter writes that on the NodeClaim; others may copy it.
    pub forced_end: Option<Timestamp>,
    /// The text of our annotation.
    pub record: Option<String>,
    /// The text of our annotation of cancelled events.
    pub cancelled: Option<String>,
    pub boot_id: String,
    pub ready_since: Option<Timestamp>,
    /// Since when its Ready condition has been Unknown. With False, its kubelet still stops pods.
    pub unreachable_since: Option<Timestamp>,
    pub has_volumes_attached: bool,
    /// It is a Fargate or hybrid node. An instance may have had its address, and so its host name.
    pub is_off_ec2: bool,
    groups: Vec<Arc<str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

impl Node {
    /// The reflector's group of nodes that carry our annotation.
    pub const RECORDED: &str = "/recorded";
    /// The group of nodes that can be matched to an instance only by their names.
    pub const MATCHED_BY_NAME: &str = "/matched-by-name";
    /// The group of all nodes that name an instance.
    pub const WITH_INSTANCE: &str = "/with-instance";

    /// From the provider ID, else the label; empty if neither names one.
    pub fn zone(&self) -> String {
        let provided = self.provider_id.rsplit('/').nth(1);
        (provided.filter(|zone| !zone.is_empty()).map(str::to_owned))
            .or_else(|| self.labels.get("topology.kubernetes.io/zone"))
            .unwrap_or_default()
    }

    /// A controller adds this taint some time after the cordon.
    pub fn has_cordon_taint(&self) -> bool {
        (self.taints.iter()).any(|taint| taint.key == CORDON_TAINT)
    }

    /// Whether that is its name or its instance id.
    pub fn is_called(&self, name: &str) -> bool {
        name == &*self.name || name == &**self.machine()
    }

    /// Its instance id or, if it has none, its name.
    pub fn machine(&self) -> &Arc<str> {
        if self.instance_id.is_empty() {
            &self.name
        } else {
            &self.instance_id
        }
    }

    /// Whether it is that Node, or was registered in its place by the same machine.
    pub fn is_same_machine(&self, other: &Self) -> bool {
        if self.instance_id.is_empty() || other.instance_id.is_empty() {
            return self.uid == other.uid
                || (!self.boot_id.is_empty() && self.boot_id == other.boot_id);
        }
        self.instance_id == other.instance_id
    }

    /// For clusters with no provider IDs: whether its name or hostname label fits an instance's DNS name.
    pub fn has_hostname(&self, dns_name: &str) -> bool {
        let short = dns_name.split('.').next().unwrap_or(dns_name);
        if dns_name.is_empty() || self.is_off_ec2 {
            return false;
        }
        let fits = |name: &str| [dns_name, short].contains(&name);
        fits(&self.name)
            || self
                .labels
                .get("kubernetes.io/hostname")
                .is_some_and(|it| fits(&it))
    }

    /// Whether it can be the node of the event's instance.
    pub fn may_be_of(&self, event: &InterruptionEvent) -> bool {
        **self.machine() == event.instance_id
            || (self.instance_id.is_empty() && self.has_hostname(&event.instance.local_hostname))
    }

    pub fn info(&self) -> Arc<NodeInfo> {
        let mut info = NodeInfo::default();
        info.name = self.name.to_string();
        info.uid = self.uid.to_string();
        info.provider_id = self.provider_id.clone();
        info.labels = self.labels.parse();
        Arc::new(info)
    }
}

impl Watchable for Node {
    const WATCH: (&str, &str) = ("watch nodes", "listing nodes at intervals instead");

    fn key(&self) -> Key {
        (Arc::default(), self.name.clone())
    }

    fn version(&self) -> u64 {
        self.version
    }

    /// Its instance id or, if it has none, its name.
    fn groups(&self) -> impl Iterator<Item = &Arc<str>> {
        self.groups.iter()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiNode {
    metadata: Meta<Annotations>,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "aws-node-termination-handler/state")]
    record: Option<String>,
    #[serde(rename = "aws-node-termination-handler/cancelled")]
    cancelled: Option<String>,
    #[serde(rename = "karpenter.sh/nodeclaim-termination-timestamp")]
    forced_end: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    node_info: SystemInfo,
    volumes_attached: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SystemInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

impl From<ApiNode> for Node {
    fn from(
        ApiNode {
            metadata,
            spec,
            status,
        }: ApiNode,
    ) -> Self {
        let provided = spec
            .provider_id
            .rsplit('/')
            .next()
            .filter(|id| id.starts_with("i-"))
            .map(str::to_owned);
        let instance_id: Arc<str> = provided
            .or_else(|| metadata.labels.get(EKSCTL_INSTANCE_ID))
            .unwrap_or_default()
            .into();
        let mut groups = vec![
            if instance_id.is_empty() {
                &metadata.name
            } else {
                &instance_id
            }
            .clone(),
        ];
        if metadata.annotations.record.is_some() || metadata.annotations.cancelled.is_some() {
            groups.push(Self::RECORDED.into());
        }
        let is_off_ec2 = spec.provider_id.contains("/fargate-")
            || spec.provider_id.starts_with("eks-hybrid:")
            || matches!(
                metadata.labels.get(COMPUTE_TYPE).as_deref(),
                Some("fargate" | "hybrid")
            );
        if !instance_id.is_empty() {
            groups.push(Self::WITH_INSTANCE.into());
        } else if !is_off_ec2 {
            groups.push(Self::MATCHED_BY_NAME.into());
        }
        let unknown =
            (status.conditions.iter()).find(|it| it.kind == "Ready" && it.status == "Unknown");
        let closures = Closures::matching(|key| match key {
            CORDON_TAINT => spec.unschedulable,
            _ => (spec.taints.iter()).any(|it| it.key == key && it.effect == "NoSchedule"),
        });
        Self {
            closures,
            claim: (metadata.owner_references.into_iter())
                .find(|it| it.kind == "NodeClaim" && it.api_version.starts_with("karpenter.sh/"))
                .map(|it| it.name),
            forced_end: (metadata.annotations.forced_end).and_then(|it| it.trim().parse().ok()),
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version.0,
            provider_id: spec.provider_id,
            instance_id,
            labels: metadata.labels,
            unschedulable: spec.unschedulable,
            taints: spec.taints,
            record: metadata.annotations.record,
            cancelled: metadata.annotations.cancelled,
            boot_id: status.node_info.boot_id,
            ready_since: ready_since(&status.conditions),
            unreachable_since: unknown.and_then(|it| it.last_transition_time),
            has_volumes_attached: !status.volumes_attached.is_empty(),
            is_off_ec2,
            groups,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn the_instance_id_comes_from_any_provider_id_form_then_the_label() {
        let cases = [
            ("aws:///us-east-1a/i-0a", "i-0a"),
            ("aws:////i-0a", "i-0a"),
            ("i-0a", "i-0a"),
            ("aws:///us-east-1a/fargate-10-0-0-1", "i-label"),
            ("", "i-label"),
        ];
        for (provider_id, expected) in cases {
            let json = json!({"metadata": {"labels": {EKSCTL_INSTANCE_ID: "i-label"}}, "spec": {"providerID": provider_id}});
            let node: Node = serde_json::from_str(&json.to_string()).unwrap();
            assert_eq!(&*node.instance_id, expected);
            assert_eq!(node.ready_since, None, "no Ready condition is not ready");
        }
    }
}
