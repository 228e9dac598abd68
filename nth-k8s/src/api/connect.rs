//! Finds the API server and the credentials for it.

use crate::error::Error;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use nth_core::BoxError;
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Short, so that a lost SYN is not waited out long after the server is back.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// How to reach the cluster.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClusterSettings {
    /// A kubeconfig, or several joined as in `KUBECONFIG`. Without one: that variable,
    /// the pod's service account, or else `~/.kube/config`.
    pub kubeconfig: Option<PathBuf>,
    /// The API server's host, with the service account. Default: `KUBERNETES_SERVICE_HOST`.
    pub service_host: Option<String>,
    /// The API server's port, with the service account. Default: `KUBERNETES_SERVICE_PORT`, or 443.
    pub service_port: Option<u16>,
    /// Requests a second. Without it only the number in flight is bounded.
    pub qps: Option<u32>,
    /// How many requests may go at once beyond that rate. Default: 10.
    pub burst: Option<u32>,
    /// The node that this process runs on, which its Events name as their source.
    pub own_node: Option<String>,
    /// Read the cluster, but change nothing in it.
    pub dry_run: bool,
    /// The kubeconfig's context. Default: its current one. With it, the service account is not used.
    pub context: Option<String>,
}

impl ClusterSettings {
    pub(super) fn rate(&self) -> Option<(u32, u32)> {
        self.qps
            .filter(|qps| *qps > 0)
            .map(|qps| (qps, self.burst.unwrap_or(10).max(1)))
    }
}

/// The client, and the cluster's name for people.
pub(super) async fn client(settings: &ClusterSettings) -> Result<(kube::Client, String), Error> {
    let host = (settings.service_host.clone())
        .or_else(|| variable("KUBERNETES_SERVICE_HOST"))
        .filter(|_| settings.context.is_none());
    let kubeconfig = settings
        .kubeconfig
        .clone()
        .or_else(|| variable("KUBECONFIG").map(PathBuf::from));
    let (origin, config) = match (&kubeconfig, host) {
        (Some(paths), _) => (
            format!("the kubeconfig {}", paths.display()),
            from_files(paths, settings).await,
        ),
        (None, Some(host)) => (
            format!("the service account in {SERVICE_ACCOUNT}"),
            in_cluster(&host, settings).map(|config| (config, None)),
        ),
        (None, None) => {
            let path = std::env::home_dir()
                .unwrap_or_default()
                .join(".kube/config");
            let origin = format!("{} (set KUBECONFIG, or run in a pod)", path.display());
            (origin, from_files(&path, settings).await)
        }
    };
    let client = config.and_then(|(mut config, context)| {
        // kube's own retries would hold a refused eviction for minutes.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.proxy_url = config
            .proxy_url
            .filter(|_| !config.cluster_url.host().is_some_and(is_loopback));
        if let Some(proxy) = config.proxy_url.as_ref().and_then(http::Uri::host) {
            tracing::info!(
                proxy,
                "Using a proxy for the API server; NO_PROXY can exempt it"
            );
        }
        let host = config.cluster_url.host().unwrap_or_default();
        let name = context.map_or(host.to_owned(), |context| format!("{context} ({host})"));
        Ok((super::transport::client(config)?, name))
    });
    client.map_err(|source| Error::Credentials { origin, source })
}

/// With the name of the context.
async fn from_files(
    paths: &Path,
    settings: &ClusterSettings,
) -> Result<(Config, Option<String>), BoxError> {
    let mut merged = Kubeconfig::default();
    for path in std::env::split_paths(paths).filter(|path| !path.as_os_str().is_empty()) {
        merged = merged.merge(Kubeconfig::read_from(path).map_err(without_file_content)?)?;
    }
    let names: Vec<_> = merged.contexts.iter().map(|it| &*it.name).collect();
    if let Some(context) = (settings.context.as_deref()).filter(|it| !names.contains(it)) {
        let names = nth_core::doctor::listed(&names);
        return Err(format!("it has no context {context:?}, only: {names}").into());
    }
    let options = KubeConfigOptions {
        context: (settings.context.clone()).or_else(|| merged.current_context.clone()),
        ..KubeConfigOptions::default()
    };
    let config = Config::from_custom_kubeconfig(merged, &options).await?;
    Ok((config, options.context))
}

/// A YAML error goes on to quote the lines around it, which may hold a token.
fn without_file_content(error: kube::config::KubeconfigError) -> BoxError {
    nth_core::error_chain(&error)
        .lines()
        .next()
        .unwrap_or_default()
        .into()
}

fn in_cluster(host: &str, settings: &ClusterSettings) -> Result<Config, BoxError> {
    let port = settings
        .service_port
        .or_else(|| variable("KUBERNETES_SERVICE_PORT")?.parse().ok())
        .unwrap_or(443);
    let bare_ipv6 = host.contains(':') && !host.starts_with('[');
    let authority = if bare_ipv6 {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    };
    let mut config = Config::incluster_dns()?;
    config.cluster_url = format!("https://{authority}/").parse()?;
    if let Some(proxy) = variable("HTTPS_PROXY").or_else(|| variable("https_proxy")) {
        let exempt = variable("NO_PROXY").or_else(|| variable("no_proxy"));
        config.proxy_url =
            super::proxy::choose(&config.cluster_url, &proxy, &exempt.unwrap_or_default())?;
    }
    Ok(config)
}

fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse::<std::net::IpAddr>()
            .is_ok_and(|ip| ip.is_loopback())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}
