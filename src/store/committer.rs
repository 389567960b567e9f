//! Sends commits, and learns from how they fare. No commit is ever sent twice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::guard::Protection;
use super::limits::{CommitSize, Omissions, PasteFailures};
use super::retry::{Interrupt, Reason, Recovery, Retry, Step};
use super::session::Session;
use super::settings::Safeguard;
use super::turns::Turns;
use crate::commit::precondition::SelfTest;
use crate::commit::{Commit, Context};
use crate::error::{Error, Result};
use crate::google::obstacles::Reach;
use crate::google::reply::{self, Committed, SheetReply};
use crate::google::requests::{Place, Requests};
use crate::google::state::{SpreadsheetState, same_title};
use crate::google::{Written, ranges, refused_request};
use crate::tab::metadata::{self, CommitStamp, SelfTestResult};
use crate::text::list_truncated;

/// Counted from the end of a read. With the API's 180 s for that read and for the commit, it is inside a marker's life.
const PLAN_TTL: Duration = Duration::from_secs(60);
/// A writer that has lost this many times in a row asks the others to pause.
const LOSSES_BEFORE_ASKING: u32 = 2;
/// After this long, a stage is taken to be a dead process's.
const STAGE_SECONDS: i64 = 1800;

pub struct Committer {
    pub protection: Protection,
    pub size: CommitSize,
    pub turns: Turns,
    pub omissions: Omissions,
    /// The cells of the sub-request that the API has just refused.
    refused_cells: Option<Reach>,
    pub pastes: PasteFailures,
    /// The hidden tabs that the next commit deletes.
    pub unwanted_stages: BTreeSet<i32>,
    /// Commits go without styling and row copies, after the API has refused several with them.
    skips_optional_requests: bool,
    /// How many cells the spreadsheet had when this flush last found it too full.
    cells_when_short: Option<u64>,
    /// The lowest sequence number to use, past one whose id belongs to someone else's metadata.
    min_sequence: u64,
    has_warned_of_budget: bool,
}

/// The tabs that a commit's reply shows, by sheet id.
pub type ShownTabs = BTreeMap<i32, SheetReply>;

impl Committer {
    pub fn new() -> Self {
        Self {
            protection: Protection::default(),
            size: CommitSize::default(),
            turns: Turns::new(),
            omissions: Omissions::default(),
            refused_cells: None,
            pastes: PasteFailures::default(),
            unwanted_stages: BTreeSet::new(),
            skips_optional_requests: false,
            cells_when_short: None,
            min_sequence: 0,
            has_warned_of_budget: false,
        }
    }

    pub fn begin_flush(&mut self) {
        (self.skips_optional_requests, self.cells_when_short) = (false, None);
        self.protection.begin_flush();
        self.omissions.begin_flush();
        self.pastes = PasteFailures::default();
    }

    pub fn skips_optional_requests(&self) -> bool {
        self.skips_optional_requests
    }

    pub fn max_bytes(&self, session: &Session) -> usize {
        self.size.bytes(session.settings.max_request_bytes)
    }

    /// What the next commit is built from.
    pub fn context<'a>(&'a self, session: &'a Session) -> Context<'a> {
        let next = self.next_sequence(session);
        let sequence = if session.settings.uses(Safeguard::Marker) { next } else { next + fastrand::u64(1..1_000_000) };
        Context {
            spreadsheet: &session.spreadsheet,
            unwanted_stages: &self.unwanted_stages,
            stamp: CommitStamp { sequence, commit_id: self.turns.new_commit_id() },
            self_test: self.protection.self_test_result(session),
            renewal: session.settings.renewal.as_deref(),
            now: session.now(),
            max_cells: session.settings.max_cells,
            skips_optional_requests: self.skips_optional_requests,
            omitted: &self.omissions.extras,
        }
    }

    fn next_sequence(&self, session: &Session) -> u64 {
        (session.spreadsheet.metadata.sequence + 1).max(self.min_sequence)
    }

    pub async fn send(&mut self, session: &mut Session, mut commit: Commit) -> Step<ShownTabs> {
        // The commit records a pass of a self-test that is due, so that test comes first.
        if commit.spreadsheet.metadata.self_test != self.protection.self_test_result(session) {
            self.run_self_test(session).await?;
        }
        let fields = if commit.returns_cells { reply::commit_fields() } else { "spreadsheetId".into() };
        let body = std::mem::take(&mut commit.body);
        self.protection.await_checks(&commit.stamp, std::mem::take(&mut commit.checks));
        let bytes = body.len();
        let sent_at = Instant::now();
        match session.batch_update(body.clone(), fields, session.spreadsheet.seen_at + PLAN_TTL).await? {
            Written::Applied(reply) => Ok(self.accept(session, commit, &reply)),
            Written::Refused(error) => Err(self.explain_refusal(session, &commit, &body, error)),
            Written::NotApplied(error) => Err(Interrupt::Transient(error)),
            Written::Unknown { error, is_internal_error } => {
                self.size.note_failure(bytes, sent_at.elapsed());
                self.pastes.note(sent_at.elapsed(), &error, is_internal_error);
                Err(Interrupt::Transient(error))
            }
        }
    }

