//! Saves what people entered beside the records that a plan deletes. The commit adds it to the `Removed` tab.

use std::collections::BTreeSet;

use super::format;
use crate::model::cell::{RowCells, Value};
use crate::model::grid::{Column, Position, Row};
use crate::plan::classify::RowClassifier;
use crate::plan::edits::{ArchivedCell, Plan, Tab};
use crate::tab::metadata;

/// `free_cells` is how many cells the spreadsheet can still take, if that is known.
pub fn archive_user_cells(rows: &RowClassifier<'_>, deleted: &BTreeSet<Row>, free_cells: Option<u64>, plan: &mut Plan) {
    plan.archived = deleted.iter().flat_map(|&row| user_cells(rows, row, plan)).collect();
    note_entries(&rows.tab.snapshot.title, plan);
    // The `Removed` tab may be new, with a header and a blank row.
    let needed = ((plan.archived.len() + 2) * ArchivedCell::COLUMNS) as u64;
    if !plan.archived.is_empty() && free_cells.is_none_or(|free| needed > free) {
        remove_blank_rows(rows.tab, plan);
    }
}

fn user_cells(rows: &RowClassifier<'_>, row: Row, plan: &mut Plan) -> Vec<ArchivedCell> {
    let cells = rows.cells_or_empty(row);
    let mut naming = rows.columns.keys.clone();
    // Without a key, a row is named by its first cell that is filled.
    if rows.tab.map.key(row).is_none() {
        naming = rows.columns.positions.iter().copied().filter(|&ours| !cells.value(ours).is_blank()).take(1).collect();
    }
    let entered = cells.cells().filter(|(column, cell)| rows.is_user_entered(row, *column, cell));
    entered
        .map(|(column, cell)| {
            let label = label_for(rows, column, plan);
            ArchivedCell {
                record: format::record_name(naming.iter().map(|&key| cells.value(key))),
                column: if cell.value.formula().is_some() { format::formula_label(&label, row) } else { label },
                value: cell.value.formula().map_or_else(|| cell.plain_value(), Value::text),
                format: cell.style().format.clone(),
                // A chip's address takes more room than its `@`, so the runs would no longer fit the text.
                runs: cell.style().runs.clone().filter(|_| !cell.is_copy_only()),
                note: cell.note().map(str::to_owned),
            }
        })
        .collect()
}

/// Frees cells in a full spreadsheet: the rows that the plan would blank are removed, with the empty ones after them.
fn remove_blank_rows(tab: Tab<'_>, plan: &mut Plan) {
    let is_empty = |cells: &RowCells| cells.0.iter().all(|cell| cell.value.is_blank() && cell.note().is_none());
    let vacated = plan.keys.iter().filter(|(_, key)| key.is_none()).map(|(row, _)| *row);
    let empty = tab.snapshot.rows.range(tab.map.keys_end()..).filter(|(_, cells)| is_empty(cells));
    let unused = empty.map(|(&row, _)| plan.as_planned(row)).filter(|&row| plan.edit(row).is_none());
    let last_spared = plan.header.first_data_row().index().max(tab.snapshot.frozen_rows);
    let blank = vacated.chain(unused).filter(|row| row.index() > last_spared);
    let mut removed: Vec<_> = blank.chain(plan.deleted_rows.iter().copied()).collect();
    removed.sort_unstable();
    plan.edits.retain(|edit| removed.binary_search(&edit.row).is_err());
    plan.deleted_rows = removed;
}

/// The names and titles are kept in the tab's metadata. Past these bounds, a column is found by its header alone.
const MAX_LABELS: usize = 50;
const MAX_LABEL_BYTES: usize = 100;
const MAX_TITLES: usize = 10;
/// They are not kept in a tab whose own columns leave fewer characters than this.
const MIN_ROOM: usize = 1000;

/// Returns the column's header, with a number after it if that has named another column that is still there.
pub fn label_for(rows: &RowClassifier<'_>, column: Column, plan: &mut Plan) -> String {
    let header = format::label(rows.cells_or_empty(rows.header), column);
    let mut label = header.clone();
    for number in 2.. {
        let index = plan.state.archived.labels.iter().position(|known| *known == label);
        let planned = |index| plan.label_tags.iter().find(|tag| tag.0 == index).map(|tag| tag.1);
        match index.and_then(|index| rows.tab.snapshot.labelled.get(&index).copied().or_else(|| planned(index))) {
            Some(tagged) if tagged == column => break,
            Some(_) => label = format!("{header} ({number})"),
            None => {
                let index = index.or_else(|| add_label(&label, plan));
                plan.label_tags.extend(index.map(|index| (index, column)));
                break;
            }
        }
    }
    label
}

fn add_label(label: &str, plan: &mut Plan) -> Option<usize> {
    let index = plan.state.archived.labels.len();
    let fits = index < MAX_LABELS && label.len() <= MAX_LABEL_BYTES && has_room(plan);
    plan.state.archived.labels.extend(fits.then(|| label.to_owned()));
    fits.then_some(index)
}

/// Counts the plan's entries in the tab's state, and keeps the title that they name.
pub fn note_entries(title: &str, plan: &mut Plan) {
    let is_new_title = !plan.state.archived.titles.iter().any(|known| known == title);
    if is_new_title && !plan.archived.is_empty() && has_room(plan) {
        let titles = &mut plan.state.archived.titles;
        titles.push(title.into());
        titles.drain(..titles.len().saturating_sub(MAX_TITLES));
    }
    plan.state.archived.cells += plan.archived.len() as u64;
}

fn has_room(plan: &Plan) -> bool {
    plan.state.characters() + MIN_ROOM <= metadata::TAB_CHARACTERS
}
