//! The cached row map of each tab: which key each row holds. A map comes from memory, from the cache on disk or from
//! a read of the key columns, and follows each of our commits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::cache::Cache;
use super::header_check;
use super::retry::{Interrupt, Reason, Step};
use super::scan::{self, RESYNC_ADVICE};
use super::session::Session;
use crate::commit::Origin;
use crate::error::{Error, ErrorKind};
use crate::flush::bind::Binding;
use crate::google::ranges::Dimension;
use crate::google::state::SpreadsheetState;
use crate::model::grid::{Insertion, PlannedRow, Row};
use crate::model::key::Key;
use crate::plan;
use crate::tab::metadata::TabState;
use crate::tab::rowmap::{Header, RowMap};
use crate::tab::snapshot::Snapshot;
use crate::text::list_truncated;

/// A map is rebuilt this often, so that duplicates and vanished rows are found where no change touches the tab.
const MAP_TTL_SECONDS: i64 = 3600;

/// Tabs are named by sheet id.
pub struct RowMaps {
    cache: Cache,
    maps: BTreeMap<i32, RowMap>,
    /// The maps that differ from the cache.
    unsaved: BTreeSet<i32>,
    /// The maps that a read has shown to be wrong. They are kept to tell which rows have vanished.
    outdated: BTreeSet<i32>,
}

/// What a commit does to a tab's rows.
pub struct RowUpdate {
    pub inserted: Insertion,
    pub keys: Vec<(PlannedRow, Option<Key>)>,
    pub deleted_rows: Vec<PlannedRow>,
    pub header: Option<Row>,
    pub height: u32,
    pub end: Row,
    /// It closed blank rows inside the data, so there may be more.
    pub closed_gaps: bool,
}

impl RowMaps {
    pub fn new(cache_dir: Option<PathBuf>, spreadsheet_id: &str) -> Self {
        let cache = Cache::new(cache_dir, spreadsheet_id);
        Self { cache, maps: BTreeMap::new(), unsaved: BTreeSet::new(), outdated: BTreeSet::new() }
    }

    /// The map of a tab that `ensure` has been given.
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

    pub fn mark_outdated(&mut self, sheet: i32) {
        self.outdated.insert(sheet);
    }

    pub fn remove(&mut self, sheet: i32) {
        self.maps.remove(&sheet);
    }

    pub fn forget_cached(&self, tab: &str) {
        self.cache.forget(tab);
    }

    /// Leaves each tab with a map worth verifying. The key columns of all that have none are read in one call.
    pub async fn ensure(&mut self, session: &mut Session, bindings: &[&Binding]) -> Step<()> {
        bindings.iter().for_each(|binding| self.load_cached(binding));
        let unmapped: Vec<_> = bindings.iter().filter(|binding| !self.is_usable(session, binding)).collect();
        let filters: Vec<_> = unmapped.iter().flat_map(|binding| scan::filters(binding)).collect();
        let mut results = if filters.is_empty() {
            Vec::new()
        } else {
            session.read_values(filters, Dimension::Columns).await?.value_ranges
        };
        for binding in unmapped {
            match scan::from_values(session, binding, &mut results) {
                Ok(map) => {
                    if let (Header::Untagged(row), Origin::Ours) = (map.outline.header, binding.origin)
                        && !header_check::is_header(session, &binding.state, row).await?
                    {
                        session.false_headers.insert((binding.state.sheet, row));
                        return Err(Reason::RowsMoved(binding.state.name.clone()).into());
                    }
                    self.replace(&session.spreadsheet, binding, map);
                }
                Err(scan::KeyColumnGone(field)) => return Err(key_column_gone(session, &binding.state, &field).await),
            }
        }
        Ok(())
    }

    /// Makes a tab's map exact, from a snapshot that has whole key columns.
    pub fn renew(&mut self, session: &Session, binding: &Binding, snapshot: &Snapshot) {
        let Some(new) = scan::from_snapshot(session, binding, snapshot) else { return };
        // Only `ensure` can tell a header that has left its tag from a record that looks like one.
        let old_header = self.find(binding.state.sheet).map(|old| old.outline.header);
        if matches!(new.outline.header, Header::Untagged(_)) && old_header != Some(new.outline.header) {
            return self.mark_outdated(binding.state.sheet);
        }
        let place = |map: &RowMap| (map.outline.stamp.clone(), map.outline.header, map.outline.height);
        if !self.find(binding.state.sheet).is_some_and(|old| place(old) == place(&new) && old.keys().eq(new.keys())) {
            self.replace(&session.spreadsheet, binding, new);
        }
    }

