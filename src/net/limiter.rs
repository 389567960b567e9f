//! The rate limiter that paces calls to Google and to Stripe. governor does the arithmetic, on tokio's clock.

use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::StateStore;
use governor::{Quota, RateLimiter};
use tokio::time::{Instant, sleep_until};

/// A second over Google's minute, since calls do not arrive spaced exactly as they were sent.
const WINDOW: Duration = Duration::from_secs(61);

/// A token bucket that can also say when the next call is due, without spending that call.
pub struct Limiter(RateLimiter<Check, Bucket, TokioClock, NoOpMiddleware<Duration>>);

impl Limiter {
    /// Allows no more than `count` calls in any minute. A minute can hold a full burst and all that is refilled
    /// meanwhile, so the two share the count.
    pub fn per_minute(count: u32) -> Self {
        let burst = NonZeroU32::new(count / 5).unwrap_or(NonZeroU32::MIN);
        Self::new(WINDOW / (count.saturating_sub(burst.get()) + 1), burst)
    }

    /// Keeps calls at least `gap` apart.
    pub fn with_gap(gap: Duration) -> Self {
        Self::new(gap, NonZeroU32::MIN)
    }

    fn new(period: Duration, burst: NonZeroU32) -> Self {
        let quota = Quota::with_period(period).expect("no caller's period is zero").allow_burst(burst);
        Self(RateLimiter::new(quota, Bucket::default(), TokioClock(Instant::now())))
    }

    /// When a call can next be spent.
    pub fn ready_at(&self) -> Instant {
        self.check(Check::Peek).err().unwrap_or_else(Instant::now)
    }

    /// When two calls can next be spent with no wait between them, if the budget ever allows that.
    pub fn ready_for_two_at(&self) -> Instant {
        match self.0.check_key_n(&Check::Peek, NonZeroU32::MIN.saturating_add(1)) {
            Ok(Err(refusal)) => self.0.clock().0 + refusal.earliest_possible(),
            Ok(Ok(())) | Err(_) => self.ready_at(),
        }
    }

    /// Waits for a turn and spends it. Spends nothing, and returns false, once `not_after` has passed.
    pub async fn spend(&self, not_after: Option<Instant>) -> bool {
        while not_after.is_none_or(|limit| Instant::now() <= limit) {
            match self.check(Check::Spend) {
                Ok(()) => return true,
                Err(ready_at) => sleep_until(ready_at).await,
            }
        }
        false
    }

    /// The error is the time at which a call will be allowed.
    fn check(&self, check: Check) -> Result<(), Instant> {
        self.0.check_key(&check).map_err(|refusal| self.0.clock().0 + refusal.earliest_possible())
    }
}

/// Whether a check uses up the call that it is allowed. governor hands this to the [`Bucket`] as a key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Check {
    Spend,
    Peek,
}

/// governor's state. Both kinds of check read it, and only [`Check::Spend`] writes it.
#[derive(Default)]
struct Bucket(Mutex<Option<Nanos>>);

impl StateStore for Bucket {
    type Key = Check;

    fn measure_and_replace<T, F, E>(&self, check: &Check, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (outcome, next) = decide(*state)?;
        if *check == Check::Spend {
            *state = Some(next);
        }
        Ok(outcome)
    }
}

/// The time since an instant on tokio's clock, so that a paused runtime governs the limiter too.
struct TokioClock(Instant);

impl Clock for TokioClock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_minute_holds_more_than_the_count() {
        for count in [1, 2, 5, 9, 10, 60, 300] {
            let budget = Limiter::per_minute(count as u32);
            let mut times = Vec::new();
            for call in 0..count * 6 {
                if call == count * 3 {
                    sleep(WINDOW * 3).await;
                }
                budget.spend(None).await;
                times.push(Instant::now());
            }
            let tightest = times.windows(count + 1).map(|calls| calls[count] - calls[0]).min().unwrap();
            assert_eq!((tightest + Duration::from_millis(500)).as_secs(), 61, "{count} a minute");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn short_runs_and_steady_streams_never_wait() {
        for (calls, gap) in [(12, Duration::ZERO), (500, Duration::from_secs(60) / 45)] {
            let budget = Limiter::per_minute(60);
            for _ in 0..calls {
                assert!(budget.spend(Some(Instant::now())).await);
                sleep(gap).await;
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_turn_that_comes_too_late_is_kept_for_the_next_call() {
        let budget = Limiter::per_minute(1);
        assert!(budget.spend(None).await);
        assert!(!budget.spend(Some(Instant::now() + Duration::from_secs(60))).await);
        assert!(budget.spend(Some(Instant::now())).await);
    }

    #[tokio::test(start_paused = true)]
    async fn ready_at_is_exact_and_spends_nothing() {
        let (start, gap) = (Instant::now(), Duration::from_millis(50));
        let limiter = Limiter::with_gap(gap);
        for call in 0..3 {
            assert_eq!([limiter.ready_at(), limiter.ready_at()], [start + gap * call; 2]);
            limiter.spend(None).await;
            assert_eq!(Instant::now(), start + gap * call);
        }
    }
}
