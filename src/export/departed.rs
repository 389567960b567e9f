//! The records that have left a tab while people had cells beside them, as the `Removed` tab has them.

use std::sync::Arc;

use indexmap::IndexMap;

use super::date_formats;
use super::ledger::{digest, row_id};
use super::page::{ExportedColumns, Record};
use crate::model::cell::{CellKind, Value};
use crate::model::decimal::number_cell;
use crate::model::grid::{Column, Span};
use crate::model::spelling;
use crate::removed::{self, Part};
use crate::store::{Step, Transaction};
use crate::tab::metadata::ColumnState;

/// Each has its key and people's cells, and no other field. `headers` are those of people's columns now.
pub async fn read(
    tx: &mut Transaction<'_>,
    columns: &ExportedColumns,
    headers: &[(Column, Arc<str>)],
) -> Step<Vec<Record>> {
    let state = &columns.shape.state;
    let Some(sheet) = removed::sheet_id(tx.known()).filter(|_| !state.key.is_empty()) else { return Ok(Vec::new()) };
    let mut entries = removed::read_waiting(tx, state).await?;
    entries.retain(|(_, entry)| entry.formula_row.is_none() && !entry.cell.value.is_blank());
    let numbers = entries.iter().filter(|(_, entry)| matches!(entry.cell.value, Value::Number(_)));
    let rows =
        numbers.map(|(_, entry)| Span::one(entry.row)).reduce(|a, b| Span::new(a.start.min(b.start), a.end.max(b.end)));
    let formats = match rows {
        Some(rows) => date_formats::read(tx, sheet, rows, vec![Part::Value.column()]).await?,
        None => Default::default(),
    };
    let labels = removed::Archived::of(state).labels;
    let mut cells = IndexMap::<_, IndexMap<Arc<str>, _>>::new();
    for (key, entry) in entries {
        let value = entry.cell.plain_value();
        let spelt = spelling::of_cell(&value, formats.temporal(Part::Value.column(), &value), &columns.zone);
        let column = removed::tagged_column(state, &columns.shape.snapshot, &labels, &entry.label);
        let header = headers.iter().find(|(at, _)| Some(*at) == column).map(|(_, header)| header.clone());
        cells.entry(key).or_default().insert(header.unwrap_or_else(|| entry.label.into()), spelt);
    }
    let record = |(key, cells): (Vec<String>, IndexMap<_, _>)| {
        let part = |(text, ColumnState(field, kind)): (&String, &ColumnState)| {
            let number = number_cell(text).filter(|_| *kind != Some(CellKind::Text));
            let value = number.unwrap_or_else(|| Value::text(text));
            (digest(&value), (field.as_str().into(), spelling::of_field(*kind, &value, &columns.zone)))
        };
        let (digests, fields): (Vec<_>, _) = key.iter().zip(&state.columns).map(part).unzip();
        Record {
            id: row_id(digests.into_iter()),
            is_repeated: false,
            has_left: true,
            fields,
            peoples_cells: cells.into_iter().collect(),
        }
    };
    Ok(cells.into_iter().map(record).collect())
}
