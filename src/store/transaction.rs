//! The transaction, through which every read and write goes. It retries a step after any surprise, from what the
//! spreadsheet holds by then. No commit is ever sent twice, and in a dry run none is sent at all.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep, sleep_until};

use super::limits::Limits;
use super::retry::{Interrupt, Reason, Recovery, Retry, Step};
use super::{Safeguard, Store};
use crate::commit::{Commit, Context, Draft};
use crate::error::{Error, Result};
use crate::google::obstacles::Reach;
use crate::google::reply::{self, Committed, SheetReply};
use crate::google::requests::{self, Place, Requests};
use crate::google::state::SpreadsheetState;
use crate::google::{Written, ranges, refused_request};
use crate::tab::metadata::{self, CommitStamp, SelfTestResult};
use crate::text::list_truncated;

/// Counted from the end of a read. With the API's 180 s for that read and for the commit, it is inside a marker's life.
const PLAN_TTL: Duration = Duration::from_secs(60);
/// How old the list of tabs may be when a tab is made or adopted.
const TAB_LIST_TTL: Duration = Duration::from_secs(20);
/// How long a write that depends on no read may wait for the budget.
const MAX_WRITE_DELAY: Duration = Duration::from_secs(120);
/// A writer that has lost this many times in a row asks the others to pause.
const LOSSES_BEFORE_ASKING: u32 = 2;

/// Runs a step in a transaction until it succeeds, or until the retry policy gives up.
///
/// This is a macro because the compiler cannot yet prove that the future of an async closure is `Send`.
macro_rules! transact {
    ($transaction:expr, $retry:expr, |$tx:ident| $step:expr) => {
        async {
            let (mut retry, $tx) = ($retry, &mut $transaction);
            loop {
                let outcome: $crate::store::Step<_> = async { $step }.await;
                match outcome {
                    Ok(value) => return Ok::<_, $crate::error::Error>(value),
                    Err(interrupt) => $tx.recover(&mut retry, interrupt).await?,
                }
            }
        }
    };
}
pub(crate) use transact;

/// One piece of work on a store. It may take several commits, each of which lands whole or not at all.
pub struct Transaction<'a> {
    pub(super) store: &'a mut Store,
    pub(super) limits: Limits,
    is_read_only: bool,
}

/// The tabs that a commit's reply shows, by sheet id.
pub type ShownTabs = BTreeMap<i32, SheetReply>;

impl Deref for Transaction<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.store
    }
}

impl Store {
    pub fn begin(&mut self) -> Transaction<'_> {
        self.omissions.expire();
        Transaction { is_read_only: self.is_dry_run(), limits: Limits::default(), store: self }
    }

    /// Begins a transaction that leaves the spreadsheet exactly as it is, even in an older format.
    pub fn begin_read_only(&mut self) -> Transaction<'_> {
        Transaction { is_read_only: true, ..self.begin() }
    }

    /// Makes one commit that changes only bookkeeping. `fill` runs again after each conflict.
    pub async fn update(&mut self, retry: Retry, fill: impl Fn(&mut Draft<'_>)) -> Result<()> {
        transact!(self.begin(), retry, |tx| {
            tx.catch_up_with_tab_list().await?;
            tx.commit(|draft| {
                fill(draft);
                Ok(())
            })
            .await
        })
        .await
    }

    /// Reads the bookkeeping unless it is current, and changes nothing.
    pub async fn list_if_stale(&mut self) -> Result<()> {
        transact!(self.begin_read_only(), Retry::until_timeout(), |tx| tx.catch_up().await).await
    }

    /// Reads the bookkeeping afresh.
    pub async fn reload(&mut self) -> Result<()> {
        self.mark_stale();
        transact!(self.begin(), Retry::until_timeout(), |tx| tx.catch_up().await).await
    }
}

