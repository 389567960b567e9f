//! Judges a tab's rows against its baseline, and works out the facts that a plan leaves. Nothing here does I/O.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use hashbrown::HashSet;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::editable::{Editable, EditableColumns, Tracked};
use super::fact::{Fact, Id, Ordinals, StoredPosition, StoredVersion, day_of, digest, short};
use super::home::Summary;
use super::log::{Facts, Log, Revision, Room};
use super::replay::Replay;
use crate::commit::Origin;
use crate::model::batch::Intent;
use crate::model::cell::{CellKind, EMPTY_ROW, RowCells, Value};
use crate::model::change::{LogPosition, Write};
use crate::model::edit::STATUS;
use crate::model::grid::{Column, Row};
use crate::model::key::{Key, Version};
use crate::model::stream::Stream;
use crate::plan::columns::Columns;
use crate::plan::edits::Tab;
use crate::plan::resolve::{Cause, History, RowChanges};
use crate::tab::metadata::TabState;

/// The cells of our own columns that a plan destroys and that people may have typed, by row.
pub type TypedCells = BTreeMap<Row, Vec<Column>>;

/// One tab's baseline, as the planner sees it.
pub struct Baseline<'a> {
    log: &'a Log,
    summary: Summary,
    /// A dry run does not take a tab's rows in, so they all count as ours.
    is_missing: bool,
    stream: &'a Stream,
    intent: Intent,
    tab: Tab<'a>,
    columns: &'a Columns,
    /// The columns that a row's digest covers, from left to right, each with its ordinal. The key and
    /// `Sync status` are not among them.
    covered: Vec<(usize, Column)>,
    tracked: Vec<Tracked>,
    /// What the editable cells of the updated rows have come to. With `None`, the row's fact stays as it is.
    edited: BTreeMap<Row, Option<Editable>>,
    /// The digests of all the records' rows.
    digests: OnceCell<HashSet<[u8; 4]>>,
    facts: Facts,
}

impl<'a> Baseline<'a> {
    /// `planned` is the tab's state with the columns that the plan adds.
    pub fn new(
        log: &'a Log,
        origin: Origin,
        stream: &'a Stream,
        intent: Intent,
        tab: Tab<'a>,
        planned: &TabState,
        columns: &'a Columns,
    ) -> Self {
        let summary = if origin == Origin::Ours { Summary::of(tab.state) } else { Summary::default() };
        let mut covered: Vec<_> =
            columns.by_ordinal.range(stream.key.len()..).map(|(&ordinal, &column)| (ordinal, column)).collect();
        covered.retain(|&(ordinal, _)| planned.columns[ordinal].0 != STATUS);
        covered.sort_by_key(|&(_, column)| column);
        let is_missing = !summary.is_met_by(log);
        let (tracked, edited, digests) =
            (EditableColumns::of(planned).tracked(planned), BTreeMap::new(), OnceCell::new());
        Self {
            log,
            summary,
            is_missing,
            stream,
            intent,
            tab,
            columns,
            covered,
            tracked,
            edited,
            digests,
            facts: Facts::new(),
        }
    }

    /// What is known of a row's editable cells.
    pub fn editable(&self, row: Row) -> Editable {
        self.fact_of(row).editable().filter(|_| !self.is_missing).cloned().unwrap_or_default()
    }

    pub fn set_editable(&mut self, row: Row, editable: Option<Editable>) {
        self.edited.insert(row, editable);
    }

    /// Whether a row's other cells are those of another record, as they are once its key has been retyped.
    pub fn is_another_records(&self, row: Row) -> bool {
        let written = |fact: Fact| if let Fact::Written { cells, .. } = fact { Some(cells) } else { None };
        let fact = self.fact_of(row);
        let cells = short(self.digest(fact.editable(), |column| self.cells(row).value(column)));
        let all = || self.log.facts().filter_map(|fact| written(fact.only(&self.tracked))).collect();
        written(fact) != Some(cells) && self.digests.get_or_init(all).contains(&cells)
    }

    /// Whether a row's other cells fail to tell its own record from one whose cells have the digest `other`.
    pub fn may_be(&self, row: Row, other: [u8; 4]) -> bool {
        let fact = self.fact_of(row);
        let now = short(self.digest(fact.editable(), |column| self.cells(row).value(column)));
        now == other || !matches!(fact, Fact::Written { cells, .. } if cells == now)
    }

