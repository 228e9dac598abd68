//! The connection that every request goes through.

use super::{
    call::{Call, ListCall, ObjectList, is_write, list_pods},
    connect::{self, ClusterSettings},
    limiter::{Limiter, Permit, Priority},
    reflector::Reflector,
};
use crate::{error::Error, lock, model::Pod};
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use http::{Method, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::core::{Request, Status, WatchEvent};
use nth_core::{Health, SourceHealth};
use serde::{Deserialize, de::DeserializeOwned};
use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};
use tokio::time::{Instant, timeout};

const READ_TIMEOUT: Duration = Duration::from_secs(12);
/// Admission webhooks may hold a write until the API server gives up, after 34 s. Hanging up
/// sooner would drop a write that was about to pass.
const WRITE_TIMEOUT: Duration = Duration::from_secs(36);
const MAX_IN_FLIGHT: usize = 32;
/// A write that takes longer probably waits for a webhook, and must not keep others from their turns.
const SLOW_WRITE: Duration = Duration::from_secs(3);
const PAGE_SIZE: u32 = 250;

/// A connection to one cluster. Clones share it, and its bound on requests.
#[derive(Clone)]
pub struct Cluster(pub(super) Arc<Connection>);

pub(super) struct Connection {
    client: kube::Client,
    name: String,
    limiter: Limiter,
    health: SourceHealth,
    settings: ClusterSettings,
    missing_permissions: Mutex<BTreeSet<&'static str>>,
    /// When each call was last forbidden for certain.
    pub forbidden: Mutex<HashMap<&'static str, Instant>>,
    all_pods: Mutex<Weak<Reflector<Pod>>>,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

impl<T> Page<T> {
    fn version(&self) -> u64 {
        let version = self.metadata.resource_version.as_ref();
        version.and_then(|it| it.parse().ok()).unwrap_or_default()
    }
}

impl Cluster {
    /// Reads the credentials. It sends nothing, so it succeeds while the API server is down.
    pub async fn connect(settings: ClusterSettings, health: &Health) -> Result<Self, Error> {
        let (client, name) = connect::client(&settings).await?;
        Ok(Self::new(client, name, settings, health))
    }

    /// Uses your client, and ignores the settings that say where the cluster is.
    ///
    /// Build the client from a [`kube::Config`] with `default_retry` off. kube would otherwise
    /// retry an eviction that a PodDisruptionBudget refuses, until the request times out.
    pub fn from_client(client: kube::Client, settings: ClusterSettings, health: &Health) -> Self {
        Self::new(client, "this cluster".into(), settings, health)
    }

    fn new(client: kube::Client, name: String, settings: ClusterSettings, health: &Health) -> Self {
        Self(Arc::new(Connection {
            client,
            name,
            limiter: Limiter::new(MAX_IN_FLIGHT, settings.rate()),
            health: health.source("KUBERNETES_API"),
            settings,
            missing_permissions: Mutex::default(),
            forbidden: Mutex::default(),
            all_pods: Mutex::default(),
        }))
    }

    /// Asks the API server for its version, so that the `KUBERNETES_API` source's health is current.
    pub async fn ping(&self) {
        let call = Call::get("get /version", &Request::new(""), "version");
        let _ = self.send_now(&call).await;
    }

    /// For people: the kubeconfig's context, and the API server's host.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The node that this process runs on, if the settings name it.
    pub fn own_node(&self) -> Option<&str> {
        self.0.settings.own_node.as_deref()
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.0.settings.dry_run
    }

    /// Starts a watch of every pod, which observers read too for as long as it is held.
    pub(crate) fn watch_pods(&self) -> Arc<Reflector<Pod>> {
        let reflector = Reflector::start(self, list_pods());
        *lock(&self.0.all_pods) = Arc::downgrade(&reflector);
        reflector
    }

    /// That watch, if it runs and is in sync.
    pub(crate) fn watched_pods(&self) -> Option<Arc<Reflector<Pod>>> {
        let reflector = lock(&self.0.all_pods).upgrade();
        reflector.filter(|it| it.is_in_sync())
    }

    /// Logs, once, that a slower way is taken for want of a permission.
    pub(crate) fn note_missing(&self, permission: &'static str, consequence: &str) {
        if lock(&self.0.missing_permissions).insert(permission) {
            tracing::info!(permission, "Permission not granted; {consequence}");
        }
    }

    /// Reports an error that its caller waits out.
    pub(crate) fn note_failure(&self, error: &Error) {
        self.0.health.failed(error);
    }

    /// Whether a long line of requests waits, as in a storm.
    pub(crate) fn is_crowded(&self) -> bool {
        self.0.limiter.is_crowded()
    }

    /// Waits for as long as a request would, and sends none.
    pub(crate) fn wait_for_turn(&self, priority: Priority) -> impl Future<Output = ()> + use<> {
        let limiter = self.0.limiter.clone();
        async move { drop(limiter.acquire(priority).await) }
    }

    pub(crate) async fn send(&self, call: &Call, priority: Priority) -> Result<Bytes, Error> {
        let permit = self.0.limiter.acquire(priority).await;
        // Boxed only now, so that thousands of waiting calls stay small.
        Box::pin(self.send_in_turn(call, permit)).await
    }

    /// As [`send`](Self::send), but builds the call only in its turn, so that waiting costs little.
    pub(crate) async fn send_built(
        &self,
        build: impl FnOnce() -> Call,
        priority: Priority,
    ) -> Result<Bytes, Error> {
        let permit = self.0.limiter.acquire(priority).await;
        Box::pin(async { self.send_in_turn(&build(), permit).await }).await
    }

