//! One tab's plan as requests, with adjacent rows merged.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::google::ranges;
use crate::google::requests::{NewSheet, Paste, Requests};
use crate::google::state::new_sheet_id;
use crate::model::cell::{Cell, EMPTY_ROW, Value};
use crate::model::grid::{Column, PlannedRow, Position, Row, Span, runs};
use crate::model::stream::Stream;
use crate::plan::{CellCopy, Edit, FormatRange, Plan, Purpose, Sort, Tab, TableResize};
use crate::tab::metadata;
use crate::tab::snapshot::{Area, Snapshot, TabFilter};

/// A block of more blank rows than this is cleared by naming its range.
const MAX_BLANK_ROWS_LISTED: usize = 8;

/// A staged commit cannot be split. Past this many blocks of people's cells, it writes their blank neighbours too.
const MAX_STAGED_BLOCKS: usize = 500;

/// What a plan's pastes need to know.
#[derive(Clone, Copy)]
pub struct Pastes {
    /// The tab that holds the values of the plan's placed rows.
    pub stage: Option<i32>,
    /// The precondition has shown that no filter hides a row that changes hands.
    pub rows_are_visible: bool,
}

/// Inserts the plan's columns and rows. Nothing here can overwrite a cell.
pub fn grow(requests: &mut Requests, plan: &Plan, snapshot: &Snapshot) {
    let sheet = plan.state.sheet;
    if !plan.new_columns.is_empty() {
        requests.insert_blank_columns(sheet, plan.new_columns);
        if snapshot.hidden_columns.iter().any(|&hidden| hidden + 1 == plan.new_columns.start) {
            requests.set_hidden(ranges::column_span(sheet, plan.new_columns), false);
        }
    }
    if !plan.inserted.is_empty() {
        requests.insert_rows(sheet, plan.inserted.rows());
    }
}

/// Takes the rows that get a formula out of a filtered Table, until `resize_table` puts them back.
pub fn shorten_table(requests: &mut Requests, plan: &Plan) {
    if let Some(TableResize { id, area, end_while_filling: Some(end) }) = &plan.table {
        requests.resize_table(id, ranges::block(plan.state.sheet, Span::new(area.rows.start, *end), area.columns));
    }
}

/// A Table is resized after the writes, so that the Table's filter cannot hide a new row from a paste.
pub fn resize_table(requests: &mut Requests, plan: &Plan) {
    if let Some(TableResize { id, area, .. }) = &plan.table {
        requests.resize_table(id, ranges::block(plan.state.sheet, area.rows, area.columns));
    }
}

pub fn widen_filter(requests: &mut Requests, plan: &Plan) {
    plan.filter.iter().for_each(|filter| requests.set_filter(filter));
}

/// Writes the plan's cells. Rows are copied before any value is written, since a copy reads the old values.
pub fn write(requests: &mut Requests, plan: &Plan, snapshot: &Snapshot, pastes: Pastes) {
    let sheet = plan.state.sheet;
    unmerge(requests, plan, snapshot, pastes.stage.is_some());
    for FormatRange { column, top, end, format } in &plan.formats {
        if let Some(end) = end {
            let range = ranges::block(sheet, Span::new(*top, *end), Span::one(*column));
            requests.format_cells(&range, format.as_ref(), "userEnteredFormat");
        }
    }
    let movable = movable_columns(plan, snapshot);
    paste_rows(requests, plan, snapshot, &movable, pastes);
    match pastes.stage {
        None if !pastes_cells(plan) => write_values(requests, sheet, &plan.edits),
        None => write_values(requests, sheet, &without_copies(plan, plan.edits.clone())),
        Some(_) => {
            write_values(requests, sheet, &without_copies(plan, unstaged_edits(plan, snapshot)));
            write_values(requests, sheet, &plan.over_stage);
        }
    }
    for (row, column, total) in &plan.totals {
        requests.values(sheet, plan.as_planned(*row), plan.column_as_planned(*column), [[total]]);
    }
    for rows in runs(plan.edits.iter().filter(|edit| edit.clears_notes).map(|edit| edit.row)) {
        movable.iter().for_each(|&columns| requests.clear(ranges::block(sheet, rows, columns), "note"));
    }
    write_styles(requests, sheet, &plan.edits);
    for run in plan.rules.chunk_by(|above, below| (above.0, above.1 + 1, &above.2) == (below.0, below.1, &below.2)) {
        let (column, top, rule) = &run[0];
        let range = ranges::block(sheet, Span::with_len(*top, run.len() as u32), Span::one(*column));
        requests.set_validation(&range, rule.as_ref());
    }
    for run in plan.hidden.chunk_by(|above, below| (above.0 + 1, above.1) == *below) {
        let (top, is_hidden) = run[0];
        requests.set_hidden(ranges::row_span(sheet, Span::with_len(top, run.len() as u32)), is_hidden);
    }
    for range in plan.formats.iter().filter(|range| range.end.is_none()) {
        let column = ranges::columns(sheet, range.top, Span::one(range.column));
        requests.format_cells(&column, range.format.as_ref(), "userEnteredFormat.numberFormat");
    }
}

