//! The cached row map of each tab: which key each row holds. A map comes from memory, from the cache on disk or from
//! a read of the key columns, and follows each of our commits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::cache::Cache;
use super::records::TaggedColumns;
use super::retry::{Interrupt, Reason, Retry, Step};
use super::{Binding, Store, Transaction, transact};
use crate::commit::Origin;
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::google::ranges::Render;
use crate::google::state::SpreadsheetState;
use crate::model::cell::Value;
use crate::model::grid::{Insertion, PlannedRow, Position, Row, Span};
use crate::model::key::Key;
use crate::model::stream::Stream;
use crate::plan;
use crate::tab::metadata::TabState;
use crate::tab::records;
use crate::tab::rowmap::{Header, Keys, Outline, RowMap};
use crate::tab::snapshot::Snapshot;
use crate::text::{count, list_truncated};

pub const RESYNC_ADVICE: &str = "To resync, send those records again, as each `mirror` and each `replace` does, or pass `--resync` if the command has it.";
/// A map is rebuilt this often, so that duplicates and vanished rows are found where no change touches the tab.
pub const MAP_TTL_SECONDS: i64 = 3600;

/// Tabs are named by sheet id.
pub struct RowMaps {
    pub(super) cache: Cache,
    maps: BTreeMap<i32, RowMap>,
    /// The maps that differ from the cache.
    unsaved: BTreeSet<i32>,
    /// The maps that a read has shown to be wrong. They are kept to tell which rows have vanished.
    outdated: BTreeSet<i32>,
    /// The tabs and rows of records that look like a header, since their key spells the key field's name.
    pub(super) impostors: BTreeSet<(i32, Row)>,
}

/// What a commit does to a tab's rows.
pub struct RowUpdate {
    pub inserted: Insertion,
    pub keys: Vec<(PlannedRow, Option<Key>)>,
    pub deleted_rows: Vec<PlannedRow>,
    pub sort: Option<plan::Sort>,
    pub header: Option<Row>,
    pub height: u32,
    pub end: Row,
    /// The commit closed blank rows inside the data, so there may be more.
    pub closed_gaps: bool,
}

impl RowMaps {
    pub fn new(cache_dir: Option<PathBuf>, spreadsheet_id: &str) -> Self {
        let cache = Cache::new(cache_dir, spreadsheet_id);
        Self {
            cache,
            maps: BTreeMap::new(),
            unsaved: BTreeSet::new(),
            outdated: BTreeSet::new(),
            impostors: BTreeSet::new(),
        }
    }

    /// The map of a tab that `ensure_maps` has been given.
    pub fn get(&self, sheet: i32) -> &RowMap {
        &self.maps[&sheet]
    }

    pub fn find(&self, sheet: i32) -> Option<&RowMap> {
        self.maps.get(&sheet)
    }

    /// A tab's map, unless a read has shown it to be wrong.
    pub fn trusted(&self, sheet: i32) -> Option<&RowMap> {
        self.find(sheet).filter(|_| !self.outdated.contains(&sheet))
    }

    /// Brings a map up to date with a commit that has landed.
    fn follow(&mut self, spreadsheet: &SpreadsheetState, sheet: i32, update: RowUpdate) {
        let stamp = spreadsheet.sheet(sheet).and_then(|sheet| sheet.state.as_ref()).map(|state| state.stamp.clone());
        let (Some(map), Some(stamp)) = (self.maps.get_mut(&sheet), stamp) else { return };
        let before = map.outline.clone();
        // Looking for gaps visits every row, which most commits must not pay for.
        if map.outline.gaps_unchecked {
            map.outline.gaps_unchecked = update.closed_gaps && map.gaps().nth(plan::MAX_GAPS).is_some();
        }
        map.apply(update.inserted, update.keys, &update.deleted_rows);
        update.sort.into_iter().for_each(|sort| map.rearrange(sort.top, &sort.places));
        map.outline.header = update.header.map_or(Header::Missing, Header::Tagged);
        (map.outline.stamp, map.outline.height, map.outline.end) = (stamp, update.height, update.end);
        if map.outline != before {
            self.unsaved.insert(sheet);
        }
    }

    pub fn are_saved(&self) -> bool {
        self.unsaved.is_empty()
    }

    pub fn save(&mut self, spreadsheet: &SpreadsheetState, warnings: &Warnings) {
        for sheet in std::mem::take(&mut self.unsaved) {
            let is_ours = spreadsheet.sheet(sheet).is_some_and(|sheet| sheet.state.is_some());
            if let Some(Err(cause)) = self.find(sheet).filter(|_| is_ours).map(|map| self.cache.save(map)) {
                return warnings.warn(format!(
                    "the row map was not saved in `cache_dir`, so the next run reads the keys again: {cause}"
                ));
            }
        }
    }

