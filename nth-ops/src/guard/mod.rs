//! The eviction guard as a process: its flags, its HTTPS server, its metrics and its `doctor`.

mod doctor;
mod metrics;
mod server;
mod settings;

use crate::{flags::Parsed, probes, process, signals::Signals};
use metrics::Metrics;
use nth_core::{BoxError, CancellationToken, Health};
use nth_k8s::{
    Cluster, Election,
    guard::{EvictionGuard, WebhookCredentials},
};
use settings::{Command, Settings};
use std::{process::ExitCode, sync::Arc};
use tokio::runtime::Builder;

/// Runs the eviction guard with this process's flags and variables. It installs the log and the
/// signal handlers, so call it once, from your own `main`.
pub fn main() -> ExitCode {
    // With a second thread, a plan for a large workload delays no review.
    let mut runtime = Builder::new_multi_thread();
    runtime.worker_threads(2);
    process::run(None, |settings: &Settings| &settings.logs, runtime, run)
}

async fn run(parsed: Parsed<Settings>) -> Result<ExitCode, BoxError> {
    let health = Health::default();
    let cluster = Cluster::connect(parsed.settings.cluster.settings(), &health).await;
    if let Some(Command::Doctor(args)) = &parsed.settings.command {
        return Ok(doctor::run(args, &parsed.settings, cluster).await);
    }
    parsed.log();
    let (settings, cluster) = (parsed.settings, cluster?);
    let (namespace, name) = (&settings.cluster.pod_namespace, &settings.hold.guard_name);
    let guard = EvictionGuard::new(&cluster, settings.hold.settings());
    let lifetime = settings.hold.certificate_lifetime;
    let credentials = Arc::new(WebhookCredentials::new(
        &cluster, namespace, name, lifetime, &health,
    ));
    let replica = settings.cluster.pod_name.as_deref().unwrap_or("nth");
    let election = Election::new(&cluster, namespace, name, replica, &health);

    let metrics = Metrics::new(&guard, &credentials, &health);
    let is_prepared = {
        let (guard, credentials) = (guard.clone(), credentials.clone());
        move || credentials.tls().is_some() && guard.is_in_sync()
    };
    let routes = probes::routes("/healthz", &health, &cluster, is_prepared)
        .route(crate::metrics::PATH, metrics.endpoint());
    let (address, ports) = (settings.servers.server_bind_address, &settings.servers);
    crate::server::serve(
        address,
        ports.probes_server_port,
        ("PROBES_SERVER_PORT", "SERVER_BIND_ADDRESS"),
        routes,
    )?;
    let server = server::serve(
        address,
        ports.guard_port,
        guard.clone(),
        credentials.clone(),
        metrics,
    )?;

    let (stop, resign) = (CancellationToken::new(), CancellationToken::new());
    tokio::spawn(Signals::listen()?.stop_then_exit(stop.clone()));
    tokio::spawn(async move { credentials.run().await });
    let leadership = election.leadership();
    let election = tokio::spawn(election.run(resign.clone()));
    tracing::info!("Started guarding evictions");
    stop.run_until_cancelled(guard.run(leadership)).await;
    resign.cancel();
    let _ = tokio::join!(election, server.stop());
    tracing::info!("Stopped");
    Ok(ExitCode::SUCCESS)
}
