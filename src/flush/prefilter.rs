//! Drops the unchanged records of a large batch after a read of plain values, which costs a fifth of a verify read.
//! It is tried on a tab's first large batch, and then only while most records turn out unchanged, as in a full reload.
//! What it lets through is verified as ever.

use std::collections::{BTreeMap, BTreeSet};

use super::progress::FlushingBatch;
use crate::baseline::{self, Baselines, Log};
use crate::google::ranges::{self, Dimension};
use crate::google::reply::{Lines, value_at};
use crate::model::batch::{Batch, Chain, Intent};
use crate::model::cell::{RowCells, Value};
use crate::model::change::Op;
use crate::model::grid::{Column, Position, Row, Span, runs};
use crate::model::key::{Key, Version};
use crate::model::stream::Stream;
use crate::plan::Plan;
use crate::plan::columns::Columns;
use crate::store::{Binding, ReadRequest, Reason, Step, Store, Transaction};
use crate::tab::formula;
use crate::tab::metadata::TabState;
use crate::tab::rowmap::RowMap;
use crate::tab::snapshot::Snapshot;

/// One read names at most this many ranges.
const MAX_RANGES: usize = 4000;

/// Tabs are named by sheet id.
#[derive(Default)]
pub struct Prefilters {
    /// A filter for each tab whose records have lately been mostly unchanged.
    filters: BTreeMap<i32, UnchangedFilter>,
    tried: BTreeSet<i32>,
}

/// A tab's columns, as the last verify read found them.
struct UnchangedFilter {
    matcher: RowMatcher,
    labels: RowCells,
}

/// How a record compares with the row that the row map has for its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Same,
    /// The row has a version that beats the record's.
    Older,
    /// The row holds another key by now.
    Moved,
    /// The record differs, it has no row of its own, or plain values cannot tell.
    Unknown,
}

/// What a read of plain values has shown.
pub struct Compared {
    /// One for each chain.
    pub likenesses: Vec<Likeness>,
    /// Some row has a formula that would mean something else if a sort moved it.
    pub has_anchored_formula: bool,
}

impl Prefilters {
    /// After a plan for `chains` changes, decides whether the tab's next batch is filtered.
    pub fn learn(&mut self, store: &Store, plan: &Plan, snapshot: &Snapshot, chains: usize) {
        let unchanged = plan.tally.unchanged as usize;
        let filter = || UnchangedFilter::new(&plan.state, snapshot, plan.header.row()?);
        if unchanged >= store.settings().min_compared_rows && unchanged * 2 > chains {
            self.filters.extend(filter().map(|filter| (plan.state.sheet, filter)));
        }
    }

    pub fn forget(&mut self, sheet: i32) {
        self.filters.remove(&sheet);
    }

    /// Drops the records that the tab holds already. A batch is looked at only once, before any of it is stored.
    pub async fn apply(
        &mut self,
        tx: &mut Transaction<'_>,
        baselines: &mut Baselines,
        flushing: &mut FlushingBatch,
    ) -> Step<()> {
        let batch = &flushing.batch;
        let is_untouched = !flushing.is_prefiltered && flushing.remaining().len() == batch.chains().len();
        let applies =
            is_untouched && !batch.stream.key.is_empty() && matches!(batch.intent, Intent::Changes | Intent::Mirror);
        // Most of a mirror is usually unchanged, so the calls pay sooner there.
        let min_weight = tx.max_bytes() / if batch.intent == Intent::Mirror { 4 } else { 1 };
        let is_worth_it = |state: &&TabState| {
            self.filters.contains_key(&state.sheet)
                || (batch.weight() > min_weight && !self.tried.contains(&state.sheet))
        };
        let state = tx.known().own_tab(&batch.stream).map(|(_, state)| state).filter(|_| applies).filter(is_worth_it);
        let likenesses = match state.cloned() {
            Some(state) => self.filter(tx, baselines, batch, Binding::ours(state)).await?,
            None => Vec::new(),
        };
        flushing.is_prefiltered = true;
        let unchanged = likenesses.iter().filter(|it| **it == Likeness::Same).count();
        if unchanged > 0 {
            let batch = &mut flushing.batch;
            batch.retain(|index| likenesses[index] != Likeness::Same);
            flushing.stored.tally.unchanged += unchanged as u64;
            if batch.chains().is_empty() && batch.cursor.is_none() && !batch.completes {
                flushing.skip();
            }
        }
        Ok(())
    }

