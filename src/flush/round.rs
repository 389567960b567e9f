//! One flush: catch up, verify, plan, commit. After any surprise it starts again from what the spreadsheet holds.

use super::bind::{self, Cursors};
use super::delta;
use super::prefilter::Prefilters;
use super::prepare::{self, MapChange, MapUpdate, Prepared, Preparer, RoundOutcome};
use super::progress::{Attempt, CommitCredit, FlushingBatch};
use super::verify::{TailRows, VerifiedTab, Verifier};
use crate::baseline::Baselines;
use crate::commit::Commit;
use crate::error::{Error, ErrorKind, Result};
use crate::model::batch::{Batch, Intent};
use crate::model::stream::Stream;
use crate::removed::{self, Returns};
use crate::store::{Access, Interrupt, Reason, Retry, Safeguard, Step, Transaction};
use crate::tab::metadata::Stop;

/// What flushes have learned that makes later ones cheaper or safer.
#[derive(Default)]
pub struct Memory {
    pub verifier: Verifier,
    pub prefilters: Prefilters,
    pub cursors: Cursors,
    pub removed: removed::Index,
    pub baselines: Baselines,
    /// The stops that were there before the run began. A full load lifts only such a stop, never a newer one.
    pub old_stops: Vec<Stop>,
}

/// All that lasts for one flush.
pub struct Flush<'a> {
    pub tx: Transaction<'a>,
    pub memory: &'a mut Memory,
    pub batches: &'a mut [FlushingBatch],
    /// The commits that were sent and may yet land.
    pub attempts: Vec<Attempt>,
    pub retry: &'a mut Retry,
}

