//! Chooses what guards a commit: the precondition where it works, and otherwise the fallback.
//!
//! Under the fallback, a commit marks its tabs as unchecked. A second commit clears the mark once the reply has been
//! checked, or stops the stream. A mark that nobody clears stops the stream too, so a crash cannot hide a race.

use std::time::Duration;

use google_sheets4::api::NamedRange;
use tokio::time::sleep;

use super::retry::{Interrupt, Reason, Step};
use super::{ReadRequest, Safeguard, Transaction};
use crate::commit::Guard;
use crate::commit::precondition::{Expectation, NoRoom, Precondition, SelfTest};
use crate::commit::reply_check::{Harm, ReplyCheck};
use crate::error::Error;
use crate::google::{ranges, refused_request, reply};
use crate::model::grid::{Column, Position, Row, Span};
use crate::model::stream::Stream;
use crate::tab::metadata::{CommitStamp, SelfTestResult, TabState};
use crate::tab::snapshot::{Area, Snapshot, TabFilter};

const DAY_SECONDS: i64 = 86_400;
/// How long a self-test holds. A failed one is tried again sooner, since the fallback is the weaker protection.
const PASSED_TEST_SECONDS: i64 = 30 * DAY_SECONDS;
const FAILED_TEST_SECONDS: i64 = DAY_SECONDS;
/// A precondition that is refused this often, while reads keep showing the same cells, does not work.
const MAX_IDENTICAL_REFUSALS: u32 = 5;
/// The cause may be one odd cell or one filter, so the precondition gets another chance after this long.
const REFUSED_SECONDS: i64 = 600;
/// How long another process has to check its own commit.
const CHECK_SECONDS: i64 = 30;

/// What this process has learned about the precondition.
#[derive(Default)]
pub struct Protection {
    /// Our own self-test, whose result the spreadsheet may not hold yet.
    tested: Option<SelfTestResult>,
    /// A self-test was refused as a whole, which may have been a proxy's doing.
    has_doubted_test: bool,
    /// The digest of the last refused precondition, and how many times in a row it was refused.
    refused: Option<(u64, u32)>,
    /// When the same precondition was last refused too often, and Google's words for it.
    kept_refusing: Option<(i64, String)>,
    pub(super) has_warned: bool,
    checks: Vec<PendingCheck>,
    /// The named ranges as of this round, if its precondition may duplicate a tab.
    names: Vec<NamedRange>,
}

/// A commit of ours that was sent without the precondition.
struct PendingCheck {
    stamp: CommitStamp,
    check: ReplyCheck,
    /// The tab as the commit's reply showed it, unless the reply was lost.
    after: Option<Snapshot>,
}

impl Protection {
    pub fn note_refusal(&mut self, digest: u64, now: i64, error: &Error) {
        let count = self.refused.filter(|(last, _)| *last == digest).map_or(1, |(_, count)| count + 1);
        self.refused = Some((digest, count));
        if count >= MAX_IDENTICAL_REFUSALS {
            self.kept_refusing = Some((now, error.message.clone()));
        }
    }

    pub fn await_checks(&mut self, stamp: &CommitStamp, checks: Vec<ReplyCheck>) {
        self.checks.extend(checks.into_iter().map(|check| PendingCheck { stamp: stamp.clone(), check, after: None }));
    }

    /// `shown` gives a tab as the reply to the commit shows it.
    pub fn note_commit(&mut self, stamp: &CommitStamp, mut shown: impl FnMut(&ReplyCheck) -> Option<Snapshot>) {
        self.refused = None;
        for pending in self.checks.iter_mut().filter(|pending| pending.stamp == *stamp) {
            pending.after = shown(&pending.check);
        }
    }

    /// Our check of the tab's last commit, if that was ours and had no precondition.
    fn pending_check(&self, state: &TabState) -> Option<&PendingCheck> {
        self.checks.iter().find(|pending| pending.check.sheet == state.sheet && pending.stamp == state.stamp)
    }
}

