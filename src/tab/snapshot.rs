//! Part of a tab as one successful read gave it. A row that was not read is unknown, never empty.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;

use super::formula;
use crate::model::cell::{EMPTY_ROW, RowCells};
use crate::model::grid::{Column, Row, Span};
use crate::model::key::Key;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub title: String,
    pub height: u32,
    pub width: u32,
    pub frozen_rows: u32,
    pub filter: TabFilter,
    /// A filter that is not a Table's, with or without criteria: its range, and the filter as it can be set again.
    pub basic_filter: Option<(Area, serde_json::Value)>,
    /// The rows read that the filter hides. The API refuses to copy them, and a paste skips them.
    pub hidden: BTreeSet<Row>,
    /// The rows read that a person hid by hand, and likewise the columns.
    pub hidden_by_user: BTreeSet<Row>,
    pub hidden_columns: BTreeSet<Column>,
    /// The Tables that reach into the rows read.
    pub tables: Vec<Table>,
    pub locks: Vec<Lock>,
    pub edit_warnings: Vec<EditWarning>,
    /// The merged cells that reach into the rows read.
    pub merges: Vec<Area>,
    /// The rows that have a comment thread. Rows that were not read may be missing.
    pub commented: BTreeSet<Row>,
    pub rows: BTreeMap<Row, RowCells>,
    /// The other rows, with only their key cells, if the read asked for whole key columns.
    pub key_cells: BTreeMap<Row, RowCells>,
    /// Where each of our columns is, by its ordinal in the tab's state.
    pub positions: BTreeMap<usize, Column>,
    /// Where each of the other column tags is, by its text. Features put those on people's columns.
    pub feature_tags: BTreeMap<String, Column>,
    pub tagged_header: Option<Row>,
}

/// A tab's filter, if it has criteria and so may hide rows.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum TabFilter {
    #[default]
    None,
    /// A basic filter, as the request that sets it again takes it.
    Liftable(serde_json::Value),
    /// A Table's filter, or another that the API cannot set again.
    Fixed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Area<R = Row> {
    pub rows: Span<R>,
    pub columns: Span<Column>,
}

impl Area {
    pub fn contains(&self, row: Row, column: Column) -> bool {
        self.rows.contains(row) && self.columns.contains(column)
    }
}

/// A Table, as Format > Convert to table makes it.
#[derive(Clone, Debug)]
pub struct Table {
    pub id: String,
    pub name: String,
    /// The area starts with the header row, and ends with the footer row if there is one.
    pub area: Area,
    /// The API's name for the type of each column that has one.
    pub types: BTreeMap<Column, String>,
    pub has_footer: bool,
}

impl Table {
    /// Such a column turns blanks and text into FALSE.
    pub fn is_checkbox_column(&self, column: Column) -> bool {
        self.types.get(&column).is_some_and(|kind| kind == "BOOLEAN")
    }
}

/// A protected range that we may not edit.
#[derive(Clone, Debug)]
pub struct Lock {
    pub area: Area,
    /// The parts of a protected tab that anyone may edit.
    pub exceptions: Vec<Area>,
    pub description: Option<String>,
}

/// A protected range that only warns whoever edits it.
#[derive(Clone, Debug)]
pub struct EditWarning {
    pub id: i32,
    pub columns: Span<Column>,
    pub description: String,
}

impl Lock {
    pub fn covers(&self, row: Row, column: Column) -> bool {
        self.area.contains(row, column) && !self.exceptions.iter().any(|open| open.contains(row, column))
    }
}

impl Snapshot {
    pub fn is_locked(&self, row: Row, column: Column) -> bool {
        self.locks.iter().any(|lock| lock.covers(row, column))
    }

    /// The Table that holds the records under `header`.
    pub fn table_at(&self, header: Row) -> Option<&Table> {
        let has_ours = |table: &Table| self.positions.values().any(|&column| table.area.columns.contains(column));
        self.tables.iter().find(|table| table.area.rows.start == header && has_ours(table))
    }

    /// Every row of the grid, whether it was read or not.
    pub fn all_rows(&self) -> Span<Row> {
        Span::first(self.height)
    }

    /// The rows under `row` that were read.
    pub fn below(&self, row: Row) -> impl DoubleEndedIterator<Item = (Row, &RowCells)> {
        self.rows.range(row + 1..).map(|(&row, cells)| (row, cells))
    }

    pub fn merges_in(&self, row: Row) -> impl Iterator<Item = &Area> {
        self.merges.iter().filter(move |merge| merge.rows.contains(row))
    }

    pub fn has_merge_in(&self, row: Row) -> bool {
        self.merges_in(row).next().is_some()
    }

    /// A row of a read that asked for whole key columns. Only its key cells are sure to be there.
    pub fn row_or_keys(&self, row: Row) -> &RowCells {
        self.rows.get(&row).or(self.key_cells.get(&row)).unwrap_or(&EMPTY_ROW)
    }

    /// Where the first `count` of our columns are, unless one is gone.
    pub fn first_columns(&self, count: usize) -> Option<Vec<Column>> {
        (0..count).map(|ordinal| self.positions.get(&ordinal).copied()).collect()
    }

    /// The labels in a header row that stand over people's columns.
    pub fn peoples_labels(&self, header: &RowCells) -> impl Iterator<Item = (Column, CompactString)> {
        let peoples = header.cells().filter(|(column, _)| !self.positions.values().any(|ours| ours == column));
        peoples.map(|(column, cell)| (column, cell.value.canonical_text())).filter(|(_, label)| !label.is_empty())
    }

    /// People's columns that an array formula fills.
    pub fn spill_columns(&self) -> BTreeSet<Column> {
        let ours: BTreeSet<_> = self.positions.values().collect();
        let cells = self.rows.values().flat_map(RowCells::cells);
        let spills = cells.filter(|(_, cell)| cell.spilled || cell.value.formula().is_some_and(formula::is_array));
        spills.map(|(column, _)| column).filter(|column| !ours.contains(column)).collect()
    }
}

pub fn key_of(row: &RowCells, key_columns: &[Column]) -> Option<Key> {
    Key::from_parts(key_columns.iter().map(|&column| row.value(column)))
}
