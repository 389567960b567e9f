//! A tab as a person reads it: by its labels, and with no knowledge of sheetsync's metadata.

use std::ops::Range;

use bytes::Bytes;
use hyper::Request;
use serde_json::Value as Json;

use super::BOOK;
use super::script::FIELDS;
use crate::emulator::{Cell, Emulator, Tab, Value};

/// What the person may retype the label `name` as.
pub const RENAMED_LABEL: &str = "Customer";

/// The versions that the person types are above this, and so above all of the source's.
pub const TYPED_VERSIONS: u64 = 100_000;

pub struct View<'a> {
    pub tab: &'a Tab,
    pub header: usize,
    /// Where each of [`FIELDS`] is.
    pub field_columns: [Option<usize>; FIELDS.len()],
}

pub fn text(cell: &Cell) -> &str {
    match &cell.value {
        Value::Text(text) | Value::Formula(text) => text,
        _ => "",
    }
}

/// Finds a stream's tab. A title that the person changes still starts with the stream's name.
pub fn tab_of<'a>(tabs: &'a [Tab], stream: &str) -> Option<&'a Tab> {
    tabs.iter().find(|tab| tab.title.starts_with(stream))
}

impl<'a> View<'a> {
    /// `None` if no row has the label `id`.
    pub fn new(tab: &'a Tab) -> Option<Self> {
        let header = tab.rows.iter().position(|row| row.iter().any(|cell| text(cell) == "id"))?;
        let is_labelled =
            |cell: &Cell, field: &str| text(cell) == field || (field == "name" && text(cell) == RENAMED_LABEL);
        let field_columns = FIELDS.map(|field| tab.rows[header].iter().position(|cell| is_labelled(cell, field)));
        Some(Self { tab, header, field_columns })
    }

    pub fn column(&self, label: &str) -> Option<usize> {
        match FIELDS.iter().position(|field| *field == label) {
            Some(field) => self.field_columns[field],
            None => self.tab.rows[self.header].iter().position(|cell| text(cell) == label),
        }
    }

    pub fn cell(&self, row: usize, column: usize) -> Option<&'a Cell> {
        self.tab.rows.get(row)?.get(column)
    }

    pub fn field(&self, row: usize, field: &str) -> &'a Value {
        self.column(field).and_then(|column| self.cell(row, column)).map_or(&Value::Blank, |cell| &cell.value)
    }

    /// The key of the source's record in a row. One that the person has typed has a `#`.
    pub fn key(&self, row: usize) -> Option<&'a str> {
        self.id(row).filter(|id| !id.contains('#'))
    }

    pub fn id(&self, row: usize) -> Option<&'a str> {
        match self.field(row, "id") {
            Value::Text(id) if row > self.header => Some(id),
            _ => None,
        }
    }

    /// The version that the source gave the row. The person retypes its cell or the name, and never both.
    pub fn version(&self, row: usize) -> Option<u32> {
        match (self.field(row, "version"), self.field(row, "name")) {
            (Value::Number(version), _) if *version < TYPED_VERSIONS as f64 => Some(*version as u32),
            (_, Value::Text(name)) => name.rsplit(' ').next()?.parse().ok(),
            _ => None,
        }
    }

    /// The rows that have a key.
    pub fn records(&self) -> impl DoubleEndedIterator<Item = (usize, &'a str)> {
        (self.header + 1..self.tab.rows.len()).filter_map(|row| Some((row, self.key(row)?)))
    }

    /// The row after the last record, be it the source's or the person's.
    pub fn end(&self) -> usize {
        (self.header + 1..self.tab.rows.len()).rfind(|&row| self.id(row).is_some()).unwrap_or(self.header) + 1
    }

    /// Whether the row holds nothing but filled-down formulas.
    pub fn is_vacant(&self, row: usize) -> bool {
        let is_empty = |cell: &Cell| matches!(cell.value, Value::Blank | Value::Formula(_)) && cell.note.is_none();
        self.tab.rows.get(row).is_none_or(|cells| cells.iter().all(is_empty))
    }

    /// The vacant rows above the last record.
    pub fn gaps(&self) -> impl Iterator<Item = usize> {
        (self.header + 1..self.end()).filter(|&row| self.is_vacant(row))
    }
}

/// What a tab has besides its cells.
#[derive(Default)]
pub struct Layout {
    pub merges: Vec<Merge>,
    /// The id of its Table.
    pub table: Option<String>,
}

pub struct Merge {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Layout {
    pub fn read(sheets: &Emulator, tab: &Tab) -> Self {
        let uri = format!("/v4/spreadsheets/{BOOK}?fields=sheets(properties.sheetId,merges,tables.tableId)");
        let request = Request::get(uri).header("authorization", "Bearer emulator").body(Bytes::new()).unwrap();
        let reply: Json = serde_json::from_slice(sheets.handle(request).body()).unwrap();
        let sheet = reply["sheets"].as_array().unwrap().iter().find(|sheet| sheet["properties"]["sheetId"] == tab.id);
        let merge = |range: &Json| {
            let [top, bottom, left, right] = ["startRowIndex", "endRowIndex", "startColumnIndex", "endColumnIndex"]
                .map(|bound| range[bound].as_u64().unwrap_or(0) as usize);
            Merge { rows: top..bottom, columns: left..right }
        };
        let sheet = sheet.expect("the tab exists");
        Self {
            merges: sheet["merges"].as_array().into_iter().flatten().map(merge).collect(),
            table: sheet["tables"][0]["tableId"].as_str().map(Into::into),
        }
    }
}
