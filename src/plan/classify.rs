//! Tells records from people's own rows and from vacant rows, and finds where the records end.

use std::collections::BTreeSet;

use hashbrown::HashSet;

use super::columns::Columns;
use super::edits::Tab;
use super::people::defaults::ColumnDefaults;
use crate::model::cell::{Cell, EMPTY_ROW, RowCells, Value};
use crate::model::grid::{Column, Row, Span, onward};
use crate::tab::formula;
use crate::tab::metadata::TabState;
use crate::tab::records::RecordTest;
use crate::tab::snapshot::Table;

/// How many of the last records show what a column's defaults are.
const SAMPLED_RECORDS: usize = 8;

/// The answer depends on a row that was not read.
#[derive(Debug)]
pub struct Unread;

pub struct RowClassifier<'a> {
    pub tab: Tab<'a>,
    pub columns: &'a Columns,
    pub header: Row,
    /// The row after the last record.
    pub end: Row,
    pub defaults: ColumnDefaults,
    /// People's columns that an array formula fills.
    pub spills: BTreeSet<Column>,
    /// The Table that holds the records.
    pub table: Option<&'a Table>,
    test: RecordTest<'a>,
    /// The rows of the batch's keys, which are records whatever they look like.
    named: HashSet<Row>,
    /// The rows that people have typed, and that are no records though they may look like them.
    lines: HashSet<Row>,
}

impl<'a> RowClassifier<'a> {
    /// `state` is the tab's state with the columns that the plan adds.
    pub fn new(
        state: &TabState,
        tab: Tab<'a>,
        columns: &'a Columns,
        header: Row,
        named: Vec<Row>,
        lines: HashSet<Row>,
    ) -> Result<Self, Unread> {
        let test = RecordTest::new(state, &columns.by_ordinal, tab.snapshot, header);
        let mut classifier = Self {
            tab,
            columns,
            header,
            end: header + 1,
            defaults: ColumnDefaults::default(),
            spills: test.spills.clone(),
            table: test.table,
            test,
            named: named.into_iter().collect(),
            lines,
        };
        classifier.end = classifier.find_end()?;
        classifier.defaults = ColumnDefaults::from_sample(&classifier.sample(), columns);
        classifier.find_formulas_below();
        if !tab.snapshot.locks.is_empty() && classifier.is_all_read() {
            classifier.find_protected_formulas();
        }
        Ok(classifier)
    }

    /// Whether every row was read, down to the last record.
    pub fn is_all_read(&self) -> bool {
        Span::new(self.header, self.end).iter().all(|row| self.cells(row).is_some())
    }

    /// A formula that only half of the last records have is filled down if the vacant row below them has it too.
    fn find_formulas_below(&mut self) {
        let Some(below) = self.cells(self.end).filter(|_| self.is_vacant(self.end)) else { return };
        let sample = [self.sample(), vec![(self.end, below)]].concat();
        for (column, _) in
            below.cells().filter(|(column, cell)| cell.value.formula().is_some() && !self.columns.is_ours(*column))
        {
            self.defaults.add_formula(column, &sample);
        }
    }

    /// We cannot fill a formula down a protected column, so the records that we added there say nothing of it.
    fn find_protected_formulas(&mut self) {
        let snapshot = self.tab.snapshot;
        for column in Span::<Column>::first(snapshot.width) {
            if self.columns.is_ours(column) || !snapshot.is_locked(self.end - 1, column) {
                continue;
            }
            let records = snapshot.below(self.header).rev().filter(|&(row, _)| self.is_record(row));
            let older = records.skip_while(|(_, cells)| cells.value(column).is_blank());
            let sample: Vec<_> = older.take(SAMPLED_RECORDS).collect();
            if sample.len() > 1 {
                self.defaults.add_formula(column, &sample);
            }
        }
    }

