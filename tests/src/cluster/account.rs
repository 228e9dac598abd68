//! Service accounts and the roles that handlers run under.

use std::path::PathBuf;

use anyhow::{Context, Result};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule};
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::ControlPlane;
use crate::fixtures::{create, patch};
use crate::wait;

const NAMESPACE: &str = "kube-system";

/// The rules of a ClusterRole.
#[derive(Clone, Debug, Default)]
pub struct Role(Vec<PolicyRule>);

impl Role {
    /// Exactly what the chart of aws-node-termination-handler grants by default.
    pub fn incumbent() -> Self {
        Self::default()
            .allow("", "nodes", &["get", "list", "patch", "update"])
            .allow("", "pods", &["list", "get"])
            .allow("", "pods/eviction", &["create"])
            .allow("extensions", "daemonsets", &["get"])
            .allow("apps", "daemonsets", &["get"])
    }

    /// [`Role::incumbent`], the namespaces, and watches on nodes, pods and disruption budgets.
    pub fn watching() -> Self {
        Self::incumbent()
            .allow("", "nodes", &["watch"])
            .allow("", "pods", &["watch"])
            .allow("", "namespaces", &["list"])
            .allow("policy", "poddisruptionbudgets", &["get", "list", "watch"])
    }

    /// [`Role::watching`], and all that the drain strategies and policies can use.
    pub fn strategies() -> Self {
        Self::older_strategies()
            .allow("", "pods/status", &["patch"])
            .allow("discovery.k8s.io", "endpointslices", &["list"])
            .allow("apps", "daemonsets", &["list"])
            .allow("apps", "replicasets", &["list"])
            .allow("", "replicationcontrollers", &["list"])
            .allow("", "persistentvolumes", &["get"])
    }

    /// [`Role::strategies`] as an older chart grants it: it can neither take a pod out of its
    /// Services nor see who would adopt one.
    pub fn older_strategies() -> Self {
        Self::watching()
            .allow("apps", "deployments", &["get"])
            .allow("apps", "replicasets", &["get"])
            .allow("apps", "statefulsets", &["get"])
            .allow("", "pods", &["patch", "delete"])
            .allow("", "services", &["list"])
            .allow("networking.k8s.io", "networkpolicies", &["list"])
            .allow("", "persistentvolumeclaims", &["get"])
            .allow("storage.k8s.io", "volumeattachments", &["list", "watch"])
            .allow("", "nodes", &["delete"])
    }

    /// Adds what that chart grants with `emitKubernetesEvents`.
    #[must_use]
    pub fn with_events(self) -> Self {
        self.allow("", "events", &["create", "patch"])
    }

    /// Adds a rule. The core API group is `""`.
    #[must_use]
    pub fn allow(mut self, group: &str, resource: &str, verbs: &[&str]) -> Self {
        self.0.push(PolicyRule {
            api_groups: Some(vec![group.into()]),
            resources: Some(vec![resource.into()]),
            verbs: verbs.iter().map(ToString::to_string).collect(),
            ..PolicyRule::default()
        });
        self
    }
}

/// A service account's credentials.
#[derive(Clone, Debug)]
pub struct Account {
    /// Its user name, as in RBAC and the audit log.
    pub user: String,
    /// A bearer token, valid for a day.
    pub token: String,
    /// A kubeconfig with that token, which leads straight to the API server.
    pub kubeconfig: PathBuf,
}

impl ControlPlane {
    /// Creates a service account in `kube-system` with a ClusterRole of the same name, and
    /// waits until the role is in force. `name` must be new to this control plane.
    pub async fn account(&self, name: &str, role: Role) -> Result<Account> {
        let client = self.client()?;
        let metadata = json!({"name": name});
        create::<ServiceAccount>(
            &Api::namespaced(client.clone(), NAMESPACE),
            json!({"metadata": metadata}),
        )
        .await?;
        create::<ClusterRole>(
            &Api::all(client.clone()),
            json!({"metadata": metadata, "rules": role.0}),
        )
        .await?;
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
        });
        create::<ClusterRoleBinding>(&Api::all(client.clone()), binding).await?;
        let account = self.existing_account(NAMESPACE, name).await?;

        if let Some(rule) = role.0.first() {
            let reviews = Api::<SubjectAccessReview>::all(client);
            let review = json!({"spec": {"user": account.user, "resourceAttributes": {
                "group": rule.api_groups.iter().flatten().next(),
                "resource": rule.resources.iter().flatten().next(),
                "verb": rule.verbs.first(),
            }}});
            wait::until("the new role to be in force", async || {
                Ok(create(&reviews, review.clone())
                    .await?
                    .status
                    .is_some_and(|status| status.allowed))
            })
            .await?;
        }
        Ok(account)
    }

    /// Replaces the rules of an account that [`ControlPlane::account`] made. They take effect
    /// a moment later.
    pub async fn set_role(&self, name: &str, role: Role) -> Result<()> {
        let roles = Api::<ClusterRole>::all(self.client()?);
        patch(&roles, name, json!({"rules": role.0}))
            .await
            .map(drop)
    }

    /// Credentials for a service account that something else, such as a chart, has created.
    pub async fn existing_account(&self, namespace: &str, name: &str) -> Result<Account> {
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"expirationSeconds": 86_400},
        });
        let answer: Value = Api::<ServiceAccount>::namespaced(self.client()?, namespace)
            .create_subresource("token", name, &PostParams::default(), &request)
            .await?;
        let token = answer["status"]["token"]
            .as_str()
            .context("the API server issued no token")?;
        Ok(Account {
            user: format!("system:serviceaccount:{namespace}:{name}"),
            token: token.to_owned(),
            kubeconfig: self.setup.kubeconfig(token, self.address())?,
        })
    }
}
