//! The store's one retry policy: why a step stopped short, and what to do about it. It is told the time and never sleeps.

use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

use crate::error::{Error, ErrorKind};
use crate::net::retry::Backoff;

/// The timeout is inside the life of a marker, so that an attempt's fate can always be read.
const TIMEOUT: Duration = Duration::from_secs(300);
const MAX_RESTARTS: u32 = 60;
/// How many refusals in a row, that no rival's commit explains, end a flush.
const MAX_REFUSALS: u32 = 6;
/// After this many of them, commits go without their optional requests.
const REFUSALS_BEFORE_SIMPLIFYING: u32 = 4;

pub type Step<T> = Result<T, Interrupt>;

/// Why a step stopped short.
#[derive(Debug)]
pub enum Interrupt {
    /// Trying again would not help.
    Failed(Error),
    /// Nothing was written, and what we know is out of date.
    Restart(Reason),
    /// The API answered 400. The spreadsheet may have changed, a rival may have committed, or the request is at fault.
    Refused(Error),
    /// The marker for this sequence number was refused, which usually means that a rival has committed.
    MarkerTaken(u64, Error),
    /// The call was throttled, was not sent, or has an unknown outcome.
    Transient(Error),
}

impl From<Error> for Interrupt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Reason> for Interrupt {
    fn from(reason: Reason) -> Self {
        Self::Restart(reason)
    }
}

/// Why a step must start again. A tab is named by its title.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    RowsMoved(String),
    EditedDuringWrite,
    RivalCommitted,
    RivalIsChecking(String),
    TabListIsStale,
    MoreRowsNeeded(String),
    HeaderRestored,
    ProtectionChanged,
    FilterIsFixed,
    ExtraRefused,
    ReplyWasNotEnough,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RowsMoved(tab) => write!(f, "the rows of tab {tab:?} had moved"),
            Self::EditedDuringWrite => f.write_str("rows were edited or moved just before the write"),
            Self::RivalCommitted => f.write_str("another process had committed first"),
            Self::RivalIsChecking(tab) => write!(f, "another process was still checking its write to tab {tab:?}"),
            Self::TabListIsStale => f.write_str("tabs had been added, deleted or resized"),
            Self::MoreRowsNeeded(tab) => write!(f, "the data of tab {tab:?} did not end where it was expected to"),
            Self::HeaderRestored => f.write_str("a header had to be put back"),
            Self::ProtectionChanged => f.write_str("the precondition could not be used"),
            Self::FilterIsFixed => f.write_str("a filter could not be set again after it was lifted"),
            Self::ExtraRefused => f.write_str("a part of the styling had to be left out"),
            Self::ReplyWasNotEnough => f.write_str("the last write's reply could not stand in for a read"),
        }
    }
}

/// What to do before the step is tried again.
#[derive(Debug, PartialEq, Eq)]
pub enum Recovery {
    GiveUp(Error),
    Nothing,
    /// Wait this long, and then list the tabs again.
    BackOff(Duration),
    /// Let a rival finish. It is this many commits in a row that we have lost.
    Yield(u32),
    /// Wait this long, and then look for a cause of the refusal that has passed.
    Investigate(Duration, Error),
}

/// How a run of interrupts has gone.
pub struct Retry {
    max_tries: Option<u32>,
    tries: u32,
    since: Option<Instant>,
    restarts: u32,
    backoff: Backoff,
    refusals: u32,
    /// The sequence number that a rival last took from us, and how many it has taken in a row.
    losses: Option<(u64, u32)>,
}

impl Retry {
    pub fn until_timeout() -> Self {
        Self { max_tries: None, tries: 0, since: None, restarts: 0, backoff: Backoff::new(), refusals: 0, losses: None }
    }

    pub fn up_to(tries: u32) -> Self {
        Self { max_tries: Some(tries), ..Self::until_timeout() }
    }

