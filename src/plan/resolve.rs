//! Sorts a batch into appends, updates and deletes, after comparing its versions with the tab's rows and with the
//! deletes that the tab remembers.

use std::collections::{BTreeMap, BTreeSet};

use super::classify::RowClassifier;
use super::columns::FieldColumn;
use crate::model::batch::{Chain, Intent};
use crate::model::cell::RowCells;
use crate::model::change::{Op, Write};
use crate::model::grid::Row;
use crate::model::key::{Key, Version};
use crate::model::stream::Stream;
use crate::tab::tombstones::{Cause, Tombstone};

/// What a batch asks of a tab's rows.
#[derive(Default)]
pub struct RowChanges<'a> {
    pub appends: Vec<Write<'a>>,
    pub updates: BTreeMap<Row, Write<'a>>,
    pub deletes: BTreeSet<Row>,
    /// The deletes to remember, so that an older upsert that comes later cannot bring its record back.
    pub tombstones: Vec<Tombstone>,
    /// How many changes lost to a newer version.
    pub stale: u64,
}

/// What a full load overrules, whatever versions the tab holds.
#[derive(Clone, Copy)]
pub struct Overruled<'a> {
    pub tombstones: bool,
    pub row: &'a dyn Fn(&RowCells) -> bool,
}

pub fn resolve<'a>(
    stream: &Stream,
    intent: Intent,
    rows: &RowClassifier<'_>,
    chains: &'a [Chain],
    overruled: Overruled<'_>,
) -> RowChanges<'a> {
    let is_resync = intent == Intent::Mirror && rows.tab.state.stop.is_some();
    let resolver = Resolver {
        stream,
        rows,
        is_resync,
        overruled,
        version_column: rows.columns.version(stream).filter(|_| !is_resync),
        has_text_versions: chains.iter().any(|chain| matches!(chain.last().version, Some(Version::Text(_)))),
    };
    let mut changes = RowChanges::default();
    for chain in chains {
        match chain.key() {
            Some(key) => resolver.resolve_key(key, chain, &mut changes),
            None => changes.appends.extend(records(std::slice::from_ref(chain)).filter(|write| write.has_values())),
        }
    }
    changes
}

struct Resolver<'a> {
    stream: &'a Stream,
    rows: &'a RowClassifier<'a>,
    /// A stopped tab's rows may hold other records' values, versions included, so a resync trusts none of them.
    is_resync: bool,
    overruled: Overruled<'a>,
    version_column: Option<FieldColumn>,
    has_text_versions: bool,
}

