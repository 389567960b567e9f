//! Gives a record that returns the cells that people had beside it, from their entries in the `Removed` tab.

use std::collections::BTreeMap;

use super::Archived;
use super::format::{self, Entry, EntryRows, FATE_LABEL, Fate, Part};
use crate::commit::Draft;
use crate::commit::precondition::{Block, Expectation, Shape, copy_method};
use crate::google::requests::Requests;
use crate::google::state::SpreadsheetState;
use crate::model::cell::Value;
use crate::model::grid::{Column, PlannedRow, Position, Row, Span, runs};
use crate::plan::Plan;
use crate::plan::classify::RowClassifier;
use crate::plan::edits::Edit;
use crate::plan::layout::{Layout, Occupant};
use crate::plan::people::copies;
use crate::plan::resolve::RowChanges;
use crate::tab::formula;
use crate::tab::snapshot::TabFilter;
use crate::text::list_truncated;

/// The entries that have not been restored, oldest first, by their record's name.
pub type Returning = BTreeMap<String, Vec<Entry>>;

/// The rows of the `Removed` tab whose records return, in ascending order, with what becomes of each.
pub type Fates = Vec<(Row, Fate)>;

/// Whether an entry is a formula that names a Table, which only a paste can put back.
pub fn has_table_formula(returning: &Returning) -> bool {
    let mut formulas = returning.values().flatten().filter(|entry| entry.formula_row.is_some());
    formulas.any(|entry| formula::has_table_reference(&entry.cell.value.canonical_text()))
}

/// Adds the entries to the edits that append their records. `free_cells` is how many cells the spreadsheet can still take.
pub fn plan_restore(
    rows: &RowClassifier<'_>,
    changes: &RowChanges<'_>,
    layout: &Layout,
    returning: &Returning,
    free_cells: Option<u64>,
    plan: &mut Plan,
) -> Fates {
    let mut fates = Fates::new();
    if returning.is_empty() {
        return fates;
    }
    let mut homeless = Vec::new();
    let mut as_text = Vec::new();
    let labels = Archived::of(rows.tab.state).labels;
    // Under a filter that cannot be lifted, a Table formula is parsed on a scratch tab, which may be as large as this one.
    let (height, width) = plan.size(rows.tab.snapshot);
    let can_parse = rows.tab.snapshot.filter != TabFilter::Fixed
        || free_cells.is_some_and(|free| free >= u64::from(height + plan.inserted.count) * u64::from(width));
    for (row, occupant) in layout.occupants() {
        let Occupant::New(append) = occupant else { continue };
        let change = &changes.appends[append].changes[0];
        let Some(record) = format::record_name_of(change, plan.state.key.len()) else { continue };

        let mut filled = Vec::new();
        for entry in returning.get(&record).into_iter().flatten().rev() {
            let place = || format!("{record:?} in {:?}", entry.label);
            let Some(column) = column_of(rows, &labels, entry, row, plan) else {
                homeless.push(place());
                continue;
            };
            if filled.contains(&column) {
                fates.push((entry.row, Fate::Superseded));
                continue;
            }
            filled.push(column);
            let value = if rows.columns.is_ours(column) { Value::Blank } else { value_in(entry, row, can_parse) };
            match &value {
                Value::Text(text) if text.starts_with('=') => as_text.push(place()),
                Value::Formula(text) if formula::has_table_reference(text) => plan.parsed.push((column, row)),
                _ => {}
            }
            let index = plan.edits.binary_search_by_key(&row, |edit| edit.row).expect("every append has an edit");
            write_entry(rows, entry, column, value, &mut plan.edits[index]);
            // A record's own cell takes the place of a Table's formula that would be filled down.
            plan.fills.retain(|fill| (fill.to, fill.column) != (row, column) || entry.cell.value.is_blank());
            fates.push((entry.row, Fate::Restored));
            plan.tally.restored += 1;
        }
    }
    fates.sort_unstable();
    plan.parsed.sort_unstable();
    let may_be_hidden = copies::clear_the_way(rows, plan.parsed.clone(), plan);
    if !may_be_hidden.is_empty() {
        plan.warnings.push(format!(
            "the formula in {} may have come back from `Removed` as text, since the Table's filter hides its row. If so, enter it again",
            list_truncated(may_be_hidden.iter().map(|&(column, row)| column.a1(plan.as_committed(row))))
        ));
    }
    if !homeless.is_empty() {
        plan.warnings.push(format!(
            "people's cells for {} stay in `Removed`, since their column is gone, protected, or filled by an array formula",
            list_truncated(homeless)
        ));
    }

    if !as_text.is_empty() {
        plan.warnings.push(format!(
            "the cells for {} came back from `Removed` as text. If one was a formula, enter it again",
            list_truncated(as_text)
        ));
    }
    fates
}

