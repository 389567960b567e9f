//! One flush: bind, verify, plan, commit. After any surprise it starts again from what the spreadsheet holds.

use std::collections::BTreeMap;

use super::bind::Binding;
use super::commit::{self, Commit, Extras, Origin, Part};
use super::requests::Requests;
use super::send::Endurance;
use super::task::{Attempt, Report, Share, Task};
use super::{Halt, Safeguard, Step, Store, notices};
use crate::batch::{Batch, Chain};
use crate::cell::Row;
use crate::change::BLANK_CELL_BYTES;
use crate::error::{Error, Kind, Result};
use crate::ledger::TabState;
use crate::plan::{self, Plan};
use crate::rowmap::Header;
use crate::snapshot::Snapshot;

/// A task's tab, verified, with as many of its chains as this round takes.
struct Slot {
    task: usize,
    chains: usize,
    binding: Binding,
    snapshot: Snapshot,
}

enum Prepared {
    /// With no commit if nothing would change.
    Plans(Vec<Plan>, Option<Box<Commit>>),
    /// A task must be staged first, for a tab in this state.
    Stage(usize, Box<TabState>),
}

impl Store {
    /// Makes each batch's tab if it is missing. Batches too large for one request take several commits.
    pub async fn flush(&mut self, batches: Vec<Batch>) -> Result<Report> {
        let mut tasks: Vec<_> = batches.into_iter().map(Task::new).collect();
        let (mut attempts, mut endurance) = (Vec::new(), Endurance::default());
        self.bare = false;
        // A live rival's stage is spared unless the room may be needed.
        if self.book.cells() * 2 > self.settings.max_cells {
            tasks.iter().for_each(|task| self.give_up_stages(Some(&task.batch.stream.tab)));
        }
        let outcome = loop {
            match self.round(&mut tasks, &mut attempts).await {
                Ok(()) if tasks.iter().all(Task::is_done) => break Ok(()),
                Ok(()) => endurance = Endurance::default(),
                Err(halt) => {
                    if let Err(error) = self.endure(halt, &mut endurance).await {
                        break Err(error);
                    }
                }
            }
        };
        for task in &tasks {
            self.sizes.sample(&task.batch);
            self.remember_progress(&task.batch.stream);
            self.unwanted_stages.extend(task.staged.as_ref().map(|staged| staged.sheet));
            self.give_up_stages(Some(task.batch.stream.tab.as_str()).filter(|_| task.is_done()));
        }
        if outcome.is_ok() && !tasks.is_empty() {
            self.warn_near_limits();
        }
        outcome.map(|()| tasks.into_iter().map(|task| task.outcome).collect())
    }

    /// Brings the book up to date as far as is needed, and leaves no commit unjudged.
    pub(super) async fn catch_up(&mut self, needs_tab: bool) -> Step<()> {
        if self.needs_survey || (needs_tab && !self.has_fresh_survey()) {
            self.survey().await?;
        }
        self.settle().await?;
        // Damage counts as mended once its notice is gone, which only a fresh list of the tabs can show.
        if self.tabs().any(|state| state.damage.is_some()) && !self.has_fresh_survey() {
            return Err(self.survey_again());
        }
        Ok(())
    }

