//! A webhook receiver on loopback, which also serves as an HTTP proxy for plain requests.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::wait;

/// A request that arrived.
#[derive(Clone, Debug)]
pub struct Post {
    /// Its target: a path, or a whole URL if it was sent to a proxy.
    pub target: String,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: String,
    /// When it arrived.
    pub at: Instant,
}

impl Post {
    /// The body, as JSON.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.body).with_context(|| format!("not JSON: {}", self.body))
    }
}

#[derive(Default)]
struct Inbox {
    posts: Vec<Post>,
    refusals: VecDeque<(StatusCode, Option<u32>)>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Inbox>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Inbox> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps every request, and answers 200 unless told otherwise.
pub struct Receiver {
    /// Where it listens.
    pub address: SocketAddr,
    inbox: Shared,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Receiver {
    /// Listens on a free port.
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let inbox = Shared::default();
        let router = Router::new().fallback(receive).with_state(inbox.clone());
        Ok(Self {
            address: listener.local_addr()?,
            inbox,
            _server: AbortOnDropHandle::new(tokio::spawn(
                axum::serve(listener, router).into_future(),
            )),
        })
    }

    /// A URL whose path is `/hooks/s3cret`.
    pub fn url(&self) -> String {
        format!("http://{}/hooks/s3cret", self.address)
    }

    /// Refuses one more request, with `Retry-After` if seconds are given.
    pub fn refuse(&self, status: StatusCode, retry_after: Option<u32>) {
        self.inbox.lock().refusals.push_back((status, retry_after));
    }

    /// Every request so far, refused ones too.
    pub fn posts(&self) -> Vec<Post> {
        self.inbox.lock().posts.clone()
    }

    /// Waits for `count` requests or more.
    pub async fn wait_for(&self, count: usize) -> Result<Vec<Post>> {
        wait::until_some(&format!("{count} webhook requests"), async || {
            Ok(Some(self.posts()).filter(|posts| posts.len() >= count))
        })
        .await
        .with_context(|| format!("there are {:#?}", self.posts()))
    }
}

async fn receive(
    State(inbox): State<Shared>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, HeaderMap) {
    let mut inbox = inbox.lock();
    inbox.posts.push(Post {
        target: uri.to_string(),
        headers,
        body,
        at: Instant::now(),
    });
    let (status, retry_after) = inbox.refusals.pop_front().unwrap_or((StatusCode::OK, None));
    let retry_after = retry_after.map(|seconds| (header::RETRY_AFTER, HeaderValue::from(seconds)));
    (status, retry_after.into_iter().collect())
}
