//! Turns verified tabs into one commit that fits the limits, or says what must be staged first. It makes no call.

use std::collections::BTreeMap;

use super::planner::{self, BatchEnd, Options, Planned};
use super::progress::{CommitCredit, FlushingBatch};
use super::verify::{TailRows, VerifiedTab, Verifier};
use super::{bulk, delta};
use crate::baseline::{self, Baselines, Revision};
use crate::commit::precondition::{Allowance, Comparison, Expectation, Precondition, SelfTest};
use crate::commit::{Commit, Guard, Origin, TabCommit};
use crate::model::grid::{PlannedRow, Row, Span};
use crate::plan::Plan;
use crate::removed::{self, Archive, Fates, Returning, Returns};
use crate::status::overview;
use crate::store::{API_MAX_REQUESTS, Reason, RowUpdate, Step, Transaction};
use crate::tab::metadata::TabState;
use crate::tab::snapshot::{Area, TabFilter};

/// A comparison of fewer rows travels in its commit.
const MIN_STAGED_ROWS: u32 = 200;
/// What a compared row takes in a request, even if it is blank: its ordinal, twice.
const MIN_COMPARED_ROW_BYTES: usize = 100;

pub struct Preparer<'a, 't> {
    pub tx: &'a mut Transaction<'t>,
    pub verifier: &'a Verifier,
    pub returns: &'a Returns,
    pub baselines: &'a Baselines,
    pub batches: &'a mut [FlushingBatch],
    /// A commit is needed even if nothing would change, to shut out an earlier one that may yet land.
    pub must_commit: bool,
}

pub enum Prepared {
    /// One plan for each tab. There is no commit if nothing would change, or in a dry run.
    Ready(Vec<PlannedTab>, Option<Box<Commit>>),
    /// This batch's values must be staged first, for a tab in this state.
    StageValues(usize, Box<TabState>),
    /// This batch's revision of the baseline must be staged first.
    StageBaseline(usize, Revision),
    /// This batch's comparisons must be staged first.
    StageComparisons(usize, Vec<Comparison>),
}

pub struct PlannedTab {
    pub plan: Plan,
    pub archive: Archive,
    pub restored: Fates,
    pub revision: Revision,
    /// The hidden tab that holds the values of the plan's placed rows.
    pub stage: Option<i32>,
    /// If the plan only appends, the rows that the commit's reply will show.
    pub tail: Option<Vec<Span<Row>>>,
}

impl Preparer<'_, '_> {
    /// Plans every tab, with fewer chains each time until the commit fits.
    pub fn prepare(mut self, tabs: &mut Vec<VerifiedTab>) -> Step<Prepared> {
        if let [tab] = &tabs[..]
            && let Some(state) = self.columns_to_stage(tab)
        {
            return Ok(Prepared::StageValues(tab.batch, Box::new(state)));
        }
        loop {
            let mut plans = tabs.iter().map(|tab| self.plan(tab)).collect::<Step<Vec<_>>>()?;
            let is_too_heavy = |(tab, planned): &(&VerifiedTab, &PlannedTab)| {
                !self.tx.is_dry_run()
                    && self.wants_stage(tab, planned)
                    && (planned.plan.needs_stage || planned.plan.min_bytes() > self.tx.max_bytes())
            };
            if let Some((tab, planned)) = tabs.iter().zip(&plans).find(is_too_heavy) {
                return Ok(Prepared::StageValues(tab.batch, Box::new(planned.plan.state.clone())));
            }
            if let Some(index) =
                tabs.iter().zip(&plans).position(|(tab, planned)| self.wants_baseline_staged(tab, planned))
            {
                return Ok(Prepared::StageBaseline(tabs[index].batch, plans.swap_remove(index).revision));
            }
            let changes =
                |(tab, planned): &(&VerifiedTab, &PlannedTab)| planned.plan.changes_anything(tab.view(self.tx));
            let changed: Vec<_> = tabs.iter().zip(&plans).filter(changes).collect();
            if changed.is_empty() && !self.must_commit {
                return Ok(Prepared::Ready(plans, None));
            }
            let chosen = self.choose_guard(&changed)?;
            let staged = self.claim_staged_comparisons(tabs, &chosen);
            let chosen = match (&tabs[..], chosen) {
                ([tab], Guard::Precondition(guard)) if self.is_surely_too_large(tab, &guard.comparisons) => {
                    let to_stage = self.comparisons_to_stage(&self.batches[tab.batch], guard.comparisons);
                    return Ok(Prepared::StageComparisons(tab.batch, to_stage));
                }
                (_, chosen) => chosen,
            };
            let commit = self.build(&changed, &chosen, &staged)?;
            if self.tx.is_dry_run() {
                return Ok(Prepared::Ready(plans, None));
            }
            if commit.body.len() <= self.tx.max_bytes() && commit.requests <= self.tx.max_requests() {
                return Ok(Prepared::Ready(plans, Some(Box::new(commit))));
            }
            if tabs.iter().map(|tab| self.pieces(tab)).sum::<usize>() > 1 {
                self.batches[tabs[0].batch].avoids_bulk |= tabs[0].is_bulk;
                self.take_fewer_chains(tabs, &commit);
            } else if self.batches[tabs[0].batch].delta.is_some() {
                return self.fit_delta(&tabs[0], plans, commit, chosen);
            } else if let Some(prepared) = self.fit_indivisible(&mut tabs[0], plans, commit, chosen)? {
                return Ok(prepared);
            }
        }
    }