    async fn round(&mut self, tasks: &mut [Task], attempts: &mut Vec<Attempt>) -> Step<()> {
        self.catch_up(tasks.iter().any(|task| self.own_tab(&task.batch.stream).is_none())).await?;
        self.account_for(attempts, tasks);
        tasks.iter().try_for_each(|task| self.check_tab(&task.batch.stream))?;
        for task in
            tasks.iter_mut().filter(|task| task.batch.stream.refreshed_at.is_some() && task.batch.progress.is_some())
        {
            // Another process has stored this very snapshot.
            if self.progress(&task.batch.stream) == task.batch.progress.as_ref() {
                task.skip();
            }
        }
        for task in tasks.iter_mut() {
            self.check_progress(&task.batch.stream)?;
            self.sift(task).await?;
        }
        if tasks.iter().all(Task::is_done) {
            return Ok(());
        }

        let mut slots = self.verify(tasks, !attempts.is_empty()).await?;
        let (mut plans, commit) = match self.prepare(tasks, &mut slots, !attempts.is_empty())? {
            Prepared::Plans(plans, commit) => (plans, commit),
            Prepared::Stage(task, state) => {
                drop(slots);
                let Task { staged, batch, .. } = &mut tasks[task];
                return self.stage(staged, batch, *state).await;
            }
        };
        slots.iter().zip(&plans).for_each(|(slot, plan)| self.choose_sifting(plan, &slot.snapshot, slot.chains));
        let share = |(slot, plan): (&Slot, &mut Plan)| Share {
            task: slot.task,
            sheet: plan.state.sheet,
            chains: (!plan.preliminary).then_some(slot.chains),
            tally: plan.tally,
            differences: std::mem::take(&mut plan.differences),
            rescued: plan.rescued.clone(),
        };
        let shares: Vec<_> = slots.iter().zip(&mut plans).map(share).collect();
        let sizes: Vec<_> = slots
            .iter()
            .zip(&plans)
            .map(|(slot, plan)| (slot.snapshot.title.clone(), plan.size(&slot.snapshot).0))
            .collect();
        // The next batch fills while the commit is sent, and can use this memory. Nothing below may read `edits`.
        drop(slots);
        plans.iter_mut().for_each(|plan| plan.edits = Vec::new());

        let shares = match commit {
            None => shares,
            Some(commit) => {
                attempts.push(Attempt { stamp: commit.stamp.clone(), shares });
                if !self.send(*commit, self.book.seen_at).await? {
                    return Err(Halt::Again);
                }
                // It took the marker's id, so no earlier attempt can land any more.
                std::mem::take(attempts).pop().map(|attempt| attempt.shares).unwrap_or_default()
            }
        };
        shares.into_iter().for_each(|share| tasks[share.task].credit(share));
        if self.settings.dry_run {
            let misplaced =
                Error::new(Kind::Sheet, "the tab's header is missing or out of place, so a dry run cannot plan")
                    .advise("A real run puts it back.");
            return if plans.iter().any(|plan| plan.preliminary) { Err(misplaced.into()) } else { Ok(()) };
        }
        let any_preliminary = plans.iter().any(|plan| plan.preliminary);
        for (plan, (title, height)) in plans.into_iter().zip(sizes) {
            plan.warnings.iter().for_each(|warning| tracing::warn!("tab {title:?}: {warning}"));
            self.follow(plan, height);
        }
        if any_preliminary { Err(Halt::Again) } else { Ok(()) }
    }

    /// Reads the markers for the fate of each attempt. One that may yet land stays in the list.
    fn account_for(&self, attempts: &mut Vec<Attempt>, tasks: &mut [Task]) {
        let has_landed = |attempt: &Attempt| self.book.markers.iter().any(|marker| marker.flush == attempt.stamp.flush);
        if let Some(at) = attempts.iter().position(|attempt| self.uses(Safeguard::Marker) && has_landed(attempt)) {
            let Attempt { stamp, shares } = std::mem::take(attempts).swap_remove(at);
            for share in shares {
                let task = &mut tasks[share.task];
                if self.verdict(&stamp.flush, share.sheet) == Some(true) {
                    task.rescued.extend(share.rescued);
                } else {
                    task.credit(share);
                }
            }
        }
        attempts.retain(|attempt| attempt.stamp.sequence > self.book.ledger.sequence);
    }

    /// Whether a repair undid a flush's writes to a tab, if there was one. The last repair counts.
    fn verdict(&self, flush: &str, sheet: i32) -> Option<bool> {
        let mut verdicts = self.book.markers.iter().rev().filter_map(|marker| marker.verdict.as_ref());
        verdicts.find(|verdict| verdict.flush == flush && verdict.sheet == sheet).map(|verdict| verdict.undone)
    }

