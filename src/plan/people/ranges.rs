//! The totals under the data, and the tab's filter, take in the new rows.
//!
//! Sheets widens a range only for rows that are inserted inside it. New records go below the last one, so that the
//! records keep their order, and the ranges are widened here.

use serde_json::Value as Json;

use super::protected::Locks;
use crate::model::cell::Value;
use crate::model::grid::{PlannedRow, Position, Span};
use crate::plan::classify::RowClassifier;
use crate::plan::edits::Plan;
use crate::plan::layout::Layout;
use crate::tab::formula;
use crate::tab::snapshot::TabFilter;
use crate::text::list_truncated;

pub fn widen(rows: &RowClassifier<'_>, layout: &Layout, plan: &mut Plan) {
    if plan.tally.added > 0 {
        widen_totals(rows, layout.planned_end(), plan);
        plan.filter = wider_filter(rows, layout.planned_end(), plan);
    }
}

/// Rewrites the formulas in people's lines below the data that have a range over all the records.
fn widen_totals(rows: &RowClassifier<'_>, data_end: PlannedRow, plan: &mut Plan) {
    let snapshot = rows.tab.snapshot;
    let locks = Locks::new(snapshot, plan.inserted, plan.new_columns);
    let records = Span::new(plan.as_planned(rows.header) + 1, plan.as_planned(rows.end - 1) + 1);
    let mut unwritable = Vec::new();
    for (row, cells) in snapshot.below(rows.end - 1).filter(|&(row, _)| !rows.is_vacant(row)) {
        for (column, cell) in cells.cells() {
            // A running total that is filled down belongs to its row.
            let is_own = |text: &&str| !rows.defaults.is_filled_down(column, row, text);
            let Some(text) = cell.value.formula().filter(is_own) else { continue };
            let text = formula::after_insertion(text, plan.inserted);
            let wider = formula::widened(&text, records, data_end);
            if wider == text {
                continue;
            }
            if formula::has_table_reference(&text) || locks.cover(plan.as_planned(row), plan.column_as_planned(column))
            {
                unwritable.push(column.a1(plan.as_committed(plan.as_planned(row))));
            } else {
                plan.totals.push((row, column, Value::Formula(wider.into())));
            }
        }
    }
    if !unwritable.is_empty() {
        plan.warnings.push(format!(
            "the formula in {} leaves out the new rows, since it is protected or names a Table. Widen its range by hand",
            list_truncated(unwritable)
        ));
    }
}

/// Returns the filter with a longer range, if it is over the records and would end above the last one.
fn wider_filter(rows: &RowClassifier<'_>, data_end: PlannedRow, plan: &Plan) -> Option<Json> {
    let snapshot = rows.tab.snapshot;
    let (area, filter) = snapshot.basic_filter.as_ref().filter(|_| snapshot.filter != TabFilter::Fixed)?;
    let has_ours = snapshot.positions.values().any(|&column| area.contains(rows.header, column));
    let last = area.rows.end.min(snapshot.all_rows().end) - 1;
    let is_open = filter["range"]["endRowIndex"].is_null();
    (has_ours && !is_open && plan.as_planned(last) + 1 < data_end).then(|| {
        let mut filter = filter.clone();
        filter["range"]["endRowIndex"] = data_end.index().into();
        filter
    })
}