    /// A formula that runs down from the first record is filled down even if most of the last records lack it, as do
    /// rows that people have typed and rows that a Table's filter kept it out of. This needs every row to be read.
    pub fn with_formulas_from_top(mut self) -> Self {
        let snapshot = self.tab.snapshot;
        for column in Span::<Column>::first(snapshot.width).iter().filter(|&column| !self.columns.is_ours(column)) {
            let records = snapshot.below(self.header).filter(|&(row, _)| self.is_record(row));
            let run = records.take_while(|(_, cells)| cells.value(column).formula().is_some());
            let sample: Vec<_> = run.take(SAMPLED_RECORDS).collect();
            if sample.len() > 1 || self.table.is_some() {
                self.defaults.add_formula(column, &sample);
            }
        }
        self
    }

    fn find_end(&self) -> Result<Row, Unread> {
        let read_end = self.tab.snapshot.below(self.header).next_back().map_or(self.header, |(row, _)| row) + 1;
        let end = self.record_above(read_end)?.unwrap_or(self.header) + 1;
        if end == read_end && self.tab.snapshot.all_rows().contains(end) { Err(Unread) } else { Ok(end) }
    }

    /// Takes the last few records or, in a tab that has none, its first vacant row.
    fn sample(&self) -> Vec<(Row, &'a RowCells)> {
        let below = || self.tab.snapshot.below(self.header);
        let mut sample: Vec<_> = below().rev().filter(|&(row, _)| self.is_record(row)).take(SAMPLED_RECORDS).collect();
        if sample.is_empty() {
            sample.extend(below().find(|&(row, _)| self.is_vacant(row)));
        }
        sample
    }

    /// Returns `None` for a row that was not read.
    pub fn cells(&self, row: Row) -> Option<&'a RowCells> {
        self.tab.snapshot.rows.get(&row)
    }

    pub fn cells_or_empty(&self, row: Row) -> &'a RowCells {
        self.cells(row).unwrap_or(&EMPTY_ROW)
    }

    /// The rows that appends may take.
    pub fn vacant_rows_below(&self) -> impl Iterator<Item = Row> {
        onward(self.end).take_while(|&row| self.is_vacant(row))
    }

    /// Finds the nearest record above `start`.
    pub fn record_above(&self, start: Row) -> Result<Option<Row>, Unread> {
        for row in Span::new(self.header + 1, start).iter().rev() {
            self.cells(row).ok_or(Unread)?;
            if self.is_record(row) {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// Finds the highest record of a tab that has one.
    pub fn first_record(&self) -> Result<Row, Unread> {
        let mut read = Span::new(self.header + 1, self.end).iter().take_while(|&row| self.cells(row).is_some());
        read.find(|&row| self.is_record(row)).ok_or(Unread)
    }

    pub fn is_record(&self, row: Row) -> bool {
        (self.named.contains(&row) && self.cells(row).is_some())
            || (self.test.is_record(row) && !self.lines.contains(&row))
    }

    pub fn is_unset(&self, column: Column, value: &Value) -> bool {
        self.test.is_unset(column, value)
    }

    /// Whether a row was read and holds only blanks, unticked boxes and filled-down formulas, with no merged cells.
    pub fn is_vacant(&self, row: Row) -> bool {
        let is_unused = |(column, cell): (Column, &Cell)| {
            if self.columns.is_ours(column) {
                return self.test.is_unused(column, cell) && cell.note().is_none();
            }
            let fills_down = cell.value.formula().is_some_and(|text| formula::is_per_row(text, row));
            (fills_down && cell.note().is_none()) || !self.is_user_entered(row, column, cell)
        };
        let is_set_apart = || self.test.is_footer(row) || self.tab.snapshot.has_merge_in(row);
        self.cells(row).is_some_and(|cells| !is_set_apart() && cells.cells().all(is_unused))
    }

    /// Whether a person entered the cell for this row's record.
    pub fn is_user_entered(&self, row: Row, column: Column, cell: &Cell) -> bool {
        let entered = match &cell.value {
            Value::Blank | Value::Bool(false) => false,
            Value::Formula(text) => !self.defaults.is_filled_down(column, row, text),
            Value::Text(_) | Value::Number(_) | Value::Bool(true) | Value::Error(_) => !self.columns.is_ours(column),
        };
        !self.spills.contains(&column) && (entered || cell.note().is_some())
    }
}
