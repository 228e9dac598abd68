//! The liveness and readiness endpoints.

use axum::{
    Json, Router,
    http::{StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::get,
};
use nth_core::{Health, SourceStatus, Timestamp};
use nth_k8s::Cluster;
use serde_json::json;
use std::{io, sync::Arc, time::Duration};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

pub(crate) const READINESS_PATH: &str = "/readyz";
const API_SOURCE: &str = "KUBERNETES_API";
/// An idle agent makes no API calls, so an older success says nothing.
const FRESH_SECONDS: i64 = 30;
const PING_LIMIT: Duration = Duration::from_secs(3);
/// However often readiness is asked for.
const PING_PAUSE: Duration = Duration::from_secs(1);

/// Liveness at `path`, and below it if it ends in a slash; readiness at [`READINESS_PATH`], which
/// also needs `is_prepared`.
pub(crate) fn routes(
    path: &str,
    health: &Health,
    cluster: &Cluster,
    is_prepared: impl Fn() -> bool + Send + Sync + 'static,
) -> Router {
    let mut routes = Router::new();
    if path == READINESS_PATH {
        tracing::warn!("Readiness is not served, since PROBES_SERVER_ENDPOINT takes its path");
    } else {
        let readiness = Readiness {
            health: health.clone(),
            cluster: cluster.clone(),
            is_prepared: Arc::new(is_prepared),
            last_ping: Arc::default(),
        };
        routes = routes.route(READINESS_PATH, get(move || readiness.answer()));
    }
    let (path, health) = (path.to_owned(), health.clone());
    // Not a route, whose syntax gives meaning to characters that a path may hold.
    routes.fallback(move |uri: Uri| async move {
        if uri.path() == path || (path.ends_with('/') && uri.path().starts_with(&path)) {
            liveness(&health)
        } else {
            StatusCode::NOT_FOUND.into_response()
        }
    })
}

fn liveness(health: &Health) -> Response {
    let live = health.is_live();
    let body = json!({"health": if live { "OK" } else { "STUCK" }});
    (status(live), Json(body)).into_response()
}

fn status(good: bool) -> StatusCode {
    if good {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}

#[derive(Clone)]
struct Readiness {
    health: Health,
    cluster: Cluster,
    is_prepared: Arc<dyn Fn() -> bool + Send + Sync>,
    last_ping: Arc<Mutex<Option<Instant>>>,
}

impl Readiness {
    async fn answer(self) -> Response {
        // Spawned, so that a prober that gives up early still gets the result next time.
        let _ = tokio::spawn(self.clone().refresh_api()).await;
        let (live, sources) = (self.health.is_live(), self.health.sources());
        let ready = live && (self.is_prepared)() && !sources.iter().any(spoils_readiness);
        let body = json!({"ready": ready, "live": live, "sources": sources});
        (status(ready), Json(body)).into_response()
    }

    async fn refresh_api(self) {
        let mut last_ping = self.last_ping.lock().await;
        let source = self.health.source(API_SOURCE);
        let known = source.status();
        let is_recent = |at: Timestamp| {
            (0..FRESH_SECONDS).contains(&Timestamp::now().duration_since(at).as_secs())
        };
        let is_fresh = known.healthy == Some(true) && known.last_success.is_some_and(is_recent);
        if is_fresh || last_ping.is_some_and(|at| at.elapsed() < PING_PAUSE) {
            return;
        }
        if timeout(PING_LIMIT, self.cluster.ping()).await.is_err() {
            let cause = format!("the API server did not answer within {PING_LIMIT:?}");
            source.failed(&io::Error::other(cause));
        }
        *last_ping = Some(Instant::now());
    }
}

/// Other sources are called only when there is work, so their last failure may be long past.
fn spoils_readiness(source: &SourceStatus) -> bool {
    source.healthy == Some(false)
        && (source.is_monitor
            || [API_SOURCE, "NODE_RECOVERY", "LEADER_ELECTION"].contains(&&*source.name))
}
