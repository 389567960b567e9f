//! The journal that format 1 could leave beside a commit, and whether it shows the commit to be sound. Nothing here
//! does I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use crate::error::Result;
use crate::model::cell::{EMPTY_ROW, RowCells, Value};
use crate::model::grid::{Column, Position, Row, Span, onward};
use crate::model::key::Key;
use crate::tab::metadata::{self, CommitId, Section};
use crate::tab::rowmap::RowMap;
use crate::tab::snapshot::{Snapshot, key_of};

#[derive(Deserialize)]
pub struct Journal {
    pub entries: Vec<Entry>,
}

/// What one commit did to one tab.
#[derive(Deserialize)]
pub struct Entry {
    pub sheet: i32,
    /// The commit that this commit undid.
    #[serde(default)]
    pub undoes: Option<CommitId>,
    /// The source's progress before the commit.
    #[serde(default)]
    pub progress: Option<serde_json::Value>,
    /// The positions of the key columns.
    keys: Vec<Column>,
    /// Where our columns were, by their place in the tab's state.
    positions: BTreeMap<usize, Column>,
    new_columns: Span<Column>,
    #[serde(default)]
    spills: BTreeSet<Column>,
    pub proof: Proof,
    /// The journal's row where the copies from before the commit start.
    #[serde(skip)]
    first_copy: Row,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    Copies(Copies),
    Outcome(Outcome),
}

/// The commit copied its rows to the journal just before it wrote them.
#[derive(Deserialize)]
pub struct Copies {
    /// Runs of rows: the first row, how many, and their role.
    steps: Vec<(Row, u32, Role)>,
    /// A digest of what the rows held when they were read.
    digest: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    Header,
    Context,
    Witness,
    Update,
    Replace,
    Insert,
    Remove,
}

/// The commit described what the tab must look like afterwards.
#[derive(Deserialize)]
pub struct Outcome {
    header: Row,
    #[serde(default)]
    visible: Option<Copies>,
    /// The overwritten rows and their neighbours.
    rows: Vec<(Row, Option<Key>)>,
    /// Each written record: its key, the places of the written columns in the tab's state, and their digest.
    written: Vec<(Key, Vec<usize>, u64)>,
    /// The keys that were in the overwritten rows.
    displaced: Vec<Key>,
    /// The sum of the digests of all keys, unless the commit only inserted rows.
    keys: Option<u64>,
}

impl Journal {
    /// Reads a journal tab. Its text is in the first column down to a blank row, and the copies follow.
    pub fn from_tab(tab: &Snapshot) -> Result<Self> {
        let cells = tab.rows.values().map(|row| row.value(Column::FIRST).canonical_text());
        let chunks: Vec<_> = cells.take_while(|text| !text.is_empty()).collect();
        let mut journal: Self = metadata::decode(&chunks.concat())?;
        let mut next = Row::FIRST + chunks.len() as u32 + 1;
        for entry in &mut journal.entries {
            entry.first_copy = next;
            next = next + entry.copied_rows().count() as u32;
        }
        Ok(journal)
    }
}

impl Entry {
    fn copies(&self) -> Option<&Copies> {
        match &self.proof {
            Proof::Copies(copies) => Some(copies),
            Proof::Outcome(outcome) => outcome.visible.as_ref(),
        }
    }

    fn roles(&self) -> impl Iterator<Item = (Row, Role)> {
        let steps = self.copies().into_iter().flat_map(|copies| &copies.steps);
        steps.flat_map(|&(first, count, role)| Span::with_len(first, count).iter().map(move |row| (row, role)))
    }

    /// The tab's row, its role, and the journal's row that holds what was in it.
    fn copied_rows(&self) -> impl Iterator<Item = (Row, Role, Row)> {
        let copied = self.roles().filter(|(_, role)| *role != Role::Insert);
        copied.zip(onward(self.first_copy)).map(|((row, role), copy)| (row, role, copy))
    }

    /// The rows that the commit may have overwritten, each with the journal's row that holds its copy, if any.
    pub fn written_rows(&self) -> BTreeMap<Row, Option<Row>> {
        let is_written = |role| matches!(role, Role::Update | Role::Replace | Role::Insert | Role::Remove);
        let mut rows: BTreeMap<_, _> =
            self.roles().filter(|(_, role)| is_written(*role)).map(|(row, _)| (row, None)).collect();
        if let Proof::Outcome(outcome) = &self.proof {
            rows.extend(outcome.rows.iter().map(|(row, _)| (*row, None)));
        }
        rows.extend(
            self.copied_rows().filter(|(_, role, _)| is_written(*role)).map(|(row, _, copy)| (row, Some(copy))),
        );
        rows
    }

    /// The keys of the records that may be harmed: those in the overwritten rows, and those that the write was for.
    pub fn keys_at_risk(&self, journal: &Snapshot) -> BTreeSet<Key> {
        let copies = self.written_rows().into_values().flatten().filter_map(|copy| journal.rows.get(&copy));
        let mut keys: BTreeSet<_> = copies.filter_map(|row| key_of(row, &self.keys)).collect();
        if let Proof::Outcome(outcome) = &self.proof {
            keys.extend(outcome.written.iter().map(|(key, ..)| key).chain(&outcome.displaced).cloned());
        }
        keys
    }

