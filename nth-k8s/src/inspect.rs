//! Questions about the set-up, which change nothing.

use crate::{
    Cluster, Error, Nodes,
    api::{Call, Priority, list_nodes},
    error::found,
    model::Node,
};
use kube::core::Request;
use serde_json::{Value, json};
use std::{fmt, str::FromStr};

/// A verb on a resource, as RBAC names them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permission {
    verb: &'static str,
    resource: &'static str,
    namespace: Option<String>,
    name: Option<String>,
}

impl Permission {
    /// In all namespaces. `resource` is written `pods`, `pods/eviction` or `deployments.apps`.
    pub fn new(verb: &'static str, resource: &'static str) -> Self {
        Self {
            verb,
            resource,
            namespace: None,
            name: None,
        }
    }

    /// Only in one namespace, and with `name` only on one object.
    #[must_use]
    pub fn within(mut self, namespace: &str, name: Option<&str>) -> Self {
        self.namespace = Some(namespace.to_owned());
        self.name = name.map(str::to_owned);
        self
    }

    /// Only on one object that has no namespace.
    #[must_use]
    pub fn named(mut self, name: &str) -> Self {
        self.name = Some(name.to_owned());
        self
    }

    /// The API group, the resource and the subresource.
    fn parts(&self) -> (&str, &str, &str) {
        let (resource, group) = self.resource.split_once('.').unwrap_or((self.resource, ""));
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        (group, resource, subresource)
    }

    /// The rule that grants it, and where that rule goes.
    pub fn rule(&self) -> String {
        let (resource, group) = self.resource.split_once('.').unwrap_or((self.resource, ""));
        let role = (self.namespace.as_ref()).map_or("ClusterRole".to_owned(), |namespace| {
            format!("Role in {namespace}")
        });
        format!(
            "{{apiGroups: [{group:?}], resources: [{resource}], verbs: [{}]}} to the {role}",
            self.verb
        )
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            self.verb,
            self.resource.split('.').next().unwrap_or_default()
        )
    }
}

/// A service account, written `NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceAccount {
    namespace: String,
    name: String,
}

impl FromStr for ServiceAccount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let valid = |part: &str| {
            !part.is_empty()
                && part
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        let text = text.trim().to_ascii_lowercase();
        match text.split_once('/') {
            Some((namespace, name)) if valid(namespace) && valid(name) => Ok(Self {
                namespace: namespace.to_owned(),
                name: name.to_owned(),
            }),
            _ => Err("expected NAMESPACE/NAME".to_owned()),
        }
    }
}

impl fmt::Display for ServiceAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl ServiceAccount {
    pub(crate) async fn exists(&self, cluster: &Cluster) -> Result<bool, Error> {
        let path = format!("/api/v1/namespaces/{}/serviceaccounts", self.namespace);
        let call = Call::get("get serviceaccounts", &Request::new(path), &self.name);
        Ok(found(cluster.send(&call, Priority::Routine).await)?.is_some())
    }
}

/// How a node names its instance.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeIdentity {
    /// The node's name.
    pub name: String,
    /// Its `spec.providerID`, which may be empty.
    pub provider_id: String,
    /// Its EC2 instance, if it names one.
    pub instance_id: Option<String>,
    /// Karpenter made it.
    pub is_karpenters: bool,
}

impl Cluster {
    /// Whether `account`, or else the caller, has the permission.
    pub async fn allows(
        &self,
        permission: &Permission,
        account: Option<&ServiceAccount>,
    ) -> Result<bool, Error> {
        let (group, resource, subresource) = permission.parts();
        let mut spec = json!({"resourceAttributes": {
            "verb": permission.verb,
            "group": group,
            "resource": resource,
            "subresource": subresource,
            "namespace": permission.namespace,
            "name": permission.name,
        }});
        let mut name = "create selfsubjectaccessreviews";
        if let Some(ServiceAccount {
            namespace,
            name: account,
        }) = account
        {
            name = "create subjectaccessreviews";
            spec["user"] = json!(format!("system:serviceaccount:{namespace}:{account}"));
            spec["groups"] = json!([
                "system:authenticated",
                "system:serviceaccounts",
                format!("system:serviceaccounts:{namespace}"),
            ]);
        }
        let path = name.replace("create ", "/apis/authorization.k8s.io/v1/");
        let call = Call::create(name, &Request::new(path), &json!({"spec": spec}));
        let review: Value = self.fetch(&call, Priority::Routine).await?;
        Ok(review["status"]["allowed"] == true)
    }

    /// Every node of the cluster.
    pub async fn node_identities(&self) -> Result<Vec<NodeIdentity>, Error> {
        let mut nodes = Vec::new();
        self.list_each(&list_nodes(), Priority::Routine, |node: Node| {
            nodes.push(NodeIdentity {
                name: node.name.to_string(),
                instance_id: Some(node.instance_id.to_string()).filter(|id| !id.is_empty()),
                is_karpenters: node.claim.is_some()
                    || node.labels.get("karpenter.sh/nodepool").is_some(),
                provider_id: node.provider_id,
            });
        })
        .await?;
        Ok(nodes)
    }

    /// The name of the node that [`Nodes::named`] finds by `name`.
    pub async fn resolve_node(&self, name: &str) -> Result<String, Error> {
        let node = Nodes::named(self, name).find("", "").await?;
        node.map(|node| node.name.to_string())
            .ok_or_else(|| Error::NoSuchNode(name.to_owned()))
    }
}
