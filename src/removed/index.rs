//! Finds the entries in the `Removed` tab of records that are about to get a row again.
//!
//! One read of its `Tab` and `Key` columns makes an index, which lasts until another process adds entries. Only a record
//! that the index knows costs more reads.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashSet;

use super::format::{self, Entry, EntryRows, Part};
use super::restore::Returning;
use super::{Archive, Archived};
use crate::commit::Origin;
use crate::google::ranges::{self, Dimension};
use crate::google::state::SpreadsheetState;
use crate::model::batch::Chain;
use crate::model::cell::Value;
use crate::model::grid::{Row, Span, onward, runs};
use crate::store::{Binding, ReadRequest, Reason, Step, Transaction};
use crate::tab::metadata::TabState;
use crate::tab::rowmap::RowMap;

/// An index of the `Removed` tab. An entry's id is a digest of its tab's title and its record's name.
#[derive(Default)]
pub struct Index {
    /// The index is read when it is first needed, and again once the tab is found to have changed.
    loaded: Option<Loaded>,
}

/// What the `Removed` tab holds for the records that one round gives a row.
#[derive(Default)]
pub struct Returns {
    /// The entries for each of the round's tabs, by its sheet id.
    pub entries: BTreeMap<i32, Returning>,
    /// The rows that the entries were read from.
    pub rows: Option<EntryRows>,
}

#[derive(Default)]
struct Loaded {
    header: Row,
    /// The entries are in the order of their ids.
    entries: Vec<(u64, Row)>,
    /// The ids of entries that we have added since, whose rows only a new read can show.
    added: HashSet<u64>,
    /// How many entries each tab had added by then, by sheet id.
    counts: BTreeMap<i32, u64>,
}

/// A record that is about to be added, with the ids that its entries would have.
struct Arrival {
    sheet: i32,
    name: String,
    ids: Vec<u64>,
}

impl Index {
    /// Reads the entries of the records among `tabs`' chains that have no row. A new tab has no column for any to return to.
    pub async fn fetch(&mut self, tx: &mut Transaction<'_>, tabs: &[(&Binding, &str, &[Chain])]) -> Step<Returns> {
        let mut returns = Returns::default();
        let Some(sheet) = format::sheet_id(tx.known()) else { return Ok(returns) };
        self.loaded.take_if(|index| tabs.iter().any(|(binding, ..)| !index.has_all_of(&binding.state)));
        let mut arrivals = Vec::new();
        for (binding, title, chains) in tabs.iter().filter(|(binding, ..)| binding.origin != Origin::New) {
            arrivals.extend(arrivals_in(&binding.state, title, tx.maps().get(binding.state.sheet), chains));
        }
        if arrivals.is_empty() {
            return Ok(returns);
        }

        let is_current =
            |index: &Loaded| !arrivals.iter().flat_map(|arrival| &arrival.ids).any(|id| index.added.contains(id));
        let index = match self.loaded.take().filter(is_current) {
            Some(index) => index,
            None => Loaded::read(tx, sheet).await?,
        };
        arrivals.retain(|arrival| index.rows_of(arrival).next().is_some());
        if !arrivals.is_empty() {
            let read = returns.rows.insert(index.read_entries(tx, sheet, &arrivals).await?);
            for arrival in arrivals {
                let rows: Vec<_> = index.rows_of(&arrival).collect();
                returns.entries.entry(arrival.sheet).or_default().insert(arrival.name, read.pending(&rows));
            }
        }
        self.loaded = Some(index);
        Ok(returns)
    }

    /// Notes the entries that a commit is about to add. If it fails, they cost one needless read at most.
    pub fn expect(&mut self, archive: &Archive, title: &str) {
        if let Some(index) = &mut self.loaded {
            index.added.extend(archive.cells.iter().map(|cell| entry_id(title, &cell.record)));
        }
    }

    /// Our commit to these tabs has landed, so the index knows of all their entries.
    pub fn note_commit(&mut self, spreadsheet: &SpreadsheetState, sheets: impl Iterator<Item = i32>) {
        if let Some(index) = &mut self.loaded {
            let states = sheets.filter_map(|sheet| spreadsheet.sheet(sheet)?.state.as_ref());
            index.counts.extend(states.map(|state| (state.sheet, Archived::of(state).cells)));
        }
    }
}

impl Loaded {
    async fn read(tx: &mut Transaction<'_>, sheet: i32) -> Step<Self> {
        let counts = tx.known().tabs().map(|state| (state.sheet, Archived::of(state).cells)).collect();
        let mut index = Self { counts, ..Self::default() };
        let (title, width) = match tx.known().sheet(sheet) {
            Some(removed) => (removed.title.clone(), removed.width),
            // A rival may have made it.
            None if tx.known().listed_at.is_none() => {
                return Err(tx.restart_with_tab_list(Reason::TabListIsStale));
            }
            None => return Ok(index),
        };
        let mut header = None;
        if Span::first(width).contains(Part::Value.column()) {
            for (row, tab, key) in read_names(tx, sheet).await? {
                if header.is_none() && is_header(&tab, &key) {
                    header = Some(row);
                } else {
                    index.entries.push((id_of_cells(&tab, &key), row));
                }
            }
        }
        if header.is_none() {
            tx.warnings().warn(format!(
                "tab {title:?}: its header no longer has Tab and Key in columns B and C. People's cells come back with \
                 their records only from entries whose six columns are still A to F"
            ));
        }
        index.header = header.unwrap_or(Row::FIRST);
        index.entries.sort_unstable();
        Ok(index)
    }

    fn has_all_of(&self, state: &TabState) -> bool {
        self.counts.get(&state.sheet).copied().unwrap_or(0) == Archived::of(state).cells
    }

