//! A budget of calls. No 60 s window ever holds more than the configured count.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// A second over Google's minute, since calls do not arrive spaced exactly as they were sent.
const WINDOW: Duration = Duration::from_secs(61);

/// A leaky bucket. Unlike the usual rate limiters, it can say when the next call is due without spending it.
pub struct Budget {
    pub per_minute: u32,
    /// The time in which one call is refilled.
    period: Duration,
    /// How far ahead of the refill a burst may run.
    burst: Duration,
    /// When every call spent so far will have been refilled.
    refilled_at: Mutex<Instant>,
}

impl Budget {
    /// A window can hold a full burst and all that is refilled meanwhile, so the two share the count.
    pub fn per_minute(count: u32) -> Self {
        let burst = (count / 5).max(1);
        let period = WINDOW / (count.saturating_sub(burst) + 1);
        Self { per_minute: count, period, burst: period * (burst - 1), refilled_at: Mutex::new(Instant::now()) }
    }

    /// When a call can next be spent.
    pub fn ready_at(&self) -> Instant {
        let now = Instant::now();
        now + self.refilled_at().saturating_duration_since(now).saturating_sub(self.burst)
    }

    /// Waits for a turn and spends it. Spends nothing, and returns false, once `not_after` has passed.
    pub async fn spend(&self, not_after: Option<Instant>) -> bool {
        while not_after.is_none_or(|limit| Instant::now() <= limit) {
            let ready_at = self.ready_at();
            if ready_at <= Instant::now() {
                let mut refilled_at = self.refilled_at();
                *refilled_at = Instant::now().max(*refilled_at) + self.period;
                return true;
            }
            sleep_until(ready_at).await;
        }
        false
    }

    fn refilled_at(&self) -> MutexGuard<'_, Instant> {
        self.refilled_at.lock().unwrap_or_else(PoisonError::into_inner)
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
            let budget = Budget::per_minute(count as u32);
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
            let budget = Budget::per_minute(60);
            for _ in 0..calls {
                assert!(budget.spend(Some(Instant::now())).await);
                sleep(gap).await;
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_turn_that_comes_too_late_is_kept_for_the_next_call() {
        let budget = Budget::per_minute(1);
        assert!(budget.spend(None).await);
        assert!(!budget.spend(Some(Instant::now() + Duration::from_secs(60))).await);
        assert!(budget.spend(Some(Instant::now())).await);
    }
}