    fn accept(&mut self, session: &mut Session, commit: Commit, reply: &[u8]) -> ShownTabs {
        if !commit.forgotten.is_empty() && !std::mem::replace(&mut self.has_warned_of_budget, true) {
            tracing::warn!(
                "the spreadsheet's metadata is full, so the Overview and `status` lack the last outcome of {}, and perhaps of more. \
                 No data is affected; to see them all, spread the streams over several spreadsheets",
                list_truncated(commit.forgotten.iter().map(|tab| format!("{tab:?}")))
            );
        }
        session.spreadsheet = SpreadsheetState { seen_at: Instant::now(), ..commit.spreadsheet };
        if commit.lacks_styling {
            tracing::warn!("new columns are not styled, since Google kept refusing the write with its styling");
        }
        self.size.note_success();
        self.protection.note_commit();
        self.turns.note_commit(Instant::now());
        // A reply that cannot be read shows nothing, and the tabs are read instead.
        let sheets = reply::parse::<Committed>(reply).unwrap_or_default().updated_spreadsheet.sheets;
        let mut shown: ShownTabs = sheets.into_iter().map(|sheet| (sheet.id(), sheet)).collect();
        self.protection
            .keep_reply(&commit.stamp, |check| Some(shown.remove(&check.sheet)?.into_snapshot(&check.rows())));
        shown
    }

    fn explain_refusal(&mut self, session: &mut Session, commit: &Commit, body: &[u8], error: Error) -> Interrupt {
        let Some(index) = refused_request(&error) else { return Interrupt::Refused(error) };
        if index == commit.marker {
            session.spreadsheet.listed_at = None;
            if !commit.follows_read {
                session.mark_stale();
            }
            return Interrupt::MarkerTaken(commit.stamp.sequence, error);
        }
        if let Some((_, extra)) = commit.extras.iter().find(|(requests, _)| requests.contains(&index)) {
            let is_omitted = self.omissions.omit(extra, &commit.extras, &error.message);
            return if is_omitted { Reason::ExtraRefused.into() } else { Interrupt::Refused(error) };
        }
        // A filter can grow over cells that a new one may not cover, such as a vertical merge, or be protected.
        let is_kind = |kind| error.message.starts_with(&format!("Invalid requests[{index}].{kind}"));
        if (is_kind("setBasicFilter") || is_kind("clearBasicFilter")) && std::mem::take(&mut session.can_lift_filters) {
            return Reason::FilterIsFixed.into();
        }
        if !commit.precondition.requests.contains(&index) {
            self.refused_cells = Reach::of_request(body, index);
            return Interrupt::Refused(error);
        }
        match commit.precondition.allocations.iter().find(|(request, _)| *request == index) {
            Some(&(_, cells)) => self.protection.limit_room(cells),
            None => self.protection.note_refusal(commit.precondition.digest, session.now_seconds(), &error),
        }
        // A stage, or a tab that we were about to adopt, may have gone.
        if !commit.follows_read || !session.spreadsheet.metadata.stages.is_empty() {
            session.mark_stale();
        }
        Reason::EditedDuringWrite.into()
    }

    /// Sends a true and a false precondition. Returns `Ok` if it works.
    async fn run_self_test(&mut self, session: &Session) -> Step<()> {
        let test = SelfTest::new();
        let refused_at = match session.write_repeatable(test.body).await? {
            Written::Applied(_) => None,
            Written::Refused(error) => match refused_request(&error) {
                None if self.protection.doubt_self_test() => return Err(Reason::ProtectionChanged.into()),
                index => index,
            },
            Written::NotApplied(error) | Written::Unknown { error, .. } => return Err(Interrupt::Transient(error)),
        };
        let passed = refused_at == Some(test.deciding_request);
        if refused_at.is_some_and(|index| test.allocations.contains(&index)) {
            self.protection.note_lack_of_room();
        } else {
            self.protection.note_self_test(SelfTestResult { time: session.now_seconds(), passed });
        }
        if passed { Ok(()) } else { Err(Reason::ProtectionChanged.into()) }
    }

