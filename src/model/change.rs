//! What every input format is turned into, and which of two changes to a key wins.

use std::cmp::Ordering;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cell::{CellKind, Value};
use super::grid::Row;
use super::key::{Key, Version};

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: Arc<str>,
    pub kind: CellKind,
    pub value: Value,
}

/// A blank cell is sent as `{},`, which takes this many bytes.
pub const BLANK_CELL_BYTES: usize = 3;
/// Closing a row takes about this many bytes of a commit.
pub const MOVED_ROW_BYTES: usize = 1200;
const CLEARING: char = '\0';

impl Field {
    /// Makes a marker for a partial update that replaces a whole object. It clears the columns flattened from that object.
    /// The empty path is the record itself, whose key and version stay.
    pub fn clearing(object: &str) -> Self {
        Self { name: format!("{CLEARING}{object}").into(), kind: CellKind::Text, value: Value::Blank }
    }

    pub fn cleared_object(&self) -> Option<&str> {
        self.name.strip_prefix(CLEARING)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// The record is the whole row: cells that it lacks are cleared.
    Put,
    /// Cells that the record lacks are kept.
    Patch,
    /// A partial update that changes the record's row if it has one, and never adds one.
    Amend,
    /// The record is not selected. It loses its row as by a delete, but a selected record wins a tie with it.
    LeaveOut,
    Delete,
    /// A full load lacks the key. Unlike `Delete`, it spares a row that a person typed and leaves no version behind.
    DeleteUnseen,
    /// The change is proposed for whatever record is in this row, and is judged again once the row has been read.
    /// With no fields, it proposes a delete. The number is the [`Key::mark`] of the record that was seen there.
    Propose(Row, u32),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub op: Op,
    /// This is `None` in a stream without a key.
    pub key: Option<Key>,
    pub version: Option<Version>,
    /// Of two changes with equal versions the later one wins, unless it has this set. With no version, such a change
    /// loses only to a delete.
    pub loses_ties: bool,
    /// Only a change feed gives a position.
    pub position: Option<Box<LogPosition>>,
    pub fields: Vec<Field>,
}

/// Where a change is in its source's log. It is stored in the baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    pub offset: u128,
    /// When the source made the change. A log starts again after a failover, but its times go on.
    pub time: Option<i64>,
}

impl Op {
    pub fn deletes(self) -> bool {
        matches!(self, Self::Delete | Self::DeleteUnseen)
    }
}

impl Change {
    pub fn sweep(key: Key) -> Self {
        Self::sweep_row(Some(key))
    }

    /// In a tab without a key, `key` is the first cell of the old rows to delete, which may be blank.
    pub fn sweep_row(key: Option<Key>) -> Self {
        Self::bare(Op::DeleteUnseen, key)
    }

    /// A change with no fields and no version.
    pub fn bare(op: Op, key: Option<Key>) -> Self {
        Self { op, key, version: None, loses_ties: false, position: None, fields: Vec::new() }
    }

    /// Whether it overrides what an earlier arrival left: a row or a delete, at `version`.
    pub fn beats(&self, version: Option<&Version>, deleted: bool) -> bool {
        let Some(new) = &self.version else { return !(deleted && self.loses_ties) };
        let Some(old) = version else { return true };
        match new.compare(old) {
            Ordering::Greater => true,
            Ordering::Less => false,
            Ordering::Equal => self.op == Op::Delete || !(deleted || self.loses_ties),
        }
    }

    /// Whether the change comes before `other` in its log, and so is being delivered again.
    pub fn is_behind(&self, other: Option<&LogPosition>) -> bool {
        self.position.as_deref().zip(other).is_some_and(|(own, other)| {
            own.offset < other.offset && own.time.zip(other.time).is_none_or(|(own, other)| own <= other)
        })
    }

    /// Estimates how many bytes its values take as plain JSON.
    pub fn plain_bytes(&self) -> usize {
        let size = |field: &Field| match &field.value {
            Value::Text(text) => text.len() + 3,
            _ if field.kind == CellKind::Time => 18,
            _ => 6,
        };
        3 + self.fields.iter().map(size).sum::<usize>()
    }

    /// Estimates how much memory the change takes in a batch.
    pub fn footprint(&self) -> usize {
        let on_heap = |field: &Field| match &field.value {
            Value::Text(text) if text.is_heap_allocated() => text.len(),
            _ => 0,
        };
        2 * size_of::<Self>()
            + size_of::<Field>() * self.fields.capacity()
            + self.fields.iter().map(on_heap).sum::<usize>()
    }

    /// Estimates how many bytes of a commit the change takes.
    pub fn weight(&self) -> usize {
        const CELL: usize = 39;
        let size = |field: &Field| match &field.value {
            Value::Blank => BLANK_CELL_BYTES,
            Value::Text(text) => CELL + text.len(),
            _ if field.kind == CellKind::Time => CELL + 16,
            _ => CELL + 5,
        };
        match self.op {
            Op::Put | Op::Patch | Op::Amend => 16 + self.fields.iter().map(size).sum::<usize>(),
            // Most such records have no row and cost nothing, so this only bounds the memory that they take.
            Op::LeaveOut => 100,
            Op::Delete | Op::DeleteUnseen => MOVED_ROW_BYTES,
            Op::Propose(..) => MOVED_ROW_BYTES + self.fields.iter().map(size).sum::<usize>(),
        }
    }
}

/// The changes that make up a record's new content, oldest first.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub changes: &'a [Change],
    /// Cells of ours that the changes lack are cleared.
    pub whole: bool,
}

impl<'a> Write<'a> {
    pub fn key(self) -> Option<&'a Key> {
        self.changes[0].key.as_ref()
    }

    pub fn has_values(self) -> bool {
        self.changes.iter().flat_map(|change| &change.fields).any(|field| !field.value.is_blank())
    }
}
