//! Gives a record that returns the cells that people had beside it, from their entries in the `Removed` tab.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::format::{self, Entry, FATE_LABEL, Fate, Part, Removed};
use crate::commit::inputs::TabCommit;
use crate::commit::precondition::{Block, Expectation, Shape, copy_method};
use crate::google::requests::{Place, Requests};
use crate::google::state::SpreadsheetState;
use crate::model::cell::Value;
use crate::model::grid::{Column, PlannedRow, Position, Row, Span, runs};
use crate::plan::Plan;
use crate::plan::classify::RowClassifier;
use crate::plan::edits::Edit;
use crate::plan::layout::{Layout, Occupant};
use crate::plan::resolve::RowChanges;
use crate::tab::selection::label_tag;
use crate::tab::{formula, metadata};
use crate::text::list_truncated;

/// The entries that have not been restored, oldest first, by their record's name.
pub type Returning = BTreeMap<String, Vec<Entry>>;

/// Adds the entries to the edits that append their records.
pub fn restore_user_cells(
    rows: &RowClassifier<'_>,
    changes: &RowChanges<'_>,
    layout: &Layout,
    returning: &Returning,
    plan: &mut Plan,
) {
    if returning.is_empty() {
        return;
    }
    let mut homeless = Vec::new();
    let mut as_text = Vec::new();
    let mut ambiguous = BTreeSet::new();
    let changed = layout.changed.iter().map(|&(row, occupant)| (layout.inserted.as_planned(row), occupant));
    for (row, occupant) in changed.chain(layout.arrivals()) {
        let Occupant::New(append) = occupant else { continue };
        let change = &changes.appends[append].changes[0];
        let Some(record) = format::record_name_of(change, plan.state.key.len()) else { continue };
        if let Some(name) = format::ambiguous_name_of(change, plan.state.key.len()) {
            let entries = returning.get(&name).into_iter().flatten();
            ambiguous.extend(entries.map(|entry| format!("{name:?} in {:?}", entry.label)));
        }
        let mut filled = Vec::new();
        for entry in returning.get(&record).into_iter().flatten().rev() {
            let place = || format!("{record:?} in {:?}", entry.label);
            let Some(column) = column_of(rows, entry, row, plan) else {
                homeless.push(place());
                continue;
            };
            if filled.contains(&column) {
                plan.restored.push((entry.row, Fate::Superseded));
                continue;
            }
            filled.push(column);
            if !rows.columns.is_ours(column)
                && matches!(value_in(entry, row), Value::Text(text) if text.starts_with('='))
            {
                as_text.push(place());
            }
            let index = plan.edits.binary_search_by_key(&row, |edit| edit.row).expect("every append has an edit");
            write_entry(rows, entry, column, &mut plan.edits[index]);
            // A record's own cell takes the place of a Table's formula that would be filled down.
            plan.fills.retain(|fill| (fill.to, fill.column) != (row, column) || entry.cell.value.is_blank());
            plan.restored.push((entry.row, Fate::Restored));
            plan.tally.restored += 1;
        }
    }
    plan.restored.sort_unstable();
    if !homeless.is_empty() {
        plan.warnings.push(format!(
            "people's cells for {} stay in `Removed`, since their column is gone, protected, or filled by an array formula",
            list_truncated(homeless)
        ));
    }
    if !ambiguous.is_empty() {
        plan.warnings.push(format!(
            "people's cells for {} stay in `Removed`, since more than one key reads that way. Copy them to the right record",
            list_truncated(ambiguous)
        ));
    }
    if !as_text.is_empty() {
        plan.warnings.push(format!(
            "the cells for {} came back from `Removed` as text. If one was a formula, enter it again",
            list_truncated(as_text)
        ));
    }
}

/// Finds an entry's column by its tag or, failing that, by its label. It is numbered as the plan leaves the columns.
fn column_of(rows: &RowClassifier<'_>, entry: &Entry, row: PlannedRow, plan: &Plan) -> Option<Column> {
    let snapshot = rows.tab.snapshot;
    let index = rows.tab.state.archived.labels.iter().position(|label| *label == entry.label);
    let by_tag = index.and_then(|index| snapshot.labelled.get(&index).copied());
    let by_label = || {
        let header = rows.cells_or_empty(rows.header);
        let labelled = Span::first(snapshot.width).iter();
        let labelled = labelled.filter(|&column| format::label(header, column) == entry.label);
        labelled.min_by_key(|&column| rows.columns.is_ours(column))
    };
    // An inserted row is protected like the one above it.
    let row = plan.as_read(row).unwrap_or_else(|| plan.inserted.before - 1);
    let is_writable = |&column: &Column| !rows.spills.contains(&column) && !snapshot.is_locked(row, column);
    let column = by_tag.or_else(by_label).filter(is_writable)?;
    let column = if column >= plan.new_columns.start { column + plan.new_columns.len() } else { column };
    // A field's value comes from the source, so only a note can return to one of our columns.
    (!rows.columns.is_ours(column) || entry.note.is_some()).then_some(column)
}