fn without_copies(plan: &Plan, mut edits: Vec<Edit>) -> Vec<Edit> {
    for edit in &mut edits {
        edit.values.retain(|(column, _)| !plan.is_copied(edit.row, *column));
    }
    edits
}

fn unmerge(requests: &mut Requests, plan: &Plan, snapshot: &Snapshot, is_staged: bool) {
    let max_blocks = if is_staged { MAX_STAGED_BLOCKS } else { usize::MAX };
    let blanks = blanks_to_fill(plan, snapshot).into_iter().take(max_blocks).chain(inserted_cells(plan, snapshot));
    for area in plan.merges_in_the_way(snapshot, is_staged).into_iter().chain(blanks) {
        requests.unmerge(ranges::block(plan.state.sheet, area.rows, area.columns));
    }
}

fn write_styles(requests: &mut Requests, sheet: i32, edits: &[Edit]) {
    for (edits, cells) in blocks(edits, |edit| &edit.styles) {
        let rows = edits.iter().map(|edit| edit.styles[cells.clone()].iter().map(|(_, style)| style).collect());
        requests.styles(sheet, edits[0].row, edits[0].styles[cells.start].0, rows.collect());
    }
}

/// The blank cells that get a value as their row changes hands. If someone has merged them since the read,
/// no value shows it, and the merge would swallow ours. Unmerging them splits such a merge, or fails the batch.
fn blanks_to_fill(plan: &Plan, snapshot: &Snapshot) -> Vec<Area<PlannedRow>> {
    let ours: BTreeSet<_> = plan.our_columns(snapshot).into_values().collect();
    let filled_columns = |edit: &Edit| {
        let row = plan.as_read(edit.row).filter(|_| edit.replaces && edit.copy_from.is_none())?;
        let old = snapshot.rows.get(&row)?;
        let was_vacant = ours.iter().all(|&column| old.value(column).is_blank());
        let is_merged = |column: &Column| snapshot.merges_in(row).any(|merge| merge.columns.contains(*column));
        let is_filled = |(column, value): &&(Column, Value)| match ours.contains(column) {
            true if was_vacant => true,
            // The precondition does not compare a formula, so it would not show that a merge has erased one.
            false if old.value(*column).formula().is_some() => !value.is_blank() && value.formula().is_none(),
            _ => !value.is_blank() && old.value(*column).is_blank(),
        };
        Some(runs(edit.values.iter().filter(is_filled).map(|(column, _)| *column).filter(|column| !is_merged(column))))
    };
    let rows: Vec<_> = plan.edits.iter().filter_map(|edit| Some((edit.row, filled_columns(edit)?))).collect();
    let mut areas = Vec::new();
    for group in rows.chunk_by(|above, below| above.0 + 1 == below.0 && above.1 == below.1) {
        let (top, column_runs) = &group[0];
        let area = |&columns: &Span<Column>| Area { rows: Span::with_len(*top, group.len() as u32), columns };
        areas.extend(column_runs.iter().map(area));
    }
    areas
}

/// Rows that are inserted inside a merge become part of it, so they need the same care as `blanks_to_fill`. Such a merge
/// covers them all, and the first row stands for the others.
fn inserted_cells(plan: &Plan, snapshot: &Snapshot) -> impl Iterator<Item = Area<PlannedRow>> {
    let rows = plan.inserted.rows();
    // A new tab is planned as a single row, and has no merges.
    let mut edits = plan.edits.iter().filter(|edit| snapshot.height > 1 && rows.contains(edit.row)).peekable();
    let mut filled = BTreeSet::new();
    if plan.needs_stage && edits.peek().is_some() {
        filled.extend(plan.our_columns(snapshot).into_values());
    }
    filled.extend(edits.flat_map(|edit| &edit.values).filter(|(_, value)| !value.is_blank()).map(|cell| cell.0));
    runs(filled).into_iter().map(move |columns| Area { rows: Span::one(rows.start), columns })
}

