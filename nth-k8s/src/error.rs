//! What can go wrong with the cluster.

use nth_core::BoxError;

/// A failed step, with its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There are no usable credentials.
    #[error("cannot use {origin}")]
    #[non_exhaustive]
    Credentials {
        /// Where they were looked for.
        origin: String,
        /// Why they will not do.
        source: BoxError,
    },
    /// The API server gave no answer, or none that could be read.
    #[error("cannot {call}: no usable answer from the API server")]
    #[non_exhaustive]
    Unreachable {
        /// What was asked, such as `patch nodes`.
        call: &'static str,
        /// The cause.
        source: BoxError,
    },
    /// The API server answered with an error.
    #[error("cannot {call}: the API server answered {code}: {message}")]
    #[non_exhaustive]
    Refused {
        /// What was asked, such as `patch nodes`.
        call: &'static str,
        /// The HTTP status.
        code: u16,
        /// The server's message.
        message: String,
        /// The reason and message of the first cause in the server's details.
        cause: Option<(String, String)>,
    },
    /// No node has the configured name.
    #[error("no node is named {0:?} or has that hostname label; check NODE_NAME")]
    NoSuchNode(String),
    /// A plan was to show a namespace that has no pod, so it could only have found nothing.
    #[error("no pod runs in a namespace named {0:?}")]
    EmptyNamespace(String),
    /// The instance's Node object was deleted or replaced while it was being marked.
    #[error("the Node of {0} was deleted or replaced while it was being marked")]
    NodeReplaced(String),
    /// A stage that the program added has failed.
    #[error("the stage {name} failed")]
    #[non_exhaustive]
    Stage {
        /// Its name.
        name: String,
        /// Its error.
        source: BoxError,
    },
    /// The settings forbid draining some of the node's pods and there is no deadline, so none is evicted.
    #[error("cannot drain {node}: {reasons}")]
    #[non_exhaustive]
    Undrainable {
        /// The node.
        node: String,
        /// Each pod, and the setting that protects it.
        reasons: String,
    },
}

impl Error {
    pub(crate) fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// The message of the server's cause, if it has this reason.
    pub(crate) fn cause(&self, reason: &str) -> Option<&str> {
        match self {
            Self::Refused {
                cause: Some((found, message)),
                ..
            } if found == reason => Some(message),
            _ => None,
        }
    }

    /// Whether the server is shedding load. Budgets and admission webhooks answer 429 too.
    pub(crate) fn is_shed(&self) -> bool {
        matches!(self, Self::Refused { code: 429, message, .. } if !message.contains("webhook"))
            && self.cause("DisruptionBudget").is_none()
    }

    /// Whether a disruption budget has refused an eviction.
    pub(crate) fn is_from_budget(&self) -> bool {
        self.cause("DisruptionBudget").is_some()
            || matches!(self, Self::Refused { message, .. }
                if message.contains("more than one PodDisruptionBudget"))
    }

    /// The budget that allows no disruption now. The API server names it only in prose.
    pub(crate) fn refusing_budget(&self) -> Option<&str> {
        let cause = (self.cause("DisruptionBudget")).filter(|_| self.code() == Some(429))?;
        let after = cause
            .split_once("disruption budget ")
            .map_or("", |(_, after)| after);
        Some(after.split_whitespace().next().unwrap_or_default())
    }

    /// Whether an admission webhook or policy has refused it.
    pub(crate) fn is_denial(&self) -> bool {
        matches!(self, Self::Refused { message, .. }
            if message.contains("denied the request") || message.contains("denied request"))
    }

    /// Whether a budget or admission control stands in the way, which a retry alone will not change.
    pub(crate) fn is_veto(&self) -> bool {
        const SIGNS: [&str; 3] = ["webhook", "pdb disruptions", "DisruptedPods"];
        self.is_from_budget()
            || self.is_denial()
            || matches!(self, Self::Refused { message, .. }
                if SIGNS.iter().any(|sign| message.contains(sign)))
    }

    /// Whether the API server gave up on it, as when admission webhooks hang for too long.
    pub(crate) fn is_server_timeout(&self) -> bool {
        self.code() == Some(504)
    }

    /// As [`Error::is_transient`], or the server cannot check credentials now, as while it starts.
    pub(crate) fn may_pass(&self) -> bool {
        self.is_transient() || self.code() == Some(401)
    }

    /// Whether the same call may well succeed in a moment.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. }
                | Self::Refused {
                    code: 408 | 409 | 410 | 429 | 500..,
                    ..
                }
        )
    }
}

/// Turns "not found" into `None`.
pub(crate) fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

/// Turns a missing permission into `None`.
pub(crate) fn allowed<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(403) => Ok(None),
        other => other.map(Some),
    }
}