    fn load_cached(&mut self, binding: &Binding) {
        let sheet = binding.state.sheet;
        if binding.origin == Origin::Ours && !self.maps.contains_key(&sheet) {
            let cached = self.cache.load(&binding.state.name).filter(|map| map.outline.sheet == sheet);
            self.maps.extend(cached.map(|map| (sheet, map)));
        }
    }

    fn replace(&mut self, spreadsheet: &SpreadsheetState, binding: &Binding, map: RowMap, warnings: &Warnings) {
        let sheet = map.outline.sheet;
        let title = spreadsheet.sheet(sheet).map_or(&binding.state.name, |sheet| &sheet.title);
        let old = self.find(sheet).filter(|_| binding.origin == Origin::Ours);
        findings(old, &map).iter().for_each(|finding| warnings.warn(format!("tab {title:?}: {finding}")));
        if binding.origin != Origin::Ours && !self.maps.contains_key(&sheet) {
            self.report_lost_tab(spreadsheet, &binding.state.name, warnings);
        }
        self.outdated.remove(&sheet);
        self.unsaved.insert(sheet);
        self.maps.insert(sheet, map);
    }

    /// Warns, once, if we are about to start a tab that we have filled before.
    fn report_lost_tab(&mut self, spreadsheet: &SpreadsheetState, name: &str, warnings: &Warnings) {
        let is_gone = |map: &RowMap| spreadsheet.sheet(map.outline.sheet).is_none();
        let is_lost = |map: &&RowMap| map.outline.name == name && map.outline.stamp.sequence > 0 && is_gone(map);
        let in_memory = self.maps.values().find(is_lost).map(|map| map.outline.sheet);
        let lost =
            in_memory.and_then(|sheet| self.maps.remove(&sheet)).or_else(|| self.cache.load(name).filter(is_gone));
        if let Some(map) = lost.filter(|map| map.keys().next().is_some()) {
            let keys = list_truncated(map.keys().map(|(_, key)| key));
            warnings.warn(format!(
                "tab {name:?} has vanished, deleted or restored away, and starts again. It had the keys {keys}. {RESYNC_ADVICE}"
            ));
            self.cache.forget(name);
        }
    }
}

impl Store {
    /// The keys in a stream's row map that `wanted` accepts. The tab is read only if the map is out of date.
    pub async fn mapped_keys(&mut self, stream: &Stream, wanted: impl Fn(Key<&str>) -> bool) -> Result<Vec<Key>> {
        let sheet = transact!(self.begin(), Retry::until_timeout(), |tx| {
            tx.catch_up_for(&[stream]).await?;
            let binding = tx.bind(stream, &[]).await?;
            tx.ensure_maps(&[&binding]).await?;
            Ok(binding.state.sheet)
        })
        .await?;
        Ok(self.maps.get(sheet).keys().map(|(_, key)| key).filter(|key| wanted(*key)).map(Key::owned).collect())
    }
}

