//! Reviews: they bring the rows that are already in a tab in line with `where` and `exclude`, after either has changed
//! and as time moves a rolling window. A review reads only the columns that the options name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::filter::{Bound, Clock};
use super::hidden::{Hidden, Unscrubbed};
use super::rows::{Reviewed, RowReviewer, Verdict, peoples_excluded_columns};
use crate::error::{Error, ErrorKind, Result};
use crate::flush::{self, Flushed, Flusher};
use crate::model::batch::{Batch, Intent};
use crate::model::change::{Change, Op};
use crate::model::grid::{Row, Span};
use crate::model::key::Key;
use crate::model::stream::{Mode, Stream};
use crate::plan::Tally;
use crate::removed::{self, Archived};
use crate::store::{FoundRecords, RESYNC_ADVICE, Retry, Select, Step, Store, TabShape, Transaction, transact};
use crate::tab::metadata::TabState;
use crate::text::count;

/// A rolling window is applied to the tab this often, or once in its own length if that is shorter.
const WINDOW_SECONDS: i64 = 3600;
/// One read takes this many cells. JSON cells can be long, so a review of `exclude` takes fewer.
const PAGE_CELLS: u32 = 200_000;
const JSON_PAGE_CELLS: u32 = 50_000;
/// Rows that people move during a pass can escape it, so a change of the options is followed by up to this many.
const MAX_PASSES: usize = 25;

/// Which of the options differ from those that the tab's rows were last held to.
#[derive(Clone, Copy)]
struct Changed {
    filter: bool,
    exclude: bool,
}

impl Changed {
    fn new(stream: &Stream, state: &TabState) -> Self {
        let old: Reviewed = state.sections.get().unwrap_or_default();
        let hidden = Hidden::new(stream, state);
        Self {
            filter: old.filter != stream.filter.digest(),
            exclude: old.exclude != hidden.digest() || hidden.is_unscrubbed(),
        }
    }

    fn any(self) -> bool {
        self.filter || self.exclude
    }
}

/// What one pass over a tab has found.
#[derive(Default)]
struct Pass {
    proposed: Vec<Op>,
    /// A row was changed, or had moved before it could be.
    has_moved_on: bool,
    /// How many rows do not show whether they match.
    unknown: u64,
}

/// This process's last review of each tab, by sheet id. It is `None` if the stream had neither option.
#[derive(Default)]
pub struct Reviews(BTreeMap<i32, Option<Reviewed>>);

/// A stream that sends its whole data is reviewed only at the end, when that has settled most rows already.
fn sends_increments(stream: &Stream) -> bool {
    Intent::of(stream) == Intent::Changes
}

impl Reviews {
    /// How long an input may stay quiet before one of its streams needs a review.
    pub fn next_due_in(&self, store: &Store, streams: &[Arc<Stream>]) -> Option<Duration> {
        let increments = streams.iter().filter(|stream| sends_increments(stream) && !store.is_dry_run());
        increments.filter_map(|stream| self.due_in(store, stream)).min()
    }

    /// Reviews the streams that send increments. That comes before a flush, since a full spreadsheet needs the rows
    /// that it frees.
    pub async fn before_flush(&mut self, flusher: &mut Flusher, streams: &[Arc<Stream>]) -> Result<Flushed> {
        let mut flushed = Flushed::new();
        for stream in streams {
            if sends_increments(stream) && !flusher.store.is_dry_run() {
                flushed.extend(self.review(flusher, stream, BTreeSet::new()).await?);
            }
        }
        Ok(flushed)
    }

    /// Runs the reviews that are still due once the input has ended cleanly, and its last flush has stored `last`.
    pub async fn at_end(&mut self, flusher: &mut Flusher, streams: &[Arc<Stream>], last: &Flushed) -> Result<Flushed> {
        let mut flushed = Flushed::new();
        let is_dry_run = flusher.store.is_dry_run();
        for stream in streams {
            let own: Vec<_> = last.iter().filter(|stored| stored.stream == stream.name).collect();
            // An atomic stream that was not stored leaves its tab as it was, and its dry run has listed every row.
            if stream.is_atomic() && (is_dry_run || own.is_empty()) {
                continue;
            }
            // A dry run has changed no row, so those that it has listed must not be listed again.
            let spared = own
                .iter()
                .flat_map(|stored| &stored.differences)
                .filter_map(|listed| listed.key.clone().filter(|_| is_dry_run))
                .collect();
            flushed.extend(self.review(flusher, stream, spared).await?);
        }
        Ok(flushed)
    }

