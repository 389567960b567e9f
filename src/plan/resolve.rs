//! Sorts a batch into appends, updates and deletes, after comparing its versions and log positions with what the tab
//! has seen.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::classify::RowClassifier;
use super::columns::FieldColumn;
use crate::model::batch::{Chain, Intent};
use crate::model::cell::RowCells;
use crate::model::change::{LogPosition, Op, Write};
use crate::model::grid::Row;
use crate::model::key::{Key, Version};
use crate::model::stream::Stream;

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

/// What is remembered of a key that has no row. It has a version, a position or both.
pub struct Tombstone {
    pub key: Key,
    pub version: Option<Version>,
    pub position: Option<LogPosition>,
    pub cause: Cause,
}

/// Why a record has no row. The baseline stores the variants by their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Deleted,
    /// The record is not selected, so one of the same version that is may bring its row back.
    Left,
    /// A full load lacked it, or a person deleted its row. The same version brings it back, and so does any full load.
    Lacked,
}

/// What the [baseline](crate::baseline) knows of a tab's records.
pub trait History {
    /// The version at which a key without a row was last seen.
    fn tombstone(&self, key: &Key) -> Option<(Version, Cause)>;
    /// The log position of the key's last change.
    fn position(&self, key: &Key) -> Option<LogPosition>;
    /// The version of the record in a row, whose cell may have been retyped.
    fn version(&self, row: Row, in_cell: Option<Version>) -> Option<Version>;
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
    history: &dyn History,
    overruled: Overruled<'_>,
) -> RowChanges<'a> {
    let is_resync = intent == Intent::Mirror && rows.tab.state.stop.is_some();
    let resolver = Resolver {
        stream,
        rows,
        history,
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
    history: &'a dyn History,
    /// A stopped tab's rows may hold other records' values, versions included, so a resync trusts none of them.
    is_resync: bool,
    overruled: Overruled<'a>,
    version_column: Option<FieldColumn>,
    has_text_versions: bool,
}

impl Resolver<'_> {
    /// A key that people have duplicated is in several rows, and each copy gets the change.
    fn resolve_key<'a>(&self, key: &'a Key, chain: &'a Chain, changes: &mut RowChanges<'a>) {
        let sent_position = chain.changes().iter().rev().find_map(|change| change.position.as_deref().copied());
        let position = sent_position.and_then(|_| self.history.position(key));
        let mut copies = self.rows.tab.map.rows_of(key).map(Some).peekable();
        let no_row = copies.peek().is_none().then_some(None);
        let starts_afresh = self.is_resync || self.overruled.tombstones;
        let remembered = no_row.filter(|_| !starts_afresh).and_then(|_| self.history.tombstone(key));
        for (copy, row) in copies.chain(no_row).enumerate() {
            let (version, presence) = match (row, &remembered) {
                (Some(row), _) => (self.version_in(row), Presence::Row),
                (None, Some((version, Cause::Deleted))) => (Some(version.clone()), Presence::Deleted),
                (None, _) => (remembered.clone().map(|(version, _)| version), Presence::NoRow),
            };
            let (version, cause) = match (resolve_chain(chain, version, position.as_ref(), presence), row) {
                (Resolution::Deleted(version), _) => (version, Cause::Deleted),
                (Resolution::LeftOut(version), _) => (version, Cause::Left),
                (resolution, row) => {
                    match (resolution, row) {
                        (Resolution::Written(write), None) => changes.appends.push(write),
                        (Resolution::Written(_), Some(row)) if self.is_resync && copy > 0 => {
                            _ = changes.deletes.insert(row)
                        }
                        (Resolution::Written(write), Some(row)) => _ = changes.updates.insert(row, write),
                        _ => changes.stale += 1,
                    }
                    continue;
                }
            };
            changes.deletes.extend(row.filter(|&row| self.rows.is_record(row)));
            let (version, cause) = later(version, cause, remembered.clone());
            if version.is_some() || sent_position.is_some() {
                changes.tombstones.push(Tombstone { key: key.clone(), version, position: sent_position, cause });
            }
        }
    }

    fn version_in(&self, row: Row) -> Option<Version> {
        let cells = self.rows.cells(row)?;
        let column = self.version_column.filter(|_| !(self.overruled.row)(cells))?;
        let cell = cells.value(column.position);
        // Airbyte's own connector writes a null so. As text it would outrank every cursor that starts with a digit.
        let is_null = self.stream.allows_blank_version && cell.canonical_text() == "None";
        let version =
            self.history.version(row, Version::from_cell(cell, column.kind, &self.stream.zone).filter(|_| !is_null))?;
        // Text among numbers, as in a row that was adopted, would otherwise outrank every update.
        (matches!(version, Version::Number(_)) || self.has_text_versions).then_some(version)
    }
}

/// A tombstone gives way to a higher version, or to a delete of the same one.
fn later(version: Option<Version>, cause: Cause, remembered: Option<(Version, Cause)>) -> (Option<Version>, Cause) {
    let is_news = |old: &Version| {
        version
            .as_ref()
            .is_some_and(|new| new.compare(old).is_gt() || (cause == Cause::Deleted && new.compare(old).is_eq()))
    };
    match remembered {
        Some((old, old_cause)) if !is_news(&old) => (Some(old), old_cause),
        _ => (version, cause),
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

/// Applies a chain to what the tab has at `version` and `position`.
pub fn resolve_chain<'a>(
    chain: &'a Chain,
    mut version: Option<Version>,
    position: Option<&LogPosition>,
    mut presence: Presence,
) -> Resolution<'a> {
    let changes = chain.changes();
    let mut resolution = Resolution::Stale;
    for (index, change) in changes.iter().enumerate() {
        if change.is_behind(position) || !chain.applies(change, version.as_ref(), presence == Presence::Deleted) {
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
            (Op::Propose(..), resolution) => resolution,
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
    chains.iter().filter_map(|chain| match resolve_chain(chain, None, None, Presence::Row) {
        Resolution::Written(write) => (!write.whole || write.has_values()).then_some(write),
        Resolution::Stale | Resolution::Deleted(_) | Resolution::LeftOut(_) => None,
    })
}
