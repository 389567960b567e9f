//! Brings each tab's log into memory: from the cache, from the hidden tab or, for a tab that has none, from its rows as
//! they stand.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::BufRead;

use super::editable::EditableColumns;
use super::fact::{Fact, Id, day_of};
use super::home::{self, Home, Summary, TITLE, Update};
use super::log::{Facts, Log, Revision, Room, SEGMENT_BYTES, Segment};
use super::stored::StoredRows;
use crate::commit::Origin;
use crate::google::ranges::{self, Dimension};
use crate::google::state::SpreadsheetState;
use crate::model::grid::{Column, Row, Span};
use crate::store::{Binding, ReadRequest, Reason, Select, Step, Store, TabShape, Transaction};
use crate::tab::metadata::TabState;
use crate::tab::snapshot::Snapshot;

/// The extension of a log's file in the cache, which has one line for each slot.
const CACHED: &str = "baseline";
/// One read of a tab's rows takes this many cells.
const PAGE_CELLS: u32 = 200_000;
/// More than a row's fact takes in a request.
const FACT_BYTES: usize = 60;

/// The logs in memory, by the sheet id of their tab.
#[derive(Default)]
pub struct Baselines {
    logs: BTreeMap<i32, Log>,
    unsaved: BTreeSet<i32>,
}

impl Baselines {
    /// The log of a tab that `load` has been given.
    pub fn get(&self, sheet: i32) -> &Log {
        &self.logs[&sheet]
    }

    /// The tab's log, if it is in memory, whole and current.
    pub fn current(&self, state: &TabState) -> Option<&Log> {
        self.logs.get(&state.sheet).filter(|log| Summary::of(state).is_met_by(log))
    }

    /// Follows a commit that has landed.
    pub fn follow(&mut self, sheet: i32, revision: Revision) {
        self.unsaved.extend((!revision.cells.is_empty()).then_some(sheet));
        self.logs.entry(sheet).or_default().apply(revision);
    }

    /// The request that brings the logs of these tabs with a read of rows, and the sheet id that it is for. A tab that a
    /// rival writes to needs its log again in each round, and a call of its own would make it lose the race.
    pub fn request(spreadsheet: &SpreadsheetState, tabs: impl Iterator<Item = i32>) -> Option<(i32, ReadRequest)> {
        let home = Home::of(spreadsheet)?;
        let filter = |column| ranges::by_range(ranges::columns(home.sheet, Row::FIRST, Span::one(column)));
        let key_columns: Vec<_> = tabs.filter_map(|tab| home.column_of(tab)).map(filter).collect();
        (!key_columns.is_empty()).then(|| (home.sheet, ReadRequest { key_columns, ..ReadRequest::default() }))
    }

    /// Takes in the logs that such a request has brought.
    pub fn take_reply(&mut self, spreadsheet: &SpreadsheetState, reply: &Snapshot) {
        let Some(home) = Home::of(spreadsheet) else { return };
        for state in spreadsheet.tabs() {
            let Some(column) = home.column_of(state.sheet).filter(|_| self.current(state).is_none()) else { continue };
            let Summary { slots, checksum, .. } = Summary::of(state);
            let segment = |row| Segment::decode(&reply.row_or_keys(row).value(column).canonical_text());
            if let Some(log) = Log::open(Span::first(slots).iter().map(segment).collect(), checksum) {
                self.logs.insert(state.sheet, log);
                self.unsaved.insert(state.sheet);
            }
        }
    }