    /// Does what the retry policy says, and returns once it is worth starting again.
    pub async fn recover(&mut self, session: &mut Session, retry: &mut Retry, interrupt: Interrupt) -> Result<()> {
        match retry.decide(interrupt, Instant::now()) {
            Recovery::GiveUp(error) => return Err(error),
            Recovery::Nothing => {}
            Recovery::BackOff(wait) => {
                sleep(wait).await;
                session.mark_stale();
            }
            Recovery::Yield(losses) => {
                if losses.is_multiple_of(LOSSES_BEFORE_ASKING) {
                    self.ask_for_turn(session).await?;
                }
                // Rivals that retry in step would collide again.
                sleep_until(session.client.ready_at() + self.turns.random_delay(losses)).await;
            }
            Recovery::Investigate(wait, error) => {
                sleep(wait).await;
                let sequence = session.spreadsheet.metadata.sequence;
                session.fetch_metadata().await?;
                let was_outrun = session.spreadsheet.metadata.sequence != sequence;
                if was_outrun || (retry.suspects_marker_id() && self.skip_taken_marker_id(session).await?) {
                    retry.forgive_refusals();
                }
                self.skips_optional_requests = retry.should_simplify();
                // The first refusal may be of a plan that did not know of the obstacle yet.
                if let Some(cells) = self.refused_cells.take().filter(|_| retry.is_refused_again()) {
                    let tab = cells.tab(session.get_spreadsheet(reply::obstacle_fields()).await?).unwrap_or_default();
                    let merge = cells.blocking_merge(&tab).filter(|_| retry.is_refused_for_good());
                    cells.blocking_lock(&tab).or(merge).map_or(Ok(()), Err)?;
                }
                if retry.is_refused_for_good() {
                    return Err(error.advise(
                        "Nothing of this flush was written. Check for protected ranges, merged cells, tables and a full spreadsheet.",
                    ));
                }
            }
        }
        Ok(())
    }

    /// Another program's metadata may hold the id that our next marker needs.
    async fn skip_taken_marker_id(&mut self, session: &Session) -> Result<bool> {
        let next = self.next_sequence(session);
        let is_taken =
            session.metadata_key(metadata::marker_id(next)).await?.is_some_and(|key| key != metadata::MARKER);
        if is_taken {
            self.min_sequence = next + 1;
        }
        Ok(is_taken)
    }

    /// Leaves a request in the spreadsheet that the other writers pause. It is only a courtesy, so it may be refused.
    async fn ask_for_turn(&self, session: &Session) -> Result<()> {
        let mut requests = Requests::default();
        requests.delete_metadata(ranges::by_key(metadata::TURN));
        let request = self.turns.request(session.now_seconds()).encode();
        requests.create_metadata(metadata::TURN_ID, metadata::TURN, request, Place::Spreadsheet);
        session.write_repeatable(requests.finish(&[])).await.map(drop)
    }

    pub fn has_rivals(&self, session: &Session) -> bool {
        self.turns.rivals(&session.spreadsheet, session.now_seconds()) > 0
    }

    pub fn next_turn(&self, session: &Session) -> Instant {
        let after_rivals =
            self.turns.next_turn(&session.spreadsheet, session.now_seconds(), session.client.calls_per_minute());
        after_rivals.into_iter().fold(session.client.ready_at(), Instant::max)
    }

    /// Waits for a writer that has asked for a turn, and for the budget, so that no read goes stale before its write.
    pub async fn wait_for_turn(&mut self, session: &Session) {
        if let Some(pause) = self.turns.pause_for_request(&session.spreadsheet, session.now_seconds()) {
            sleep(pause).await;
        }
        let ready_at = session.client.ready_at();
        if ready_at > Instant::now() {
            // The budgets of writers that started together refill in step, and their commits would collide.
            sleep_until(ready_at + self.turns.random_delay(self.has_rivals(session).into())).await;
        }
    }

    /// People may have shrunk tabs that we do not read, so a lack of cells counts only once a new list confirms it.
    pub fn confirm_shortage(&mut self, session: &mut Session) -> Step<()> {
        let cells = session.spreadsheet.cells();
        if self.cells_when_short.replace(cells) == Some(cells) {
            return Ok(());
        }
        Err(session.restart_with_tab_list(Reason::TabListIsStale))
    }

    /// Marks for removal the stages that are too old for their writer to be alive.
    pub fn discard_expired_stages(&mut self, session: &Session) {
        let oldest = session.now_seconds() - STAGE_SECONDS;
        let expired = session.spreadsheet.metadata.stages.iter().filter(|stage| stage.time < oldest);
        self.unwanted_stages.extend(expired.map(|stage| stage.sheet));
    }

    /// Marks for removal every stage that was made for `tab`, by any writer.
    pub fn discard_stages_of(&mut self, session: &Session, tab: &str) {
        let stages = session.spreadsheet.metadata.stages.iter().filter(|stage| same_title(tab, &stage.tab));
        self.unwanted_stages.extend(stages.map(|stage| stage.sheet));
    }

    pub fn has_unwanted_stages(&self, spreadsheet: &SpreadsheetState) -> bool {
        spreadsheet.metadata.stages.iter().any(|stage| self.unwanted_stages.contains(&stage.sheet))
    }
}
