//! Someone in finance. They act on what a tab shows at that moment, and the tab's history remembers what they wrote.
//!
//! They do nothing that the docs list as unprotected: they add no note to a row that is being deleted or that `replace`
//! is moving. On the fallback they enter nothing that a write on its
//! way could overwrite without a trace.

use std::ops::Range;

use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::edits::TAG;
use super::history::{History, Late, Tick};
use super::script::{FIELDS, Script, one_in};
use super::view::{Layout, RENAMED_LABEL, TYPED_VERSIONS, View, text};
use crate::emulator::{Tab, Value};
use crate::model::edit::STATUS_LABEL;
use crate::model::stream::{Mode, Stream};

/// The labels of the person's columns.
pub const REMARKS: &str = "Remarks#";
pub const OWNER: &str = "Owner#";
pub const FORMULAS: &str = "Row#";
/// Each is used once in the spreadsheet, so that it counts as a remark. The tabs share them out, as they share `Removed`.
const ERRORS: [&str; 4] = ["#N/A", "#REF!", "#VALUE!", "#DIV/0!"];

const MAX_OWN_ROWS: usize = 10;

/// One act, which lands whole or is refused.
pub struct Edit {
    pub name: &'static str,
    pub requests: Vec<Json>,
    pub effects: Vec<Effect>,
}

pub enum Effect {
    Remark {
        text: String,
        key: String,
    },
    Line(String),
    Erased(String),
    RecordDeleted {
        key: String,
        version: u32,
    },
    /// Typing in one of sheetsync's columns.
    Typed(String),
    /// A remark whose row has lost its key.
    Loosened(String),
    Copied(String),
    /// Typing in the editable column.
    Edited {
        key: String,
        text: String,
    },
    ColumnDeleted(&'static str),
    /// A write that is on its way has no formula for its new rows, and nothing can make it notice that it should.
    OutdatedPlans,
}

impl Effect {
    pub fn record(self, history: &mut History, now: Tick) {
        match self {
            Self::Remark { text, key } => history.add_remark(text, &key),
            Self::Line(text) => history.lines.push(text),
            Self::Erased(text) => {
                history.remarks.remove(&text);
                history.lines.retain(|line| *line != text);
                history.typed.retain(|typed| *typed != text);
                history.edits.standing.remove(&text);
            }
            Self::RecordDeleted { key, version } => history.delete_row(&key, version, now),
            Self::Typed(text) => {
                history.typed.push(text);
                history.has_edits = true;
            }
            Self::Edited { key, text } => {
                history.edits.type_in(key, text);
                history.has_edits = true;
            }
            Self::Loosened(text) => history.loosen(|remark, _| remark == text),
            Self::Copied(key) => {
                history.loosen(|_, remark| remark.key == key);
                history.keys.entry(key).or_default().copies += 1;
                history.has_edits = true;
            }
            Self::OutdatedPlans => {
                history.keys.values_mut().for_each(|key| key.may_lack_formula = key.pending().count() > 0)
            }
            Self::ColumnDeleted(label) => {
                if label == "late" && history.late == Late::AsSent {
                    history.late = Late::AsSentOrBlank;
                }
                history.has_edits = true;
            }
        }
    }
}

impl Edit {
    fn new(name: &'static str, requests: impl IntoIterator<Item = Json>) -> Self {
        Self { name, requests: requests.into_iter().collect(), effects: Vec::new() }
    }

    fn with(mut self, effects: impl IntoIterator<Item = Effect>) -> Self {
        self.effects.extend(effects);
        self
    }
}

pub struct Person<'a> {
    pub rng: &'a mut Rng,
    pub view: View<'a>,
    pub layout: Layout,
    pub stream: &'a Stream,
    pub history: &'a History,
    pub script: &'a Script,
    /// The writers cannot use the precondition.
    pub is_on_fallback: bool,
    /// It makes each text that they write unique.
    pub now: Tick,
}

/// Sorts the entries of the `Removed` tab by one of their columns.
pub fn sort_removed(rng: &mut Rng, removed: &Tab) -> Json {
    let order = if rng.bool() { "ASCENDING" } else { "DESCENDING" };
    let spec = json!({"dimensionIndex": rng.usize(0..5), "sortOrder": order});
    json!([{"sortRange": {"range": {"sheetId": removed.id, "startRowIndex": 1}, "sortSpecs": [spec]}}])
}