    /// The rows that people have typed with nothing but their first cell, such as footnotes.
    pub fn peoples_lines(&self, header: Row) -> HashSet<Row> {
        let Some(&first) = self.columns.keys.first().filter(|_| self.columns.positions.len() > 1) else {
            return HashSet::new();
        };
        let is_line = |&(row, cells): &(Row, &RowCells)| {
            let mut ours = self.columns.positions.iter();
            ours.all(|&column| is_empty(cells.value(column)) != (column == first))
                && self.log.get(self.id_of(row)) == Fact::Nothing
        };
        self.tab.snapshot.below(header).filter(|line| !self.is_missing && is_line(line)).map(|(row, _)| row).collect()
    }

    /// Follows a run of a stream without a key.
    pub fn replay(&mut self) -> Replay<'_> {
        Replay { log: self.log, run: &mut self.summary.run, facts: &mut self.facts }
    }

    /// Notes what the changes leave in each row, and returns the cells of people's that they destroy. `is_mid_load`
    /// says that they are part of a full load which may still fail.
    pub fn follow(&mut self, changes: &RowChanges<'_>, is_mid_load: bool, now: Timestamp) -> TypedCells {
        let mut typed = TypedCells::new();
        for &row in &changes.deletes {
            typed.insert(
                row,
                self.doubted_cells(row, self.doubted(row, &[]), |_, column| !is_empty(self.cells(row).value(column))),
            );
            self.remove(row, now);
        }
        for tombstone in &changes.tombstones {
            let id = Id::of_key(tombstone.key.borrowed());
            let position = self.position_after(&self.log.get(id), tombstone.position);
            let version = StoredVersion::new(tombstone.version.as_ref());
            self.facts.insert(id, Fact::Gone { cause: tombstone.cause, day: day_of(now), version, position });
        }
        for (&row, &write) in &changes.updates {
            if self.edited.get(&row) == Some(&None) {
                continue;
            }
            let values = self.columns.values(self.stream, write);
            let doubted = self.doubted(row, &values);
            if doubted != Ordinals::NONE && !matches!(self.intent, Intent::Upkeep | Intent::Review(_)) {
                let is_replaced = |ordinal: usize, column: Column| {
                    let kind = self.tab.state.columns.get(ordinal).and_then(|column| column.1);
                    let old = self.cells(row).value(column);
                    value_in(&values, column).is_some_and(|new| !reads_alike(old, new, kind, &self.stream.zone))
                };
                typed.insert(row, self.doubted_cells(row, doubted, is_replaced));
            }
            self.store(Some(row), write, &values, doubted, 0);
        }
        self.summary.load |= u32::from(is_mid_load && !changes.appends.is_empty());
        let load = if is_mid_load { self.summary.load } else { 0 };
        for &write in &changes.appends {
            self.store(None, write, &self.columns.values(self.stream, write), Ordinals::NONE, load);
        }
        // A row without a key is not lost if the same cells land in another.
        let is_moved =
            |row| self.stream.key.is_empty() && matches!(self.facts.get(&self.id_of(row)), Some(Fact::Copies(_)));
        typed.retain(|&row, cells| !cells.is_empty() && !is_moved(row));
        typed
    }

    /// Returns the revision that stores the facts, and records it in the tab's `state`. `completes` says
    /// that the plan ends a load.
    pub fn revise(mut self, completes: bool, now: Timestamp, room: Room, state: &mut TabState) -> Revision {
        if completes && self.intent.is_full_load() {
            self.summary.epoch = self.summary.epoch.next_multiple_of(2);
        }
        if completes && self.intent != Intent::Snapshot {
            self.summary.load = self.summary.load.next_multiple_of(2);
        }
        let revision = self.log.revise(self.facts, day_of(now), room);
        state.sections.set(Some(self.summary.after(&revision)));
        revision
    }

    fn cells(&self, row: Row) -> &'a RowCells {
        self.tab.snapshot.rows.get(&row).unwrap_or(&EMPTY_ROW)
    }

    fn fact_of(&self, row: Row) -> Fact {
        self.log.get(self.id_of(row)).only(&self.tracked)
    }

    /// The digest of a row that has the value which `cell` gives in each column, but for the `editable` ones.
    fn digest<'v>(&self, editable: Option<&Editable>, cell: impl Fn(Column) -> &'v Value) -> u64 {
        let covered =
            self.covered.iter().filter(|&&(ordinal, _)| editable.is_none_or(|editable| !editable.has(ordinal)));
        digest(covered.map(|&(ordinal, column)| (ordinal, cell(column))))
    }

    /// A row is filed under its key or, in a tab that has none, under its cells.
    fn id_of(&self, row: Row) -> Id {
        match self.tab.map.key(row).filter(|_| !self.stream.key.is_empty()) {
            Some(key) => Id::of_key(key),
            None => Id::from_digest(self.digest(None, |column| self.cells(row).value(column))),
        }
    }

    /// The columns in which a row may hold what a person typed. `values` are about to be written to it.
    fn doubted(&self, row: Row, values: &[(Column, Value)]) -> Ordinals {
        let cells = self.cells(row);
        // Clearing a cell or deleting a column leaves nothing to keep.
        let refilled = |column| match cells.value(column) {
            Value::Blank => value_in(values, column).unwrap_or(&Value::Blank),
            value => value,
        };
        match self.fact_of(row) {
            _ if self.is_missing => Ordinals::NONE,
            Fact::Copies(_) => Ordinals::NONE,
            Fact::Written { cells: written, doubted, editable, .. }
                if written == short(self.digest(editable.as_deref(), |column| cells.value(column)))
                    || written == short(self.digest(editable.as_deref(), refilled)) =>
            {
                doubted
            }
            _ => Ordinals::ALL,
        }
    }

    /// The filled cells of a row that are `doubted`, and that `is_lost` accepts by their ordinal and column.
    fn doubted_cells(&self, row: Row, doubted: Ordinals, is_lost: impl Fn(usize, Column) -> bool) -> Vec<Column> {
        let is_typed = |&&(ordinal, column): &&(usize, Column)| {
            doubted.contains(ordinal) && !self.cells(row).value(column).is_blank() && is_lost(ordinal, column)
        };
        let mut cells: Vec<_> = self.covered.iter().filter(is_typed).map(|&(_, column)| column).collect();
        // The key names each entry of `Removed`, so it needs one of its own only where nothing else is typed.
        let is_bare = self.covered.iter().all(|&(_, column)| is_empty(self.cells(row).value(column)));
        if is_bare && doubted == Ordinals::ALL && !matches!(self.log.get(self.id_of(row)), Fact::Written { .. }) {
            cells.extend(self.columns.keys.first().filter(|&&key| is_lost(0, key)));
        }
        cells
    }

    fn remove(&mut self, row: Row, now: Timestamp) {
        if self.stream.key.is_empty() {
            return self.uncount(row);
        }
        let id = self.id_of(row);
        let fact = match self.log.get(id) {
            Fact::Written { version, position, .. } if version != StoredVersion::None => {
                Fact::Gone { cause: Cause::Lacked, day: day_of(now), version, position }
            }
            _ => Fact::Nothing,
        };
        self.facts.insert(id, fact);
    }

    /// A row without a key that people typed was never counted.
    fn uncount(&mut self, row: Row) {
        let id = self.id_of(row);
        if self.log.get(id) != Fact::Nothing {
            self.count(id, -1);
        }
    }

    fn count(&mut self, id: Id, change: i32) {
        count(&mut self.facts, self.log, id, change);
    }

    /// Notes that `values` are written to a row, or to a new one. Doubt stays with the cells that they leave alone.
    fn store(&mut self, row: Option<Row>, write: Write<'_>, values: &[(Column, Value)], doubted: Ordinals, load: u32) {
        let old = row.map_or(&EMPTY_ROW, |row| self.cells(row));
        let value = |column| value_in(values, column).unwrap_or(old.value(column));
        let editable = (!self.tracked.is_empty()).then(|| {
            let mut editable = row.and_then(|row| self.edited.remove(&row)).flatten().unwrap_or_default();
            editable.take_in(&self.tracked, |ordinal| value(self.columns.by_ordinal[&ordinal]));
            Box::new(editable)
        });
        let after = self.digest(editable.as_deref(), value);
        let is_left = |&&(ordinal, column): &&(usize, Column)| {
            doubted.contains(ordinal) && value_in(values, column).is_none() && !old.value(column).is_blank()
        };
        let doubted = self.covered.iter().filter(is_left).map(|&(ordinal, _)| ordinal).collect();
        if self.stream.key.is_empty() {
            row.into_iter().for_each(|row| self.uncount(row));
            // Without a key, a row that is not counted is in doubt as a whole.
            return self.count(Id::from_digest(after), i32::from(doubted == Ordinals::NONE));
        }
        let Some(id) = row.map(|row| self.id_of(row)).or_else(|| Some(Id::of_key(write.key()?.borrowed()))) else {
            return;
        };
        let before = self.log.get(id);
        let version = match (write.changes.iter().rev().find_map(|change| change.version.as_ref()), &before) {
            (None, Fact::Written { version, .. }) if !write.whole => version.clone(),
            (version, _) => StoredVersion::new(version),
        };
        let position = write.changes.iter().rev().find_map(|change| change.position.as_deref().copied());
        let position = self.position_after(&before, position);
        let load = match before {
            Fact::Written { load, .. } if row.is_some() => load,
            _ => load,
        };
        self.facts.insert(id, Fact::Written { cells: short(after), doubted, version, position, load, editable });
    }

    /// A full load leaves the positions as they are, since its end makes them all lapse.
    fn position_after(&mut self, before: &Fact, sent: Option<LogPosition>) -> Option<StoredPosition> {
        let Some(position) = sent.filter(|_| !self.intent.is_full_load()) else { return before.position() };
        self.summary.epoch |= 1;
        Some(StoredPosition { epoch: self.summary.epoch, position })
    }
}