impl Transaction<'_> {
    /// Returns the guard for a commit that relies on `expectations`. The tabs in `reusable` count as free room.
    pub fn guard(&mut self, expectations: Vec<Expectation>, reusable: &[i32]) -> Step<Guard> {
        if expectations.is_empty() || self.is_read_only() || !self.settings.uses(Safeguard::Precondition) {
            return Ok(Guard::NotNeeded);
        }
        if let Some(why) = self.fallback_reason() {
            if !std::mem::replace(&mut self.store.protection.has_warned, true) {
                self.warnings.warn(format!(
                    "{why}. Until then each write is checked afterwards, and an edit that races one stops the stream"
                ));
            }
            return Ok(Guard::ReplyCheck);
        }
        Precondition::new(expectations, self.protection.names.clone(), self.scratch_room(reusable))
            .map(Guard::Precondition)
            .map_err(|NoRoom| self.fall_back())
    }

    /// Reads the named ranges if one of the tabs may have to be duplicated. A commit sets them again as they were read,
    /// so an earlier round's will not do.
    pub async fn read_named_ranges(&mut self, tabs: Vec<&Snapshot>) -> Step<()> {
        let may_be_duplicated =
            |tab: &&Snapshot| tab.filter == TabFilter::Fixed && !(tab.hidden.is_empty() && tab.merges.is_empty());
        let mut names = Vec::new();
        if tabs.iter().any(may_be_duplicated) && !self.is_read_only() && !self.is_falling_back() {
            names = self.get("namedRanges(namedRangeId,range)".into()).await?.named_ranges;
        }
        // A name that defines a lock is not ours to move, and one that starts below the grid could not be put back.
        let is_fixed = |sheet: Option<i32>, area: Area| {
            let title = self.known.sheet(sheet.unwrap_or(0)).map(|sheet| &sheet.title);
            tabs.iter()
                .filter(|tab| Some(&tab.title) == title)
                .any(|tab| !tab.all_rows().contains(area.rows.start) || tab.locks.iter().any(|lock| lock.area == area))
        };
        names.retain(|named| named.range.as_ref().is_some_and(|range| !is_fixed(range.sheet_id, reply::area(range))));
        self.store.protection.names = names;
        Ok(())
    }

    /// Gives up the precondition for lack of room. The fallback needs a read of its own.
    pub fn fall_back(&mut self) -> Interrupt {
        self.confirm_shortage().err().unwrap_or_else(|| {
            self.limits.scratch.note_shortage();
            Reason::ProtectionChanged.into()
        })
    }

    /// How many cells a precondition may take.
    pub fn scratch_room(&self, reusable: &[i32]) -> u64 {
        let reusable = reusable.iter().chain(&self.unwanted_stages).filter_map(|&sheet| self.known.sheet(sheet));
        let used = self.known.cells().saturating_sub(reusable.map(|sheet| sheet.cells()).sum());
        self.limits.scratch.cells(self.settings.max_cells.saturating_sub(used))
    }

    pub fn is_falling_back(&self) -> bool {
        self.fallback_reason().is_some()
    }

    fn fallback_reason(&self) -> Option<String> {
        let is_recent = |(time, _): &&(i64, String)| (self.now().as_second() - time).abs() < REFUSED_SECONDS;
        if self.limits.scratch.is_exhausted {
            Some(
                "the spreadsheet has too few free cells for the precondition; delete unused rows, columns or tabs"
                    .into(),
            )
        } else if self.self_test_result().is_some_and(|result| !result.passed) {
            Some("the precondition failed its self-test on this spreadsheet, which is run again in a day".into())
        } else {
            let (_, words) = self.protection.kept_refusing.as_ref().filter(is_recent)?;
            Some(format!(
                "the precondition keeps being refused for unchanged rows ({words}), and is tried again in ten minutes"
            ))
        }
    }

    /// The latest self-test of any process, unless it is due again.
    pub(super) fn self_test_result(&self) -> Option<SelfTestResult> {
        let results = self.known.metadata.self_test.into_iter().chain(self.protection.tested);
        results.max_by_key(|result| result.time).filter(|result| {
            let life = if result.passed { PASSED_TEST_SECONDS } else { FAILED_TEST_SECONDS };
            (self.now().as_second() - result.time).abs() < life
        })
    }

    /// Sends a true and a false precondition. Returns `Ok` if it works.
    pub(super) async fn run_self_test(&mut self) -> Step<()> {
        let test = SelfTest::new();
        let refused_at = match self.send_idempotent(test.body).await {
            Ok(()) => None,
            Err(Interrupt::Refused(error)) => match refused_request(&error) {
                None if !std::mem::replace(&mut self.store.protection.has_doubted_test, true) => {
                    return Err(Reason::ProtectionChanged.into());
                }
                index => index,
            },
            Err(other) => return Err(other),
        };
        let passed = refused_at == Some(test.deciding_request);
        if refused_at.is_some_and(|index| test.allocations.contains(&index)) {
            self.limits.scratch.is_exhausted = true;
        } else {
            self.store.protection.tested = Some(SelfTestResult { time: self.now().as_second(), passed });
        }
        if passed { Ok(()) } else { Err(Reason::ProtectionChanged.into()) }
    }

    /// Whether a commit of ours still waits for the verdict on its reply.
    pub fn has_unchecked_commit(&self) -> bool {
        self.known.tabs().any(|state| state.unchecked.is_some() && self.protection.pending_check(state).is_some())
    }

    /// Makes the step wait while another process is checking its commit to the stream's tab.
    pub async fn await_rival_check(&mut self, stream: &Stream) -> Step<()> {
        let unchecked = self.known.own_tab(stream).filter(|(_, state)| state.unchecked.is_some());
        let Some((sheet, _)) = unchecked.filter(|_| !self.is_read_only()) else { return Ok(()) };
        let reason = Reason::RivalIsChecking(sheet.title.clone());
        sleep(Duration::from_secs(1)).await;
        Err(self.restart_with_tab_list(reason))
    }

    /// Records a verdict on our own unchecked commits, and on those whose writer never gave one.
    pub(super) async fn settle_unchecked_commits(&mut self) -> Step<()> {
        let unchecked: Vec<_> = self.known.tabs().filter(|state| state.unchecked.is_some()).cloned().collect();
        let mut verdicts = Vec::new();
        for state in &unchecked {
            let Some(mark) = &state.unchecked else { continue };
            let harm = if self.protection.pending_check(state).is_some() {
                self.check_own_commit(state).await?
            } else if (self.now().as_second() - mark.since).abs() > CHECK_SECONDS {
                Some(Harm { summary: mark.what.clone(), details: Vec::new() })
            } else {
                continue;
            };
            verdicts.push((state.sheet, harm, mark.cursor.clone()));
        }
        if !verdicts.is_empty() {
            if unchecked.iter().any(|state| !self.known.tabs().any(|current| current == state)) {
                return Err(Reason::RivalCommitted.into());
            }
            verdicts
                .iter()
                .filter(|(_, harm, _)| harm.is_some())
                .for_each(|(sheet, ..)| self.mark_map_outdated(*sheet));
            self.commit(|draft| {
                for (sheet, harm, cursor) in verdicts {
                    match harm {
                        None => draft.update_tab(sheet, |state| state.unchecked = None),
                        Some(harm) => draft.stop_tab(sheet, &harm, cursor),
                    }
                }
                Ok(())
            })
            .await?;
        }
        // The commits up to here are settled, or can no longer land.
        let sequence = self.known.metadata.sequence;
        self.store.protection.checks.retain(|pending| pending.stamp.sequence > sequence);
        Ok(())
    }

    async fn check_own_commit(&mut self, state: &TabState) -> Step<Option<Harm>> {
        let Some(PendingCheck { check, after, .. }) = self.protection.pending_check(state) else { return Ok(None) };
        if let Some(after) = after {
            return Ok(check.harm(after));
        }
        // The reply was lost. An edit made since then raises a doubt too.
        let height = self.known.sheet(state.sheet).map_or(0, |sheet| sheet.height);
        let column = |&column: &Column| ranges::by_range(ranges::columns(state.sheet, Row::FIRST, Span::one(column)));
        let rows = check.rows().into_iter().filter(|rows| rows.start.index() < height).collect();
        let request =
            ReadRequest { key_columns: check.key_columns.iter().map(column).collect(), ..ReadRequest::for_rows(rows) };
        let after = self.read_tab(state.sheet, request).await?;
        Ok(self.protection.pending_check(state).and_then(|pending| pending.check.harm(&after)))
    }
}
