//! Calls into monitors, handlers and receipts, none of which may take the engine down.

use crate::{
    Backoff, BoxError, Monitor, Progress, Receipt, Settlement, Sink, error_chain,
    progress::Publisher,
};
use futures::FutureExt;
use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

/// After this the receipt is dropped, and its source delivers the event again.
const SETTLE_FOR: Duration = Duration::from_secs(3600);

/// Turns a panic into an error.
pub(super) async fn guarded<T>(
    call: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    AssertUnwindSafe(call)
        .catch_unwind()
        .await
        .unwrap_or_else(|panic| {
            let text = panic
                .downcast_ref::<&str>()
                .copied()
                .or(panic.downcast_ref::<String>().map(String::as_str));
            Err(format!("panicked: {}", text.unwrap_or("no message")).into())
        })
}

pub(super) async fn supervise(monitor: Arc<dyn Monitor>, sink: Sink) {
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(3));
    while let Err(error) = guarded(async { monitor.run(sink.clone()).await }).await {
        sink.health().failed(&*error);
        sleep(backoff.next_delay()).await;
    }
}

pub(super) async fn settle(
    (instance_id, event_id): (String, String),
    receipt: Arc<dyn Receipt>,
    settlement: Settlement,
    progress: Publisher,
) {
    let report = |error| {
        let (instance_id, event_id) = (instance_id.clone(), event_id.clone());
        progress.publish(Progress::Settled {
            instance_id,
            event_id,
            settlement,
            error,
        });
    };
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(4));
    let began = Instant::now();
    while let Err(error) = guarded(async { receipt.settle(settlement).await }).await {
        if backoff.failures() == 0 {
            report(Some(error_chain(&*error)));
        }
        if began.elapsed() > SETTLE_FOR {
            return;
        }
        sleep(backoff.next_delay()).await;
    }
    report(None);
}
