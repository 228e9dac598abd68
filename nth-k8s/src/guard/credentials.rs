//! Keeps the Secret, the webhook's configuration and this replica's TLS in step.

use super::generations::{Generation, Generations};
use crate::{
    Cluster,
    api::{Call, Priority},
    lock,
};
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{ValidatingWebhook, WebhookClientConfig},
};
use kube::{
    api::{Patch, PatchParams},
    core::Request,
};
use nth_core::{BoxError, Health, SourceHealth};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use subtle::ConstantTimeEq;

const SECRET_KEY: &str = "certificates.json";
const PATH_PREFIX: &str = "/evictions/";
/// How soon a change by Helm, or by the other replica, is noticed.
const POLL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);

/// The guard's serving certificate, and the secret path by which it knows the API server. Replicas
/// share both through a Secret, renew them, and write them into the ValidatingWebhookConfiguration.
pub struct WebhookCredentials {
    cluster: Cluster,
    secrets: Request,
    name: String,
    lifetime: Duration,
    health: SourceHealth,
    loaded: Mutex<Option<Arc<Loaded>>>,
}

struct Loaded {
    tls: Arc<ServerConfig>,
    served: Generation,
    tokens: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Configuration {
    metadata: Value,
    #[serde(default)]
    pub webhooks: Vec<ValidatingWebhook>,
}

#[derive(Deserialize)]
struct Secret {
    metadata: Value,
    #[serde(default)]
    data: BTreeMap<String, ByteString>,
}

fn configurations() -> Request {
    Request::new("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations")
}

pub(super) async fn read_configuration(
    cluster: &Cluster,
    name: &str,
) -> Result<Configuration, crate::Error> {
    let get = Call::get(
        "get validatingwebhookconfigurations",
        &configurations(),
        name,
    );
    cluster.fetch(&get, Priority::Mark).await
}

impl WebhookCredentials {
    /// The Secret in `namespace` and the ValidatingWebhookConfiguration both have `name`, and must
    /// exist. It needs get and patch on each. A certificate lasts for `lifetime`.
    pub fn new(
        cluster: &Cluster,
        namespace: &str,
        name: &str,
        lifetime: Duration,
        health: &Health,
    ) -> Self {
        Self {
            cluster: cluster.clone(),
            secrets: Request::new(format!("/api/v1/namespaces/{namespace}/secrets")),
            name: name.to_owned(),
            lifetime,
            health: health.source("WEBHOOK_CERTIFICATE"),
            loaded: Mutex::default(),
        }
    }

