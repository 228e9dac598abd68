//! Requests that kube has built, each named for errors and for RBAC.

use crate::error::Error;
use http::{Method, header};
use kube::{
    api::{DeleteParams, GetParams, ListParams, PostParams, Preconditions},
    core::{Request, Status, request},
};
use nth_core::BoxError;
use serde_json::Value;
use std::sync::Arc;

const LONGEST_MESSAGE: usize = 600;
const USER_AGENT: &str = concat!("nth/", env!("CARGO_PKG_VERSION"));

type HttpRequest = http::Request<Vec<u8>>;

/// One request.
pub(crate) struct Call {
    /// The verb and resource, as RBAC names them.
    pub name: &'static str,
    request: Result<HttpRequest, request::Error>,
}

impl Call {
    /// Takes what a method of [`Request`] returns.
    pub fn new(name: &'static str, request: Result<HttpRequest, request::Error>) -> Self {
        Self { name, request }
    }

    pub fn get(name: &'static str, collection: &Request, object: &str) -> Self {
        Self::new(name, collection.get(object, &GetParams::default()))
    }

    pub fn create(name: &'static str, collection: &Request, object: &Value) -> Self {
        let body = object.to_string().into();
        Self::new(name, collection.create(&PostParams::default(), body))
    }

    pub(super) fn is_write(&self) -> bool {
        self.request.as_ref().is_ok_and(is_write)
    }

    pub(super) fn request(&self) -> Result<HttpRequest, Error> {
        // kube refuses a name that no object can have, such as a pod's `claimName: a/b`.
        let not_found = |error: &request::Error| {
            self.refused(Status::failure(&error.to_string(), "").with_code(404))
        };
        let mut request = self.request.as_ref().map_err(not_found)?.clone();
        let agent = header::HeaderValue::from_static(USER_AGENT);
        request.headers_mut().insert(header::USER_AGENT, agent);
        Ok(request)
    }

    /// Reads the object that `patch` would change, or whose subresource it would.
    pub(super) fn read_of_object(&self, patch: &HttpRequest) -> Result<HttpRequest, Error> {
        let path = patch.uri().path();
        let object = match path.rsplit_once('/') {
            Some((object, _)) if self.name.contains('/') => object,
            _ => path,
        };
        let read = http::Request::get(object).header(header::USER_AGENT, USER_AGENT);
        read.body(Vec::new())
            .map_err(|error| self.unreachable(error))
    }

    pub fn unreachable(&self, source: impl Into<BoxError>) -> Error {
        Error::Unreachable {
            call: self.name,
            source: source.into(),
        }
    }

    pub(super) fn refused(&self, status: Status) -> Error {
        let cause = status.details.and_then(|it| it.causes.into_iter().next());
        let message = status.message.trim().chars();
        Error::Refused {
            call: self.name,
            code: status.code,
            message: message.take(LONGEST_MESSAGE).collect(),
            cause: cause.map(|cause| (cause.reason, cause.message)),
        }
    }
}

/// The UID keeps a namesake from being hit, such as a StatefulSet's pod on another node.
pub(crate) fn delete_params(uid: &str, grace_period_seconds: Option<u32>) -> DeleteParams {
    DeleteParams {
        grace_period_seconds,
        preconditions: Some(Preconditions {
            uid: Some(uid.to_owned()),
            resource_version: None,
        }),
        ..DeleteParams::default()
    }
}

/// An access review is posted, but it is a question and stores nothing.
pub(super) fn is_write(request: &HttpRequest) -> bool {
    let path = request.uri().path();
    request.method() != Method::GET && !path.starts_with("/apis/authorization.k8s.io/")
}

/// A collection and its selectors, to list or to watch.
#[derive(Clone)]
pub(crate) struct ListCall {
    name: &'static str,
    pub(super) collection: Request,
    pub(super) params: ListParams,
}

impl ListCall {
    pub fn new(name: &'static str, path: impl Into<String>) -> Self {
        Self {
            name,
            collection: Request::new(path),
            params: ListParams::default(),
        }
    }

    pub fn labels(mut self, selector: &str) -> Self {
        self.params = self.params.labels(selector);
        self
    }

    pub fn fields(mut self, selector: &str) -> Self {
        self.params = self.params.fields(selector);
        self
    }

    /// One request for the list, with more parameters than the selectors.
    pub(super) fn call(&self, more: impl FnOnce(ListParams) -> ListParams) -> Call {
        Call::new(self.name, self.collection.list(&more(self.params.clone())))
    }
}

pub(crate) fn list_nodes() -> ListCall {
    ListCall::new("list nodes", "/api/v1/nodes")
}

pub(crate) fn list_cordoned_nodes() -> ListCall {
    list_nodes().fields("spec.unschedulable=true")
}

pub(crate) fn list_namespaces() -> ListCall {
    ListCall::new("list namespaces", "/api/v1/namespaces")
}

pub(crate) fn list_pods() -> ListCall {
    ListCall::new("list pods", "/api/v1/pods")
}

pub(crate) fn list_pods_on(node: &str) -> ListCall {
    list_pods().fields(&format!("spec.nodeName={node}"))
}

pub(crate) fn list_pods_in(namespace: &str) -> ListCall {
    ListCall::new("list pods", format!("/api/v1/namespaces/{namespace}/pods"))
}

/// Objects as of one resource version.
pub(crate) struct ObjectList<T> {
    pub version: u64,
    pub items: Vec<Arc<T>>,
}