fn write_entry(rows: &RowClassifier<'_>, entry: &Entry, column: Column, edit: &mut Edit) {
    let mut style = rows.defaults.style(column);
    if !rows.columns.is_ours(column) && !entry.cell.value.is_blank() {
        edit.set(column, value_in(entry, edit.row));
        style.format = entry.cell.style().format.clone().or(style.format);
        style.runs.clone_from(&entry.cell.style().runs);
    }
    style.note.clone_from(&entry.note);
    if style != rows.defaults.style(column) {
        edit.styles.retain(|(styled, _)| *styled != column);
        edit.styles.insert(edit.styles.partition_point(|(styled, _)| *styled < column), (column, style));
    }
}

/// What pointed at a formula's old row follows its record, as in a move. The API cannot write a formula that names a Table.
fn value_in(entry: &Entry, row: PlannedRow) -> Value {
    match (&entry.cell.value, entry.formula_row.map(Row::index)) {
        (Value::Text(text), Some(from)) if !formula::has_table_reference(text) => {
            Value::Formula(formula::carried(text, PlannedRow::from_index(from), row).into())
        }
        _ => entry.cell.plain_value(),
    }
}

fn fates<'a>(plans: impl Iterator<Item = &'a Plan>) -> Vec<(Row, Fate)> {
    let mut fates: Vec<_> = plans.flat_map(|plan| plan.restored.iter().copied()).collect();
    fates.sort_unstable();
    fates
}

/// The header and the entries must be as they were read, since people may sort and edit `Removed` too.
pub fn expectation<'a>(removed: &Removed, plans: impl Iterator<Item = &'a Plan>) -> Option<Expectation> {
    let fates = fates(plans);
    if fates.is_empty() {
        return None;
    }
    let Removed { sheet, header, snapshot } = removed;
    let block = |rows: Span<Row>, columns: Span<Column>| {
        let values = |row| columns.iter().map(|column| snapshot.row_or_keys(row).value(column).clone()).collect();
        Block {
            sheet: *sheet,
            top: rows.start,
            columns,
            expected: rows.iter().map(values).collect(),
            shape: Shape::Cells,
        }
    };
    let names = Span::new(Part::Time.column(), Part::Value.column());
    let mut blocks: Vec<_> =
        runs(fates.iter().map(|(row, _)| *row)).into_iter().map(|rows| block(rows, names)).collect();
    blocks.extend(removed.fate_column().map(|column| block(Span::one(*header), Span::one(column))));
    Some(Expectation { sheet: *sheet, copy_method: copy_method(snapshot, &blocks), blocks, is_case_sensitive: true })
}

pub fn mark_entries(
    requests: &mut Requests,
    spreadsheet: &mut SpreadsheetState,
    parts: &[TabCommit<'_>],
    now: Timestamp,
) {
    let fates = fates(parts.iter().map(|part| part.plan));
    let Some(removed) = parts.iter().find_map(|part| part.removed).filter(|_| !fates.is_empty()) else { return };
    let column = removed.fate_column().unwrap_or_else(|| add_fate_column(requests, spreadsheet, removed));
    let cell = |(_, fate): &(Row, Fate)| {
        let word = if *fate == Fate::Restored { "restored" } else { "superseded" };
        [Value::text(format!("{word} {} UTC", now.strftime("%Y-%m-%d %H:%M:%S")))]
    };
    for run in fates.chunk_by(|above, below| above.0 + 1 == below.0) {
        requests.values(removed.sheet, run[0].0, column, &run.iter().map(cell).collect::<Vec<_>>());
    }
}

/// It is inserted, so that it never takes a column of people's, nor one that a later entry would be written to.
fn add_fate_column(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, removed: &Removed) -> Column {
    let edge = Column::from_index(removed.snapshot.width);
    let column = edge.max(Part::Note.column() + 1);
    requests.insert_blank_columns(removed.sheet, Span::new(edge, column + 1));
    requests.values(removed.sheet, removed.header, column, [[&Value::text(FATE_LABEL)]]);
    if let Some(sheet) = spreadsheet.sheets.iter_mut().find(|sheet| sheet.id == removed.sheet) {
        sheet.width = column.number();
    }
    column
}

pub fn tag_labelled_columns(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, plan: &Plan) {
    let sheet = plan.state.sheet;
    for &(index, column) in &plan.label_tags {
        let column = if column >= plan.new_columns.start { column + plan.new_columns.len() } else { column };
        let id = spreadsheet.metadata.new_tag_id();
        requests.create_metadata(id, metadata::COLUMN, label_tag(sheet, index), Place::Column(sheet, column));
    }
}
