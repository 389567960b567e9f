//! What this process has learned about the precondition, and so whether commits must use the fallback. It does no I/O.

use std::time::Duration;

use tokio::time::sleep;

use super::retry::{Reason, Step};
use super::session::{ReadRequest, Session};
use crate::commit::notices::Harm;
use crate::commit::reply_check::ReplyCheck;
use crate::commit::{Bookkeeping, NewStop};
use crate::error::Error;
use crate::google::ranges;
use crate::model::grid::{Column, Position, Row, Span};
use crate::model::stream::Stream;
use crate::tab::metadata::{CommitStamp, SelfTestResult, TabState};
use crate::tab::snapshot::Snapshot;

const DAY_SECONDS: i64 = 86_400;
/// How long a self-test holds. A failed one is tried again sooner, since the fallback is the weaker protection.
const PASSED_TEST_SECONDS: i64 = 30 * DAY_SECONDS;
const FAILED_TEST_SECONDS: i64 = DAY_SECONDS;
/// A precondition that is refused this often, while reads keep showing the same cells, does not work.
const MAX_IDENTICAL_REFUSALS: u32 = 5;
/// The cause may be one odd cell or one filter, so the precondition gets another chance after this long.
const REFUSED_SECONDS: i64 = 600;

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
    /// This flush has found no room for a scratch tab.
    lacks_room: bool,
    /// Half of the scratch cells that the API refused during this flush.
    room_limit: Option<u64>,
    /// `room_limit` has been lifted once during this flush.
    has_lifted_limit: bool,
    has_warned: bool,
    checks: Vec<PendingCheck>,
}

/// A commit of ours that was sent without the precondition.
pub struct PendingCheck {
    stamp: CommitStamp,
    pub check: ReplyCheck,
    /// The tab as the commit's reply showed it, unless the reply was lost.
    pub after: Option<Snapshot>,
}

impl Protection {
    /// People may have made room since the last flush.
    pub fn begin_flush(&mut self) {
        (self.lacks_room, self.room_limit, self.has_lifted_limit) = (false, None, false);
    }

    /// The latest self-test of any process, unless it is due again.
    pub fn self_test_result(&self, session: &Session) -> Option<SelfTestResult> {
        let results = session.spreadsheet.metadata.self_test.into_iter().chain(self.tested);
        results.max_by_key(|result| result.time).filter(|result| {
            let life = if result.passed { PASSED_TEST_SECONDS } else { FAILED_TEST_SECONDS };
            (session.now_seconds() - result.time).abs() < life
        })
    }

    pub fn is_falling_back(&self, session: &Session) -> bool {
        self.fallback_reason(session).is_some()
    }

    /// Says once that the fallback is in use, and why.
    pub fn warn_of_fallback(&mut self, session: &Session) {
        if let Some(why) = self.fallback_reason(session).filter(|_| !self.has_warned) {
            self.has_warned = true;
            tracing::warn!(
                "{why}. Until then each write is checked afterwards, and an edit that races one stops the stream"
            );
        }
    }

    #[cfg(test)]
    pub fn has_warned(&self) -> bool {
        self.has_warned
    }

    fn fallback_reason(&self, session: &Session) -> Option<String> {
        let is_recent = |(time, _): &&(i64, String)| (session.now_seconds() - time).abs() < REFUSED_SECONDS;
        if self.lacks_room {
            Some(
                "the spreadsheet has too few free cells for the precondition; delete unused rows, columns or tabs"
                    .into(),
            )
        } else if self.self_test_result(session).is_some_and(|result| !result.passed) {
            Some("the precondition failed its self-test on this spreadsheet, which is run again in a day".into())
        } else {
            let (_, words) = self.kept_refusing.as_ref().filter(is_recent)?;
            Some(format!(
                "the precondition keeps being refused for unchanged rows ({words}), and is tried again in ten minutes"
            ))
        }
    }

    /// How many cells scratch tabs may take. `free` is what the cell cap leaves, as far as we know it.
    pub fn room(&self, free: u64) -> u64 {
        self.room_limit.map_or(free, |limit| limit.min(free))
    }

    pub fn limit_room(&mut self, refused_cells: u64) {
        self.room_limit = Some(refused_cells / 2);
    }

    /// Halving may have gone below the room that there is, so the limit is lifted once before the precondition is given
    /// up. Returns whether it did so now.
    pub fn lift_room_limit(&mut self) -> bool {
        let lifts = self.room_limit.is_some() && !self.has_lifted_limit;
        if lifts {
            (self.room_limit, self.has_lifted_limit) = (None, true);
        }
        lifts
    }

    pub fn note_lack_of_room(&mut self) {
        self.lacks_room = true;
    }

    pub fn note_self_test(&mut self, result: SelfTestResult) {
        self.tested = Some(result);
    }

