//! Turns verified tabs into one commit that fits the limits, or says what must be staged first. It makes no call.

use std::collections::BTreeMap;

use super::planner::{BatchEnd, Options};
use super::progress::{CommitCredit, FlushingBatch};
use super::verify::{TailRows, VerifiedTab, Verifier};
use crate::commit::precondition::{Comparison, Expectation, NoRoom, Precondition, SelfTest};
use crate::commit::{self, Commit, Context, Guard, Origin, TabCommit};
use crate::model::grid::{PlannedRow, Row, Span};
use crate::plan::Plan;
use crate::store::limits::Paste;
use crate::store::retry::{Interrupt, Reason, Step};
use crate::store::row_maps::RowUpdate;
use crate::store::settings::Safeguard;
use crate::store::workbook::Workbook;
use crate::tab::metadata::{SelfTestResult, TabState};
use crate::tab::snapshot::{Area, TabFilter};

/// A comparison of fewer rows travels in its commit.
const MIN_STAGED_ROWS: u32 = 200;
/// What a compared row takes in a request, even if it is blank: its ordinal, twice.
const MIN_COMPARED_ROW_BYTES: usize = 100;

pub struct Preparer<'a> {
    pub workbook: &'a mut Workbook,
    pub verifier: &'a Verifier,
    pub batches: &'a mut [FlushingBatch],
    /// A commit is needed even if nothing would change, to shut out an earlier one that may yet land.
    pub must_commit: bool,
}

pub enum Prepared {
    /// One plan for each tab. There is no commit if nothing would change, or in a dry run.
    Ready(Vec<PlannedTab>, Option<Box<Commit>>),
    /// This batch's values must be staged first, for a tab in this state.
    StageValues(usize, Box<TabState>),
    /// This batch's comparisons must be staged first.
    StageComparisons(usize, Vec<Comparison>),
}

pub struct PlannedTab {
    pub plan: Plan,
    /// The hidden tab that holds the values of the plan's placed rows.
    pub stage: Option<i32>,
    /// If the plan only appends, the rows that the commit's reply will show.
    pub tail: Option<Vec<Span<Row>>>,
}

/// How a commit will be kept from landing on changed rows.
enum ChosenGuard {
    Precondition(Precondition),
    ReplyCheck,
    NotNeeded,
}

