//! The eviction guard as local processes, under the chart's account, policies and webhook.
//!
//! Simulated nodes run no pod and route no Service, so the webhook is pointed at a loopback port.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Namespace as ApiNamespace;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::assets::helm::helm;
use crate::cluster::{Account, ControlPlane};
use crate::fixtures::{Namespace, patch};
use crate::process::Process;
use crate::{ports, product, wait};

/// The name of each of the guard's objects.
pub const NAME: &str = "nth-guard";
/// The label by which a namespace opts in, and a pod opts out.
pub const OPT_IN: &str = "aws-node-termination-handler/guard-evictions";
const NAMESPACE: &str = "kube-system";

/// The installed chart.
pub struct Installation<'a> {
    plane: &'a ControlPlane,
    /// The guard's.
    pub account: Account,
}

/// One running guard.
pub struct Replica {
    /// Its process.
    pub process: Process,
    /// Where it takes reviews.
    pub address: SocketAddr,
    /// Where it serves probes and metrics.
    pub probes: SocketAddr,
}

/// The values that install the guard alone, with no pod.
pub fn values() -> Value {
    let guard = json!({"enabled": true, "standalone": true, "replicas": 0});
    json!({"fullnameOverride": "nth", "evictionGuard": guard})
}

impl<'a> Installation<'a> {
    /// Installs the chart. A control plane can have it once.
    pub async fn new(plane: &'a ControlPlane) -> Result<Self> {
        let args = ["install", "--namespace", NAMESPACE, "nth"];
        helm(&args, &values(), Some(plane.admin_kubeconfig())).await?;
        let account = plane.existing_account(NAMESPACE, NAME).await?;
        Ok(Self { plane, account })
    }

    /// A command for the guard's binary, under its account.
    pub fn command(&self) -> Result<Command> {
        let mut command = product::command(&product::binary("nth-eviction-guard")?)?;
        command
            .env("KUBECONFIG", &self.account.kubeconfig)
            .env("GUARD_NAME", NAME);
        Ok(command)
    }

    /// Starts a replica, and waits until the API server gets its answers.
    pub async fn start(&self, env: &[(&str, &str)]) -> Result<Replica> {
        let (address, probes) = (ports::free_address()?, ports::free_address()?);
        self.send_reviews_to(address).await?;
        let mut command = self.command()?;
        command
            .env("GUARD_PORT", address.port().to_string())
            .env("PROBES_SERVER_PORT", probes.port().to_string())
            .envs(env.iter().copied());
        let mut replica = Replica {
            process: Process::spawn(command)?,
            address,
            probes,
        };
        self.wait_until_asked(&mut replica).await?;
        Ok(replica)
    }

    /// Has the API server ask this replica from now on.
    pub async fn route_to(&self, replica: &mut Replica) -> Result<()> {
        self.send_reviews_to(replica.address).await?;
        self.wait_until_asked(replica).await
    }

    /// The webhook's URL, and the certificates that the API server trusts, as PEM.
    pub async fn client_config(&self) -> Result<(String, Vec<u8>)> {
        let configuration = self.webhooks()?.get(NAME).await?;
        let webhook = configuration.webhooks.and_then(|mut all| all.pop());
        let config = webhook.context("no webhook")?.client_config;
        Ok((
            config.url.unwrap_or_default(),
            config.ca_bundle.unwrap_or_default().0,
        ))
    }

    fn webhooks(&self) -> Result<Api<ValidatingWebhookConfiguration>> {
        Ok(Api::all(self.plane.client()?))
    }

    async fn send_reviews_to(&self, address: SocketAddr) -> Result<()> {
        let (url, _) = self.client_config().await?;
        let path = url.find("/evictions/").map_or("", |at| &url[at..]);
        let config = json!({"service": null, "url": format!("https://{address}{path}")});
        let change =
            json!({"webhooks": [{"name": "eviction-guard.nth.internal", "clientConfig": config}]});
        (self
            .webhooks()?
            .patch(NAME, &PatchParams::default(), &Patch::Strategic(change)))
        .await?;
        Ok(())
    }

    async fn wait_until_asked(&self, replica: &mut Replica) -> Result<()> {
        const PROBES: &str = r#"nth_guard_reviews_total{result="held",reason="probe"}"#;
        let client = self.plane.client()?;
        opt_in(&client, "default").await?;
        wait::until("the guard to be ready", async || {
            replica.process.ensure_running()?;
            Ok(replica.get("/readyz").await.is_ok())
        })
        .await
        .with_context(|| replica.process.log_tail())?;
        let before = replica.metric(PROBES).await?;
        wait::until("the API server to ask the guard", async || {
            Ok(answers(&client, "default").await? && replica.metric(PROBES).await? > before)
        })
        .await
        .with_context(|| replica.process.log_tail())
    }
}

impl Replica {
    /// The body at a path of its probes port. An error status is an error.
    pub async fn get(&self, path: &str) -> Result<String> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()?;
        let answer = client.get(format!("http://{}{path}", self.probes)).send();
        Ok(answer.await?.error_for_status()?.text().await?)
    }

    /// The value of one series, or 0 if it has none.
    pub async fn metric(&self, series: &str) -> Result<f64> {
        let text = self.get("/metrics").await?;
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value.unwrap_or("0").parse()?)
    }
}

async fn opt_in(client: &Client, namespace: &str) -> Result<()> {
    let label = json!({"metadata": {"labels": {OPT_IN: "true"}}});
    patch(&Api::<ApiNamespace>::all(client.clone()), namespace, label)
        .await
        .map(drop)
}

/// Opts the namespace in, and waits until the guard answers for it.
pub async fn protect(client: &Client, namespace: &Namespace) -> Result<()> {
    opt_in(client, namespace.name()).await?;
    wait::until("the guard to answer for the namespace", async || {
        answers(client, namespace.name()).await
    })
    .await
}

/// Whether the API server reaches a guard, by the request that `doctor` sends.
pub async fn answers(client: &Client, namespace: &str) -> Result<bool> {
    let answer = evict(
        client,
        namespace,
        "nth-eviction-guard-probe",
        json!({"dryRun": ["All"]}),
    )
    .await?;
    Ok(answer.is_held())
}

/// The API server's answer to an eviction.
#[derive(Debug)]
pub struct Answer {
    /// The HTTP status.
    pub code: u16,
    /// Why it was refused, if it was.
    pub message: String,
}

impl Answer {
    /// Whether the guard refused it, and not a budget.
    pub fn is_held(&self) -> bool {
        self.code == 429 && self.message.contains("eviction-guard")
    }
}

/// Asks once for a pod's eviction, with these `deleteOptions`.
pub async fn evict(client: &Client, namespace: &str, pod: &str, options: Value) -> Result<Answer> {
    let eviction = json!({"metadata": {"name": pod}, "deleteOptions": options});
    let request = http::Request::post(format!(
        "/api/v1/namespaces/{namespace}/pods/{pod}/eviction"
    ))
    .header("content-type", "application/json")
    .body(eviction.to_string().into_bytes())?;
    let (code, message) = match client.request_text(request).await {
        Ok(_) => (201, String::new()),
        Err(kube::Error::Api(status)) => (status.code, status.message),
        Err(error) => return Err(error.into()),
    };
    Ok(Answer { code, message })
}
