//! Compares rows that were read as plain values with the baseline, or makes them its facts. Nothing here does I/O.

use jiff::tz::TimeZone;

use super::editable::Editable;
use super::fact::{Fact, Id, Ordinals, StoredVersion, digest, short};
use super::log::{Facts, Log};
use super::rows::count;
use crate::model::cell::Value;
use crate::model::dates;
use crate::model::edit::STATUS;
use crate::model::grid::{Column, Row};
use crate::model::key::{Key, Version};
use crate::store::FoundRecords;
use crate::tab::metadata::{ColumnState, TabState};

/// Whether the baseline has a key's row exactly as it is. `cells` are its values after the key's, each with its ordinal.
pub fn holds<'v>(log: &Log, key: &Key, cells: impl Iterator<Item = (usize, &'v Value)>) -> bool {
    let fact = log.get(Id::of_key(key.borrowed()));
    fact.editable().is_none_or(Editable::is_quiet) && is_as_written(&fact.only(&[]), digest(cells))
}

fn is_as_written(fact: &Fact, cells: u64) -> bool {
    match fact {
        Fact::Written { cells: written, doubted: Ordinals::NONE, .. } => *written == short(cells),
        fact => matches!(fact, Fact::Copies(_)),
    }
}

/// Whether a key's row was added by the full load with this number, before its end.
pub fn is_of_load(log: &Log, number: u32, key: &Key) -> bool {
    matches!(log.get(Id::of_key(key.borrowed())), Fact::Written { load, .. } if load == number)
}

/// How a row compares with the baseline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    AsWritten,
    Edited,
    Typed,
    /// A person typed the row, and nothing but its first cell.
    Footnote,
}

/// Whole rows of a tab, as a baseline with the key and the columns of `state` files them.
pub struct StoredRows<'a> {
    records: &'a FoundRecords,
    state: &'a TabState,
    /// Where each field is, by its ordinal. No digest covers `Sync status`.
    columns: Vec<Option<Column>>,
}

impl<'a> StoredRows<'a> {
    pub fn new(records: &'a FoundRecords, state: &'a TabState) -> Self {
        let column = |ColumnState(field, _): &ColumnState| records.column_of(field).filter(|_| field != STATUS);
        Self { records, state, columns: state.columns.iter().map(column).collect() }
    }

    /// The rows that people have edited or typed, be it in an editable column.
    pub fn edited(&self, log: &Log) -> Vec<Row> {
        let is_ours = |row| self.file(row).is_some_and(|(id, cells)| is_as_written(&log.get(id).only(&[]), cells));
        self.records.rows.iter().copied().filter(|&row| !is_ours(row)).collect()
    }

    /// People are meant to change editable cells, so those do not count.
    pub fn standing(&self, log: &Log, row: Row) -> Standing {
        let without_editable = |fact: &Fact, cells: u64| {
            let editable = fact.editable().into_iter().flat_map(|editable| &editable.cells);
            editable.fold(cells, |sum, cell| sum.wrapping_sub(cell.digest_of(self.cell(row, cell.column.ordinal))))
        };
        match self.file(row).map(|(id, cells)| (log.get(id), cells)) {
            Some((fact, cells)) if is_as_written(&fact, without_editable(&fact, cells)) => Standing::AsWritten,
            Some((Fact::Written { .. }, _)) => Standing::Edited,
            _ if (1..self.columns.len()).all(|ordinal| self.cell(row, ordinal).is_blank()) => Standing::Footnote,
            _ => Standing::Typed,
        }
    }

    /// The facts which say that any cell of these rows may hold typing.
    pub fn doubts(&self, rows: &[Row]) -> Facts {
        let doubt = |&row: &Row| self.file(row).map(|(id, cells)| (id, written(cells, Ordinals::ALL, None)));
        rows.iter().filter_map(doubt).collect()
    }

    /// The facts that make the rows ours as they stand, but for those of which `log` says otherwise.
    pub(super) fn facts(&self, log: &Log) -> Facts {
        let state = self.state;
        let zone = state.zone.as_deref().and_then(|name| dates::zone(name).ok()).unwrap_or(TimeZone::UTC);
        let versions = state.version.as_deref().and_then(|field| state.ordinal(field));
        let mut facts = Facts::new();
        for &row in &self.records.rows {
            let unknown = self.file(row).filter(|&(id, _)| !matches!(log.get(id), Fact::Written { .. }));
            let Some((id, cells)) = unknown else { continue };
            if state.key.is_empty() {
                count(&mut facts, log, id, 1);
            } else {
                let version =
                    versions.and_then(|at| Version::from_cell(self.cell(row, at), state.columns[at].1, &zone));
                facts.entry(id).or_insert(written(cells, Ordinals::NONE, version));
            }
        }
        facts
    }

    fn cell(&self, row: Row, ordinal: usize) -> &'a Value {
        self.columns[ordinal].map_or(&Value::Blank, |column| self.records.cell(row, column))
    }

    /// A row's id and the digest of its cells, unless it lacks its key.
    fn file(&self, row: Row) -> Option<(Id, u64)> {
        let parts = self.state.key.len();
        let cells = digest((parts..self.columns.len()).map(|ordinal| (ordinal, self.cell(row, ordinal))));
        if parts == 0 {
            return Some((Id::from_digest(cells), cells));
        }
        let key = Key::from_parts((0..parts).map(|ordinal| self.cell(row, ordinal)))?;
        Some((Id::of_key(key.borrowed()), cells))
    }
}

fn written(cells: u64, doubted: Ordinals, version: Option<Version>) -> Fact {
    Fact::Written {
        cells: short(cells),
        doubted,
        version: StoredVersion::new(version.as_ref()),
        position: None,
        load: 0,
        editable: None,
    }
}
