//! Delays between attempts.

use std::time::Duration;

/// Doubling delays with jitter, so that many callers do not retry in step.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
    jitter: fastrand::Rng,
}

impl Backoff {
    /// Delays that start at about `first` and never exceed `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self::seeded(first, longest, fastrand::u64(..))
    }

    pub(crate) fn seeded(first: Duration, longest: Duration, seed: u64) -> Self {
        Self {
            first,
            longest,
            failures: 0,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    /// Counts a failure, and says how long to wait.
    pub fn next_delay(&mut self) -> Duration {
        let full = self
            .first
            .saturating_mul(1 << self.failures.min(20))
            .min(self.longest);
        self.failures = self.failures.saturating_add(1);
        full.mul_f64(0.7 + 0.3 * self.jitter.f64())
    }

    /// How many failures there were since the last [`Backoff::reset`].
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Starts over, after a success.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}
