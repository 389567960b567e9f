//! The cells that the API can copy but not write: typed errors, smart chips and formulas with a Table reference.

use std::collections::BTreeMap;

use crate::model::cell::{Cell, Value};
use crate::model::grid::{Column, PlannedRow, Position, Row};
use crate::plan::classify::{RowClassifier, Unread};
use crate::plan::edits::{CellCopy, Plan};
use crate::plan::layout::Layout;
use crate::tab::formula;
use crate::tab::snapshot::TabFilter;

/// Each cell can take two sub-requests, and the precondition more. A batch holds 100,000.
const MAX_CARRIED_CELLS: usize = 20_000;

/// The limits within which a commit can copy cells.
#[derive(Clone, Copy)]
pub struct CopyLimits {
    /// A paste skips a hidden row without an error, so cells move by paste only behind the precondition.
    pub can_paste: bool,
    /// Cells that trade places wait on a scratch tab meanwhile.
    pub free_cells: u64,
}

/// Says why some cell cannot follow its record to the layout's row, as the end of a sentence that has "because".
pub fn obstacle(rows: &RowClassifier<'_>, layout: &Layout, copy_limits: CopyLimits) -> Option<String> {
    let snapshot = rows.tab.snapshot;
    let mut carried = 0;
    for (to, from) in layout.moves() {
        let touched = || layout.inserted.as_read(to).into_iter().chain([from]);
        for (column, cell) in rows.cells_or_empty(from).cells() {
            let is_locked = !snapshot.locks.is_empty() && touched().any(|row| snapshot.is_locked(row, column));
            if is_locked && (rows.columns.is_ours(column) || rows.is_user_entered(from, column, cell)) {
                return Some(format!("column {} is protected", column.letters()));
            }
            // A filled-down formula need not move, unless its record's new row lacks it and a filter may keep a paste out.
            let lacks_it = |row| rows.cells_or_empty(row).value(column).is_blank();
            let loses_fill = snapshot.filter == TabFilter::Fixed
                && cell.value.formula().is_some_and(formula::has_table_reference)
                && layout.inserted.as_read(to).is_none_or(lacks_it);
            if !needs_copy(rows, from, column, cell) && !loses_fill {
                continue;
            }
            carried += 1;
            let scratch_cells = u64::from(snapshot.height) * u64::from(column.number());
            let hindrance = if !copy_limits.can_paste {
                "this write goes without the precondition"
            } else if cell.value.formula().is_some_and(|text| !formula::survives_paste(text, from)) {
                "a copy would change its references to other rows; put a $ before their row numbers"
            } else if !layout.is_reordered {
                // The whole row is pasted, straight from its place.
                continue;
            } else if snapshot.filter == TabFilter::Fixed {
                "a Table's filter is on"
            } else if touched().any(|row| snapshot.has_merge_in(row)) {
                "its old or new row has merged cells"
            } else if scratch_cells > copy_limits.free_cells || carried > MAX_CARRIED_CELLS {
                "there is no room to copy all such cells"
            } else {
                continue;
            };
            return Some(format!("the {} in {} can only be copied, and {hindrance}", noun(cell), column.a1(from)));
        }
    }
    None
}

fn noun(cell: &Cell) -> &'static str {
    match cell.value {
        Value::Error(_) => "error value",
        Value::Formula(_) => "Table formula",
        _ => "smart chip",
    }
}

/// Whether a person's cell belongs to its record, and only a copy can move it.
fn needs_copy(rows: &RowClassifier<'_>, row: Row, column: Column, cell: &Cell) -> bool {
    let is_unwritable = match cell.value.formula() {
        Some(text) => formula::has_table_reference(text) && !rows.defaults.is_filled_down(column, row, text),
        None => cell.is_copy_only(),
    };
    is_unwritable && !rows.columns.is_ours(column) && !rows.spills.contains(&column)
}

