//! What can go wrong.

use crate::parse::Unreadable;
use std::{io, sync::Arc, time::Duration};

/// A bad setting, or a failed request. No error holds a token.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting cannot be used.
    #[error("invalid {setting}: {reason}")]
    #[non_exhaustive]
    Setting {
        /// Which one.
        setting: &'static str,
        /// What is wrong with it.
        reason: String,
    },
    /// The connection could not be made, or broke.
    #[error("cannot reach the instance metadata service at {address}")]
    #[non_exhaustive]
    Connection {
        /// The service's host and port.
        address: String,
        /// The system's error.
        source: Arc<io::Error>,
    },
    /// No whole answer came in time.
    #[error("the metadata request for {path} timed out after {after:?}")]
    #[non_exhaustive]
    Timeout {
        /// What was asked for.
        path: &'static str,
        /// The time allowed.
        after: Duration,
    },
    /// No answer came to the request for an IMDSv2 token.
    #[error(
        "the request for an IMDSv2 token timed out after {after:?}; the likely cause is a metadata hop limit \
         of 1: raise the instance's HttpPutResponseHopLimit to 2, or use the host's network"
    )]
    #[non_exhaustive]
    TokenTimeout {
        /// The time allowed.
        after: Duration,
    },
    /// The service refused, or failed.
    #[error("the metadata service answered {path} with HTTP status {status}")]
    #[non_exhaustive]
    Status {
        /// What was asked for.
        path: &'static str,
        /// The HTTP status.
        status: u16,
    },
    /// The answer was too large, or made no sense.
    #[error("the metadata service's answer to {path} is unreadable: {reason}")]
    #[non_exhaustive]
    Unreadable {
        /// What was asked for.
        path: &'static str,
        /// What is wrong with the answer.
        reason: String,
    },
}

impl Error {
    pub(crate) fn unreadable(path: &'static str, Unreadable(reason): Unreadable) -> Self {
        Self::Unreadable { path, reason }
    }

    /// Whether another attempt, made at once, may fare better.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Connection { .. } | Self::Timeout { .. } | Self::TokenTimeout { .. } => true,
            Self::Status { status, .. } => matches!(status, 408 | 429 | 500..),
            Self::Setting { .. } | Self::Unreadable { .. } => false,
        }
    }
}