fn write_values(requests: &mut Requests, sheet: i32, edits: &[Edit]) {
    requests.reserve_cells(edits.iter().map(|edit| edit.values.len()).sum());
    for (edits, cells) in blocks(edits, |edit| &edit.values) {
        let top = edits[0].row;
        let left = edits[0].values[cells.start].0;
        let rows = || edits.iter().map(|edit| edit.values[cells.clone()].iter().map(|(_, value)| value));
        if edits.len() > MAX_BLANK_ROWS_LISTED && rows().flatten().all(Value::is_blank) {
            let range =
                ranges::block(sheet, Span::with_len(top, edits.len() as u32), Span::with_len(left, cells.len() as u32));
            requests.clear(range, "userEnteredValue");
        } else {
            requests.values(sheet, top, left, rows());
        }
    }
}

/// Removes and moves rows. It comes last, since it renumbers them.
pub fn rearrange(requests: &mut Requests, plan: &Plan, snapshot: &Snapshot) {
    let sheet = plan.state.sheet;
    runs(plan.deleted_rows.iter().copied()).iter().rev().for_each(|&rows| requests.delete_rows(sheet, rows));
    if let (Some(header), Purpose::MoveHeader(to)) = (plan.header.row(), plan.purpose) {
        requests.move_row(sheet, header, to);
    }
    let Some(Sort { top, places }) = &plan.sort else { return };
    let mut lifted = match &snapshot.filter {
        TabFilter::Liftable(filter) => plan.filter.clone().or_else(|| Some(over_inserted_rows(filter.clone(), plan))),
        TabFilter::None | TabFilter::Fixed => None,
    };
    if let Some(end) = lifted.as_mut().and_then(|filter| filter["range"].get_mut("endRowIndex")) {
        *end = plan.as_committed(PlannedRow::from_index(end.as_u64().unwrap_or(0) as u32)).index().into();
    }
    lifted.iter().for_each(|_| requests.clear_filter(sheet));
    requests.sort_rows(sheet, *top, plan.size(snapshot).1, places);
    lifted.iter().for_each(|filter| requests.set_filter(filter));
}

/// All columns but the protected ones, and those that array formulas fill.
fn movable_columns(plan: &Plan, snapshot: &Snapshot) -> Vec<Span<Column>> {
    let spills = snapshot.spill_columns();
    runs(
        Span::first(plan.size(snapshot).1)
            .iter()
            .filter(|column| !spills.contains(column) && !plan.locked.contains(column)),
    )
}

/// Copies cells, moved rows and the stage. A paste skips hidden rows, so a filter that may hide one is lifted meanwhile.
fn paste_rows(requests: &mut Requests, plan: &Plan, snapshot: &Snapshot, movable: &[Span<Column>], pastes: Pastes) {
    let sheet = plan.state.sheet;
    let moves: Vec<_> = plan.edits.iter().filter_map(|edit| Some((edit.copy_from?, edit.row))).collect();
    // The precondition says nothing of an inserted row, which a filter may hide while it is blank.
    let is_inserted = |row: PlannedRow| plan.as_read(row).is_none();
    let may_meet_hidden_row = pastes.stage.is_some()
        || pastes_cells(plan)
        || moves.iter().any(|&(_, to)| !pastes.rows_are_visible || is_inserted(to));
    let lifted = match &snapshot.filter {
        TabFilter::Liftable(filter) if may_meet_hidden_row => Some(over_inserted_rows(filter.clone(), plan)),
        _ => None,
    };
    lifted.iter().for_each(|_| requests.clear_filter(sheet));
    copy_cells(requests, plan, snapshot);
    for (from, to) in moves {
        for &columns in movable {
            let cells = |row| ranges::block(sheet, Span::one(row), columns);
            // Copying from a row that a brand-new filter hides is refused, which fails the batch.
            if is_inserted(to) {
                requests.paste(&cells(to), &cells(to), Paste::Formats);
            }
            requests.paste(&cells(from), &cells(to), Paste::Everything);
        }
    }
    if let Some(stage) = pastes.stage {
        copy_into_place(requests, stage, plan, snapshot);
    }
    parse_formulas(requests, plan, snapshot);
    lifted.iter().for_each(|filter| requests.set_filter(filter));
}

fn pastes_cells(plan: &Plan) -> bool {
    !(plan.fills.is_empty() && plan.carried.is_empty() && plan.parsed.is_empty())
}

