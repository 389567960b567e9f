//! The edit of one row that changes hands. People's cells follow their record, and never pass to another.

use std::collections::BTreeSet;

use super::classify::RowClassifier;
use super::edits::Edit;
use crate::model::cell::{Cell, CellStyle, EMPTY_ROW, RowCells, Value};
use crate::model::change::Write;
use crate::model::grid::{Column, Insertion, PlannedRow, Position, Row, Span};
use crate::model::stream::Stream;
use crate::tab::formula;

/// Values for one row, from left to right.
pub type Cells = Vec<(Column, Value)>;

/// The row that an edit writes.
#[derive(Clone, Copy)]
pub struct Target {
    pub row: PlannedRow,
    /// This is `None` for a row that the plan inserts.
    pub as_read: Option<Row>,
}

pub struct RowEditor<'a> {
    pub stream: &'a Stream,
    pub rows: &'a RowClassifier<'a>,
    pub inserted: Insertion,
    /// The grid's width, with the new columns.
    pub width: u32,
    /// Records move by `copyPaste`. Otherwise their cells are written again.
    pub copies_rows: bool,
    /// The columns that no paste may touch, whose cells are written instead where they must change.
    pub locked: BTreeSet<Column>,
}

impl RowEditor<'_> {
    pub fn existing(&self, row: Row) -> Target {
        Target { row: self.inserted.as_planned(row), as_read: Some(row) }
    }

    /// Empties a row, so that nothing of its last record stays.
    pub fn vacate(&self, target: Target) -> Edit {
        self.overwrite(target, self.rows.columns.blanks(), self.old_record(target))
    }

    /// Writes a new record, with the formulas that people have filled down beside the others.
    pub fn place_record(&self, target: Target, write: Write<'_>) -> Edit {
        let old = self.old_cells(target);
        let old_record = self.old_record(target);
        let mut edit = self.overwrite(target, self.rows.columns.values(self.stream, write), old_record);
        if target.as_read.is_some() && old_record.is_none() {
            edit.styles.extend(self.default_number_formats(old));
        }
        for (column, source, text) in self.rows.defaults.formulas() {
            let is_cleared = old_record.is_some_and(|row| self.rows.is_user_entered(row, column, old.cell(column)));
            if old.value(column).is_blank() || is_cleared {
                edit.set(column, self.filled_formula(text, source, target.row));
            }
        }
        edit
    }

    /// Moves a record with all that people gave it, and applies its `update` on the way.
    pub fn move_record(&self, source: Row, target: Target, update: Cells) -> Edit {
        let mut edit = Edit {
            row: target.row,
            replaces: true,
            copy_from: self.copies_rows.then(|| self.inserted.as_planned(source)),
            clears_notes: !self.copies_rows && self.old_record(target).is_some(),
            ..Edit::default()
        };
        let cells = self.rows.cells_or_empty(source);
        let old = self.old_cells(target);
        let mut update = update.into_iter().peekable();
        for column in Span::first(self.width).iter().filter(|column| !self.rows.spills.contains(column)) {
            let cell = cells.cell(column);
            let updated = update.next_if(|(updated, _)| *updated == column).map(|(_, value)| value);
            let keeps_text = updated.as_ref().is_none_or(|value| *value == cell.value);
            let is_ours = self.rows.columns.is_ours(column);
            let is_pasted = self.copies_rows && !self.locked.contains(&column);
            let wanted = match updated {
                Some(value) => value,
                None if is_ours && !is_pasted && cell.is_copy_only() => cell.plain_value(),
                None => self.moved_value(&cell.value, column, source, target.row),
            };
            let is_there = if is_pasted {
                wanted == self.pasted_value(&cell.value, source, target.row)
            } else {
                // A large `replace` cannot compare our columns, so the row's old values there count for nothing.
                !is_ours && wanted == *old.value(column) && old.cell(column).style().chips.is_empty()
            };
            if !is_there {
                edit.values.push((column, wanted));
            }
            // Writing a value erases the links in its text.
            let loses_links = !is_there && cell.style().has_rich_text();
            if !is_pasted && (loses_links || !self.has_style_of(cell, column, target)) {
                let runs = cell.style().runs.clone().filter(|_| keeps_text);
                edit.styles.push((column, CellStyle { runs, ..cell.style().clone() }));
            }
        }
        edit
    }

    fn old_cells(&self, target: Target) -> &RowCells {
        target.as_read.map_or(&EMPTY_ROW, |row| self.rows.cells_or_empty(row))
    }

    /// The target as it was read, if it held a record.
    fn old_record(&self, target: Target) -> Option<Row> {
        target.as_read.filter(|&row| self.rows.is_record(row))
    }

    /// Writes `values`, and clears the cells, notes and formats that people gave the row's old record.
    fn overwrite(&self, target: Target, values: Cells, old_record: Option<Row>) -> Edit {
        let mut edit = Edit { row: target.row, replaces: true, values, ..Edit::default() };
        let Some(row) = old_record else { return edit };
        edit.clears_notes = true;
        for (column, cell) in self.old_cells(target).cells().filter(|(column, _)| !self.rows.spills.contains(column)) {
            if self.rows.is_user_entered(row, column, cell) && !self.rows.columns.is_ours(column) {
                let cleared = if matches!(cell.value, Value::Bool(_)) { Value::Bool(false) } else { Value::Blank };
                edit.set(column, cleared);
            }
            let default = self.rows.defaults.style(column);
            if !cell.style().is_plain() && !cell.style().looks_like(&default) {
                edit.styles.push((column, default));
            }
        }
        edit
    }

    /// A vacant row keeps its own styles, but takes the number formats that a person gave the records.
    fn default_number_formats(&self, vacant: &RowCells) -> impl Iterator<Item = (Column, CellStyle)> {
        self.rows.columns.positions.iter().filter_map(|&column| {
            let style = vacant.cell(column).style();
            let default = &self.rows.defaults.format(column)?["numberFormat"];
            let differs = !default.is_null() && style.format.as_ref()?["numberFormat"] != *default;
            let mut restyled = differs.then(|| style.clone())?;
            restyled.format.as_mut()?["numberFormat"] = default.clone();
            Some((column, restyled))
        })
    }

    /// Whether the target's cell has the style of `cell` without a write. Notes are cleared, so one is always written.
    fn has_style_of(&self, cell: &Cell, column: Column, target: Target) -> bool {
        match target.as_read {
            Some(row) => {
                cell.style().looks_like(self.rows.cells_or_empty(row).cell(column).style()) && cell.note().is_none()
            }
            None => cell.style().is_plain() || cell.style().looks_like(&self.rows.defaults.style(column)),
        }
    }

    /// What a cell should hold once its record has moved.
    fn moved_value(&self, value: &Value, column: Column, source: Row, target: PlannedRow) -> Value {
        match value.formula() {
            Some(text) if !self.rows.defaults.is_filled_down(column, source, text) => {
                self.carried_formula(text, source, target)
            }
            _ => self.pasted_value(value, source, target),
        }
    }

    /// What a `copyPaste` makes of a cell.
    fn pasted_value(&self, value: &Value, source: Row, target: PlannedRow) -> Value {
        value.formula().map_or_else(|| value.clone(), |text| self.filled_formula(text, source, target))
    }

    /// Shifts every relative reference, as filling down does.
    fn filled_formula(&self, text: &str, source: Row, target: PlannedRow) -> Value {
        let distance = target.offset_from(self.inserted.as_planned(source));
        Value::Formula(formula::filled(&formula::after_insertion(text, self.inserted), distance).into())
    }

    /// Shifts only the references to the formula's own row.
    pub fn carried_formula(&self, text: &str, source: Row, target: PlannedRow) -> Value {
        let text = formula::after_insertion(text, self.inserted);
        Value::Formula(formula::carried(&text, self.inserted.as_planned(source), target).into())
    }
}
