//! Proof by outcome, for a large filtered tab or a full spreadsheet: what the tab must look like after the commit.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Copies, Digest, Entry, labels};
use crate::cell::{Cell, EMPTY_ROW, Row, Value};
use crate::key::Key;
use crate::plan::{Edit, Plan, Tab};
use crate::rowmap::RowMap;
use crate::snapshot::{Snapshot, key_of};
use crate::wording::{row_number, some_of};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    header: u32,
    height: u32,
    /// Too few copies for an undo, but enough to show what a person typed in a row as it was overwritten.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) visible: Option<Copies>,
    /// The overwritten rows and their neighbours, with the key that each must have.
    rows: Vec<(u32, Option<Key>)>,
    /// Records that were written: the key, the places of the written columns in the tab's state, and their digest.
    written: Vec<(Key, Vec<usize>, u64)>,
    /// The rows that changed hands, with a digest of the people's cells and notes that each must have.
    theirs: Vec<(u32, u64)>,
    /// The keys that were in the overwritten rows.
    displaced: Vec<Key>,
    /// The sum of the digests of all keys. A commit that only inserts can lose none.
    keys: Option<u64>,
}

const MOST_LISTED: usize = 5000;

fn digest_of_theirs(row: &Row, is_ours: impl Fn(u32) -> bool) -> u64 {
    let mut digest = Digest::default();
    for (column, cell) in row.cells() {
        if !is_ours(column) {
            digest.value(column, &cell.value);
        }
        digest.note(column, cell);
    }
    digest.finish()
}

fn sum_of_keys(map: &RowMap) -> u64 {
    let below_header = map.keys().filter(|(row, _)| *row >= map.outline.header.first_data_row());
    below_header.fold(0, |sum, (_, key)| sum.wrapping_add(key.digest()))
}

fn digest_of<'a>(values: impl Iterator<Item = &'a Value>) -> u64 {
    let mut digest = Digest::default();
    (0..).zip(values).for_each(|(place, value)| digest.value(place, value));
    digest.finish()
}

impl Outcome {
    pub(super) fn of(tab: Tab<'_>, plan: &Plan, visible: Option<Copies>) -> Self {
        let header = plan.header.row().unwrap_or(0);
        let mut after = tab.map.clone();
        after.apply(&plan.inserted, plan.keys.clone(), &plan.removed);
        let edited = || plan.edits.iter().filter(|edit| edit.row != header);
        let touched = edited().map(|edit| edit.row).chain(plan.removed.iter().copied());
        let overwritten: Vec<_> = touched.filter_map(|row| Some((row, plan.as_read(row)?))).collect();

        let around = |&(row, _): &(u32, u32)| plan.as_left(row).saturating_sub(2)..plan.as_left(row) + 3;
        let within = header + 1..plan.size(tab.snapshot).0;
        let rows: BTreeSet<_> = overwritten.iter().flat_map(around).filter(|row| within.contains(row)).collect();

        let ours = tab.snapshot.positions.iter().map(|(&ordinal, &position)| (position, ordinal));
        let ordinals: BTreeMap<_, _> =
            ours.chain(plan.tags.iter().map(|&(ordinal, position)| (position, ordinal))).collect();
        // One inserted row is enough to show that the columns had not moved.
        let first_inserted = edited().find(|edit| plan.as_read(edit.row).is_none());
        let written =
            edited().filter(|edit| plan.as_read(edit.row).is_some()).chain(first_inserted).filter_map(|edit| {
                let cells =
                    || edit.values.iter().filter_map(|(position, value)| Some((*ordinals.get(position)?, value)));
                let key = after.key(plan.as_left(edit.row))?.owned();
                Some((key, cells().map(|(ordinal, _)| ordinal).collect(), digest_of(cells().map(|(_, value)| value))))
            });
        let theirs = |edit: &Edit| {
            let mut cells = tab.snapshot.rows.get(&plan.as_read(edit.row)?)?.clone();
            cells.0.resize(plan.size(tab.snapshot).1 as usize, Cell::default());
            edit.values.iter().for_each(|(column, value)| cells.0[*column as usize].value = value.clone());
            edit.dresses
                .iter()
                .for_each(|(column, dress)| cells.0[*column as usize].dress = Some(dress.clone().into()));
            Some((plan.as_left(edit.row), digest_of_theirs(&cells, |column| ordinals.contains_key(&column))))
        };
        let mut outcome = Self {
            theirs: edited().filter(|edit| edit.replaces && edit.copy_from.is_none()).filter_map(theirs).collect(),
            header,
            height: within.end,
            visible,
            rows: rows.into_iter().map(|row| (row, after.key(row).map(Key::owned))).collect(),
            written: written.collect(),
            displaced: overwritten.iter().filter_map(|&(_, row)| tab.map.key(row).map(Key::owned)).collect(),
            keys: (!overwritten.is_empty()).then(|| sum_of_keys(&after)),
        };
        outcome.shorten(MOST_LISTED);
        outcome
    }

