//! The key of each row, packed into pages. A tab's keys are most of what a run keeps in memory, and a box for each
//! would nearly double that.

use std::ops::Range;

use hashbrown::HashTable;

use crate::model::grid::{Position, Row, Span, onward};
use crate::model::key::Key;

/// Few enough that changing one key moves little text.
const PAGE_ROWS: u32 = 128;

/// The list ends at the last row that has a key.
#[derive(Clone, Debug, Default)]
pub struct Keys {
    pages: Vec<Page>,
    end: Row,
}

#[derive(Clone, Debug)]
struct Page {
    text: String,
    /// Where each row's key ends. A row without one takes no text.
    ends: Box<[u32; PAGE_ROWS as usize]>,
}

impl Page {
    fn span(&self, index: usize) -> Range<usize> {
        index.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[index] as usize
    }

    fn get(&self, index: usize) -> Option<Key<&str>> {
        Key::from_stored(&self.text[self.span(index)])
    }

    fn set(&mut self, index: usize, key: &str) {
        let old = self.span(index);
        if old.end < self.text.len() {
            self.text.reserve_exact(key.len().saturating_sub(old.len()));
        }
        self.ends[index..].iter_mut().for_each(|end| *end = *end - old.len() as u32 + key.len() as u32);
        self.text.replace_range(old, key);
    }
}

/// Returns a row's page, and its index in that page.
fn locate(row: Row) -> (usize, usize) {
    ((row.index() / PAGE_ROWS) as usize, (row.index() % PAGE_ROWS) as usize)
}

impl Keys {
    /// The row after the last key.
    pub fn end(&self) -> Row {
        self.end
    }

    pub fn get(&self, row: Row) -> Option<Key<&str>> {
        let (page, index) = locate(row);
        self.pages.get(page)?.get(index)
    }

    pub fn set(&mut self, row: Row, key: Key<&str>) {
        let (page, index) = locate(row);
        while self.pages.len() <= page {
            let likely_bytes = self.pages.last_mut().map_or(0, |full| {
                // A copy has no spare room, which an allocator's `shrink` may keep.
                full.text = full.text.as_str().into();
                full.text.len()
            });
            self.pages.push(Page { text: String::with_capacity(likely_bytes), ends: Box::new([0; _]) });
        }
        self.pages[page].set(index, key.as_stored());
        self.end = self.end.max(row + 1);
    }

    pub fn clear(&mut self, row: Row) {
        if row < self.end {
            let (page, index) = locate(row);
            self.pages[page].set(index, "");
            self.end = Span::new(Row::FIRST, self.end)
                .iter()
                .rfind(|&row| self.get(row).is_some())
                .map_or(Row::FIRST, |last| last + 1);
        }
    }

    /// Moves each key to the row that `place` gives, or drops it. Old pages are freed as new ones fill.
    pub fn renumber(&mut self, place: impl Fn(Row) -> Option<Row>) {
        for (top, page) in onward(Row::FIRST).step_by(PAGE_ROWS as usize).zip(std::mem::take(self).pages) {
            for index in 0..PAGE_ROWS {
                if let Some((key, row)) = page.get(index as usize).zip(place(top + index)) {
                    self.set(row, key);
                }
            }
        }
    }
}

/// Enough for the tallest tab, since a spreadsheet holds at most 20 million cells.
const ROW_BITS: u32 = 25;

/// The low bits hold a row. The rest come from its key's digest, and rule out most wrong rows with no look at their keys.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Slot(u32);

impl Slot {
    fn new(digest: u64, row: Row) -> Self {
        let row = row.index();
        assert!(row >> ROW_BITS == 0, "no tab has a row {row}");
        Self(((digest >> 32) as u32) << ROW_BITS | row)
    }

    fn row(self) -> Row {
        Row::from_index(self.0 & ((1 << ROW_BITS) - 1))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Index(HashTable<Slot>);

impl Index {
    pub fn with_capacity(rows: usize) -> Self {
        Self(HashTable::with_capacity(rows))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    pub fn find(&self, digest: u64, has_key: impl Fn(Row) -> bool) -> Option<Row> {
        let found = self.0.find(digest, |&slot| slot == Slot::new(digest, slot.row()) && has_key(slot.row()));
        found.map(|slot| slot.row())
    }

    pub fn insert(&mut self, digest: u64, row: Row, digest_of: impl Fn(Row) -> u64) {
        self.0.insert_unique(digest, Slot::new(digest, row), |slot| digest_of(slot.row()));
    }

    pub fn remove(&mut self, digest: u64, row: Row) {
        if let Ok(entry) = self.0.find_entry(digest, |slot| slot.row() == row) {
            entry.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_row_of_the_tallest_tab_is_found_under_any_digest() {
        let row = Row::from_number(crate::config::MAX_CELLS as u32);
        for digest in [0, 1 << 32, u64::MAX] {
            let mut index = Index::default();
            index.insert(digest, row, |_| digest);
            assert_eq!(index.find(digest, |_| true), Some(row));
            assert_eq!(index.find(digest, |_| false), None);
            index.remove(digest, row);
            assert_eq!(index.find(digest, |_| true), None);
        }
    }
}
