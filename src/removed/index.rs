//! Finds the entries in the `Removed` tab of records that are about to get a row again.
//!
//! One read of its `Tab` and `Key` columns makes an index, which lasts until another process adds entries. Only a record
//! that the index knows costs more reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hashbrown::HashSet;

use super::format::{self, Part, Removed};
use crate::commit::Origin;
use crate::flush::progress::FlushingBatch;
use crate::flush::verify::VerifiedTab;
use crate::google::ranges::{self, Dimension};
use crate::google::reply::Plain;
use crate::google::state::SpreadsheetState;
use crate::model::cell::Value;
use crate::model::grid::{Row, Span, onward, runs};
use crate::plan::Plan;
use crate::store::retry::{Reason, Step};
use crate::store::session::{ReadRequest, Session};
use crate::store::workbook::Workbook;
use crate::tab::metadata::TabState;

/// An index of the `Removed` tab. An entry's id is a digest of its tab's title and its record's name.
#[derive(Default)]
pub struct Returns {
    /// This is `None` until the tab has been read, and once it is found to have changed.
    index: Option<Index>,
}

#[derive(Default)]
struct Index {
    header: Row,
    /// They are in the order of their ids.
    entries: Vec<(u64, Row)>,
    /// The ids of entries that we have added since, whose rows only a new read can show.
    added: HashSet<u64>,
    /// How many entries each tab had added by then, by sheet id.
    counts: BTreeMap<i32, u64>,
}

/// A record that is about to be added, with the ids that its entries would have.
struct Arrival {
    /// Its tab's index in the round.
    tab: usize,
    name: String,
    ids: Vec<u64>,
}

impl Returns {
    /// Gives each tab the entries of its records that return in this round.
    pub async fn fetch(
        &mut self,
        workbook: &mut Workbook,
        batches: &[FlushingBatch],
        tabs: &mut [VerifiedTab],
    ) -> Step<()> {
        let Some(sheet) = workbook.session.spreadsheet.metadata.removed_tab else { return Ok(()) };
        let mut arrivals = arrivals(workbook, batches, tabs);
        if tabs.iter().any(|tab| self.index.as_ref().is_some_and(|index| !index.has_all_of(&tab.binding.state))) {
            self.index = None;
        }
        if arrivals.is_empty() {
            return Ok(());
        }
        let session = &mut workbook.session;
        let ids = || arrivals.iter().flat_map(|arrival| &arrival.ids);
        let index = match self.index.take().filter(|index| !ids().any(|id| index.added.contains(id))) {
            Some(index) => index,
            None => Index::read(session, sheet).await?,
        };
        arrivals.retain(|arrival| index.rows_of(arrival).next().is_some());
        if !arrivals.is_empty() {
            let removed = Arc::new(index.read_entries(session, sheet, &arrivals).await?);
            for arrival in arrivals {
                let tab = &mut tabs[arrival.tab];
                let rows: Vec<_> = index.rows_of(&arrival).collect();
                tab.returning.insert(arrival.name, removed.pending(&rows));
                tab.removed = Some(removed.clone());
            }
        }
        self.index = Some(index);
        Ok(())
    }

    /// Notes the entries that a commit is about to add. If it fails, they cost one needless read at most.
    pub fn expect(&mut self, plan: &Plan, title: &str) {
        if let Some(index) = &mut self.index {
            index.added.extend(plan.archived.iter().map(|cell| entry_id(title, &cell.record)));
        }
    }

    /// Our commit to these tabs has landed, so the index knows of all their entries.
    pub fn note_commit(&mut self, spreadsheet: &SpreadsheetState, sheets: impl Iterator<Item = i32>) {
        if let Some(index) = &mut self.index {
            let states = sheets.filter_map(|sheet| spreadsheet.sheet(sheet)?.state.as_ref());
            index.counts.extend(states.map(|state| (state.sheet, state.archived.cells)));
        }
    }
}

