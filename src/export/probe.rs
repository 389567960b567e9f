//! Asks for what plain values do not show, and only where it matters: which of people's numbers are dates, and which rows
//! are totals. The answers are kept by value and by id, so they hold even if the rows have moved since their page.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use google_sheets4::api;
use hashbrown::HashMap;
use serde::Deserialize;

use super::layout::Layout;
use super::ledger::{digest, row_id};
use crate::google::{ranges, reply};
use crate::model::cell::Value;
use crate::model::grid::{Column, Position, Row, Span, onward, runs};
use crate::store::retry::Step;
use crate::store::session::Session;
use crate::tab::formula;

const FIELDS: &str = "sheets.data(startRow,startColumn,\
    rowData.values(userEnteredValue.formulaValue,effectiveValue,effectiveFormat.numberFormat.type))";

/// How a number is shown, if that is as a date or a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temporal {
    Date,
    DateTime,
    TimeOfDay,
}

pub struct Doubts {
    pub page: Span<Row>,
    /// People's columns that have numbers in the page.
    pub columns: BTreeSet<Column>,
    /// The rows that may be totals.
    pub rows: BTreeSet<Row>,
}

#[derive(Default)]
pub struct Findings {
    /// The ids of rows that have a totals formula in one of our columns.
    pub totals: BTreeSet<u64>,
    numbers: HashMap<(Column, u64), Option<Temporal>>,
    /// The first number in each column stands in for one that has changed since its page, as the result of `NOW()` does.
    columns: BTreeMap<Column, Option<Temporal>>,
}

impl Findings {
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
    data: Vec<Grid>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Grid {
    start_row: Row,
    start_column: Column,
    row_data: Vec<RowData>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RowData {
    values: Box<[Cell]>,
}

#[derive(Deserialize)]
#[serde(from = "CellData")]
struct Cell {
    formula: Option<Box<str>>,
    shown: Value,
    temporal: Option<Temporal>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CellData {
    user_entered_value: ExtendedValue,
    effective_value: ExtendedValue,
    effective_format: Format,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExtendedValue {
    formula_value: Option<Box<str>>,
    string_value: Option<CompactString>,
    number_value: Option<f64>,
    bool_value: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Format {
    number_format: api::NumberFormat,
}

impl From<CellData> for Cell {
    fn from(data: CellData) -> Self {
        let ExtendedValue { string_value, number_value, bool_value, .. } = data.effective_value;
        let shown = string_value.map(Value::text).or(number_value.map(Value::Number)).or(bool_value.map(Value::Bool));
        let temporal = match data.effective_format.number_format.type_.as_deref() {
            Some("DATE") => Some(Temporal::Date),
            Some("DATE_TIME") => Some(Temporal::DateTime),
            Some("TIME") => Some(Temporal::TimeOfDay),
            _ => None,
        };
        Self { formula: data.user_entered_value.formula_value, shown: shown.unwrap_or_default(), temporal }
    }
}

pub async fn read(session: &Session, layout: &Layout, doubts: &Doubts) -> Step<Findings> {
    let sheet = layout.state.sheet;
    let rows = runs(doubts.rows.iter().copied()).into_iter().map(|rows| ranges::rows(sheet, rows));
    let columns = runs(doubts.columns.iter().copied()).into_iter().map(|run| ranges::block(sheet, doubts.page, run));
    let filters: Vec<_> = rows.chain(columns).map(ranges::by_range).collect();
    let mut findings = Findings::default();
    if filters.is_empty() {
        return Ok(findings);
    }
    let request = api::GetSpreadsheetByDataFilterRequest {
        data_filters: Some(filters),
        include_grid_data: Some(true),
        ..Default::default()
    };
    let reply: Reply = reply::parse(&session.post(":getByDataFilter", Some(FIELDS.into()), &request).await?)?;
    for grid in reply.sheets.into_iter().flat_map(|sheet| sheet.data) {
        for (row, RowData { values }) in onward(grid.start_row).zip(grid.row_data) {
            let cell = |column: Column| values.get(usize::try_from(column.offset_from(grid.start_column)).ok()?);
            let mut formulas = layout.fields.iter().filter_map(|field| cell(field.position)?.formula.as_deref());
            if formulas.any(|text| formula::is_total(text, row)) {
                let shown = |&column: &Column| digest(cell(column).map_or(&Value::Blank, |cell| &cell.shown));
                findings.totals.insert(row_id(layout.identifying.iter().map(shown)));
            }
            for &column in &doubts.columns {
                if let Some(Cell { shown: Value::Number(number), temporal, .. }) = cell(column) {
                    findings.numbers.insert((column, number.to_bits()), *temporal);
                    findings.columns.entry(column).or_insert(*temporal);
                }
            }
        }
    }
    Ok(findings)
}
