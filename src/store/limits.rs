//! How large a commit may be. Google answers a batch that is too heavy with a 5xx or not at all, so the size adapts.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::commit::extras::{Extra, Extras};
use crate::error::{Error, ErrorKind};
use crate::text::{count, list_truncated};

/// Google allows 100,000, but names complex batches as a cause of 503s.
const MAX_REQUESTS: usize = 5000;
/// A commit this small does not fail for its weight.
const MIN_BYTES: usize = 32_000;
/// A call that fails after this long has timed out.
pub const SLOW_CALL: Duration = Duration::from_secs(60);
const COMMITS_BEFORE_GROWING: u32 = 8;

#[derive(Default)]
pub struct CommitSize {
    /// The bytes and sub-requests allowed since a commit failed for its weight.
    reduced: Option<(usize, usize)>,
    failures: u32,
    successes: u32,
}

impl CommitSize {
    /// `configured` is `max_request_bytes`.
    pub fn bytes(&self, configured: usize) -> usize {
        self.reduced.map_or(configured, |(bytes, _)| bytes.min(configured))
    }

    pub fn requests(&self) -> usize {
        self.reduced.map_or(MAX_REQUESTS, |(_, requests)| requests.min(MAX_REQUESTS))
    }

    /// Halves the size after a timeout, or after the second failure in a row.
    pub fn note_failure(&mut self, bytes: usize, took: Duration) {
        (self.failures, self.successes) = (self.failures + 1, 0);
        if (self.failures > 1 || took > SLOW_CALL) && bytes > MIN_BYTES {
            self.reduced = Some((bytes / 2, (self.requests() / 2).max(MAX_REQUESTS / 32)));
        }
    }

    pub fn note_success(&mut self) {
        (self.failures, self.successes) = (0, self.successes + 1);
        if self.successes.is_multiple_of(COMMITS_BEFORE_GROWING) {
            self.reduced = self.reduced.map(|(bytes, requests)| (bytes.saturating_mul(2), requests.saturating_mul(2)));
        }
    }
}

/// After this long, they are tried again.
const RETRY_AFTER: Duration = Duration::from_secs(600);
/// Each refusal costs a call. Once this many tabs have had one kind refused, the commit's other tabs go without it too.
const MAX_TABS_TRIED: usize = 10;

#[derive(Default)]
pub struct Omissions {
    pub extras: BTreeSet<Extra>,
    since: Option<Instant>,
    /// The extra that was refused once, perhaps only because a person had just changed what it writes to.
    suspect: Option<Extra>,
}

impl Omissions {
    pub fn begin_flush(&mut self) {
        self.suspect = None;
        if self.since.is_some_and(|since| since.elapsed() > RETRY_AFTER) {
            *self = Self::default();
        }
    }

    /// Leaves out a refused extra from now on, with a warning. Returns `false` if it deserves another try first.
    pub fn omit(&mut self, refused: &Extra, all: &Extras, refusal: &str) -> bool {
        if refused.may_be_outdated() && self.suspect.replace(refused.clone()).as_ref() != Some(refused) {
            return false;
        }
        self.since.get_or_insert_with(Instant::now);
        let is_widespread = self.extras.iter().filter(|extra| extra.kind == refused.kind).count() >= MAX_TABS_TRIED;
        for (_, extra) in
            all.iter().filter(|(_, extra)| extra == refused || (is_widespread && extra.kind == refused.kind))
        {
            if self.extras.insert(extra.clone()) {
                tracing::warn!("{}", extra.warning(refusal));
            }
        }
        true
    }
}

/// The smallest paste that has been seen to fail had about 190,000 cells.
const LARGE_CELLS: u64 = 100_000;
const MAX_FAILURES: u32 = 3;

/// What one commit pastes from its stages.
#[derive(Default)]
pub struct Paste {
    pub titles: Vec<String>,
    pub cells: u64,
}

/// Counts the commits of one flush that have failed as a heavy paste does.
#[derive(Default)]
pub struct PasteFailures {
    /// What the commit that is on its way pastes.
    pub in_flight: Paste,
    count: u32,
    verdict: Option<Error>,
}

impl PasteFailures {
    /// Notes that the commit on its way has an unknown outcome. Where its paste is small, only a 500 is held against it.
    pub fn note(&mut self, took: Duration, cause: &Error, is_internal_error: bool) {
        let paste = &self.in_flight;
        let is_large = paste.cells >= LARGE_CELLS;
        if paste.titles.is_empty() || !(is_large || is_internal_error) {
            return;
        }
        self.count += 1;
        if self.count < MAX_FAILURES && !(is_large && took > SLOW_CALL) {
            return;
        }
        let titles = list_truncated(paste.titles.iter().map(|title| format!("{title:?}")));
        let problem = format!(
            "tab {titles}: Google takes other writes, but fails to paste {} in one commit ({})",
            count(paste.cells, "cell"),
            cause.message
        );
        self.verdict = Some(Error::new(ErrorKind::Sheet, problem).advise(
            "The tab is as it was. Use mode `mirror` with a key, which writes only what differs, a part at a time.",
        ));
    }

    /// The error to give up with, if there have been enough failures. The count then starts again.
    pub fn take_verdict(&mut self) -> Option<Error> {
        self.verdict.take().inspect(|_| self.count = 0)
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn a_commit_is_halved_after_a_repeated_failure_or_a_timeout_and_grows_back() {
        let (mut size, quick) = (CommitSize::default(), Duration::from_secs(1));
        size.note_failure(2_000_000, quick);
        assert_eq!((size.bytes(2_000_000), size.requests()), (2_000_000, 5000));
        size.note_failure(2_000_000, quick);
        assert_eq!((size.bytes(2_000_000), size.requests()), (1_000_000, 2500));
        size.note_success();
        size.note_failure(800_000, Duration::from_secs(190));
        assert_eq!((size.bytes(2_000_000), size.requests()), (400_000, 1250));
        (0..3 * COMMITS_BEFORE_GROWING).for_each(|_| size.note_success());
        assert_eq!((size.bytes(2_000_000), size.requests()), (2_000_000, 5000));
    }
}
