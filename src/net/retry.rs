//! How long to wait after a setback, and when to stop trying. Whether a call is safe to repeat is not decided here.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::http::TransportError;
use crate::error::{Error, ErrorKind, Result};

const FIRST_WAIT: Duration = Duration::from_millis(250);
const FIRST_QUOTA_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(32);
/// Google's minute, and a second because its start is reported rounded down.
pub const QUOTA_WINDOW: Duration = Duration::from_secs(61);
const PATIENCE: Duration = Duration::from_secs(300);
/// A server that has never answered is more likely a wrong address than an outage.
const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(10);

/// A failure that may pass.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.why())]
pub enum TransientError {
    /// Nothing was sent.
    Unreachable(String),
    /// Nothing was sent, because of a proxy or a certificate.
    Blocked { why: String, remedy: &'static str },
    /// Refused for quota, and so not applied.
    Throttled { why: String, window_left: Option<Duration> },
    /// The call may or may not have taken effect.
    OutcomeUnknown(String),
    /// The service answered 500. The outcome is unknown too, but the request itself may be the cause.
    InternalError(String),
}

impl TransientError {
    pub fn why(&self) -> &str {
        let (Self::Unreachable(why)
        | Self::Blocked { why, .. }
        | Self::Throttled { why, .. }
        | Self::OutcomeUnknown(why)
        | Self::InternalError(why)) = self;
        why
    }

    pub fn into_error(self, service: &str) -> Error {
        let advice = match self {
            Self::Unreachable(_) => {
                "Check the network, and `api_url` and `token_url` if you set them. Behind a proxy, set HTTPS_PROXY."
            }
            Self::Blocked { remedy, .. } => remedy,
            Self::Throttled { .. } => {
                "Something else is using this account's quota. Lower `reads_per_minute` and `writes_per_minute`, \
                 or give this sync an account of its own."
            }
            Self::OutcomeUnknown(_) | Self::InternalError(_) => "This is usually temporary. Try again later.",
        };
        Error::new(ErrorKind::Unavailable, self.why()).at(service).advise(advice).caused_by(self)
    }
}

impl From<TransportError> for TransientError {
    fn from(error: TransportError) -> Self {
        match error {
            TransportError::NotSent(why) => Self::Unreachable(why),
            TransportError::Blocked { why, remedy } => Self::Blocked { why, remedy },
            TransportError::Lost(why) => Self::OutcomeUnknown(why),
        }
    }
}

/// Waits that double from 250 ms to 32 s, each with jitter.
pub struct Backoff {
    waits: u32,
    jitter: fastrand::Rng,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new()
    }
}

impl Backoff {
    pub fn new() -> Self {
        Self { waits: 0, jitter: fastrand::Rng::new() }
    }

    pub fn next_wait(&mut self) -> Duration {
        self.next_from(FIRST_WAIT)
    }

    pub fn fork(&mut self) -> Self {
        Self { waits: 0, jitter: self.jitter.fork() }
    }

    pub fn reset(&mut self) {
        self.waits = 0;
    }

    pub fn after(&mut self, setback: &TransientError) -> Duration {
        match setback {
            TransientError::Throttled { window_left: Some(left), .. } => QUOTA_WINDOW.min(*left),
            TransientError::Throttled { window_left: None, .. } => self.next_from(FIRST_QUOTA_WAIT),
            TransientError::Unreachable(_)
            | TransientError::Blocked { .. }
            | TransientError::OutcomeUnknown(_)
            | TransientError::InternalError(_) => self.next_from(FIRST_WAIT),
        }
    }

    fn next_from(&mut self, first: Duration) -> Duration {
        let wait = first * 2u32.saturating_pow(self.waits) + first.mul_f64(self.jitter.f64());
        self.waits += 1;
        wait.min(LONGEST_WAIT)
    }
}

/// The bound on one call's retries.
pub struct RetryBudget {
    service: &'static str,
    since: Instant,
    backoff: Backoff,
    advice: Option<&'static str>,
}

impl RetryBudget {
    pub fn new(service: &'static str, backoff: Backoff) -> Self {
        Self { service, since: Instant::now(), backoff, advice: None }
    }

    /// Sets the advice for when the time runs out. The default advice names Google's settings.
    #[must_use]
    pub fn advising(self, advice: &'static str) -> Self {
        Self { advice: Some(advice), ..self }
    }

    /// Sleeps until the next attempt is due, or gives up.
    pub async fn wait_or_give_up(&mut self, setback: TransientError, ever_answered: bool) -> Result<()> {
        if !ever_answered && matches!(setback, TransientError::Blocked { .. }) {
            return Err(setback.into_error(&format!("cannot reach {}", self.service)));
        }
        let no_contact = !ever_answered && matches!(setback, TransientError::Unreachable(_));
        let (wait, spent) = (self.backoff.after(&setback), self.since.elapsed());
        if spent + wait > if no_contact { FIRST_CONTACT_PATIENCE } else { PATIENCE } {
            let advice = self.advice.filter(|_| !matches!(setback, TransientError::Blocked { .. }));
            let error = setback.into_error(&format!("gave up on {} after {} s", self.service, spent.as_secs()));
            return Err(advice.into_iter().fold(error, Error::advise));
        }
        pause(self.service, &setback, wait).await;
        Ok(())
    }
}

/// Sleeps, and says why if it is long enough to look like a hang.
pub async fn pause(service: &str, setback: &TransientError, wait: Duration) {
    if wait > Duration::from_secs(5) {
        tracing::warn!("waiting {} s for {service}: {}", wait.as_secs(), setback.why());
    } else {
        tracing::debug!("waiting {} ms for {service}: {}", wait.as_millis(), setback.why());
    }
    sleep(wait).await;
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn waits_double_up_to_the_cap_and_stay_there() {
        fastrand::seed(1);
        let mut backoff = Backoff::new();
        let mut quarters = Vec::new();
        for _ in 0..70 {
            let start = Instant::now();
            tokio::time::sleep(backoff.next_wait()).await;
            quarters.push(start.elapsed().as_millis() / 250);
        }
        assert_eq!(quarters[..7], [1, 2, 4, 8, 16, 32, 64]);
        assert_eq!(quarters[7..], [128; 63]);
    }
}
