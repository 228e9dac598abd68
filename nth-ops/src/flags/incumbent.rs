//! The flags of aws-node-termination-handler. Each is accepted by both binaries: one that a
//! binary does not declare gets a warning.

use super::values::Syntax::{self, Integer, Switch, Text};

/// Which binary is reading its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// `nth-agent`, which watches instance metadata.
    Agent,
    /// `nth-queue-processor`, which reads a queue.
    Queue,
}

/// The switch with which the incumbent chooses its mode.
pub(super) const MODE_SWITCH: &str = "enable-sqs-termination-draining";

/// Deprecated names, and their successors.
pub(super) const DEPRECATED: &[(&str, &str)] = &[
    ("grace-period", "pod-termination-grace-period"),
    ("check-asg-tag-before-draining", "check-tag-before-draining"),
    ("managed-asg-tag", "managed-tag"),
];

/// Settings whose values are never shown. Templates often hold a routing key.
pub(super) const SECRET: &[&str] = &[
    "webhook-url",
    "webhook-headers",
    "webhook-proxy",
    "webhook-template",
];

/// Settings whose surrounding white space is part of the value.
pub(super) const VERBATIM: &[&str] = &["webhook-template"];

/// The variable that stands for a flag.
pub(super) fn variable(flag: &str) -> String {
    match flag {
        "pod-namespace" => "NAMESPACE".into(),
        "metadata-url" => "INSTANCE_METADATA_URL".into(),
        // `CONTEXT` may be set for some other purpose.
        "context" => "KUBE_CONTEXT".into(),
        _ => flag.to_ascii_uppercase().replace('-', "_"),
    }
}

/// Flags that have no effect for the same reason, in a binary that does not declare them.
pub(super) struct Group {
    pub reason: &'static str,
    pub flags: &'static [(&'static str, Syntax)],
}

pub(super) const GROUPS: &[Group] = &[
    Group {
        reason: "this program does not act on nodes",
        flags: &[
            ("enable-out-of-service-taint", Switch),
            ("emit-kubernetes-events", Switch),
            ("kubernetes-events-extra-annotations", Text),
            ("pod-name", Text),
            ("pod-namespace", Text),
            ("dry-run", Switch),
            ("kubernetes-service-host", Text),
            ("kubernetes-service-port", Text),
            ("kube-api-qps", Integer),
            ("kube-api-burst", Integer),
            ("use-apiserver-cache", Switch),
            ("ignore-daemon-sets", Switch),
            ("delete-local-data", Switch),
            ("pod-termination-grace-period", Integer),
            ("grace-period", Integer),
            ("node-termination-grace-period", Integer),
            ("cordon-only", Switch),
            ("taint-node", Switch),
            ("taint-effect", Text),
            ("exclude-from-load-balancers", Switch),
        ],
    },
    Group {
        reason: "this program writes no log",
        flags: &[
            ("json-logging", Switch),
            ("log-level", Text),
            ("log-format-version", Integer),
        ],
    },
    Group {
        reason: "the binary decides the mode: nth-agent watches instance metadata, and \
                 nth-queue-processor reads a queue",
        flags: &[(MODE_SWITCH, Switch)],
    },
    Group {
        reason: "this program does not need to know where it runs",
        flags: &[("node-name", Text)],
    },
    Group {
        reason: "only nth-agent watches instance metadata",
        flags: &[
            ("metadata-url", Text),
            ("metadata-tries", Integer),
            ("enable-spot-interruption-draining", Switch),
            ("enable-scheduled-event-draining", Switch),
            ("enable-asg-lifecycle-draining", Switch),
            ("enable-rebalance-monitoring", Switch),
            ("enable-rebalance-draining", Switch),
            ("uptime-from-file", Text),
        ],
    },
    Group {
        reason: "the agent handles one node only",
        flags: &[("workers", Integer)],
    },
    Group {
        reason: "the agent is told its node's name, and the queue processor always finds \
                 nodes by instance id",
        flags: &[("use-provider-id", Switch)],
    },
    Group {
        reason: "only nth-queue-processor reads a queue and calls AWS APIs",
        flags: &[
            ("queue-url", Text),
            ("aws-region", Text),
            ("aws-endpoint", Text),
            ("check-tag-before-draining", Switch),
            ("check-asg-tag-before-draining", Switch),
            ("managed-tag", Text),
            ("managed-asg-tag", Text),
            ("complete-lifecycle-action-delay-seconds", Integer),
            ("delete-sqs-msg-if-node-not-found", Switch),
            ("heartbeat-interval", Integer),
            ("heartbeat-until", Integer),
            ("sqs-msg-visibility-timeout-sec", Integer),
        ],
    },
    Group {
        reason: "this program sends no webhooks",
        flags: &[
            ("webhook-url", Text),
            ("webhook-proxy", Text),
            ("webhook-headers", Text),
            ("webhook-template", Text),
            ("webhook-template-file", Text),
        ],
    },
    Group {
        reason: "this program serves neither metrics nor probes",
        flags: &[
            ("enable-prometheus-server", Switch),
            ("prometheus-server-port", Integer),
            ("enable-probes-server", Switch),
            ("probes-server-port", Integer),
            ("probes-server-endpoint", Text),
        ],
    },
];
