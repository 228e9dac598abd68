use crate::{Metrics, metrics, probes, server};
use axum::Router;
use nth_core::{BoxError, Health};
use nth_k8s::Cluster;
use std::net::IpAddr;

/// What is served over HTTP.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Metrics and probes")]
#[non_exhaustive]
pub struct ServerFlags {
    /// Serve Prometheus metrics at `/metrics`.
    #[arg(long)]
    pub enable_prometheus_server: bool,
    /// The port for metrics.
    #[arg(long, default_value = "9092")]
    pub prometheus_server_port: u16,
    /// Serve liveness, and readiness at `/readyz`.
    #[arg(long)]
    pub enable_probes_server: bool,
    /// The port for probes.
    #[arg(long, default_value = "8080")]
    pub probes_server_port: u16,
    /// The path for liveness.
    #[arg(long, default_value = "/healthz", value_name = "PATH", value_parser = url_path)]
    pub probes_server_endpoint: String,
    /// The IP address that metrics and probes listen on. Unset, they listen on all addresses,
    /// IPv4 and IPv6.
    #[arg(long, value_name = "ADDRESS", value_parser = ip_address)]
    pub server_bind_address: Option<IpAddr>,
    /// Serve a read-only status page, and its data at `/api/v1/status`.
    #[arg(long)]
    pub enable_status_page: bool,
    /// The port for the status page.
    #[arg(long, default_value = "9093")]
    pub status_page_port: u16,
    /// The IP address that the status page listens on, whatever `SERVER_BIND_ADDRESS` says. The
    /// page has no authentication.
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDRESS", value_parser = ip_address)]
    pub status_page_address: IpAddr,
}

impl ServerFlags {
    /// Starts the servers that are turned on. Returns the metrics, if they are served.
    pub(crate) fn start(
        &self,
        health: &Health,
        cluster: &Cluster,
    ) -> Result<Option<Metrics>, BoxError> {
        // Every port serves every path, as the incumbent's do, so the two may be the same.
        let mut routes = Router::new();
        let mut ports = Vec::new();
        if self.enable_probes_server {
            if self.enable_prometheus_server && self.probes_server_endpoint == metrics::PATH {
                return Err(
                    "PROBES_SERVER_ENDPOINT cannot be /metrics while metrics are served".into(),
                );
            }
            routes = probes::routes(&self.probes_server_endpoint, health, cluster, || true);
            ports.push((self.probes_server_port, "PROBES_SERVER_PORT"));
        }
        let metrics = self.enable_prometheus_server.then(|| Metrics::new(health));
        if let Some(metrics) = &metrics {
            routes = routes.route(metrics::PATH, metrics.endpoint());
            ports.push((self.prometheus_server_port, "PROMETHEUS_SERVER_PORT"));
        }
        ports.dedup_by_key(|(port, _)| *port);
        for (port, setting) in ports {
            let settings = (setting, "SERVER_BIND_ADDRESS");
            server::serve(self.server_bind_address, port, settings, routes.clone())?;
        }
        Ok(metrics)
    }
}

/// A missing first slash is added, as the kubelet does for a probe's path.
fn url_path(text: &str) -> Result<String, String> {
    if !text
        .chars()
        .all(|c| c.is_ascii_graphic() && !"?#".contains(c))
    {
        return Err("expected a path such as /healthz".into());
    }
    Ok(format!("/{}", text.strip_prefix('/').unwrap_or(text)))
}

pub(crate) fn ip_address(text: &str) -> Result<IpAddr, String> {
    text.trim_matches(['[', ']'])
        .parse()
        .map_err(|_| "expected an IP address such as 127.0.0.1 or ::1".into())
}