/// Enters the Table formulas that no cell holds. Under a filter that cannot be lifted, `pasteData` could write to another
/// row, so each is parsed at its own position on a scratch tab, and copied from there.
fn parse_formulas(requests: &mut Requests, plan: &Plan, snapshot: &Snapshot) {
    let sheet = plan.state.sheet;
    let cells = plan.parsed.iter().copied();
    let scratch = if snapshot.filter == TabFilter::Fixed { add_scratch_tab(requests, cells.clone()) } else { None };
    for (column, row) in cells {
        let written = plan.edit(row).and_then(|edit| edit.values.iter().find(|cell| cell.0 == column));
        let Some(text) = written.and_then(|(_, value)| value.formula()) else { continue };
        let cell = |sheet| ranges::block(sheet, Span::one(row), Span::one(column));
        if let Some(scratch) = scratch {
            // The text stays if the filter hides the row from the paste.
            requests.values(sheet, row, column, [[&Value::text(text)]]);
            requests.parse_formula(scratch, row, column, text);
            requests.paste(&cell(scratch), &cell(sheet), Paste::Formulas);
        } else {
            // Copying from a row that a brand-new filter hides is refused, which fails the batch.
            requests.paste(&cell(sheet), &cell(sheet), Paste::Formats);
            requests.parse_formula(sheet, row, column, text);
        }
    }
    scratch.into_iter().for_each(|scratch| requests.delete_sheet(scratch));
}

fn over_inserted_rows(mut filter: serde_json::Value, plan: &Plan) -> serde_json::Value {
    if let Some(end) = filter["range"]["endRowIndex"].as_u64() {
        filter["range"]["endRowIndex"] = plan.as_planned(Row::from_index(end as u32)).index().into();
    }
    filter
}

/// The values that a stage does not bring: the header's, people's, and those of rows that become empty.
fn unstaged_edits(plan: &Plan, snapshot: &Snapshot) -> Vec<Edit> {
    let ours: BTreeSet<_> = plan.our_columns(snapshot).into_values().collect();
    let unstaged = |edit: &Edit| {
        let is_placed = plan.placed.binary_search(&edit.row).is_ok();
        let values = edit.values.iter().filter(|(column, _)| !(is_placed && ours.contains(column))).cloned().collect();
        Edit { row: edit.row, replaces: edit.replaces, values, ..Edit::default() }
    };
    let mut edits: Vec<_> = plan.edits.iter().map(unstaged).collect();
    if blocks(&edits, |edit| &edit.values).len() > MAX_STAGED_BLOCKS {
        let written = edits.iter().flat_map(|edit| &edit.values).map(|(column, _)| *column);
        let columns: BTreeSet<_> =
            written.filter(|column| !ours.contains(column) && !plan.locked.contains(column)).collect();
        for edit in edits.iter_mut().filter(|edit| edit.replaces) {
            let old = plan.as_read(edit.row).and_then(|row| snapshot.rows.get(&row)).unwrap_or(&EMPTY_ROW);
            for &column in columns.iter().filter(|&&column| survives_rewriting(old.cell(column))) {
                if let Err(index) = edit.values.binary_search_by_key(&column, |(column, _)| *column) {
                    edit.values.insert(index, (column, old.value(column).clone()));
                }
            }
        }
    }
    edits
}

fn survives_rewriting(cell: &Cell) -> bool {
    cell.value.formula().is_none() && !cell.is_copy_only() && !cell.style().has_rich_text()
}

/// Splits the edits into contiguous rectangles. Each is a slice of adjacent edits that write the same columns, with
/// the indexes of one run of adjacent columns in their lists of cells.
fn blocks<T>(edits: &[Edit], cells: impl Fn(&Edit) -> &Vec<(Column, T)>) -> Vec<(&[Edit], Range<usize>)> {
    let columns = |edit| cells(edit).iter().map(|(column, _)| *column).collect::<Vec<_>>();
    let alike = |a: &Edit, b: &Edit| {
        a.row + 1 == b.row && cells(a).iter().map(|cell| cell.0).eq(cells(b).iter().map(|cell| cell.0))
    };
    let mut blocks = Vec::new();
    for group in edits.chunk_by(alike) {
        let mut first = 0;
        for run in runs(columns(&group[0])) {
            blocks.push((group, first..first + run.len() as usize));
            first += run.len() as usize;
        }
    }
    blocks
}