impl Resolver<'_> {
    /// A key that people have duplicated is in several rows, and each copy gets the change.
    fn resolve_key<'a>(&self, key: &'a Key, chain: &'a Chain, changes: &mut RowChanges<'a>) {
        let remembered = self.remembered(key);
        let mut copies = self.rows.tab.map.rows_of(key).map(Some).peekable();
        let no_row = copies.peek().is_none().then_some(None);
        for (copy, row) in copies.chain(no_row).enumerate() {
            let (version, presence) = match (row, remembered) {
                (Some(row), _) => (self.version_in(row), Presence::Row),
                (None, Some((version, Cause::Deleted))) => (Some(version.clone()), Presence::Deleted),
                (None, _) => (remembered.map(|(version, _)| version.clone()), Presence::NoRow),
            };
            match (resolve_chain(chain, version, presence), row) {
                (Resolution::Stale, _) => changes.stale += 1,
                (Resolution::Written(write), None) => changes.appends.push(write),
                (Resolution::Written(_), Some(row)) if self.is_resync && copy > 0 => _ = changes.deletes.insert(row),
                (Resolution::Written(write), Some(row)) => _ = changes.updates.insert(row, write),
                (Resolution::Deleted(version), _) => self.remove(key, row, version, Cause::Deleted, changes),
                (Resolution::LeftOut(version), Some(_)) => self.remove(key, row, version, Cause::Left, changes),
                (Resolution::LeftOut(version), None) => self.remove(key, row, version, Cause::NeverMatched, changes),
            }
        }
    }

    /// Takes away the key's row, if it has one, and remembers the version unless that is known already.
    fn remove(
        &self,
        key: &Key,
        row: Option<Row>,
        version: Option<Version>,
        cause: Cause,
        changes: &mut RowChanges<'_>,
    ) {
        changes.deletes.extend(row.filter(|&row| self.rows.is_record(row)));
        let remembered = self.remembered(key);
        // Tombstones of records that never had a row are evicted first, so one that had a row must not become such a one.
        let cause = match (cause, remembered) {
            (Cause::NeverMatched, Some((_, Cause::Left | Cause::Deleted))) => Cause::Left,
            _ => cause,
        };
        let is_news = |version: &Version| {
            remembered.is_none_or(|(old, old_cause)| {
                let hardens = cause == Cause::Deleted && old_cause != Cause::Deleted;
                version.compare(old).is_gt() || (hardens && version.compare(old).is_eq())
            })
        };
        changes.tombstones.extend(version.filter(is_news).map(|version| Tombstone {
            key: key.clone(),
            version,
            cause,
        }));
    }

    fn remembered(&self, key: &Key) -> Option<(&Version, Cause)> {
        let starts_afresh = self.is_resync || self.overruled.tombstones;
        self.rows.tab.deletes.latest(key).filter(|_| !starts_afresh)
    }

    fn version_in(&self, row: Row) -> Option<Version> {
        let is_old = (self.overruled.row)(self.rows.cells_or_empty(row));
        let column = self.version_column.filter(|_| !is_old)?;
        let cell = self.rows.cells(row)?.value(column.position);
        // Airbyte's own connector writes a null so. As text it would outrank every cursor that starts with a digit.
        if self.stream.allows_blank_version && cell.canonical_text() == "None" {
            return None;
        }
        let version = Version::from_cell(cell, column.kind, &self.stream.zone)?;
        // Text that someone typed over a number would otherwise outrank every update.
        (matches!(version, Version::Number(_)) || self.has_text_versions).then_some(version)
    }
}

pub enum Resolution<'a> {
    /// The tab has something newer than every change.
    Stale,
    Written(Write<'a>),
    Deleted(Option<Version>),
    LeftOut(Option<Version>),
}

/// What a tab has for a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Row,
    /// The key has no row, and a record of the same version may add one.
    NoRow,
    Deleted,
}

/// Applies a chain to what the tab has at `version`.
pub fn resolve_chain(chain: &Chain, mut version: Option<Version>, mut presence: Presence) -> Resolution<'_> {
    let changes = chain.changes();
    let mut resolution = Resolution::Stale;
    for (index, change) in changes.iter().enumerate() {
        if !chain.applies(change, version.as_ref(), presence == Presence::Deleted) {
            continue;
        }
        if change.op == Op::Amend && presence != Presence::Row {
            // An amendment's version says nothing of whether the record matches, so it is not remembered.
            if matches!(resolution, Resolution::Stale) {
                resolution = Resolution::LeftOut(None);
            }
            continue;
        }
        version = change.version.clone().or(version);
        resolution = match (change.op, resolution) {
            (Op::Delete, _) => Resolution::Deleted(version.clone()),
            (Op::DeleteUnseen, _) => Resolution::Deleted(None),
            (Op::Propose(_), resolution) => resolution,
            (Op::LeaveOut, _) => Resolution::LeftOut(version.clone()),
            (Op::Patch | Op::Amend, Resolution::Written(write)) => Resolution::Written(write),
            (op, _) => Resolution::Written(Write {
                changes: &changes[index..],
                whole: presence != Presence::Row || op == Op::Put,
            }),
        };
        presence = match change.op {
            Op::Put | Op::Patch | Op::Amend => Presence::Row,
            Op::Delete => Presence::Deleted,
            _ => Presence::NoRow,
        };
    }
    resolution
}

/// The records that the chains leave, whatever versions the tab has. A row of blanks is left out: it would be a gap.
pub fn records(chains: &[Chain]) -> impl Iterator<Item = Write<'_>> {
    chains.iter().filter_map(|chain| match resolve_chain(chain, None, Presence::Row) {
        Resolution::Written(write) => (!write.whole || write.has_values()).then_some(write),
        Resolution::Stale | Resolution::Deleted(_) | Resolution::LeftOut(_) => None,
    })
}
