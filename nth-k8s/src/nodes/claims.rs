//! Karpenter's deadlines, which it writes on a node's NodeClaim.

use crate::{
    Cluster,
    api::{ListCall, Reflector},
    model::{Node, NodeClaim},
};
use jiff::Timestamp;
use std::sync::{Arc, OnceLock};

pub(crate) struct NodeClaims {
    cluster: Cluster,
    /// Started by the first node that has a claim, since other clusters lack the resource.
    reflector: OnceLock<Arc<Reflector<NodeClaim>>>,
}

impl NodeClaims {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            reflector: OnceLock::new(),
        }
    }

    /// When Karpenter ends the node's instance, whatever is left on it.
    pub fn forced_end(&self, node: &Node) -> Option<Timestamp> {
        let claimed = node.claim.as_ref().and_then(|name| {
            let list = || ListCall::new("list nodeclaims", "/apis/karpenter.sh/v1/nodeclaims");
            let claims = self
                .reflector
                .get_or_init(|| Reflector::start(&self.cluster, list()));
            claims.get(&(Arc::default(), name.clone()))?.forced_end
        });
        claimed.into_iter().chain(node.forced_end).min()
    }
}
