//! The verify read: fetches the rows that a round will touch, and checks the cached row maps against them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::bulk;
use super::progress::{Attempt, FlushingBatch};
use crate::baseline::Baselines;
use crate::commit::Origin;
use crate::load::old_rows;
use crate::model::batch::Chain;
use crate::model::cell::RowCells;
use crate::model::change::{BLANK_CELL_BYTES, Op};
use crate::model::grid::{Row, Span};
use crate::model::stream::NewRows;
use crate::plan::edits::Tab;
use crate::plan::{self, Plan};
use crate::store::{Binding, ReadRequest, Reason, Safeguard, ShownTabs, Step, Store, Transaction};
use crate::tab::metadata::TabState;
use crate::tab::rowmap::RowMap;
use crate::tab::snapshot::Snapshot;

/// How long a commit's reply can stand in for a read.
const TAIL_TTL: Duration = Duration::from_secs(30);
/// Up to this many rows, the key columns come with a read that is likely to find moved rows, which saves a call or two.
/// They then take about one page.
const MAX_ROWS_READ_WITH_KEYS: u32 = 80_000;

/// A batch's tab as it was just read, with as many of the batch's chains as this round takes.
pub struct VerifiedTab {
    /// The batch's index in the flush.
    pub batch: usize,
    pub chains: usize,
    pub binding: Binding,
    pub snapshot: Snapshot,
    /// The snapshot came with the reply to our last commit.
    pub is_from_reply: bool,
    /// The tab's commit cannot be split or staged, and has too many requests unless it writes unchanged records too.
    pub rewrites_unchanged: bool,
    /// The chains are [bulk appends](super::bulk).
    pub is_bulk: bool,
}

impl VerifiedTab {
    /// What the planner needs to know of the tab.
    pub fn view<'a>(&'a self, store: &'a Store) -> Tab<'a> {
        Tab { state: &self.binding.state, map: store.maps().get(self.binding.state.sheet), snapshot: &self.snapshot }
    }
}

/// For each tab to which a commit only appends, the rows that its reply will show.
pub type TailRows = BTreeMap<i32, Vec<Span<Row>>>;

/// What earlier rounds have shown about how best to read each tab. Tabs are named by sheet id.
#[derive(Default)]
pub struct Verifier {
    /// The tabs that another writer has committed to since we started.
    shared: BTreeSet<i32>,
    /// The tabs of a commit whose precondition was just refused.
    raced: BTreeSet<i32>,
    /// The tabs to which the last commit only appended.
    appending: BTreeSet<i32>,
    /// Those tabs' header and last rows as that commit's reply showed them, and when. A run of appends needs no other read,
    /// since the precondition and the marker catch whatever has happened since.
    tails: BTreeMap<i32, (Snapshot, Instant)>,
}

impl Verifier {
    /// Takes about one request's worth of chains, and reads the rows that they touch in one call.
    pub async fn verify(
        &mut self,
        tx: &mut Transaction<'_>,
        batches: &[FlushingBatch],
        attempts: &mut Vec<Attempt>,
        baselines: &mut Baselines,
    ) -> Step<Vec<VerifiedTab>> {
        let sequence = tx.known().metadata.sequence;
        let mut tabs = choose_chains(tx, batches).await?;
        self.map_tabs(tx, &tabs).await?;
        let is_divisible = |flushing: &FlushingBatch| !flushing.is_atomic() && !tx.is_dry_run();
        for tab in tabs.iter_mut().filter(|tab| is_divisible(&batches[tab.batch])) {
            let chains = &batches[tab.batch].remaining()[..tab.chains];
            tab.chains = plan::chains_that_fit(tx.maps().get(tab.binding.state.sheet), chains, tx.max_bytes());
        }
        if let [tab] = &mut tabs[..]
            && let Some(appends) = bulk::appends(tx, &batches[tab.batch], tab)
        {
            (tab.chains, tab.is_bulk) = (appends, true);
        }
        let existing = tabs.iter().filter(|tab| tab.binding.origin != Origin::New);
        let mut requests: BTreeMap<_, _> =
            existing.map(|tab| (tab.binding.state.sheet, self.request(tx, &batches[tab.batch], tab))).collect();
        self.raced.clear();
        let shared = requests.keys().copied().filter(|&sheet| self.is_shared(tx, tx.maps().get(sheet)));
        requests.extend(Baselines::request(tx.known(), shared));
        let others = self.read(tx, batches, &mut tabs, &requests).await?;
        others.iter().for_each(|logs| baselines.take_reply(tx.known(), logs));

        let mut moved = None;
        for tab in &mut tabs {
            let has_keys = requests.get(&tab.binding.state.sheet).is_some_and(ReadRequest::has_key_columns);
            if !self.check_map(tx, &batches[tab.batch], tab, has_keys) && tx.settings().uses(Safeguard::Verify) {
                moved = Some(Reason::RowsMoved(tab.snapshot.title.clone()));
            }
        }
        if let Some(reason) = moved {
            return Err(reason.into());
        }
        let spreadsheet = tx.known();
        if is_overtaken(tx, &tabs, sequence) || attempts.iter().any(|attempt| spreadsheet.has_landed(&attempt.stamp)) {
            return Err(Reason::RivalCommitted.into());
        }
        attempts.retain(|attempt| attempt.stamp.sequence > spreadsheet.metadata.sequence);
        tx.time_round();
        Ok(tabs)
    }