    /// Takes about one request's worth of chains, and reads the rows that they touch in one call.
    async fn verify(&mut self, tasks: &[Task], has_open_attempts: bool) -> Step<Vec<Slot>> {
        let (mut slots, mut room) =
            (Vec::new(), if self.settings.dry_run { usize::MAX } else { self.settings.max_request_bytes });
        let sequence = self.book.ledger.sequence;
        for (at, task) in tasks.iter().enumerate().filter(|(_, task)| !task.is_done()) {
            if room == 0 {
                break;
            }
            let binding = self.bind(&task.batch.stream, task.left()).await?;
            let fields = task.left().iter().map(|chain| chain.last().fields.len());
            // A record takes a whole row, however few fields it has.
            let blank_row = BLANK_CELL_BYTES * fields.fold(binding.state.columns.len(), usize::max);
            let fits = |chain: &&Chain| {
                let had_room = room > 0;
                room = room.saturating_sub(chain.weight().max(blank_row));
                had_room || task.batch.stream.is_atomic()
            };
            let chains = task.left().iter().take_while(fits).count();
            slots.push(Slot { task: at, chains, binding, snapshot: Snapshot::default() });
        }
        self.map_tabs(&slots.iter().map(|slot| &slot.binding).collect::<Vec<_>>()).await?;

        let mut wanted = BTreeMap::new();
        for slot in slots.iter().filter(|slot| slot.binding.origin != Origin::New) {
            let (task, sheet) = (&tasks[slot.task], slot.binding.state.sheet);
            wanted.insert(sheet, plan::rows_to_read(&self.maps[&sheet], &task.left()[..slot.chains], task.slack));
        }
        let mut snapshots = self.read_rows(&wanted).await?;
        let mut all_current = true;
        for slot in &mut slots {
            let (sheet, title) = (slot.binding.state.sheet, slot.binding.state.name.clone());
            let new = || Snapshot {
                title,
                height: 1,
                width: 1,
                frozen_rows: 1,
                rows: [(0, Row::default())].into(),
                ..Snapshot::default()
            };
            slot.snapshot = snapshots.remove(&sheet).unwrap_or_else(new);
            if !self.is_current(slot) && self.uses(Safeguard::Verify) {
                self.outdated.insert(sheet);
                all_current = false;
            }
        }
        let verified = self.book.ledger.sequence;
        let makes_tab = slots.iter().any(|slot| slot.binding.origin != Origin::Ours);
        if !all_current || (verified != sequence && (has_open_attempts || makes_tab)) {
            return Err(Halt::Again);
        }
        // A rival's commit to other tabs needs judging, but leaves this read good unless yet another follows.
        self.settle().await?;
        if self.book.ledger.sequence == verified { Ok(slots) } else { Err(Halt::Again) }
    }

    fn is_current(&self, slot: &mut Slot) -> bool {
        let state = &slot.binding.state;
        let stored = self.book.sheet(state.sheet).and_then(|sheet| sheet.state.as_ref());
        let still_bound = match &slot.binding.found {
            None => stored == Some(state),
            Some(found) => {
                slot.snapshot.positions.clone_from(&found.positions);
                let entered = |row: &Row| {
                    row.cells()
                        .map(|(at, cell)| (at, cell.value.clone()))
                        .filter(|cell| !cell.1.is_blank())
                        .collect::<Vec<_>>()
                };
                stored.is_none() && slot.snapshot.rows.get(&found.header).map(entered) == Some(entered(&found.labels))
            }
        };
        still_bound && plan::is_current(&self.maps[&state.sheet], state, &slot.snapshot)
    }

