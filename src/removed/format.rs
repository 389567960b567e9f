//! The layout of the `Removed` tab, which has one row for each cell that people had beside a record that left.
//! It is a stored format: entries that any release has written must stay readable.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::google::state::SpreadsheetState;
use crate::model::cell::{Cell, RowCells, Value};
use crate::model::change::Change;
use crate::model::grid::{Column, Position, Row};
use crate::tab::metadata::{Section, TabState};
use crate::tab::snapshot::Snapshot;

pub const TITLE: &str = "Removed";
/// One label for each [`Part`].
pub const HEADER: [&str; 6] = ["Removed at (UTC)", "Tab", "Key", "Column", "Value", "Note"];

/// The sheet id of the `Removed` tab, in the spreadsheet's entry.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RemovedTab(pub i32);

impl Section for RemovedTab {
    const NAME: &str = "removed_tab";
}

/// The part of a data tab's state that ties entries to the tab and its columns, whatever people rename or move.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Archived {
    /// How many entries the tab has added. The count shows one process that another has added some.
    pub cells: u64,
    /// The titles that the tab's entries name.
    pub titles: Vec<String>,
    /// The column labels that the tab's entries name. A tag on the column holds the label's index in this list.
    pub labels: Vec<String>,
}

impl Section for Archived {
    const NAME: &str = "archived";
}

impl Archived {
    pub fn of(state: &TabState) -> Self {
        state.sections.get().unwrap_or_default()
    }
}

/// The tag on the column whose label has this index in [`Archived::labels`].
pub fn label_tag(sheet: i32, index: usize) -> String {
    format!("{sheet}/r{index}")
}

/// The columns that an entry is written to, in their order.
#[derive(Clone, Copy)]
pub enum Part {
    Time,
    Tab,
    Key,
    Label,
    Value,
    Note,
}

impl Part {
    pub fn column(self) -> Column {
        Column::from_index(self as u32)
    }
}

/// The header of the column that says what became of an entry. It is added with the first restore, at the right edge.
pub const FATE_LABEL: &str = "Restored";
const KEY_SEPARATOR: &str = " / ";
/// These end the label of an entry from one of our own columns. The source fills those, so such an entry never returns.
pub const OVERWRITTEN: &str = " (overwritten by sheetsync)";
pub const DELETED: &str = " (deleted by sheetsync)";
const FORMULA_MARK: &str = " (formula in row ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Restored,
    /// A later entry for the same cell was restored.
    Superseded,
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// Where it is in the `Removed` tab.
    pub row: Row,
    pub label: String,
    pub cell: Cell,
    /// The value is the text of a formula, which stood in this row.
    pub formula_row: Option<Row>,
    pub note: Option<String>,
}

/// Some rows of the `Removed` tab, with its header.
#[derive(Debug)]
pub struct EntryRows {
    pub sheet: i32,
    pub header: Row,
    pub snapshot: Snapshot,
}

impl EntryRows {
    /// Returns `None` until something has been restored.
    pub fn fate_column(&self) -> Option<Column> {
        let mut labels = self.snapshot.row_or_keys(self.header).cells();
        labels.find(|(_, cell)| cell.value == Value::text(FATE_LABEL)).map(|(column, _)| column)
    }

    pub fn value(&self, row: Row, part: Part) -> &Value {
        self.snapshot.row_or_keys(row).value(part.column())
    }

    /// The entries in `rows` that are still to be restored, oldest first.
    pub fn pending(&self, rows: &[Row]) -> Vec<Entry> {
        let fates = self.fate_column();
        let is_pending =
            |row: &Row| fates.is_none_or(|column| self.snapshot.row_or_keys(*row).value(column).is_blank());
        let time = |row: Row| if let Value::Number(serial) = self.value(row, Part::Time) { *serial } else { 0.0 };
        let may_return = |row: &Row| {
            let label = self.value(*row, Part::Label).canonical_text();
            !label.ends_with(OVERWRITTEN) && !label.ends_with(DELETED)
        };
        let mut rows: Vec<_> = rows.iter().copied().filter(is_pending).filter(may_return).collect();
        rows.sort_by(|&a, &b| time(a).total_cmp(&time(b)).then(a.cmp(&b)));
        rows.into_iter().map(|row| self.entry(row)).collect()
    }

