//! Waiting for conditions. An error from a check ends the wait.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Generous, because a wait that succeeds costs nothing and test machines are often busy.
pub const TIMEOUT: Duration = Duration::from_secs(90);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Waits until `check` is true. `what` completes the sentence "timed out waiting for …".
pub async fn until(what: &str, mut check: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    until_some(what, async || Ok(check().await?.then_some(()))).await
}

/// Waits until `check` has a value, and returns it.
pub async fn until_some<T>(what: &str, check: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    within(TIMEOUT, what, check).await
}

/// As [`until_some`], with another time limit.
pub async fn within<T>(
    limit: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(value) = check().await? {
            return Ok(value);
        }
        ensure!(
            start.elapsed() < limit,
            "timed out after {limit:?} waiting for {what}"
        );
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Checks that `check` stays true for `period`. `what` says what should hold.
pub async fn holds(
    period: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    let start = Instant::now();
    loop {
        ensure!(
            check().await?,
            "no longer true after {:?}: {what}",
            start.elapsed()
        );
        if start.elapsed() >= period {
            return Ok(());
        }
        tokio::time::sleep(LONGEST_PAUSE).await;
    }
}