    /// Bulk appends are staged before they are planned, since their plan would only have to be made again.
    fn columns_to_stage(&self, tab: &VerifiedTab) -> Option<TabState> {
        let flushing =
            Some(&self.batches[tab.batch]).filter(|it| tab.is_bulk && !it.avoids_bulk && allows_stage(it, tab))?;
        let (chains, intent) = (&flushing.remaining()[..tab.chains], flushing.batch.intent);
        let state = planner::columns_for(flushing.stream(), intent, tab.view(self.tx), chains)?;
        flushing.staging.ready_stage(self.tx.known(), &state, flushing.next(tab.chains)).is_none().then_some(state)
    }

    fn plan(&mut self, tab: &VerifiedTab) -> Step<PlannedTab> {
        let (tx, flushing) = (&*self.tx, &self.batches[tab.batch]);
        let batch = &flushing.batch;
        let end = BatchEnd { completes: batch.completes, is_cut_off: batch.is_cut_off, cursor: batch.cursor.as_ref() };
        let options = Options {
            intent: flushing.batch.intent,
            origin: tab.binding.origin,
            now: tx.now(),
            describe: tx.settings().describes(),
            copy_rows: !tx.is_simplified() && !tx.is_falling_back(),
            rewrite_unchanged: tab.rewrites_unchanged,
            // The fallback checks the reply against every value that the plan moves.
            stage_above: (allows_stage(flushing, tab) && !tx.is_falling_back()).then(|| tx.max_bytes()),
            free_cells: (!tx.is_simplified()).then(|| tx.settings().max_cells.saturating_sub(tx.known().cells())),
            baseline: self.baselines.get(tab.binding.state.sheet),
            max_bytes: tx.settings().max_commit_bytes,
            run: flushing.batch.run,
            orders: flushing.batch.orders.as_ref(),
            whole_load: flushing.delta.as_ref().map(|_| batch.chains()),
            returning: self.returns.entries.get(&tab.binding.state.sheet).unwrap_or(const { &Returning::new() }),
            end: (tab.chains == flushing.remaining().len()).then_some(end),
        };
        let planned = planner::plan(flushing.stream(), tab.view(tx), &flushing.remaining()[..tab.chains], options);
        let Some(Planned { mut plan, archive, restored, revision }) =
            planned.map_err(|error| error.at(format_args!("tab {:?}", tab.snapshot.title)))?
        else {
            self.batches[tab.batch].window.widen();
            return Err(Reason::MoreRowsNeeded(tab.snapshot.title.clone()).into());
        };
        if archive.needs_tab_list(tx.known()) {
            return Err(self.tx.restart_with_tab_list(Reason::TabListIsStale));
        }
        plan.tally += flushing.delta.as_ref().map(|delta| delta.rest).unwrap_or_default();
        let stage = flushing.staging.ready_stage(tx.known(), &plan.state, flushing.next(tab.chains));
        Ok(PlannedTab {
            stage: stage.filter(|_| can_stage(flushing, tab, &plan)),
            tail: self.verifier.tail_rows(tx, flushing, tab, &plan),
            plan,
            archive,
            restored,
            revision,
        })
    }

