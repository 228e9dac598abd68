//! One node: its own network, mount and UTS namespaces, and the daemons in them.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use super::metadata::Metadata;
use super::network::Subnet;
use super::{files, programs, sandbox, shell};
use crate::process::{self, Process};

/// Containers see the kubelet's later mounts only if propagation is shared.
const MOUNTS: &str = r#"
    for folder in /run/containerd /run/netns /var/lib /var/log; do
        mkdir -p "$folder"
        mount -t tmpfs tmpfs "$folder"
    done
    mount --make-rshared /
"#;

pub struct Node {
    pub name: String,
    pub instance_id: String,
    pub subnet: Subnet,
    pub metadata: Metadata,
    /// containerd, the kubelet and kube-proxy.
    pub daemons: Vec<Process>,
    _namespaces: Process,
}

impl Node {
    /// Starts a node that holds `room` pods, with every image loaded. Its kubelet starts at
    /// `joins` at the earliest, and registers it soon after.
    pub async fn start(number: u8, room: usize, joins: Instant, kubeconfig: &Path) -> Result<Self> {
        let name = format!("node-{number}");
        let instance_id = format!("i-{number:017x}");
        let subnet = Subnet::new(number);
        let namespaces = sandbox::hold(&["--net", "--mount", "--uts"]).await?;
        subnet.connect(namespaces.pid())?;
        let inside = |program: &dyn AsRef<OsStr>| {
            let mut command = Command::new("nsenter");
            command.args(["--net", "--mount", "--uts", "--target"]);
            command.arg(namespaces.pid().to_string()).arg(program);
            command
        };
        shell::run(inside(&"sh").args(["-ec", MOUNTS]))?;

        let folder = process::scratch_dir(&name)?;
        let (containerd_file, kubelet_file) =
            (folder.join("containerd.toml"), folder.join("kubelet.yaml"));
        fs::write(
            folder.join("pods.conflist"),
            programs::cni(&subnet).to_string(),
        )?;
        fs::write(&containerd_file, programs::containerd(&folder)?)?;
        fs::write(
            &kubelet_file,
            programs::kubelet(&instance_id, room).to_string(),
        )?;

        let mut containerd = inside(&"containerd");
        containerd.arg("--config").arg(containerd_file);
        let mut containerd = Process::spawn(containerd)?.named(&format!("containerd on {name}"));
        containerd
            .wait_for_log("containerd successfully booted")
            .await?;
        for archive in fs::read_dir(files::path(files::IMAGES))? {
            let mut import = inside(&"ctr");
            import
                .args(["-n", "k8s.io", "images", "import"])
                .arg(archive?.path());
            tokio::task::spawn_blocking(move || shell::run(&mut import)).await??;
        }

        sleep_until(joins).await;
        let mut kubelet = inside(&files::path("kubelet"));
        kubelet.arg("--config").arg(kubelet_file);
        kubelet.arg("--kubeconfig").arg(kubeconfig);
        kubelet.args([
            "--hostname-override",
            &name,
            "--node-ip",
            &subnet.node.to_string(),
        ]);
        let mut proxy = inside(&files::path("kube-proxy"));
        proxy.args(programs::kube_proxy_args(&name, kubeconfig));
        Ok(Self {
            daemons: vec![
                containerd,
                Process::spawn(kubelet)?.named(&format!("the kubelet on {name}")),
                Process::spawn(proxy)?.named(&format!("kube-proxy on {name}")),
            ],
            metadata: Metadata::start(inside(&files::path(files::THIS_PROGRAM)), &instance_id)
                .await?,
            name,
            instance_id,
            subnet,
            _namespaces: namespaces,
        })
    }
}
