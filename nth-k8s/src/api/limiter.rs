//! Hands out turns: a bounded number at once, the most urgent first.

use crate::lock;
use jiff::Timestamp;
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{sync::oneshot, time::Instant};

/// A server's `Retry-After` is obeyed up to this; a spot notice leaves no time for more.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// Under a load that never lets up, one turn in so many goes to a request that has waited this
/// long, so that drains with no deadline still end.
const FAIR_SHARE: u64 = 8;
const STARVING: Duration = Duration::from_secs(3);

/// With so many waiting, a new request has seconds to wait.
const CROWD: usize = 200;

/// Earlier variants go first; within one, the earlier deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// Finding and cordoning a node.
    Mark,
    /// Work towards a deadline.
    Deadline(Timestamp),
    /// Work with no deadline.
    Routine,
    /// Polls and reports, which can always wait.
    Background,
}

impl Priority {
    pub fn by(deadline: Option<Timestamp>) -> Self {
        deadline.map_or(Self::Routine, Self::Deadline)
    }
}

#[derive(Clone)]
pub(crate) struct Limiter(Arc<Mutex<State>>);

struct State {
    most: usize,
    /// Halved when the server sheds load, and grown back by one for each round of successes.
    limit: f64,
    in_flight: usize,
    waiting: BTreeMap<(Priority, u64), (Instant, oneshot::Sender<Permit>)>,
    turns: u64,
    arrivals: u64,
    rate: Option<Rate>,
    paused_until: Instant,
    timer_set: bool,
}

impl State {
    fn next_waiter(&mut self, now: Instant) -> Option<oneshot::Sender<Permit>> {
        self.turns += 1;
        let heads = [Priority::Routine, Priority::Background]
            .into_iter()
            .filter(|_| self.turns.is_multiple_of(FAIR_SHARE));
        let heads = heads.filter_map(|priority| self.waiting.range((priority, 0)..).next());
        let starving = heads
            .filter(|(_, (since, _))| now - *since >= STARVING)
            .min_by_key(|((_, arrival), _)| *arrival);
        let place = *starving.or(self.waiting.first_key_value())?.0;
        self.waiting.remove(&place).map(|(_, waiter)| waiter)
    }
}

struct Rate {
    interval: Duration,
    burst: Duration,
    /// When the bucket would be full again.
    full_at: Instant,
}

/// A turn, given back on drop.
pub(crate) struct Permit(Option<Limiter>);

impl Permit {
    /// Does the work, and gives the turn back when it ends or after `longest`.
    pub async fn hold_during<T>(self, work: impl Future<Output = T>, longest: Duration) -> T {
        let mut work = std::pin::pin!(work);
        if let Ok(done) = tokio::time::timeout(longest, &mut work).await {
            return done;
        }
        drop(self);
        work.await
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(limiter) = self.0.take() {
            lock(&limiter.0).in_flight -= 1;
            limiter.dispatch();
        }
    }
}

impl Limiter {
    /// `rate` is requests a second, and the burst.
    pub fn new(most: usize, rate: Option<(u32, u32)>) -> Self {
        let now = Instant::now();
        let rate = rate.map(|(per_second, burst)| {
            let interval = Duration::from_secs(1) / per_second;
            Rate {
                interval,
                burst: interval * (burst - 1),
                full_at: now,
            }
        });
        let (limit, waiting) = (most as f64, BTreeMap::new());
        let state = State {
            most,
            limit,
            in_flight: 0,
            waiting,
            arrivals: 0,
            turns: 0,
            rate,
            paused_until: now,
            timer_set: false,
        };
        Self(Arc::new(Mutex::new(state)))
    }

    pub async fn acquire(&self, priority: Priority) -> Permit {
        let (sender, receiver) = oneshot::channel();
        {
            let mut state = lock(&self.0);
            state.arrivals += 1;
            let place = (priority, state.arrivals);
            state.waiting.insert(place, (Instant::now(), sender));
        }
        self.dispatch();
        receiver.await.unwrap_or(Permit(None))
    }

    /// Never under a rate limit, where a turn that sends nothing would use up a request.
    pub fn is_crowded(&self) -> bool {
        let state = lock(&self.0);
        state.rate.is_none() && state.waiting.len() >= CROWD
    }

    pub fn has_waiter_before(&self, priority: Priority) -> bool {
        lock(&self.0)
            .waiting
            .first_key_value()
            .is_some_and(|((first, _), _)| *first < priority)
    }

