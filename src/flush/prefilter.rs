//! Drops the unchanged records of a large batch after a read of plain values, which costs a fifth of a verify read.
//! It is tried only while most records turn out unchanged, as in a full reload. What it lets through is verified as ever.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::progress::FlushingBatch;
use crate::baseline::{self, Baselines, Log};
use crate::google::ranges::{self, Dimension};
use crate::google::reply::value_at;
use crate::model::batch::{Batch, Chain, Intent};
use crate::model::cell::{RowCells, Value};
use crate::model::change::Op;
use crate::model::grid::{Column, Position, Row, Span, onward, runs};
use crate::model::key::{Key, Version};
use crate::model::stream::Stream;
use crate::plan::Plan;
use crate::plan::columns::Columns;
use crate::store::{ReadRequest, Reason, Step, Transaction};
use crate::tab::metadata::TabState;
use crate::tab::rowmap::RowMap;
use crate::tab::snapshot::Snapshot;

/// Below this many unchanged records, a second read costs more than it saves.
const MIN_UNCHANGED: usize = 500;

/// A filter for each tab whose records have lately been mostly unchanged, by sheet id.
#[derive(Default)]
pub struct Prefilters(BTreeMap<i32, UnchangedFilter>);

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

impl Prefilters {
    /// After a plan for `chains` changes, decides whether the tab's next batch is filtered.
    pub fn learn(&mut self, plan: &Plan, snapshot: &Snapshot, chains: usize) {
        let unchanged = plan.tally.unchanged as usize;
        let filter = || UnchangedFilter::new(&plan.state, snapshot, plan.header.row()?);
        if unchanged >= MIN_UNCHANGED && unchanged * 2 > chains {
            self.0.extend(filter().map(|filter| (plan.state.sheet, filter)));
        }
    }

    pub fn forget(&mut self, sheet: i32) {
        self.0.remove(&sheet);
    }

    /// Drops the records that the tab holds already. A batch is looked at only once, before any of it is stored.
    pub async fn apply(
        &mut self,
        tx: &Transaction<'_>,
        baselines: &Baselines,
        flushing: &mut FlushingBatch,
    ) -> Step<()> {
        let is_untouched = !flushing.is_prefiltered && flushing.remaining().len() == flushing.batch.chains().len();
        flushing.is_prefiltered = true;
        if !is_untouched
            || flushing.stream().key.is_empty()
            || !matches!(flushing.batch.intent, Intent::Changes | Intent::Mirror)
        {
            return Ok(());
        }
        let state = tx.known().own_tab(flushing.stream()).map(|(_, state)| state);
        let Some(state) = state.filter(|state| self.0.contains_key(&state.sheet)) else { return Ok(()) };
        let sheet = state.sheet;
        let (Some(map), Some(log)) = (tx.maps().trusted(sheet), baselines.current(state)) else { return Ok(()) };
        let rows = rows_of_chains(map, &flushing.batch);
        if rows.iter().flatten().count() < MIN_UNCHANGED {
            return Ok(());
        }

        // The filter stays out unless this read shows that it still pays.
        let Some(filter) = self.0.remove(&sheet) else { return Ok(()) };
        let likenesses = filter.compare(tx, map, Some(log), &flushing.batch, &rows).await?;
        let unknown = || vec![Likeness::Unknown; rows.len()];
        let is_stored: Vec<_> = likenesses.unwrap_or_else(unknown).iter().map(|it| *it == Likeness::Same).collect();
        let unchanged = is_stored.iter().filter(|is_stored| **is_stored).count();
        if unchanged * 2 > is_stored.len() {
            self.0.insert(sheet, filter);
        }
        let batch = &mut flushing.batch;
        batch.retain(|index| !is_stored[index]);
        flushing.stored.tally.unchanged += unchanged as u64;
        if batch.chains().is_empty() && batch.cursor.is_none() && !batch.completes {
            flushing.skip();
        }
        Ok(())
    }

    /// Compares each chain with its row, with no plan before it. The list is empty if the tab is in no state for that.
    pub async fn compare(&mut self, tx: &mut Transaction<'_>, batch: &Batch) -> Step<Vec<Likeness>> {
        tx.catch_up().await?;

        let stream = &batch.stream;
        if stream.key.is_empty() || tx.known().own_tab(stream).is_none_or(|(_, tab)| tab.key != stream.key) {
            return Ok(Vec::new());
        }
        let binding = tx.bind(stream, &[]).await?;
        let sheet = binding.state.sheet;
        tx.ensure_maps(&[&binding]).await?;
        let filter = match (self.0.remove(&sheet), tx.maps().get(sheet).outline.header.row()) {
            (None, Some(header)) => {
                let snapshot = tx.read_tab(sheet, ReadRequest::for_rows(vec![Span::one(header)])).await?;
                UnchangedFilter::new(&binding.state, &snapshot, header)
            }
            (known, _) => known,
        };
        let Some(filter) = filter else { return Ok(Vec::new()) };
        let map = tx.maps().get(sheet);
        let Some(likenesses) = filter.compare(tx, map, None, batch, &rows_of_chains(map, batch)).await? else {
            return Ok(Vec::new());
        };
        self.0.insert(sheet, filter);
        if likenesses.contains(&Likeness::Moved) {
            tx.mark_map_outdated(sheet);
            return Err(Reason::RowsMoved(stream.tab.clone()).into());
        }
        Ok(likenesses)
    }
}

/// For each chain, its key's row, if the key is in exactly one. A mirror's deletes get none: they can never be
/// unchanged, and their number has no bound.
fn rows_of_chains(map: &RowMap, batch: &Batch) -> Vec<Option<Row>> {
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

    /// Reads each chain's row in `rows`, and compares the two. Returns `None` if the columns have moved. With a
    /// `baseline`, a record is the same only if that has nothing to learn from it.
    async fn compare(
        &self,
        tx: &Transaction<'_>,
        map: &RowMap,
        baseline: Option<&Log>,
        batch: &Batch,
        rows: &[Option<Row>],
    ) -> Step<Option<Vec<Likeness>>> {
        let header = map.outline.header.row().unwrap_or(Row::FIRST);
        let mut wanted: Vec<_> = rows.iter().flatten().copied().chain([header]).collect();
        wanted.sort_unstable();
        let filter = |rows| ranges::by_range(ranges::rows(map.outline.sheet, rows));
        let read = tx.read_values(runs(wanted).into_iter().map(filter).collect(), Dimension::Rows).await?.by_top();
        let mut values: HashMap<Row, &[Value]> = HashMap::with_capacity(rows.len());
        for (&top, lines) in &read {
            values.extend(onward(top).zip(lines.iter().map(Vec::as_slice)));
        }
        let cells = |row| values.get(&row).copied().unwrap_or_default();
        let columns_stayed = self
            .labels
            .cells()
            .all(|(column, label)| label.value.canonical_text() == cell(cells(header), column).canonical_text());
        let likeness = |(chain, row): (&Chain, &Option<Row>)| {
            let Some(cells) = row.map(cells) else { return Likeness::Unknown };
            let value = |column| cell(cells, column);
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
        };
        Ok(columns_stayed.then(|| batch.chains().iter().zip(rows).map(likeness).collect()))
    }
}

fn cell(row: &[Value], column: Column) -> &Value {
    value_at(row, column.index())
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
