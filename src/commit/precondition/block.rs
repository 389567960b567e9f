//! The unit that a comparison copies.

use crate::model::cell::Value;
use crate::model::grid::{Column, Row, Span};

/// A rectangle of a tab, which one request copies, and the values that it must hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub sheet: i32,
    pub top: Row,
    pub columns: Span<Column>,
    pub expected: Vec<Vec<Value>>,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Cells,
    /// Merged cells, which can only be copied whole.
    Merge,
    /// The grid's last column and the place after it. If a column was added, the paste wipes the second cell.
    RightEdge,
    /// The same for the grid's last row, which shows a row that was added or removed.
    BottomEdge,
}

impl Block {
    /// Expects `last` to be the grid's last column.
    pub(super) fn right_edge(sheet: i32, top: Row, last: Column) -> Self {
        let expected = vec![vec![Value::Blank, Value::text("edge")]];
        Self { sheet, top, columns: Span::with_len(last, 2), expected, shape: Shape::RightEdge }
    }

    /// Expects `last` to be the grid's last row.
    pub(super) fn bottom_edge(sheet: i32, last: Row, column: Column) -> Self {
        let expected = vec![vec![Value::Blank], vec![Value::text("edge")]];
        Self { sheet, top: last, columns: Span::one(column), expected, shape: Shape::BottomEdge }
    }

    /// The rows that are copied.
    pub fn rows(&self) -> Span<Row> {
        Span::with_len(self.top, if self.shape == Shape::BottomEdge { 1 } else { self.height() })
    }

    pub fn height(&self) -> u32 {
        self.expected.len() as u32
    }

    pub fn width(&self) -> u32 {
        self.columns.len()
    }

    /// Keeps the first `rows` rows, and returns the rest.
    pub fn split_off(&mut self, rows: u32) -> Self {
        let expected = self.expected.split_off(rows as usize);
        Self { sheet: self.sheet, top: self.top + rows, columns: self.columns, expected, shape: self.shape }
    }
}