    fn entry(&self, row: Row) -> Entry {
        let cell = self.snapshot.row_or_keys(row).cell(Part::Value.column()).clone();
        let written = self.value(row, Part::Label).canonical_text();
        let formula = written.rsplit_once(FORMULA_MARK).filter(|_| cell.value.canonical_text().starts_with('='));
        let formula = formula.and_then(|(label, rest)| Some((label, rest.strip_suffix(')')?.parse().ok()?)));
        let note = self.value(row, Part::Note);
        Entry {
            row,
            label: formula.map_or(written.as_str(), |(label, _)| label).into(),
            formula_row: formula.map(|(_, number)| Row::from_number(number)),
            note: (!note.is_blank()).then(|| note.canonical_text().into()),
            cell,
        }
    }
}

/// How an entry names a column.
pub fn label(header: &RowCells, column: Column) -> String {
    let label = header.value(column).canonical_text();
    if label.is_empty() { format!("column {}", column.number()) } else { label.into() }
}

/// A formula is kept as text, so its entry must say that it was one, and which row was its own.
pub fn formula_label(label: &str, row: Row) -> String {
    format!("{label}{FORMULA_MARK}{})", row.number())
}

/// How an entry names a record: by its key's cells, as a person would search for them.
///
/// A key that would read like another is written as a JSON array. Its slashes are escaped, so the array holds no
/// separator and never equals a joined name.
pub fn record_name<'a>(key: impl Iterator<Item = &'a Value>) -> String {
    let parts: Vec<String> = key.map(|part| part.canonical_text().into()).collect();
    let joined = parts.join(KEY_SEPARATOR);
    if splits_one_way(&joined, parts.len()) { joined } else { Json::from(parts).to_string().replace('/', r"\/") }
}

/// Takes a [`record_name`] apart again.
pub fn key_parts(name: &str, parts: usize) -> Vec<String> {
    let listed = serde_json::from_str(name).ok().filter(|listed: &Vec<String>| parts > 1 && listed.len() == parts);
    listed.unwrap_or_else(|| name.splitn(parts, KEY_SEPARATOR).map(Into::into).collect())
}

/// Returns `None` for a change that has no key, or no fields, as a delete has none.
pub fn record_name_of(change: &Change, key_parts: usize) -> Option<String> {
    let key = change.fields.get(..key_parts).filter(|key| !key.is_empty())?;
    Some(record_name(key.iter().map(|field| &field.value)))
}

/// Every way to split a name lies between the one from the left and the one from the right.
pub fn splits_one_way(joined: &str, parts: usize) -> bool {
    let from_the_right: Vec<_> = joined.rsplitn(parts, KEY_SEPARATOR).collect();
    joined.splitn(parts, KEY_SEPARATOR).eq(from_the_right.into_iter().rev())
}

/// The id of the `Removed` tab, if one was ever made. People may have deleted it since.
pub fn sheet_id(spreadsheet: &SpreadsheetState) -> Option<i32> {
    spreadsheet.metadata.sections.get().map(|RemovedTab(id)| id)
}

/// The column that entries with this label came from, whatever its header is now.
pub fn tagged_column(state: &TabState, snapshot: &Snapshot, labels: &[String], label: &str) -> Option<Column> {
    let index = labels.iter().position(|known| known == label)?;
    snapshot.feature_tags.get(&label_tag(state.sheet, index)).copied()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use pretty_assertions::assert_eq;

    use super::*;

    fn name(parts: &[&str]) -> String {
        record_name(parts.iter().map(|&part| Value::text(part)).collect::<Vec<_>>().iter())
    }

    #[test]
    fn a_key_that_reads_one_way_keeps_its_joined_name() {
        for parts in [&["x / y"][..], &["x", "y"], &["x", ""], &["\"x\"", "a/b"], &["x", "/", "y"]] {
            assert_eq!(name(parts), parts.join(" / "));
        }
    }

    #[test]
    fn no_key_has_the_name_that_another_has_or_had() {
        let parts = ["", "x", "/", "x /", "/ x", " / ", "x / x", "\"x", "x\"", "\"x / x\"", r"x \/ x", "x\",\"x"];
        let keys = || parts.into_iter().flat_map(|first| parts.map(|second| [first, second]));
        let named: BTreeMap<_, _> = keys().map(|key| (name(&key), key)).collect();
        assert_eq!(named.len(), keys().count());
        for key in keys() {
            assert!(named.get(&key.join(" / ")).is_none_or(|owner| *owner == key), "{key:?}");
        }
    }
}