impl Transaction<'_> {
    /// Leaves each tab with a map worth verifying. The key columns of all that have none are read in one call.
    pub async fn ensure_maps(&mut self, bindings: &[&Binding]) -> Step<()> {
        let mut unmapped = Vec::new();
        for &binding in bindings {
            self.store.maps.load_cached(binding);
            if !self.has_usable_map(binding) {
                unmapped.push((binding, (0..binding.state.mapped_columns()).collect()));
            }
        }
        if self.is_recalled && !unmapped.is_empty() {
            return Err(self.restart_with_tab_list(Reason::TabListIsStale));
        }
        let read = self.read_columns(&unmapped, Render::Entered).await?;
        for (index, keys) in read.into_iter().enumerate() {
            self.remap(unmapped[index].0, &keys).await?;
        }
        Ok(())
    }

    /// Makes a tab's map anew from its key columns, and returns its header.
    pub(super) async fn remap(&mut self, binding: &Binding, keys: &TaggedColumns) -> Step<Header> {
        let state = &binding.state;
        if let Some(gone) =
            (0..state.key.len().min(state.columns.len())).find(|ordinal| !keys.columns.contains_key(ordinal))
        {
            return Err(key_column_gone(self, state, &state.key[gone]).await);
        }
        let header = self.find_header(binding, keys).await?;
        self.store.maps.load_cached(binding);
        let map = self.new_map(state, header, keys.rows(), |row, ordinal| keys.cell(row, ordinal));
        self.store.maps.replace(&self.store.known, binding, map, &self.store.warnings);
        Ok(header)
    }

    /// Makes a tab's map exact, from a snapshot that has whole key columns.
    pub fn renew_map(&mut self, binding: &Binding, snapshot: &Snapshot) {
        let state = &binding.state;
        let Some(columns) = snapshot.first_columns(state.mapped_columns()) else { return };
        let cell = |row, ordinal: usize| snapshot.row_or_keys(row).value(columns[ordinal]);
        let header = match &binding.found {
            Some(found) => Header::Untagged(found.header),
            None => records::find_header(state, snapshot.all_rows(), cell, snapshot.tagged_header, |row| {
                self.maps.impostors.contains(&(state.sheet, row))
            }),
        };
        let old = self.maps.find(state.sheet);
        // Only a read of whole rows can tell a header that has left its tag from a record that looks like one.
        if matches!(header, Header::Untagged(_)) && old.map(|old| old.outline.header) != Some(header) {
            return self.mark_map_outdated(state.sheet);
        }
        let new = self.new_map(state, header, snapshot.all_rows(), cell);
        let place = |map: &RowMap| (map.outline.stamp.clone(), map.outline.header, map.outline.height);
        if !old.is_some_and(|old| place(old) == place(&new) && old.keys().eq(new.keys())) {
            self.store.maps.replace(&self.store.known, binding, new, &self.store.warnings);
        }
    }

    /// Brings a map up to date with a commit that has landed.
    pub fn follow_commit(&mut self, sheet: i32, update: RowUpdate) {
        self.store.maps.follow(&self.store.known, sheet, update);
    }

    pub fn mark_map_outdated(&mut self, sheet: i32) {
        self.store.maps.outdated.insert(sheet);
    }

    /// Drops a tab's map from memory and from the cache.
    pub fn forget_map(&mut self, state: &TabState) {
        self.store.maps.maps.remove(&state.sheet);
        self.maps.cache.forget(&state.name);
    }

    fn has_usable_map(&self, binding: &Binding) -> bool {
        let sheet = binding.state.sheet;
        self.maps.trusted(sheet).is_some_and(|RowMap { outline, .. }| {
            binding.origin == Origin::Ours
                && outline.stamp == binding.state.stamp
                && self.known.sheet(sheet).is_some_and(|sheet| sheet.height == outline.height)
                && (self.now().as_second() - outline.scanned_at).abs() < MAP_TTL_SECONDS
        })
    }

    /// `cell` gives the value in a row of the column with an ordinal.
    fn new_map<'a>(
        &self,
        state: &TabState,
        header: Header,
        rows: Span<Row>,
        cell: impl Fn(Row, usize) -> &'a Value,
    ) -> RowMap {
        let mut keys = Keys::default();
        for row in rows.iter().filter(|&row| Some(row) != header.row()) {
            if let Some(key) = Key::from_parts((0..state.mapped_columns()).map(|ordinal| cell(row, ordinal))) {
                keys.set(row, key.borrowed());
            }
        }
        let outline = Outline {
            sheet: state.sheet,
            name: state.name.clone(),
            stamp: state.stamp.clone(),
            scanned_at: self.now().as_second(),
            header,
            height: self.known.sheet(state.sheet).map_or(1, |sheet| sheet.height).max(keys.end().index()),
            end: keys.end().max(header.first_data_row()),
            gaps_unchecked: !state.key.is_empty(),
            keyed: !state.key.is_empty(),
        };
        RowMap::new(outline, keys)
    }
}

/// The column is only gone if the tab is still as we knew it.
async fn key_column_gone(tx: &mut Transaction<'_>, state: &TabState, field: &str) -> Interrupt {
    if let Err(error) = tx.list_tabs().await {
        return error.into();
    }
    let Some(sheet) = tx.known.sheet(state.sheet).filter(|sheet| sheet.state.as_ref() == Some(state)) else {
        return Reason::TabListIsStale.into();
    };
    Error::new(ErrorKind::Sheet, format!("tab {:?} has no column for the key field {field:?}", sheet.title))
        .advise("Restore the column from the version history, or point `tab` at a new tab.")
        .into()
}

/// The warnings about duplicate keys in a new map, and about what the old one had that it lacks.
fn findings(old: Option<&RowMap>, new: &RowMap) -> Vec<String> {
    let mut findings = Vec::new();
    let copies = |key: &Key| format!("{key} in rows {}", list_truncated(new.rows_of(key).map(Row::number)));
    if new.duplicated().next().is_some() {
        let which = list_truncated(new.duplicated().map(copies));
        findings.push(format!("duplicate keys: {which}. Every copy gets each change; delete the extra rows."));
    }
    let Some(old) = old else { return findings };
    let then = &old.outline.stamp;
    let now = &new.outline.stamp;
    if now.sequence < then.sequence || (now.sequence == then.sequence && now != then) {
        let lost = format!("its commits after number {} up to number {} are lost", now.sequence, then.sequence);
        findings.push(format!("an earlier version was restored from the version history, and {lost}. {RESYNC_ADVICE}"));
    } else if now == then && old.outline.keyed {
        let records = Span::new(old.outline.header.first_data_row(), old.outline.end);
        let gone: Vec<_> = old
            .keys()
            .filter(|(row, key)| records.contains(*row) && !new.contains(&key.owned()))
            .map(|(_, key)| key)
            .collect();
        if !gone.is_empty() {
            findings.push(format!(
                "{} vanished, with the keys {}. {RESYNC_ADVICE}",
                count(gone.len(), "row"),
                list_truncated(gone)
            ));
        }
    }
    findings
}