impl Preparer<'_> {
    /// Plans every tab, with fewer chains each time until the commit fits.
    pub fn prepare(mut self, tabs: &mut Vec<VerifiedTab>) -> Step<Prepared> {
        loop {
            let plans = tabs.iter().map(|tab| self.plan(tab)).collect::<Step<Vec<_>>>()?;
            let is_too_heavy = |(tab, planned): &(&VerifiedTab, &PlannedTab)| {
                !self.workbook.session.settings.is_dry_run()
                    && self.wants_stage(tab, planned)
                    && (planned.plan.needs_stage || planned.plan.min_bytes() > self.workbook.max_bytes())
            };
            if let Some((tab, planned)) = tabs.iter().zip(&plans).find(is_too_heavy) {
                return Ok(Prepared::StageValues(tab.batch, Box::new(planned.plan.state.clone())));
            }
            let changes = |(tab, planned): &(&VerifiedTab, &PlannedTab)| {
                planned.plan.changes_anything(self.workbook.tab(&tab.binding, &tab.snapshot))
            };
            let changed: Vec<_> = tabs.iter().zip(&plans).filter(changes).collect();
            if changed.is_empty() && !self.must_commit {
                return Ok(Prepared::Ready(plans, None));
            }
            let chosen = self.choose_guard(&changed)?;
            let staged = self.claim_staged_comparisons(tabs, &chosen);
            let chosen = match (&tabs[..], chosen) {
                ([tab], ChosenGuard::Precondition(guard)) if self.is_surely_too_large(tab, &guard.comparisons) => {
                    let to_stage = self.comparisons_to_stage(&self.batches[tab.batch], guard.comparisons);
                    return Ok(Prepared::StageComparisons(tab.batch, to_stage));
                }
                (_, chosen) => chosen,
            };
            let commit = self.build(&changed, &chosen, &staged)?;
            if self.workbook.session.settings.is_dry_run() {
                return Ok(Prepared::Ready(plans, None));
            }
            if commit.body.len() <= self.workbook.max_bytes() && commit.requests <= self.max_requests() {
                return Ok(Prepared::Ready(plans, Some(Box::new(commit))));
            }
            if tabs.iter().map(|tab| self.pieces(tab)).sum::<usize>() > 1 {
                self.take_fewer_chains(tabs, &commit);
            } else if let Some(prepared) = self.fit_indivisible(&mut tabs[0], plans, commit, chosen)? {
                return Ok(prepared);
            }
        }
    }

    fn plan(&mut self, tab: &VerifiedTab) -> Step<PlannedTab> {
        let workbook = &*self.workbook;
        let flushing = &self.batches[tab.batch];
        let session = &workbook.session;
        let is_simplified = workbook.committer.skips_optional_requests();
        let end = BatchEnd { completes: flushing.batch.completes, cursor: flushing.batch.cursor.as_ref() };
        let options = Options {
            describe: session.settings.describes(),
            copy_rows: !is_simplified && !workbook.is_falling_back(),
            rewrite_unchanged: tab.rewrites_unchanged,
            // The fallback checks the reply against every value that the plan moves.
            stage_above: (allows_stage(flushing, tab) && !workbook.is_falling_back()).then(|| workbook.max_bytes()),
            free_cells: (!is_simplified)
                .then(|| session.settings.max_cells.saturating_sub(session.spreadsheet.cells())),
            returning: &tab.returning,
            end: (tab.chains == flushing.remaining().len()).then_some(end),
        };
        let view = workbook.tab(&tab.binding, &tab.snapshot);
        let planned = super::planner::plan(flushing.stream(), view, &flushing.remaining()[..tab.chains], options);
        let Some(plan) = planned.map_err(|error| error.at(format_args!("tab {:?}", tab.snapshot.title)))? else {
            self.batches[tab.batch].window.widen();
            return Err(Reason::MoreRowsNeeded(tab.snapshot.title.clone()).into());
        };
        // A rival may have made the `Removed` tab.
        let spreadsheet = &session.spreadsheet;
        let knows_removed_tab = spreadsheet.listed_at.is_some()
            || spreadsheet.metadata.removed_tab.is_none_or(|id| spreadsheet.sheet(id).is_some());
        if !plan.archived.is_empty() && !knows_removed_tab {
            return Err(self.workbook.session.restart_with_tab_list(Reason::TabListIsStale));
        }
        Ok(PlannedTab {
            stage: flushing.staging.ready_stage(spreadsheet, &plan.state).filter(|_| can_stage(flushing, tab, &plan)),
            tail: self.verifier.tail_rows(workbook, flushing, tab, &plan),
            plan,
        })
    }

    fn build(
        &mut self,
        changed: &[(&VerifiedTab, &PlannedTab)],
        chosen: &ChosenGuard,
        staged: &BTreeMap<u64, i32>,
    ) -> Step<Commit> {
        let guard = match chosen {
            ChosenGuard::Precondition(precondition) => Guard::Precondition(precondition, staged),
            ChosenGuard::ReplyCheck => Guard::ReplyCheck,
            ChosenGuard::NotNeeded => Guard::None,
        };
        let parts: Vec<_> = changed.iter().map(|&(tab, planned)| self.part(tab, planned)).collect();
        let context = self.context(!parts.is_empty(), chosen);
        match commit::build_plans(&context, &parts, guard) {
            Ok(commit) => Ok(commit),
            Err(over_the_cap) => {
                self.workbook.committer.confirm_shortage(&mut self.workbook.session)?;
                Err(over_the_cap.into())
            }
        }
    }

    fn part<'a>(&'a self, tab: &'a VerifiedTab, planned: &'a PlannedTab) -> TabCommit<'a> {
        TabCommit {
            origin: tab.binding.origin,
            tab: self.workbook.tab(&tab.binding, &tab.snapshot),
            plan: &planned.plan,
            stream: self.batches[tab.batch].stream(),
            stage: planned.stage,
            tail: planned.tail.clone().unwrap_or_default(),
            removed: tab.removed.as_deref(),
        }
    }

    /// A self-test that is due is recorded as passed. It runs just before the commit, which is sent only if it passes.
    fn context(&self, has_parts: bool, chosen: &ChosenGuard) -> Context<'_> {
        let context = self.workbook.committer.context(&self.workbook.session);
        let is_testable = matches!(chosen, ChosenGuard::Precondition(_))
            || (has_parts && self.scratch_room() >= SelfTest::CELLS && !self.workbook.is_falling_back());
        let passed = is_testable.then(|| SelfTestResult { time: context.now.as_second(), passed: true });
        Context { self_test: context.self_test.or(passed), ..context }
    }

    fn choose_guard(&mut self, changed: &[(&VerifiedTab, &PlannedTab)]) -> Step<ChosenGuard> {
        let existing = changed.iter().filter(|(tab, _)| tab.binding.origin != Origin::New);
        let expect = |(tab, planned): &(&VerifiedTab, &PlannedTab)| {
            Expectation::new(self.workbook.tab(&tab.binding, &tab.snapshot), &planned.plan, planned.stage.is_some())
        };
        let mut expectations: Vec<_> = existing.filter_map(expect).collect();
        let removed = changed.iter().find_map(|(tab, _)| tab.removed.as_deref());
        let plans = changed.iter().map(|(_, planned)| &planned.plan);
        expectations.extend(removed.and_then(|removed| crate::removed::restore::expectation(removed, plans)));
        let settings = &self.workbook.session.settings;
        if expectations.is_empty() || settings.is_dry_run() || !settings.uses(Safeguard::Precondition) {
            return Ok(ChosenGuard::NotNeeded);
        }
        if self.workbook.is_falling_back() {
            self.workbook.committer.protection.warn_of_fallback(&self.workbook.session);
            return Ok(ChosenGuard::ReplyCheck);
        }
        Precondition::new(expectations, self.scratch_room())
            .map(ChosenGuard::Precondition)
            .map_err(|NoRoom| self.fall_back())
    }

    /// Gives up the precondition for lack of room. The fallback needs a read of its own.
    fn fall_back(&mut self) -> Interrupt {
        let Workbook { session, committer, .. } = &mut *self.workbook;
        committer.confirm_shortage(session).err().unwrap_or_else(|| {
            if !committer.protection.lift_room_limit() {
                committer.protection.note_lack_of_room();
            }
            Reason::ProtectionChanged.into()
        })
    }

    /// How many cells a precondition may take. Scratch tabs that we have staged count as free.
    fn scratch_room(&self) -> u64 {
        let Workbook { session, committer, .. } = &*self.workbook;
        let staged = self.batches.iter().flat_map(|flushing| flushing.staging.comparisons.values());
        let reusable = staged.chain(&committer.unwanted_stages).filter_map(|&sheet| session.spreadsheet.sheet(sheet));
        let used = session.spreadsheet.cells().saturating_sub(reusable.map(|sheet| sheet.cells()).sum());
        committer.protection.room(session.settings.max_cells.saturating_sub(used))
    }

    /// The staged scratch tabs that the precondition can use, by digest. The others are given up.
    fn claim_staged_comparisons(&mut self, tabs: &[VerifiedTab], chosen: &ChosenGuard) -> BTreeMap<u64, i32> {
        let Workbook { session, committer, .. } = &mut *self.workbook;
        let needed =
            if let ChosenGuard::Precondition(precondition) = chosen { &precondition.comparisons[..] } else { &[] };
        let mut usable = BTreeMap::new();
        for tab in tabs {
            self.batches[tab.batch].staging.comparisons.retain(|&digest, &mut sheet| {
                let is_usable = session.spreadsheet.sheet(sheet).is_some()
                    && !committer.unwanted_stages.contains(&sheet)
                    && needed.iter().any(|comparison| comparison.digest() == digest);
                if is_usable {
                    usable.insert(digest, sheet);
                } else {
                    committer.unwanted_stages.insert(sheet);
                }
                is_usable
            });
        }
        usable
    }

    /// Into how many parts a tab's changes can be split.
    fn pieces(&self, tab: &VerifiedTab) -> usize {
        if self.batches[tab.batch].stream().is_atomic() { 1 } else { tab.chains.max(1) }
    }

    fn max_requests(&self) -> usize {
        self.workbook.committer.size.requests()
    }

    /// Keeps as many chains as should fit, going by the size of a commit that did not.
    fn take_fewer_chains(&self, tabs: &mut Vec<VerifiedTab>, too_large: &Commit) {
        let pieces: usize = tabs.iter().map(|tab| self.pieces(tab)).sum();
        let share = |limit: usize, used: usize| (pieces * 19 / 20).saturating_mul(limit) / used;
        let by_bytes = share(self.workbook.max_bytes(), too_large.body.len());
        let mut room = by_bytes.min(share(self.max_requests(), too_large.requests)).max(1);
        tabs.retain_mut(|tab| {
            let had_room = room > 0;
            if !self.batches[tab.batch].stream().is_atomic() {
                tab.chains = tab.chains.min(room);
            }
            room = room.saturating_sub(self.pieces(tab));
            had_room
        });
    }

    /// Finds a way to send a commit that is too large and cannot be split. Returns `None` if it must be planned again.
    fn fit_indivisible(
        &mut self,
        tab: &mut VerifiedTab,
        plans: Vec<PlannedTab>,
        commit: Commit,
        chosen: ChosenGuard,
    ) -> Step<Option<Prepared>> {
        let PlannedTab { plan, stage, .. } = &plans[0];
        let session = &self.workbook.session;
        let stage_cells = plan.placed.len() as u64 * plan.state.columns.len() as u64;
        if self.wants_stage(tab, &plans[0]) && session.spreadsheet.cells() + stage_cells <= session.settings.max_cells {
            return Ok(Some(Prepared::StageValues(tab.batch, Box::new(plan.state.clone()))));
        }
        let is_scattered = stage.is_none() && commit.requests > self.max_requests() && !plan.placed.is_empty();
        if is_scattered && !tab.rewrites_unchanged {
            tab.rewrites_unchanged = true;
            return Ok(None);
        }
        if let ChosenGuard::Precondition(Precondition { comparisons, .. }) = chosen {
            // With room for only a few rows at a time, the comparisons alone can pass the limit.
            if comparisons.len() * Comparison::STEPS > self.max_requests() {
                return Err(self.fall_back());
            }
            let to_stage = self.comparisons_to_stage(&self.batches[tab.batch], comparisons);
            if commit.body.len() > self.workbook.max_bytes() && !to_stage.is_empty() {
                return Ok(Some(Prepared::StageComparisons(tab.batch, to_stage)));
            }
        }
        Ok(Some(Prepared::Ready(plans, Some(Box::new(commit)))))
    }

    fn wants_stage(&self, tab: &VerifiedTab, planned: &PlannedTab) -> bool {
        planned.stage.is_none() && can_stage(&self.batches[tab.batch], tab, &planned.plan)
    }

    /// Whether the comparisons of a commit that cannot be split must be staged, which shows without building it.
    fn is_surely_too_large(&self, tab: &VerifiedTab, comparisons: &[Comparison]) -> bool {
        let flushing = &self.batches[tab.batch];
        let rows = comparisons.iter().filter(|it| can_stage_comparison(flushing, it)).map(|it| it.rows() as usize);
        flushing.stream().is_atomic()
            && comparisons.len() * Comparison::STEPS <= self.max_requests()
            && self.has_room_to_stage(comparisons)
            && rows.sum::<usize>() * MIN_COMPARED_ROW_BYTES > self.workbook.max_bytes()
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
    flushing.stream().is_atomic() && tab.snapshot.filter != TabFilter::Fixed
}

