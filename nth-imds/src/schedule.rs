//! When to poll.

use std::time::Duration;
use tokio::time::Instant;

/// Ticks at whole multiples of an interval from one origin. Monitors whose
/// intervals divide each other so wake the process once, not once each.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    origin: Instant,
}

impl Grid {
    pub(crate) fn starting_now() -> Self {
        Self {
            origin: Instant::now(),
        }
    }

    /// The first tick after `now`. Missed ticks are not made up for.
    pub(crate) fn next_tick(self, now: Instant, interval: Duration) -> Instant {
        let since_last = now.duration_since(self.origin).as_nanos() % interval.as_nanos();
        now + (interval - Duration::from_nanos_u128(since_last))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fast_and_slow_ticks_coincide() {
        let grid = Grid::starting_now();
        let at = |millis| grid.origin + Duration::from_millis(millis);
        let (fast, slow) = (Duration::from_millis(250), Duration::from_secs(2));
        assert_eq!(grid.next_tick(at(0), fast), at(250));
        assert_eq!(grid.next_tick(at(3_790), fast), at(4_000));
        assert_eq!(grid.next_tick(at(2_003), slow), at(4_000));
        assert_eq!(grid.next_tick(at(4_000), slow), at(6_000));
    }
}
