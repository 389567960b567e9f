//! Finds what a large `replace` with a key changes, from a read of plain values. Where that is little, it is planned
//! in place of all the records, and [a sort](crate::plan::reorder) gives the order. Otherwise the whole tab is read.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::prefilter::{self, Likeness};
use crate::baseline::Baselines;
use crate::google::ranges;
use crate::load::room;
use crate::model::batch::{Batch, Chain};
use crate::model::change::{Change, Field, Op};
use crate::model::grid::{Position, Row, Span};
use crate::model::key::Key;
use crate::plan::Tally;
use crate::plan::columns::{sent_fields, wanted_fields};
use crate::plan::edits::MIN_CELL_BYTES;
use crate::plan::reorder::keys_in_order;
use crate::plan::resolve::records;
use crate::store::{Binding, ReadRequest, Reason, Step, Transaction};
use crate::tab::metadata::TabState;
use crate::tab::rowmap::{Header, RowMap};
use crate::tab::snapshot::{Snapshot, TabFilter};

/// What a row's place takes in a request.
const PLACE_BYTES: usize = 8;

pub struct Delta {
    /// The chains that change something, and the deletes of the keys that the load lacks.
    pub chains: Vec<Chain>,
    /// What became of the other chains.
    pub rest: Tally,
    /// The tab's last commit that had changed a row when its values were read.
    last_change: u64,
}

impl Delta {
    pub fn is_for(&self, state: &TabState) -> bool {
        state.last_change() == self.last_change
    }
}

/// The bytes up to which the commit of a delta may pass the usual limits. It cannot be split, and up to this size it
/// costs less than reading the whole tab and staging every record.
pub fn max_oversize_bytes(tx: &Transaction<'_>, batch: &Batch) -> usize {
    (batch.weight() / 2).min(tx.max_plain_bytes())
}

/// Returns `None` if the whole tab must be planned, and fails if there is no room for that.
pub async fn find(tx: &mut Transaction<'_>, baselines: &mut Baselines, batch: &Batch) -> Step<Option<Delta>> {
    let stream = &*batch.stream;
    let is_large = !stream.key.is_empty() && batch.chains().len() >= tx.settings().min_compared_rows;
    let Some((_, state)) = tx.known().own_tab(stream).filter(|_| is_large && !tx.is_dry_run()) else { return Ok(None) };
    let binding = Binding::ours(state.clone());
    tx.ensure_maps(&[&binding]).await?;
    let (state, map) = (&binding.state, tx.maps().get(binding.state.sheet));
    let moved = moved_cells(map, batch);
    let delta = compare(tx, baselines, batch, state, moved > 0).await?;
    // So many moved values go through a stage, unless the fallback or a filter rules one out.
    if delta.is_none() && moved * MIN_CELL_BYTES > tx.max_bytes() && !tx.is_falling_back() {
        let rows = keys_in_order(tx.maps().get(state.sheet), batch.chains()).count();
        let size = (rows as u64, state.columns.len() as u64);
        if let Err(no_room) = room::check(tx.known(), stream, size, true, tx.settings().max_cells)
            && read_top(tx, state.sheet).await?.filter != TabFilter::Fixed
        {
            return Err(no_room.into());
        }
    }
    Ok(delta)
}

/// Reads the header and the first row under it.
async fn read_top(tx: &mut Transaction<'_>, sheet: i32) -> Step<Snapshot> {
    let header = tx.maps().get(sheet).outline.header.row().unwrap_or(Row::FIRST);
    tx.read_tab(sheet, ReadRequest::for_rows(vec![Span::new(header, header + 2)])).await
}