    fn rows_of(&self, arrival: &Arrival) -> impl Iterator<Item = Row> {
        arrival.ids.iter().flat_map(|&id| {
            let first = self.entries.partition_point(|entry| entry.0 < id);
            self.entries[first..].iter().take_while(move |entry| entry.0 == id).map(|entry| entry.1)
        })
    }

    /// Reads the rows of the arrivals' entries, and fails if anything has moved.
    async fn read_entries(&self, tx: &mut Transaction<'_>, sheet: i32, arrivals: &[Arrival]) -> Step<EntryRows> {
        let rows: BTreeSet<_> =
            arrivals.iter().flat_map(|arrival| self.rows_of(arrival)).chain([self.header]).collect();
        let sequence = tx.known().metadata.sequence;
        let snapshot = tx.read_tab(sheet, ReadRequest::for_rows(runs(rows))).await?;
        // This read renews the bookkeeping, so the marker would no longer catch a commit since the verify read.
        if tx.known().metadata.sequence != sequence {
            return Err(Reason::RivalCommitted.into());
        }
        let removed = EntryRows { sheet, header: self.header, snapshot };
        let id_in = |row| id_of_cells(removed.value(row, Part::Tab), removed.value(row, Part::Key));
        if arrivals.iter().any(|arrival| self.rows_of(arrival).any(|row| !arrival.ids.contains(&id_in(row)))) {
            return Err(Reason::RowsMoved(removed.snapshot.title).into());
        }
        Ok(removed)
    }
}

fn id_of_cells(tab: &Value, key: &Value) -> u64 {
    entry_id(&tab.canonical_text(), &key.canonical_text())
}

/// Titles ignore case, and keys do not.
fn entry_id(title: &str, record: &str) -> u64 {
    use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
    xxh3_64_with_seed(record.as_bytes(), xxh3_64(title.to_lowercase().as_bytes()))
}

/// Reads the `Tab` and `Key` cells of every row that has both.
pub async fn read_names(tx: &Transaction<'_>, sheet: i32) -> Step<Vec<(Row, Value, Value)>> {
    let filter =
        ranges::by_range(ranges::columns(sheet, Row::FIRST, Span::new(Part::Tab.column(), Part::Key.column() + 1)));
    let rows = tx.read_values(vec![filter.clone()], Dimension::Rows).await?.take(&filter).unwrap_or_default();
    let named = |(row, cells): (Row, Vec<Value>)| <[Value; 2]>::try_from(cells).ok().map(|[tab, key]| (row, tab, key));
    Ok(onward(Row::FIRST).zip(rows).filter_map(named).collect())
}

/// Reads all of a tab's entries, and gives their rows with them.
pub(super) async fn read_entries_of(tx: &mut Transaction<'_>, state: &TabState) -> Step<Option<(EntryRows, Vec<Row>)>> {
    let sheet = format::sheet_id(tx.known()).filter(|&sheet| tx.known().sheet(sheet).is_some());
    let Some(sheet) = sheet.filter(|_| Archived::of(state).cells > 0) else { return Ok(None) };
    let (titles, names) = (titles_of(state, &state.name), read_names(tx, sheet).await?);
    let is_own = |tab: &Value| titles.contains(tab.canonical_text().to_lowercase().as_str());
    let rows: Vec<_> = names.iter().filter(|(_, tab, _)| is_own(tab)).map(|(row, ..)| *row).collect();
    let header = names.iter().find(|(_, tab, key)| is_header(tab, key)).map_or(Row::FIRST, |(row, ..)| *row);
    let request = ReadRequest::for_rows(runs(rows.iter().copied().chain([header]).collect::<BTreeSet<_>>()));
    let removed = EntryRows { sheet, header, snapshot: tx.read_tab(sheet, request).await? };
    if rows.iter().any(|&row| !is_own(removed.value(row, Part::Tab))) {
        return Err(Reason::RowsMoved(removed.snapshot.title).into());
    }
    Ok(Some((removed, rows)))
}

/// Reads a tab's entries that are still to be restored, oldest first, each with the parts of its record's key.
pub async fn read_waiting(tx: &mut Transaction<'_>, state: &TabState) -> Step<Vec<(Vec<String>, Entry)>> {
    let Some((removed, rows)) = read_entries_of(tx, state).await? else { return Ok(Vec::new()) };
    let key = |row| format::key_parts(&removed.value(row, Part::Key).canonical_text(), state.key.len());
    Ok(removed.pending(&rows).into_iter().map(|entry| (key(entry.row), entry)).collect())
}

fn is_header(tab: &Value, key: &Value) -> bool {
    [tab, key] == [Part::Tab, Part::Key].map(|part| Value::text(format::HEADER[part as usize])).each_ref()
}

/// The titles, in lower case, that a tab's entries may name.
fn titles_of(state: &TabState, title: &str) -> BTreeSet<String> {
    let former = Archived::of(state).titles;
    former.iter().map(String::as_str).chain([&state.name, title]).map(str::to_lowercase).collect()
}

/// Lists the records among `chains` that have no row. Their entries may name any title that the tab has had.
fn arrivals_in(state: &TabState, title: &str, map: &RowMap, chains: &[Chain]) -> Vec<Arrival> {
    let titles = titles_of(state, title);
    let absent = chains.iter().filter(|chain| chain.key().is_some_and(|key| !map.contains(key)));
    let arrival = |name: String| Arrival {
        sheet: state.sheet,
        ids: titles.iter().map(|title| entry_id(title, &name)).collect(),
        name,
    };
    absent.filter_map(|chain| format::record_name_of(chain.last(), state.key.len())).map(arrival).collect()
}
