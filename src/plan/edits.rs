//! What the planner returns: the edits that one commit makes to one tab.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::AddAssign;

use indexmap::IndexMap;
use serde::Serialize;

use crate::model::cell::{CellStyle, Value};
use crate::model::edit::EditTally;
use crate::model::grid::{Column, Insertion, PlannedRow, Row, Span};
use crate::model::key::Key;
use crate::model::spelling::Spelt;
use crate::model::stream::Stream;
use crate::tab::metadata::TabState;
use crate::tab::rowmap::{Header, RowMap};
use crate::tab::snapshot::{Area, Snapshot};
use crate::text::grouped;

/// The fewest bytes that a value takes in a request.
pub const MIN_CELL_BYTES: usize = 37;

/// One tab's part of a commit. The fields from `new_columns` to `sort` are applied in their order.
#[derive(Clone, Debug)]
pub struct Plan {
    pub purpose: Purpose,

    pub new_columns: Span<Column>,
    pub inserted: Insertion,
    /// The edits are in ascending order, with at most one for each row.
    pub edits: Vec<Edit>,
    /// The edits' Table formulas that are filled down from another row, by column and then by row.
    pub fills: Vec<CellCopy>,
    /// The cells that follow their record by a copy of their own, in the same order.
    pub carried: Vec<CellCopy>,
    /// The edits' Table formulas that no cell holds, which are therefore pasted as text and parsed, in the same order.
    pub parsed: Vec<(Column, PlannedRow)>,
    /// The formulas below the data whose ranges take in the new rows, each with its cell as it was read.
    pub totals: Vec<(Row, Column, Value)>,
    pub formats: Vec<FormatRange>,
    /// The cells that get another validation rule, or none, in the same order as `fills`.
    pub rules: Vec<(Column, PlannedRow, Option<serde_json::Value>)>,
    /// The rows to hide or to show, in ascending order.
    pub hidden: Vec<(PlannedRow, bool)>,
    pub table: Option<TableResize>,
    /// The tab's basic filter, if its range must take in the new rows.
    pub filter: Option<serde_json::Value>,
    /// The columns that are protected in a row that changes hands. No paste and no clearing of notes touches them.
    pub locked: BTreeSet<Column>,
    /// The number patterns of amounts whose currency has other decimals than their cells show.
    pub patterns: Vec<(Area<PlannedRow>, &'static str)>,
    /// The values that are written once more after a stage, which would have replaced them.
    pub over_stage: Vec<Edit>,
    pub restyled: Vec<(Column, Restyle)>,
    /// The editable columns, which the precondition compares even where it leaves out the rest of ours.
    pub guarded: BTreeSet<Column>,
    /// The columns to mark as ours, each with its ordinal in the tab's state.
    pub tags: Vec<(usize, Column)>,
    /// The commit tags the header row if it has no tag yet.
    pub header: Header,
    pub deleted_rows: Vec<PlannedRow>,
    pub sort: Option<Sort>,

    /// The tab's state once the commit has landed.
    pub state: TabState,

    /// The rows on either side of the end of the data. Their keys show whether that end has moved.
    pub boundary: Span<Row>,
    /// The rows that get another key or none, which the row map must learn.
    pub keys: Vec<(PlannedRow, Option<Key>)>,
    /// The row after the last record, as the next read will find it.
    pub end: Row,
    /// For records that may be staged, this lists the row of each in the batch's order.
    pub placed: Vec<PlannedRow>,
    /// The edits lack the values of records that are new or trade places, so the plan is complete only with a stage.
    pub needs_stage: bool,
    pub tally: Tally,
    /// The differences are listed only if the options ask for them.
    pub differences: Vec<Difference>,
    pub warnings: Vec<String>,
}

/// A header that is missing or out of place is repaired in a commit of its own, and the batch is planned after that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    StoreChanges,
    /// Insert a new header row at the top.
    RestoreHeader,
    /// Move the header up to this row.
    MoveHeader(Row),
}

/// A change to the look of a column that becomes editable, or ceases to be.
#[derive(Clone, Debug, PartialEq)]
pub enum Restyle {
    Editable,
    ReadOnly,
    /// What people type stays text, so that `007` or a phone number is not read as a number.
    Text,
    /// A checkbox, a dropdown or neither.
    Rule(Option<serde_json::Value>),
}

/// What is written to one row.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    pub row: PlannedRow,
    /// The row changes hands, so anything in it matters and not only its key.
    pub replaces: bool,
    /// This row is copied over the edited one first, except in the columns that array formulas fill.
    pub copy_from: Option<PlannedRow>,
    /// The notes of the row's last record go, even one that was added after the read.
    pub clears_notes: bool,
    pub values: Vec<(Column, Value)>,
    pub styles: Vec<(Column, CellStyle)>,
}

/// A cell that is copied within its column, since the API cannot write it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CellCopy {
    pub column: Column,
    pub to: PlannedRow,
    pub from: PlannedRow,
}

