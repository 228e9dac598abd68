//! The settings that let containerd, the kubelet and kube-proxy run without cgroups or real root.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::network::{POD_RANGE, Subnet};
use super::{files, host};

/// containerd's configuration file. It reads CNI settings from the folder `cni`.
pub fn containerd(cni: &Path) -> Result<String> {
    let plugins = host::cni_folder().context("no CNI plugins")?;
    Ok(format!(
        r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
conf_dir = "{cni}"
"#,
        image = files::app_image(),
        cni = cni.display(),
    ))
}

pub fn cni(subnet: &Subnet) -> Value {
    json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{
        "type": "bridge",
        "bridge": "pods",
        "isDefaultGateway": true,
        "ipam": {"type": "host-local", "subnet": subnet.pods},
    }]})
}

pub fn kubelet(instance_id: &str, room: usize) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "providerID": format!("aws:///us-east-1a/{instance_id}"),
        "maxPods": room,
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "featureGates": {"KubeletInUserNamespace": true},
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failSwapOn": false,
        "localStorageCapacityIsolation": false,
        "makeIPTablesUtilChains": false,
        "resolvConf": "",
        // Nothing answers there, but without one every pod gets a warning.
        "clusterDNS": ["10.96.0.10"],
        // By default it creates a folder under /usr.
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        // The machine's memory and disk say nothing about this node.
        "evictionHard": {"memory.available": "0%"},
        // The API server has no certificate to show when it asks for a pod's log.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
    })
}

pub fn kube_proxy_args(node: &str, kubeconfig: &Path) -> [String; 7] {
    [
        format!("--kubeconfig={}", kubeconfig.display()),
        format!("--hostname-override={node}"),
        format!("--cluster-cidr={POD_RANGE}"),
        "--proxy-mode=nftables".into(),
        // 0 leaves the kernel's values alone, which only real root may change.
        "--conntrack-max-per-core=0".into(),
        "--conntrack-tcp-timeout-established=0".into(),
        "--conntrack-tcp-timeout-close-wait=0".into(),
    ]
}