    /// The list is empty if a read would not pay, or cannot tell.
    async fn filter(
        &mut self,
        tx: &mut Transaction<'_>,
        baselines: &mut Baselines,
        batch: &Batch,
        binding: Binding,
    ) -> Step<Vec<Likeness>> {
        let (state, sheet) = (&binding.state, binding.state.sheet);
        tx.ensure_maps(&[&binding]).await?;
        if rows_of_chains(tx.maps().get(sheet), batch).iter().flatten().count() < tx.settings().min_compared_rows {
            return Ok(Vec::new());
        }
        // The filter stays out unless this read shows that it still pays.
        let filter = self.take_filter(tx, state).await?;
        self.tried.insert(sheet);
        let is_current = tx.known().own_tab(&batch.stream).is_some_and(|(_, now)| now == state);
        let Some(filter) = filter.filter(|_| is_current) else { return Ok(Vec::new()) };
        let likenesses = filter.compare(tx, baselines, state, batch).await?.map(|it| it.likenesses).unwrap_or_default();
        if likenesses.iter().filter(|it| **it == Likeness::Same).count() * 2 > batch.chains().len() {
            self.filters.insert(sheet, filter);
        }
        Ok(likenesses)
    }

    /// Takes the tab's filter, or makes one from a read of its header.
    async fn take_filter(&mut self, tx: &mut Transaction<'_>, state: &TabState) -> Step<Option<UnchangedFilter>> {
        match (self.filters.remove(&state.sheet), tx.maps().get(state.sheet).outline.header.row()) {
            (None, Some(header)) => {
                let snapshot = tx.read_tab(state.sheet, ReadRequest::for_rows(vec![Span::one(header)])).await?;
                Ok(UnchangedFilter::new(state, &snapshot, header))
            }
            (known, _) => Ok(known),
        }
    }

    /// Compares each chain with its row, with no plan before it. The list is empty if the tab is in no state for that.
    pub async fn compare(
        &mut self,
        tx: &mut Transaction<'_>,
        baselines: &mut Baselines,
        batch: &Batch,
    ) -> Step<Vec<Likeness>> {
        tx.catch_up().await?;

        let stream = &batch.stream;
        if stream.key.is_empty() || tx.known().own_tab(stream).is_none_or(|(_, tab)| tab.key != stream.key) {
            return Ok(Vec::new());
        }
        let binding = tx.bind(stream, &[]).await?;
        let sheet = binding.state.sheet;
        tx.ensure_maps(&[&binding]).await?;
        let Some(filter) = self.take_filter(tx, &binding.state).await? else { return Ok(Vec::new()) };
        let Some(compared) = filter.compare(tx, baselines, &binding.state, batch).await? else { return Ok(Vec::new()) };
        self.filters.insert(sheet, filter);
        Ok(unless_moved(tx, sheet, batch, compared)?.likenesses)
    }
}

/// Compares each chain with its row, and with the baseline. `top` has the tab's header. Returns `None` if they cannot tell.
pub async fn compare_once(
    tx: &mut Transaction<'_>,
    baselines: &mut Baselines,
    batch: &Batch,
    state: &TabState,
    top: &Snapshot,
) -> Step<Option<Compared>> {
    let header = tx.maps().get(state.sheet).outline.header.row();
    let Some(filter) = header.and_then(|header| UnchangedFilter::new(state, top, header)) else { return Ok(None) };
    let compared = filter.compare(tx, baselines, state, batch).await?;
    compared.map(|compared| unless_moved(tx, state.sheet, batch, compared)).transpose()
}

