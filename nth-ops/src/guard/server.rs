//! The HTTPS server that the API server calls.

use super::metrics::Metrics;
use crate::server::{BindError, bind};
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, FromRequest, Request},
    http::{StatusCode, header::CONNECTION},
    response::{IntoResponse, Response},
    routing::post,
    serve::Listener,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nth_k8s::guard::{EvictionGuard, Review, WebhookCredentials};
use std::{
    collections::VecDeque,
    net::IpAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// A review of an eviction is about 2 KiB.
const MOST_REVIEW_BYTES: usize = 256 * 1024;
const MOST_HEADER_BYTES: usize = 16 * 1024;
/// The API server opens one for each review that is under way.
const MOST_CONNECTIONS: usize = 900;
/// Longer than the API server keeps an idle connection, since a review that meets our close is lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// For a handshake, and for a body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// The API server may still send reviews here until the Service has dropped this pod.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(4);
/// Longer than any review takes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// The running server.
#[derive(Clone, Default)]
pub(super) struct Server {
    stopping: CancellationToken,
    closing: CancellationToken,
    connections: TaskTracker,
}

impl Server {
    /// Moves the API server to another replica without losing a review, which would pass an eviction.
    pub async fn stop(self) {
        self.stopping.cancel();
        sleep(SHUTDOWN_DELAY).await;
        self.closing.cancel();
        self.connections.close();
        let _ = timeout(CLOSE_TIMEOUT, self.connections.wait()).await;
    }
}

#[derive(Clone)]
struct Connection {
    server: Server,
    guard: EvictionGuard,
    credentials: Arc<WebhookCredentials>,
    metrics: Metrics,
    /// It has brought a request with the secret path.
    is_trusted: Arc<AtomicBool>,
}

/// Binds now, and serves for as long as the runtime lives.
pub(super) fn serve(
    address: Option<IpAddr>,
    port: u16,
    guard: EvictionGuard,
    credentials: Arc<WebhookCredentials>,
    metrics: Metrics,
) -> Result<Server, BindError> {
    let template = Connection {
        server: Server::default(),
        guard,
        credentials,
        metrics,
        is_trusted: Arc::default(),
    };
    for socket in bind(address, port, ("GUARD_PORT", "SERVER_BIND_ADDRESS"))? {
        tokio::spawn(accept(socket, template.clone()));
    }
    Ok(template.server)
}

async fn accept(mut socket: TcpListener, template: Connection) {
    // Oldest first.
    let mut open: VecDeque<(JoinHandle<_>, Arc<AtomicBool>)> = VecDeque::new();
    loop {
        let (stream, _) = Listener::accept(&mut socket).await;
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= MOST_CONNECTIONS {
            // Idle strangers must not cut the API server off.
            let stranger = open
                .iter()
                .position(|(_, trusted)| !trusted.load(Ordering::Relaxed));
            if let Some((task, _)) = open.remove(stranger.unwrap_or(0)) {
                task.abort();
            }
        }
        let is_trusted = Arc::<AtomicBool>::default();
        let connection = Connection {
            is_trusted: is_trusted.clone(),
            ..template.clone()
        };
        open.push_back((
            template.server.connections.spawn(connection.serve(stream)),
            is_trusted,
        ));
    }
}

impl Connection {
    async fn serve(self, stream: TcpStream) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let handshake = TlsAcceptor::from(self.credentials.tls()?).accept(stream);
        let stream = timeout(READ_TIMEOUT, handshake).await.ok()?.ok()?;
        let Server {
            stopping, closing, ..
        } = self.server.clone();
        let answer = move |request| async move {
            let response = self.answer(request).await;
            (
                stopping.is_cancelled().then_some([(CONNECTION, "close")]),
                response,
            )
        };
        let routes = Router::new()
            .fallback_service(post(answer))
            .layer(DefaultBodyLimit::max(MOST_REVIEW_BYTES));
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE_TIMEOUT)
                .max_buf_size(MOST_HEADER_BYTES)
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        );
        if closing
            .run_until_cancelled(connection.as_mut())
            .await
            .is_none()
        {
            connection.as_mut().graceful_shutdown();
            connection.await.ok()?;
        }
        Some(())
    }

    async fn answer(self, request: Request) -> Response {
        let began = Instant::now();
        if !self.credentials.accepts(request.uri().path()) {
            self.metrics.rejected("unknown-caller");
            return StatusCode::NOT_FOUND.into_response();
        }
        self.is_trusted.store(true, Ordering::Relaxed);
        let refusal = match timeout(READ_TIMEOUT, Json::<Review>::from_request(request, &())).await
        {
            Ok(Ok(Json(review))) => {
                let verdict = self.guard.review(&review).await;
                self.metrics.answered(&verdict, began.elapsed());
                return Json(verdict.response(&review)).into_response();
            }
            Ok(Err(rejection)) => rejection.into_response(),
            Err(_) => StatusCode::REQUEST_TIMEOUT.into_response(),
        };
        self.metrics.rejected("malformed");
        refusal
    }
}