    /// The server has shed a request. The other refusals of the same round count as one.
    pub fn shed(&self, retry_after: Duration) {
        let (mut state, now) = (lock(&self.0), Instant::now());
        if now >= state.paused_until {
            state.limit = (state.limit / 2.0).max(1.0);
            state.paused_until = now + retry_after.min(LONGEST_PAUSE);
        }
    }

    pub fn widen(&self) {
        let mut state = lock(&self.0);
        state.limit = (state.limit + state.limit.recip()).min(state.most as f64);
    }

    fn dispatch(&self) {
        let mut state = lock(&self.0);
        while state.in_flight < state.limit as usize && !state.waiting.is_empty() {
            let now = Instant::now();
            let refill = state
                .rate
                .as_ref()
                .map(|rate| rate.full_at.duration_since(now).saturating_sub(rate.burst));
            let wait = refill
                .unwrap_or_default()
                .max(state.paused_until.duration_since(now));
            if !wait.is_zero() {
                return self.dispatch_after(wait, &mut state);
            }
            let Some(waiter) = state.next_waiter(now) else {
                return;
            };
            if let Err(mut unwanted) = waiter.send(Permit(Some(self.clone()))) {
                // Dropped as it is, it would take the lock that is held here.
                unwanted.0 = None;
                continue;
            }
            state.in_flight += 1;
            if let Some(rate) = &mut state.rate {
                rate.full_at = rate.full_at.max(now) + rate.interval;
            }
        }
    }

    fn dispatch_after(&self, wait: Duration, state: &mut State) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        if !std::mem::replace(&mut state.timer_set, true) {
            let limiter = self.clone();
            runtime.spawn(async move {
                tokio::time::sleep(wait).await;
                lock(&limiter.0).timer_set = false;
                limiter.dispatch();
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::{FutureExt, StreamExt, stream::FuturesUnordered};

    #[tokio::test]
    async fn cordons_go_first_then_the_earliest_deadline() {
        let limiter = &Limiter::new(1, None);
        let at = |second| Priority::Deadline(Timestamp::from_second(second).unwrap());
        let held = limiter.acquire(Priority::Routine).await;
        let asked = [
            Priority::Background,
            at(20),
            Priority::Routine,
            Priority::Mark,
            at(10),
        ];
        let mut turns: FuturesUnordered<_> = asked
            .into_iter()
            .map(|priority| limiter.acquire(priority).map(move |_| priority))
            .collect();
        assert!(futures::poll!(turns.next()).is_pending());
        assert!(
            limiter.acquire(Priority::Mark).now_or_never().is_none(),
            "a waiter that gives up takes no turn"
        );
        drop(held);
        let served: Vec<_> = turns.collect().await;
        assert_eq!(
            served,
            [
                Priority::Mark,
                at(10),
                at(20),
                Priority::Routine,
                Priority::Background
            ]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn urgent_work_without_end_starves_no_routine_request() {
        let limiter = Limiter::new(1, None);
        let mut held = limiter.acquire(Priority::Mark).await;
        let mut routine = Box::pin(limiter.acquire(Priority::Routine));
        assert!(futures::poll!(&mut routine).is_pending());
        tokio::time::sleep(STARVING).await;
        for _ in 0..FAIR_SHARE {
            let mut urgent = Box::pin(limiter.acquire(Priority::Mark));
            assert!(futures::poll!(&mut urgent).is_pending());
            drop(held);
            if futures::poll!(&mut routine).is_ready() {
                return;
            }
            held = urgent.await;
        }
        panic!("the routine request never had a turn");
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let (limiter, began) = (Limiter::new(32, Some((5, 10))), Instant::now());
        for sent in 1..=15_u64 {
            limiter.acquire(Priority::Routine).await;
            assert_eq!(
                began.elapsed(),
                Duration::from_millis(200 * sent.saturating_sub(10))
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn shedding_pauses_and_halves_once_a_round() {
        let (limiter, began) = (Limiter::new(4, None), Instant::now());
        limiter.shed(Duration::from_secs(2));
        limiter.shed(Duration::from_secs(2));
        let _held = (
            limiter.acquire(Priority::Mark).await,
            limiter.acquire(Priority::Mark).await,
        );
        assert_eq!(began.elapsed(), Duration::from_secs(2));
        assert!(limiter.acquire(Priority::Mark).now_or_never().is_none());
        (0..3).for_each(|_| limiter.widen());
        assert!(limiter.acquire(Priority::Mark).now_or_never().is_some());
    }
}
