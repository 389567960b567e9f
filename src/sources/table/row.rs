//! A row of a CSV file or of a worksheet.

use std::sync::Arc;

use compact_str::CompactString;

use crate::error::Result;
use crate::model::notation::Unit;

/// A table is read more than once, so its rows can start again at any line.
pub trait RowSource {
    /// Empty rows are left out.
    fn rows_from(&mut self, line: u64) -> Result<Box<dyn Iterator<Item = Result<Row>> + '_>>;
}

/// What the file says of a cell, beside its text.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Untyped,
    /// Commas separate the fields and this one has no quotes, which a file with decimal commas could seldom do.
    BetweenCommas,
    /// A workbook holds it as text.
    Text,
    /// A workbook holds it as a number, and shows it with this unit. The cell's text is its literal.
    Number(Option<Arc<Unit>>),
    /// A workbook holds it as a date. The cell's text is ISO 8601.
    Date,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    /// The row starts on this line, counted from 1.
    pub line: u64,
    pub raw: String,
    pub cells: Vec<CompactString>,
    /// There is one for each cell.
    pub forms: Vec<Form>,
    /// An empty row comes before this one.
    pub after_gap: bool,
    pub has_ending: bool,
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }

    pub fn form(&self, column: usize) -> &Form {
        self.forms.get(column).unwrap_or(&Form::Untyped)
    }

    /// Returns the cells that are not empty, with their columns.
    pub fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        self.cells.iter().map(CompactString::as_str).enumerate().filter(|(_, cell)| !cell.is_empty())
    }

    pub fn first(&self) -> (usize, &str) {
        self.filled().next().unwrap_or_default()
    }

    /// Counts the columns up to the last filled one.
    pub fn filled_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}
