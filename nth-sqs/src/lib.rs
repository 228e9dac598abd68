//! Interruption events for a whole cluster, from SQS and from AWS's APIs, for [`nth_core`].
//!
//! - [`Aws`] holds the clients and the [`Settings`].
//! - [`QueueMonitor`] reads a queue. It holds each message while its work runs, then
//!   completes the lifecycle hook, if there is one, and deletes the message.
//! - [`SpotRequestMonitor`], [`LifecycleStateMonitor`] and [`InstanceStatusMonitor`] poll, and
//!   need no message.
//! - [`TargetGroups`] tells a drain how its load balancers see a pod or an instance.
//!
//! ```no_run
//! # async fn example(engine: nth_core::Engine, health: nth_core::Health) -> Result<(), nth_sqs::Error> {
//! use nth_sqs::{Aws, QueueMonitor, Settings};
//!
//! let mut settings = Settings::default();
//! settings.queue_url = Some("https://sqs.eu-west-1.amazonaws.com/123456789012/nth".into());
//! let aws = Aws::connect(settings, &health).await?;
//! let engine = engine.monitor(std::sync::Arc::new(QueueMonitor::new(&aws)?));
//! # Ok(()) }
//! ```

mod adopted;
mod allowance;
mod aws;
pub mod doctor;
mod error;
mod groups;
mod hooks;
mod http;
mod in_flight;
mod inspect;
mod instances;
#[doc(hidden)]
pub mod message;
mod polls;
mod queue;
mod receipt;
mod screening;
mod settings;
mod tagged;
mod target_groups;

pub use aws::Aws;
pub use error::Error;
pub use hooks::TerminateHook;
pub use polls::{InstanceStatusMonitor, LifecycleStateMonitor, SpotRequestMonitor};
pub use queue::QueueMonitor;
pub use settings::{InvalidTag, ManagedTag, Settings};
pub use target_groups::TargetGroups;

use nth_core::{Backoff, Timestamp};
use std::time::Duration;

/// No critical section here can leave its data half-changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// For calls that fail. Short, so that work goes on within seconds of an outage's end.
fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(200), Duration::from_secs(3))
}

/// Zero for a time that is still ahead.
fn age(time: Timestamp) -> Duration {
    Timestamp::now()
        .duration_since(time)
        .try_into()
        .unwrap_or_default()
}

fn timestamp(time: &aws_sdk_ec2::primitives::DateTime) -> Option<Timestamp> {
    Timestamp::from_second(time.secs()).ok()
}
