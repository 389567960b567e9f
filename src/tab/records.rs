//! Which row of a tab is its header, and which rows are records. Every reader and the planner ask here.

use std::collections::{BTreeMap, BTreeSet};

use super::formula;
use super::metadata::TabState;
use super::rowmap::Header;
use super::snapshot::{Snapshot, Table};
use crate::model::cell::{Cell, RowCells, Value};
use crate::model::grid::{Column, Row, Span};

/// A header without its case, spaces and underscores.
pub fn normalize_header(header: &str) -> String {
    header.chars().filter(|letter| !letter.is_whitespace() && *letter != '_').flat_map(char::to_lowercase).collect()
}

/// Whether `row` has the names of the tab's first fields in their columns. `cell` is given a column's ordinal.
pub fn has_key_labels<'a>(state: &TabState, cell: impl Fn(usize) -> &'a Value) -> bool {
    let is_labelled = |ordinal: usize| {
        normalize_header(&cell(ordinal).canonical_text()) == normalize_header(&state.columns[ordinal].0)
    };
    state.mapped_columns() > 0 && (0..state.mapped_columns()).all(is_labelled)
}

/// Finds the header among `rows`, from the key columns alone. `impostors` are records that only look like it.
///
/// Tags do not follow cells that are cut and pasted, so the key's labels count for more than the `tagged` row.
pub fn find_header<'a>(
    state: &TabState,
    rows: Span<Row>,
    cell: impl Fn(Row, usize) -> &'a Value,
    tagged: Option<Row>,
    impostors: impl Fn(Row) -> bool,
) -> Header {
    let is_labelled = |row: Row| has_key_labels(state, |ordinal| cell(row, ordinal));
    let by_labels = || rows.iter().find(|&row| is_labelled(row) && !impostors(row)).map(Header::Untagged);
    let Some(row) = tagged else { return by_labels().unwrap_or(Header::Missing) };
    if is_labelled(row) {
        return Header::Tagged(row);
    }
    let repeats = |other: Row| {
        other != row
            && (0..state.key.len()).all(|part| cell(other, part) == cell(row, part) && !cell(other, part).is_blank())
    };
    let is_pasted_over = !state.key.is_empty() && rows.iter().any(repeats);
    by_labels().unwrap_or(if is_pasted_over { Header::Missing } else { Header::Tagged(row) })
}

/// Tells a header that has left its tagged row from a record whose key spells the key field's name, by both whole rows.
pub fn is_moved_header(state: &TabState, candidate: &[Value], tagged: Option<&[Value]>) -> bool {
    let others: Vec<_> =
        state.columns[state.mapped_columns()..].iter().map(|column| normalize_header(&column.0)).collect();
    let has_other_label =
        |cells: &[Value]| cells.iter().any(|cell| others.contains(&normalize_header(&cell.canonical_text())));
    match tagged {
        Some(tagged) if has_other_label(tagged) => false,
        // The header was cut out of its row.
        Some([]) => true,
        None if others.is_empty() => true,
        Some(_) | None => has_other_label(candidate),
    }
}

/// Tells records from the titles, totals and footnotes that people type in our columns. A key alone is no proof.
pub struct RecordTest<'a> {
    snapshot: &'a Snapshot,
    header: Row,
    /// The Table that holds the records.
    pub table: Option<&'a Table>,
    /// People's columns that an array formula fills.
    pub spills: BTreeSet<Column>,
    keys: Vec<Column>,
    /// Our columns that are not the key's.
    others: Vec<Column>,
    /// The column of the records' versions, once it has had a value.
    versions: Option<Column>,
}

impl<'a> RecordTest<'a> {
    /// `positions` says where each column of `state` is, by its ordinal.
    pub fn new(state: &TabState, positions: &BTreeMap<usize, Column>, snapshot: &'a Snapshot, header: Row) -> Self {
        let version = state.version.as_deref().and_then(|field| state.ordinal(field));
        let version = version.filter(|&ordinal| state.columns[ordinal].1.is_some());
        Self {
            snapshot,
            header,
            table: snapshot.table_at(header),
            spills: snapshot.spill_columns(),
            keys: positions.range(..state.key.len()).map(|(_, &column)| column).collect(),
            others: positions.range(state.key.len()..).map(|(_, &column)| column).collect(),
            versions: version.and_then(|ordinal| snapshot.positions.get(&ordinal).copied()),
        }
    }