/// The carried cells trade places, so all of them go to a scratch tab before any comes back. They keep their
/// positions there, so that a formula's references stay inside the grid.
pub fn copy_cells(requests: &mut Requests, plan: &Plan, snapshot: &Snapshot) {
    let sheet = plan.state.sheet;
    let scratch = park(requests, sheet, &plan.carried);
    let paste = |requests: &mut Requests, run: &[CellCopy], source: i32, source_rows: usize, what: Paste| {
        let CellCopy { column, to, from } = run[0];
        let block = |sheet, top: PlannedRow, rows: usize| {
            ranges::block(sheet, Span::with_len(top, rows as u32), Span::one(column))
        };
        let destination = block(sheet, to, run.len());
        // A paste would skip new rows that a brand-new filter hides. Copying from them is refused instead.
        if snapshot.filter == TabFilter::None && run.iter().any(|copy| plan.as_read(copy.to).is_none()) {
            requests.paste(&destination, &destination, Paste::Formats);
        }
        requests.paste(&block(source, from, source_rows), &destination, what);
    };
    for run in plan.fills.chunk_by(|above, below| CellCopy { to: above.to + 1, ..*above } == *below) {
        paste(requests, run, sheet, 1, Paste::Formulas);
    }
    let Some(scratch) = scratch else { return };
    for run in
        plan.carried.chunk_by(|above, below| CellCopy { to: above.to + 1, from: above.from + 1, ..*above } == *below)
    {
        paste(requests, run, scratch, run.len(), Paste::Everything);
    }
    requests.delete_sheet(scratch);
}

/// Returns the scratch tab's id, unless there is nothing to carry.
fn park(requests: &mut Requests, sheet: i32, carried: &[CellCopy]) -> Option<i32> {
    let id = add_scratch_tab(requests, carried.iter().map(|copy| (copy.column, copy.from)))?;
    for copies in carried.chunk_by(|left, right| left.column == right.column) {
        let mut sources: Vec<_> = copies.iter().map(|copy| copy.from).collect();
        sources.sort_unstable();
        for rows in runs(sources) {
            let cells = |sheet| ranges::block(sheet, rows, Span::one(copies[0].column));
            requests.paste(&cells(sheet), &cells(id), Paste::Everything);
        }
    }
    Some(id)
}

/// Adds a hidden tab that reaches to all these cells, unless there are none.
fn add_scratch_tab(requests: &mut Requests, cells: impl Iterator<Item = (Column, PlannedRow)>) -> Option<i32> {
    let (column, row) = cells.reduce(|corner, cell| (corner.0.max(cell.0), corner.1.max(cell.1)))?;
    let (id, title) = (new_sheet_id(), metadata::new_hidden_title());
    let (height, width) = (row.number(), column.number());
    requests.add_sheet(&NewSheet { id, title: &title, height, width, frozen_rows: 0, hidden: true });
    Some(id)
}

/// Copies the stage over our columns of the plan's rows.
pub fn copy_into_place(requests: &mut Requests, stage: i32, plan: &Plan, snapshot: &Snapshot) {
    let sheet = plan.state.sheet;
    let columns: Vec<_> = plan.our_columns(snapshot).into_iter().collect();
    // A paste is cut off at the end of a grid that has just lost a blank row. A write there is refused instead.
    if let (Some(&last_row), Some(&(_, column))) = (plan.placed.last(), columns.first()) {
        requests.values(sheet, last_row, column, [[&Value::Blank]]);
    }
    let mut top = Row::FIRST;
    for rows in runs(plan.placed.iter().copied()) {
        // The stage has our columns in the order of their ordinals.
        for run in columns.chunk_by(|left, right| left.0 + 1 == right.0 && left.1 + 1 == right.1) {
            let (ordinal, left) = run[0];
            let width = run.len() as u32;
            let source = ranges::block(
                stage,
                Span::with_len(top, rows.len()),
                Span::with_len(Column::FIRST + ordinal as u32, width),
            );
            let destination = ranges::block(sheet, rows, Span::with_len(left, width));
            // A paste would skip the rows that a brand-new filter hides. Copying from them is refused instead.
            let first_column = ranges::block(sheet, rows, Span::one(left));
            requests.paste(&first_column, &first_column, Paste::Formats);
            requests.paste(&source, &destination, Paste::Values);
        }
        top = top + rows.len();
    }
}

/// How a stream comes by its tab.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Ours,
    New,
    Adopted,
}

/// One tab's part of a commit.
pub struct TabCommit<'a> {
    pub origin: Origin,
    pub tab: Tab<'a>,
    pub plan: &'a Plan,
    pub stream: &'a Stream,
    /// The tab that holds the values of the plan's placed rows.
    pub stage: Option<i32>,
    /// The rows that the reply should show, as the commit leaves them, so that the next commit needs no read.
    pub tail: Vec<Span<Row>>,
}
