//! The files and command lines of the control plane's programs.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::{Options, SERVICE_RANGE, audit};
use crate::process::{self, Process};
use crate::{assets, ports};

/// Left out: the node lifecycle and pod clean-up controllers, which expect real kubelets.
const CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,job,ttl-after-finished,disruption,garbagecollector,namespace";

/// What real nodes need besides.
const NODE_CONTROLLERS: &str = "endpointslice,serviceaccount,root-ca-cert-publisher,nodelifecycle,taint-eviction-controller,podgc,resourcequota";

/// Where pods find the API server: the first address of [`SERVICE_RANGE`].
const API_SERVICE: &str = "10.96.0.1";

/// What the programs share: a folder, addresses and credentials.
pub(super) struct Setup {
    pub folder: PathBuf,
    pub api: SocketAddr,
    pub etcd: SocketAddr,
    pub certificate: String,
    pub admin_token: String,
    pub audit: bool,
    default_rate: bool,
    real_nodes: bool,
}

impl Setup {
    pub fn create(options: &Options) -> Result<Self> {
        let folder = process::scratch_dir("control-plane")?;
        let ip = options.real_nodes.unwrap_or(Ipv4Addr::LOCALHOST);
        // 0.0.0.0 leads to this machine too, yet clients that spare loopback a proxy use one for it.
        let names = [&ip.to_string(), "localhost", "0.0.0.0", API_SERVICE].map(str::to_owned);
        let serving = rcgen::generate_simple_self_signed(names)?;
        let accounts = rcgen::KeyPair::generate()?;
        let admin_token = format!("{:032x}", fastrand::u128(..));
        for (file, content) in [
            ("serving.crt", serving.cert.pem()),
            ("serving.key", serving.signing_key.serialize_pem()),
            ("accounts.key", accounts.serialize_pem()),
            ("accounts.pub", accounts.public_key_pem()),
            (
                "tokens.csv",
                format!("{admin_token},admin,admin,system:masters\n"),
            ),
            ("audit-policy.json", audit::policy().to_string()),
        ] {
            fs::write(folder.join(file), content)?;
        }
        Ok(Self {
            folder,
            api: (ip, ports::free_address()?.port()).into(),
            etcd: ports::free_address()?,
            certificate: serving.cert.pem(),
            admin_token,
            audit: options.audit,
            default_rate: options.default_rate,
            real_nodes: options.real_nodes.is_some(),
        })
    }

    /// Writes a kubeconfig that presents `token` to the API server at `address`.
    pub fn kubeconfig(&self, token: &str, address: SocketAddr) -> Result<PathBuf> {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
            "users": [{"name": "testbed", "user": {"token": token}}],
            "clusters": [{"name": "testbed", "cluster": {
                "server": format!("https://{address}"),
                "certificate-authority": self.folder.join("serving.crt"),
            }}],
        });
        let path = process::scratch_dir("kubeconfig")?.join("kubeconfig");
        fs::write(&path, config.to_string())?;
        Ok(path)
    }

    pub async fn etcd(&self) -> Result<Process> {
        let (clients, peers) = (self.etcd, ports::free_address()?);
        let mut command = self.command("etcd").await?;
        command.args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--quota-backend-bytes=8000000000",
            &format!("--listen-client-urls=http://{clients}"),
            &format!("--advertise-client-urls=http://{clients}"),
            &format!("--listen-peer-urls=http://{peers}"),
            &format!("--initial-advertise-peer-urls=http://{peers}"),
            &format!("--initial-cluster=default=http://{peers}"),
        ]);
        Process::spawn(command)
    }

    pub async fn api_server(&self, extra_args: &[String]) -> Result<Process> {
        let mut command = self.command("kube-apiserver").await?;
        command.args([
            &format!("--etcd-servers=http://{}", self.etcd),
            &format!("--secure-port={}", self.api.port()),
            &format!("--bind-address={}", self.api.ip()),
            &format!("--advertise-address={}", self.api.ip()),
            "--tls-cert-file=serving.crt",
            "--tls-private-key-file=serving.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            &format!("--service-cluster-ip-range={SERVICE_RANGE}"),
            "--allow-privileged",
            "--profiling=false",
        ]);
        if self.real_nodes {
            // No name server knows the nodes.
            command.arg("--kubelet-preferred-address-types=InternalIP");
        } else {
            command.args([
                // The reconciler refuses a loopback address.
                "--endpoint-reconciler-type=none",
                // Both wait for controllers that do not run here.
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            ]);
        }
        if self.audit {
            command.arg("--audit-policy-file=audit-policy.json");
            command.args([
                &format!("--audit-log-path={}", audit::LOG),
                "--audit-log-maxsize=10000",
            ]);
        }
        command.args(extra_args);
        Process::spawn(command)
    }

    pub async fn controller_manager(&self, kubeconfig: &Path) -> Result<Process> {
        let mut command = self
            .controller("kube-controller-manager", kubeconfig)
            .await?;
        if self.real_nodes {
            command.arg(format!("--controllers={CONTROLLERS},{NODE_CONTROLLERS}"));
            command.arg("--root-ca-file=serving.crt");
        } else {
            command.arg(format!("--controllers={CONTROLLERS}"));
        }
        // By default it creates a folder under /usr.
        command.arg("--flex-volume-plugin-dir=volume-plugins");
        Process::spawn(command)
    }

    pub async fn scheduler(&self, kubeconfig: &Path) -> Result<Process> {
        Process::spawn(self.controller("kube-scheduler", kubeconfig).await?)
    }

    async fn controller(&self, program: &str, kubeconfig: &Path) -> Result<Command> {
        let mut command = self.command(program).await?;
        command.arg("--kubeconfig").arg(kubeconfig);
        command.args(["--secure-port=0", "--leader-elect=false"]);
        if !self.default_rate {
            command.args(["--kube-api-qps=2000", "--kube-api-burst=4000"]);
        }
        Ok(command)
    }

    async fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(std::path::absolute(assets::tool(program).await?)?);
        command.env_clear().current_dir(&self.folder);
        Ok(command)
    }
}
