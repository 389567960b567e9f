//! One flush: catch up, verify, plan, commit. After any surprise it starts again from what the spreadsheet holds.

pub mod bind;
pub mod capacity;
pub mod planner;
pub mod prefilter;
pub mod prepare;
pub mod progress;
pub mod stage;
pub mod verify;

use self::prefilter::Prefilters;
use self::prepare::{MapChange, MapUpdate, Prepared, Preparer, RoundOutcome};
use self::progress::{Attempt, CommitCredit, FlushingBatch};
use self::verify::{TailRows, VerifiedTab, Verifier};
use crate::commit::{Bookkeeping, Commit};
use crate::error::{Error, ErrorKind, Result};
use crate::model::batch::Batch;
use crate::removed::index::Returns;
use crate::store::cursors::Cursors;
use crate::store::guard;
use crate::store::limits::Paste;
use crate::store::retry::{Interrupt, Reason, Retry, Step};
use crate::store::settings::{Access, Safeguard};
use crate::store::workbook::Workbook;
use crate::tab::metadata::Stop;

pub struct Flush<'a> {
    pub workbook: &'a mut Workbook,
    pub verifier: &'a mut Verifier,
    pub prefilters: &'a mut Prefilters,
    pub cursors: &'a mut Cursors,
    pub returns: &'a mut Returns,
    /// The streams were stopped for this damage before the run began.
    pub old_stops: &'a [Stop],
    pub batches: &'a mut [FlushingBatch],
    /// The commits that were sent and may yet land.
    pub attempts: Vec<Attempt>,
}