    /// A row that was not read is no record.
    pub fn is_record(&self, row: Row) -> bool {
        let Some(cells) = self.snapshot.rows.get(&row).filter(|_| row != self.header) else { return false };
        if self.is_footer(row) || self.ours().any(|column| is_total(cells.value(column), row)) {
            return false;
        }
        let filled = self.others.iter().filter(|&&column| !self.is_unset(column, cells.value(column))).count();
        if !self.keys.is_empty() && self.keys.iter().all(|&column| cells.value(column).is_blank()) {
            false
        } else if row < self.header {
            // A sort that takes in the header leaves records above it, where titles are too.
            filled * 2 > self.others.len()
        } else if self.keys.is_empty() {
            filled > 0
        } else {
            !(self.is_sparse(cells, filled) && self.stands_apart(row, cells))
        }
    }

    /// Whether a value is blank, or is the FALSE that a Table's checkbox column makes of a blank.
    pub fn is_unset(&self, column: Column, value: &Value) -> bool {
        value.is_blank()
            || (*value == Value::Bool(false) && self.table.is_some_and(|table| table.is_checkbox_column(column)))
    }

    /// Whether a cell of ours holds nothing but what an empty row has too, such as an unticked box.
    pub fn is_unused(&self, column: Column, cell: &Cell) -> bool {
        self.is_unset(column, &cell.value) || (cell.value == Value::Bool(false) && cell.style().is_checkbox())
    }

    pub fn is_footer(&self, row: Row) -> bool {
        self.table.is_some_and(|table| table.has_footer && table.area.rows.end == row + 1)
    }

    fn ours(&self) -> impl Iterator<Item = Column> {
        self.keys.iter().chain(&self.others).copied()
    }

    /// Whether a row with `filled` cells of ours beside its key has too little to look like a record.
    fn is_sparse(&self, cells: &RowCells, filled: usize) -> bool {
        let lacks_version = self.versions.is_some_and(|column| cells.value(column).is_blank());
        (lacks_version && filled * 2 <= self.others.len()) || (!self.others.is_empty() && filled == 0)
    }

    /// Whether a row follows a gap, or has a total or a total's label.
    fn stands_apart(&self, row: Row, cells: &RowCells) -> bool {
        let is_gap = |above: &RowCells| self.ours().all(|column| self.is_unused(column, above.cell(column)));
        (row > self.header + 1 && self.snapshot.rows.get(&(row - 1)).is_some_and(is_gap))
            || is_totals_label(cells.value(self.keys[0]))
            || cells.cells().any(|(column, cell)| !self.spills.contains(&column) && is_total(&cell.value, row))
    }
}

/// Whether plain values leave a doubt that only [`RecordTest`] can settle. `values` starts with the row's key, and a
/// formula among them reads as text.
pub fn is_doubtful<'a>(row: Row, header: Row, follows_gap: bool, values: impl Iterator<Item = &'a Value>) -> bool {
    let mut values = values.peekable();
    let is_formula =
        |value: &Value| matches!(value, Value::Text(text) if text.starts_with('=') && formula::is_total(text, row));
    row < header
        || (follows_gap && row > header + 1)
        || values.peek().is_some_and(|key| is_totals_label(key))
        || values.any(is_formula)
}

fn is_total(value: &Value, row: Row) -> bool {
    value.formula().is_some_and(|text| formula::is_total(text, row))
}

fn is_totals_label(key: &Value) -> bool {
    let words = ["total", "totals", "subtotal", "grand total", "sum"];
    matches!(key, Value::Text(text) if words.iter().any(|word| text.trim().trim_end_matches(':').eq_ignore_ascii_case(word)))
}
