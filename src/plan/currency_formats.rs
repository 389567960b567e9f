//! Gives each amount that a plan writes the decimals of its currency. A conditional format cannot set a number format,
//! so the cells are formatted themselves. A number format that a person chose is left alone.

use serde_json::Value as Json;

use super::classify::RowClassifier;
use super::edits::{Edit, Plan};
use super::people::protected::Locks;
use crate::model::cell::{CellKind, RowCells, Value};
use crate::model::grid::{Column, PlannedRow, Span, runs};
use crate::model::look::CurrencyIn;
use crate::model::stream::Stream;
use crate::tab::snapshot::Area;

/// The number patterns, by their count of decimals.
const PATTERNS: [&str; 4] = ["#,##0", "#,##0.0", "#,##0.00", "#,##0.000"];

/// Lists the blocks of cells that need another number pattern once the plan's edits are made.
pub fn patterns(stream: &Stream, rows: &RowClassifier<'_>, plan: &Plan) -> Vec<(Area<PlannedRow>, &'static str)> {
    let (Some(currency_in), Some(dialect)) = (stream.look.currency, stream.dialect) else { return Vec::new() };
    // A field such as `unit_amount_decimal` is finer than its currency.
    let amounts = rows
        .columns
        .all()
        .filter(|(field, column)| column.kind == Some(CellKind::Money) && !field.ends_with("_decimal"));
    let mut amounts: Vec<_> = amounts.map(|(field, column)| (column.position, field)).collect();
    amounts.retain(|(column, _)| rows.table.is_none_or(|table| !table.types.contains_key(column)));
    amounts.sort_unstable();
    let currency_columns: Vec<_> = match currency_in {
        CurrencyIn::Row(fields) => fields
            .iter()
            .filter_map(|name| Some(rows.columns.all().find(|(field, _)| field == name)?.1.position))
            .collect(),
        CurrencyIn::FieldName => Vec::new(),
    };
    let of_a_new_column = CellKind::Money.format();

    let locks = Locks::new(rows.tab.snapshot, plan.inserted, plan.new_columns);
    let mut cells = Vec::new();
    for edit in plan.edits.iter().filter(|edit| Some(edit.row) != plan.header_row()) {
        let row = EditedRow { edit, rows, plan };
        let row_currency = currency_columns.iter().find_map(|&column| match row.value(column) {
            Value::Text(code) if code.len() == 3 => Some(code.as_str()),
            _ => None,
        });
        for &(column, field) in &amounts {
            let currency = if currency_in == CurrencyIn::FieldName { Some(field) } else { row_currency };
            let Some(&wanted) = currency.and_then(|currency| PATTERNS.get(dialect.decimals(currency))) else {
                continue;
            };
            let shown = pattern(row.format(column));
            let is_ours = shown.is_none_or(|it| PATTERNS.contains(&it) || shown == pattern(of_a_new_column.as_ref()));
            if is_ours && shown != Some(wanted) && !locks.cover(edit.row, column) {
                cells.push((edit.row, wanted, column));
            }
        }
    }
    blocks(&cells)
}

fn pattern(format: Option<&Json>) -> Option<&str> {
    let number = format?.get("numberFormat")?;
    Some(number["pattern"].as_str().unwrap_or_default())
}

/// A row as its edit leaves it.
struct EditedRow<'a> {
    edit: &'a Edit,
    rows: &'a RowClassifier<'a>,
    plan: &'a Plan,
}

impl<'a> EditedRow<'a> {
    fn value(&self, column: Column) -> &'a Value {
        let written = self.edit.values.iter().find(|(at, _)| *at == column).map(|(_, value)| value);
        let kept = || self.origin().map(|cells| cells.value(column));
        written.or_else(kept).unwrap_or(&Value::Blank)
    }

    fn format(&self, column: Column) -> Option<&'a Json> {
        let whole_column = self.plan.formats.iter().find(|range| range.column == column && range.end.is_none());
        match (whole_column, self.edit.styles.iter().find(|(at, _)| *at == column), self.origin()) {
            (Some(range), ..) => range.format.as_ref(),
            (None, Some((_, style)), _) => style.format.as_ref(),
            (None, None, Some(cells)) => cells.cell(column).style().format.as_ref(),
            (None, None, None) => self.rows.defaults.format(column),
        }
    }

    /// The cells that the edit starts from. An inserted row has none.
    fn origin(&self) -> Option<&'a RowCells> {
        self.rows.cells(self.plan.as_read(self.edit.copy_from.unwrap_or(self.edit.row))?)
    }
}

/// Joins cells, which are in reading order, into rectangles of one pattern each.
fn blocks(cells: &[(PlannedRow, &'static str, Column)]) -> Vec<(Area<PlannedRow>, &'static str)> {
    let mut blocks: Vec<(Area<PlannedRow>, &'static str)> = Vec::new();
    for alike in cells.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        let (row, pattern, _) = alike[0];
        for columns in runs(alike.iter().map(|cell| cell.2)) {
            // A row has only a few blocks, so those that reach the row above are among the last.
            let mut latest = blocks.iter_mut().rev().take(16);
            match latest.find(|(area, other)| area.rows.end == row && area.columns == columns && *other == pattern) {
                Some((area, _)) => area.rows.end = row + 1,
                None => blocks.push((Area { rows: Span::one(row), columns }, pattern)),
            }
        }
    }
    blocks
}
