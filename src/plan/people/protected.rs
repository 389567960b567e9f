//! Keeps a plan out of protected cells wherever it can do without them. A write that a record or a person's entry
//! needs stays in the plan, and the API then refuses the commit.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::cell::{EMPTY_ROW, Value};
use crate::model::grid::{Column, Insertion, PlannedRow, Row, Span};
use crate::plan::classify::RowClassifier;
use crate::plan::edits::Plan;
use crate::plan::layout::Layout;
use crate::tab::formula;
use crate::tab::snapshot::Snapshot;
use crate::text::list_truncated;

/// A tab's protections, as they lie once a plan has inserted its rows and columns.
#[derive(Clone, Copy)]
pub struct Locks<'a> {
    snapshot: &'a Snapshot,
    inserted: Insertion,
    new_columns: Span<Column>,
}

impl<'a> Locks<'a> {
    pub fn new(snapshot: &'a Snapshot, inserted: Insertion, new_columns: Span<Column>) -> Self {
        Self { snapshot, inserted, new_columns }
    }

    /// An inserted row or column is protected if those on both sides of it are.
    pub fn cover(self, row: PlannedRow, column: Column) -> bool {
        if self.snapshot.locks.is_empty() {
            return false;
        }
        let below = self.inserted.before;
        let rows = self.inserted.as_read(row).map_or([below.saturating_sub(1), below], |row| [row; 2]);
        let Span { start, end } = self.new_columns;
        let columns = match column {
            _ if column < start => [column; 2],
            _ if column >= end => [column - self.new_columns.len(); 2],
            _ => [start.max(Column::FIRST + 1) - 1, start],
        };
        rows.iter().all(|&row| columns.iter().all(|&column| self.snapshot.is_locked(row, column)))
    }

    /// The columns that are protected in a row that changes hands.
    pub fn columns_in(self, layout: &Layout) -> BTreeSet<Column> {
        let columns = Span::first(self.snapshot.width + self.new_columns.len()).iter();
        let is_touched = |&column: &Column| layout.occupants().any(|(row, _)| self.cover(row, column));
        columns.filter(|column| !self.snapshot.locks.is_empty() && is_touched(column)).collect()
    }
}

/// Whether a protected formula would block these deletes, although unread rows may show that it is filled down.
pub fn needs_all_rows(rows: &RowClassifier<'_>, deletes: &BTreeSet<Row>) -> bool {
    let snapshot = rows.tab.snapshot;
    let has_doubtful_formula = |row: Row| {
        rows.cells_or_empty(row).cells().any(|(column, cell)| {
            let is_doubtful =
                |text: &str| formula::is_per_row(text, row) && !rows.defaults.is_filled_down(column, row, text);
            cell.value.formula().is_some_and(is_doubtful) && snapshot.is_locked(row, column)
        })
    };
    let tail = Span::new(rows.end.saturating_sub(deletes.len() as u32), rows.end);
    !snapshot.locks.is_empty() && deletes.iter().copied().chain(tail).any(has_doubtful_formula) && !rows.is_all_read()
}

/// A stage is pasted over every cell of ours, changed or not.
pub fn would_refuse_stage(rows: &RowClassifier<'_>, layout: &Layout, plan: &Plan) -> bool {
    let locks = Locks::new(rows.tab.snapshot, layout.inserted, plan.new_columns);
    layout.placed.iter().any(|&row| rows.columns.positions.iter().any(|&column| locks.cover(row, column)))
}

/// Drops the writes to protected cells that change nothing, or only fill a formula down or set a format.
pub fn spare(rows: &RowClassifier<'_>, layout: &Layout, plan: &mut Plan) {
    let snapshot = rows.tab.snapshot;
    if snapshot.locks.is_empty() {
        return;
    }
    let locks = Locks::new(snapshot, layout.inserted, plan.new_columns);
    let is_locked = |row, column| locks.cover(row, column);
    let sources: BTreeMap<_, _> = layout.moves().collect();
    let mut unfilled = BTreeSet::new();
    let mut unformatted = BTreeSet::new();
    for edit in &mut plan.edits {
        let target = layout.inserted.as_read(edit.row);
        let old = target.map_or(&EMPTY_ROW, |row| rows.cells_or_empty(row));
        let is_entered = |row: Option<Row>, column| {
            row.is_some_and(|row| rows.is_user_entered(row, column, rows.cells_or_empty(row).cell(column)))
        };
        edit.values.retain(|&(column, ref value)| {
            if !is_locked(edit.row, column) {
                return true;
            }
            let brings_entry = match value {
                Value::Blank | Value::Bool(false) => false,
                Value::Formula(_) => is_entered(sources.get(&edit.row).copied(), column),
                _ => true,
            };
            let differs = value != old.value(column) || !old.cell(column).style().chips.is_empty();
            let is_needed = rows.columns.is_ours(column) || brings_entry || is_entered(target, column);
            unfilled.extend((differs && !is_needed && value.formula().is_some()).then_some(column));
            differs && is_needed
        });
        edit.styles.retain(|(column, style)| {
            let is_kept = !is_locked(edit.row, *column) || style.note.as_deref() != old.cell(*column).note();
            unformatted.extend((!is_kept && !style.looks_like(old.cell(*column).style())).then_some(*column));
            is_kept
        });
    }
    plan.formats.retain(|range| {
        let to_last_row = Span::new(range.top, layout.inserted.as_planned(snapshot.all_rows().end));
        let span = range.end.map_or(to_last_row, |end| Span::new(range.top, end));
        let is_kept = !span.iter().any(|row| is_locked(row, range.column));
        unformatted.extend((!is_kept).then_some(range.column));
        is_kept
    });
    plan.rules.retain(|&(column, row, _)| {
        unformatted.extend(is_locked(row, column).then_some(column));
        !is_locked(row, column)
    });
    for (columns, what) in
        [(unfilled, "its formula is not filled into new rows"), (unformatted, "its formats stay as they are")]
    {
        if !columns.is_empty() {
            let letters = list_truncated(columns.into_iter().map(Column::letters));
            plan.warnings.push(format!("column {letters} is protected, so {what}"));
        }
    }
}