fn unless_moved(tx: &mut Transaction<'_>, sheet: i32, batch: &Batch, compared: Compared) -> Step<Compared> {
    if compared.likenesses.contains(&Likeness::Moved) {
        tx.mark_map_outdated(sheet);
        return Err(Reason::RowsMoved(batch.stream.tab.clone()).into());
    }
    Ok(compared)
}

/// For each chain, its key's row, if the key is in exactly one. A mirror's deletes get none: they can never be
/// unchanged, and their number has no bound.
pub fn rows_of_chains(map: &RowMap, batch: &Batch) -> Vec<Option<Row>> {
    let only_row = |key| {
        let mut rows = map.rows_of(key);
        rows.next().filter(|_| rows.next().is_none())
    };
    batch.chains().iter().map(|chain| only_row(chain.key().filter(|_| chain.last().op != Op::DeleteUnseen)?)).collect()
}

impl UnchangedFilter {
    fn new(state: &TabState, snapshot: &Snapshot, header: Row) -> Option<Self> {
        let labels = snapshot.rows.get(&header)?.clone();
        Some(Self { matcher: RowMatcher::new(state, &snapshot.positions)?, labels })
    }

    /// Reads each chain's row, and compares the two. Returns `None` if the columns have moved. A record is the same
    /// only if the baseline has nothing to learn from it, which does not matter to a dry run.
    async fn compare(
        &self,
        tx: &mut Transaction<'_>,
        baselines: &mut Baselines,
        state: &TabState,
        batch: &Batch,
    ) -> Step<Option<Compared>> {
        let baseline = if tx.is_dry_run() { None } else { baselines.fetch(tx, state).await? };
        if baseline.is_none() && !tx.is_dry_run() {
            return Ok(None);
        }
        let sheet = state.sheet;
        let (map, chains) = (tx.maps().get(sheet), batch.chains());
        let header = map.outline.header.row().unwrap_or(Row::FIRST);
        let rows = rows_of_chains(map, batch).into_iter().zip(chains.iter().enumerate());
        let mut unread: Vec<_> = rows.filter_map(|(row, (index, _))| Some((row?, index))).collect();
        unread.sort_unstable();
        let mut compared = Compared { likenesses: vec![Likeness::Unknown; chains.len()], has_anchored_formula: false };
        let mut unread = &unread[..];
        while !unread.is_empty() {
            let page;
            (page, unread) = unread.split_at(page_length(unread, chains, tx.settings().page_bytes));
            let mut wanted: Vec<_> = page.iter().map(|(row, _)| *row).chain([header]).collect();
            wanted.sort_unstable();
            let filters = runs(wanted).into_iter().map(|rows| ranges::by_range(ranges::rows(sheet, rows))).collect();
            // Values that are alike stand together in a column, where they compress better.
            let read = tx.read_values(filters, Dimension::Columns).await?.by_top();
            let labels = RowValues::of(&read, header);
            if self
                .labels
                .cells()
                .any(|(column, label)| label.value.canonical_text() != labels.at(column).canonical_text())
            {
                return Ok(None);
            }
            for &(row, index) in page {
                let values = RowValues::of(&read, row);
                compared.likenesses[index] = self.likeness(batch, &chains[index], values, baseline);
                compared.has_anchored_formula |= Span::first(values.columns.len() as u32).iter().any(
                    |column| matches!(values.at(column), Value::Text(text) if text.starts_with('=') && !formula::survives_paste(text, row)),
                );
            }
        }
        Ok(Some(compared))
    }

    fn likeness(&self, batch: &Batch, chain: &Chain, values: RowValues<'_>, baseline: Option<&Log>) -> Likeness {
        let value = |column| values.at(column);
        let is_known = |log| {
            let covered = self.matcher.positions.iter().enumerate().skip(batch.stream.key.len());
            let cells = covered.map(|(ordinal, &column)| (ordinal, value(column)));
            let has_news = batch.intent == Intent::Changes && chain.last().position.is_some();
            !has_news && chain.key().is_some_and(|key| baseline::holds(log, key, cells))
        };
        if self.matcher.is_stored(&batch.stream, chain, value) && baseline.is_none_or(is_known) {
            Likeness::Same
        } else if self.matcher.key(&batch.stream, value).as_ref() != chain.key() {
            Likeness::Moved
        } else if self.matcher.is_newer(&batch.stream, chain, value) {
            Likeness::Older
        } else {
            Likeness::Unknown
        }
    }
}