/// Finds a cell to copy for each value of the plan's edits that cannot be written.
pub fn plan_copies(rows: &RowClassifier<'_>, layout: &Layout, plan: &mut Plan) -> Result<(), Unread> {
    for (to, source) in layout.moves() {
        let is_row_pasted = plan.edit(to).is_some_and(|edit| edit.copy_from.is_some());
        for (column, cell) in rows.cells_or_empty(source).cells() {
            if needs_copy(rows, source, column, cell) && (!is_row_pasted || plan.locked.contains(&column)) {
                plan.carried.push(CellCopy { column, to, from: layout.inserted.as_planned(source) });
            }
        }
    }
    plan.carried.sort_unstable();
    plan.fills.sort_unstable();
    for (column, targets) in rows_to_fill(rows, plan) {
        match fill_source(rows, column)? {
            Some(source) => {
                let from = plan.as_planned(source);
                plan.fills.extend(targets.into_iter().map(|to| CellCopy { column, to, from }));
            }
            None => leave_blank(plan, column, &targets),
        }
    }
    plan.fills.sort_unstable();
    let filled = plan.fills.iter().map(|fill| (fill.column, fill.to)).collect();
    if let Some((column, _)) = clear_the_way(rows, filled, plan).first() {
        plan.warnings.push(format!(
            "new rows that the Table's filter hides may lack the formula of column {}. Clear the filter, and fill it down",
            column.letters()
        ));
    }
    Ok(())
}

/// The rows that get a column's filled-down Table formula.
fn rows_to_fill(rows: &RowClassifier<'_>, plan: &Plan) -> BTreeMap<Column, Vec<PlannedRow>> {
    let columns = rows.defaults.formulas().filter(|(_, _, text)| formula::has_table_reference(text));
    let targets = |column: Column| {
        let has_formula =
            |cell: &(Column, Value)| cell.0 == column && cell.1.formula().is_some_and(formula::has_table_reference);
        let edits = plan.edits.iter().filter(|edit| edit.values.iter().any(has_formula));
        edits.map(|edit| edit.row).filter(|&row| !plan.is_copied(row, column)).collect::<Vec<_>>()
    };
    columns.map(|(column, ..)| (column, targets(column))).filter(|(_, targets)| !targets.is_empty()).collect()
}

/// A row that has the column's formula, and that the API lets us copy from.
fn fill_source(rows: &RowClassifier<'_>, column: Column) -> Result<Option<Row>, Unread> {
    let snapshot = rows.tab.snapshot;
    let source = snapshot.below(rows.header).rev().find(|&(row, cells)| {
        cells.value(column).formula().is_some_and(|text| rows.defaults.is_filled_down(column, row, text))
            && !(snapshot.filter == TabFilter::Fixed && snapshot.hidden.contains(&row))
            && !snapshot.merges_in(row).any(|merge| merge.columns.contains(column))
    });
    if source.is_some() || rows.is_all_read() { Ok(source.map(|(row, _)| row)) } else { Err(Unread) }
}

fn leave_blank(plan: &mut Plan, column: Column, targets: &[PlannedRow]) {
    for edit in plan.edits.iter_mut().filter(|edit| targets.binary_search(&edit.row).is_ok()) {
        edit.set(column, Value::Blank);
    }
    plan.warnings.push(format!(
        "new rows lack the formula of column {}, since the Table's filter hides every row that it could be copied from. Fill it down by hand",
        column.letters()
    ));
}

/// A Table's filter cannot be lifted, and a paste skips the rows that it hides. But it hides none outside the Table.
/// Returns those of the `cells` that a paste may still skip.
pub fn clear_the_way(
    rows: &RowClassifier<'_>,
    mut cells: Vec<(Column, PlannedRow)>,
    plan: &mut Plan,
) -> Vec<(Column, PlannedRow)> {
    let snapshot = rows.tab.snapshot;
    let Some(table) = rows.table.filter(|_| snapshot.filter == TabFilter::Fixed) else { return Vec::new() };
    let last_in_table = plan.as_planned(table.area.rows.end - 1);
    let data_end = plan.as_planned(rows.end - 1) + 1;
    cells
        .retain(|&(_, row)| row <= last_in_table && plan.as_read(row).is_none_or(|row| snapshot.hidden.contains(&row)));
    let (freed, stuck): (Vec<_>, _) = cells.into_iter().partition(|&(_, row)| row >= data_end && !table.has_footer);
    if !freed.is_empty() {
        let resize = plan.table.take().unwrap_or_else(|| crate::plan::people::tables::as_it_is(table, plan));
        plan.table.insert(resize).end_while_filling = Some(data_end);
    }
    stuck
}
