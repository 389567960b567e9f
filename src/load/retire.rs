//! Marks each record with its [generation](crate::load::generation), and deletes the old rows once a load is complete.

use std::sync::Arc;

use google_sheets4::api::DataFilter;
use hashbrown::{HashMap, HashSet};

use super::generation::{COLUMN, Generation, TabGenerations};
use super::mass_delete::{self, Loss};
use super::old_rows;
use crate::error::{Error, ErrorKind, Result};
use crate::flush::bind;
use crate::google::ranges::Dimension;
use crate::google::reply::{Matched, Plain};
use crate::google::state::SpreadsheetState;
use crate::model::batch::Batch;
use crate::model::cell::Value;
use crate::model::change::{Change, Op};
use crate::model::grid::{Position, Row, Span};
use crate::model::key::Key;
use crate::model::stream::{Compaction, Mode, Stream, StreamOptions};
use crate::plan::Tally;
use crate::store::fields::column_filter;
use crate::store::retry::{Reason, Step};
use crate::store::workbook::Workbook;
use crate::store::{Flushed, Store, scan};
use crate::tab::metadata;
use crate::text::count;

/// What a run knows of each stream's generations, by the stream's name.
#[derive(Default)]
pub struct Stamper {
    /// The generation that a blank cell stands for, for as long as the tab has no column of generations.
    implied: HashMap<String, Option<i64>>,
    /// A record of these streams was skipped whose key cannot be read, so it may be any of the tab's.
    has_unknown: HashSet<String>,
}

/// The order to delete a stream's old rows, after the changes that came before it.
pub struct Retirement {
    pub stream: Arc<Stream>,
    /// The source has said that the load is whole, and no record of it was skipped.
    pub is_confirmed: bool,
}

impl Stamper {
    /// Adds the stream's generation to a record, unless a blank cell says as much. `tabs` are as the run found them.
    pub fn stamp(&mut self, stream: &Stream, change: &mut Change, tabs: &SpreadsheetState) {
        let has_row = matches!(change.op, Op::Put | Op::Patch | Op::Amend);
        let Some(load) = stream.generation.filter(|_| stream.mode != Mode::Replace && has_row) else {
            return;
        };
        let implied =
            self.implied.entry_ref(&stream.name).or_insert_with(|| match tabs.own_tab(stream).map(|(_, tab)| tab) {
                Some(tab) if tab.ordinal(COLUMN).is_some() => None,
                tab => Some(tab.and_then(|tab| tab.generations).map_or(load.first, |held| held.base)),
            });
        if *implied != Some(load.current) {
            *implied = None;
            change.fields.push(load.field());
        }
    }

    /// Returns the change that carries a skipped record's row into the current generation, if it needs one.
    pub fn spare(&mut self, stream: &Stream, key: Option<Key>, tabs: &SpreadsheetState) -> Option<Change> {
        if stream.key.is_empty() {
            return None;
        }
        let Some(key) = key else {
            self.has_unknown.insert(stream.name.clone());
            return None;
        };
        let mut change = Change { op: Op::Amend, ..Change::sweep(key) };
        self.stamp(stream, &mut change, tabs);
        (!change.fields.is_empty()).then_some(change)
    }

    pub fn has_unknown(&self, stream: &Stream) -> bool {
        self.has_unknown.contains(&stream.name)
    }
}

/// A source's own field of that name would be taken for the row's generation.
pub fn refuse_reserved_field(stream: &Stream, change: &Change) -> Result<()> {
    if stream.generation.is_none() || change.fields.iter().all(|field| &*field.name != COLUMN) {
        return Ok(());
    }
    let name = &stream.name;
    Err(Error::new(ErrorKind::Config, format!("stream {name:?}: sheetsync needs the field name {COLUMN:?} for itself"))
        .advise(format!("Rename that field at the source, or leave it out of `streams.{name}.columns`.")))
}

/// Deletes the stream's old rows. `so_far` is what this run has done to the stream.
pub async fn retire(store: &mut Store, retirement: &Retirement, so_far: Tally) -> Result<Flushed> {
    let Retirement { stream, is_confirmed } = retirement;
    let Some(load) = stream.generation else { return Ok(Flushed::new()) };
    let Some(census) = store.census(stream, load).await? else { return Ok(Flushed::new()) };
    warn_of_later_rows(stream, load, &census);
    if census.old.is_empty() && census.held.base >= load.minimum {
        return Ok(Flushed::new());
    }
    if !is_confirmed && census.current == 0 && so_far.left_out == 0 {
        tracing::warn!(
            "stream {:?}: no record of generation {} has come, as when a source fails, so the tab keeps its rows",
            stream.name,
            load.current
        );
        return Ok(Flushed::new());
    }
    if !is_confirmed {
        mass_delete::guard(store, stream, loss(stream, load, &census, so_far)).await?;
    }

    // Rows without a key have nothing but their order, which a tail swap would upset.
    let compaction = if stream.key.is_empty() { Compaction::Shift } else { stream.options.compaction };
    let mut sweep = Batch::new(Arc::new(Stream {
        options: StreamOptions { compaction, ..stream.options.clone() },
        ..Stream::clone(stream)
    }));
    let (keys, blanks): (Vec<_>, Vec<_>) = census.old.into_iter().partition(Option::is_some);
    keys.into_iter().chain(blanks.into_iter().take(1)).for_each(|key| sweep.push(Change::sweep_row(key)));
    sweep.completes = true;
    let report = store.flush(vec![sweep]).await?;
    let deleted: u64 = report.iter().map(|stored| stored.tally.deleted).sum();
    if deleted > 0 {
        tracing::info!("stream {:?}: deleted {} that the latest load lacks", stream.name, count(deleted, "row"));
    }
    Ok(report)
}