    /// Puts the plans, and what each feature adds to them, into one commit.
    fn build<'p>(
        &mut self,
        changed: &[(&'p VerifiedTab, &'p PlannedTab)],
        guard: &Guard,
        staged: &BTreeMap<u64, i32>,
    ) -> Step<Commit> {
        let is_testable = !changed.is_empty() && self.scratch_room() >= SelfTest::CELLS && !self.tx.is_falling_back();
        let wants_self_test = is_testable || matches!(guard, Guard::Precondition(_));
        let is_followed = |(tab, planned): &&(&VerifiedTab, &PlannedTab)| {
            let flushing = &self.batches[tab.batch];
            tab.is_bulk
                && planned.stage.is_some()
                && (flushing.batch.is_cut_off || tab.chains < flushing.remaining().len())
        };
        let spare = changed.iter().find(is_followed).map(|(tab, PlannedTab { plan, .. })| {
            (self.tx.new_spare_stage(&plan.state.name), bulk::next_size(tab.chains, plan.state.columns.len()))
        });
        self.tx.build(wants_self_test, |draft, store| {
            let part = |&(tab, planned): &(&'p VerifiedTab, &'p PlannedTab)| TabCommit {
                origin: tab.binding.origin,
                tab: tab.view(store),
                plan: &planned.plan,
                stream: self.batches[tab.batch].stream(),
                stage: planned.stage,
                tail: planned.tail.clone().unwrap_or_default(),
            };
            let parts: Vec<_> = changed.iter().map(part).collect();
            draft.add_precondition(guard, staged);
            self.returns.rows.iter().for_each(|rows| removed::mark_entries(draft, rows, &restored(changed)));
            draft.reserve_cells(&parts)?;
            overview::add_if_missing(draft, &parts);
            for (part, (_, planned)) in parts.iter().zip(changed) {
                draft.add_plan(part, guard);
                planned.archive.write(draft, part);
            }
            let update = |&(tab, planned): &(&VerifiedTab, &'p PlannedTab)| baseline::Update {
                tab: planned.plan.state.sheet,
                revision: &planned.revision,
                stage: self.batches[tab.batch].staging.baseline_stage(store.known(), &planned.revision),
            };
            let updates: Vec<_> = changed.iter().map(update).collect();
            baseline::write(draft, &updates)?;
            draft.add_charts(&parts);
            overview::record_plans(draft, &parts);
            spare.map_or(Ok(()), |(stage, size)| draft.add_stage(stage, size))
        })
    }

    fn choose_guard(&mut self, changed: &[(&VerifiedTab, &PlannedTab)]) -> Step<Guard> {
        let existing = changed.iter().filter(|(tab, _)| tab.binding.origin != Origin::New);
        let staged = changed.iter().filter(|(_, planned)| planned.stage.is_some()).map(|(_, planned)| &planned.plan);
        let mut allowance = Allowance::new(self.scratch_room(), staged);
        let expect = |(tab, planned): &(&VerifiedTab, &PlannedTab)| match self.batches[tab.batch].is_atomic() {
            true => Expectation::within(&mut allowance, tab.view(self.tx), &planned.plan, planned.stage.is_some()),
            false => Expectation::new(tab.view(self.tx), &planned.plan),
        };
        let mut expectations: Vec<_> = existing.filter_map(expect).collect();
        expectations.extend(
            self.returns
                .rows
                .as_ref()
                .and_then(|rows| removed::expectation(rows, restored(changed).iter().map(|(row, _)| *row))),
        );
        self.tx.guard(expectations, &self.staged_comparisons())
    }

    fn staged_comparisons(&self) -> Vec<i32> {
        self.batches.iter().flat_map(|flushing| flushing.staging.comparisons.values().copied()).collect()
    }

    /// How many cells a precondition may take. Scratch tabs that we have staged count as free.
    fn scratch_room(&self) -> u64 {
        self.tx.scratch_room(&self.staged_comparisons())
    }

    /// The staged scratch tabs that the precondition can use, by digest. The others are given up.
    fn claim_staged_comparisons(&mut self, tabs: &[VerifiedTab], chosen: &Guard) -> BTreeMap<u64, i32> {
        let needed = if let Guard::Precondition(precondition) = chosen { &precondition.comparisons[..] } else { &[] };
        let mut usable = BTreeMap::new();
        for tab in tabs {
            self.batches[tab.batch].staging.comparisons.retain(|&digest, &mut sheet| {
                let is_usable =
                    self.tx.has_stage(sheet) && needed.iter().any(|comparison| comparison.digest() == digest);
                if is_usable {
                    usable.insert(digest, sheet);
                } else {
                    self.tx.discard_stage(sheet);
                }
                is_usable
            });
        }
        usable
    }

    /// Into how many parts a tab's changes can be split.
    fn pieces(&self, tab: &VerifiedTab) -> usize {
        if self.batches[tab.batch].is_atomic() { 1 } else { tab.chains.max(1) }
    }

    /// Keeps as many chains as should fit, going by the size of a commit that did not.
    fn take_fewer_chains(&self, tabs: &mut Vec<VerifiedTab>, too_large: &Commit) {
        let pieces: usize = tabs.iter().map(|tab| self.pieces(tab)).sum();
        let share = |limit: usize, used: usize| (pieces * 19 / 20).saturating_mul(limit) / used;
        let by_bytes = share(self.tx.max_bytes(), too_large.body.len());
        let mut room = by_bytes.min(share(self.tx.max_requests(), too_large.requests)).max(1);
        tabs.retain_mut(|tab| {
            let had_room = room > 0;
            if !self.batches[tab.batch].is_atomic() {
                tab.chains = tab.chains.min(room);
            }
            room = room.saturating_sub(self.pieces(tab));
            had_room
        });
    }

    /// Finds a way to send the commit of a delta that is past the usual limits, or else gives the delta up.
    fn fit_delta(
        &mut self,
        tab: &VerifiedTab,
        plans: Vec<PlannedTab>,
        commit: Commit,
        chosen: Guard,
    ) -> Step<Prepared> {
        let flushing = &self.batches[tab.batch];
        let max_bytes = delta::max_oversize_bytes(self.tx, &flushing.batch);
        let fits = |bytes: usize| bytes <= max_bytes && commit.requests <= API_MAX_REQUESTS;
        if fits(commit.body.len()) {
            return Ok(Prepared::Ready(plans, Some(Box::new(commit))));
        }
        // The expected cells of scattered rows take about a third of their commit.
        if let Guard::Precondition(Precondition { comparisons, .. }) = chosen
            && fits(commit.body.len() / 3 * 2)
        {
            let to_stage = self.comparisons_to_stage(flushing, comparisons);
            if !to_stage.is_empty() {
                return Ok(Prepared::StageComparisons(tab.batch, to_stage));
            }
        }
        self.batches[tab.batch].set_delta(None);
        Err(Reason::MoreRowsNeeded(tab.snapshot.title.clone()).into())
    }

    /// Finds a way to send a commit that is too large and cannot be split. Returns `None` if it must be planned again.
    fn fit_indivisible(
        &mut self,
        tab: &mut VerifiedTab,
        plans: Vec<PlannedTab>,
        commit: Commit,
        chosen: Guard,
    ) -> Step<Option<Prepared>> {
        let PlannedTab { plan, stage, .. } = &plans[0];
        let tx = &*self.tx;
        let stage_cells = plan.placed.len() as u64 * plan.state.columns.len() as u64;
        if self.wants_stage(tab, &plans[0]) && tx.known().cells() + stage_cells <= tx.settings().max_cells {
            return Ok(Some(Prepared::StageValues(tab.batch, Box::new(plan.state.clone()))));
        }
        let is_scattered = stage.is_none() && commit.requests > self.tx.max_requests() && !plan.placed.is_empty();
        if is_scattered && !tab.rewrites_unchanged {
            tab.rewrites_unchanged = true;
            return Ok(None);
        }
        if let Guard::Precondition(Precondition { comparisons, .. }) = chosen {
            // With room for only a few rows at a time, the comparisons alone can pass the limit.
            if comparisons.len() * Comparison::STEPS > self.tx.max_requests() {
                return Err(self.tx.fall_back());
            }
            let to_stage = self.comparisons_to_stage(&self.batches[tab.batch], comparisons);
            if commit.body.len() > self.tx.max_bytes() && !to_stage.is_empty() {
                return Ok(Some(Prepared::StageComparisons(tab.batch, to_stage)));
            }
        }
        Ok(Some(Prepared::Ready(plans, Some(Box::new(commit)))))
    }

    fn wants_stage(&self, tab: &VerifiedTab, planned: &PlannedTab) -> bool {
        planned.stage.is_none() && can_stage(&self.batches[tab.batch], tab, &planned.plan)
    }

    /// A commit that cannot be split has its revision staged, if that would take much of the request.
    fn wants_baseline_staged(&self, tab: &VerifiedTab, PlannedTab { revision, .. }: &PlannedTab) -> bool {
        let flushing = &self.batches[tab.batch];
        flushing.is_atomic()
            && !self.tx.is_dry_run()
            && revision.bytes() > self.tx.max_bytes() / 4
            && u64::from(revision.slots) * 4 <= self.scratch_room()
            && flushing.staging.may_stage_baseline()
            && flushing.staging.baseline_stage(self.tx.known(), revision).is_none()
    }

    /// Whether the comparisons of a commit that cannot be split must be staged, which shows without building it.
    fn is_surely_too_large(&self, tab: &VerifiedTab, comparisons: &[Comparison]) -> bool {
        let flushing = &self.batches[tab.batch];
        let rows = comparisons.iter().filter(|it| can_stage_comparison(flushing, it)).map(|it| it.rows() as usize);
        flushing.is_atomic()
            && comparisons.len() * Comparison::STEPS <= self.tx.max_requests()
            && self.has_room_to_stage(comparisons)
            && rows.sum::<usize>() * MIN_COMPARED_ROW_BYTES > self.tx.max_bytes()
    }

    fn has_room_to_stage(&self, comparisons: &[Comparison]) -> bool {
        comparisons.iter().map(Comparison::cells).sum::<u64>() <= self.scratch_room()
    }

    /// The large comparisons that are not staged yet, if the spreadsheet can hold them all at once.
    fn comparisons_to_stage(&self, flushing: &FlushingBatch, mut comparisons: Vec<Comparison>) -> Vec<Comparison> {
        let has_room = self.has_room_to_stage(&comparisons);
        comparisons.retain(|comparison| has_room && can_stage_comparison(flushing, comparison));
        comparisons
    }
}

