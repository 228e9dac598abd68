//! The ways in which a drain closes a node to new pods.

/// The keys of the `NoSchedule` taints of a cordon, of Karpenter (now, and before 1.0) and of
/// cluster-autoscaler.
const TAINTS: [&str; 4] = [
    CORDON_TAINT,
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "ToBeDeletedByClusterAutoscaler",
];
pub(crate) const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// A set of them: those on a node, or those that a pod tolerates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Closures(u8);

impl Closures {
    /// Those whose taint's key passes the test.
    pub(super) fn matching(test: impl Fn(&str) -> bool) -> Self {
        let bits = TAINTS.iter().enumerate().filter(|(_, key)| test(key));
        Self(bits.map(|(bit, _)| 1 << bit).sum())
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether the node is closed, but not to a pod with these tolerations.
    pub fn are_all_in(self, tolerated: Self) -> bool {
        !self.is_empty() && self.0 & !tolerated.0 == 0
    }

    pub(super) fn has_cordon(self) -> bool {
        self.0 & 1 != 0
    }

    /// Whether an autoscaler has tainted the node.
    pub fn has_autoscalers(self) -> bool {
        self.0 > 1
    }
}