    /// Reviews a scheduled tab between two refreshes, which may be weeks apart. A failure is only a warning, since the
    /// next refresh tries again.
    pub async fn between_refreshes(&mut self, flusher: &mut Flusher, stream: &Stream) {
        let (name, warnings) = (&stream.name, flusher.store.warnings().clone());
        if self.due_in(&flusher.store, stream) != Some(Duration::ZERO) {
            return;
        }
        if former_filter(&flusher.store, stream).is_some_and(|old| Some(old) != stream.filter.digest()) {
            warnings.warn(format!(
                "{name:?}: `where` has changed. Records that it left out before get a row with the next refresh, \
                 which `sheetsync refresh` starts at once"
            ));
        }
        match self.review(flusher, stream, BTreeSet::new()).await {
            Ok(flushed) => {
                let Tally { deleted, updated, .. } = flush::total(&flushed);
                if deleted > 0 {
                    tracing::info!("{name:?}: {} left by `where`", count(deleted, "row"));
                }
                if updated > 0 {
                    tracing::info!("{name:?}: excluded fields were cleared from {}", count(updated, "row"));
                }
            }
            Err(error) => warnings.warn(format!("{name:?}: the tab is not yet held to `where` and `exclude`: {error}")),
        }
    }

    /// How long it is until the stream's tab needs a review, if it ever will.
    fn due_in(&self, store: &Store, stream: &Stream) -> Option<Duration> {
        let (_, state) = store.known().own_tab(stream)?;
        let now = store.now();
        // Another process may feed the tab with other options, and the two must not take turns for ever.
        let has_same_options = |last: &&Option<Reviewed>| {
            **last == Reviewed::new(stream, state, last.as_ref().map_or(0, |last| last.time))
        };
        let ours =
            self.0.get(&state.sheet).filter(has_same_options).map(|last| last.as_ref().map_or(0, |last| last.time));
        if ours.is_none() && Changed::new(stream, state).any() {
            return Some(Duration::ZERO);
        }
        let period = stream.filter.expiring().map(|(_, bound)| period(bound, stream, now)).min()?;
        let stored =
            state.sections.get().map(|reviewed: Reviewed| reviewed.time).filter(|&time| time <= now.as_second());
        let due_at = ours.max(stored).map_or(0, |time| time + period);
        Some(Duration::from_secs((due_at - now.as_second()).try_into().unwrap_or(0)))
    }