    /// Whether the last round has shown that the rows of some batch's tab are not where its map says.
    pub fn has_lost_rows(&self, store: &Store, batches: &[FlushingBatch]) -> bool {
        let mut tabs = batches.iter().filter_map(|flushing| store.known().own_tab(flushing.stream()));
        let is_outdated = |sheet| store.maps().find(sheet).is_some() && store.maps().trusted(sheet).is_none();
        !self.raced.is_empty() || tabs.any(|(sheet, _)| is_outdated(sheet.id))
    }

    pub fn note_race(&mut self, sheets: &[i32]) {
        self.raced.extend(sheets);
    }

    /// Gives each tab a row map. A tab that a rival also writes may keep an old map, since the verify read then fetches
    /// its keys again.
    async fn map_tabs(&mut self, tx: &mut Transaction<'_>, tabs: &[VerifiedTab]) -> Step<()> {
        let states = tabs.iter().map(|tab| &tab.binding.state);
        self.shared.extend(states.filter(|state| tx.turns().is_rivals(&state.stamp)).map(|state| state.sheet));
        let is_renewed_by_read = |binding: &Binding| {
            let height = tx.known().sheet(binding.state.sheet).map_or(0, |sheet| sheet.height);
            let map = tx.maps().trusted(binding.state.sheet).filter(|_| binding.origin == Origin::Ours);
            map.is_some_and(|map| self.is_shared(tx, map) && height >= map.outline.height)
        };
        let to_map: Vec<_> =
            tabs.iter().map(|tab| &tab.binding).filter(|binding| !is_renewed_by_read(binding)).collect();
        tx.ensure_maps(&to_map).await
    }

    /// Whether a rival is writing to the tab, and it is small enough that each read brings its key columns.
    fn is_shared(&self, tx: &Transaction<'_>, map: &RowMap) -> bool {
        self.shared.contains(&map.outline.sheet) && map.outline.height <= MAX_ROWS_READ_WITH_KEYS && tx.has_rivals()
    }

    fn request(&self, tx: &Transaction<'_>, flushing: &FlushingBatch, tab: &VerifiedTab) -> ReadRequest {
        let map = tx.maps().get(tab.binding.state.sheet);
        let rows = rows_to_read(map, flushing, tab, flushing.window);
        let row_bytes = row_bytes(&flushing.remaining()[..tab.chains], &tab.binding.state);
        let is_raced = self.raced.contains(&map.outline.sheet) && map.outline.height <= MAX_ROWS_READ_WITH_KEYS;
        // The fallback judges a commit by the whole key column, so it must know that column beforehand.
        if !self.is_shared(tx, map) && !is_raced && !tx.is_falling_back() {
            return ReadRequest { row_bytes, ..ReadRequest::for_rows(rows) };
        }
        let to_last_row = rows.last().is_some_and(|last| last.end >= Row::FIRST + map.outline.height);
        ReadRequest {
            rows,
            to_last_row,
            key_columns: (0..tab.binding.state.mapped_columns())
                .map(|ordinal| tab.binding.column_filter(ordinal))
                .collect(),
            row_bytes,
        }
    }

