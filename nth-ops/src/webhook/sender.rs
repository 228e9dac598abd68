//! Delivers notifications, with retries.

use super::{
    body::Body,
    endpoint::{Endpoint, Retry},
    notification::Notification,
};
use nth_core::{Backoff, CancellationToken, Notifier};
use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};
use tokio::time::{Instant, sleep, sleep_until};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// These span about three minutes. An attempt that was throttled does not count.
const ATTEMPTS: u32 = 12;
/// Long enough for a receiver that takes one request a second to hear of 1,000 nodes.
const PATIENCE: Duration = Duration::from_secs(3600);

pub(super) struct Sender {
    endpoint: Arc<Endpoint>,
    body: Arc<Body>,
    notifier: Notifier,
    /// A receiver's request to slow down holds for every notification.
    quiet_until: Mutex<Instant>,
    /// Cancelled at shutdown, after which a notification gets one more attempt.
    pub closing: CancellationToken,
}

impl Sender {
    pub fn new(endpoint: Endpoint, body: Body, notifier: Notifier) -> Self {
        Self {
            endpoint: Arc::new(endpoint),
            body: Arc::new(body),
            notifier,
            quiet_until: Mutex::new(Instant::now()),
            closing: CancellationToken::new(),
        }
    }

    pub async fn deliver(&self, notification: Notification, queued: Instant) {
        let (event, phase) = (notification.event.clone(), notification.phase.as_str());
        let default_for = notification.default_for.clone();
        let (event_id, instance_id) = (event.id.as_str(), event.instance_id.as_str());
        let record = async || {
            for id in &default_for {
                self.notifier.notified(instance_id, id).await;
            }
        };
        if notification.is_silent {
            return record().await;
        }
        let body = self.body.clone();
        let sent = match tokio::task::spawn_blocking(move || body.render(&notification)).await {
            Ok(body) => self.send(body, queued, event_id).await,
            Err(error) => Err(error.to_string()),
        };
        match sent {
            Ok(()) => {
                record().await;
                tracing::info!(
                    event_id,
                    instance_id,
                    phase,
                    "Webhook Success: Notification Sent!"
                );
            }
            Err(error) => {
                tracing::error!(
                    event_id,
                    instance_id,
                    phase,
                    error,
                    "Webhook Error: the notification was not delivered"
                );
            }
        }
    }

    async fn send(&self, body: String, queued: Instant, event_id: &str) -> Result<(), String> {
        let mut backoff = Backoff::new(FIRST_DELAY, LONGEST_DELAY);
        let mut attempts = 0;
        loop {
            let is_last = self.closing.is_cancelled() && backoff.failures() > 0;
            self.wait_until_welcome().await;
            let Err(failure) = self.endpoint.post(body.clone()).await else {
                return Ok(());
            };
            let mut delay = backoff.next_delay();
            match failure.retry {
                Retry::Never => return Err(failure.cause),
                Retry::Soon => attempts += 1,
                Retry::Throttled(pause) => {
                    delay = pause.map_or(delay, |pause| pause.max(FIRST_DELAY));
                    let mut quiet_until = self.quiet_until();
                    *quiet_until = (Instant::now() + delay).max(*quiet_until);
                }
            }
            if is_last || attempts >= ATTEMPTS || queued.elapsed() > PATIENCE {
                return Err(failure.cause);
            }
            if backoff.failures() == 1 {
                tracing::warn!(
                    event_id,
                    error = failure.cause,
                    "The webhook failed, and will be tried again"
                );
            }
            self.closing.run_until_cancelled(sleep(delay)).await;
        }
    }

    async fn wait_until_welcome(&self) {
        loop {
            let until = *self.quiet_until();
            if until <= Instant::now() {
                return;
            }
            sleep_until(until).await;
        }
    }

    fn quiet_until(&self) -> MutexGuard<'_, Instant> {
        self.quiet_until
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