    /// Gives each tab its log. Returns whether the tabs can be planned as they were read: a tab whose rows had to be
    /// taken in must be read again.
    pub async fn load(&mut self, tx: &mut Transaction<'_>, tabs: &[(&Binding, &Snapshot)]) -> Step<bool> {
        let known = tx.known();
        let home = Home::of(known);
        if home.is_none() && known.metadata.sections.get::<Home>().is_some() && known.listed_at.is_none() {
            // A rival may have made the hidden tab.
            return Err(tx.restart_with_tab_list(Reason::TabListIsStale));
        }
        let (mut unread, mut lost) = (Vec::new(), BTreeSet::new());
        for (Binding { state, .. }, _) in tabs {
            let (sheet, summary) = (state.sheet, Summary::of(state));
            match home.as_ref().and_then(|home| home.column_of(sheet)) {
                _ if summary.slots == 0 => _ = self.logs.insert(sheet, Log::default()),
                None => _ = lost.insert(sheet),
                Some(_) if self.logs.get(&sheet).is_some_and(|log| log.checksum() == summary.checksum) => {}
                Some(column) => {
                    self.logs.remove(&sheet);
                    match cached(tx, state, &summary) {
                        Some(log) => _ = self.logs.insert(sheet, log),
                        None => unread.push((state, column)),
                    }
                }
            }
        }
        if let Some(home) = home {
            lost.extend(self.read(tx, &home, &unread).await?);
        }

        let mut is_ready = true;
        for (binding, snapshot) in tabs.iter().filter(|(binding, _)| binding.origin == Origin::Ours) {
            let state = &binding.state;
            let is_lost = lost.contains(&state.sheet);
            let summary = if is_lost { Summary::unstarted() } else { Summary::of(state) };
            if is_lost {
                self.logs.insert(state.sheet, Log::default());
                tx.warnings().warn_now_and_then(format!(
                    "tab {:?}: what sheetsync knew of it is gone, since the hidden tab `{TITLE}` was deleted or changed. \
                     Its rows now count as sheetsync's, as they stand, and earlier deletes are forgotten",
                    snapshot.title
                ));
            }
            // A missing header is put back first, in a commit that changes no record.
            let header = tx.maps().get(state.sheet).outline.header.row();
            if let Some(header) = header.filter(|_| summary.unread.is_some() && !tx.is_read_only()) {
                let (title, positions) = (snapshot.title.clone(), snapshot.positions.clone());
                let rows = [(header, snapshot.row_or_keys(header).clone())].into();
                let snapshot = Snapshot { title, positions, rows, height: snapshot.height, ..Snapshot::default() };
                self.take_in_rows(tx, TabShape { state: state.clone(), header, snapshot }, summary).await?;
                is_ready = false;
            }
        }
        Ok(is_ready)
    }

    /// The tab's log, for work outside a flush. It is `None` if the tab has no whole one, and its rows then count as ours.
    pub async fn fetch(&mut self, tx: &mut Transaction<'_>, state: &TabState) -> Step<Option<&Log>> {
        let summary = Summary::of(state);
        if self.current(state).is_none() && summary.unread.is_none() {
            let home = Home::of(tx.known()).and_then(|home| Some((home.column_of(state.sheet)?, home)));
            match (cached(tx, state, &summary), home) {
                (None, Some((column, home))) => _ = self.read(tx, &home, &[(state, column)]).await?,
                (log, _) => _ = self.logs.insert(state.sheet, log.unwrap_or_default()),
            }
        }
        Ok(self.current(state))
    }

    /// Reads the logs in these columns, and returns the tabs whose log is damaged.
    async fn read(&mut self, tx: &mut Transaction<'_>, home: &Home, tabs: &[(&TabState, Column)]) -> Step<Vec<i32>> {
        let page_slots = (tx.settings().page_bytes / (SEGMENT_BYTES / 3 * 4)).max(100) as u32;
        // Only a current list of the tabs can show that a person has cut the hidden one short.
        let grid = tx.known().sheet(home.sheet).filter(|_| tx.known().listed_at.is_some());
        let is_cut = |state: &TabState, column: Column| {
            grid.is_some_and(|grid| grid.height < Summary::of(state).slots || column >= Column::FIRST + grid.width)
        };
        let whole = tabs.iter().filter(|(state, column)| !is_cut(state, *column));
        let mut unread: VecDeque<_> =
            whole.map(|(state, column)| (state.sheet, *column, Span::<Row>::first(Summary::of(state).slots))).collect();
        let mut segments = BTreeMap::<_, Vec<_>>::new();
        while !unread.is_empty() {
            let (mut page, mut room) = (Vec::new(), page_slots);
            while let Some((sheet, column, rows)) = unread.pop_front_if(|_| room > 0) {
                let taken = Span::with_len(rows.start, rows.len().min(room));
                room -= taken.len();
                page.push((sheet, taken, ranges::by_range(ranges::block(home.sheet, taken, Span::one(column)))));
                if taken != rows {
                    unread.push_front((sheet, column, Span::new(taken.end, rows.end)));
                }
            }
            let filters = page.iter().map(|(.., filter)| filter.clone()).collect();
            let mut values = tx.read_values(filters, Dimension::Columns).await?;
            for (sheet, rows, filter) in page {
                let mut cells = values.take_line(&filter).unwrap_or_default().into_iter();
                let mut next = |_| Segment::decode(&cells.next()?.canonical_text());
                segments.entry(sheet).or_default().extend(rows.iter().map(&mut next));
            }
        }
        let mut damaged = Vec::new();
        for (state, _) in tabs {
            match Log::open(segments.remove(&state.sheet).unwrap_or_default(), Summary::of(state).checksum) {
                Some(log) => {
                    self.logs.insert(state.sheet, log);
                    self.unsaved.insert(state.sheet);
                }
                None => damaged.push(state.sheet),
            }
        }
        // A log that does not match has most often been revised by a rival since its tab was read.
        if !damaged.is_empty() {
            let sequence = tx.known().metadata.sequence;
            tx.list_tabs().await?;
            if tx.known().metadata.sequence != sequence {
                return Err(Reason::RivalCommitted.into());
            }
        }
        Ok(damaged)
    }

