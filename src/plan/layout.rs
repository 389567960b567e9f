//! Where every record ends up. That is decided before anything is written, so that each row is written once.

use super::classify::RowClassifier;
use crate::model::grid::{Insertion, PlannedRow, Row};

/// What a row holds after the commit.
#[derive(Clone, Copy, Debug)]
pub enum Occupant {
    /// The append with this index.
    New(usize),
    /// The record that was in this row.
    Moved(Row),
    Vacant,
}

#[derive(Default)]
pub struct Layout {
    /// The existing rows that change hands.
    pub changed: Vec<(Row, Occupant)>,
    /// The row after the last record that is in an existing row.
    pub end: Row,
    pub deleted_rows: Vec<Row>,
    /// The records that no existing row has room for.
    pub incoming: Vec<Occupant>,
    pub inserted: Insertion,
    /// The rows of the batch's records in its order, if the whole batch is laid out anew or only appends.
    pub placed: Vec<PlannedRow>,
    /// Records trade places, so a copy could read a row that has been overwritten.
    pub is_reordered: bool,
}

impl Layout {
    /// Inserts rows for the incoming records, below all data. `placed` has the rows of the records that precede them.
    pub fn insert_incoming(&mut self, rows: &RowClassifier<'_>, placed: Vec<Row>) {
        let snapshot = rows.tab.snapshot;
        let count = self.incoming.len() as u32;
        let height = snapshot.height + count - self.deleted_rows.len() as u32;
        // A tab must keep an unfrozen row, and one under the header holds the columns' formats.
        let needs_spare_row = height <= snapshot.frozen_rows || Row::FIRST + height <= rows.header + 1;
        self.inserted = Insertion { before: self.end.max(rows.end), count: count + u32::from(needs_spare_row) };
        let existing = placed.into_iter().map(|row| self.inserted.as_planned(row));
        self.placed = existing.chain(self.arrivals().map(|(row, _)| row)).collect();
    }

    /// Pairs each incoming record with its inserted row.
    pub fn arrivals(&self) -> impl Iterator<Item = (PlannedRow, Occupant)> {
        self.inserted.rows().iter().zip(self.incoming.iter().copied())
    }

    /// Every row that changes hands or is inserted for a record.
    pub fn occupants(&self) -> impl Iterator<Item = (PlannedRow, Occupant)> {
        let existing = self.changed.iter().map(|&(row, occupant)| (self.inserted.as_planned(row), occupant));
        existing.chain(self.arrivals())
    }

    /// The new and the old row of each record that moves.
    pub fn moves(&self) -> impl Iterator<Item = (PlannedRow, Row)> {
        self.occupants().filter_map(|(row, occupant)| match occupant {
            Occupant::Moved(source) => Some((row, source)),
            Occupant::New(_) | Occupant::Vacant => None,
        })
    }

    /// The row after the last record, incoming ones included.
    pub fn planned_end(&self) -> PlannedRow {
        let existing_end = self.inserted.as_planned(self.end - 1) + 1;
        match self.incoming.len() as u32 {
            0 => existing_end,
            count => existing_end.max(self.inserted.rows().start + count),
        }
    }
}
