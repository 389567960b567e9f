//! The steps of planning one tab, in order.

#[cfg(test)]
pub mod tests;

use crate::error::Result;
use crate::load::old_rows;
use crate::model::batch::Chain;
use crate::model::change::Op;
use crate::model::grid::Row;
use crate::model::stream::{Mode, Stream};
use crate::plan::classify::{RowClassifier, Unread};
use crate::plan::edits::{Plan, Tab};
use crate::plan::people::copies::{self, CopyLimits};
use crate::plan::people::{protected, tables};
use crate::plan::render::{self, RowWriting};
use crate::plan::{column_changes, compact, currency_formats, describe, header, renames, replace, resolve};
use crate::removed::archive;
use crate::removed::restore::{self, Returning};
use crate::selection::rows;
use crate::tab::metadata;
use crate::tab::tombstones::Tombstone;

#[derive(Clone, Copy)]
pub struct Options<'a> {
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
    /// What the `Removed` tab holds for records that have no row.
    pub returning: &'a Returning,
    /// This is set if the chains are the last of their batch.
    pub end: Option<BatchEnd<'a>>,
}

/// What is stored with the last changes of a batch.
#[derive(Clone, Copy)]
pub struct BatchEnd<'a> {
    /// The input was the whole data, so a stopped tab is mended.
    pub completes: bool,
    pub cursor: Option<&'a serde_json::Value>,
}

/// Plans the commit that stores `chains` in `tab`. Returns `None` if more rows around the end of the data must be read.
pub fn plan(stream: &Stream, tab: Tab<'_>, chains: &[Chain], options: Options<'_>) -> Result<Option<Plan>> {
    let Some(header) = tab.map.outline.header.row() else { return Ok(Some(header::restore(stream, tab))) };
    let named_rows = rows_named_by(chains, tab);
    if let Some(plan) = header::move_above_records(stream, tab, header, &named_rows) {
        return Ok(Some(plan));
    }

    let mut plan = Plan::new(stream, tab);
    let columns = column_changes::plan_columns(stream, tab, chains, header, &mut plan)?;
    let Ok(rows) = RowClassifier::new(stream, tab, &columns, header, named_rows) else { return Ok(None) };
    tables::check_values(&rows, chains)?;
    let copy_limits = CopyLimits { can_paste: options.copy_rows, free_cells: options.free_cells.unwrap_or(0) };
    let (changes, mut layout) = if stream.mode == Mode::Replace {
        replace::refuse_strange_header(stream, tab, chains)?;
        let (changes, ordered) = replace::lay_out(&rows, chains)?;
        match replace::keep_rows_if_stuck(&rows, &changes, ordered, copy_limits, &mut plan.warnings) {
            Ok(layout) => (changes, layout),
            Err(Unread) => return Ok(None),
        }
    } else {
        let mut changes = resolve::resolve(stream, &rows, chains);
        rows::review_rows(stream, &rows, chains, &mut changes);
        old_rows::amend(stream, &rows, chains, &mut changes);
        if protected::needs_all_rows(&rows, &changes.deletes) {
            return Ok(None);
        }
        match compact::compact(stream.options.compaction, &rows, &changes, copy_limits) {
            Ok(layout) => (changes, layout),
            Err(Unread) => return Ok(None),
        }
    };
    if protected::would_refuse_stage(&rows, &layout, &plan) {
        layout.placed.clear();
    }
    plan.needs_stage =
        options.stage_above.is_some_and(|bytes| replace::must_move_by_stage(stream, &changes, &layout, bytes));
    let writing = RowWriting { copy_rows: options.copy_rows, rewrite_unchanged: options.rewrite_unchanged };
    render::render(stream, &rows, &changes, &layout, writing, &mut plan);
    plan.patterns = currency_formats::patterns(stream, &rows, &plan);
    plan.tally.left_out = chains.iter().filter(|chain| is_left_out(chain, tab)).count() as u64;
    let Ok(()) = copies::plan_copies(&rows, &layout, &mut plan) else { return Ok(None) };
    plan.warnings.extend(renames::emptied_columns(stream, &rows, chains, &changes));
    restore::restore_user_cells(&rows, &changes, &layout, options.returning, &mut plan);
    archive::archive_user_cells(&rows, &changes.deletes, options.free_cells, &mut plan);

    if options.describe {
        plan.differences = describe::differences(stream, &rows, &changes, &layout);
    }
    if stream.is_atomic() {
        plan.placed = layout.placed;
    }
    remember_deletes(tab, changes.tombstones, &mut plan);
    plan.state.generations = old_rows::after(stream, tab, chains, options.end.is_some_and(|end| end.completes));
    if let Some(end) = options.end {
        plan.state.stop.take_if(|_| end.completes);
        // The store clears a tab's secrets before it writes to it, but it cannot read a tab that it is only now adopting.
        let adopts_rows = tab.state.stamp.sequence == 0 && tab.map.keys_end() > header + 1;
        plan.state.is_without_secrets |= plan.state.may_hold_secrets(stream) && !adopts_rows;
        plan.state.cursor = end.cursor.cloned().or(plan.state.cursor);
    }
    Ok(Some(plan))
}

/// Finds the rows of the keys that the source has sent. A mirror's own deletes do not prove that a row is a record.
fn rows_named_by(chains: &[Chain], tab: Tab<'_>) -> Vec<Row> {
    let keys = chains.iter().filter(|chain| chain.last().op != Op::DeleteUnseen).filter_map(Chain::key);
    keys.flat_map(|key| tab.map.rows_of(key)).collect()
}

fn is_left_out(chain: &Chain, tab: Tab<'_>) -> bool {
    let only_amends = chain.changes().iter().all(|change| change.op == Op::Amend);
    chain.last().op == Op::LeaveOut || (only_amends && !chain.key().is_some_and(|key| tab.map.contains(key)))
}

/// The list of deletes shares the tab's metadata with the column tags, so new tags can shorten it too.
fn remember_deletes(tab: Tab<'_>, tombstones: Vec<Tombstone>, plan: &mut Plan) {
    if !tombstones.is_empty() || !plan.tags.is_empty() || plan.state != *tab.state {
        let room = metadata::TAB_CHARACTERS.saturating_sub(plan.state.characters());
        plan.deletes = Some(tab.deletes.with(tombstones, room)).filter(|deletes| deletes != tab.deletes);
    }
}
