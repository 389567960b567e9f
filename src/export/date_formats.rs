//! Asks which of people's numbers are dates, which plain values do not show. The answers are kept by value, so they
//! hold even if the rows have moved since their page.

use std::collections::BTreeMap;

use compact_str::CompactString;
use hashbrown::HashMap;
use serde::Deserialize;

use crate::google::ranges;
use crate::model::cell::Value;
use crate::model::grid::{Column, Row, Span, onward, runs};
use crate::model::spelling::Temporal;
use crate::store::{Step, Transaction};

const FIELDS: &str = "sheets.data(startRow,startColumn,\
    rowData.values(effectiveValue,effectiveFormat.numberFormat.type))";

#[derive(Default)]
pub struct DateFormats {
    numbers: HashMap<(Column, u64), Option<Temporal>>,
    /// The first number in each column stands in for one that has changed since its page, as the result of `NOW()` does.
    columns: BTreeMap<Column, Option<Temporal>>,
}

impl DateFormats {
    pub fn temporal(&self, column: Column, value: &Value) -> Option<Temporal> {
        let Value::Number(number) = value else { return None };
        *self.numbers.get(&(column, number.to_bits())).or(self.columns.get(&column))?
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    sheets: Vec<Sheet>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sheet {
    data: Vec<GridData>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GridData {
    start_column: Column,
    row_data: Vec<RowData>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RowData {
    values: Box<[CellData]>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CellData {
    effective_value: ExtendedValue,
    effective_format: Format,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExtendedValue {
    number_value: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Format {
    number_format: NumberFormat,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NumberFormat {
    #[serde(rename = "type")]
    kind: CompactString,
}

/// Reads the number formats of `columns` in `rows`.
pub async fn read(tx: &Transaction<'_>, sheet: i32, rows: Span<Row>, columns: Vec<Column>) -> Step<DateFormats> {
    let filters: Vec<_> =
        runs(columns).into_iter().map(|run| ranges::by_range(ranges::block(sheet, rows, run))).collect();
    let mut formats = DateFormats::default();
    if filters.is_empty() {
        return Ok(formats);
    }
    let reply: Reply = tx.read_cells(filters, FIELDS).await?;
    for grid in reply.sheets.into_iter().flat_map(|sheet| sheet.data) {
        for (column, cell) in grid.row_data.into_iter().flat_map(|row| onward(grid.start_column).zip(row.values)) {
            let Some(number) = cell.effective_value.number_value else { continue };
            let temporal = match cell.effective_format.number_format.kind.as_str() {
                "DATE" => Some(Temporal::Date),
                "DATE_TIME" => Some(Temporal::DateTime),
                "TIME" => Some(Temporal::TimeOfDay),
                _ => None,
            };
            formats.numbers.insert((column, number.to_bits()), temporal);
            formats.columns.entry(column).or_insert(temporal);
        }
    }
    Ok(formats)
}
