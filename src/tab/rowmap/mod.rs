//! Which key each row of a tab held when we last looked. It is a hint: every row is read again before it is written.

mod keys;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::keys::Index;
pub use self::keys::Keys;
use super::metadata::CommitStamp;
use crate::model::grid::{Insertion, PlannedRow, Row, Span};
use crate::model::key::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Header {
    Tagged(Row),
    /// The header was found by its labels, and the next commit tags it.
    Untagged(Row),
    Missing,
}

impl Header {
    pub fn row(self) -> Option<Row> {
        match self {
            Self::Tagged(row) | Self::Untagged(row) => Some(row),
            Self::Missing => None,
        }
    }

    pub fn first_data_row(self) -> Row {
        self.row().map_or(Row::FIRST, |row| row + 1)
    }
}

/// What is known of a tab beside its keys. The cache file stores it under these names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub sheet: i32,
    /// The tab's name in the config, which its state holds too.
    pub name: String,
    /// The tab's last commit that the map takes in.
    pub stamp: CommitStamp,
    /// When the key columns were last read whole, in Unix seconds.
    pub scanned_at: i64,
    pub header: Header,
    pub height: u32,
    /// The row after the last record. People's lines may follow, with or without something in a key column.
    pub end: Row,
    /// The rows without a key have not been looked at since the scan.
    pub gaps_unchecked: bool,
    /// A stream without a key maps its first column, which may repeat.
    pub keyed: bool,
}

#[cfg(test)]
impl Outline {
    pub fn example() -> Self {
        Self {
            sheet: 7,
            name: "customers".into(),
            stamp: CommitStamp::default(),
            scanned_at: 0,
            header: Header::Tagged(Row::FIRST),
            height: 4,
            end: Row::FIRST + 4,
            gaps_unchecked: false,
            keyed: true,
        }
    }
}

#[derive(Clone, Debug)]
pub struct RowMap {
    pub outline: Outline,
    keys: Keys,
    /// One row for each key, and the other rows of a key that repeats.
    index: Index,
    copies: BTreeMap<Key, Vec<Row>>,
}

impl RowMap {
    pub fn new(outline: Outline, keys: Keys) -> Self {
        let mut map = Self { outline, keys, index: Index::default(), copies: BTreeMap::new() };
        map.reindex();
        map
    }

    fn reindex(&mut self) {
        self.reindex_for(self.rows().len() as usize);
    }

    fn reindex_for(&mut self, rows: usize) {
        // The old table goes first, so that the two never take memory together.
        (self.index, self.copies) = Default::default();
        self.index = Index::with_capacity(rows);
        self.link(self.rows().iter());
    }

    fn link(&mut self, rows: impl Iterator<Item = Row>) {
        if !self.outline.keyed {
            return;
        }
        let keys = &self.keys;
        for (row, key) in rows.filter_map(|row| Some((row, keys.get(row)?))) {
            let digest = key.digest();
            if self.index.find(digest, |other| keys.get(other) == Some(key)).is_some() {
                self.copies.entry(key.owned()).or_default().push(row);
            } else {
                self.index.insert(digest, row, |row| keys.get(row).map_or(0, |key| key.digest()));
            }
        }
    }

    fn unlink(&mut self, row: Row) {
        let Some(key) = self.key(row).map(Key::owned) else { return };
        self.keys.clear(row);
        self.index.remove(key.digest(), row);
        let copies = self.copies.remove(&key);
        self.link(copies.into_iter().flatten().filter(|&copy| copy != row));
    }

    /// The row after the last key, which may be a person's label and not a record's.
    pub fn keys_end(&self) -> Row {
        self.keys.end()
    }

    /// The rows from the top down to the last key.
    pub fn rows(&self) -> Span<Row> {
        Span::new(Row::FIRST, self.keys_end())
    }

    pub fn key(&self, row: Row) -> Option<Key<&str>> {
        self.keys.get(row)
    }

    pub fn keys(&self) -> impl Iterator<Item = (Row, Key<&str>)> {
        self.rows().iter().filter_map(|row| Some((row, self.key(row)?)))
    }

    pub fn rows_of(&self, key: &Key) -> impl Iterator<Item = Row> + use<'_> {
        let first = self.index.find(key.digest(), |row| self.key(row) == Some(key.borrowed()));
        first.into_iter().chain(first.and_then(|_| self.copies.get(key)).into_iter().flatten().copied())
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.rows_of(key).next().is_some()
    }

    pub fn duplicated(&self) -> impl Iterator<Item = &Key> {
        self.copies.keys()
    }

    /// Rows between the header and the last key that have none.
    pub fn gaps(&self) -> impl Iterator<Item = Row> {
        Span::new(self.outline.header.first_data_row(), self.keys_end()).iter().filter(|&row| self.key(row).is_none())
    }

    /// Follows a commit, in its order: rows inserted, rows rewritten (each once), rows removed.
    pub fn apply(&mut self, inserted: Insertion, written: Vec<(PlannedRow, Option<Key>)>, removed: &[PlannedRow]) {
        debug_assert!(
            written.iter().map(|(row, _)| row).collect::<std::collections::HashSet<_>>().len() == written.len()
        );

        // The map takes each step as a commit of its own, so its rows are always numbered as a read would find them.
        let current = |row: PlannedRow| row.after_removing(&[]);
        if !inserted.is_empty() && inserted.before < self.keys_end() {
            self.keys.renumber(|row| Some(current(inserted.as_planned(row))));
            self.reindex();
        }
        self.rewrite(written.into_iter().map(|(row, key)| (current(row), key)).collect());
        if !removed.is_empty() {
            let removed: Vec<_> = removed.iter().copied().map(current).collect();
            self.keys.renumber(|row| removed.binary_search(&row).err().map(|above| row - above as u32));
            self.reindex();
        }
    }

    /// Moves the key of each row from `top` on to its place, counted from `top`.
    pub fn rearrange(&mut self, top: Row, places: &[u32]) {
        let moved = (0..).zip(places).map(|(offset, &place)| (top + place, self.key(top + offset).map(Key::owned)));
        self.rewrite(moved.collect());
    }

    fn rewrite(&mut self, written: Vec<(Row, Option<Key>)>) {
        written.iter().for_each(|(row, _)| self.unlink(*row));
        // Left to grow by itself, the table would visit the keys in random order, with a cache miss for each.
        let rows = self.index.len() + written.len();
        if self.outline.keyed && rows > self.index.capacity() {
            self.reindex_for(rows + rows / 8);
        }
        for (row, key) in written.iter().filter_map(|(row, key)| Some((*row, key.as_ref()?))) {
            self.keys.set(row, key.borrowed());
        }
        self.link(written.iter().map(|(row, _)| *row));
    }
}