fn can_stage_comparison(flushing: &FlushingBatch, comparison: &Comparison) -> bool {
    flushing.staging.may_stage_comparisons()
        && comparison.rows() >= MIN_STAGED_ROWS
        && !flushing.staging.comparisons.contains_key(&comparison.digest())
}

/// A stage is pasted into place, which a filter that cannot be lifted would spoil.
fn allows_stage(flushing: &FlushingBatch, tab: &VerifiedTab) -> bool {
    (tab.is_bulk || (flushing.is_atomic() && flushing.delta.is_none())) && tab.snapshot.filter != TabFilter::Fixed
}

fn can_stage(flushing: &FlushingBatch, tab: &VerifiedTab, plan: &Plan) -> bool {
    allows_stage(flushing, tab) && plan.stores_changes() && !plan.placed.is_empty()
}

/// What is kept of a round's plans while their commit is sent. The next batch fills meanwhile, and can use the memory
/// that the plans and the snapshots took.
#[derive(Default)]
pub struct RoundOutcome {
    pub credits: Vec<CommitCredit>,
    pub updates: Vec<MapUpdate>,
    pub tails: TailRows,
}

/// What to do for one tab once the commit has landed.
pub struct MapUpdate {
    pub sheet: i32,
    pub adds_columns: bool,
    pub change: MapChange,
    pub revision: Revision,
}

