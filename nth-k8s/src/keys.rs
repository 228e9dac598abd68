//! The keys and values of the marks that nth shares with the incumbent.

pub(crate) const PREFIX: &str = "aws-node-termination-handler/";
pub(crate) const EVENT_ID_LABEL: &str = "aws-node-termination-handler/event-id";
pub(crate) const ACTION_LABEL: &str = "aws-node-termination-handler/action";
pub(crate) const ACTION_TIME_LABEL: &str = "aws-node-termination-handler/action-time";
pub(crate) const UNCORDON_AFTER_REBOOT: &str = "UncordonAfterReboot";
pub(crate) const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub(crate) const EXCLUDE_VALUE: &str = "aws-node-termination-handler";

/// On a placeholder and its Job, with the UID of the Node whose pod it holds room for. The
/// incumbent has no such mark.
pub(crate) const PLACEHOLDER_LABEL: &str = "aws-node-termination-handler/placeholder";