    /// Plans every slot, with fewer chains until the request fits. There is no commit if nothing would change,
    /// unless `fence` asks for one to shut out an attempt that may yet land.
    fn prepare(&mut self, tasks: &mut [Task], slots: &mut Vec<Slot>, fence: bool) -> Step<Prepared> {
        let mut spent_body = std::mem::take(&mut self.spent_body);
        loop {
            let (mut plans, mut stages) = (Vec::new(), Vec::new());
            for slot in slots.iter() {
                let (task, tab) = (&mut tasks[slot.task], self.tab(&slot.binding, &slot.snapshot));
                let planned = plan::plan(&task.batch.stream, tab, &task.left()[..slot.chains], self.settings.describe);
                let Some(mut plan) =
                    planned.map_err(|error| error.at(format_args!("tab {:?}", slot.snapshot.title)))?
                else {
                    task.slack = task.slack.saturating_mul(8);
                    return Err(Halt::Again);
                };
                plan.rescued.retain(|cell| !task.rescued.contains(cell));
                if !plan.rescued.is_empty()
                    && (self.bare || self.book.cells() + notices::most_cells(&plan.rescued) > self.settings.max_cells)
                {
                    plan.give_up_blank_rows(tab);
                }
                plan.state.name.clone_from(&task.batch.stream.tab);
                if slot.chains == task.left().len() && !plan.preliminary {
                    plan.state.damage.take_if(|_| task.batch.completes);
                    plan.state.progress = task.batch.progress.clone().or(plan.state.progress);
                }
                let stage = self.ready_stage(task.staged.as_ref(), &plan.state).filter(|_| !plan.preliminary);
                if stage.is_some() {
                    plan.rewrite_placed_rows();
                } else if task.batch.stream.is_atomic()
                    && !self.settings.dry_run
                    && plan.weight() > self.settings.max_request_bytes
                {
                    return Ok(Prepared::Stage(slot.task, Box::new(plan.state)));
                }
                stages.push(stage);
                plans.push(plan);
            }
            if plans.iter().any(|plan| !plan.rescued.is_empty()) && self.book.surveyed_at.is_none() {
                // A rival may have made the `Removed` tab.
                let is_known = self.book.ledger.removed_tab.is_none_or(|id| self.book.sheet(id).is_some());
                if !is_known {
                    return Err(self.survey_again());
                }
            }
            let parts = slots.iter().zip(&plans).zip(&stages).map(|((slot, plan), &stage)| Part {
                stage,
                stream: Some(&tasks[slot.task].batch.stream),
                origin: slot.binding.origin,
                tab: self.tab(&slot.binding, &slot.snapshot),
                plan,
            });
            let parts: Vec<_> = parts.filter(|part| part.plan.changes_anything(part.tab)).collect();
            if parts.is_empty() && !fence {
                return Ok(Prepared::Plans(plans, None));
            }
            let commit = commit::build_in(Requests::reusing(spent_body), &self.context(), &parts, &Extras::default())?;
            let is_atomic = |slot: &Slot| tasks[slot.task].batch.stream.is_atomic();
            let pieces = |slot: &Slot| if is_atomic(slot) { 1 } else { slot.chains.max(1) };
            let (taken, fits) =
                (slots.iter().map(pieces).sum::<usize>(), commit.body.len() <= self.settings.max_request_bytes);
            if self.settings.dry_run {
                return Ok(Prepared::Plans(plans, None));
            }
            if !fits && taken == 1 && is_atomic(&slots[0]) && stages[0].is_none() && !plans[0].placed.is_empty() {
                return Ok(Prepared::Stage(slots[0].task, Box::new(plans.swap_remove(0).state)));
            }
            if fits || taken == 1 {
                return Ok(Prepared::Plans(plans, Some(Box::new(commit))));
            }
            let mut room = (taken * 19 / 20 * self.settings.max_request_bytes / commit.body.len()).max(1);
            spent_body = commit.body;
            slots.retain_mut(|slot| {
                let had_room = room > 0;
                if !is_atomic(slot) {
                    slot.chains = slot.chains.min(room);
                }
                room = room.saturating_sub(pieces(slot));
                had_room
            });
        }
    }

    /// Brings a map up to date with a plan that has landed.
    fn follow(&mut self, plan: Plan, height: u32) {
        let sheet = plan.state.sheet;
        let stamp = self.book.sheet(sheet).and_then(|sheet| sheet.state.as_ref()).map(|state| state.stamp.clone());
        let (Some(map), Some(stamp)) = (self.maps.get_mut(&sheet), stamp) else { return };
        if plan.preliminary {
            self.outdated.insert(sheet);
            return;
        }
        if !plan.tags.is_empty() {
            self.sifters.remove(&sheet);
        }
        let before = map.outline.clone();
        // Looking for gaps visits every row, which most commits must not pay for.
        if map.outline.gaps_unchecked {
            let found_gaps = plan.tally.swapped + plan.tally.added + plan.removed.len() as u64 > plan.tally.deleted;
            map.outline.gaps_unchecked = found_gaps && map.gaps().nth(plan::MOST_GAPS).is_some();
        }
        map.apply(&plan.inserted, plan.keys, &plan.removed);
        map.outline.header = plan.header.row().map_or(Header::Missing, Header::Tagged);
        (map.outline.stamp, map.outline.height, map.outline.end) = (stamp, height, plan.end);
        if map.outline != before {
            self.unsaved.insert(sheet);
        }
    }
}