impl Person<'_> {
    /// `None` if the act that they thought of makes no sense in this tab.
    pub fn choose(mut self) -> Option<Edit> {
        if !self.stream.editable.is_empty() && self.rng.bool() {
            return self.edit_tag();
        }
        match self.rng.u8(0..if self.script.retypes { 46 } else { 36 }) {
            0..=5 => self.sort(),
            6..=11 => self.type_remark(),
            12 => self.add_note(),
            13..=15 => self.type_line(),
            16 => Some(self.insert_row()),
            17 | 18 => self.delete_row(),
            19 => self.move_row(),
            20 | 21 => self.move_column(),
            22 => self.add_title(),
            23 => self.rename(),
            24..=27 => self.filter(),
            28 => self.fill_formula(),
            29 | 30 if self.script.has_merges => self.merge(),
            31..=33 if self.script.has_tables => self.add_table(),
            34 | 35 => self.paste_error(),
            36.. if self.risks_overwrite() => None,
            36..=39 => self.retype_field(),
            40 => self.retype_key(),
            41 | 42 => self.type_row(),
            43 => self.copy_row(),
            44 | 45 => self.delete_column(),
            _ => None,
        }
    }

    fn sort(&mut self) -> Option<Edit> {
        let label = ["id", "id", "version", "group", REMARKS][self.rng.usize(0..5)];
        let order = if self.rng.bool() { "ASCENDING" } else { "DESCENDING" };
        let spec = json!({"dimensionIndex": self.view.column(label)?, "sortOrder": order});
        let rows = self.view.header + 1..if self.rng.bool() { self.view.end() } else { self.view.tab.row_count };
        let request = json!({"sortRange": {"range": self.block(&rows, &(0..self.width())), "sortSpecs": [spec]}});
        (rows.len() > 1).then(|| Edit::new("sort", [request]))
    }

    /// They may make the column first, or replace or erase what they wrote before.
    fn type_remark(&mut self) -> Option<Edit> {
        let (row, key) = self.record_to_annotate()?;
        let label = if one_in(self.rng, 4) { OWNER } else { REMARKS };
        let (column, edit) = self.own_column(label, "type a remark");
        let is_new_column = !edit.requests.is_empty();
        let old = self.view.cell(row, column).map(text).filter(|old| !is_new_column && !old.is_empty());
        let overwrites_error = old.is_some_and(|old| ERRORS.contains(&old));
        if overwrites_error || self.risks_overwrite() && (old.is_some() || self.history.is_being_deleted(&key)) {
            return None;
        }
        let mut edit = edit.with(old.map(|old| Effect::Erased(old.into())));
        let text = match old {
            Some(_) if one_in(self.rng, 4) => String::new(),
            Some(old) if one_in(self.rng, 3) => old.to_uppercase(),
            _ => format!("remark#{}", self.now),
        };
        edit.requests.push(self.enter(row, column, &text));
        let is_covered = self.is_merged(row, column) && old.is_none();
        (!is_covered).then(|| edit.with((!text.is_empty()).then_some(Effect::Remark { text, key })))
    }

    /// The API cannot write an error value, so it must be copied wherever its record goes.
    fn paste_error(&mut self) -> Option<Edit> {
        let (row, key) = self.record_to_annotate()?;
        let streams = &self.script.streams;
        let first = streams.iter().position(|stream| stream.name == self.stream.name)?;
        let error = ERRORS
            .into_iter()
            .skip(first)
            .step_by(streams.len())
            .find(|error| !self.history.remarks.contains_key(*error) && !self.history.is_typed(error))?;
        let column = self.view.column(REMARKS)?;
        let is_free =
            self.view.cell(row, column).is_none_or(|cell| cell.value == Value::Blank) && !self.is_merged(row, column);
        let coordinate = json!({"sheetId": self.view.tab.id, "rowIndex": row, "columnIndex": column});
        let paste = json!({"pasteData": {"coordinate": coordinate, "data": error, "delimiter": ","}});
        // Under a filter, the paste could land in another row.
        (is_free && !self.view.tab.filtered && !self.risks_overwrite())
            .then(|| Edit::new("paste an error", [paste]).with([Effect::Remark { text: error.into(), key }]))
    }

    fn add_note(&mut self) -> Option<Edit> {
        let (row, key) = self.record_to_annotate().filter(|(_, key)| !self.history.is_being_deleted(key))?;
        if self.risks_overwrite() || (self.stream.mode == Mode::Replace && self.history.has_pending_changes()) {
            return None;
        }
        let column = self.view.column("id").filter(|&column| self.view.tab.rows[row][column].note.is_none())?;
        let text = format!("note#{}", self.now);
        Some(
            Edit::new("add a note", [self.set(row, column, json!({"note": text}))])
                .with([Effect::Remark { text, key }]),
        )
    }

    /// They use a vacant row if there is one, and insert one if not.
    fn type_line(&mut self) -> Option<Edit> {
        let end = self.view.end();
        let row = if self.rng.bool() { end + self.rng.usize(0..2) } else { self.rng.usize(self.view.header + 1..=end) };
        // In a tab without a key, text in a field's column would be a record.
        let (column, mut edit) = if self.stream.key.is_empty() || one_in(self.rng, 3) {
            self.own_column(REMARKS, "type a line")
        } else {
            (self.view.column("name")?, Edit::new("type a line", []))
        };
        let is_free = row < self.view.tab.row_count && self.view.is_vacant(row) && !self.is_merged(row, column);
        if !is_free || self.risks_overwrite() {
            edit.requests.push(self.insert("ROWS", row));
        }
        let line = format!("line#{}", self.now);
        edit.requests.push(self.enter(row, column, &line));
        (!self.splits_merge(row)).then(|| edit.with([Effect::Line(line)]))
    }

    fn retype_field(&mut self) -> Option<Edit> {
        let (row, key) = self.any_record()?;
        // The other one of the two cells must still show which version the row is.
        if *self.view.field(row, "name") != Value::Text(format!("{key} at {}", self.view.version(row)?))
            || *self.view.field(row, "version") != Value::Number(self.view.version(row)?.into())
        {
            return None;
        }
        let (name, version) = (format!("name#{}", self.now), TYPED_VERSIONS + self.now);
        Some(if self.rng.bool() {
            Edit::new("retype a name", [self.enter(row, self.view.column("name")?, &name)]).with([Effect::Typed(name)])
        } else {
            let request =
                self.set(row, self.view.column("version")?, json!({"userEnteredValue": {"numberValue": version}}));
            Edit::new("retype a version", [request]).with([Effect::Typed(version.to_string())])
        })
    }

    /// They may type over their own edit, or clear the cell.
    fn edit_tag(&mut self) -> Option<Edit> {
        let ((row, key), column) = (self.any_record()?, self.view.column(TAG)?);
        let old = self.view.cell(row, column).map(|cell| Effect::Erased(text(cell).into()));
        let text = if one_in(self.rng, 12) { String::new() } else { format!("edit {}", self.now) };
        let edit = Edit::new("edit a cell", [self.enter(row, column, &text)]).with(old);
        (!self.is_merged(row, column)).then(|| edit.with([Effect::Edited { key, text }]))
    }

    /// To the source, the record's row is gone, and a row of the person's has taken its place.
    fn retype_key(&mut self) -> Option<Edit> {
        let (row, key) = self.any_record()?;
        let (id, version) = (format!("id#{}", self.now), self.view.version(row)?);
        let loosened = self.texts_in(row).map(Effect::Loosened);
        let edit = Edit::new("retype a key", [self.enter(row, self.view.column("id")?, &id)]).with(loosened);
        Some(edit.with([Effect::Typed(id), Effect::RecordDeleted { key, version }]))
    }

    /// They type a record of their own, with enough cells that nobody could take it for a footnote.
    fn type_row(&mut self) -> Option<Edit> {
        let row = self.rng.usize(self.view.header + 1..=self.view.end());
        let mut edit = Edit::new("type a row", []);
        // The mass-delete rule rightly refuses a mirror whose tab is mostly theirs.
        let own = (0..self.view.end()).filter(|&row| self.view.id(row).is_some() && self.view.key(row).is_none());
        if own.count() >= MAX_OWN_ROWS {
            return None;
        }
        let is_merged = self.layout.merges.iter().any(|merge| merge.rows.contains(&row));
        if row >= self.view.tab.row_count || !self.view.is_vacant(row) || is_merged {
            edit.requests.push(self.insert("ROWS", row));
        }
        for field in ["id", "name", "version", "part"] {
            let text = format!("{field}#{}", self.now);
            edit.requests.push(self.enter(row, self.view.column(field)?, &text));
            edit.effects.push(Effect::Typed(text));
        }
        (!self.splits_merge(row)).then_some(edit)
    }

    /// They copy a record's fields into a new row under it. Under `replace` or without a key, no change would reach both.
    fn copy_row(&mut self) -> Option<Edit> {
        let (row, key) = self.any_record().filter(|_| matches!(self.stream.mode, Mode::FullCdc | Mode::Mirror))?;
        let is_plain = self.texts_in(row).all(|text| !self.history.is_typed(&text));
        let copy = |column: usize| {
            let entered = match &self.view.cell(row, column)?.value {
                Value::Text(text) => json!({"stringValue": text}),
                Value::Number(number) => json!({"numberValue": number}),
                _ => return None,
            };
            Some(self.set(row + 1, column, json!({"userEnteredValue": entered})))
        };
        let copies = FIELDS.iter().filter_map(|field| copy(self.view.column(field)?));
        let edit = Edit::new("copy a row", [self.insert("ROWS", row + 1)].into_iter().chain(copies));
        (is_plain && !self.splits_merge(row + 1)).then(|| edit.with([Effect::Copied(key)]))
    }

    /// They delete a column of their own, or one of sheetsync's that the oracle can do without.
    fn delete_column(&mut self) -> Option<Edit> {
        let label = ["late", OWNER, TAG, STATUS_LABEL][self.rng.usize(0..2 + 2 * self.stream.editable.len())];
        let column = self.view.column(label)?;
        let cells = self.view.tab.rows.iter().filter_map(|cells| cells.get(column));
        let erased = cells.map(|cell| Effect::Erased(text(cell).into()));
        let edit = Edit::new("delete a column", [json!({"deleteDimension": {"range": self.span("COLUMNS", column)}})]);
        // The entries of `Removed` from a deleted column stay there, though their record returns.
        let is_absent = |key: &str| self.view.records().all(|(_, shown)| shown != key);
        let archived = self.history.remarks.iter().filter(|(_, remark)| label == OWNER && is_absent(&remark.key));
        let edit = edit.with(erased).with(archived.map(|(text, _)| Effect::Loosened(text.clone())));
        let is_merged = self.layout.merges.iter().any(|merge| merge.columns.contains(&column));
        // Their formulas would turn into errors.
        let name = format!("${}", char::from(b'A' + column as u8));
        let mut cells = self.view.tab.rows.iter().flatten();
        let is_named = cells.any(|cell| matches!(&cell.value, Value::Formula(formula) if formula.contains(&name)));
        (!is_merged && !is_named).then(|| edit.with((label != OWNER).then_some(Effect::ColumnDeleted(label))))
    }

    /// What a row shows in its cells and notes.
    fn texts_in(&self, row: usize) -> impl Iterator<Item = String> {
        let cells = self.view.tab.rows.get(row).into_iter().flatten();
        cells.flat_map(|cell| [cell.shown.clone(), cell.note.clone().unwrap_or_default()])
    }

    fn any_record(&mut self) -> Option<(usize, String)> {
        let records: Vec<_> = self.view.records().collect();
        self.rng.choice(records).map(|(row, key)| (row, key.into()))
    }

    fn insert_row(&mut self) -> Edit {
        let row = self.rng.usize(self.view.header + 1..=self.view.end());
        Edit::new("insert a blank row", [self.insert("ROWS", row)])
    }

    fn delete_row(&mut self) -> Option<Edit> {
        let row = self.rng.usize(self.view.header + 1..=self.view.end());
        // With a line inserted in its place, it would be the same as typing in the row.
        let is_overwritten =
            self.view.key(row).map_or(self.view.is_vacant(row), |key| self.history.is_being_deleted(key));
        if self.risks_overwrite() && is_overwritten {
            return None;
        }

        let record = self.view.key(row).zip(self.view.version(row));
        let edit = Edit::new("delete a row", [json!({"deleteDimension": {"range": self.span("ROWS", row)}})])
            .with(self.texts_in(row).map(Effect::Erased))
            .with(record.map(|(key, version)| Effect::RecordDeleted { key: key.into(), version }));
        (!self.splits_merge(row + 1)).then_some(edit)
    }

    fn move_row(&mut self) -> Option<Edit> {
        let rows = self.view.header + 1..=self.view.end();
        let (from, to) = (self.rng.usize(rows.clone()), self.rng.usize(rows));
        self.move_line("move a row", "ROWS", from, to)
    }

    fn move_column(&mut self) -> Option<Edit> {
        let (from, to) = (self.rng.usize(0..self.width()), self.rng.usize(0..=self.width()));
        self.move_line("move a column", "COLUMNS", from, to)
    }

    fn move_line(&self, name: &'static str, dimension: &str, from: usize, to: usize) -> Option<Edit> {
        let request = json!({"moveDimension": {"source": self.span(dimension, from), "destinationIndex": to}});
        (to != from && to != from + 1).then(|| Edit::new(name, [request]))
    }

    fn add_title(&mut self) -> Option<Edit> {
        let title = format!("title#{}", self.now);
        let mut edit = Edit::new("add a title", [self.insert("ROWS", 0), self.enter(0, 0, &title)]);
        edit.requests.extend(self.script.has_merges.then(|| self.merge_cells(&(0..1), &(0..self.width()))));
        (self.view.header == 0).then(|| edit.with([Effect::Line(title)]))
    }

    fn rename(&mut self) -> Option<Edit> {
        let properties = json!({"sheetId": self.view.tab.id, "title": format!("{} renamed", self.stream.name)});
        let rename = json!({"updateSheetProperties": {"properties": properties, "fields": "title"}});
        // Until the tab is adopted, its title and labels are all that ties it to the stream.
        self.view.column("version")?;
        let relabel = self.enter(self.view.header, self.view.column("name")?, RENAMED_LABEL);
        Some(Edit::new("rename the tab and a label", [rename, relabel]))
    }

    fn filter(&mut self) -> Option<Edit> {
        let sheet = self.view.tab.id;
        if self.view.tab.filtered && self.rng.bool() {
            let edit = Edit::new("clear the filter", [json!({"clearBasicFilter": {"sheetId": sheet}})]);
            return Some(edit.with(self.layout.table.is_some().then_some(Effect::OutdatedPlans)));
        }
        let (label, mut hidden) = if one_in(self.rng, 3) {
            ("group", vec!["g1"])
        } else {
            ("id", self.history.keys.keys().map(String::as_str).filter(|_| self.rng.bool()).collect())
        };
        hidden.extend(one_in(self.rng, 3).then_some(""));
        let spec = json!({"columnIndex": self.view.column(label)?, "filterCriteria": {"hiddenValues": hidden}});
        if let Some(table) = &self.layout.table {
            let filter = json!({"tableId": table, "filterSpecs": [spec]});
            return Some(Edit::new("filter a Table", [json!({"setBasicFilter": {"filter": filter}})]));
        }
        let mut range = json!({"sheetId": sheet, "startRowIndex": self.view.header});
        if one_in(self.rng, 3) {
            range["endRowIndex"] = self.view.end().into();
        }
        Some(Edit::new("filter", [json!({"setBasicFilter": {"filter": {"range": range, "filterSpecs": [spec]}}})]))
    }

    /// A filter on those cells becomes the Table's.
    fn add_table(&mut self) -> Option<Edit> {
        if self.layout.table.is_some() {
            return self.filter();
        }
        let range = self.block(&(self.view.header..self.view.end()), &(0..self.width()));
        Some(Edit::new("make a Table", [json!({"addTable": {"table": {"range": range}}})]))
    }

    fn fill_formula(&mut self) -> Option<Edit> {
        // Rows on their way would lack the formula, and one that only some rows have counts as a remark.
        if self.view.column(FORMULAS).is_some() || (self.refuses_remarks() && self.history.has_pending_changes()) {
            return None;
        }
        let (column, mut edit) = self.own_column(FORMULAS, "fill a formula down");
        let start = if self.script.has_tables { "=Orders[id]&ROW" } else { "=ROW" };
        let records = (0..self.view.end()).filter(|&row| self.view.id(row).is_some());
        let formulas = records.map(|row| self.enter(row, column, &format!("{start}($A{})", row + 1)));
        edit.requests.extend(formulas);
        Some(edit.with(self.is_on_fallback.then_some(Effect::OutdatedPlans)))
    }

    /// They merge a blank cell into its neighbour: in their own columns, in one of their lines, or in a vacant row.
    fn merge(&mut self) -> Option<Edit> {
        let row = self.rng.usize(self.view.header + 1..=self.view.end());
        let is_line = self.view.key(row).is_none() && !self.view.is_vacant(row);
        let is_theirs = |column: usize| [REMARKS, OWNER].iter().any(|label| self.view.column(label) == Some(column));
        let is_blank =
            |row: usize, column: usize| self.view.cell(row, column).is_none_or(|cell| cell.value == Value::Blank);
        let pairs = (0..self.width()).flat_map(|column| [(column, row, column + 1), (column, row + 1, column)]);
        let is_vacant = self.view.is_vacant(row);
        let can_merge = |&(column, last_row, last_column): &(usize, usize, usize)| {
            let is_own_pair = is_theirs(column) && is_theirs(last_column);
            (is_own_pair || (last_row == row && (is_vacant || (is_line && !is_blank(row, column)))))
                && last_row < self.view.tab.row_count
                && last_column < self.width()
                && is_blank(last_row, last_column)
                && !self.is_merged(row, column)
                && !self.is_merged(last_row, last_column)
        };
        let pairs: Vec<_> = pairs.filter(can_merge).collect();
        let (column, last_row, last_column) = self.rng.choice(pairs)?;
        let name = if last_row == row { "merge across" } else { "merge down" };
        Some(Edit::new(name, [self.merge_cells(&(row..last_row + 1), &(column..last_column + 1))]))
    }

    /// The fallback sees the tab only after its write, and so cannot miss a value that the write destroyed.
    fn risks_overwrite(&self) -> bool {
        self.is_on_fallback && self.history.has_pending_changes()
    }

    /// `replace` without a key refuses a tab whose records have remarks.
    fn refuses_remarks(&self) -> bool {
        self.stream.mode == Mode::Replace && self.stream.key.is_empty()
    }

    fn record_to_annotate(&mut self) -> Option<(usize, String)> {
        self.any_record().filter(|_| !self.refuses_remarks())
    }

    /// Finds a column of theirs, and starts an edit that inserts it if it is missing.
    fn own_column(&mut self, label: &str, name: &'static str) -> (usize, Edit) {
        if let Some(column) = self.view.column(label) {
            return (column, Edit::new(name, []));
        }
        let column = if self.rng.bool() { self.width() } else { self.rng.usize(0..self.width()) };
        let requests = [self.insert("COLUMNS", column), self.enter(self.view.header, column, label)];
        (column, Edit::new(name, requests).with([Effect::Line(label.into())]))
    }

    fn is_merged(&self, row: usize, column: usize) -> bool {
        self.layout.merges.iter().any(|merge| merge.rows.contains(&row) && merge.columns.contains(&column))
    }

    /// Whether a merge holds both `row` and the row above it.
    fn splits_merge(&self, row: usize) -> bool {
        self.layout.merges.iter().any(|merge| merge.rows.start < row && row < merge.rows.end)
    }

    fn width(&self) -> usize {
        self.view.tab.column_count
    }

    fn span(&self, dimension: &str, index: usize) -> Json {
        json!({"sheetId": self.view.tab.id, "dimension": dimension, "startIndex": index, "endIndex": index + 1})
    }

    fn block(&self, rows: &Range<usize>, columns: &Range<usize>) -> Json {
        json!({
            "sheetId": self.view.tab.id,
            "startRowIndex": rows.start,
            "endRowIndex": rows.end,
            "startColumnIndex": columns.start,
            "endColumnIndex": columns.end,
        })
    }

    fn insert(&self, dimension: &str, index: usize) -> Json {
        json!({"insertDimension": {"range": self.span(dimension, index), "inheritFromBefore": index > 0}})
    }

    fn merge_cells(&self, rows: &Range<usize>, columns: &Range<usize>) -> Json {
        json!({"mergeCells": {"range": self.block(rows, columns), "mergeType": "MERGE_ALL"}})
    }

    fn set(&self, row: usize, column: usize, cell: Json) -> Json {
        let fields = if cell.get("note").is_some() { "note" } else { "userEnteredValue" };
        let start = json!({"sheetId": self.view.tab.id, "rowIndex": row, "columnIndex": column});
        json!({"updateCells": {"start": start, "rows": [{"values": [cell]}], "fields": fields}})
    }

    fn enter(&self, row: usize, column: usize, text: &str) -> Json {
        let kind = if text.starts_with('=') { "formulaValue" } else { "stringValue" };
        self.set(row, column, if text.is_empty() { json!({}) } else { json!({"userEnteredValue": {kind: text}}) })
    }
}