impl Index {
    async fn read(session: &mut Session, sheet: i32) -> Step<Self> {
        let counts = session.spreadsheet.tabs().map(|state| (state.sheet, state.archived.cells)).collect();
        let mut index = Self { counts, ..Self::default() };
        let (title, width) = match session.spreadsheet.sheet(sheet) {
            Some(removed) => (removed.title.clone(), removed.width),
            // A rival may have made it.
            None if session.spreadsheet.listed_at.is_none() => {
                return Err(session.restart_with_tab_list(Reason::TabListIsStale));
            }
            None => return Ok(index),
        };
        let names = Span::new(Part::Tab.column(), Part::Key.column() + 1);
        let mut header = None;
        if Span::first(width).contains(Part::Value.column()) {
            let filter = ranges::by_range(ranges::columns(sheet, Row::FIRST, names));
            let read = session.read_values(vec![filter], Dimension::Rows).await?;
            let rows = read.value_ranges.into_iter().flat_map(|found| found.value_range.values);
            for (row, cells) in onward(Row::FIRST).zip(rows) {
                match &cells[..] {
                    [Plain(tab), Plain(key)]
                        if header.is_none() && *tab == Value::text("Tab") && *key == Value::text("Key") =>
                    {
                        header = Some(row);
                    }
                    [Plain(tab), Plain(key)] => index.entries.push((id_of_cells(tab, key), row)),
                    _ => {}
                }
            }
        }
        if header.is_none() {
            tracing::warn!(
                "tab {title:?}: its header no longer has Tab and Key in columns B and C. People's cells come back with \
                 their records only from entries whose six columns are still A to F"
            );
        }
        index.header = header.unwrap_or(Row::FIRST);
        index.entries.sort_unstable();
        Ok(index)
    }

    fn has_all_of(&self, state: &TabState) -> bool {
        self.counts.get(&state.sheet).copied().unwrap_or(0) == state.archived.cells
    }

    fn rows_of(&self, arrival: &Arrival) -> impl Iterator<Item = Row> {
        arrival.ids.iter().flat_map(|&id| {
            let first = self.entries.partition_point(|entry| entry.0 < id);
            self.entries[first..].iter().take_while(move |entry| entry.0 == id).map(|entry| entry.1)
        })
    }

    /// Reads the rows of the arrivals' entries, and fails if anything has moved.
    async fn read_entries(&self, session: &mut Session, sheet: i32, arrivals: &[Arrival]) -> Step<Removed> {
        let rows: BTreeSet<_> =
            arrivals.iter().flat_map(|arrival| self.rows_of(arrival)).chain([self.header]).collect();
        let sequence = session.spreadsheet.metadata.sequence;
        let snapshot = session.read_tab(sheet, ReadRequest::for_rows(runs(rows))).await?;
        // This read renews the bookkeeping, so the marker would no longer catch a commit since the verify read.
        if session.spreadsheet.metadata.sequence != sequence {
            return Err(Reason::RivalCommitted.into());
        }
        let removed = Removed { sheet, header: self.header, snapshot };
        let id_in = |row| id_of_cells(removed.value(row, Part::Tab), removed.value(row, Part::Key));
        if arrivals.iter().any(|arrival| self.rows_of(arrival).any(|row| !arrival.ids.contains(&id_in(row)))) {
            return Err(Reason::RowsMoved(removed.snapshot.title).into());
        }
        Ok(removed)
    }
}

/// Lists the round's records that have no row. A tab that is new has no column of people's for cells to return to.
fn arrivals(workbook: &Workbook, batches: &[FlushingBatch], tabs: &[VerifiedTab]) -> Vec<Arrival> {
    let mut arrivals = Vec::new();
    for (index, tab) in tabs.iter().enumerate().filter(|(_, tab)| tab.binding.origin != Origin::New) {
        let state = &tab.binding.state;
        let map = workbook.maps.get(state.sheet);
        let titles = state.archived.titles.iter().chain([&state.name, &tab.snapshot.title]);
        let titles: BTreeSet<_> = titles.map(|title| title.to_lowercase()).collect();
        let chains = batches[tab.batch].remaining()[..tab.chains].iter();
        let absent = chains.filter(|chain| chain.key().is_some_and(|key| !map.contains(key)));
        // Entries under an ambiguous name are read only so that the plan can warn of them.
        let names = absent.flat_map(|chain| {
            let (change, key_parts) = (chain.last(), state.key.len());
            [format::record_name_of(change, key_parts), format::ambiguous_name_of(change, key_parts)]
        });
        for name in names.flatten() {
            arrivals.push(Arrival {
                tab: index,
                ids: titles.iter().map(|title| entry_id(title, &name)).collect(),
                name,
            });
        }
    }
    arrivals
}

fn id_of_cells(tab: &Value, key: &Value) -> u64 {
    entry_id(&tab.canonical_text(), &key.canonical_text())
}

/// Titles ignore case, and keys do not.
fn entry_id(title: &str, record: &str) -> u64 {
    use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
    xxh3_64_with_seed(record.as_bytes(), xxh3_64(title.to_lowercase().as_bytes()))
}