    pub fn decide(&mut self, interrupt: Interrupt, now: Instant) -> Recovery {
        self.tries += 1;
        self.restarts += u32::from(!matches!(interrupt, Interrupt::Transient(_)));
        let is_exhausted = now - *self.since.get_or_insert(now) > TIMEOUT
            || self.restarts > MAX_RESTARTS
            || self.max_tries.is_some_and(|max| self.tries >= max);
        match interrupt {
            Interrupt::Failed(error) => Recovery::GiveUp(error),
            Interrupt::Restart(reason) if is_exhausted => Recovery::GiveUp(kept_changing(&reason)),
            Interrupt::Restart(_) => Recovery::Nothing,
            // A number that is refused twice was not taken by a rival, whose commit we would have read by now.
            Interrupt::MarkerTaken(sequence, _) if self.losses.is_none_or(|(lost, _)| lost != sequence) => {
                let losses = self.losses.map_or(1, |(_, losses)| losses + 1);
                (self.losses, self.refusals) = (Some((sequence, losses)), 0);
                if is_exhausted {
                    Recovery::GiveUp(kept_changing(&Reason::RivalCommitted))
                } else {
                    Recovery::Yield(losses)
                }
            }
            Interrupt::Transient(error) | Interrupt::Refused(error) | Interrupt::MarkerTaken(_, error)
                if is_exhausted =>
            {
                Recovery::GiveUp(error)
            }
            Interrupt::Transient(_) => Recovery::BackOff(self.backoff.next_wait()),
            Interrupt::Refused(error) | Interrupt::MarkerTaken(_, error) => {
                self.refusals += 1;
                // Rivals that retry in step would collide again.
                Recovery::Investigate(Duration::from_millis(fastrand::u64(0..50 * u64::from(self.restarts))), error)
            }
        }
    }

    /// Whether the refusals are enough to suspect that someone else's metadata holds our marker's id.
    pub fn suspects_marker_id(&self) -> bool {
        self.refusals == 2
    }

    /// Notes that the last refusal had a cause that has passed.
    pub fn forgive_refusals(&mut self) {
        self.refusals = 0;
    }

    pub fn is_refused_again(&self) -> bool {
        self.refusals >= 2
    }

    pub fn should_simplify(&self) -> bool {
        self.refusals >= REFUSALS_BEFORE_SIMPLIFYING
    }

    pub fn is_refused_for_good(&self) -> bool {
        self.refusals >= MAX_REFUSALS
    }
}

fn kept_changing(reason: &Reason) -> Error {
    let problem = "the spreadsheet kept changing between each read and the write after it";
    Error::new(ErrorKind::Unavailable, format!("{problem}; the last time, {reason}"))
        .advise("Try again when fewer people and programs are editing it.")
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn a_flush_that_gives_up_says_why_it_last_started_again() {
        let (mut retry, now) = (Retry::until_timeout(), Instant::now());
        for _ in 0..MAX_RESTARTS {
            assert_eq!(retry.decide(Reason::RivalCommitted.into(), now), Recovery::Nothing);
        }
        let Recovery::GiveUp(error) = retry.decide(Reason::RowsMoved("orders".into()).into(), now) else { panic!() };
        assert!(error.message.ends_with("the last time, the rows of tab \"orders\" had moved"), "{error}");
    }

    #[test]
    fn a_marker_that_is_refused_twice_is_not_a_rivals() {
        let (mut retry, now) = (Retry::until_timeout(), Instant::now());
        let mut lose =
            |sequence| retry.decide(Interrupt::MarkerTaken(sequence, Error::new(ErrorKind::Rejected, "no")), now);
        assert_eq!([lose(7), lose(8)], [Recovery::Yield(1), Recovery::Yield(2)]);
        assert!(matches!(lose(8), Recovery::Investigate(..)));
    }

    #[test]
    fn an_outage_is_borne_until_the_timeout() {
        let (mut retry, start) = (Retry::until_timeout(), Instant::now());
        let outage = Error::new(ErrorKind::Unavailable, "503");
        let mut fail =
            |seconds| retry.decide(Interrupt::Transient(outage.clone()), start + Duration::from_secs(seconds));
        assert!((0..=300).all(|seconds| matches!(fail(seconds), Recovery::BackOff(_))));
        assert_eq!(fail(301), Recovery::GiveUp(outage));
    }
}
