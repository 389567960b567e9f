//! The steps of planning one tab, in order. Nothing here does I/O or reads a clock.

#[cfg(test)]
pub mod tests;

use std::borrow::Cow;

use jiff::Timestamp;

use super::ownership;
use crate::baseline::replay::{self, Seen};
use crate::baseline::{Baseline, Log, Revision, Room};
use crate::commit::Origin;
use crate::error::Result;
use crate::load::mass_delete;
use crate::load::old_rows::{self, OldRows};
use crate::model::batch::{Chain, Intent, RunMark};
use crate::model::cell::Value;
use crate::model::change::Op;
use crate::model::edit::Orders;
use crate::model::grid::{Row, Span};
use crate::model::stream::{Compaction, NewRows, Stream};
use crate::plan::classify::RowClassifier;
use crate::plan::edits::{Plan, Tab};
use crate::plan::layout::Layout;
use crate::plan::people::copies::{self, CopyLimits};
use crate::plan::people::{protected, tables};
use crate::plan::render::{self, RowWriting};
use crate::plan::resolve::{self, Overruled, RowChanges};
use crate::plan::{column_changes, compact, currency_formats, describe, header, renames, reorder, replace, top};
use crate::removed::{self, Archive, Fates, Returning};
use crate::selection::hidden::Hidden;
use crate::selection::rows as selected;
use crate::tab::metadata::TabState;
use crate::write_back::columns::track as track_editable;
use crate::write_back::rows::merge_rows;

#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub intent: Intent,
    pub origin: Origin,
    pub now: Timestamp,
    /// List each record that changes.
    pub describe: bool,
    /// Move rows with `copyPaste`, which takes everything along. A paste skips a hidden row without an error, so
    /// this is safe only behind the precondition.
    pub copy_rows: bool,
    /// Write unchanged cells too, so that neighbouring rows share one request.
    pub rewrite_unchanged: bool,
    /// A batch whose values take more bytes than this will be staged. It is `None` if there can be no stage.
    pub stage_above: Option<usize>,
    /// How many cells the spreadsheet can still take. It is unknown once the API keeps refusing our commits.
    pub free_cells: Option<u64>,
    pub baseline: &'a Log,
    /// The size of a request, which bounds the baseline's part of it.
    pub max_bytes: usize,
    pub run: Option<RunMark>,
    pub orders: Option<&'a Orders>,
    /// All of a `replace`, if the chains are only those that change something.
    pub whole_load: Option<&'a [Chain]>,
    /// What the `Removed` tab holds for records that have no row.
    pub returning: &'a Returning,
    /// The chains are the last of their batch.
    pub end: Option<BatchEnd<'a>>,
}

impl Options<'_> {
    fn room(&self) -> Room {
        Room { request_bytes: self.max_bytes, free_cells: self.free_cells }
    }
}

/// What is stored with the last changes of a batch.
#[derive(Clone, Copy)]
pub struct BatchEnd<'a> {
    /// The input was the whole data, so a stopped tab is mended.
    pub completes: bool,
    /// More of the input was waiting when the batch was taken.
    pub is_cut_off: bool,
    pub cursor: Option<&'a serde_json::Value>,
}

/// A tab's plan, with what it does to the `Removed` tab and to the baseline.
pub struct Planned {
    pub plan: Plan,
    pub archive: Archive,
    pub restored: Fates,
    pub revision: Revision,
}