    /// Reviews the stream's tab if that is due, but for the rows of the `spared` keys.
    async fn review(&mut self, flusher: &mut Flusher, stream: &Stream, spared: BTreeSet<Key>) -> Result<Flushed> {
        // A review that the cache shows nothing to do for is recorded as done, so it must start from the spreadsheet.
        if flusher.store.is_recalled() && self.due_in(&flusher.store, stream) == Some(Duration::ZERO) {
            transact!(flusher.store.begin(), Retry::until_timeout(), |tx| tx.catch_up().await).await?;
        }
        let store = &flusher.store;
        let Some((_, state)) =
            store.known().own_tab(stream).filter(|_| self.due_in(store, stream) == Some(Duration::ZERO))
        else {
            return Ok(Flushed::new());
        };
        let (sheet, changed, now) = (state.sheet, Changed::new(stream, state), store.now());
        let has_suspects = Hidden::new(stream, state).suspects().next().is_some();
        let reviewed = Reviewed::new(stream, state, now.as_second());
        let mut review =
            Review { stream: Arc::new(stream.clone()), sheet, changed, now, spared, flushed: Flushed::new() };
        let mut is_settled = stream.filter.is_empty() && !(changed.exclude && has_suspects);
        let mut last = Pass::default();
        for _ in 0..MAX_PASSES {
            if is_settled {
                break;
            }
            let Some(pass) = review.pass(flusher).await? else { return Ok(review.flushed) };
            // Rows that are proposed twice, found in their place and not changed are people's own. What a rolling window
            // misses, the next review finds.
            let is_repeat = !pass.has_moved_on && pass.proposed == last.proposed;
            is_settled = pass.proposed.is_empty() || is_repeat || !changed.any() || flusher.store.is_dry_run();
            last = pass;
        }

        let store = &mut flusher.store;
        if !is_settled {
            let problem = format!("tab {:?} kept changing while it was held to `where` and `exclude`", stream.tab);
            return Err(Error::new(ErrorKind::Unavailable, problem).advise("Run again when nobody is sorting it."));
        }
        if changed.exclude && has_suspects && !store.is_dry_run() {
            transact!(store.begin(), Retry::until_timeout(), |tx| redact_removed(tx, stream, sheet).await).await?;
        }
        if changed.exclude && !stream.exclude.is_empty() {
            transact!(store.begin(), Retry::until_timeout(), |tx| warn_of_peoples_columns(tx, stream, sheet).await)
                .await?;
        }
        if changed.filter && matches!(stream.mode, Mode::FullCdc | Mode::AppendOnly) {
            warn_of_changed_filter(store, stream, last.unknown);
        }
        store
            .update(Retry::until_timeout(), |draft| {
                draft.update_tab(sheet, |state| {
                    state.sections.set(reviewed.clone());
                    state.sections.set::<Unscrubbed>(None);
                })
            })
            .await?;
        self.0.insert(sheet, reviewed);
        Ok(review.flushed)
    }
}

/// A review under way.
struct Review {
    stream: Arc<Stream>,
    sheet: i32,
    changed: Changed,
    now: Timestamp,
    spared: BTreeSet<Key>,
    flushed: Flushed,
}

impl Review {
    /// Goes over the tab a page at a time. It goes up, since closing a row moves only those below it.
    /// Returns `None` if the tab cannot be read yet, and the review is then still due.
    async fn pass(&mut self, flusher: &mut Flusher) -> Result<Option<Pass>> {
        let mut pass = Pass::default();
        let mut end = None;
        while end != Some(Row::FIRST) {
            let page =
                transact!(flusher.store.begin(), Retry::until_timeout(), |tx| self.read_above(tx, end).await).await?;
            let Some((shape, records)) = page else { return Ok(None) };
            end = Some(records.span.start);
            let batch = self.propose(&shape, &records, &mut pass);
            drop(records);
            if !batch.chains().is_empty() {
                let mut flushed = flusher.flush(vec![batch]).await?;
                let Tally { deleted, updated, stale, .. } = flush::total(&flushed);
                pass.has_moved_on |= deleted + updated + stale > 0;
                flushed.iter_mut().for_each(|stored| stored.tally.stale = 0);
                self.flushed.extend(flushed);
            }
        }
        Ok(Some(pass))
    }

    /// Reads the rows just above `end`, or the tab's last ones. Returns `None` if the tab has gone or has no header,
    /// which the next flush puts back.
    async fn read_above(&self, tx: &mut Transaction<'_>, end: Option<Row>) -> Step<Option<(TabShape, FoundRecords)>> {
        tx.catch_up().await?;
        let Ok(shape) = tx.shape(self.sheet).await? else { return Ok(None) };
        let reviewer = RowReviewer::new(&self.stream, &shape.state, &shape.snapshot.positions);
        let excluded: Vec<_> = reviewer.suspect_columns().filter(|_| self.changed.exclude).collect();
        let wanted: BTreeSet<_> = reviewer.filtered_columns().chain(excluded.iter().copied()).collect();
        let hidden = Hidden::new(&self.stream, &shape.state);
        let has_json = !excluded.is_empty() && hidden.suspects().any(|field| !hidden.covers(field));
        let width = (wanted.len() + shape.state.mapped_columns()).max(1) as u32;
        let height = (if has_json { JSON_PAGE_CELLS } else { PAGE_CELLS }).div_ceil(width);
        let end = end.into_iter().fold(Row::FIRST + shape.snapshot.height, Row::min);
        let records = tx.records(Select::Block(&shape, Span::new(end.saturating_sub(height), end), &wanted)).await?;
        Ok(Some((shape, records)))
    }