/// Adjacent rows trade places.
#[derive(Clone, Debug)]
pub struct Sort {
    pub top: Row,
    /// Each row from `top` on ends this far below `top`.
    pub places: Vec<u32>,
}

/// The new range of the Table that holds the records.
#[derive(Clone, Debug)]
pub struct TableResize {
    pub id: String,
    pub area: Area<PlannedRow>,
    /// The Table ends here while formulas are filled down, so that its filter hides no new row from the paste.
    pub end_while_filling: Option<PlannedRow>,
}

impl Edit {
    pub fn set(&mut self, column: Column, value: Value) {
        match self.values.binary_search_by_key(&column, |(column, _)| *column) {
            Ok(index) => self.values[index].1 = value,
            Err(index) => self.values.insert(index, (column, value)),
        }
    }
}

/// A format for part of a column, down to the last row if there is no end.
#[derive(Clone, Debug, PartialEq)]
pub struct FormatRange {
    pub column: Column,
    pub top: PlannedRow,
    pub end: Option<PlannedRow>,
    pub format: Option<serde_json::Value>,
}

impl Plan {
    /// Starts a plan that changes no cell.
    pub fn new(stream: &Stream, tab: Tab<'_>) -> Self {
        Self {
            purpose: Purpose::StoreChanges,
            new_columns: Span::default(),
            inserted: Insertion::default(),
            edits: Vec::new(),
            fills: Vec::new(),
            carried: Vec::new(),
            parsed: Vec::new(),
            totals: Vec::new(),
            formats: Vec::new(),
            rules: Vec::new(),
            hidden: Vec::new(),
            table: None,
            filter: None,
            locked: BTreeSet::new(),
            patterns: Vec::new(),
            over_stage: Vec::new(),
            restyled: Vec::new(),
            guarded: BTreeSet::new(),
            tags: Vec::new(),
            header: tab.map.outline.header,
            deleted_rows: Vec::new(),
            sort: None,
            state: TabState {
                name: stream.tab.clone(),
                version: stream.version_field().map(Into::into),
                ..tab.state.clone()
            },

            boundary: Span::default(),
            keys: Vec::new(),
            end: tab.map.outline.end,
            placed: Vec::new(),
            needs_stage: false,
            tally: Tally::default(),
            differences: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub fn stores_changes(&self) -> bool {
        self.purpose == Purpose::StoreChanges
    }

    /// Whether the plan names any row or column by its position.
    pub fn writes_by_position(&self) -> bool {
        let changes_cells = !(self.edits.is_empty() && self.inserted.is_empty() && self.deleted_rows.is_empty());
        changes_cells
            || self.sort.is_some()
            || !(self.tags.is_empty() && self.formats.is_empty() && self.restyled.is_empty())
            || !self.stores_changes()
            || matches!(self.header, Header::Untagged(_))
    }

    pub fn changes_anything(&self, tab: Tab<'_>) -> bool {
        self.writes_by_position() || self.state != *tab.state
    }

    /// The rows that get another record or none, or are removed.
    pub fn rows_changing_hands(&self) -> impl Iterator<Item = Row> {
        let replaced = self.edits.iter().filter(|edit| edit.replaces).map(|edit| edit.row);
        replaced.chain(self.deleted_rows.iter().copied()).filter_map(|row| self.as_read(row))
    }

    pub fn edit(&self, row: PlannedRow) -> Option<&Edit> {
        self.edits.binary_search_by_key(&row, |edit| edit.row).ok().map(|index| &self.edits[index])
    }

    /// Whether a cell gets its value from a paste of its own.
    pub fn is_copied(&self, row: PlannedRow, column: Column) -> bool {
        let has =
            |copies: &[CellCopy]| copies.binary_search_by_key(&(column, row), |copy| (copy.column, copy.to)).is_ok();
        has(&self.fills) || has(&self.carried) || self.parsed.binary_search(&(column, row)).is_ok()
    }

    /// Where the header is while the edits are made.
    pub fn header_row(&self) -> Option<PlannedRow> {
        match self.purpose {
            Purpose::RestoreHeader => Some(self.inserted.rows().start),
            Purpose::StoreChanges | Purpose::MoveHeader(_) => self.header.row().map(|row| self.as_planned(row)),
        }
    }

    /// Our columns by their ordinal, with those that the plan adds.
    pub fn our_columns(&self, snapshot: &Snapshot) -> BTreeMap<usize, Column> {
        snapshot.positions.clone().into_iter().chain(self.tags.iter().copied()).collect()
    }

    /// The merged cells that would swallow a value or refuse a paste.
    pub fn merges_in_the_way(&self, snapshot: &Snapshot, is_staged: bool) -> Vec<Area<PlannedRow>> {
        let is_pasted_over = |merge: &Area<PlannedRow>| {
            is_staged
                && snapshot.positions.values().any(|&column| merge.columns.contains(column))
                && merge.rows.iter().any(|row| self.placed.binary_search(&row).is_ok())
        };
        let planned = |merge: &Area| Area {
            rows: Span::new(self.as_planned(merge.rows.start), self.as_planned(merge.rows.end - 1) + 1),
            columns: merge.columns,
        };
        snapshot.merges.iter().map(planned).filter(|merge| is_pasted_over(merge) || self.writes_under(merge)).collect()
    }

    /// Whether a value goes to a cell that the merge hides, which is any but its first.
    fn writes_under(&self, merge: &Area<PlannedRow>) -> bool {
        let first = self.edits.partition_point(|edit| edit.row < merge.rows.start);
        let corner = (merge.rows.start, merge.columns.start);
        self.edits[first..].iter().take_while(|edit| edit.row < merge.rows.end).any(|edit| {
            let is_hidden = |column| merge.columns.contains(column) && (edit.row, column) != corner;
            edit.values.iter().any(|(column, value)| is_hidden(*column) && !value.is_blank())
        })
    }

    /// The fewest bytes that the plan's values can take in a request.
    pub fn min_bytes(&self) -> usize {
        self.edits.iter().flat_map(|edit| &edit.values).filter(|(_, value)| !value.is_blank()).count() * MIN_CELL_BYTES
    }

    /// The height and width that the tab ends with.
    pub fn size(&self, snapshot: &Snapshot) -> (u32, u32) {
        (
            snapshot.height + self.inserted.count - self.deleted_rows.len() as u32,
            snapshot.width + self.new_columns.len(),
        )
    }

    /// Where a row was when it was read, unless the plan inserts it.
    pub fn as_read(&self, row: PlannedRow) -> Option<Row> {
        self.inserted.as_read(row)
    }

    /// Where a row that was read is once the new rows are inserted.
    pub fn as_planned(&self, row: Row) -> PlannedRow {
        self.inserted.as_planned(row)
    }

    /// Where a column that was read is once the new columns are inserted.
    pub fn column_as_planned(&self, column: Column) -> Column {
        if column >= self.new_columns.start { column + self.new_columns.len() } else { column }
    }

    /// Where a row is once the commit has landed.
    pub fn as_committed(&self, row: PlannedRow) -> Row {
        row.after_removing(&self.deleted_rows)
    }
}

/// What became of one stream's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// Records that got a row.
    pub added: u64,
    /// Records whose row changed.
    pub updated: u64,
    /// Records that lost their row.
    pub deleted: u64,
    /// Records that their row held already.
    pub unchanged: u64,
    /// Changes that lost to a newer version.
    pub stale: u64,
    /// Records that do not match `where`. One that had a row counts as deleted too.
    #[serde(skip_serializing_if = "is_zero")]
    pub left_out: u64,
    /// People's cells that came back from the `Removed` tab.
    #[serde(skip_serializing_if = "is_zero")]
    pub restored: u64,
    /// New records that took a deleted one's row.
    pub donated: u64,
    /// Records that moved up from the bottom.
    pub swapped: u64,
    /// What became of people's edits in `editable` columns.
    #[serde(skip_serializing_if = "EditTally::is_zero")]
    pub edits: EditTally,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Tally {
    pub(crate) fn records(self) -> u64 {
        self.added + self.updated + self.deleted + self.unchanged + self.stale
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.added, "added"),
            (self.updated, "updated"),
            (self.deleted, "deleted"),
            (self.unchanged, "unchanged"),
            (self.stale, "stale"),
            (self.left_out, "left out by `where`"),
            (self.restored, "restored from `Removed`"),
            (self.donated, "freed row taken by a new record"),
            (self.swapped, "freed row filled from the bottom"),
        ];
        let phrase = |&(count, what): &(u64, &str)| {
            format!("{} {}", grouped(count), if count == 1 { what.into() } else { what.replace("row", "rows") })
        };
        let mut phrases: Vec<_> = parts.iter().filter(|(count, _)| *count > 0).map(phrase).collect();
        phrases.extend((!self.edits.is_zero()).then(|| self.edits.to_string()));
        f.write_str(&if phrases.is_empty() { "no change".into() } else { phrases.join(", ") })
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.added += other.added;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.unchanged += other.unchanged;
        self.stale += other.stale;
        self.left_out += other.left_out;
        self.restored += other.restored;
        self.donated += other.donated;
        self.swapped += other.swapped;
        self.edits += other.edits;
    }
}

/// A tab whose row map agrees with a fresh read.
#[derive(Clone, Copy)]
pub struct Tab<'a> {
    pub state: &'a TabState,

    pub map: &'a RowMap,
    pub snapshot: &'a Snapshot,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    /// Where the record was, or where a new one goes, as people number rows.
    pub row_number: u32,
    pub key: Option<Key>,
    pub before: Option<IndexMap<String, Spelt>>,
    pub after: Option<IndexMap<String, Spelt>>,
    /// The difference is a person's edit, and this says what would become of it.
    pub edit: Option<String>,
}

impl Difference {
    /// The kind of change, as Debezium names it.
    pub fn op(&self) -> &'static str {
        match (&self.before, &self.after) {
            _ if self.edit.is_some() => "edit",
            (None, _) => "c",
            (_, None) => "d",
            _ => "u",
        }
    }
}