    /// Gives each tab its snapshot, from the last commit's reply if that can stand in for the whole read. Returns the
    /// snapshots of the other tabs that were asked for.
    async fn read(
        &mut self,
        tx: &mut Transaction<'_>,
        batches: &[FlushingBatch],
        tabs: &mut [VerifiedTab],
        requests: &BTreeMap<i32, ReadRequest>,
    ) -> Step<Vec<Snapshot>> {
        let tails = std::mem::take(&mut self.tails);
        let is_served = |tab: &VerifiedTab| {
            let sheet = tab.binding.state.sheet;
            tails.get(&sheet).zip(requests.get(&sheet)).is_some_and(|((snapshot, time), request)| {
                time.elapsed() < TAIL_TTL
                    && !request.has_key_columns()
                    && covers(snapshot, &request.rows)
                    && only_appends(tx, &batches[tab.batch], tab)
            })
        };
        let is_from_reply = tabs.iter().all(is_served);
        let mut snapshots = if is_from_reply {
            tails.into_iter().map(|(sheet, (snapshot, _))| (sheet, snapshot)).collect()
        } else {
            tx.read_tabs(requests).await?
        };
        for tab in tabs {
            tab.snapshot =
                snapshots.remove(&tab.binding.state.sheet).unwrap_or_else(|| new_tab(&tab.binding.state.name));
            tab.is_from_reply = is_from_reply;
        }
        Ok(snapshots.into_values().filter(|_| !is_from_reply).collect())
    }

    /// Whether a plan can be made from the tab's snapshot. If not, its map is mended or marked as outdated.
    fn check_map(
        &mut self,
        tx: &mut Transaction<'_>,
        flushing: &FlushingBatch,
        tab: &mut VerifiedTab,
        has_keys: bool,
    ) -> bool {
        let sheet = tab.binding.state.sheet;
        let stored = tx.known().sheet(sheet).and_then(|sheet| sheet.state.clone());
        if let Some(stored) = stored.as_ref().filter(|stored| stored.stamp != tab.binding.state.stamp) {
            self.shared.extend((!tx.turns().is_ours(&stored.stamp.commit_id)).then_some(sheet));
            let only_rows_changed = TabState {
                stamp: stored.stamp.clone(),
                sections: stored.sections.clone(),
                ..tab.binding.state.clone()
            } == *stored;
            if !has_keys || !only_rows_changed {
                // The stamp alone shows the next round that the map is old, and how best to renew it.
                return false;
            }
            tab.binding.state = stored.clone();
        }
        let is_bound = is_still_bound(tab, stored.as_ref());
        if is_bound && has_keys {
            tx.renew_map(&tab.binding, &tab.snapshot);
        }
        let map = tx.maps().get(sheet);
        if !is_bound
            || (has_keys && tx.maps().trusted(sheet).is_none())
            || !plan::is_current(map, &tab.binding.state, &tab.snapshot)
        {
            tx.mark_map_outdated(sheet);
            return false;
        }
        // The new map may name rows that were not read.
        let needed = || rows_to_read(map, flushing, tab, flushing.window.narrowest());
        !has_keys || covers(&tab.snapshot, &needed())
    }

    /// Returns the rows that the reply to a commit of appends should include, so that the next append needs no read.
    /// They are asked for only from the second such commit in a row, since a single append is rarely followed by more.
    pub fn tail_rows(
        &self,
        tx: &Transaction<'_>,
        flushing: &FlushingBatch,
        tab: &VerifiedTab,
        plan: &Plan,
    ) -> Option<Vec<Span<Row>>> {
        if !only_appends(tx, flushing, tab) {
            return None;
        }
        let is_wanted = (self.appending.contains(&plan.state.sheet) || tab.is_bulk)
            && plan.stores_changes()
            && !tx.is_falling_back()
            && !tx.has_rivals();
        let rows =
            |header| plan::rows_for_appends(header, plan.end, plan.size(&tab.snapshot).0, tab.chains, flushing.window);
        Some(plan.header.row().filter(|_| is_wanted).map(rows).unwrap_or_default())
    }

    pub fn keep_tails(&mut self, mut shown: ShownTabs, tails: TailRows) {
        self.appending = tails.keys().copied().collect();
        for (sheet, rows) in tails.into_iter().filter(|(_, rows)| !rows.is_empty()) {
            self.tails.extend(shown.remove(&sheet).map(|reply| (sheet, (reply.into_snapshot(&rows), Instant::now()))));
        }
    }
}