    /// Brings a map up to date with a commit that has landed.
    pub fn follow(&mut self, spreadsheet: &SpreadsheetState, sheet: i32, update: RowUpdate) {
        let stamp = spreadsheet.sheet(sheet).and_then(|sheet| sheet.state.as_ref()).map(|state| state.stamp.clone());
        let (Some(map), Some(stamp)) = (self.maps.get_mut(&sheet), stamp) else { return };
        let before = map.outline.clone();
        // Looking for gaps visits every row, which most commits must not pay for.
        if map.outline.gaps_unchecked {
            map.outline.gaps_unchecked = update.closed_gaps && map.gaps().nth(plan::MAX_GAPS).is_some();
        }
        map.apply(update.inserted, update.keys, &update.deleted_rows);
        map.outline.header = update.header.map_or(Header::Missing, Header::Tagged);
        (map.outline.stamp, map.outline.height, map.outline.end) = (stamp, update.height, update.end);
        if map.outline != before {
            self.unsaved.insert(sheet);
        }
    }

    pub fn are_saved(&self) -> bool {
        self.unsaved.is_empty()
    }

    pub fn save(&mut self, spreadsheet: &SpreadsheetState) {
        for sheet in std::mem::take(&mut self.unsaved) {
            let is_ours = spreadsheet.sheet(sheet).is_some_and(|sheet| sheet.state.is_some());
            if let Some(Err(cause)) = self.find(sheet).filter(|_| is_ours).map(|map| self.cache.save(map)) {
                return tracing::warn!(
                    "the row map was not saved in `cache_dir`, so the next run reads the keys again: {cause}"
                );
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

    fn is_usable(&self, session: &Session, binding: &Binding) -> bool {
        let sheet = binding.state.sheet;
        self.trusted(sheet).is_some_and(|RowMap { outline, .. }| {
            binding.origin == Origin::Ours
                && outline.stamp == binding.state.stamp
                && session.spreadsheet.sheet(sheet).is_some_and(|sheet| sheet.height == outline.height)
                && (session.now_seconds() - outline.scanned_at).abs() < MAP_TTL_SECONDS
        })
    }

    fn replace(&mut self, spreadsheet: &SpreadsheetState, binding: &Binding, map: RowMap) {
        let sheet = map.outline.sheet;
        let title = spreadsheet.sheet(sheet).map_or(&binding.state.name, |sheet| &sheet.title);
        let old = self.find(sheet).filter(|_| binding.origin == Origin::Ours);
        scan::findings(old, &map).iter().for_each(|finding| tracing::warn!("tab {title:?}: {finding}"));
        if binding.origin != Origin::Ours && !self.maps.contains_key(&sheet) {
            self.report_lost_tab(spreadsheet, &binding.state.name);
        }
        self.outdated.remove(&sheet);
        self.unsaved.insert(sheet);
        self.maps.insert(sheet, map);
    }

    /// Warns, once, if we are about to start a tab that we have filled before.
    fn report_lost_tab(&mut self, spreadsheet: &SpreadsheetState, name: &str) {
        let is_gone = |map: &RowMap| spreadsheet.sheet(map.outline.sheet).is_none();
        let is_lost = |map: &&RowMap| map.outline.name == name && map.outline.stamp.sequence > 0 && is_gone(map);
        let in_memory = self.maps.values().find(is_lost).map(|map| map.outline.sheet);
        let lost =
            in_memory.and_then(|sheet| self.maps.remove(&sheet)).or_else(|| self.cache.load(name).filter(is_gone));
        if let Some(map) = lost.filter(|map| map.keys().next().is_some()) {
            let keys = list_truncated(map.keys().map(|(_, key)| key));
            tracing::warn!(
                "tab {name:?} has vanished, deleted or restored away, and starts again without the keys {keys}. {RESYNC_ADVICE}"
            );
            self.cache.forget(name);
        }
    }
}

/// The column is only gone if the tab is still as we knew it.
async fn key_column_gone(session: &mut Session, state: &TabState, field: &str) -> Interrupt {
    if let Err(error) = session.fetch_metadata().await {
        return error.into();
    }
    let Some(sheet) = session.spreadsheet.sheet(state.sheet).filter(|sheet| sheet.state.as_ref() == Some(state)) else {
        return Reason::TabListIsStale.into();
    };
    Error::new(ErrorKind::Sheet, format!("tab {:?} has no column for the key field {field:?}", sheet.title))
        .advise("Restore the column from the version history, or point `tab` at a new tab.")
        .into()
}