/// Plans the commit that stores `chains` in `tab`. Returns `None` if more rows around the end of the data must be read.
pub fn plan(stream: &Stream, tab: Tab<'_>, chains: &[Chain], options: Options<'_>) -> Result<Option<Planned>> {
    // 1. A header that is missing or out of place is repaired in a commit of its own.
    let repair = |plan| {
        Ok(Some(Planned {
            plan,
            archive: Archive::default(),
            restored: Fates::new(),
            revision: options.baseline.revise(Default::default(), 0, options.room()),
        }))
    };
    let Some(header) = tab.map.outline.header.row() else { return repair(header::restore(stream, tab)) };
    let named_rows = rows_named_by(chains, tab);
    if let Some(plan) = header::move_above_records(stream, tab, header, &named_rows) {
        return repair(plan);
    }

    // 2. Give each field a column, and find where the records end.
    let mut plan = Plan::new(stream, tab);
    if !matches!(options.intent, Intent::Upkeep | Intent::Review(_)) {
        ownership::claim(stream, chains, &mut plan.state)?;
    }
    // The rows that a plan leaves as they are keep their columns' types.
    let intent = if options.whole_load.is_some() { Intent::Mirror } else { options.intent };
    let columns = column_changes::plan_columns(stream, intent, tab, chains, header, &mut plan)?;
    track_editable(stream, &columns, options.orders.is_some(), &mut plan);
    let mut baseline =
        Baseline::new(options.baseline, options.origin, stream, options.intent, tab, &plan.state, &columns);
    let lines = baseline.peoples_lines(header);
    let Ok(rows) = RowClassifier::new(&plan.state, tab, &columns, header, named_rows, lines) else { return Ok(None) };
    // A `replace` without a key is refused for one formula that is taken to be a record's own.
    let rows =
        if options.intent == Intent::Replace && stream.key.is_empty() { rows.with_formulas_from_top() } else { rows };
    let stored_rows = Span::new(header + 1, rows.end).len();
    tables::check_values(&rows, chains)?;

    // 3. Sort the changes into appends, updates and deletes, and decide where every record ends up.
    let seen = options.run.map(|run| baseline.replay().follow(stream, run, chains, options.end.is_some()));
    let fresh = without_replayed(stream, &rows, chains, seen, &mut plan.warnings);
    let (replayed, chains) = (chains.len() - fresh.len(), &*fresh);
    let Some((changes, mut layout)) = lay_out(stream, &rows, &baseline, chains, options, &mut plan.warnings)? else {
        return Ok(None);
    };
    selected::check_tested_fields(stream, rows.columns.all().map(|(field, _)| field).collect(), chains, &changes)?;
    // The stage of bulk appends has a row for each chain.
    let is_bulk = options.stage_above.is_some() && layout.placed.len() == chains.len() + replayed;
    if !(is_bulk || options.intent.is_atomic()) || protected::would_refuse_stage(&rows, &layout, &plan) {
        layout.placed.clear();
    }

    // 4. Keep people's edits in their cells, and turn all that into writes.
    let merged = merge_rows(stream, &plan.state, &rows, &changes, &mut baseline, options.orders);
    let changes = merged.lay_over(changes);
    plan.needs_stage = options.stage_above.is_some_and(|bytes| replace::needs_stage(stream, &changes, &layout, bytes));
    let writing = RowWriting { copy_rows: options.copy_rows, rewrite_unchanged: options.rewrite_unchanged };
    render::render(stream, &rows, &changes, &layout, writing, &mut plan);
    plan.patterns = currency_formats::patterns(stream, &rows, &plan);
    let Ok(()) = copies::plan_copies(&rows, &layout, &mut plan) else { return Ok(None) };
    plan.warnings.extend(renames::emptied_columns(stream, &rows, chains, &changes));

    // 5. Bring people's cells back for the records that return, and save those that are deleted or overwritten.
    let restored = removed::plan_restore(&rows, &changes, &layout, options.returning, options.free_cells, &mut plan);
    let completes = options.end.is_some_and(|end| end.completes);
    let is_mid_load = !completes && mass_delete::is_load(stream, options.intent, &plan.state);
    let mut typed = baseline.follow(&changes, is_mid_load, options.now);
    merged.add_typed(&mut typed);
    let hidden = Hidden::new(stream, tab.state);
    let copyable = |field: &str, value: Value| hidden.copy_of(field, &value);
    let archive = removed::plan_archive(&rows, &changes.deletes, typed, &copyable, options.free_cells, &mut plan);

    // 6. Record what the tab must remember.
    plan.tally.left_out = selected::count_left_out(chains, tab);
    plan.tally.unchanged += replayed as u64;
    if options.describe {
        plan.differences = describe::differences(stream, &rows, &changes, &layout);
    }
    merged.record(&layout, options.describe, &mut plan);
    plan.placed = layout.placed;
    if let Some(load) = options.whole_load
        && reorder::sort(tab.map, load, &mut plan).is_none()
    {
        return Ok(None);
    }
    let is_filled = stored_rows == 0 || (completes && options.intent.is_full_load());
    selected::track(stream, options.origin, options.now, is_filled, &mut plan);
    let has_more = is_mid_load || options.end.is_none_or(|end| end.is_cut_off);
    top::track_fill(stream, &rows, has_more, &mut plan.state);

    plan.state.sections.set(old_rows::generations_after(stream, options.intent, tab, chains, completes));
    mass_delete::track(stream, options.intent, completes, stored_rows.into(), &mut plan);
    let revision = baseline.revise(completes, options.now, options.room(), &mut plan.state);
    plan.state.stop.take_if(|_| completes);
    plan.state.cursor = options.end.and_then(|end| end.cursor).cloned().or(plan.state.cursor);
    Ok(Some(Planned { plan, archive, restored, revision }))
}