/// Finds each batch's tab, and takes chains until they would fill one request.
async fn choose_chains(tx: &mut Transaction<'_>, batches: &[FlushingBatch]) -> Step<Vec<VerifiedTab>> {
    let mut tabs = Vec::new();
    let mut bytes = 0;
    // A dry run sends nothing, so it plans everything at once.
    let limit = Some(tx.max_bytes()).filter(|_| !tx.is_dry_run());
    let has_room = |bytes: usize| limit.is_none_or(|limit| bytes < limit);
    for (index, flushing) in batches.iter().enumerate().filter(|(_, flushing)| !flushing.is_done()) {
        if !has_room(bytes) {
            break;
        }
        let binding = tx.bind(flushing.stream(), flushing.remaining()).await?;
        let fields = flushing.remaining().iter().map(|chain| chain.last().fields.len());
        // A record takes a whole row, however few fields it has.
        let blank_row = BLANK_CELL_BYTES * fields.fold(binding.state.columns.len(), usize::max);
        let fits = |chain: &&Chain| {
            let had_room = has_room(bytes);
            bytes += chain.weight().max(blank_row);
            had_room || flushing.is_atomic()
        };
        let chains = flushing.remaining().iter().take_while(fits).count();
        let snapshot = Snapshot::default();
        tabs.push(VerifiedTab {
            batch: index,
            chains,
            binding,
            snapshot,
            is_from_reply: false,
            rewrites_unchanged: false,
            is_bulk: false,
        });
    }
    Ok(tabs)
}

/// A rival's commit to other tabs leaves a read good, unless it may have made a tab that we would make. Bookkeeping
/// that someone has restored from an older format must be migrated first.
fn is_overtaken(tx: &Transaction<'_>, tabs: &[VerifiedTab], sequence_before: u64) -> bool {
    let makes_tab = tabs.iter().any(|tab| tab.binding.origin != Origin::Ours);
    (makes_tab && tx.known().metadata.sequence != sequence_before) || (tx.known().is_outdated() && !tx.is_read_only())
}

fn rows_to_read(map: &RowMap, flushing: &FlushingBatch, tab: &VerifiedTab, window: plan::Window) -> Vec<Span<Row>> {
    let chains = &flushing.remaining()[..tab.chains];
    // The new records of a `replace` may belong on top.
    let new_rows = if flushing.delta.is_some() { NewRows::Top } else { flushing.stream().options.new_rows };
    let rows = plan::rows_to_read(map, chains, window, new_rows);
    old_rows::with_old_rows(rows, flushing.stream(), &tab.binding.state, map, chains)
}

fn only_appends(tx: &Transaction<'_>, flushing: &FlushingBatch, tab: &VerifiedTab) -> bool {
    let map = tx.maps().get(tab.binding.state.sheet);
    let is_append = |chain: &Chain| {
        matches!(chain.last().op, Op::Put | Op::Patch) && chain.key().is_none_or(|key| !map.contains(key))
    };
    let is_at_bottom = flushing.stream().options.new_rows == NewRows::Bottom;
    is_at_bottom && tab.chains > 0 && !flushing.is_atomic() && flushing.remaining()[..tab.chains].iter().all(is_append)
}

/// What a tab that does not exist yet would look like.
fn new_tab(title: &str) -> Snapshot {
    let rows = [(Row::FIRST, RowCells::default())].into();
    Snapshot { title: title.into(), height: 1, width: 1, frozen_rows: 1, rows, ..Snapshot::default() }
}

fn covers(snapshot: &Snapshot, rows: &[Span<Row>]) -> bool {
    rows.iter().copied().flatten().all(|row| !snapshot.all_rows().contains(row) || snapshot.rows.contains_key(&row))
}

/// Whether the tab is still ours as it was bound or, if we are adopting it, still has the header that we found.
fn is_still_bound(tab: &mut VerifiedTab, stored: Option<&TabState>) -> bool {
    let Some(found) = &tab.binding.found else { return stored == Some(&tab.binding.state) };
    tab.snapshot.positions.clone_from(&found.positions);
    let entered = |row: &RowCells| {
        let cells = row.cells().filter(|(_, cell)| !cell.value.is_blank());
        cells.map(|(column, cell)| (column, cell.value.clone())).collect::<Vec<_>>()
    };
    stored.is_none() && tab.snapshot.rows.get(&found.header).map(entered) == Some(entered(&found.labels))
}

/// Estimates a row's size in a reply from the records that go to its tab. A reply has each value twice.
fn row_bytes(chains: &[Chain], state: &TabState) -> Option<usize> {
    let records = || chains.iter().filter(|chain| chain.last().op == Op::Put);
    let mean = records().map(Chain::weight).sum::<usize>().checked_div(records().count())?;
    Some(2 * mean + BLANK_CELL_BYTES * state.columns.len())
}
