//! One tab's plan as requests, with adjacent rows merged.

use std::collections::BTreeSet;
use std::ops::Range;

use super::requests::{self, Lines, Requests};
use crate::cell::Value;
use crate::plan::{Edit, Plan};
use crate::snapshot::{Snapshot, runs};

/// More are cleared by naming their range.
const MOST_BLANK_ROWS_LISTED: usize = 8;

/// Makes room. Nothing here can overwrite a cell.
pub fn grow(requests: &mut Requests, sheet: i32, plan: &Plan) {
    if !plan.new_columns.is_empty() {
        requests.insert(sheet, Lines::Columns, &plan.new_columns);
        // They inherit from the column on their left, which may be a person's checkboxes.
        requests.paint(&requests::columns(sheet, 0, &plan.new_columns), None, "userEnteredFormat,dataValidation");
    }
    plan.inserted.iter().for_each(|rows| requests.insert(sheet, Lines::Rows, rows));
}

pub fn write(requests: &mut Requests, sheet: i32, plan: &Plan, snapshot: &Snapshot, stage: Option<i32>) {
    for paint in plan.paints.iter().filter(|paint| paint.end.is_some()) {
        let range =
            requests::block(sheet, &(paint.top..paint.end.unwrap_or(paint.top)), &(paint.column..paint.column + 1));
        requests.paint(&range, paint.format.as_ref(), "userEnteredFormat");
    }
    copy_moved_rows(requests, sheet, plan, snapshot);
    match stage {
        None => write_values(requests, sheet, &plan.edits),
        Some(stage) => {
            super::stage::copy_into_place(requests, stage, plan, snapshot);
            let ours: BTreeSet<_> =
                snapshot.positions.values().chain(plan.tags.iter().map(|(_, position)| position)).collect();
            let unstaged = |edit: &Edit| {
                let is_placed = plan.placed.binary_search(&edit.row).is_ok();
                let values =
                    edit.values.iter().filter(|(column, _)| !(is_placed && ours.contains(column))).cloned().collect();
                Edit { row: edit.row, values, ..Edit::default() }
            };
            write_values(requests, sheet, &plan.edits.iter().map(unstaged).collect::<Vec<_>>());
        }
    }
    for (edits, cells) in blocks(&plan.edits, |edit| &edit.dresses) {
        let rows = edits.iter().map(|edit| edit.dresses[cells.clone()].iter().map(|(_, dress)| dress).collect());
        requests.dresses(sheet, edits[0].row, edits[0].dresses[cells.start].0, rows.collect());
    }
    for paint in plan.paints.iter().filter(|paint| paint.end.is_none()) {
        let range = requests::columns(sheet, paint.top, &(paint.column..paint.column + 1));
        requests.paint(&range, paint.format.as_ref(), "userEnteredFormat.numberFormat");
    }
}

fn write_values(requests: &mut Requests, sheet: i32, edits: &[Edit]) {
    requests.reserve_cells(edits.iter().map(|edit| edit.values.len()).sum());
    for (edits, cells) in blocks(edits, |edit| &edit.values) {
        let (top, left) = (edits[0].row, edits[0].values[cells.start].0);
        let rows = || edits.iter().map(|edit| edit.values[cells.clone()].iter().map(|(_, value)| value));
        if edits.len() > MOST_BLANK_ROWS_LISTED && rows().flatten().all(Value::is_blank) {
            let range = requests::block(sheet, &(top..top + edits.len() as u32), &(left..left + cells.len() as u32));
            requests.push("updateCells", &serde_json::json!({"range": range, "fields": "userEnteredValue"}));
        } else {
            requests.values(sheet, top, left, rows());
        }
    }
}

/// Last, since it renumbers rows.
pub fn rearrange(requests: &mut Requests, sheet: i32, plan: &Plan) {
    runs(plan.removed.iter().copied()).iter().rev().for_each(|rows| requests.delete_rows(sheet, rows));
    if let (Some(header), Some(to)) = (plan.header.row(), plan.move_header_to) {
        requests.move_row_up(sheet, header, to);
    }
}

fn copy_moved_rows(requests: &mut Requests, sheet: i32, plan: &Plan, snapshot: &Snapshot) {
    if plan.edits.iter().all(|edit| edit.copy_from.is_none()) {
        return;
    }
    let spills = snapshot.spill_columns();
    let column_runs = runs((0..plan.size(snapshot).1).filter(|column| !spills.contains(column)));
    for edit in &plan.edits {
        for (from, columns) in
            edit.copy_from.into_iter().flat_map(|from| column_runs.iter().map(move |run| (from, run)))
        {
            let row = |at: u32| requests::block(sheet, &(at..at + 1), columns);
            requests.copy(&row(from), &row(edit.row));
        }
    }
}

/// Rectangles: adjacent edits that write the same columns, and one run of adjacent columns in their lists of cells.
fn blocks<T>(edits: &[Edit], cells: impl Fn(&Edit) -> &Vec<(u32, T)>) -> Vec<(&[Edit], Range<usize>)> {
    let columns = |edit| cells(edit).iter().map(|(column, _)| *column).collect::<Vec<_>>();
    let alike = |a: &Edit, b: &Edit| {
        a.row + 1 == b.row && cells(a).iter().map(|cell| cell.0).eq(cells(b).iter().map(|cell| cell.0))
    };
    let mut blocks = Vec::new();
    for group in edits.chunk_by(alike) {
        let mut first = 0;
        for run in runs(columns(&group[0])) {
            blocks.push((group, first..first + run.len()));
            first += run.len();
        }
    }
    blocks
}