pub enum MapChange {
    Rows(RowUpdate),
    /// The plan only put the header back in its place, and its batch is still to do.
    HeaderRestored {
        warnings: Vec<String>,
    },
}

pub fn outcome_of(tabs: Vec<VerifiedTab>, plans: Vec<PlannedTab>) -> RoundOutcome {
    let mut outcome = RoundOutcome::default();
    for (tab, PlannedTab { plan, stage, tail, revision, .. }) in tabs.into_iter().zip(plans) {
        let sheet = plan.state.sheet;
        let merges = plan.merges_in_the_way(&tab.snapshot, stage.is_some());

        let stores_changes = plan.stores_changes();
        let rows = RowUpdate {
            height: plan.size(&tab.snapshot).0,
            closed_gaps: plan.tally.swapped + plan.tally.added + plan.deleted_rows.len() as u64 > plan.tally.deleted,
            header: plan.header.row(),
            end: plan.end,
            inserted: plan.inserted,
            keys: plan.keys,
            deleted_rows: plan.deleted_rows,
            sort: plan.sort,
        };
        let warnings = plan.warnings.into_iter().chain(merges.iter().map(split_merge_warning));
        let warnings = warnings.map(|warning| format!("tab {:?}: {warning}", tab.snapshot.title)).collect();
        let change = if stores_changes {
            let (tally, differences) = (plan.tally, plan.differences);
            outcome.credits.push(CommitCredit { batch: tab.batch, chains: tab.chains, tally, differences, warnings });
            MapChange::Rows(rows)
        } else {
            MapChange::HeaderRestored { warnings }
        };
        outcome.tails.extend(tail.map(|rows| (sheet, rows)));
        outcome.updates.push(MapUpdate { sheet, adds_columns: !plan.tags.is_empty(), change, revision });
    }
    outcome
}

fn split_merge_warning(merge: &Area<PlannedRow>) -> String {
    let corner = merge.columns.start.a1(merge.rows.start);
    format!("the merged cells at {corner} are split, since each record needs cells of its own")
}

/// The entries of `Removed` that the plans restore.
fn restored(changed: &[(&VerifiedTab, &PlannedTab)]) -> Fates {
    let mut fates: Fates = changed.iter().flat_map(|(_, planned)| planned.restored.iter().copied()).collect();
    fates.sort_unstable();
    fates
}