    /// Makes the rows of a tab its baseline, a page to a commit, so that a run which is cut short loses no work.
    async fn take_in_rows(&mut self, tx: &mut Transaction<'_>, mut shape: TabShape, mut summary: Summary) -> Step<()> {
        let sheet = shape.state.sheet;
        shape.snapshot.positions.retain(|&ordinal, _| ordinal < shape.state.columns.len());
        let columns: BTreeSet<_> = shape.snapshot.positions.values().copied().collect();
        let height = (PAGE_CELLS / columns.len().max(1) as u32).min((tx.max_bytes() / FACT_BYTES) as u32).max(100);
        let end = Row::FIRST + shape.snapshot.height;
        while let Some(top) = summary.unread {
            let (rows, sequence) = (Span::new(top.min(end - 1), end.min(top + height)), tx.known().metadata.sequence);
            let records = tx.records(Select::Block(&shape, rows, &columns)).await?;
            if tx.known().metadata.sequence != sequence {
                return Err(Reason::RivalCommitted.into());
            }
            let facts = StoredRows::new(&records, &shape.state).facts(self.get(sheet));
            let revision = self.get(sheet).revise(facts, day_of(tx.now()), Room::for_requests_of(tx.max_bytes()));
            summary = Summary { unread: (rows.end < end).then_some(rows.end), ..summary.after(&revision) };
            self.commit(tx, sheet, summary.clone(), revision, EditableColumns::start_as_they_stand).await?;
        }
        Ok(())
    }

    /// Adds facts to the log of a tab that has been fetched, in commits that change no row.
    pub async fn store(&mut self, tx: &mut Transaction<'_>, sheet: i32, mut facts: Facts) -> Step<()> {
        let room = Room::for_requests_of(tx.max_bytes());
        while !facts.is_empty() {
            let (mut page, mut bytes) = (Facts::new(), 0);
            while bytes < room.request_bytes / 8
                && let Some((id, fact)) = facts.pop_first()
            {
                bytes += Id::BYTES + postcard::to_extend(&fact, Vec::new()).map_or(0, |bytes| bytes.len());
                page.insert(id, fact);
            }
            let revision = self.get(sheet).revise(page, day_of(tx.now()), room);
            self.commit(tx, sheet, summary_of(tx, sheet), revision, |_| {}).await?;
        }
        Ok(())
    }

    /// Passes every fact in the log of a tab that has been fetched through `change`.
    pub async fn rewrite(&mut self, tx: &mut Transaction<'_>, sheet: i32, change: impl Fn(Fact) -> Fact) -> Step<()> {
        let room = Room::for_requests_of(tx.max_bytes());
        while let Some(revision) = self.get(sheet).rewrite(&change, day_of(tx.now()), room) {
            self.commit(tx, sheet, summary_of(tx, sheet), revision, |_| {}).await?;
        }
        Ok(())
    }

    async fn commit(
        &mut self,
        tx: &mut Transaction<'_>,
        sheet: i32,
        summary: Summary,
        revision: Revision,
        also: fn(&mut TabState),
    ) -> Step<()> {
        tx.commit(|draft| {
            draft.update_tab(sheet, |state| {
                state.sections.set(Some(summary.after(&revision)));
                also(state);
            });
            home::write(draft, &[Update { tab: sheet, revision: &revision, stage: None }])
        })
        .await?;
        self.follow(sheet, revision);
        Ok(())
    }

    pub fn are_saved(&self) -> bool {
        self.unsaved.is_empty()
    }

    /// A log that cannot be saved costs the next run one read. The row map's warning says why.
    pub fn save(&mut self, store: &Store) {
        for sheet in std::mem::take(&mut self.unsaved) {
            let state = store.known().sheet(sheet).and_then(|sheet| sheet.state.as_ref());
            if let Some((state, log)) = state.zip(self.logs.get(&sheet)) {
                let write = |file: &mut dyn std::io::Write| log.cells().try_for_each(|cell| writeln!(file, "{cell}"));
                store.cache().write(&state.name, CACHED, write).ok();
            }
        }
    }
}

fn cached(store: &Store, state: &TabState, summary: &Summary) -> Option<Log> {
    let lines = store.cache().open(&state.name, CACHED)?.lines().map_while(Result::ok);
    Log::open(lines.take(summary.slots as usize).map(|line| Segment::decode(&line)).collect(), summary.checksum)
}

/// Removes a tab's log from the cache.
pub fn forget(store: &Store, state: &TabState) {
    store.cache().remove(&state.name, CACHED);
}

fn summary_of(store: &Store, sheet: i32) -> Summary {
    store.known().sheet(sheet).and_then(|sheet| sheet.state.as_ref()).map(Summary::of).unwrap_or_default()
}