async fn compare(
    tx: &mut Transaction<'_>,
    baselines: &mut Baselines,
    batch: &Batch,
    state: &TabState,
    has_moved: bool,
) -> Step<Option<Delta>> {
    let (stream, map) = (&*batch.stream, tx.maps().get(state.sheet));
    let Header::Tagged(header) = map.outline.header else { return Ok(None) };
    let is_regular = state.stop.is_none()
        && state.other_zone(stream).is_none()
        && map.duplicated().next().is_none()
        && map.gaps().next().is_none();
    // A changelog names the row that each record ends in, and the fallback checks it.
    if !is_regular || tx.settings().describes() || tx.is_falling_back() || tx.is_simplified() {
        return Ok(None);
    }
    // Only a `replace` of every row may give a column another type.
    let has_kind = |name: &str, kind| state.ordinal(name).is_some_and(|ordinal| state.columns[ordinal].1 == Some(kind));
    if !wanted_fields(stream, batch.chains()).into_iter().all(|(name, kind)| kind.is_none_or(|it| has_kind(name, it))) {
        return Ok(None);
    }
    let (mut delta, mut kept) =
        (Batch::with_intent(batch.intent, batch.stream.clone()), vec![false; map.rows().len() as usize]);
    let rows = prefilter::rows_of_chains(map, batch);
    rows.iter().flatten().for_each(|row| kept[row.index() as usize] = true);
    let lacking = map.keys().filter(|(row, _)| *row > header && !kept[row.index() as usize]);
    lacking.for_each(|(_, key)| delta.push(Change::sweep(key.owned())));
    let new = batch.chains().iter().zip(&rows).filter(|(chain, row)| row.is_none() && chain.last().op == Op::Put);
    let (new_rows, new_weight) = new.fold((0, 0), |(count, weight), (chain, _)| (count + 1, weight + chain.weight()));
    let may_sort = has_moved || !delta.chains().is_empty();
    let height = u64::from(map.outline.height) + new_rows;
    let sort_cells = if may_sort { height } else { 0 };
    let sort_bytes = places_to_send(map, batch) * PLACE_BYTES;
    let cells = tx.known().cells() + new_rows * state.columns.len() as u64 + sort_cells;
    let max_bytes = tx.max_bytes().max(max_oversize_bytes(tx, batch));
    if delta.weight() + new_weight + sort_bytes > max_bytes || cells > tx.settings().max_cells {
        return Ok(None);
    }

    let data = Span::new(header + 1, map.keys_end().max(header + 2));
    let top = read_top(tx, state.sheet).await?;
    if tx.known().own_tab(stream).is_none_or(|(_, now)| now != state) {
        return Err(Reason::RivalCommitted.into());
    }
    if may_sort && !can_sort(tx, state.sheet, &top, data).await? {
        return Ok(None);
    }
    let Some(compared) = prefilter::compare_once(tx, baselines, batch, state, &top).await? else { return Ok(None) };
    let mut rest = Tally::default();
    for ((chain, row), likeness) in batch.chains().iter().zip(&rows).zip(compared.likenesses) {
        match (chain.last().op, row) {
            _ if likeness == Likeness::Same => rest.unchanged += 1,
            (Op::LeaveOut, None) => rest.left_out += 1,
            _ => chain.changes().iter().for_each(|change| delta.push(change.clone())),
        }
        if delta.weight() + sort_bytes > max_bytes {
            return Ok(None);
        }
    }
    let keeps_kind = |field: &Field| match field.value.is_blank() {
        true => state.ordinal(&field.name).is_some(),
        false => has_kind(&field.name, field.kind),
    };
    let fits = sent_fields(delta.chains()).all(keeps_kind) && !(may_sort && compared.has_anchored_formula);
    Ok(fits.then(|| Delta { chains: delta.into_chains(), rest, last_change: state.last_change() }))
}

/// Counts the values that belong in a row that has another record's now. People's own rows keep their places.
fn moved_cells(map: &RowMap, batch: &Batch) -> usize {
    let old_keys = map.keys().filter(|(row, _)| *row >= map.outline.header.first_data_row());
    let moved = old_keys.zip(records(batch.chains()));
    let moved = moved.filter(|((_, key), write)| write.key().map(Key::borrowed) != Some(*key));
    moved
        .flat_map(|(_, write)| write.changes)
        .flat_map(|change| &change.fields)
        .filter(|it| !it.value.is_blank())
        .count()
}

/// A lower bound on the rows of the sort: those of the records that are out of order among themselves.
fn places_to_send(map: &RowMap, batch: &Batch) -> usize {
    let rows: Vec<Row> = keys_in_order(map, batch.chains()).filter_map(|key| map.rows_of(key).next()).collect();
    rows.windows(2).filter(|pair| pair[0] > pair[1]).count()
}

/// Each level of the reply has only some of these.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Obstacles {
    sheets: Vec<Obstacles>,
    data: Vec<Obstacles>,
    merges: Vec<IgnoredAny>,
    tables: Vec<IgnoredAny>,
    row_metadata: Vec<RowMetadata>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RowMetadata {
    hidden_by_user: bool,
}

/// Whether a sort would move each of these rows whole. `top` has the header and the first of them.
async fn can_sort(tx: &Transaction<'_>, sheet: i32, top: &Snapshot, rows: Span<Row>) -> Step<bool> {
    if top.filter == TabFilter::Fixed || !top.locks.is_empty() || !top.spill_columns().is_empty() {
        return Ok(false);
    }
    let filter = ranges::by_range(ranges::rows(sheet, rows));
    let fields = "sheets(merges,tables.tableId,data.rowMetadata.hiddenByUser)";
    let reply: Obstacles = tx.read_cells(vec![filter], fields).await?;
    let is_clear = |tab: &Obstacles| {
        let mut rows = tab.data.iter().flat_map(|grid| &grid.row_metadata);
        tab.merges.is_empty() && tab.tables.is_empty() && !rows.any(|row| row.hidden_by_user)
    };
    Ok(reply.sheets.iter().all(is_clear))
}
