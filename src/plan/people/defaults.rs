//! What belongs to a column and not to one record: filled-down formulas, and formats and rules that most rows share.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json};

use crate::model::cell::{CellStyle, RowCells};
use crate::model::grid::{Column, Position, Row, Span};
use crate::plan::columns::Columns;
use crate::tab::formula;

#[derive(Default)]
pub struct ColumnDefaults {
    /// For each filled-down column, one row and the formula in it.
    formulas: BTreeMap<Column, (Row, String)>,
    formats: BTreeMap<Column, Json>,
    rules: BTreeMap<Column, Json>,
}

impl ColumnDefaults {
    pub fn from_sample(sample: &[(Row, &RowCells)], columns: &Columns) -> Self {
        let mut defaults = Self::default();
        for column in Span::first(sample.iter().map(|(_, cells)| cells.width()).max().unwrap_or(0)) {
            if !columns.is_ours(column) {
                defaults.formulas.extend(filled_down(sample, column).map(|formula| (column, formula)));
            }
            defaults.formats.extend(shared_format(sample, column).map(|format| (column, format)));
            defaults.rules.extend(shared_rule(sample, column).map(|rule| (column, rule)));
        }
        for (_, column) in columns.all() {
            if let Some(needed) = column.kind.and_then(|kind| kind.format()) {
                let format = defaults.formats.entry(column.position).or_insert_with(|| needed.clone());
                if format["numberFormat"].is_null() {
                    format["numberFormat"] = needed["numberFormat"].clone();
                }
            }
        }
        defaults
    }

    /// Looks for a column's filled-down formula in another sample, unless it is known.
    pub fn add_formula(&mut self, column: Column, sample: &[(Row, &RowCells)]) {
        if let Some(formula) = filled_down(sample, column) {
            self.formulas.entry(column).or_insert(formula);
        }
    }

    /// Lists each filled-down column, with one row and its formula.
    pub fn formulas(&self) -> impl Iterator<Item = (Column, Row, &str)> {
        self.formulas.iter().map(|(&column, (row, text))| (column, *row, text.as_str()))
    }

    pub fn is_filled_down(&self, column: Column, row: Row, text: &str) -> bool {
        self.formulas.get(&column).is_some_and(|(from, model)| is_fill(*from, model, row, text))
    }

    pub fn format(&self, column: Column) -> Option<&Json> {
        self.formats.get(&column)
    }

    /// The dropdown, checkbox or other validation rule that the column has as a whole.
    pub fn rule(&self, column: Column) -> Option<&Json> {
        self.rules.get(&column)
    }

    /// The style of a cell that nobody has styled for its own record.
    pub fn style(&self, column: Column) -> CellStyle {
        CellStyle { format: self.format(column).cloned(), ..CellStyle::default() }
    }
}

fn is_fill(from: Row, model: &str, row: Row, text: &str) -> bool {
    formula::filled(model, row.offset_from(from)) == text
}

fn filled_down(sample: &[(Row, &RowCells)], column: Column) -> Option<(Row, String)> {
    let formulas = || sample.iter().filter_map(|(row, cells)| Some((*row, cells.value(column).formula()?)));
    let (row, text) = formulas().find(|&(from, model)| {
        let alike = formulas().filter(|&(row, text)| is_fill(from, model, row, text)).count();
        alike * 2 > sample.len() && (alike > 1 || formula::is_per_row(model, from)) && !formula::is_array(model)
    })?;
    Some((row, text.to_owned()))
}

/// The parts of a format that three rows in four share. One row alone shows only a number format to be the column's.
fn shared_format(sample: &[(Row, &RowCells)], column: Column) -> Option<Json> {
    let formats = || sample.iter().filter_map(|(_, row)| row.cell(column).style().format.as_ref()?.as_object());
    let mut shared = Map::new();
    for (part, setting) in formats().flatten() {
        let alike = formats().filter(|format| format.get(part) == Some(setting)).count();
        let is_shared =
            if part == "numberFormat" { alike * 2 > sample.len() } else { alike > 1 && alike * 4 >= sample.len() * 3 };
        // A link belongs to one cell's text.
        if is_shared && setting["link"].is_null() {
            shared.insert(part.clone(), setting.clone());
        }
    }
    (!shared.is_empty()).then_some(Json::Object(shared))
}

fn shared_rule(sample: &[(Row, &RowCells)], column: Column) -> Option<Json> {
    let rules = || sample.iter().filter_map(|(_, row)| row.cell(column).style().validation.as_ref());
    rules().find(|rule| rules().filter(|other| is_same_rule(rule, other)).count() * 2 > sample.len()).cloned()
}

/// One rule with a formula can read differently in each row, so two such rules of one type count as the same.
pub fn is_same_rule(a: &Json, b: &Json) -> bool {
    let has_formula = |rule: &Json| {
        rule["condition"]["values"][0]["userEnteredValue"].as_str().is_some_and(|value| value.starts_with('='))
    };
    a == b || (has_formula(a) && has_formula(b) && a["condition"]["type"] == b["condition"]["type"])
}