impl History for Baseline<'_> {
    fn tombstone(&self, key: &Key) -> Option<(Version, Cause)> {
        let (version, cause) = match self.log.get(Id::of_key(key.borrowed())) {
            Fact::Gone { cause, version, .. } => (version, cause),
            Fact::Written { version, .. } => (version, Cause::Lacked),
            _ => return None,
        };
        Some((version.get()?, cause)).filter(|_| cause != Cause::Lacked || !self.intent.is_full_load())
    }

    fn position(&self, key: &Key) -> Option<LogPosition> {
        let stored = self.log.get(Id::of_key(key.borrowed())).position()?;
        (stored.epoch == self.summary.epoch && !self.intent.is_full_load()).then_some(stored.position)
    }

    /// The cell counts in a row that nobody has edited, since `newer_than` may have named another field at its last write.
    fn version(&self, row: Row, in_cell: Option<Version>) -> Option<Version> {
        let Fact::Written { version, .. } = self.log.get(self.id_of(row)) else { return in_cell };
        let written = version.get();
        if written == in_cell || self.doubted(row, &[]) == Ordinals::NONE { in_cell } else { written }
    }
}

/// Changes how many rows without a key have the cells with this digest.
pub(super) fn count(facts: &mut Facts, log: &Log, id: Id, change: i32) {
    let fact = facts.entry(id).or_insert_with(|| log.get(id));
    let before = if let Fact::Copies(copies) = fact { *copies } else { 0 };
    *fact = match before.saturating_add_signed(change) {
        0 => Fact::Nothing,
        copies => Fact::Copies(copies),
    };
}

fn value_in(values: &[(Column, Value)], column: Column) -> Option<&Value> {
    values.binary_search_by_key(&column, |(column, _)| *column).ok().map(|index| &values[index].1)
}

/// An unticked box is as good as a blank.
fn is_empty(value: &Value) -> bool {
    matches!(value, Value::Blank | Value::Bool(false))
}

/// Whether two cells spell one value, as the text `1.50` and the number do, or a time as text and as a date cell. Google
/// and other programs may give a value another form than ours, and such a cell is nobody's typing.
pub fn reads_alike(old: &Value, new: &Value, kind: Option<CellKind>, zone: &TimeZone) -> bool {
    match (old, new) {
        (Value::Bool(false), Value::Blank) => true,
        (Value::Text(text), Value::Bool(_)) => text.eq_ignore_ascii_case(&new.canonical_text()),
        (Value::Text(_) | Value::Number(_), Value::Number(_)) if old != new => {
            old.canonical_text() == new.canonical_text()
                || Version::from_cell(old, None, zone) == Version::from_cell(new, kind, zone)
        }
        (Value::Number(_) | Value::Bool(_), Value::Text(text)) => old.canonical_text() == *text,
        _ => old == new,
    }
}
