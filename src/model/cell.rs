//! What a cell holds. Text is never a formula: only a person's cell can be one.

use std::sync::Arc;

use compact_str::{CompactString, ToCompactString};
use serde::{Deserialize, Serialize};

use super::grid::{Column, Position, onward};

/// What is entered in a cell. Dates are numbers; their column's [`CellKind`] says so.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Blank,
    Text(CompactString),
    Number(f64),
    Bool(bool),
    Formula(Box<str>),
    /// An error such as `#N/A` that a person typed or pasted. The API can read and copy one, but not write it.
    Error(&'static str),
}

impl Value {
    /// Empty text is blank, since the API cannot tell the two apart on a read.
    pub fn text(text: impl Into<CompactString>) -> Self {
        let text = text.into();
        if text.is_empty() { Self::Blank } else { Self::Text(text) }
    }

    pub fn is_blank(&self) -> bool {
        matches!(self, Self::Blank)
    }

    pub fn formula(&self) -> Option<&str> {
        match self {
            Self::Formula(formula) => Some(formula),
            _ => None,
        }
    }

    /// One spelling for each value: the number 1042 and the text "1042" share theirs.
    pub fn canonical_text(&self) -> CompactString {
        match self {
            Self::Blank => CompactString::default(),
            Self::Text(text) => text.clone(),
            Self::Number(number) => compact_str::format_compact!("{}", number + 0.0),
            Self::Bool(flag) => flag.to_compact_string(),
            Self::Formula(formula) => formula.as_ref().into(),
            Self::Error(name) => CompactString::const_new(name),
        }
    }

    pub fn kind(&self) -> CellKind {
        match self {
            Self::Number(_) => CellKind::Number,
            Self::Bool(_) => CellKind::Bool,
            Self::Blank | Self::Text(_) | Self::Formula(_) | Self::Error(_) => CellKind::Text,
        }
    }
}

/// How to read a value. A column keeps the kind of its first value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CellKind {
    Text,
    Number,
    Bool,
    Time,
    Date,
    /// An amount in major units.
    Money,
}

impl CellKind {
    /// The cell format without which a value of this kind would be unreadable.
    pub fn format(self) -> Option<serde_json::Value> {
        let (kind, pattern) = match self {
            Self::Time => ("DATE_TIME", "yyyy-mm-dd hh:mm:ss"),
            Self::Date => ("DATE", "yyyy-mm-dd"),
            Self::Money => ("NUMBER", "#,##0.00#"),
            Self::Text | Self::Number | Self::Bool => return None,
        };
        Some(serde_json::json!({"numberFormat": {"type": kind, "pattern": pattern}}))
    }
}

/// Everything in a cell but its value. Formats are carried as the API gave them.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CellStyle {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(rename = "userEnteredFormat", skip_serializing_if = "Option::is_none")]
    pub format: Option<serde_json::Value>,
    #[serde(rename = "textFormatRuns", skip_serializing_if = "Option::is_none")]
    pub runs: Option<serde_json::Value>,
    /// Smart chips are only ever copied. The API cannot write most kinds, and writing the cell's value erases them.
    #[serde(skip)]
    pub chips: Vec<Chip>,
    /// A dropdown, a checkbox or another rule. It is written apart from the rest, since that loses a dropdown's colours.
    #[serde(skip)]
    pub validation: Option<serde_json::Value>,
}

/// A person, file, place or event in a cell, whose text has an `@` in its place.
#[derive(Clone, Debug, PartialEq)]
pub struct Chip {
    /// The position in the text, in UTF-16 units.
    pub start: usize,
    /// An e-mail address or a URL.
    pub address: String,
}

impl CellStyle {
    /// Whether the two agree in all that is written together: the note, the format and the text runs.
    pub fn looks_like(&self, other: &Self) -> bool {
        (&self.note, &self.format, &self.runs) == (&other.note, &other.format, &other.runs)
    }

    pub fn is_plain(&self) -> bool {
        self.looks_like(&NO_STYLE)
    }

    /// Whether it has text runs or a link, which belong to the cell's present text.
    pub fn has_rich_text(&self) -> bool {
        self.runs.is_some() || self.format.as_ref().is_some_and(|format| !format["textFormat"]["link"].is_null())
    }

    pub fn is_checkbox(&self) -> bool {
        self.validation.as_ref().is_some_and(|rule| rule["condition"]["type"] == "BOOLEAN")
    }
}

/// A cell as it was read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cell {
    pub value: Value,
    pub style: Option<Arc<CellStyle>>,
    /// The cell shows an array formula's output, which nobody entered.
    pub spilled: bool,
}

static NO_STYLE: CellStyle = CellStyle { note: None, format: None, runs: None, chips: Vec::new(), validation: None };
static EMPTY: Cell = Cell { value: Value::Blank, style: None, spilled: false };

impl Cell {
    pub fn style(&self) -> &CellStyle {
        self.style.as_deref().unwrap_or(&NO_STYLE)
    }

    pub fn note(&self) -> Option<&str> {
        self.style().note.as_deref()
    }

    /// Whether it holds an error or a smart chip, which only a copy can put in another cell.
    pub fn is_copy_only(&self) -> bool {
        matches!(self.value, Value::Error(_)) || !self.style().chips.is_empty()
    }

    /// The value with an error as its text, and each smart chip as its address.
    pub fn plain_value(&self) -> Value {
        if !self.is_copy_only() || self.value.formula().is_some() {
            return self.value.clone();
        }
        let mut units: Vec<_> = self.value.canonical_text().encode_utf16().collect();
        for Chip { start, address } in self.style().chips.iter().rev() {
            if units.get(*start) == Some(&u16::from(b'@')) {
                units.splice(*start..=*start, address.encode_utf16());
            } else {
                units.extend(format!(" ({address})").encode_utf16());
            }
        }
        Value::text(String::from_utf16_lossy(&units))
    }
}

/// The cells of one row, as they were read. The API trims trailing empty cells, so any column may be asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RowCells(pub Vec<Cell>);

pub static EMPTY_ROW: RowCells = RowCells(Vec::new());

impl RowCells {
    pub fn cell(&self, column: Column) -> &Cell {
        self.0.get(column.index() as usize).unwrap_or(&EMPTY)
    }

    pub fn value(&self, column: Column) -> &Value {
        &self.cell(column).value
    }

    pub fn cells(&self) -> impl Iterator<Item = (Column, &Cell)> {
        onward(Column::FIRST).zip(&self.0)
    }

    /// Puts `cells` in the row from column `left` on. One read can show a row in several ranges.
    pub fn overlay(&mut self, left: Column, cells: Vec<Cell>) {
        let columns = left.index() as usize..left.index() as usize + cells.len();
        if self.0.is_empty() && left == Column::FIRST {
            self.0 = cells;
        } else if !cells.is_empty() {
            self.0.resize(self.0.len().max(columns.end), Cell::default());
            self.0.splice(columns, cells);
        }
    }

    pub fn width(&self) -> u32 {
        self.0.len() as u32
    }
}