impl Flush<'_> {
    /// Clears the way before the first round. A live rival's stage is spared unless the room may be needed.
    pub fn begin(&mut self) {
        if self.tx.known().cells() * 2 > self.tx.settings().max_cells {
            self.discard_stages_of(|_| true);
        }
    }

    /// Runs rounds until every batch is stored, and then returns `true`. Batches that are too large for one commit take
    /// several. If it `pauses`, it returns `false` after each write but the last.
    pub async fn run(mut self, pauses: bool) -> Result<bool> {
        let outcome = loop {
            let outcome = self.round().await;
            match self.log_changes().map_err(Interrupt::Failed).and(outcome) {
                Ok(()) if self.is_stored() && !self.tx.has_unchecked_commit() => break Ok(true),
                Ok(()) => {
                    // A stage that is only begun may be lost again, so it is no progress.
                    if !self.batches.iter().any(|flushing| flushing.staging.is_filling()) {
                        *self.retry = Retry::until_timeout();
                    }
                    if pauses && self.attempts.is_empty() && !self.tx.has_unchecked_commit() {
                        return Ok(false);
                    }
                }
                Err(interrupt) => {
                    if let Err(error) = self.tx.recover(self.retry, interrupt).await {
                        break Err(error);
                    }
                }
            }
        };
        self.batches
            .iter()
            .flat_map(|flushing| flushing.staging.sheets())
            .for_each(|sheet| self.tx.discard_stage(sheet));
        self.discard_stages_of(FlushingBatch::is_done);
        outcome
    }

    /// Stores about one request's worth of changes.
    async fn round(&mut self) -> Step<()> {
        // 1. Learn what has happened since the last round: whether our last commit landed, and what others have done.
        let streams: Vec<_> = self.batches.iter().map(FlushingBatch::stream).collect();
        // What the cache recalls of our own tabs needs no call, since the verify read checks it.
        let is_ours = |stream: &&Stream| self.tx.known().own_tab(stream).is_some();
        if !self.tx.is_recalled() || self.tx.is_stale() || !streams.iter().all(is_ours) {
            self.tx.catch_up_for(&streams).await?;
        }
        self.settle_attempts();
        self.refuse_heavy_paste().await?;
        self.check_tabs().await?;

        if let Some(FlushingBatch { staging, batch, .. }) = self.batches.iter_mut().find(|it| it.staging.is_filling()) {
            return staging.fill_values(&mut self.tx, batch).await;
        }

        // 2. Drop what the tabs hold already.
        for flushing in self.batches.iter_mut() {
            let Memory { prefilters, baselines, .. } = self.memory;
            prefilters.apply(&mut self.tx, baselines, flushing).await?;
            if flushing.may_have_delta() {
                let delta = delta::find(&mut self.tx, baselines, &flushing.batch).await?;
                flushing.set_delta(delta);
            }
        }
        if self.is_stored() {
            return Ok(());
        }

        // 3. Read the rows that the changes touch, and check the cached row maps against them. Each tab needs its
        //    baseline too, and a record that returns needs its entries in `Removed`.
        let finds_rows = self.memory.verifier.has_lost_rows(&self.tx, self.batches);
        self.tx.wait_for_turn(finds_rows).await;
        let Memory { verifier, baselines, .. } = self.memory;
        let tabs = verifier.verify(&mut self.tx, self.batches, &mut self.attempts, baselines).await?;
        if tabs
            .iter()
            .any(|tab| self.batches[tab.batch].delta.as_ref().is_some_and(|it| !it.is_for(&tab.binding.state)))
        {
            return Err(Reason::RivalCommitted.into());
        }
        let read: Vec<_> = tabs.iter().map(|tab| (&tab.binding, &tab.snapshot)).collect();
        if !baselines.load(&mut self.tx, &read).await? {
            return Ok(());
        }
        let arriving: Vec<_> = tabs
            .iter()
            .map(|tab| (&tab.binding, &*tab.snapshot.title, &self.batches[tab.batch].remaining()[..tab.chains]))
            .collect();
        let returns = self.memory.removed.fetch(&mut self.tx, &arriving).await?;
        let snapshots = tabs.iter().map(|tab| &tab.snapshot).chain(returns.rows.iter().map(|rows| &rows.snapshot));
        self.tx.read_named_ranges(snapshots.collect()).await?;

        // 4. Plan every tab, and build one `batchUpdate`. A large atomic batch spends this round, and the next few, on its stage.
        let Some((commit, outcome)) = self.prepare(tabs, returns).await? else { return Ok(()) };

        // 5. Send it. It lands whole, and only if its marker and its precondition hold.
        let credits = match commit {
            Some(commit) => self.send(commit, outcome.credits, outcome.tails).await?,
            None => outcome.credits,
        };

        // 6. Count the changes as stored, and bring the row maps and the baselines up to date.
        self.credit(credits);
        self.update_row_maps(outcome.updates)
    }

    fn is_stored(&self) -> bool {
        self.batches.iter().all(FlushingBatch::is_done)
    }

    /// Fails if a tab may not be written, and skips a snapshot that another process has stored.
    async fn check_tabs(&mut self) -> Step<()> {
        for Batch { stream, intent, .. } in self.batches.iter().map(|flushing| &flushing.batch) {
            bind::check_identity(self.tx.known(), stream)?;
            bind::check_stop(self.tx.known(), stream, *intent, &self.memory.old_stops)?;
        }
        for flushing in self.batches.iter_mut() {
            let Batch { stream, intent, cursor, .. } = &flushing.batch;
            self.tx.await_rival_check(stream).await?;
            self.memory.cursors.check(self.tx.known(), stream)?;
            if *intent == Intent::Snapshot && cursor.is_some() && self.tx.known().cursor(stream) == cursor.as_ref() {
                flushing.skip();
            }
        }
        Ok(())
    }

    /// Gives up on a paste that keeps failing. An empty commit first shows that it is no outage, and takes the marker's
    /// id, so that the paste cannot land after all.
    async fn refuse_heavy_paste(&mut self) -> Step<()> {
        let must_paste = self.batches.iter().any(FlushingBatch::is_atomic);
        let Some(error) = self.tx.take_paste_failure().filter(|_| must_paste && !self.attempts.is_empty()) else {
            return Ok(());
        };
        self.tx.commit(|_| Ok(())).await?;
        Err(error.into())
    }

    /// Returns `None` if the round was spent on a stage. There is no commit if nothing would change.
    async fn prepare(
        &mut self,
        mut tabs: Vec<VerifiedTab>,
        returns: Returns,
    ) -> Step<Option<(Option<Commit>, RoundOutcome)>> {
        let must_commit = !self.attempts.is_empty() || self.may_follow_dead_commit();
        loop {
            let preparer = Preparer {
                tx: &mut self.tx,
                verifier: &self.memory.verifier,
                returns: &returns,
                baselines: &self.memory.baselines,
                batches: self.batches,
                must_commit,
            };
            match preparer.prepare(&mut tabs)? {
                // A rival may have written since the reply that stood in for a read. A commit's marker would show that,
                // but with no commit the rows must be read.
                Prepared::Ready(_, None) if tabs.iter().any(|tab| tab.is_from_reply) => {
                    return Err(Reason::ReplyWasNotEnough.into());
                }
                Prepared::Ready(plans, commit) => {
                    for (tab, planned) in tabs.iter().zip(&plans) {
                        self.memory.prefilters.learn(&self.tx, &planned.plan, &tab.snapshot, tab.chains);
                        self.memory.removed.expect(&planned.archive, &tab.snapshot.title);
                    }
                    return Ok(Some((commit.map(|commit| *commit), prepare::outcome_of(tabs, plans))));
                }
                Prepared::StageComparisons(index, comparisons) => {
                    let FlushingBatch { staging, batch, .. } = &mut self.batches[index];
                    staging.stage_comparisons(&mut self.tx, &batch.stream.tab, comparisons).await?;
                }
                Prepared::StageBaseline(index, revision) => {
                    let FlushingBatch { staging, batch, .. } = &mut self.batches[index];
                    staging.stage_baseline(&mut self.tx, &batch.stream.tab, &revision).await?;
                }
                Prepared::StageValues(index, state) => {
                    let tab = tabs.iter().find(|tab| tab.batch == index).expect("a plan is for a tab");
                    let (chains, is_bulk) = (self.batches[index].next(tab.chains), tab.is_bulk);
                    let FlushingBatch { staging, batch, .. } = &mut self.batches[index];
                    staging.stage_values(&mut self.tx, batch, chains, *state).await?;
                    // Bulk appends take about one request, so their read is still good afterwards.
                    if !is_bulk {
                        return Ok(None);
                    }
                    while staging.is_filling() {
                        staging.fill_values(&mut self.tx, batch).await?;
                    }
                }
            }
        }
    }

    /// Returns the credits once the commit has landed. Until its fate is known, they stay with its attempt.
    async fn send(&mut self, commit: Commit, credits: Vec<CommitCredit>, tails: TailRows) -> Step<Vec<CommitCredit>> {
        let stamp = commit.stamp.clone();
        let sheets: Vec<_> = commit.contents.plans.iter().map(|(sheet, _)| *sheet).collect();
        match self.tx.send(commit).await {
            Ok(shown) => {
                self.memory.removed.note_commit(self.tx.known(), sheets.into_iter());
                self.memory.verifier.keep_tails(shown, tails);
                // The commit took the marker's id, so no earlier attempt can land any more.
                self.attempts.clear();
                Ok(credits)
            }
            Err(Interrupt::Restart(reason)) => {
                if reason == Reason::EditedDuringWrite {
                    self.memory.verifier.note_race(&sheets);
                }
                Err(reason.into())
            }
            // Even a refusal leaves the commit's fate open, since a proxy may have sent it twice.
            Err(interrupt) => {
                self.attempts.push(Attempt { stamp, credits });
                Err(interrupt)
            }
        }
    }

    fn credit(&mut self, credits: Vec<CommitCredit>) {
        let lead = if self.tx.is_dry_run() { "dry run: " } else { "" };
        for credit in credits {
            credit.warnings.iter().for_each(|warning| self.tx.warnings().warn_now_and_then(format!("{lead}{warning}")));
            self.batches[credit.batch].credit(credit);
        }
    }

    /// Hands over the changes of the commits that are known to have landed, whatever becomes of later ones.
    fn log_changes(&mut self) -> Result<()> {
        let Access::WriteAndLog(log) = &self.tx.settings().access else { return Ok(()) };
        for stored in self.batches.iter_mut().map(|flushing| &mut flushing.stored) {
            log(&stored.stream, &std::mem::take(&mut stored.differences))?;
        }
        Ok(())
    }

    fn update_row_maps(&mut self, updates: Vec<MapUpdate>) -> Step<()> {
        let moved_a_header = updates.iter().any(|update| matches!(update.change, MapChange::HeaderRestored { .. }));
        if self.tx.is_dry_run() {
            let problem = "the tab's header is missing or out of place, so a dry run cannot plan";
            let misplaced = Error::new(ErrorKind::Sheet, problem).advise("A real run puts it back.");
            return if moved_a_header { Err(misplaced.into()) } else { Ok(()) };
        }
        for update in updates {
            self.memory.baselines.follow(update.sheet, update.revision);
            if update.adds_columns {
                self.memory.prefilters.forget(update.sheet);
            }
            match update.change {
                MapChange::Rows(rows) => self.tx.follow_commit(update.sheet, rows),
                MapChange::HeaderRestored { warnings } => {
                    warnings.into_iter().for_each(|warning| self.tx.warnings().warn_now_and_then(warning));
                    self.tx.mark_map_outdated(update.sheet);
                }
            }
        }
        if moved_a_header { Err(Reason::HeaderRestored.into()) } else { Ok(()) }
    }

    /// Reads the markers for the fate of each attempt. One that may yet land stays in the list.
    fn settle_attempts(&mut self) {
        let tx = &self.tx;
        let has_landed =
            |attempt: &Attempt| tx.settings().uses(Safeguard::Marker) && tx.known().has_landed(&attempt.stamp);
        let sequence = tx.known().metadata.sequence;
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
            let Batch { has_repeats, stream, intent, .. } = &flushing.batch;
            *has_repeats && !intent.is_atomic() && (stream.version_field().is_none() || !stream.filter.is_empty())
        };
        !self.tx.turns().has_committed() && self.batches.iter().any(may_cancel_out)
    }

    /// Discards every stage that any writer has made for the tab of a chosen batch.
    fn discard_stages_of(&mut self, is_chosen: impl Fn(&FlushingBatch) -> bool) {
        let tabs: Vec<_> = self
            .batches
            .iter()
            .filter(|flushing| is_chosen(flushing))
            .map(|flushing| &*flushing.stream().tab)
            .collect();
        self.tx.discard_stages_of(&tabs);
    }
}