    /// Runs until it is dropped.
    pub async fn run(&self) {
        loop {
            let pause = match self.refresh().await {
                Ok(()) => {
                    self.health.succeeded();
                    POLL.min(self.lifetime / 20)
                }
                // The other replica came first.
                Err(error)
                    if error
                        .downcast_ref::<crate::Error>()
                        .is_some_and(|it| it.code() == Some(409)) =>
                {
                    RETRY
                }
                Err(error) => {
                    self.health.failed(&*error);
                    POLL / 2
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// The settings for a new connection. `None` until a certificate has been loaded.
    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        Some(lock(&self.loaded).as_ref()?.tls.clone())
    }

    /// When the certificate that is served expires.
    pub fn expires(&self) -> Option<Timestamp> {
        Some(lock(&self.loaded).as_ref()?.served.expires)
    }

    /// Whether a request for this path comes from someone who can read the webhook's configuration.
    pub fn accepts(&self, path: &str) -> bool {
        let (Some(given), Some(loaded)) =
            (path.strip_prefix(PATH_PREFIX), lock(&self.loaded).clone())
        else {
            return false;
        };
        (loaded.tokens.iter()).any(|token| token.as_bytes().ct_eq(given.as_bytes()).into())
    }

    async fn refresh(&self) -> Result<(), BoxError> {
        // Read before the Secret, so that a write from an older Secret than the other replica's fails.
        let configuration = read_configuration(&self.cluster, &self.name).await?;
        let [webhook] = &configuration.webhooks[..] else {
            return Err(format!(
                "the ValidatingWebhookConfiguration {} must have one webhook",
                self.name
            )
            .into());
        };
        let now = Timestamp::now();
        let generations = self.renewed(&host(&webhook.client_config)?, now).await?;
        let served = generations.current(now).ok_or("no certificate was made")?;
        self.load(served, &generations)?;

        let mut wanted = webhook.client_config.clone();
        wanted.ca_bundle = Some(ByteString(generations.bundle().into()));
        let path = format!("{PATH_PREFIX}{}", served.token);
        if let Some(service) = &mut wanted.service {
            service.path = Some(path);
        } else if let Some(url) = &mut wanted.url {
            let authority = url.parse::<http::Uri>()?.into_parts().authority;
            *url = format!(
                "https://{}{path}",
                authority.ok_or("the webhook's URL has no host")?
            );
        }
        if wanted != webhook.client_config {
            let patch = Patch::Strategic(json!({
                "metadata": { "resourceVersion": configuration.metadata["resourceVersion"] },
                "webhooks": [{ "name": webhook.name, "clientConfig": wanted }],
            }));
            let request = configurations().patch(&self.name, &PatchParams::default(), &patch);
            let call = Call::new("patch validatingwebhookconfigurations", request);
            self.cluster.send(&call, Priority::Mark).await?;
            tracing::info!("Wrote the certificates into the webhook's configuration");
        }
        Ok(())
    }

    /// What the Secret holds, after any renewal that is due.
    async fn renewed(&self, host: &str, now: Timestamp) -> Result<Generations, BoxError> {
        let get = Call::get("get secrets", &self.secrets, &self.name);
        let secret: Secret = self.cluster.fetch(&get, Priority::Mark).await?;
        // Whatever cannot be used is simply made anew.
        let stored: Generations = (secret.data.get(SECRET_KEY))
            .and_then(|text| serde_json::from_slice(&text.0).ok())
            .unwrap_or_default();
        let mut generations = stored.clone();
        generations
            .generations
            .retain(|it| server_config(it).is_ok());
        generations.renew(host, self.lifetime, now)?;
        if generations != stored {
            let patch = Patch::Merge(json!({
                "metadata": { "resourceVersion": secret.metadata["resourceVersion"] },
                "data": { SECRET_KEY: ByteString(serde_json::to_vec(&generations)?) },
            }));
            let request = self
                .secrets
                .patch(&self.name, &PatchParams::default(), &patch);
            self.cluster
                .send(&Call::new("patch secrets", request), Priority::Mark)
                .await?;
        }
        Ok(generations)
    }

    fn load(&self, served: &Generation, all: &Generations) -> Result<(), BoxError> {
        let loaded = Arc::new(Loaded {
            tls: Arc::new(server_config(served)?),
            served: served.clone(),
            tokens: all.generations.iter().map(|it| it.token.clone()).collect(),
        });
        if lock(&self.loaded)
            .replace(loaded)
            .is_none_or(|before| before.served != *served)
        {
            tracing::info!(host = served.host, expires = %served.expires, "Serving a certificate");
        }
        Ok(())
    }
}

/// The name that the API server expects in the certificate.
fn host(client: &WebhookClientConfig) -> Result<String, BoxError> {
    if let Some(service) = &client.service {
        return Ok(format!("{}.{}.svc", service.name, service.namespace));
    }
    let url: http::Uri = client.url.as_deref().unwrap_or_default().parse()?;
    let host = url.host().ok_or("the webhook's URL has no host")?;
    Ok(host.trim_matches(['[', ']']).to_owned())
}

fn server_config(generation: &Generation) -> Result<ServerConfig, BoxError> {
    let certificate = CertificateDer::from_pem_slice(generation.certificate.as_bytes())?;
    let key = PrivateKeyDer::from_pem_slice(generation.key.as_bytes())?;
    Ok(
        ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)?,
    )
}
