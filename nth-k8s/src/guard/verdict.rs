//! The guard's answer.

use super::review::{API_VERSION, KIND, Review};
use serde_json::{Value, json};
use std::borrow::Cow;

/// Whether an eviction is held, and why.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub(super) reason: Reason,
    pub(super) message: Cow<'static, str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Replacing,
    Checking,
    Probe,
    Own,
    DryRun,
    OptedOut,
    Leaving,
    Ineligible,
    Budget,
    Deadline,
    Timeout,
    Error,
}

impl Reason {
    pub fn because(self, message: impl Into<Cow<'static, str>>) -> Verdict {
        Verdict {
            reason: self,
            message: message.into(),
        }
    }
}

impl Verdict {
    /// Whether the caller gets a 429.
    pub fn is_held(&self) -> bool {
        matches!(
            self.reason,
            Reason::Replacing | Reason::Checking | Reason::Probe
        )
    }

    /// One of a few fixed words, for a metric's label.
    pub fn reason(&self) -> &'static str {
        match self.reason {
            Reason::Replacing => "replacing",
            Reason::Checking => "checking",
            Reason::Probe => "probe",
            Reason::Own => "own",
            Reason::DryRun => "dry-run",
            Reason::OptedOut => "opted-out",
            Reason::Leaving => "leaving",
            Reason::Ineligible => "ineligible",
            Reason::Budget => "budget",
            Reason::Deadline => "deadline",
            Reason::Timeout => "timeout",
            Reason::Error => "error",
        }
    }

    /// The AdmissionReview that answers `review`.
    pub fn response(&self, review: &Review) -> Value {
        let mut response = json!({ "uid": review.uid, "allowed": !self.is_held() });
        if self.is_held() {
            // With `retryAfterSeconds`, client-go would retry in silence and hide the message.
            response["status"] =
                json!({ "code": 429, "reason": "TooManyRequests", "message": self.message });
        }
        json!({ "apiVersion": API_VERSION, "kind": KIND, "response": response })
    }
}