/// How many of the rows, each with its chain's index, one read takes. Its reply may be a quarter larger than a page.
fn page_length(rows: &[(Row, usize)], chains: &[Chain], page_bytes: usize) -> usize {
    let (mut bytes, mut ranges) = (0, 0);
    let fits = |pair: &&[(Row, usize)]| {
        bytes += chains[pair[0].1].last().plain_bytes();
        ranges += usize::from(pair[0].0 + 1 != pair[1].0);
        bytes < page_bytes / 4 * 5 && ranges < MAX_RANGES
    };
    1 + rows.windows(2).take_while(fits).count()
}

/// One row of a read by columns.
#[derive(Clone, Copy)]
struct RowValues<'a> {
    columns: &'a [Vec<Value>],
    offset: u32,
}

impl<'a> RowValues<'a> {
    fn of(by_top: &'a BTreeMap<Row, Lines>, row: Row) -> Self {
        let (&top, columns) = by_top.range(..=row).next_back().unwrap_or((&row, const { &Vec::new() }));
        Self { columns, offset: row.offset_from(top) as u32 }
    }

    fn at(self, column: Column) -> &'a Value {
        self.columns.get(column.index() as usize).map_or(&Value::Blank, |line| value_at(line, self.offset))
    }
}

/// Tells, from plain values alone, that a record is in its row already. It may miss one, but never claims one falsely.
struct RowMatcher {
    columns: Columns,
    /// Where each of our columns is, by its ordinal.
    positions: Vec<Column>,
}

impl RowMatcher {
    /// Returns `None` if a column of ours is gone.
    pub fn new(state: &TabState, positions: &BTreeMap<usize, Column>) -> Option<Self> {
        let positions = (0..state.columns.len()).map(|ordinal| positions.get(&ordinal).copied());
        Some(Self { columns: Columns::side_by_side(state), positions: positions.collect::<Option<_>>()? })
    }

    /// The key in a row, given the values of its cells.
    pub fn key<'a>(&self, stream: &Stream, cell: impl Fn(Column) -> &'a Value) -> Option<Key> {
        Key::from_parts(self.positions.iter().take(stream.key.len()).map(|&position| cell(position)))
    }

    /// Whether the row's version beats every change of the chain.
    pub fn is_newer<'a>(&self, stream: &Stream, chain: &Chain, cell: impl Fn(Column) -> &'a Value) -> bool {
        let Some(column) = self.columns.version(stream) else { return false };
        let version = Version::from_cell(cell(self.positions[column.rank]), column.kind, &stream.zone);
        chain.changes().iter().all(|change| !change.beats(version.as_ref(), false))
    }

    /// `cell` gives the row's value at a position, as the values API does.
    pub fn is_stored<'a>(&self, stream: &Stream, chain: &Chain, cell: impl Fn(Column) -> &'a Value) -> bool {
        let [change] = chain.changes() else { return false };
        let mut filled = 0;
        let all_match = self.columns.pair(&change.fields).all(|(field, column)| {
            let Some(column) = column else { return false };
            let held = cell(self.positions[column.rank]);
            filled += usize::from(!held.is_blank());
            match &field.value {
                Value::Number(_) => *held == column.fit(field, &stream.zone),
                // Such text reads the same as a formula that someone typed.
                Value::Text(text) if text.starts_with('=') => false,
                value => held == value,
            }
        });
        let has_no_others = || self.positions.iter().filter(|&&position| !cell(position).is_blank()).count() == filled;
        all_match && (change.op == Op::Patch || (change.op == Op::Put && has_no_others()))
    }
}
