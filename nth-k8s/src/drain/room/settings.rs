//! What placeholders are made of.

use std::time::Duration;

/// How room is reserved for pods that cannot leave yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlaceholderSettings {
    /// Where the placeholders' Jobs are created.
    pub namespace: String,
    /// An image that runs for good when it is given the argument `placeholder`, as nth's does.
    pub image: String,
    /// The Secrets that the image is pulled with. Default: none.
    pub pull_secrets: Vec<String>,
    /// A PriorityClass with a value from -10 to -1. Default: `nth-placeholder`.
    pub priority_class: String,
    /// How long a drain's placeholder lasts at most. Default: 10 minutes.
    pub timeout: Duration,
    /// How many placeholders this process holds at most. Default: 500.
    pub most: usize,
    /// How much longer those of a prepared node last: the policy's `rebalance_ttl`. Default: 30 minutes.
    pub prepared_for: Duration,
    /// How many nodes of one instance type and zone are prepared at a time. Default: 3.
    pub most_prepared: usize,
}

impl PlaceholderSettings {
    /// The defaults, with this namespace and image.
    pub fn new(namespace: impl Into<String>, image: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            image: image.into(),
            pull_secrets: Vec::new(),
            priority_class: "nth-placeholder".into(),
            timeout: Duration::from_secs(600),
            most: 500,
            prepared_for: Duration::from_secs(1800),
            most_prepared: 3,
        }
    }
}