fn can_stage(flushing: &FlushingBatch, tab: &VerifiedTab, plan: &Plan) -> bool {
    allows_stage(flushing, tab) && plan.stores_changes() && !plan.placed.is_empty()
}

#[derive(Default)]
pub struct RoundOutcome {
    pub credits: Vec<CommitCredit>,
    pub updates: Vec<MapUpdate>,
    pub tails: TailRows,
    pub paste: Paste,
}

/// What to do for one tab once the commit has landed.
pub struct MapUpdate {
    pub sheet: i32,
    pub adds_columns: bool,
    pub change: MapChange,
}

pub enum MapChange {
    Rows(RowUpdate),
    /// The plan only put the header back in its place, and its batch is still to do.
    HeaderRestored {
        warnings: Vec<String>,
    },
}

pub fn from_round(tabs: Vec<VerifiedTab>, plans: Vec<PlannedTab>) -> RoundOutcome {
    let mut outcome = RoundOutcome::default();
    for (tab, PlannedTab { plan, stage, tail }) in tabs.into_iter().zip(plans) {
        let sheet = plan.state.sheet;
        let merges = plan.merges_in_the_way(&tab.snapshot, stage.is_some());
        if stage.is_some() {
            outcome.paste.titles.push(tab.snapshot.title.clone());
            outcome.paste.cells += (plan.placed.len() * plan.state.columns.len()) as u64;
        }
        let stores_changes = plan.stores_changes();
        let rows = RowUpdate {
            height: plan.size(&tab.snapshot).0,
            closed_gaps: plan.tally.swapped + plan.tally.added + plan.deleted_rows.len() as u64 > plan.tally.deleted,
            header: plan.header.row(),
            end: plan.end,
            inserted: plan.inserted,
            keys: plan.keys,
            deleted_rows: plan.deleted_rows,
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
        outcome.updates.push(MapUpdate { sheet, adds_columns: !plan.tags.is_empty(), change });
    }
    outcome
}

fn split_merge_warning(merge: &Area<PlannedRow>) -> String {
    let corner = merge.columns.start.a1(merge.rows.start);
    format!("the merged cells at {corner} are split, since each record needs cells of its own")
}