    /// Whether a self-test that was refused as a whole deserves another try. Only the first does.
    pub fn doubt_self_test(&mut self) -> bool {
        !std::mem::replace(&mut self.has_doubted_test, true)
    }

    pub fn note_refusal(&mut self, digest: u64, now: i64, error: &Error) {
        let count = self.refused.filter(|(last, _)| *last == digest).map_or(1, |(_, count)| count + 1);
        self.refused = Some((digest, count));
        if count >= MAX_IDENTICAL_REFUSALS {
            self.kept_refusing = Some((now, error.message.clone()));
        }
    }

    pub fn note_commit(&mut self) {
        self.refused = None;
    }

    pub fn await_checks(&mut self, stamp: &CommitStamp, checks: Vec<ReplyCheck>) {
        self.checks.extend(checks.into_iter().map(|check| PendingCheck { stamp: stamp.clone(), check, after: None }));
    }

    /// `shown` gives a tab as the commit's reply shows it.
    pub fn keep_reply(&mut self, stamp: &CommitStamp, mut shown: impl FnMut(&ReplyCheck) -> Option<Snapshot>) {
        for pending in self.checks.iter_mut().filter(|pending| pending.stamp == *stamp) {
            pending.after = shown(&pending.check);
        }
    }

    /// Our check of the tab's last commit, if that was ours and had no precondition.
    pub fn pending_check(&self, state: &TabState) -> Option<&PendingCheck> {
        self.checks.iter().find(|pending| pending.check.sheet == state.sheet && pending.stamp == state.stamp)
    }

    /// Forgets the checks of commits that are settled, or can no longer land.
    pub fn drop_checks_up_to(&mut self, sequence: u64) {
        self.checks.retain(|pending| pending.stamp.sequence > sequence);
    }
}

/// How long another process has to check its own commit.
const CHECK_SECONDS: i64 = 30;

pub fn has_unchecked_commit(session: &Session, protection: &Protection) -> bool {
    session.spreadsheet.tabs().any(|state| state.unchecked.is_some() && protection.pending_check(state).is_some())
}

/// Makes the flush wait while another process is checking its commit to the stream's tab.
pub async fn await_rival_check(session: &mut Session, stream: &Stream) -> Step<()> {
    let unchecked = session.spreadsheet.own_tab(stream).filter(|(_, state)| state.unchecked.is_some());
    let Some((sheet, _)) = unchecked.filter(|_| !session.settings.is_dry_run()) else { return Ok(()) };
    let reason = Reason::RivalIsChecking(sheet.title.clone());
    sleep(Duration::from_secs(1)).await;
    Err(session.restart_with_tab_list(reason))
}

/// The verdicts to record: on our own unchecked commits, and on those whose writer never gave one.
pub async fn verdicts(session: &mut Session, protection: &Protection) -> Step<Option<Bookkeeping>> {
    let mut bookkeeping = Bookkeeping::default();
    let unchecked: Vec<_> = session.spreadsheet.tabs().filter(|state| state.unchecked.is_some()).cloned().collect();
    for state in &unchecked {
        let Some(mark) = &state.unchecked else { continue };
        let harm = match protection.pending_check(state) {
            Some(pending) => check_own_commit(session, state, pending).await?,
            None if (session.now_seconds() - mark.since).abs() > CHECK_SECONDS => {
                Some(Harm { summary: mark.what.clone(), details: Vec::new() })
            }
            None => continue,
        };
        match harm {
            None => bookkeeping.checked.push(state.sheet),
            Some(harm) => bookkeeping.stops.push(NewStop { sheet: state.sheet, harm, cursor: mark.cursor.clone() }),
        }
    }
    if bookkeeping.checked.is_empty() && bookkeeping.stops.is_empty() {
        return Ok(None);
    }
    if unchecked.iter().any(|state| !session.spreadsheet.tabs().any(|current| current == state)) {
        return Err(Reason::RivalCommitted.into());
    }
    Ok(Some(bookkeeping))
}

async fn check_own_commit(session: &mut Session, state: &TabState, pending: &PendingCheck) -> Step<Option<Harm>> {
    let check = &pending.check;
    if let Some(after) = &pending.after {
        return Ok(check.harm(after));
    }
    // The reply was lost. An edit made since then raises a doubt too.
    let height = session.spreadsheet.sheet(state.sheet).map_or(0, |sheet| sheet.height);
    let column = |&column: &Column| ranges::by_range(ranges::columns(state.sheet, Row::FIRST, Span::one(column)));
    let rows = check.rows().into_iter().filter(|rows| rows.start.index() < height).collect();
    let request =
        ReadRequest { key_columns: check.key_columns.iter().map(column).collect(), ..ReadRequest::for_rows(rows) };
    Ok(check.harm(&session.read_tab(state.sheet, request).await?))
}