impl Flush<'_> {
    /// Runs rounds until every batch is stored. Batches that are too large for one commit take several.
    pub async fn run(mut self) -> Result<()> {
        self.begin();
        let mut retry = Retry::until_timeout();
        let outcome = loop {
            let outcome = self.round().await;
            match self.log_changes().map_err(Interrupt::Failed).and(outcome) {
                Ok(()) if self.is_finished() => break Ok(()),
                Ok(()) => retry = Retry::until_timeout(),
                Err(interrupt) => {
                    let Workbook { session, committer, .. } = &mut *self.workbook;
                    if let Err(error) = committer.recover(session, &mut retry, interrupt).await {
                        break Err(error);
                    }
                }
            }
        };
        self.discard_spent_stages();
        outcome
    }

    /// Stores about one request's worth of changes.
    async fn round(&mut self) -> Step<()> {
        // 1. Learn what has happened since the last round, and drop what is stored already.
        self.catch_up().await?;
        if self.batches.iter().all(FlushingBatch::is_done) {
            return Ok(());
        }
        // 2. Read the rows that the changes touch, and check the cached row maps against them. A record that
        //    returns needs its entries in `Removed` too.
        self.workbook.committer.wait_for_turn(&self.workbook.session).await;
        let mut tabs = self.verifier.verify(self.workbook, self.batches, &mut self.attempts).await?;
        self.returns.fetch(self.workbook, self.batches, &mut tabs).await?;
        // 3. Plan every tab, and build one `batchUpdate`. A large atomic batch spends this round on its stage.
        let Some((commit, outcome)) = self.prepare(tabs).await? else { return Ok(()) };
        // 4. Send it. It lands whole, and only if its marker and its precondition hold.
        let credits = match commit {
            Some(commit) => self.send(commit, outcome.credits, outcome.tails, outcome.paste).await?,
            None => outcome.credits,
        };
        // 5. Count the changes as stored, and bring the row maps up to date.
        self.credit(credits);
        self.update_row_maps(outcome.updates)
    }

    async fn catch_up(&mut self) -> Step<()> {
        self.workbook.catch_up_for(self.batches.iter().map(FlushingBatch::stream)).await?;
        self.settle_attempts();
        self.refuse_heavy_paste().await?;
        for flushing in self.batches.iter() {
            bind::check_tab(&self.workbook.session.spreadsheet, flushing.stream(), self.old_stops)?;
        }
        for flushing in self.batches.iter_mut() {
            let Batch { stream, cursor: sent, .. } = &flushing.batch;
            // Another process has stored this very snapshot.
            if stream.refreshed_at.is_some()
                && sent.is_some()
                && self.workbook.session.spreadsheet.cursor(stream) == sent.as_ref()
            {
                flushing.skip();
            }
            guard::await_rival_check(&mut self.workbook.session, flushing.stream()).await?;
            self.cursors.check(&self.workbook.session.spreadsheet, flushing.stream())?;
            self.prefilters.apply(self.workbook, flushing).await?;
        }
        Ok(())
    }

    /// Gives up on a paste that keeps failing. An empty commit first shows that it is no outage, and takes the marker's
    /// id, so that the paste cannot land after all.
    async fn refuse_heavy_paste(&mut self) -> Step<()> {
        let verdict = self.workbook.committer.pastes.take_verdict();
        let Some(error) = verdict.filter(|_| !self.attempts.is_empty()) else { return Ok(()) };
        self.workbook.commit(&Bookkeeping::default()).await?;
        Err(error.into())
    }

    /// Returns `None` if the round was spent on a stage. There is no commit if nothing would change.
    async fn prepare(&mut self, mut tabs: Vec<VerifiedTab>) -> Step<Option<(Option<Commit>, RoundOutcome)>> {
        let must_commit = !self.attempts.is_empty() || self.may_follow_dead_commit();
        loop {
            let preparer =
                Preparer { workbook: self.workbook, verifier: self.verifier, batches: self.batches, must_commit };
            match preparer.prepare(&mut tabs)? {
                // Only a commit's marker shows that no rival has written since the reply that stood in for a read.
                Prepared::Ready(_, None) if tabs.iter().any(|tab| tab.is_from_reply) => {
                    return Err(Reason::ReplyWasNotEnough.into());
                }
                Prepared::Ready(plans, commit) => {
                    for (tab, planned) in tabs.iter().zip(&plans) {
                        self.prefilters.learn(&planned.plan, &tab.snapshot, tab.chains);
                        self.returns.expect(&planned.plan, &tab.snapshot.title);
                    }
                    return Ok(Some((commit.map(|commit| *commit), prepare::from_round(tabs, plans))));
                }
                Prepared::StageComparisons(index, comparisons) => {
                    let FlushingBatch { staging, batch, .. } = &mut self.batches[index];
                    staging.stage_comparisons(self.workbook, &batch.stream.tab, comparisons).await?;
                }
                Prepared::StageValues(index, state) => {
                    drop(tabs);
                    let FlushingBatch { staging, batch, .. } = &mut self.batches[index];
                    return staging.stage_values(self.workbook, batch, *state).await.map(|()| None);
                }
            }
        }
    }

    /// Returns the credits once the commit has landed. Until its fate is known, they stay with its attempt.
    async fn send(
        &mut self,
        commit: Commit,
        credits: Vec<CommitCredit>,
        tails: TailRows,
        paste: Paste,
    ) -> Step<Vec<CommitCredit>> {
        let Workbook { session, committer, .. } = &mut *self.workbook;
        let stamp = commit.stamp.clone();
        let sheets = commit.sheets.clone();
        committer.pastes.in_flight = paste;
        let sent = committer.send(session, commit).await;
        committer.pastes.in_flight = Paste::default();
        match sent {
            Ok(shown) => {
                self.returns.note_commit(&session.spreadsheet, sheets.into_iter());
                self.verifier.keep_tails(shown, tails);
                // It took the marker's id, so no earlier attempt can land any more.
                self.attempts.clear();
                Ok(credits)
            }
            Err(Interrupt::Restart(reason)) => {
                if reason == Reason::EditedDuringWrite {
                    self.verifier.note_race(sheets);
                }
                Err(reason.into())
            }
            // Even a refusal leaves its fate open, since a proxy may have sent the commit twice.
            Err(interrupt) => {
                self.attempts.push(Attempt { stamp, credits });
                Err(interrupt)
            }
        }
    }

    fn credit(&mut self, credits: Vec<CommitCredit>) {
        let lead = if self.workbook.session.settings.is_dry_run() { "dry run: " } else { "" };
        for credit in credits {
            credit
                .warnings
                .iter()
                .for_each(|warning| self.workbook.warnings.warn_now_and_then(format!("{lead}{warning}")));
            self.batches[credit.batch].credit(credit);
        }
    }

    /// Hands over the changes of the commits that are known to have landed, whatever becomes of later ones.
    fn log_changes(&mut self) -> Result<()> {
        let Access::WriteAndLog(log) = &self.workbook.session.settings.access else { return Ok(()) };
        for stored in self.batches.iter_mut().map(|flushing| &mut flushing.stored) {
            log(&stored.stream, &std::mem::take(&mut stored.differences))?;
        }
        Ok(())
    }

    fn update_row_maps(&mut self, updates: Vec<MapUpdate>) -> Step<()> {
        let moved_a_header = updates.iter().any(|update| matches!(update.change, MapChange::HeaderRestored { .. }));
        if self.workbook.session.settings.is_dry_run() {
            let problem = "the tab's header is missing or out of place, so a dry run cannot plan";
            let misplaced = Error::new(ErrorKind::Sheet, problem).advise("A real run puts it back.");
            return if moved_a_header { Err(misplaced.into()) } else { Ok(()) };
        }
        for update in updates {
            if update.adds_columns {
                self.prefilters.forget(update.sheet);
            }
            match update.change {
                MapChange::Rows(rows) => {
                    self.workbook.maps.follow(&self.workbook.session.spreadsheet, update.sheet, rows)
                }
                MapChange::HeaderRestored { warnings } => {
                    warnings.into_iter().for_each(|warning| self.workbook.warnings.warn_now_and_then(warning));
                    self.workbook.maps.mark_outdated(update.sheet);
                }
            }
        }
        if moved_a_header { Err(Reason::HeaderRestored.into()) } else { Ok(()) }
    }

    /// Reads the markers for the fate of each attempt. One that may yet land stays in the list.
    fn settle_attempts(&mut self) {
        let session = &self.workbook.session;
        let has_landed = |attempt: &Attempt| {
            session.settings.uses(Safeguard::Marker) && session.spreadsheet.has_landed(&attempt.stamp)
        };
        let sequence = session.spreadsheet.metadata.sequence;
        if let Some(index) = self.attempts.iter().position(has_landed) {
            let landed = std::mem::take(&mut self.attempts).swap_remove(index);
            self.credit(landed.credits);
        }
        self.attempts.retain(|attempt| attempt.stamp.sequence > sequence);
    }

    /// A killed process may have left a commit on its way, with a part of the input that we are given again. Changes
    /// that cancel out need a commit of ours to shut that one out. Changes with versions cancel out only where a
    /// record may leave and return on a tie.
    fn may_follow_dead_commit(&self) -> bool {
        let may_cancel_out = |flushing: &FlushingBatch| {
            let Batch { has_repeats, stream, .. } = &flushing.batch;
            *has_repeats && !stream.is_atomic() && (stream.version_field().is_none() || !stream.filter.is_empty())
        };
        !self.workbook.committer.turns.has_committed() && self.batches.iter().any(may_cancel_out)
    }

    fn is_finished(&self) -> bool {
        let Workbook { session, committer, .. } = &*self.workbook;
        self.batches.iter().all(FlushingBatch::is_done) && !guard::has_unchecked_commit(session, &committer.protection)
    }

    fn begin(&mut self) {
        let Workbook { session, committer, .. } = &mut *self.workbook;
        committer.begin_flush();
        session.can_lift_filters = true;
        session.interrupted_reads = 0;
        // A live rival's stage is spared unless the room may be needed.
        if session.spreadsheet.cells() * 2 > session.settings.max_cells {
            committer.discard_expired_stages(session);
            self.batches.iter().for_each(|flushing| committer.discard_stages_of(session, &flushing.stream().tab));
        }
    }

    /// Marks for removal this flush's own stages, and any other stage of a tab that it has filled.
    fn discard_spent_stages(&mut self) {
        let Workbook { session, committer, .. } = &mut *self.workbook;
        for flushing in self.batches.iter() {
            committer.unwanted_stages.extend(flushing.staging.sheets());
            if flushing.is_done() {
                committer.discard_stages_of(session, &flushing.stream().tab);
            }
        }
        committer.discard_expired_stages(session);
    }
}