    async fn send_in_turn(&self, call: &Call, permit: Permit) -> Result<Bytes, Error> {
        let longest = if call.is_write() {
            SLOW_WRITE
        } else {
            READ_TIMEOUT
        };
        permit
            .hold_during(Box::pin(self.send_now(call)), longest)
            .await
    }

    /// Sends without waiting for a turn. Every write passes through here.
    ///
    /// A dry run sends no write. It answers a patch with the object as it stands, unchanged,
    /// and any other write with the body of the request.
    pub(crate) async fn send_now(&self, call: &Call) -> Result<Bytes, Error> {
        let mut request = call.request()?;
        if self.is_dry_run() && is_write(&request) {
            if request.method() != Method::PATCH {
                return Ok(request.into_body().into());
            }
            request = call.read_of_object(&request)?;
        }
        let limit = if is_write(&request) {
            WRITE_TIMEOUT
        } else {
            READ_TIMEOUT
        };
        self.observed(call, limit, self.exchange(call, request))
            .await
    }

    pub(crate) async fn fetch<T: DeserializeOwned>(
        &self,
        call: &Call,
        priority: Priority,
    ) -> Result<T, Error> {
        serde_json::from_slice(&self.send(call, priority).await?)
            .map_err(|error| call.unreachable(error))
    }

    /// Lists the current state page by page, and returns its version.
    pub(crate) async fn list_each<T: DeserializeOwned>(
        &self,
        list: &ListCall,
        priority: Priority,
        mut each: impl FnMut(T),
    ) -> Result<u64, Error> {
        let mut token = String::new();
        loop {
            let call = list.call(|params| params.limit(PAGE_SIZE).continue_token(&token));
            let page: Page<T> = self.fetch(&call, priority).await?;
            let version = page.version();
            page.items.into_iter().flatten().for_each(&mut each);
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(version);
            }
        }
    }

    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        list: &ListCall,
        priority: Priority,
    ) -> Result<ObjectList<T>, Error> {
        let mut items = Vec::new();
        let version = self
            .list_each(list, priority, |item| items.push(Arc::new(item)))
            .await?;
        Ok(ObjectList { version, items })
    }

    /// Lists from the API server's cache, which is quick but may be behind.
    pub(crate) async fn list_cached<T: DeserializeOwned>(
        &self,
        list: &ListCall,
        priority: Priority,
    ) -> Result<ObjectList<T>, Error> {
        let call = list.call(|params| params.at("0"));
        let page: Page<T> = self.fetch(&call, priority).await?;
        Ok(ObjectList {
            version: page.version(),
            items: page.items.into_iter().flatten().map(Arc::new).collect(),
        })
    }

    /// Opens a watch. It takes no turn, and the timeout covers only the opening.
    pub(super) async fn watch<T: Clone + DeserializeOwned + Send + 'static>(
        &self,
        call: &Call,
    ) -> Result<BoxStream<'static, kube::Result<WatchEvent<T>>>, Error> {
        let request = call.request()?;
        self.observed(call, READ_TIMEOUT, async {
            match self.0.client.request_events(request).await {
                Ok(events) => Ok(events.boxed()),
                // Without a code, the answer came from a proxy.
                Err(kube::Error::Api(status)) if status.code != 0 => {
                    Err(self.refusal(call, *status, None))
                }
                Err(error) => Err(call.unreachable(error)),
            }
        })
        .await
    }

    /// Applies the timeout, and tells the limiter and the health registry how the exchange went.
    async fn observed<T>(
        &self,
        call: &Call,
        limit: Duration,
        exchange: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let timed_out = |_| Err(call.unreachable(format!("timed out after {limit:?}")));
        let result = timeout(limit, exchange).await.unwrap_or_else(timed_out);
        match &result {
            Err(error) if matches!(error.code(), None | Some(401 | 502..)) => {
                self.0.health.failed(error);
            }
            Err(_) => self.0.health.succeeded(),
            Ok(_) => {
                self.0.health.succeeded();
                self.0.limiter.widen();
            }
        }
        result
    }

    /// `kube::Client::request` would drop `Retry-After`, and log an answer that it cannot parse,
    /// with the secrets in a pod's environment.
    async fn exchange(&self, call: &Call, request: http::Request<Vec<u8>>) -> Result<Bytes, Error> {
        let unreachable = |error| call.unreachable(error);
        let response = self.0.client.send(request.map(Into::into)).await;
        let (head, body) = response.map_err(unreachable)?.into_parts();
        let body = body.collect_bytes().await.map_err(unreachable)?;
        if head.status.is_success() {
            return Ok(body);
        }
        let status = serde_json::from_slice(&body)
            .unwrap_or_else(|_| Status::failure(&String::from_utf8_lossy(&body), ""));
        let retry_after = head.headers.get(header::RETRY_AFTER);
        let seconds = retry_after.and_then(|value| value.to_str().ok()?.parse().ok());
        Err(self.refusal(call, status.with_code(head.status.as_u16()), seconds))
    }

    /// Makes the error, and slows down if the server is shedding load.
    fn refusal(&self, call: &Call, status: Status, retry_after: Option<u64>) -> Error {
        let error = call.refused(status);
        if error.is_shed() {
            let pause = Duration::from_secs(retry_after.unwrap_or(1));
            self.0.limiter.shed(pause);
        }
        error
    }
}