    /// Lists, from the bottom up, the records that seem to need a change.
    fn propose(&self, shape: &TabShape, records: &FoundRecords, pass: &mut Pass) -> Batch {
        let reviewer = RowReviewer::new(&self.stream, &shape.state, &shape.snapshot.positions);
        let mut batch = Batch::with_intent(Intent::Review(self.now), self.stream.clone());
        for &row in records.rows.iter().rev().filter(|&&row| row > records.header) {
            if !self.spared.is_empty() && records.key(row).is_some_and(|key| self.spared.contains(&key)) {
                continue;
            }
            let cell = |column| records.cell(row, column);
            let verdict = reviewer.verdict(cell, self.now);
            pass.unknown += u64::from(verdict == Verdict::Unknown);
            let fields =
                if verdict == Verdict::Leaves || !self.changed.exclude { Vec::new() } else { reviewer.cleared(cell) };
            if verdict == Verdict::Leaves || !fields.is_empty() {
                let op = Op::Propose(row, Key::mark(records.key(row)));
                pass.proposed.push(op);
                batch.push(Change { fields, ..Change::bare(op, None) });
            }
        }
        batch
    }
}

async fn redact_removed(tx: &mut Transaction<'_>, stream: &Stream, sheet: i32) -> Step<()> {
    tx.catch_up().await?;
    if tx.known().own_tab(stream).is_none_or(|(_, state)| Archived::of(state).cells == 0) {
        return Ok(());
    }
    let Ok(shape) = tx.shape(sheet).await? else { return Ok(()) };
    let hidden = Hidden::new(stream, &shape.state);
    removed::redact(tx, &shape, |field, value| hidden.copy_of(field, value)).await
}

/// A review clears only our own columns, since people may have typed the others.
async fn warn_of_peoples_columns(tx: &mut Transaction<'_>, stream: &Stream, sheet: i32) -> Step<()> {
    tx.catch_up().await?;
    let Ok(TabShape { snapshot, header, .. }) = tx.shape(sheet).await? else { return Ok(()) };
    for label in peoples_excluded_columns(stream, &snapshot, header) {
        tx.warnings().warn(format!(
            "tab {:?}: the column {label:?} may show what `exclude` names. sheetsync did not write it, and does not clear \
             it. If its values must not be seen, delete it and its entries in `Removed`",
            snapshot.title
        ));
    }
    Ok(())
}

/// The digest of the `where` that the tab's rows were last held to.
fn former_filter(store: &Store, stream: &Stream) -> Option<String> {
    store.known().own_tab(stream)?.1.sections.get::<Reviewed>()?.filter
}

/// Says what only the source can put right.
fn warn_of_changed_filter(store: &Store, stream: &Stream, unknown: u64) {
    let Some((sheet, _)) = store.known().own_tab(stream) else { return };
    let kept =
        (unknown > 0).then(|| format!("The tab keeps {} that it cannot judge by their cells. ", count(unknown, "row")));
    let absent = former_filter(store, stream)
        .map(|_| "Records that it left out before get a row only when they are sent again. ");
    let advice = match stream.key.is_empty() {
        true => "To resync, send the whole data with `sheetsync sync FILE --mode replace`.",
        false => RESYNC_ADVICE,
    };
    if kept.is_some() || absent.is_some() {
        let (kept, absent) = (kept.unwrap_or_default(), absent.unwrap_or_default());
        store.warnings().warn(format!("tab {:?}: `where` has changed. {kept}{absent}{advice}", sheet.title));
    }
}

fn period(bound: &Bound, stream: &Stream, now: Timestamp) -> i64 {
    let start = bound.moment(Clock { now, zone: &stream.zone }).and_then(|start| start.instant(&stream.zone));
    let length = start.filter(|_| *bound != Bound::Today).map(|start| now.as_second() - start.as_second());
    length.filter(|length| (1..WINDOW_SECONDS).contains(length)).unwrap_or(WINDOW_SECONDS)
}