fn loss(stream: &Stream, load: Generation, census: &Census, so_far: Tally) -> Loss {
    let cause = format!("the load of generation {}", load.current);
    let old = census.old.len() as u64;
    if stream.key.is_empty() {
        // A changed record is a new row there, so only the sizes of the two loads can be compared.
        return Loss::by_size(cause, old + so_far.updated, census.current);
    }
    let keys = census.old.iter().flatten().cloned().collect();
    Loss::of_keys(cause, (old + census.current + so_far.deleted).saturating_sub(so_far.added), keys)
}

/// The first numbered load cannot be told from an increment, so it spares the rows that were there. `tabs` are as the run
/// found them.
pub fn warn_of_unnumbered_rows(stream: &Stream, tabs: &SpreadsheetState) {
    let Some(load) = stream.generation.filter(|load| load.minimum <= load.first) else { return };
    let is_unnumbered = match tabs.own_tab(stream) {
        Some((_, tab)) => tab.generations.is_none(),
        None => tabs.titled(&stream.tab).is_some(),
    };
    if is_unnumbered {
        tracing::warn!(
            "stream {:?}: the rows that the tab had before count as generation {}, so this load removes none of them. \
             The next full load with a higher generation removes those that it lacks",
            stream.name,
            load.first
        );
    }
}

/// A connection that is made anew counts its generations from the start.
fn warn_of_later_rows(stream: &Stream, load: Generation, census: &Census) {
    if census.held.latest > load.current {
        tracing::warn!(
            "stream {:?}: the tab has had generation {}, and such rows outlast this load of generation {}. \
             If the source has started counting again, run `sheetsync teardown`, which keeps the data, and delete the \
             tab's column {COLUMN:?}",
            stream.name,
            census.held.latest,
            load.current
        );
    }
}

pub struct Census {
    /// The key of each old row or, in a tab without a key, its first cell.
    pub old: Vec<Option<Key>>,
    /// How many rows are not old.
    pub current: u64,
    pub held: TabGenerations,
}

/// Returns `None`, and reads no cell, if the tab cannot have an old row.
pub async fn census(workbook: &mut Workbook, stream: &Stream, load: Generation) -> Step<Option<Census>> {
    workbook.catch_up().await?;
    let session = &mut workbook.session;
    let Some((_, state)) = session.spreadsheet.own_tab(stream) else { return Ok(None) };
    let stamps = state.ordinal(COLUMN);
    if stamps.is_none() && old_rows::held(load, state, false).base >= load.minimum {
        return Ok(None);
    }
    let binding = bind::bind(session, stream, &[]).await?;
    let state = &binding.state;
    // Without a key, a value in any of our columns makes a row.
    let others = (state.mapped_columns()..state.columns.len()).filter(|&at| state.key.is_empty() || Some(at) == stamps);
    let filters = scan::filters(&binding).chain(others.clone().map(|at| column_filter(state.sheet, at))).collect();
    let mut results = session.read_values(filters, Dimension::Columns).await?.value_ranges;

    let stamps = stamps.and_then(|at| take(&mut results, state.sheet, at));
    let others: Vec<_> = others.filter_map(|at| take(&mut results, state.sheet, at)).collect();
    let Ok(map) = scan::from_values(session, &binding, &mut results) else {
        // Reading the keys as a flush does gives the right error, if their column is still missing.
        workbook.rescan(stream).await?;
        return Err(Reason::TabListIsStale.into());
    };
    let held = old_rows::held(load, state, stamps.is_some());
    let last = others.iter().map(|column| Row::FIRST + column.len() as u32).fold(map.keys_end(), Row::max);
    let is_filled = |&row: &Row| map.key(row).is_some() || others.iter().any(|column| !cell(column, row).is_blank());
    let rows = Span::new(map.outline.header.first_data_row(), last).iter().filter(is_filled);
    let stamps = stamps.unwrap_or_default();
    let (old, current): (Vec<_>, Vec<_>) = rows.partition(|&row| load.is_old(cell(&stamps, row), held));
    let old = old.into_iter().map(|row| map.key(row).map(Key::owned)).collect();
    Ok(Some(Census { old, current: current.len() as u64, held }))
}

/// Takes the values of the column with this ordinal, unless it has been deleted.
fn take(results: &mut Vec<Matched>, sheet: i32, ordinal: usize) -> Option<Vec<Plain>> {
    let tag = metadata::column_tag(sheet, ordinal);
    let echoes = |filter: &DataFilter| {
        filter.developer_metadata_lookup.as_ref().is_some_and(|lookup| lookup.metadata_value.as_ref() == Some(&tag))
    };
    let index = results.iter().position(|result| result.data_filters.iter().any(echoes))?;
    Some(results.swap_remove(index).value_range.values.into_iter().next().unwrap_or_default())
}

fn cell(column: &[Plain], row: Row) -> &Value {
    column.get(row.index() as usize).map_or(&Value::Blank, |plain| &plain.0)
}
