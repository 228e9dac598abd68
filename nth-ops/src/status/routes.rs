//! The page's files and its JSON.

use super::{
    RecentReports,
    interruption::{mentions, render, safe_text},
};
use crate::{commands::report, flags::Mode};
use axum::{
    Json, Router,
    extract::{Query, Request},
    http::{HeaderValue, StatusCode, header, uri::Authority},
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
    routing::get,
};
use nth_core::{Health, Phase, SourceStatus, Timestamp};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeMap, net::IpAddr};

const DEFAULT_LIMIT: usize = 100;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

#[derive(Clone)]
pub(super) struct StatusPage {
    pub health: Health,
    pub reports: RecentReports,
    pub mode: Mode,
    pub own_node: Option<String>,
    pub dry_run: bool,
}

#[derive(Deserialize)]
struct Selection {
    #[serde(default)]
    filter: String,
    limit: Option<usize>,
    since: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    now: Timestamp,
    version: &'static str,
    mode: &'static str,
    node: Option<String>,
    dry_run: bool,
    leader: Option<bool>,
    lease_holder: Option<String>,
    sources: Vec<SourceStatus>,
    counts: BTreeMap<Phase, usize>,
    matching: usize,
    interruptions: Vec<serde_json::Value>,
}

pub(super) fn routes(page: StatusPage, on_loopback: bool) -> Router {
    let file = |kind: &'static str, text: &'static str| {
        let kind = format!("text/{kind}; charset=utf-8");
        get(move || async move { ([(header::CONTENT_TYPE, kind)], text) })
    };
    let recent = page.reports.clone();
    let reports = move |Query(selection): Query<Selection>| async move {
        let since = report::since(selection.since.as_deref().unwrap_or(report::DEFAULT_SINCE));
        let since =
            since.map_err(|cause| (StatusCode::BAD_REQUEST, format!("since: {cause}\n")))?;
        let mut answer = recent.since(since).await;
        let needle = selection.filter.trim().to_lowercase();
        answer.reports.retain(|it| report::mentions(it, &needle));
        answer
            .reports
            .truncate(selection.limit.unwrap_or(DEFAULT_LIMIT));
        Ok::<_, (StatusCode, String)>(Json(answer))
    };
    let json = move |Query(selection): Query<Selection>| async move {
        // A long answer must not hold up a drain.
        tokio::task::spawn_blocking(move || Json(status(&page, &selection)).into_response())
            .await
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    Router::new()
        .route("/", file("html", include_str!("page.html")))
        .route("/page.css", file("css", include_str!("page.css")))
        .route("/page.js", file("javascript", include_str!("page.js")))
        .route(
            "/reports.js",
            file("javascript", include_str!("reports.js")),
        )
        .route("/parts.js", file("javascript", include_str!("parts.js")))
        .route("/api/v1/status", get(json))
        .route("/api/v1/reports", get(reports))
        .layer(from_fn(move |request, next| {
            guard(on_loopback, request, next)
        }))
}

async fn guard(on_loopback: bool, request: Request, next: Next) -> Response {
    // A web site could otherwise read a forwarded port, by pointing its own name at 127.0.0.1.
    if on_loopback && !request.headers().get(header::HOST).is_none_or(is_direct) {
        let advice = "Ask for this page as localhost or by IP address.\n";
        return (StatusCode::MISDIRECTED_REQUEST, advice).into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    response
}

fn is_direct(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
    })
}

fn status(page: &StatusPage, selection: &Selection) -> Status {
    let snapshots = page.health.snapshots();
    let mut all = snapshots.all();
    let mut sources = page.health.sources();
    for error in sources.iter_mut().flat_map(|source| &mut source.last_error) {
        *error = safe_text(error, all.iter().map(|one| &**one));
    }
    all.retain(|one| one.phase != Phase::Idle);
    let mut counts = BTreeMap::new();
    for one in &all {
        *counts.entry(one.phase).or_default() += 1;
    }
    let needle = selection.filter.trim().to_lowercase();
    all.retain(|one| mentions(one, &needle));
    all.sort_by_key(|one| {
        let due = one.events.first().and_then(|event| event.due);
        let urgency = one.deadline.or(due).unwrap_or(Timestamp::MAX);
        (one.phase, Reverse(one.ended), urgency)
    });
    let shown = all.iter().take(selection.limit.unwrap_or(DEFAULT_LIMIT));
    Status {
        now: Timestamp::now(),
        version: env!("CARGO_PKG_VERSION"),
        mode: if page.mode == Mode::Agent {
            "agent"
        } else {
            "queue-processor"
        },
        node: page.own_node.clone(),
        dry_run: page.dry_run,
        leader: snapshots.leads(),
        lease_holder: page.health.leader(),
        sources,
        counts,
        matching: all.len(),
        interruptions: shown.filter_map(|one| render(one)).collect(),
    }
}