/// The tab's state with the columns that `plan` will give the chains, which is all that their stage depends on.
pub fn columns_for(stream: &Stream, intent: Intent, tab: Tab<'_>, chains: &[Chain]) -> Option<TabState> {
    let mut plan = Plan::new(stream, tab);
    ownership::claim(stream, chains, &mut plan.state).ok()?;
    column_changes::plan_columns(stream, intent, tab, chains, tab.map.outline.header.row()?, &mut plan).ok()?;
    Some(plan.state)
}

/// Returns `None` if more rows must be read.
fn lay_out<'a>(
    stream: &Stream,
    rows: &RowClassifier<'_>,
    baseline: &Baseline<'_>,
    chains: &'a [Chain],
    options: Options<'_>,
    warnings: &mut Vec<String>,
) -> Result<Option<(RowChanges<'a>, Layout)>> {
    let limits = CopyLimits { can_paste: options.copy_rows, free_cells: options.free_cells.unwrap_or(0) };
    if let Some(load) = options.whole_load {
        return Ok(reorder::lay_out(rows, chains, load, limits).ok());
    }
    if options.intent == Intent::Replace {
        replace::refuse_strange_header(stream, rows.tab, chains)?;
        let (changes, ordered) = replace::lay_out(rows, chains)?;
        let layout = replace::keep_rows_if_stuck(stream.options.compaction, rows, &changes, ordered, limits, warnings);
        return Ok(layout.ok().map(|layout| (changes, layout)));
    }

    // A new generation wins over the rows and the tombstones of an old one, whatever their versions.
    let old = OldRows::new(stream, rows.tab);
    let overruled = Overruled {
        tombstones: old.is_some_and(OldRows::are_being_replaced),
        row: &|cells| old.is_some_and(|old| old.contains(cells)),
    };
    let mut changes = resolve::resolve(stream, options.intent, rows, chains, baseline, overruled);
    if let Intent::Review(now) = options.intent {
        selected::review_rows(stream, now, rows, chains, baseline, &mut changes);
    }
    old_rows::amend(stream, rows, chains, &mut changes);
    ownership::check_accounts(stream, rows, &changes)?;
    if protected::needs_all_rows(rows, &changes.deletes) {
        return Ok(None);
    }
    if stream.options.new_rows == NewRows::Top {
        let needs_paste = removed::has_table_formula(options.returning);
        let layout = top::lay_out(rows, &changes, options.intent.is_atomic(), needs_paste, limits, warnings);
        return Ok(layout.ok().map(|layout| (changes, layout)));
    }
    // Rows without a key have nothing but their order, which a tail swap would upset.
    let keeps_order = stream.key.is_empty() && matches!(options.intent, Intent::Upkeep | Intent::Review(_));
    let compaction = if keeps_order { Compaction::Shift } else { stream.options.compaction };
    Ok(compact::compact(compaction, rows, &changes, limits).ok().map(|layout| (changes, layout)))
}

/// Finds the rows of the keys that the source has sent. A mirror's own deletes do not prove that a row is a record.
fn rows_named_by(chains: &[Chain], tab: Tab<'_>) -> Vec<Row> {
    let keys = chains.iter().filter(|chain| chain.last().op != Op::DeleteUnseen).filter_map(Chain::key);
    keys.flat_map(|key| tab.map.rows_of(key)).collect()
}

/// Leaves out the records that a failed run has stored, and whose rows are still there.
fn without_replayed<'a>(
    stream: &Stream,
    rows: &RowClassifier<'_>,
    chains: &'a [Chain],
    seen: Option<Seen>,
    warnings: &mut Vec<String>,
) -> Cow<'a, [Chain]> {
    match seen {
        Some(Seen::Unconfirmed(count)) => {
            let lost = replay::without_rows(stream, rows.tab, rows.end, &chains[..count]);
            if lost.len() < count {
                warnings.push(
                    "records that a failed or killed run had stored have come again, and are not added twice".into(),
                );
            }
            if lost.is_empty() {
                chains[count..].into()
            } else {
                lost.into_iter().chain(&chains[count..]).cloned().collect()
            }
        }
        Some(Seen::Confirmed) if rows.end > rows.header + 1 => {
            warnings.push("this input starts as the last one did, and its rows are added again. To add only new rows, use `--skip-existing` or `skip_existing: true`".into());
            chains.into()
        }
        _ => chains.into(),
    }
}
