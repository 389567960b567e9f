//! What failed and refused commits have taught: how large a commit may be, what it must leave out, and how much room
//! there is. Nothing here does I/O.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::commit::extras::{Extra, Extras};
use crate::error::{Error, ErrorKind, Warnings};
use crate::google::obstacles::Reach;
use crate::text::{count, list_truncated};

/// Google refuses a batch with more sub-requests than this.
pub const API_MAX_REQUESTS: usize = 100_000;
/// A commit that can be split stays far below that, since Google names complex batches as a cause of 503s.
const MAX_REQUESTS: usize = 5000;
/// A commit this small does not fail for its weight.
const MIN_BYTES: usize = 32_000;
/// A call that fails after this long has timed out.
const SLOW_CALL: Duration = Duration::from_secs(60);
const COMMITS_BEFORE_GROWING: u32 = 8;
/// After this long, refused extras are tried again.
const RETRY_AFTER: Duration = Duration::from_secs(600);
/// Each refusal costs a call. Once this many tabs have had one kind refused, the commit's other tabs go without it too.
const MAX_TABS_TRIED: usize = 10;
/// The smallest paste that has been seen to fail had about 190,000 cells.
const LARGE_CELLS: u64 = 100_000;
const MAX_FAILURES: u32 = 3;

/// How large a commit may be. Google answers a batch that is too heavy with a 5xx or not at all, so the size adapts.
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

/// The extras that commits go without, because the API has refused them.
#[derive(Default)]
pub struct Omissions {
    extras: BTreeSet<Extra>,
    since: Option<Instant>,
}

impl Omissions {
    pub fn extras(&self) -> &BTreeSet<Extra> {
        &self.extras
    }

    pub fn expire(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() > RETRY_AFTER) {
            *self = Self::default();
        }
    }

    /// Leaves out a refused extra from now on, with a warning.
    pub fn omit(&mut self, refused: &Extra, all: &Extras, refusal: &str, warnings: &Warnings) {
        self.since.get_or_insert_with(Instant::now);
        let is_widespread = self.extras.iter().filter(|extra| extra.kind == refused.kind).count() >= MAX_TABS_TRIED;
        for (_, extra) in
            all.iter().filter(|(_, extra)| extra == refused || (is_widespread && extra.kind == refused.kind))
        {
            if self.extras.insert(extra.clone()) {
                warnings.warn(extra.warning(refusal));
            }
        }
    }
}

/// What refusals have taught one transaction. The next starts afresh, since people may have removed the causes.
#[derive(Default)]
pub struct Limits {
    /// Commits go without styling and row copies, after the API has refused several with them.
    pub is_simplified: bool,
    /// The API has refused to set a filter again, so none may be lifted.
    pub has_fixed_filters: bool,
    /// How many paged reads have had to start again.
    pub interrupted_reads: u32,
    /// How many cells the spreadsheet had when it was last found too full.
    pub cells_when_short: Option<u64>,
    pub scratch: ScratchRoom,
    /// The extra that was refused once, perhaps only because a person had just changed what it writes to.
    pub suspect_extra: Option<Extra>,
    /// The cells of the sub-request that the API has just refused.
    pub refused_cells: Option<Reach>,
    pub pastes: PasteFailures,
}

/// How much room the API leaves for the precondition's scratch tabs.
#[derive(Default)]
pub struct ScratchRoom {
    /// There is no room at all, so commits use the fallback.
    pub is_exhausted: bool,
    /// Half of the scratch cells that the API last refused.
    limit: Option<u64>,
    has_lifted_limit: bool,
}

impl ScratchRoom {
    /// `free` is what the cell cap leaves, as far as we know it.
    pub fn cells(&self, free: u64) -> u64 {
        self.limit.map_or(free, |limit| limit.min(free))
    }

    pub fn note_refusal(&mut self, refused_cells: u64) {
        self.limit = Some(refused_cells / 2);
    }

    /// Halving may have gone below the room that there is, so the limit is lifted once before the room is given up.
    pub fn note_shortage(&mut self) {
        if self.limit.is_some() && !self.has_lifted_limit {
            (self.limit, self.has_lifted_limit) = (None, true);
        } else {
            self.is_exhausted = true;
        }
    }
}

/// Google answers a paste of too many cells with a 5xx, often after minutes, and splitting it within its batch does not
/// help. An atomic batch cannot take several commits, so trying again for long would only waste time.
#[derive(Default)]
pub struct PasteFailures {
    count: u32,
    verdict: Option<Error>,
}

impl PasteFailures {
    /// Notes a commit with an unknown outcome. Where its paste is small, only a 500 is held against it.
    pub fn note(
        &mut self,
        (titles, cells): &(Vec<String>, u64),
        took: Duration,
        cause: &Error,
        is_internal_error: bool,
    ) {
        let is_large = *cells >= LARGE_CELLS;
        if titles.is_empty() || !(is_large || is_internal_error) {
            return;
        }
        self.count += 1;
        if self.count < MAX_FAILURES && !(is_large && took > SLOW_CALL) {
            return;
        }
        let titles = list_truncated(titles.iter().map(|title| format!("{title:?}")));
        let problem = format!(
            "tab {titles}: Google takes other writes, but fails to paste {} in one commit ({})",
            count(*cells, "cell"),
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
