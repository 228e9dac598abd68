//! The AWS clients.

use crate::{Error, Settings, hook::Hooks, instances::Instances, settings::region_of_queue};
use aws_config::{BehaviorVersion, Region, SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use aws_credential_types::provider::{ProvideCredentials, error::CredentialsError};
use nth_core::{Health, error_chain};
use std::{sync::Arc, time::Duration};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(8);

/// Access to AWS through the SDK's standard credential chain. Clones share their clients and caches.
#[derive(Clone)]
pub struct Aws(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub settings: Settings,
    pub health: Health,
    pub sqs: aws_sdk_sqs::Client,
    pub ec2: aws_sdk_ec2::Client,
    pub autoscaling: aws_sdk_autoscaling::Client,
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
    /// Finds the region and the credentials. An outage of their source is no error; having none at all is.
    pub async fn connect(settings: Settings, health: &Health) -> Result<Self, Error> {
        let mut loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
            .timeout_config(timeouts(CALL_TIMEOUT))
            // Every caller retries for as long as its work needs, and reports each failure.
            .retry_config(RetryConfig::disabled());
        if let Some(region) = settings
            .region
            .clone()
            .or_else(|| region_of_queue(settings.queue_url.as_ref()?))
        {
            loader = loader.region(Region::new(region));
        }
        let config = loader.load().await;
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
        check_credentials(&config).await?;
        let mut sqs = aws_sdk_sqs::config::Builder::from(&config);
        let mut ec2 = aws_sdk_ec2::config::Builder::from(&config);
        let mut autoscaling = aws_sdk_autoscaling::config::Builder::from(&config);
        // Set on each client, so that it beats the SDK's own variables and leaves STS calls alone.
        if let Some(endpoint) = &settings.endpoint {
            sqs = sqs.endpoint_url(endpoint);
            ec2 = ec2.endpoint_url(endpoint);
            autoscaling = autoscaling.endpoint_url(endpoint);
        }
        let ec2 = aws_sdk_ec2::Client::from_conf(ec2.build());
        let autoscaling = aws_sdk_autoscaling::Client::from_conf(autoscaling.build());
        Ok(Self(Arc::new(Shared {
            instances: Instances::start(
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
            health: health.clone(),
            settings,
            ec2,
            autoscaling,
        })))
    }
}

async fn check_credentials(config: &SdkConfig) -> Result<(), Error> {
    let provider = config.credentials_provider().ok_or(Error::NoCredentials)?;
    match tokio::time::timeout(CALL_TIMEOUT, provider.provide_credentials()).await {
        Ok(Ok(_)) => {}
        Ok(Err(CredentialsError::CredentialsNotLoaded(_))) => return Err(Error::NoCredentials),
        Ok(Err(error)) => tracing::warn!(
            error = error_chain(&error),
            "Cannot get AWS credentials yet"
        ),
        Err(_) => tracing::warn!("The source of AWS credentials has not answered yet"),
    }
    Ok(())
}
