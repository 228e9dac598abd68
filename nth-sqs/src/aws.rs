//! The AWS clients.

use crate::{Error, Settings, hooks::Hooks, http, instances::Instances, settings::region_of_queue};
use aws_config::{BehaviorVersion, Region, SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use aws_credential_types::provider::{ProvideCredentials, error::CredentialsError};
use nth_core::{Health, NodeDirectory, Presence, error_chain};
use std::{sync::Arc, time::Duration};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(8);

/// Access to AWS. Clones share their clients and caches.
#[derive(Clone)]
pub struct Aws(
    pub(crate) Arc<Shared>,
    pub(crate) Option<Arc<dyn NodeDirectory>>,
);

pub(crate) struct Shared {
    pub settings: Settings,
    pub health: Health,
    pub sqs: aws_sdk_sqs::Client,
    pub ec2: aws_sdk_ec2::Client,
    pub autoscaling: aws_sdk_autoscaling::Client,
    pub load_balancing: aws_sdk_elasticloadbalancingv2::Client,
    pub instances: Instances,
    pub hooks: Arc<Hooks>,
}

pub(crate) fn timeouts(call: Duration) -> TimeoutConfig {
    TimeoutConfig::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(call)
        .operation_timeout(call)
        .build()
}

impl Aws {
    /// Finds the region and the credentials by the SDK's standard chain. Having no credentials is an
    /// error only where `AWS_EC2_METADATA_DISABLED` rules out the node's role, which may yet answer.
    pub async fn connect(settings: Settings, health: &Health) -> Result<Self, Error> {
        let mut loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
            .timeout_config(timeouts(CALL_TIMEOUT))
            .retry_config(RetryConfig::disabled());
        if let Some(region) = region(&settings) {
            loader = loader.region(region);
        }
        if let Some(client) = http::client()? {
            loader = loader.http_client(client);
        }
        let config = loader.load().await;
        let aws = Self::from_config(&config, settings, health)?;
        check_credentials(&config).await?;
        Ok(aws)
    }

    /// Uses your own credentials, HTTP client and endpoint. The timeouts and retries are nth's, and
    /// a region or an endpoint in the settings wins. Call it inside a tokio runtime.
    pub fn from_config(
        config: &SdkConfig,
        settings: Settings,
        health: &Health,
    ) -> Result<Self, Error> {
        let config = config
            .to_builder()
            .behavior_version(
                config
                    .behavior_version()
                    .unwrap_or_else(BehaviorVersion::v2026_12_14),
            )
            .region(region(&settings).or_else(|| config.region().cloned()))
            .timeout_config(timeouts(CALL_TIMEOUT))
            // Every caller retries for as long as its work needs, and reports each failure.
            .retry_config(RetryConfig::disabled())
            .build();
        let region = config
            .region()
            .map(Region::to_string)
            .filter(|region| !region.is_empty())
            .ok_or(Error::NoRegion)?;
        if !region
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-')
        {
            return Err(Error::InvalidRegion(region));
        }
        let mut sqs = aws_sdk_sqs::config::Builder::from(&config);
        let mut ec2 = aws_sdk_ec2::config::Builder::from(&config);
        let mut autoscaling = aws_sdk_autoscaling::config::Builder::from(&config);
        let mut load_balancing = aws_sdk_elasticloadbalancingv2::config::Builder::from(&config);
        // Set on each client, so that it beats the SDK's own variables and leaves STS calls alone.
        if let Some(endpoint) = &settings.endpoint {
            sqs = sqs.endpoint_url(endpoint);
            ec2 = ec2.endpoint_url(endpoint);
            autoscaling = autoscaling.endpoint_url(endpoint);
            load_balancing = load_balancing.endpoint_url(endpoint);
        }
        let ec2 = aws_sdk_ec2::Client::from_conf(ec2.build());
        let autoscaling = aws_sdk_autoscaling::Client::from_conf(autoscaling.build());
        let shared = Shared {
            instances: Instances::new(
                ec2.clone(),
                region,
                settings.managed_tag.clone(),
                health.source("EC2_API"),
            ),
            hooks: Arc::new(Hooks::new(
                autoscaling.clone(),
                &settings,
                health.source("AUTOSCALING_API"),
            )),
            sqs: aws_sdk_sqs::Client::from_conf(sqs.build()),
            load_balancing: aws_sdk_elasticloadbalancingv2::Client::from_conf(
                load_balancing.build(),
            ),
            health: health.clone(),
            settings,
            ec2,
            autoscaling,
        };
        Ok(Self(Arc::new(shared), None))
    }

    /// Tells the monitors that are made from the result which instances are nodes. They then
    /// deal with other clusters' events cheaply, and one zone's trouble delays no other.
    pub fn with_nodes(self, nodes: Arc<dyn NodeDirectory>) -> Self {
        Self(self.0, Some(nodes))
    }

    pub(crate) fn presence(&self, instance_id: &str) -> Presence {
        (self.1.as_ref()).map_or(Presence::Unknown, |nodes| nodes.presence(instance_id))
    }

    /// As [`NodeDirectory::has_node`]. `None` if the cluster cannot be asked.
    pub(crate) async fn has_node(&self, instance_id: &str, dns_name: &str) -> Option<bool> {
        self.1.as_ref()?.has_node(instance_id, dns_name).await.ok()
    }
}

fn region(settings: &Settings) -> Option<Region> {
    let of_queue = || region_of_queue(settings.queue_url.as_ref()?);
    settings.region.clone().or_else(of_queue).map(Region::new)
}

async fn check_credentials(config: &SdkConfig) -> Result<(), Error> {
    let provider = config.credentials_provider().ok_or(Error::NoCredentials)?;
    match tokio::time::timeout(CALL_TIMEOUT, provider.provide_credentials()).await {
        Ok(Ok(_)) => {}
        Ok(Err(CredentialsError::CredentialsNotLoaded(_))) => {
            let disabled = http::variable("AWS_EC2_METADATA_DISABLED");
            if disabled.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
                return Err(Error::NoCredentials);
            }
            tracing::warn!(error = %Error::NoCredentials, "Cannot get AWS credentials yet");
        }
        Ok(Err(error)) => tracing::warn!(
            error = error_chain(&error),
            "Cannot get AWS credentials yet"
        ),
        Err(_) => tracing::warn!("The source of AWS credentials has not answered yet"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
    use tokio::{
        io::{AsyncBufReadExt, BufReader},
        net::TcpListener,
    };

    #[tokio::test]
    async fn a_callers_config_gives_the_endpoint_the_region_and_the_credentials() {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let credentials = Credentials::new("CALLER", "secret", None, None, "test");
        let config = SdkConfig::builder()
            .endpoint_url(format!("http://{}", server.local_addr().unwrap()))
            .credentials_provider(SharedCredentialsProvider::new(credentials))
            .build();
        let health = Health::default();
        let without_region = Aws::from_config(&config, Settings::default(), &health);
        assert!(matches!(without_region, Err(Error::NoRegion)));

        let config = config
            .to_builder()
            .region(Region::new("eu-north-1"))
            .build();
        let aws = Aws::from_config(&config, Settings::default(), &health).unwrap();
        tokio::spawn(aws.0.sqs.list_queues().send());
        let mut lines = BufReader::new(server.accept().await.unwrap().0).lines();
        let mut line = String::new();
        while !line.starts_with("authorization") {
            line = lines.next_line().await.unwrap().unwrap();
        }
        assert!(
            line.contains("Credential=CALLER/") && line.contains("/eu-north-1/sqs/"),
            "{line}"
        );
    }
}