    /// Whether the copies, if there are any, show the rows as they had been read.
    pub fn copies_match(&self, journal: &Snapshot) -> bool {
        let mut digest = Digest::default();
        for (_, role, copy) in self.copied_rows() {
            let row = journal.rows.get(&copy).unwrap_or(&EMPTY_ROW);
            match role {
                Role::Context => continue,
                Role::Witness | Role::Update => self.keys.iter().for_each(|&key| digest.value(key, row.value(key))),
                Role::Header | Role::Replace | Role::Insert | Role::Remove => digest.row(row, &self.spills),
            }
            digest.0.update(b"\n");
        }
        self.copies().is_none_or(|copies| copies.digest == digest.0.digest())
    }
}

impl Outcome {
    /// Where the written records are now.
    pub fn rows_to_read(&self, map: &RowMap) -> BTreeSet<Row> {
        let written: hashbrown::HashSet<_> = self.written.iter().map(|(key, ..)| key.borrowed()).collect();
        map.keys().filter(|(_, key)| written.contains(key)).map(|(row, _)| row).collect()
    }

    /// Whether the tab holds what the commit meant to write, wherever people have moved it since.
    pub fn holds(&self, entry: &Entry, map: &RowMap, snapshot: &Snapshot) -> bool {
        let mut rows_by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
        snapshot.rows.iter().for_each(|(&row, cells)| rows_by_key.entry(map.key(row)).or_default().push(cells));
        let has_landed = |(key, ordinals, wanted): &(Key, Vec<usize>, u64)| {
            let matches = |row: &&RowCells| {
                let mut digest = Digest::default();
                let positions = ordinals.iter().filter_map(|ordinal| snapshot.positions.get(ordinal));
                onward(Column::FIRST)
                    .zip(positions)
                    .for_each(|(place, &position)| digest.value(place, row.value(position)));
                digest.0.digest() == *wanted
            };
            let rows = rows_by_key.get(&Some(key.borrowed()));
            rows.is_some_and(|rows| if map.outline.keyed { rows.iter().all(matches) } else { rows.iter().any(matches) })
        };
        let records = map.keys().filter(|(row, _)| *row >= map.outline.header.first_data_row());
        let sum_of_keys = records.fold(0, |sum: u64, (_, key)| sum.wrapping_add(key.digest()));
        entry.positions.iter().all(|(ordinal, position)| snapshot.positions.get(ordinal) == Some(position))
            && (entry.new_columns.is_empty() || map.outline.header.row() == Some(self.header))
            && self.keys.is_none_or(|sum| sum == sum_of_keys)
            && self.written.iter().all(has_landed)
    }

    /// A journal that was kept in metadata for more than six tabs lists no rows, and so proves nothing.
    pub fn is_inconclusive(&self) -> bool {
        self.keys.is_some() && self.rows.is_empty() && self.written.is_empty()
    }
}

/// The journal's hash of entered cells. A copy shifts formulas, so they all count as one.
#[derive(Default)]
struct Digest(Xxh3Default);

impl Digest {
    fn bytes(&mut self, tag: u8, column: Column, bytes: &[u8]) {
        self.0.update(&[tag]);
        self.0.update(&column.index().to_le_bytes());
        self.0.update(bytes);
    }

    fn value(&mut self, column: Column, value: &Value) {
        match value {
            Value::Blank => {}
            Value::Text(text) => self.bytes(b't', column, text.as_bytes()),
            Value::Number(number) => self.bytes(b'n', column, &(number + 0.0).to_le_bytes()),
            Value::Bool(flag) => self.bytes(b'b', column, &[u8::from(*flag)]),
            Value::Formula(_) => self.bytes(b'f', column, &[]),
            // A journal counts an error as a blank.
            Value::Error(_) => {}
        }
    }

    fn row(&mut self, row: &RowCells, spills: &BTreeSet<Column>) {
        for (column, cell) in row.cells().filter(|(column, _)| !spills.contains(column)) {
            self.value(column, &cell.value);
            cell.note().into_iter().for_each(|note| self.bytes(b'c', column, note.as_bytes()));
        }
    }
}

/// The journals that the spreadsheet's entry lists, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Journals(pub Vec<JournalRef>);

impl Section for Journals {
    const NAME: &str = "journals";
}

/// A commit's journal, which shows what it overwrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalRef {
    #[serde(rename = "flush")]
    pub commit_id: CommitId,
    /// The tabs for which nobody has yet recorded that the commit was sound, or undone it.
    pub tabs: Vec<i32>,
    pub kept: Kept,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kept {
    Tab(JournalGrid),
    /// A brief journal's text, where the spreadsheet has no cell to spare.
    Here(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalGrid {
    pub sheet: i32,
    /// How many rows, from the top, it takes to judge the commit.
    pub evidence_rows: u32,
    pub rows: u32,
    pub columns: u32,
}

impl JournalRef {
    pub fn grid(&self) -> Option<JournalGrid> {
        match self.kept {
            Kept::Tab(grid) => Some(grid),
            Kept::Here(_) => None,
        }
    }
}