/// Finds an entry's column by its tag or, failing that, by its label. It is numbered as the plan leaves the columns.
fn column_of(
    rows: &RowClassifier<'_>,
    labels: &[String],
    entry: &Entry,
    row: PlannedRow,
    plan: &Plan,
) -> Option<Column> {
    let snapshot = rows.tab.snapshot;
    let by_tag = format::tagged_column(&plan.state, snapshot, labels, &entry.label);
    let by_label = || {
        let header = rows.cells_or_empty(rows.header);
        let labelled = Span::first(snapshot.width).iter();
        let labelled = labelled.filter(|&column| format::label(header, column) == entry.label);
        labelled.min_by_key(|&column| rows.columns.is_ours(column))
    };
    // An inserted row is protected like the one above it.
    let row = plan.as_read(row).unwrap_or_else(|| plan.inserted.before - 1);
    let is_writable = |&column: &Column| !rows.spills.contains(&column) && !snapshot.is_locked(row, column);
    let column = plan.column_as_planned(by_tag.or_else(by_label).filter(is_writable)?);
    // A field's value comes from the source, so only a note can return to one of our columns.
    (!rows.columns.is_ours(column) || entry.note.is_some()).then_some(column)
}

fn write_entry(rows: &RowClassifier<'_>, entry: &Entry, column: Column, value: Value, edit: &mut Edit) {
    let mut style = rows.defaults.style(column);
    if !value.is_blank() {
        edit.set(column, value);
        style.format = entry.cell.style().format.clone().or(style.format);
        style.runs.clone_from(&entry.cell.style().runs);
    }
    style.note.clone_from(&entry.note);
    if style != rows.defaults.style(column) {
        edit.styles.retain(|(styled, _)| *styled != column);
        edit.styles.insert(edit.styles.partition_point(|(styled, _)| *styled < column), (column, style));
    }
}

/// What pointed at a formula's old row follows its record, as in a move. A Table formula stays text unless it can be parsed.
fn value_in(entry: &Entry, row: PlannedRow, can_parse: bool) -> Value {
    match (&entry.cell.value, entry.formula_row.map(Row::index)) {
        (Value::Text(text), Some(from)) if can_parse || !formula::has_table_reference(text) => {
            Value::Formula(formula::carried(text, PlannedRow::from_index(from), row).into())
        }
        _ => entry.cell.plain_value(),
    }
}

/// The header and the entries must be as they were read, since people may sort and edit `Removed` too.
pub fn expectation(removed: &EntryRows, entries: impl Iterator<Item = Row>) -> Option<Expectation> {
    let entries = runs(entries);
    if entries.is_empty() {
        return None;
    }
    let EntryRows { sheet, header, snapshot } = removed;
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
    let mut blocks: Vec<_> = entries.into_iter().map(|rows| block(rows, names)).collect();
    blocks.extend(removed.fate_column().map(|column| block(Span::one(*header), Span::one(column))));
    Some(Expectation { sheet: *sheet, copy_method: copy_method(snapshot, &blocks), blocks })
}

/// Writes beside each entry what has become of it, so that it is restored only once.
pub fn mark_entries(draft: &mut Draft<'_>, removed: &EntryRows, fates: &Fates) {
    if fates.is_empty() {
        return;
    }
    let (now, requests, spreadsheet) = (draft.context.now, &mut draft.requests, &mut draft.spreadsheet);
    let column = removed.fate_column().unwrap_or_else(|| add_fate_column(requests, spreadsheet, removed));
    let cell = |(_, fate): &(Row, Fate)| {
        let word = if *fate == Fate::Restored { "restored" } else { "superseded" };
        [Value::text(format!("{word} {} UTC", now.strftime("%Y-%m-%d %H:%M:%S")))]
    };
    for run in fates.chunk_by(|above, below| above.0 + 1 == below.0) {
        requests.values(removed.sheet, run[0].0, column, &run.iter().map(cell).collect::<Vec<_>>());
    }
}

/// The column is inserted, so that it never takes a column of people's, nor one that a later entry would be written to.
fn add_fate_column(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, removed: &EntryRows) -> Column {
    let edge = Column::from_index(removed.snapshot.width);
    let column = edge.max(Part::Note.column() + 1);
    requests.insert_blank_columns(removed.sheet, Span::new(edge, column + 1));
    requests.values(removed.sheet, removed.header, column, [[&Value::text(FATE_LABEL)]]);
    if let Some(sheet) = spreadsheet.sheet_mut(removed.sheet) {
        sheet.width = column.number();
    }
    column
}