impl Transaction<'_> {
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// Lists the tabs if that is due, migrates older bookkeeping, and settles every commit whose soundness is open.
    pub async fn catch_up(&mut self) -> Step<()> {
        // A view that was only reinterpreted must not be taken for what the spreadsheet holds.
        if self.is_stale || self.is_recalled || (self.known.reinterpretation.is_some() && !self.is_read_only) {
            self.list_tabs().await?;
        }
        self.store.turns.note_first_read(&self.store.known);
        if self.known.is_outdated() {
            (self.migration)(self).await?;
        }
        if !self.is_read_only {
            self.settle_unchecked_commits().await?;
        }
        // A stop is lifted once its notice is gone, which only a fresh list of the tabs can show.
        if self.known.tabs().any(|state| state.stop.is_some()) && !self.has_fresh_tab_list() {
            return Err(self.restart_with_tab_list(Reason::TabListIsStale));
        }
        Ok(())
    }

    /// As `catch_up`, for a step that may make or adopt a tab, and so must know all the others.
    pub async fn catch_up_with_tab_list(&mut self) -> Step<()> {
        self.store.is_stale |= !self.has_fresh_tab_list();
        self.catch_up().await
    }

    pub fn has_fresh_tab_list(&self) -> bool {
        self.known.listed_at.is_some_and(|time| time.elapsed() < TAB_LIST_TTL)
    }

    /// Makes the step start again with a new list of tabs.
    pub fn restart_with_tab_list(&mut self, reason: Reason) -> Interrupt {
        self.store.mark_stale();
        reason.into()
    }

    /// Changes how read-only transactions see the bookkeeping, and nothing in the spreadsheet.
    pub fn reinterpret(&mut self, upgrade: fn(&mut SpreadsheetState)) {
        self.store.known.reinterpret(Some(upgrade));
    }

    /// Builds a commit that needs no guard, since it changes only bookkeeping and our own tabs, and sends it.
    pub async fn commit(&mut self, fill: impl FnOnce(&mut Draft<'_>) -> Result<()>) -> Step<()> {
        let commit = self.build(false, |draft, _| fill(draft))?;
        self.send(commit).await.map(drop)
    }

    /// With `wants_self_test`, a self-test that is due is recorded as passed. `send` runs it first.
    pub fn build(
        &mut self,
        wants_self_test: bool,
        fill: impl FnOnce(&mut Draft<'_>, &Store) -> Result<()>,
    ) -> Step<Commit> {
        let next = self.next_sequence();
        let sequence = if self.settings.uses(Safeguard::Marker) { next } else { next + fastrand::u64(1..1_000_000) };
        let now = self.now();
        let passed = wants_self_test.then(|| SelfTestResult { time: now.as_second(), passed: true });
        let mut draft = Draft::new(Context {
            spreadsheet: &self.known,
            unwanted_stages: &self.unwanted_stages,
            stamp: CommitStamp { sequence, commit_id: self.turns.new_commit_id() },
            self_test: self.self_test_result().or(passed),
            renewal: self.settings.renewal.as_deref(),
            now,
            max_cells: self.settings.max_cells,
            is_simplified: self.limits.is_simplified,
            omitted: self.omissions.extras(),
        });
        fill(&mut draft, self.store)
            .and_then(|()| draft.finish())
            .map_err(|no_room| self.confirm_shortage().err().unwrap_or(no_room.into()))
    }

    /// People may have shrunk tabs that we do not read, so a lack of room counts only once a new list confirms it.
    pub(super) fn confirm_shortage(&mut self) -> Step<()> {
        let cells = self.known.cells();
        if self.limits.cells_when_short.replace(cells) == Some(cells) {
            return Ok(());
        }
        Err(self.restart_with_tab_list(Reason::TabListIsStale))
    }

    fn next_sequence(&self) -> u64 {
        (self.known.metadata.sequence + 1).max(self.min_sequence)
    }

    /// Sends a commit, once. It lands whole, and only if its marker and its precondition hold.
    pub async fn send(&mut self, mut commit: Commit) -> Step<ShownTabs> {
        if self.is_read_only {
            return Ok(ShownTabs::new());
        }
        if commit.spreadsheet.metadata.self_test != self.self_test_result() {
            self.run_self_test().await?;
        }
        let fields = if commit.contents.returned.is_empty() { "spreadsheetId".into() } else { reply::commit_fields() };
        self.store.protection.await_checks(&commit.stamp, std::mem::take(&mut commit.contents.checks));
        let call = self.call(":batchUpdate", Some(fields), Some(commit.body.clone()));
        let sent_at = Instant::now();
        match self.client.write(&call, self.known.seen_at + PLAN_TTL).await? {
            Written::Applied(reply) => Ok(self.accept(commit, &reply)),
            Written::Refused(error) => Err(self.explain_refusal(&commit, error)),
            Written::NotApplied(error) => Err(Interrupt::Transient(error)),
            Written::Unknown { error, is_internal_error } => {
                self.store.size.note_failure(commit.body.len(), sent_at.elapsed());
                self.store.avoids_pastes |= !commit.contents.pasted.0.is_empty();
                self.limits.pastes.note(&commit.contents.pasted, sent_at.elapsed(), &error, is_internal_error);
                Err(Interrupt::Transient(error))
            }
        }
    }

    /// Sends a `batchUpdate` that has no marker, since it does no harm if it lands twice or late.
    pub async fn send_idempotent(&mut self, body: Bytes) -> Step<()> {
        self.send_unmarked(":batchUpdate", body).await
    }

    pub(super) async fn send_unmarked(&mut self, method: &'static str, body: Bytes) -> Step<()> {
        if self.is_read_only {
            return Ok(());
        }
        let (bytes, sent_at) = (body.len(), Instant::now());
        let call = self.call(method, Some("spreadsheetId".into()), Some(body));
        match self.client.write(&call, sent_at + MAX_WRITE_DELAY).await? {
            Written::Applied(_) => Ok(()),
            Written::Refused(error) => Err(Interrupt::Refused(error)),
            Written::NotApplied(error) => Err(Interrupt::Transient(error)),
            Written::Unknown { error, .. } => {
                self.store.size.note_failure(bytes, sent_at.elapsed());
                Err(Interrupt::Transient(error))
            }
        }
    }

    fn accept(&mut self, commit: Commit, reply: &[u8]) -> ShownTabs {
        let store = &mut *self.store;
        if !commit.forgotten.is_empty() && !std::mem::replace(&mut store.has_warned_of_budget, true) {
            store.warnings.warn(format!(
                "the spreadsheet's metadata is full, so the Overview and `status` lack the last outcome of {}, and perhaps of more. \
                 No data is affected; to see them all, spread the streams over several spreadsheets",
                list_truncated(commit.forgotten.iter().map(|tab| format!("{tab:?}")))
            ));
        }
        if commit.contents.lacks_styling {
            store.warnings.warn("new columns are not styled, since Google kept refusing the write with its styling");
        }
        store.known = SpreadsheetState { seen_at: Instant::now(), ..commit.spreadsheet };
        store.size.note_success();
        store.turns.note_commit(Instant::now());
        // A reply that cannot be read shows nothing, and the tabs are read instead.
        let sheets = reply::parse::<Committed>(reply).unwrap_or_default().updated_spreadsheet.sheets;
        let mut shown: ShownTabs = sheets.into_iter().map(|sheet| (sheet.id(), sheet)).collect();
        store
            .protection
            .note_commit(&commit.stamp, |check| Some(shown.remove(&check.sheet)?.into_snapshot(&check.rows())));
        shown
    }

    fn explain_refusal(&mut self, commit: &Commit, error: Error) -> Interrupt {
        let Some(index) = refused_request(&error) else { return Interrupt::Refused(error) };
        let contents = &commit.contents;
        if index == commit.marker {
            self.store.known.listed_at = None;
            self.store.is_stale |= !contents.is_retried_after_a_read();
            return Interrupt::MarkerTaken(commit.stamp.sequence, error);
        }
        if let Some((_, extra)) = contents.extras.iter().find(|(requests, _)| requests.contains(&index)) {
            if extra.may_be_outdated() && self.limits.suspect_extra.replace(extra.clone()).as_ref() != Some(extra) {
                return Interrupt::Refused(error);
            }
            self.store.omissions.omit(extra, &contents.extras, &error.message, &self.store.warnings);
            return Reason::ExtraRefused.into();
        }
        // A filter can grow over cells that a new one may not cover, such as a vertical merge, or be protected.
        if requests::is_about_filter(&commit.body, index)
            && !std::mem::replace(&mut self.limits.has_fixed_filters, true)
        {
            return Reason::FilterIsFixed.into();
        }
        if !contents.precondition.requests.contains(&index) {
            self.limits.refused_cells = Reach::of_request(&commit.body, index);
            return Interrupt::Refused(error);
        }
        let now = self.now().as_second();
        match contents.precondition.allocations.iter().find(|(request, _)| *request == index) {
            Some(&(_, cells)) => self.limits.scratch.note_refusal(cells),
            None => self.store.protection.note_refusal(contents.precondition.digest, now, &error),
        }
        // A stage, or a tab that we were about to adopt, may have gone.
        self.store.is_stale |= !contents.is_retried_after_a_read() || !self.known.metadata.stages.is_empty();
        Reason::EditedDuringWrite.into()
    }

    /// Does what the retry policy says, and returns once it is worth starting again.
    pub async fn recover(&mut self, retry: &mut Retry, interrupt: Interrupt) -> Result<()> {
        if self.is_recalled && !self.is_stale && !self.is_unreachable() {
            self.store.mark_stale();
            return Ok(());
        }
        match retry.decide(interrupt, Instant::now()) {
            Recovery::GiveUp(error) => return Err(error),
            Recovery::Nothing => {}
            Recovery::BackOff(wait) => {
                sleep(wait).await;
                self.store.mark_stale();
            }
            Recovery::Yield(losses) => {
                if losses.is_multiple_of(LOSSES_BEFORE_ASKING) {
                    self.ask_for_turn().await?;
                }
                // Rivals that retry in step would collide again.
                sleep_until(self.client.ready_at() + self.turns.random_delay(losses)).await;
            }
            Recovery::Investigate(wait, error) => {
                sleep(wait).await;
                self.investigate(retry, error).await?;
            }
        }
        Ok(())
    }

    /// Looks for the cause of a refusal, and fails if it is one that a person must remove.
    async fn investigate(&mut self, retry: &mut Retry, error: Error) -> Result<()> {
        let sequence = self.known.metadata.sequence;
        self.list_tabs().await?;
        let was_outrun = self.known.metadata.sequence != sequence;
        if was_outrun || (retry.suspects_marker_id() && self.skip_taken_marker_id().await?) {
            retry.forgive_refusals();
        }
        self.limits.is_simplified = retry.should_simplify();
        // The first refusal may be of a plan that did not know of the obstacle yet.
        if let Some(cells) = self.limits.refused_cells.take().filter(|_| retry.is_refused_again()) {
            let tab = cells.tab(self.get(reply::obstacle_fields()).await?).unwrap_or_default();
            let merge = cells.blocking_merge(&tab).filter(|_| retry.is_refused_for_good());
            cells.blocking_lock(&tab).or(merge).map_or(Ok(()), Err)?;
        }
        if retry.is_refused_for_good() {
            return Err(error.advise("Nothing of this flush was written. Check for protected ranges, merged cells, tables and a full spreadsheet."));
        }
        Ok(())
    }

    /// Another program's metadata may hold the id that our next marker needs.
    async fn skip_taken_marker_id(&mut self) -> Result<bool> {
        let next = self.next_sequence();
        let is_taken = self.metadata_key(metadata::marker_id(next)).await?.is_some_and(|key| key != metadata::MARKER);
        if is_taken {
            self.store.min_sequence = next + 1;
        }
        Ok(is_taken)
    }

    /// Leaves a request in the spreadsheet that the other writers pause. It is only a courtesy, so it may be refused.
    async fn ask_for_turn(&mut self) -> Result<()> {
        let mut requests = Requests::default();
        requests.delete_metadata(ranges::by_key(metadata::TURN));
        let request = self.turns.request(self.now().as_second()).encode();
        requests.create_metadata(metadata::TURN_ID, metadata::TURN, request, Place::Spreadsheet);
        match self.send_idempotent(requests.finish(&[])).await {
            Err(Interrupt::Failed(error)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Waits for a writer that has asked for a turn, and for the budget, so that no read goes stale before its write.
    /// A round that `finds_rows` first takes two reads.
    pub async fn wait_for_turn(&mut self, finds_rows: bool) {
        let now = self.now().as_second();
        if let Some(pause) = self.store.turns.pause_for_request(&self.store.known, now) {
            sleep(pause).await;
        }
        let ready_at = if finds_rows { self.client.ready_for_two_reads_at() } else { self.client.ready_at() };
        if ready_at > Instant::now() {
            // The budgets of writers that started together refill in step, and their commits would collide.
            sleep_until(ready_at + self.turns.random_delay(self.has_rivals().into())).await;
        }
    }

    /// Estimates a round, a read and a write, from the last call. A commit that loses to a rival is not timed.
    pub fn time_round(&mut self) {
        self.store.turns.note_round(self.store.client.last_call_time() * 2);
    }

    pub fn max_bytes(&self) -> usize {
        self.size.bytes(self.settings.max_commit_bytes)
    }

    /// The size of a request of plain values.
    pub fn max_plain_bytes(&self) -> usize {
        self.size.bytes(self.settings.max_request_bytes)
    }

    /// Whether rows that could be written in place may be pasted from a stage instead.
    pub fn may_paste_by_choice(&self) -> bool {
        !(self.avoids_pastes || self.is_simplified() || self.is_falling_back() || self.is_dry_run())
    }

    pub fn max_requests(&self) -> usize {
        self.size.requests()
    }

    /// Whether commits go without styling and row copies, since the API has refused several with them.
    pub fn is_simplified(&self) -> bool {
        self.limits.is_simplified
    }

    /// The error to give up with, if Google keeps failing at a large paste.
    pub fn take_paste_failure(&mut self) -> Option<Error> {
        self.limits.pastes.take_verdict()
    }
}