    /// Thins each list evenly to `most` items. The sum of the keys still covers the rest.
    pub(super) fn shorten(&mut self, most: usize) {
        fn thin<T>(list: &mut Vec<T>, most: usize) {
            let step = list.len().div_ceil(most.max(1)).max(1);
            *list = std::mem::take(list).into_iter().step_by(step).take(most).collect();
        }
        thin(&mut self.rows, most);
        thin(&mut self.written, most);
        thin(&mut self.displaced, most);
        self.theirs.retain(|(row, _)| self.rows.binary_search_by_key(row, |(row, _)| *row).is_ok());
    }

    /// Says so if the reply shows something that a person entered, during the commit, in a row that changed hands.
    pub fn strays_in(&self, entry: &Entry, reply: &Snapshot) -> Option<String> {
        let is_ours = |column: u32| entry.positions.values().any(|&ours| ours == column);
        let differs = |(row, digest): &&(u32, u64)| {
            digest_of_theirs(reply.rows.get(row).unwrap_or(&EMPTY_ROW), is_ours) != *digest
        };
        let rows = some_of(self.theirs.iter().filter(differs).map(|(row, _)| row_number(*row)));
        let keys = some_of(&self.displaced);
        (!rows.is_empty()).then(|| format!("rows {rows} were edited during a write that moved or deleted the keys {keys}, so cells there may be beside the wrong record"))
    }

    /// Says what the visible rows held as they were overwritten, if that is not what had been read.
    pub fn overwritten(&self, entry: &Entry, journal: &Snapshot, top: u32) -> Option<String> {
        let copies = self.visible.as_ref().filter(|copies| !copies.is_sound(entry, journal, top))?;
        let held = copies.shots(journal, (top, top)).into_iter().map(|shot| {
            let theirs = shot.before.cells().filter(|(column, _)| {
                entry.keys.contains(column) || !entry.positions.values().any(|ours| ours == column)
            });
            let cells = theirs
                .flat_map(|(_, cell)| [cell.value.spelling(), cell.note().unwrap_or("").into()])
                .filter(|text| !text.is_empty());
            format!(
                "{} (which held {})",
                row_number(shot.row),
                some_of(cells.map(|text| format!("{:?}", text.chars().take(100).collect::<String>())))
            )
        });
        Some(format!("rows were edited or moved just as a write overwrote rows {}", some_of(held)))
    }

    /// The rows that the commit's reply must show, in ascending order.
    pub fn rows_to_return(&self) -> impl Iterator<Item = u32> {
        [self.header].into_iter().chain(self.rows.iter().map(|(row, _)| *row))
    }

    /// Whether, right after the commit, the header and every key around our writes are where they should be.
    pub fn shows_in(&self, entry: &Entry, reply: &Snapshot) -> bool {
        let row = |at: &u32| reply.rows.get(at).unwrap_or(&EMPTY_ROW);
        let header = labels(row(&self.header));
        let stayed = |(at, label): (usize, &String)| label.is_empty() || header.get(at) == Some(label);
        reply.height == self.height
            && entry.labels.iter().enumerate().all(stayed)
            && self.rows.iter().all(|(at, key)| key_of(row(at), &entry.keys) == *key)
    }

    /// Where the written records are now, in ascending order.
    pub fn rows_to_read(&self, map: &RowMap) -> BTreeSet<u32> {
        let written: hashbrown::HashSet<_> = self.written.iter().map(|(key, ..)| key.borrowed()).collect();
        map.keys().filter(|(_, key)| written.contains(key)).map(|(row, _)| row).collect()
    }

    /// Judges by content, whatever has moved since. Says what may be harmed unless the commit is shown to be sound.
    pub fn harm(&self, entry: &Entry, tab: Tab<'_>) -> Option<String> {
        let mut rows_by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
        tab.snapshot.rows.iter().for_each(|(&at, row)| rows_by_key.entry(tab.map.key(at)).or_default().push(row));
        let landed = |(key, ordinals, digest): &(Key, Vec<usize>, u64)| {
            let positions = || ordinals.iter().filter_map(|ordinal| tab.snapshot.positions.get(ordinal));
            let holds = |row: &&Row| digest_of(positions().map(|&position| row.value(position))) == *digest;
            rows_by_key
                .get(&Some(key.borrowed()))
                .is_some_and(|rows| if tab.map.outline.keyed { rows.iter().all(holds) } else { rows.iter().any(holds) })
        };
        let columns_stayed =
            entry.positions.iter().all(|(ordinal, position)| tab.snapshot.positions.get(ordinal) == Some(position));
        let labels_landed = entry.new_columns.is_empty() || tab.map.outline.header.row() == Some(self.header);
        if columns_stayed
            && labels_landed
            && self.keys.is_none_or(|sum| sum == sum_of_keys(tab.map))
            && self.written.iter().all(landed)
        {
            return None;
        }
        let now = |(row, _): &(u32, _)| match tab.map.key(*row) {
            Some(key) => format!("{} (key {key})", row_number(*row)),
            None => row_number(*row).to_string(),
        };
        let meant: BTreeSet<_> = self.written.iter().map(|(key, ..)| key).chain(&self.displaced).collect();
        let places = match some_of(self.rows.iter().map(now)) {
            rows if rows.is_empty() => "the last rows".to_owned(),
            rows => format!("rows {rows}"),
        };
        Some(format!(
            "rows or columns moved during a write for the keys {}, which may have overwritten {places}",
            some_of(meant)
        ))
    }
}
