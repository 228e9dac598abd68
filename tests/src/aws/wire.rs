//! The services' formats: JSON for SQS, forms and XML for the others.

use std::collections::HashMap;
use std::fmt::Display;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::json;

use super::{ACCOUNT, random_uuid};

/// An error answer.
pub(super) struct Refusal {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            code,
            message: message.into(),
        }
    }

    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn not_emulated(what: &str) -> Self {
        Self::new("InvalidAction", format!("{what} is not emulated"))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Service {
    Sqs,
    Ec2,
    AutoScaling,
    LoadBalancing,
}

impl Service {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Sqs => "sqs",
            Self::Ec2 => "ec2",
            Self::AutoScaling => "autoscaling",
            Self::LoadBalancing => "elasticloadbalancing",
        }
    }

    pub fn throttled(self) -> Refusal {
        match self {
            Self::Sqs => Refusal::new("RequestThrottled", "Request is throttled."),
            Self::Ec2 => Refusal::new("RequestLimitExceeded", "Request limit exceeded.")
                .status(StatusCode::SERVICE_UNAVAILABLE),
            Self::AutoScaling | Self::LoadBalancing => Refusal::new("Throttling", "Rate exceeded"),
        }
    }

    /// Unlike most of AWS's, this message leaves the action out: the caller has to name it.
    pub fn denied(self) -> Refusal {
        let code = match self {
            Self::Ec2 => "UnauthorizedOperation",
            Self::Sqs | Self::AutoScaling | Self::LoadBalancing => "AccessDenied",
        };
        let user = format!("arn:aws:iam::{ACCOUNT}:user/testbed");
        Refusal::new(code, format!("User: {user} is not authorized")).status(StatusCode::FORBIDDEN)
    }

    pub fn answer(self, operation: &str, content: String) -> Response {
        let id = random_uuid();
        let content = match self {
            Self::Sqs => return self.response(StatusCode::OK, content),
            Self::Ec2 => text("requestId", id) + &content,
            Self::AutoScaling | Self::LoadBalancing => {
                element(&format!("{operation}Result"), content)
                    + &element("ResponseMetadata", text("RequestId", id))
            }
        };
        self.response(
            StatusCode::OK,
            element(&format!("{operation}Response"), content),
        )
    }

    pub fn refuse(self, refusal: &Refusal) -> Response {
        let Refusal { code, message, .. } = refusal;
        let error = element("Error", text("Code", code) + &text("Message", message));
        let body = match self {
            Self::Sqs => json!({"__type": format!("com.amazonaws.sqs#{code}"), "message": message})
                .to_string(),
            Self::Ec2 => element("Response", element("Errors", error)),
            Self::AutoScaling | Self::LoadBalancing => element("ErrorResponse", error),
        };
        let response = self.response(refusal.status, body);
        if *code == "QueueDoesNotExist" {
            // SDKs report this older code in place of the one in the body.
            let older = "AWS.SimpleQueueService.NonExistentQueue;Sender";
            return ([("x-amzn-query-error", older)], response).into_response();
        }
        response
    }

    fn response(self, status: StatusCode, body: String) -> Response {
        let kind = match self {
            Self::Sqs => "application/x-amz-json-1.0",
            Self::Ec2 | Self::AutoScaling | Self::LoadBalancing => "text/xml",
        };
        (status, [(CONTENT_TYPE, kind)], body).into_response()
    }
}

/// An XML element around other elements.
pub(super) fn element(name: &str, content: impl Display) -> String {
    format!("<{name}>{content}</{name}>")
}

/// An XML element around text.
pub(super) fn text(name: &str, value: impl Display) -> String {
    let value = value.to_string().replace('&', "&amp;");
    element(name, value.replace('<', "&lt;").replace('>', "&gt;"))
}

pub(super) struct Form(HashMap<String, String>);

impl Form {
    pub fn parse(body: &str) -> Self {
        Self(
            form_urlencoded::parse(body.as_bytes())
                .into_owned()
                .collect(),
        )
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn required(&self, key: &str) -> Result<&str, Refusal> {
        self.get(key)
            .filter(|value| !value.is_empty())
            .ok_or_else(|| Refusal::new("ValidationError", format!("{key} is required")))
    }

    pub fn number(&self, key: &str) -> Result<Option<usize>, Refusal> {
        let number = self.get(key).map(str::parse).transpose();
        number.map_err(|_| Refusal::new("InvalidParameterValue", format!("{key} is invalid")))
    }

    /// The values of `prefix.1`, `prefix.2` and so on.
    pub fn list(&self, prefix: &str) -> Vec<&str> {
        (1..)
            .map_while(|index| self.get(&format!("{prefix}.{index}")))
            .collect()
    }

    /// The page that `NextToken` asks for, and the element that leads to the next.
    pub fn page<'a, T>(
        &self,
        records: &'a [T],
        size: usize,
        token_element: &str,
    ) -> Result<(&'a [T], String), Refusal> {
        let start = self.number("NextToken")?.unwrap_or(0).min(records.len());
        let end = start.saturating_add(size).min(records.len());
        let next = (end < records.len()).then(|| text(token_element, end));
        Ok((&records[start..end], next.unwrap_or_default()))
    }
}
