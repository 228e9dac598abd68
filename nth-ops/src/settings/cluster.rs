use nth_k8s::ClusterSettings;
use std::path::PathBuf;

/// How Kubernetes is reached, and where this program runs in it.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Kubernetes")]
#[non_exhaustive]
pub struct ClusterFlags {
    /// A kubeconfig to use instead of the pod's service account.
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The API server's host, for use with the service account. Kubernetes sets it in every pod.
    #[arg(long, value_name = "HOST")]
    pub kubernetes_service_host: Option<String>,
    /// The API server's port, for use with the service account.
    #[arg(long)]
    pub kubernetes_service_port: Option<u16>,
    /// API requests a second. Unless it is positive, requests in flight are bounded and their
    /// rate is not.
    #[arg(long)]
    pub kube_api_qps: Option<i32>,
    /// API requests that may go at once above that rate.
    #[arg(long)]
    pub kube_api_burst: Option<i32>,
    /// List a node's pods from the API server's cache, which is cheaper and may be stale.
    #[arg(long)]
    pub use_apiserver_cache: bool,
    /// This program's own pod, so that a drain does not cut itself short. In a cluster it
    /// defaults to `HOSTNAME`.
    #[arg(long, value_name = "NAME")]
    pub pod_name: Option<String>,
    /// That pod's namespace. Unset, it matches any.
    #[arg(long, value_name = "NAME")]
    pub pod_namespace: Option<String>,
    /// The kubeconfig's context to use instead of its current one.
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl ClusterFlags {
    pub(super) fn settings(&self) -> ClusterSettings {
        let positive = |n: Option<i32>| n.filter(|&n| n > 0).map(i32::unsigned_abs);
        let mut settings = ClusterSettings::default();
        settings.kubeconfig = self.kubeconfig.clone();
        settings.context = self.context.clone();
        settings.service_host = self.kubernetes_service_host.clone();
        settings.service_port = self.kubernetes_service_port;
        settings.qps = positive(self.kube_api_qps);
        settings.burst = positive(self.kube_api_burst);
        settings
    }
}
